"""What the drain makes of the BPF program's samples, by replay."""

import subprocess
from pathlib import Path

import pytest

from opcollect import bpf
from opcollect.bpf import loader
from tests.support.replay import SECOND, launch, mmap, sample
from tests.support.unwinding import (
    STACK,
    Unwinder,
    chain,
    copy,
    handover,
    plain_table,
    walked,
)

PID, APP, LIB = 7, 0x1000, 0x5000
WHOLE_STACK = True, ("/app", 0x300), ("/lib", 0x200), ("/app", 0x10)


@pytest.fixture
def machine():
    """A machine that has walked one stack itself, and so has both tables."""
    machine = Unwinder({"/app": plain_table(), "/lib": plain_table()}, has_raw_data=True, period=0)
    machine.processes[0].write(launch(10, PID, "/app"), mmap(12, PID, LIB, 0x1000, "/lib", inode=2))
    without_raw_data = [4]
    write(machine, without_raw_data + copy([LIB + 0x201, APP + 0x11], pc=APP + 0x300))
    assert machine.stacks() == {WHOLE_STACK: 1}
    return machine


def write(machine, body, time=20):
    machine.samples[0].write(sample(time, PID, APP + 0x300, extras=[0, *chain(), *body]))


def frames_of(machine):
    app, lib = machine.table_numbers["/app"], machine.table_numbers["/lib"]
    return [(APP + 0x300, app, 0x300), (LIB + 0x200, lib, 0x200), (APP + 0x10, app, 0x10)]


@pytest.mark.parametrize("name", ["unwind", "python"])
def test_object_was_built_from_these_sources(name):
    command = Path(bpf.__file__).with_name("compile"), "--digest"
    digest = subprocess.run(command, capture_output=True, check=True).stdout.strip()

    assert loader.section(name, "digest") == digest + b"\0", "run `make bpf`"


def test_whole_stack_needs_no_copy_and_brings_its_period_and_the_drops_before_it(machine):
    write(machine, walked(frames_of(machine), period=1234, skipped=3))

    (series,) = machine.series(SECOND)

    assert list(series.histogram.stacks.counts().values()) == [(1, 1234)]
    assert machine.outcomes() == {"stacks_whole": 2, "stacks_without_copy": 1}
    assert machine.counters()["lost_to_bpf"] == 3


def test_drain_goes_on_where_the_program_stopped(machine):
    rest = handover({STACK: [APP + 0x11]}, pc=LIB + 0x201)
    write(machine, walked(frames_of(machine)[:1], rest))

    assert machine.stacks() == {WHOLE_STACK: 1}


def test_walk_that_waits_for_a_table_keeps_every_part_of_its_copy(machine):
    machine.tables["/far"] = plain_table(frame_bytes=0x10_0000)
    machine.processes[0].write(mmap(13, PID, 0x9000, 0x1000, "/far", inode=3))
    rest = handover({STACK: [0], STACK + 0x10_0000 - 8: [APP + 0x11]}, pc=0x9201)
    write(machine, walked(frames_of(machine)[:1], rest))

    assert machine.stacks() == {(True, ("/app", 0x300), ("/far", 0x200), ("/app", 0x10)): 1}


@pytest.mark.parametrize("offset", [0, 0x100], ids=["other file", "other place"])
def test_frames_that_came_from_a_stale_mapping_are_dropped(machine, offset):
    name, inode = ("/lib", 2) if offset else ("/new", 3)
    machine.processes[0].write(mmap(SECOND + 1, PID, LIB, 0x1000, name, offset=offset, inode=inode))
    write(machine, walked(frames_of(machine)), SECOND + 2)

    assert machine.stacks(2 * SECOND) == {(False, ("/app", 0x300)): 1}
    assert machine.outcomes()["truncated_table_late"] == 1


@pytest.mark.parametrize("damage", ["size", "frames", "part"])
def test_sample_too_short_for_what_it_claims_keeps_its_count(machine, damage):
    body = walked(frames_of(machine)[:1], handover({STACK: [APP + 0x11]}, pc=LIB + 0x201))
    index, addend = {"size": (0, 64), "frames": (2, 100 << 32), "part": (43, 8 << 32)}[damage]
    body[index] += addend
    write(machine, body)

    assert machine.stacks() == {(False, ("/app", 0x300)): 1}
    assert machine.outcomes()["truncated_bad_frame"] == 1
