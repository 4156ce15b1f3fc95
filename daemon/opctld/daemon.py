"""Takes the session directory, starts the threads, and serves until told to end."""

import argparse
import contextlib
import logging
import os
import resource
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from opcore import locations, protocol
from opcore.config import read_config
from opcore.errors import OpctlError
from opcore.store import owned
from opctld import logs
from opctld.control.commands import Peer, job_for
from opctld.control.listener import listening
from opctld.control.profiler import Command, Profiler
from opctld.control.server import Server
from opctld.control.worker import Worker, reply_to

log = logging.getLogger(__name__)

_LAUNCH_SECONDS = 60


def serve(arguments: argparse.Namespace, launcher: socket.socket | None) -> None:
    request: dict[str, object] = {"command": "start"}
    if arguments.config is not None:
        request["config"] = read_config(arguments.config)
    if launcher:
        deadline = time.monotonic() + _LAUNCH_SECONDS
        request = protocol.receive(launcher, protocol.MAX_REQUEST_BYTES, deadline)
    config = read_config(None) if request.get("config") is None else {}
    session_dir = locations.session_directory(arguments.session_dir)
    _prepare_process()

    with contextlib.ExitStack() as resources:
        root = resources.enter_context(owned.own(session_dir))
        if launcher:
            logs.log_to_file(root)
        else:
            logs.log_to_stderr()
        listener, command = None, None
        if arguments.command_pid:
            command = Command(arguments.command_pid, arguments.append)
        else:
            listener = resources.enter_context(listening(session_dir))
        profiler = Profiler(root, config, command)
        worker = Worker(profiler)
        server = Server(profiler, worker, listener, root.group)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: server.terminate())
        _start_thread("drain", profiler.drain.run)
        _start_thread(
            "tracker", lambda: profiler.tracker.run(worker.flush_early, worker.follow_cpus)
        )

        # If the first request fails, so does the daemon, and nothing is left running.
        path = listener.getsockname() if listener else None
        reply = reply_to(job_for(request, Peer(os.geteuid(), True), profiler, path))
        protocol.result_of(reply)
        if launcher:
            with contextlib.suppress(OSError):
                launcher.sendall(protocol.encode(reply))
            if arguments.command_pid:
                server.add_lifeline(launcher)
            else:
                launcher.close()
        _start_thread("control", worker.run)
        reply = server.run()
        if "error" in reply:
            log.error("the last samples are lost: %s", reply["error"]["message"])
        protocol.result_of(reply)


def _prepare_process() -> None:
    with contextlib.suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):
            os.chdir("/")
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
            return
    raise OpctlError(
        "/proc is missing, or shows the processes of another PID namespace",
        hint="mount this namespace's own, as `unshare --mount-proc` does",
    )


def _start_thread(name: str, work: Callable[[], NoReturn]) -> None:
    def run() -> None:
        # Signals must reach the main thread, or its wait for clients would go on.
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT))
        try:
            work()
        except BaseException:
            # A daemon that limps on would look healthy while it stores nothing.
            log.exception("the %s thread failed", name)
            os._exit(1)

    threading.Thread(target=run, name=name, daemon=True).start()
