"""Sample one command and all that it starts, with no service, and exit with its status.

The samples go to the session 'current' of ./opctl_data, which the reading commands then prefer.
An earlier 'current' becomes 'previous', and an earlier 'previous' becomes 'previous-N'. Ctrl-C
keeps the samples. With --pid or --cgroup, those are sampled instead, for as long as the command
runs. Started by mpirun or srun, the ranks record into one session.

It reads no config file unless given one. It records ranks and call stacks by default, but takes no
stacks where they could cost samples: above 5 kHz, for a precise event, for an event other than a
clock that has its own period (page-faults:1), or where --buffer-size or `ulimit -l` leaves a ring
under 128K.

It also keeps the sources of the sampled lines, for `opctl annotate`, unless --keep is symbols or
none. Only you can read those copies, and archives leave them out.
"""

import argparse
import contextlib
import os
from typing import Any

from opcore.errors import OpctlError, UsageError
from opcore.locations import RECORD_DIR, session_directory
from opcore.text import WITHOUT_BPF, describe_error, describe_reasons, printable
from opctl.arguments.control import add_control, timeout_from
from opctl.arguments.sampling import add_settings, settings_from
from opctl.client import COMMAND_SECONDS
from opctl.options import start_request
from opctl.output import warn
from opctl.recording import Recording
from opctl.streams import tell

# A command runs for minutes, not months, so it can afford more detail than the service.
DEFAULTS = {"frequency": 1999, "slice": "1s", "keep": "debug", "separate": ["rank"]}
_MORE = "`opctl summary` has the rest."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] -- COMMAND [ARGUMENTS]"
    add_control(parser, default_dir=f"./{RECORD_DIR}")
    parser.add_argument("--append", action="store_true", help="add to the session 'current'")
    add_settings(parser, config_help="read settings from this file")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        raise UsageError("there is no command to record", hint="write: opctl record -- COMMAND")
    request = start_request(settings_from(arguments), arguments.config)
    request["config"] = DEFAULTS | (request["config"] or {})
    session_dir = session_directory(arguments.session_dir, default=RECORD_DIR)
    timeout = timeout_from(arguments) or COMMAND_SECONDS
    recording = Recording(command, session_dir, request, timeout, appends=arguments.append)
    return conclude(recording, recording.run(), session_dir)


def conclude(
    recording: Recording, exit_status: int, session_dir: str, program: str = "opctl"
) -> int:
    """Finish the recording, print its warnings, and return the status to exit with."""
    try:
        if recording.has_descendants():
            _go_on_in_background(recording, session_dir)
            return exit_status
        status = recording.finish()
    except OpctlError as error:
        lost = OpctlError(f"the last samples are lost: {error.message}", error.hint)
        tell(describe_error(program, lost))
        return exit_status or lost.exit_status
    for warning in _warnings_of(status) + _keep_sources(session_dir, status):
        warn(warning)
    stored, rank = status["samples"]["stored"], status["recording"]["rank"]
    if not stored:
        warn("0 samples: nothing that passes the filters ran for a whole period; raise --frequency")
    elif os.isatty(2):
        whose = "" if rank is None else f" of rank {rank}"
        tell(printable(f"{program}: {stored:,} samples{whose} are in {session_dir}"))
    if program == "opctl" and os.isatty(2) and rank is None:
        _tell_headline(session_dir, status["recording"]["session"])
    return exit_status


def _tell_headline(session_dir: str, session: str) -> None:
    """End with the summary's first lines. A failure to make them does not spoil the run."""
    from opanalysis.loading import read_dataset
    from opanalysis.profile import Search, Selection, Symbolizer, find_sources
    from opanalysis.render.summary import headline
    from opanalysis.summary.costs import DIMENSIONS
    from opanalysis.summary.report import summarise

    with contextlib.suppress(OpctlError):
        sources, symbolizer = find_sources(session_dir), Symbolizer(Search(), [], is_offline=True)
        profile = read_dataset(sources, [session], Selection(), symbolizer, [], by=DIMENSIONS)
        tell("\n".join([*headline(summarise(profile)), _MORE]))


def _go_on_in_background(recording: Recording, session_dir: str) -> None:
    """Leave the rest to a forked process, as a script may depend on the command's return."""
    if pid := recording.detach():
        warn(
            "the command has left processes running, so the recording goes on in the background "
            f"until they end, or until: kill -INT {pid}"
        )
        return
    try:
        _keep_sources(session_dir, recording.finish())
    finally:
        os._exit(0)


def _warnings_of(status: dict[str, Any]) -> list[str]:
    from opcore.store.entries import Unsampled
    from opcore.store.journal import describe_unsampled

    reasons = describe_reasons(status["samples"] | status["reasons"])
    warnings = [f"{label}: {text}" for label, text in reasons if label in ("dropped", "kernel")]
    # An interpreter that starts up has no trampolines yet.
    if status["reasons"].get("python_without_bpf", 0) > 0.05 * status["samples"]["stored"]:
        warnings.append(f"Python's functions and lines are not recorded: {WITHOUT_BPF}")
    if unsampled := status["recording"]["unsampled"]:
        warnings.append(describe_unsampled([Unsampled(**unsampled)]))
    if other_writer := status["recording"]["joined"]:
        warnings.append(f"{other_writer} was writing the session 'current', so it holds both")
    return warnings


def _keep_sources(session_dir: str, status: dict[str, Any]) -> list[str]:
    # Imported only now, so that the command need not wait for it.
    from opanalysis.reports.annotation.snapshots import keep_sources
    from opcore.store.layout import CURRENT

    recording = status["recording"]
    return keep_sources(session_dir, recording["part"]) if recording["session"] == CURRENT else []
