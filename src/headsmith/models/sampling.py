"""Text that a model writes itself: as much of its natural input as is wanted."""

import numpy as np
import torch
from transformers import GenerationConfig

from headsmith.models.model import Model

_LIKELIEST = 200


def sample(model: Model, count: int, length: int, seed: int) -> np.ndarray:
    """count × length token ids, each row following a start token that is left out."""
    vocabulary = model.vocabulary
    unused = range(vocabulary.size, len(model.unembedding.weight))
    settings = GenerationConfig(
        do_sample=True,
        top_k=_LIKELIEST,
        top_p=1.0,
        temperature=1.0,
        repetition_penalty=1.0,
        use_cache=True,
        max_new_tokens=length,
        suppress_tokens=[*vocabulary.reserved, *unused],
        pad_token_id=vocabulary.start,
    )
    start = model.tensor(np.full((count, 1), vocabulary.start))
    model.config._attn_implementation = "eager"
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        written = model.network.generate(start, settings, attention_mask=torch.ones_like(start))
    return written[:, 1:].cpu().numpy()
