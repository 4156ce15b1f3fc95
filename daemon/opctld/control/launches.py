"""Tells which launch of `mpirun` or `srun` a process is a rank of."""

import contextlib
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

import psutil

from opcore.digest import sha256_hex
from opctld.resolve import ranks

_SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"
_LOCAL_SIZES = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "PALS_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
)
_STEP = "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"
# Open MPI before 5 makes its namespace from a 16-bit hash, and adds a random key.
_PMIX = "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"
_OTHERS = "PMIX_NAMESPACE", "PALS_APID", "FLUX_JOB_ID", "PMI_JOBID", "PMI_KVSNAME"


class Launch(NamedTuple):
    """One rank of a launch. All its ranks, on every node, have the same `key`.

    `is_named` is false if the launcher gives no identifier, and then other launches of the same
    size have that key too. A size is None if the launcher does not tell it.
    """

    key: str
    is_named: bool
    rank: int
    size: int | None
    local_size: int | None


def launch_of(pid: int) -> Launch | None:
    """Return the launch that a process is a rank of, or None if it is no rank."""
    with contextlib.suppress(ranks.NoEnvironment, psutil.Error):
        if (rank := ranks.read_rank(pid)) is not None:
            process = psutil.Process(pid)
            return launch_in(process.environ(), rank, _hydra_address(process))
    return None


def launch_in(environment: Mapping[str, str], rank: int, hydra_address: str | None) -> Launch:
    """Return the launch that the innermost launcher's environment variables describe.

    Outer ones must not count: under Slurm, `mpirun` starts remote ranks through a job step, and
    those on its own node without one.
    """

    def values(*names: str) -> list[str]:
        return [f"{name}={environment[name]}" for name in names if name in environment]

    def number(names: tuple[str, ...]) -> int | None:
        found = (re.match(r"[1-9]\d{0,8}", environment.get(name, ""), re.ASCII) for name in names)
        return next((int(match[0]) for match in found if match), None)

    size = number(_SIZES)
    is_of_slurm = environment.get("PMIX_NAMESPACE", "slurm.").startswith("slurm.")
    if "OMPI_COMM_WORLD_RANK" in environment:
        name = values(*_PMIX)
    elif not (is_of_slurm or "PMI_RANK" in environment):
        name, size = values(*_PMIX), None
    elif "PMI_RANK" in environment and "I_MPI_HYDRA_UUID" in environment:
        name = values("I_MPI_HYDRA_UUID")
    elif "PMI_RANK" in environment and hydra_address:
        name = [hydra_address]
    elif "MPI_LOCALNRANKS" in environment:  # Hydra, with a proxy that is not among the parents.
        name = []
    else:
        name = values(*_OTHERS, *(_STEP if "SLURM_STEP_ID" in environment else ()))
    key = sha256_hex([os.fsencode("\0".join([str(size), *name]))])[:24]
    return Launch(key, bool(name), rank, size, number(_LOCAL_SIZES))


def _hydra_address(process: psutil.Process) -> str | None:
    """Return the address of `mpiexec` that the Hydra proxy above this process connects to.

    It identifies the launch, which MPICH names nowhere in the environment.
    """
    with contextlib.suppress(psutil.Error):
        for ancestor in process.parents():
            if ancestor.name().endswith("pmi_proxy"):
                words = ancestor.cmdline()
                if "--control-port" in words[:-1]:
                    return words[words.index("--control-port") + 1]
    return None
