"""A session's journal: where and when it sampled, what became of each sample, and each commit."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from opcore.store import blocks

MAGIC = b"OPCTLJNL"
FILE_NAME = "journal"
# What counts as committed when the journal cannot say.
EVERYTHING = (1 << 64) - 1
_ENTRY_BLOCK = 3
_Plain = str | int | float | None


class Entry(NamedTuple):
    """`kind` is open, on, off, flush, expire, unsampled or close. Readers pass over others."""

    kind: str
    time_ns: int
    details: dict[str, Any]


class Span:
    """A stretch of sampling with fixed settings. After a crash, it ends at its last flush.

    Its `ending` is `stopped`, `paused`, `killed` or `crashed`, or None while nothing follows it.
    """

    def __init__(self, start_ns: int, details: dict[str, Any]) -> None:
        self.start_ns = self.end_ns = start_ns
        self.details = details
        self.ending: str | None = None


class Cut(NamedTuple):
    """An owner's slices that end by `before_ns` have expired, if flushed by `sequence`.

    The entry is what removes them, so the books balance however far the files lag behind.
    """

    owner: int | None
    before_ns: int
    sequence: int
    samples: int

    def takes(self, header: blocks.Header) -> bool:
        return header.end_ns <= self.before_ns and header.sequence <= self.sequence


def decode_entry(block: blocks.Block) -> Entry:
    """Raises ValueError."""
    details = block.content()
    kind = str(details.pop("entry", ""))
    _check(kind, details)
    return Entry(kind, block.start_ns, details)


def add_cut(cuts: dict[int | None, list[Cut]], entry: Entry) -> None:
    """Add an `expire` entry's cut, which absorbs the earlier ones that take no more than it."""
    cut = Cut(*(entry.details.get(name) for name in Cut._fields))  # type: ignore[arg-type]
    earlier = cuts.get(cut.owner, [])
    absorbed = sum(other.samples for other in earlier if other.before_ns <= cut.before_ns)
    cuts[cut.owner] = [
        *(other for other in earlier if other.before_ns > cut.before_ns),
        cut._replace(samples=cut.samples + absorbed),
    ]


def encode_entry(entry: Entry, sequence: int) -> bytes:
    content = {"entry": entry.kind, **entry.details}
    return blocks.encode_block(_ENTRY_BLOCK, sequence, content, entry.time_ns)


class Journal:
    """`committed` is the number of the last finished flush; `length` is where sound data ends."""

    def __init__(self, entries: Iterable[Entry] = (), committed: int = 0, length: int = 0) -> None:
        self.entries, self.committed, self.length = list(entries), committed, length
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
            if entry.kind == "on":
                spans.append(Span(entry.time_ns, entry.details))
                is_on = True
            elif is_on and entry.kind == "open":
                spans[-1].ending, is_on = "crashed", False
            elif is_on and entry.kind in ("flush", "off"):
                spans[-1].end_ns = max(spans[-1].end_ns, entry.time_ns)
                if entry.kind == "off":
                    cause, is_on = entry.details.get("cause"), False
                    spans[-1].ending = cause if cause in ("paused", "killed") else "stopped"
        return spans

    def pauses(self) -> list[tuple[int, int | None]]:
        """When the counters were lent out. A pause has no end while nothing follows it."""
        pauses: list[tuple[int, int | None]] = []
        for entry in self.entries:
            if entry.kind in ("open", "on", "off", "close") and pauses and pauses[-1][1] is None:
                pauses[-1] = pauses[-1][0], entry.time_ns
            if _is_pause(entry):
                pauses.append((entry.time_ns, None))
        return pauses

    def cuts(self) -> dict[int | None, list[Cut]]:
        cuts: dict[int | None, list[Cut]] = {}
        for entry in self.entries:
            if entry.kind == "expire":
                add_cut(cuts, entry)
        return cuts

    def accounting(self, since_ns: int | None = None, until_ns: int | None = None) -> Counter[str]:
        """The sums of the counters of every flush whose samples may lie in the span.

        `stored` includes the samples that have `expired` since.
        """
        totals: Counter[str] = Counter()
        previous_ns = 0
        for entry in self.entries:
            if (
                entry.kind == "flush"
                and (since_ns is None or entry.time_ns > since_ns)
                and (until_ns is None or previous_ns < until_ns)
            ):
                totals.update(entry.details["counters"])
            if entry.kind in ("flush", "on"):
                previous_ns = entry.time_ns
        cuts = [cut for listed in self.cuts().values() for cut in listed]
        expired = sum(cut.samples for cut in cuts if since_ns is None or since_ns < cut.before_ns)
        if expired:
            # A cut does not say when its samples were taken, so for a span this is an upper bound.
            totals["expired"] = min(expired, totals["stored"])
        return totals


def describe_unsampled(entries: list[dict[str, Any]]) -> str:
    """A warning from the details of `unsampled` entries."""
    cpus = {cpu for details in entries for cpu in details["cpus"]}
    where = f"CPU {min(cpus)}" if len(cpus) == 1 else f"{len(cpus)} CPUs"
    if any(details.get("lacks_memory") for details in entries):
        why = "and no memory could be locked for rings there (raise ulimit -l)"
    else:
        why = "before rings were opened there"
    milliseconds = sum(details["cpu_ns"] for details in entries) / 1e6
    return f"{milliseconds:,.1f} ms of CPU time have no samples: the command moved to {where} {why}"


def _is_pause(entry: Entry) -> bool:
    return entry.kind == "off" and entry.details.get("cause") == "paused"


def _check(kind: str, details: dict[str, Any]) -> None:
    """Journals travel in archives, so check the shape of what readers rely on."""
    if kind == "flush":
        if not (_are_counts(details.get("counters")) and _are_counts(details.get("owners", {}))):
            raise ValueError("malformed counters")
    elif kind == "expire":
        owner, *numbers = (details.get(name) for name in Cut._fields)
        if not isinstance(owner, int | None) or not all(isinstance(n, int) for n in numbers):
            raise ValueError("malformed expiry")
    elif kind == "unsampled":
        cpus = details.get("cpus")
        numbers = [details.get("cpu_ns"), *cpus] if isinstance(cpus, list) else [None]
        if not all(isinstance(number, int) for number in numbers):
            raise ValueError("malformed unsampled time")
    elif kind == "on":
        events, filters = details.get("events"), details.get("filter")
        if not (
            isinstance(details.get("host"), str)
            and isinstance(details.get("after_flush", 0), int)
            and isinstance(filters, dict)
            and all(isinstance(values, list) for values in filters.values())
            and isinstance(events, list)
            and all(map(_is_event, events))
        ):
            raise ValueError("malformed settings")
        # Reports repeat an event's keys in JSON, those of a later opctl too.
        details["events"] = [
            {k: v for k, v in event.items() if isinstance(k, str) and isinstance(v, _Plain)}
            for event in events
        ]


def _are_counts(counts: object) -> bool:
    return isinstance(counts, dict) and all(
        isinstance(name, str) and isinstance(count, int) for name, count in counts.items()
    )


def _is_event(event: object) -> bool:
    return (
        isinstance(event, dict)
        and isinstance(event.get("name"), str)
        and all(isinstance(event.get(rate), int | float | None) for rate in ("frequency", "period"))
    )
