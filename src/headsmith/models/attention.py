"""One layer's heads as matrices, in one layout for all families."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from headsmith.models.anatomy import affine, first_of
from headsmith.models.model import Model
from headsmith.models.norms import Norm, measure_norm
from headsmith.models.products import linear
from headsmith.models.running import Recording
from headsmith.results.circuit import Input

INPUTS: tuple[Input, ...] = ("query", "key", "value")
ALL = slice(None)


@dataclass(frozen=True)
class Rotary:
    cos: Tensor  # position × frequency
    sin: Tensor
    adjacent: bool  # a plane is two neighbouring dimensions, and not one from each half

    def planes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The two coordinates of each plane that turns. They are views into `x`."""
        n = self.cos.shape[-1]
        if self.adjacent:
            return x[..., 0 : 2 * n : 2], x[..., 1 : 2 * n : 2]
        return x[..., :n], x[..., n : 2 * n]

    def __call__(self, x: Tensor, positions: slice | int | Tensor) -> Tensor:
        cos, sin, turned = self.cos[positions], self.sin[positions], x.clone()
        (a, b), (new_a, new_b) = self.planes(x), self.planes(turned)
        new_a.copy_(a * cos - b * sin)
        new_b.copy_(b * cos + a * sin)
        return turned

    @property
    def frequencies(self) -> Tensor:
        """Radians per position."""
        return torch.atan2(self.sin[1], self.cos[1])


class Attention:
    """The weights of a layer, with the mask and rotation that it had in one recorded run."""

    def __init__(self, model: Model, layer: int, recording: Recording) -> None:
        assert model.family is not None
        self.model, self.family, self.layer = model, model.family, layer
        block, device = model.blocks[layer], model.device
        self.module: Any = block.attention
        W_O, self.b_O = affine(block.output, device)
        self.W_O = W_O.unflatten(0, (model.heads, -1))  # head × d_head × width
        self.d_head = self.W_O.shape[1]
        stored = {kind: affine(self._source(kind), device) for kind in INPUTS}
        self.W = {kind: self._part(kind, W) for kind, (W, _) in stored.items()}  # width × head × d
        self.b = {kind: self._part(kind, b) for kind, (_, b) in stored.items()}
        self._latest: dict[Input, tuple[list[int], Tensor, Tensor]] = {}  # a few heads' columns
        self.group = model.heads // self.W["key"].shape[1]  # heads that share a key and a value
        before = getattr(model.config, "do_layer_norm_before", True)
        norm = first_of(block.module, self.family.input_norm) if before else None
        self.norm = measure_norm(norm, (1, model.width), device) if norm else None
        self.head_norms = self._head_norms()
        self.scale: float = getattr(self.module, "scaling", None) or (
            self.d_head**-0.5 if self.family.scaled else 1.0
        )
        length, call = recording.stream[layer].shape[1], recording.calls[layer]
        self.rotary = self._rotary(call["position_embeddings"], length)
        self._mask, self._alibi = call["attention_mask"], call["alibi"]

    def _source(self, kind: Input) -> Any:
        return getattr(self.module, self.family.fused or f"{kind[0]}_proj")

    def _part(self, kind: Input, columns: Tensor) -> Tensor:
        """… × the columns of `_source` → … × head × d_head, for this input."""
        x, heads, which = (
            columns.unflatten(-1, (-1, self.d_head)),
            self.model.heads,
            INPUTS.index(kind),
        )
        if self.family.layout == "separate":
            return x
        keys = (x.shape[-2] - heads) // 2
        if self.family.layout == "stacked":
            return x.split([heads, keys, keys], dim=-2)[which]
        x = x.unflatten(-2, (keys, -1))
        return x.split([heads // keys, 1, 1], dim=-2)[which].flatten(-3, -2)

    def storage(self, kind: Input, number: int) -> tuple[Any, Tensor]:
        """The module that makes a head's query, key or value, and which of its columns do."""
        module = self._source(kind)
        columns = torch.arange(affine(module, self.model.device)[1].numel())
        return module, self._part(kind, columns)[self.owner(kind, number)]

    def _head_norms(self) -> dict[Input, Norm]:
        """QK-norms, with gains of shape head × 1 × d_head."""
        norms = {}
        for kind in INPUTS[:2]:
            if module := first_of(self.module, (f"{kind[0]}_norm", f"{kind[0]}_layernorm")):
                shape = (self.W[kind].shape[1], 1, self.d_head)
                probe = (shape[0] * shape[2],) if self.family.norm_spans_heads else shape
                norm = measure_norm(module, (1, *probe), self.model.device)
                norms[kind] = Norm(
                    norm.gain.view(shape), norm.bias.view(shape), norm.centred, norm.eps
                )
        return norms

    def _rotary(self, given: Any, length: int) -> Rotary | None:
        config, device = self.model.config, self.model.device
        unused = getattr(config, "alibi", False) or not getattr(self.module, "use_rope", True)
        if self.family.rotary == "none" or unused:
            return None
        if self.family.rotary == "pairs":  # gptj's base is fixed, and older versions pass no table
            size = config.rotary_dim or self.d_head
            rates = 10000 ** -(torch.arange(0, size, 2, device=device) / size)
            angles = torch.arange(length, device=device)[:, None] * rates
            return Rotary(angles.cos(), angles.sin(), adjacent=True)
        cos, sin = (table[0].to(device, torch.float32) for table in given)
        half = cos.shape[-1] // 2
        if torch.equal(sin[:, :half], sin[:, half:]):  # most families store each angle twice
            cos, sin = cos[:, :half], sin[:, :half]
        return Rotary(cos, sin, adjacent=False)

    def owner(self, kind: Input, number: int) -> int:
        """Which of the layer's queries, keys or values this head uses."""
        return number if kind == "query" else number // self.group

    def normed(self, stream: Tensor) -> Tensor:
        return self.norm(stream) if self.norm else stream

    def standardised(self, stream: Tensor) -> Tensor:
        return self.norm.standardise(stream) if self.norm else stream

    def _linear(self, kind: Input, normed: Tensor, owners: list[int] | slice) -> Tensor:
        chosen, W, b = self._latest.get(kind, (None, None, None))
        if W is None or b is None or chosen != owners:
            W, b = self.W[kind].permute(1, 2, 0)[owners].flatten(0, 1), self.b[kind][owners]
            if isinstance(owners, list) and 2 * len(owners) <= self.model.heads:
                self._latest[kind] = owners, W, b
        x = linear(normed, W, b.flatten()).unflatten(-1, b.shape).transpose(-3, -2)
        limit = getattr(self.model.config, "clip_qkv", None)
        return x if limit is None else x.clamp(-limit, limit)

    def _inverse_scale(self, kind: Input, normed: Tensor, own: Tensor) -> Tensor:
        if not self.family.norm_spans_heads:
            return self.head_norms[kind].inverse_scale(own)
        every = self._linear(kind, normed, ALL).transpose(-3, -2).flatten(-2)
        return self.head_norms[kind].inverse_scale(every).unsqueeze(-3)

    def project(self, kind: Input, normed: Tensor, numbers: list[int]) -> Tensor:
        """… × position × width → … × head × position × d_head, before rotation."""
        owners = [self.owner(kind, number) for number in numbers]
        x = self._linear(kind, normed, owners)
        if norm := self.head_norms.get(kind):
            x = norm.centre(x) * self._inverse_scale(kind, normed, x)
            return x * norm.gain[owners] + norm.bias[owners]
        return x

    def rotate(self, x: Tensor, positions: slice | int | Tensor = ALL) -> Tensor:
        return self.rotary(x, positions) if self.rotary else x

    def scores(
        self, queries: Tensor, keys: Tensor, numbers: list[int], rows: slice = ALL
    ) -> Tensor:
        """Masked scores of rotated queries, which stand at `rows`, against all rotated keys."""
        return self.unmasked(queries, keys) + self._position_bias(numbers, rows, keys.shape[-2])

    def unmasked(self, queries: Tensor, keys: Tensor) -> Tensor:
        scores = queries @ keys.mT * self.scale
        if self.family.caps_scores and (cap := self.module.attn_logit_softcapping):
            scores = cap * torch.tanh(scores / cap)
        return scores

    def _position_bias(self, numbers: list[int], rows: slice, length: int) -> Tensor:
        device = self.model.device
        bias = self._mask[0, :, rows, :length].to(device, torch.float32)
        bias = bias[numbers] if len(bias) > 1 else bias
        if self._alibi is not None:
            bias = bias + self._alibi.reshape(-1, 1, length)[numbers].to(device, torch.float32)
        if window := self.model.window(self.layer):  # gpt_neo keeps this out of the mask
            positions = torch.arange(length, device=device)
            bias = bias.masked_fill(positions[rows, None] - positions >= window, -torch.inf)
        return bias

    def softmax(self, scores: Tensor, numbers: list[int]) -> Tensor:
        if (sinks := getattr(self.module, "sinks", None)) is None:
            return scores.softmax(-1)
        sink = sinks[numbers].to(scores).view(-1, 1, 1).expand(*scores.shape[:-1], 1)
        return torch.cat([scores, sink], -1).softmax(-1)[..., :-1]

    def pattern(self, stream: Tensor, numbers: list[int]) -> Tensor:
        normed = self.normed(stream)
        queries, keys = (self.rotate(self.project(kind, normed, numbers)) for kind in INPUTS[:2])
        return self.softmax(self.scores(queries, keys, numbers), numbers)

    def folded(self, kind: Input, number: int) -> Tensor:
        """width × d_head: W_Q, W_K or W_V with the norms' gains and centring folded in."""
        owner = self.owner(kind, number)
        W = self.W[kind][:, owner]
        if norm := self.head_norms.get(kind):
            W = norm.centre(W) * norm.gain[owner]
        return self.norm.fold(W.T).T if self.norm else W

    def scales(self, stream: Tensor) -> dict[str, Tensor]:
        """What the "input" norm and any QK-norm multiply by: sequence × position × (1 or head)."""
        found = {"input": self.norm.inverse_scale(stream)} if self.norm else {}
        for kind in self.head_norms:
            normed = self.normed(stream)
            scale = self._inverse_scale(kind, normed, self._linear(kind, normed, ALL))[..., 0].mT
            found[kind] = scale.expand(-1, -1, self.W[kind].shape[1])
        return found
