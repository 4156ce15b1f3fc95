"""The frames of a stored stack."""

from typing import NamedTuple

from opcore.model.images import SOURCE_BUILD, UNKNOWN_IMAGE, Image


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

UNKNOWN_SOURCE = Image(UNKNOWN_IMAGE, SOURCE_BUILD)
# A Python function whose name could not be read, or the outer frames of a stack that is too deep.
UNKNOWN_FUNCTION = SymbolicFunction(UNKNOWN_SOURCE, UNKNOWN_IMAGE)
# Each of these says why a stack lacks its Python frames. Reports show the native ones.
NO_BPF = SymbolicFunction(UNKNOWN_SOURCE, "[no BPF]")
UNKNOWN_LAYOUT = SymbolicFunction(UNKNOWN_SOURCE, "[unknown layout]")
NOT_READ = SymbolicFunction(UNKNOWN_SOURCE, "[not read]")
# It replaces a sampled frame with nothing, so that its caller is charged. It is never stored.
LEFT_OUT = SymbolicFunction(Image(""), "")
