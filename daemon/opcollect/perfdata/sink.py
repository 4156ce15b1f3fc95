"""The interface through which a conversion hands its results to its caller."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.symboltable import SymbolTable


class SessionFacts(NamedTuple):
    """What is known of a recording beside its samples. Times are UTC.

    `events` have each one's name, frequency and period. `counters` tell of the samples that were
    lost or have no names, and leave out zeros.
    """

    start_ns: int
    end_ns: int
    host: str
    kernel: str
    machine: str
    events: list[dict[str, Any]]
    callgraph: str
    counters: dict[str, int]


class Sink(Protocol):
    """Receives a conversion's results. An OSError that it raises is explained to the user."""

    def keep_symbols(self, image: Image, symbols: SymbolTable) -> Image:
        """Store a build's symbols, and return the image with a reference to them."""

    def add(
        self,
        image: Image,
        start_ns: int,
        duration_ns: int,
        key: Key,
        histogram: Histogram,
        jit_names: Mapping[int, str] | None,
    ) -> None:
        """Take the counts of one series in one time slice. The same pair may come again."""

    def flush(self) -> None:
        """Free the memory of what has been added, as the drain has just done."""

    def finish(self, facts: SessionFacts) -> None:
        """Complete the session. This is the last call."""
