"""Turns the fingerprints and instructions of Python's frames into functions and lines."""

import contextlib
import functools
import hashlib
import threading
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opcollect.drain.callchains import CodeReference
from opcollect.drain.count_table import Series
from opcollect.drain.drain import Drain
from opcollect.drain.python_frames import Missing
from opcollect.interpreter.code_objects import CodeObject
from opcollect.interpreter.command_line import full_path
from opcore.model import frames
from opcore.model.frames import Frame, SymbolicFunction
from opcore.model.images import SOURCE_BUILD, Image
from opcore.model.interpreted import with_frames
from opcore.units import SECOND_NS
from opctld.inspector.pool import InspectionFailed, Inspectors
from opctld.resolve.fairness import FairWorkerPool, Quota, TimeBudget
from opctld.resolve.python_sources import Process, PythonSources, SourceFinder, SourceVersion

_MISSING: dict[int, SymbolicFunction] = {
    Missing.UNKNOWN_FUNCTION: frames.UNKNOWN_FUNCTION,
    Missing.NO_BPF: frames.NO_BPF,
    Missing.UNKNOWN_LAYOUT: frames.UNKNOWN_LAYOUT,
    Missing.NOT_READ: frames.NOT_READ,
}
_MAX_BYTES = 48 * 1024**2
_ENTRY_BYTES = 400
# The BPF program sends each definition again within this time, if it is still in use.
_RESENT_NS = 20 * SECOND_NS
# Decoded code is kept for longer, since an inspector takes a while to start.
_UNUSED_NS = 600 * SECOND_NS
_BATCH = 500
# From 3.13, a frame of this name and file checks what a real __init__ returns.
_INIT_SHIM = "__init__"


@dataclass(eq=False, slots=True)
class _Code:
    """One distinct definition of an owner's. It has `content` until an inspector has read that.

    `size` is what its owner is charged for it, or 0 once it has expired.
    """

    size: int
    content: bytes | None
    used_ns: int
    decoded: CodeObject | None = None
    source: SourceVersion | None = None


@dataclass(eq=False, slots=True)
class _Use:
    """A code object in one process. It has its `function` once the source has been looked for."""

    code: _Code
    owner: int
    pid: int
    executed_at: int
    sent_ns: int
    function: SymbolicFunction | None = None


# Each with its process and that one's script.
_Unnamed = dict[_Use, tuple[Process, bytes | None]]


class PythonNames:
    def __init__(self, drain: Drain, inspectors: Inspectors) -> None:
        self._drain, self._inspectors = drain, inspectors
        self._sources = PythonSources(inspectors)
        self._workers = FairWorkerPool("python", timeout_seconds=30)
        self._lock = threading.Lock()
        self._memory = Quota(_MAX_BYTES)
        self._crowded_owners: set[int] = set()
        self._codes: dict[tuple[int, bytes], _Code] = {}
        self._uses: dict[int, _Use] = {}  # by fingerprint

    def take_definitions(self) -> None:
        """Empty the drain's log of them."""
        with self._lock:
            now = time.monotonic_ns()
            for (
                fingerprint,
                owner,
                pid,
                executed_at,
                content,
            ) in self._drain.samples.definitions.take():
                key = owner, hashlib.blake2b(content, digest_size=16).digest()
                code, use = self._codes.get(key), self._uses.get(fingerprint)
                size = 0 if code else len(content) + _ENTRY_BYTES
                if not self._memory.take(owner, size + (0 if use else _ENTRY_BYTES)):
                    self._crowded_owners.add(owner)
                    continue
                code = self._codes[key] = code or _Code(size, content, now)
                if not (use and use.code is code):
                    use = _Use(code, use.owner if use else owner, pid, executed_at, now)
                    self._uses[fingerprint] = use
                use.sent_ns = code.used_ns = now

    def name(self, collected: list[Series], sealed_ns: int, budget: TimeBudget | None) -> None:
        """Replace each CodeReference in these series' stacks."""
        self.take_definitions()
        unnamed: dict[int, _Unnamed] = defaultdict(dict)
        with_python = []
        for series in collected:
            table: Sequence[object] = (
                series.histogram.stacks.table if series.histogram.stacks else ()
            )
            if references := [entry for entry in table if type(entry) is CodeReference]:
                with_python.append(series.histogram)
                for use in map(self._uses.get, (one.fingerprint for one in references)):
                    if use and not use.function:
                        process = Process(use.pid, use.executed_at, series.app, series.app_inode)
                        unnamed[use.owner][use] = process, series.script
        # In two queues, so that a source on a file system that hangs costs no function its name.
        for step in (self._decode, self._find_sources):
            for owner, uses in unnamed.items():
                work = functools.partial(step, owner, uses)
                self._workers.submit(owner, step.__name__, work, unless_busy=True)
            self._workers.wait(budget)
        for histogram in with_python:
            assert histogram.stacks
            named = [self._frame(*frame) for frame in histogram.stacks.distinct_frames()]
            histogram.stacks = with_frames(histogram.stacks, named)
        self._expire(sealed_ns)

    def _frame(self, code: Any, instruction: int) -> Frame | None:
        if type(code) is not CodeReference:
            return code, instruction
        use = self._uses.get(code.fingerprint)
        if not (use and (decoded := use.code.decoded)):
            return _MISSING.get(code.fingerprint, frames.UNKNOWN_FUNCTION), 0
        if decoded.name == decoded.file == _INIT_SHIM:
            return None
        starts, lines = (memoryview(part).cast("I") for part in (decoded.starts, decoded.lines))
        run = bisect_right(starts, instruction - 1)
        line = lines[run - 1] if run else decoded.first_line * (instruction == 0)
        return use.function or _function(decoded, decoded.file, None), line

    def _decode(self, owner: int, uses: _Unnamed) -> None:
        unread = list({use.code: None for use in uses if use.code.content})
        for first in range(0, len(unread), _BATCH):
            codes = unread[first : first + _BATCH]
            with contextlib.suppress(InspectionFailed, OSError):
                answers = self._inspectors.decode_code(owner, [c.content or b"" for c in codes])
                for code, decoded in zip(codes, answers, strict=True):
                    self._keep(owner, code, decoded)

    def _keep(self, owner: int, code: _Code, decoded: CodeObject | None) -> None:
        extra = max(len(decoded.starts + decoded.lines) - code.size, 0) if decoded else 0
        with self._lock:
            if code.size and self._memory.take(owner, extra):
                code.size += extra
                code.decoded, code.content = decoded, None

    def _find_sources(self, owner: int, uses: _Unnamed) -> None:
        finder = SourceFinder(self._drain, self._sources, owner)
        for use, (process, script) in uses.items():
            if decoded := use.code.decoded:
                path, source = full_path(decoded.file, script), use.code.source
                if not (source and source.holds_for(use.executed_at) and path == decoded.file):
                    source = finder.find(process, path, with_names=not decoded.is_qualified)
                    use.code.source = source
                use.function = _function(decoded, path, source)

    def _expire(self, sealed_ns: int) -> None:
        with self._lock:
            for fingerprint, use in list(self._uses.items()):
                if use.sent_ns < sealed_ns - _RESENT_NS:
                    del self._uses[fingerprint]
                    self._memory.release(use.owner, _ENTRY_BYTES)
            for key, code in list(self._codes.items()):
                is_crowded = key[0] in self._crowded_owners
                if code.used_ns < sealed_ns - (_RESENT_NS if is_crowded else _UNUSED_NS):
                    del self._codes[key]
                    self._memory.release(key[0], code.size)
                    code.size = 0
            self._crowded_owners.clear()


def _function(code: CodeObject, path: str, source: SourceVersion | None) -> SymbolicFunction:
    name = source.names.get(code.first_line, "") if source and not code.is_qualified else ""
    image = Image(path, SOURCE_BUILD + (source.digest if source else ""))
    return SymbolicFunction(
        image, name if name.endswith(f".{code.name}") else code.name, code.first_line
    )
