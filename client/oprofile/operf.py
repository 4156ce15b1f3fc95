"""Sample a command, a process or the whole machine, with OProfile's options.

A process or the machine is sampled until Ctrl-C. The samples go to the session 'current' of
./opctl_data, where opreport finds them. An earlier 'current' becomes 'previous', and an older
'previous' becomes 'previous-N'. The exit status is the command's.
"""

import argparse
import os
import sys

from opcore.errors import UsageError
from opcore.locations import RECORD_DIR, session_directory
from opcore.units import parse_numbers
from opctl.cli import Parser
from opctl.commands import record
from opctl.options import start_request
from opctl.recording import Recording
from opctl.runs import OpenEndedRun
from opctl.streams import tell
from oprofile import engine
from oprofile.shared import add_ignored, add_usage, make_parser, run_program

_PROGRAM = "operf"


def main() -> int:
    return run_program(_PROGRAM, lambda: _run(_parser().parse_args(sys.argv[1:])))


def _parser() -> Parser:
    parser = make_parser(_PROGRAM, __doc__, "-h")
    parser.usage = "%(prog)s [OPTIONS] {COMMAND [ARGUMENTS] | --pid PID | --system-wide}"
    add_usage(parser)
    add = parser.add_argument
    add("-p", "--pid", metavar="PID", help="sample this process and its descendants")
    add("-s", "--system-wide", action="store_true", help="sample the whole machine")
    add(
        "-e",
        "--events",
        "--event",
        action="append",
        default=[],
        metavar="SPECS",
        help="what to sample, each as NAME:COUNT[:MASK[:KERNEL[:USER]]] "
        "(default: cycles, or cpu-clock without a PMU)",
    )
    add("-g", "--callgraph", action="store_true", help="record call stacks, by frame pointers")
    add("-t", "--separate-thread", action="store_true", help="record each sample's thread")
    add("-c", "--separate-cpu", action="store_true", help="record each sample's CPU")
    add(
        "-d",
        "--session-dir",
        metavar="DIR",
        help=f"where the samples go (default: $OPCTL_SESSION_DIR, or ./{RECORD_DIR})",
    )
    add("-a", "--append", action="store_true", help="add to the session 'current'")
    add("-k", "--vmlinux", metavar="FILE", help="the kernel with its debug data, for source lines")
    add("-V", "--verbose", metavar="LIST", help="log more to opctld.log, whatever the LIST")
    add_ignored(parser, "-l", "--lazy-conversion", why="samples need no conversion")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _run(arguments: argparse.Namespace) -> int:
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if bool(command) + (arguments.pid is not None) + arguments.system_wide != 1:
        raise UsageError(
            "give exactly one of a command, --pid and --system-wide", hint="see `operf --help`"
        )
    pids = () if arguments.pid is None else parse_numbers(arguments.pid)
    separate = ["process", "thread"] * arguments.separate_thread + ["cpu"] * arguments.separate_cpu
    options = {
        "event": engine.events_of(arguments.events),
        "pid": pids,
        "separate": separate,
        "callgraph": "fp" if arguments.callgraph else "none",
        "vmlinux": engine.kernel_file(_PROGRAM, arguments.vmlinux or "none"),
        "verbose": arguments.verbose is not None,
    }
    request = start_request(options, None) | {"config": record.DEFAULTS}
    directory = session_directory(arguments.session_dir, default=RECORD_DIR)
    if arguments.append:
        engine.refuse_old_samples(directory, "leave out --append, and they become 'previous'")
    recording = Recording(
        command or OpenEndedRun(pids),
        directory,
        request,
        engine.TIMEOUT_SECONDS,
        appends=arguments.append,
        program=_PROGRAM,
    )

    def announce() -> None:
        if not command:
            tell(f"operf: stop it with Ctrl-C, or with: kill -SIGINT {os.getpid()}")
        tell("operf: Profiler started")

    exit_status = record.conclude(recording, recording.run(announce), directory, _PROGRAM)
    tell("Profiling done.")
    return exit_status
