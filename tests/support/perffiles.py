"""Builds perf.data files, for what a real perf on this machine cannot be made to write.

By default their records are those of `replay`, which have an address, a task and a time.
"""

import struct
import tempfile
from collections import Counter
from pathlib import Path

import zstandard

from opanalysis.imports.perf import write_session
from opcollect.perfdata.conversion import Request
from opcore.store import access
from tests.support.replay import record
from tests.support.sessions import read_session

IP, TID, TIME, ADDR, READ, CHAIN, ID, CPU, PERIOD, STREAM_ID, RAW, BRANCHES, REGS, STACK = (
    1 << bit for bit in range(14)
)
WEIGHT, IDENTIFIER, REGS_INTR, CGROUP = 1 << 14, 1 << 16, 1 << 18, 1 << 21
USUAL = IP | TID | TIME
ROUND = record(68, 0, b"")


def words(*numbers):
    return struct.pack(f"={len(numbers)}Q", *numbers)


def attributes(fields=USUAL, *, kind=1, config=0, read_format=0, registers=0, flags=0):
    """Return the attributes of an event with a period of 1000, by default a software event."""
    head = struct.pack("=IIQQQQQ", kind, 128, config, 1000, fields, read_format, 1 << 18 | flags)
    return (head.ljust(80, b"\0") + words(registers, 0, registers)).ljust(128, b"\0")


def text(string):
    return struct.pack("=I", 64) + string.encode().ljust(64, b"\0")


def build_id(name, digits):
    raw = bytes.fromhex(digits)
    body = struct.pack("=i20sB3x", -1, raw, len(raw)) + name.encode().ljust(252, b"\0")
    return record(67, 2 | 1 << 15, body)


def kernel_mmap(name, start, length, offset=0):
    place = struct.pack("=iIQQQ", -1, 0, start, length, offset)
    return record(1, 1, place + name.encode().ljust(64, b"\0") + bytes(16))


def compressed(data, *, piece=100, kind=81):
    """Yield compressed records of one zstd frame that is never closed, split in mid-record."""
    stream = zstandard.ZstdCompressor().compressobj()
    for at in range(0, len(data), piece):
        body = stream.compress(data[at : at + piece])
        body += stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        if kind == 83:
            body = words(len(body)) + body + bytes(-len(body) % 8)
        yield record(kind, 0, body)


def _features(machine, builds, more):
    listed = b"".join(build_id(*pair) for pair in (builds or {}).items())
    return {2: listed, 3: text("elsewhere"), 6: text(machine), **(more or {})}


def in_file_mode(*records, events=None, machine="x86_64", builds=None, features=None):
    """Return a file with these records. The event at index N has the one ID N + 1."""
    events, data = events or [attributes()], b"".join(records)
    sections = dict(sorted(_features(machine, builds, features).items()))
    ids = words(*range(1, len(events) + 1))
    table = b"".join(event + words(104 + 8 * n, 8) for n, event in enumerate(events))
    data_at = 104 + len(ids) + len(table)
    head = b"PERFILE2" + words(104, 144, 104 + len(ids), len(table), data_at, len(data), 0, 0)
    head += sum(1 << bit for bit in sections).to_bytes(32, "little")
    index, at = b"", data_at + len(data) + 16 * len(sections)
    for section in sections.values():
        index += words(at, len(section))
        at += len(section)
    return head + ids + table + data + index + b"".join(sections.values())


def in_pipe_mode(*records, events=None, machine="x86_64", builds=None):
    head = [record(64, 0, e + words(n)) for n, e in enumerate(events or [attributes()], 1)]
    head += [record(80, 0, words(n) + data) for n, data in _features(machine, builds, {}).items()]
    return b"".join([b"PERFILE2", words(16), *head, *records])


class Converted:
    """A file's conversion in this process. `counts` are by image and offset."""

    def __init__(self, folder, data, *separate):
        self.scratch = tempfile.mkdtemp(dir=folder)
        Path(self.scratch, "in").write_bytes(data)
        request = Request(f"{self.scratch}/in", "it", list(separate), cache=str(folder))
        self.outcome = write_session(request, self.scratch)
        with access.open_for_reading(self.scratch) as root:
            self.session = read_session(root, "current")
        self.series = self.session.series
        self.images = {image.path: image for image in self.session.images}
        self.counts = Counter()
        for one in self.series:
            for offset, samples, _ in one.histogram.items():
                self.counts[one.image.path, offset] += samples
