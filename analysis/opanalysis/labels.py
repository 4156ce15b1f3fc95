"""Sums of samples by the values of dimensions, with each offset of a build named only once."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from opanalysis.dimensions import DIMENSIONS
from opanalysis.progress import steps
from opanalysis.series import Series
from opanalysis.symbols.symbolizer import Namer, Symbolizer
from opcore.model.histogram import Histogram
from opcore.model.images import Image

SymbolTest = Callable[[str], bool]
# A value for each dimension.
Values = tuple[object, ...]
# Samples and events, by image, event and values.
Counts = dict[tuple[Image, str, Values], list[int]]
_Sum = tuple[Values, int, int]

# The dimensions for which the name that JIT code was given stands in.
_FUNCTIONS = ("symbol", "inlined")


class _Runs:
    """Neighbouring offsets mostly share their values, so an image is divided into runs of them.

    `values` has the distinct ones, with None for the symbols that do not pass.
    """

    def __init__(
        self,
        namer: Namer,
        names: list[str],
        offsets: list[int],
        jit_name: str | None,
        passes: SymbolTest | None,
    ) -> None:
        look_ups = [
            (lambda _: jit_name) if jit_name and name in _FUNCTIONS else getattr(namer, name)
            for name in names
        ]
        labels: Iterable[Values | None]
        if passes:
            verdicts = [passes(jit_name or namer.symbol(offset)) for offset in offsets]
            # What does not pass is not looked up: lines cost far more than symbols.
            labels = (
                tuple([look_up(offset) for look_up in look_ups]) if verdict else None
                for offset, verdict in zip(offsets, verdicts, strict=True)
            )
        else:
            labels = zip(*(map(look_up, offsets) for look_up in look_ups), strict=True)
        numbers: dict[Values | None, int] = {}
        self._starts, self._numbers = array("Q"), array("Q")
        for values, run in groupby(zip(labels, offsets, strict=True), itemgetter(0)):
            self._starts.append(next(run)[1])
            self._numbers.append(numbers.setdefault(values, len(numbers)))
        self.values = list(numbers)

    def sums(self, histogram: Histogram) -> list[tuple[int, int, int]]:
        """An index of `values`, its samples and its events."""
        return histogram.grouped(self._starts.tobytes(), self._numbers.tobytes()).items()


class Labels:
    """Names all the series at once. Counting any of them, such as one node's, is then cheap."""

    def __init__(
        self,
        symbolizer: Symbolizer,
        names: list[str],
        series: list[Series],
        passes: SymbolTest | None = None,
    ) -> None:
        self._getters = [getter for name in names if (getter := DIMENSIONS[name].of)]
        by_offset = [name for name in names if not DIMENSIONS[name].of]
        # From the values of a series followed by those of an offset, to the order of `names`.
        joined = [name for name in names if name not in by_offset] + by_offset
        self._arrange = None if joined == names else itemgetter(*map(joined.index, names))
        self._runs: dict[tuple[Image, str | None], _Runs] = {}
        self._needs_offsets = bool(by_offset or passes)
        if not self._needs_offsets:
            return
        stores: dict[Image, str] = {}
        sampled: dict[tuple[Image, str | None], Histogram] = defaultdict(Histogram)
        for one in series:
            stores.setdefault(one.image, one.store)
            for jit_name, histogram in _by_jit_name(one):
                sampled[one.image, jit_name].add(histogram, with_stacks=False)
        for (image, jit_name), histogram in steps(sampled.items(), "Naming samples"):
            namer = symbolizer.namer_for(stores[image], image)
            offsets = [item[0] for item in histogram.items()]
            self._runs[image, jit_name] = _Runs(namer, by_offset, offsets, jit_name, passes)

    def counts(self, series: Iterable[Series]) -> Counts:
        """Of series that it was made with, and without the symbols that do not pass."""
        counts: Counts = {}
        for image, event, sums in self.groups(series):
            for values, samples, events in sums:
                both = counts.setdefault((image, event, values), [0, 0])
                both[0] += samples
                both[1] += events
        return counts

    def groups(self, series: Iterable[Series]) -> Iterator[tuple[Image, str, list[_Sum]]]:
        """The same sums, some at a time. An image and event may come again, and so may values."""
        groups: dict[tuple[Image, str, Values], list[Series]] = defaultdict(list)
        for one in series:
            fixed = tuple([getter(one) for getter in self._getters])
            groups[one.image, one.key.event, fixed].append(one)
        for (image, event, fixed), listed in groups.items():
            sums = self._sums(image, fixed, listed)
            if arrange := self._arrange:
                sums = [(arrange(values), samples, events) for values, samples, events in sums]
            yield image, event, sums

    def _sums(self, image: Image, fixed: Values, listed: list[Series]) -> list[_Sum]:
        if not self._needs_offsets:
            histograms = [one.histogram for one in listed]
            return [(fixed, sum(h.samples for h in histograms), sum(h.events for h in histograms))]
        merged: dict[str | None, Histogram] = defaultdict(Histogram)
        for one in listed:
            for jit_name, histogram in _by_jit_name(one):
                merged[jit_name].add(histogram, with_stacks=False)
        sums: list[_Sum] = []
        for jit_name, histogram in merged.items():
            runs = self._runs[image, jit_name]
            sums += [
                (fixed + values, samples, events)
                for number, samples, events in runs.sums(histogram)
                if (values := runs.values[number]) is not None
            ]
        return sums


def _by_jit_name(series: Series) -> Iterator[tuple[str | None, Histogram]]:
    if not series.names:
        yield None, series.histogram
        return
    parts = defaultdict(list)
    for item in series.histogram.items():
        parts[series.names.get(item[0])].append(item)
    for name, items in parts.items():
        yield name, Histogram(items)
