"""Runs a flush: takes the drain's counts, names them, writes them and accounts for them."""

import contextlib
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

from opcollect.drain.callchains import CodeReference
from opcollect.drain.count_table import Series
from opcollect.drain.drain import Drain
from opcollect.drain.unresolved import UnresolvedFile
from opcollect.interpreter import command_line
from opcore.errors import StoreError
from opcore.model.images import UNKNOWN_IMAGE, Image
from opcore.model.keys import JitNamesByOwner, Key
from opcore.model.series import Counts, SeriesKey
from opctld.flush.backlog import MAX_ROWS, Backlog
from opctld.flush.jit_counts import JitCounts, jit_processes
from opctld.flush.recent import Recent
from opctld.flush.unidentified import Counted, Unidentified, unnamed
from opctld.flush.writer import SessionWriter
from opctld.logs import fields
from opctld.resolve.fairness import TimeBudget
from opctld.resolve.mappings import StaleMapping
from opctld.resolve.tracker import Tracker

log = logging.getLogger(__name__)

# With nothing to store, the disk is left alone for this long.
_QUIET_SECONDS = 600
_UNKNOWN = Image(UNKNOWN_IMAGE)


class Admit(Protocol):
    """Chooses what a flush may write, as `Rations.admit` does."""

    def __call__(
        self,
        counts: Counts,
        names: JitNamesByOwner,
        unstored: Mapping[str, int],
        /,
        *,
        is_last: bool,
    ) -> tuple[Counts, JitNamesByOwner, set[str], int, StoreError | None]: ...


class Flusher:
    def __init__(
        self,
        drain: Drain,
        tracker: Tracker,
        writer: SessionWriter,
        event_names: list[str],
        admit: Admit,
    ) -> None:
        self._drain = drain
        self._tracker = tracker
        self._writer = writer
        self._event_names = event_names
        self._admit = admit
        self._backlog = Backlog()
        self._unidentified = Unidentified()
        self._recent = Recent()
        self._jit_counts = JitCounts()
        # What happened to samples after the drain took them. Replaced whole, as status reads it.
        self._after_drain: Counter[str] = Counter()
        self._journaled: Counter[str] = Counter()
        self._journaled_at = time.monotonic()
        self.error: str | None = None
        self.is_ending = False  # What the floor refuses is then given up, not held.
        self.is_overdue = False  # The backlog cannot wait for the next periodic flush.

    def flush(
        self, is_wanted: Callable[[SeriesKey], bool] | None = None, *, is_periodic: bool = False
    ) -> int:
        """Sync every wanted sample taken so far, and return how many. Raises StoreError.

        A periodic flush leaves those whose files are still being identified for a later one.
        """
        # An administrator's dump waits for slow files too, if that is nobody else's time.
        is_alone = not (is_wanted or is_periodic or self._tracker.identifier.has_several_owners())
        budget = None if is_alone else self._tracker.time_budget()
        counters = self._collect(budget)
        if not is_periodic:
            self._stop_waiting(is_wanted or (lambda _: True))
        counts = self._backlog.select(is_wanted)
        names = self._name_jit_code(counts, budget, is_urgent=not is_periodic)
        is_recent = time.monotonic() < self._journaled_at + _QUIET_SECONDS
        # Anyone may ask for a selective dump, so an empty one must not grow the journal.
        if not (counts or names) and (is_wanted or (is_periodic and is_recent)):
            self._weigh_backlog()
            with contextlib.suppress(StoreError):  # The next flush with samples reports it.
                self._writer.commit_job_records()
            return 0
        try:
            stored = self._store(counts, names, counters)
        except StoreError as error:
            self.error = error.message
            self._count("dropped_store_behind", self._backlog.trim())
            raise
        finally:
            self._weigh_backlog()
        log.debug("%d samples are synced", stored, extra=fields("flush", samples=stored))
        return stored

    def _store(self, wanted: Counts, names: JitNamesByOwner, counters: Counter[str]) -> int:
        """Write the part of each owner who has room, and then raise BelowFloor for the others."""
        images = self._tracker.images
        counts, names, kept_files, given_up, refusal = self._admit(
            wanted, names, images.held_back(), is_last=self.is_ending
        )
        if refusal and not (counts or names):
            raise refusal
        written: Counter[str] = Counter()
        for series_key, histogram in counts.items():
            written["stored"] += histogram.samples
            if series_key.image.build is None and series_key.image.kind.is_file:
                written["unknown_file_gone"] += histogram.samples
        totals = counters + self._after_drain + written + Counter(dropped_store_behind=given_up)
        del totals["received"], totals["accepted"]
        images.store_held_back(kept_files)
        self._writer.commit(counts, dict(totals - self._journaled), names)
        self._backlog.remove(counts)
        self._tracker.jit.written(names)
        self._after_drain = self._after_drain + written
        self._journaled, self._journaled_at = totals, time.monotonic()
        if given_up:
            self._count("dropped_store_behind", self._backlog.trim(0))
            log.warning("%d samples are given up, as the file system is at its floor", given_up)
        if refusal:
            raise refusal
        self.error = None
        return written["stored"]

    def make_room(self) -> None:
        """Empty the drain into the backlog, which costs less than a flush."""
        self._collect(self._tracker.time_budget())
        self._weigh_backlog()

    def recent(
        self, after: int | None, is_wanted: Callable[[SeriesKey], bool] | None
    ) -> dict[str, object]:
        """Return the counts since an earlier call's serial. They stay pending, unwritten."""
        self.make_room()
        return {"serial": self._recent.serial, "series": self._recent.since(after, is_wanted)}

    def discard_pending(self) -> None:
        self._add(self._unidentified.release_wanted(lambda _: True, {}))
        self._count("dropped_by_reset", self._backlog.trim(0))
        self._journaled["dropped_by_reset"] = self._after_drain["dropped_by_reset"]

    def accounting(self, owner: int | None = None) -> tuple[dict[str, int], dict[str, int]]:
        """Return the totals since the daemon started, and the reasons behind them.

        One owner's are of the samples that have left the drain, as each flush makes them.
        """
        if owner is not None:
            return self._backlog.totals_of(owner), {}
        after_drain = self._after_drain  # First, so that a flush cannot make `pending` negative.
        counters = Counter(self._drain.counters() | self._drain.unwinder.counters()) + after_drain

        def total(prefix: str, source: Counter[str]) -> int:
            return sum(count for name, count in source.items() if name.startswith(prefix))

        totals = {
            "received": counters["received"],
            "stored": counters["stored"],
            "filtered": total("filtered_", counters),
            "dropped": total("dropped_", counters),
            "pending": counters["accepted"] - counters["stored"] - total("dropped_", after_drain),
            "lost": counters["lost"],
        }
        reasons = {name: n for name, n in counters.items() if name not in (*totals, "accepted")}
        return totals, reasons

    def _collect(self, budget: TimeBudget | None) -> Counter[str]:
        tracker = self._tracker
        tracker.catch_up(budget)
        # Before the seal, since a process may be sampled after it and be gone by the end of this.
        in_use = tracker.images_in_use() if tracker.images.is_crowded else None
        drained_at_ns = time.monotonic_ns()
        self._drain.drain()
        counters = Counter(self._drain.seal())
        self._jit_counts.begin_batch(drained_at_ns, time.monotonic_ns(), self._pending())
        try:
            tracker.resolve_mappings(budget)
        finally:
            collected = self._drain.collect()
        counters.update(self._drain.unwinder.counters())
        stale = tracker.mappings.take_stale(drained_at_ns)
        apps = [(series.app, series.app_inode, series.owner or 0) for series in collected]
        paths = tracker.identifier.paths_of(apps, budget)
        for series in collected:
            if stacks := series.histogram.stacks:
                series.histogram.stacks = stacks.renamed(partial(self._code_of, series, stale))
        # Names cannot come later, so a large library must not have used up their time.
        tracker.python.name(collected, drained_at_ns, budget and tracker.time_budget())
        counts = []
        for series, app in zip(collected, apps, strict=True):
            image = self._image_of(series, stale, series.image)
            if image is _UNKNOWN:
                self._count("unknown_no_mapping", series.histogram.samples)
            series_key = self._key_of(series, _or_unnamed(image), paths[app])
            self._jit_counts.note(series_key, series.histogram)
            file = image if isinstance(image, UnresolvedFile) else None
            if not self._unidentified.hold(series_key, series.histogram, file):
                counts.append((series_key, series.histogram))
        counts += self._unidentified.release_answered(tracker.identifier.take_late_answers())
        self._add(counts + self._unidentified.release_overdue())
        if in_use is not None:
            tracker.images.forget_unused(in_use | tracker.images_in_use())
        return counters

    def _stop_waiting(self, is_wanted: Callable[[SeriesKey], bool]) -> None:
        """Release the counts that wait for symbols, with their files' builds where possible."""
        if numbers := self._unidentified.unresolved(is_wanted):
            identifier = self._tracker.identifier
            builds = identifier.inspections.builds_of(numbers, self._tracker.time_budget())
            answered = self._unidentified.release_answered(identifier.take_late_answers())
            self._add(answered + self._unidentified.release_wanted(is_wanted, builds))

    def _add(self, counts: list[Counted]) -> None:
        self._recent.add(counts)
        for series_key, histogram in counts:
            self._backlog.add(series_key, histogram)

    def _weigh_backlog(self) -> None:
        self.is_overdue = self._backlog.rows() > MAX_ROWS

    def needed_images(self) -> set[Image]:
        """Return the images that running code or pending counts need."""
        # In this order, or the counts of a process that ends in between would be missed.
        needed = set(self._tracker.images.known(self._tracker.images_in_use()))
        self.make_room()
        needed |= self._tracker.jit.images_awaiting_names()
        for series_key, histogram in self._pending():
            images = series_key.image, *(histogram.stacks.images if histogram.stacks else ())
            needed.update(image for image in images if isinstance(image, Image))
        return needed

    def _pending(self) -> list[Counted]:
        return [*self._backlog.select(None).items(), *self._unidentified.counts()]

    def _name_jit_code(
        self, counts: Counts, budget: TimeBudget | None, *, is_urgent: bool
    ) -> JitNamesByOwner:
        jit, pending = self._tracker.jit, self._pending()
        keeps_names = self._tracker.settings.keep != "none"
        jit.follow_processes(keeps_names=keeps_names)
        if keeps_names:
            self._jit_counts.ask_for_names(counts, jit)
        held_back = jit_processes(one for one in pending if one[0] not in counts)
        return jit.names(held_back, budget, is_urgent=is_urgent)

    def _code_of(self, series: Series, stale: set[StaleMapping], code: object) -> Any:
        return code if type(code) is CodeReference else self._image_of(series, stale, code)

    def _image_of(
        self, series: Series, stale: set[StaleMapping], image_id: object
    ) -> Image | UnresolvedFile:
        """Return the image for an image id of the drain: a number or an unresolved file."""
        assert isinstance(image_id, int | UnresolvedFile)
        image = self._tracker.images[image_id] if isinstance(image_id, int) else image_id
        path = _or_unnamed(image).path
        number = image_id if isinstance(image_id, int) else 0
        if stale and any(found.concerns(series.owner, series.app, path, number) for found in stale):
            return _UNKNOWN
        return Image(f"{path[:-1]}:{series.pid}]") if series.in_guest else image

    def _key_of(self, series: Series, image: Image, app: str) -> SeriesKey:
        info = self._tracker.proc_scanner.cgroup_resolver.of_sample(
            series.cgroup, series.membership
        )
        key = Key(
            event=self._event_names[series.event],
            app=app,
            cgroup=info.cgroup,
            job=info.job,
            guest=str(series.pid) if series.in_guest else None,
            pid=series.pid,
            process_start_ns=series.started_at,
            thread=series.tid,
            cpu=series.cpu,
            rank=series.rank,
            thread_name=os.fsdecode(series.thread_name) if series.thread_name else None,
            script=command_line.name_of(series.script) if series.script else None,
        )
        return SeriesKey(series.owner, image, series.slice_start_ns, series.slice_length_ns, key)

    def _count(self, reason: str, samples: int) -> None:
        self._after_drain = self._after_drain + Counter({reason: samples})


def _or_unnamed(image: Image | UnresolvedFile) -> Image:
    return unnamed(image) if isinstance(image, UnresolvedFile) else image
