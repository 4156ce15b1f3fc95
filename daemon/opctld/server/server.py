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
from opcore.errors import OpctlError, ProtocolError
from opctld.control.profiler import Profiler
from opctld.server import limits
from opctld.server.admission import Admission, is_full
from opctld.server.commands import Peer, Request, job_for
from opctld.server.control_thread import Reply, Worker, reply_to
from opctld.server.descriptor_passing import DescriptorServer, Loan, has_unread
from opctld.server.fair_queue import FairQueue
from opctld.server.limits import MESSAGE_SECONDS, Account

_MAX_EVENTS = 16
_MAX_ACCEPTS = 128
_READ_BYTES = 16384
_LINGER_SECONDS = 0.5


@dataclass(eq=False)
class _Connection:
    socket: socket.socket
    peer: Peer
    account: Account | None  # None for an administrator, who has no rates to keep to
    events: int = 0  # that it is registered for
    received: bytes = b""
    last_body: bytes = b""
    last_job: Request | None = None
    unsent: bytes = b""
    descriptors: list[int] = field(default_factory=list)  # go with the first of `unsent`
    deadline: float | None = None  # for a message that is on its way, in either direction
    is_waiting: bool = False  # for the control thread or the lender
    has_borrowed: bool = False
    is_last_reply: bool = False
    is_lifeline: bool = False


def _is_closed_by_peer(connected: socket.socket) -> bool:
    """One that has only shut down its sending side still waits for the reply."""
    poller = select.poll()
    poller.register(connected, select.POLLHUP)
    return bool(poller.poll(0))


class Server:
    def __init__(
        self,
        profiler: Profiler,
        worker: Worker,
        listener: socket.socket | None,
        admin_group: int | None,
        lender: DescriptorServer | None = None,
    ) -> None:
        self._profiler = profiler
        self._worker = worker
        self._lender = lender
        self._listeners: dict[int, socket.socket] = {}  # by descriptor
        self._path = listener.getsockname() if listener else None
        self._admission = Admission(admin_group)
        self._poller = select.epoll()
        self._connections: dict[int, _Connection] = {}  # by descriptor
        # Those that are left unread until their user is within the rate again, oldest first.
        self._paused: dict[_Connection, Account] = {}
        self._turns, self._loans = FairQueue(), FairQueue()
        self._finished: queue.SimpleQueue[tuple[_Connection | None, Request, Reply]]
        self._finished = queue.SimpleQueue()
        self._wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._poller.register(self._wakeup, select.EPOLLIN)
        if listener:
            self.listen(listener)

    def listen(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._listeners[listener.fileno()] = listener
        self._poller.register(listener, select.EPOLLIN)

    def add_lifeline(self, connection: socket.socket) -> None:
        """Serve the process that started a private daemon, and end when it does."""
        self._admit(connection, self._admission.peer_of(connection)).is_lifeline = True

    def terminate(self) -> None:
        """Dump and end, as for SIGTERM. Safe to call from a signal handler."""

        def stop() -> Reply:
            self._profiler.shut_down(forget_options=False)
            return {}

        self._queue(None, Request(stop, ends_daemon=True))

    def run(self) -> Reply:
        """Serve until the daemon is to end, and return how its last job went."""
        while True:
            deadlines = [c.deadline for c in self._connections.values() if c.deadline is not None]
            if self._paused:
                deadlines += [account.requests.ready_at for account in self._paused.values()]
            for turns in (self._turns, self._loans):
                if (turn_at := turns.advance()) is not None:
                    deadlines.append(turn_at)
            timeout = max(min(deadlines) - time.monotonic(), 0) if deadlines else None
            events = self._poller.poll(timeout, _MAX_EVENTS)
            if self._paused:
                self._resume()
            for descriptor, _ in events:
                if ready := self._connections.get(descriptor):
                    if ready.unsent:
                        self._send(ready)
                    elif ready.account:
                        self._receive_at_pace(ready, ready.account)
                    else:
                        self._receive(ready)
                elif descriptor == self._wakeup:
                    os.eventfd_read(self._wakeup)
                elif listener := self._listeners.get(descriptor):
                    self._accept(listener)
            while not self._finished.empty():
                connection, job, reply = self._finished.get()
                if connection:
                    connection.is_waiting = False
                    if connection.account:
                        (self._loans if isinstance(job, Loan) else self._turns).finish()
                    if isinstance(job, Loan) and "result" in reply:
                        connection.descriptors = reply["result"].pop("descriptors", [])
                    self._reply(connection, reply)
                if job.ends_daemon and (connection is None or "result" in reply):
                    return reply
            for connection in list(self._connections.values()) if deadlines else ():
                if connection.deadline is not None and connection.deadline <= time.monotonic():
                    self._close(connection)

    def _accept(self, listener: socket.socket) -> None:
        """Many at once, so that a flood does not keep the listener's queue full."""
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
        account = None if peer.is_admin else self._admission.accounts[peer.uid]
        peer = replace(peer, has_left=partial(_is_closed_by_peer, accepted))
        connection = _Connection(accepted, peer, account)
        self._connections[accepted.fileno()] = connection
        self._await(connection, select.EPOLLIN)
        return connection

    def _receive_at_pace(self, connection: _Connection, account: Account) -> None:
        """A refusal would cost as much as an answer, so whoever is too fast is made to wait."""
        now = time.monotonic()
        if account.requests.ready_at > now:
            self._await(connection, 0)
            self._paused[connection] = account
        else:
            before = time.thread_time()
            self._receive(connection)
            account.requests.charge(now, time.thread_time() - before)

    def _resume(self) -> None:
        now = time.monotonic()
        for connection, account in list(self._paused.items()):
            if account.requests.ready_at <= now:
                del self._paused[connection]
                self._await(connection, select.EPOLLIN)
                self._receive_at_pace(connection, account)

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
            if connection.has_borrowed and has_unread(connection.socket):
                raise protocol.too_early()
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
                loan = self._lender.job_for(request, connection.peer.uid) if self._lender else None
                job = loan or job_for(request, connection.peer, self._profiler, self._path)
            except OpctlError as error:
                self._reply(connection, protocol.failure(error))
                return
        assert job is not None
        connection.last_job = job
        if job.is_instant:
            self._reply(connection, reply_to(job))
        else:
            self._wait_for_control(connection, job)

    def _wait_for_control(self, connection: _Connection, job: Request) -> None:
        peer, account = connection.peer, connection.account
        waiting = [c.peer for c in self._connections.values() if c.is_waiting]
        if is_full(peer, waiting, limits.MAX_WAITING, limits.MAX_WAITING_A_USER):
            hint = "give one at a time; if none of them ends, look for a file system that hangs"
            error = OpctlError("too many commands are waiting for the daemon", hint)
            self._reply(connection, protocol.failure(error))
            return
        # It keeps its place in the count even if its client leaves, which bounds the queue.
        connection.is_waiting = True
        self._await(connection, 0)
        if account and isinstance(job, Loan):
            self._loans.add(peer.uid, job, account.loans, partial(self._queue, connection))
        elif account:
            pace = account.dumps if job.syncs else account.recents
            self._turns.add(peer.uid, job, pace, partial(self._queue, connection))
        else:
            self._queue(connection, job)

    def _queue(self, connection: _Connection | None, job: Request) -> None:
        def deliver(reply: Reply) -> None:
            self._finished.put((connection, job, reply))
            os.eventfd_write(self._wakeup, 1)

        if self._lender and isinstance(job, Loan):
            self._lender.submit(job, deliver)
        else:
            self._worker.submit(job, deliver)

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
                connection.has_borrowed = True
                self._give_back(connection)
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
            self._await(connection, select.EPOLLOUT)
        elif connection.is_last_reply:
            self._close(connection)
        else:
            connection.deadline = None
            self._await(connection, select.EPOLLIN)

    def _give_back(self, connection: _Connection) -> None:
        if self._lender and connection.descriptors:
            self._lender.give_back(connection.descriptors)
            connection.descriptors = []

    def _await(self, connection: _Connection, events: int) -> None:
        if events != connection.events:
            if connection.events:
                self._poller.unregister(connection.socket)
            if events:
                self._poller.register(connection.socket, events)
            connection.events = events

    def _close(self, connection: _Connection) -> None:
        self._await(connection, 0)
        self._give_back(connection)
        self._paused.pop(connection, None)
        # The kernel counts descriptors in flight against their sender, which is root. So that
        # nobody can pile them up, a connection keeps its place until they are taken or dropped.
        if connection.has_borrowed and has_unread(connection.socket):
            with contextlib.suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)
            connection.deadline = time.monotonic() + _LINGER_SECONDS
            return
        del self._connections[connection.socket.fileno()]
        connection.socket.close()
        if connection.is_lifeline:
            self.terminate()
