"""Prove on the model itself that its anatomy and layout mean what they are taken to."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headsmith.errors import HeadsmithError, MachineFault, first_line, naming_machine_faults
from headsmith.models import chunked
from headsmith.models.anatomy import (
    Anatomy,
    Unexplained,
    affine,
    dissect,
    first_tensor,
    pattern_of,
    unsupported,
    with_first_tensor,
)
from headsmith.models.layout import Layout
from headsmith.models.model import Model
from headsmith.models.paths import Paths
from headsmith.models.products import product
from headsmith.models.running import Hooked, Plan, Recording, stop

_SHORT = 6
_LEAST_PROVED = 129  # positions: as many as any analysis runs on, the user's own lengths aside
_ROWS = 32  # the last queries, whose patterns are rebuilt
_FAULTS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


def sample_tokens(model: Model, length: int = _SHORT) -> np.ndarray:
    words = np.resize(model.vocabulary.common(1)[:47], min(length, model.context or length) - 1)
    return np.array([[model.vocabulary.start, *words]])


def _require_close(model: Model, got: Tensor, wanted: Tensor, fault: str, terms: float = 0) -> None:
    """`terms` is the size of what was added up. Where that cancels, only its rounding is left."""
    # Pythia's attention scores reach 1e5, where float32 itself is only good to about 1e-2.
    tolerance = 0.02 if model.dtype == torch.float32 else 0.15
    wanted = wanted.to(got.device).float()
    allowed = tolerance * wanted.norm() + 1e-6 * (1 + terms)
    if got.shape != wanted.shape or not (got - wanted).norm() <= allowed:
        if model.dtype != torch.float32:
            raise MachineFault(f"At this precision {fault}. Use --dtype float32.")
        raise Unexplained(fault)


def _not_finite(name: str, dtype: torch.dtype) -> HeadsmithError:
    wide = dtype == torch.float32
    fix = "Its weights are damaged: use another checkpoint." if wide else "Use --dtype float32."
    return HeadsmithError(f"{name} produces NaN or infinity, which cannot be ranked. {fix}")


def require_finite(model: Model, *values: Tensor) -> None:
    if not all(value.isfinite().all() for value in values):
        raise _not_finite(model.name, model.dtype)


@contextmanager
def _unfamiliar() -> Iterator[None]:
    """A family that is built in some new way fails in its own code, with any error."""
    try:
        with naming_machine_faults():
            yield
    except (HeadsmithError, FloatingPointError):  # these name their own cause
        raise
    except _FAULTS as error:
        reason = f"{type(error).__name__}: {first_line(error).rstrip('.')}"
        raise Unexplained(f"its layers are not built in the usual way ({reason})") from error


def _callers_hooks(network: Any) -> str:
    """A sentence on the hooks that came with the model, if any did."""
    places = [
        name or "the model"
        for name, part in network.named_modules()
        for hook in (*part._forward_pre_hooks.values(), *part._forward_hooks.values())
        if not str(getattr(hook, "__module__", "")).startswith(("transformers.", "headsmith."))
    ]
    return f"A hook of yours, on {places[0]}, may be the cause: if so, remove it." if places else ""


@contextmanager
def _refusing(network: Any) -> Iterator[None]:
    kind = network.config.get_text_config().model_type
    try:
        with _unfamiliar():
            yield
    except Unexplained as error:
        if hooks := _callers_hooks(network):
            raise HeadsmithError(
                f"headsmith cannot analyse this model: {error}. {hooks}"
            ) from error
        raise unsupported(kind, str(error)) from error


def anatomy_of(network: Any, name: str) -> Anatomy:
    try:
        with _refusing(network):
            return dissect(network)
    except FloatingPointError:
        raise _not_finite(name, network.get_input_embeddings().weight.dtype) from None


def check_hooks(model: Model) -> None:
    """What scanning and ablating rely on. It also turns on each shortcut that proves harmless."""
    with _refusing(model.network):
        tokens, recording, patterns = sample_tokens(model), Recording(), []
        hidden = model.run(tokens, Plan(record=recording, watch=lambda *s: patterns.append(s[2])))
        assert hidden is not None
        require_finite(model, hidden, *patterns)
        if any(pattern.triu(1).any() for pattern in patterns):
            raise Unexplained("it attends to later tokens, as an encoder does")
        if any(pattern.min() < 0 or pattern.float().sum(-1).max() > 1.02 for pattern in patterns):
            raise Unexplained("its attention weights are not shares of 1")
        _check_ends(model, tokens, hidden, recording)
        _check_slices(model, tokens)
    for skips_parts in (True, False) if model.anatomy.chained else ():
        shortcut = replace(model.anatomy, resumes=True, skips_parts=skips_parts)
        if _keep_if_harmless(model, shortcut, lambda: _resumes_alike(model, tokens, recording)):
            break
    shortcut = replace(model.anatomy, chunk=chunked.TRIAL_QUERIES)
    if _keep_if_harmless(model, shortcut, lambda: _chunks_alike(model, tokens, hidden)):
        model.anatomy = replace(shortcut, chunk=chunked.QUERIES)


def _keep_if_harmless(model: Model, shortcut: Anatomy, is_harmless: Callable[[], bool]) -> bool:
    plain, model.anatomy = model.anatomy, shortcut
    with suppress(Unexplained), _unfamiliar():
        if is_harmless():
            return True
    model.anatomy = plain
    return False


def _alike(model: Model, quick: Tensor | None, whole: Tensor) -> bool:
    assert quick is not None
    tolerance = 2e-3 if model.dtype == torch.float32 else 0.15
    return bool((quick - whole).float().norm() <= tolerance * whole.float().norm())


def _resumes_alike(model: Model, tokens: np.ndarray, recording: Recording) -> bool:
    """At the last layer too, where a family that shares keys between layers would miss them."""
    scored = np.zeros(2, dtype=int), np.array([1, tokens.shape[1] - 1])
    for layer in {model.attending[len(model.attending) // 2], model.attending[-1]}:
        edits = {layer: lambda z, _: z.flip(1)}
        whole = model.run(tokens, Plan(edits))
        assert whole is not None
        quick = model.final_state(tokens, scored, Plan(edits, resume=(recording, layer)))
        if not _alike(model, quick, whole[scored]):
            return False
    return True


def _chunks_alike(model: Model, tokens: np.ndarray, hidden: Tensor) -> bool:
    rows: list[int] = []
    quick = model.run(tokens, Plan(watch=lambda *seen: rows.append(seen[2].shape[2])))
    every_row = sum(rows) == len(model.attending) * tokens.shape[1]
    return every_row and max(rows) == chunked.TRIAL_QUERIES and _alike(model, quick, hidden)


def _check_ends(model: Model, tokens: np.ndarray, hidden: Tensor, recording: Recording) -> None:
    logits = model.network(input_ids=model.tensor(tokens), use_cache=False).logits
    fault = "its logits are not those of its unembedding"
    _require_close(model, model.unembedding.logits(hidden), logits, fault)
    output: Any = model.blocks[first := model.attending[0]].output
    z, (W_O, b_O) = recording.z[first].flatten(2), affine(output, model.device)
    fault = "its output projection is not a plain matrix"
    _require_close(
        model, product(z, W_O) + b_O, output.forward(z.to(output.weight.device, model.dtype)), fault
    )


def _check_slices(model: Model, tokens: np.ndarray) -> None:
    """A head's slice of z must follow its own pattern, and no other."""
    layer, seen = model.attending[0], list[Any]()
    block = model.blocks[layer]
    assert block.attention is not None and block.output is not None
    with torch.enable_grad(), Hooked(model.anatomy) as hooked:
        hooked.enter_context(
            block.attention.register_forward_pre_hook(
                lambda _, *given: with_first_tensor(
                    given[0], given[1], first_tensor(*given).detach().requires_grad_().clone()
                ),
                with_kwargs=True,
            )
        )
        hooked.enter_context(
            block.attention.register_forward_hook(lambda *call: seen.insert(0, pattern_of(call[2])))
        )
        hooked.before(block.output, seen.append)
        hooked.after(block.module, stop)
        hooked.forward(model.tensor(tokens))
        pattern, z = seen[0], seen[1].unflatten(-1, (model.heads, -1))
        for number in {0, model.heads // 2, model.heads - 1}:
            size = z[:, :, number].square().sum()
            (pull,) = torch.autograd.grad(size, pattern, retain_graph=True, materialize_grads=True)
            if set(pull.flatten(2).any(-1)[0].nonzero()[:, 0].tolist()) - {number}:
                raise Unexplained("its heads mix before they are output")


def prove_weights(model: Model, length: int = 0) -> bool:
    """Whether each layer's pattern and output can be rebuilt from its weights, at this length.

    Edges, direct effects and likeness rely on that. If not, `model.unproved` says why.
    """
    length = max(length, _LEAST_PROVED)
    if model.proved is None or model.proved[1] < length:
        model.unproved = None
        try:
            with _unfamiliar():
                layout = (
                    model.layout
                    if model.proved
                    else Layout(model.anatomy, model.width, model.context)
                )
                model.proved = layout, length
                _check_weights(model, sample_tokens(model, length))
        except BaseException as error:
            model.proved = None
            if not isinstance(error, Unexplained):
                raise
            model.unproved = f"{error}. {_callers_hooks(model.network)}".strip()
    return model.proved is not None


def require_weights(model: Model, need: str, length: int = 0) -> None:
    if not prove_weights(model, length):
        raise HeadsmithError(
            f"{need} needs the heads' weights, and those of {model.name} cannot be read: "
            f"{model.unproved} `scan`, `ablate` and most of `find` still work on it."
        )


def _check_weights(model: Model, tokens: np.ndarray) -> None:
    recording, patterns = Recording(), dict[int, Tensor]()

    def keep_last_rows(layer: int, _: int, pattern: Tensor) -> None:
        patterns[layer] = pattern[:, :, -_ROWS:].to(model.device, torch.float32, copy=True)

    hidden = model.run(tokens, Plan(record=recording, watch=keep_last_rows))
    assert hidden is not None
    require_finite(model, hidden)
    numbers, paths = list(range(model.heads)), Paths(model, recording)
    for layer, real in patterns.items():
        attention, rows = paths.attention(layer), slice(-real.shape[2], None)
        normed = attention.normed(recording.stream[layer])
        model.layout.samples[layer] = normed[:, 1 : 1 + _ROWS].clone()
        values = attention.project("value", normed, numbers)
        terms = float(normed.norm() * attention.folded("value", 0).norm())
        z = attention.gated(real @ values, normed[:, rows], numbers).transpose(1, 2)
        for what, got, wanted, size in (
            ("attention pattern", attention.pattern(normed, numbers, rows), real, 0),
            ("heads' outputs", z, recording.z[layer][:, rows], terms),
        ):
            fault = f"layer {layer}'s {what} cannot be rebuilt from its weights"
            _require_close(model, got, wanted, fault, size)
    last = recording.stream[model.layers]
    unembedded = model.unembedding.weight[tokens[0, :_ROWS]].to(model.device, torch.float32)
    standard = paths.final_norm.standardise(last) if paths.final_norm else last
    read = standard @ paths.fold_unembedding(unembedded).T
    logits = hidden.to(unembedded) @ unembedded.T * model.unembedding.scale
    fault = "its logits cannot be rebuilt from its weights"
    _require_close(model, read.diff(dim=1), logits.diff(dim=1), fault, float(last.norm()))
