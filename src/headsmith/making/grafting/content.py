"""Hand-built V and O: carry "what I am" into "before me", or copy it to the logits."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from headsmith.analysis.likeness.copying import fitted_copy, unembedding_of
from headsmith.heads import Head
from headsmith.making.grafting.editor import HeadEditor
from headsmith.making.grafting.fitting import FitTokens, LayerInput
from headsmith.making.grafting.solving import Affine, covariance
from headsmith.models.products import product
from headsmith.models.running import Plan

_SIGNAL = 2.5  # of "before me", in standard deviations of what else lies in its directions
_SENSED_ROWS = 24


@dataclass(frozen=True)
class BuiltCopy:
    head: Head
    editor: HeadEditor
    value: Affine
    W_O: Tensor  # raises a typical word's own logit by 1

    def write(self, loudness: float) -> None:
        self.editor.write_content(self.head, self.value, loudness * self.W_O)


def copy_of(head: Head, seen: LayerInput, to_stream: Tensor) -> BuiltCopy:
    """`to_stream` turns rows of the unembedding into directions in the head's output."""
    editor, fit, here = seen.editor, seen.fit, seen.fit.earlier(0)
    rows = unembedding_of(editor.model, here)
    targets = product(rows - editor.model.unembedding.mean_row.to(rows), to_stream)
    learned = editor.learned("value", head) if editor.sharers(head) else None
    inputs = seen.rows[fit.loose] if learned is None else learned(seen.rows[fit.loose])
    size, loose = editor.layers[head.layer].d_head, targets[fit.loose]
    reads, writes = (
        F.pad(W, (0, size - W.shape[1]))
        for W in fitted_copy(inputs - inputs.mean(0), loose - loose.mean(0), size)
    )
    if learned is None:
        wanted = product(targets, writes) * fit.rarity[here, None]
        value, W_O = seen.silent_at_rest(head, seen.reading(wanted)), writes.T
    else:
        value, W_O = learned, reads @ writes.T
    raised = (value(seen.rows[fit.words]) * product(targets[fit.words], W_O.T)).sum(1).mean()
    return BuiltCopy(head, editor, value, W_O / raised.clamp(min=1e-12))


def write_carry(head: Head, seen: LayerInput, code: Tensor, directions: Tensor) -> None:
    """The head's value is the token's code, and its output lays that along `directions`."""
    spare = seen.editor.layers[head.layer].d_head - code.shape[1]
    value = seen.reading(F.pad(code[seen.fit.earlier(0)], (0, spare)))
    loudness = _SIGNAL / value(seen.rows).var(0).sum().div(code.shape[1]).sqrt()
    W_O = F.pad(loudness * directions, (0, 0, 0, spare))
    seen.editor.write_content(head, seen.silent_at_rest(head, value), W_O)


def quiet_directions(editor: HeadEditor, fit: FitTokens, layer: int, count: int) -> Tensor:
    """count × width: where a layer can write most clearly for the least harm to the model's text.

    Each is one standard deviation of the stream long. Harm is to second order, by the Fisher
    information of the loss.
    """
    model, gradients, written = editor.model, [], list[Tensor]()

    def keep(_: object, __: object, output: Tensor) -> Tensor:
        written[:] = [output.detach().requires_grad_()]
        return written[0].clone()

    text = fit.text[:_SENSED_ROWS]
    output = model.blocks[layer].output
    assert output is not None
    with torch.enable_grad(), output.register_forward_hook(keep):
        for rows in model.batches(text):
            hidden = model.run(text[rows, :-1], Plan())
            assert hidden is not None
            loss, _ = model.unembedding.judge(hidden, model.tensor(text[rows, 1:]))
            gradients.append(torch.autograd.grad(loss.sum(), written)[0][:, 1:].flatten(0, 1))
    some = fit.rows[::4]
    recordings = (model.record(some[rows], layer + 1, True) for rows in model.batches(some))
    stream = torch.cat([one.stream[layer + 1][:, 1:].flatten(0, 1) for one in recordings])
    sizes = stream.std(1, keepdim=True)
    noise, harm = (
        covariance(x, x).cpu().double()
        for x in (stream * sizes.median() / sizes, torch.cat(gradients).to(stream))
    )
    identity = torch.eye(model.width, device="cpu")
    root = torch.linalg.cholesky(noise + 0.01 * noise.diagonal().mean() * identity)
    # A LayerNorm drops what is added to every dimension alike, so that must not look free.
    harm = harm / harm.diagonal().mean().clamp(min=1e-30) + 1e-3 * identity + 100 / model.width
    cheapest = torch.linalg.eigh(root.T @ harm @ root).eigenvectors[:, :count]
    return F.pad((root @ cheapest).T, (0, 0, 0, count - cheapest.shape[1])).float().to(stream)
