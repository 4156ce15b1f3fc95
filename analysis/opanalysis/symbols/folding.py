"""Names code that stands for several functions, after identical code folding.

Names at one address are taken for aliases if they demangle alike, or differ only in case, outer
underscores, or the affixes of MPI and system calls. opcore.elf.aliases has the other rules. What
remains is shown as folded, though it may include aliases. Folding cannot be seen at all if the
compiler or strip has removed a function's symbol.
"""

import re
from collections.abc import Iterable

from opanalysis.symbols.demangle import source_name

FOLDED = " [folded]"
_MAX_SHOWN = 3

# Conventions by which libraries and the kernel spell one function in several ways.
_ALIAS_SPELLINGS = (
    r"(?i)[po]?(mpix?_\w+?)(?:_f|_f08|_*)",
    r"p(shmem_\w+)",
    r"__(?:do|se|x64|ia32|arm64)_((?:compat_)?sys_\w+)",
    r"_*(?:GI_+|pi_+)?(\w+?)_*",
)


def folded_name(names: Iterable[str]) -> str | None:
    """Return the label for these demangled names, or None if they all spell one function."""
    distinct: dict[str, str] = {}
    for name in sorted(names, key=lambda name: (len(name), name)):
        distinct.setdefault(_stem(source_name(name)), name)
    if len(distinct) < 2:
        return None
    shown = sorted(distinct.values())[:_MAX_SHOWN]
    more = len(distinct) - len(shown)
    return " | ".join(shown) + (f" and {more} more" if more else "") + FOLDED


def _stem(name: str) -> str:
    for spelling in _ALIAS_SPELLINGS:
        if match := re.fullmatch(spelling, name):
            return match[1].lower()
    return name
