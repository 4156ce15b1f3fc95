"""Names and unwind rules from a .gopclntab that the test builds."""

import io

import pytest

from opcollect.unwind.builder import build_table
from opcollect.unwind.rules import Architecture
from opcore.elf.file import ElfFile
from opcore.elf.gopclntab import TOP_FRAME, WRITES_SP
from opcore.elf.symbols import read_symbols
from tests.support.golang import ARM64, MAGIC, ROOM, TEXT, X86_64, Function, go_file
from tests.support.replay import launch
from tests.support.unwinding import Unwinder, user_sample

PID, APP = 7, 0x1000
FUNCTIONS = (
    Function("runtime.goexit", ((8, 0),), TOP_FRAME),
    Function("main.main"),
    Function("main.(*T).leaf"),
    Function("runtime.systemstack", flags=WRITES_SP),
    Function("runtime.sigtramp", flags=TOP_FRAME),
    Function("runtime.asyncPreempt"),
    Function("in_c", ()),
)
GOEXIT, MAIN, LEAF, SWITCH, SIGTRAMP, PREEMPT, IN_C = range(TEXT, TEXT + 7 * ROOM, ROOM)
UNUSED = [0] * 4  # A frame of 32 bytes.


def elf_of(*arguments, **options):
    return ElfFile(io.BytesIO(go_file(*arguments, **options)))


def walk(pc, words, machine=X86_64, version=120, **registers):
    """Return whether the stack is whole, and then the offsets of its frames, innermost first."""
    architecture = Architecture.X86_64 if machine == X86_64 else Architecture.ARM64
    unwinder = Unwinder({"/app": build_table(elf_of(FUNCTIONS, version, machine))}, architecture)
    unwinder.processes[0].write(launch(10, PID, "/app"))
    stack = [word and APP + word for word in words]
    unwinder.samples[0].write(user_sample(20, PID, APP + pc, stack, architecture, **registers))
    ((is_whole, *frames),) = unwinder.stacks()
    return is_whole, *(offset for _, offset in frames)


@pytest.mark.parametrize("machine", [X86_64, ARM64])
@pytest.mark.parametrize("version", MAGIC)
def test_function_is_named_up_to_its_last_instruction(version, machine):
    table = read_symbols(elf_of(FUNCTIONS, version, machine))

    assert table.find(LEAF + 27) == (LEAF, LEAF + 28, "main.(*T).leaf")
    assert table.find(LEAF + 28) is None
    assert table.find(IN_C) is None
    assert "problem" not in table.facts


def test_table_that_does_not_fit_the_code_names_nothing_and_says_so():
    elf = elf_of(FUNCTIONS, gap=16)
    table = read_symbols(elf)

    assert len(table) == 0
    assert ".gopclntab is unreadable" in table.facts["problem"]
    assert build_table(elf) == b""


def test_function_that_runs_into_the_next_is_refused():
    table = read_symbols(elf_of([Function("long", ((ROOM + 1, 0),)), Function("next")]))

    assert len(table) == 0
    assert "overlap" in table.facts["problem"]


@pytest.mark.parametrize("version", MAGIC)
@pytest.mark.parametrize(("at", "frame"), [(0, []), (8, UNUSED), (23, UNUSED), (24, [])])
def test_x86_stack_is_whole_from_prologue_body_and_epilogue(version, at, frame):
    words = [*frame, MAIN + 16, *UNUSED, GOEXIT + 1]

    assert walk(LEAF + at, words, version=version) == (True, LEAF + at, MAIN + 15, GOEXIT)


def test_arm64_return_address_is_in_the_link_register_until_there_is_a_frame():
    of_main, callers = [GOEXIT + 4, 0, 0, 0], (MAIN + 15, GOEXIT + 3)

    assert walk(LEAF + 4, of_main, ARM64, x30=APP + MAIN + 16) == (True, LEAF + 4, *callers)
    words = [MAIN + 16, 0, 0, 0, *of_main]
    assert walk(LEAF + 8, words, ARM64, x30=APP + LEAF + 12) == (True, LEAF + 8, *callers)


@pytest.mark.parametrize("caller", [SWITCH, SIGTRAMP])
def test_stack_is_truncated_where_it_was_switched(caller):
    words = [caller + 16, *UNUSED, MAIN + 16, *UNUSED, GOEXIT + 1]

    assert walk(LEAF, words) == (False, LEAF, caller + 15)


def test_preempted_function_is_unwound_at_the_instruction_that_was_next():
    words = [LEAF + 8, *UNUSED, GOEXIT + 1]

    assert walk(PREEMPT, words) == (True, PREEMPT, LEAF + 8, GOEXIT)


def test_table_without_flags_gives_no_rules():
    assert build_table(elf_of([one._replace(flags=0) for one in FUNCTIONS], 116)) == b""
