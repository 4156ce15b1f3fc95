"""Questions about the stored stacks of series, which need no names."""

import functools
import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator

from opanalysis.series import Series
from opcore.model.frames import SymbolicFunction
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.stacks import ARC, Stacks

CALLGRAPH_CURE = (
    "sample with --callgraph dwarf, or with --callgraph fp if the code has frame pointers, "
    "as in `opctl record --callgraph dwarf -- CMD`"
)
_OPENMP_RUNTIME = r"lib(?:gomp|omp5?|iomp5|nvomp|craymp)[.-]"


def trees_of(series: Iterable[Series]) -> Iterator[tuple[str, Stacks]]:
    """Yield each distinct tree with its store. A shared one may have other ranks' stacks too."""
    seen = set()
    for one in series:
        if (tree := one.histogram.stack_tree) and (one.store, id(tree)) not in seen:
            seen.add((one.store, id(tree)))
            yield one.store, tree


def _roots(series: Iterable[Series]) -> Iterator[int]:
    for _, tree in trees_of(series):
        yield from tree.samples_by_root()


def has_stacks(series: Iterable[Series]) -> bool:
    """Whether any sample has a stack. Imported arcs are not stacks."""
    return any(root != ARC for root in _roots(series))


def has_arcs(series: Iterable[Series]) -> bool:
    return ARC in _roots(series)


def passing_through(series: Iterable[Series], is_wanted: Callable[[str], bool]) -> Iterator[Series]:
    """Yield the part of each series that was taken in a wanted image, or under a call from it."""
    for one in series:
        stacks = one.histogram.stacks
        if is_wanted(one.image.path):
            yield one
        elif stacks and (kept := stacks.through(lambda image: is_wanted(image.path))):
            histogram = Histogram(kept.innermost())
            histogram.stacks = kept
            offsets = (item[0] for item in histogram.items())
            names = {offset: one.names[offset] for offset in offsets if offset in one.names}
            yield one._replace(histogram=histogram, names=names)


def referenced_images(series: Iterable[Series]) -> list[tuple[str, Image]]:
    """Return each sampled image, and each that stacks pass through, with its store."""
    listed = list(series)
    sampled = ((one.store, one.image) for one in listed)
    passed = ((store, image) for store, tree in trees_of(listed) for image in tree.images)
    return list(dict.fromkeys(itertools.chain(sampled, passed)))


@functools.lru_cache(maxsize=4096)
def is_openmp_runtime(code: Image | SymbolicFunction) -> bool:
    return isinstance(code, Image) and bool(re.match(_OPENMP_RUNTIME, code.path.rpartition("/")[2]))


def passes_openmp(series: Series) -> bool:
    stacks = series.histogram.stack_tree
    return bool(stacks and any(map(is_openmp_runtime, stacks.table)))


def process_of(series: Series) -> Hashable:
    """Return what tells a series' process from others, as far as it was recorded and loaded."""
    key = series.key
    return (
        series.host,
        series.owner,
        key.application,
        series.job,
        key.rank,
        key.pid,
        key.process_start_ns,
    )


def without_stacks(series: Series) -> Series:
    histogram = Histogram()
    histogram.add(series.histogram, with_stacks=False)
    return series._replace(histogram=histogram)
