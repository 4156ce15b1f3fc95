"""The finding about time that the Python interpreter spends on a job's own loops."""

import os
from collections.abc import Iterable

from opanalysis.python_frames import Interpreted
from opanalysis.summary.findings import Finding, percent
from opanalysis.summary.host import Host
from opanalysis.summary.sums import largest
from opcore.model.frames import SymbolicFunction

# Array operations and compilers commonly make such a loop over ten times as fast.
_COMPILING_SAVES = 0.9
# Bytecode spends a third of its time or more in the interpreter's loop, and sorted() or a regular
# expression next to none.
_LEAST_IN_LOOP = 0.15
# Imports, and a library's overhead, are spread over many functions.
_LEAST_SHARE = 0.02
# A loop's own objects cost less in page faults and malloc. More is of arrays, and memory-churn's.
_MOST_FOR_OBJECTS = 0.25


def interpreted_loop(host: Host) -> Finding | None:
    lines = host.interpreted
    by_function: dict[object, list[Interpreted]] = {}
    for (function, _), cost in lines.items():
        by_function.setdefault(function, []).append(cost)
    hot = {
        function
        for function, costs in by_function.items()
        if _is_bytecode(costs) and sum(cost.seconds for cost in costs) >= _LEAST_SHARE * host.used
    }
    found = {
        line: cost.seconds
        for line, cost in lines.items()
        if line[0] in hot and not line[0].image.path.startswith(("<frozen ", "["))
    }
    if not (hottest := largest(found)):
        return None
    (function, line), seconds = hottest, sum(found.values())
    seconds += _allocating({function for function, _ in found}, seconds, host)
    place = f", at line {line} of" if line else " of"
    return Finding(
        "interpreted-loop",
        seconds * _COMPILING_SAVES,
        f"{percent(seconds, host.used)} of its CPU time went on interpreting Python, most of all "
        f"in {function.name}{place} {os.path.basename(function.image.path)}.",
        "Replace that loop with operations on whole arrays, as NumPy's, or compile it with Numba "
        "or Cython. The saving assumes that this makes it ten times as fast.",
        {
            "function": function.name,
            "image": function.image.path,
            "line": line or None,
            "interpreted_seconds": seconds,
        },
        ("report", "--by", "symbol,line"),
    )


def _allocating(functions: set[SymbolicFunction], interpreted: float, host: Host) -> float:
    """Return what the objects of these functions took outside the interpreter."""
    names = {(function.name, function.image.path) for function in functions}
    seconds = host.seconds_of(
        lambda code: (
            code.category == "memory"
            and code.caller
            and (code.caller.function, code.caller.image) in names
        )
    )
    return seconds if seconds < _MOST_FOR_OBJECTS * interpreted else 0


def _is_bytecode(costs: Iterable[Interpreted]) -> bool:
    return sum(cost.in_loop - _LEAST_IN_LOOP * cost.samples for cost in costs) >= 0
