"""Prove on the model itself that the hooks and the family table mean what they are taken to."""

import numpy as np
import torch
from torch import Tensor

from headsmith.errors import HeadsmithError, MachineFault
from headsmith.models.anatomy import unsupported
from headsmith.models.model import Model
from headsmith.models.paths import Paths
from headsmith.models.running import Plan, Recording

_LENGTH = 6


def sample_tokens(model: Model) -> np.ndarray:
    length = min(_LENGTH, model.context or _LENGTH)
    return np.array([[model.vocabulary.start, *np.resize(model.vocabulary.common(1), length - 1)]])


def _require_close(model: Model, got: Tensor, wanted: Tensor, fault: str, terms: float = 0) -> None:
    """`terms` is the size of what was added up. Where that cancels, only its rounding is left."""
    # Pythia's attention scores reach 1e5, where float32 itself is only good to about 1e-2.
    tolerance = 0.02 if model.dtype == torch.float32 else 0.15
    wanted = wanted.to(got.device).float()
    allowed = tolerance * wanted.norm() + 1e-6 * (1 + terms)
    if got.shape != wanted.shape or not (got - wanted).norm() <= allowed:
        if model.dtype != torch.float32:
            raise MachineFault(f"At this precision {fault}. Use --dtype float32.")
        raise unsupported(model.config.model_type, fault)


def require_finite(model: Model, *values: Tensor) -> None:
    if not all(value.isfinite().all() for value in values):
        wide = model.dtype == torch.float32
        fix = "Its weights are damaged: use another checkpoint." if wide else "Use --dtype float32."
        raise HeadsmithError(
            f"{model.name} produces NaN or infinity, which cannot be ranked. {fix}"
        )


def check_hooks(model: Model) -> None:
    """What scanning and ablating rely on."""
    try:
        _check_hooks(model)
    except HeadsmithError:
        raise
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        reason = f"its layers are not built in the usual way ({type(error).__name__}: {error})"
        raise unsupported(model.config.model_type, reason) from error


def _check_hooks(model: Model) -> None:
    tokens, kind = sample_tokens(model), model.config.model_type
    recording, patterns = Recording(), []

    def note_form(_: object, __: object, output: object) -> None:
        model.blocks_return_tuples = isinstance(output, tuple | list)

    with model.blocks[0].module.register_forward_hook(note_form):
        watching = Plan(record=recording, watch=lambda *seen: patterns.append(seen[2]))
        hidden = model.run(tokens, watching)
    assert hidden is not None
    require_finite(model, hidden, *patterns)
    shape = (1, model.heads, tokens.shape[1], tokens.shape[1])
    if len(patterns) != model.layers or any(pattern.shape != shape for pattern in patterns):
        raise unsupported(kind, "its layers do not each give one attention pattern per head")
    if len(recording.z) != model.layers:
        raise unsupported(kind, "its heads do not pass through an output projection")
    if any(pattern.triu(1).any() for pattern in patterns):
        raise unsupported(kind, "it attends to later tokens, as an encoder does")
    if any(pattern.min() < 0 or pattern.float().sum(-1).max() > 1.02 for pattern in patterns):
        raise unsupported(kind, "its attention weights are not shares of 1")

    logits = model.network(input_ids=model.tensor(tokens), use_cache=False).logits
    require_finite(model, logits)
    fault = "its logits are not those of its unembedding"
    _require_close(model, model.unembedding.logits(hidden), logits, fault)

    layer = model.layers // 2
    edits = {layer: lambda z, _: z.flip(1)}
    whole = model.run(tokens, Plan(edits))
    resumed = model.run(tokens, Plan(edits, resume=(recording, layer)))
    assert whole is not None and resumed is not None
    _require_close(model, resumed.float(), whole, "a run cannot be resumed part of the way through")
    if model.family is None:
        _check_slices(model, tokens)


def _check_slices(model: Model, tokens: np.ndarray) -> None:
    """With no table to rebuild it from, show that a head's slice of z follows its pattern alone."""
    seen: list[Tensor] = []

    def keep(z: Tensor, _: Tensor) -> Tensor:
        seen.append(z)
        return z

    embedding = model.network.get_input_embeddings()
    with (
        torch.enable_grad(),
        embedding.register_forward_hook(lambda _, __, output: output.clone().requires_grad_()),
    ):
        model.run(tokens, Plan({0: keep}, watch=lambda *call: seen.append(call[2]), stop=1))
        z, pattern = seen
        for number in {0, model.heads // 2, model.heads - 1}:
            size = z[:, :, number].square().sum()
            (pull,) = torch.autograd.grad(size, pattern, retain_graph=True)
            if set(pull.flatten(2).any(-1)[0].nonzero()[:, 0].tolist()) - {number}:
                raise unsupported(model.config.model_type, "its heads mix before they are output")


def check_weights(model: Model) -> None:
    """What edges and likeness rely on: each layer's pattern and output, from the weights."""
    if model.family is None:
        raise HeadsmithError(
            f"headsmith does not know where a {model.config.model_type!r} model keeps Q, K and V. "
            "`scan` and `ablate` work on it; for the rest, add its row to models/families.py."
        )
    tokens, recording, patterns = sample_tokens(model), Recording(), []
    hidden = model.run(tokens, Plan(record=recording, watch=lambda *seen: patterns.append(seen[2])))
    assert hidden is not None
    numbers = list(range(model.heads))
    paths = Paths(model, recording)
    for layer, real in enumerate(patterns):
        attention, stream = paths.attention(layer), recording.stream[layer]
        values = attention.project("value", normed := attention.normed(stream), numbers)
        terms = float(normed.norm() * attention.folded("value", 0).norm())
        added = paths.rebuilt_stream(layer) - stream
        z = (real.to(values) @ values).transpose(1, 2)
        for what, got, wanted, size in (
            ("attention pattern", attention.pattern(stream, numbers), real, 0),
            ("heads' outputs", z, recording.z[layer], terms),
            (
                "output",
                added[:, 1:],
                (recording.stream[layer + 1] - stream)[:, 1:],
                stream[:, 1:].norm(),
            ),
        ):
            fault = f"layer {layer}'s {what} cannot be rebuilt from its weights"
            _require_close(model, got, wanted, fault, float(size))
    last = recording.stream[model.layers]
    rows = model.unembedding.weight[tokens[0]].to(model.device, torch.float32)

    def read(stream: Tensor) -> Tensor:
        standard = paths.final_norm.standardise(stream) if paths.final_norm else stream
        return standard @ paths.fold_unembedding(rows).T

    logits = hidden.to(rows) @ rows.T * model.unembedding.scale
    fault = "its logits cannot be rebuilt from its weights"
    _require_close(model, read(last).diff(dim=1), logits.diff(dim=1), fault, float(last.norm()))
