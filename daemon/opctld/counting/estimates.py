"""Live totals from sampling: each is the sum of its samples' periods, and so an estimate."""

import os
from collections import defaultdict

from opcollect.drain.drain import Drain
from opcollect.procfs import DELETED
from opcore.metrics import metrics_of
from opcore.model.events import amount_of
from opctld.counting.interfaces import CgroupLookup
from opctld.counting.live_counter import Query, Row, Scales, subject_of, utc_of


def estimates(
    drain: Drain, query: Query, event_names: list[str], scales: Scales, lookup: CgroupLookup
) -> list[Row]:
    """Return the rows that the query selects, from the samples taken up to this moment."""
    drain.drain(is_final=False)
    needs_cgroup = query.cgroups is not None or query.jobs is not None
    if needs_cgroup:
        lookup.catch_up()
    totals = drain.samples.by_app if query.pids is None else drain.samples.by_process
    found = totals.read(query.native_spellings, query.pids)
    # A pid that has been reused stands for the last process that had it.
    latest = dict(sorted(total[3:5] for total in found)) if query.pids else {0: 0}

    sums: dict[tuple[bytes, int, str], dict[str, list[int]]] = defaultdict(dict)
    for app, owner, numbers, pid, started_at, event, samples, events, first_at in found:
        cgroup, job = lookup.of_sample(*numbers) if needs_cgroup else (None, None)
        if (
            started_at == latest[pid]
            and (query.owner is None or owner == query.owner)
            and (not needs_cgroup or (query.covers_cgroup(cgroup) and query.covers_job(job)))
        ):
            by_event = sums[app.removesuffix(DELETED), pid, job if job and query.jobs else ""]
            total = by_event.setdefault(event_names[event], [0, 0, first_at])
            total[:] = total[0] + samples, total[1] + events, min(total[2], first_at)

    rows: list[Row] = []
    for (app, pid, job), by_event in sums.items():
        metrics = {}
        if len(by_event) > 1:
            metrics = metrics_of({name: total[1] for name, total in by_event.items()})
        for name, (samples, events, first_at) in by_event.items():
            row = {
                **subject_of(os.fsdecode(app), pid, job),
                "event": name,
                **amount_of(events, scales.get(name)),
                "exact": False,
                "source": "sampling",
                "since": utc_of(first_at),
                "samples": samples,
                "metrics": metrics.get(name, {}),
            }
            rows.append(row)
    return sorted(rows, key=lambda row: (row["event"], -row["value"]))
