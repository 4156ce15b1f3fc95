"""A connection to a daemon, on which nothing waits past a deadline.

The protocol is imported on first use, so that `doctor` and `--help` run without msgpack.
"""

from __future__ import annotations

import _socket
import contextlib
import os
import time

from opcore import locations, proc
from opcore.errors import AccessDenied, DaemonEnded, DaemonTimeout, DaemonUnavailable, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from opcore.protocol import Message

_LAST_THREAD_SECONDS = 5


class Connection:
    def __init__(self, connected: _socket.socket) -> None:
        from opcore import protocol

        self.socket = connected
        self._protocol = protocol

    @classmethod
    def unconnected(cls) -> Connection:
        return cls(_socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM))

    @classmethod
    def to_daemon(cls, session_dir: str, deadline: float) -> Connection:
        """Connect to the daemon of a session directory, or raise DaemonUnavailable."""
        for path in locations.socket_candidates(session_dir):
            connection = cls.unconnected()
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(connection.close)
                if connection.connect(path, deadline) == 0:
                    cleanup.pop_all()
                    return connection
        raise DaemonUnavailable(
            f"no daemon is running for {session_dir}",
            hint="start one with `opctl start`, or give the --session-dir that it was started with",
        )

    def connect(self, path: str, deadline: float) -> int:
        """Connect to a socket of root or of this user. Return 0, or the errno of the failure."""
        self.socket.setblocking(False)
        while True:
            try:
                self.socket.connect(path)
                break
            except BlockingIOError:  # Its queue of connections is full.
                if time.monotonic() >= deadline:
                    raise _timeout() from None
                time.sleep(0.01)
            except OSError as error:
                return error.errno or -1
        _, uid, _ = self._protocol.peer_credentials(self.socket)
        if uid not in (0, os.geteuid()):
            raise AccessDenied(
                f"{path} is served by uid {uid}, who is neither root nor you",
                hint="ask an administrator to remove it",
            )
        return 0

    def call(
        self, request: Message | bytes, deadline: float, descriptors: list[int] | None = None
    ) -> Message:
        """Send a request and return its result, or raise the error in the daemon's reply."""
        protocol = self._protocol
        data = request if isinstance(request, bytes) else encode_request(request)
        try:
            protocol.set_deadline(self.socket, deadline)
            # A daemon that turns us away may have said why before it closed.
            try:  # noqa: SIM105 - suppress() is a twentieth of the cost of a counters call
                self.socket.sendall(data, _socket.MSG_NOSIGNAL)
            except BrokenPipeError:
                pass
            reply = protocol.receive(self.socket, protocol.MAX_REPLY_BYTES, deadline, descriptors)
        except TimeoutError:
            raise _timeout() from None
        except (EOFError, ConnectionError):
            raise DaemonEnded(
                "the daemon ended before it answered, so its last samples may be lost",
                hint="`opctl start` resumes; if it ends again, `opctl doctor` looks for the cause",
            ) from None
        result: Message = protocol.result_of(reply)
        return result

    def is_open(self) -> bool:
        """Whether the daemon is still connected. Between requests, it sends nothing but EOF."""
        self.socket.setblocking(False)
        try:
            self.socket.recv(1, _socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def wait_for_daemon_to_exit(self, deadline: float) -> None:
        pid, _, _ = self._protocol.peer_credentials(self.socket)
        self._protocol.set_deadline(self.socket, deadline)
        try:
            with contextlib.suppress(ConnectionError):
                self.socket.recv(1)
        except TimeoutError:
            raise _timeout() from None
        # It hangs up a moment before it is gone. A thread that waits for a user's FUSE server
        # cannot be killed, and may never go.
        while proc.start_ticks(pid) and time.monotonic() < deadline:
            if proc.is_zombie(pid):
                deadline = min(deadline, time.monotonic() + _LAST_THREAD_SECONDS)
            time.sleep(0.002)

    def close(self) -> None:
        self.socket.close()


def encode_request(request: Message) -> bytes:
    from opcore import protocol

    data = protocol.encode(request)
    if len(data) > protocol.MAX_REQUEST_BYTES:
        raise UsageError(
            f"the request is {len(data)} bytes, over the limit of {protocol.MAX_REQUEST_BYTES}",
            hint="give fewer or shorter values; one glob can stand for many images",
        )
    return data


def _timeout() -> DaemonTimeout:
    return DaemonTimeout(
        "the daemon did not answer in time",
        hint="it may be stopped, or waiting for its disk, and will finish only what it had begun; "
        "look at `opctl status`, or allow longer with --timeout",
    )
