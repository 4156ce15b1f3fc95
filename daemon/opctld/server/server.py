"""Serves the control socket. It never blocks, so no client and no disk can hold up another."""

import contextlib
import os
import queue
import select
import socket
import time
from dataclasses import dataclass, field, replace
from functools import partial

from opcore import protocol
from opcore.errors import OpctlError, ProtocolError, TooManyConnections
from opctld.server import limits
from opctld.server.admission import Admission, is_full
from opctld.server.commands import Commands
from opctld.server.control_thread import ControlThread
from opctld.server.descriptor_passing import DescriptorServer, ReadRequest, has_unread
from opctld.server.fair_queue import FairQueue
from opctld.server.limits import MESSAGE_SECONDS, UserLimits
from opctld.server.request import Message, Peer, Reply, Request, reply_to

_MAX_EVENTS = 16
_MAX_ACCEPTS = 128
_READ_BYTES = 16384
_LINGER_SECONDS = 0.5


@dataclass(eq=False)
class _Connection:
    socket: socket.socket
    peer: Peer
    rates: UserLimits | None  # None for an administrator, who has no rate limits
    events: int = 0  # that it is registered for
    received: bytes = b""
    last_body: bytes = b""
    last_request: Request | None = None
    unsent: bytes = b""
    descriptors: list[int] = field(default_factory=list)  # sent with the first byte of `unsent`
    deadline: float | None = None  # for a message that is on its way, in either direction
    is_waiting: bool = False  # for the control thread or the reader thread
    was_sent_descriptors: bool = False
    is_last_reply: bool = False
    is_launcher: bool = False


def _is_closed_by_peer(connected: socket.socket) -> bool:
    """Whether the peer has hung up. One that only shut down its sending side still waits."""
    poller = select.poll()
    poller.register(connected, select.POLLHUP)
    return bool(poller.poll(0))


class Server:
    """The epoll loop of the main thread.

    It answers instant requests itself, and queues the others for the control thread or, if they
    read the store, for the reader thread.
    """

    def __init__(
        self,
        commands: Commands,
        control: ControlThread,
        reader: DescriptorServer | None,
        admin_group: int | None,
    ) -> None:
        self._commands, self._control, self._reader = commands, control, reader
        self._listeners: dict[int, socket.socket] = {}  # by descriptor
        self._admission = Admission(admin_group)
        self._poller = select.epoll()
        self._connections: dict[int, _Connection] = {}  # by descriptor
        # Connections that are left unread until their user is within the rate again, oldest first.
        self._throttled: dict[_Connection, UserLimits] = {}
        self._control_queue, self._read_queue = FairQueue(), FairQueue()
        self._finished: queue.SimpleQueue[tuple[_Connection | None, Request, Reply]]
        self._finished = queue.SimpleQueue()
        self._wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._poller.register(self._wakeup, select.EPOLLIN)

    def listen(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._listeners[listener.fileno()] = listener
        self._poller.register(listener, select.EPOLLIN)

    def add_launcher(self, connection: socket.socket) -> None:
        """Serve the process that started a private daemon, and end when it does."""
        self._admit(connection, self._admission.peer_of(connection)).is_launcher = True

    def terminate(self) -> None:
        """Dump and end, as for SIGTERM. Safe to call from a signal handler."""
        self._submit(None, self._commands.termination())

    def hang_up(self) -> None:
        """End the clients' connections. The exit leaves them open while any thread is stuck."""
        for connection in self._connections.values():
            if not connection.is_launcher:  # It is yet to be told of a failure.
                with contextlib.suppress(OSError):
                    connection.socket.shutdown(socket.SHUT_RDWR)

    def run(self) -> Reply:
        """Serve until the daemon is to end, and return the reply to its last request."""
        while True:
            deadlines = [c.deadline for c in self._connections.values() if c.deadline is not None]
            if self._throttled:
                deadlines += [rates.requests.ready_at for rates in self._throttled.values()]
            for fair_queue in (self._control_queue, self._read_queue):
                if (due_at := fair_queue.advance()) is not None:
                    deadlines.append(due_at)
            timeout = max(min(deadlines) - time.monotonic(), 0) if deadlines else None
            events = self._poller.poll(timeout, _MAX_EVENTS)
            if self._throttled:
                self._unthrottle()
            for descriptor, _ in events:
                if ready := self._connections.get(descriptor):
                    if ready.unsent:
                        self._send(ready)
                    elif ready.rates:
                        self._receive_within_rate(ready, ready.rates)
                    else:
                        self._receive(ready)
                elif descriptor == self._wakeup:
                    os.eventfd_read(self._wakeup)
                elif listener := self._listeners.get(descriptor):
                    self._accept(listener)
            while not self._finished.empty():
                connection, request, reply = self._finished.get()
                if connection:
                    self._finish(connection, request, reply)
                if request.ends_daemon and (connection is None or "result" in reply):
                    return reply
            for connection in list(self._connections.values()) if deadlines else ():
                if connection.deadline is not None and connection.deadline <= time.monotonic():
                    self._close(connection)

    def _accept(self, listener: socket.socket) -> None:
        """Accept many connections at once, so that a flood does not keep the backlog full."""
        for _ in range(_MAX_ACCEPTS):
            try:
                accepted = listener.accept()[0]
            except BlockingIOError:
                return
            except OSError:
                time.sleep(0.05)  # Out of descriptors: the listener stays readable, so do not spin.
                return
            peer = self._admission.peer_of(accepted)
            if refusal := self._admission.refusal_of(
                peer, (c.peer for c in self._connections.values())
            ):
                with accepted, contextlib.suppress(OSError):
                    accepted.send(refusal, socket.MSG_DONTWAIT)
            else:
                self._admit(accepted, peer)

    def _admit(self, accepted: socket.socket, peer: Peer) -> _Connection:
        accepted.setblocking(False)
        rates = None if peer.is_admin else self._admission.user_limits[peer.uid]
        peer = replace(peer, has_hung_up=partial(_is_closed_by_peer, accepted))
        connection = _Connection(accepted, peer, rates)
        self._connections[accepted.fileno()] = connection
        self._poll_for(connection, select.EPOLLIN)
        return connection

    def _receive_within_rate(self, connection: _Connection, rates: UserLimits) -> None:
        """Receive, or leave the connection unread while its user is over the rate limit.

        A refusal would cost as much as an answer.
        """
        now = time.monotonic()
        if rates.requests.ready_at > now:
            self._poll_for(connection, 0)
            self._throttled[connection] = rates
        else:
            before = time.thread_time()
            self._receive(connection)
            rates.requests.charge(now, time.thread_time() - before)

    def _unthrottle(self) -> None:
        now = time.monotonic()
        for connection, rates in list(self._throttled.items()):
            if rates.requests.ready_at <= now:
                del self._throttled[connection]
                self._poll_for(connection, select.EPOLLIN)
                self._receive_within_rate(connection, rates)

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
            if connection.was_sent_descriptors and has_unread(connection.socket):
                raise protocol.too_early()
            # A scheduler sends one request over and over, so it is decoded and checked only once.
            is_repeated = connection.last_request is not None and body == connection.last_body
            message = None if is_repeated else protocol.decode(body)
        except BlockingIOError:
            return
        except OSError:
            self._close(connection)
        except ProtocolError as error:
            self._refuse(connection, error)
        else:
            connection.received, connection.deadline, connection.last_body = b"", None, body
            self._serve(connection, message)

    def _serve(self, connection: _Connection, message: Message | None) -> None:
        """Answer the message or queue its request. None repeats the connection's last request."""
        if message is not None:
            connection.last_request = None
            try:
                connection.last_request = self._parse(message, connection.peer)
            except OpctlError as error:
                self._reply(connection, protocol.failure(error))
                return
        request = connection.last_request
        assert request is not None
        if request.is_instant:
            self._reply(connection, reply_to(request))
        else:
            self._enqueue(connection, request)

    def _parse(self, message: Message, peer: Peer) -> Request:
        read = self._reader.parse(message, peer.uid) if self._reader else None
        return read or self._commands.parse(message, peer)

    def _enqueue(self, connection: _Connection, request: Request) -> None:
        peer, rates = connection.peer, connection.rates
        waiting = [c.peer for c in self._connections.values() if c.is_waiting]
        if is_full(peer, waiting, limits.MAX_WAITING, limits.MAX_WAITING_A_USER):
            hint = "give one at a time; if none of them ends, look for a file system that hangs"
            error = TooManyConnections("too many commands are waiting for the daemon", hint)
            self._reply(connection, protocol.failure(error))
            return
        # It keeps its place in the count even if its client leaves, which bounds the queue.
        connection.is_waiting = True
        self._poll_for(connection, 0)
        if rates and isinstance(request, ReadRequest):
            self._read_queue.add(peer.uid, request, rates.reads, partial(self._submit, connection))
        elif rates:
            limit = rates.dumps if request.syncs else rates.recents
            self._control_queue.add(peer.uid, request, limit, partial(self._submit, connection))
        else:
            self._submit(connection, request)

    def _submit(self, connection: _Connection | None, request: Request) -> None:
        def deliver(reply: Reply) -> None:
            self._finished.put((connection, request, reply))
            os.eventfd_write(self._wakeup, 1)

        if self._reader and isinstance(request, ReadRequest):
            self._reader.submit(request, deliver)
        else:
            self._control.submit(request, deliver)

    def _finish(self, connection: _Connection, request: Request, reply: Reply) -> None:
        is_read = isinstance(request, ReadRequest)
        connection.is_waiting = False
        if connection.rates:
            (self._read_queue if is_read else self._control_queue).finish()
        if is_read and "result" in reply:
            connection.descriptors = reply["result"].pop("descriptors", [])
        self._reply(connection, reply)

    def _refuse(self, connection: _Connection, error: OpctlError) -> None:
        connection.is_last_reply = True
        self._reply(connection, protocol.failure(error))

    def _reply(self, connection: _Connection, reply: Reply) -> None:
        connection.unsent = protocol.encode(reply)
        self._send(connection)

    def _send(self, connection: _Connection) -> None:
        try:
            if connection.descriptors:
                sent = socket.send_fds(
                    connection.socket, [connection.unsent], connection.descriptors
                )
                connection.was_sent_descriptors = True
                self._close_descriptors(connection)
            else:
                sent = connection.socket.send(connection.unsent)
            connection.unsent = connection.unsent[sent:]
        except BlockingIOError:
            pass
        except OSError:
            self._close(connection)
            return
        if connection.unsent:
            connection.deadline = connection.deadline or time.monotonic() + MESSAGE_SECONDS
            self._poll_for(connection, select.EPOLLOUT)
        elif connection.is_last_reply:
            self._close(connection)
        else:
            connection.deadline = None
            self._poll_for(connection, select.EPOLLIN)

    def _close_descriptors(self, connection: _Connection) -> None:
        if self._reader and connection.descriptors:
            self._reader.close_later(connection.descriptors)
            connection.descriptors = []

    def _poll_for(self, connection: _Connection, events: int) -> None:
        if events != connection.events:
            if connection.events:
                self._poller.unregister(connection.socket)
            if events:
                self._poller.register(connection.socket, events)
            connection.events = events

    def _close(self, connection: _Connection) -> None:
        self._poll_for(connection, 0)
        self._close_descriptors(connection)
        self._throttled.pop(connection, None)
        # The kernel counts descriptors in flight against their sender, which is root. So that
        # nobody can pile them up, a connection keeps its place until they are taken or dropped.
        if connection.was_sent_descriptors and has_unread(connection.socket):
            with contextlib.suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)
            connection.deadline = time.monotonic() + _LINGER_SECONDS
            return
        del self._connections[connection.socket.fileno()]
        connection.socket.close()
        if connection.is_launcher:
            self.terminate()
