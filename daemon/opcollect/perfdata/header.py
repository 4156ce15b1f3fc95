"""Reads a perf.data file's metadata: from its sections, or in pipe mode from perf's own records.

Whatever is malformed raises ValueError or struct.error.
"""

import os
import struct
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import BinaryIO

from opcollect.perfdata import tracepoints
from opcollect.perfdata.events import TRACEPOINT, Attributes, Event
from opcore.text import printable

_MAGIC = b"PERFILE2"
_PIPE_HEADER_BYTES = 16
_HEADER = struct.Struct("=8sQQQQQQ16x32s")
_SECTION = struct.Struct("=QQ")
_MAX_SECTION_BYTES = 64 * 1024**2

_TRACING_DATA, _BUILD_IDS, _HOST, _RELEASE, _MACHINE, _EVENT_NAMES = 1, 2, 3, 4, 6, 12
AUXTRACE, STAT, FOLDER, _COMPRESSION, _CLOCK = 18, 19, 24, 27, 29
_READ_FEATURES = (_BUILD_IDS, _HOST, _RELEASE, _MACHINE, _EVENT_NAMES, _COMPRESSION, _CLOCK)
_ATTRIBUTES_RECORD, _BUILD_ID_RECORD, _UPDATE_RECORD, _FEATURE_RECORD = 64, 67, 78, 80
TRACING_DATA_RECORD = 66
_UPDATES_NAME = 2
_MAX_EVENTS = 1 << 16
# The size of perf_event_attr's first version, which gives its own as 0.
_FIRST_ATTRIBUTES_BYTES = 64
# What --call-graph dwarf asks for on each machine. arm64's has one more register with SVE.
_MACHINES_BY_REGISTERS = {0xFF0FFF: "x86_64", 2**33 - 1: "aarch64", 2**33 - 1 | 1 << 46: "aarch64"}
_ZSTD = 1
_HAS_BUILD_ID_SIZE = 1 << 15
_CPU_MODE, _GUEST_MODES = 7, (4, 5)


class Truncated(Exception):
    """The file is incomplete. The message says where it ends."""


class Unsupported(Exception):
    """The file cannot be imported. The arguments are what it is or has, and the cure."""


@dataclass
class Header:
    """A file's metadata.

    `data` is where the records are. `clock_reading` is one of their times, and the UTC of it.
    """

    data: range = range(0)
    events: list[Event] = field(default_factory=list)
    features: set[int] = field(default_factory=set)
    host: str = ""
    release: str = ""
    machine: str = ""
    clock_reading: tuple[int, int] | None = None
    build_ids: dict[bytes, set[str]] = field(default_factory=lambda: defaultdict(set))
    # The sources of events' names, best first. A pipe may bring them before the events themselves.
    _listed_names: list[str] = field(default_factory=list)
    _names_by_id: dict[int, str] = field(default_factory=dict)
    _tracepoints: dict[int, bytes] = field(default_factory=dict)

    @classmethod
    def read(cls, file: BinaryIO) -> "Header":
        size = file.seek(0, os.SEEK_END)

        def section(start: int, length: int, what: str) -> bytes:
            if start + length > size:
                raise Truncated(f"it ends at byte {size:,}, before the end of its {what}")
            if length > _MAX_SECTION_BYTES:
                raise ValueError(f"the size of its {what} is impossible")
            file.seek(start)
            return file.read(length)

        _check_magic(section(0, 8, "header"))
        if struct.unpack("=Q", section(8, 8, "header"))[0] == _PIPE_HEADER_BYTES:
            return cls(range(_PIPE_HEADER_BYTES, size))
        fields = _HEADER.unpack(section(0, _HEADER.size, "header"))
        _, _, entry_size, events_at, events_size, data_at, data_size, flags = fields
        header = cls(range(data_at, data_at + data_size))
        if not data_size:
            raise Truncated("perf did not finish it: it was killed, or is still recording")
        if header.data.stop > size:
            raise Truncated(
                f"it ends at byte {size:,}, and its records go on to {data_at + data_size:,}"
            )
        header._read_events(section(events_at, events_size, "events"), entry_size, section)
        bits = int.from_bytes(flags, "little")
        present = [bit for bit in range(bits.bit_length()) if bits >> bit & 1]
        index = section(header.data.stop, len(present) * _SECTION.size, "closing sections")
        for feature, (start, length) in zip(present, _SECTION.iter_unpack(index), strict=True):
            if feature == _TRACING_DATA:
                section(start + length, 0, "closing sections")
                length = min(length, tracepoints.MAX_BYTES)
            elif feature not in _READ_FEATURES:
                start, length = start + length, 0
            header._add_feature(feature, section(start, length, "closing sections"))
        return header

    def add_record(self, kind: int, flags: int, body: bytes) -> None:
        """Take in one of perf's own records."""
        if kind == _ATTRIBUTES_RECORD:
            size = struct.unpack_from("=I", body, 4)[0] or _FIRST_ATTRIBUTES_BYTES
            self._add_event(body[:size], body[size:])
        elif kind == TRACING_DATA_RECORD:
            self._add_feature(_TRACING_DATA, body)
        elif kind == _BUILD_ID_RECORD:
            self._add_build_id(flags, body)
        elif kind == _FEATURE_RECORD:
            self._add_feature(struct.unpack_from("=Q", body)[0], body[8:])
        elif kind == _UPDATE_RECORD:
            what, number = struct.unpack_from("=QQ", body)
            if what == _UPDATES_NAME:
                self._names_by_id.setdefault(number, _text(body[16:]))

    def finish(self) -> None:
        """Name the events, once all of perf's own records have been added."""
        for index, event in enumerate(self.events):
            kind, config, *_ = event.attributes
            event.spelling = (
                "".join(self._listed_names[index : index + 1])
                or next(filter(None, map(self._names_by_id.get, event.ids)), "")
                or _text(self._tracepoints.get(config, b"") if kind == TRACEPOINT else b"")
            )
            # A pipe from before Linux 4.14 does not say which machine it is from.
            registers = event.attributes.user_registers
            self.machine = self.machine or _MACHINES_BY_REGISTERS.get(registers, "")

    def _add_event(self, attributes: bytes, ids: bytes) -> None:
        if len(self.events) == _MAX_EVENTS:
            raise Unsupported(f"has more than {_MAX_EVENTS:,} events", "record fewer at a time")
        self.events.append(Event(Attributes.parse(attributes), _numbers(ids)))

    def _read_events(
        self, table: bytes, entry_size: int, section: Callable[[int, int, str], bytes]
    ) -> None:
        if entry_size <= _SECTION.size or len(table) % entry_size:
            raise ValueError("its events have an impossible size")
        room = _MAX_SECTION_BYTES
        for at in range(0, len(table), entry_size):
            ids_at = at + entry_size - _SECTION.size
            start, length = _SECTION.unpack_from(table, ids_at)
            if (room := room - length) < 0:
                raise ValueError("its events have an impossible number of IDs")
            self._add_event(table[at:ids_at], section(start, length, "events"))

    def _add_feature(self, feature: int, data: bytes) -> None:
        self.features.add(feature)
        if not data:
            return
        if feature == _HOST:
            self.host = _text(data[4:])
        elif feature == _RELEASE:
            self.release = _text(data[4:])
        elif feature == _MACHINE:
            self.machine = _text(data[4:])
        elif feature == _EVENT_NAMES:
            self._listed_names = _names_in(data)
        elif feature == _TRACING_DATA:
            self._tracepoints |= tracepoints.names_in(data)
        elif feature == _CLOCK:
            utc_ns, own_ns = struct.unpack_from("=8xQQ", data)
            self.clock_reading = own_ns, utc_ns
        elif feature == _COMPRESSION and struct.unpack_from("=4xI", data)[0] > _ZSTD:
            raise Unsupported("is compressed with something other than zstd", "record without -z")
        elif feature == _BUILD_IDS:
            at = 0
            while at < len(data):
                _, flags, size = struct.unpack_from("=IHH", data, at)
                self._add_build_id(flags, data[at + 8 : at + size])
                at += size

    def _add_build_id(self, flags: int, body: bytes) -> None:
        build_id, size = struct.unpack_from("=4x20sB3x", body)
        if not flags & _HAS_BUILD_ID_SIZE:  # An older perf pads a short one, and does not say so.
            size = next(size for size in (8, 16, 20) if not any(build_id[size:]))
        if any(build_id[:size]) and flags & _CPU_MODE not in _GUEST_MODES:
            self.build_ids[body[28:].partition(b"\0")[0]].add(build_id[:size].hex())


def _check_magic(magic: bytes) -> None:
    if magic == _MAGIC[::-1]:
        raise Unsupported(
            "was written by a big-endian machine", "only little-endian recordings can be imported"
        )
    if magic == b"PERFFILE":
        raise Unsupported("has perf's first format, from before Linux 3.4", "record it again")
    if magic != _MAGIC:
        raise Unsupported("is not a perf.data file", "give what `perf record` wrote")


def _names_in(descriptions: bytes) -> list[str]:
    count, attributes_size = struct.unpack_from("=II", descriptions)
    names, at = [], 8
    for _ in range(min(count, _MAX_EVENTS)):
        ids, length = struct.unpack_from("=II", descriptions, at + attributes_size)
        at += attributes_size + 8
        names.append(_text(descriptions[at : at + length]))
        at += length + 8 * ids
    return names


def _numbers(data: bytes) -> list[int]:
    return list(struct.unpack_from(f"={len(data) // 8}Q", data))


def _text(data: bytes) -> str:
    return printable(os.fsdecode(data.partition(b"\0")[0]))
