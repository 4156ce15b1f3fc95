"""The frames of a stored stack."""

from typing import NamedTuple

from opcore.model.images import Image


class SymbolicFunction(NamedTuple):
    """A function that is known by name and not by address, as in a JIT or an interpreter.

    `image` is its source file, or `[anon]`. A line of 0 is not known.
    """

    image: Image
    name: str
    first_line: int = 0


# A native frame is an image and an offset, and a symbolic one a function and a line. Symbolic
# frames come just before the native frame that runs them, which they replace in reports. So a
# stack always ends in the native frame that was sampled.
Frame = tuple[Image | SymbolicFunction, int]
