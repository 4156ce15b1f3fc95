"""Decides whether a file had its present content by the time that a process mapped it.

perf records an inode, which `cp` keeps, and it reads build IDs only as it ends. So the file's
timestamps are compared with the time of each mapping.

The order can stay open: with whole-second times, or when perf's link into its cache hides the time
of a `cp -p`. A listed build ID then holds, unless another command started after the process had
ended and so may have written the file. An inode alone then gives no names.
"""

import contextlib
import os
import re
from collections.abc import Callable
from functools import partial
from typing import BinaryIO, NamedTuple

from opcollect.perfdata import inodes
from opcollect.perfdata.clock import Anchor, Clock
from opcollect.perfdata.origin import FINISHING_NS, Origin
from opcollect.perfdata.processes import File
from opcollect.perfdata.survey import Survey
from opcore.filetimes import TICK_NS, birth_ns, latest_ns

# Package managers replace these files, and never write into them.
_PACKAGED = re.compile(r"/(usr/(?!local/)|lib(32|64)?/|s?bin/)")


class Use(NamedTuple):
    """A process's mapping of a file, with two of its samples. The times are the recording's."""

    pid: int
    mapped_at: int
    first_sample_at: int
    last_sample_at: int


# Whether a use was of the build in question.
Check = Callable[[Use], bool]


def always(_: Use) -> bool:
    return True


class Overwrites:
    """Makes the Check for each mapped file.

    `programs` are the files that were executed. The set grows as the replay goes on.
    """

    def __init__(self, survey: Survey, origin: Origin, programs: set[File]) -> None:
        self._survey, self._origin, self._programs = survey, origin, programs
        self._lifetimes = survey.lifetimes

    def of_inode(self, file: File, path: str, build: str, stream: BinaryIO) -> Check | None:
        """Return the check for an inode with no build ID, or None if no mapping can pass one."""
        status, clock = os.fstat(stream.fileno()), self._clock_for(file, stream)
        changed_ns = max(status.st_ctime_ns, status.st_mtime_ns)
        if status.st_nlink > 1 and (
            _PACKAGED.match(path)
            or (self._is_linked_by_perf(path, build, status) and not _has_copied_time(path, stream))
        ):
            changed_ns = status.st_mtime_ns
        if changed_ns > clock.latest(self._survey.last_time):
            return None
        if latest_ns(changed_ns) <= clock.earliest(self._survey.first_time):
            return always
        return partial(self._is_proven, file, clock, changed_ns)

    def of_listed(self, file: File, path: str, build: str, stream: BinaryIO) -> Check:
        """Return the check for an inode whose build ID perf listed. That holds unless refuted."""
        origin, last = self._origin, self._survey.last_time
        status, clock = os.fstat(stream.fileno()), self._clock_for(file, stream)
        modified_ns, changed_ns = status.st_mtime_ns, status.st_ctime_ns
        if not origin.is_dated:
            # perf cached the build as it ended, and a copy of the recording came later still.
            cached_ns = self._cached_at(path, build)
            ended_ns = min(origin.written_ns, cached_ns if cached_ns >= modified_ns else 1 << 63)
            clock = clock.not_after(Anchor(last, latest_ns(ended_ns)))
            clock = clock.not_before(Anchor(last, ended_ns - FINISHING_NS))
        if latest_ns(changed_ns) <= clock.earliest(self._survey.first_time):
            return always

        checks: list[Check] = []
        if modified_ns <= origin.written_ns:
            checks.append(partial(self._is_unrefuted, file, clock, modified_ns, is_write=True))
        # `cp -p` sets the mtime back, and leaves only the ctime, which a link or chmod moves too.
        is_linked = status.st_nlink > 1 and (
            _PACKAGED.match(path)
            or latest_ns(changed_ns) >= clock.earliest(last)
            or self._is_linked_by_perf(path, build, status)
        )
        is_in_time = changed_ns <= (
            origin.written_ns if origin.has_own_time else clock.latest(last)
        )
        if is_in_time and not is_linked:
            checks.append(
                partial(self._is_unrefuted, file, clock, changed_ns, is_write=origin.has_own_time)
            )
        elif (
            self._lifetimes.last_exec(b"cp")
            and status.st_nlink <= 2
            and not _PACKAGED.match(path)
            and _has_copied_time(path, stream)
        ):
            checks.append(self._outlasts_cp)
        return lambda use: all(check(use) for check in checks)

    def of_copy(self, stream: BinaryIO) -> Check:
        """Return a check by another file of the listed build, which may have the same mtime."""
        clock, modified_ns = self._origin.clock, os.fstat(stream.fileno()).st_mtime_ns
        if latest_ns(modified_ns) > clock.earliest(self._survey.last_time):
            return always
        return lambda use: modified_ns <= clock.latest(use.mapped_at) or not self._is_followed(use)

    def _is_proven(self, file: File, clock: Clock, changed_ns: int, use: Use) -> bool:
        if latest_ns(changed_ns) <= clock.earliest(use.mapped_at):
            return True
        # The kernel lets nobody write to a program while it runs.
        return file in self._programs and self._outlasts(clock, changed_ns, use)

    def _is_unrefuted(
        self, file: File, clock: Clock, changed_ns: int, use: Use, *, is_write: bool
    ) -> bool:
        if self._is_proven(file, clock, changed_ns, use):
            return True
        if changed_ns > clock.latest(use.mapped_at):
            return not (is_write or self._is_followed(use))
        # The times leave the order open. What else ran says whether anything could have written it.
        return self._outlasts(clock, changed_ns, use) or not self._is_followed(use)

    def _outlasts(self, clock: Clock, changed_ns: int, use: Use) -> bool:
        end = self._lifetimes.end_of(use.pid, use.first_sample_at) or use.last_sample_at
        # An overwrite can follow the end at once, so leave room for a tick that came late.
        return latest_ns(changed_ns) + 2 * TICK_NS <= clock.earliest(end)

    def _is_followed(self, use: Use) -> bool:
        """Whether the recording saw another command start once this one had ended."""
        end = self._lifetimes.end_of(use.pid, use.first_sample_at)
        name = self._lifetimes.name_of(use.pid, use.first_sample_at)
        return end is not None and self._lifetimes.last_exec_other_than(name) >= end

    def _outlasts_cp(self, use: Use) -> bool:
        end = self._lifetimes.end_of(use.pid, use.first_sample_at)
        return end is None or end > self._lifetimes.last_exec(b"cp")

    def _clock_for(self, file: File, stream: BinaryIO) -> Clock:
        birth = inodes.birth_anchor(self._survey, file, stream)
        return self._origin.clock.not_before(birth) if birth else self._origin.clock

    def _entries(self, path: str, build: str) -> list[str]:
        """Return the folders in which perf may have cached the build."""
        cache = self._origin.cache
        return [f"{cache}{path}/{build}", *self._origin.cached(build, "elf")[1:]] if cache else []

    def _cached_at(self, path: str, build: str) -> int:
        for entry in self._entries(path, build):
            with contextlib.suppress(OSError):
                return os.stat(entry).st_mtime_ns
        return 0

    def _is_linked_by_perf(self, path: str, build: str, status: os.stat_result) -> bool:
        """Whether the ctime is that of the hard link which perf made in its cache."""
        for entry in self._entries(path, build):
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(f"{entry}/elf"), status):
                    return status.st_ctime_ns <= latest_ns(os.stat(entry).st_mtime_ns)
        return False


def _has_copied_time(path: str, stream: BinaryIO) -> bool:
    """Whether the mtime came from `cp -p`: it is older than the file, or a twin's beside it."""
    status = os.fstat(stream.fileno())
    if status.st_mtime_ns < (birth_ns(stream.fileno()) or 0):
        return True
    with contextlib.suppress(OSError), os.scandir(os.path.dirname(path)) as entries:
        others = (entry.stat(follow_symlinks=False) for entry in entries)
        return any(
            (other.st_size, other.st_mtime_ns) == (status.st_size, status.st_mtime_ns)
            and other.st_ino != status.st_ino
            for other in others
        )
    return False
