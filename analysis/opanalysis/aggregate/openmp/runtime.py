"""Tells the frames of an OpenMP runtime, and of the regions that it runs, from other code."""

import functools
import re
from collections.abc import Hashable, Mapping

from opanalysis.categories import category_of_image
from opanalysis.category_rules import CALLER
from opanalysis.symbols.namer import Namer
from opanalysis.symbols.symbolizer import Symbolizer
from opcore.model.frames import Frame, SymbolicFunction
from opcore.model.images import Image, ImageKind
from opcore.symboltable import Symbol

# The calls that run a region, on the calling thread too. GOMP_parallel ends by jumping to
# gomp_team_end, in which the calling thread waits for the others.
_FORK = re.compile(r"GOMP_parallel|GOMP_teams_reg|gomp_team_end|__kmpc_fork_")
# How GCC, clang, flang, and Intel's LLVM-based and classic compilers name an outlined function.
_OUTLINED = re.compile(
    r"(.*?)\.(?:_omp_fn\.|omp_outlined|omp_task_entry|\.omp_par|DIR\.OMP\.).*"
    r"|L_(.+?)_\d+__par_[a-z]+\d+_.*"
)


def is_fork(name: str) -> bool:
    return bool(_FORK.match(name))


def holder_name(name: str) -> str | None:
    """Return the raw name of the function that holds a region, or None if this is no region.

    It is empty where the compiler does not tell.
    """
    return (match[1] or match[2] or "") if (match := _OUTLINED.fullmatch(name)) else None


def is_outlined(name: str) -> bool:
    """Whether a raw or demangled name is that of a region's body."""
    return "[OpenMP " in name or holder_name(name) is not None


@functools.lru_cache(maxsize=4096)
def is_system(code: Image | SymbolicFunction) -> bool:
    """Whether this is code that a runtime calls for its own needs, such as the C library."""
    if isinstance(code, SymbolicFunction):
        return False
    if code.kind is not ImageKind.FILE:
        return code.kind is not ImageKind.JIT
    return category_of_image(code.path) in (CALLER, "memory", "threading")


class Symbols:
    """Finds the functions of stored frames, however little detail a report asks for."""

    def __init__(self, symbolizer: Symbolizer, stores: Mapping[Image, str]) -> None:
        self._symbolizer, self._stores = symbolizer, stores
        self._symbols: dict[Frame, Symbol | None] = {}

    def namer(self, image: Image) -> Namer:
        return self._symbolizer.namer_for(self._stores[image], image)

    def at(self, frame: Frame) -> Symbol | None:
        if frame not in self._symbols:
            code, offset = frame
            self._symbols[frame] = None
            if isinstance(code, Image) and code.kind is ImageKind.FILE:
                self._symbols[frame] = self.namer(code).function(offset)
        return self._symbols[frame]

    def name(self, frame: Frame) -> str:
        """Return the raw name, which is empty if there is none."""
        return symbol.name if (symbol := self.at(frame)) else ""

    def function(self, frame: Frame) -> Hashable:
        """Return what is equal for the frames of one function."""
        if isinstance(frame[0], SymbolicFunction):
            return frame[0]
        return frame[0], self.at(frame) or frame[1]
