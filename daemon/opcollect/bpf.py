"""Asks the kernel how long the BPF programs are that it holds already.

kallsyms gives only their starts. What follows one may be code that it does not list, such as a
seccomp filter, so a length cannot be guessed from the next start.
"""

import ctypes
import os
import struct
from typing import Any

_SYSCALL = {"x86_64": 321, "aarch64": 280}.get(os.uname().machine)
_PROG_GET_NEXT_ID, _PROG_GET_FD_BY_ID, _OBJ_GET_INFO_BY_FD = 11, 13, 15
_MAX_FUNCTIONS = 256
# bpf_prog_info, as far as nr_jited_ksyms, nr_jited_func_lens, jited_ksyms and jited_func_lens.
_PROGRAM_INFO = struct.Struct("=104xIIQQ")

_libc = ctypes.CDLL(None)


def function_lengths() -> dict[int, int]:
    """Return each compiled function's length by its address. It needs CAP_SYS_ADMIN."""
    lengths: dict[int, int] = {}
    identifiers = (ctypes.c_uint32 * 3)()  # The one to start after, the next one, and flags.
    while _bpf(_PROG_GET_NEXT_ID, identifiers) == 0:
        identifiers[0], identifiers[1] = identifiers[1], 0
        if (descriptor := _bpf(_PROG_GET_FD_BY_ID, identifiers)) >= 0:
            try:
                lengths |= _functions_of(descriptor)
            finally:
                os.close(descriptor)
    return lengths


def _functions_of(descriptor: int) -> dict[int, int]:
    starts, lengths = (ctypes.c_uint64 * _MAX_FUNCTIONS)(), (ctypes.c_uint32 * _MAX_FUNCTIONS)()
    arrays = ctypes.addressof(starts), ctypes.addressof(lengths)
    info = _buffer(_PROGRAM_INFO.pack(_MAX_FUNCTIONS, _MAX_FUNCTIONS, *arrays))
    request = _buffer(struct.pack("=IIQ", descriptor, len(info), ctypes.addressof(info)))
    if _bpf(_OBJ_GET_INFO_BY_FD, request) < 0:
        return {}
    return {start: length for start, length in zip(starts, lengths, strict=True) if start}


def _buffer(content: bytes) -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(content, len(content))


def _bpf(command: int, attributes: "ctypes.Array[Any]") -> int:
    if _SYSCALL is None:
        return -1
    size = ctypes.c_long(ctypes.sizeof(attributes))
    return int(_libc.syscall(ctypes.c_long(_SYSCALL), ctypes.c_long(command), attributes, size))
