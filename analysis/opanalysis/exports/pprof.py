"""pprof's gzipped profile.proto, with every event, and with names that need no binary.

Each code segment is a mapping with its path and build ID, and the application with the most samples
comes first. The comments hold a report's header. A truncated stack begins with `[truncated]`.
"""

import enum
import gzip
import io
from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO

from opanalysis.aggregate import PLACEHOLDERS, Aggregation, CallTree, Detail, Frame, FrameTable
from opanalysis.dataset import Dataset
from opanalysis.dimensions import DIMENSIONS, FrameDimension, of_scope
from opanalysis.exports.options import Options
from opanalysis.exports.protobuf import field, message, packed, varint
from opanalysis.render.table import header
from opanalysis.stacks import referenced_images
from opanalysis.symbols.files.places import is_build_id
from opcore.model.events import unit_of
from opcore.model.images import ImageKind
from opcore.text import printable

# The message has its own fields for these.
_NOT_LABELS = ("time", "event")
_PAGE = 4096
# The store has no run-time addresses, so each image gets a range of its own, this far apart.
_IMAGE_SPACING = 1 << 40


class _Tag(enum.IntEnum):
    """The fields of the message Profile."""

    SAMPLE_TYPE = 1
    SAMPLE = 2
    MAPPING = 3
    LOCATION = 4
    FUNCTION = 5
    STRING = 6
    TIME = 9
    DURATION = 10
    PERIOD_TYPE = 11
    PERIOD = 12
    COMMENT = 13
    DEFAULT_SAMPLE_TYPE = 14


def write(profile: Dataset, file: BinaryIO, options: Options) -> None:
    events = [event for event in profile.event_totals() if event["samples"]]
    names = [event["name"] for event in events]
    of_frame = of_scope(FrameDimension)
    shared_names = [name for name in DIMENSIONS if name not in (*of_frame, *_NOT_LABELS)]
    detail = Detail.FUNCTION | Detail.LINE | Detail.ADDRESS
    detail |= Detail.INLINED if options.inline else Detail.IMAGE
    aggregation = Aggregation(profile, shared_names, callers=True, detail=detail, is_quiet=True)
    tables = _Tables(aggregation.table)
    locations = _Locations(aggregation.table, tables)
    # No name and no time in the gzip header, so that the same profile gives the same bytes.
    compressed = gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
    with io.BufferedWriter(compressed) as packing:
        packing.write(b"".join(_preamble(profile, events, tables)))
        for shared, tree in aggregation.trees():
            labels = b"".join(tables.label(*item) for item in shared.items())
            column = names.index(tree.event)
            before, after = bytes(2 * column), bytes(2 * (len(names) - column - 1))
            packing.writelines(
                field(_Tag.SAMPLE, message(stack, before + packed(counts) + after) + labels)
                for stack, counts in _stacks(tree, locations)
            )
        packing.write(b"".join(tables.encode()))


def _preamble(profile: Dataset, events: list[dict[str, Any]], tables: "_Tables") -> Iterator[bytes]:
    text = tables.string

    def cost_type(name: str) -> bytes:
        return message(text(name), text(unit_of(name)))

    for name in (event["name"] for event in events):
        samples = f"{name}-samples" if events[1:] else "samples"
        yield field(_Tag.SAMPLE_TYPE, message(text(samples), text("count")))
        yield field(_Tag.SAMPLE_TYPE, cost_type(name))
    first = events[0]
    yield field(_Tag.DEFAULT_SAMPLE_TYPE, text(first["name"]))
    yield field(_Tag.PERIOD_TYPE, cost_type(first["name"]))
    yield field(_Tag.PERIOD, round(first["events"] / first["samples"]))
    start_ns, end_ns = profile.span_ns()
    yield field(_Tag.TIME, start_ns) + field(_Tag.DURATION, end_ns - start_ns)
    yield field(_Tag.COMMENT, packed(map(text, header(profile.context()))))


class _Locations(dict[int, bytes]):
    """The packed location ID of each frame, by its number.

    pprof has one location for a function and all that is inlined into it at that address. It is
    given to the function's frame, and the inlined frames have none.
    """

    def __init__(self, table: FrameTable, tables: "_Tables") -> None:
        self._table, self._tables = table, tables
        self._chains: dict[int, tuple[int, ...]] = {}

    def __missing__(self, number: int) -> bytes:
        # With addresses, a function's frame begins only one chain.
        self._chains |= {chain[0]: chain for chain in self._table.chains[len(self._chains) :]}
        is_inlined = self._table.frames[number].inlined
        chain = self._chains.get(number, (number,))
        self[number] = b"" if is_inlined else self._tables.location(chain[::-1])
        return self[number]


def _stacks(tree: CallTree, locations: _Locations) -> Iterator[tuple[bytes, tuple[int, int]]]:
    """Yield the packed location IDs of each stack, innermost first, with its samples and events."""
    for node, samples, events in tree.counted():
        yield b"".join(map(locations.__getitem__, tree.path(node))), (samples, events)


class _Mapping:
    """A code segment. Where the image has none, it grows to hold the addresses that it is given."""

    def __init__(self, number: int, frame: Frame, address: int) -> None:
        self.number, self.path, self.build = number, frame.image, frame.build
        self.start, self.limit = address, address + 1
        self.offset_less_address = frame.offset - address
        self.has_lines = False

    def cover(self, start: int, limit: int) -> None:
        self.start, self.limit = min(self.start, start - start % _PAGE), max(self.limit, limit)


class _Tables:
    """The strings, mappings, functions and locations, each numbered when it is first needed."""

    def __init__(self, table: FrameTable) -> None:
        self._frames, self._origins = table.frames, table.origins
        self._strings = {"": 0}
        self._functions: dict[tuple[str, str, str], int] = {}
        self._mappings: dict[tuple[int, int], _Mapping] = {}
        self._locations: list[bytes] = []
        # What is added to the ELF addresses of each build.
        self._bases: dict[tuple[object, ...], int] = {}
        profile = table.dataset
        weights: Counter[str] = Counter()
        for series in profile.series:
            weights[series.key.app] += series.histogram.samples
        # pprof takes the first mapping for the program. At base 0, its addresses are the file's.
        files = [one for one in referenced_images(profile.series) if one[1].kind is ImageKind.FILE]
        for store, image in sorted(files, key=lambda one: -weights[one[1].path]):
            build = image.path, image.build, profile.symbolizer.namer_for(store, image).checksums
            self._bases.setdefault(build, len(self._bases) * _IMAGE_SPACING)

    def string(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def label(self, name: str, value: object) -> bytes:
        """Return a label as a field of a Sample."""
        if value is None:
            return b""
        key = self.string(name)
        if isinstance(value, int):
            # pprof takes a 0 without a unit for no label at all. This is the unit that it implies.
            return field(3, message(key, 0, value, key))
        return field(3, message(key, self.string(str(value))))

    def location(self, chain: tuple[int, ...]) -> bytes:
        """Add the frames of one address, innermost first, and return their packed ID."""
        number = len(self._locations) + 1
        lines = (field(4, message(self._function(n), self._frames[n].line)) for n in chain)
        self._locations.append(message(number, *self._place(chain[-1])) + b"".join(lines))
        return varint(number)

    def encode(self) -> Iterator[bytes]:
        text = self.string
        for _, one in sorted(self._mappings.items()):
            build = one.build if one.build and is_build_id(one.build) else ""
            extent = one.start, one.limit, one.start + one.offset_less_address
            # It always "has functions", or pprof would name it from whatever is at its path now.
            facts = True, one.has_lines, one.has_lines, one.has_lines
            yield field(
                _Tag.MAPPING, message(one.number, *extent, text(one.path), text(build), *facts)
            )
        yield from (field(_Tag.LOCATION, location) for location in self._locations)
        for names, number in self._functions.items():
            yield field(_Tag.FUNCTION, message(number, *map(text, names)))
        yield from (field(_Tag.STRING, printable(string).encode()) for string in self._strings)

    def _function(self, number: int) -> int:
        frame, symbol = self._frames[number], self._origins[number].function.symbol
        # pprof demangles a name again, in its own way, if it is the same as the raw one.
        raw = symbol.name if symbol and not frame.inlined and symbol.name != frame.function else ""
        names = frame.function, raw, frame.file
        return self._functions.setdefault(names, len(self._functions) + 1)

    def _place(self, number: int) -> tuple[int, int]:
        """Return the ID of a frame's mapping, and its address there."""
        frame, namer = self._frames[number], self._origins[number].namer
        if frame in PLACEHOLDERS:
            return 0, 0
        build = frame.image, frame.build, frame.checksums
        base = self._bases.setdefault(build, len(self._bases) * _IMAGE_SPACING)
        # Those of guests and of JIT code are run-time addresses already, and may use all 64 bits.
        shift = base if frame.address < _IMAGE_SPACING else 0
        address = frame.address + shift
        segment = namer.segment(frame.offset) if namer else None
        key = base, segment.file_offset if segment else -1 - bool(shift)
        if key not in self._mappings:
            self._mappings[key] = _Mapping(len(self._mappings) + 1, frame, address)
        mapping = self._mappings[key]
        start = segment.elf_address + shift if segment else address
        mapping.cover(start, start + (segment.size if segment else 1))
        mapping.has_lines |= bool(frame.file)
        return mapping.number, address
