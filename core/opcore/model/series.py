"""Counts on their way from the drain to the store."""

from typing import NamedTuple

from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key


class SeriesKey(NamedTuple):
    """Where a series belongs in the store."""

    owner: int | None
    image: Image
    start_ns: int
    duration_ns: int
    key: Key


Counts = dict[SeriesKey, Histogram]
