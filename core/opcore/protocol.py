"""The control protocol: length-prefixed msgpack maps. docs/reference/protocol.md describes it.

Every client command imports this module, so it avoids slow imports: `typing`, and `socket`, whose
enums take a tenth of the run time of `opctl status` to build. `_socket` is its base.
"""

from __future__ import annotations

import _socket
import os
import struct
import time

import msgpack

from opcore.errors import AccessDenied, OpctlError, ProtocolError, error_from_code
from opcore.locations import ADMIN_GROUP

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Message = dict[str, Any]

VERSION = 1
MAX_REQUEST_BYTES = 64 * 1024
MAX_REPLY_BYTES = 16 * 1024 * 1024
MAX_DESCRIPTORS = 32  # in one reply
PREFIX = struct.Struct(">I")

_FIRST_READ_BYTES = 16384
_MAX_DEPTH = 8
_REPLY_KEYS = {"version", "result"}
_BINARY_MARKS = b"\xc4\xc5\xc6"
_CURE = "talk to the daemon through opctl or opctl.Client, or see docs/reference/protocol.md"


def encode(message: Message) -> bytes:
    """Return a message as it is sent: with its version, after its length prefix."""
    versioned = {"version": VERSION, **message}
    try:
        body: bytes = msgpack.packb(versioned)
    except UnicodeEncodeError:
        body = msgpack.packb(_convert(versioned, _to_wire))
    return PREFIX.pack(len(body)) + body


def whole_body(data: bytes, limit: int) -> bytes | None:
    """Return the body of the message in `data`, or None while some of it is still to come."""
    if len(data) < PREFIX.size:
        return None
    (length,) = PREFIX.unpack_from(data)
    if length > limit:
        raise ProtocolError(f"a message of {length} bytes exceeds the limit of {limit}", _CURE)
    if len(data) > PREFIX.size + length:
        raise too_early()
    return data[PREFIX.size :] if len(data) == PREFIX.size + length else None


def too_early() -> ProtocolError:
    """Return the error for a pipelined request."""
    return ProtocolError("a message came before the last one was answered", _CURE)


def admins_only(command: str) -> AccessDenied:
    """Return the error for an ordinary user who gives an administrator's command."""
    return AccessDenied(
        f"only root and the group {ADMIN_GROUP} may {command} the profiler",
        hint=f"use sudo, or ask to be added to the group {ADMIN_GROUP}",
    )


def decode(body: bytes) -> Message:
    """Return the message in a body, which must be well formed and of this protocol version."""
    # msgpack allocates an array as soon as it reads its header, so bound that by the input.
    try:
        message = msgpack.unpackb(
            body, max_array_len=min(len(body), 65536), max_map_len=256, max_ext_len=0
        )
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise ProtocolError("the message is not valid msgpack", _CURE) from error
    if not isinstance(message, dict):
        raise ProtocolError("the message is not a map", _CURE)
    # Walking a reply costs more than all the rest, and only one with binary text needs it.
    is_plain_reply = message.keys() == _REPLY_KEYS and not any(
        map(body.__contains__, _BINARY_MARKS)
    )
    decoded: Message = message if is_plain_reply else _convert(message, _from_wire)
    if decoded.get("version") != VERSION:
        raise ProtocolError(
            f"the message has protocol version {decoded.get('version')!r}, not {VERSION}",
            hint="use the same release of opctl and opctld; restart the daemon after an upgrade",
        )
    return decoded


def failure(error: OpctlError) -> Message:
    """Return the reply that carries an error."""
    return {"error": {"code": error.code, "message": error.message, "hint": error.hint}}


def result_of(reply: Message) -> Message:
    """Return the result in a reply, or raise the error that it carries instead."""
    error, result = reply.get("error"), reply.get("result")
    if isinstance(error, dict):
        hint = None if error.get("hint") is None else str(error["hint"])
        raise error_from_code(str(error.get("code")), str(error.get("message")), hint)
    if not isinstance(result, dict):
        raise ProtocolError("the reply holds neither a result nor an error", _CURE)
    return result


def receive(
    connection: _socket.socket, limit: int, deadline: float, descriptors: list[int] | None = None
) -> Message:
    """Read one message by a `time.monotonic` deadline. Raises TimeoutError or EOFError.

    The descriptors that come with it are added to the list, even if it then fails.
    """
    data = b""
    while (body := whole_body(data, limit)) is None:
        set_deadline(connection, deadline)
        size = max(len(data), _FIRST_READ_BYTES)
        if descriptors is None:
            piece = connection.recv(size)
        else:
            piece = _receive_with(connection, size, descriptors)
        if not piece:
            raise EOFError
        data += piece
    return decode(body)


def _receive_with(connection: _socket.socket, size: int, descriptors: list[int]) -> bytes:
    room = _socket.CMSG_SPACE(MAX_DESCRIPTORS * struct.calcsize("i"))
    piece, parts, flags, _ = connection.recvmsg(size, room, _socket.MSG_CMSG_CLOEXEC)
    for level, kind, data in parts:
        if (level, kind) == (_socket.SOL_SOCKET, _socket.SCM_RIGHTS):
            descriptors += memoryview(data).cast("i")
    if flags & _socket.MSG_CTRUNC:
        raise OpctlError(
            "this process cannot take the files that the daemon sends",
            hint=f"it needs room for {MAX_DESCRIPTORS} more open files: raise `ulimit -n`",
        )
    return piece


def set_deadline(connection: _socket.socket, deadline: float) -> None:
    """Set the socket's timeout, unless it is within 10 ms already, which saves system calls."""
    seconds, current = max(deadline - time.monotonic(), 1e-6), connection.gettimeout()
    if not current or abs(current - seconds) > 0.01:
        connection.settimeout(seconds)


def peer_credentials(connection: _socket.socket) -> tuple[int, int, int]:
    """Return the pid, uid and gid that the kernel recorded for the other end."""
    layout = struct.Struct("iII")
    return layout.unpack(
        connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, layout.size)
    )


def _convert(value: Any, leaf: Any, depth: int = 0) -> Any:
    """Return a copy of a nested value, with `leaf` applied to every key and scalar."""
    if depth > _MAX_DEPTH:
        raise ProtocolError("the message is nested too deeply", _CURE)
    if isinstance(value, dict):
        return {leaf(key): _convert(item, leaf, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert(item, leaf, depth + 1) for item in value]
    return leaf(value)


def _to_wire(value: object) -> object:
    """Turn text that is not UTF-8, as a file name may be, into bytes. msgpack would refuse it."""
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            return os.fsencode(value)
    return value


def _from_wire(value: object) -> object:
    return os.fsdecode(value) if isinstance(value, bytes) else value
