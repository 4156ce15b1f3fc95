"""A real MPI program with a planted slow rank, and a node that writes to a %H directory."""

import math
import os
import shutil

import pytest

import opctl
from tests.support.checks import wait_until
from tests.support.command import FREQUENCY, Opctl
from tests.support.programs import compile_c, run

pytestmark = pytest.mark.needs_perf
SECOND = 10**9
# Shared memory alone between the ranks, and loopback between them and mpirun.
MPIRUN = (
    *("mpirun", "--allow-run-as-root", "--oversubscribe"),
    *("--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"),
)


def test_the_imbalance_report_finds_the_slow_rank(cli, scratch):
    if not (shutil.which("mpirun") and shutil.which("mpicc")):
        pytest.skip("needs Open MPI's mpirun and mpicc")
    program = compile_c(scratch / "ranks", "ranks.c", compiler="mpicc")
    cli.start("--separate", "rank")
    run(*MPIRUN, "-n", 4, program, 2)
    cli("dump")

    # How long the others spin in the barrier is up to the scheduler, so the library is left out.
    report = cli.json("report", "--imbalance")
    rows = {row["symbol"]: row for row in report["rows"] if row["image"] == str(program)}
    assert (report["across"], report["wholes"][0]["units"]) == ("rank", 4)
    assert list(rows)[:2] == ["solve", "checkpoint"]
    solve, checkpoint = rows["solve"], rows["checkpoint"]
    assert (solve["outlier"], solve["is_significant"]) == (2, True)
    for key, seconds in (("min", 0.2), ("mean", 0.35), ("max", 0.8)):
        assert solve[key] / SECOND == pytest.approx(seconds, abs=5 * math.sqrt(seconds / FREQUENCY))
    assert (checkpoint["outlier"], checkpoint["min"]) == (0, 0)
    assert checkpoint["mean"] == checkpoint["max"] / 4
    assert "rank 2 high *" in cli("report", "--imbalance", "--symbol", "solve")


def test_a_node_flushes_to_its_own_directory_and_is_found_by_name(public, scratch, spin):
    node, host = Opctl(scratch / "%H", f"{public}/*"), os.uname().nodename
    try:
        node.start("--flush-interval", "1s")
        run(spin, 0.2)
        wait_until(lambda: opctl.load(scratch / host).total)
    finally:
        node.clean_up()
    report = node.json("report", "--by", "host", "--host", f"{host},absent")
    assert [row["host"] for row in report["rows"]] == [host]
    assert report["missing_hosts"] == ["absent"]
