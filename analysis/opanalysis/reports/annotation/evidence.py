"""Decides whether a file is the source that one build was compiled from.

An MD5 sum in the debug data decides alone. Otherwise a file passes if `record` kept it, or if it is
no newer than the build, unless its lines have moved. A newer file passes only if the user pointed
at it and every position in the line table is at a token. So an edit that leaves every position at
a token, such as a swap of two similar lines, is revealed only by a sum or by the file's time.
"""

import hashlib
import time
from functools import cached_property
from typing import NamedTuple

from opanalysis.reports.annotation.fit import Fit
from opanalysis.symbols.source import CompiledSource
from opanalysis.symbols.symbolizer import Symbolizer
from opcore.model.images import Image


class SourceFile(NamedTuple):
    path: str
    modified_ns: int
    content: bytes
    lines: list[str]

    @classmethod
    def of(cls, path: str, modified_ns: int, content: bytes) -> "SourceFile":
        text = content.decode("utf-8-sig", errors="surrogateescape")
        # Not splitlines(), which also breaks at form feeds, where compilers do not.
        lines = [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")]
        return cls(path, modified_ns, content, lines if text else [])

    def line(self, number: int) -> str | None:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else None


class Verdict(NamedTuple):
    """`remark` follows the file's path in a warning. A file that is refused always has one."""

    is_accepted: bool
    remark: str = ""


CURE = "give the sources of that build with --source-dir"


class Evidence:
    """What is known of a build's sources: checksums, recorded copies, times and the line table.

    `elf_addresses` are in the functions to be shown. Only their compilation units are read.
    """

    def __init__(self, symbolizer: Symbolizer, store: str, image: Image) -> None:
        self.elf_addresses: list[int] = []
        self._symbolizer = symbolizer
        self._store = store
        self._image = image

    def names(self, compiled_as: str) -> bool:
        """Tell whether any of the units has code from this file."""
        return compiled_as in self._compiled

    def recorded_copy(self, compiled_as: str) -> SourceFile | None:
        for snapshot in self._symbolizer.snapshots(self._image):
            if (content := snapshot.source(compiled_as)) is not None:
                return SourceFile.of(snapshot.path_of(compiled_as), time.time_ns(), content)
        return None

    def judge(
        self, file: SourceFile, compiled_as: str, *, is_given: bool, built_by_ns: int | None
    ) -> Verdict:
        """`is_given` says that the user pointed at the file, which vouches for its age."""
        units = self._compiled.get(compiled_as, [])
        if checksums := {unit.md5 for unit in units if unit.md5}:
            md5 = hashlib.md5(file.content, usedforsecurity=False).digest()
            # GNU as stores the sum as a number, in the machine's byte order.
            if checksums <= {md5, md5[::-1]}:
                return Verdict(True)
            return Verdict(False, f"differs from what was compiled, by its MD5 sum; {CURE}")
        fit = Fit(compiled_as, file.lines, (place for unit in units for place in unit.positions))
        if line := fit.first_moved():
            return Verdict(False, f"has changed since the build, by line {line}; {CURE}")
        digests = {s.digest(compiled_as) for s in self._symbolizer.snapshots(self._image)} - {None}
        if digests and hashlib.sha256(file.content).hexdigest() in digests:
            return Verdict(True)
        times = (time_ns for time_ns in (self._built_by_ns, built_by_ns) if time_ns is not None)
        if file.modified_ns <= min(times, default=0):
            return Verdict(True)
        newer = "is newer than the binary"
        if digests:
            return Verdict(False, f"{newer}, and differs from the file that was recorded; {CURE}")
        if line := fit.first_misfit():
            return Verdict(False, f"{newer}, and its line {line} does not fit the code; {CURE}")
        if is_given:
            return Verdict(True, f"{newer}; it is shown since you gave it, and its lines fit")
        return Verdict(
            False,
            f"{newer}, so its lines may have moved; if it was only touched, copied or checked out "
            f"again, give its folder with --source-dir, and otherwise that of the build's sources",
        )

    @cached_property
    def _built_by_ns(self) -> int | None:
        return self._symbolizer.built_by_ns(self._store, self._image)

    @cached_property
    def _compiled(self) -> dict[str, list[CompiledSource]]:
        namer = self._symbolizer.namer_for(self._store, self._image)
        found: dict[str, list[CompiledSource]] = {}
        for compiled in namer.compiled_sources(self.elf_addresses):
            found.setdefault(compiled.path, []).append(compiled)
        return found
