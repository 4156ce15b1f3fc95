"""Tells the drain which files hold a Python interpreter."""

import contextlib
import functools
import threading

from opcollect.drain.drain import Drain
from opcollect.drain.files import HeldFile, is_named_python
from opcollect.drain.unresolved import Source, UnresolvedMapping
from opcollect.interpreter.binaries import Interpreter
from opctld.inspector.pool import InspectionFailed, Inspectors
from opctld.resolve.fairness import FairCache, FairWorkerPool
from opctld.resolve.mapped_files import MappedFiles
from opctld.resolve.mounts import mount_of

_MAX_REMEMBERED = 512
_SMALLEST_BYTES = 1 << 20


class Interpreters:
    """A file that is remembered gives a new process its Python frames from its first moment."""

    def __init__(self, drain: Drain, inspectors: Inspectors) -> None:
        self.is_on = False
        # A recording has no earlier run to remember, so it looks into each large program too.
        self.looks_into_programs = False
        self._drain, self._inspectors = drain, inspectors
        self._files = MappedFiles(drain)
        self._workers = FairWorkerPool("interpreter", timeout_seconds=5)
        self._lock = threading.Lock()
        self._remembered: FairCache[Source, HeldFile] = FairCache(_MAX_REMEMBERED)

    def note_mapping(self, source: Source, mapping: UnresolvedMapping) -> None:
        """Look at once into a file whose name suggests one. A whole inspection takes far longer."""
        may_be_one = _is_likely(source) or (self.looks_into_programs and mapping.is_program)
        if self.is_on and may_be_one and not self._knows(source):
            look = functools.partial(self._look, source, mapping)
            self._workers.submit(mapping.owner, source.device, look)

    def set(self, source: Source, owner: int, found: Interpreter | None) -> None:
        """Apply what an inspector has found. The file may have held another before."""
        with self._lock:
            held = self._drain.python.set_interpreter(source, found)
            if found:
                self._remembered.put(owner, source, held)

    def _knows(self, source: Source) -> bool:
        with self._lock:
            return self._remembered.get(source) is not None

    def _look(self, source: Source, mapping: UnresolvedMapping) -> None:
        if self._knows(source) or not (handle := self._files.handle_of(source, mapping)):
            return
        with contextlib.suppress(InspectionFailed, OSError), handle:
            found = None
            if handle.status.st_size >= _SMALLEST_BYTES:
                mount = mount_of(source, handle.status.st_dev, mapping.owner)
                uid = mount.author(handle.status.st_uid)
                with handle.opened() as descriptor:
                    found = self._inspectors.interpreter_in(uid, descriptor)
            with self._lock:
                if self._remembered.get(source) is None:  # A whole inspection knows more.
                    held = self._drain.python.set_interpreter(source, found)
                    self._remembered.put(mapping.owner, source, held)


def _is_likely(source: Source) -> bool:
    return is_named_python(source.name) or b"/libpython" in source.name
