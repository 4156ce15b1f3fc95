"""What one owner may know of a journal, which also tells of everybody else's programs."""

from opcore.store import layout
from opcore.store.entries import (
    Close,
    Entry,
    Flush,
    Off,
    On,
    Open,
    Tombstone,
)
from opcore.store.journal import Journal

# Only what is listed passes, so that whatever a later opctl writes is private until it is added.
_SPAN_FACTS = (
    *("host", "boot", "kernel", "machine", "events", "counted"),
    *("separate", "callgraph", "dependents"),
)


def journal_of(journal: Journal, owner: int) -> Journal:
    """The journal of a session in which only this owner's samples were ever seen.

    Samples that were dropped or lost have no owner, so it says only that there were some.
    """
    entries: list[Entry] = []
    for entry in journal.entries:
        own = _own_part(entry, owner)
        if own is None:
            continue
        # When others ran is theirs to know. The last of a run stays, as it may end a span.
        if entries and _is_empty_flush(own) and _is_empty_flush(entries[-1]):
            entries.pop()
        entries.append(own)
    return Journal(entries, journal.committed)


def _own_part(entry: Entry, owner: int) -> Entry | None:
    time_ns = entry.time_ns
    match entry:
        case On():
            facts = {name: getattr(entry, name) for name in _SPAN_FACTS}
            return On(time_ns=time_ns, owner=owner, **facts)
        case Flush():
            counters = {
                "stored": (entry.owners or {}).get(layout.owner_folder(owner), 0),
                "lossy_flushes": int(any(map(_is_loss, entry.counters.items()))),
            }
            return Flush(time_ns=time_ns, counters={name: n for name, n in counters.items() if n})
        case Tombstone() if entry.owner == owner:
            return entry.replace(unknown={})
        case Off():
            return Off(time_ns=time_ns, cause=entry.cause)
        case Open() | Close():
            return type(entry)(time_ns=time_ns)
    return None


def _is_loss(counter: tuple[str, int]) -> bool:
    name, count = counter
    return count > 0 and (name in ("lost", "lost_by_hardware") or name.startswith("dropped_"))


def _is_empty_flush(entry: Entry) -> bool:
    return isinstance(entry, Flush) and not entry.counters
