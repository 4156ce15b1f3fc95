"""Asks the kernel how long the BPF programs are that it holds already.

kallsyms gives only their starts. What follows one may be code that it does not list, such as a
seccomp filter, so a length cannot be guessed from the next start.
"""

import contextlib
import ctypes
import struct

from opcollect.bpf.syscall import Object, bpf, buffer, read_info

_PROG_GET_NEXT_ID, _PROG_GET_FD_BY_ID = 11, 13
_MAX_FUNCTIONS = 256
# bpf_prog_info, as far as nr_jited_ksyms, nr_jited_func_lens, jited_ksyms and jited_func_lens.
_PROGRAM_INFO = struct.Struct("=104xIIQQ")


def function_lengths() -> dict[int, int]:
    """Return each compiled function's length by its address. It needs CAP_SYS_ADMIN."""
    lengths: dict[int, int] = {}
    identifiers = (ctypes.c_uint32 * 3)()  # The one to start after, the next one, and flags.
    with contextlib.suppress(OSError):  # The list ends with an error.
        while True:
            bpf(_PROG_GET_NEXT_ID, identifiers)
            identifiers[0], identifiers[1] = identifiers[1], 0
            with contextlib.suppress(OSError):
                lengths |= _functions_of(Object(bpf(_PROG_GET_FD_BY_ID, identifiers)))
    return lengths


def _functions_of(program: Object) -> dict[int, int]:
    starts, lengths = (ctypes.c_uint64 * _MAX_FUNCTIONS)(), (ctypes.c_uint32 * _MAX_FUNCTIONS)()
    arrays = ctypes.addressof(starts), ctypes.addressof(lengths)
    info = buffer(_PROGRAM_INFO.pack(_MAX_FUNCTIONS, _MAX_FUNCTIONS, *arrays))
    read_info(program, info)
    return {start: length for start, length in zip(starts, lengths, strict=True) if start}
