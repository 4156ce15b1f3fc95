"""When each process of a recording started a program, and when that program ended."""

import bisect
import enum
import struct
from collections import defaultdict
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from opcollect.perfdata import processes
from opcollect.perfdata.processes import Record


class _Kind(enum.Enum):
    FORK = enum.auto()
    EXEC = enum.auto()
    RENAME = enum.auto()
    VDSO = enum.auto()
    THREAD_EXIT = enum.auto()
    LEADER_EXIT = enum.auto()


class _Change(NamedTuple):
    time: int
    kind: _Kind
    name: bytes = b""
    parent: int = 0


_time_of = attrgetter("time")


class Lifetimes:
    """The forks, execs and exits of each pid, in the recording's time.

    Add records in any order, and call `finish` before asking anything.
    """

    def __init__(self) -> None:
        self._changes: dict[int, list[_Change]] = defaultdict(list)
        self._last_execs: dict[bytes, int] = {}
        # The pid and time of each exec that the kernel reported as a mere change of name.
        self.unmarked_execs: set[tuple[int, int]] = set()

    def add(self, record: Record) -> None:
        """Take in a COMM, FORK or EXIT record that has a time."""
        time, kind, flags, body = record
        if kind == processes.COMM:
            pid, tid = struct.unpack_from("=II", body)
            if pid == tid:
                what = _Kind.EXEC if flags & processes.IS_EXEC else _Kind.RENAME
                self._changes[pid].append(_Change(time, what, body[8:24].partition(b"\0")[0]))
            return
        pid, parent, tid = struct.unpack_from("=III", body)
        if kind == processes.EXIT:
            what = _Kind.LEADER_EXIT if pid == tid else _Kind.THREAD_EXIT
            self._changes[pid].append(_Change(time, what))
        elif pid == tid:
            self._changes[pid].append(_Change(time, _Kind.FORK, parent=parent))

    def add_vdso(self, pid: int, time: int) -> None:
        self._changes[pid].append(_Change(time, _Kind.VDSO))

    def finish(self) -> None:
        for pid, changes in self._changes.items():
            changes.sort(key=_time_of)
            for index, (time, kind, name, _) in enumerate(changes):
                # Before Linux 3.16 an exec has no flag. Unlike a rename, it maps the vDSO next.
                following = changes[index + 1 : index + 2]
                if kind == _Kind.RENAME and following and following[0].kind == _Kind.VDSO:
                    changes[index] = _Change(time, _Kind.EXEC, name)
                    self.unmarked_execs.add((pid, time))
                if changes[index].kind == _Kind.EXEC:
                    self._last_execs[name] = max(self._last_execs.get(name, 0), time)
            changes[:] = (c for c in changes if c.kind not in (_Kind.RENAME, _Kind.VDSO))

    def end_of(self, pid: int, time: int) -> int | None:
        """Return when the program that the process ran at `time` ended, or None if it went on."""
        changes = self._changes.get(pid, [])
        end = None
        for index in range(bisect.bisect_right(changes, time, key=_time_of), len(changes)):
            at, kind, _, _ = changes[index]
            if kind == _Kind.FORK:  # Another process has got the pid.
                break
            if kind == _Kind.EXEC:
                return end or at
            if kind == _Kind.LEADER_EXIT or end:
                end = at
        return end

    def exit_of(self, pid: int, time: int) -> int | None:
        """Return when the process that had the pid at `time` exited, or None if it went on."""
        changes = self._changes.get(pid, [])
        end = None
        for index in range(bisect.bisect_right(changes, time, key=_time_of), len(changes)):
            at, kind, _, _ = changes[index]
            if kind == _Kind.FORK:
                break
            if kind == _Kind.EXEC:  # One from a thread ends the leader first.
                end = None
            elif kind == _Kind.LEADER_EXIT or end:
                end = at
        return end

    def name_of(self, pid: int, time: int) -> bytes:
        """Return the command name of the process's last exec. It is empty if there was none."""
        changes = self._changes.get(pid, [])
        for index in reversed(range(bisect.bisect_right(changes, time, key=_time_of))):
            if changes[index].kind in (_Kind.EXEC, _Kind.FORK):
                return changes[index].name
        return b""

    def start_of(self, pid: int, time: int) -> int:
        """Return when the process that had the pid at `time` was forked, or 0 if not known."""
        forks = (c.time for c in self._between(pid, 0, time) if c.kind == _Kind.FORK)
        return max(forks, default=0)

    def parent_of(self, pid: int, started: int) -> int | None:
        """Return the pid that forked the process which started at that time."""
        changes = self._between(pid, started - 1, started)
        return next((change.parent for change in changes if change.kind == _Kind.FORK), None)

    def has_exec(self, pid: int, after: int, until: int) -> bool:
        return any(change.kind == _Kind.EXEC for change in self._between(pid, after, until))

    def _between(self, pid: int, after: int, until: int) -> list[_Change]:
        changes = self._changes.get(pid, [])
        first, end = (bisect.bisect_right(changes, time, key=_time_of) for time in (after, until))
        return changes[first:end]

    def last_exec(self, name: bytes) -> int:
        """Return when a command of that name last started, or 0."""
        return self._last_execs.get(name, 0)

    def last_exec_other_than(self, name: bytes) -> int:
        return next((time for other, time in self._latest_execs if other != name), 0)

    @cached_property
    def _latest_execs(self) -> list[tuple[bytes, int]]:
        return sorted(self._last_execs.items(), key=lambda item: -item[1])[:2]
