"""The kernel's broadcasts: changes of uid, and modules and CPUs coming and going."""

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Iterator

from opcollect.perf import syscalls

_NETLINK_CONNECTOR, _NETLINK_KOBJECT_UEVENT = 11, 15
_CN_IDX_PROC = _CN_VAL_PROC = _PROC_CN_MCAST_LISTEN = 1
_NLMSG_DONE = 3
_PROC_EVENT_NONE, _PROC_EVENT_UID = 0, 4
_SO_RCVBUFFORCE = 33
# nlmsghdr, cn_msg, then the first word of the payload: an operation, or the kind of an event.
_MESSAGE = struct.Struct("=IHHII IIIIHH I")
_KIND_OFFSET = _MESSAGE.size - 4
_ERROR_OFFSET = _KIND_OFFSET + 16


def subscribe_to_owner_changes() -> socket.socket | None:
    """Return a socket that is told of changes of uid.

    Returns None without privilege, and in a PID or network namespace, where the kernel is silent.
    """
    with contextlib.ExitStack() as cleanup, contextlib.suppress(OSError):
        connector = cleanup.enter_context(_listen(_NETLINK_CONNECTOR))
        syscalls.attach_socket_filter(connector.fileno(), _only_acknowledgements_and_uid_changes())
        cookie = int.from_bytes(os.urandom(3))
        header = (_MESSAGE.size, _NLMSG_DONE, 0, 0, 0)
        connector.send(
            _MESSAGE.pack(
                *header, _CN_IDX_PROC, _CN_VAL_PROC, 0, cookie, 4, 0, _PROC_CN_MCAST_LISTEN
            )
        )
        # The acknowledgement is queued before send() returns, if it comes at all.
        for message in _pending(connector):
            *_, acknowledged, _, _, kind = _MESSAGE.unpack_from(message)
            error = any(message[_ERROR_OFFSET : _ERROR_OFFSET + 4])
            if kind == _PROC_EVENT_NONE and acknowledged == cookie + 1 and not error:
                cleanup.pop_all()
                return connector
    return None


def subscribe_to_devices() -> socket.socket | None:
    try:
        return _listen(_NETLINK_KOBJECT_UEVENT)
    except OSError:
        return None


def module_changes(devices: socket.socket) -> list[tuple[str, str]]:
    """Return the action, "add" or "remove", and the module of each announcement so far."""
    changes = []
    try:
        for message in _pending(devices):
            action, _, module = os.fsdecode(message.partition(b"\0")[0]).partition("@/module/")
            if module:
                changes.append((action, module))
    except OSError:
        changes.append(("add", ""))  # Announcements were lost, so any module may have been here.
    return changes


def cpus_changed(devices: socket.socket) -> bool:
    """Whether any announcement so far says that a CPU went online or offline, or was lost."""
    prefixes = tuple(action + b"@/devices/system/cpu/" for action in (b"online", b"offline"))
    try:
        return sum(message.startswith(prefixes) for message in _pending(devices)) > 0
    except OSError:
        return True


def _listen(protocol: int) -> socket.socket:
    listener = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, protocol)
    try:
        with contextlib.suppress(PermissionError):
            listener.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 4 << 20)
        listener.bind((0, 1))
    except OSError:
        listener.close()
        raise
    return listener


def _pending(listener: socket.socket) -> Iterator[bytes]:
    with contextlib.suppress(BlockingIOError):
        while True:
            message, (sender, _) = listener.recvfrom(8192)
            if sender == 0:
                yield message


def _only_acknowledgements_and_uid_changes() -> bytes:
    """Return a classic BPF filter, so that no message of a fork, exec or exit is queued."""
    load_word, jump_if_equal, accept_bytes = 0x20, 0x15, 0x06
    uid_as_loaded = int.from_bytes(_PROC_EVENT_UID.to_bytes(4, sys.byteorder), "big")
    program = [
        (load_word, 0, 0, _KIND_OFFSET),
        (jump_if_equal, 2, 0, _PROC_EVENT_NONE),
        (jump_if_equal, 1, 0, uid_as_loaded),
        (accept_bytes, 0, 0, 0),
        (accept_bytes, 0, 0, 0xFFFF),
    ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
