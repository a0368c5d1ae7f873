"""The user's own task: prompts with answers, read from records and turned into tasks."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import xxhash

from headsmith.errors import HeadsmithError
from headsmith.probes.records import (
    Entry,
    File,
    PlainText,
    existing_file,
    is_chat,
    is_ids,
    plain,
    records_of,
    require_messages,
    same_name,
)
from headsmith.probes.task import Answers, Task, batches, padded
from headsmith.probes.windows import Encoder

MOST_PROMPTS, _MOST_BYTES, _MOST_TOKENS = 20_000, 100_000_000, 4096
_FIELDS = ("prompt", "answer", "wrong", "corrupted", "joined")
_SHAPE = 'records with a "prompt" and an "answer"'
_UNSPACED = re.compile("CJK|HIRAGANA|KATAKANA|THAI|LAO|KHMER|MYANMAR|TIBETAN")
Text = str | list[Any]  # or token ids; a prompt may also be chat messages


@dataclass(frozen=True)
class Written:
    """A record as it was given."""

    number: int
    place: str
    prompt: Text
    answer: Text
    wrong: Text | None
    corrupted: Text | None
    joined: bool  # the answer goes on with the prompt's last word


class PromptSource:
    """A path, "-", records or a DataFrame. It is read at once, before any model is loaded."""

    def __init__(self, given: Any) -> None:
        self.name, self.records = "the records", list[Written]()
        for record in self._records(given):
            if len(self.records) == MOST_PROMPTS:
                raise HeadsmithError(
                    f"{self.name} holds more than {MOST_PROMPTS:,} prompts, which is the limit. "
                    "Give a sample of them."
                )
            self.records.append(_written(record))
        if not self.records:
            raise HeadsmithError(f"There are no prompts in {self.name}. Give {_SHAPE}.")
        by_wrong = {record.wrong is None: record for record in reversed(self.records)}
        if len(by_wrong) > 1:
            raise HeadsmithError(
                f'{by_wrong[True].place} has no "wrong" answer, though others have. Give one '
                "to every prompt or to none, since the two metrics cannot be averaged."
            )

    def _records(self, given: Any) -> Iterator[Entry]:
        contents: PlainText | Iterator[Entry]
        if isinstance(given, str | os.PathLike):
            file = File(existing_file(given), ["prompt"])
            self.name = file.name
            if file.path and file.path.stat().st_size > _MOST_BYTES:
                raise HeadsmithError(
                    f"{self.name} is larger than {_MOST_BYTES // 10**6} MB, which is the limit. "
                    "Give a sample of its prompts."
                )
            contents = file.read()
        elif isinstance(given, Iterable) and not isinstance(given, bytes):
            contents = records_of([given] if isinstance(given, Mapping) else given, "prompts")
        else:
            raise HeadsmithError(f"prompts is a {type(given).__name__}. Give a path, or {_SHAPE}.")
        if isinstance(contents, PlainText):
            raise HeadsmithError(f"{self.name} is not JSON Lines, JSON or CSV. Give {_SHAPE}.")
        for record in contents:
            yield from (
                records_of(record.value, self.name) if isinstance(record.value, list) else [record]
            )


def _written(record: Entry) -> Written:
    if not isinstance(record.value, Mapping):
        raise HeadsmithError(f"{record.place} is not a record. Give {_SHAPE}.")
    given = {name: v for key, v in record.value.items() for name in _FIELDS if same_name(key, name)}
    prompt, answer, wrong, corrupted = (_text(record, n, given.get(n)) for n in _FIELDS[:4])
    if prompt is None or answer is None:
        raise HeadsmithError(
            f'{record.place} has no "{"prompt" if prompt is None else "answer"}". Its fields are: '
            f"{', '.join(map(str, record.value))}. Give {_SHAPE}."
        )
    joined = str(given.get("joined")).strip().lower() in ("true", "1", "1.0", "yes")
    return Written(record.number, record.place, prompt, answer, wrong, corrupted, joined)


def _text(record: Entry, name: str, value: Any) -> Text | None:
    """None for an empty cell, however its table spells that."""
    value = plain(value)
    if value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "[]")):
        return None
    if isinstance(value, str):
        if re.match(r"""\[\{["'](role|content)["']:""", value):
            raise HeadsmithError(
                f"{record.place} has chat messages written out as a string. Save them as JSON."
            )
        # A space after an answer would be scored as one more token.
        return (value.rstrip(" ") or value if name in ("answer", "wrong") else value) or None
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, list) and is_chat(value) and name in ("prompt", "corrupted"):
        return require_messages(value, record.place)
    if isinstance(value, list) and is_ids(value):
        return value
    raise HeadsmithError(
        f'The "{name}" of {record.place} is {value!r:.40}. Write it as a string, in quotes.'
    )


@dataclass(frozen=True)
class Prompt:
    """As token ids."""

    written: Written
    prompt: list[int]  # with any start token
    answers: list[list[int]]  # the right one, and any wrong one
    corrupted: list[int] | None
    spaced: bool  # a space was put before an answer

    @property
    def endings(self) -> list[list[int]]:
        """What follows the prompt in each of its rows. Answers of one token share a row."""
        return list(map(list, dict.fromkeys(tuple(answer[:-1]) for answer in self.answers)))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.endings), len(self.prompt) + max(map(len, self.endings))


class Prompts:
    def __init__(self, source: PromptSource, vocabulary: Encoder, context: int | None) -> None:
        self.name, room = source.name, min(context or _MOST_TOKENS, _MOST_TOKENS)
        self.all = [_tokenized(written, vocabulary, room) for written in source.records]
        ids = [(p.prompt, p.answers, p.corrupted) for p in self.all]
        self.fingerprint = xxhash.xxh3_128(repr(ids).encode()).hexdigest()
        self.has_wrong = source.records[0].wrong is not None
        self.paired = sum(prompt.corrupted is not None for prompt in self.all)
        # They run shortest first, so that little is padding.
        self.order = np.argsort([prompt.shape[1] for prompt in self.all], kind="stable")

    def tasks(self, room: Callable[[int], int]) -> Iterator[Task]:
        in_order = (self.all[n] for n in self.order)
        return map(_task, batches(in_order, lambda prompt: prompt.shape, room))


def _task(prompts: Sequence[Prompt]) -> Task:
    """A prompt's loss is that of its answer, less that of its wrong answer."""
    rows: list[list[int]] = []
    others, averaged, answers = [], [], []
    for item, one in enumerate(prompts):
        for answer, weight in zip(one.answers, (1.0, -1.0), strict=False):
            row, first = len(rows) + one.endings.index(answer[:-1]), len(one.prompt) - 1
            answers += [(row, first + n, token, item, weight) for n, token in enumerate(answer)]
        for place, ending in enumerate(one.endings):
            rows.append(one.prompt + ending)
            others.append(one.corrupted + ending if one.corrupted else [])
            averaged.append(0 if place else len(one.prompt))
    tokens = padded(rows).clip(min=0)
    return Task(
        tokens=tokens,
        averaged=np.arange(tokens.shape[1]) < np.array(averaged)[:, None],
        answers=Answers(*map(np.array, zip(*answers, strict=True))),
        counterfactual=padded(others, tokens.shape[1]) if any(others) else None,
    )


def _tokenized(written: Written, vocabulary: Encoder, room: int) -> Prompt:
    try:
        return _tokenize(written, vocabulary, room)
    except HeadsmithError as error:
        raise HeadsmithError(f"{written.place}: {error}") from error


def _tokenize(written: Written, vocabulary: Encoder, room: int) -> Prompt:
    def opening(prompt: Text) -> Text:
        """Spaces at its end belong to the answer's first token."""
        if isinstance(prompt, list) and is_chat(prompt):
            prompt = vocabulary.chat(prompt, reply=True)
        return prompt.rstrip(" ") if isinstance(prompt, str) else prompt

    before = opening(written.prompt)
    ids = vocabulary.body(before)
    given = [answer for answer in (written.answer, written.wrong) if answer is not None]
    meant = [_as_it_follows(written, answer, vocabulary) for answer in given]
    answers = [_ids_after(before, ids, answer, vocabulary) for answer in meant]
    if not ids:
        raise HeadsmithError("The prompt is empty. Give it some text.")
    if answers[0] in answers[1:]:
        raise HeadsmithError("The wrong answer is the right one. Give another.")
    corrupted = None if written.corrupted is None else vocabulary.body(opening(written.corrupted))
    if corrupted is not None and len(corrupted) != len(ids):
        raise HeadsmithError(
            f"The prompt has {len(ids)} tokens, and the corrupted one {len(corrupted)}. Outputs "
            "are swapped position by position, so choose words of the same number of tokens."
        )
    lead = vocabulary.lead
    ends_in_space = isinstance(written.prompt, str) and written.prompt.endswith(" ")
    spaced = meant != given and not ends_in_space
    prompt = Prompt(written, lead + ids, answers, corrupted and lead + corrupted, spaced)
    if prompt.shape[1] > room:
        raise HeadsmithError(
            f"The prompt and its answer take {prompt.shape[1]:,} tokens, and the limit for this "
            f"model is {room:,}. Shorten it."
        )
    return prompt


def _as_it_follows(written: Written, answer: Text, vocabulary: Encoder) -> Text:
    """With the space that would stand between it and the prompt in running text."""
    prompt = written.prompt
    if not isinstance(answer, str) or (isinstance(prompt, list) and not is_chat(prompt)):
        return answer
    if isinstance(prompt, list):
        if prompt[-1]["role"] != "assistant":
            return _as_a_reply(prompt, answer, vocabulary)
        prompt = str(prompt[-1]["content"])
    if spaces := len(prompt) - len(prompt.rstrip(" ")):
        return " " * spaces + answer.removeprefix(" ")
    last, first = prompt[-1:], answer[0]
    closes_a_word = last.isalnum() or last in tuple(".,:;!?)]>")
    unspaced = any(_UNSPACED.match(unicodedata.name(char, "")) for char in last + first)
    # "Mr Dursley met Mr D" shows by itself that "ursley" goes on with its word.
    attested = isinstance(written.answer, str) and any(
        re.search(rf"(?<!\w){re.escape(word + written.answer)}", prompt)
        for word in prompt.split()[-1:]
    )
    apart = first.isalnum() and closes_a_word and not (unspaced or attested or written.joined)
    return " " + answer if apart else answer


def _as_a_reply(messages: list[Any], answer: str, vocabulary: Encoder) -> str:
    """Some templates put a space before the assistant's words."""
    opening = vocabulary.chat(messages, reply=True)
    before, reply = opening.rstrip(" "), {"role": "assistant", "content": answer.lstrip(" ") or "."}
    rest = vocabulary.chat([*messages, reply], reply=True).removeprefix(before)
    return rest if rest.lstrip(" ") == answer.lstrip(" ") else opening[len(before) :] + answer


def _ids_after(prompt: Text, ids: list[int], answer: Text, vocabulary: Encoder) -> list[int]:
    if isinstance(prompt, str) and isinstance(answer, str):
        whole = vocabulary.body(prompt + answer)
        if whole[: len(ids)] != ids:
            raise HeadsmithError(
                f"The tokenizer makes one token of the prompt's end and the start of {answer!r}. "
                "Move that end into the answer."
            )
        found = whole[len(ids) :]
    elif isinstance(answer, str):
        raise HeadsmithError("The prompt is token ids, so give its answers as token ids too.")
    else:
        found = vocabulary.body([*vocabulary.lead, *answer])
    if not found or (vocabulary.unknown in found and vocabulary.unknown not in vocabulary.lead):
        raise HeadsmithError(f"The tokenizer has no tokens for {answer!r}. Choose another answer.")
    return found
