"""List the stored sessions. Needs no daemon."""

import argparse

from opanalysis.load.inventory import list_sessions
from opanalysis.render.columns import align
from opanalysis.times import format_local, format_utc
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
            }
            for store, session in sessions
        ]
        print_json({"sessions": rows})
        return
    table = [["session", "samples", "bytes", "from", "to", "events", "store"]]
    for store, session in sessions:
        span = map(format_local, session.span) if session.span else ("", "")
        counts = f"{session.samples:,}", f"{session.size:,}"
        table.append([session.name, *counts, *span, ",".join(session.events), store])
    print(*align(table, right={1, 2}), sep="\n")
