"""How each layer's parts join the residual stream, and how the stream begins and ends."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from headsmith.models.anatomy import Anatomy, Unexplained, main_tensor
from headsmith.models.norms import ROWS, Norm, agree, fit_norm, sample_rows, unless_identity
from headsmith.models.probing import Operations, Probe
from headsmith.models.running import Hooked, stop


@dataclass(frozen=True)
class Route:
    """leaving = after(between(entering + heads(their output) + mixer(its output)) + the rest)

    None changes nothing. The rest, usually one MLP, is whatever else the layer adds.
    """

    heads: Norm | None = None
    mixer: Norm | None = None
    between: Norm | None = None
    after: Norm | None = None


def route_of(anatomy: Anatomy, layer: int, width: int) -> Route:
    """With every other weight silenced, each input goes in alone, and then all together."""
    block, device = anatomy.blocks[layer], anatomy.embedding.weight.device
    parts = [sample_rows(width, seed) for seed in range(3)]
    stream, heads, mixed = (
        torch.cat([rows if n in (own, 3) else torch.zeros_like(rows) for n in range(4)])
        for own, rows in enumerate(parts)
    )
    with Probe(anatomy, layer, stream[:, None]) as probe:
        probe.operations.silent = True
        if block.output:
            probe.made_up(block.output, heads)
        if block.mixer:
            probe.enter_context(block.mixer.register_forward_hook(lambda *c: _swapped(c[2], mixed)))
        if block.closing_norm:
            probe.before(block.closing_norm, stop)
        probe.after(block.module, stop)
        *alone, together = probe.run().reshape(4, ROWS, width).cpu().double()
    what = f"the way in which layer {layer} adds to the stream"
    carry = fit_norm(parts[0], alone[0], what)
    closing = _behaviour(block.closing_norm, width, what).to(device) if block.closing_norm else None
    if carry.eps is not None:  # a norm on the stream follows each addition
        if block.mixer or not agree(carry(parts[0].double() + parts[1]), together):
            raise Unexplained(f"{what} is not a sum")
        return Route(between=carry.to(device), after=closing)
    added = [fit_norm(x, y, what).unbiased() for x, y in zip(parts[1:], alone[1:], strict=True)]
    total = alone[0] + added[0](parts[1].double()) + added[1](parts[2].double())
    after = unless_identity(carry.unbiased(), device)
    if not agree(total, together) or not carry.gain.all() or (after and closing):
        raise Unexplained(f"{what} is not a sum")
    joins = [unless_identity(replace(one, gain=one.gain / carry.gain), device) for one in added]
    return Route(
        joins[0] if block.output else None,
        joins[1] if block.mixer else None,
        None,
        after or closing,
    )


def _swapped(output: Any, rows: Tensor) -> Any:
    new = rows.to(main_tensor(output).device).view(main_tensor(output).shape).clone()
    return (new, *output[1:]) if isinstance(output, tuple) else new


def _behaviour(module: nn.Module, width: int, what: str) -> Norm:
    rows = sample_rows(width, 0)
    with Operations():
        return fit_norm(rows, module(rows.to(next(module.parameters(), rows).device)), what)


def final_norm_of(anatomy: Anatomy, width: int) -> Norm | None:
    rows = sample_rows(width, 0)
    with Probe(anatomy, len(anatomy.blocks), rows[:, None]) as probe:
        if anatomy.last_projection:
            probe.before(anatomy.last_projection, stop)
        last = probe.run()[:, 0]
    what = "the step from its last layer to its unembedding"
    if last.shape != rows.shape:
        raise Unexplained(f"{what} changes the width")
    return unless_identity(fit_norm(rows, last, what), anatomy.embedding.weight.device)


def entering(anatomy: Anatomy, tokens: Tensor, positions: bool) -> Tensor:
    """The stream that the first layer reads, with or without any table of positions."""
    with Hooked(anatomy) as hooked:
        for name, part in () if positions else anatomy.network.named_modules():
            if name.rpartition(".")[2] in _POSITION_TABLES:
                hooked.enter_context(part.register_forward_hook(lambda *call: call[2] * 0))
        hooked.before(anatomy.blocks[0].module, stop)
        return hooked.forward(tokens).float()


_POSITION_TABLES = ("wpe", "embed_positions", "position_embeddings", "positions_embed")
