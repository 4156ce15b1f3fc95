"""A session's journal: where and when it sampled, what became of each sample, and each commit."""

from collections import Counter
from collections.abc import Iterable, Sequence

from opcore.store import blocks, entries
from opcore.store.entries import Close, Entry, Flush, Off, On, Open, Tombstone, Unsampled

MAGIC = b"OPCTLJNL"
FILE_NAME = "journal"
# What counts as committed when the journal cannot say.
EVERYTHING = (1 << 64) - 1
_ENTRY_BLOCK = 3

Tombstones = dict[int | None, list[Tombstone]]


class Span:
    """A stretch of sampling with the settings of its `on` entry.

    Its `ending` is `stopped`, `paused`, `killed` or `crashed`, or None while nothing follows it.
    After a crash, it ends at its last flush.
    """

    def __init__(self, on: On) -> None:
        self.on = on
        self.start_ns = self.end_ns = on.time_ns
        self.ending: str | None = None


def decode_entry(block: blocks.Block) -> Entry:
    """Return the entry that a block holds. Raises ValueError."""
    return entries.decode(block.content(), block.start_ns)


def encode_entry(entry: Entry, sequence: int) -> bytes:
    return blocks.encode_block(_ENTRY_BLOCK, sequence, entry.encode(), entry.time_ns)


def add_tombstone(tombstones: Tombstones, new: Tombstone) -> None:
    """Add a tombstone, which absorbs its owner's earlier ones that remove no more than it.

    One with fields of a later opctl stays by itself, since nothing says how they add up.
    """
    remaining, samples = [], new.samples
    for other in tombstones.get(new.owner, []):
        if other.before_ns > new.before_ns or other.unknown:
            remaining.append(other)
        else:
            samples += other.samples
    tombstones[new.owner] = [*remaining, new.replace(samples=samples)]


class Journal:
    """A journal's entries.

    `committed` is the number of the last finished flush, and `length` is where sound data ends.
    """

    def __init__(self, listed: Iterable[Entry] = (), committed: int = 0, length: int = 0) -> None:
        self.entries, self.committed, self.length = list(listed), committed, length
        self.damage: list[str] = []

    @classmethod
    def parse(cls, data: bytes, name: str) -> "Journal":
        scan = blocks.scan(data, MAGIC, name)
        journal = cls(length=len(data) if scan.torn_at is None else scan.torn_at)
        journal.damage = scan.damage
        for block in scan.blocks:
            journal.committed = max(journal.committed, block.sequence)
            try:
                journal.entries.append(decode_entry(block))
            except ValueError as error:
                journal.damage.append(f"the entry at byte {block.position} is unreadable: {error}")
        # An entry is written only once its samples are safe, so one that was written whole and
        # damaged later must not take them with it.
        if not scan.blocks or scan.blocks[-1].end < journal.length:
            journal.committed = EVERYTHING
        return journal

    def spans(self) -> list[Span]:
        spans: list[Span] = []
        is_on = False
        for entry in self.entries:
            if isinstance(entry, On):
                spans.append(Span(entry))
                is_on = True
            elif is_on and isinstance(entry, Open):
                spans[-1].ending, is_on = "crashed", False
            elif is_on and isinstance(entry, Flush | Off):
                spans[-1].end_ns = max(spans[-1].end_ns, entry.time_ns)
                if isinstance(entry, Off):
                    is_on = False
                    is_known = entry.cause in ("paused", "killed")
                    spans[-1].ending = entry.cause if is_known else "stopped"
        return spans

    def pauses(self) -> list[tuple[int, int | None]]:
        """Return when sampling was paused. A pause has no end while nothing follows it."""
        pauses: list[tuple[int, int | None]] = []
        for entry in self.entries:
            if pauses and pauses[-1][1] is None and isinstance(entry, Open | On | Off | Close):
                pauses[-1] = pauses[-1][0], entry.time_ns
            if isinstance(entry, Off) and entry.cause == "paused":
                pauses.append((entry.time_ns, None))
        return pauses

    def tombstones(self) -> Tombstones:
        tombstones: Tombstones = {}
        for entry in self.entries:
            if isinstance(entry, Tombstone):
                add_tombstone(tombstones, entry)
        return tombstones

    def accounting(self, since_ns: int | None = None, until_ns: int | None = None) -> Counter[str]:
        """Return the sums of the counters of every flush whose samples may lie in the span.

        `stored` includes the samples that have `expired` since.
        """
        totals: Counter[str] = Counter()
        previous_ns = 0
        for entry in self.entries:
            if (
                isinstance(entry, Flush)
                and (since_ns is None or entry.time_ns > since_ns)
                and (until_ns is None or previous_ns < until_ns)
            ):
                totals.update(entry.counters)
            if isinstance(entry, Flush | On):
                previous_ns = entry.time_ns
        expired = sum(
            tombstone.samples
            for listed in self.tombstones().values()
            for tombstone in listed
            if since_ns is None or since_ns < tombstone.before_ns
        )
        if expired:
            # A tombstone does not date its samples, so for a span this is an upper bound.
            totals["expired"] = min(expired, totals["stored"])
        return totals


def describe_unsampled(unsampled: Sequence[Unsampled]) -> str:
    """Return a warning of the CPU time that has no samples."""
    cpus = {cpu for entry in unsampled for cpu in entry.cpus}
    where = f"CPU {min(cpus)}" if len(cpus) == 1 else f"{len(cpus)} CPUs"
    if any(entry.lacks_memory for entry in unsampled):
        why = "and no memory could be locked for rings there (raise ulimit -l)"
    else:
        why = "before rings were opened there"
    milliseconds = sum(entry.cpu_ns for entry in unsampled) / 1e6
    return f"{milliseconds:,.1f} ms of CPU time have no samples: the command moved to {where} {why}"
