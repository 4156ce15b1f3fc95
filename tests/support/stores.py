"""Writes stores with known contents, through the daemon's own writer."""

import contextlib
from types import SimpleNamespace
from unittest import mock

from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.model.series import SeriesKey
from opcore.model.stacks import ARC, WHOLE, Stacks
from opcore.store import kept, owned
from opcore.symboltable import SymbolTable
from opctld.flush.writer import SessionWriter
from tests.support.entries import entry_of

MINUTE = 60 * 10**9
NOON = 1_767_268_800 * 10**9  # 2026-01-01 12:00 UTC
PERIOD = 1000


def counts(image, offsets, *, owner=0, start=NOON, period=PERIOD, event="cpu-clock", **key):
    """Return one series, from samples by offset. Join several with `|`."""
    image = Image(image) if isinstance(image, str) else image
    address = SeriesKey(owner, image, start, MINUTE, Key(event, **{"app": image.path} | key))
    return {address: Histogram((offset, n, n * period) for offset, n in offsets.items())}


def stacks(counted, *, root=WHOLE, period=PERIOD, **key):
    """Return series from samples by stack: a tuple of (image, offset), outermost first."""
    series = {}
    for frames, samples in counted.items():
        image, offset = frames[-1]
        offsets = {} if root == ARC else {offset: samples}
        key = key if "app" in key else {"app": frames[0][0].path} | key
        ((address, one),) = counts(image, offsets, period=period, **key).items()
        one.stacks = Stacks()
        one.stacks.add_stack(frames, samples, samples * period, root)
        series.setdefault(address, Histogram()).add(one)
    return series


def clock_at(time_ns):
    """Set the writer's clock alone. A change of `time` itself would be noted as a step."""
    return mock.patch("opctld.flush.writer.time", SimpleNamespace(time_ns=lambda: time_ns))


class Store:
    def __init__(self, root):
        self.root = root
        self.writer = SessionWriter(root)

    def begin(self, *events, at=NOON, host="node1", filters=None):
        described = [{"name": name, "frequency": 199} for name in events or ["cpu-clock"]]
        with clock_at(at):
            self.writer.note(
                entry_of("on", {"host": host, "events": described, "filter": filters or {}})
            )
            self.writer.commit()

    def flush(self, series, *, at=NOON + MINUTE, **counters):
        stored = sum(histogram.samples for histogram in series.values())
        with clock_at(at):
            self.writer.commit(series, {"stored": stored, **counters})

    def image(self, path, functions, build="b1" * 20):
        """Return an image whose kept symbols are these (start, size, name)."""
        table = SymbolTable()
        for start, size, name in functions:
            table.append(start, size, name.encode(errors="surrogateescape"))
        return Image(path, build, kept.store(self.root, lambda: [kept.compress(table.to_bytes())]))


@contextlib.contextmanager
def writing(session_dir):
    with owned.own(str(session_dir)) as root:
        yield Store(root)
