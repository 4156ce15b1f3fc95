"""Names generated code from the jitdump that its process mapped, if that is still here."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from typing import BinaryIO

from opcollect import jitdump
from opcollect.perfdata import inodes
from opcollect.perfdata.header import Header
from opcollect.perfdata.origin import Origin
from opcollect.perfdata.processes import File
from opcollect.perfdata.survey import Survey
from opcore.filetimes import latest_ns


class Jitdumps:
    """The jitdumps of a recording's processes. All times are the recording's.

    Their records are dated by CLOCK_MONOTONIC, so that helps only if the recording is too.
    """

    def __init__(self, header: Header, origin: Origin, survey: Survey) -> None:
        self._origin, self._survey = origin, survey
        self._is_monotonic = header.events[0].attributes.clock_id == time.CLOCK_MONOTONIC
        # The pids whose dumps lack what their writers had not flushed.
        self.incomplete: set[int] = set()

    def names_of(
        self,
        pid: int,
        started: int,
        addresses: list[int],
        spans: list[tuple[int, int]],
        inherited: Mapping[int, bytes],
    ) -> tuple[dict[int, bytes], list[dict[int, bytes]]]:
        """Name sorted addresses that the process ran within some sorted spans.

        Return their names over all that time, and for each span the names that only it can tell.
        """
        last = self._survey.lifetimes.exit_of(pid, started) or self._survey.last_time
        spans = [(max(since, started), min(until, last)) for since, until in spans]
        whole, lifetime = (spans[0][0], spans[-1][1]), self._lifetime(started)
        mapped = self._mapped(pid, started, last)
        # A second program's dump has replaced the first's, and their samples are not told apart.
        if mapped and self._survey.lifetimes.has_exec(pid, mapped[0][0], mapped[-1][0]):
            return dict.fromkeys(addresses, b""), [{}] * len(spans)
        with self._open(mapped) as file:
            if file is None:
                return {}, [{}] * len(spans)
            names, complete_until = jitdump.look_up(
                file, addresses, [whole] * len(addresses), pid, lifetime, False, inherited
            )
            if complete_until < whole[1]:
                self.incomplete.add(pid)
                return jitdump.only_permanent(addresses, {**inherited, **names}), [{}] * len(spans)
            reused = sorted(address for address, name in names.items() if not name)
            if not (reused and lifetime):
                return names, [{}] * len(spans)
            return names, list(
                jitdump.look_up_in_turn(file, reused, spans, pid, lifetime, inherited)
            )

    def names_at_fork(
        self, pid: int, started: int, addresses: list[int], forked_at: int
    ) -> dict[int, bytes]:
        """Return what sorted addresses held when the process forked."""
        mapped = self._mapped(pid, started, forked_at)
        if mapped and self._survey.lifetimes.has_exec(pid, mapped[-1][0], forked_at):
            return {}
        with self._open(mapped) as file:
            if file is None:
                return {}
            changed_by_ns = latest_ns(os.fstat(file.fileno()).st_mtime_ns)
            is_unchanged = changed_by_ns < self._origin.clock.earliest(forked_at)
            names, complete_until = jitdump.look_up_at_fork(
                file, addresses, forked_at, is_unchanged, pid, self._lifetime(started), False
            )
        return names if complete_until >= forked_at else jitdump.only_permanent(addresses, names)

    def _mapped(self, pid: int, started: int, until: int) -> list[tuple[int, File]]:
        listed = (one for one in self._survey.jitdumps.get(pid, ()) if started <= one[0] <= until)
        return sorted(listed, key=lambda one: one[0])

    def _lifetime(self, started: int) -> tuple[int, int] | None:
        # The process may outlive the recording. A time since 1970 lies far beyond even this.
        return (started, 2 * self._survey.last_time + 10**15) if self._is_monotonic else None

    @contextlib.contextmanager
    def _open(self, mapped: list[tuple[int, File]]) -> Iterator[BinaryIO | None]:
        """Open the last of these. One under `root` is trusted, and any other must be that inode."""
        root = self._origin.root
        if not mapped or (root is None and not self._origin.is_this_boot):
            yield None
            return
        file = mapped[-1][1]
        with inodes.opened([os.fsencode(root or "") + file.name], os.O_NOFOLLOW) as streams:
            stream = next(streams, None)
            is_other = (
                stream and root is None and file.inode and not inodes.is_inode_of(file, stream)
            )
            yield None if is_other else stream
