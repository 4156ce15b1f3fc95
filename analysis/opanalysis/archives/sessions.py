"""Writes selected samples as a session of their own, which reveals nothing about the rest."""

import bisect
from collections import Counter, defaultdict

from opanalysis.load.accounting import unexpired_samples
from opanalysis.load.duplicates import origin_ns
from opanalysis.load.interruptions import was_cut_short
from opanalysis.series import Series
from opcore.model.images import Image
from opcore.store.builder import SessionBuilder
from opcore.store.entries import Close, Entry, Flush, Off, On, Unsampled
from opcore.store.job_record import ACCOUNT, JobRecord
from opcore.store.journal import Journal, Span

# The other fields of `on` are left out: its filter names programs that may not have been selected.
_ON_FIELDS = (
    "host",
    "boot",
    "kernel",
    "machine",
    "separate",
    "dependents",
    "owner",
    "rank",
    "excerpt",
)


def write_session(
    folder: str, series: list[Series], source: Journal, records: list[JobRecord]
) -> None:
    """Write series and records into a new session. `source` is the journal that they came with."""
    by_file: dict[tuple[int | None, Image], list[Series]] = defaultdict(list)
    for one in series:
        by_file[one.owner, one.image].append(one)
    builder = SessionBuilder(folder)
    for (owner, image), listed in by_file.items():
        for one in listed:
            when = one.start_ns, one.duration_ns
            builder.add(owner, image, *when, one.key, one.histogram, one.names)
        builder.flush()  # The builder copies the counts, so it gets one file's at a time.
    for record in records:  # An archive is passed on, so it tells nothing of the owner's account.
        builder.add_job(record.replace(**dict.fromkeys(ACCOUNT)))
    builder.finish(_entries(series, source) if series else _entries_of_sleep(records, source))


def _entries_of_sleep(records: list[JobRecord], source: Journal) -> list[Entry]:
    """Return one span for jobs that have no samples."""
    start_ns, end_ns = min(one.start_ns for one in records), max(one.end_ns for one in records)
    spans = [span for span in source.spans() if span.start_ns <= end_ns]
    on = _on(spans[-1], set()) if spans else On(host=records[0].host, events=[])
    return [on.replace(time_ns=start_ns, excerpt=True), Off(time_ns=end_ns), Close(time_ns=end_ns)]


def _entries(series: list[Series], source: Journal) -> list[Entry]:
    """Return journal entries for the spans of the samples, with a flush for each time slice."""
    stored: Counter[tuple[int, int]] = Counter()
    for one in series:
        stored[one.start_ns + one.duration_ns, one.start_ns] += one.histogram.samples
    first_ns, last_ns = min(start_ns for _, start_ns in stored), max(stored)[0]
    spans = source.spans()
    starts = [span.start_ns for span in spans]

    flushes: list[Flush] = []
    flushes_by_span: dict[int, list[Entry]] = defaultdict(list)
    for (end_ns, start_ns), samples in sorted(stored.items()):
        index = max(bisect.bisect_left(starts, end_ns) - 1, 0)
        time_ns = max(min(end_ns, spans[index].end_ns), start_ns + 1) if spans else end_ns
        flushes.append(Flush(time_ns=time_ns, counters={"stored": samples}))
        flushes_by_span[index].append(flushes[-1])
        while index > 0 and spans[index - 1].end_ns > start_ns:
            index -= 1
            flushes_by_span.setdefault(index, [])
    _add_losses(flushes, source, first_ns, last_ns)
    if not spans:
        return [*flushes, Close(time_ns=last_ns)]

    events = {one.key.event for one in series}
    # In an excerpt, the losses that are carried over are not of these samples alone.
    is_excerpt = stored.total() != unexpired_samples(source)
    entries: list[Entry] = []
    for index, its_flushes in sorted(flushes_by_span.items()):
        span = spans[index]
        on = _on(span, events)
        on.time_ns, on.excerpt = max(span.start_ns, first_ns), is_excerpt or on.excerpt
        cause = "paused" if span.ending == "paused" and span.end_ns < last_ns else None
        if was_cut_short(series[0].store, span):
            cause = "killed"
        entries += [on, *its_flushes, Off(time_ns=min(span.end_ns, last_ns), cause=cause)]
    entries += [entry for entry in source.entries if isinstance(entry, Unsampled)]
    return [*entries, Close(time_ns=last_ns)]


def _on(span: Span, events: set[str]) -> On:
    return On(
        events=[event for event in span.on.events if event["name"] in events],
        origin=origin_ns(span),
        **{name: getattr(span.on, name) for name in _ON_FIELDS},
    )


def _add_losses(flushes: list[Flush], source: Journal, first_ns: int, last_ns: int) -> None:
    """Add the counts of samples that were filtered, dropped or lost during this time range."""
    times = [flush.time_ns for flush in flushes]
    for entry in source.entries:
        if isinstance(entry, Flush) and entry.time_ns > first_ns:
            flush = flushes[min(bisect.bisect_left(times, entry.time_ns), len(times) - 1)]
            for name, count in (entry.counters | {"stored": 0}).items():
                flush.counters[name] = flush.counters.get(name, 0) + count
        if isinstance(entry, Flush | On) and entry.time_ns >= last_ns:
            break
