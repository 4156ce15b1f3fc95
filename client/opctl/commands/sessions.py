"""List the stored sessions. Needs no daemon."""

import argparse

from opanalysis.load.inventory import list_sessions
from opanalysis.load.job_records import elapsed_seconds, outcome
from opanalysis.render.columns import align
from opanalysis.render.quantities import format_command, format_elapsed, format_exit
from opanalysis.times import format_local, format_utc
from opcore.store.job_record import JobRecord
from opctl.arguments.control import add_json
from opctl.arguments.reading import add_source, each_store, stores_from
from opctl.output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    stores = stores_from(arguments)
    found = each_store(stores, lambda store: list_sessions(store.path))
    sessions = [(store.name, session) for store, listed in found for session in listed]
    if arguments.json:
        rows = [
            {
                "name": session.name,
                "samples": session.samples,
                "bytes": session.size,
                "events": session.events,
                "start": format_utc(session.span[0]) if session.span else None,
                "end": format_utc(session.span[1]) if session.span else None,
                "store": store,
                "elapsed_seconds": elapsed_seconds(session.recordings),
                **outcome(session.recordings),
            }
            for store, session in sessions
        ]
        print_json({"sessions": rows})
        return
    has_runs = any(session.recordings for _, session in sessions)
    titles = ["session", "samples", "bytes", "from", "to", "events", "store"]
    table = [[*titles, *["elapsed", "exit", "command"] * has_runs]]
    for store, session in sessions:
        span = map(format_local, session.span) if session.span else ("", "")
        counts = f"{session.samples:,}", f"{session.size:,}"
        cells = [session.name, *counts, *span, ",".join(session.events), store]
        table.append([*cells, *_run_cells(session.recordings) * has_runs])
    print(*align(table, right={1, 2, 7, 8}), sep="\n")


def _run_cells(recordings: list[JobRecord]) -> list[str]:
    seconds, ending = elapsed_seconds(recordings), outcome(recordings)
    status = ending["exit_status"]
    return [
        "" if seconds is None else format_elapsed(seconds),
        "" if status is None else format_exit(status),
        format_command(ending["command"] or []),
    ]
