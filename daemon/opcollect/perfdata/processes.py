"""Gives the drain a file's records about processes as a live kernel would have."""

import struct
from collections import defaultdict
from typing import NamedTuple

MMAP, LOST, COMM, EXIT, THROTTLE, FORK, MMAP2 = 1, 2, 3, 4, 5, 7, 10
LOST_SAMPLES, KSYMBOL, CGROUP, DEFERRED_CHAIN = 13, 17, 19, 22
ORDERED = frozenset((MMAP, LOST, COMM, EXIT, FORK, MMAP2, KSYMBOL, CGROUP))
KERNEL_MODE, USER_MODE = 1, 2
# The kernel's own mapping has this name and then that of a symbol, whose address is its offset.
KERNEL_TEXT = b"[kernel.kallsyms]"

_CPU_MODE = 7
# One bit, by the kind of record: a mapping is of data, a name comes from an exec, or a fork is
# only perf's way to tell of a process that was running already.
_IS_DATA = IS_EXEC = _IS_MADE_UP = 1 << 13
_HAS_BUILD_ID = 1 << 14
_USUAL_BUILD_ID_SIZES = (16, 20)
_MAX_NAME_BYTES = 4096
_COMM_BYTES = 8 + 16  # A pid, a tid, and a name with its NUL.
_PLACE = struct.Struct("=IIQQQ")
_TASK = struct.Struct("=IIII")
_INODE = struct.Struct("=IIQQ")

# Time, kind, flags and body.
Record = tuple[int, int, int, bytes]


class File(NamedTuple):
    """What a mapping's record says of its file: a build ID, or an inode, or only a name."""

    name: bytes
    build_id: str | None = None
    major: int = 0
    minor: int = 0
    inode: int = 0
    generation: int = 0


class Mapping(NamedTuple):
    mode: int
    pid: int
    start: int
    length: int
    file_offset: int
    file: File


def code_mapping(kind: int, flags: int, body: bytes, *, has_build_ids: bool) -> Mapping | None:
    """Parse an MMAP or MMAP2 record. Return None for data, which perf records to copy stacks."""
    if flags & _IS_DATA:
        return None
    pid, _, start, length, file_offset = _PLACE.unpack_from(body)
    name_at = _PLACE.size
    if kind == MMAP2:
        name_at += _INODE.size
        # `prot` and `flags` came with Linux 3.16. Before that, as on RHEL 7.0, the name is here.
        # No `prot` looks like text, not even the file mode that `perf inject --jit` puts there.
        (prot,) = struct.unpack_from("=I", body, name_at)
        name_at += 0 if prot > 0xFFFF or body[name_at] == ord("/") else 8
    name = body[name_at : name_at + _MAX_NAME_BYTES].partition(b"\0")[0]
    if kind == MMAP:
        file = File(name)
    else:
        size, build_id = struct.unpack_from("=B3x20s", body, _PLACE.size)
        # Some kernels leave the bit set when it was another listener that asked for build IDs.
        if flags & _HAS_BUILD_ID and (has_build_ids or size in _USUAL_BUILD_ID_SIZES):
            file = File(name, build_id[:size].hex() or None)
        else:
            file = File(name, None, *_INODE.unpack_from(body, _PLACE.size))
    return Mapping(flags & _CPU_MODE, pid, start, length, file_offset, file)


class Translator:
    """Rewrites records for the drain. Give them in the order of their times.

    The inode that the drain is told of is the file's index in `files`. Records that only bear on
    the names of threads are left out, unless it `names_threads`.
    """

    def __init__(
        self,
        unmarked_execs: set[tuple[int, int]],
        kernel_threads: set[int],
        *,
        has_build_ids: bool,
        names_threads: bool,
    ) -> None:
        self._unmarked_execs, self._kernel_threads = unmarked_execs, kernel_threads
        self._names_threads = names_threads
        self.files: list[File] = []
        self._numbers: dict[File, int] = {}
        self._has_build_ids = has_build_ids
        self._threads: dict[int, set[int]] = defaultdict(set)
        self._named: set[tuple[int, int]] = set()  # The pid and tid of those that may have a name.
        # The files that were run as programs, and the processes whose next mapping is one.
        self.programs: set[File] = set()
        self._starting: set[int] = set()

    def translate(self, record: Record, time: int) -> list[bytes]:
        """Return the records that tell the drain of this one, at the drain's `time`."""
        if record[1] == LOST:
            return self._end_names(time)
        return [self._rewrite(record, time)]

    def _end_names(self, time: int) -> list[bytes]:
        """Return a COMM record with no name for each thread, since its rename may have been lost.

        The LOST record itself would end all mappings too, and no /proc could give them again.
        """
        named, self._named = self._named, set()
        return [_pack_record(COMM, 0, struct.pack("=II", *thread), time) for thread in named]

    def _rewrite(self, record: Record, time: int) -> bytes:
        """Return the record as the drain takes it, or nothing if the drain does not need it."""
        own_time, kind, flags, body = record
        if kind in (MMAP, MMAP2):
            return self._map(kind, flags, body, time)
        if kind == COMM:
            is_exec = self._begins_program(own_time, flags, body)
            if not (is_exec or self._names_threads):
                return b""
            if self._names_threads:
                self._named.add(struct.unpack_from("=II", body))
            named = body[: _COMM_BYTES - 1].ljust(_COMM_BYTES, b"\0")
            return _pack_record(COMM, IS_EXEC * is_exec, named, time)
        if kind == FORK:
            pid, parent, tid, _ = _TASK.unpack_from(body)
            if flags & _IS_MADE_UP or not own_time:
                return b""
            if pid != parent:
                self._threads[pid] = set()
            self._threads[pid].add(tid)
            if self._names_threads:
                self._named.add((pid, tid))
            is_needed = pid != parent or self._names_threads
            return _pack_record(FORK, 0, body[:16] + bytes(8), time) if is_needed else b""
        if kind == EXIT:
            # A live drain asks the kernel whether other threads outlive the first. This one cannot.
            pid, _, tid, _ = _TASK.unpack_from(body)
            self._threads[pid].discard(tid)
            self._named.discard((pid, tid))
            if not self._threads[pid]:
                del self._threads[pid]
                tid = pid
            elif tid == pid or not self._names_threads:
                return b""
            return _pack_record(EXIT, 0, _TASK.pack(pid, 0, tid, 0) + bytes(8), time)
        return _pack_record(kind, flags, body[:_MAX_NAME_BYTES], time)

    def _begins_program(self, own_time: int, flags: int, body: bytes) -> bool:
        """Note a COMM record, and return whether the drain is to take it for an exec."""
        pid, tid = struct.unpack_from("=II", body)
        if not own_time and pid in self._kernel_threads:
            return False
        if flags & IS_EXEC or (pid, own_time) in self._unmarked_execs:
            self._threads[pid] = {tid}
            self._starting.add(pid)
            return True
        is_new = pid not in self._threads
        if is_new or not own_time:
            self._threads[pid].add(tid)
        # A process that was running already. Its mappings follow, with the program's first.
        return is_new and (not own_time or pid == tid)

    def _map(self, kind: int, flags: int, body: bytes, time: int) -> bytes:
        mapping = code_mapping(kind, flags, body, has_build_ids=self._has_build_ids)
        if mapping is None or mapping.mode != USER_MODE:
            return b""
        _, pid, start, length, file_offset, file = mapping
        number = self._numbers.setdefault(file, len(self.files))
        if number == len(self.files):
            self.files.append(file)
        if pid in self._starting:
            self._starting.remove(pid)
            self.programs.add(file)
        place = _PLACE.pack(pid, pid, start, length, file_offset)
        name = file.name + bytes(8 - len(file.name) % 8)
        return _pack_record(
            MMAP2, USER_MODE, place + _INODE.pack(0, 0, number, 0) + bytes(8) + name, time
        )


def _pack_record(kind: int, flags: int, body: bytes, time: int) -> bytes:
    return struct.pack("=IHH", kind, flags, len(body) + 24) + body + struct.pack("=8xQ", time)
