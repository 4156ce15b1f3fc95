"""Finds a process's MPI rank in its environment, of which nothing else is kept."""

import os
import re

from opcollect import procfs
from opcore import proc

# An MPI launcher's come first: under Slurm, its ranks inherit the variables of its own helpers.
# Those include PMIX_RANK where that is srun's default, while Hydra gives its ranks PMI_RANK alone.
_MPI_VARIABLES = (b"OMPI_COMM_WORLD_RANK", b"PMI_RANK", b"PMIX_RANK", b"PALS_RANKID")
# srun starts one of these helpers on each node, and numbers them as if they were the ranks.
_HELPERS = ("orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy", "pmi_proxy")


class NoEnvironment(Exception):
    """The process is in the middle of an exec, or has ended."""


def read_rank(pid: int) -> int | None:
    """Return the rank. It is None also for a kernel thread or an unreadable process."""
    try:
        if procfs.read_stat(pid).is_kernel_thread:
            return None
        task = procfs.living_task(pid)
        if os.path.basename(os.readlink(f"/proc/{task}/exe")) in _HELPERS:
            return None
        if (environment := proc.environment(task)) is None:
            raise NoEnvironment
        return rank_in(environment)
    except (FileNotFoundError, ProcessLookupError):
        raise NoEnvironment from None
    except OSError:
        return None


def rank_in(environment: bytes) -> int | None:
    entries = b"\0" + environment

    def number(name: bytes) -> int | None:
        match = re.search(rb"\0%b=(\d{1,9})\0" % name, entries)
        return int(match[1]) if match else None

    for name in _MPI_VARIABLES:
        if (rank := number(name)) is not None:
            return rank
    # A batch script has SLURM_PROCID=0 too, but it is no step's task. Nor is salloc's shell,
    # whose step has a number of ten digits.
    return None if number(b"SLURM_STEP_ID") is None else number(b"SLURM_PROCID")
