"""Reads the names of tracepoints from perf's tracing data.

A pipe from before Linux 4.14 names them nowhere else. The layout is that of trace-cmd's version 6
files, which tools/perf/util/trace-event-info.c writes.
"""

import contextlib
import io
import re
import struct
from collections.abc import Iterator

# The formats come first, and those of all of a kernel's tracepoints take a few megabytes.
MAX_BYTES = 16 * 1024**2

_START = re.compile(rb"\x17\x08\x44tracing[\d.]+\0\0.{5}header_page\0", re.DOTALL)
_FORMAT = re.compile(rb"name: (\S{1,256})\nID: (\d{1,10})\n")
_SYSTEM = re.compile(rb"([^\0]{1,256})\0")
_COUNT, _SIZE = struct.Struct("=I"), struct.Struct("=Q")


def names_in(data: bytes) -> dict[int, bytes]:
    """Return `SYSTEM:NAME` by tracepoint ID, for as much of the data as can be read."""
    names: dict[int, bytes] = {}
    with contextlib.suppress(struct.error, OverflowError):
        for system, text in _formats(data):
            if not (found := _FORMAT.match(text)):
                break
            names[int(found[2])] = b"%s:%s" % (system, found[1])
    return names


def _formats(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each tracepoint's system, and the text of its file `format`."""
    stream = io.BytesIO(data)

    def number(layout: struct.Struct) -> int:
        return int(layout.unpack(stream.read(layout.size))[0])

    def formats_of(system: bytes) -> Iterator[tuple[bytes, bytes]]:
        return ((system, stream.read(number(_SIZE))) for _ in range(number(_COUNT)))

    if not (start := _START.match(data)):
        return
    stream.seek(start.end())
    stream.seek(number(_SIZE) + len(b"header_event\0"), io.SEEK_CUR)
    stream.seek(number(_SIZE), io.SEEK_CUR)
    yield from formats_of(b"ftrace")
    for _ in range(number(_COUNT)):
        if not (system := _SYSTEM.match(data, stream.tell())):
            return
        stream.seek(system.end())
        yield from formats_of(system[1])
