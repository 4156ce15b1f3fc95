"""The per-user view of journals and job records, which also tell of other users' programs."""

from opcore.store import layout
from opcore.store.entries import Close, Entry, Flush, Off, On, Open, Tombstone
from opcore.store.job_record import JobRecord
from opcore.store.journal import Journal
from opcore.units import SECOND_NS

# Only what is listed passes, so that whatever a later opctl writes is private until it is added.
_SPAN_FACTS = (
    *("host", "boot", "kernel", "machine"),
    *("counted", "separate", "callgraph", "dependents"),
)
_EVENT_FACTS = ("name", "frequency", "period", "note", "cpu_mhz", "precise", "group")
# A flush has less than this whenever multiplexing begins or ends.
_STARVED_MS = 500


def journal_of(journal: Journal, owner: int) -> Journal:
    """Return the journal of a session in which only this owner's samples were ever seen.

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


def job_record_of(record: JobRecord, owner: int) -> JobRecord | None:
    """Return the owner's view of a record, or None if it is another's.

    The names of other owners' sample files are left out, since they tell what those ran.
    """
    if record.owner != owner:
        return None
    own = f"{layout.owner_folder(owner)}/"
    files = record.files and [name for name in record.files if name.startswith(own)]
    return record.replace(unknown={}, files=files)


def _own_part(entry: Entry, owner: int) -> Entry | None:
    time_ns = entry.time_ns
    match entry:
        case On():
            facts = {name: getattr(entry, name) for name in _SPAN_FACTS}
            events = [{k: one[k] for k in one if k in _EVENT_FACTS} for one in entry.events]
            return On(time_ns=time_ns, owner=owner, events=events, **facts)
        case Flush():
            counters = {
                "stored": (entry.owners or {}).get(layout.owner_folder(owner), 0),
                "lossy_flushes": int(any(map(_is_loss, entry.counters.items()))),
            } | _multiplexing(entry.counters)
            return Flush(time_ns=time_ns, counters={name: n for name, n in counters.items() if n})
        case Tombstone() if entry.owner == owner:
            return entry.replace(unknown={})
        case Off():
            return Off(time_ns=time_ns, cause=entry.cause)
        case Open() | Close():
            return type(entry)(time_ns=time_ns)
    return None


def _multiplexing(counters: dict[str, int]) -> dict[str, int]:
    """Return that events were multiplexed, and the clock rate, but not how much anyone ran."""
    told = {
        "multiplexed_flushes": int(counters.get("multiplexed", 0) > 0),
        "starved_flushes": int(counters.get("off_counter_ms", 0) >= _STARVED_MS),
    }
    if (time_ns := counters.get("multiplexed_cycles_ns", 0)) > 0:
        cycles = counters.get("multiplexed_cycles", 0) * SECOND_NS // time_ns
        told |= {"multiplexed_cycles": cycles, "multiplexed_cycles_ns": SECOND_NS}
    return {name: count or counters.get(name, 0) for name, count in told.items()}


def _is_loss(counter: tuple[str, int]) -> bool:
    name, count = counter
    return count > 0 and (name in ("lost", "lost_by_hardware") or name.startswith("dropped_"))


def _is_empty_flush(entry: Entry) -> bool:
    return isinstance(entry, Flush) and not entry.counters
