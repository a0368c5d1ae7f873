"""What results say, in words that the terminal and the page share."""

from headsmith.results.ablation import Ablation
from headsmith.results.build import Build
from headsmith.results.circuit import Proof
from headsmith.results.find import Finding
from headsmith.results.graft import Graft
from headsmith.results.timeline import Timeline
from headsmith.results.train import Training
from headsmith.views.text import counted, interval, listed, number

_REPLACED_BY = {"mean": "their mean", "resample": "what they do on other probes", "zero": "zero"}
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
        f"The members alone keep {enough.kept:z.0%} of the copying{back}, and without them "
        f"{proof.unexplained:z.0%} remains. Given hand-built patterns, they bring the whole model "
        f"to {1 - ideal.value:z.0%}."
    )


def removal(ablation: Ablation) -> list[str]:
    rest, scale = _REPLACED_BY[ablation.method], ablation.scale
    how = (
        f"Heads are not removed here: their departure from {rest} is multiplied by {scale:g}."
        if scale
        else f"Removed heads output {rest}."
    )
    said = [
        f"{how} Damage is 0 at the intact loss ({number(ablation.copying.loss.value)}), and 1 at "
        f"the loss with nothing to copy ({number(ablation.no_repeat.loss.value)})."
    ]
    if ablation.prompts and len(ablation.prompts.details) > len(ablation.details):
        said.append(
            f"The probes were run for the {len(ablation.details)} heads that matter most on the "
            "prompts."
        )
    if (found := ablation.circuit) and found.fine_tune:
        said.append(
            f"The heads were found in other weights of the same shape ({found.model.id}), so this "
            "model is taken to be a fine-tune of that one. Their mean induction score is "
            f"{number(found.induction_here)} here, and was {number(found.induction_there)} there."
        )
        if found.induction_here < found.induction_there / 2:
            said.append("They have lost that pattern, or never had it. Run find on this model.")
    if saved := ablation.saved:
        means = f", with the heads' means over the {saved.means_over}" if saved.means_over else ""
        said.append(f"The edited model is in {saved.out}{means}.")
    return said


def planted(build: Build) -> list[tuple[str, str]]:
    circuit = build.circuit
    return [
        ("Previous-token heads", listed(circuit.previous_token_heads)),
        ("Induction heads", listed(circuit.induction_heads)),
        *((f"Head {head}", job) for head, job in circuit.other_route.items()),
        ("Decoys", listed(f"{head} ({kind})" for head, kind in circuit.decoys.items())),
        ("find should say", circuit.verdict),
    ]


def training(run: Training) -> str:
    options = run.options
    return (
        f"{options['layers']} layers × {options['heads']} heads, {options['positions']} positions, "
        f"{options['recipe']} recipe, seed {options['seed']}; "
        f"{counted(len(run.curve), 'checkpoint')}"
    )


def followed(timeline: Timeline, shown: int) -> str:
    opened, total = len(timeline.checkpoints), len(timeline.checkpoints) + timeline.not_opened
    notes = [f"{opened} opened"] * (opened < total) + [f"{shown} shown"] * (shown < opened)
    counts = ", ".join([counted(total, "checkpoint"), *notes]) + "."
    if timeline.scores_only:
        return counts
    which = "best-scoring heads (it has no circuit)" if timeline.stand_ins else "circuit"
    return (
        f"{counts} Shift, match and copy are those of the last checkpoint's {which}: "
        f"{listed(timeline.previous_token_heads)} into {listed(timeline.induction_heads)}."
    )


def grafted(graft: Graft) -> list[tuple[str, str]]:
    facts = [
        ("Shift", f"{head}, whose attention one step back is now {score:.2f}")
        for head, score in graft.shift.items()
    ]
    if graft.chosen is not None:
        setting = next(iter(graft.curve[graft.chosen].settings.values()))
        compared = "one token" if setting.prefix == 1 else f"up to {setting.prefix} tokens"
        facts.append(
            (
                "Match",
                f"{listed(graft.induction_heads)}, comparing {compared}; the best of "
                f"{len(graft.curve)} settings",
            )
        )
    return facts


def graft_outcome(graft: Graft) -> str:
    accuracy = graft.grafted.copy_accuracy.value - graft.original.copy_accuracy.value
    prose = graft.grafted.prose_loss.value - graft.original.prose_loss.value
    return (
        f"Against the original, the graft moves copy accuracy by {accuracy:+z.2f} and prose loss "
        f"by {prose:+z.3f} nats."
    )


def graft_notes(graft: Graft) -> list[str]:
    notes = [
        f"Judged on {graft.probes.sequences} probes and {graft.prose_tokens:,} tokens of "
        f"{graft.prose}, kept out of the fit. Accuracy on these words can differ from find's."
    ]
    if graft.part == "shift" and graft.allow is not None:
        notes.append("--allow limits only the match, so it played no part.")
    if graft.kept_keys:
        notes.append(
            f"Other heads share the keys of {listed(graft.kept_keys)}, so those keys are "
            "still the learned ones, and only the queries were replaced."
        )
    return notes + graft.notes
