"""Names from jitdump files."""

import io

import pytest

from opcollect.jitdump import ALWAYS, look_up, look_up_at_fork, pid_in_name
from opcollect.perfmap import MAX_NAME_BYTES
from tests.support.jit import PID, jitdump, load, move

LIFETIME = 1, 1000
A, B = 0x1000, 0x2000


def read(data, addresses, span=LIFETIME, *, inherited=None, is_running=False):
    spans = [span] * len(addresses)
    return look_up(io.BytesIO(data), addresses, spans, PID, LIFETIME, is_running, inherited or {})


def at_fork(data, addresses, forked_at, *, is_unchanged=False):
    file = io.BytesIO(data)
    return look_up_at_fork(file, addresses, forked_at, is_unchanged, PID, LIFETIME, False)[0]


@pytest.mark.parametrize("order", "<>")
def test_address_is_named_only_inside_its_code_and_other_records_are_passed_over(order):
    debug_info, later_kind = (2, 5, "QQ", (A, 0), b""), (99, 5, "", (), b"xyz")
    long = load(7, B, b"x" * 9000)
    data = jitdump(debug_info, load(5, A, b"f"), later_kind, long, order=order)

    assert read(data, [A - 1, A, A + 15, A + 16, B]) == (
        {A: b"f", A + 15: b"f", B: b"x" * MAX_NAME_BYTES},
        ALWAYS,
    )


@pytest.mark.parametrize(
    ("span", "names"),
    [((1, 9), {}), ((1, 19), {A: b"old"}), ((15, 25), {A: b""}), ((21, 30), {A: b"new"})],
)
def test_reused_address_has_the_name_of_its_time(span, names):
    assert read(jitdump(load(10, A, b"old"), load(20, A, b"new")), [A], span)[0] == names


@pytest.mark.parametrize(
    ("span", "names"),
    [
        ((11, 19), {A: b"f", B: b"g"}),
        ((15, 25), {A: b"f", B: b""}),
        ((21, 29), {A: b"", B: b"f"}),
        ((21, 40), {A: b"h", B: b"f"}),
    ],
)
def test_name_moves_with_its_code(span, names):
    loads = load(10, A, b"f", index=1), load(10, B, b"g", index=2)
    data = jitdump(*loads, move(20, A, B, index=1), load(30, A, b"h", index=3))

    assert read(data, [A, B], span)[0] == names


def test_move_of_an_unknown_function_ends_the_name_that_was_there():
    data = jitdump(load(10, B, b"g", index=2), move(20, A, B, index=1))

    assert read(data, [B], (21, 30))[0] == {B: b""}


@pytest.mark.parametrize(("flags", "time"), [(1, 20), (0, 10**18)])
def test_times_of_another_clock_decide_nothing(flags, time):
    data = jitdump(load(10, A, b"old"), load(time, A, b"new"), load(time, B, b"g"), flags=flags)

    assert read(data, [A, B], (11, 12))[0] == {A: b"", B: b"g"}
    assert at_fork(data, [A, B], 15) == {A: b"", B: b""}
    assert at_fork(data, [A, B], 15, is_unchanged=True) == {A: b"new", B: b"g"}


def test_dump_that_ends_inside_a_record_is_complete_only_up_to_the_one_before():
    data = jitdump(load(10, A, b"f"), load(20, A, b"g"))
    second = len(jitdump(load(10, A, b"f")))

    for size in range(second + 1, len(data)):
        assert read(data[:size], [A]) == ({A: b"f"}, 10)
    assert read(b"", [A]) == ({}, 0)
    assert read(data + bytes(100), [A])[1] == ALWAYS


def test_running_writer_that_stops_at_a_whole_block_may_hold_more():
    data = jitdump(load(10, A, b"f", size=4096 - len(jitdump(load(10, A, b"f", size=0)))))

    assert (read(data, [A], is_running=True)[1], read(data, [A])[1]) == (10, ALWAYS)


def test_other_processes_give_no_names():
    shared = jitdump(load(10, A, b"parent"), load(20, A, b"child", pid=PID + 1))

    assert read(jitdump(load(10, A, b"f", pid=8), pid=8), [A]) == ({}, 0)
    assert read(shared, [A])[0] == {A: b"parent"}
    assert at_fork(shared, [A], 15) == {A: b""}


def test_buffer_that_a_child_has_flushed_too_is_read_past():
    data = jitdump(load(10, A, b"f")) + jitdump(load(10, A, b"f"), load(20, B, b"g"))

    assert read(data, [A, B]) == ({A: b"f", B: b"g"}, ALWAYS)


def test_child_has_what_the_parent_had_at_the_fork_until_it_replaces_that():
    parent = jitdump(load(5, A, b"old"), load(10, A, b"f"), load(20, A, b"g"), load(20, B, b"h"))
    inherited = at_fork(parent, [A, B], 15)
    child = jitdump(load(30, A, b"own"))

    assert inherited == {A: b"f"}
    assert read(child, [A], (16, 40), inherited=inherited)[0] == {A: b""}
    assert read(child, [A], (31, 40), inherited=inherited)[0] == {A: b"own"}


def test_only_a_jitdumps_name_has_a_pid():
    names = b"/a/jit-12.dump", b"/jit-3.dump (deleted)", b"/a/jit-.dump", b"/a/xjit-1.dump"

    assert list(map(pid_in_name, names)) == [12, 3, None, None]
