"""Sorts the names at one address into declared aliases and functions that may have been folded.

A symbol table does not say which is which, so this goes by what compilers and linkers can do.
Reports then compare the demangled names, which the inspector must not spend time on.
"""

import re
from collections.abc import Mapping

# C++, Rust, and the module procedures of flang and gfortran. Programmers do not alias these.
_MANGLED = re.compile(rb"_[ZRQ][A-Z0-9a-z]|__[\w.]+_MOD_")

# A name's linkage. These are plain numbers, since an enum's members are slow to look up.
# HIDDEN was global in its object, and made local by the linker; LTO may have treated it as
# internal. ALIAS cannot have had the code as its own, like the name of an indirect function.
INTERNAL, HIDDEN, EXTERNAL, ALIAS = range(4)


def split_names(
    shown: bytes, names: Mapping[bytes, int], *, linker_may_fold: bool
) -> tuple[list[bytes], list[bytes]]:
    """Return the aliases of the name that is shown, and the functions that may be folded.

    `names` gives the linkage of each. The second list has at least two names or none, and may
    hold `shown`.
    """
    folded: list[bytes] = []
    hidden: list[bytes] = []
    external: list[bytes] = []
    has_reserved_name = False
    for name, linkage in names.items():
        if linkage == ALIAS:
            continue
        if linkage == INTERNAL or _MANGLED.match(name):
            folded.append(name)
        elif name.startswith((b"__", b"_IO_")):
            has_reserved_name = True  # A C library's private name for one of its functions.
        elif linker_may_fold:
            folded.append(name)
        else:
            (hidden if linkage == HIDDEN else external).append(name)
    (external if has_reserved_name else folded).extend(hidden)
    # A compiler gives each external C function its own address, so these are one function.
    if external:
        folded.append(shown if shown in external else min(external))
    if len(folded) < 2:
        folded = []
    return sorted(names.keys() - {shown, *folded}), sorted(folded)


def are_structor_variants(first: bytes, second: bytes) -> bool:
    """Whether these are the complete and the base variant of a C++ constructor or destructor.

    They demangle alike, and are nearly all the aliases of a C++ program, so only one is stored.
    """
    if len(first) != len(second) or not first.startswith(b"_Z"):
        return False
    difference = int.from_bytes(first) ^ int.from_bytes(second)
    at = len(first) - (difference.bit_length() + 7) // 8
    return (
        first[at - 1 : at + 1] + second[at : at + 1] in (b"C12", b"C21", b"D12", b"D21")
        and first[at + 1 :] == second[at + 1 :]
    )
