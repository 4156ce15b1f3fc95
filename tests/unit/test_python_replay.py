"""What the drain makes of the BPF program's records of Python frames, by replay."""

import ctypes
import struct

import pytest

from opcollect.bpf.layout import BUCKET_SIZE
from opcollect.drain.callchains import CodeReference
from opcollect.drain.files import Kind
from opcollect.drain.python_frames import Missing
from opcollect.drain.unresolved import Source
from opcollect.interpreter.binaries import Interpreter
from opcollect.interpreter.layouts import FIXED_LAYOUTS, Layout
from tests.support import replay
from tests.support.replay import SECOND, execute, fork, launch, leave, lost, mmap, sample
from tests.support.unwinding import STACK, Unwinder, chain, copy, plain_table, walked

PID, APP, LIB = 7, 0x1000, 0x5000
PROGRAM = Source(Kind.USER, b"/python3", 8 << 32 | 1, 1)
INNER, ENTRY, SHIM = range(3)
# The native frames that stacks are made of here, by their addresses.
NATIVE = {"loop": APP + 0x300, "helper": APP + 0x500, "lib": LIB + 0x200, "start": APP + 0x10}


def machine_for(minor, *, has_bpf=True):
    tables = {"/python3": plain_table(), "/lib": plain_table()}
    machine = Unwinder(tables, has_raw_data=True, period=0)
    machine.drain.python.configure(frames=True, scripts=True)
    if has_bpf:
        machine.drain.python.use_map(ctypes.create_string_buffer(4 * BUCKET_SIZE), 4, 1)
    found = Interpreter(0x9000, 0x9100, ((0x300, 0x100),), FIXED_LAYOUTS.get(minor, Layout()))
    machine.held = machine.drain.python.set_interpreter(PROGRAM, found)
    machine.processes[0].write(
        launch(10, PID, "/python3"), mmap(12, PID, LIB, 0x1000, "/lib", inode=2)
    )
    body = 4, *copy([LIB + 0x201, APP + 0x11], pc=APP + 0x500)
    machine.samples[0].write(sample(15, PID, APP + 0x500, extras=[0, *chain(), *body]))
    machine.stacks()  # It has both tables now.
    return machine


def python_record(*frames, is_whole=True, definitions=b"", pid=PID):
    body = definitions + b"".join(struct.pack("=QII", code, 1, role) for code, role in frames)
    header = 20 + len(body), 0x50595448, pid, len(definitions), len(frames), is_whole
    return replay.record(9, 0, struct.pack("=6I", *header) + body)


def native_sample(machine, names, time=20):
    frames = []
    for address in map(NATIVE.get, names.split()):
        name, start = ("/lib", LIB) if address >= LIB else ("/python3", APP)
        frames.append((address, machine.table_numbers[name], address - start))
    if not names.endswith("start"):  # A table that the drain does not know ends the stack there.
        frames.append((APP + 0x10, 999, 0x10))
    return sample(time, PID, frames[0][0], extras=[0, *chain(), *walked(frames)])


def shown(machine, now=SECOND):
    """Return each stack as words, the innermost first. A Python frame is its fingerprint."""
    names = {(address >= LIB, address & 0xFFF): name for name, address in NATIVE.items()}
    return [
        " ".join(
            str(code.fingerprint)
            if isinstance(code, CodeReference)
            else names.get((machine.names[code] == "/lib", offset), "gap")
            for code, offset in reversed(frames)
        )
        for series in machine.series(now)
        for _, frames in series.histogram.stacks.counts()
    ]


def in_frame(index):
    return STACK + 0x100 * index + 8, SHIM


ROWS = (11, INNER), (12, ENTRY), (13, ENTRY)
CASES = {
    "rows by order": (
        11,
        ROWS,
        "helper loop lib loop start",
        "helper loop 11 12 lib loop 13 start",
    ),
    "a call that has not begun": (
        *(11, ROWS, "loop lib loop lib loop start"),
        "loop lib loop 11 12 lib loop 13 start",
    ),
    "a greenlet's outer calls": (
        *(11, ROWS[:2], "helper helper loop lib loop start"),
        "helper helper loop 11 12 lib loop start",
    ),
    "more rows than calls": (11, ROWS, "lib loop start", "lib loop 11 12 13 start"),
    "native stack ends early": (11, ROWS, "loop lib", "loop 11 12 lib gap 13"),
    "rows by their shims": (
        *(12, [(11, INNER), in_frame(2), (13, INNER), in_frame(4)]),
        *("loop lib helper lib loop start", "loop lib helper 11 lib loop 13 start"),
    ),
    "shims of another thread": (
        *(12, [(11, INNER), (0x1234, SHIM)]),
        *("loop start", f"loop {Missing.NOT_READ.value} start"),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_frames_go_beside_the_call_that_runs_them(name):
    minor, frames, native, expected = CASES[name]
    machine = machine_for(minor)

    machine.samples[0].write(python_record(*frames), native_sample(machine, native))

    assert shown(machine) == [expected]


def test_frames_that_end_early_lie_under_an_unknown_function():
    machine = machine_for(11)
    record = python_record((11, INNER), is_whole=False)

    machine.samples[0].write(record, native_sample(machine, "loop start"))

    assert shown(machine) == [f"loop 11 {Missing.UNKNOWN_FUNCTION.value} start"]


@pytest.mark.parametrize(
    ("minor", "has_bpf", "reason"),
    [(7, True, Missing.UNKNOWN_LAYOUT), (11, False, Missing.NO_BPF), (11, True, Missing.NOT_READ)],
)
def test_stack_without_frames_says_why(minor, has_bpf, reason):
    machine = machine_for(minor, has_bpf=has_bpf)

    machine.samples[0].write(native_sample(machine, "loop lib loop start"))

    assert shown(machine) == [f"loop lib loop {reason.value} start"]


def test_frames_wait_in_the_ring_for_their_sample():
    machine = machine_for(11)
    machine.samples[0].write(python_record((11, ENTRY)))
    assert shown(machine) == []

    machine.samples[0].write(native_sample(machine, "loop start"))

    assert shown(machine) == ["loop 11 start"]
    assert machine.counters()["received"] == 2


@pytest.mark.parametrize("between", [lost(19, 1), python_record((99, ENTRY), pid=PID + 1)])
def test_frames_of_a_lost_sample_go_to_no_other(between):
    machine = machine_for(11)
    native = native_sample(machine, "loop start")

    machine.samples[0].write(python_record((11, ENTRY)), between, native)

    assert shown(machine) == [f"loop {Missing.NOT_READ.value} start"]


def test_definitions_come_with_their_process_also_if_the_sample_is_filtered():
    machine = machine_for(11)
    machine.filter("/lib")
    content = struct.pack("=iH3H2B2x", 3, 11, 1, 4, 0, 1, 1) + b"fa.py"
    definitions = struct.pack("=Q", 11) + content + bytes(3)
    record = python_record((11, ENTRY), definitions=definitions)

    machine.samples[0].write(record, native_sample(machine, "loop start"))

    assert shown(machine) == []
    (defined,) = machine.drain.samples.definitions.take()
    assert (defined.fingerprint, defined.pid, defined.executed_at) == (11, PID, 10)
    assert defined.content == content


def test_process_is_listed_from_its_mapping_or_fork_until_its_exec_or_end():
    machine = machine_for(11)
    listed = machine.drain.processes.interpreters
    steps = [
        (fork(SECOND + 1, 8, PID), 2),
        (execute(SECOND + 2, 8), 1),
        (mmap(SECOND + 3, 8, APP, 0x1000, "/python3"), 2),
        (leave(SECOND + 4, 8) + leave(SECOND + 4, PID), 2),
    ]
    for records, count in steps:
        machine.processes[0].write(records)
        machine.drain.track(SECOND + 5)
        assert listed.count == count

    machine.drain.drain(9 * SECOND)

    assert listed.count == 0


def test_one_owner_takes_at_most_half_of_the_list():
    machine = machine_for(11)

    machine.processes[0].write(*(fork(SECOND + pid, pid, PID) for pid in range(100, 140)))
    machine.drain.track(2 * SECOND)

    assert machine.drain.processes.interpreters.count == 16


@pytest.mark.parametrize(("program", "script"), [("/python3", b"/secret"), ("/other", None)])
def test_argument_is_a_script_only_if_python_still_ran_when_it_was_read(program, script):
    machine = machine_for(11)
    machine.processes[0].write(
        fork(SECOND + 1, 8, PID),
        execute(SECOND + 2, 8),
        mmap(SECOND + 3, 8, APP, 0x1000, program, inode=1 if script else 5),
    )
    machine.drain.track(SECOND + 4)

    machine.drain.processes.confirm_script(8, SECOND + 5, b"/secret")

    machine.samples[0].write(sample(SECOND + 6, 8, APP, extras=[0, *chain(), 0, 0]))
    assert [series.script for series in machine.series(9 * SECOND)] == [script]
