"""Chooses what expires, and counts it."""

import contextlib
import heapq
from collections import defaultdict
from collections.abc import Mapping

from opcore.errors import NewerFormat
from opcore.store import layout, samplefile
from opcore.store.blocks import Header, Reader
from opcore.store.entries import (
    Tombstone,
)
from opcore.store.folder import Folder
from opctld.maintenance.journal_index import JournalIndex
from opctld.maintenance.rewriting import Steps, paced
from opctld.maintenance.survey import Survey

# For each owner, the time up to which slices expire.
Horizons = dict[int | None, int]


class Shares:
    """What each owner is charged: their sample files, and an equal part of each kept file cited.

    What saved sessions cite can never go, so nobody is charged for it.
    """

    def __init__(self, survey: Survey) -> None:
        self._sizes = {name: size for name, size in survey.kept.items() if name not in survey.saved}
        self._owners = list(survey.owners)
        self._charged: list[float] = []
        self._citers: dict[str, set[int]] = defaultdict(set)
        # For each owner: an end of slices, their bytes, and the kept files last cited by them.
        self._stock: list[list[tuple[int, int, list[str]]]] = []
        for index, holdings in enumerate(survey.owners.values()):
            released = defaultdict(list)
            for digest in holdings.cited.keys() & self._sizes.keys():
                released[holdings.cited[digest]].append(digest)
                self._citers[digest].add(index)
            ends = sorted(holdings.freed.keys() | released.keys(), reverse=True)
            self._stock.append([(end, holdings.freed[end], released[end]) for end in ends])
            self._charged.append(holdings.freed.total())
        self.total = round(sum(self._charged)) + sum(self._sizes[name] for name in self._citers)
        for digest, citers in self._citers.items():
            for index in citers:
                self._charged[index] += self._sizes[digest] / len(citers)

    def by_owner(self) -> dict[int | None, int]:
        return dict(zip(self._owners, map(round, self._charged), strict=True))

    def shrink_to(self, target: int) -> Steps[Horizons]:
        """Take the oldest slices of whoever is the largest, until all fits."""
        horizons: Horizons = {}
        queue = [(-charged, index) for index, charged in enumerate(self._charged)]
        heapq.heapify(queue)
        while queue and self.total > target:
            charged, index = heapq.heappop(queue)
            if -charged != self._charged[index] or not self._stock[index]:
                continue  # It has been queued again since.
            horizons[self._owners[index]], size, digests = self._stock[index].pop()
            self._charged[index] -= size
            self.total -= size
            changed = {index}.union(*(self._release(digest, index) for digest in digests))
            for other in changed:
                heapq.heappush(queue, (-self._charged[other], other))
            yield
        return horizons

    def _release(self, digest: str, index: int) -> set[int]:
        """Returns those who go on citing it, and now pay more."""
        size, citers = self._sizes[digest], self._citers[digest]
        self._charged[index] -= size / len(citers)
        citers.remove(index)
        for other in citers:
            self._charged[other] += size / len(citers) - size / (len(citers) + 1)
        self.total -= 0 if citers else size
        return citers


def count_expiring(
    session: Folder, horizons: Mapping[int | None, int], sequence: int, ledger: JournalIndex
) -> Steps[list[Tombstone]]:
    """The cuts that take anything, each with the samples that no earlier cut has taken."""
    cuts: dict[int | None, Tombstone] = {}
    for owner, folder, name in layout.sample_files(session):
        if owner not in horizons:
            continue
        cut = Tombstone(owner=owner, before_ns=horizons[owner], sequence=sequence, samples=0)
        cut = cuts.get(owner, cut)
        earlier = ledger.cuts.get(owner, [])
        with contextlib.suppress(NewerFormat), layout.reading(folder, name) as reader:
            for header in paced(reader):
                if header is None:
                    yield
                elif _is_newly_taken(header, cut, earlier):
                    samples = cut.samples + _samples_in(reader, header)
                    cut = cuts[owner] = cut.replace(samples=samples)
                    yield
    return list(cuts.values())


def _is_newly_taken(header: Header, cut: Tombstone, earlier: list[Tombstone]) -> bool:
    return (
        header.kind == samplefile.COUNTS_BLOCK
        and cut.removes(header.end_ns, header.sequence)
        and not any(other.removes(header.end_ns, header.sequence) for other in earlier)
    )


def _samples_in(reader: Reader, header: Header) -> int:
    with contextlib.suppress(ValueError):
        if block := reader.block(header):
            return sum(histogram.samples for _, histogram in samplefile.decode_counts(block))
    return 0
