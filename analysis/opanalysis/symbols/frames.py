"""What debug data says about one address."""

from typing import NamedTuple


class Frame(NamedTuple):
    """A place in the source. `function` is demangled, and `file` is a full path.

    Either is empty, and `line` is 0, where the debug data does not say.
    """

    function: str
    file: str
    line: int
