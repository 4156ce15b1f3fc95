"""Asks Slurm what a job is called, where its environment cannot be believed."""

import contextlib
import re
import subprocess

from opcore.jobs import family_of

_PATIENCE_SECONDS = 20


def confirmed_name(job: str, claim: str) -> str | None:
    """Return the name of the job with this number, or None if it has only the number.

    A job that a task of an array submits inherits that task's variables, and so claims its name.
    Only the controller knows better, so it is asked about such claims, and about no other job.
    """
    array, mark, _ = claim.partition("_")
    if not mark or array == job:
        return claim
    command = ["squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%A %i"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.check_output(
            command, stderr=subprocess.DEVNULL, errors="replace", timeout=_PATIENCE_SECONDS
        )
        if line := re.search(rf"^{re.escape(job)} (\S+)$", listing, re.MULTILINE):
            return line[1] if family_of(line[1]) else None
    return claim
