"""The bpf system call: maps, and the loading of programs."""

import ctypes
import errno
import os
import struct
import weakref
from typing import Any

ARRAY, HASH, PROGRAM_ARRAY, EVENT_ARRAY, HASH_OF_MAPS = 2, 1, 3, 4, 13
MMAPABLE, VARYING_LENGTH = 1 << 10, 1 << 12

_SYSCALL = {"x86_64": 321, "aarch64": 280}.get(os.uname().machine)
_MAP_CREATE, _MAP_UPDATE, _MAP_DELETE, _PROGRAM_LOAD = 0, 2, 3, 5
_PERF_EVENT_PROGRAM = 7
_KEY_BYTES = 4
_LOG_BYTES = 1 << 16

_libc = ctypes.CDLL(None, use_errno=True)


def buffer(content: bytes) -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(content, len(content))


def bpf(command: int, attributes: "ctypes.Array[Any]") -> int:
    """Make the call. Raises OSError."""
    if _SYSCALL is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    size = ctypes.c_long(ctypes.sizeof(attributes))
    result = int(_libc.syscall(ctypes.c_long(_SYSCALL), ctypes.c_long(command), attributes, size))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Object:
    """A descriptor of a map or a program. It is closed with the last reference to it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False


class Map(Object):
    """A map whose keys are 32-bit numbers. The maps in a map of maps resemble `inner`."""

    def __init__(
        self, kind: int, value_size: int, length: int, flags: int = 0, inner: "Map | None" = None
    ) -> None:
        fields = kind, _KEY_BYTES, value_size, length, flags, inner.descriptor if inner else 0
        super().__init__(bpf(_MAP_CREATE, buffer(struct.pack("=6I4x16s", *fields, b"opctl"))))

    def put(self, key: int, descriptor: int) -> None:
        """Store an event, a program or a map."""
        self._call(_MAP_UPDATE, key, ctypes.c_uint32(descriptor))

    def delete(self, key: int) -> None:
        self._call(_MAP_DELETE, key, None)

    def _call(self, command: int, key: int, value: ctypes.c_uint32 | None) -> None:
        number = ctypes.c_uint32(key)
        addresses = ctypes.addressof(number), 0 if value is None else ctypes.addressof(value)
        bpf(command, buffer(struct.pack("=I4xQQ", self.descriptor, *addresses)))


def load_program(name: str, code: bytes, licence: bytes, *, with_log: bool = False) -> Object:
    """Load a program for perf events. `with_log`, the error has the verifier's last words."""
    instructions, licence_text = buffer(code), buffer(licence)
    log = ctypes.create_string_buffer(_LOG_BYTES if with_log else 0)
    attributes = struct.pack(
        "=IIQQIIQ8x16s",
        _PERF_EVENT_PROGRAM,
        len(code) // 8,
        ctypes.addressof(instructions),
        ctypes.addressof(licence_text),
        with_log,
        len(log),
        ctypes.addressof(log) if with_log else 0,
        f"opctl_{name}".encode(),
    )
    try:
        return Object(bpf(_PROGRAM_LOAD, buffer(attributes)))
    except OSError as error:
        error.add_note(log.value.decode(errors="replace"))
        raise
