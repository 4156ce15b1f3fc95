"""Looks addresses up in a jitdump, the dated records of code that JIT compilers write for perf.

The format is in the kernel's tools/perf/Documentation/jitdump-specification.txt.
"""

import bisect
import os
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO, NamedTuple

from opcollect.perfmap import MAX_NAME_BYTES, is_permanent, joined

# The time up to which a dump is complete if its writer holds nothing back.
ALWAYS = 2**63 - 1

_FILE_NAME = re.compile(rb".*/jit-(\d{1,10})\.dump(?: \(deleted\))?", re.DOTALL)
_MAGIC = 0x4A695444
_VERSIONS = (1, 2)
_ARCH_TIMESTAMP = 1
_LOAD, _MOVE = 0, 1
# Magic, version, size, pid and flags.
_HEADER = "III8xI8xQ"
# Kind, size and time.
_PREFIX = "IIQ"
# Pid, address, size and index. A name and the code itself follow.
_LOAD_FIELDS = "I12xQQQ"
# Pid, old and new address, size and index.
_MOVE_FIELDS = "I12xQQQQ"
# A buffered writer writes whole blocks of this size, or of a multiple.
_BLOCK_BYTES = 4096
# Of the functions that are remembered in case they move.
_MAX_FUNCTIONS = 1 << 21


class _Change(NamedTuple):
    """Code came to the addresses at these indexes, or left them if it has no `name`.

    It `is_foreign` if another process wrote it, such as a child that shares the open file.
    """

    time: int
    indexes: range
    name: bytes | None
    is_foreign: bool


def pid_in_name(path: bytes) -> int | None:
    """Return the pid of a file that is called as a jitdump is, or None for any other."""
    found = _FILE_NAME.fullmatch(path)
    return int(found[1]) if found else None


def look_up(
    file: BinaryIO,
    addresses: list[int],
    spans: Sequence[tuple[int, int]],
    pid: int,
    lifetime: tuple[int, int] | None,
    is_running: bool,
    inherited: Mapping[int, bytes],
) -> tuple[dict[int, bytes], int]:
    """Return the names of the sorted addresses, and the time up to which the dump is complete.

    Each address ran between the two times of its item in `spans`. It gets an empty name if it held
    two functions then. If that span ends after the dump does, only a name that `is_permanent`
    is sure.

    The header must have this `pid`. The records' times count only if all lie in the process's
    `lifetime`, since a runtime may use another clock. `inherited` says what the addresses held
    before the first record.
    """
    dump = _Dump(file, addresses, pid, lifetime, is_running)
    return _names_during(dump, addresses, spans, inherited), dump.complete_until


def look_up_in_turn(
    file: BinaryIO,
    addresses: list[int],
    spans: Iterable[tuple[int, int]],
    pid: int,
    lifetime: tuple[int, int] | None,
    inherited: Mapping[int, bytes],
) -> Iterator[dict[int, bytes]]:
    """Yield the names that all the addresses had in each span, from one reading of the file."""
    dump = _Dump(file, addresses, pid, lifetime, is_running=False)
    for span in spans:
        yield _names_during(dump, addresses, [span] * len(addresses), inherited)


def only_permanent(addresses: Iterable[int], names: Mapping[int, bytes]) -> dict[int, bytes]:
    """Return what is sure of these addresses if a dump that will not grow has ended too early."""
    return {at: name if is_permanent(name := names.get(at, b"")) else b"" for at in addresses}


def _names_during(
    dump: "_Dump",
    addresses: list[int],
    spans: Sequence[tuple[int, int]],
    inherited: Mapping[int, bytes],
) -> dict[int, bytes]:
    names: dict[int, bytes | None] = {}  # None stands for code that had left before the span.
    for time, indexes, name, is_foreign in dump.changes:
        for index in () if is_foreign else indexes:
            address, (since, until) = addresses[index], spans[index]
            if dump.is_dated and time < since:
                names[address] = name
            elif name is not None and not (dump.is_dated and time > until):
                names[address] = joined(names.get(address, inherited.get(address)), name)
    return {address: name or b"" for address, name in names.items()}


def look_up_at_fork(
    file: BinaryIO,
    addresses: list[int],
    forked_at: int,
    is_unchanged: bool,
    pid: int,
    lifetime: tuple[int, int] | None,
    is_running: bool,
) -> tuple[dict[int, bytes], int]:
    """Do as `look_up` does for the moment at which the dump's process forked.

    Records without a usable time count only if the file `is_unchanged` since then.
    """
    dump = _Dump(file, addresses, pid, lifetime, is_running)
    names: dict[int, bytes] = {}
    for time, indexes, name, is_foreign in dump.changes:
        if dump.is_dated and time > forked_at and not is_foreign:
            continue
        is_known = not is_foreign and (dump.is_dated or is_unchanged)
        for index in indexes:
            names[addresses[index]] = name if name and is_known else b""
    return names, dump.complete_until


class _Dump:
    """The records that concern some addresses, in the order of the file.

    One that is not the process's has none, and is never complete.
    """

    def __init__(
        self,
        file: BinaryIO,
        addresses: list[int],
        pid: int,
        lifetime: tuple[int, int] | None,
        is_running: bool,
    ) -> None:
        self._file, self._addresses, self._pid = file, addresses, pid
        self._size = file.seek(0, os.SEEK_END)
        self._is_whole = False
        self._name_positions: dict[int, range] = {}  # by the index of a function
        self.changes: list[_Change] = []
        self.is_dated = False
        self.complete_until = 0
        for order in "<>":
            header = self._unpack(struct.Struct(order + _HEADER), range(self._size))
            if header and header[0] == _MAGIC and header[1] in _VERSIONS and header[3] == pid:
                clock = None if header[4] & _ARCH_TIMESTAMP else lifetime
                self._read(order, header[2], clock, is_running)

    def _read(
        self, order: str, header_size: int, lifetime: tuple[int, int] | None, is_running: bool
    ) -> None:
        load, move = struct.Struct(order + _LOAD_FIELDS), struct.Struct(order + _MOVE_FIELDS)
        first, last = ALWAYS, 0
        for kind, time, body in self._records(order, header_size):
            if kind == _LOAD and (fields := self._unpack(load, body)):
                pid, start, size, index = fields
                if pid == self._pid and len(self._name_positions) < _MAX_FUNCTIONS:
                    self._name_positions[index] = body[load.size :]
                self._note(time, pid, start, size, body[load.size :])
            elif kind == _MOVE and (fields := self._unpack(move, body)):
                pid, old_start, start, size, index = fields
                self._note(time, pid, old_start, size, None)
                self._note(time, pid, start, size, self._name_positions.get(index, range(0)))
            else:
                continue
            if pid == self._pid:
                first, last = min(first, time), max(last, time)
        self.is_dated = bool(lifetime and lifetime[0] <= first and last <= lifetime[1])
        # node and CPython buffer their records, and what they hold back may have replaced any code.
        if self._is_whole and not (is_running and self._size % _BLOCK_BYTES == 0):
            self.complete_until = ALWAYS
        elif self.is_dated:
            self.complete_until = last

    def _records(self, order: str, header_size: int) -> Iterator[tuple[int, int, range]]:
        """Yield the kind and the time of each whole record, and the positions of its body."""
        prefix, position = struct.Struct(order + _PREFIX), header_size
        if header_size < struct.calcsize(order + _HEADER):
            return
        while fields := self._unpack(prefix, range(position, self._size)):
            kind, size, time = fields
            if kind == _MAGIC:  # A child has flushed its copy of the writer's buffer.
                position += header_size
                continue
            if not prefix.size <= size <= self._size - position:
                self._is_whole = not any(fields)  # Some writers fill a file that they have sized.
                return
            yield kind, time, range(position + prefix.size, position + size)
            position += size
        self._is_whole = position == self._size

    def _note(self, time: int, pid: int, start: int, size: int, name_at: range | None) -> None:
        first = bisect.bisect_left(self._addresses, start)
        if indexes := range(first, bisect.bisect_left(self._addresses, start + size, first)):
            name = None
            if name_at is not None:
                self._file.seek(name_at.start)
                name = self._file.read(min(len(name_at), MAX_NAME_BYTES)).partition(b"\0")[0]
            self.changes.append(_Change(time, indexes, name, pid != self._pid))

    def _unpack(self, layout: struct.Struct, positions: range) -> tuple[int, ...] | None:
        if len(positions) < layout.size:
            return None
        self._file.seek(positions.start)
        data = self._file.read(layout.size)
        return layout.unpack(data) if len(data) == layout.size else None
