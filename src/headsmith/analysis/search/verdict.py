"""The verdict, and its reason in plain words."""

from collections.abc import Mapping
from typing import NamedTuple

from headsmith.analysis.effects import damage as damage_of
from headsmith.analysis.effects import has_gap
from headsmith.analysis.experiment import Experiment
from headsmith.analysis.likeness.answer import listed
from headsmith.analysis.scan import out_of_reach
from headsmith.analysis.search import rules
from headsmith.analysis.search.fresh import FreshProbes
from headsmith.analysis.search.members import Members, previous_candidates
from headsmith.analysis.statistics import clearly_positive
from headsmith.heads import Head
from headsmith.models.intervention import without
from headsmith.probes.pools import COMMON, KINDS
from headsmith.results.circuit import Gaze, Proof, Verdict


class Tried(NamedTuple):
    """The tokens asked for and, if those are not copied, the accuracy on each kind that is."""

    asked: str
    others: Mapping[str, float | None]

    @property
    def best(self) -> str | None:
        copied = {kind: accuracy for kind, accuracy in self.others.items() if accuracy is not None}
        return max(copied, key=copied.__getitem__, default=None)


def copies(experiment: Experiment) -> bool:
    gain = experiment.intact.accuracy - experiment.floor.accuracy
    accurate = gain.mean() >= rules.COPY_ACCURACY and clearly_positive(gain)
    patterned = experiment.scores["induction"].mean(0).max() >= rules.PATTERN
    eased = (experiment.floor.loss - experiment.intact.loss).mean() >= rules.COPY_NATS
    return has_gap(experiment.intact, experiment.floor) and bool(accurate or (patterned and eased))


def verdict_of(
    experiment: Experiment,
    fresh: FreshProbes | None,
    members: Members,
    proof: Proof | None,
    gazes: Mapping[Head, Gaze],
    tried: Tried,
) -> tuple[Verdict, str]:
    """`gazes` are of the heads that matter, the most important first."""
    if not (fresh and fresh.copies):
        return _without_copying(experiment, tried)
    indirect = False
    if members.fed is None and (heads := previous_candidates(experiment, members.induction)):
        (effect,) = fresh.effects([without(heads)], "Removing previous-token heads")
        indirect = damage_of(effect) >= rules.CARRIES
    by_mixers = (members.fed or 0) < rules.FED <= (members.fed_with_mixers or 0)
    fed = members.fed_with_mixers if by_mixers else members.fed
    model = experiment.model
    path = " by the direct path" if model.proved else ""
    verdict, reason = _with_copying(proof, fed, indirect, _what_was_seen(gazes), path)
    if by_mixers:
        reason += (
            " A convolution or recurrence takes the previous-token head's place: their keys draw "
            f"on {listed(members.mixers) or 'several such layers'}."
        )
    elif members.mixers:
        reason += f" Their keys also draw on a convolution or recurrence: {listed(members.mixers)}."
    elif (
        members.induction
        and fed is None
        and not model.proved
        and any(b.mixer for b in model.blocks)
    ):
        verdict = "inconclusive"
        reason += " A convolution or recurrence may feed them, which could not be measured."
    if tried.best:
        reason += f" All this is on {KINDS[tried.best]}, since it does not copy {KINDS[COMMON]}."
    if verdict == "other" and members.named:  # a wrong guess says nothing of the model's route
        return "inconclusive", f"The named heads are not a working circuit. {reason}"
    if verdict == "other" and out_of_reach(experiment):
        return verdict, f"{reason} Layers with a short sliding window could not take part."
    return verdict, reason


def _without_copying(experiment: Experiment, tried: Tried) -> tuple[Verdict, str]:
    if layers := out_of_reach(experiment):
        window = min(experiment.model.window(layer) or 0 for layer in layers)
        fillers = experiment.probes.second_run - 1 - experiment.probes.length
        fix = (
            f"--length {window - fillers}"
            if window - fillers >= 4
            else f"--probe classic --length {window}"
        )
        return "inconclusive", (
            f"The repeat is out of reach: it lies up to {experiment.probes.distances.max()} "
            f"positions back, and {len(layers)} of {experiment.model.layers} layers have a "
            f"sliding window of {window}. Try {fix}."
        )
    predicts = (
        f"it predicts {experiment.intact.accuracy.mean():.0%} of the repeated tokens, against "
        f"{experiment.floor.accuracy.mean():.0%} with nothing to copy from."
    )
    if kind := tried.best:
        return "inconclusive", (
            f"The model does not copy these tokens: {predicts} It does copy {KINDS[kind]} "
            f"({tried.others[kind]:.0%}), so try --tokens {kind}."
        )
    others = ", ".join(KINDS[kind] for kind in tried.others)
    return "absent", f"The model does not copy: {predicts}" + (others and f" Also tried: {others}.")


def _with_copying(
    proof: Proof | None, fed: float | None, indirect: bool, seen: str, path: str
) -> tuple[Verdict, str]:
    """`indirect`: previous-token heads matter, though none feeds a key directly."""
    group = proof.necessity.get("induction") if proof else None
    if group is None or group.effect.damage is None:
        return "other", f"The model copies, but no head with the induction pattern does it. {seen}"
    damage = group.effect.damage
    cost = f"removing the induction heads costs {damage.value:.0%} of its copying"
    left = group.effect.accuracy.value
    before = left - group.effect.accuracy_change.value
    # A model that guesses boldly when nothing matches has a huge no-repeat loss. Damage is a share
    # of that, and stays low even when no copying is left.
    silenced = before >= rules.COPY_ACCURACY and left <= (1 - rules.CARRIES_ACCURACY) * before
    if silenced and damage.value < rules.CARRIES:
        cost = (
            f"removing the induction heads cuts its accuracy to {left:.0%} (damage "
            f"{damage.value:.0%})"
        )
    elif (damage.high or 0) < rules.CARRIES_LITTLE:
        return "other", f"The model copies, but {cost}. {seen}"
    elif damage.value < rules.CARRIES:
        return "inconclusive", f"The model copies, and {cost}: a part, but under half. {seen}"
    if fed is None and not indirect:
        return (
            "other",
            f"The model copies, and {cost}, but no previous-token head feeds them. {seen}",
        )
    if (fed or 0) < rules.FED:
        return "inconclusive", (
            f"The model copies, and {cost}, but previous-token heads supply only "
            f"{fed or 0:.0%} of their attention to the right key{path}."
        )
    worst = group.control_max
    if worst is not None and (
        damage.value <= worst or (damage.low or 0) <= (group.control_median or 0)
    ):
        return (
            "inconclusive",
            f"The model copies, and {cost}, but other heads cost up to {worst:.0%}.",
        )
    against = (
        "" if worst is None else f", against at most {max(worst, 0):.0%} for as many other heads"
    )
    return "present", f"The model copies with an induction circuit: {cost}{against}."


def _what_was_seen(gazes: Mapping[Head, Gaze]) -> str:
    seen = [f"{head} {_describe(gazes[head])}" for head in sorted(list(gazes)[:6])]
    return f"The heads that matter: {'; '.join(seen)}." if seen else "No one head stands out."


def _describe(gaze: Gaze) -> str:
    if max(gaze.back_share, gaze.after_match_share) < rules.PATTERN:
        return "has no favourite offset"
    if gaze.back_share >= gaze.after_match_share:
        return f"looks {gaze.back} back ({gaze.back_share:.2f})"
    side = "after" if gaze.after_match >= 0 else "before"
    return (
        f"looks {abs(gaze.after_match)} {side} the current token's earlier occurrence "
        f"({gaze.after_match_share:.2f})"
    )
