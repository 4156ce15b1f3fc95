"""Count events in a command, processes, threads or CPUs, with OProfile's options.

Without a command it counts until Ctrl-C, or until the processes or threads end. Counts of events
that had to share a counter are scaled up. The exit status is the command's.

Intervals go down to 10 ms. With -p and -t, a thread's row includes what it starts. An event that
never got a counter shows 0 at 0.00%.
"""

import argparse
import io
import itertools
import os
import re
import sys
import time
from collections.abc import Iterator
from typing import Any, TextIO

from opcore.errors import OpctlError, UsageError
from opcore.model.events import describe_amount
from opcore.text import describe_error, printable
from opcore.units import parse_numbers
from opctl import streams
from opctl.cli import Parser
from oprofile import engine
from oprofile.shared import add_usage, make_parser, note, run_program

_PROGRAM = "ocount"
_MIN_INTERVAL_MS = 10
_BY_POSITION = re.compile(r"([^:/]+):(\w+)(?::([01]))?(?::([01]))?", re.ASCII)
_WIDTH = 25

Counts = dict[str, Any]


def main() -> int:
    return run_program(_PROGRAM, lambda: _run(_parser().parse_args(sys.argv[1:])))


def _parser() -> Parser:
    parser = make_parser(_PROGRAM, __doc__, "-h")
    parser.usage = "%(prog)s [OPTIONS] {COMMAND [ARGUMENTS] | -p LIST | -r LIST | -C LIST | -s}"
    add_usage(parser)
    add = parser.add_argument
    add("-p", "--process-list", metavar="LIST", help="count these processes, and what they start")
    add("-r", "--thread-list", metavar="LIST", help="count these threads alone")
    add("-C", "--cpu-list", metavar="LIST", help="count these CPUs, like 2,4-11")
    add("-s", "--system-wide", action="store_true", help="count all CPUs")
    add(
        "-e",
        "--events",
        "--event",
        action="append",
        default=[],
        metavar="SPECS",
        help="what to count, each as NAME[:MASK[:KERNEL[:USER]]] "
        "(default: cycles, or task-clock without a PMU)",
    )
    add("-t", "--separate-thread", action="store_true", help="with -p or -r: rows for each thread")
    add("-c", "--separate-cpu", action="store_true", help="with -s or -C: rows for each CPU")
    add("-i", "--time-interval", metavar="MS[:N]", help="print each interval's counts; end after N")
    add("-b", "--brief-format", action="store_true", help="print [CPU or TID,]EVENT,COUNT,PERCENT")
    add("-f", "--output-file", metavar="FILE", help="write here, instead of to standard output")
    add("-V", "--verbose", action="store_true", help="say what is counted, in opctl's terms")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _run(arguments: argparse.Namespace) -> int:
    command = arguments.command[arguments.command[:1] == ["--"] :]
    specs = engine.events_of(arguments.events)
    scope = _scope_of(arguments, has_command=bool(command))
    events = [translate(printable(spec)) for spec in specs] or ["default"]
    interval, limit = _intervals(arguments.time_interval)
    if arguments.verbose:
        asked = scope | {"events": events}
        note(_PROGRAM, "; ".join(f"{name}: {value}" for name, value in asked.items() if value))

    from opctl.stat.measuring import Measurement, Scope

    with (
        Measurement(events, Scope(**scope), command, _PROGRAM) as measurement,
        _open(arguments.output_file) as output,
    ):
        measurement.start()
        for remark in measurement.notes:
            note(_PROGRAM, remark)
        if not command:
            note(_PROGRAM, f"stop it with Ctrl-C, or with: kill -SIGINT {os.getpid()}")
        layout = brief_lines if arguments.brief_format else table_lines
        try:
            for counts in itertools.islice(measurement.counts(interval), limit):
                _write(output, layout(counts, [] if specs == ["default"] else specs))
        except BrokenPipeError:
            pass  # The reader, such as `head`, has all that it wants.
        except OpctlError as error:
            streams.tell(describe_error(_PROGRAM, error))
            return measurement.run.wait() or 1
    return measurement.run.wait()


def _scope_of(arguments: argparse.Namespace, *, has_command: bool) -> dict[str, Any]:
    """Return the fields of a Scope."""
    lists = arguments.process_list, arguments.thread_list, arguments.cpu_list
    pids, threads, cpus = (() if given is None else parse_numbers(given) for given in lists)
    if sum(map(bool, (has_command, pids, threads, cpus, arguments.system_wide))) != 1:
        raise UsageError("give exactly one of a command, -p, -r, -C and -s", "see `ocount --help`")
    if arguments.separate_thread and not (pids or threads):
        raise UsageError("--separate-thread needs running threads", hint="give it with -p or -r")
    if arguments.separate_cpu and not (cpus or arguments.system_wide):
        raise UsageError("--separate-cpu needs whole CPUs", hint="give it with -s or -C")
    rows_for = "thread" if arguments.separate_thread else "cpu" if arguments.separate_cpu else "all"
    return {
        "pids": pids,
        "threads": threads,
        "cpus": "all" if arguments.system_wide else cpus,
        "rows_for": rows_for,
    }


def translate(spec: str) -> str:
    """Respell NAME:MASK:KERNEL:USER for opctl, which would take a decimal mask for a period."""
    match = _BY_POSITION.fullmatch(spec)
    if match is None:
        return spec
    name, mask, kernel, user = match.groups("1")
    if kernel == user == "0":
        raise UsageError(f"{spec} leaves nothing to count", hint="set KERNEL or USER to 1")
    mode = "" if kernel == user else ":k" if kernel == "1" else ":u"
    return f"{name}:{hex(int(mask)) if mask.isdigit() else mask}{mode}"


def _intervals(given: str | None) -> tuple[float | None, int | None]:
    """Return the length of an interval in seconds, and the number of intervals."""
    if given is None:
        return None, None
    match = re.fullmatch("([0-9]{1,12})(?::([0-9]{1,12}))?", given)
    if match is None or int(match[1]) < _MIN_INTERVAL_MS:
        raise UsageError(
            f"--time-interval: {given!r} is not an interval",
            hint=f"give {_MIN_INTERVAL_MS} or more milliseconds, like 500, or 500:4 to end after 4",
        )
    return int(match[1]) / 1000, int(match[2] or 0) or None


def _open(path: str | None) -> TextIO:
    try:
        file = streams.WaitingFile(1 if path is None else path, "w", closefd=path is not None)
        return io.TextIOWrapper(io.BufferedWriter(file))
    except OSError as error:
        raise OpctlError(f"cannot write {path}: {error.strerror}", "give another with -f") from None


def _write(output: TextIO, lines: Iterator[str]) -> None:
    try:
        print(*lines, sep="\n", file=output, flush=True)
    except OSError as error:
        streams.discard(output.fileno())  # Or closing it would fail again.
        if isinstance(error, BrokenPipeError):
            raise
        raise OpctlError(f"cannot write the counts: {error.strerror}", "give -f a file") from None


def _cells(counts: Counts, specs: list[str], *, is_brief: bool) -> Iterator[list[str]]:
    """Yield each row's cells. Events keep the names that were typed, as scripts look for those.

    In the brief format a unit comes last, so that the other fields keep their places.
    """
    names = list(dict.fromkeys(row["event"] for row in counts["rows"]))
    typed = dict(zip(names, specs if len(specs) == len(names) else names, strict=True))
    for row in counts["rows"]:
        place = [str(row[key]) for key in ("cpu", "thread") if key in row]
        percent = f"{100 * row['running']:.2f}"
        event, value, unit = printable(typed[row["event"]]), row["value"] or 0, row.get("unit")
        if is_brief:
            yield [*place, event, str(value), percent, *filter(None, [unit])]
        else:
            yield [*place, event, describe_amount(value, unit), percent]


def brief_lines(counts: Counts, specs: list[str]) -> Iterator[str]:
    if "time" in counts:
        yield f"timestamp,{time.time():.1f}"
    yield from map(",".join, _cells(counts, specs, is_brief=True))


def table_lines(counts: Counts, specs: list[str]) -> Iterator[str]:
    yield ""
    if "time" in counts:
        yield f"Current time (seconds since epoch): {time.time():.1f}"
    yield f"Events were actively counted for {counts['seconds']:.3f} seconds."
    keys = {key for row in counts["rows"] for key in row}
    place = [title for key, title in (("cpu", "CPU"), ("thread", "Task ID")) if key in keys]
    rows = [["Event", *place, "Count", "% time counted"]]
    for *where, event, count, percent in _cells(counts, specs, is_brief=False):
        rows.append([event, *where, count, percent])
    widths = [max(_WIDTH, *(len(cell) + 2 for cell in cells)) for cells in zip(*rows, strict=True)]
    for row in rows:
        yield "\t" + "".join(map(str.ljust, row, widths)).rstrip()
