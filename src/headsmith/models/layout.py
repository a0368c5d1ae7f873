"""Work out from the model itself how each layer attends. `checks` proves it before it is used."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from headsmith.models.anatomy import LINEAR, Anatomy, Unexplained, affine
from headsmith.models.isolation import plain_torch
from headsmith.models.norms import LOUD, USUAL, Norm, agree, fit_norm, sample_rows, unless_identity
from headsmith.models.probing import Probe
from headsmith.models.projections import Explainer, Projection
from headsmith.models.routes import entering, final_norm_of, route_of
from headsmith.models.running import stop

_POSITIONS = 16
_TURNS = 2e-6  # radians over those positions: less is lost in rounding
_CPU = torch.device("cpu")
# A gate on z, and its inverse.
_GATES: dict[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]] = {
    torch.sigmoid: torch.logit,
    F.softplus: lambda gate: gate.expm1().log(),
}


@dataclass(frozen=True)
class Rotary:
    first: Tensor  # of each plane that turns, the fastest first: its two dimensions
    second: Tensor
    frequencies: Tensor  # radians per position
    swap: Tensor  # x @ swap exchanges the two

    def planes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x[..., self.first], x[..., self.second]


@dataclass(frozen=True)
class HeadLayout:
    norm: Norm | None  # before attention
    projections: dict[str, Projection]  # query, key, value and perhaps gate
    gate: Callable[[Tensor], Tensor] | None
    scale: float
    cap: float | None  # of scores, by tanh
    rotary: Rotary | None


class _Attending(Probe):
    """A layer's attention, with made-up outputs from all its matrices that are alike at every
    position. So whatever differs along a sequence is the work of position."""

    def __init__(self, anatomy: Anatomy, layer: int, width: int, rows: slice, length: int) -> None:
        self.rows = sample_rows(width, 0)[rows]
        super().__init__(anatomy, layer, self.rows[:, None].repeat(1, length, 1))
        block = anatomy.blocks[layer]
        assert block.attention is not None and block.output is not None
        self.inputs: dict[Any, Tensor] = {}
        self.outputs: dict[Any, Tensor] = {}
        self.products: list[tuple[Tensor, Tensor]] = []
        self.on_product: Callable[[Tensor, Tensor], Any] | None = None
        for seed, part in enumerate(block.attention.modules(), start=1):
            if isinstance(part, LINEAR) and part is not block.output:
                self.outputs[part] = sample_rows(len(affine(part, _home(part))[1]), seed)[rows]
                self.made_up(part, self.outputs[part])
                self.before(part, partial(self._note, part))
        self.before(
            block.attention,
            lambda _: setattr(self.operations, "on_product", self.on_product or self._keep),
        )
        self.before(block.output, stop)

    def _note(self, part: Any, x: Tensor) -> None:
        self.inputs[part] = x.reshape(*self.stream.shape[:2], -1)[:, 0].cpu()

    def by_head(self, x: Tensor) -> Tensor:
        x = x.reshape(len(self.rows), -1, *x.shape[-2:]).cpu()
        return x.expand(-1, self.anatomy.heads, -1, -1)

    def _keep(self, left: Tensor, right: Tensor) -> Tensor:
        self.products.append((left, right))
        return left


def _home(module: Any) -> torch.device:
    return module.weight.device


def _head_layout(anatomy: Anatomy, layer: int, width: int, length: int) -> HeadLayout:
    device, softmaxes = anatomy.embedding.weight.device, list[tuple[int, Tensor]]()
    with _Attending(anatomy, layer, width, slice(None), length) as probe:
        probe.operations.on_softmax = lambda x: softmaxes.append((len(probe.products), x))
        z = probe.run()
    if not (softmaxes and 0 < softmaxes[-1][0] < len(probe.products) and probe.inputs):
        raise Unexplained(f"layer {layer}'s attention is not a softmax between two products")
    place, scores = softmaxes[-1][0], probe.by_head(softmaxes[-1][1])
    queries, keys, pattern, values = map(
        probe.by_head, (*probe.products[place - 1], *probe.products[place])
    )
    keys, normed = keys.mT, next(iter(probe.inputs.values()))
    norm = fit_norm(probe.rows, normed, f"what layer {layer}'s attention reads")
    outputs = {part: probe.outputs[part] for part in probe.inputs}
    explain = Explainer(outputs, probe.inputs, normed, device)
    projections = {
        kind: explain(x[:, :, 0], f"what is done to the {plural} of layer {layer}")
        for kind, plural, x in (
            ("query", "queries", queries),
            ("key", "keys", keys),
            ("value", "values", values),
        )
    }
    scale, cap = _scaling(
        (queries * keys)[:, :, 0].double().sum(-1), scores[:, :, 0].double(), length
    )
    for kind in ("query", "key"):
        if (own := projections[kind].norm) and own.factor:
            scale, projections[kind] = scale * own.factor, replace(projections[kind], norm=None)
    plain = (pattern @ values)[:, :, 0]
    gate = None
    if not agree(z := z[:, 0].cpu().view(plain.shape), plain):
        gate, projections["gate"] = _gate(explain, z / plain, layer)
    usual = queries.shape[-1] ** -0.5
    scale = usual if abs(scale / usual - 1) < 1e-5 else scale
    rotary = _rotary(queries[USUAL].flatten(0, 1).double(), device)
    return HeadLayout(unless_identity(norm, device), projections, gate, scale, cap, rotary)


def _scaling(products: Tensor, rows: Tensor, length: int) -> tuple[float, float | None]:
    """From each head's first score, against its sink if it has one."""
    scores = rows[..., 0] - rows[..., length:].sum(-1)

    def slope(y: Tensor) -> float:
        x = products[USUAL] - products[USUAL].mean(0)
        return float((x * y[USUAL]).sum() / x.square().sum())

    linear = slope(scores) * products
    if agree(linear + (scores - linear)[USUAL].mean(0), scores):
        return slope(scores), None
    cap = float(scores[LOUD].abs().max())
    return slope(cap * torch.atanh(scores / cap)), cap


def _gate(explain: Explainer, seen: Tensor, layer: int) -> tuple[Any, Projection]:
    what = f"what is done to the outputs of layer {layer}'s heads"
    for gate, inverse in _GATES.items():
        try:
            return gate, explain(inverse(seen).nan_to_num(), what, saturates=True)
        except Unexplained:
            continue
    raise Unexplained(f"{what} is not a usual gate")


def _rotary(x: Tensor, device: torch.device) -> Rotary | None:
    """`x` is sample × position × d_head. A dimension's partner explains its change best."""
    start, size = x[:, 0], x.shape[-1]
    units = F.normalize(start, dim=0, eps=1e-30)
    change = x[:, -1] - units * (units * x[:, -1]).sum(0)
    partners = (change.T @ units).abs().argmax(1)
    turns, swap = change.norm(dim=0) / start.norm(dim=0).clamp(min=1e-30), torch.zeros(size, size)
    # A QK-norm's gain can all but silence one of a pair, so the clearer one speaks for both.
    for one in turns.argsort(descending=True)[: int((turns > _TURNS).sum())].tolist():
        if (other := int(partners[one])) != one and not swap[[one, other]].any():
            swap[one, other] = swap[other, one] = 1
    partners = swap.argmax(0)
    if not swap.any():
        return None
    cos, sin = _tables(x, swap)
    angles = torch.atan2((sin * sin[:, partners]).abs().sqrt(), cos)
    last = len(angles) - 1  # slow planes are read more finely there
    rates = torch.where(angles[1] * last < 3, angles[last] / last, angles[1])
    sines = sin[1] + (rates * last < 3) * sin[last]
    (first,) = torch.where(swap.any(0) & (sines < sines[partners]))
    first = first[rates[first].argsort(descending=True, stable=True)]
    return Rotary(
        *(y.to(device) for y in (first, partners[first], rates[first].float(), swap.float()))
    )


def _tables(x: Tensor, swap: Tensor) -> tuple[Tensor, Tensor]:
    """Position × d_head, such that x[:, t] = x[:, 0] × cos[t] + (x[:, 0] @ swap) × sin[t]."""
    x, swap = x.double(), swap.cpu().double()
    basis = torch.stack([x[:, 0], x[:, 0] @ swap], -1).transpose(0, 1)
    cos, sin = (torch.linalg.pinv(basis) @ x.permute(2, 0, 1)).permute(1, 2, 0)
    turns = swap.any(0)
    return torch.where(turns, cos, 1), sin * turns


class Layout:
    """Of a whole model. What depends on a sequence's length is measured at that length."""

    def __init__(self, anatomy: Anatomy, width: int, context: int | None) -> None:
        if not (anatomy.chained and anatomy.resumes):
            raise Unexplained("its layers pass on more than one residual stream")
        self.anatomy, self.width, self.device = anatomy, width, anatomy.embedding.weight.device
        length = min(_POSITIONS, context or _POSITIONS)
        with plain_torch(_CPU):
            self.heads = {
                layer: _head_layout(anatomy, layer, width, length)
                for layer, block in enumerate(anatomy.blocks)
                if block.attention
            }
            self.routes = [route_of(anatomy, n, width) for n in range(len(anatomy.blocks))]
            self.final_norm = final_norm_of(anatomy, width)
        alike = entering(anatomy, torch.full((1, 2), 2, device=self.device), positions=True)[0]
        self.adds_positions = not torch.allclose(alike[0], alike[1], rtol=1e-4, atol=1e-7)
        self.samples: dict[int, Tensor] = {}  # of each attention's input, from the proof
        self._rotations: dict[tuple[int, int], dict[str, tuple[Tensor, Tensor]]] = {}
        self._biases: dict[tuple[int, int], tuple[Tensor, Tensor | None]] = {}

    def rotation(self, layer: int, length: int) -> dict[str, tuple[Tensor, Tensor]]:
        """The tables of `_tables`, for the query and the key."""
        if (layer, length) not in self._rotations:
            rotary = self.heads[layer].rotary
            assert rotary is not None
            with plain_torch(_CPU):
                with _Attending(self.anatomy, layer, self.width, slice(3), length) as probe:
                    probe.on_product = lambda left, right: (
                        stop((left, right)) if left.shape[-1] == len(rotary.swap) else left
                    )
                    queries, keys = map(probe.by_head, probe.run())
                tables = (_tables(x.flatten(0, 1), rotary.swap) for x in (queries, keys.mT))
                self._rotations[layer, length] = {
                    kind: (cos.float().to(self.device), sin.float().to(self.device))
                    for kind, (cos, sin) in zip(("query", "key"), tables, strict=True)
                }
        return self._rotations[layer, length]

    def bias(self, layer: int, length: int) -> tuple[Tensor, Tensor | None]:
        """What is added to the scores, as (1 or head) × query × key; and each head's sink.

        With every product made zero, what the softmax gets is the mask, any window and any ALiBi.
        """
        if (layer, length) not in self._biases:
            pieces: list[Tensor] = []
            sinks: list[Tensor] = []

            def note(scores: Tensor) -> None:
                scores, first = probe.by_head(scores)[0], sum(piece.shape[1] for piece in pieces)
                end = first + scores.shape[1]
                scores = scores - scores.diagonal(first, 1, 2)[..., None]
                sinks.append(scores[:, 0, end:])
                alike = (scores[:, :, :end] == scores[:1, :, :end]).all()
                kept = scores[: 1 if alike else None, :, :end]
                pieces.append(F.pad(kept, (0, length - end), value=-torch.inf))

            with (
                plain_torch(_CPU),
                _Attending(self.anatomy, layer, self.width, slice(1), length) as probe,
            ):
                probe.on_product = lambda left, _: torch.zeros_like(left)
                probe.operations.on_softmax = note
                probe.run(in_chunks=True)
            bias = torch.cat(pieces, 1).to(self.device)
            known = (old for old, _ in self._biases.values() if torch.equal(old, bias))
            sink = sinks[0].to(self.device, copy=True) if sinks[0].numel() else None
            self._biases[layer, length] = next(known, bias), sink
        return self._biases[layer, length]
