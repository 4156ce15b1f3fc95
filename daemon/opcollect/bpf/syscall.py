"""The bpf system call: maps, and the loading of programs."""

import contextlib
import ctypes
import errno
import mmap
import os
import resource
import struct
import weakref
from typing import Any

from opcore.rlimits import raise_soft_limits

ARRAY, HASH, PROGRAM_ARRAY, EVENT_ARRAY, HASH_OF_MAPS = 2, 1, 3, 4, 13
MMAPABLE, VARYING_LENGTH = 1 << 10, 1 << 12
# The type and config of the perf event that a program writes through.
OUTPUT_EVENT = 1, 10

_SYSCALL = {"x86_64": 321, "aarch64": 280}.get(os.uname().machine)
_MAP_CREATE, _MAP_UPDATE, _MAP_DELETE, _PROGRAM_LOAD = 0, 2, 3, 5
_MAP_GET_FD_BY_ID, _OBJ_GET_INFO_BY_FD = 14, 15
_PERF_EVENT_PROGRAM = 7
_KEY_BYTES = 4
_LOG_BYTES = 1 << 16

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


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


def mapped(array: Object, size: int) -> "ctypes.Array[ctypes.c_char]":
    """Map an array's memory. Python's own mmap would hold a descriptor for each. Raises OSError."""
    protection = mmap.PROT_READ | mmap.PROT_WRITE
    address = _libc.mmap(None, size, protection, mmap.MAP_SHARED, array.descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = (ctypes.c_char * size).from_address(address)
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    return memory


def read_info(target: Object, info: "ctypes.Array[Any]") -> None:
    """Have the kernel fill in a bpf_map_info or a bpf_prog_info. Raises OSError."""
    request = struct.pack("=IIQ", target.descriptor, ctypes.sizeof(info), ctypes.addressof(info))
    bpf(_OBJ_GET_INFO_BY_FD, buffer(request))


def map_id(target: Object) -> int:
    info = (ctypes.c_uint32 * 2)()  # Its type, and its ID.
    read_info(target, info)
    return int(info[1])


def map_exists(identifier: int) -> bool:
    """Whether anyone still holds that map. It needs CAP_SYS_ADMIN, and raises OSError."""
    try:
        os.close(bpf(_MAP_GET_FD_BY_ID, (ctypes.c_uint32 * 3)(identifier)))
    except FileNotFoundError:
        return False
    return True


def _lift_locked_memory_limit() -> None:
    """Before Linux 5.11, maps and programs count against this limit, even for root."""
    raise_soft_limits(resource.RLIMIT_MEMLOCK)
    with contextlib.suppress(ValueError):  # Raising the hard limit takes CAP_SYS_RESOURCE.
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY,) * 2)


class Map(Object):
    """A map whose keys are 32-bit numbers. The maps in a map of maps resemble `inner`."""

    def __init__(
        self, kind: int, value_size: int, length: int, flags: int = 0, inner: "Map | None" = None
    ) -> None:
        _lift_locked_memory_limit()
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
