"""A store with known stacks: recursion, a library that only calls, the kernel, and truncation."""

import re

from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.stacks import TRUNCATED, WHOLE
from opcore.store import kept
from tests.support.debugging import build_id, offset_of, table_of
from tests.support.programs import run
from tests.support.stores import counts, stacks, writing

MILLISECOND = 10**6
FUNCTIONS = {
    "/opt/app": ["main", "solve", "walk", "visit", "parse"],
    "/lib/libc.so.6": ["start"],
    "/lib/libm.so.6": ["exp"],
    "[kernel]": ["page_fault"],
}
WHOLE_STACKS = {
    "start main": 2,
    "start main solve": 10,
    "start main solve exp": 30,
    "start main solve page_fault": 3,
    "start main walk visit walk": 5,
    "start main walk visit walk visit exp": 20,
    "start main walk walk walk": 15,
    "start main parse": 9,
}
# With those, 100 samples.
TRUNCATED_STACKS = {"solve exp": 4}
WITHOUT_STACK = {"parse": 2}


def joined(*parts):
    """Merge series as `|` does, but sum those that have the same key."""
    series = {}
    for part in parts:
        for address, histogram in part.items():
            series.setdefault(address, Histogram()).add(histogram)
    return series


def places(store, functions=FUNCTIONS, build=1):
    """Return an image and an offset for each function."""
    found = {}
    for number, (path, names) in enumerate(functions.items(), build):
        table = [(0x100 + 16 * index, 16, name) for index, name in enumerate(names)]
        image = store.image(path, table, build=f"{number:02x}" * 20)
        found |= {name: (image, start + 4) for start, _, name in table}
    return found


def places_in(store, path):
    """Return the image and first offset of each function and label of a real binary."""
    table = table_of(path)
    symbols = kept.store(store.root, lambda: [kept.compress(table.to_bytes())])
    image = Image(str(path), build_id(path), symbols)
    found = re.findall(r"(?m)^(\w+) [tT] (\S+)$", run("nm", path))
    return {
        name: (image, offset_of(table, int(at, 16)))
        for at, name in found
        if table.find(int(at, 16))
    }


def named_stacks(at, counted, root=WHOLE, **key):
    """Return series for samples keyed by their frames' names, as words or as a tuple."""
    frames = {
        tuple(at[name] for name in (stack.split() if isinstance(stack, str) else stack)): samples
        for stack, samples in counted.items()
    }
    return stacks(frames, root=root, **{"app": "/opt/app", "period": MILLISECOND} | key)


def write_known(session_dir, whole=WHOLE_STACKS, build=1):
    with writing(session_dir) as store:
        at = places(store, build=build)
        bare = (
            counts(at[name][0], {at[name][1]: samples}, period=MILLISECOND)
            for name, samples in WITHOUT_STACK.items()
        )
        store.begin()
        store.flush(
            joined(named_stacks(at, whole), named_stacks(at, TRUNCATED_STACKS, TRUNCATED), *bare)
        )
