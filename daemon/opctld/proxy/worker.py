"""The fork server of the proxies. Its standard input is a socket to the daemon.

Only a process with one thread may enter a user namespace, which rules out the daemon. A fork takes
a millisecond, where a new Python would take longer than many programs run. The server itself keeps
the daemon's identity and touches no user's file, so no user can stop it.
"""

import contextlib
import errno
import os
import signal
import socket
import time
from typing import Any, NamedTuple

import msgpack

from opcollect.perf import syscalls
from opctld.proxy import operations, privileges
from opctld.proxy.limits import IDLE_SECONDS, MAX_MESSAGE_BYTES

# A proxy that waits for a hung FUSE server cannot be killed, so they could pile up.
_MAX_PROXIES_A_USER = 64
_SERVER_IDLE_SECONDS = 600


class _Child(NamedTuple):
    number: int
    uid: int


class _Server:
    def __init__(self, daemon: socket.socket) -> None:
        self._daemon = daemon
        self._children: dict[int, _Child] = {}  # By pid, until they are reaped.

    def run(self) -> None:
        used_at = time.monotonic()
        try:
            while self._children or time.monotonic() < used_at + _SERVER_IDLE_SECONDS:
                self._daemon.settimeout(IDLE_SECONDS if self._children else _SERVER_IDLE_SECONDS)
                with contextlib.suppress(TimeoutError):
                    message, given, _, _ = socket.recv_fds(self._daemon, MAX_MESSAGE_BYTES, 2)
                    if not message:
                        return
                    used_at = time.monotonic()
                    self._obey(msgpack.unpackb(message), given)
                self._reap()
        finally:
            for pid in self._children:
                os.kill(pid, signal.SIGKILL)

    def _obey(self, request: dict[str, Any], descriptors: list[int]) -> None:
        if "end" in request:
            for pid, child in self._children.items():
                if child.number == request["end"]:
                    os.kill(pid, signal.SIGKILL)
            return
        uid = request["credentials"][0]
        if sum(child.uid == uid for child in self._children.values()) < _MAX_PROXIES_A_USER:
            with contextlib.suppress(OSError):  # The daemon finds the proxy's socket closed.
                self._children[self._fork(request, *descriptors)] = _Child(request["start"], uid)
        for descriptor in descriptors:
            os.close(descriptor)

    def _fork(self, request: dict[str, Any], connection: int, namespace: int = -1) -> int:
        if pid := os.fork():
            return pid
        try:
            self._daemon.close()
            uid, gid, groups = request["credentials"]
            _become(uid, gid, groups, namespace)
            _serve(socket.socket(fileno=connection))
        finally:
            os._exit(0)

    def _reap(self) -> None:
        while self._children and (pid := os.waitpid(-1, os.WNOHANG)[0]):
            del self._children[pid]


def _become(uid: int, gid: int, groups: list[int], namespace: int) -> None:
    """Take a process's identity and user namespace, and keep no right that it lacks."""
    if os.geteuid() == 0:
        os.setgroups(groups)
        os.setresgid(gid, gid, gid)
        privileges.set_uid_keeping_capabilities(uid)
    syscalls.forbid_new_privileges_and_tracing()
    if namespace >= 0:
        privileges.enter_user_namespace(namespace)
    privileges.drop_capabilities()
    syscalls.forbid_new_privileges_and_tracing()  # A change of credentials can allow tracing again.


def _serve(daemon: socket.socket) -> None:
    daemon.settimeout(IDLE_SECONDS)
    told_seconds = 0.0
    while True:
        message, given, _, _ = socket.recv_fds(daemon, MAX_MESSAGE_BYTES, 2)
        if not message:
            return
        name, *arguments = msgpack.unpackb(message)
        opened: list[int] = []
        try:
            reply = {"result": _perform(name, [*given, *arguments], opened)}
        except OSError as error:
            reply = {"errno": error.errno or errno.EIO}
        reply["cpu_seconds"] = (seconds := time.process_time()) - told_seconds
        told_seconds = seconds
        socket.send_fds(daemon, [msgpack.packb(reply)], opened)
        for descriptor in given + opened:
            os.close(descriptor)


def _perform(name: str, arguments: list[Any], opened: list[int]) -> object:
    if name == "pin":
        opened.append(operations.pin(*arguments))
        return None
    if name == "copy":
        return operations.copy(*arguments)
    descriptor, *path = arguments
    if name == "readlink":
        return os.readlink(path[0], dir_fd=descriptor)
    status = os.lstat(path[0], dir_fd=descriptor) if path else os.fstat(descriptor)
    return [tuple(status), status.st_mtime_ns, status.st_ctime_ns]


if __name__ == "__main__":
    _Server(socket.socket(fileno=0)).run()
