"""Control the profiler with OProfile's options.

Give settings, or one action, or both. Settings are remembered in ~/.oprofile/daemonrc, and apply
from the next --start. The daemon and the samples are those of opctl.

The session directory is the first of --session-dir, $OPCTL_SESSION_DIR, that of the daemon that
opcontrol last started if it still runs, the remembered one, and /var/lib/opctl. /var/lib/oprofile
in a daemonrc that OProfile wrote does not count as remembered.
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from opcore.errors import DaemonUnavailable, OpctlError, UsageError
from opcore.locations import DEFAULT_SESSION_DIR, session_directory
from opcore.text import describe_error, describe_event, printable
from opctl.cli import Parser
from opctl.client import Client
from opctl.streams import tell
from oprofile import choices, engine, ophelp
from oprofile.daemonrc import Daemonrc
from oprofile.shared import add_ignored, make_parser, note, run_program

_PROGRAM = "opcontrol"
_STARTS = "start", "start-daemon"
_ACTIONS = {
    ("-s", "--start"): "start the daemon if needed, and sample",
    ("--start-daemon",): "start the daemon, and leave sampling off",
    ("-d", "--dump"): "write the samples taken so far to disk",
    ("-t", "--stop"): "stop sampling, and dump; the daemon stays",
    ("-h", "--shutdown"): "stop sampling, dump, and end the daemon",
    ("--deinit",): "the same as --shutdown",
    ("--reset",): "empty the session 'current'",
    ("-l", "--list-events"): "list the events, as ophelp does",
}
_NO_DAEMON = "Daemon not running"

Status = dict[str, Any]


def main() -> int:
    return run_program(_PROGRAM, lambda: _run(sys.argv[1:]))


def _parser() -> Parser:
    parser = make_parser(_PROGRAM, __doc__)
    parser.usage = "%(prog)s [SETTINGS] [ACTION] [--status]"
    add = parser.add_argument_group("actions").add_argument
    for flags, help in _ACTIONS.items():
        add(*flags, dest="actions", action="append_const", const=flags[-1][2:], help=help)
    add("--save", metavar="NAME", help="rename the session 'current', and go on in a new one")
    add("--status", action="store_true", help="show the daemon's state, and the settings")
    add("--setup", action="store_true", help="may stand before settings")
    choices.add_arguments(parser)
    parser.add_argument(
        "-V",
        "--verbose",
        nargs="?",
        const="",
        metavar="LIST",
        help="with --start or --start-daemon: have the daemon log more; LIST is ignored",
    )
    add_ignored(parser, "--init", why="there is no kernel driver to load")
    add_ignored(parser, "--kernel-range", metavar="LO,HI", why="the kernel tells its own range")
    for flag in ("--buffer-size", "--buffer-watershed", "--cpu-buffer-size", "--note-table-size"):
        add_ignored(parser, flag, metavar="N", why="the buffers are sized from the sampling rate")
    for flag in ("--xen", "--active-domains", "--s390hwsampbufsize"):
        why = "that back end is gone; for KVM guests, see opctl report --guest-kallsyms"
        add_ignored(parser, flag, metavar="VALUE", why=why)
    return parser


def _run(words: list[str]) -> None:
    parser = _parser()
    if not words:
        tell(parser.format_help().rstrip())
        return
    arguments = parser.parse_args(words)
    action = _action_of(arguments)
    if arguments.setup and len(words) == 1:
        raise UsageError("--setup has no settings after it", hint="see `opcontrol --help`")
    if arguments.status and action is None and not choices.is_given(arguments):
        try:
            _carry_out(None, arguments)
        except OpctlError as error:  # Scripts count on the status 0, whatever the state.
            tell(describe_error(_PROGRAM, error))
    else:
        _carry_out(action, arguments)


def _action_of(arguments: argparse.Namespace) -> str | None:
    actions = list(dict.fromkeys(arguments.actions or ())) + ["save"] * (arguments.save is not None)
    if actions[1:]:
        raise UsageError(
            f"--{actions[0]} and --{actions[1]} exclude each other", hint="give one in each call"
        )
    action = actions[0] if actions else None
    if arguments.verbose is not None and action not in _STARTS:
        raise UsageError("--verbose is not remembered", hint="give it beside --start")
    if arguments.verbose:
        note(_PROGRAM, "the list after --verbose is ignored: the log has one level of detail")
    return action


def _carry_out(action: str | None, arguments: argparse.Namespace) -> None:
    settings = Daemonrc.load()
    given = arguments.session_dir
    directory_wanted = None if given is None else session_directory(given)
    is_setup = action is None and not arguments.status
    choices.apply(arguments, settings)
    # Beside another action, it only says which daemon is meant.
    if directory_wanted and (is_setup or action in _STARTS):
        settings.set_session_dir(directory_wanted)
    if directory_wanted or os.environ.get("OPCTL_SESSION_DIR"):
        directory = session_directory(given)
    else:
        directory = settings.live_session_dir() or DEFAULT_SESSION_DIR

    with Client(directory, timeout=engine.TIMEOUT_SECONDS) as client:
        if action in _STARTS:
            _start(client, settings, arguments, idle=action == "start-daemon")
        else:
            if arguments.event:
                engine.check_events(settings.events() or [])
            settings.save()
            if choices.is_given(arguments) and _status_of(client):
                note(_PROGRAM, "the daemon takes the new settings at the next --start")
            if action == "save":
                _save(client, arguments.save)
            elif action:
                _PLAIN_ACTIONS[action](client)
        if arguments.status:
            for line in _status_lines(client, settings):
                print(printable(line))


def _status_of(client: Client) -> Status | None:
    """Return the daemon's status, or None if there is no daemon."""
    try:
        with Client(client.session_dir) as with_short_timeout:
            return with_short_timeout.status()
    except DaemonUnavailable:
        return None


def _start(
    client: Client, settings: Daemonrc, arguments: argparse.Namespace, *, idle: bool
) -> None:
    directory = client.session_dir
    for place in settings.skipped():
        note(_PROGRAM, f"{place} is skipped: it is not KEY=value")
    engine.refuse_old_samples(directory, "first run opcontrol --save=NAME, or opcontrol --reset")
    was_up = _status_of(client) is not None
    options = choices.options_for(settings, is_new_daemon=not was_up)
    if arguments.verbose is not None:
        options["verbose"] = True
    status = client.start(idle=idle, **options)
    if arguments.session_dir is not None or not os.environ.get("OPCTL_SESSION_DIR"):
        _remember_directory(settings, directory)
    try:
        settings.save()
    except OpctlError as error:  # It is sampling, so this call has not failed.
        tell(describe_error(_PROGRAM, error))

    if not was_up:
        if not status.get("settings", {}).get("event"):
            for event in status["events"]:
                print(f"Using default event: {describe_event(event)}")
        print("Daemon started.")
    if status["state"] == "running":
        print("Profiler running.")
    elif status["state"] == "paused":
        note(_PROGRAM, "the counters are lent out; it starts when the pauses in `opctl status` end")


def _remember_directory(settings: Daemonrc, directory: str) -> None:
    other, chosen = settings.running_in(), settings.session_dir() or DEFAULT_SESSION_DIR
    if other not in (None, directory):
        note(_PROGRAM, f"a daemon goes on in {other}; end it with --shutdown --session-dir={other}")
    if chosen != directory:
        note(_PROGRAM, f"the samples go to {directory}, and only after --shutdown to {chosen}")
    settings.set_running_in(directory)


def _stop(client: Client) -> None:
    was_up = _status_of(client) is not None
    client.stop()  # Even with no daemon, since systemd may be about to restart it.
    _report_end("Stopping profiling.", was_up=was_up)


def _shut_down(client: Client) -> None:
    was_up = _status_of(client) is not None
    client.shutdown()
    _report_end("Stopping profiling.\nKilling daemon.", was_up=was_up)


def _report_end(lines: str, *, was_up: bool) -> None:
    if was_up:
        print(lines)
    else:
        tell(_NO_DAEMON)


def _dump(client: Client) -> None:
    try:
        client.dump()
    except DaemonUnavailable as error:
        error.hint = "start it with: opcontrol --start"
        raise


def _save(client: Client, name: str) -> None:
    from opcore.store import access, layout

    layout.check_session_name(name)
    if not _status_of(client):
        names = []
        if os.path.exists(client.session_dir):
            with access.open_for_reading(client.session_dir) as root:
                names = layout.session_names(root)
        if layout.CURRENT not in names and name not in names:
            note(_PROGRAM, "there are no samples to save")
            return
    client.save(name)


_PLAIN_ACTIONS: dict[str, Callable[[Client], None]] = {
    "dump": _dump,
    "stop": _stop,
    "shutdown": _shut_down,
    "deinit": _shut_down,
    "reset": Client.reset,
    "list-events": lambda _: ophelp.print_events(),
}


def _status_lines(client: Client, settings: Daemonrc) -> Iterator[str]:
    status = _status_of(client)
    if status is None:
        yield _NO_DAEMON
    else:
        state = "running" if status["state"] == "running" else "paused"
        yield f"Daemon {state}: pid {status['pid']}"
    yield f"Session-dir: {client.session_dir}"
    yield from choices.describe(settings, status)
