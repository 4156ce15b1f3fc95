"""Lists the job records of a store without reading its samples or its journals."""

import os
from functools import partial

from opanalysis.load.job_records import is_selected, read_records
from opanalysis.load.planning import plan_history
from opanalysis.load.selection import Selection
from opanalysis.load.snapshot import Snapshot, read_snapshot
from opanalysis.load.sources import Source
from opanalysis.progress import steps
from opcore.errors import StoreError
from opcore.store import layout
from opcore.store.job_record import JobRecord

_MAX_WORKERS, _SOURCES_A_WORKER = 8, 16


class Inventory:
    """The selected records of one source, and the sessions that hold them.

    If it `is_complete`, no other job has samples there. Reading the samples reports any damage.
    """

    def __init__(self, source: Source, sessions: list[str], selection: Selection) -> None:
        self.source = source
        self.records: list[JobRecord] = []
        self.sessions: list[str] = []
        self.is_complete = not (source.is_archive or source.failure)
        for directory in [] if source.failure else source.directories():
            try:
                found = read_snapshot(directory, partial(_read, sessions, selection))
            except StoreError:
                self.is_complete = False
                continue
            for name, records, is_complete in found:
                self.records += records
                self.sessions += [name] if records and name not in self.sessions else []
                self.is_complete &= is_complete

    @property
    def cluster(self) -> str | None:
        return next((record.cluster for record in self.records if record.cluster), None)


def take_inventories(
    sources: list[Source], sessions: list[str], selection: Selection
) -> list[Inventory]:
    """Return each source's. Many are read side by side, which also hides a network's latency."""
    take = partial(Inventory, sessions=sessions, selection=selection)
    workers = min(len(os.sched_getaffinity(0)), _MAX_WORKERS, len(sources) // _SOURCES_A_WORKER)
    if workers < 2 or not all(source.is_shared for source in sources):
        return list(map(take, steps(sources, "Reading job records")))
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(workers, get_context("fork")) as pool:
        taken = pool.map(take, sources, chunksize=_SOURCES_A_WORKER // 2)
        inventories = [next(taken) for _ in steps(sources, "Reading job records")]
    for inventory, source in zip(inventories, sources, strict=True):
        inventory.source = source  # In place of the copy that the worker had.
    return inventories


def _read(
    sessions: list[str], selection: Selection, snapshot: Snapshot
) -> list[tuple[str, list[JobRecord], bool]]:
    found = []
    for name in sessions or plan_history(snapshot, selection.since_ns, selection.until_ns).sessions:
        with snapshot.open(name) as session:
            for _, part in layout.session_parts(session):
                answer = read_records(part, selection, is_saved=name != layout.CURRENT)
                records = [one for one in answer.records if is_selected(one, selection)]
                is_measured = all(record.is_measured for record in answer.records)
                found.append((name, records, answer.is_complete and is_measured))
    return found
