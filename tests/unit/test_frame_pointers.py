"""Frame pointers, by replay: as a guess where there is no rule, and under --callgraph fp."""

import pytest

from opcollect.unwind.rows import Rows
from opcollect.unwind.rules import Architecture, RuleKind
from opcore.symboltable import Segment
from tests.support.replay import launch, mmap, sample
from tests.support.unwinding import RIP, RSP, STACK, USER_CONTEXT, Unwinder, chain, copy

PID, APP, JIT, RBP = 7, 0x1000, 0x9000, 6
# An offset in each kind of code.
ENTRY, FRAMELESS, FRAMED, CLOBBERING, SWITCHING, BARE = 0x10, 0x110, 0x210, 0x310, 0x410, 0x810


@pytest.fixture
def machine():
    rows = Rows(Architecture.X86_64, [Segment(0, 0x1000, 0)])
    rows.infer(0, 0x100, RuleKind.ENTRY)
    rows.infer(0x100, 0x200, RuleKind.ORDINARY, (RSP, 8), {RIP: -8})
    rows.infer(0x200, 0x300, RuleKind.ORDINARY, (RBP, 16), {RIP: -8, RBP: -16})
    rows.infer(0x300, 0x400, RuleKind.ORDINARY, (RSP, 16), {RIP: -8, RBP: -16})
    rows.infer(0x400, 0x500, RuleKind.DEAD_END)
    machine = Unwinder({"/app": rows.pack()})
    machine.processes[0].write(launch(10, PID, "/app"), mmap(11, PID, JIT, 0x1000, "//anon"))
    return machine


def back_to(offset):
    return APP + offset + 1


def walk(machine, pc, words, record, callers=None):
    """Return whether the stack is whole, and its callers' offsets. `record` indexes `words`."""
    listed = chain() if callers is None else chain(USER_CONTEXT, pc, *map(back_to, callers))
    extras = listed + copy(words, pc=pc, bp=STACK + 8 * record)
    machine.samples[0].write(sample(20, PID, pc, extras=extras))
    ((is_whole, _, *frames),) = machine.stacks()
    return is_whole, [offset for _, offset in frames]


@pytest.mark.parametrize("pc", [JIT + 5, APP + BARE], ids=["generated", "file"])
def test_frame_pointer_leads_through_code_without_rules(machine, pc):
    words = [1, 2, STACK + 8 * 5, JIT + 0x21, 3, 0, back_to(ENTRY)]

    assert walk(machine, pc, words, 2) == (True, [JIT + 0x20, ENTRY])


@pytest.mark.parametrize("caller", [JIT + 0x21, back_to(FRAMED)], ids=["generated", "file"])
def test_callers_frame_pointer_is_not_taken_for_the_frames_own(machine, caller):
    assert walk(machine, JIT + 5, [1, caller, 0, back_to(ENTRY)], 2) == (False, [])


def test_guess_that_leads_nowhere_leaves_no_caller(machine):
    assert walk(machine, JIT + 5, [0, back_to(FRAMELESS), 0xDEAD], 0) == (False, [])


def test_guess_that_another_follows_is_kept_where_a_third_is_refused(machine):
    words = [STACK + 8 * 2, JIT + 0x21, STACK + 8 * 5, JIT + 0x41, JIT + 0x99, 0, back_to(ENTRY)]

    assert walk(machine, JIT + 5, words, 0) == (False, [JIT + 0x20])


def test_guess_is_not_made_where_the_stack_is_being_switched(machine):
    assert walk(machine, APP + SWITCHING, [0, back_to(ENTRY)], 0) == (False, [])


def test_trampoline_back_into_the_same_file_is_passed(machine):
    words = [JIT + 7, 0, back_to(ENTRY)]

    assert walk(machine, APP + FRAMELESS, words, 1000) == (True, [JIT + 6, ENTRY])


def test_chain_gains_the_caller_of_each_innermost_function_without_a_frame(machine):
    words = [back_to(FRAMELESS + 1), back_to(FRAMED)]

    found = walk(machine, APP + FRAMELESS, words, 50, [FRAMED + 1, ENTRY])

    assert found == (True, [FRAMELESS + 1, FRAMED, FRAMED + 1, ENTRY])


def test_chain_of_a_function_with_a_frame_is_taken_as_it_is(machine):
    assert walk(machine, APP + FRAMED, [0], 50, [FRAMED + 1, ENTRY]) == (True, [FRAMED + 1, ENTRY])


def test_chain_ends_as_truncated_at_an_outer_function_without_a_frame(machine):
    assert walk(machine, APP + FRAMED, [0], 50, [FRAMELESS, ENTRY]) == (False, [FRAMELESS])


def test_chain_from_a_register_that_held_something_else_is_ignored(machine):
    words = [STACK + 0x8000, back_to(FRAMED)]

    assert walk(machine, APP + CLOBBERING, words, 50, [FRAMED + 1, ENTRY]) == (False, [FRAMED])
