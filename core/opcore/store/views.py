"""What one owner may know of a journal, which also tells of everybody else's programs."""

from typing import Any

from opcore.store import layout
from opcore.store.journal import Entry, Journal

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
        details = _own_part(entry, owner)
        if details is None:
            continue
        own = entry._replace(details=details)
        # When others ran is theirs to know. The last of a run stays, as it may end a span.
        if entries and _is_empty_flush(own) and _is_empty_flush(entries[-1]):
            entries.pop()
        entries.append(own)
    return Journal(entries, journal.committed)


def _own_part(entry: Entry, owner: int) -> dict[str, Any] | None:
    details = entry.details
    if entry.kind == "on":
        facts = {name: details[name] for name in _SPAN_FACTS if name in details}
        return facts | {"filter": {}, "owner": owner}
    if entry.kind == "flush":
        counters = {
            "stored": details.get("owners", {}).get(layout.owner_folder(owner), 0),
            "lossy_flushes": int(any(map(_is_loss, details["counters"].items()))),
        }
        return {"counters": {name: count for name, count in counters.items() if count}}
    if entry.kind == "expire":
        return details if details.get("owner") == owner else None
    if entry.kind == "off":
        return {"cause": details["cause"]} if "cause" in details else {}
    return {} if entry.kind in ("open", "close") else None


def _is_loss(counter: tuple[str, int]) -> bool:
    name, count = counter
    return count > 0 and (name in ("lost", "lost_by_hardware") or name.startswith("dropped_"))


def _is_empty_flush(entry: Entry) -> bool:
    return entry.kind == "flush" and not entry.details["counters"]
