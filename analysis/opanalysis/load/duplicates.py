"""Leaves out samples that were read already: of an archive, a copied session or an import."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from opanalysis.series import Series
from opcore.store.entries import (
    Import,
)
from opcore.store.journal import Journal, Span
from opcore.units import SECOND_NS

_Slices = dict[Hashable, set[tuple[int, int]]]


class Recording(NamedTuple):
    """What was read of one journal. Those of one `group` are known to hold different samples."""

    name: str
    group: Hashable
    spans: list[Span]
    is_import: bool
    fingerprint: str | None
    slices: _Slices

    @classmethod
    def of(cls, name: str, group: Hashable, journal: Journal, series: list[Series]) -> "Recording":
        slices: _Slices = defaultdict(set)
        for one in series:
            for label in (_same_series(one), _same_program(one)):
                slices[label].add((one.start_ns, one.start_ns + one.duration_ns))
        is_import = import_entry(journal) is not None
        return cls(name, group, journal.spans(), is_import, fingerprint_of(journal), slices)


class Remainder(NamedTuple):
    """The series that are new, the spans whose losses are counted, and who else saw an import."""

    series: list[Series]
    counted_spans: list[Span]
    observers: list[str]


def without_duplicates(
    recording: Recording, series: list[Series], earlier: Iterable[Recording]
) -> Remainder:
    """Return what a recording adds to the earlier ones. A series is kept or left out whole."""
    counted: list[Span] = []
    observers = []
    for other in earlier:
        if other.group == recording.group:
            continue
        pairs = [(a, b) for a in recording.spans for b in other.spans if _overlap(a, b)]
        if pairs and recording.fingerprint and recording.fingerprint == other.fingerprint:
            # Two imports of one file may differ in their names, and a little in their times.
            return Remainder([], recording.spans, [])
        if any(_is_copy(*pair) for pair in pairs):
            counted += other.spans
            series = [one for one in series if not _has(other, _same_series(one), one)]
        elif pairs and recording.is_import and not other.is_import:
            # perf and opctl each sampled the program, so their sum would be twice its time.
            fresh = [one for one in series if not _has(other, _same_program(one), one)]
            observers += [other.name] * (len(fresh) < len(series))
            series = fresh
    return Remainder(series, counted, observers)


def stores_with_copies(journals: Mapping[tuple[str, str], Journal]) -> set[str]:
    """Return the stores that share a span or an import with another. `journals` is by store."""
    holders: dict[Hashable, set[str]] = defaultdict(set)
    for (store, _), journal in journals.items():
        if fingerprint := fingerprint_of(journal):
            holders[fingerprint].add(store)
        for span in journal.spans():
            if boot := span.on.boot:
                holders[span.on.host, str(boot), origin_ns(span)].add(store)
    return {store for stores in holders.values() if len(stores) > 1 for store in stores}


def import_entry(journal: Journal) -> Import | None:
    """Return the entry that says when and from what a session was imported, if it was."""
    return next((entry for entry in journal.entries[:1] if isinstance(entry, Import)), None)


def fingerprint_of(journal: Journal) -> str | None:
    """Return what is equal for all imports of the same data."""
    entry = import_entry(journal)
    return entry.fingerprint if entry else None


def origin_ns(span: Span) -> int:
    """Return when a span began in the store that recorded it. An archive may hold its end alone."""
    origin = span.on.origin
    return origin if isinstance(origin, int) else span.start_ns


def _overlap(one: Span, other: Span) -> bool:
    # Compaction widens slices, so two excerpts of a span may share samples wherever they are cut.
    return one.on.host == other.on.host and (
        origin_ns(one) <= other.end_ns and origin_ns(other) <= one.end_ns
    )


def _is_copy(one: Span, other: Span) -> bool:
    """Return whether two overlapping spans are of one recorder. No two start in one nanosecond."""
    boot = one.on.boot
    if boot != other.on.boot:
        return False
    is_vague = _has_lost_origin(one) or _has_lost_origin(other)
    return origin_ns(one) == origin_ns(other) or (boot is not None and is_vague)


def _has_lost_origin(span: Span) -> bool:
    """Compaction joins spans of several rates, and an archive without `origin` may be clipped."""
    events = span.on.events
    is_joined = any(not (event.get("frequency") or event.get("period")) for event in events)
    return is_joined or origin_ns(span) % SECOND_NS == 0


def _has(recording: Recording, label: Hashable, series: Series) -> bool:
    slices = recording.slices.get(label, ())
    start_ns, end_ns = series.start_ns, series.start_ns + series.duration_ns
    return (start_ns, end_ns) in slices or any(a < end_ns and start_ns < b for a, b in slices)


def _same_series(series: Series) -> Hashable:
    return series.host, series.owner, series.image.path, series.image.build, series.key


def _same_program(series: Series) -> Hashable:
    return series.host, series.key.event, series.key.app
