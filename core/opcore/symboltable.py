"""An image's functions by address: what reports look names up in, and what `--keep` stores."""

import bisect
import sys
from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgpack

_VERSION = 1
# How many symbols back to look for one that encloses a shorter symbol.
_MAX_NESTING = 16


# What helps to find and match a file's debug file. docs/format.md lists them.
Facts = dict[str, str | int | bytes]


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


class SymbolTable:
    """Symbols in columns, sorted by start, so that a large table loads without a loop.

    Kernel tables have no segments: their addresses are the stored offsets themselves.
    """

    def __init__(self, segments: Iterable[Segment] = (), facts: Facts | None = None) -> None:
        self.segments, self.facts = list(segments), dict(facts or {})
        self.starts, self.sizes, self.name_ends = array("Q"), array("I"), array("I")
        self.names = bytearray()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SymbolTable) and vars(self) == vars(other)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> Symbol:
        start = self.starts[index]
        name = self.names[self.name_ends[index - 1] if index else 0 : self.name_ends[index]]
        return Symbol(start, start + self.sizes[index], name.decode(errors="surrogateescape"))

    def append(self, start: int, size: int, name: bytes) -> None:
        """Add a symbol that starts no earlier than the last one."""
        self.starts.append(start)
        self.sizes.append(min(size, 0xFFFFFFFF))
        self.names += name
        self.name_ends.append(len(self.names))

    def elf_address(self, file_offset: int) -> int | None:
        """The address that symbols and debug data use for a sampled offset."""
        if not self.segments:
            return file_offset
        for segment in self.segments:
            if 0 <= file_offset - segment.file_offset < segment.size:
                return file_offset - segment.file_offset + segment.elf_address
        return None

    def find(self, elf_address: int) -> Symbol | None:
        """The innermost symbol that holds the address. Never a neighbour."""
        last = bisect.bisect_right(self.starts, elf_address) - 1
        for index in range(last, max(last - _MAX_NESTING, -1), -1):
            if 0 <= elf_address - self.starts[index] < self.sizes[index]:
                return self[index]
        return None

    def next_start(self, elf_address: int) -> int | None:
        """Where the first symbol after an address begins."""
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
        packed: bytes = msgpack.packb(
            {
                "version": _VERSION,
                "segments": self.segments,
                "facts": self.facts,
                "starts": _little_endian(self.starts).tobytes(),
                "sizes": _little_endian(self.sizes).tobytes(),
                "name_ends": _little_endian(self.name_ends).tobytes(),
                "names": self.names,
            }
        )
        return packed

    @classmethod
    def from_bytes(cls, data: bytes) -> "SymbolTable":
        """Raises ValueError for anything but a table of this version."""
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
        except (KeyError, TypeError, OverflowError, msgpack.UnpackException) as error:
            raise ValueError("malformed symbol table") from error
        if not (
            len(table.starts) == len(table.sizes) == len(table.name_ends)
            and len(table.names) == (table.name_ends[-1] if table.name_ends else 0)
            and all(isinstance(fact, str) for fact in table.facts)
        ):
            raise ValueError("malformed symbol table")
        return table


def _little_endian(numbers: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        numbers = numbers[:]
        numbers.byteswap()
    return numbers
