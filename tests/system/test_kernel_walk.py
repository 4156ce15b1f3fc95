"""Stacks that the BPF program walks. It is attached only under `record` or --cgroup."""

import platform
import subprocess
import sys

import pytest

from opcollect.bpf.unwinder import SharedMaps
from tests.support import frames
from tests.support.checks import assert_share, wait_until
from tests.support.frames import EXPECTED, assert_none_invented, samples_like, stacks_of
from tests.support.programs import compile_c, compile_plugin, inside, run, waiting

pytestmark = pytest.mark.needs_perf

RATE = 2000
SECONDS = 0.3


@pytest.fixture(scope="module", autouse=True)
def kernel_with_bpf():
    try:
        SharedMaps()
    except OSError as error:
        pytest.skip(f"this kernel refuses the maps for unwind tables: {error.strerror}")


@pytest.fixture(scope="module")
def program(public):
    return frames.compile_frames(public / "frames-in-kernel", *frames.NO_FRAME_POINTERS)


@pytest.fixture
def sampling(cli, cgroup):
    cli.start("--cgroup", cgroup, "--callgraph", "dwarf", "--frequency", RATE)
    return cli


def reason(cli, name):
    return cli.client.status()["reasons"].get(name, 0)


def warm_up(cli, process, *kinds):
    """Run these kinds of frame until the kernel walks them alone, and drop the samples."""
    for kind in kinds:

        def is_walked_alone(kind=kind):
            before = reason(cli, "stacks_without_copy")
            process.step(kind)
            cli("dump")
            return reason(cli, "stacks_without_copy") - before > 0.8 * RATE * SECONDS

        wait_until(is_walked_alone)
    cli("reset")


def test_every_kind_of_frame_is_walked_without_a_copy(sampling, cgroup, program):
    kinds = *frames.KINDS, "huge_frame", "alternate_stack"
    with waiting(*inside(cgroup, program, SECONDS, "wait")) as process:
        warm_up(sampling, process, "huge_frame", "vdso")
        for kind in kinds:
            process.step(kind)
        sampling("dump")

    stacks, accounting = stacks_of(sampling), sampling.json("report")["accounting"]
    assert [kind for kind in kinds if not samples_like(stacks, EXPECTED[kind])] == []
    assert accounting["stacks_without_copy"] >= 0.99 * stacks.total()
    assert samples_like(stacks, r"\[truncated\].*") <= 0.01 * stacks.total()
    assert_none_invented(stacks)


@pytest.mark.parametrize("kind", ["large_frame", "huge_frame", "alternate_stack"])
def test_stacks_are_whole_before_the_kernel_has_a_table(cli, scratch, kind):
    program = frames.compile_frames(scratch / "frames", *frames.FRAME_POINTERS)

    cli("record", "--event", "cpu-clock", "--", program, 0.05, kind)

    stacks = stacks_of(cli)
    assert samples_like(stacks, EXPECTED[kind]) == samples_like(stacks, r".*;leaf") > 30


def test_fortran_with_megabyte_frames(sampling, cgroup, scratch):
    flags = "-O2", "-frecursive", "-fno-inline", f"-J{scratch}"
    program = compile_c(scratch / "arrays", "arrays.f90", *flags, compiler="gfortran")
    with subprocess.Popen(list(map(str, inside(cgroup, program, 600)))) as process:
        try:
            wait_until(lambda: reason(sampling, "stacks_without_copy"))
            sampling("reset")
            before = reason(sampling, "stacks_whole")
            wait_until(lambda: reason(sampling, "stacks_whole") > before + 500)
        finally:
            process.kill()
    sampling("dump")

    stacks = stacks_of(sampling)
    whole = samples_like(stacks, r"_start;.*;MAIN__;kernels::sweep;kernels::smooth")
    assert whole == samples_like(stacks, r".*kernels::smooth") > 400


def test_program_that_ran_before_the_daemon_is_walked_without_a_copy(cli, cgroup, program):
    with waiting(*inside(cgroup, program, SECONDS, "wait")) as process:
        cli.start("--cgroup", cgroup, "--callgraph", "dwarf", "--frequency", RATE)
        warm_up(cli, process, "leaf")
        process.step("huge_frame")
        cli("dump")

    assert samples_like(stacks_of(cli), EXPECTED["huge_frame"]) > 0.8 * RATE * SECONDS


def test_table_of_an_unloaded_library_is_not_applied_to_its_successor(sampling, cgroup, scratch):
    first = compile_plugin(scratch / "first.so", "in_first")
    second = compile_plugin(scratch / "second.so", "in_second", "-O0")
    script = """if True:
        import ctypes, _ctypes, sys
        for path in sys.argv[1:] * 10:
            library = ctypes.CDLL(path)
            library.run(ctypes.c_double(0.15))
            _ctypes.dlclose(library._handle)"""
    sampling.start("--image", f"{first},{second}", "--frequency", RATE)

    run(*inside(cgroup, sys.executable, "-c", script, first, second))
    sampling("dump")

    stacks = stacks_of(sampling, "--native")
    assert reason(sampling, "stacks_without_copy") > 0
    for name in ("in_first", "in_second"):
        whole = samples_like(stacks, rf"_start;.*;ffi_call;.*;run;(burn_for;)?{name}")
        assert whole >= 0.95 * samples_like(stacks, rf"(.*;)?{name}") > 1000
        assert whole == samples_like(stacks, rf".*;[^];]+;{name}")


@pytest.mark.alone
def test_samples_that_the_kernel_drops_beside_bpf_are_accounted_for(cli, cgroup, scratch):
    program = compile_c(scratch / "map_updates", "map_updates.c")
    cli.start("--cgroup", cgroup, "--callgraph", "dwarf", "--frequency", 1000)

    run(*inside(cgroup, program, 2))
    cli("dump")

    accounting = cli.json("report")["accounting"]
    assert accounting["lost_to_bpf"] > 200
    # A drop goes unseen if a timer beside it was late.
    assert accounting["stored"] + accounting["lost_to_bpf"] == pytest.approx(2000, rel=0.1)
    assert "while other BPF code runs" in cli("report")


def test_two_events_with_frequency_and_period_keep_their_own_weights(cli, cgroup, faults):
    events = "cpu-clock,page-faults"
    cli.start("--cgroup", cgroup, "--callgraph", "dwarf", "--event", events, "--frequency", RATE)

    run(*inside(cgroup, "sh", "-c", f"for i in 1 2 3 4 5; do {faults}; done"))
    cli("dump")

    rows = {row["event"]: row for row in cli.json("report", "--by", "event")["rows"]}
    assert rows["cpu-clock"]["events"] == rows["cpu-clock"]["samples"] * 10**9 // RATE
    assert rows["page-faults"]["events"] > 10 * rows["page-faults"]["samples"]
    assert rows["page-faults"]["events"] == pytest.approx(100_000, rel=0.25)


def test_without_bpf_stacks_are_copied(cli, program, scratch):
    forbid = compile_c(scratch / "forbid", "forbid.c", "-DCALL=SYS_bpf")

    command = program, SECONDS, "leaf", "large_frame"
    cli("record", "--event", "cpu-clock", "--stack-size", "16K", "--", *command, prefix=[forbid, 1])

    stacks = stacks_of(cli)
    count = samples_like(stacks, r"\[truncated\];via_large_frame;leaf")
    assert_share(count, count + samples_like(stacks, EXPECTED["leaf"]), 0.5)
    assert "stacks_without_copy" not in cli.json("report")["accounting"]
    assert "raise --stack-size" in cli("report")


@pytest.mark.alone  # A recorder that waits for a CPU loses copies.
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it generates x86 code")
@pytest.mark.parametrize("flags", [frames.FRAME_POINTERS, frames.NO_FRAME_POINTERS])
@pytest.mark.parametrize("errno", [None, 1], ids=["bpf", "copy"])
def test_generated_code_is_passed_only_where_its_caller_is_proven(cli, scratch, flags, errno):
    options = "-O2", "-fno-optimize-sibling-calls", *flags
    program = compile_c(scratch / "generated", "generated_frames.c", *options)
    forbid = compile_c(scratch / "forbid", "forbid.c", "-DCALL=SYS_bpf")

    command = program, SECONDS, "framed", "stub", "frameless"
    cli("record", "--event", "cpu-clock", "--", *command, prefix=[forbid, errno] * bool(errno))

    stacks = stacks_of(cli)
    parts = [
        samples_like(stacks, r"_start;.*;main;repeat;via_framed;\[anon\][^;]*;leaf"),
        samples_like(stacks, r"_start;.*;main;repeat;via_stub;\[anon\][^;]*;leaf"),
        samples_like(stacks, r"\[truncated\];\[anon\][^;]*;leaf"),
    ]
    assert cli.json("report")["accounting"]["lost"] == 0
    assert sum(parts) == samples_like(stacks, r".*;leaf")
    for part in parts:
        assert_share(part, sum(parts), 1 / 3)
