"""Text that a model writes itself: as much of its natural input as is wanted."""

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList

from headsmith.models.model import Model, to_numpy
from headsmith.progress import announce

_LIKELIEST = 200


def sample(
    model: Model, count: int, length: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """count × length ids, after a start token that is left out; and each id's mean probability."""
    vocabulary, chances = model.vocabulary, []
    reserved = [token for token in vocabulary.reserved if token < vocabulary.size]

    def draw(written: Tensor, logits: Tensor) -> Tensor:
        """Gumbel noise makes the largest a fair draw. `do_sample` takes longer than the model."""
        announce("Letting the model write text to fit on", written.shape[1], length)
        logits[:, reserved] = -torch.inf
        chances.append(logits[:, : vocabulary.size].softmax(-1).mean(0))
        best, ids = logits[:, : vocabulary.size].topk(min(_LIKELIEST, vocabulary.size))
        noise = model.tensor(random.gumbel(size=best.shape).astype(np.float32))
        return logits.fill_(-torch.inf).scatter_(1, ids, best + noise.to(best))

    settings = GenerationConfig(
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,
        use_cache=True,
        max_new_tokens=length,
        pad_token_id=vocabulary.start,
    )
    start = model.tensor(np.full((count, 1), vocabulary.start))
    model.config._attn_implementation = "eager"
    own, model.network.generation_config = model.network.generation_config, settings
    try:  # or the model's own settings, such as a ban on repeats, would fill in the gaps in these
        written = model.network.generate(
            start, settings, LogitsProcessorList([draw]), attention_mask=torch.ones_like(start)
        )
    finally:
        model.network.generation_config = own
    return written[:, 1:].cpu().numpy(), to_numpy(torch.stack(chances).mean(0))
