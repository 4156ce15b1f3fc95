"""A `record` for each rank gives one profile, which the next run replaces as a whole."""

import shutil
import subprocess

import pytest

from tests.support.checks import assert_refused
from tests.support.command import OPCTL
from tests.support.programs import run, waiting

pytestmark = pytest.mark.needs_perf
MPIRUN = "mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"


def record(cli, *command):
    return OPCTL, "record", "--session-dir", cli.session_dir, "--", *command


def task(step, rank, size):
    """What srun puts in a task's environment."""
    names = f"SLURM_STEP_ID={step}", f"SLURM_PROCID={rank}", f"SLURM_STEP_NUM_TASKS={size}"
    return "env", "SLURM_JOB_ID=4711", *names


def ranks_in(cli, session="current"):
    return set(cli.stored("rank", session=session))


def sessions_of(cli):
    return sorted(path.name for path in (cli.session_dir / "samples").iterdir())


@pytest.mark.parametrize("launcher", [MPIRUN, ("mpiexec.hydra",)], ids=["openmpi", "mpich"])
def test_each_launch_replaces_the_last(cli, spin, launcher):
    if not shutil.which(launcher[0]):
        pytest.skip(f"needs {launcher[0]}")
    for size in (3, 2, 2):
        run(*launcher, "-n", size, *record(cli, spin, 0.1))
        by_rank = cli.stored("rank,symbol")
        assert ranks_in(cli) == set(range(size))
        assert all(75 < by_rank[rank, "hot"] < 250 for rank in range(size))
    cli("record", "--", spin, 0.1)

    assert sessions_of(cli) == ["current", "previous", "previous-1", "previous-2"]
    assert 75 < cli.stored("symbol")["hot"] < 250
    assert ranks_in(cli, "previous-1") == {0, 1, 2}


def test_ranks_that_start_at_once_make_one_session(cli, spin):
    cli("record", "--", spin, 0.02)
    lines = [[*task(0, rank, 6), *record(cli, spin, 0.02)] for rank in range(6)]
    tasks = [subprocess.Popen(list(map(str, line))) for line in lines]

    assert [one.wait() for one in tasks] == [0] * 6
    assert (sessions_of(cli), ranks_in(cli)) == (["current", "previous"], set(range(6)))


def test_two_steps_of_one_job_stay_apart_however_their_ranks_interleave(cli, spin, faults):
    with waiting(*task(0, 0, 2), *record(cli, spin, 0.05, "wait")) as early:
        run(*task(1, 1, 2), *record(cli, faults))
        run(*task(0, 1, 2), *record(cli, spin, 0.05))
        early.finish()
    run(*task(1, 0, 2), *record(cli, faults))

    for session, program in (("previous", spin), ("current", faults)):
        assert set(cli.stored("app,rank", session=session)) == {(str(program), r) for r in (0, 1)}


def test_a_rank_that_records_twice_is_in_two_sessions(cli, spin, faults):
    for rank in (0, 1):
        for command in ([spin, 0.05], [faults]):
            run(*task(0, rank, 2), *record(cli, *command))

    for session, program in (("previous", spin), ("current", faults)):
        assert set(cli.stored("app,rank", session=session)) == {(str(program), r) for r in (0, 1)}


def test_launches_with_no_name_are_told_apart_by_a_rank_that_comes_again(cli, spin):
    for rank in (0, 1, 1, 0):
        run("env", f"PMI_RANK={rank}", "PMI_SIZE=2", *record(cli, spin, 0.02))

    assert sessions_of(cli) == ["current", "previous"]
    assert ranks_in(cli) == ranks_in(cli, "previous") == {0, 1}


def test_a_rank_is_handed_no_samples_of_other_processes(cli, spin):
    with waiting(spin, 60, "wait") as other:
        print(file=other.process.stdin, flush=True)
        run(*task(0, 0, 2), *record(cli, spin, 0.2))

    assert cli.json("report")["accounting"]["filtered"] == 0


def test_kept_symbols_of_ranks_outlast_the_removal_of_another_session(cli, scratch, spin):
    cli("record", "--", spin, 0.02)
    program = shutil.copy(spin, scratch / "solver")
    run(*task(0, 0, 2), *record(cli, program, 0.1))
    (scratch / "solver").unlink()

    cli("remove", "previous")

    assert cli.stored("symbol")["hot"] > 75


def test_a_bound_is_refused_for_ranks(cli):
    result = cli.attempt("record", "--max-disk", "1G", "--", "true", prefix=task(0, 0, 2))

    assert_refused(result, 2, "one writer")
