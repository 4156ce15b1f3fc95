"""pprof's gzipped profile.proto, with every event, and with names that need no binary."""

import enum
import gzip
import io
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from opanalysis.exports.options import Options
from opanalysis.exports.protobuf import field, message, packed, varint
from opanalysis.graph.grouping import trees_by
from opanalysis.graph.naming import TRUNCATED_FRAME, Detail, Frame, Naming
from opanalysis.graph.tree import CallTree
from opanalysis.profile import Profile
from opanalysis.render.table import header
from opanalysis.stacks import referenced_images
from opanalysis.symbols.files.places import is_build_id
from opanalysis.symbols.namer import Namer
from opcore.model.events import is_clock
from opcore.patterns import is_pseudo
from opcore.text import printable

_LABELS = ["app", "host", "user", "cgroup", "job", "rank", "pid", "thread", "cpu"]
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


def write(profile: Profile, file: BinaryIO, options: Options) -> None:
    events = [event for event in profile.event_totals() if event["samples"]]
    names = [event["name"] for event in events]
    naming = Naming(profile, Detail.ADDRESS, inline=options.inline)
    tables = _Tables(profile, naming.frames)
    locations = _Locations(naming, tables)
    # No name and no time in the gzip header, so that the same profile gives the same bytes.
    compressed = gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
    with io.BufferedWriter(compressed) as packing:
        packing.write(b"".join(_preamble(profile, events, tables)))
        for shared, tree in trees_by(profile, _LABELS, profile.series, naming):
            labels = b"".join(tables.label(*item) for item in shared.items())
            column = names.index(tree.event)
            before, after = bytes(2 * column), bytes(2 * (len(names) - column - 1))
            packing.writelines(
                field(_Tag.SAMPLE, message(stack, before + packed(counts) + after) + labels)
                for stack, counts in _stacks(tree, locations)
            )
        packing.write(b"".join(tables.encode()))


def _preamble(profile: Profile, events: list[dict[str, Any]], tables: "_Tables") -> Iterator[bytes]:
    text = tables.string

    def cost_type(name: str) -> bytes:
        return message(text(name), text("nanoseconds" if is_clock(name) else "count"))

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

    def __init__(self, naming: Naming, tables: "_Tables") -> None:
        self._naming, self._tables = naming, tables

    def __missing__(self, number: int) -> bytes:
        is_inlined = self._naming.frames[number].inlined
        chain = self._naming.chain_from(number)
        self[number] = b"" if is_inlined else self._tables.location(chain[::-1])
        return self[number]


def _stacks(tree: CallTree, locations: _Locations) -> Iterator[tuple[bytes, tuple[int, int]]]:
    """Yield the packed location IDs of each stack, innermost first, with its samples and events."""
    for node, samples, events in tree.counted():
        yield b"".join(map(locations.__getitem__, tree.path(node))), (samples, events)


class _Code(NamedTuple):
    """An image, and what is added to its ELF addresses."""

    namer: Namer
    base: int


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

    def __init__(self, profile: Profile, frames: list[Frame]) -> None:
        self._frames = frames
        self._strings = {"": 0}
        self._functions: dict[tuple[str, str, str], int] = {}
        self._mappings: dict[tuple[int, int], _Mapping] = {}
        self._locations: list[bytes] = []
        self._code: dict[tuple[object, ...], _Code] = {}
        weights = {row["app"]: row["samples"] for row in reversed(profile.rows("app"))}
        # pprof takes the first mapping for the program. At base 0, its addresses are the file's.
        for store, image in sorted(
            referenced_images(profile.series),
            key=lambda cited: (is_pseudo(cited[1].path), -weights.get(cited[1].path, 0)),
        ):
            namer = profile.symbolizer.namer_for(store, image)
            code = _Code(namer, len(self._code) * _IMAGE_SPACING)
            self._code.setdefault((image.path, image.build, namer.checksums), code)

    def string(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def label(self, name: str, value: object) -> bytes:
        """As a field of a Sample."""
        if value is None:
            return b""
        key = self.string(name)
        if isinstance(value, int):
            # pprof takes a 0 without a unit for no label at all. This is the unit that it implies.
            return field(3, message(key, 0, value, key))
        return field(3, message(key, self.string(str(value))))

    def location(self, chain: tuple[int, ...]) -> bytes:
        """Add the frames of one address, innermost first, and return their packed ID."""
        frames = [self._frames[number] for number in chain]
        number = len(self._locations) + 1
        lines = (field(4, message(self._function(frame), frame.line)) for frame in frames)
        self._locations.append(message(number, *self._place(frames[-1])) + b"".join(lines))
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

    def _code_of(self, frame: Frame) -> _Code:
        return self._code[frame.image, frame.build, frame.checksums]

    def _function(self, frame: Frame) -> int:
        raw = ""
        if frame != TRUNCATED_FRAME and not frame.inlined:
            namer = self._code_of(frame).namer
            # Symbols that were kept without checksums may be of another build with this build ID.
            is_own = namer.symbol(frame.offset) == frame.function
            symbol = namer.function(frame.offset) if is_own else None
            # pprof demangles a name again, in its own way, if it is the same as the raw one.
            raw = symbol.name if symbol and symbol.name != frame.function else ""
        names = frame.function, raw, frame.file
        return self._functions.setdefault(names, len(self._functions) + 1)

    def _place(self, frame: Frame) -> tuple[int, int]:
        """The ID of a frame's mapping, and its address there."""
        if frame == TRUNCATED_FRAME:
            return 0, 0
        namer, base = self._code_of(frame)
        # Those of guests and of JIT code are run-time addresses already, and may use all 64 bits.
        shift = base if frame.address < _IMAGE_SPACING else 0
        address = frame.address + shift
        segment = namer.segment(frame.offset)
        key = base, segment.file_offset if segment else -1 - bool(shift)
        if key not in self._mappings:
            self._mappings[key] = _Mapping(len(self._mappings) + 1, frame, address)
        mapping = self._mappings[key]
        start = segment.elf_address + shift if segment else address
        mapping.cover(start, start + (segment.size if segment else 1))
        mapping.has_lines |= bool(frame.file)
        return mapping.number, address
