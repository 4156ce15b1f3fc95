"""Takes rules away where code leaves by a non-local jump, since they would give a wrong caller.

That is the end of a C++ throw, longjmp and setcontext, and the return that makecontext plants.
"""

import itertools

from opcollect.unwind.code import Code
from opcollect.unwind.decoding import Decoded, may_end_in_call
from opcollect.unwind.rows import Rows

_CALL_BYTES = 8
_EMPTY_FUNCTION_BYTES = 16


def forbid_end_of_throw(code: Code, rows: Rows, start: int, end: int) -> None:
    """Forbid the part of a function in which its frame holds the handler's registers.

    libgcc copies them there in one call, and next calls an empty function as a hook for debuggers.
    Most of a throw's time is spent before that. If no such pair is found, all of it is forbidden.
    """
    instructions = code.instructions(start, end)
    calls = [instruction for instruction in instructions if instruction.is_call]
    ahead = [
        first.address
        for first, second in itertools.pairwise(calls)
        if second.target is not None and _does_nothing(code, second.target)
    ]
    if not ahead or instructions[-1].address + instructions[-1].length != end:
        rows.forbid(start, end)
        return
    unvisited = {instruction.address: instruction for instruction in instructions}
    while ahead:
        if this := unvisited.pop(ahead.pop(), None):
            rows.forbid(this.address, this.address + this.length)
            ahead += _successors(this)


def _successors(instruction: Decoded) -> list[int]:
    found = [instruction.address + instruction.length] if instruction.falls_through else []
    if instruction.target is not None and not instruction.is_call:
        found.append(instruction.target)
    return found


def _does_nothing(code: Code, start: int) -> bool:
    for instruction in code.instructions(start, start + _EMPTY_FUNCTION_BYTES):
        if instruction.written or instruction.is_call or instruction.target is not None:
            break
        if not instruction.falls_through:
            return instruction.is_return
    return False


def runs_on(code: Code, start: int, end: int) -> bool:
    """Whether execution passes from this code to what follows, as from a switch of context."""
    instructions = code.instructions(start, end)
    return bool(instructions) and instructions[-1].falls_through and not instructions[-1].is_call


def mark_false_returns(code: Code, rows: Rows) -> None:
    """Make a function's start no return address, unless the code before it ends in a call."""
    for start in rows.function_boundaries():
        before = code.before(start, _CALL_BYTES)
        if before and not may_end_in_call(code.architecture, before):
            rows.make_leaf_only(start - 1)
