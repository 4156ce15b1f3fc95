"""Reads a process from /proc. Any of this can hang while the process waits on a dead mount."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from opcollect.support import is_anonymous
from opcore.proc import boot_id, stat_fields, status_fields
from opcore.units import SECOND_NS

DELETED = b" (deleted)"
_PF_FORKNOEXEC, _PF_KTHREAD = 0x40, 0x00200000
TICK_NS = SECOND_NS // os.sysconf("SC_CLK_TCK")


class Mapping(NamedTuple):
    """A line of /proc/PID/maps. `device` is `major << 32 | minor`, as in the drain."""

    start: int
    end: int
    file_offset: int
    name: bytes
    device: int
    inode: int


@dataclass
class Snapshot:
    """A process, read between two times of CLOCK_MONOTONIC. A kernel thread has no `app`."""

    pid: int
    parent_pid: int
    begun_ns: int
    ended_ns: int
    started_ns: int
    real_uid: int
    effective_uid: int
    membership: int
    app: bytes | None
    app_inode: int
    mappings: list[Mapping]


class Stat(NamedTuple):
    parent_pid: int
    is_kernel_thread: bool
    started_ns: int


def read_stat(pid: int) -> Stat:
    return parse_stat(stat_fields(pid))


def has_called_exec(pid: int) -> bool:
    return not int(stat_fields(pid)[6]) & _PF_FORKNOEXEC


def parse_stat(fields: list[bytes]) -> Stat:
    suspended_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - time.monotonic_ns()
    started_ns = (int(fields[19]) - round(suspended_ns / TICK_NS)) * TICK_NS
    return Stat(int(fields[1]), bool(int(fields[6]) & _PF_KTHREAD), max(started_ns, 1))


def read_schedstat(pid: int, tid: int) -> tuple[int, int]:
    """Return a thread's nanoseconds on a CPU, and those that it has waited for one."""
    run_ns, wait_ns, _ = _read(f"/proc/{pid}/task/{tid}/schedstat").split()
    return int(run_ns), int(wait_ns)


def read_birth(pid: int) -> str:
    """Return an ID that no other process with this pid shares, across clock steps and suspends."""
    return f"{boot_id()}+{int(stat_fields(pid)[19])}"


def read_snapshot(pid: int, read_membership: Callable[[int], int]) -> Snapshot:
    """Read a process. Raises PermissionError, and if it has ended another OSError.

    That is FileNotFoundError or ProcessLookupError.
    """
    begun_ns = time.monotonic_ns()
    parent_pid, is_kernel_thread, started_ns = read_stat(pid)
    app, app_inode, mappings = None, 0, []
    task = pid
    if not is_kernel_thread:
        task = living_task(pid)
        app = os.readlink(b"/proc/%d/exe" % task)
        mappings = list(_code_of(task))
        app_inode = next((mapping.inode for mapping in mappings if mapping.name == app), 0)
    uids, membership = read_uids(task), read_membership(task)
    times = begun_ns, time.monotonic_ns(), started_ns
    return Snapshot(pid, parent_pid, *times, *uids, membership, app, app_inode, mappings)


def living_task(pid: int) -> int:
    """Return the tid of the process's first thread or, if that one has ended, of another."""
    with contextlib.suppress(FileNotFoundError):
        os.readlink(f"/proc/{pid}/exe")
        return pid
    for task in map(int, os.listdir(f"/proc/{pid}/task")):
        if task != pid:
            return task
    raise ProcessLookupError(pid)


def read_mappings(pid: int | str, *, only_code: bool = True) -> Iterator[Mapping]:
    """Yield a process's mappings. psutil reads the slow smaps, and omits offsets and inodes."""
    with open(f"/proc/{pid}/maps", "rb") as lines:
        for line in lines:
            if not only_code or _is_code(line):
                yield _parse_mapping(pid, line)


def _code_of(pid: int) -> Iterator[Mapping]:
    """Yield the executable mappings.

    Anonymous code in the middle of a file comes after the text that it must have replaced.
    """
    with open(f"/proc/{pid}/maps", "rb") as file:
        lines = file.readlines()
    for index, line in enumerate(lines):
        if _is_code(line):
            mapping = _parse_mapping(pid, line)
            if is_anonymous(mapping.name) and 0 < index < len(lines) - 1:
                before, after = (_parse_mapping(pid, lines[index + step]) for step in (-1, 1))
                if not is_anonymous(before.name) and before[3:] == after[3:]:
                    offset = before.file_offset + mapping.start - before.start
                    yield before._replace(start=mapping.start, end=mapping.end, file_offset=offset)
            yield mapping


def _is_code(line: bytes) -> bool:
    return b"x" in line.split(None, 2)[1]


def _parse_mapping(pid: int | str, line: bytes) -> Mapping:
    span, _, offset, device, inode, *rest = line[:-1].split(None, 5)
    start, end = (int(address, 16) for address in span.split(b"-"))
    major, minor = (int(number, 16) for number in device.split(b":"))
    name = rest[0] if rest else b"//anon"
    if b"\\012" in name:  # Either a newline or those four characters.
        with contextlib.suppress(OSError):
            name = os.readlink(f"/proc/{pid}/map_files/{start:x}-{end:x}".encode())
    return Mapping(start, end, int(offset, 16), name, major << 32 | minor, int(inode))


def owner_of(pid: int) -> int:
    """Return its effective uid, or 0 if it hides that or has ended. This cannot hang."""
    try:
        return os.stat(f"/proc/{pid}").st_uid
    except OSError:
        return 0


def read_uids(pid: int) -> tuple[int, int]:
    """Return the real and the effective uid."""
    real, effective, *_ = status_fields(pid)[b"Uid"]
    return int(real), int(effective)


def read_thread_names(pid: int, tids: Iterable[int] | None = None) -> dict[int, bytes | None]:
    """Return the names of these threads, or of all. One that cannot be read has None."""
    names: dict[int, bytes | None] = dict.fromkeys(tids or ())
    with contextlib.suppress(OSError):
        names = names or dict.fromkeys(map(int, os.listdir(f"/proc/{pid}/task")))
    for tid in names:
        with contextlib.suppress(OSError):
            names[tid] = _read(f"/proc/{pid}/task/{tid}/comm").removesuffix(b"\n")
    return names


def read_cgroups(pid: int) -> dict[int, str]:
    """Return its cgroup by the number of the hierarchy, since v1 has several."""
    lines = (line.split(b":", 2) for line in _read(f"/proc/{pid}/cgroup").split(b"\n") if line)
    return {int(hierarchy): os.fsdecode(path) for hierarchy, _, path in lines}


def has_environment(pid: int) -> bool:
    """Whether its environment is in place. An exec sets that only after mapping the program."""
    start, end = map(int, stat_fields(pid)[47:49])
    return 0 < start <= end


def in_pid_namespace() -> bool:
    initial_namespace = 0xEFFFFFFC  # PROC_PID_INIT_INO, fixed since Linux 3.8
    try:
        return os.stat("/proc/self/ns/pid").st_ino != initial_namespace
    except FileNotFoundError:
        return False


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()
