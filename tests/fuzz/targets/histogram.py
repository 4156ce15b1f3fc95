"""The columns of offsets, samples and events."""

import msgpack

from opcore.model.histogram import Histogram
from tests.fuzz.mutation import unpacked


def seeds():
    for rows in ([(1, 2, 20), (300, 1, 10)], [(0, 1, 5), (2**63, 2**40, 7), (2**64 - 1, 1, 1)]):
        offsets, samples, events, period = Histogram(rows).encode()
        yield msgpack.packb(2 * [[offsets, samples, events or b"", period or 0]])


def check(data):
    total = Histogram()
    for offsets, samples, events, period in unpacked(data, bytes, bytes, bytes, int):
        try:
            histogram = Histogram.decode(offsets, samples, events or None, abs(period))
        except ValueError:
            continue
        *columns, period = histogram.encode()
        assert Histogram.decode(*columns, period or 0) == histogram
        before = total.samples
        total.add(histogram)
        assert total.samples == (before + histogram.samples) % 2**64
    found = [offset for offset, _, _ in total.items()]
    assert found == sorted(set(found))
