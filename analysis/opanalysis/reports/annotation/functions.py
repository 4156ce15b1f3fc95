"""Gathers a profile's samples by function, and picks the functions that were asked for."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opanalysis.aggregate import (
    PLACEHOLDERS,
    CallTree,
    Detail,
    Frame,
    FrameTable,
    SymbolFilter,
    base_names,
)
from opanalysis.dataset import Dataset
from opanalysis.progress import steps
from opanalysis.python_frames import has_python_frames
from opanalysis.reports.annotation.calls import InclusiveCost, Trees
from opanalysis.reports.annotation.counts import Counts
from opanalysis.series import Series
from opanalysis.stacks import referenced_images
from opanalysis.symbols.fortran import MAIN_PROGRAM
from opanalysis.symbols.namer import Namer
from opcore.errors import OpctlError
from opcore.model.frames import SymbolicFunction
from opcore.model.images import Image, ImageKind
from opcore.symboltable import Symbol
from opcore.text import nearest


@dataclass
class SampledFunction:
    """A function with its samples, which `at` has by ELF address.

    `symbol` is None where nothing bounds the code, as for JIT code. `inlined` is not empty if only
    the samples of those functions, which are inlined into this one, were asked for. `inclusive` is
    None without stacks. A Python function has no `namer`, and its lines stand for addresses.
    """

    name: str
    symbol: Symbol | None
    store: str
    image: Image
    namer: Namer | None
    inlined: set[str] = field(default_factory=set)
    total: Counts = field(default_factory=Counts)
    at: defaultdict[int, Counts] = field(default_factory=lambda: defaultdict(Counts))
    inclusive: InclusiveCost | None = None
    # For a Python function: its samples with those of the native code that it calls.
    with_native: Counts = field(default_factory=Counts)
    python: Sequence[SymbolicFunction] = ()  # It and its namesakes in its file, as they are stored.

    @property
    def has_places(self) -> bool:
        return bool(self.symbol or not self.namer)

    def own_weight(self, totals: Mapping[str, int]) -> float:
        return max(self.total.weight(totals), self.with_native.weight(totals))

    @property
    def addresses(self) -> list[int]:
        """The ELF addresses that have samples, and then those that only call."""
        return list(self.at | self.inclusive.at if self.inclusive else self.at)

    @property
    def is_in_stacks(self) -> bool:
        return bool(self.inclusive and self.inclusive.total.samples)

    def inclusive_weight(self, totals: Mapping[str, int]) -> float:
        return (self.inclusive.total if self.inclusive else self.total).weight(totals)

    def ran_by_ns(self, profile: Dataset) -> int:
        """Return the end of the first time slice in which it ran, or its image if it only calls."""
        if not self.at:
            calling = [
                one
                for one in profile.series
                if any(image == self.image for _, image in referenced_images([one]))
            ]
            # The caller of an OpenMP region may be in no stack of the selected threads.
            return min(map(_end_ns, calling or profile.series))
        assert self.namer
        of_build = (one for one in profile.series if one.image[:2] == self.image[:2])
        for series in sorted(of_build, key=_end_ns):
            addresses = (self.namer.elf_address(row[0]) for row in series.histogram.items())
            if any(address in self.at for address in addresses):
                break
        return _end_ns(series)


def _end_ns(series: Series) -> int:
    return series.start_ns + series.duration_ns


def choose(
    profile: Dataset,
    patterns: Sequence[str],
    threshold: float,
    totals: Mapping[str, int],
    *,
    calls: bool,
) -> list[SampledFunction]:
    """Return the heaviest first. It is an error if a pattern or the threshold leaves none.

    `calls` needs stacks, and adds the inclusive cost. Functions that are asked for by name go by
    that. The others do not, since every caller up to `_start` would pass the threshold.
    """
    detail = Detail.FUNCTION | Detail.ADDRESS
    has_python = any(has_python_frames(one.histogram.stack_tree) for one in profile.series)
    table = FrameTable(
        profile, detail, callers=calls or has_python, symbol_filter=SymbolFilter(patterns)
    )
    gathered = _Functions(table)
    gathered.add_samples()
    if calls:
        gathered.add_stacks(with_callers=bool(patterns))
    # A frame that an interpreter's own has replaced is in no stack.
    named = [one for one in gathered.found.values() if one.total.samples or one.is_in_stacks]
    code = [number for number, frame in enumerate(table.frames) if frame not in PLACEHOLDERS]
    for pattern in patterns if profile.total else ():
        if not (named and table.matching(SymbolFilter(pattern), code)):
            raise OpctlError(
                f"no function with samples matches {pattern!r}", hint=_advice(pattern, table, code)
            )

    def weight(function: SampledFunction) -> float:
        return function.inclusive_weight(totals) if patterns else function.own_weight(totals)

    named.sort(key=lambda one: (-one.own_weight(totals), -weight(one), one.name))
    chosen = [function for function in named if weight(function) >= threshold]
    if named and not chosen:
        raise OpctlError(
            f"no function has {threshold:g}% of the samples",
            hint=f"lower --threshold: the largest has {max(map(weight, named)):.2f}%",
        )
    return chosen


def place_of(frame: Frame) -> int:
    """Return a frame's key in `SampledFunction.at`."""
    return frame.line if frame.kind is ImageKind.SOURCE else frame.address


class Sampled(NamedTuple):
    """The frames of code that ran, and the innermost `python` frame of its stack, if any."""

    chain: Sequence[int]
    event: str
    samples: int
    events: int
    python: int | None = None


def sampled_chains(table: FrameTable, series: Iterable[Series]) -> Iterator[Sampled]:
    """Yield the own costs of these series. The table needs `callers` if they have Python frames."""
    groups: dict[tuple[Image, str], list[Series]] = defaultdict(list)
    with_python: dict[str, list[Series]] = defaultdict(list)
    for one in series:
        if not table.dataset.is_native and has_python_frames(one.histogram.stack_tree):
            with_python[one.key.event].append(one)
        else:
            groups[one.image, one.key.event].append(one)
    for (_, event), alike in steps(groups.items(), "Naming samples"):
        for number, samples, events in table.sums(alike):
            yield Sampled(table.chains[number], event, samples, events)
    frames = table.frames
    for event, listed in with_python.items():
        tree = CallTree(table, event, with_stacks=True)
        tree.add(listed)
        for node, samples, events in tree.counted():
            path = tree.path(node)
            called = next(at for at, number in enumerate(path) if not frames[number].inlined)
            python = next((n for n in path if frames[n].kind is ImageKind.SOURCE), None)
            yield Sampled(path[called::-1], event, samples, events, python)


class _Functions:
    """Gathers the functions whose code passes the table's filter, in `found`."""

    def __init__(self, table: FrameTable) -> None:
        self._table = table
        self.found: dict[Hashable, SampledFunction] = {}

    def add_samples(self) -> None:
        table = self._table
        for chain, event, samples, events, python in sampled_chains(table, table.dataset.series):
            if function := self._function_of(chain):
                function.total.count(event, samples, events)
                if function.has_places:
                    function.at[place_of(table.frames[chain[0]])].count(event, samples, events)
            if python is not None and (function := self._function_of((python,))):
                function.with_native.count(event, samples, events)

    def add_stacks(self, *, with_callers: bool) -> None:
        """Give each function its inclusive cost. `with_callers` adds those that only call."""
        trees = Trees(self._table)
        costs: dict[int, InclusiveCost] = {}
        places: dict[int, tuple[InclusiveCost, int]] = {}
        frames = self._table.frames
        in_python = [(n,) for n, frame in enumerate(frames) if frame.kind is ImageKind.SOURCE]
        for chain in dict.fromkeys([*self._table.chains, *in_python]):
            is_wanted = with_callers or self._key(chain) in self.found
            is_wanted = is_wanted and frames[chain[0]] not in PLACEHOLDERS
            if is_wanted and (function := self._function_of(chain)):
                cost = function.inclusive = function.inclusive or InclusiveCost(trees)
                costs[chain[0]] = cost
                if function.has_places and frames[chain[0]].has_call_site:
                    address = place_of(frames[chain[0]])
                    cost.frames[address].update(chain)
                    places |= dict.fromkeys(chain, (cost, address))
        for owner, counts in trees.by_frame(costs.get).items():
            if owner:
                owner.total = counts
        for place, counts in trees.by_frame(places.get).items():
            if place:
                place[0].at[place[1]] = counts
        for ((cost, address), callee), counts in trees.by_call(places.get).items():
            cost.callees[address][callee] = counts

    def _key(self, chain: Sequence[int]) -> Hashable:
        frame, own = self._table.frames[chain[0]], self._table.origins[chain[0]].function
        name = frame.function if frame.kind is ImageKind.SOURCE else own.name
        return frame.image, frame.build, frame.checksums, own.symbol or name

    def _function_of(self, chain: Sequence[int]) -> SampledFunction | None:
        """Return the function that holds this code, or None if the code fails the filter."""
        table = self._table
        passing = [table.frames[n] for n in chain if table.frames[n].passes_filter]
        if not passing:
            return None
        if (key := self._key(chain)) not in self.found:
            name, (store, image, own, _) = table.frames[chain[0]].function, table.origins[chain[0]]
            is_python = image.kind is ImageKind.SOURCE
            namer = None if is_python else table.dataset.symbolizer.namer_for(store, image)
            python = [one for one in table.symbolic_functions(image) if one.name == own.name]
            self.found[key] = SampledFunction(name, own.symbol, store, image, namer, python=python)
        if passing[0].inlined:
            self.found[key].inlined.add(passing[0].function)
        return self.found[key]


def _advice(pattern: str, table: FrameTable, code: list[int]) -> str:
    functions = {table.origins[number].function for number in code}
    native = (number for number in code if table.frames[number].kind is not ImageKind.SOURCE)
    called = (table.origins[n].function for n in native if not table.frames[n].inlined)
    is_stripped = any(not (one.symbol and one.symbol.name) for one in called)
    if close := nearest(pattern, sorted({base_names(one.name)[1] for one in functions})):
        return close
    advice = "`opctl report -l` lists those that have some"
    if any(one.name == MAIN_PROGRAM for one in functions):
        advice += f"; a Fortran main program is {MAIN_PROGRAM}"
    if is_stripped:
        advice += "; to name stripped code, give --debug-file"
    return advice
