"""Slurm's hooks when all about them is wrong. tests/guests/test_slurm.py has real jobs."""

import os
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount")

HOOKS = Path(__file__).parents[2] / "etc/slurm"


def run_hook(name, folder, environment, opctl="exit 0"):
    """Run a hook with an /etc and a /run of its own. Return its status, and what it logged."""
    for tool, script in {"opctl": opctl, "logger": f'echo "$*" >>{folder}/log'}.items():
        (folder / tool).write_text(f"#!/bin/sh\n{script}\n")
        (folder / tool).chmod(0o755)
    (folder / "log").touch()
    (folder / "etc/opctl/slurm").mkdir(parents=True)
    (folder / "etc/opctl/slurm/environment").write_text(f"PATH={folder}:$PATH\n{environment}\n")
    script = f"mount -t tmpfs none /run && mount --bind {folder}/etc /etc && {HOOKS}/{name}"
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_UID": "61001", "SLURM_JOB_COMMENT": "hwcounters"}
    result = subprocess.run(
        ["unshare", "-m", "sh", "-c", script], env={"PATH": os.environ["PATH"]} | job, timeout=60
    )
    return result.returncode, (folder / "log").read_text()


@pytest.mark.parametrize("name", ["prolog", "epilog"])
@pytest.mark.parametrize("slip", ['PATIENCE="5', "exit 1", "set -e; false", "set -u; A=$B"])
def test_slip_in_the_environment_file_drains_no_node(tmp_path, name, slip):
    assert run_hook(name, tmp_path, slip)[0] == 0


def test_prolog_logs_why_it_was_refused(tmp_path):
    outcome = run_hook("prolog", tmp_path, "PATIENCE=50", "echo refused >&2; exit 1")

    assert outcome == (0, "-t opctl-prolog job 7: refused\n")


@pytest.mark.parametrize("timeout", ["0.5", "0"])
def test_prolog_waits_for_no_process_that_it_cannot_kill(tmp_path, timeout):
    """One in another session stands for one that is stuck on a file system."""
    os.mkfifo(tmp_path / "stuck")
    holder = os.open(tmp_path / "stuck", os.O_RDWR)
    try:
        stuck = f"exec <{tmp_path}/stuck; setsid -w cat"
        outcome = run_hook("prolog", tmp_path, f"PATIENCE={timeout}", stuck)
    finally:
        os.close(holder)

    assert outcome == (0, "-t opctl-prolog job 7: opctl took too long\n")
