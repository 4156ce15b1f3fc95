"""Tracks the processes and jobs for which profiling is paused, to free the hardware counters."""

import contextlib
import json
import logging
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from opcollect import procfs
from opcollect.accounting import job_cgroups
from opcore import proc
from opcore.errors import OpctlError, StoreError
from opcore.store.folder import Folder
from opctld.logs import fields

log = logging.getLogger(__name__)

FILE_NAME = "pauses.json"
MAX_PAUSES, MAX_PAUSES_A_USER = 1024, 16
# A prolog asks before the job has a cgroup, and the job may fail before it gets one.
START_SECONDS = 300
_SEARCH_SECONDS = 1


@dataclass
class Pause:
    """One pause. Its holder is a batch `job`, or else the process with that `pid` and `birth`."""

    uid: int
    since: float
    pid: int | None = None
    birth: str | None = None
    job: str | None = None
    linger: float = 0
    # On the monotonic clock: when it ends, unless the job has a cgroup by then.
    ends_at: float = 0
    folders: list[str] = field(default_factory=list)  # The job's cgroups.

    def describe(self) -> dict[str, Any]:
        return {"uid": self.uid, "since": self.since, "pid": self.pid, "job": self.job}

    def __str__(self) -> str:
        return f"job {self.job}" if self.job else f"pid {self.pid} of uid {self.uid}"


class Pauses:
    """The pauses that are held. They are saved, so that a restarted daemon honours them too."""

    def __init__(self, root: Folder) -> None:
        self._root = root
        self._searched_at = 0.0
        self._running_jobs: set[str] = set()
        self._listed_at = 0.0
        # Replaced whole, since `status` reads it from another thread.
        self.held: list[Pause] = self._load()

    def are_in_effect(self, patterns: tuple[str, ...], *, uses_pmu: bool) -> bool:
        """Whether sampling must stop.

        Any user's job can ask the prolog for a pause. If no hardware counter is in use, that must
        not cost the other jobs on the node their samples.
        """
        if not self.held or uses_pmu or not all(pause.job for pause in self.held):
            return bool(self.held)
        if time.monotonic() >= self._listed_at + _SEARCH_SECONDS:
            self._listed_at, found = time.monotonic(), job_cgroups.find(patterns)
            self._running_jobs = {job for job in found if any(map(_has_processes, found[job]))}
        return self._running_jobs <= {pause.job for pause in self.held}

    def add_process(self, uid: int, pid: int, *, is_admin: bool) -> None:
        """Add a pause for the process that connected. Nobody can tie one to another's process."""
        try:
            birth = procfs.read_birth(pid)
            if not is_admin and uid not in procfs.read_uids(pid):
                raise ProcessLookupError
        except OSError:
            raise OpctlError(
                "the daemon cannot see the process that asks for the pause",
                hint="ask from outside the container, on a connection of the process's own",
            ) from None
        if not is_admin and sum(pause.uid == uid for pause in self.held) >= MAX_PAUSES_A_USER:
            raise OpctlError(
                f"you hold {MAX_PAUSES_A_USER} pauses already",
                hint="put one around all the commands",
            )
        self._add(Pause(uid, time.time(), pid, birth), self.held)

    def add_job(self, uid: int, job: str, linger: float, patterns: tuple[str, ...]) -> None:
        """Add a pause for a batch job, in place of any that it holds already."""
        ends_at = time.monotonic() + max(linger, START_SECONDS)
        pause = Pause(uid, time.time(), job=job, linger=linger, ends_at=ends_at)
        pause.folders = job_cgroups.find(patterns).get(job, [])
        self._add(pause, [other for other in self.held if other.job != job])

    def end_process(self, uid: int, pid: int) -> None:
        """End the process's latest pause. It may hold several, nested."""
        latest = [pause for pause in self.held if (pause.uid, pause.pid) == (uid, pid)][-1:]
        self._end(lambda pause: any(pause is one for one in latest))

    def end_job(self, job: str) -> None:
        self._end(lambda pause: pause.job == job)

    def end_abandoned(self, patterns: tuple[str, ...]) -> None:
        """End the pauses whose process has exited, or whose job has no cgroup any more."""
        now = time.monotonic()
        jobs = [pause for pause in self.held if pause.job]
        for pause in jobs:
            if pause.folders:
                pause.folders = list(filter(os.path.isdir, pause.folders))
                pause.ends_at = now + pause.linger
        absent = [pause for pause in jobs if not pause.folders]
        if any(now >= min(pause.ends_at, self._searched_at + _SEARCH_SECONDS) for pause in absent):
            self._searched_at, found = now, job_cgroups.find(patterns)
            for pause in absent:
                pause.folders = found.get(pause.job or "", [])
        self._end(lambda pause: not _is_held(pause, now))

    def _add(self, pause: Pause, others: list[Pause]) -> None:
        if len(others) >= MAX_PAUSES:
            raise OpctlError(f"{MAX_PAUSES} pauses are held already", hint="see `opctl status`")
        self._set([*others, pause])
        log.info("paused for %s", pause, extra=fields("paused", uid=pause.uid))

    def _end(self, is_over: Callable[[Pause], bool]) -> None:
        remaining = []
        for pause in self.held:
            if is_over(pause):
                log.info("the pause for %s is over", pause, extra=fields("pause-ended"))
            else:
                remaining.append(pause)
        if len(remaining) < len(self.held):
            self._set(remaining)

    def _set(self, held: list[Pause]) -> None:
        self.held, self._listed_at = held, 0.0
        with contextlib.suppress(StoreError):  # A full disk is no reason to refuse a pause.
            if held:
                saved = {"boot": proc.boot_id(), "pauses": list(map(asdict, held))}
                self._root.replace(FILE_NAME, [json.dumps(saved).encode()], 0o600)
            else:
                self._root.remove(FILE_NAME)

    def _load(self) -> list[Pause]:
        if not self._root.has(FILE_NAME):
            return []
        try:
            saved = json.loads(self._root.read(FILE_NAME))
            pauses = [Pause(**pause) for pause in saved["pauses"]]
            now = time.monotonic()
            for pause in pauses:  # The job may be between two steps.
                pause.ends_at = now + pause.linger if pause.linger else pause.ends_at
            is_this_boot = saved["boot"] == proc.boot_id()
            return [pause for pause in pauses if is_this_boot and _is_held(pause, now)]
        except (StoreError, ValueError, KeyError, TypeError) as error:
            log.warning("the saved pauses are damaged, and are ignored: %s", error)
            return []


def _is_held(pause: Pause, now: float) -> bool:
    if pause.pid is None:
        return bool(pause.folders) or now < pause.ends_at
    try:
        with contextlib.suppress(PermissionError):
            procfs.living_task(pause.pid)  # A zombie has none.
        return procfs.read_birth(pause.pid) == pause.birth
    except OSError:
        return False


def _has_processes(cgroup_folder: str) -> bool:
    for folder, _, _ in os.walk(cgroup_folder):
        with contextlib.suppress(OSError), open(f"{folder}/cgroup.procs", "rb") as listed:
            if listed.read(1):
                return True
    return False
