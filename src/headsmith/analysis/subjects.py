"""The heads whose weights are compared with the hand-built ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from headsmith.analysis.experiment import Experiment
from headsmith.heads import Head


@dataclass(frozen=True)
class Subjects:
    """The heads to compare, each list with the one that matters most first."""

    previous: list[Head]
    induction: list[Head]
    pairs: list[tuple[Head, Head]]
    stand_ins: bool = False
    # Another seed could drop the last few induction heads, or add these.
    doubtful: int = 0
    near_members: Sequence[Head] = ()


def best_scoring(
    experiment: Experiment, previous: Sequence[Head] = (), induction: Sequence[Head] = ()
) -> Subjects:
    """Where a role has no member, take the head with the best score for it."""
    first, last = experiment.model.attending[0], experiment.model.attending[-1]
    after = min(min((head.layer for head in previous), default=first) + 1, last)
    later = [head for head in experiment.heads if head.layer >= after]
    induction = induction or [max(later, key=lambda head: experiment.score("induction", head))]
    before = max(max(head.layer for head in induction), first + 1)
    earlier = [head for head in experiment.heads if head.layer < before]
    previous = previous or [max(earlier, key=lambda head: experiment.score("previous_token", head))]
    pairs = [(p, i) for i in induction for p in previous if p.layer < i.layer]
    return Subjects(list(previous), list(induction), pairs, stand_ins=True)
