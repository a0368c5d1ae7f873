"""`trace --model`: the user's text through a real circuit."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from headsmith.analysis.toy_trace import MOST_TOKENS
from headsmith.api.saved import saved_circuit
from headsmith.errors import HeadsmithError, refuse_unused
from headsmith.files import PathLike
from headsmith.heads import HeadNames, read_heads
from headsmith.probes.repeats import Settings
from headsmith.results.base import Result
from headsmith.results.model_trace import ModelTrace

if TYPE_CHECKING:
    from headsmith.models.model import Model


def trace_in(
    opening: AbstractContextManager["Model"],
    text: Any,
    heads: HeadNames | None,
    circuit: PathLike | Result | None,
    settings: Settings,
) -> ModelTrace:
    named, saved = read_heads(heads), saved_circuit(circuit)
    if text is None or (isinstance(text, str) and not text.strip()):
        raise HeadsmithError(
            "The text is empty. Give one with a repeat, such as 'Ilse Varga wrote to Ilse'."
        )
    if named and saved:
        raise HeadsmithError("--heads and --circuit both choose the heads. Drop one of them.")
    if named or saved:
        refuse_unused("is for the search, and these heads are already chosen", **settings.changed())
    with opening as model:
        from headsmith.analysis.choosing import choose
        from headsmith.analysis.model_trace import trace_model
        from headsmith.analysis.patterns import require_fit

        ids = model.vocabulary.encode(text)
        require_fit(model, ids)
        if (count := len(ids) - len(model.vocabulary.lead)) > MOST_TOKENS:
            raise HeadsmithError(
                f"The text has {count:,} tokens, and the limit is {MOST_TOKENS:,}. Shorten it."
            )
        given = text if isinstance(text, str) else None
        if named:
            groups = {"named": model.parse_heads(named)}
            return trace_model(model, given, ids, groups, "name", None)
        chosen = choose(model, settings.fitted(model.vocabulary, model.context), saved)
        roles = {
            "previous_token": chosen.previous,
            "induction": chosen.induction,
            "suppressing": chosen.suppressing,
        }
        groups = {role: list(heads) for role, heads in roles.items() if heads}
        probes = saved.probes if saved else chosen.recipe.describe(chosen.experiment.probes)
        return trace_model(model, given, ids, groups, chosen.by, probes)
