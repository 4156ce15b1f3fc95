"""A function of one build."""

from typing import NamedTuple

from opcore.symboltable import Symbol


class Function(NamedTuple):
    """A function is identified by its build and its symbol's address. Its name is only a label.

    `name` is what reports show. `source_names` are its demangled names in the source, without the
    suffix of a clone: several where the linker folded functions, or for a Fortran ENTRY.
    `symbol` is None where nothing bounds the code. `file` is the base name of the source file of a
    function with internal linkage, where that is known.
    """

    name: str
    source_names: tuple[str, ...]
    symbol: Symbol | None = None
    file: str = ""
