"""`record` has rings only where its command runs."""

import os
import re
from pathlib import Path

import psutil
import pytest

from tests.support.command import ALICE, OPCTL, unprivileged
from tests.support.programs import waiting

CPUS = sorted(os.sched_getaffinity(0))
pytestmark = [pytest.mark.needs_perf, pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")]


def rings_of(cli, spin, *prefix, options=()):
    line = OPCTL, "record", "--session-dir", cli.session_dir, *options, "--", spin, 0.01, "wait"
    with waiting(*prefix, *line) as job:
        children = psutil.Process(job.pid).children()
        maps = "".join(Path(f"/proc/{child.pid}/maps").read_text() for child in children)
        job.finish()
    spans = re.findall(r"(?m)^(\w+)-(\w+) .*\[perf_event\]$", maps)
    return [int(end, 16) - int(start, 16) for start, end in spans]


def test_a_bound_command_has_rings_on_its_cpu_alone(cli, spin):
    assert len(rings_of(cli, spin, "taskset", "-c", CPUS[0])) == 2
    assert len(rings_of(cli, spin)) == 2 * len(CPUS)


@pytest.mark.parametrize("options", [[], ["--callgraph", "dwarf"]])
def test_a_rank_takes_no_more_than_its_share_of_locked_memory(
    cli, scratch, spin, unused_uid, options
):
    os.chown(scratch, unused_uid, unused_uid)
    rank = "env", "PMI_RANK=0", f"PMI_SIZE={os.cpu_count()}"
    prefix = *rank, *unprivileged(unused_uid), "prlimit", "--memlock=65536"
    allowance = int(Path("/proc/sys/kernel/perf_event_mlock_kb").read_text()) * 1024

    assert 0 < sum(rings_of(cli, spin, *prefix, options=options)) <= allowance


@pytest.mark.parametrize("user", [[], unprivileged(ALICE)], ids=["root", "user"])
def test_a_command_that_moves_to_another_cpu_is_followed(cli, scratch, spin, user):
    if user:
        os.chown(scratch, ALICE, ALICE)
    command = "taskset", "-c", CPUS[1], "sh", "-c", f"{spin} 0.5; {spin} 0.5"

    result = cli.attempt(
        "record", "--event", "cpu-clock", "--", *command, prefix=[*user, "taskset", "-c", CPUS[0]]
    )

    symbols = cli.stored("symbol")
    report = cli.json("report")
    assert symbols["hot"] + symbols["cold"] > 0.8 * report["events"][0]["frequency"]
    assert report["accounting"]["lost"] == 0
    (warning,) = (text for text in report["warnings"] if "no samples" in text)
    assert f"moved to CPU {CPUS[1]}" in warning
    assert warning in result.stderr


@pytest.mark.parametrize("options", [[], ["--callgraph", "none"]], ids=["stacks", "flat"])
def test_no_locked_memory_lowers_the_rate_of_stacks_and_loses_nothing(
    cli, scratch, spin, unused_uid, options
):
    os.chown(scratch, unused_uid, unused_uid)
    prefix = *unprivileged(unused_uid), "prlimit", "--memlock=0"

    cli("record", "--event", "cpu-clock", *options, "--", spin, 1, prefix=prefix)

    report = cli.json("report")
    (event,) = report["events"]
    assert event["frequency"] == 1999 if options else 50 < event["frequency"] < 1999
    assert ("`ulimit -l`" in event["note"]) == (not options)
    assert report["accounting"]["lost"] == 0
    assert cli.stored("symbol")["hot"] > 0.5 * event["frequency"]
