"""Hard limits that leave a recording less than it would like."""

import os
import subprocess

import pytest

import opctl
from tests.support.command import OPCTL, unprivileged

pytestmark = pytest.mark.needs_perf


def record(cli, before, *words):
    line = [*before, OPCTL, "record", f"--session-dir={cli.session_dir}", *words]
    return subprocess.run(list(map(str, line)), capture_output=True, text=True)


def test_samples_are_stored_where_the_kernels_symbols_exceed_the_file_size(cli):
    copy = "dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=300000"

    result = record(cli, ["prlimit", "--fsize=65536"], "--", *copy)

    assert result.returncode == 0, result.stderr
    assert cli.stored("image")["[kernel]"] > 0


def test_library_is_identified_where_its_unwind_table_exceeds_the_file_size(cli):
    copy = "dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=300000"

    result = record(cli, ["prlimit", "--fsize=65536"], "--callgraph=dwarf", "--", *copy)

    assert result.returncode == 0, result.stderr
    rows = opctl.load(cli.session_dir).rows("image")
    builds = [row["build"] for row in rows if "/libc.so" in row["image"]]
    assert builds
    assert None not in builds


@pytest.mark.parametrize("processes", [13, 15, 16])
def test_command_is_recorded_or_not_run_when_threads_are_short(cli, scratch, unused_uid, processes):
    os.chown(scratch, unused_uid, unused_uid)
    before = *unprivileged(unused_uid), "prlimit", f"--nproc={processes}"

    result = record(cli, before, "--", "echo", "ran")

    assert (result.stdout, result.returncode) in [("ran\n", 0), ("", 1)], result.stderr
