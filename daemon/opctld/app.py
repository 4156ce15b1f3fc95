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
from collections.abc import Callable, Iterator
from typing import NoReturn

from opcollect.perf import syscalls
from opcore import locations, protocol
from opcore.config import read_config
from opcore.errors import OpctlError, StoreBusy, StoreError
from opcore.store import hosts, leases
from opcore.store.folder import Folder
from opcore.store.leases import Lease
from opctld import logs
from opctld.control.profiler import Profiler
from opctld.control.recording import Recording
from opctld.flush.stagger import Stagger
from opctld.server.commands import Peer, Request, job_for
from opctld.server.control_thread import Worker, result_of
from opctld.server.descriptor_passing import DescriptorServer
from opctld.server.listener import listening
from opctld.server.server import Server
from opctld.systemd import first_request
from opctld.systemd.manager import Manager
from opctld.systemd.stopnote import StopNote

log = logging.getLogger(__name__)

_LAUNCH_SECONDS = 60
_POLL_SECONDS = 1


def serve(
    arguments: argparse.Namespace, launcher: socket.socket | None, manager: Manager | None
) -> None:
    session_dir = locations.session_directory(arguments.session_dir)
    client = manager.client if manager else launcher
    request: dict[str, object] = {"command": "start"}
    stop_note = StopNote(session_dir) if manager else None
    if launcher:
        deadline = time.monotonic() + _LAUNCH_SECONDS
        request = protocol.receive(launcher, protocol.MAX_REQUEST_BYTES, deadline)
    elif client:
        request = first_request.receive(client)
    elif stop_note and stop_note.exists():
        request = {"command": "stop"}
    if manager and manager.start_socket:
        first_request.require_same_directory(manager.start_socket, session_dir)
    config_path = None if arguments.config is None else os.path.abspath(arguments.config)
    config = read_config(config_path) if request.get("config") is None else {}
    if config_path and request["command"] == "start" and request.get("config") is None:
        request["config"] = config
    _prepare_process()

    command = None
    if arguments.command_pid:
        command = Recording(
            arguments.command_pid,
            request,
            appends=arguments.append,
            is_unfiltered=arguments.unfiltered,
        )
    with contextlib.ExitStack() as resources:
        root, lease = resources.enter_context(
            command.leasing(session_dir) if command else _owning(session_dir, manager)
        )
        if launcher:
            logs.log_to_file(root)
        elif not manager:
            logs.log_to_stderr()
        listener = None if command else resources.enter_context(listening(session_dir))
        profiler = Profiler(root, config, command)
        profiler.config_path = config_path
        if stop_note:
            profiler.note_stopped = stop_note.write
        worker = Worker(profiler, Stagger(root.path))
        lender = DescriptorServer(root)
        server = Server(profiler, worker, listener, root.group, lender)
        if manager and manager.start_socket:
            server.listen(manager.start_socket)  # Clients that came during the start wait there.

        def terminate(*_: object) -> None:
            if manager and stop_note:
                stop_note.withdraw()
                manager.stopping()
            server.terminate()

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, terminate)
        _start_thread("lease", lambda: _renew(lease))
        _start_thread("drain", profiler.drain.run)
        _start_thread("tracker", lambda: profiler.tracker.run(worker.make_room, worker.follow_cpus))

        # If the first request fails, so does the daemon, and nothing is left running.
        path = listener.getsockname() if listener else None
        job = job_for(request, Peer(os.geteuid(), True), profiler, path)
        reply = {"result": result_of(job)}
        if not job.ends_daemon:  # Before the reply, or a command would run with nothing recorded.
            _start_thread("control", worker.run)
            if command:
                _start_thread("signals", lambda: _hear_signals(profiler, worker))
            else:
                _start_thread("lender", lender.run)
        if manager:
            manager.ready(reply["result"])
            status = profiler.status
            _start_thread("watchdog", lambda: manager.watch(lambda: profiler.drain.passes, status))
        if client:
            with contextlib.suppress(OSError):
                client.sendall(protocol.encode(reply))
            if arguments.command_pid:
                server.add_lifeline(client)
            else:
                client.close()
        if job.ends_daemon:
            return
        reply = server.run()
        if "error" in reply:
            log.error("the last samples are lost: %s", reply["error"]["message"])
        protocol.result_of(reply)


@contextlib.contextmanager
def _owning(session_dir: str, manager: Manager | None) -> Iterator[tuple[Folder, Lease]]:
    try:
        with hosts.own_for_daemon(session_dir) as taken:
            yield taken
    except StoreBusy as error:
        if manager:
            error.hint = "if `opctl start` started a daemon outside systemd, run `opctl shutdown`"
        raise
    except StoreError as error:
        is_refused = isinstance(error.__cause__, PermissionError) and os.geteuid() != 0
        if is_refused and session_dir == locations.DEFAULT_SESSION_DIR:
            error.hint = "use sudo, or profile one command without root: `opctl record -- COMMAND`"
        raise


def _renew(lease: Lease) -> NoReturn:
    while True:
        time.sleep(leases.RENEWAL_SECONDS)
        lease.renew()


def _hear_signals(profiler: Profiler, worker: Worker) -> NoReturn:
    """Act on two of the signals that a private daemon has blocked.

    SIGIO says that the command has moved to another CPU. SIGTERM says that SIGKILL may follow.
    """
    done = threading.Semaphore(0)

    def run(action: Callable[[], None]) -> None:
        def work() -> dict[str, object]:
            action()
            return {}

        worker.submit(Request(work), lambda _: done.release())
        done.acquire()

    is_doomed = False
    while True:
        received = signal.sigtimedwait((signal.SIGIO, signal.SIGTERM), _POLL_SECONDS)
        is_doomed |= bool(received and received.si_signo == signal.SIGTERM)
        run(profiler.follow_affinity)  # Also after a visit too short to raise a signal.
        if is_doomed:
            run(profiler.flush_periodically)


def _prepare_process() -> None:
    syscalls.keep_heap_small()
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
        with contextlib.suppress(OSError), open("/proc/thread-self/comm", "w") as comm:
            comm.write(f"opctld-{name}")  # For `top -H`.
        try:
            work()
        except BaseException:
            # A daemon that limps on would look healthy while it stores nothing.
            log.exception("the %s thread failed", name)
            logs.flush()
            os._exit(1)

    threading.Thread(target=run, name=name, daemon=True).start()
