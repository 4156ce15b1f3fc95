"""Stores the stacks of many like series, such as a job's ranks, as counts beside one tree."""

from collections.abc import Iterator

from opcore.model import paths
from opcore.model.histogram import Histogram
from opcore.model.keys import Key
from opcore.model.stacks import Stacks
from opcore.store import blocks, expansion, samplefile

# For fewer, a tree for each is about as small, and quicker to read.
MIN_SERIES = 8
# Counts are held in their stored form, in which so many take the memory of one row.
_COUNTS_A_ROW = 16


def group_of(key: Key) -> Key:
    """Return what the series of one tree have in common. No job's tree tells of another job."""
    return Key(key.event, key.app, job=key.job, script=key.script)


def counts_by_stack(histogram: Histogram) -> tuple[Stacks, bytes] | None:
    """Return a tree, and counts of its stacks that tell all that the histogram does, if any do."""
    if shared := histogram.shared:
        return shared[0], shared[1].packed()
    if not (stacks := histogram.stacks):
        return None
    counts = paths.counts_of(stacks)
    implied = Histogram.from_packed(paths.by_sampled_offset(stacks, counts))
    return (stacks, counts) if implied.packed() == histogram.packed() else None


class SharedTree:
    """Sums series by key. `rows` measures its memory."""

    def __init__(self) -> None:
        self._tree = Stacks()
        self._by_node: dict[Key, Histogram] = {}
        self._counts = 0

    def __len__(self) -> int:
        return len(self._by_node)

    @property
    def rows(self) -> int:
        return 2 * len(self._tree) + self._counts // _COUNTS_A_ROW

    def add(self, key: Key, tree: Stacks, counts: bytes) -> None:
        total = Histogram.from_packed(paths.copy_stacks([(tree, counts)], self._tree))
        if before := self._by_node.get(key):
            total.add(before)
        self._counts += len(total) - len(before or ())
        self._by_node[key] = total.in_stored_form()

    def series(self) -> Iterator[tuple[Key, Histogram]]:
        """Yield the sums. Nothing may be added afterwards."""
        numbering = paths.number_stacks(self._tree)
        for key, by_node in self._by_node.items():
            yield key, Histogram.sharing(self._tree, by_node.grouped(*numbering).in_stored_form())

    def encode(self, sequence: int, start_ns: int, duration_ns: int) -> bytes | None:
        """Return the block, or None if sharing is not worth it, or readers would refuse it."""
        if len(self) < MIN_SERIES:
            return None
        counts = {key: shared[1] for key, one in self.series() if (shared := one.shared)}
        data = samplefile.encode_counts(sequence, start_ns, duration_ns, counts, self._tree)
        most = expansion.MAX_RATIO * (len(data) - blocks.HEADER_SIZE)
        return data if samplefile.unshared_bytes(self._tree, counts.values()) <= most else None
