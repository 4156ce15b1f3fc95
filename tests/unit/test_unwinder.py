"""The drain's walk along stacks, on replayed samples."""

import pytest

from opcollect.drain.files import Kind
from opcollect.support import Lock
from opcollect.unwind.rows import Rows
from opcollect.unwind.rules import Architecture, RuleKind
from opcollect.unwind.tables import Tables
from opcore.symboltable import Segment
from tests.support import replay
from tests.support.replay import KERNEL, SECOND, launch, mmap, sample
from tests.support.unwinding import (
    KERNEL_CONTEXT,
    MAX_CHAIN,
    RIP,
    RSP,
    USER_CONTEXT,
    Unwinder,
    chain,
    copy,
    plain_table,
    user_sample,
)

PID, APP, LIB, TEXT = 7, 0x1000, 0x5000, 0xFFFF_FFFF_8100_0000
THROUGH_LIB = [LIB + 0x201, APP + 0x11]
WHOLE_STACK = True, ("/app", 0x300), ("/lib", 0x200), ("/app", 0x10)


def started(**options):
    machine = Unwinder({"/app": plain_table(), "/lib": plain_table()}, **options)
    machine.processes[0].write(launch(10, PID, "/app"), mmap(12, PID, LIB, 0x1000, "/lib", inode=2))
    machine.drain.kernel.map(Kind.KERNEL, b"[kernel]", 0, 0, TEXT, TEXT + 0x1000)
    return machine


@pytest.fixture
def machine():
    return started()


def test_sample_that_comes_before_its_tables_waits_for_each(machine):
    machine.samples[0].write(user_sample(20, PID, APP + 0x300, THROUGH_LIB))
    machine.drain.drain(30)
    assert machine.unwinder.parked_bytes > 0

    assert machine.stacks() == {WHOLE_STACK: 1}
    assert machine.outcomes() == {"stacks_whole": 1}
    assert machine.unwinder.parked_bytes == 0


def test_waiting_samples_go_on_without_a_flush(machine):
    machine.samples[0].write(user_sample(20, PID, APP + 0x300, THROUGH_LIB))
    for now in (30, 40, 50):
        machine.drain.drain(now)
        machine.resolve()

    assert machine.outcomes() == {"stacks_whole": 1}


def test_waiting_sample_outlives_its_process(machine):
    machine.samples[0].write(user_sample(20, PID, APP + 0x300, THROUGH_LIB))
    machine.processes[0].write(launch(21, PID, "/other"), replay.leave(30, PID))
    for seconds in range(1, 30):
        machine.drain.drain(seconds * SECOND)

    assert machine.stacks(30 * SECOND) == {WHOLE_STACK: 1}


def test_table_that_never_comes_truncates_the_stack_and_keeps_the_sample(machine):
    machine.samples[0].write(user_sample(20, PID, APP + 0x300, THROUGH_LIB))

    assert machine.stacks(waits_for_tables=False) == {(False, ("/app", 0x300)): 1}
    assert machine.outcomes() == {"truncated_table_late": 1}


def test_queue_is_bounded(machine):
    machine.unwinder.max_parked_bytes = 10_000
    machine.samples[0].write(*[user_sample(20, PID, APP + 0x300, THROUGH_LIB)] * 100)
    machine.drain.drain(30)
    assert 0 < machine.unwinder.parked_bytes <= 10_000

    stacks = machine.stacks()

    assert stacks.total() == 100
    assert 0 < stacks[WHOLE_STACK] == 100 - machine.outcomes()["truncated_table_late"] < 100


def test_table_that_was_evicted_is_asked_for_again(machine):
    for _ in range(2):
        machine.samples[0].write(user_sample(20, PID, APP + 0x300, THROUGH_LIB))
        assert machine.stacks() == {WHOLE_STACK: 1}
        machine.stacks()  # Until a flush, a mapping's answer stands.
        machine.unwinder.tables.clear()

    assert machine.asked == {"/app": 2, "/lib": 2}


def test_file_that_was_identified_before_stacks_were_wanted_gets_its_table(machine):
    machine.samples[0].write(user_sample(20, PID, APP + 0x300, THROUGH_LIB))
    machine.drain.drain(30)
    replay.Machine.resolve(machine)

    assert machine.stacks() == {WHOLE_STACK: 1}


def test_callers_are_looked_up_at_the_time_of_the_sample(machine):
    machine.tables["/new"] = plain_table()
    machine.processes[0].write(mmap(30, PID, LIB, 0x1000, "/new", inode=3))
    machine.samples[0].write(*(user_sample(t, PID, APP + 0x300, THROUGH_LIB) for t in (20, 40)))

    assert {stack[2][0] for stack in machine.stacks()} == {"/lib", "/new"}


@pytest.mark.parametrize(
    ("words", "callers", "reason"),
    [
        pytest.param([LIB + 0x201], [("/lib", 0x200)], "copy_ended", id="copy ends"),
        pytest.param([0xDEAD_BEEF, APP + 0x11], [], "bad_frame", id="no code"),
        pytest.param([0, APP + 0x11], [], "bad_frame", id="null"),
        pytest.param([LIB + 0x901, APP + 0x11], [("/lib", 0x900)], "no_information", id="no rule"),
        pytest.param([APP + 0x201] * 600, [("/app", 0x200)] * 511, "too_deep", id="deep"),
    ],
)
def test_stack_that_ends_early_says_why(machine, words, callers, reason):
    machine.samples[0].write(user_sample(20, PID, APP + 0x300, words))

    assert machine.stacks() == {(False, ("/app", 0x300), *callers): 1}
    assert machine.outcomes() == {f"truncated_{reason}": 1}


def test_return_address_that_was_planted_at_a_functions_start_gives_no_caller(machine):
    rows = Rows(Architecture.X86_64, [Segment(0, 0x1000, 0)])
    rows.infer(0x200, 0x280, RuleKind.ORDINARY, (RSP, 8), {RIP: -8})
    machine.tables["/lib"] = rows.pack()
    machine.samples[0].write(user_sample(20, PID, APP + 0x300, [LIB + 0x200, APP + 0x11]))

    assert machine.stacks() == {(False, ("/app", 0x300)): 1}
    assert machine.outcomes() == {"truncated_no_information": 1}


def test_part_of_the_copy_that_the_kernel_left_unfilled_is_not_read(machine):
    extras = chain() + copy(THROUGH_LIB, pc=APP + 0x300)
    extras[-1] = 8
    machine.samples[0].write(sample(20, PID, APP + 0x300, extras=extras))

    assert machine.stacks() == {(False, *WHOLE_STACK[1:3]): 1}
    assert machine.outcomes() == {"truncated_unreadable": 1}


def test_generated_code_is_a_caller_but_ends_the_stack(machine):
    machine.processes[0].write(mmap(13, PID, 0x9000, 0x1000, "//anon", inode=0))
    machine.samples[0].write(user_sample(20, PID, APP + 0x300, [0x9100, APP + 0x11]))

    assert machine.stacks() == {(False, ("/app", 0x300), ("[anon]", 0x90FF)): 1}


def test_32_bit_registers_are_not_walked(machine):
    extras = chain() + copy(THROUGH_LIB, abi=1, pc=APP + 0x300)
    machine.samples[0].write(sample(20, PID, APP + 0x300, extras=extras))

    assert machine.stacks() == {(False, ("/app", 0x300)): 1}


@pytest.mark.parametrize(
    ("rcx", "offset"), [(0, 0x300), (APP + 0x300, 0x2FF)], ids=["fault", "call"]
)
def test_kernel_frames_lead_on_to_the_users(machine, rcx, offset):
    extras = chain(KERNEL_CONTEXT, TEXT + 5, TEXT + 0x21) + copy(
        THROUGH_LIB, pc=APP + 0x300, cx=rcx
    )
    machine.samples[0].write(sample(20, PID, TEXT + 5, mode=KERNEL, extras=extras))

    kernel = ("[kernel]", 5), ("[kernel]", 0x20)
    assert machine.stacks() == {(True, *kernel, ("/app", offset), *WHOLE_STACK[2:]): 1}


def test_registers_of_the_old_program_are_not_looked_up_during_an_exec(machine):
    machine.drain.kernel.set_dead_ends([(TEXT + 0x20, TEXT + 0x40)])
    extras = chain(KERNEL_CONTEXT, TEXT + 5, TEXT + 0x21) + copy(THROUGH_LIB, pc=APP + 0x300)
    machine.samples[0].write(sample(20, PID, TEXT + 5, mode=KERNEL, extras=extras))

    assert machine.stacks() == {(False, ("[kernel]", 5), ("[kernel]", 0x20)): 1}
    assert machine.outcomes() == {"truncated_no_information": 1}


def test_kernel_chain_at_the_limit_is_not_joined_to_the_users(machine):
    extras = chain(KERNEL_CONTEXT, *[TEXT + 5] * MAX_CHAIN) + copy(THROUGH_LIB, pc=APP + 0x300)
    machine.samples[0].write(sample(20, PID, TEXT + 5, mode=KERNEL, extras=extras))

    ((is_whole, *frames),) = machine.stacks()
    assert (is_whole, {image for image, _ in frames}) == (False, {"[kernel]"})


def test_kernel_thread_is_whole_and_unknown_kernel_code_leaks_no_address(machine):
    extras = [*chain(KERNEL_CONTEXT, TEXT + 5, TEXT + 0x7_0000), 0, 0]
    machine.samples[0].write(sample(20, 0, TEXT + 5, mode=KERNEL, extras=extras))

    assert machine.stacks() == {(True, ("[kernel]", 5), ("[kernel]", 0)): 1}


@pytest.mark.parametrize(
    ("callers", "expected"),
    [
        (THROUGH_LIB, WHOLE_STACK),
        ([LIB + 0x201, 0xDEAD, APP + 0x11], (False, *WHOLE_STACK[1:3])),
        ([], (False, WHOLE_STACK[1])),
    ],
)
def test_frame_pointer_chain_ends_at_the_first_address_in_no_code(callers, expected):
    machine = started(architecture=None)
    extras = chain(USER_CONTEXT, APP + 0x300, *callers)
    machine.samples[0].write(sample(20, PID, APP + 0x300, extras=extras))

    assert machine.stacks() == {expected: 1}


def test_period_and_cgroup_are_found_around_the_stack():
    machine = started(period=0, has_cgroup=True)
    extras = [1234, *chain(), *copy(THROUGH_LIB, pc=APP + 0x300), 99]
    machine.samples[0].write(sample(20, PID, APP + 0x300, extras=extras))

    (series,) = machine.series(SECOND)

    assert (series.cgroup, series.histogram.events) == (99, 1234)
    assert list(series.histogram.stacks.counts().values()) == [(1, 1234)]


@pytest.mark.parametrize("extras", [[], [9], [0, 2, 1], [0, 2, *[0] * 17, 800, 1]])
def test_record_too_short_for_what_it_claims_keeps_its_sample(machine, extras):
    machine.samples[0].write(sample(20, PID, APP + 0x300, extras=extras))

    assert machine.stacks() == {(False, ("/app", 0x300)): 1}


def test_filtered_sample_asks_for_no_table(machine):
    machine.filter("/elsewhere")
    machine.samples[0].write(user_sample(20, PID, APP + 0x300, THROUGH_LIB))

    assert (machine.stacks(), machine.asked, machine.outcomes()) == ({}, {}, {})


def test_distinct_stacks_stop_at_a_bound_and_their_samples_are_kept(machine):
    machine.samples[0].write(user_sample(20, PID, APP + 0x300, [APP + 0x11]))
    machine.stacks()
    for number in range(1200):
        words = [APP + 0x201] * 500 + [APP + 0x201 + number, APP + 0x11]
        machine.samples[0].write(user_sample(20, PID, APP + 0x300, words))
        machine.drain.drain(30)

    (series,) = machine.series(SECOND)

    assert series.histogram.samples == 1200
    assert len(series.histogram.stacks) <= 1 << 19
    assert machine.outcomes()["truncated_no_room"] > 0


def test_tables_stay_within_their_bound():
    table = plain_table()
    tables = Tables(Lock(), max_bytes=2 * len(table))

    numbers = [tables.put(table) for _ in range(4)]

    assert [number in tables for number in numbers] == [False, False, True, True]
    assert tables.size == 2 * len(table)


@pytest.mark.parametrize(
    "damage",
    [
        lambda table: table[:-1],
        lambda table: b"",
        lambda table: table[:-2] + b"\xff\xff",
        lambda table: table[:22] + b"\xff" + table[23:],
    ],
    ids=["short", "empty", "rule", "register"],
)
def test_unsound_table_is_refused(damage):
    with pytest.raises(ValueError, match=r"size|rule"):
        Tables(Lock()).put(damage(plain_table()))
