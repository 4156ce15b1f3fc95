"""What upkeep needs of the journal, and the journal's own compaction. Neither holds it whole."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from opcore.store import blocks, journal, layout
from opcore.store.blocks import Header, Reader
from opcore.store.folder import Folder
from opcore.store.journal import Cut, Entry
from opctld.storing.rates import RateChanges, without_rates
from opctld.storing.rewriting import Rewrite, Steps, paced, rewriting
from opctld.storing.tiers import Tiers

# These say nothing of the session as a whole, so they go when their time has expired.
_TRANSIENT = ("open", "on", "off", "counts", "close")


@dataclass
class Ledger:
    cuts: dict[int | None, list[Cut]] = field(default_factory=dict)
    host_changes: list[int] = field(default_factory=list)
    last_flush_ns: int = 0

    @property
    def expired(self) -> int:
        return sum(cut.samples for cuts in self.cuts.values() for cut in cuts)

    @property
    def horizon_ns(self) -> int | None:
        """Up to when anything has expired."""
        return max((cut.before_ns for cuts in self.cuts.values() for cut in cuts), default=None)


def read_ledger(session: Folder) -> Steps[Ledger]:
    ledger, host = Ledger(), None
    with layout.reading(session, journal.FILE_NAME) as reader:
        for header in paced(reader):
            entry = _entry_at(reader, header) if header else None
            if entry is None:
                yield
            elif entry.kind == "expire":
                journal.add_cut(ledger.cuts, entry)
            elif entry.kind == "flush":
                ledger.last_flush_ns = entry.time_ns
            elif entry.kind == "on":
                if host not in (None, entry.details["host"]):
                    ledger.host_changes.append(entry.time_ns)
                host = entry.details["host"]
    ledger.host_changes.sort()
    return ledger


def compact_journal(
    session: Folder,
    ledger: Ledger,
    tiers: Tiers,
    forget_before_ns: int | None,
    settle: Callable[[], object],
) -> Steps[int | None]:
    """Merge flush entries as slices merge, and reduce all before that time to its totals.

    `ledger` must hold every cut of the journal. Returns the bytes saved, if it was replaced.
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
        folding = _Folding(rewrite, tiers, forget_before_ns)
        end = blocks.PREAMBLE_SIZE
        yield from rewrite.copy(0, end)
        for cuts in ledger.cuts.values():
            for cut in cuts:
                folding.write(Entry("expire", cut.before_ns, cut._asdict()), cut.sequence)
        for header in paced(reader):
            if header is None:
                yield
                continue
            if header.position > end:
                folding.interrupt()
                yield from rewrite.copy(end, header.position)
            end = header.end
            entry = _entry_at(reader, header)
            if header.position in changes.needless:
                folding.saved += 1
            elif entry and header.position in changes.mixed:
                folding.replace(
                    entry._replace(details=without_rates(entry.details)), header.sequence
                )
            elif not (entry and folding.absorb(entry, header.sequence)):
                folding.interrupt()
                yield from rewrite.copy(header.position, header.end)
        folding.interrupt()
        if folding.saved <= 0:
            return None
        saved_bytes = end - rewrite.size
        yield from rewrite.finish(end, settle)
        return saved_bytes


class _Folding:
    """Takes in the entries that can be written more briefly, and counts how many it `saved`."""

    def __init__(self, rewrite: Rewrite, tiers: Tiers, forget_before_ns: int | None) -> None:
        self._rewrite, self._tiers, self._forget_before_ns = rewrite, tiers, forget_before_ns
        self._slice: tuple[int, int] | None = None
        self._counters: Counter[str] | None = None
        self._owners: Counter[str] = Counter()
        self._forgotten_on: Entry | None = None
        self._time_ns = self._sequence = self.saved = 0

    def absorb(self, entry: Entry, sequence: int) -> bool:
        if entry.kind == "expire":
            self.saved += 1
            return True
        if entry.kind != "flush" and entry.kind not in _TRANSIENT:
            return False
        if self._forget_before_ns is not None and entry.time_ns >= self._forget_before_ns:
            self._forget_before_ns = None
            self.interrupt()
        if self._forget_before_ns is None:
            if entry.kind != "flush":
                return False
            last, self._slice = self._slice, self._tiers.slice_at(entry.time_ns)
            # A slice's first flush stays by itself: it holds the end of the slice before, and
            # would make the accounting of either take in the whole of the other.
            if self._slice != last:
                return False
        elif entry.kind in ("open", "on", "off"):
            self._forgotten_on = entry if entry.kind == "on" else None
        if self._counters is None:
            self._counters = Counter()
        if entry.kind == "flush":
            self._counters.update(entry.details["counters"])
            self._owners.update(entry.details.get("owners", ()))
        self._time_ns, self._sequence = entry.time_ns, sequence
        self.saved += 1
        return True

    def interrupt(self) -> None:
        """Write what was absorbed, since something else follows."""
        if self._counters is not None:
            details = {"counters": self._counters, "owners": self._owners}
            self.write(Entry("flush", self._time_ns, details), self._sequence)
        if self._forgotten_on:
            self.write(self._forgotten_on._replace(time_ns=self._time_ns), self._sequence)
        self._counters = self._forgotten_on = None
        self._owners = Counter()

    def write(self, entry: Entry, sequence: int) -> None:
        self._rewrite.write(journal.encode_entry(entry, sequence))
        self.saved -= 1

    def replace(self, entry: Entry, sequence: int) -> None:
        """Put it in the place of the one that was read."""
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
