"""What `--symbol` and `--exclude-symbol` match."""

import fnmatch
import re
from collections.abc import Iterable, Iterator

from opanalysis.symbols.fortran import EXTERNAL_NAME
from opanalysis.symbols.function import Function

Globs = str | Iterable[str] | None

# These are compiled on first use, since most reports have no filter.
_OPERATOR = r"\boperator(?:\(\)|\[\]|[^\w\s(]+|\s[^(]+)"
_INNERMOST_BRACKETS = r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]"
_QUALIFIERS = r"(?:\s+(?:const|volatile|noexcept|&+))+(?=\s*$|::)"


def base_names(name: str) -> tuple[str, str]:
    """Return `ns::Grid::relax` and `relax`, for `void ns::Grid<int>::relax(int) const`."""
    operator = re.search(_OPERATOR, name)
    bare, removed = name[: operator.start()] + "operator" if operator else name, 1
    while removed:
        bare, removed = re.subn(_INNERMOST_BRACKETS, "", bare)
    qualified = re.sub(_QUALIFIERS, "", bare).strip().rpartition(" ")[2].lstrip(":")
    if operator:
        qualified = qualified.removesuffix("operator") + operator[0]
    return qualified, qualified.rpartition("::")[2]


class SymbolFilter:
    """Matches globs against everything that a function answers to. It is false without globs.

    Letter case does not matter for Fortran, as in the language itself.
    """

    def __init__(self, wanted: Globs = None, unwanted: Globs = None) -> None:
        self._wanted, self._unwanted = _regex(wanted), _regex(unwanted)
        self.has_exclusions = bool(self._unwanted)
        self._verdicts: dict[tuple[Function, str], tuple[bool, bool]] = {}

    def __bool__(self) -> bool:
        return bool(self._wanted or self._unwanted)

    def judge(self, function: Function, label: str = "") -> tuple[bool, bool]:
        """Return whether a function is wanted, and whether it is excluded."""
        if (function, label) not in self._verdicts:
            names = {*_spellings(function), label or function.name}
            self._verdicts[function, label] = (
                not self._wanted or _matches(self._wanted, names, function),
                bool(self._unwanted) and _matches(self._unwanted, names, function),
            )
        return self._verdicts[function, label]

    def passes(self, function: Function, label: str = "") -> bool:
        return self.judge(function, label) == (True, False)


def exact_names(function: Function) -> set[str]:
    """Return a function's raw, shown and source names, and its name with its file."""
    names = {function.name, *function.source_names}
    if function.symbol and function.symbol.name:
        names.add(function.symbol.name)
    if function.file:
        names.add(f"{function.name} [{function.file}]")
    return names


def _spellings(function: Function) -> Iterator[str]:
    """Yield a function's exact names, and its base names with any number of their scopes."""
    yield from exact_names(function)
    for name in {function.name, *function.source_names}:
        scopes = base_names(name)[0].split("::")
        for first in range(len(scopes)):
            yield (tail := "::".join(scopes[first:]))
            yield (stem := tail.partition(".")[0])
            if function.is_fortran and EXTERNAL_NAME.fullmatch(stem):
                yield stem[:-1]  # So `relax` also finds the OpenMP regions of `relax_`.


def _matches(regex: str, names: Iterable[str], function: Function) -> bool:
    return any(map(re.compile(regex, re.IGNORECASE if function.is_fortran else 0).fullmatch, names))


def _regex(given: Globs) -> str:
    globs = [given] if isinstance(given, str) else list(given or ())
    # A name such as `operator[](int)` must match itself, though it reads as a glob.
    choices = [regex for glob in globs for regex in (fnmatch.translate(glob), re.escape(glob))]
    return "|".join(choices)
