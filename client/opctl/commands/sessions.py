"""List the stored sessions. Needs no daemon."""

import argparse

from opanalysis.inventory import list_sessions
from opanalysis.render.columns import align
from opanalysis.times import format_local, format_utc
from opctl.arguments.control import add_json
from opctl.arguments.reading import add_source, single_source
from opctl.output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    source = single_source(arguments)
    sessions = list_sessions(source.path)
    if arguments.json:
        rows = [
            {
                "name": session.name,
                "samples": session.samples,
                "bytes": session.size,
                "events": session.events,
                "start": format_utc(session.span[0]) if session.span else None,
                "end": format_utc(session.span[1]) if session.span else None,
            }
            for session in sessions
        ]
        print_json({"sessions": rows})
        return
    table = [["session", "samples", "bytes", "from", "to", "events"]]
    for session in sessions:
        span = map(format_local, session.span) if session.span else ("", "")
        counts = f"{session.samples:,}", f"{session.size:,}"
        table.append([session.name, *counts, *span, ",".join(session.events)])
    print(*align(table, right={1, 2}), sep="\n")
