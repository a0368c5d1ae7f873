"""How far the answer holds, in words: how many tokens must match, and on which kinds."""

from collections.abc import Mapping

from headsmith.analysis.likeness.answer import listed
from headsmith.analysis.prefixes import PrefixStudy
from headsmith.analysis.search import rules
from headsmith.heads import names_of
from headsmith.probes.pools import KINDS
from headsmith.results.likeness import KindScores

_COPIES = 0.5  # of the time
_BLURRED = 0.1  # below its shape on the kind where that is best


def _close(names: list[str]) -> str:
    return f" The call is close for {listed(names)}." if names else ""


def of_prefixes(study: PrefixStudy) -> str:
    (_, first), *_, (longest, last) = study.scores.items()
    said = (
        f"After one matching token it copies {first.copy_accuracy:.2f} ± "
        f"{first.copy_accuracy_ci or 0:.2f} of the time, and after {longest} "
        f"{last.copy_accuracy:.2f}."
    )
    if enough := [head for head, needed in study.needs.items() if needed == 1]:
        said += f" One token is enough for {listed(names_of(enough))}."
    if waiting := [head for head in study.needs if head not in enough]:
        said += f" More must match for {listed(names_of(waiting))}."
    doubt = (
        h for h, s in study.at_one.items() if abs(s.value - rules.ATTENDS) < (s.half_width or 0)
    )
    return said + _close(names_of(doubt))


def of_kinds(kinds: Mapping[str, KindScores], with_match: bool) -> str:
    poor, blurred, close = list[str](), list[str](), list[str]()
    # Among a handful of competitors any match looks clean.
    rivals = len(next(iter(kinds.values())).token_ids) // 2
    best = max(s.leading_match or 0 for s in kinds.values() if len(s.token_ids) >= rivals)
    for kind, scores in kinds.items():
        name = KINDS.get(kind, f"the tokens of {kind}")
        tests = [(scores.copy_accuracy, scores.copy_accuracy_ci, _COPIES, poor)]
        if with_match and scores.leading_match is not None:
            tests.append((scores.leading_match, scores.leading_match_ci, best - _BLURRED, blurred))
        for value, half_width, bar, failures in tests:
            failures += [f"{name} ({value:.2f})"] if value < bar else []
            close += [name] if abs(value - bar) < (half_width or 0) and name not in close else []
    tried = (
        "the one kind of token that it has" if len(kinds) == 1 else f"all {len(kinds)} kinds tried"
    )
    said = f"It copies under half of {listed(poor, 9)}." if poor else f"It copies most of {tried}."
    if blurred:
        said += f" The leading match, {best:.2f} at best, is blurred on {listed(blurred, 9)}."
    return said + _close(close)
