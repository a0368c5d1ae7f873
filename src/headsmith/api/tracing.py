"""`trace`: one sequence through a circuit; and `toy`, a circuit to edit."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headsmith.analysis.toy_trace import MOST_TOKENS, trace_words
from headsmith.api.outputs import Outputs
from headsmith.errors import HeadsmithError, refuse_unused
from headsmith.files import PathLike
from headsmith.handmade.circuit import Gains
from headsmith.handmade.toy import LARGEST_GAIN, STOCK, Toy, toy_text
from headsmith.handmade.words import FRUIT, split_vocabulary, split_words
from headsmith.heads import HeadNames
from headsmith.probes.repeats import Settings
from headsmith.results.base import Result, versions_of
from headsmith.results.model_trace import ModelTrace
from headsmith.results.trace import ToyFile, Trace

_FRUIT_EXAMPLES = ("banana apple cherry banana", "apple banana cherry apple")
_LETTER_EXAMPLES = ("A B C A B", "C A B C A", "A B C")


def trace(
    text: Any = None,
    *,
    toy: PathLike | Toy | None = None,
    vocab: str | Sequence[str] | None = None,
    gains: str | Sequence[float] | None = None,
    hard: bool = False,
    no_bos: bool = False,
    weights: bool = False,
    model: Any = None,
    heads: HeadNames | None = None,
    circuit: PathLike | Result | None = None,
    sequences: int = Settings.sequences,
    length: int | None = Settings.length,
    seed: int = Settings.seed,
    probe: str = Settings.probe,
    tokens: Any = Settings.tokens,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    save: PathLike | None = None,
    html: PathLike | None = None,
    force: bool = False,
) -> Trace | ModelTrace:
    """Follow words through the hand-built circuit. With no text, follow the stock examples.

    `toy` is another circuit: one that ships, a file, or a `Toy`.
    With `model`, follow the text (or token ids) through that model's circuit, beside the toy.
    """
    outputs = Outputs(
        save, html, force, model, reads={"circuit": circuit, "tokens": tokens, "toy": toy}
    )
    settings = Settings(probe, sequences, length, seed, tokens)
    if not isinstance(weights, bool | np.bool_):
        raise HeadsmithError(
            "weights only says whether to show the matrices. To run your own, pass "
            "toy=headsmith.Toy(…)."
        )
    if model is not None:
        from headsmith.api.loaded import opened
        from headsmith.api.model_tracing import trace_in

        toy_options = {"gains": gains, "hard": hard, "no_bos": no_bos, "weights": weights}
        refuse_unused("is for the toy alone, not with --model", toy=toy, vocab=vocab, **toy_options)
        opening = opened(model, tokenizer, revision, device, dtype)
        return outputs.write(trace_in(opening, text, heads, circuit, settings))
    loading = {"tokenizer": tokenizer, "revision": revision, "device": device, "dtype": dtype}
    refuse_unused("needs --model", heads=heads, circuit=circuit, **loading, **settings.changed())
    if toy is not None:
        refuse_unused("is for the stock circuit, and a toy has its own", gains=gains)
        own = toy if isinstance(toy, Toy) else Toy.read(toy)
        words = split_words(own.example if text is None else text)
        vocabulary = own.vocabulary(words) if vocab is None else split_vocabulary(vocab)
        return outputs.write(
            trace_words(*_checked(words, vocabulary), None, hard, not no_bos, weights, own)
        )
    if hard:
        reason = "does nothing with --hard, which has no gains and no weight matrices"
        refuse_unused(reason, gains=gains, weights=weights)
    return outputs.write(_trace_toy(text, vocab, _gains(gains), hard, not no_bos, weights))


def toy(
    name: PathLike | None = None,
    *,
    save: PathLike | None = None,
    html: PathLike | None = None,
    force: bool = False,
) -> ToyFile:
    """A toy's file, checked, to edit and give to `--toy`. With no name, list those that ship."""
    outputs = Outputs(save, html, force, name)
    if save is not None and str(save).lower().endswith(".toml"):
        raise HeadsmithError(f"--save writes JSON. For the file: headsmith toy {name} > {save}")
    if name is None:
        text = "".join(f"{stock:14}{Toy.read(stock).about}\n" for stock in STOCK)
        return outputs.write(ToyFile(versions=versions_of([]), name=None, text=text, circuit=None))
    circuit, text = Toy.read(name).to_dict(), toy_text(name)
    return outputs.write(
        ToyFile(versions=versions_of([]), name=str(name), text=text, circuit=circuit)
    )


def _trace_toy(
    text: Any,
    vocab: str | Sequence[str] | None,
    gains: Gains | None,
    hard: bool,
    bos: bool,
    weights: bool,
) -> Trace:
    vocabulary = None if vocab is None else split_vocabulary(vocab)
    texts: Sequence[str | Sequence[str]]
    if text is not None:
        texts = [text]
    elif hard and not set(vocabulary or ()) >= set(FRUIT[:3]):
        texts = _LETTER_EXAMPLES
    else:
        texts, vocabulary = _FRUIT_EXAMPLES, vocabulary or list(FRUIT)
    first, *rest = (
        trace_words(*_checked(split_words(one), vocabulary), gains, hard, bos, weights)
        for one in texts
    )
    first.more_examples = rest
    return first


def _checked(words: list[str], vocabulary: list[str] | None) -> tuple[list[str], list[str]]:
    if not words:
        raise HeadsmithError("The text is empty. Give a few words, such as 'A B C A'.")
    vocabulary = vocabulary or sorted(set(words))
    for what, count in (("The text", len(words)), ("--vocab", len(vocabulary))):
        if count > MOST_TOKENS:
            raise HeadsmithError(
                f"{what} has {count:,} words, and the limit is {MOST_TOKENS:,}. Shorten it."
            )
    known = set(vocabulary)
    if unknown := [word for word in words if word not in known]:
        raise HeadsmithError(f"{unknown[0]!r} is not in --vocab. Add it there, or drop --vocab.")
    return words, vocabulary


def _gains(gains: str | Sequence[float] | None) -> Gains | None:
    if gains is None:
        return None
    try:
        values = Gains(*map(float, gains.split(",") if isinstance(gains, str) else gains))
    except (TypeError, ValueError):
        values = Gains(math.nan, math.nan, math.nan)
    if not all(0 <= value <= LARGEST_GAIN for value in values):
        raise HeadsmithError(
            f"--gains is {gains!r}. Give three numbers from 0 to 1e6, such as 3,2,4."
        )
    return values
