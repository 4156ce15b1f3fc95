"""Plants each ailment, follows the summary's advice, and compares the saving with the predicted.

The saving is the fall in the allocation: CPUs times elapsed time.
"""

import json
import os
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import OPCTL, Bench, Figure, output_of
from benchmarks.workloads import TEST_WORKLOADS

_LIBRARIES = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
_MPIRUN = "mpirun.openmpi --allow-run-as-root --bind-to none -n"
_BUILDS = {
    "ailments": "cc -O2 -fopenmp ailments.c",
    "exchange": "mpicc.openmpi -O2 exchange.c",
    "debug": "cc -O0 stencil.c",
    "release": "cc -O2 stencil.c",
    "multiply": "cc -O2 multiply.c -lblas",
}


class Case(NamedTuple):
    """Two commands for a shell, and how many CPUs each is given."""

    kind: str
    advice: str
    ill: str
    cured: str
    cpus: int = 1
    cured_cpus: int | None = None


def _planted(kind: str, advice: str, command: str, cpus: int = 1) -> Case:
    return Case(kind, advice, command.format("ill"), command.format("cured"), cpus)


_CASES = [
    Case("idle-cores", "ask for 1 CPU", "./release 400000", "./release 400000", 2, 1),
    Case(
        "oversubscribed",
        "start 2 threads and not 8",
        "OMP_NUM_THREADS=8 ./ailments brief ill 6",
        "OMP_NUM_THREADS=2 ./ailments brief ill 6",
        2,
    ),
    Case(
        "oversubscribed",
        "bind 2 threads to 2 CPUs and not 1",
        "OMP_NUM_THREADS=2 taskset -c $FIRST ./ailments even ill 6",
        "OMP_NUM_THREADS=2 ./ailments even ill 6",
        2,
    ),
    _planted("serial-phase", "parallelise it", "./ailments serial {} 8", 2),
    _planted("thread-imbalance", "schedule(dynamic)", "./ailments uneven {} 8", 2),
    _planted("rank-imbalance", "even the work", f"{_MPIRUN} 2 ./exchange uneven {{}} 4", 2),
    _planted("communication", "batch the messages", f"{_MPIRUN} 2 ./exchange chatty {{}} 4", 2),
    _planted("waiting", "remove the sleep", "./ailments doze {} 3"),
    _planted("small-io", "buffer 64 KiB", "./ailments write {} 3"),
    _planted("memory-churn", "reuse the buffer", "./ailments faults {} 4"),
    _planted("memory-churn", "reuse the nodes", "./ailments nodes {} 3"),
    Case("unoptimised-build", "rebuild with -O2", "./debug 90000", "./release 90000"),
    Case(
        "reference-blas",
        "use OpenBLAS",
        f"LD_LIBRARY_PATH={_LIBRARIES}/blas ./multiply 50 1",
        f"LD_LIBRARY_PATH={_LIBRARIES}/openblas-pthread ./multiply 50 1",
    ),
    _planted(
        "interpreted-loop", "use NumPy", f"/usr/bin/python3 {TEST_WORKLOADS}/python_loop.py {{}}"
    ),
]


def measure(bench: Bench) -> Iterator[Figure]:
    folder = bench.new_folder()
    for name, line in _BUILDS.items():
        output_of(*line.split(), "-g", "-o", folder / name, cwd=TEST_WORKLOADS)
    for case in _CASES:
        errors, detail = [], ""
        for _ in range(bench.rounds):
            ill = _summary(folder, case.ill, case.cpus)
            cured = _summary(folder, case.cured, case.cured_cpus or case.cpus)
            found = {finding["kind"]: finding["seconds"] for finding in ill["findings"]}
            predicted = found.get(case.kind, 0)
            saved = sum(ill["seconds"].values()) - sum(cured["seconds"].values())
            errors.append(abs(predicted / saved - 1))
            left = ", ".join(finding["kind"] for finding in cured["findings"]) or "none"
            detail = (
                f"last round: {predicted:.2f} core-s predicted, {saved:.2f} saved; "
                f"findings {', '.join(found) or 'none'}, and afterwards {left}"
            )
        yield Figure(f"error of {case.kind}'s saving ({case.advice})", errors, 0.25, detail)


def _summary(folder: Path, command: str, cpus: int) -> dict[str, Any]:
    chosen = sorted(os.sched_getaffinity(0))[:cpus]
    pinned = "taskset", "-c", ",".join(map(str, chosen))
    record = OPCTL, "record", "--event", "cpu-clock", "--frequency", 199, "--keep", "symbols"
    environment = os.environ | {"FIRST": str(chosen[0])}
    output_of(*pinned, *record, "--", "sh", "-c", command, cwd=folder, env=environment)
    return dict(json.loads(output_of(OPCTL, "summary", "--json", cwd=folder)))
