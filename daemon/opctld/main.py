"""The `opctld` command."""

import argparse
import contextlib
import logging
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

from opcore import VERSION, protocol
from opcore.errors import NotThereYet, OpctlError, UsageError
from opcore.rlimits import raise_soft_limits
from opcore.text import describe_error
from opctld import journald, logs
from opctld.systemd.manager import Manager, is_started_by_systemd

log = logging.getLogger(__name__)

# EX_CONFIG. The unit does not restart after it, because trying again would not help.
_NEEDS_ADMINISTRATOR = 78
# Otherwise each thread would reserve all of `ulimit -s`, which job scripts raise to gigabytes.
_THREAD_STACK_BYTES = 2 << 20
# A soft limit that a job script has lowered is meant for the job's own programs.
_JOB_LIMITS = (
    resource.RLIMIT_AS,
    resource.RLIMIT_CPU,
    resource.RLIMIT_DATA,
    resource.RLIMIT_FSIZE,
    resource.RLIMIT_MEMLOCK,
    resource.RLIMIT_NOFILE,
    resource.RLIMIT_NPROC,
)


def main() -> NoReturn:
    arguments = _parser().parse_args()
    threading.stack_size(_THREAD_STACK_BYTES)
    if arguments.command_pid:
        _shield_from_job()
    launcher = _take_launch_socket() if arguments.launched else None
    manager = Manager() if not launcher and is_started_by_systemd() else None
    failure = None
    try:
        if manager:
            _attach(manager)
        serve = _import_daemon(launcher)
        if launcher and not arguments.command_pid and os.fork():
            os._exit(0)  # The launcher waits for this process; init inherits the daemon.
        serve(arguments, launcher, manager)
    except OpctlError as error:
        failure = error
        _report(error, launcher, manager)
    if manager:
        manager.ended(failure)
    logs.flush()
    # Without waiting for threads, which may be stuck on a dead mount.
    os._exit(_exit_status(failure, manager))


def _shield_from_job() -> None:
    """Shield a recording's daemon from the signals and limits that are meant for the user's job.

    A scheduler signals every process of a job, and the command may run on for long after that. The
    daemon then ends only when its launcher has gone. Call this before any thread starts.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    raise_soft_limits(*_JOB_LIMITS)


def _take_launch_socket() -> socket.socket:
    """Move the socket off standard input, so that closing it does not free descriptor 0."""
    launcher = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), 0)
    return launcher


def _attach(manager: Manager) -> None:
    if journald.takes_stderr():
        logs.log_to_journal()
    else:
        logs.log_to_stderr()
    manager.attach()


def _import_daemon(launcher: socket.socket | None) -> Callable[..., None]:
    try:
        from opctld.app import serve  # Only now, so that --help needs no compiled extension.
    except Exception as error:  # A stale extension can raise anything.
        if launcher:
            raise  # The launcher explains it.
        from opcore.diagnosis.installation import explain_import_error

        raise explain_import_error(error).error("") from error
    return serve


def _report(error: OpctlError, launcher: socket.socket | None, manager: Manager | None) -> None:
    if client := manager.client if manager else launcher:
        with contextlib.suppress(OSError):
            client.sendall(protocol.encode(protocol.failure(error)))
    if manager:
        text = describe_error("opctld", error).removeprefix("opctld: ")
        log.error("%s", text, extra=logs.fields("failed", error=error.code))
    elif not launcher:
        print(describe_error("opctld", error), file=sys.stderr, flush=True)


def _exit_status(error: OpctlError | None, manager: Manager | None) -> int:
    if error is None:
        return 0
    if manager and not manager.is_ready:
        is_mistake = isinstance(error, UsageError) and not isinstance(error, NotThereYet)
        # After a client's request, a restart would sample without the filters that it gave.
        if is_mistake or manager.client or not manager.is_attached:
            return _NEEDS_ADMINISTRATOR
    return error.exit_status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opctld",
        description="Run the profiler's daemon in the foreground. `opctl start` detaches one.",
    )
    parser.add_argument("--session-dir", metavar="DIR", help="where the samples go")
    parser.add_argument("--config", metavar="FILE", help="instead of /etc/opctl/opctl.toml")
    parser.add_argument("--version", action="version", version=f"opctld {VERSION}")
    # These are for opctl alone. With --launched, standard input is a socket with the first request.
    parser.add_argument("--launched", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--command-pid", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--append", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--unfiltered", action="store_true", help=argparse.SUPPRESS)
    return parser
