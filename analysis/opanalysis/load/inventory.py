"""Lists the sessions of a session directory, from their journals alone."""

import contextlib
from typing import NamedTuple

from opanalysis.load.accounting import unexpired_samples
from opanalysis.load.snapshot import Snapshot, read_snapshot
from opcore.errors import StoreError
from opcore.store import layout
from opcore.store.folder import Folder
from opcore.store.job_files import JobReader
from opcore.store.job_record import JobRecord


class SessionInfo(NamedTuple):
    """A session's totals. `size` is in bytes, and `span` is when sampling began and ended.

    `recordings` has the record of each command that was recorded into it.
    """

    name: str
    samples: int
    size: int
    events: list[str]
    span: tuple[int, int] | None
    recordings: list[JobRecord]


def list_sessions(session_dir: str) -> list[SessionInfo]:
    """Sum each session over its parts and hosts. No samples are decoded, so this is quick."""
    by_name: dict[str, list[SessionInfo]] = {}
    for directory in (session_dir, *layout.host_directories(session_dir)):
        for part in read_snapshot(directory, _list_parts):
            by_name.setdefault(part.name, []).append(part)
    return [_sum_parts(by_name[name]) for name in sorted(by_name)]


def _sum_parts(parts: list[SessionInfo]) -> SessionInfo:
    times = [time_ns for part in parts for time_ns in part.span or ()]
    return SessionInfo(
        parts[0].name,
        sum(part.samples for part in parts),
        sum(part.size for part in parts),
        list(dict.fromkeys(event for part in parts for event in part.events)),
        (min(times), max(times)) if times else None,
        [record for part in parts for record in part.recordings],
    )


def _list_parts(snapshot: Snapshot) -> list[SessionInfo]:
    parts = []
    for name in snapshot.sessions:
        with snapshot.open(name) as session:
            parts += [_describe_part(name, part) for _, part in layout.session_parts(session)]
    return parts


def _describe_part(name: str, part: Folder) -> SessionInfo:
    journal = layout.read_journal(part)
    sizes = (folder.size_of(file) for _, folder, file in layout.sample_files(part))
    spans = journal.spans()
    events = [event["name"] for span in spans for event in span.on.events]
    span = (spans[0].start_ns, spans[-1].end_ns) if spans else None
    size = journal.length + sum(sizes)
    return SessionInfo(name, unexpired_samples(journal), size, events, span, _recordings(part))


def _recordings(part: Folder) -> list[JobRecord]:
    with contextlib.suppress(StoreError):  # `opctl verify` reports that.
        return JobReader(part).find(None)
    return []
