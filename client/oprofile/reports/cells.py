"""Counts for each column, and how OProfile's layouts write numbers and names."""

import os
from collections.abc import Iterable

from opcore.text import printable


class Cells:
    """Counts by column. Shares go by events, which is by samples where the period was fixed."""

    __slots__ = ("events", "samples")

    def __init__(self, width: int, parts: Iterable["Cells"] = ()) -> None:
        self.samples = [0] * width
        self.events = [0] * width
        for part in parts:
            self.add(part)

    def count(self, column: int, samples: int, events: int) -> None:
        self.samples[column] += samples
        self.events[column] += events

    def add(self, other: "Cells") -> None:
        for column, both in enumerate(zip(other.samples, other.events, strict=True)):
            self.count(column, *both)

    def percents(self, total: "Cells") -> list[float]:
        return [100 * n / (of or 1) for n, of in zip(self.events, total.events, strict=True)]

    def reaches(self, threshold: float, total: "Cells") -> bool:
        return max(self.percents(total)) >= threshold

    def largest_first(self) -> list[int]:
        """Return a key to sort by: the first column decides, and the others break ties."""
        return [-events for events in self.events]

    def pairs(self, total: "Cells", width: int) -> list[str]:
        """Return the samples, right-aligned in `width`, and the percentage."""
        both = zip(self.samples, self.percents(total), strict=True)
        return [f"{samples:{width}} {percent(share)}" for samples, share in both]


def percent(value: float, sign: str = "") -> str:
    """Format a number from 0 to 100 in seven characters."""
    if value == 0:
        return f"{0:7}"
    if abs(value) <= 0.001:
        return f"{value:{sign}.1e}"
    text = f"{value:{sign}7.4f}"
    return text[:-1] if text.startswith("100.") else text


def file_label(path: str, *, is_long: bool) -> str:
    return printable(path if is_long else os.path.basename(path))


def aligned(fields: Iterable[tuple[str, int]]) -> str:
    """Pad each text to its width. One that is too long pushes the rest to the right."""
    return "".join(f"{text} ".ljust(width) for text, width in fields).rstrip(" ")
