"""Where each version of CPython keeps the fields that lead to a thread's frames.

tests/workloads/python_layout.c prints these from an interpreter's headers. They are the same on
x86-64 and arm64.
"""

import struct
from typing import NamedTuple

DEBUG_OFFSETS_BYTES = 1024
_COOKIE = b"xdebugpy"
_LAST_CANDIDATE_LEVEL = 0xC


class Layout(NamedTuple):
    """Offsets in bytes, in the order of PythonLayout in bpf/python.h. A `minor` of 0 is unknown."""

    minor: int = 0
    object_header: int = 16  # The size of a PyObject.
    ascii_data: int = 48  # Where a str has its characters, if they are ASCII and if not.
    wide_data: int = 72
    kind_shift: int = 2  # The bit of a str's state at which its kind begins.
    first_interpreter: int = 0  # In _PyRuntime.
    next_interpreter: int = 0  # In a PyInterpreterState.
    first_thread: int = 0
    next_thread: int = 8  # In a PyThreadState.
    thread_id: int = 0
    thread_frame: int = 0  # Its innermost frame or, in 3.11 and 3.12, its _PyCFrame.
    cframe_frame: int = 0
    cframe_previous: int = 0
    frame_previous: int = 0
    frame_code: int = 0
    frame_instruction: int = 0
    frame_entry: int = 0  # is_entry in 3.11, and then the owner.
    frame_copy: int = 0  # Which thread-local copy of the bytecode it runs.
    code_first_line: int = 0
    code_name: int = 0  # From 3.11, the qualified one.
    code_file: int = 0
    code_lines: int = 0
    code_bytecode: int = 0
    code_copies: int = 0


_3_8 = Layout(
    minor=8, first_interpreter=32, first_thread=8, thread_id=176, thread_frame=24,
    frame_previous=24, frame_code=32, frame_instruction=104,
    code_first_line=40, code_name=112, code_file=104, code_lines=120,
)  # fmt: skip
_3_11 = Layout(
    minor=11, first_interpreter=40, first_thread=16, thread_id=152, thread_frame=56,
    cframe_frame=8, cframe_previous=16,
    frame_previous=48, frame_code=32, frame_instruction=56, frame_entry=68,
    code_first_line=72, code_name=128, code_file=112, code_lines=136, code_bytecode=184,
)  # fmt: skip
_3_12 = _3_11._replace(
    minor=12, ascii_data=40, wide_data=56, first_thread=72, thread_id=136,
    cframe_frame=0, cframe_previous=8, frame_previous=8, frame_code=0, frame_entry=70,
    code_first_line=68, code_bytecode=192,
)  # fmt: skip
FIXED_LAYOUTS = {
    8: _3_8,
    9: _3_8._replace(minor=9),
    10: _3_8._replace(minor=10, frame_instruction=96),
    11: _3_11,
    12: _3_12,
}

# From 3.13, _PyRuntime begins with _Py_DebugOffsets. This is the word of that which has each field.
_DEBUG_VERSIONS = 13, 14, 15
_DEBUG_WORDS = {
    "object_header": (44, 50, 58),
    "ascii_data": (70, 80, 92),
    "first_interpreter": (5, 5, 5),
    "next_interpreter": (8, 8, 8),
    "first_thread": (9, 9, 9),
    "next_thread": (21, 24, 24),
    "thread_id": (24, 27, 30),
    "thread_frame": (23, 26, 26),
    "frame_previous": (29, 32, 40),
    "frame_code": (30, 33, 41),
    "frame_instruction": (31, 34, 42),
    "frame_entry": (33, 36, 44),
    "frame_copy": (None, 38, 46),
    "code_first_line": (39, 44, 52),
    "code_name": (37, 42, 50),
    "code_file": (35, 40, 48),
    "code_lines": (38, 43, 51),
    "code_bytecode": (43, 48, 56),
    "code_copies": (None, 49, 57),
}


def is_released(version: int) -> bool:
    """Whether this PY_VERSION_HEX is of Python 3, and past the betas, in which layouts change."""
    return version >> 24 == 3 and version >> 4 & 0xF >= _LAST_CANDIDATE_LEVEL


def from_debug_offsets(content: bytes) -> Layout:
    """Return the layout that the first DEBUG_OFFSETS_BYTES of _PyRuntime state."""
    words = struct.unpack(f"<{DEBUG_OFFSETS_BYTES // 8}Q", content)
    minor, is_free_threaded = words[1] >> 16 & 0xFF, words[2]
    if not (content.startswith(_COOKIE) and is_released(words[1]) and minor in _DEBUG_VERSIONS):
        return Layout()
    column = _DEBUG_VERSIONS.index(minor)
    layout = Layout(
        minor,
        kind_shift=8 if is_free_threaded and minor >= 14 else 2,
        **{name: words[at] for name, row in _DEBUG_WORDS.items() if (at := row[column])},
    )
    is_sound = (
        layout.object_header == (32 if is_free_threaded else 16)
        and layout.ascii_data == layout.object_header + 24
        and layout.code_lines == layout.code_name + 8 == layout.code_file + 24
        and max(layout) <= 0xFFFF
    )
    return layout._replace(wide_data=layout.ascii_data + 16) if is_sound else Layout()
