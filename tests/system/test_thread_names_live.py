"""Samples that are separated by thread carry the names that the real kernel gave the threads."""

import subprocess
from collections import Counter, defaultdict

import pytest

import opctl
from tests.support.programs import compile_c

pytestmark = pytest.mark.needs_perf


@pytest.fixture
def program(scratch):
    return compile_c(scratch / "named_threads", "named_threads.c", "-pthread")


def assert_named_as_printed(cli, output):
    printed = dict(line.split() for line in output.splitlines() if line[:1].isdigit())
    stored = defaultdict(Counter)
    for one in opctl.load(cli.session_dir).series:
        stored[str(one.key.thread)][one.key.thread_name] += one.histogram.samples
    assert len(printed) == 5
    for tid, name in printed.items():
        assert stored[tid].most_common(1)[0][0] == name
        # Until it was named it had the program's name, and before the exec the shell's.
        assert stored[tid].keys() <= {name, "sh" if name == "named_threads" else "named_threads"}


def test_threads_of_a_program_that_ran_before_the_start(cli, program):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([program], **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        cli.start("--image", program, "--separate", "thread")
        output, _ = process.communicate("\n")
    cli("stop")

    assert_named_as_printed(cli, output)


def test_threads_of_a_recording(cli, program):
    output = cli("record", "--separate", "thread", "--", "sh", "-c", f"echo | {program}")

    assert_named_as_printed(cli, output)
