"""What the journals say about a profile: its events, its time range, and its missing samples."""

import sys
from collections import Counter
from itertools import zip_longest
from typing import Any, NamedTuple

from opanalysis.hosts import Hosts, in_order
from opanalysis.load.accounting import CounterTotals, overlaps
from opanalysis.load.job_records import distinct
from opanalysis.load.snapshot import Identity
from opanalysis.load.sources import Source
from opanalysis.times import format_local
from opcore.model.images import Image
from opcore.store.extent import Extent
from opcore.store.job_record import JobRecord
from opcore.store.journal import Journal, Span
from opcore.store.layout import CURRENT


class Pause(NamedTuple):
    """A time range in which sampling was paused. `is_live` says that it is of `current`."""

    start_ns: int
    end_ns: int | None
    host: str | None
    is_live: bool


class Coverage:
    """The stores, hosts, times and counters that a profile covers.

    `sources` is held so that an unpacked archive stays on disk for as long as its profile lives.
    `stores` has the sessions that contribute, by the user's name for their store, and `snapshots`
    all sessions of each directory. `journals` is by store and session. `images` gives the store of
    each image, selected or not.

    `spans`, `pauses` and `counters` are of the selected time, and `extents` of any time. `is_wider`
    says that the counters also count samples outside the selection.

    `read_hosts` were sampling and `missing_hosts` were not. `hosts` are those of the selection.
    `members` has the event, host and rank of everything that ran a selected program.

    `records` has the job records that the selection covers whole, by store and session, and
    `partial_records` those of which it covers a part. They are read only where jobs are told apart.
    """

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self.stores: dict[str, list[str]] = {}
        self.snapshots: dict[str, dict[str, Identity]] = {}
        self.images: dict[Image, str] = {}
        self.journals: dict[tuple[str, str], Journal] = {}
        self.spans: list[Span] = []
        self.extents: list[Extent] = []
        self.pauses: list[Pause] = []
        self.counters: Counter[str] = Counter()
        self.counter_names: set[str] = set()
        self.is_wider = False
        self.hosts: set[str] = set()
        self.read_hosts: set[str] = set()
        self.missing_hosts: set[str] = set()
        self.members: set[tuple[str, str | None, int | None]] = set()
        self.records: dict[tuple[str, str], list[JobRecord]] = {}
        self.partial_records: list[JobRecord] = []

    def add(
        self, store: str, name: str, journal: Journal, totals: CounterTotals, hosts: Hosts
    ) -> None:
        """Add a session's journal, with its spans and pauses within the time range of `totals`."""
        self.journals[store, name] = journal
        window = totals.since_ns, totals.until_ns
        spans = [span for span in journal.spans() if not hosts or span.on.host in hosts]
        # Where no span has the samples' time, the clock was wrong or the journal is damaged.
        self.spans += [s for s in spans if overlaps(s.start_ns, s.end_ns, *window)] or spans
        host_at = {span.end_ns: span.on.host for span in spans}
        self.pauses += [
            Pause(start_ns, end_ns, host_at.get(start_ns), name.partition("/")[0] == CURRENT)
            for start_ns, end_ns in journal.pauses()
            if overlaps(start_ns, end_ns or sys.maxsize, *window)
        ]
        self.counters += totals.counters
        self.counter_names |= totals.names
        self.is_wider |= totals.is_wider

    def note_session(self, store: str, name: str) -> None:
        if name not in (names := self.stores.setdefault(store, [])):
            names.append(name)

    def forget_flushes(self, store: str, name: str) -> None:
        """Drop a journal's flush entries, to save memory.

        They are most of a journal, and once they are summed only an archive needs them.
        """
        entries = self.journals[store, name].entries
        # The last of several flushes in a row stays, since it may mark the end of a span.
        following = [entry.kind for entry in entries[1:]]
        entries[:] = [
            entry
            for entry, kind in zip_longest(entries, following)
            if not entry.kind == kind == "flush"
        ]

    def absorb(self, other: "Coverage") -> None:
        for image, store in other.images.items():
            self.images.setdefault(image, store)
        for store, names in other.stores.items():
            self.stores[store] = list(dict.fromkeys([*self.stores.get(store, ()), *names]))
        self.snapshots |= other.snapshots
        self.journals |= other.journals
        self.records |= other.records
        self.partial_records += other.partial_records
        self.spans += other.spans
        self.extents += other.extents
        self.pauses += other.pauses
        self.counters += other.counters
        self.counter_names |= other.counter_names
        self.is_wider |= other.is_wider

    def records_of(self, job: str | None) -> list[JobRecord]:
        """Return the runs of a job on each host, or with None those of recordings."""
        records = (record for listed in self.records.values() for record in listed)
        return distinct(one for one in records if one.job == job)

    def describe_stores(self) -> list[dict[str, Any]]:
        """Return each store or archive that the profile is of, with its sessions."""
        stores = self.stores or {source.name: [] for source in self.sources}
        return [{"path": path, "sessions": stores[path]} for path in in_order(stores)]

    def known_pauses(self) -> list[tuple[int, int | None]]:
        """Return each pause once. One that a `save` interrupted ends at its host's next span."""
        ends: dict[int, int | None] = {}
        for start_ns, end_ns, host, is_live in self.pauses:
            if end_ns is None and not is_live:
                starts = (span.start_ns for span in self.spans if span.on.host == host)
                end_ns = min((start for start in starts if start > start_ns), default=None)
            if end_ns is not None or is_live:
                ends.setdefault(start_ns, end_ns)
        return sorted(ends.items())

    def events(self, spans: list[Span] | None = None) -> dict[str, dict[str, Any]]:
        """Return each event's description. One that was sampled at several rates gets no rate."""
        events: dict[str, dict[str, Any]] = {}
        for span in self.spans if spans is None else spans:
            for event in span.on.plain_events():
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
        """Return the totals, then each reason's counter, which is 0 if none of it is selected."""
        totals = {
            outcome: sum(n for name, n in self.counters.items() if name.startswith(f"{outcome}_"))
            for outcome in ("filtered", "dropped")
        }
        zeros = dict.fromkeys(sorted(self.counter_names), 0)
        return {"stored": 0, **totals, "lost": 0, **zeros, **self.counters}

    def why_none_between(self, since_ns: int | None, until_ns: int | None) -> str | None:
        """Return why no slice overlaps the time range, if the journals can tell."""
        ends = (("from", since_ns), ("until", until_ns))
        when = "".join(f" {word} {format_local(ns)}" for word, ns in ends if ns is not None)
        journals = self.journals.values()
        tombstones = [
            tombstone
            for journal in journals
            for listed in journal.tombstones().values()
            for tombstone in listed
        ]
        if any(since_ns is None or since_ns < tombstone.before_ns for tombstone in tombstones):
            return f"any that were taken{when} have expired under --retention or --max-disk"
        spans = [(span.start_ns, span.end_ns) for journal in journals for span in journal.spans()]
        spans += [(extent.start_ns, extent.end_ns) for extent in self.extents]
        if not (when and spans) or any(overlaps(a, b + 1, since_ns, until_ns) for a, b in spans):
            return None
        first_ns, last_ns = min(start for start, _ in spans), max(end for _, end in spans)
        if (since_ns is None or since_ns < last_ns) and (until_ns is None or until_ns > first_ns):
            return f"sampling was off{when}"
        held = f"{format_local(first_ns)} to {format_local(last_ns)}"
        return f"nothing is stored{when}, only from {held}"

    def only_owner(self) -> int | None:
        """Return the uid to which all the journals are restricted, if there is one."""
        owners = [span.on.owner for span in self.spans]
        is_one = owners and isinstance(owners[0], int) and owners.count(owners[0]) == len(owners)
        return owners[0] if is_one else None

    def why_empty(self) -> str:
        """Return why the sessions hold no samples at all."""
        accounting = self.accounting()
        filters = [
            f"--{name} {value}"
            for name, values in (self.spans[-1].on.filter if self.spans else {}).items()
            for value in values
        ]
        if self.spans and not self.spans[-1].on.events:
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
