"""What `--symbol` and `--exclude-symbol` match."""

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable

Globs = str | Iterable[str] | None

_OPERATOR = re.compile(r"\boperator(?:\(\)|\[\]|[^\w\s(]+|\s[^(]+)")
_INNERMOST_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]")
_QUALIFIERS = re.compile(r"(?:\s+(?:const|volatile|noexcept|&+))+(?=\s*$|::)")


def base_names(name: str) -> tuple[str, str]:
    """`ns::Grid::relax` and `relax`, for `void ns::Grid<int>::relax(int) const`."""
    operator = _OPERATOR.search(name)
    bare, removed = name[: operator.start()] + "operator" if operator else name, 1
    while removed:
        bare, removed = _INNERMOST_BRACKETS.subn("", bare)
    qualified = _QUALIFIERS.sub("", bare).strip().rpartition(" ")[2].lstrip(":")
    if operator:
        qualified = qualified.removesuffix("operator") + operator[0]
    return qualified, qualified.rpartition("::")[2]


def spellings_of(name: str) -> set[str]:
    """What a function answers to: its name, and its base name with any of its scopes.

    A clone such as `relax.constprop.0` answers to `relax` too.
    """
    scopes = base_names(name)[0].split("::")
    tails = {"::".join(scopes[first:]) for first in range(len(scopes))}
    return {name, *tails, *(tail.partition(".")[0] for tail in tails)}


def symbol_test(wanted: Globs, unwanted: Globs) -> Callable[[str], bool] | None:
    """Whether a demangled name passes. None stands for a test that every name passes."""
    is_wanted, is_unwanted = _matcher(wanted), _matcher(unwanted)
    if not (is_wanted or is_unwanted):
        return None

    @functools.cache
    def passes(name: str) -> bool:
        names = spellings_of(name)
        if is_unwanted and any(map(is_unwanted, names)):
            return False
        return not is_wanted or any(map(is_wanted, names))

    return passes


def _matcher(given: Globs) -> Callable[[str], object] | None:
    globs = [given] if isinstance(given, str) else list(given or ())
    # A name such as `operator[](int)` must match itself, though it reads as a glob.
    choices = [regex for glob in globs for regex in (fnmatch.translate(glob), re.escape(glob))]
    return re.compile("|".join(choices)).fullmatch if choices else None
