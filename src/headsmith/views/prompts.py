"""What a study of the user's prompts says, in words and rows that terminal and page share."""

from headsmith.results.base import Estimate
from headsmith.results.circuit import Circuit
from headsmith.results.prompts import PromptCase, PromptEffect, PromptStudy
from headsmith.views.text import counted, interval, listed, number, with_error

METRICS = {"logit_difference": "lead over the wrong answer", "log_probability": "log probability"}
_WHOLES = {
    "corruption": "what the prompts give over the corrupted ones",
    "lead": "the lead",
    "probability": "the answer's probability",
}


def extent(study: PromptStudy) -> str:
    corrupted = f" ({interval(study.corrupted)} on the corrupted ones)" if study.corrupted else ""
    spaced = f" In {study.spaced:,}, a space was put before the answer." if study.spaced else ""
    return (
        f"{counted(study.count, 'prompt')} from {study.source}. The answer's "
        f"{METRICS[study.metric]} is {with_error(study.intact, study.intact_ci)}{corrupted}, and "
        f"top-1 accuracy is {interval(study.accuracy)}.{spaced}"
    )


def method(study: PromptStudy, zero: bool = False) -> str:
    mean, swapped = "its mean over the prompts", "what it does on the corrupted prompt"
    partly = f"{swapped} where there is one, and else {mean}" if study.paired else mean
    outputs = "zero" if zero else swapped if study.paired == study.count else partly
    share = f" A share is of {_WHOLES[study.share_of]}." if study.share_of else ""
    return f"A removed head outputs {outputs}.{share}"


def percent(share: Estimate | None) -> str:
    if share is None:
        return "–"
    return f"{share.value:z.0%}" + (
        "" if share.half_width is None else f" ± {share.half_width:.0%}"
    )


def answer(study: PromptStudy) -> str:
    """How much of the task the induction heads carry."""
    if study.subject is None:
        return "No induction head was found, so none carries this task."
    effect = study.details[study.subject]
    heads = counted(len(effect.heads), "induction head")
    moved = f"{number(study.intact)} to {number(study.intact + effect.change.value)}"
    said = f"Removing the {heads} takes the {METRICS[study.metric]} from {moved}"
    if effect.share is None or study.share_of is None:
        return f"{said}. The model does not clearly do this task, so no share is given."
    worst = max((c.share.value for c in study.controls if c.share), default=None)
    against = (
        "" if worst is None else f", against at most {max(worst, 0):.0%} for as many other heads"
    )
    return f"{said}: they carry {percent(effect.share)} of {_WHOLES[study.share_of]}{against}."


def label(effect: PromptEffect, circuit: Circuit | None) -> str:
    if circuit and effect.role == "group":
        role = "induction" if effect.heads[0] in circuit.induction_heads else "previous-token"
        return f"{role} heads"
    return listed(effect.heads, 4)


def cases(study: PromptStudy) -> list[tuple[str, PromptCase]]:
    return [
        *(("most hurt", case) for case in study.most_hurt),
        *(("least hurt", case) for case in study.least_hurt),
    ]
