"""Checks opctl's own files and what they need. It must work when nothing compiled does."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from opcore.diagnosis.findings import Diagnosis, Finding

_IS_PACKAGED = sys.prefix == "/usr/lib/opctl"  # Which has no pip.
REINSTALL = (
    "reinstall the deb or rpm of opctl, from one that was built for this kind of machine"
    if _IS_PACKAGED
    else "build opctl on this machine: in its sources, run `pip install --force-reinstall .`"
)
# For each module: its distribution, and what needs it. None stands for all profiling.
PACKAGES = {
    "msgpack": ("msgpack", None),
    "psutil": ("psutil", None),
    "zstandard": ("zstandard", None),
    "elftools": ("pyelftools", None),
    "capstone": ("capstone", "disassembly"),
    "pycxxfilt": ("pycxxfilt", "demangling"),
    "rich": ("rich", "terminal displays"),
}
# For each library: its file, what needs it, and the packages that have it.
_LIBRARIES = {
    "libdw": (
        "libdw.so.1",
        "lines and inlined functions",
        "libdw1 (Debian, Ubuntu, SUSE) or elfutils-libs (RHEL, Fedora)",
    ),
    "libpfm4": (
        "libpfm.so.4",
        "CPU-specific event names",
        "libpfm4 (Debian, Ubuntu, SUSE) or libpfm (RHEL, Fedora)",
    ),
}
_MACHINES = {
    3: "i386",
    8: "mips",
    20: "ppc",
    21: "ppc64",
    22: "s390",
    40: "arm",
    62: "x86-64",
    183: "arm64",
    243: "riscv",
    258: "loongarch",
}
_ELF_START_BYTES = 20  # As far as e_machine.


def architecture_of(path: Path) -> str | None:
    """Return what an ELF file was built for, or None if it is not one."""
    try:
        with path.open("rb") as file:
            start = file.read(_ELF_START_BYTES)
    except OSError:
        return None
    if len(start) < _ELF_START_BYTES or not start.startswith(b"\x7fELF"):
        return None
    order: Literal["big", "little"] = "big" if start[5] == 2 else "little"
    machine = int.from_bytes(start[18:], order)
    name = _MACHINES.get(machine, f"ELF machine {machine}")
    return f"{name} ({64 if start[4] == 2 else 32}-bit{', big-endian' * (order == 'big')})"


def check_architecture() -> Finding:
    """Compare each extension's architecture with Python's.

    The headers are read, since the loader says "No such file or directory" of a foreign one.
    """
    ours = architecture_of(Path(sys.executable)) or architecture_of(Path("/proc/self/exe"))
    extensions = [
        path for package in ("opcore", "opcollect", "opctld") for path in _extensions_of(package)
    ]
    problem = None if extensions else Diagnosis("opctl has no compiled extensions", [REINSTALL])
    for path in extensions:
        problem = problem or _misfit(path, ours)
    if problem:
        return problem.finding("architecture", "failed")
    return Finding("architecture", "ok", f"opctl and its Python are both built for {ours}")


def check_packages() -> list[Finding]:
    problems = [
        problem.finding("packages", "limited" if use else "failed")
        for module, (_, use) in PACKAGES.items()
        if (problem := _import_problem(module))
    ]
    return problems or [Finding("packages", "ok", f"all {len(PACKAGES)} Python packages import")]


def check_libraries() -> Iterator[Finding]:
    for name, (file, use, packages) in _LIBRARIES.items():
        try:
            import ctypes  # Some builds of Python lack it.

            ctypes.CDLL(file)
        except (ImportError, OSError) as error:
            cause = f"{use} need {name}, which cannot be loaded: {error}"
            yield Finding(name, "limited", cause, [f"install {packages}"])
        else:
            yield Finding(name, "ok", f"{file} loads")


def is_from_import(error: Exception) -> bool:
    """Whether a module raised this as it was being loaded.

    An extension that was built against other sources raises ValueError, TypeError or KeyError.
    """
    import traceback

    names = (frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__))
    # Cython calls a module's body "init NAME".
    return any(name == "<module>" or name.startswith("init ") for name in names)


def explain_import_error(error: Exception) -> Diagnosis:
    architecture = check_architecture()
    if architecture.status == "failed":
        return Diagnosis(architecture.message, architecture.cures)
    named = (getattr(error, "name", None) or "").partition(".")[0]
    for module in [named] if named in PACKAGES else PACKAGES:
        if problem := _import_problem(module):
            return problem
    return Diagnosis(f"a part of opctl cannot be loaded: {error}", [REINSTALL])


def _extensions_of(package: str) -> list[Path]:
    spec = importlib.util.find_spec(package)  # Which imports nothing.
    folders = spec.submodule_search_locations if spec else None
    return sorted(path for folder in folders or () for path in Path(folder).rglob("*.so"))


def _misfit(extension: Path, ours: str | None) -> Diagnosis | None:
    theirs = architecture_of(extension)
    if theirs is None:
        return Diagnosis(f"{extension} is damaged, or cannot be read", [REINSTALL])
    if ours and theirs != ours:
        return Diagnosis(
            f"opctl was built for {theirs}, but the Python that runs it is for {ours}: {extension}",
            [REINSTALL],
        )
    return None


def _import_problem(module: str) -> Diagnosis | None:
    distribution, use = PACKAGES[module]
    try:
        importlib.import_module(module)
    except Exception as error:  # A broken package can raise anything.
        with_pip = f"run: {sys.executable} -m pip install --force-reinstall {distribution}"
        return Diagnosis(
            f"the Python package {distribution}, needed for {use or 'profiling'}, "
            f"cannot be imported: {error}",
            [REINSTALL if _IS_PACKAGED else with_pip],
        )
    return None
