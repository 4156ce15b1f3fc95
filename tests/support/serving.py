"""The real control server and control thread, in front of a profiler that does nothing."""

import contextlib
import math
import os
import socket
import threading
import time
from types import SimpleNamespace

from opcore import protocol
from opcore.settings import Settings
from opctld.flush.stagger import Stagger
from opctld.server.commands import Commands
from opctld.server.control_thread import ControlThread
from opctld.server.descriptor_passing import DescriptorServer
from opctld.server.server import Server


class IdleProfiler:
    """Stands in for the profiler, its parts and its queries.

    `changes` lists the commands that only administrators may give, as they were carried out.
    """

    def __init__(self):
        self.settings = Settings()
        self.changes = []
        self.recording = None
        self.flusher = SimpleNamespace(is_overdue=False)
        self.storage = self.collector = self.jobs = self

    def status(self, **_):
        return {"state": "running"}

    def counters(self, query):
        return {"rows": []}

    def id_of(self, name, owner=None):
        return name

    def recent(self, after, is_wanted):
        return {"series": []}

    def dump(self, is_wanted, owner):
        return 0

    def start(self, options, config, **_):
        Settings.parse((config or {}) | options)
        self.changes.append("start")

    def maintain(self, *_):
        return math.inf

    check_pauses = align_timers = maintain

    def __getattr__(self, name):
        is_change = name in (
            "stop",
            "reset",
            "save",
            "remove",
            "shut_down",
            "add_verdict",
            "rename_job",
        )
        return lambda *_, **__: self.changes.append(name) if is_change else None


class Served:
    def __init__(self, path, root=None):
        self.path = str(path)
        self.profiler = IdleProfiler()
        self._sockets = contextlib.ExitStack()
        listener = self._sockets.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(self.path)
        os.chmod(self.path, 0o666)
        listener.listen(128)
        control = ControlThread(self.profiler, Stagger())
        reader = DescriptorServer(root) if root else None
        if reader:
            threading.Thread(target=reader.run, daemon=True).start()
        commands = Commands(self.profiler, self.profiler, self.path)
        self._server = Server(commands, control, reader, None)
        self._server.listen(listener)
        self._serving = threading.Thread(target=self._server.run, daemon=True)
        self._serving.start()
        threading.Thread(target=control.run, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        assert self._serving.is_alive()
        self._server.terminate()
        self._serving.join()
        self._sockets.close()

    def connect(self, uid=None):
        """Return a connection made as that user, by a child process that shares the socket."""
        connection = self._sockets.enter_context(socket.socket(socket.AF_UNIX))
        if not uid:
            connection.connect(self.path)
        elif child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        else:
            try:
                os.setuid(uid)
                connection.connect(self.path)
                os._exit(0)
            finally:
                os._exit(1)
        return connection


def reply_on(connection, seconds=60):
    return protocol.receive(connection, protocol.MAX_REPLY_BYTES, time.monotonic() + seconds)


def ask(connection, command, **arguments):
    with contextlib.suppress(BrokenPipeError):  # The reason for it is there to be read.
        connection.sendall(protocol.encode({"command": command, **arguments}))
    return reply_on(connection)
