"""Aligns text in columns."""

from collections.abc import Collection, Sequence
from itertools import repeat

from opcore.text import printable

# A longer cell pushes the rest of its own line aside, not every line.
_PADDED_WIDTHS = set(range(61))


def align(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Return a line for each row, with every cell made safe for a terminal."""
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = column if "".join(column).isprintable() else list(map(printable, column))
        width = max(set(map(len, cells)) & _PADDED_WIDTHS, default=0)
        columns.append(map(str.rjust if index in right else str.ljust, cells, repeat(width)))
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
