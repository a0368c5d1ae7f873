"""Heads on the user's own prompts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from headsmith.analysis.engine import Means, Outcome, Removal, judge, means_over, outcomes_of
from headsmith.analysis.statistics import clearly_positive, estimate, ratio, share
from headsmith.heads import Head, group_name, names_of
from headsmith.models.intervention import Baseline, without
from headsmith.models.model import Model
from headsmith.models.running import Plan, Recording
from headsmith.probes.prompts import Prompts
from headsmith.probes.task import Task
from headsmith.progress import announce
from headsmith.results.base import Estimate
from headsmith.results.prompts import PromptCase, PromptEffect, PromptStudy, Whole

_CASES, _SHOWN_TOKENS = 3, 40


def prompt_means(model: Model, prompts: Prompts) -> Means:
    announce("Taking each head's mean over the prompts")
    return means_over(model, prompts.tasks(model.batch_size))


def prompt_baseline(model: Model, prompts: Prompts) -> Baseline:
    """The means, unless every prompt has a corrupted one to take outputs from."""
    return {} if prompts.paired == len(prompts.all) else prompt_means(model, prompts).z


def study_prompts(
    model: Model,
    prompts: Prompts,
    removals: Iterable[Removal],
    means: Baseline,
    subject: Sequence[Head],
    scale: float = 0.0,
) -> PromptStudy:
    """With no `means`, removed heads output zero. `subject` is one of the removals, or empty."""
    removals, count = list(removals), len(prompts.all)
    changes = list({without(removal.heads, scale) for removal in removals})
    intact_parts, corrupted_parts = [], []

    def runs() -> Iterator[tuple[Task, Recording]]:
        for task in prompts.tasks(model.batch_size):
            recording = Recording()
            intact_parts.append(Outcome.of(task, judge(model, task, Plan(record=recording))))
            if prompts.paired == count and task.counterfactual is not None:
                other = replace(task, tokens=task.counterfactual.clip(min=0))
                corrupted_parts.append(Outcome.of(other, judge(model, other, Plan())))
            yield (replace(task, counterfactual=None) if means is None else task), recording

    def progress(done: int) -> None:
        announce("Removing heads on the prompts", done, count * len(changes))

    as_given = prompts.order.argsort()
    outcomes = {
        c: o[as_given] for c, o in outcomes_of(model, runs(), changes, means, progress).items()
    }
    intact = Outcome.joined(intact_parts)[as_given]
    corrupted = Outcome.joined(corrupted_parts)[as_given] if corrupted_parts else None
    whole = _whole(prompts, intact, corrupted)

    def effect(removal: Removal) -> PromptEffect:
        changed = outcomes[without(removal.heads, scale)]
        return PromptEffect(
            heads=names_of(sorted(removal.heads)),
            role=removal.role,
            change=estimate(intact.loss - changed.loss),
            accuracy=_accuracy(changed),
            share=_share_lost(whole, intact, changed, corrupted),
        )

    details: dict[str, PromptEffect] = {}
    for removal in (removal for removal in removals if removal.role != "control"):
        details.setdefault(group_name(removal.heads), effect(removal))
    most: list[PromptCase] = []
    least: list[PromptCase] = []
    if subject:
        change = intact.loss - outcomes[without(subject, scale)].loss
        order, shown = change.argsort(kind="stable"), min(_CASES, count // 2)
        most, least = (
            [_case(model, prompts, n, -intact.loss[n], change[n]) for n in ranked[:shown]]
            for ranked in (order, order[::-1])
        )
    metric = estimate(-intact.loss)
    return PromptStudy(
        source=prompts.name,
        fingerprint=prompts.fingerprint,
        count=count,
        paired=prompts.paired,
        spaced=sum(prompt.spaced for prompt in prompts.all),
        metric="logit_difference" if prompts.has_wrong else "log_probability",
        intact=metric.value,
        intact_ci=metric.half_width,
        accuracy=_accuracy(intact),
        corrupted=estimate(-corrupted.loss) if corrupted else None,
        share_of=whole,
        changes={name: found.change.value for name, found in details.items()},
        details=details,
        controls=[effect(removal) for removal in removals if removal.role == "control"],
        subject=group_name(subject) or None,
        most_hurt=most,
        least_hurt=least,
    )


def _accuracy(outcome: Outcome) -> Estimate:
    return share((outcome.accuracy == 1).astype(float), 1)


def _whole(prompts: Prompts, intact: Outcome, corrupted: Outcome | None) -> Whole | None:
    """What there is to lose. If that is not clearly above nothing, a share of it means nothing."""
    if corrupted:
        return "corruption" if clearly_positive(corrupted.loss - intact.loss) else None
    if prompts.has_wrong:
        return "lead" if clearly_positive(-intact.loss) else None
    return "probability" if clearly_positive(np.exp(-intact.loss)) else None


def _share_lost(
    whole: Whole | None, intact: Outcome, changed: Outcome, corrupted: Outcome | None
) -> Estimate | None:
    if whole == "probability":
        return ratio(np.exp(-intact.loss) - np.exp(-changed.loss), np.exp(-intact.loss))
    floor = corrupted.loss if corrupted else 0
    return ratio(changed.loss - intact.loss, floor - intact.loss) if whole else None


def _case(model: Model, prompts: Prompts, place: int, intact: float, change: float) -> PromptCase:
    prompt, vocabulary = prompts.all[place], model.vocabulary
    ids = prompt.prompt[len(vocabulary.lead) :]
    return PromptCase(
        number=prompt.written.number,
        prompt=("…" if len(ids) > _SHOWN_TOKENS else "") + vocabulary.decode(ids[-_SHOWN_TOKENS:]),
        answer=vocabulary.decode(prompt.answers[0]),
        intact=intact,
        change=change,
    )
