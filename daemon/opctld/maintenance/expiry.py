"""Chooses what expires, and counts it."""

import contextlib
import heapq
from collections import defaultdict
from collections.abc import Mapping

from opcore.errors import NewerFormat
from opcore.store import layout, samplefile
from opcore.store.blocks import Header, Reader
from opcore.store.entries import Tombstone
from opcore.store.folder import Folder
from opctld.maintenance.journal_index import JournalIndex
from opctld.maintenance.rewriting import Steps, paced
from opctld.maintenance.survey import Survey

# For each owner, the time up to which slices expire.
Cutoffs = dict[int | None, int]


class Charges:
    """The bytes charged to each owner: their files, and an equal part of each kept file they need.

    What saved sessions refer to can never go, so nobody is charged for it.
    """

    def __init__(self, survey: Survey) -> None:
        self._sizes = {name: size for name, size in survey.kept.items() if name not in survey.saved}
        self._owners = list(survey.owners)
        self._charged: list[float] = []
        self._referrers: dict[str, set[int]] = defaultdict(set)
        # For each owner: an end of slices, their bytes, and the kept files last needed by them.
        self._slices: list[list[tuple[int, int, list[str]]]] = []
        for index, usage in enumerate(survey.owners.values()):
            released = defaultdict(list)
            for digest in usage.referenced.keys() & self._sizes.keys():
                released[usage.referenced[digest]].append(digest)
                self._referrers[digest].add(index)
            ends = sorted(usage.freed.keys() | released.keys(), reverse=True)
            self._slices.append([(end, usage.freed[end], released[end]) for end in ends])
            self._charged.append(usage.freed.total())
        self.total = round(sum(self._charged)) + sum(self._sizes[name] for name in self._referrers)
        for digest, referrers in self._referrers.items():
            for index in referrers:
                self._charged[index] += self._sizes[digest] / len(referrers)

    def by_owner(self) -> dict[int | None, int]:
        return dict(zip(self._owners, map(round, self._charged), strict=True))

    def shrink_to(self, target: int) -> Steps[Cutoffs]:
        """Return cutoffs that fit the target, taking the largest owner's oldest slices first."""
        cutoffs: Cutoffs = {}
        queue = [(-charged, index) for index, charged in enumerate(self._charged)]
        heapq.heapify(queue)
        while queue and self.total > target:
            charged, index = heapq.heappop(queue)
            if -charged != self._charged[index] or not self._slices[index]:
                continue  # It has been queued again since.
            cutoffs[self._owners[index]], size, digests = self._slices[index].pop()
            self._charged[index] -= size
            self.total -= size
            changed = {index}.union(*(self._release(digest, index) for digest in digests))
            for other in changed:
                heapq.heappush(queue, (-self._charged[other], other))
            yield
        return cutoffs

    def _release(self, digest: str, index: int) -> set[int]:
        """End an owner's reference to a kept file. Return the other referrers, who now pay more."""
        size, referrers = self._sizes[digest], self._referrers[digest]
        self._charged[index] -= size / len(referrers)
        referrers.remove(index)
        for other in referrers:
            self._charged[other] += size / len(referrers) - size / (len(referrers) + 1)
        self.total -= 0 if referrers else size
        return referrers


def count_expiring(
    session: Folder, cutoffs: Mapping[int | None, int], sequence: int, index: JournalIndex
) -> Steps[list[Tombstone]]:
    """Return the tombstones that remove anything, with the samples that no earlier one removed."""
    tombstones: dict[int | None, Tombstone] = {}
    for owner, folder, name in layout.sample_files(session):
        if owner not in cutoffs:
            continue
        tombstone = Tombstone(owner=owner, before_ns=cutoffs[owner], sequence=sequence, samples=0)
        tombstone = tombstones.get(owner, tombstone)
        earlier = index.tombstones.get(owner, [])
        with contextlib.suppress(NewerFormat), layout.reading(folder, name) as reader:
            for header in paced(reader):
                if header is None:
                    yield
                elif _is_newly_removed(header, tombstone, earlier):
                    samples = tombstone.samples + _samples_in(reader, header)
                    tombstone = tombstones[owner] = tombstone.replace(samples=samples)
                    yield
    return list(tombstones.values())


def _is_newly_removed(header: Header, tombstone: Tombstone, earlier: list[Tombstone]) -> bool:
    return (
        header.kind == samplefile.COUNTS_BLOCK
        and tombstone.removes(header.end_ns, header.sequence)
        and not any(other.removes(header.end_ns, header.sequence) for other in earlier)
    )


def _samples_in(reader: Reader, header: Header) -> int:
    with contextlib.suppress(ValueError):
        if block := reader.block(header):
            return sum(histogram.samples for _, histogram in samplefile.decode_counts(block))
    return 0
