"""Count events in one command and all that it starts, and exit with its status.

With --pid or --cpu, those are counted instead: for as long as the command runs or, without one,
until Ctrl-C or until the processes end. It needs no daemon, and stores nothing. Each process of
--pid has rows of its own, with its threads and new children. The CPUs of --cpu are added up.

A command is counted from its exec to its exit, and children that outlive it only until then. The
status is as a shell gives it: 128 plus a fatal signal, or 126 or 127 if the command cannot run.
Signals, limits and the environment reach it as under `opctl record`. Without a command, SIGINT,
SIGTERM, SIGHUP and SIGQUIT end the count with status 0.
"""

import argparse
import json
from collections.abc import Iterable
from typing import Any, BinaryIO

from opcore.errors import OpctlError, UsageError
from opcore.text import describe_error
from opcore.units import SECOND_NS, parse_duration_ns, parse_numbers
from opctl.arguments.control import timeout_from
from opctl.output import print_notes
from opctl.stat.text import lines_of
from opctl.streams import WaitingFile, tell

_MIN_INTERVAL_SECONDS = 0.01


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] [-- COMMAND [ARGUMENTS]]"
    add = parser.add_argument
    add(
        "-e",
        "--event",
        "--count",
        action="append",
        default=[],
        metavar="EVENTS",
        help="what to count (default: time, switches, migrations and faults; with a PMU also "
        "cycles, instructions and branches)",
    )
    where = parser.add_mutually_exclusive_group().add_argument
    where("--pid", action="append", default=[], metavar="LIST", help="count these processes")
    where("--cpu", action="append", default=[], metavar="LIST", help="count these CPUs, like 0,2-3")
    add("--interval", metavar="TIME", help="print the counts of each interval, from 10ms up")
    add("-o", "--output", metavar="FILE", help="write here, instead of to standard error")
    add("--json", action="store_true", help="print JSON, to standard output unless -o is given")
    add("--timeout", metavar="TIME", help="accepted as by the control commands, and not used")
    add("--session-dir", metavar="DIR", help="accepted as by every command, and not used")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[arguments.command[:1] == ["--"] :]
    pids, cpus = parse_numbers(arguments.pid), parse_numbers(arguments.cpu)
    if not (command or pids or cpus):
        raise UsageError(
            "there is no command to count",
            hint="write: opctl stat -- COMMAND, or give --pid or --cpu",
        )
    interval = _interval_from(arguments)
    timeout_from(arguments)  # Nothing is waited for, but a malformed time is still an error.

    from opctl.stat.measuring import Measurement, Scope

    with (
        Measurement(arguments.event, Scope(pids=pids, cpus=cpus), command) as measurement,
        _open_output(arguments) as output,
    ):
        measurement.start()
        try:
            _print(measurement.counts(interval), output, as_json=arguments.json)
        except BrokenPipeError:
            pass  # The reader, such as `head`, has all that it wants.
        except OpctlError as error:
            tell(describe_error("opctl", error))
            return measurement.run.wait() or error.exit_status
        else:
            print_notes([f"opctl: note: {note}" for note in measurement.notes])
        return measurement.run.wait()


def _interval_from(arguments: argparse.Namespace) -> float | None:
    if arguments.interval is None:
        return None
    seconds = parse_duration_ns(arguments.interval) / SECOND_NS
    if seconds < _MIN_INTERVAL_SECONDS:
        raise UsageError(f"an interval of {arguments.interval} is too short", "give 10ms or more")
    return seconds


def _open_output(arguments: argparse.Namespace) -> BinaryIO:
    """Open it unbuffered, so that each interval appears at once and no failed write is retried."""
    if arguments.output is None:
        return WaitingFile(1 if arguments.json else 2, "w", closefd=False)
    try:
        return open(arguments.output, "wb", buffering=0)
    except OSError as error:
        raise _cannot_write(arguments.output, error) from None


def _print(intervals: Iterable[dict[str, Any]], output: BinaryIO, *, as_json: bool) -> None:
    for counts in intervals:
        lines = [json.dumps(counts)] if as_json else lines_of(counts)
        data = "".join(f"{line}\n" for line in lines).encode()
        try:
            while data:
                data = data[output.write(data) :]
        except BrokenPipeError:
            raise
        except OSError as error:
            raise _cannot_write("the counts", error) from None


def _cannot_write(what: str, error: OSError) -> OpctlError:
    return OpctlError(f"cannot write {what}: {error.strerror}", hint="give another file with -o")
