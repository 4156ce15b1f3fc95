"""Builds perf records, and feeds them to the real drain through rings in plain memory."""

import os
import struct
from collections import Counter

from opcollect.drain.drain import Drain
from opcollect.drain.files import FIXED_IMAGES, Kind
from opcollect.drain.unresolved import Source
from opcollect.perf.ring import Ring
from opcollect.procfs import Mapping, Snapshot

UNKNOWN_MODE, KERNEL, USER, HYPERVISOR, GUEST_KERNEL, GUEST_USER = range(6)
PERIOD = 1000
SECOND = 10**9
_PAGE = 4096
_HEAD, _TAIL, _GEOMETRY = 1024, 1032, 1040


def record(kind, misc, body):
    return struct.pack("=IHH", kind, misc, 8 + len(body)) + body


def _with_trailer(kind, misc, body, time, pid=0):
    return record(kind, misc, body + struct.pack("=IIQ", pid, pid, time))


def _padded(name):
    data = name if isinstance(name, bytes) else name.encode()
    return data + b"\0" * (8 - len(data) % 8)


def sample(time, pid, address, *, mode=USER, tid=None, extras=()):
    layout = f"=QIIQ{len(extras)}Q"
    return record(9, mode, struct.pack(layout, address, pid, tid or pid, time, *extras))


def mmap(time, pid, start, length, name, *, offset=0, inode=1, misc=USER):
    body = struct.pack("=IIQQQIIQQII", pid, pid, start, length, offset, 8, 1, inode, 0, 5, 2)
    return _with_trailer(10, misc, body + _padded(name), time, pid)


def mmap_of(time, pid, start, length, path, status):
    """Return the record of a mapping of a real file, which the identifier can find."""
    mapping = bytearray(mmap(time, pid, start, length, str(path), inode=status.st_ino))
    struct.pack_into("=II", mapping, 40, os.major(status.st_dev), os.minor(status.st_dev))
    return mapping


def source_of(path):
    """Return a real file as a mapping of it would be reported."""
    status = os.stat(path)
    device = os.major(status.st_dev) << 32 | os.minor(status.st_dev)
    return Source(Kind.USER, os.fsencode(path), device, status.st_ino)


def comm(time, pid, *, is_exec=False, tid=None, name="name"):
    body = struct.pack("=II", pid, tid or pid) + _padded(name)
    return _with_trailer(3, is_exec << 13, body, time, pid)


def execute(time, pid):
    return comm(time, pid, is_exec=True)


def fork(time, pid, parent, *, tid=None, parent_tid=None):
    body = struct.pack("=IIIIQ", pid, parent, tid or pid, parent_tid or parent, time)
    return _with_trailer(7, 0, body, time, parent)


def leave(time, pid, *, tid=None):
    return _with_trailer(4, 0, struct.pack("=IIIIQ", pid, 1, tid or pid, 1, time), time, pid)


def lost(time, count):
    return _with_trailer(2, 0, struct.pack("=QQ", 0, count), time)


def throttle(time):
    return _with_trailer(5, 0, struct.pack("=QQQ", time, 0, 0), time)


def ksymbol(time, start, length, name, *, unregister=False):
    body = struct.pack("=QIHH", start, length, 1, unregister) + _padded(name)
    return _with_trailer(17, 0, body, time)


def new_cgroup(time, number, path):
    return _with_trailer(19, 0, struct.pack("=Q", number) + _padded(path), time)


def move(time, pid, hierarchy, path, *, path_at=12):
    """Return the record of a move, for a drain that was told `moves.expect(0, 4, 8)`."""
    data = struct.pack("=III", hierarchy, pid, path_at) + path.encode() + b"\0"
    data += b"\0" * (-(len(data) + 4) % 8)
    return record(9, 1, struct.pack("=QIIQI", 0, 1, 1, time, len(data)) + data)


def launch(time, pid, program, start=0x1000, length=0x1000):
    """Return the records of an exec that maps one program."""
    return execute(time, pid) + mmap(time + 1, pid, start, length, program)


def snapshot(time, pid, program, *, start=0x1000, uid=0, parent=1, started=1):
    mapping = Mapping(start, start + 0x1000, 0, program.encode(), 8 << 32 | 1, 1)
    return Snapshot(pid, parent, time, time + 1, started, uid, uid, 0, mapping.name, 1, [mapping])


class FakeRing:
    def __init__(self, size=1 << 16, position=0, **description):
        self.size = size
        self.memory = bytearray(_PAGE + size)
        struct.pack_into("=QQQQ", self.memory, _HEAD, position, position, _PAGE, size)
        self.ring = Ring(self.memory, **description)

    @property
    def unread(self):
        head, tail = struct.unpack_from("=QQ", self.memory, _HEAD)
        return head - tail

    def write(self, *records):
        data = b"".join(records)
        assert self.unread + len(data) <= self.size
        (head,) = struct.unpack_from("=Q", self.memory, _HEAD)
        position = head % self.size
        first = data[: self.size - position]
        self.memory[_PAGE + position : _PAGE + position + len(first)] = first
        self.memory[_PAGE : _PAGE + len(data) - len(first)] = data[len(first) :]
        struct.pack_into("=Q", self.memory, _HEAD, head + len(data))


class Machine:
    """A drain with a process ring and a sample ring for each CPU."""

    def __init__(self, cpus=2, *, size=1 << 16, position=0, period=PERIOD, **description):
        self.drain = Drain()
        self.processes = [FakeRing(size, position) for _ in range(cpus)]
        self.samples = [
            FakeRing(size, position, cpu=cpu, period=period, **description) for cpu in range(cpus)
        ]
        self.drain.set_rings([r.ring for r in self.processes], [r.ring for r in self.samples])
        self.names = dict(FIXED_IMAGES)

    def filter(self, *spellings):
        self.drain.files.set_filter((text.encode(), "*" in text) for text in spellings)

    def resolve(self):
        """Stand in for the identifier: each file is the image of its name."""
        for source, mappings in self.drain.unresolved.take_new().items():
            numbers = {name: number for number, name in self.names.items()}
            number = numbers.get(source.name.decode(), len(self.names) + 1)
            self.names[number] = source.name.decode()
            self.drain.unresolved.resolve([mapping.number for mapping in mappings], number)

    def series(self, now):
        self.drain.drain(now)
        self.drain.seal()
        self.resolve()
        return [s._replace(image=self.names[s.image]) for s in self.drain.collect()]

    def counts(self, now=SECOND):
        """Return the samples by application, image and offset."""
        counts = Counter()
        for series in self.series(now):
            for offset, samples, _ in series.histogram.items():
                counts[series.app.decode(), series.image, offset] += samples
        return counts

    def counters(self):
        return {name: count for name, count in self.drain.counters().items() if count}
