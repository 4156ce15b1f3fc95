"""A function of one build."""

from typing import NamedTuple

from opcore.symboltable import Symbol


class Function(NamedTuple):
    """A function is identified by its build and its symbol's address. Its name is only a label.

    `name` is what reports show. `source_names` are its demangled names in the source, without the
    suffix of a clone: several for aliases, for folded functions and for a Fortran ENTRY. The first
    is the one that pairs two builds.
    `symbol` is None where nothing bounds the code. `file` is the base name of the source file of a
    function with internal linkage, where that is known. A clone has internal linkage even if the
    function that it was made from has not. The names of a function that `is_fortran` match in any
    letter case.
    """

    name: str
    source_names: tuple[str, ...]
    symbol: Symbol | None = None
    file: str = ""
    is_fortran: bool = False
