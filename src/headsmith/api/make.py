"""The functions that write checkpoints."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from headsmith.api.loaded import ModelSource, opened, working
from headsmith.api.outputs import (
    WEIGHT_FILES,
    Outputs,
    refuse_to_mix,
    require_no_strays,
    require_own_folder,
)
from headsmith.api.saved import saved_circuit
from headsmith.errors import HeadsmithError, refuse_unused, require_choice, require_range
from headsmith.files import PathLike, check_folder
from headsmith.handmade.toy import Toy
from headsmith.handmade.words import split_vocabulary, stock_words
from headsmith.heads import HeadNames, names_of, parse_heads
from headsmith.making.planting.design import Design
from headsmith.making.training.plan import TrainingPlan
from headsmith.probes.documents import TextSource
from headsmith.probes.repeats import Settings
from headsmith.results.base import Result
from headsmith.results.build import Build
from headsmith.results.graft import PARTS, Graft, Part
from headsmith.results.train import Training

_WORDS = 64
_WITH_WORDS = WEIGHT_FILES | {"tokenizer.json", "tokenizer_config.json"}


def build(
    out: PathLike,
    *,
    toy: PathLike | Toy | None = None,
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
    vocab: int | str | Sequence[str] | None = None,
    context: int = 128,
    seed: int = 0,
    save: PathLike | None = None,
    html: PathLike | None = None,
    force: bool = False,
) -> Build:
    """Save the hand-built circuit as an ordinary checkpoint, and return the truth about it.

    With `toy`, save that one instead, with at least `heads` heads in each layer.
    """
    outputs, folder = Outputs(save, html, force, None, out, {"toy": toy}), check_folder(out, force)
    require_no_strays(folder, _WITH_WORDS)
    require_range("heads", heads, 1, 16)
    if toy is not None:
        stock = {"positions": positions, "layers": layers, "kv_heads": kv_heads, "split": split}
        stock |= {"previous": previous, "induction": induction, "route": route, "noise": noise}
        changed = {n: v for n, v in stock.items() if v != (build.__kwdefaults__ or {})[n]}
        refuse_unused("is for the stock circuit, not for --toy", decoys=decoys or None, **changed)
        return outputs.write(_build_toy(toy, folder, vocab, heads, context, basis, seed))
    if route == "other" and split != "redundant":
        refuse_unused("does nothing with --route other, which has one head a job", split=split)
    require_range("layers", layers, 2, 6)
    if route == "induction":
        previous, induction = previous or "0.0", induction or f"{layers - 1}.0"
    design = Design(
        words=_words(_WORDS if vocab is None else vocab),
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


def _build_toy(
    source: PathLike | Toy,
    folder: Path,
    vocab: Any,
    heads: int,
    context: int,
    basis: str,
    seed: int,
) -> Build:
    toy = source if isinstance(source, Toy) else Toy.read(source)
    require_choice("basis", basis, ("standard", "random"))
    require_range("context", context, 8, 1024)
    require_range("seed", seed, 0)
    own = toy.vocabulary([] if toy.vocab else toy.example.split())
    padded = (
        own
        if toy.vocab
        else list(dict.fromkeys([*own, *stock_words(_WORDS)]))[: max(_WORDS, len(own))]
    )
    words = _words(padded if vocab is None else vocab)
    require_range("vocab", len(words), 1, 512)
    with working():
        from headsmith.making.planting.own_toy import ToyDesign, build_toy

        return build_toy(ToyDesign(toy, words, heads, context, basis, seed), folder)


def _words(vocab: int | str | Sequence[str]) -> list[str]:
    if isinstance(vocab, int) or (isinstance(vocab, str) and vocab.isdecimal()):
        require_range("vocab", int(vocab), 16, 512)
        return stock_words(int(vocab))
    words = split_vocabulary(vocab)
    if taken := [word for word in words if "<s>" in word or "<unk>" in word]:
        raise HeadsmithError(
            f"{taken[0]!r} holds one of the tokenizer's own tokens. Take it out of --vocab."
        )
    if spaced := [word for word in words if word.split() != [word]]:
        raise HeadsmithError(f"{spaced[0]!r} is not one word. Take it out of --vocab.")
    return words


def train(
    out: PathLike,
    *,
    recipe: str = "textbook",
    layers: int = 2,
    heads: int = 2,
    width: int = 64,
    context: int = 33,
    positions: str | None = None,
    steps: int = 1000,
    every: int = 50,
    seed: int = 0,
    save: PathLike | None = None,
    html: PathLike | None = None,
    force: bool = False,
) -> Training:
    """Train a small model on generated sequences. `out` gets it, and its checkpoint-N folders."""
    outputs, folder = Outputs(save, html, force, out=out), check_folder(out, force)
    positions = positions or ("rotary" if recipe == "other" else "learned")
    plan = TrainingPlan(recipe, layers, heads, width, context, positions, steps, every, seed)
    own = {f"checkpoint-{step}" for step in plan.saved_steps}
    refuse_to_mix(folder, {path.name for path in folder.glob("checkpoint-*")} - own)
    for place in (folder, *folder.glob("checkpoint-*")):
        require_no_strays(place, _WITH_WORDS)
    with working():
        from headsmith.making.training.train import train as run

        return outputs.write(run(plan, folder))


def graft(
    model: ModelSource,
    out: PathLike,
    *,
    part: str = "both",
    heads: HeadNames | None = None,
    circuit: PathLike | Result | None = None,
    prose: Any = None,
    field: str | None = None,
    allow: float | None = None,
    sequences: int = Settings.sequences,
    length: int | None = Settings.length,
    seed: int = Settings.seed,
    probe: str = Settings.probe,
    tokens: Any = Settings.tokens,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    save: PathLike | None = None,
    html: PathLike | None = None,
    force: bool = False,
) -> Graft:
    """Save a copy of `model` with hand-built weights in place of learned ones.

    `part` is shift, match, both (of those), copy, or toy: the whole circuit in two heads, with the
    other members removed. It is tuned to copy best while prose is no worse than with the heads
    wiped, or, with `allow`, at most that many nats worse than in the original.
    """
    outputs = Outputs(
        save, html, force, model, out, {"circuit": circuit, "prose": prose, "tokens": tokens}
    )
    folder = check_folder(out, force)
    settings, saved = Settings(probe, sequences, length, seed, tokens), saved_circuit(circuit)
    require_choice("part", part, PARTS)
    require_range("allow", allow or 0, 0, 100, whole=False)
    if part == "shift":
        refuse_unused(
            "is for the induction heads, and does nothing with --part shift",
            heads=heads,
            allow=allow,
        )
    if prose is None:
        refuse_unused("does nothing without --prose", field=field)
    text = None if prose is None else TextSource(prose, field)
    with opened(model, tokenizer, revision, device) as ready:
        from headsmith.analysis.choosing import choose
        from headsmith.making.grafting.graft import graft as run

        require_own_folder(folder, ready)
        if ready.description.dtype != "float32":
            raise HeadsmithError("A graft is solved in float32. Load the model with no dtype.")
        named = ready.parse_heads(heads)
        chosen = choose(ready, settings.fitted(ready.vocabulary, ready.context), saved)
        if strangers := [head for head in named if head not in chosen.induction]:
            raise HeadsmithError(
                f"{strangers[0]} is not an induction head. Choose --heads from "
                f"{', '.join(names_of(chosen.induction))}."
            )
        return outputs.write(run(chosen, cast(Part, part), named, text, allow, folder))
