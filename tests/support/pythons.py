"""Finds this machine's builds of CPython, and knows which stacks python_kinds.py can have."""

import functools
import itertools
import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.support.programs import WORKLOADS, compile_c

SYSTEM_PYTHON = "/usr/bin/python3"
KINDS_SCRIPT = WORKLOADS / "python_kinds.py"
_DESCRIBE = """
import json, sys, sysconfig
get = sysconfig.get_config_var
library = get("LIBDIR") + "/" + get("LDLIBRARY")
print(json.dumps([sys.version_info[1], sys.abiflags, sysconfig.get_path("include"), library]))
"""
_MAIN = r"(.*;)?<module>;main"
# Each must be seen. Between these frames, `.*` stands for the standard library's.
EXPECTED = {
    "method": rf"{_MAIN};via_method;Grid.relax",
    "nested": rf"{_MAIN};via_nested;via_nested.<locals>.größe_λ",
    "generator": rf"{_MAIN};via_generator;produce",
    "coroutine": rf"{_MAIN};via_coroutine;.*;awaiting;awaited",
    "thread": r".*;Thread.run;in_thread;spin",
    "native": rf"{_MAIN};via_native;.*ffi.*;crunch",
    "callback": rf"{_MAIN};via_callback;.*ffi.*;call_back;.*;called_back;spin",
    "recursion": rf"{_MAIN};via_recursion(;recurse){{61}};spin",
    "fork": rf"{_MAIN};via_fork;.*;in_child;spin",
    "spawn": r".*;<module>;spawn_main;.*;in_child;spin",
}
_CALLERS = {
    "Grid.relax": "via_method",
    "produce": "via_generator",
    "awaited": "awaiting",
    "in_thread": "Thread.run",
    "in_child": "BaseProcess.run",
    "recurse": "recurse|via_recursion|via_depth",
    "spin": "in_thread|called_back|recurse|in_child",
}


class Python(NamedTuple):
    path: str
    label: str
    minor: int
    flags: str
    headers: str
    library: str


@functools.cache
def installed():
    """Return each CPython 3, the oldest first: conda-forge's, pyenv's and the distribution's."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
    places = {
        "conda": sorted(Path(__file__).parents[2].glob("build/pythons/*/bin/python3")),
        "pyenv": sorted(pyenv.glob("3.*/bin/python3")),
        "system": filter(Path.exists, map(Path, (SYSTEM_PYTHON, f"{SYSTEM_PYTHON}-dbg"))),
    }
    found = []
    for origin, paths in places.items():
        for path in paths:
            answer = subprocess.run([path, "-c", _DESCRIBE], capture_output=True, check=True)
            minor, flags, *rest = json.loads(answer.stdout)
            found.append(Python(str(path), f"{origin}-3.{minor}{flags}", minor, flags, *rest))
    return sorted(found, key=lambda one: one.minor)


def supported(is_all: bool) -> list[Python]:
    known = [one for one in installed() if 8 <= one.minor <= 15]
    return known if is_all else list(dict.fromkeys([known[0], known[-1]]))


def compile_library(folder: Path, *flags: str, compiler: str = "cc") -> Path:
    options = "-shared", "-fPIC", *flags
    return compile_c(folder / "libnative.so", "python_native.c", *options, compiler=compiler)


def folded(cli, *options):
    lines = cli("export", "--format", "folded", "-o", "-", "--no-inline", *options).splitlines()
    stacks = Counter()
    for stack, _, count in (line.rpartition(" ") for line in lines):
        stacks[stack] += int(count)
    return stacks


def assert_kinds_seen(stacks, kinds):
    """Assert that each has its stack, and that no function of the script has a wrong caller."""
    missing = [k for k in kinds if not any(re.fullmatch(EXPECTED[k], stack) for stack in stacks)]
    assert not missing, (missing, stacks.most_common(30))
    for stack in stacks:
        frames = stack.split(";")
        for caller, callee in itertools.pairwise(frames):
            allowed = "main" if re.fullmatch(r"via_\w+", callee) else _CALLERS.get(callee)
            is_unknown = caller == "[unknown]" and callee in ("produce", "awaited")  # as it yields
            # This stands for the native frames that a truncated stack lacks.
            is_gap = caller == "[unknown]+0x0" and frames[0] == "[truncated]"
            assert allowed is None or re.fullmatch(allowed, caller) or is_unknown or is_gap, stack
