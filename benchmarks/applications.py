"""Real applications as sites install them, each with an input that runs for some seconds."""

import glob
import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from benchmarks import hpl
from benchmarks.harness import output_of
from benchmarks.workloads import TEST_WORKLOADS

_LAMMPS_EXAMPLE = Path("/usr/share/lammps/examples/peptide")
_DEBIAN_PYTHON = "/usr/bin/python3"  # Its NumPy takes any BLAS.
_NUMPY = """
import time, numpy
a, end = numpy.random.default_rng(0).random((600, 600)), time.monotonic() + {seconds}
while time.monotonic() < end:
    numpy.linalg.solve(a @ a.T, a), numpy.linalg.eigh(a[:200, :200]), numpy.fft.fft2(numpy.exp(a))
"""
_WATER = """
#include "oplsaa.ff/forcefield.itp"
#include "oplsaa.ff/spce.itp"
[ system ]
water
[ molecules ]
"""
_DYNAMICS = """
dt = 0.001
nsteps = -1
coulombtype = PME
tcoupl = v-rescale
tc-grps = System
tau-t = 0.1
ref-t = 300
"""


class Application(NamedTuple):
    """A command, and the folder to run it in."""

    command: list[str]
    folder: Path


def _in(folder: Path, *command: object, **variables: str) -> Application:
    settings = (f"{name}={value}" for name, value in variables.items())
    return Application(["env", *settings, *map(str, command)], folder)


def _with_blas(name: str) -> dict[str, str]:
    if name == "MKL":
        library = max(glob.glob(f"{sys.prefix}/lib/libmkl_rt.so*"))
        return {"LD_PRELOAD": library, "LD_LIBRARY_PATH": os.path.dirname(library)}
    return {"LD_LIBRARY_PATH": f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/openblas-pthread"}


def hpcc(folder: Path, blas: str) -> Application:
    """Return all of hpcc's tests, on one process."""
    text = re.sub(r"(?m)^2( +[PQ]s)", r"1\1", hpl.EXAMPLE_INPUT.read_text())
    (folder / "hpccinf.txt").write_text(re.sub(r"(?m)^\d+( +Ns)", r"4000\1", text))
    return _in(folder, hpl.HPCC, **_with_blas(blas))


def numpy(folder: Path, blas: str, seconds: float) -> Application:
    return _in(folder, _DEBIAN_PYTHON, "-c", _NUMPY.format(seconds=seconds), **_with_blas(blas))


def lammps(folder: Path, seconds: float) -> Application:
    """Return a solvated peptide, with long-range forces and constraints."""
    shutil.copy(_LAMMPS_EXAMPLE / "data.peptide", folder)
    text = (_LAMMPS_EXAMPLE / "in.peptide").read_text()
    (folder / "in").write_text(re.sub(r"(?m)^run.*", f"timer timeout {seconds}\nrun 9999999", text))
    return _in(folder, "lmp", "-in", "in", "-screen", "none", OMP_NUM_THREADS="1")


def lammps_on_two_ranks(folder: Path) -> Application:
    """Return that peptide with MPI. Every five steps, it prints the step and the steps a second."""
    lammps(folder, 10**6)
    lines = "thermo_style custom step spcpu", "thermo_modify flush yes", "thermo 5", "timer"
    (folder / "in").write_text((folder / "in").read_text().replace("timer", "\n".join(lines)))
    launcher = "mpirun.openmpi", "--allow-run-as-root", "--use-hwthread-cpus", "-n", 2
    return _in(folder, *launcher, "lmp", "-in", "in", "-log", "none", OMP_NUM_THREADS="1")


def gromacs(folder: Path, seconds: float) -> Application:
    """Return a box of water, on two OpenMP threads."""
    (folder / "topol.top").write_text(_WATER)
    (folder / "grompp.mdp").write_text(_DYNAMICS)
    output_of("gmx", "solvate", "-cs", "-box", 4, "-o", "conf.gro", "-p", "topol.top", cwd=folder)
    output_of("gmx", "grompp", "-maxwarn", 2, cwd=folder)
    run = "gmx", "-quiet", "-nobackup", "mdrun", "-ntmpi", 1, "-ntomp", 2, "-maxh", seconds / 3600
    return _in(folder, *run)


def fortran(folder: Path, seconds: float) -> Application:
    """Return routines whose frames have a megabyte each."""
    flags = "-O2", "-frecursive", "-fno-inline"
    output_of("gfortran", *flags, TEST_WORKLOADS / "arrays.f90", "-o", "arrays", cwd=folder)
    return _in(folder, "./arrays", seconds)


def repeated(folder: Path, seconds: float, script: str) -> Application:
    """Return a shell command that is run again and again."""
    return _in(folder, "bash", "-c", f"while ((SECONDS < {seconds})); do {script}; done")
