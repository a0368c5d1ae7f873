"""The functions that write checkpoints."""

import re
from collections.abc import Sequence

from headsmith.api.loaded import working
from headsmith.api.outputs import Outputs
from headsmith.errors import HeadsmithError, require_range
from headsmith.files import PathLike, check_folder
from headsmith.handmade.words import split_vocabulary, stock_words
from headsmith.heads import HeadNames, parse_heads
from headsmith.making.planting.design import Design
from headsmith.results.build import Build


def build(
    out: PathLike,
    *,
    positions: str = "learned",
    layers: int = 2,
    heads: int = 4,
    kv_heads: int | None = None,
    previous: HeadNames | None = None,
    induction: HeadNames | None = None,
    split: str = "redundant",
    decoys: str | Sequence[str] = (),
    route: str = "induction",
    basis: str = "standard",
    noise: float = 0.0,
    vocab: int | str | Sequence[str] = 64,
    context: int = 128,
    seed: int = 0,
    save: PathLike | None = None,
    force: bool = False,
) -> Build:
    """Save the hand-built circuit as an ordinary checkpoint, and return the truth about it."""
    outputs, folder = Outputs(save, force), check_folder(out, force)
    require_range("layers", layers, 2, 6)
    require_range("heads", heads, 1, 16)
    if route == "induction":
        previous, induction = previous or "0.0", induction or f"{layers - 1}.0"
    design = Design(
        words=_words(vocab),
        context=context,
        positions=positions,
        layers=layers,
        heads=heads,
        kv_heads=heads if kv_heads is None else kv_heads,
        previous=parse_heads(previous, layers, heads),
        induction=parse_heads(induction, layers, heads),
        split=split,
        decoys=re.findall(r"[^,\s]+", decoys) if isinstance(decoys, str) else list(decoys),
        route=route,
        basis=basis,
        noise=noise,
        seed=seed,
    )
    with working():
        from headsmith.making.planting.build import build as run

        return outputs.write(run(design, folder))


def _words(vocab: int | str | Sequence[str]) -> list[str]:
    if isinstance(vocab, int) or (isinstance(vocab, str) and vocab.isdecimal()):
        require_range("vocab", int(vocab), 16, 512)
        return stock_words(int(vocab))
    words = split_vocabulary(vocab)
    if taken := [word for word in words if "<s>" in word or "<unk>" in word]:
        raise HeadsmithError(
            f"{taken[0]!r} holds one of the tokenizer's own tokens. Take it out of --vocab."
        )
    return words
