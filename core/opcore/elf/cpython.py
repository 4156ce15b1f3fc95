"""Tells CPython's code from that of a program into which it is linked."""

import re
import struct

from opcore.elf.functions import Functions

# CPython gives each of its global symbols such a name, as a module does only to its PyInit.
_OWN_NAME = re.compile(rb"_?Py(?!Init_)")
_LOOP = b"_PyEval_EvalFrameDefault"
_FIRST_GLOBAL_INFO = 1 << 4


def interpreter_code(functions: Functions, names: bytearray) -> bytes:
    """Return the start and the end of each range of it, in 8 bytes each. `names` has all names.

    A linker keeps each object's functions together. So the local ones between two of CPython's
    global ones are its own too.
    """
    if _LOOP not in names:
        return b""
    bounds: list[int] = []
    is_inside = False
    for start, (size, name, info, _) in sorted(functions.sized.items()):
        if _OWN_NAME.match(name):
            if not is_inside:
                bounds += start, start
            bounds[-1], is_inside = start + size, True
        elif info >= _FIRST_GLOBAL_INFO:
            is_inside = False
    return struct.pack(f"<{len(bounds)}Q", *(min(bound, 2**64 - 1) for bound in bounds))
