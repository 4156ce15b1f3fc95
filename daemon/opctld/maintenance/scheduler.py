"""Decides when the store is tended, and remembers what was found.

It runs on the control thread, a few milliseconds at a time, so no flush is ever under way
while it changes a file, and none waits long for it.
"""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from opcore.errors import StoreError
from opcore.model.images import Image
from opcore.settings import Settings
from opcore.store.bounds import Bounds
from opcore.store.folder import Folder
from opcore.units import SECOND_NS
from opctld.flush.stagger import Stagger
from opctld.flush.writer import SessionWriter
from opctld.maintenance import reserve
from opctld.maintenance.defaults import Defaults
from opctld.maintenance.passes import Carryover, Pass
from opctld.maintenance.rationing import Rations
from opctld.maintenance.retention_clock import RetentionClock
from opctld.maintenance.rewriting import Steps
from opctld.maintenance.kept_files import KeptFiles

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.02
_PASS_SECONDS = 3600
_RETRY_SECONDS = 300


class Status(NamedTuple):
    """`bytes` and `oldest`, in seconds since 1970, are None until the store has been surveyed.

    `max_bytes` is the bound that holds, if any. A `notice` tells how to opt in to the defaults.
    """

    bytes: int | None = None
    oldest: float | None = None
    expired: int = 0
    problem: str | None = None
    passes: int = 0
    max_bytes: int | None = None
    notice: str | None = None


class Maintenance:
    """`needed_images` gives those that running code or pending counts need."""

    def __init__(
        self,
        root: Folder,
        writer: SessionWriter,
        images: KeptFiles,
        needed_images: Callable[[], Iterable[Image]],
    ) -> None:
        self._root, self._writer, self._images = root, writer, images
        self._needed_images = needed_images
        root.keeps_floor = True
        self._defaults = Defaults(root)
        self._carryover = Carryover()
        self.rations = Rations(root)
        self._was_short = False
        self._clock = RetentionClock(root)
        self._stagger = Stagger(root.path)
        self._status = Status()
        self._steps: Steps[None] | None = None
        # What the last pass began with. Any change calls for another.
        self._premises: tuple[Bounds, int] | None = None
        self._due_at = 0.0
        self._patience_seconds = 1.0
        self._must_prune = False
        self._cramped_bytes = math.inf  # The store's size when a pass last ran out of room
        self._surveyed_growth = 0
        self._headroom: int | None = None

    def status(self) -> Status:
        """From memory, for any thread."""
        status = self._status
        if status.bytes is None:
            return status
        return status._replace(bytes=status.bytes + self._growth() - self._surveyed_growth)

    def step(self, settings: Settings) -> float:
        """Do a little of what is due, and return in how many seconds more will be."""
        premises = self._defaults.apply(settings), self._writer.generation
        if premises != self._premises:
            self.restart()
            if self._premises and self._premises[0].retention != settings.retention:
                self._clock.believe()  # Whoever changes it expects to see it take effect.
        if self._steps is None:
            if self.rations.is_short and not self._was_short:
                self._due_at = 0.0  # The rations go by what each owner holds now.
            self._was_short = self.rations.is_short
            growth = self._growth() - self._surveyed_growth
            is_full = self._headroom is not None and growth > self._headroom
            if not is_full and time.monotonic() < self._due_at:
                return self._due_at - time.monotonic()
            self._premises, self._steps = premises, self.run(settings, self._clock.now_ns())
        until = time.monotonic() + _STEP_SECONDS
        for _ in self._steps:
            if time.monotonic() >= until:
                return 0
        self._steps = None
        return 0

    def restart(self, *, with_pruning: bool = False) -> None:
        """Give up the pass under way, which may have files open that are gone, and begin anew."""
        if self._steps:
            self._steps.close()
        self._steps, self._due_at = None, 0.0
        self._must_prune |= with_pruning
        if with_pruning:  # A session was removed, and another may take its name.
            self._carryover.saved_sessions.clear()

    def run(self, settings: Settings, now_ns: int) -> Steps[None]:
        """One whole pass. Close it if the session is saved or reset in one of its pauses."""
        bounds, carryover = self._defaults.apply(settings), self._carryover
        self._status = self._status._replace(
            max_bytes=bounds.max_disk or None, notice=self._defaults.notice
        )
        self._save_defaults()
        work = Pass(self._root, self._writer, self._images, self._needed_images, now_ns, carryover)
        wait_seconds = min(settings.retention / SECOND_NS / 10 or _PASS_SECONDS, _PASS_SECONDS)
        wait_seconds = self._stagger.wait_seconds(wait_seconds, time.time())
        try:
            yield from work.run(bounds, must_prune=self._must_prune)
            self._must_prune = False
        except StoreError as error:
            work.note(error)
            work.problems.reverse()
            wait_seconds = min(wait_seconds, _RETRY_SECONDS)
        except Exception as error:  # Sampling matters more than tidiness.
            log.exception("upkeep failed")
            work.problems.insert(0, f"upkeep failed, which is a fault in opctl: {error!r}")
        if work.lacks_room:
            size = work.survey.total if work.survey else math.inf
            # Each file that shrinks makes room for the copy of a larger one.
            may_fit = (bounds.expires and reserve.spend(self._root)) or size < self._cramped_bytes
            if not may_fit:
                carryover.reserved_bytes = 0  # By the next try, others may have taken that room.
            wait_seconds, self._cramped_bytes = (
                0 if may_fit else min(wait_seconds, _RETRY_SECONDS),
                size,
            )
        problem = work.problems[0] if work.problems else None
        if problem and problem != self._status.problem:
            log.warning("%s", problem)
        status = self._status._replace(problem=problem, passes=self._status.passes + 1)
        if survey := work.survey:
            oldest = None if survey.oldest_ns is None else survey.oldest_ns / SECOND_NS
            expired = sum(ledger.expired for ledger in work.ledgers.values())
            status = status._replace(bytes=survey.total, oldest=oldest, expired=expired)
            if settings.retention or settings.max_disk is not None:
                self._defaults.allow(survey.total)
                self._save_defaults()
            self._surveyed_growth = work.growth
            self.rations.update(survey)
        self._status, self._headroom = status, work.headroom
        # The programs whose kept files are in the way may be about to end, or may run for months.
        self._patience_seconds = 2 * self._patience_seconds if work.awaits_programs else 1
        if work.awaits_programs:
            self._patience_seconds = wait_seconds = min(wait_seconds, self._patience_seconds)
        self._due_at = time.monotonic() + wait_seconds

    def _save_defaults(self) -> None:
        with contextlib.suppress(StoreError):  # The next pass tries again.
            self._defaults.save()

    def _growth(self) -> int:
        return self._writer.written_bytes + self._images.written_bytes
