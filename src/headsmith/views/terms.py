"""What the page's terms mean. A section explains those that no earlier one has."""

TERMS = {
    "previous token": "A head's mean attention on the position one back. 1 is perfect.",
    "duplicate token": "A head's mean attention on the current token's earlier occurrence.",
    "induction": "A head's mean attention just after the current token's earlier occurrence.",
    "copy accuracy": "How often the model's first choice is the token that came next before.",
    "rise in loss": "How much less likely the right token becomes, in nats: 0.69 halves it.",
    "damage": "The share of copying lost: 0 at the intact loss, and 1 at the loss with nothing to "
    "copy. A removed head outputs its mean.",
    "damage alone": "The damage from removing this head and no other. Members are removed in "
    "groups, so it is known only for the first of each; ablate --each measures them all.",
    "direct effect": "What the head itself adds to the right token's logit, with no later head or "
    "MLP in between.",
    "restores alone": "The damage undone by putting this head back, while the other heads of its "
    "kind stay removed. Backups cannot hide a head from this.",
    "kept": "1 less the damage. Above 100%, the model copies better than it does intact.",
    "controls": "Random sets of as many other heads, from the same layers where they have enough.",
    "90% of it by": "How many of the group's heads, strongest first, do 90% of its damage.",
    "effect": "The share lost when that one path carries its mean: of the head's induction score "
    "for a query or key, and of its direct effect for a value.",
    "without backups": "What a previous-token head restores to the key once all of them are cut.",
    "beyond the start token": "The effect with the start token left alone. Some MLPs write a huge "
    "vector there, whose mean looks like an edge.",
    "shift": "The attention one back that a previous-token head gets from position alone.",
    "match": "The share of tokens whose query, in an induction head, scores highest on the key "
    "that a previous-token head makes of the same token.",
    "copy": "The share of tokens that, when an induction head attends to them, raise their own "
    "logit more than any other.",
    "shape": "Is it a diagonal? The share of a matrix's rows whose largest entry is the right one.",
    "strength": "Is it enough? The weight on the right answer when this part must do the work: a "
    "shift's attention from position alone; a match's attention at one matching token, with other "
    "previous-token heads cut off; a copy's probability, with other induction heads removed. Clean "
    "is 0.8 in both shape and strength.",
    "leading match": "The first induction head's match, through all its previous-token heads.",
    "tokens needed": "How many must match before the head attends half as much as it ever does.",
    "part carried": "Of the attention that a second matching token wins, the share that is lost "
    "when this head alone sees another token there.",
    "mean diagonal": "In attention scores for a match, and in logits at full attention for a copy.",
    "share": "The shape with only the compared tokens as competitors.",
    "raised instead": "Related tokens have unembeddings closer than 99% of pairs of these tokens.",
    "margin": "The diagonal's mean lead over the best other entry of its row.",
    "raw": "With a token's embedding as its input, and not what earlier layers make of it.",
    "OV eigenvalue positivity": "The classical copying score, from weights and raw embeddings "
    "alone: 1 if the head only raises the tokens that it attends to, and −1 if it lowers them.",
    "best shift": "The highest shift of any previous-token member, and not only the leading one.",
    "match strength": "The best induction head's attention on its key at one matching token.",
    "copy together": "The copy's shape for all induction heads at once, among all tokens.",
    "ceiling": "The copy's shape for one head of the same size whose V and O are fitted.",
    "noise": "The change that another seed of the probes could give. It allows for how many are "
    "tested, so that two equal models differ in none of a table's rows 19 times in 20.",
    "wiped": "The model with the queries and keys of the heads to be grafted set to zero, so that "
    "they attend evenly. It shows how much there is to restore.",
    "prose loss": "The mean loss on ordinary text, in nats.",
    "late minus early": "The loss late in a window less that early in it.",
    "share lost": "The part of the task that the removal takes away. It can pass 1.",
}
