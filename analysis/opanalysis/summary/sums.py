"""Sums amounts by a label, and finds the label with the most."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

from opanalysis.aggregate import Frame

Label = TypeVar("Label", bound=Hashable)


def sum_by_label(amounts: Iterable[tuple[Label | None, float]]) -> dict[Label, float]:
    """Return the sum for each label. Amounts whose label is None are left out."""
    sums: dict[Label, float] = {}
    for label, amount in amounts:
        if label is not None:
            sums[label] = sums.get(label, 0) + amount
    return sums


def largest(sums: dict[Label, float]) -> Label | None:
    return max(sums, key=sums.__getitem__, default=None)


def added(sums: Iterable[Mapping[Label, float]]) -> dict[Label, float]:
    return sum_by_label(pair for one in sums for pair in one.items())


def sum_by_function(pairs: Iterable[tuple[Frame | None, float]]) -> dict[Frame, float]:
    """Sum by name and path alone, so that hosts with different builds agree."""
    by_frame = sum_by_label(pairs)
    return sum_by_label((Frame(one.function, one.image), time) for one, time in by_frame.items())
