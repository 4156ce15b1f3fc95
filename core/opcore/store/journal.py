"""A session's journal: where and when it sampled, what became of each sample, and each commit."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opcore.store import blocks

MAGIC = b"OPCTLJNL"
FILE_NAME = "journal"
# What counts as committed when the journal cannot say.
EVERYTHING = (1 << 64) - 1
_ENTRY_BLOCK = 3
_Plain = str | int | float | None


class Entry(NamedTuple):
    """`kind` is open, on, off, flush or close. Readers pass over kinds that they do not know."""

    kind: str
    time_ns: int
    details: dict[str, Any]


@dataclass
class Span:
    """A stretch of sampling with fixed settings. After a crash, it ends at its last flush."""

    start_ns: int
    end_ns: int
    details: dict[str, Any]


def encode_entry(entry: Entry, sequence: int) -> bytes:
    content = {"entry": entry.kind, **entry.details}
    return blocks.encode_block(_ENTRY_BLOCK, sequence, content, entry.time_ns)


@dataclass
class Journal:
    """`committed` is the number of the last finished flush; `length` is where sound data ends."""

    entries: list[Entry] = field(default_factory=list)
    committed: int = 0
    length: int = 0
    damage: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, data: bytes, name: str) -> "Journal":
        scan = blocks.scan(data, MAGIC, name)
        journal = cls(length=len(data) if scan.torn_at is None else scan.torn_at)
        journal.damage = scan.damage
        for block in scan.blocks:
            journal.committed = max(journal.committed, block.sequence)
            try:
                details = block.content()
                kind = str(details.pop("entry", ""))
                _check(kind, details)
            except ValueError as error:
                journal.damage.append(f"the entry at byte {block.position} is unreadable: {error}")
            else:
                journal.entries.append(Entry(kind, block.start_ns, details))
        # An entry is written only once its samples are safe, so one that was written whole and
        # damaged later must not take them with it.
        if not scan.blocks or scan.blocks[-1].end < journal.length:
            journal.committed = EVERYTHING
        return journal

    @property
    def was_closed(self) -> bool:
        """Whether the last writer finished, so that no file holds half a flush."""
        return bool(self.entries) and self.entries[-1].kind == "close"

    def spans(self) -> list[Span]:
        spans: list[Span] = []
        is_on = False
        for entry in self.entries:
            if entry.kind == "on":
                spans.append(Span(entry.time_ns, entry.time_ns, entry.details))
                is_on = True
            elif entry.kind == "open":
                is_on = False
            elif is_on and entry.kind in ("flush", "off"):
                spans[-1].end_ns = max(spans[-1].end_ns, entry.time_ns)
                is_on = entry.kind != "off"
        return spans

    def accounting(self, since_ns: int | None = None, until_ns: int | None = None) -> Counter[str]:
        """The sums of the counters of every flush whose samples may lie in the span."""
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
        return totals


def _check(kind: str, details: dict[str, Any]) -> None:
    """Journals travel in archives, so check the shape of what readers rely on."""
    if kind == "flush":
        counters = details.get("counters")
        if not isinstance(counters, dict) or not all(
            isinstance(name, str) and isinstance(count, int) for name, count in counters.items()
        ):
            raise ValueError("malformed counters")
    elif kind == "on":
        events, filters = details.get("events"), details.get("filter")
        if not (
            isinstance(details.get("host"), str)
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


def _is_event(event: object) -> bool:
    return (
        isinstance(event, dict)
        and isinstance(event.get("name"), str)
        and all(isinstance(event.get(rate), int | float | None) for rate in ("frequency", "period"))
    )
