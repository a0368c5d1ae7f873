"""A model's tokens: the start token, which ones are fit for probes, and how each one reads."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from headsmith.errors import HeadsmithError, first_line
from headsmith.probes.pools import SIZE, WORD_STARTS

MOST_PIECES = 12  # tokens that end together with a character, where each straddles two
_MARKER = re.compile(r"<.+>|\[.+\]")


class Vocabulary:
    def __init__(self, tokenizer: Any, config: Any, size: int) -> None:
        self.tokenizer, self.size = tokenizer, size
        self.unknown: int | None = getattr(tokenizer, "unk_token_id", None)
        flagged = set()
        if tokenizer is not None:
            added = tokenizer.added_tokens_decoder
            flagged = {*tokenizer.all_special_ids, *(i for i in added if added[i].special)}
        bos, eos, pad = (self._stated(role, config, flagged) for role in ("bos", "eos", "pad"))
        markers = [i for i in (*self._prefix(), *bos, *eos, *pad) if i < size]
        if not markers and 0 in flagged - {self.unknown}:
            markers = [0]
        self.lead = markers[:1]  # what goes before a text: nothing, if no token is special
        self.start: int = markers[0] if markers else 0  # what opens a probe, and is not used in it
        self.reserved = {self.start, *markers, *flagged}
        # With no tokenizer to vouch for them, a config's other ids may be mere defaults.
        self.padding = set(pad if tokenizer is None else markers)
        self._pools: list[list[int]] = []  # the first tier, the first two, and so on

    def _stated(self, role: str, config: Any, flagged: set[int]) -> list[int]:
        """A config that was never told otherwise names ids 1 and 2, which may be real tokens."""
        entries = (getattr(source, f"{role}_token_id", None) for source in (self.tokenizer, config))
        flat = [i for entry in entries for i in (entry if isinstance(entry, list) else [entry])]
        ids = [i for i in flat if i is not None and 0 <= i < self.size]
        if self.tokenizer is None:
            return ids
        pieces = {
            i: self.tokenizer.convert_ids_to_tokens(i) for i in ids if i < len(self.tokenizer)
        }
        return [i for i in ids if i in flagged or not pieces.get(i) or _MARKER.fullmatch(pieces[i])]

    def _prefix(self) -> list[int]:
        """What the tokenizer itself puts before a text."""
        if self.tokenizer is None:
            return []
        word = self.tokenizer.decode([min(self.size, len(self.tokenizer)) // 2])
        marked = self.tokenizer(word, return_special_tokens_mask=True)
        return list(marked["input_ids"][:1]) if marked["special_tokens_mask"][:1] == [1] else []

    @cached_property
    def pieces(self) -> dict[int, str]:
        """The ordinary tokens in order, as the tokenizer spells them."""
        known = self.tokenizer.get_vocab() if self.tokenizer is not None else {}
        spelt = {i: text for text, i in known.items()} or dict.fromkeys(range(self.size), "")
        return {i: spelt[i] for i in sorted(spelt.keys() - self.reserved) if i < self.size}

    def _tiers(self) -> Iterator[list[int]]:
        """Ordinary ids in order of preference. Rare or broken tokens can wreck a real model."""
        ordinary, known = self.pieces, set(self.pieces.values())
        if self.tokenizer is None:
            ids = list(ordinary)
            yield from [ids[len(ids) // 50 :], ids] if len(ids) > 8 * SIZE else [ids]
            return
        starts = {i: t for i, t in ordinary.items() if t[:1] in WORD_STARTS and t[1:].isalpha()}
        # On capitalised words Pythia's loss can pass 50 nats.
        lower = {
            i: t for i, t in starts.items() if len(t) > 3 and t[1:].isascii() and t[1:].islower()
        }
        # A piece that can also open a sentence is most often a whole word. Low ids are common.
        yield sorted(i for i, text in lower.items() if text[0] + text[1:].capitalize() in known)
        yield from map(sorted, (lower, starts))
        yield sorted(i for i, text in ordinary.items() if text.isascii() and text.isprintable())
        yield sorted(ordinary)

    def common(self, needed: int) -> np.ndarray:
        """The best tokens to draw from: at least `needed` if the model has that many."""
        if not any(len(ids) >= needed for ids in self._pools):
            chosen: dict[int, None] = {}
            self._pools = []
            for tier in self._tiers():
                chosen.update(dict.fromkeys(tier))
                self._pools.append(list(chosen))
                if len(chosen) >= needed:
                    break
        ids = next((ids for ids in self._pools if len(ids) >= needed), self._pools[-1])
        return np.array(ids[: max(needed, SIZE)], dtype=np.int64)

    def encode(self, text: Any) -> list[int]:
        """Token ids with exactly one start token in front, if the model has one."""
        return [*self.lead, *self.body(text)]

    def body(self, text: Any) -> list[int]:
        """The ids of a string, or ids as they were given, with no start token."""
        if isinstance(text, str):
            self._require_tokenizer()
            if half := re.search("[\ud800-\udfff]", text):
                raise HeadsmithError(
                    f"The text holds {half[0]!a}, half of a surrogate pair, which is not a "
                    "character. Remove it."
                )
            ids = self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        else:
            ids = np.asarray(text.cpu() if hasattr(text, "cpu") else list(text)).tolist()
        for token in ids:
            if not isinstance(token, int) or not 0 <= token < self.size:
                raise HeadsmithError(
                    f"{token!r} is not a token id of this model, whose ids run from 0 to "
                    f"{self.size - 1}. Use the tokenizer that belongs to the model."
                )
        return list(ids[1:] if ids[:1] == self.lead else ids)

    def chat(self, messages: list[dict[str, Any]], reply: bool = False) -> str:
        """A conversation as the model's own template writes it, in transformers' sandbox.

        With `reply`, it ends where the assistant's answer begins or goes on.
        """
        begun = messages[-1]["role"] == "assistant"
        ending = {"continue_final_message" if begun else "add_generation_prompt": reply}
        self._require_tokenizer()
        if not self.tokenizer.chat_template:
            raise HeadsmithError(
                "These are chat messages, and this model's tokenizer has no chat template. "
                "Use a chat model, or give each conversation as one string."
            )
        try:
            return str(self.tokenizer.apply_chat_template(messages, tokenize=False, **ending))
        except Exception as error:  # a template raises whatever its author chose
            raise HeadsmithError(
                f"The model's chat template refuses a conversation ({first_line(error)}). Give "
                "each message the role and content that it expects."
            ) from error

    def _require_tokenizer(self) -> None:
        if self.tokenizer is None:
            raise HeadsmithError(
                "This model has no tokenizer, so it cannot read text. "
                "From Python, pass tokenizer= or give a list of token ids."
            )

    def decode(self, ids: Sequence[int]) -> str:
        if self.tokenizer is None:
            return " ".join(self.labels(ids))
        return str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    @cached_property
    def joint(self) -> str:
        """What goes between two labels: a space, if the tokens are bare words."""
        if self.tokenizer is None:
            return " "
        ids = self.common(2)[:2].tolist()
        bare = self.labels(ids)
        return " " if self.tokenizer.decode(ids) == " ".join(bare) else ""

    def labels(self, ids: Sequence[int]) -> list[str]:
        """Each token as text. A piece of a character reads as that character and its place."""
        labels: list[str] = []
        for text, count in self.characters(ids):
            stray = f"‹#{ids[len(labels)]}›"
            parts = [f"{text}‹{n + 1}/{count}›" for n in range(count)]
            labels += parts if count > 1 else [stray if text is None else text]
        return labels

    def characters(self, ids: Sequence[int]) -> Iterator[tuple[str | None, int]]:
        """The text in the shortest runs of tokens that hold whole characters, with their lengths.

        A token whose bytes make no character with its neighbours' has no text.
        """
        start = 0
        while start < len(ids):
            stops = range(start + 1, min(start + MOST_PIECES, len(ids)) + 1)
            runs = ((self._whole(ids[start:stop]), stop - start) for stop in stops)
            text, count = next((run for run in runs if run[0]), (None, 1))
            yield text, count
            start += count

    def _whole(self, ids: Sequence[int]) -> str | None:
        """Tokenizers decode part of a character as U+FFFD, or else drop it."""
        if self.tokenizer is None or ids[0] >= len(self.tokenizer):
            return f"#{ids[0]}"
        text, piece = self.decode(ids), self.tokenizer.convert_ids_to_tokens(ids[0]) or ""
        if piece.startswith("▁") and not text.startswith((" ", "▁")):
            text = " " + text
        if "\ufffd" in text and self.body(text) != list(ids):
            return None
        if len(ids) > 1 and text == self.decode(ids[1:]):  # the first byte was dropped
            return None
        return text or (piece if piece.isascii() and len(piece) > 1 else None)

    def separate_labels(self, ids: np.ndarray) -> list[str]:
        """For tokens that are not one text, so that neighbours never join into a character."""
        return [self.labels([token])[0] for token in ids.tolist()]
