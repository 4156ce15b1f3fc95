"""Aligns text in columns."""

from collections.abc import Collection, Sequence

from opcore.text import printable

# A longer cell pushes the rest of its own line aside, not every line.
_MAX_PADDED_WIDTH = 60


def align(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """One line for each row, with every cell made safe for a terminal."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [
        max((len(cell) for cell in column if len(cell) <= _MAX_PADDED_WIDTH), default=0)
        for column in zip(*cells, strict=True)
    ]
    return [
        "  ".join(
            cell.rjust(width) if index in right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]
