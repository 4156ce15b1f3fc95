"""Source locations and source files, as debug data describes them."""

from typing import NamedTuple


class SourceLocation(NamedTuple):
    """A place in the source. `function` is demangled, and `file` is a full path.

    `function_file` is the file that defines the function, which tells namesakes apart.
    Each is empty, and `line` is 0, where the debug data does not say.
    """

    function: str
    file: str
    line: int
    function_file: str = ""


class CompiledSource(NamedTuple):
    """A source file as one compilation unit saw it.

    `md5` is empty unless DWARF 5 gives it. Then `positions` has lines and columns of its code.
    """

    path: str
    md5: bytes
    positions: list[tuple[int, int]]
