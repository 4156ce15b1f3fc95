"""An image's functions by address: what reports look names up in, and what `--keep` stores."""

import bisect
import sys
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import msgpack

_VERSION = 1
# How many symbols back to look for one that encloses a shorter symbol.
_MAX_NESTING = 16
# In a list of other names this stands for the symbol's own, of which most are variations.
_OWN_NAME = b"@"
_MAX_OTHER_NAMES_BYTES = 16 * 1024**2

# What helps to find and match a file's debug file. docs/reference/format.md lists them.
Facts = dict[str, str | int | bytes]
# Returns a symbol's aliases, and the functions that may be folded into it.
OtherNames = Callable[[], tuple[list[bytes], list[bytes]]]


class Segment(NamedTuple):
    """A part of the file that is mapped as code."""

    file_offset: int
    size: int
    elf_address: int


class Symbol(NamedTuple):
    """A function from `start` up to `end`. The name is raw, or empty if it has none."""

    start: int
    end: int
    name: str


class SymbolDetails(NamedTuple):
    """What tells a function from its namesakes, and the other raw names at its address.

    `file` is the base name of the source of a function with internal linkage, if that is known.
    `folded` are names that may each be a function of its own, and may include the symbol's.
    """

    file: str
    aliases: list[str]
    folded: list[str]


class SymbolTable:
    """Symbols in columns, sorted by start, so that a large table loads without a loop.

    Kernel tables have no segments: their addresses are the stored offsets themselves.
    The columns behind `details` are optional, and may end before the last symbol.
    """

    def __init__(self, segments: Iterable[Segment] = (), facts: Facts | None = None) -> None:
        self.segments, self.facts = list(segments), dict(facts or {})
        self.starts, self.sizes, self.name_ends = array("Q"), array("I"), array("I")
        self.names = bytearray()
        self.files, self.file_indexes = [b""], array("H")
        self.aliases: list[bytes] = []
        self.folded: list[bytes] = []
        self._deferred: dict[int, OtherNames] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SymbolTable) and self.to_bytes() == other.to_bytes()

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> Symbol:
        start = self.starts[index]
        name = self._name(index).decode(errors="surrogateescape")
        return Symbol(start, start + self.sizes[index], name)

    def _name(self, index: int) -> bytearray:
        return self.names[self.name_ends[index - 1] if index else 0 : self.name_ends[index]]

    def has_details(self, index: int) -> bool:
        """Whether `details` may have anything to say of a symbol."""
        return bool(
            (index < len(self.file_indexes) and self.file_indexes[index])
            or (index < len(self.aliases) and self.aliases[index])
            or (index < len(self.folded) and self.folded[index])
            or self.starts[index] in self._deferred
        )

    def details(self, index: int) -> SymbolDetails:
        if self._deferred and (find := self._deferred.get(start := self.starts[index])):
            self.set_other_names(start, *find())
        file = self.file_indexes[index] if index < len(self.file_indexes) else 0
        return SymbolDetails(
            self.files[file].decode(errors="surrogateescape") if file < len(self.files) else "",
            self._other_names(self.aliases, index),
            self._other_names(self.folded, index),
        )

    def _other_names(self, column: list[bytes], index: int) -> list[str]:
        if index >= len(column) or not (packed := column[index]):
            return []
        name = self._name(index)
        if packed.count(_OWN_NAME) * len(name) > _MAX_OTHER_NAMES_BYTES:
            return []
        return packed.replace(_OWN_NAME, name).decode(errors="surrogateescape").split("\n")

    def defer_other_names(self, by_start: Mapping[int, OtherNames]) -> None:
        """Record how to find the other names of symbols. A report needs those of very few."""
        self._deferred.update(by_start)

    def _find_other_names(self) -> None:
        for start, find in list(self._deferred.items()):
            self.set_other_names(start, *find())

    def set_other_names(self, start: int, aliases: list[bytes], folded: list[bytes]) -> None:
        """Record the other names of the symbol that begins at `start`."""
        self._deferred.pop(start, None)
        index = bisect.bisect_left(self.starts, start)
        name = self._name(index)
        for column, names in (self.aliases, aliases), (self.folded, folded):
            if names and name:
                column += [b""] * (index + 1 - len(column))
                column[index] = b"\n".join(names).replace(name, _OWN_NAME)

    def moved_down(self, distance: int) -> "SymbolTable":
        """Return the symbols at addresses that are lower by `distance`, where those exist."""
        self._find_other_names()
        first = bisect.bisect_left(self.starts, distance)
        part = slice(first, bisect.bisect_left(self.starts, distance + (1 << 64)))
        skipped = self.name_ends[first - 1] if first else 0
        table = SymbolTable()
        table.starts = array("Q", (start - distance for start in self.starts[part]))
        table.name_ends = array("I", (end - skipped for end in self.name_ends[part]))
        table.names = self.names[skipped : skipped + max(table.name_ends[-1:], default=0)]
        table.sizes, table.file_indexes = self.sizes[part], self.file_indexes[part]
        table.files, table.aliases, table.folded = self.files, self.aliases[part], self.folded[part]
        return table

    def append(self, start: int, size: int, name: bytes) -> None:
        """Add a symbol that starts no earlier than the last one."""
        self.starts.append(start)
        self.sizes.append(min(size, 0xFFFFFFFF))
        self.names += name
        self.name_ends.append(len(self.names))

    def elf_address(self, file_offset: int) -> int | None:
        """Return the address that symbols and debug data use for a sampled offset."""
        if not self.segments:
            return file_offset
        for segment in self.segments:
            if 0 <= file_offset - segment.file_offset < segment.size:
                return file_offset - segment.file_offset + segment.elf_address
        return None

    def find(self, elf_address: int) -> Symbol | None:
        """Return the innermost symbol that holds the address, and never a neighbour."""
        index = self.index_at(elf_address)
        return None if index is None else self[index]

    def index_at(self, elf_address: int) -> int | None:
        """Return the index of the symbol that `find` returns."""
        last = bisect.bisect_right(self.starts, elf_address) - 1
        for index in range(last, max(last - _MAX_NESTING, -1), -1):
            if 0 <= elf_address - self.starts[index] < self.sizes[index]:
                return index
        return None

    def next_start(self, elf_address: int) -> int | None:
        """Return where the first symbol after an address begins."""
        index = bisect.bisect_right(self.starts, elf_address)
        return self.starts[index] if index < len(self.starts) else None

    def with_name_containing(self, text: bytes) -> Iterator[Symbol]:
        position = 0
        while text and (position := self.names.find(text, position)) >= 0:
            index = bisect.bisect_right(self.name_ends, position)
            if position + len(text) <= self.name_ends[index]:
                yield self[index]
            position = self.name_ends[index]

    def to_bytes(self) -> bytes:
        self._find_other_names()
        fields = {
            "version": _VERSION,
            "segments": self.segments,
            "facts": self.facts,
            "starts": _little_endian(self.starts).tobytes(),
            "sizes": _little_endian(self.sizes).tobytes(),
            "name_ends": _little_endian(self.name_ends).tobytes(),
            "names": self.names,
        }
        if self.file_indexes:
            fields["files"] = b"\0".join(self.files)
            fields["file_indexes"] = _little_endian(self.file_indexes).tobytes()
        for key, column in ("aliases", self.aliases), ("folded", self.folded):
            if column:
                fields[key] = b"\0".join(column)
        packed: bytes = msgpack.packb(fields)
        return packed

    @classmethod
    def from_bytes(cls, data: bytes) -> "SymbolTable":
        """Decode a table. Raises ValueError for anything but a table of this version."""
        try:
            fields = msgpack.unpackb(data)
            if fields["version"] != _VERSION:
                raise ValueError(f"symbol table version {fields['version']} needs a newer opctl")
            segments = [Segment(*map(int, segment)) for segment in fields["segments"]]
            table = cls(segments, dict(fields["facts"]))
            table.starts = _little_endian(array("Q", fields["starts"]))
            table.sizes = _little_endian(array("I", fields["sizes"]))
            table.name_ends = _little_endian(array("I", fields["name_ends"]))
            table.names = bytearray(memoryview(fields["names"]))
            table.file_indexes = _little_endian(array("H", fields.get("file_indexes", b"")))
            table.files = _split(fields.get("files"), len(table) + 1) or [b""]
            table.aliases = _split(fields.get("aliases"), len(table))
            table.folded = _split(fields.get("folded"), len(table))
        except (KeyError, TypeError, OverflowError, msgpack.UnpackException) as error:
            raise ValueError("malformed symbol table") from error
        if not (
            len(table.starts) == len(table.sizes) == len(table.name_ends)
            and len(table.names) == (table.name_ends[-1] if table.name_ends else 0)
            and all(isinstance(fact, str) for fact in table.facts)
        ):
            raise ValueError("malformed symbol table")
        return table


def _split(joined: bytes | None, limit: int) -> list[bytes]:
    return [] if joined is None else bytes.split(joined, b"\0", limit)


def _little_endian(numbers: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        numbers = numbers[:]
        numbers.byteswap()
    return numbers
