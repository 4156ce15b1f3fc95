"""Decides when the store is compacted and expired, and remembers what was found.

It runs on the control thread, a few milliseconds at a time, so no flush is ever under way while it
changes a file, and none waits long for it.

A pass is due at the start, when a bound changes, after a save, reset or remove, when `max_disk` is
reached, and every hour or tenth of `retention`, whichever is sooner.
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
from opctld.maintenance.passes import Pass, PassState
from opctld.maintenance.rationing import Rations
from opctld.maintenance.retention_clock import RetentionClock
from opctld.maintenance.rewriting import Steps
from opctld.resolve.images import Images

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.02
_PASS_SECONDS = 3600
_RETRY_SECONDS = 300


class Status(NamedTuple):
    """What `status` shows of the store.

    `bytes` and `oldest`, in seconds since 1970, are None until the store has been surveyed.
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
    """Runs passes. `needed_images` gives the images that running code or pending counts need."""

    def __init__(
        self,
        root: Folder,
        writer: SessionWriter,
        images: Images,
        needed_images: Callable[[], Iterable[Image]],
    ) -> None:
        self._root, self._writer, self._images = root, writer, images
        self._needed_images = needed_images
        root.keeps_floor = True
        self._defaults = Defaults(root)
        self._state = PassState()
        self.rations = Rations(root)
        self._was_short = False
        self._clock = RetentionClock(root)
        self._stagger = Stagger.of(root)
        self._status = Status()
        self._steps: Steps[None] | None = None
        # What the last pass began with. Any change calls for another.
        self._inputs: tuple[Bounds, int] | None = None
        self._due_at = 0.0
        self._backoff_seconds = 1.0
        self._must_prune = False
        self._size_when_full = math.inf  # The store's size when a pass last ran out of room
        self._surveyed_growth = 0
        self._headroom: int | None = None

    def status(self) -> Status:
        """Return the status from memory. Any thread may call it."""
        status = self._status
        if status.bytes is None:
            return status
        return status._replace(bytes=status.bytes + self._growth() - self._surveyed_growth)

    def step(self, settings: Settings) -> float:
        """Do a little of what is due, and return in how many seconds more will be."""
        inputs = self._defaults.apply(settings), self._writer.generation
        if inputs != self._inputs:
            self.restart()
            if self._inputs and self._inputs[0].retention != settings.retention:
                self._clock.accept_system_time()  # Whoever changes it expects it to take effect.
        if self._steps is None:
            if self.rations.is_short and not self._was_short:
                self._due_at = 0.0  # The rations go by what each owner holds now.
            self._was_short = self.rations.is_short
            growth = self._growth() - self._surveyed_growth
            is_full = self._headroom is not None and growth > self._headroom
            if not is_full and time.monotonic() < self._due_at:
                return self._due_at - time.monotonic()
            self._inputs, self._steps = inputs, self.run(settings, self._clock.now_ns())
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
            self._state.saved_sessions.clear()

    def run(self, settings: Settings, now_ns: int) -> Steps[None]:
        """Do one whole pass. Close it if the session is saved or reset in one of its pauses."""
        bounds, state = self._defaults.apply(settings), self._state
        self._status = self._status._replace(
            max_bytes=bounds.max_disk or None, notice=self._defaults.notice
        )
        self._save_defaults()
        work = Pass(self._root, self._writer, self._images, self._needed_images, now_ns, state)
        interval = min(settings.retention / SECOND_NS / 10 or _PASS_SECONDS, _PASS_SECONDS)
        wait_seconds = interval
        try:
            yield from work.run(bounds, must_prune=self._must_prune)
            self._must_prune = False
        except StoreError as error:
            work.note(error)
            work.problems.reverse()
            wait_seconds = min(wait_seconds, _RETRY_SECONDS)
        except Exception as error:  # Sampling matters more than tidiness.
            log.exception("maintenance failed")
            work.problems.insert(0, f"maintenance failed, which is a fault in opctl: {error!r}")
        if work.lacks_room:
            size = work.survey.total if work.survey else math.inf
            # Each file that shrinks makes room for the copy of a larger one.
            may_fit = (bounds.expires and reserve.spend(self._root)) or size < self._size_when_full
            if not may_fit:
                state.reserved_bytes = 0  # By the next try, others may have taken that room.
            wait_seconds, self._size_when_full = (
                0 if may_fit else min(wait_seconds, _RETRY_SECONDS),
                size,
            )
        problem = work.problems[0] if work.problems else None
        if problem and problem != self._status.problem:
            log.warning("%s", problem)
        status = self._status._replace(problem=problem, passes=self._status.passes + 1)
        if survey := work.survey:
            oldest = None if survey.oldest_ns is None else survey.oldest_ns / SECOND_NS
            expired = sum(index.expired for index in work.indexes.values())
            status = status._replace(bytes=survey.total, oldest=oldest, expired=expired)
            if settings.retention or settings.max_disk is not None:
                self._defaults.allow(survey.total)
                self._save_defaults()
            self._surveyed_growth = work.growth
            self.rations.update(survey)
        self._status, self._headroom = status, work.headroom
        # The programs whose kept files are in the way may be about to end, or may run for months.
        is_stuck = work.awaits_programs and not work.has_given_up_files
        self._backoff_seconds = 2 * self._backoff_seconds if is_stuck else 1
        if work.awaits_programs:
            self._backoff_seconds = wait_seconds = min(wait_seconds, self._backoff_seconds)
        wait_seconds = min(wait_seconds, self._stagger.wait_seconds(interval, time.time()))
        self._due_at = time.monotonic() + wait_seconds

    def _save_defaults(self) -> None:
        with contextlib.suppress(StoreError):  # The next pass tries again.
            self._defaults.save()

    def _growth(self) -> int:
        return self._writer.written_bytes + self._images.written_bytes
