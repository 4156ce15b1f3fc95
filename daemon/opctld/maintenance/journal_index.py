"""What maintenance needs of a journal, and the journal's compaction. Neither holds it whole."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from opcore.store import blocks, journal, layout
from opcore.store.blocks import Header, Reader
from opcore.store.entries import Close, CountedTotals, Entry, Flush, Off, On, Open, Tombstone
from opcore.store.folder import Folder
from opctld.maintenance.rates import RateChanges, without_rates
from opctld.maintenance.rewriting import Rewrite, Steps, paced, rewriting
from opctld.maintenance.tiers import Tiers

# These say nothing of the session as a whole, so they go when their time has expired.
_TRANSIENT = Open, On, Off, CountedTotals, Close


@dataclass
class JournalIndex:
    """A journal's tombstones, the times at which its host changed, and that of its last flush."""

    tombstones: dict[int | None, list[Tombstone]] = field(default_factory=dict)
    host_changes: list[int] = field(default_factory=list)
    last_flush_ns: int = 0

    @property
    def expired(self) -> int:
        return sum(
            tombstone.samples for tombstones in self.tombstones.values() for tombstone in tombstones
        )

    @property
    def cutoff_ns(self) -> int | None:
        """The time up to which anything has expired."""
        return max(
            (
                tombstone.before_ns
                for tombstones in self.tombstones.values()
                for tombstone in tombstones
            ),
            default=None,
        )


def read_journal_index(session: Folder) -> Steps[JournalIndex]:
    index, host = JournalIndex(), None
    with layout.reading(session, journal.FILE_NAME) as reader:
        for header in paced(reader):
            entry = _entry_at(reader, header) if header else None
            if entry is None:
                yield
            elif isinstance(entry, Tombstone):
                journal.add_tombstone(index.tombstones, entry)
            elif isinstance(entry, Flush):
                index.last_flush_ns = entry.time_ns
            elif isinstance(entry, On):
                if host not in (None, entry.host):
                    index.host_changes.append(entry.time_ns)
                host = entry.host
    index.host_changes.sort()
    return index


def compact_journal(
    session: Folder,
    index: JournalIndex,
    tiers: Tiers,
    forget_before_ns: int | None,
    settle: Callable[[], object],
) -> Steps[int | None]:
    """Merge flush entries as slices merge, and reduce all before that time to its totals.

    `index` must hold every tombstone of the journal. Returns the bytes saved, if it was replaced.
    """
    settle()
    with (
        layout.reading(session, journal.FILE_NAME) as reader,
        rewriting(session, journal.FILE_NAME, reader, credit_bytes=0) as rewrite,
    ):
        changes = RateChanges(tiers)
        for header in paced(reader):
            if header is None:
                yield
            else:
                changes.add(header.position, _entry_at(reader, header))
        merger = _EntryMerger(rewrite, tiers, forget_before_ns)
        end = blocks.PREAMBLE_SIZE
        yield from rewrite.copy(0, end)
        for tombstones in index.tombstones.values():
            for tombstone in tombstones:
                merger.write(tombstone.replace(time_ns=tombstone.before_ns), tombstone.sequence)
        for header in paced(reader):
            if header is None:
                yield
                continue
            if header.position > end:
                merger.interrupt()
                yield from rewrite.copy(end, header.position)
            end = header.end
            entry = _entry_at(reader, header)
            if header.position in changes.needless:
                merger.saved += 1
            elif isinstance(entry, On) and header.position in changes.mixed:
                merger.replace(without_rates(entry), header.sequence)
            elif not (entry and merger.absorb(entry, header.sequence)):
                merger.interrupt()
                yield from rewrite.copy(header.position, header.end)
        merger.interrupt()
        if merger.saved <= 0:
            return None
        saved_bytes = end - rewrite.size
        yield from rewrite.finish(end, settle)
        return saved_bytes


class _EntryMerger:
    """Takes in the entries that can be written more briefly, and counts how many it `saved`."""

    def __init__(self, rewrite: Rewrite, tiers: Tiers, forget_before_ns: int | None) -> None:
        self._rewrite, self._tiers, self._forget_before_ns = rewrite, tiers, forget_before_ns
        self._slice: tuple[int, int] | None = None
        self._counters: Counter[str] | None = None
        self._owners: Counter[str] = Counter()
        self._forgotten_on: Entry | None = None
        self._time_ns = self._sequence = self.saved = 0

    def absorb(self, entry: Entry, sequence: int) -> bool:
        if isinstance(entry, Tombstone):
            self.saved += 1
            return True
        if isinstance(entry, Flush) and entry.unknown:
            return False  # Nothing says how its fields add up.
        if not isinstance(entry, (Flush, *_TRANSIENT)):
            return False
        if self._forget_before_ns is not None and entry.time_ns >= self._forget_before_ns:
            self._forget_before_ns = None
            self.interrupt()
        if self._forget_before_ns is None:
            if not isinstance(entry, Flush):
                return False
            last, self._slice = self._slice, self._tiers.slice_at(entry.time_ns)
            # A slice's first flush stays by itself: it holds the end of the slice before, and
            # would make the accounting of either take in the whole of the other.
            if self._slice != last:
                return False
        elif isinstance(entry, Open | On | Off):
            self._forgotten_on = entry if isinstance(entry, On) else None
        if self._counters is None:
            self._counters = Counter()
        if isinstance(entry, Flush):
            self._counters.update(entry.counters)
            self._owners.update(entry.owners or {})
        self._time_ns, self._sequence = entry.time_ns, sequence
        self.saved += 1
        return True

    def interrupt(self) -> None:
        """Write what was absorbed, since something else follows."""
        if self._counters is not None:
            flush = Flush(time_ns=self._time_ns, counters=self._counters, owners=self._owners)
            self.write(flush, self._sequence)
        if self._forgotten_on:
            self.write(self._forgotten_on.replace(time_ns=self._time_ns), self._sequence)
        self._counters = self._forgotten_on = None
        self._owners = Counter()

    def write(self, entry: Entry, sequence: int) -> None:
        self._rewrite.write(journal.encode_entry(entry, sequence))
        self.saved -= 1

    def replace(self, entry: Entry, sequence: int) -> None:
        """Write an entry in place of the one that was read."""
        if not self.absorb(entry, sequence):
            self.interrupt()
            self.write(entry, sequence)
            self.saved += 1


def _entry_at(reader: Reader, header: Header) -> Entry | None:
    try:
        block = reader.block(header)
        return journal.decode_entry(block) if block else None
    except ValueError:
        return None
