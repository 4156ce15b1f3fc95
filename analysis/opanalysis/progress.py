"""Reports the progress of long work to a listener, if there is one."""

from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import TypeVar

_Item = TypeVar("_Item")
# Called with what is being done, how many steps are done, and how many there are.
Listener = Callable[[str, int, int], None]

listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def steps(items: Collection[_Item], description: str) -> Iterator[_Item]:
    """Yield the items and report progress. The end is reported even if the loop is left early."""
    notify = listener.get()
    if notify is None:
        yield from items
        return
    try:
        for done, item in enumerate(items):
            notify(description, done, len(items))
            yield item
    finally:
        notify(description, len(items), len(items))
