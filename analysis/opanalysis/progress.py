"""Lets long work say how far it is, to whoever cares to show it."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import TypeVar

_Item = TypeVar("_Item")
# Called with what is being done, how many steps are done, and how many there are.
Listener = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def steps(items: Collection[_Item], doing: str) -> Iterator[_Item]:
    listener = _listener.get()
    for done, item in enumerate(items):
        if listener:
            listener(doing, done, len(items))
        yield item
    if listener:
        listener(doing, len(items), len(items))


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
