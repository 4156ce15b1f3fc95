"""`frames` and `roles` have one value for each of `stacks.distinct_frames()`, in that order."""

import enum

from opcore.model.frames import Frame
from opcore.model.images import Image
from opcore.model.stacks import Stacks

class Role(enum.IntEnum):
    NATIVE = 0
    INTERPRETER = 1
    """A native frame of the interpreter's own."""
    PYTHON = 2
    REMARK = 3
    """A symbolic frame that only says why a stack lacks its Python frames."""
    TRAMPOLINE = 4
    """A symbolic frame that repeats what a Python frame says."""

def with_frames(stacks: Stacks, frames: list[Frame | None]) -> Stacks:
    """Return a copy with these frames. None leaves a caller out."""

def running_images(stacks: Stacks, roles: bytes) -> set[Image]:
    """Return the images whose NATIVE frames run Python frames."""

def without_python(stacks: Stacks, roles: bytes) -> Stacks:
    """Return the native stacks."""

def without_interpreter(stacks: Stacks, roles: bytes) -> Stacks:
    """Return a copy in which stacks with Python frames lack the interpreter's own but its entry.

    Where such a frame was sampled, it stays, and LEFT_OUT comes before it.
    """

def samples_by_python_frame(stacks: Stacks, roles: bytes) -> dict[tuple[int, int], tuple[int, int]]:
    """Return the samples and events that the interpreter itself took under each innermost frame.

    The key is the index of that PYTHON or REMARK frame, and how far beneath it the sample was.
    At 1, it was in the interpreter's loop.
    """
