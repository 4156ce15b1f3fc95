"""Decides how stacks with Python's frames are shown: without the interpreter's own, or native.

The time of a hidden frame goes to the nearest frame that is shown. Start-up and shutdown have no
Python frames, and so show the interpreter's. OProfile's commands and the gmon export stay native.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from opanalysis.series import Series
from opanalysis.symbols.symbolizer import Symbolizer
from opcore.model import interpreted
from opcore.model.frames import NO_BPF, NOT_READ, UNKNOWN_LAYOUT, Frame, SymbolicFunction
from opcore.model.images import SOURCE_BUILD, Image, ImageKind
from opcore.model.interpreted import Role
from opcore.model.stacks import Stacks
from opcore.text import WITHOUT_BPF

# Why a stack may lack its Python frames, and from which share of the samples that is worth saying.
_REMARKS = {
    NO_BPF: (WITHOUT_BPF, 0.01),
    UNKNOWN_LAYOUT: (
        "the interpreter's layout is not known; opctl reads releases of CPython 3.8 to 3.15, "
        "unless they are built with --with-trace-refs",
        0.01,
    ),
    NOT_READ: (
        "they could not be read, as in an interpreter's first moments, or when it is paged out",
        0.2,
    ),
}
# As `python -X perf` names the code that it puts before each call.
_TRAMPOLINE = re.compile(r"py::([^:]+):(.+)", re.DOTALL)
_NOTHING_ELSE = re.compile(r"libpython3.*|(platform-)?python([\d.]+[dmt]*)?(-dbg)?")
_INSTALLED = re.compile(
    r"<frozen |.*/((site|dist)-packages|lib(64)?/python3[^/]*)/|/(usr/)?(lib(64|exec)?|s?bin)/"
    r"|.*/bin/(?!.*\.py$)"
)

Line = tuple[SymbolicFunction, int]


class Interpreted(NamedTuple):
    """What the interpreter itself took at one line. `in_loop` counts samples near its loop."""

    samples: int
    seconds: float
    in_loop: int


def is_installed(path: str) -> bool:
    """Whether code is that of a package or of the system, and so not what its user would edit."""
    return bool(_INSTALLED.match(path))


def has_python_frames(stacks: Stacks | None) -> bool:
    return stacks is not None and any(_role_of(code) != Role.NATIVE for code in stacks.table)


def _role_of(code: Image | SymbolicFunction) -> Role:
    if isinstance(code, Image):
        return Role.NATIVE
    if code.image.kind is ImageKind.SOURCE:
        return Role.REMARK if code in _REMARKS else Role.PYTHON
    return Role.TRAMPOLINE if code.name.startswith("py::") else Role.NATIVE


def _roles(frames: Iterable[Frame], native: Role = Role.NATIVE) -> bytes:
    role_of = functools.cache(_role_of)
    return bytes([role_of(code) or native for code, _ in frames])


class PythonView:
    """Turns stored stacks into those that reports show. `stores` has each image's store."""

    def __init__(
        self, symbolizer: Symbolizer, stores: dict[Image, str], *, is_native: bool
    ) -> None:
        self._symbolizer, self._stores, self._is_native = symbolizer, stores, is_native

    def shown(self, stacks: Stacks) -> Stacks:
        if not has_python_frames(stacks):
            return stacks
        if self._is_native:
            return interpreted.without_python(stacks, _roles(stacks.distinct_frames()))
        return interpreted.without_interpreter(*self._with_roles(stacks))

    def interpreted_lines(
        self, stacks: Stacks, seconds_of: Callable[[int, int], float]
    ) -> dict[Line, Interpreted]:
        """Return the cost of each line without that of the native libraries that it calls.

        `seconds_of` takes samples and events.
        """
        if self._is_native or not has_python_frames(stacks):
            return {}
        stacks, roles = self._with_roles(stacks)
        frames, found = stacks.distinct_frames(), dict[Line, Interpreted]()
        for (at, distance), counts in interpreted.samples_by_python_frame(stacks, roles).items():
            function, line = frames[at]
            if isinstance(function, SymbolicFunction) and roles[at] == Role.PYTHON:
                samples, seconds, in_loop = found.get((function, line), (0, 0, 0))
                # Each instruction may be a function of its own, and a trampoline adds a frame.
                in_loop += counts[0] * (distance <= (2 if line else 3))
                seconds += seconds_of(*counts)
                found[function, line] = Interpreted(samples + counts[0], seconds, in_loop)
        return found

    def _with_roles(self, stacks: Stacks) -> tuple[Stacks, bytes]:
        frames = stacks.distinct_frames()
        roles = _roles(frames)
        if Role.TRAMPOLINE in roles and Role.PYTHON not in roles:
            stacks = interpreted.with_frames(stacks, list(map(_from_trampoline, frames)))
            frames = stacks.distinct_frames()
            roles = _roles(frames)
        running = interpreted.running_images(stacks, roles)
        return stacks, bytes(
            role or (isinstance(code, Image) and self._is_own(code, offset, running))
            for role, (code, offset) in zip(roles, frames, strict=True)
        )

    def _is_own(self, image: Image, offset: int, running: set[Image]) -> bool:
        """Whether a frame is the interpreter's. A program that embeds one has its own code too."""
        if _is_only_interpreter(image.path):
            return True
        if image not in running or image not in self._stores:
            return False
        return self._symbolizer.namer_for(self._stores[image], image).is_interpreter(offset)


@functools.lru_cache(maxsize=4096)
def _is_only_interpreter(path: str) -> bool:
    return bool(_NOTHING_ELSE.fullmatch(path.rpartition("/")[2]))


def _from_trampoline(frame: Frame) -> Frame | None:
    code = frame[0]
    if isinstance(code, SymbolicFunction) and (match := _TRAMPOLINE.fullmatch(code.name)):
        return SymbolicFunction(Image(match[2], SOURCE_BUILD), match[1]), 0
    return frame


def warnings_on_missing_frames(series: list[Series]) -> list[str]:
    """Say why a notable share of the samples in Python has only native frames."""
    counts: Counter[object] = Counter()
    for one in series:
        tree = one.histogram.stack_tree
        if tree and not _REMARKS.keys().isdisjoint(tree.table) and (stacks := one.histogram.stacks):
            frames = stacks.distinct_frames()
            found = interpreted.samples_by_python_frame(stacks, _roles(frames, Role.INTERPRETER))
            for (at, _), (samples, _) in found.items():
                counts[frames[at][0]] += samples
    total = sum(one.histogram.samples for one in series) if counts else 1
    return [
        f"{counts[remark] / total:.0%} of the samples lack their Python frames: {reason}"
        for remark, (reason, least) in _REMARKS.items()
        if counts[remark] >= least * total
    ]
