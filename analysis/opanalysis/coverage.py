"""What the journals say of a profile: its events, its span, and the samples that it lacks."""

from collections import Counter
from typing import Any

from opanalysis.reader import Session
from opanalysis.sources import Source
from opanalysis.times import format_local
from opcore.store.journal import Journal, Span
from opcore.store.samplefile import Image


class Coverage:
    """`images` gives the store of each, selected or not. `journals` is by store and session.

    Holding the `sources` keeps an unpacked archive on disk for as long as its profile lives.
    `hosts` were sampling and `missing_hosts` were not. `members` has the event, host and rank of
    all that ran a selected program.
    """

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self.images: dict[Image, str] = {}
        self.journals: dict[tuple[str, str], Journal] = {}
        self.spans: list[Span] = []
        self.pauses: list[tuple[int, int | None]] = []
        self.counters: Counter[str] = Counter()
        self.hosts: set[str] = set()
        self.missing_hosts: set[str] = set()
        self.members: set[tuple[str, str | None, int | None]] = set()

    def add(
        self, store: str, name: str, session: Session, since_ns: int | None, until_ns: int | None
    ) -> None:
        journal = self.journals[store, name] = session.journal
        self.images |= dict.fromkeys(session.images, store)
        self.spans += journal.spans()
        self.pauses += journal.pauses()
        if session.series:  # Slices are taken whole, and so must their accounting be.
            if since_ns is not None:
                since_ns = min(since_ns, *(one.start_ns for one in session.series))
            if until_ns is not None:
                until_ns = max(until_ns, *(s.start_ns + s.duration_ns for s in session.series))
        self.counters += journal.accounting(since_ns, until_ns)

    def forget_flushes(self, store: str, name: str) -> None:
        """They are most of a journal, and once they are counted only an archive needs them."""
        entries = self.journals[store, name].entries
        entries[:] = [entry for entry in entries if entry.kind != "flush"]

    def absorb(self, other: "Coverage") -> None:
        for image, store in other.images.items():
            self.images.setdefault(image, store)
        self.journals |= other.journals
        self.spans += other.spans
        self.pauses += other.pauses
        self.counters += other.counters

    def events(self) -> dict[str, dict[str, Any]]:
        """Each event's description. One that was sampled at several rates is shown with none."""
        events: dict[str, dict[str, Any]] = {}
        for span in self.spans:
            for event in span.details["events"]:
                known = events.setdefault(event["name"], dict(event))
                for rate in ("frequency", "period"):
                    if known.get(rate) != event.get(rate):
                        known["frequency"] = known["period"] = None
        return events

    def clip(self, start_ns: int, end_ns: int) -> tuple[int, int]:
        """Narrow a run of time slices to the part of it in which sampling was on."""
        inside = [span for span in self.spans if span.start_ns < end_ns and span.end_ns > start_ns]
        if not inside:
            return start_ns, end_ns
        return (
            max(start_ns, min(span.start_ns for span in inside)),
            min(end_ns, max(span.end_ns for span in inside)),
        )

    def accounting(self) -> dict[str, int]:
        """The totals, then the reasons behind them."""
        totals = {
            fate: sum(n for name, n in self.counters.items() if name.startswith(f"{fate}_"))
            for fate in ("filtered", "dropped")
        }
        return {"stored": 0, **totals, "lost": 0, **self.counters}

    def why_none_between(self, since_ns: int | None, until_ns: int | None) -> str | None:
        """Why no slice overlaps the span, if the journals can tell."""
        ends = (("from", since_ns), ("until", until_ns))
        when = "".join(f" {word} {format_local(ns)}" for word, ns in ends if ns is not None)
        journals = self.journals.values()
        cuts = [cut for journal in journals for listed in journal.cuts().values() for cut in listed]
        if any(since_ns is None or since_ns < cut.before_ns for cut in cuts):
            return f"any that were taken{when} have expired under --retention or --max-disk"
        if not (when and self.spans) or any(
            (since_ns is None or since_ns <= span.end_ns)
            and (until_ns is None or span.start_ns < until_ns)
            for span in self.spans
        ):
            return None
        first_ns, last_ns = min(s.start_ns for s in self.spans), max(s.end_ns for s in self.spans)
        if (since_ns is None or since_ns < last_ns) and (until_ns is None or until_ns > first_ns):
            return f"sampling was off{when}"
        held = f"{format_local(first_ns)} to {format_local(last_ns)}"
        return f"nothing is stored{when}, only from {held}"

    def only_owner(self) -> int | None:
        """The user whose samples alone the journals tell of, if that is so."""
        owners = [span.details.get("owner") for span in self.spans]
        is_one = owners and isinstance(owners[0], int) and owners.count(owners[0]) == len(owners)
        return owners[0] if is_one else None

    def why_empty(self) -> str:
        """Why a profile from which nothing was deselected has no samples."""
        accounting = self.accounting()
        filters = [
            f"--{name} {value}"
            for name, values in (self.spans[-1].details["filter"] if self.spans else {}).items()
            for value in values
        ]
        if self.spans and not self.spans[-1].details["events"]:
            return (
                "the daemon was only counting; see `opctl counters`, or start it with --event too"
            )
        if self.only_owner() is not None:
            return (
                "none of yours is stored; `opctl dump` stores the last seconds, and an "
                "administrator can tell whether the daemon's filter leaves your programs out"
            )
        missing = accounting["dropped"] + accounting["lost"]
        if filters and (accounting.get("filtered_image") or accounting.get("filtered_pid")):
            filtered = f"nothing that ran for a whole period passed the filter {' '.join(filters)}"
            return (
                f"{filtered}, unless it is among the {missing:,} dropped or lost"
                if missing
                else filtered
            )
        if missing:
            return "every sample was dropped or lost"
        if not any(span.end_ns > span.start_ns for span in self.spans):
            return "none has been written yet; `opctl dump` writes those taken so far"
        return "nothing ran for as long as one sampling period; raise --frequency, or run longer"
