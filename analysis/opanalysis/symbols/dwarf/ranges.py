"""Looks things up by the address ranges that DWARF gives them."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from ctypes import CDLL, c_uint64
from typing import Generic, TypeVar

from opanalysis.symbols.dwarf.libdw import Die

_Value = TypeVar("_Value")


def ranges_of(libdw: CDLL, die: Die) -> Iterator[tuple[int, int]]:
    base, start, end = c_uint64(), c_uint64(), c_uint64()
    position = 0
    while (position := libdw.dwarf_ranges(die, position, base, start, end)) > 0:
        # Linkers move the ranges of code that they discard to 0, where they overlap real code.
        if 0 < start.value < end.value:
            yield start.value, end.value


class RangeMap(Generic[_Value]):
    """Maps ranges to values. Where they overlap, the latest start wins, then the first given."""

    def __init__(self, ranges: Iterable[tuple[int, int, _Value]]) -> None:
        self._ranges = sorted(ranges, key=lambda entry: entry[0], reverse=True)[::-1]
        self._starts = [start for start, _, _ in self._ranges]
        self._reach = list(itertools.accumulate((end for _, end, _ in self._ranges), max))

    def find(self, address: int) -> _Value | None:
        index = bisect.bisect_right(self._starts, address) - 1
        while index >= 0 and address < self._reach[index]:
            _, end, value = self._ranges[index]
            if address < end:
                return value
            index -= 1
        return None
