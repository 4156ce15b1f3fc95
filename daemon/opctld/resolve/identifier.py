"""Resolves the sampled mappings of user-space files to builds."""

import contextlib
import functools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from opcollect import procfs
from opcollect.drain.drain import Drain
from opcollect.drain.unresolved import Source, UnresolvedMapping
from opcore.model.images import Image, kind_of
from opcore.syscalls import memfd_create
from opcore.vdso import own_vdso
from opctld.inspector.pool import Inspectors
from opctld.resolve.fairness import FairCache, FairWorkerPool, TimeBudget
from opctld.resolve.images import Images
from opctld.resolve.inspections import Answer, InspectedFile, Inspections
from opctld.resolve.interpreters import Interpreters
from opctld.resolve.mapped_files import true_path
from opctld.resolve.stamps import Stamp
from opctld.resolve.versions import Versions

_VDSO = b"[vdso]"
_MAX_STAMPS = 2048
_RECENT_SECONDS = 60
_RELEASE_SECONDS = 0.2

# A program's name as the kernel gives it, its inode, and the owner who ran it.
App = tuple[bytes, int, int]
_Batch = dict[Source, list[UnresolvedMapping]]


class Identifier:
    def __init__(self, drain: Drain, images: Images, inspectors: Inspectors) -> None:
        self._drain = drain
        self._images = images
        self.inspections = Inspections(images, drain.unwinder.tables, inspectors)
        self.interpreters = Interpreters(drain, inspectors)
        self._versions = Versions(drain, self.inspections.knows)
        self._opening = FairWorkerPool("open", timeout_seconds=5)
        self._lock = threading.Lock()
        self._late: dict[int, Image] = {}
        self._asked_at: dict[int, float] = {}
        self._stamps: FairCache[tuple[int, Source], Stamp] = FairCache(_MAX_STAMPS)
        self._release_at: float | None = None

    def note_mappings(self) -> None:
        """Look at the files that have just been mapped, in the background."""
        for source, mapping, capture in self._drain.sideband.mmaps.take():
            self.interpreters.note_mapping(source, mapping)
            work = functools.partial(self._versions.note_mapping, source, mapping, capture)
            if not self._opening.submit(mapping.owner, source.device, work) and capture:
                capture.close()

    def identify(self, sampled: Mapping[Source, list[UnresolvedMapping]]) -> None:
        """Start on these in the background, with one work item for each owner and device."""
        batches: dict[tuple[int, int], _Batch] = defaultdict(lambda: defaultdict(list))
        for source, mappings in sampled.items():
            for mapping in mappings[:1]:  # It may be older than the sampling.
                self.interpreters.note_mapping(source, mapping)
            for mapping in mappings:
                batches[mapping.owner, source.device][source].append(mapping)
        for (owner, device), batch in batches.items():
            self._asked_at[owner] = time.monotonic()
            if not self._opening.submit(
                owner, device, functools.partial(self._identify_all, batch)
            ):
                for source, mappings in batch.items():
                    self._give_up(os.fsdecode(source.name.removesuffix(procfs.DELETED)), mappings)

    def wait(self, budget: TimeBudget | None = None) -> None:
        for _ in range(2):  # A file that is gone gets a second try.
            self._opening.wait(budget)
        self.inspections.wait(budget)

    def release_files(self, identified_until_ns: int, *, unless_busy: bool) -> None:
        """Start letting go of the files of processes that had ended by that time.

        `identify` must have been given the mappings of all samples up to then.
        """
        for owner, device in self._versions.queues():
            work = functools.partial(self._versions.expire, owner, device, identified_until_ns)
            self._opening.submit(owner, device, work, unless_busy=unless_busy)

    def schedule_release(self) -> None:
        """Have `release_if_due` look soon at the files that have just been mapped or sampled."""
        self._release_at = self._release_at or time.monotonic() + _RELEASE_SECONDS

    def release_if_due(self, dispatch: Callable[[], int]) -> float | None:
        """Run the release timer. Return in how many seconds to call again, if at all.

        `dispatch` hands over the sampled mappings, and returns up to which time. The timer stops
        once nothing is copied or pinned, since the rest can wait for the next flush.
        """
        if self._release_at and time.monotonic() >= self._release_at:
            self._release_at = None
            identified_until_ns = dispatch()
            if self._opening.is_busy or self._versions.holds_descriptors():
                self.schedule_release()
            self.release_files(identified_until_ns, unless_busy=True)
        return self._release_at and max(self._release_at - time.monotonic(), 0)

    def has_several_owners(self) -> bool:
        """Whether more than one owner has lately run code that had to be identified."""
        cutoff = time.monotonic() - _RECENT_SECONDS
        for owner, asked_at in self._asked_at.copy().items():
            if asked_at < cutoff:
                del self._asked_at[owner]
        return len(self._asked_at) > 1

    def take_late_answers(self) -> dict[int, Image]:
        """Return the images of mappings that were resolved after their counts were collected."""
        with self._lock:
            late, self._late = self._late, {}
        return late

    def stamp_of(self, image: int, source: Source) -> Stamp | None:
        """Return the status that a library had when it was last found to be that image."""
        with self._lock:
            return self._stamps.get((image, source))

    def paths_of(self, apps: Iterable[App], budget: TimeBudget | None) -> dict[App, str]:
        """Return the `true_path` of each app, for a caller that must not hang."""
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
        for source, mappings in batch.items():
            if kind_of(os.fsdecode(source.name)).is_file:
                self._identify(source, mappings)
            else:
                self._identify_pseudo_file(source, mappings)

    def _identify(
        self, source: Source, mappings: list[UnresolvedMapping], *, is_last_try: bool = False
    ) -> None:
        path = true_path(source.name, source.inode)
        for version, matched in self._versions.match(source, mappings):
            if not version:
                self.note_mappings()  # A capture may have ended since these were sampled.
                again = functools.partial(self._identify, source, matched, is_last_try=True)
                if is_last_try or not self._opening.submit(matched[0].owner, source.device, again):
                    self._give_up(path, matched)
                continue
            latest = max(matched, key=lambda mapping: mapping.mapped_at)
            read = functools.partial(self._versions.reading, version, latest)
            author = version.mount.author(version.stamp.uid)
            file = InspectedFile(path, version.keys, author, latest.owner, source.device, read)
            deliver = functools.partial(self._deliver, source, version.stamp, matched)
            self.inspections.request(file, _numbers(matched), deliver)

    def _deliver(
        self, source: Source, stamp: Stamp, mappings: list[UnresolvedMapping], answer: Answer
    ) -> None:
        if answer.image.build:  # First, since the answer lets the stacks that wait for it go on.
            self.interpreters.set(source, mappings[0].owner, answer.interpreter)
        image = self._resolve(mappings, answer)
        if answer.image.build and not mappings[0].is_program:
            with self._lock:
                self._stamps.put(mappings[0].owner, (image, source), stamp)

    def _identify_pseudo_file(self, source: Source, mappings: list[UnresolvedMapping]) -> None:
        """Resolve a mapping such as [vdso], which has no file.

        Our own vDSO is that of every 64-bit process. One mapped below 4 GB is the 32-bit one.
        """
        path = os.fsdecode(source.name)
        native = [m for m in mappings if source.name == _VDSO and m.runtime_address >> 32]
        if others := list(set(mappings) - set(native)):
            self._resolve(others, Answer(Image(path)))
        if native:
            file = InspectedFile(path, [_VDSO], os.geteuid(), native[0].owner, 0, _own_vdso)
            self.inspections.request(
                file, _numbers(native), functools.partial(self._resolve, native)
            )

    def _give_up(self, path: str, mappings: list[UnresolvedMapping]) -> None:
        self._resolve(mappings, Answer(Image(path), is_final=False))

    def _resolve(self, mappings: list[UnresolvedMapping], answer: Answer) -> int:
        """Give the drain an answer, and return the image's number."""
        number = self._images.number_of(answer.image)
        resolve = self._drain.unresolved.resolve
        late = resolve(_numbers(mappings), number, answer.table, is_final=answer.is_final)
        with self._lock:
            self._late.update(dict.fromkeys(late, answer.image))
        return number


def _numbers(mappings: Iterable[UnresolvedMapping]) -> list[int]:
    return [mapping.number for mapping in mappings]


@contextlib.contextmanager
def _own_vdso() -> Iterator[int]:
    if not (content := own_vdso()):
        raise FileNotFoundError("this process has no vDSO")
    with open(memfd_create("vdso"), "r+b", buffering=0) as file:
        file.write(content)
        yield file.fileno()
