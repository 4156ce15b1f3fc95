"""Lets long work say how far it is, to whoever cares to show it."""

from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import TypeVar

_Item = TypeVar("_Item")
# Called with what is being done, how many steps are done, and how many there are.
Listener = Callable[[str, int, int], None]

listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def steps(items: Collection[_Item], doing: str) -> Iterator[_Item]:
    """The listener always hears of the end, also when the loop is left early."""
    tell = listener.get()
    if tell is None:
        yield from items
        return
    try:
        for done, item in enumerate(items):
            tell(doing, done, len(items))
            yield item
    finally:
        tell(doing, len(items), len(items))
