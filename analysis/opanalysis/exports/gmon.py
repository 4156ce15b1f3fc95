"""gmon.out, as gprof reads it: the histogram and the calls of one binary, at its ELF addresses."""

import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from opanalysis.aggregate import NO_PARENT, CallTree, Detail, FrameTable, Origin
from opanalysis.dataset import Dataset
from opanalysis.exports.options import Options, first_event
from opanalysis.series import Series
from opanalysis.stacks import referenced_images
from opanalysis.symbols.demangle import demangle, shorten
from opcore.errors import OpctlError
from opcore.model.events import is_clock
from opcore.model.images import Image, kind_of
from opcore.symboltable import Symbol
from opcore.text import several

__all__ = ["Options", "write"]

_HEADER = struct.pack("<4sI12x", b"gmon", 1)
_HISTOGRAM, _ARC = 0, 1
_NARROW_MACHINES = ("EM_386", "EM_ARM")
# gprof counts addresses in units of two bytes, so no finer bin would be of use.
_BIN = 2
_MAX_IN_BIN, _MAX_IN_ARC = 0xFFFF, 0xFFFFFFFF
# Functions that lie further apart get histograms of their own, which keeps the file small.
_MAX_GAP = 4096
# gprof takes a local symbol with a dot for a mere label, unless it is one of these kinds of clone.
_KNOWN_TO_GPROF = re.compile(r"[^.$]*(?:\.(?:clone\.|constprop\.)?[0-9]+)*")


class _Unit(NamedTuple):
    """A tick stands for `events`, and `rate` ticks make one of what the `name` says."""

    events: float
    rate: int
    name: bytes


def write(profile: Dataset, file: BinaryIO, options: Options) -> None:
    profile = profile.with_series(profile.series)
    profile.is_native = True
    event = first_event(profile, options)
    selected = [one for one in profile.series if one.key.event == event]
    store, image = _choose_binary(profile, selected)
    namer = profile.symbolizer.namer_for(store, image)
    # gprof shares a function's time among its callers by their counts, so those must be of the
    # samples in the histogram, and of no others.
    tree = CallTree(FrameTable(profile, Detail.FUNCTION | Detail.ADDRESS, callers=True), event)
    tree.add(one for one in selected if one.image[:2] == image[:2])
    functions = [_symbol_of(origin, image) for origin in tree.table.origins]
    costs: Counter[tuple[int, Symbol]] = Counter()
    samples = 0
    for node, own_samples, events in tree.counted():
        if function := functions[tree.frame_numbers[node]]:
            costs[tree.frame(node).address, function] += events
            samples += own_samples
    if not costs.total():
        raise OpctlError(
            f"no sample lies in a named function of {image.path}, and gprof can show no others",
            hint="choose another binary with --image, or give its names with --debug-file",
        )
    unit = _unit_for(event, costs.total() / samples)
    if options.threshold:
        costs = _without_small(costs, options.threshold)
    pointer = "I" if namer.machine in _NARROW_MACHINES else "Q"
    file.write(_HEADER)
    file.writelines(_histograms(costs, unit, pointer))
    arcs = _arcs(tree, functions)
    for (call, callee), events in sorted(arcs.items()):
        for count in _in_parts(max(round(events / unit.events), 1), _MAX_IN_ARC):
            file.write(struct.pack(f"<B2{pointer}I", _ARC, call, callee, count))

    warn = profile.warnings.append
    own, total = tree.samples.total(), sum(one.histogram.samples for one in selected)
    if elsewhere := total - own:
        warn(f"gmon holds {image.path} alone, so {elsewhere:,} samples elsewhere are left out")
    if nameless := own - samples:
        warn(
            "code without a symbol is left out, since gprof would misname it: "
            + several(nameless, "sample")
        )
    names = (function.name for (_, function), _ in costs.most_common())
    if clone := next((name for name in names if not _KNOWN_TO_GPROF.fullmatch(name)), None):
        warn(
            f"gprof charges a local function such as {shorten(demangle(clone))} to its neighbour: "
            f"give it the copy that `objcopy -w --globalize-symbol='*' {image.path} COPY` makes"
        )
    if not arcs:
        warn("there are no calls, so gprof needs -p; sample with --callgraph to have them")


def _choose_binary(profile: Dataset, selected: list[Series]) -> tuple[str, Image]:
    """Return the only image that was sampled, or else the only application."""
    paths = {one.image.path for one in selected}
    weights: Counter[str] = Counter()
    for one in selected:
        weights[one.key.app if len(paths) > 1 else one.image.path] += one.histogram.samples
    largest = [path for path, _ in weights.most_common(5)]
    if largest[1:]:
        raise OpctlError(
            f"gmon holds one binary, but these samples are of {len(weights)} applications",
            hint=f"give --image a library, or one of {', '.join(largest)}",
        )
    (path,) = largest
    if not kind_of(path).is_file:
        raise OpctlError(
            f"gprof needs a program or a library, which {path} is not",
            hint="choose one with --image, or use --format pprof",
        )
    builds = {
        (image.build, profile.symbolizer.namer_for(store, image).checksums): (store, image)
        for store, image in referenced_images(selected)
        if image.path == path
    }
    if len(builds) > 1:
        raise OpctlError(
            f"gmon holds one binary, but these samples are of {len(builds)} builds of {path}",
            hint="choose one with --session, --since or --until",
        )
    if not builds:
        raise OpctlError(
            f"no sample was taken in {path} itself",
            hint="give --image one of the libraries that `opctl report` lists",
        )
    return next(iter(builds.values()))


def _symbol_of(origin: Origin, image: Image) -> Symbol | None:
    """Return a frame's symbol, if it is the file's own and not the made-up name of a PLT stub.

    gprof gives every address to the symbol before it, so code without one must stay out.
    """
    symbol = origin.function.symbol if origin.image[:2] == image[:2] else None
    return symbol if symbol and symbol.name and not symbol.name.endswith("@plt") else None


def _without_small(
    costs: Counter[tuple[int, Symbol]], threshold: float
) -> Counter[tuple[int, Symbol]]:
    totals: Counter[Symbol] = Counter()
    for (_, function), cost in costs.items():
        totals[function] += cost
    least = costs.total() * threshold / 100
    if max(totals.values()) < least:
        raise OpctlError(f"no function has {threshold:g}% of the samples", hint="lower --threshold")
    return Counter({place: cost for place, cost in costs.items() if totals[place[1]] >= least})


def _unit_for(event: str, period: float) -> _Unit:
    if not is_clock(event):
        return _Unit(period, 1, b"samples")
    hertz = max(round(1e9 / period), 1)
    return _Unit(1e9 / hertz, hertz, b"seconds")


def _histograms(costs: Counter[tuple[int, Symbol]], unit: _Unit, pointer: str) -> Iterator[bytes]:
    ticks: Counter[int] = Counter()
    events = given = 0
    for (address, function), cost in sorted(costs.items()):
        # Rounding the running sum loses nothing, however many addresses have part of a tick.
        events += cost
        count = round(events / unit.events) - given
        given += count
        # The bin in which the next function begins is that function's.
        ticks[max(min(address // _BIN, function.end // _BIN - 1), function.start // _BIN)] += count
    for first, end in _ranges(function for _, function in costs):
        bins = [ticks.get(index, 0) for index in range(first, end)]
        facts = first * _BIN, end * _BIN, len(bins), unit.rate, unit.name, unit.name[:1]
        head = struct.pack(f"<B2{pointer}II15sc", _HISTOGRAM, *facts)
        # gprof adds up the records of one range, which is how a bin can pass 16 bits.
        for written in range(0, max(bins), _MAX_IN_BIN):
            counts = [min(max(count - written, 0), _MAX_IN_BIN) for count in bins]
            yield head + struct.pack(f"<{len(bins)}H", *counts)


def _ranges(functions: Iterable[Symbol]) -> list[list[int]]:
    """Return the first and end bins of each run of functions. gprof -c needs them undivided."""
    ranges: list[list[int]] = []
    for function in sorted(set(functions)):
        first, end = function.start // _BIN, -(-function.end // _BIN)
        if ranges and first <= ranges[-1][1] + _MAX_GAP // _BIN:
            ranges[-1][1] = max(ranges[-1][1], end)
        else:
            ranges.append([first, end])
    return ranges


def _arcs(tree: CallTree, functions: list[Symbol | None]) -> Counter[tuple[int, int]]:
    """Sum events by the address of a call and the start of its callee, once for each stack."""
    pairs = tree.subtrees().totals(
        lambda caller, callee: (
            None if caller == NO_PARENT else functions[caller],
            functions[callee],
        )
    )
    calls = [(caller, callee, events) for _, caller, callee, _, events in pairs]
    calls += [(caller, callee, both[1]) for (caller, callee), both in tree.arcs.items()]
    arcs: Counter[tuple[int, int]] = Counter()
    for caller, callee, events in calls:
        if events and caller != NO_PARENT and functions[caller] and (called := functions[callee]):
            arcs[tree.frames[caller].address, called.start] += events
    return arcs


def _in_parts(count: int, most: int) -> Iterator[int]:
    return (min(count - written, most) for written in range(0, count, most))
