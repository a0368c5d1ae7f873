"""Scan, pick the members, confirm them, and trace their edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from headsmith.analysis import wiring
from headsmith.analysis.direct import direct_effects
from headsmith.analysis.experiment import Experiment, run_experiment
from headsmith.analysis.search import members as steps
from headsmith.analysis.search import rules
from headsmith.analysis.search.fresh import FreshProbes
from headsmith.analysis.search.members import Members
from headsmith.analysis.search.verdict import Tried, copies
from headsmith.analysis.statistics import estimates
from headsmith.analysis.subjects import Subjects, best_scoring
from headsmith.errors import HeadsmithError
from headsmith.heads import Head
from headsmith.models.checks import prove_weights
from headsmith.models.model import Model
from headsmith.probes.pools import COMMON
from headsmith.probes.repeats import Recipe
from headsmith.results.base import Estimate
from headsmith.results.circuit import Edge, Input

_LEAST: dict[Input, float] = {"key": rules.EDGE, "query": rules.SIDE_EDGE, "value": rules.SIDE_EDGE}


@dataclass(frozen=True)
class Search:
    recipe: Recipe
    tried: Tried
    experiment: Experiment  # on the search probes
    direct: dict[Head, Estimate]  # empty if the weights cannot be read
    members: Members
    fresh: FreshProbes | None  # none if the model does not copy and no head was named

    @cached_property
    def suppressing(self) -> list[Head]:
        """Heads that attend as an induction head does, and lower the logit of what they find."""
        return [
            head
            for head, share in steps.direct_shares(self.experiment, self.direct).items()
            if self.experiment.score("induction", head) >= rules.PATTERN
            and share <= -rules.DIRECT_SHARE
            and (self.direct[head].high or 0) < 0
        ]

    @property
    def subjects(self) -> Subjects:
        """The heads whose weights are compared with the hand-built ones."""
        members = self.members
        wired = [
            pair
            for pair, feed in members.feeds.items()
            if feed.best >= rules.EDGE or {*pair} <= members.named
        ]
        if wired:
            return Subjects(members.previous, members.induction, wired)
        return best_scoring(self.experiment, members.previous, members.induction)


def search_members(
    model: Model, recipe: Recipe, previous: Sequence[Head] = (), induction: Sequence[Head] = ()
) -> Search:
    """All that `trace`, `graft` and `timeline` need."""
    if recipe.sequences < rules.FEW:
        raise HeadsmithError(
            f"--sequences is {recipe.sequences}, too few to confirm a head. Use at least "
            f"{rules.FEW}."
        )
    readable = prove_weights(model, (probes := recipe.draw()).positions)
    experiment, tried = run_experiment(model, probes), Tried(recipe.pool.name, {})
    if not copies(experiment):
        others = {other.pool.name: other for other in recipe.on_other_tokens(model.vocabulary)}
        tried = Tried(tried.asked, {name: _copying(model, other) for name, other in others.items()})
        if tried.best and tried.asked == COMMON:
            recipe = others[tried.best]
            experiment = run_experiment(model, recipe.draw())
    direct = {}
    if readable:
        effects = direct_effects(experiment).reshape(recipe.sequences, -1).T
        direct = dict(zip(experiment.heads, estimates(effects), strict=True))
    members = Members(list(previous), list(induction), frozenset({*previous, *induction}))
    if copying := copies(experiment):
        members = steps.pick_previous(experiment, steps.pick_induction(experiment, direct, members))
    if not (copying or members.named):
        return Search(recipe, tried, experiment, direct, members, None)
    fresh = FreshProbes(experiment, recipe, copying)
    members = steps.confirm_previous(fresh, steps.confirm_induction(fresh, members))
    if readable and members.induction:
        members = steps.with_mixers(fresh, members)
    return Search(recipe, tried, experiment, direct, members, fresh)


def _copying(model: Model, recipe: Recipe) -> float | None:
    experiment = run_experiment(model, recipe.draw(), record=False)
    return float(experiment.intact.accuracy.mean()) if copies(experiment) else None


def trace_edges(search: Search) -> tuple[wiring.Shares, list[Edge]]:
    """Every source's effect on the induction heads, and those that count as edges."""
    members = search.members
    if not (search.fresh and members.induction and search.direct):
        return {}, []
    shares, edges = wiring.edges_into(
        search.fresh.experiment, members.induction, _LEAST, "induction"
    )
    listed = {(edge.source, edge.target): edge for edge in edges if edge.input == "key"}
    for (source, target), feed in members.feeds.items():
        edge = listed.get((str(source), str(target)))
        if edge is None and feed.best >= rules.EDGE:  # it matters once its backups are gone
            edge = wiring.edge_of(str(source), target, "key", shares[target]["key"][str(source)])
            edges.append(edge)
        if edge:
            edge.effect_without_backups = feed.without_backups
    return shares, edges
