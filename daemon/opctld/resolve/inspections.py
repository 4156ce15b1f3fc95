"""Has each distinct file inspected once, in a queue for each owner, and remembers the answers."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from opcollect.interpreter.binaries import Interpreter
from opcollect.unwind.tables import NO_TABLE, Tables
from opcore.model.images import Image
from opcore.settings import Settings
from opctld.inspector.pool import InspectionFailed, Inspectors
from opctld.logs import fields
from opctld.resolve.fairness import FairCache, FairWorkerPool, TimeBudget
from opctld.resolve.images import Images

log = logging.getLogger(__name__)

# With its table and image, each costs about 4 KB. A copied file has two entries.
_MAX_KNOWN = 1536


class Answer(NamedTuple):
    """The image of a file, and its unwind table, or 0 if none was asked for.

    A failure that is not `is_final` is tried again.
    """

    image: Image
    table: int = NO_TABLE
    is_final: bool = True
    interpreter: Interpreter | None = None


class InspectedFile(NamedTuple):
    """A file to inspect. Each of its `keys` stands for its content, and it may have none.

    `uid` chose its content, and `owner` owns the process that ran it.
    """

    path: str
    keys: list[Hashable]
    uid: int
    owner: int
    device: int
    read: Callable[[], contextlib.AbstractContextManager[int]]


@dataclass(eq=False)
class _Request:
    file: InspectedFile
    settings: Settings
    unresolved: list[int] = field(default_factory=list)
    callbacks: list[tuple[str, Callable[[Answer], object]]] = field(default_factory=list)
    build: str | None = None


class Inspections:
    def __init__(self, images: Images, tables: Tables, inspectors: Inspectors) -> None:
        self.settings = Settings()
        self._images, self._tables, self._inspectors = images, tables, inspectors
        self._inspecting = FairWorkerPool("inspect", timeout_seconds=30)
        self._reading_builds = FairWorkerPool("build", timeout_seconds=5)
        self._lock = threading.Lock()
        self._known: FairCache[Hashable, Answer] = FairCache(_MAX_KNOWN)
        self._waiting: dict[Hashable, _Request] = {}

    def knows(self, key: Hashable) -> bool:
        with self._lock:
            return bool(self._recall([key], self.settings))

    def request(
        self, file: InspectedFile, numbers: list[int], deliver: Callable[[Answer], object]
    ) -> None:
        """Deliver the answer for the mappings with these numbers, now or later."""
        settings = self.settings
        with self._lock:
            if (answer := self._recall(file.keys, settings)) and file.keys[1:]:
                self._remember(file, settings, answer)  # It may have been found by its digest.
        if answer:
            deliver(_at(file.path, answer))
            return
        name = file.owner, _cache_key(file.keys[-1] if file.keys else object(), settings)
        with self._lock:
            is_new = name not in self._waiting
            request = self._waiting.setdefault(name, _Request(file, settings))
            request.unresolved += numbers
            request.callbacks.append((file.path, deliver))
        work = functools.partial(self._serve, name, request)
        if is_new and not self._inspecting.submit(file.owner, file.device, work):
            self._finish(name, Answer(Image(file.path), is_final=False))

    def wait(self, budget: TimeBudget | None) -> None:
        self._inspecting.wait(budget)

    def builds_of(self, numbers: set[int], budget: TimeBudget) -> dict[int, str]:
        """Return the builds of mappings that still wait. They are quicker to read than symbols."""
        with self._lock:
            waiting = {
                number: request
                for request in self._waiting.values()
                for number in numbers.intersection(request.unresolved)
            }
        for request in dict.fromkeys(waiting.values()):
            work = functools.partial(self._read_build, request)
            self._reading_builds.submit(request.file.owner, request.file.device, work)
        self._reading_builds.wait(budget)
        return {number: request.build for number, request in waiting.items() if request.build}

    def _read_build(self, request: _Request) -> None:
        if not request.build:
            with contextlib.suppress(InspectionFailed, OSError):
                with request.file.read() as descriptor:
                    build = self._inspectors.build_of(request.file.uid, descriptor)
                request.build = build

    def _serve(self, name: Hashable, request: _Request) -> None:
        file, settings = request.file, request.settings
        answer = Answer(Image(file.path), is_final=False)
        try:
            with self._lock:  # Another owner may have asked for it too.
                known = self._recall(file.keys, settings)
            answer = known or self._inspect(file, settings)
        except (InspectionFailed, OSError) as error:
            log.warning("cannot identify %r: %s", file.path, str(error))
            if isinstance(error, InspectionFailed) and error.is_fault_of_file:
                answer = Answer(Image(file.path))  # Or it would cost an inspector at each run.
        finally:
            self._finish(name, answer)

    def _inspect(self, file: InspectedFile, settings: Settings) -> Answer:
        with contextlib.ExitStack() as outputs:
            with file.read() as descriptor:
                inspection = self._inspectors.inspect(file.uid, descriptor, settings)
                found = outputs.enter_context(inspection)
            if found.problem:
                log.warning("%r: %s", file.path, found.problem)
            extra = fields("image", image=file.path, build=found.build)
            log.debug("%r is the build %s", file.path, found.build, extra=extra)
            image = Image(file.path, found.build)
            image = self._images.keep(image, found.symbols, found.binary, owner=file.owner)
            table = 0 if settings.callgraph == "none" else NO_TABLE
            if found.unwind_table and table:
                table = self._put_table(found.unwind_table(), file.owner)
            is_final = bool(image.symbols) or not found.symbols
            return Answer(image, table, is_final, found.interpreter)

    def _put_table(self, pieces: Iterable[bytes], owner: int) -> int:
        try:
            return self._tables.put(b"".join(pieces), owner)
        except ValueError as error:
            reason = f"the inspector's unwind table is malformed: {error}"
            raise InspectionFailed(reason, is_fault_of_file=True) from error

    def _finish(self, name: Hashable, answer: Answer) -> None:
        with self._lock:
            request = self._waiting.pop(name)
            if answer.is_final:
                self._remember(request.file, request.settings, answer)
            # What could not be kept is tried again at the next run, not at every flush of this one.
            answer = answer._replace(is_final=answer.is_final or bool(answer.image.build))
            for path, deliver in request.callbacks:
                deliver(_at(path, answer))

    def _remember(self, file: InspectedFile, settings: Settings, answer: Answer) -> None:
        for key in file.keys:
            self._known.put(file.owner, _cache_key(key, settings), _at(file.path, answer))

    def _recall(self, keys: list[Hashable], settings: Settings) -> Answer | None:
        """Return an earlier answer, unless its table or image was evicted. It needs the lock."""
        for key in keys:
            answer = self._known.get(_cache_key(key, settings))
            if (
                answer
                and answer.image in self._images
                and (answer.table in (0, NO_TABLE) or answer.table in self._tables)
            ):
                return answer
        return None


def _cache_key(key: Hashable, settings: Settings) -> Hashable:
    return key, settings.keep, settings.keep_limit, settings.callgraph == "none"


def _at(path: str, answer: Answer) -> Answer:
    if answer.image.path == path:
        return answer
    return answer._replace(image=answer.image._replace(path=path))
