"""A frame of a stack, once it has been named."""

import enum
from typing import NamedTuple

from opcore.model.images import Image, ImageKind

_UNKNOWN_LINE = "??:0"


class Detail(enum.Flag):
    """Which fields of a Frame are looked up. The image always is."""

    IMAGE = 0
    FUNCTION = enum.auto()
    INLINED = enum.auto()  # Inlined functions get frames of their own.
    LINE = enum.auto()
    ADDRESS = enum.auto()
    NEXT_FUNCTION = enum.auto()


class Frame(NamedTuple):
    """A place in the code. `function` is the label that reports show, and `image` a path.

    An `inlined` frame has no call of its own: it lies within its parent. `file` is empty where it
    is not known, and a caller's line is that of its call. `address` is the ELF address where there
    is one, and otherwise `offset` again. `checksums` tell two builds with one build ID apart.
    Code that has no name has the raw name of the `next_function` that has one.
    A caller that is known to have called, but not from where, lacks `has_call_site`. It has no
    line, and the address of its function.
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
    passes_filter: bool = True
    next_function: str = ""
    has_call_site: bool = True

    @property
    def kind(self) -> ImageKind:
        return Image(self.image, self.build).kind


# Stands in for the outer frames of a stack that ended early.
TRUNCATED_FRAME = Frame("[truncated]")
# Stands in for the outer callers of an OpenMP region, where a worker's cannot be told.
UNKNOWN_CALLERS_FRAME = Frame("[unknown callers]")
# The roots that are not code.
PLACEHOLDERS = TRUNCATED_FRAME, UNKNOWN_CALLERS_FRAME


def unknown_line(function: str) -> str:
    """Return what stands for the line of a function that has none, such as `??:0 (pow)`."""
    return f"{_UNKNOWN_LINE} ({function})"


def function_without_line(line: object) -> str | None:
    """Return the function that `unknown_line` was given, or None for any other value."""
    prefix = f"{_UNKNOWN_LINE} ("
    return line[len(prefix) : -1] if isinstance(line, str) and line.startswith(prefix) else None
