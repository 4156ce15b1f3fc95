"""Gives a stack its category, by walking it from the outermost frame to the sampled one.

Whatever MPI, an I/O library or an allocator calls is theirs, down into the kernel, except for a
callback into an image that the application was in before. A mathematical library keeps the unknown
code beneath it, but not MPI, waiting or page faults. A thread runtime keeps only its own code and
its system calls. The C library and its like work for their caller.
"""

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from opanalysis.category_rules import CALLER, first_match
from opanalysis.frames import PLACEHOLDERS, Frame
from opcore.model.images import ImageKind

# All that such a library calls is done for it. Mathematical libraries and thread runtimes pass on.
_KEEPING = frozenset({"mpi", "io", "memory"})


class Walk(NamedTuple):
    """The category so far, the image of the frame that decided it, and the application's images."""

    category: str = "application"
    decided_in: str = ""
    application_images: frozenset[str] = frozenset()


@functools.lru_cache(maxsize=1 << 16)
def own_category(frame: Frame) -> str | None:
    """Return what the rules say of a frame by itself, which may be CALLER, or None if nothing."""
    if frame in PLACEHOLDERS:
        return CALLER
    if (kind := frame.kind) is ImageKind.UNKNOWN:
        return "unknown"
    is_python = kind is ImageKind.SOURCE  # A Python function called `read` is not libc's.
    rule = first_match(frame, only_by_image=is_python)
    return rule.category if rule else "application" if is_python else None


def category_of_image(path: str) -> str | None:
    """Return what the rules say of all of an image's code."""
    return own_category(Frame("", path))


def class_of(frame: Frame) -> Hashable:
    """Return all that `step` looks at."""
    return own_category(frame), frame.image, frame.build


def step(walk: Walk, frame: Frame) -> Walk:
    """Return the walk after one more call."""
    own, current = own_category(frame), walk.category
    if own == CALLER or (own == "unknown" and current in _KEEPING):
        return walk
    if frame.kind.is_privileged and own is None:
        is_for_caller = current in _KEEPING or current == "threading"
        return walk if is_for_caller else walk._replace(category="kernel")
    if own not in (None, "application"):
        return walk if current in _KEEPING else Walk(own or "", frame.image, walk[2])
    # Beneath a library, unknown code is a helper or a static part of it, unless it is a callback.
    is_callback = frame.image in walk.application_images and frame.image != walk.decided_in
    if own or is_callback or not (current in _KEEPING or current == "math"):
        if current == "application" and frame.image in walk.application_images:
            return walk
        return Walk("application", "", walk.application_images | {frame.image})
    return walk


def category_of(innermost_first: Sequence[Frame]) -> str:
    return functools.reduce(step, reversed(innermost_first), Walk()).category
