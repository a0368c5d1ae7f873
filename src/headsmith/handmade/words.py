"""Words for hand-built vocabularies, and reading a learner's own."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from headsmith.errors import HeadsmithError

FRUIT = ("apple", "banana", "cherry", "kiwi", "lemon")
_MORE = """
    mango melon olive peach pear plum bean carrot leek onion pea radish ant bear cat crow deer dog
    duck eel fox frog goat hare horse mouse owl seal swan wolf bell boat book chair clock cup door
    drum hat key kite lamp map pen rope shoe spoon cloud hill lake moon rain river sand snow star
    sun tree wind
"""


def stock_words(count: int) -> list[str]:
    words = [*FRUIT, *_MORE.split()]
    return [*words, *(f"word{n}" for n in range(len(words), count))][:count]


def split_words(text: str | Sequence[str]) -> list[str]:
    """An accented letter can be typed in two ways that look alike, so both become one."""
    words = text.split() if isinstance(text, str) else text
    if any(re.search("[\ud800-\udfff]", str(word)) for word in words):
        raise HeadsmithError("The words hold bytes that are not text. Give them as UTF-8.")
    return [unicodedata.normalize("NFC", str(word)) for word in words]


def join_vocabulary(words: Sequence[str]) -> str:
    """What `split_vocabulary` reads back as these words."""
    typed = [word.replace(",", r"\,") for word in words]
    return (" " if any("\\" in word for word in typed) else ",").join(typed)


def split_vocabulary(vocab: str | Sequence[str]) -> list[str]:
    if isinstance(vocab, str):
        vocab = [word.replace(r"\,", ",") for word in re.findall(r"(?:\\,|[^,\s])+", vocab)]
    words = split_words(vocab)
    if not words:
        raise HeadsmithError("--vocab is empty. List its words, such as apple,banana,cherry.")
    if twice := [word for word, count in Counter(words).items() if count > 1]:
        raise HeadsmithError(f"{twice[0]!r} is in --vocab twice. List each word once.")
    return words
