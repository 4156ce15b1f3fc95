"""Lend the hardware counters to a command or a batch job. Nothing is sampled or counted meanwhile.

opctl pause -- likwid-perfctr -g FLOPS_DP ./app     until the command ends, and exit with its status
opctl pause --job 4711                              until the job ends
opctl pause --job 4711 --end                        end that pause now

Without a daemon the counters are free already, and the command just runs.

A pause stops the profiling of the whole machine. Pauses may overlap, and they outlast a restart of
the daemon. `opctl status` lists them, and reports mark the gaps. `start` and `stop` during a pause
take effect after it.

Only administrators can pause for a job. That pause ends when the job's cgroup goes, or if none has
appeared after 5 minutes or --linger, whichever is longer. If the daemon uses no hardware counter,
a job's pause holds only while no other job runs on the node.
"""

import argparse
import contextlib

from opcore.errors import OpctlError, UsageError
from opcore.units import SECOND_NS, parse_duration_ns
from opctl.arguments.control import add_control, client_for
from opctl.client import Client
from opctl.held import HeldCommand
from opctl.output import confirm, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] (-- COMMAND [ARGUMENTS] | --job ID)"
    add_control(parser)
    parser.add_argument("--job", metavar="ID", help="for this job, which need not have started yet")
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--linger",
        metavar="TIME",
        help="outlast the job's cgroup by this long, since it may vanish between steps",
    )
    how.add_argument("--end", action="store_true", help="end the job's pause")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if bool(command) == (arguments.job is not None):
        raise UsageError(
            "a pause is for either a command or a job",
            hint="write: opctl pause -- COMMAND, or: opctl pause --job ID",
        )
    client = client_for(arguments)
    if command:
        if arguments.end or arguments.linger:
            raise UsageError("--end and --linger go with --job", hint="leave them out")
        return _run_paused(client, command)
    if arguments.end:
        client.resume(job=arguments.job)
        confirm(f"Job {arguments.job} holds no pause.")
    else:
        linger = parse_duration_ns(arguments.linger) / SECOND_NS if arguments.linger else 0
        client.pause(job=arguments.job, linger=linger)
        confirm(f"The counters are free until job {arguments.job} ends.")
    return 0


def _run_paused(client: Client, command: list[str]) -> int:
    held, status = HeldCommand(command), None
    try:
        with client.paused():
            client.close()  # A user has only so many connections.
            held.release()
            status = held.wait()
    except BaseException as error:
        if status is None:
            with contextlib.suppress(OSError):
                held.cancel()
            raise
        if not isinstance(error, OpctlError):
            raise
        warn(f"the pause will end unconfirmed: {error.message}")
    return status
