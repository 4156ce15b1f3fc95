"""Narrows a journal's counters, which cover all that was sampled, to the selected samples."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from opanalysis.load.selection import Selection
from opanalysis.series import Series
from opcore.model.images import UNKNOWN_IMAGE
from opcore.model.stacks import TRUNCATED
from opcore.store.entries import Entry, Flush
from opcore.store.journal import Journal, Span


class CounterTotals(NamedTuple):
    """A journal's counters, summed over a time range.

    `is_wider` says that they also count samples outside the selection. `names` has the counters
    that were not zero before they were narrowed to the selection.
    """

    since_ns: int | None
    until_ns: int | None
    counters: Counter[str]
    is_wider: bool
    names: set[str]


def sum_counters(
    journal: Journal,
    selection: Selection,
    read: list[Series],
    selected: list[Series],
    counted_spans: Sequence[Span] = (),
    *,
    is_indexed: bool = False,
) -> CounterTotals:
    """Sum one journal's counters over the time of the selected samples.

    `read` has all its series of the requested time, unless it `is_indexed` and so has only the
    files of some jobs. Losses within `counted_spans` are left out, since they were already counted
    from a copy of this journal.
    """
    since_ns, until_ns = _window(selection, read, selected)
    asked = journal.accounting(selection.since_ns, selection.until_ns)
    is_as_asked = (since_ns, until_ns) == (selection.since_ns, selection.until_ns)
    counters = asked.copy() if is_as_asked else journal.accounting(since_ns, until_ns)
    # A flush may have samples of the slices on either side, and then so have its counters.
    is_wider = _total(selected) != counters["stored"] - counters["expired"]
    is_wider |= any(span.on.excerpt for span in journal.spans())
    if counted_spans:
        entries = [entry for entry in journal.entries if not _is_counted(entry, counted_spans)]
        counters = Journal(entries).accounting(since_ns, until_ns)
    if counted_spans or since_ns is not None or until_ns is not None:
        journaled, counters["expired"] = counters["stored"] - counters["expired"], 0
        if asked["expired"] and not counted_spans:
            absent = max(asked["stored"] - _total(read), 0)
            counters["expired"] = min(_expired(journal, selection, selected), absent)
        held = _total([s for s in read if overlaps(s.start_ns, _end_ns(s), since_ns, until_ns)])
        counters["stored"] = counters["expired"] + max(held, journaled * is_indexed)
        is_wider |= counters["expired"] > 0
    _limit_unknown(counters, selected)
    truncations = [name for name in counters if name.startswith("truncated_")]
    if truncations and is_wider and not any(map(_has_truncated_stack, selected)):
        counters = Counter({name: n for name, n in counters.items() if name not in truncations})
    return CounterTotals(since_ns, until_ns, +counters, is_wider, set(+asked))


def unexpired_samples(journal: Journal) -> int:
    """Return how many samples a session holds, according to its journal."""
    accounting = journal.accounting()
    return accounting["stored"] - accounting["expired"]


def overlaps(start_ns: int, end_ns: int, since_ns: int | None, until_ns: int | None) -> bool:
    """Return whether a time range overlaps a requested one, whose ends may be open."""
    return (since_ns is None or since_ns < end_ns) and (until_ns is None or start_ns < until_ns)


def _window(
    selection: Selection, read: list[Series], selected: list[Series]
) -> tuple[int | None, int | None]:
    """Return the time range to sum over. Slices are read whole, so their counters must be too."""
    since_ns, until_ns = selection.since_ns, selection.until_ns
    if not selected:
        return since_ns, until_ns
    first_ns, last_ns = min(one.start_ns for one in selected), max(map(_end_ns, selected))
    if selection.picks_samples or len(selected) < len(read):
        return first_ns, last_ns
    return (
        None if since_ns is None else min(since_ns, first_ns),
        None if until_ns is None else max(until_ns, last_ns),
    )


def _expired(journal: Journal, selection: Selection, selected: list[Series]) -> int:
    """Return the most that expiry can have taken from the selection."""
    since_ns = selection.since_ns
    owners = selection.owners
    if selected and "job" in selection.values:
        owners = {one.owner for one in selected}
        # A job that began a slice after the last expired one is whole.
        since_ns = min(one.start_ns - one.duration_ns for one in selected)
    tombstones = [
        tombstone
        for owner, listed in journal.tombstones().items()
        for tombstone in listed
        if (not owners or owner in owners) and (since_ns is None or since_ns < tombstone.before_ns)
    ]
    return sum(tombstone.samples for tombstone in tombstones)


def _limit_unknown(counters: Counter[str], selected: list[Series]) -> None:
    """Limit the `unknown_*` counters to the unknown samples that are in the selection."""
    if counters["unknown_file_gone"]:
        gone = [one for one in selected if one.image.kind.is_file and not one.image.build]
        counters["unknown_file_gone"] = min(counters["unknown_file_gone"], _total(gone))
    unmapped, stale = counters["unknown_no_mapping"], counters["unknown_records_lost"]
    if not (unmapped or stale):
        return
    found = _total([one for one in selected if one.image.path == UNKNOWN_IMAGE])
    if found < unmapped + stale:
        # A sample does not record its cause. With both, "no mapping" is true of either.
        counters["unknown_no_mapping"] = found if unmapped else 0
        counters["unknown_records_lost"] = 0 if unmapped else found


def _has_truncated_stack(series: Series) -> bool:
    stacks = series.histogram.stack_tree
    if series.histogram.shared and stacks and TRUNCATED in stacks.samples_by_root():
        stacks = series.histogram.stacks
    return bool(stacks and stacks.samples_by_root().get(TRUNCATED))


def _is_counted(entry: Entry, spans: Sequence[Span]) -> bool:
    return isinstance(entry, Flush) and any(s.start_ns < entry.time_ns <= s.end_ns for s in spans)


def _total(series: list[Series]) -> int:
    return sum(one.histogram.samples for one in series)


def _end_ns(series: Series) -> int:
    return series.start_ns + max(series.duration_ns, 1)
