"""The samples of some span of time, ranked by application, image or symbol."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from opanalysis.symbols.search import Search
from opanalysis.symbols.symbolizer import Symbolizer
from opcore.model.images import Image

Row = dict[str, Any]
SymbolOf = Callable[[Image, int], str]

# What tells the rows of each ranking apart.
COLUMNS = {"app": ("app",), "image": ("image",), "symbol": ("app", "image", "symbol")}
_REMEMBERED_NAMES = 200_000


def symbols_for(session_dir: str, warnings: list[str]) -> SymbolOf:
    symbolizer = Symbolizer(Search(), warnings)

    @functools.lru_cache(_REMEMBERED_NAMES)
    def symbol_of(image: Image, offset: int) -> str:
        return symbolizer.namer_for(session_dir, image).symbol(offset)

    return symbol_of


class Activity:
    """Offsets are named only when symbols are asked for, since that reads the binaries."""

    def __init__(self) -> None:
        self.seconds = 0.0
        # By event, application and image, and then by offset.
        self._samples: dict[tuple[str, str, Image], Counter[int]] = defaultdict(Counter)
        self._events: dict[tuple[str, str, Image], Counter[int]] = defaultdict(Counter)

    def add(self, series: Iterable[Mapping[str, Any]], seconds: float) -> None:
        self.seconds += seconds
        for each in series:
            key = each["event"], each["app"], Image(*each["image"])
            counts = zip(each["offsets"], each["samples"], each["events"], strict=True)
            for offset, samples, events in counts:
                self._samples[key][offset] += samples
                self._events[key][offset] += events

    def rows(self, event: str, by: str, symbol_of: SymbolOf) -> list[Row]:
        """Largest first. Shares are of events, since the period varies from sample to sample."""
        samples: Counter[tuple[str, ...]] = Counter()
        events: Counter[tuple[str, ...]] = Counter()
        for key, offsets in self._samples.items():
            sampled, app, image = key
            if sampled != event:
                continue
            if by != "symbol":
                name = app if by == "app" else image.path
                samples[name,] += offsets.total()
                events[name,] += self._events[key].total()
                continue
            for offset, count in offsets.items():
                names = app, image.path, symbol_of(image, offset)
                samples[names] += count
                events[names] += self._events[key][offset]
        total = events.total() or 1
        return [
            dict(zip(COLUMNS[by], names, strict=True))
            | {"samples": samples[names], "events": count, "percent": 100 * count / total}
            for names, count in sorted(events.items(), key=lambda item: (-item[1], item[0]))
        ]
