"""Store a perf.data file, an OProfile session directory or an oparchive tree as a session.

Like a recording, it becomes the session 'current' of ./opctl_data, which the reading commands
then prefer, and an earlier 'current' becomes 'previous'. In a directory that a daemon or a
recording is using, it becomes a session that is named after PATH. So it does where 'current' is
another host's.

You must own the store. The input is converted in $TMPDIR, and the session appears whole or not at
all. Data that the store already holds is refused, whatever the file is called.
"""

import argparse
import os
import shlex

from opanalysis.imports.conversion import Options
from opanalysis.imports.importer import import_into
from opcore.locations import RECORD_DIR, session_directory
from opcore.store.layout import CURRENT
from opctl.arguments.control import add_json
from opctl.output import confirm, print_json, print_notes, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help="what to import; - reads perf.data from a pipe"
    )
    parser.add_argument(
        "--session-dir",
        metavar="DIR",
        help=f"where to store it (default: $OPCTL_SESSION_DIR, or ./{RECORD_DIR})",
    )
    parser.add_argument("--session", metavar="NAME", help="store it as this new session")
    parser.add_argument(
        "--force",
        action="store_true",
        help="even if it was imported before; a question about a time counts only the latest",
    )
    parser.add_argument(
        "--root",
        metavar="DIR",
        help="a copy of the profiled machine's /, with its binaries, perf maps and jitdumps",
    )
    parser.add_argument(
        "--separate",
        metavar="WHAT",
        help="perf.data: keep apart each process, thread or cpu; "
        "cpu needs perf record --sample-cpu",
    )
    parser.add_argument(
        "--from-session", metavar="NAME", help="OProfile: which of its sessions (default: current)"
    )
    parser.add_argument(
        "--no-limits", action="store_true", help="perf.data: read it however far it expands"
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    session_dir = session_directory(arguments.session_dir, default=RECORD_DIR)
    root = arguments.root and os.path.abspath(arguments.root)
    options = Options(root, arguments.from_session, arguments.separate, not arguments.no_limits)
    converted, published = import_into(
        session_dir, arguments.path, options, session=arguments.session, is_forced=arguments.force
    )
    for warning in converted.warnings:
        warn(warning)
    if arguments.json:
        facts = {"kind": converted.kind, "session_dir": session_dir, "session": published.session}
        print_json(facts | {"samples": published.samples, "warnings": converted.warnings})
        return
    words = ["opctl", "report"]
    words += ["--session-dir", session_dir] if arguments.session_dir else []
    words += ["--session", published.session] if published.session != CURRENT else []
    done = f"Imported {published.samples:,} samples. Read them with: {shlex.join(words)}"
    if arguments.session is None and published.session != CURRENT:
        print_notes([f"opctl: another opctl is using {session_dir}. {done}"])
    else:
        confirm(done)
    if published.has_moved_current:
        confirm("The earlier session 'current' is now 'previous'.")
