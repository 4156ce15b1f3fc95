"""Resolves the tickets of user-space files to builds."""

import contextlib
import functools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from opcollect import procfs
from opcollect.drain.drain import Drain
from opcollect.drain.unresolved import Source, UnresolvedMapping
from opcore.model.images import Image
from opcore.vdso import own_vdso
from opctld.inspector.pool import Inspectors
from opctld.resolve.fairness import FairCache, FairWorkerPool, TimeBudget
from opctld.resolve.fileversion import Stamp
from opctld.resolve.images import Images
from opctld.resolve.inspections import Answer, Inspections, Subject
from opctld.resolve.reach import true_path
from opctld.resolve.versions import Versions

_VDSO = b"[vdso]"
_MAX_STAMPS = 2048
_RECENT_SECONDS = 60

# A program's name as the kernel gives it, its inode, and the owner who ran it.
App = tuple[bytes, int, int]
_Batch = dict[Source, list[UnresolvedMapping]]


class Identifier:
    def __init__(self, drain: Drain, images: Images, inspectors: Inspectors) -> None:
        self._drain = drain
        self._images = images
        self.inspections = Inspections(images, drain.unwinder.tables, inspectors)
        self._versions = Versions(drain, self.inspections.knows)
        self._opening = FairWorkerPool("open", timeout_seconds=5)
        self._lock = threading.Lock()
        self._late: dict[int, Image] = {}
        self._asked_at: dict[int, float] = {}
        self._stamps: FairCache[tuple[int, Source], Stamp] = FairCache(_MAX_STAMPS)

    def note_mappings(self) -> None:
        """Look at the files that have just been mapped, in the background."""
        for source, ticket, capture in self._drain.sideband.mmaps.take():
            work = functools.partial(self._versions.note_mapping, source, ticket, capture)
            if not self._opening.submit(ticket.owner, source.device, work) and capture:
                capture.close()

    def identify(self, sampled: Mapping[Source, list[UnresolvedMapping]]) -> None:
        """Start on these in the background, with one job for each owner and device."""
        batches: dict[tuple[int, int], _Batch] = defaultdict(lambda: defaultdict(list))
        for source, tickets in sampled.items():
            for ticket in tickets:
                batches[ticket.owner, source.device][source].append(ticket)
        for (owner, device), batch in batches.items():
            self._asked_at[owner] = time.monotonic()
            if not self._opening.submit(
                owner, device, functools.partial(self._identify_all, batch)
            ):
                for source, tickets in batch.items():
                    self._give_up(os.fsdecode(source.name.removesuffix(procfs.DELETED)), tickets)

    def wait(self, budget: TimeBudget | None = None) -> None:
        for _ in range(2):  # A file that is gone gets a second try.
            self._opening.wait(budget)
        self.inspections.wait(budget)

    def release_files(self, identified_until_ns: int, *, unless_busy: bool) -> bool:
        """Start letting go of the files of processes that had ended by then. False if none is held.

        `identify` must have been given the tickets of all samples up to that time.
        """
        lanes = self._versions.lanes()
        for owner, device in lanes:
            work = functools.partial(self._versions.expire, owner, device, identified_until_ns)
            self._opening.submit(owner, device, work, unless_busy=unless_busy)
        return bool(lanes)

    def has_several_owners(self) -> bool:
        """Whether more than one owner has lately run code that had to be identified."""
        horizon = time.monotonic() - _RECENT_SECONDS
        for owner, asked_at in self._asked_at.copy().items():
            if asked_at < horizon:
                del self._asked_at[owner]
        return len(self._asked_at) > 1

    def take_late_answers(self) -> dict[int, Image]:
        """The images of the tickets that were answered after their counts had been collected."""
        with self._lock:
            late, self._late = self._late, {}
        return late

    def stamp_of(self, image: int, source: Source) -> Stamp | None:
        """What a library's status was when it was last found to be that image."""
        with self._lock:
            return self._stamps.get((image, source))

    def paths_of(self, apps: Iterable[App], budget: TimeBudget | None) -> dict[App, str]:
        """`true_path` for a caller that must not hang."""
        paths = {app: os.fsdecode(app[0].removesuffix(procfs.DELETED)) for app in apps}

        def look(app: App) -> None:
            paths[app] = true_path(*app[:2])

        deleted = [app for app in paths if app[0].endswith(procfs.DELETED)]
        for app in deleted:
            self._opening.submit(app[2], "names", functools.partial(look, app))
        if deleted:
            self._opening.wait(budget)
        return paths.copy()

    def _identify_all(self, batch: _Batch) -> None:
        for source, tickets in batch.items():
            if source.name.startswith(b"/"):
                self._identify(source, tickets)
            else:
                self._identify_pseudo_file(source, tickets)

    def _identify(
        self, source: Source, tickets: list[UnresolvedMapping], *, is_last_try: bool = False
    ) -> None:
        path = true_path(source.name, source.inode)
        for version, matched in self._versions.match(source, tickets):
            if not version:
                self.note_mappings()  # A capture may have ended since the tickets were drawn.
                again = functools.partial(self._identify, source, matched, is_last_try=True)
                if is_last_try or not self._opening.submit(matched[0].owner, source.device, again):
                    self._give_up(path, matched)
                continue
            latest = max(matched, key=lambda ticket: ticket.mapped_at)
            read = functools.partial(self._versions.reading, version, latest)
            subject = Subject(
                path, version.keys, version.stamp.uid, latest.owner, source.device, read
            )
            deliver = functools.partial(self._deliver, source, version.stamp, matched)
            self.inspections.request(subject, _numbers(matched), deliver)

    def _deliver(
        self, source: Source, stamp: Stamp, tickets: list[UnresolvedMapping], answer: Answer
    ) -> None:
        image = self._resolve(tickets, answer)
        if answer.image.build and not tickets[0].is_program:
            with self._lock:
                self._stamps.put(tickets[0].owner, (image, source), stamp)

    def _identify_pseudo_file(self, source: Source, tickets: list[UnresolvedMapping]) -> None:
        """Our own vDSO is that of every 64-bit process. One mapped below 4 GB is the other kind."""
        path = os.fsdecode(source.name)
        native = [t for t in tickets if source.name == _VDSO and t.runtime_address >> 32]
        if others := list(set(tickets) - set(native)):
            self._resolve(others, Answer(Image(path)))
        if native:
            subject = Subject(path, [_VDSO], os.geteuid(), native[0].owner, 0, _own_vdso)
            self.inspections.request(
                subject, _numbers(native), functools.partial(self._resolve, native)
            )

    def _give_up(self, path: str, tickets: list[UnresolvedMapping]) -> None:
        self._resolve(tickets, Answer(Image(path), is_final=False))

    def _resolve(self, tickets: list[UnresolvedMapping], answer: Answer) -> int:
        """Returns the image's number."""
        number = self._images.number_of(answer.image)
        resolve = self._drain.unresolved.resolve
        late = resolve(_numbers(tickets), number, answer.table, is_final=answer.is_final)
        with self._lock:
            self._late.update(dict.fromkeys(late, answer.image))
        return number


def _numbers(tickets: Iterable[UnresolvedMapping]) -> list[int]:
    return [ticket.number for ticket in tickets]


@contextlib.contextmanager
def _own_vdso() -> Iterator[int]:
    if not (content := own_vdso()):
        raise FileNotFoundError("this process has no vDSO")
    with open(os.memfd_create("vdso"), "r+b", buffering=0) as file:
        file.write(content)
        yield file.fileno()
