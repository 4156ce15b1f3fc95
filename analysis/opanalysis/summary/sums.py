"""Sums amounts by a label, and finds the label with the most."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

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
