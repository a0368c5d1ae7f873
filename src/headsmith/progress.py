"""Progress of long work. Silent unless a listener is installed, as the command line does."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Listener = Callable[[str, int, int | None], None]  # what is being done, steps done, steps in all

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def within(subject: str) -> AbstractContextManager[None]:
    """Each activity inside is announced as being on this subject."""
    outer = _listener.get() or (lambda *_: None)
    return listening(lambda activity, *count: outer(f"{subject}: {activity}", *count))


def has_listener() -> bool:
    return _listener.get() is not None


def announce(activity: str, done: int = 0, total: int | None = None) -> None:
    if listener := _listener.get():
        listener(activity, done, total)


def tracked(items: Sequence[Item], activity: str) -> Iterator[Item]:
    for done, item in enumerate(items):
        announce(activity, done, len(items))
        yield item
