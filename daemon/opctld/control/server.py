"""Serves the control socket. It never blocks, so no client and no disk can hold up another."""

import os
import queue
import select
import socket
import struct
import time
from collections import Counter
from dataclasses import dataclass

from opcore import protocol
from opcore.errors import OpctlError, ProtocolError
from opctld.control.commands import Job, Peer, job_for
from opctld.control.profiler import Profiler
from opctld.control.worker import Reply, Worker, reply_to

# Administrators have a share of their own, so that others cannot lock them out.
MAX_CONNECTIONS = 128
MAX_CONNECTIONS_A_USER = 16
MESSAGE_SECONDS = 10

_MAX_EVENTS = 16
_READ_BYTES = 16384
_SO_PEERGROUPS = 59


@dataclass(eq=False)
class _Connection:
    socket: socket.socket
    peer: Peer
    events: int = 0  # that it is registered for
    received: bytes = b""
    last_body: bytes = b""
    last_job: Job | None = None
    unsent: bytes = b""
    deadline: float | None = None  # for a message that is on its way, in either direction
    is_last_reply: bool = False
    is_lifeline: bool = False


class Server:
    def __init__(
        self,
        profiler: Profiler,
        worker: Worker,
        listener: socket.socket | None,
        admin_group: int | None,
    ) -> None:
        self._profiler = profiler
        self._worker = worker
        self._listener = listener
        self._path = listener.getsockname() if listener else None
        self._admin_group = admin_group
        self._poller = select.epoll()
        self._connections: dict[int, _Connection] = {}  # by descriptor
        self._finished: queue.SimpleQueue[tuple[_Connection | None, Job, Reply]]
        self._finished = queue.SimpleQueue()
        self._wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._poller.register(self._wakeup, select.EPOLLIN)
        if listener:
            listener.setblocking(False)
            self._poller.register(listener, select.EPOLLIN)

    def add_lifeline(self, connection: socket.socket) -> None:
        """Serve the process that started a private daemon, and end when it does."""
        self._admit(connection).is_lifeline = True

    def terminate(self) -> None:
        """Dump and end, as for SIGTERM. Safe to call from a signal handler."""

        def stop() -> Reply:
            self._profiler.shut_down(forget_options=False)
            return {}

        self._queue(None, Job(stop, ends_daemon=True))

    def run(self) -> Reply:
        """Serve until the daemon is to end, and return how its last job went."""
        while True:
            deadlines = [c.deadline for c in self._connections.values() if c.deadline is not None]
            timeout = max(min(deadlines) - time.monotonic(), 0) if deadlines else None
            for descriptor, _ in self._poller.poll(timeout, _MAX_EVENTS):
                if ready := self._connections.get(descriptor):
                    (self._send if ready.unsent else self._receive)(ready)
                elif descriptor == self._wakeup:
                    os.eventfd_read(self._wakeup)
                elif self._listener and descriptor == self._listener.fileno():
                    self._accept()
            while not self._finished.empty():
                connection, job, reply = self._finished.get()
                if connection:
                    self._reply(connection, reply)
                if job.ends_daemon and (connection is None or "result" in reply):
                    return reply
            for connection in list(self._connections.values()) if deadlines else ():
                if connection.deadline is not None and connection.deadline <= time.monotonic():
                    self._close(connection)

    def _accept(self) -> None:
        assert self._listener is not None
        try:
            connection = self._admit(self._listener.accept()[0])
        except BlockingIOError:
            return
        except OSError:
            time.sleep(0.05)  # Out of descriptors: the listener stays readable, so do not spin.
            return
        peer = connection.peer
        counts = Counter(
            c.peer.uid for c in self._connections.values() if c.peer.is_admin == peer.is_admin
        )
        if counts.total() > MAX_CONNECTIONS or (
            not peer.is_admin and counts[peer.uid] > MAX_CONNECTIONS_A_USER
        ):
            hint = "close the clients that you no longer need, or try again in a moment"
            self._refuse(connection, OpctlError("the daemon has too many connections", hint))

    def _admit(self, accepted: socket.socket) -> _Connection:
        accepted.setblocking(False)
        _, uid, gid = protocol.peer_credentials(accepted)
        is_admin = uid in (0, os.geteuid()) or self._admin_group in (gid, *_groups_of(accepted))
        connection = _Connection(accepted, Peer(uid, is_admin))
        self._connections[accepted.fileno()] = connection
        self._await(connection, select.EPOLLIN)
        return connection

    def _receive(self, connection: _Connection) -> None:
        try:
            piece = connection.socket.recv(_READ_BYTES)
            if not piece:
                raise ConnectionResetError
            connection.received += piece
            body = protocol.whole_body(connection.received, protocol.MAX_REQUEST_BYTES)
            if body is None:
                connection.deadline = connection.deadline or time.monotonic() + MESSAGE_SECONDS
                return
            # A scheduler sends one request over and over, so it is decoded and checked only once.
            is_repeated = connection.last_job is not None and body == connection.last_body
            request = None if is_repeated else protocol.decode(body)
        except BlockingIOError:
            return
        except OSError:
            self._close(connection)
        except ProtocolError as error:
            self._refuse(connection, error)
        else:
            connection.received, connection.deadline, connection.last_body = b"", None, body
            self._serve(connection, request)

    def _serve(self, connection: _Connection, request: dict[str, object] | None) -> None:
        """With no request, repeat the last."""
        job = connection.last_job
        if request is not None:
            connection.last_job = None
            try:
                job = job_for(request, connection.peer, self._profiler, self._path)
            except OpctlError as error:
                self._reply(connection, protocol.failure(error))
                return
        assert job is not None
        connection.last_job = job
        if job.is_instant:
            self._reply(connection, reply_to(job))
        else:
            # It keeps its place in the count even if its client leaves, which bounds the queue.
            self._await(connection, 0)
            self._queue(connection, job)

    def _queue(self, connection: _Connection | None, job: Job) -> None:
        def deliver(reply: Reply) -> None:
            self._finished.put((connection, job, reply))
            os.eventfd_write(self._wakeup, 1)

        self._worker.submit(job, deliver)

    def _refuse(self, connection: _Connection, error: OpctlError) -> None:
        connection.is_last_reply = True
        self._reply(connection, protocol.failure(error))

    def _reply(self, connection: _Connection, reply: Reply) -> None:
        connection.unsent = protocol.encode(reply)
        self._send(connection)

    def _send(self, connection: _Connection) -> None:
        try:
            connection.unsent = connection.unsent[connection.socket.send(connection.unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            self._close(connection)
            return
        if connection.unsent:
            connection.deadline = connection.deadline or time.monotonic() + MESSAGE_SECONDS
            self._await(connection, select.EPOLLOUT)
        elif connection.is_last_reply:
            self._close(connection)
        else:
            connection.deadline = None
            self._await(connection, select.EPOLLIN)

    def _await(self, connection: _Connection, events: int) -> None:
        if events != connection.events:
            if connection.events:
                self._poller.unregister(connection.socket)
            if events:
                self._poller.register(connection.socket, events)
            connection.events = events

    def _close(self, connection: _Connection) -> None:
        self._await(connection, 0)
        del self._connections[connection.socket.fileno()]
        connection.socket.close()
        if connection.is_lifeline:
            self.terminate()


def _groups_of(connection: socket.socket) -> tuple[int, ...]:
    """The peer's supplementary groups when it connected, which no later lookup can race."""
    try:
        packed = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, 1024)
    except OSError:
        return ()
    return struct.unpack(f"{len(packed) // 4}I", packed)
