"""Stacks from the real kernel. They are copied only under `record` or --cgroup."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support import frames
from tests.support.checks import assert_refused, assert_share
from tests.support.command import Opctl, unprivileged
from tests.support.frames import EXPECTED, assert_none_invented, samples_like, stacks_of
from tests.support.programs import compile_c, inside, run, waiting

pytestmark = pytest.mark.needs_perf

SECONDS = 0.25
AT_LEAST = 10


@pytest.fixture(scope="module")
def program(public):
    return frames.compile_frames(public / "frames", *frames.NO_FRAME_POINTERS)


def recorded(cli, *command, options=()):
    cli("record", "--event", "cpu-clock", *options, "--", *command)
    return stacks_of(cli)


@pytest.fixture(
    scope="module",
    params=[("cc", "bfd"), ("clang", "lld"), ("cc", "mold")],
    ids="-".join,
)
def stacks(request, public):
    compiler, linker = request.param
    if not shutil.which(f"ld.{linker}"):
        pytest.skip(f"{linker} is not installed")
    flags = *frames.NO_FRAME_POINTERS, f"-fuse-ld={linker}"
    program = frames.compile_frames(public / f"frames-{linker}", *flags, compiler=compiler)
    return recorded(Opctl(public / f"stacks-{linker}"), program, SECONDS, *frames.KINDS)


@pytest.mark.parametrize("kind", frames.KINDS)
def test_stack_is_whole_through(stacks, kind):
    # How often a timer lands in a stub of one instruction is up to the CPU.
    assert samples_like(stacks, EXPECTED[kind]) >= (1 if kind == "plt" else AT_LEAST)


def test_nearly_all_are_whole_and_no_frame_is_invented(stacks):
    assert samples_like(stacks, r"\[truncated\].*") <= 0.01 * stacks.total()
    assert_none_invented(stacks)


def test_frame_pointers_give_the_same_callers(cli, scratch):
    program = frames.compile_frames(scratch / "frames", *frames.FRAME_POINTERS, compiler="clang")

    stacks = recorded(cli, program, SECONDS, "leaf", "recursion", options=("--callgraph", "fp"))

    assert samples_like(stacks, r".*;main;repeat;via_leaf;leaf") >= AT_LEAST
    assert samples_like(stacks, r".*;main;repeat;via_recursion(;recurse){21};leaf") >= AT_LEAST


@pytest.mark.parametrize("compiler", ["cc", "clang"])
def test_frame_pointers_miss_no_caller_of_a_leaf_without_a_frame(cli, scratch, compiler):
    flags = "-fno-omit-frame-pointer", "-momit-leaf-frame-pointer"
    program = frames.compile_frames(scratch / "frames", *flags, compiler=compiler)
    kinds = "leaf", "plt", "signal", "kernel"

    stacks = recorded(cli, program, SECONDS, *kinds, options=("--callgraph", "fp"))

    assert samples_like(stacks, r".*;main;repeat;via_leaf;leaf") >= AT_LEAST
    assert_none_invented(stacks)
    assert samples_like(stacks, r".*;(repeat|via_signal);[^;]+;handler;leaf") == 0


@pytest.fixture
def as_user(scratch, unused_uid):
    """A prefix for a user with no BPF, and an allowance of locked memory that is all their own."""
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        pytest.skip("kernel.perf_event_paranoid lets root alone sample")
    os.chown(scratch, unused_uid, unused_uid)
    return unprivileged(unused_uid)


def test_stack_beyond_a_users_copy_is_whole_once_the_copy_is_larger(cli, program, as_user):
    options = "--event", "cpu-clock", "--stack-size", "32K"
    cli("record", *options, "--", program, SECONDS, "large_frame", prefix=as_user)

    stacks = stacks_of(cli)
    assert samples_like(stacks, EXPECTED["large_frame"]) >= 0.8 * stacks.total() > AT_LEAST


@pytest.mark.alone
def test_user_with_little_locked_memory_gets_a_lower_rate_and_loses_nothing(cli, program, as_user):
    script = f"{program} 1 leaf & {program} 1 leaf; wait"
    prefix = "prlimit", "--memlock=65536", *as_user

    cli("record", "--event", "cpu-clock", "--", "sh", "-c", script, prefix=prefix)

    report = cli.json("report", "--flat")
    assert report["accounting"]["lost"] == 0
    assert "ulimit -l" in report["events"][0]["note"]
    assert sum(row["events"] for row in report["rows"]) == pytest.approx(2e9, rel=0.1)


def test_short_processes_get_whole_stacks_after_their_exit(cli, program):
    stacks = recorded(cli, "sh", "-c", f"for i in $(seq 100); do {program} 0.003 leaf; done")

    in_leaf = samples_like(stacks, r".*;leaf")
    assert samples_like(stacks, EXPECTED["leaf"]) == in_leaf > 100


@pytest.mark.parametrize("mode", ["fp", "dwarf"])
def test_caller_of_exec_is_not_named_from_the_new_program(cli, scratch, mode):
    plain = compile_c(scratch / "plain", "reexec.c", "-static")
    padded = compile_c(scratch / "padded", "reexec.c", "-static", "-DPADDED")

    stacks = recorded(cli, plain, 1500, padded, options=("--callgraph", mode))

    assert samples_like(stacks, r".*;load_elf_binary.*") >= AT_LEAST
    assert samples_like(stacks, r".*never_called.*") == 0


@pytest.mark.parametrize("mode", ["fp", "dwarf"])
def test_stacks_without_root(cli, scratch, as_user, mode):
    program = frames.compile_frames(scratch / "frames", *frames.FRAME_POINTERS, compiler="clang")
    options = "--event", "cpu-clock", "--callgraph", mode

    cli("record", *options, "--", program, SECONDS, "leaf", prefix=as_user)

    assert samples_like(stacks_of(cli), r".*;main;repeat;via_leaf;leaf") >= AT_LEAST


def test_running_daemon_takes_up_stacks_and_drops_them_again(cli, cgroup, spin):
    cli.start("--cgroup", cgroup, "--frequency", 2000)
    with waiting(*inside(cgroup, spin, SECONDS, "wait")) as process:
        # The rings hold the whole run, however long a busy machine keeps the daemon waiting.
        cli.start("--callgraph", "dwarf", "--frequency", 2000, "--buffer-size", "16M")
        process.finish()
    cli.start("--callgraph", "none", "--frequency", 2000)
    run(*inside(cgroup, spin, SECONDS))
    cli("dump")

    stacks, status = stacks_of(cli), cli.client.status()
    with_stack = samples_like(stacks, r"_start;.*;main;split;(hot|cold)")
    assert_share(with_stack, samples_like(stacks, r"(.*;)?(hot|cold)"), 0.5)
    assert status["reasons"]["stacks_whole"] >= with_stack


def test_stack_bytes_never_reach_the_disk(cli, program):
    secret = os.urandom(16).hex()
    recorded(cli, program, SECONDS, "leaf", secret)

    size = sum(path.stat().st_size for path in cli.session_dir.rglob("*.samples"))
    assert size < 16 * 1024  # Less than the copy in one sample.
    for path in filter(os.path.isfile, cli.session_dir.rglob("*")):
        assert secret.encode() not in path.read_bytes()


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--callgraph", "lbr"], "choose none, fp, dwarf"),
        (["--callgraph", "dwarf", "--stack-size", "1M"], "512 to 60K"),
        (["--callgraph", "dwarf", "--buffer-size", "16K"], "at least 128K"),
    ],
)
def test_bad_options_name_the_cure(cli, options, phrase):
    assert_refused(cli.attempt("record", *options, "--", "true"), 2, phrase)
