"""What a private daemon knows of the one command that it records."""

import contextlib
import os
import resource
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import psutil

from opcollect.perf import affinity, callgraph
from opcollect.sampling.descendants import Descendants
from opcore.errors import StoreError, UsageError
from opcore.settings import Settings
from opcore.store import leases, owned
from opcore.store.floor import Space
from opcore.store.folder import Folder
from opcore.store.leases import Lease
from opctld.control.joining import SessionMember
from opctld.control.launches import launch_of
from opctld.jobs.command import CommandMonitor

# A recording is small and is waited for, so it may go on where the service would stop.
_FLOOR_SHARE = 1 / 32
_LEAST_ROOM = Space(2 << 20, 32)


def claim_room(root: Folder) -> None:
    """Lower the free-space floor, and refuse a full file system before the command has run."""
    root.floor_share = _FLOOR_SHARE
    if not root.disk().room.holds(_LEAST_ROOM):
        raise StoreError(
            f"No space left for a recording in {root.path}",
            hint="free some, or choose another --session-dir; `df` and `df -i` show what is free",
        )


class Recording:
    """One run of `opctl record`. `pid` is the child that it holds before its exec.

    A recording that `is_unfiltered` has no child, and samples the whole machine or its --pid. One
    that `has_peers` is one of several ranks of an MPI launch.
    """

    member: SessionMember

    def __init__(self, pid: int, request: dict[str, Any], *, appends: bool, is_unfiltered: bool):
        self.pid, self.is_unfiltered, self._appends = pid, is_unfiltered, appends
        self._options = request.get("options") or {}
        given = (request.get("config") or {}) | self._options
        settings, self._is_callgraph_given = Settings.parse(given), "callgraph" in given
        self.follows_command = not (settings.pid or settings.cgroup or is_unfiltered)
        self._launch = launch_of(pid)
        self.rank = self._launch.rank if self._launch else None
        self.has_peers = bool(self._launch and self._launch.size != 1)
        self.is_bounded = bool(settings.retention or settings.max_disk)
        if self.is_bounded and self.has_peers:
            raise UsageError(
                "--retention and --max-disk need a session with one writer, and each rank is one",
                hint="leave them out, or write: opctl record OPTIONS -- mpirun COMMAND",
            )
        self._descendants: Descendants | None = None
        self.monitor = CommandMonitor(pid, self.family if self.follows_command else None)

    @contextlib.contextmanager
    def open_store(self, session_dir: str) -> Iterator[tuple[Folder, Lease]]:
        """Open the store under a lease, which a failure leaves behind for reports to see."""
        if self.is_bounded:  # Expiry needs the store to itself.
            with owned.own_with_lease(session_dir) as (root, lease):
                self.member, self._writer = SessionMember(root, lease.writer), lease.writer
                yield root, lease
            return
        with owned.share(session_dir) as root:
            lease = Lease(root, leases.RANK if self.has_peers else leases.RECORDING)
            self.member, self._writer = SessionMember(root, lease.writer), lease.writer
            try:
                yield root, lease
            except BaseException:
                if not self.member.has_joined:
                    lease.release()
                raise
            lease.release()

    def adjust(self, settings: Settings) -> Settings:
        """Return the settings, adapted to the events, an MPI launch and the size of files."""
        if settings.count:
            raise UsageError("count: `record` only samples", hint="use `opctl stat` to count")
        locked_bytes = affinity.locked_memory_per_cpu()
        if not self._is_callgraph_given and callgraph.has_room_for_copies(settings, locked_bytes):
            settings = replace(settings, callgraph="dwarf")
        if self._launch and self._options.get("separate") not in ("none", ["none"]):
            settings = replace(settings, separate=tuple(sorted({*settings.separate, "rank"})))
        largest_file, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        if largest_file != resource.RLIM_INFINITY:  # Compression can add a little.
            settings = replace(
                settings, keep_limit=min(settings.keep_limit, largest_file * 9 // 10)
            )
        return settings

    def ring_budget(self) -> int | None:
        """Return how much memory it may lock without starving the node's other ranks."""
        if not (self._launch and self.has_peers) or os.geteuid() == 0:
            return None
        return affinity.share_of_locked_memory(self._launch.local_size or self._launch.size)

    def begin(self) -> None:
        """Join a session. The events must be open, so that a refusal displaces no recording."""
        if self.follows_command:
            self._descendants = Descendants(self.pid)
        self.member.join(self._launch if self.has_peers else None, appends=self._appends)

    @property
    def writer_name(self) -> str:
        return self._writer.name

    def describe(self) -> dict[str, object]:
        """Return what `opctl record` needs to know once its command has ended."""
        shares_with = self.member.shares_with
        return {
            "session": self.member.session,
            "part": self.member.part,
            "rank": self.rank if self.has_peers else None,
            "joined": shares_with and shares_with.describe(),
        }

    def family(self) -> list[int]:
        """Return the pids of the command and of its descendants, except for orphans."""
        try:
            return [self.pid, *(child.pid for child in psutil.Process(self.pid).children(True))]
        except psutil.Error:
            return []

    def has_descendants(self) -> bool:
        return bool(self._descendants and self._descendants.are_running())
