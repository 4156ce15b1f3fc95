"""The `opctld` command."""

import argparse
import contextlib
import os
import socket
import sys
from typing import NoReturn

from opcore import VERSION, protocol
from opcore.errors import OpctlError
from opcore.text import describe_error


def main() -> NoReturn:
    arguments = _parser().parse_args()
    try:
        from opctld.daemon import serve  # Only now, so that --help needs no compiled extension.
    except ImportError as error:
        if arguments.launch_fd is not None:
            raise  # The launcher explains it.
        from opcore.diagnosis.installation import explain_import_error

        sys.exit(describe_error("opctld", explain_import_error(error).error("")))
    launcher = None if arguments.launch_fd is None else socket.socket(fileno=arguments.launch_fd)
    if launcher and not arguments.command_pid and os.fork():
        os._exit(0)  # The launcher waits for this process; init inherits the daemon.
    status = 0
    try:
        serve(arguments, launcher)
    except OpctlError as error:
        status = error.exit_status
        if launcher:
            with contextlib.suppress(OSError):
                launcher.sendall(protocol.encode(protocol.failure(error)))
        else:
            print(describe_error("opctld", error), file=sys.stderr, flush=True)
    os._exit(status)  # Without waiting for threads, which may be stuck on a dead mount.


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opctld",
        description="Run the profiler's daemon in the foreground. `opctl start` detaches one.",
    )
    parser.add_argument("--session-dir", metavar="DIR", help="where the samples go")
    parser.add_argument("--config", metavar="FILE", help="instead of /etc/opctl/opctl.toml")
    parser.add_argument("--version", action="version", version=f"opctld {VERSION}")
    # For opctl alone: a socket that brings the first request, and the child that `record` holds.
    parser.add_argument("--launch-fd", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--command-pid", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--append", action="store_true", help=argparse.SUPPRESS)
    return parser
