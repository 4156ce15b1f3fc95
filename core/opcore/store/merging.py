"""Adds up the series of one time slice, and never mixes code that had different JIT names."""

from collections import defaultdict
from collections.abc import Iterator

from opcore.model.histogram import Histogram
from opcore.model.keys import Key
from opcore.store import samplefile, shared_trees
from opcore.store.shared_trees import SharedTree, counts_by_stack, group_of

# What a series costs in memory, beside its rows.
_ROWS_A_SERIES = 24


class Merger:
    """Sums series by key. An address reused for other code goes into a further layer and block.

    Format 1 has no shared trees, so a block for such a file must be made without `shares_trees`.
    """

    def __init__(self, *, shares_trees: bool = True) -> None:
        self._shares_trees = shares_trees
        self._trees: dict[Key, SharedTree] = {}
        self._candidates: dict[Key, set[Key]] = defaultdict(set)
        self.layers: list[dict[Key, Histogram]] = []
        self.rows = 0
        # For each layer and series, the name of every address; None while it has none.
        self._names: dict[tuple[int, Key], dict[int, str | None]] = {}

    def add(self, key: Key, histogram: Histogram, names: dict[int, str]) -> None:
        if not self._add_to_tree(key, histogram, names):
            self._add_to_layers(key, histogram, names)

    def _add_to_tree(self, key: Key, histogram: Histogram, names: dict[int, str]) -> bool:
        if names or not (self._shares_trees and histogram.stack_tree):
            return False
        group = group_of(key)
        if group not in self._trees:
            self._candidates[group].add(key)
            if len(self._candidates[group]) < shared_trees.MIN_SERIES and not histogram.shared:
                return False
            self._begin_tree(group)
        if not (by_stack := counts_by_stack(histogram)):
            return False
        tree = self._trees[group]
        self.rows -= tree.rows + _ROWS_A_SERIES * len(tree)
        tree.add(key, *by_stack)
        self.rows += tree.rows + _ROWS_A_SERIES * len(tree)
        return True

    def _begin_tree(self, group: Key) -> None:
        """Give a group its tree, and move in the series that came while they were too few."""
        self._trees[group] = SharedTree()
        first = self.layers[0] if self.layers else {}
        waiting = self._candidates.pop(group)
        for key in [key for key in first if key in waiting and (0, key) not in self._names]:
            if self._add_to_tree(key, first[key], {}):
                self.rows -= _rows_of(first.pop(key))

    def _add_to_layers(self, key: Key, histogram: Histogram, names: dict[int, str]) -> None:
        depth = 0
        rest: Histogram | None = histogram
        while rest is not None:
            if depth == len(self.layers):
                self.layers.append({})
            fitting, rest = self._fit(depth, key, rest, names)
            if fitting is not None:
                before = _rows_of(self.layers[depth].get(key))
                self.layers[depth].setdefault(key, Histogram()).add(fitting)
                self.rows += _rows_of(self.layers[depth][key]) - before
            depth += 1

    def take(self, key: Key, histogram: Histogram, names: dict[int, str]) -> None:
        """Do as `add` does with a histogram that the caller gives up, which may spare a copy."""
        if self._add_to_tree(key, histogram, names):
            return
        if not self.layers:
            self.layers.append({})
        if names or key in self.layers[0]:
            self._add_to_layers(key, histogram, names)
        else:
            self.layers[0][key] = histogram
            self.rows += _rows_of(histogram)

    def blocks(self, sequence: int, start_ns: int, duration_ns: int) -> Iterator[bytes]:
        """Yield the blocks. Nothing may be added afterwards."""
        for tree in self._trees.values():
            if data := tree.encode(sequence, start_ns, duration_ns):
                yield data
            else:
                for key, histogram in tree.series():
                    self._add_to_layers(key, histogram, {})
        for (depth, key), names in self._names.items():
            given = {offset: name for offset, name in names.items() if name is not None}
            self.layers[depth][key].names = given
        for layer in filter(None, self.layers):
            yield samplefile.encode_counts(sequence, start_ns, duration_ns, layer)

    def _fit(
        self, depth: int, key: Key, histogram: Histogram, names: dict[int, str]
    ) -> tuple[Histogram | None, Histogram | None]:
        """Split a histogram into the part whose names agree with this layer's, and the rest."""
        known = self._names.get((depth, key))
        if known is None:
            if not names:
                return histogram, None  # As for all code but a JIT's, which spares it the rest.
            present = self.layers[depth].get(key, Histogram()).items()
            known = self._names[depth, key] = dict.fromkeys(offset for offset, _, _ in present)
        rows = histogram.items()
        own = {offset: names.get(offset) for offset, _, _ in rows}
        clashing = {offset for offset, name in own.items() if known.get(offset, name) != name}
        if clashing and histogram.stacks:
            return None, histogram  # Stacks stay with the counts of their innermost frames.
        known.update((offset, name) for offset, name in own.items() if offset not in clashing)
        if not clashing:
            return histogram, None
        return (
            Histogram(row for row in rows if row[0] not in clashing),
            Histogram(row for row in rows if row[0] in clashing),
        )


def _rows_of(histogram: Histogram | None) -> int:
    if histogram is None:
        return 0
    return len(histogram) + 2 * len(histogram.stacks or ()) + _ROWS_A_SERIES
