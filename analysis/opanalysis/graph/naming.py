"""Turns the stored frames of stacks into named ones, looking each up once."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, NamedTuple

from opanalysis.symbols.symbolizer import Namer
from opcore.errors import OpctlError
from opcore.model.images import Image
from opcore.patterns import is_pseudo

if TYPE_CHECKING:
    from opanalysis.profile import Profile


class Detail(enum.IntEnum):
    """How finely frames are told apart. Each level fills in more fields of a Frame."""

    IMAGE = 0
    FUNCTION = 1
    LINE = 2
    ADDRESS = 3


class Frame(NamedTuple):
    """`image` is a path. An `inlined` frame has no call of its own: it lies within its parent.

    `file` is empty where that is not known. A caller's line is that of its call.
    `address` is the ELF address, where there is one, and otherwise `offset` again.
    With it come the `checksums` that tell two builds of one build ID apart.
    """

    function: str
    image: str = ""
    build: str | None = None
    inlined: bool = False
    file: str = ""
    line: int = 0
    offset: int = 0
    address: int = 0
    checksums: tuple[object, ...] = ()


# Stands in for the outer frames of a stack that ended early.
TRUNCATED_FRAME = Frame("[truncated]")


class Naming:
    """`frames` holds each distinct frame once, and everything else goes by its index there.

    Images without debug data are common among callers, so only `warn_of_lines` warns of them.
    With `folds`, a tree takes a frame that calls itself for one. Of images, it always does.
    """

    def __init__(
        self,
        profile: Profile,
        detail: Detail,
        *,
        inline: bool,
        warn_of_lines: bool = False,
        folds: bool = False,
    ) -> None:
        self.frames: list[Frame] = []
        self._profile = profile
        self._detail = detail
        self.folds = folds or detail == Detail.IMAGE
        self._inline = inline and detail >= Detail.FUNCTION
        self._warn_of_lines = warn_of_lines
        self._wants_dwarf = self._inline or detail >= Detail.LINE
        self._numbers: dict[Frame, int] = {}
        self._chains: dict[Image, dict[int, tuple[int, ...]]] = {}
        self._inlining: dict[int, tuple[int, ...]] = {}

    def number(self, frame: Frame) -> int:
        number = self._numbers.setdefault(frame, len(self.frames))
        if number == len(self.frames):
            self.frames.append(frame)
        return number

    def chain(self, store: str, image: Image, offset: int) -> tuple[int, ...]:
        """The function at this offset, and then those inlined into it, outermost first."""
        known = self._chains.setdefault(image, {})
        if offset not in known:
            chain = known[offset] = tuple(map(self.number, self._look_up(store, image, offset)))
            if chain[1:]:
                self._inlining[chain[0]] = chain
        return known[offset]

    def chain_from(self, number: int) -> tuple[int, ...]:
        """Return the chain that starts with this frame. At Detail.ADDRESS there is only one."""
        return self._inlining.get(number, (number,))

    def given(self, image: Image, offset: int, name: str) -> int:
        """A frame of JIT code, whose name comes with its samples."""
        function = name if self._detail >= Detail.FUNCTION else ""
        return self.number(self._frame(function, image, offset, None))

    def _frame(self, function: str, image: Image, offset: int, namer: Namer | None) -> Frame:
        if self._detail < Detail.ADDRESS:
            # The kernel stays one image across upgrades, as in a flat report.
            return Frame(function, image.path, None if is_pseudo(image.path) else image.build)
        address = namer.elf_address(offset) if namer else None
        address = offset if address is None else address
        checksums = namer.checksums if namer else ()
        return Frame(
            function, image.path, image.build, offset=offset, address=address, checksums=checksums
        )

    def _look_up(self, store: str, image: Image, offset: int) -> list[Frame]:
        if self._detail == Detail.IMAGE:
            return [self._frame("", image, offset, None)]
        namer = self._profile.symbolizer.namer_for(store, image)
        outer = self._frame(namer.symbol(offset), image, offset, namer)
        if not (self._wants_dwarf and (self._warn_of_lines or namer.may_have_lines)):
            return [outer]
        try:
            places = namer.places(offset, with_functions=self._inline)
        except OpctlError as error:  # No libdw.
            if self._warn_of_lines:
                raise
            self._wants_dwarf = False
            self._profile.warnings.append(f"{error.message}; {error.hint}")
            return [outer]
        frames = []
        for depth, place in enumerate(reversed(places)):
            frame = outer
            if depth:
                frame = frame._replace(function=place.function or outer.function, inlined=True)
            if self._detail >= Detail.LINE and place.file:
                frame = frame._replace(file=place.file, line=place.line)
            frames.append(frame)
        return frames or [outer]
