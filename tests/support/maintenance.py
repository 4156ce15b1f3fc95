"""A store that a test writes to and maintains by hand, on a clock of its own."""

import contextlib
import os
import random

import opctl
from opanalysis.load.verification import verify
from opcore.model.images import Image
from opcore.settings import Settings
from opcore.store import kept
from opctld.maintenance.scheduler import Maintenance
from opctld.resolve.images import Images
from tests.support.stores import MINUTE, NOON, counts, writing

MB = 1 << 20


@contextlib.contextmanager
def maintained(tmp_path):
    with writing(tmp_path / "store") as store:
        store.path = tmp_path / "store"
        _give_maintenance(store)
        store.begin()
        yield store


def _give_maintenance(store):
    store.images, store.needed = Images(store.root), []
    store.maintenance = Maintenance(store.root, store.writer, store.images, lambda: store.needed)


def steps(store, now, **settings):
    if not hasattr(store, "maintenance"):
        _give_maintenance(store)
    return store.maintenance.run(Settings.parse(settings), now)


def maintain(store, now, **settings):
    for _ in steps(store, now, **settings):
        pass
    return store.maintenance.status()


def put(store, image, offsets, start, **key):
    store.flush(counts(image, offsets, start=start, **key), at=start + MINUTE // 2)


def sound(path):
    assert verify(str(path)).problems == []
    return opctl.load(path)


def slices(path):
    return sorted((s.start_ns, s.duration_ns, s.histogram.samples) for s in sound(path).series)


def sample_file(store, name):
    (path,) = store.path.glob(f"samples/current/*/{name}-*")
    return path


def disk_usage(path):
    return sum(max(s.st_size, s.st_blocks * 512) for s in map(os.lstat, path.rglob("*")))


def noise(seed, rows=4000):
    """Return counts that take about 4 bytes a row."""
    return dict.fromkeys(random.Random(seed).sample(range(1 << 40), rows * 4 // 5), 1)


def keep(store, path, size, seed=0):
    data = kept.compress(random.Random(f"{path}{seed}").randbytes(size))
    return Image(path, f"{seed:040x}", None, kept.store(store.root, lambda: [data]))


def some_history(store):
    for number in range(6):
        start = NOON + number * 40 * MINUTE
        put(store, keep(store, f"/once{number // 4}", 10), {1: 1}, start, owner=7)
        put(store, "/a", {number: 10}, start)
