"""What a finding says, in words that the terminal and the page share."""

from headsmith.results.circuit import Proof
from headsmith.results.find import Finding
from headsmith.views.text import counted, interval, listed, number

GROUPS = {"induction": "induction heads", "previous_token": "previous-token heads"}
STAND_INS = "No wired circuit was found, so these are the weights of the best-scoring heads."


def accuracy(finding: Finding) -> str:
    return (
        f"Copy accuracy is {interval(finding.copying.accuracy)}, and "
        f"{number(finding.no_repeat.accuracy.value)} with nothing to copy."
    )


def cast(finding: Finding, most: int = 14) -> list[tuple[str, str]]:
    circuit = finding.circuit
    lists = {
        "Previous-token heads": circuit.previous_token_heads,
        "Induction heads": circuit.induction_heads,
        "Minor induction heads": circuit.minor_heads,
        "Supporting": circuit.supporting_heads,
        "Suppressing": circuit.suppressing_heads,
        "Only look the part": circuit.look_alike_heads,
        "Named, not confirmed": [h for h in circuit.named if not finding.evidence[h].confirmed],
    }
    return [(label, listed(heads, most)) for label, heads in lists.items() if heads]


def sufficiency(proof: Proof) -> str:
    enough = proof.sufficiency
    ideal = enough.hand_built_patterns.damage
    if enough.kept is None or ideal is None or proof.unexplained is None:
        return "The model does not copy, so there is no share of its copying to keep or lose."
    back = f" (90% with {counted(len(enough.returned), 'head')} back)" if enough.returned else ""
    return (
        f"With no other head the members keep {enough.kept:z.0%} of the copying{back}; with "
        f"hand-built patterns, {1 - ideal.value:z.0%}. Without them {proof.unexplained:z.0%} "
        "remains."
    )
