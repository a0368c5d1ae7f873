"""Whether a lower precision gives the answer that float32 gives."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from headsmith.errors import MachineFault
from headsmith.models.model import Model
from headsmith.models.running import Plan

_SEQUENCES, _RUN = 4, 24
_SCORE_TOLERANCE = 0.02  # of attention
_LOSS_TOLERANCE = 0.1  # nats


@dataclass(frozen=True)
class Sample:
    scores: Tensor  # layer × head × (previous token, duplicate token, induction)
    loss: float


def sample(model: Model) -> Sample:
    pool = model.vocabulary.common(_RUN)
    run = min(_RUN, len(pool), ((model.context or 1024) - 1) // 2)
    random = np.random.default_rng(0)
    runs = [random.choice(pool, run, replace=False).tolist() for _ in range(_SEQUENCES)]
    tokens = np.array([[model.vocabulary.start, *ids, *ids] for ids in runs])
    scores = []

    def watch(_: int, __: int, pattern: Tensor) -> None:
        repeated = [pattern.diagonal(-back, 2, 3)[..., -run:] for back in (1, run, run - 1)]
        scores.append(torch.stack([part.float().mean((0, 2)) for part in repeated], -1).cpu())

    sequence, position = np.mgrid[: len(tokens), run + 1 : 2 * run].reshape(2, -1)
    with model.at_work():
        states = model.final_state(tokens, (sequence, position), Plan(watch=watch))
        loss, _ = model.unembedding.judge(states, model.tensor(tokens[sequence, position + 1]))
    return Sample(torch.stack(scores), float(loss.mean()))


def require_same_answer(model: Model, reference: Sample) -> None:
    low = sample(model)
    drift = (low.scores - reference.scores).abs().nan_to_num(1.0).amax(-1)
    place, head = divmod(int(drift.argmax()), model.heads)
    if not low.scores.isfinite().all() or not np.isfinite(low.loss):
        change = "some numbers overflow to NaN"
    elif drift.max() > _SCORE_TOLERANCE:
        change = f"head {model.attending[place]}.{head}'s scores move by {drift.max():.2f}"
    elif abs(low.loss - reference.loss) > _LOSS_TOLERANCE:
        change = f"the loss moves from {reference.loss:.2f} to {low.loss:.2f}"
    else:
        return
    dtype = str(model.dtype).removeprefix("torch.")
    raise MachineFault(
        f"In {dtype}, {model.name} gives another answer than in float32: on a sample, {change}. "
        "Use --dtype float32."
    )
