"""Wires the daemon's parts together, starts their threads, and serves until told to end."""

import argparse
import contextlib
import logging
import os
import signal
import socket

from opcore import locations, protocol
from opctld import logs, startup, threads
from opctld.control.profiler import Profiler
from opctld.control.queries import Queries
from opctld.control.recording import Recording
from opctld.flush.stagger import Stagger
from opctld.jobs.monitor import JobMonitor
from opctld.server.commands import Commands
from opctld.server.control_thread import ControlThread
from opctld.server.descriptor_passing import DescriptorServer
from opctld.server.listener import listening
from opctld.server.request import Peer, result_of
from opctld.server.server import Server
from opctld.systemd.manager import Manager
from opctld.systemd.stop_marker import StopMarker

log = logging.getLogger(__name__)


def serve(
    arguments: argparse.Namespace, launcher: socket.socket | None, manager: Manager | None
) -> None:
    """Run the daemon. A `launcher` is the socket of the `opctl` process that has spawned it."""
    session_dir = locations.session_directory(arguments.session_dir)
    config_path = None if arguments.config is None else os.path.abspath(arguments.config)
    stop_marker = StopMarker(session_dir) if manager else None
    message = startup.first_message(session_dir, launcher, manager, stop_marker)
    config = startup.load_config(config_path, message)
    startup.prepare_process()

    recording = None
    if arguments.command_pid:
        recording = Recording(
            arguments.command_pid,
            message,
            appends=arguments.append,
            is_unfiltered=arguments.unfiltered,
        )
    with contextlib.ExitStack() as once_released, contextlib.ExitStack() as resources:
        root, lease = resources.enter_context(
            recording.open_store(session_dir)
            if recording
            else startup.own_store(session_dir, manager)
        )
        if launcher:
            logs.log_to_file(root)
        elif not manager:
            logs.log_to_stderr()
        listener = None if recording else resources.enter_context(listening(session_dir))
        mark_stopped = stop_marker.write if stop_marker else lambda _: None
        profiler = Profiler(root, config, config_path, recording, mark_stopped)
        collector, queries = profiler.collector, Queries(profiler)
        commands = Commands(profiler, queries, listener.getsockname() if listener else None)
        control = ControlThread(profiler, Stagger.of(root))
        descriptor_server = DescriptorServer(root, lambda: profiler.settings.python)
        server = Server(commands, control, descriptor_server, root.group)
        once_released.callback(server.hang_up)
        if listener:
            server.listen(listener)
        if manager and manager.start_socket:
            server.listen(manager.start_socket)  # Clients that came during the start wait there.

        def terminate(*_: object) -> None:
            if manager and stop_marker:
                stop_marker.disable()
                manager.stopping()
            server.terminate()

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, terminate)
        threads.start("lease", lambda: threads.renew_lease(lease))
        threads.start("drain", collector.drain.run)
        threads.start(
            "tracker", lambda: collector.tracker.run(control.make_room, control.follow_cpus)
        )

        # If the first request fails, so does the daemon, and nothing is left running.
        request = commands.parse(message, Peer(os.geteuid(), is_admin=True))
        result = result_of(request)
        if not request.ends_daemon:  # Before the reply, or a command would run unrecorded.
            threads.start("control", control.run)
            if recording:
                threads.start("signals", lambda: threads.watch_signals(profiler, control))
            else:
                threads.start("reader", descriptor_server.run)
            if isinstance(profiler.jobs, JobMonitor):
                threads.start("jobs", profiler.jobs.run)
        if manager:
            manager.ready(result)
            threads.start(
                "watchdog", lambda: manager.watch(lambda: collector.drain.passes, queries.status)
            )
        if client := manager.client if manager else launcher:
            with contextlib.suppress(OSError):
                client.sendall(protocol.encode({"result": result}))
            if recording:
                server.add_launcher(client)
            else:
                client.close()
        if request.ends_daemon:
            return
        reply = server.run()
        if "error" in reply:
            log.error("the last samples are lost: %s", reply["error"]["message"])
        protocol.result_of(reply)
