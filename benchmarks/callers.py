"""Whether stacks are right, against single-stepped runs, and the time to build a table."""

import glob
import platform
import time
from collections.abc import Iterator

from benchmarks.harness import Bench, Figure
from opcollect.unwind.builder import build_table
from opcore.elf.file import ElfFile
from tests.support.stepping import Stepper, mkl_runtime

STEPS, VISITS = 1_000_000, 4
# OpenBLAS has other kernels for each CPU. These run on any that has AVX2.
_CORES = ("Haswell", "Sandybridge", "Nehalem", "Prescott")


def measure(bench: Bench) -> Iterator[Figure]:
    stepper, mkl = Stepper(bench.new_folder()), mkl_runtime()
    runs: dict[str, tuple[list[object], dict[str, str]]] = {
        "OpenBLAS": (["blas", "libopenblas.so.0"], {}),
        "OpenSSL's digests": (["digests", "libcrypto.so"], {}),
        "OpenSSL's bignums": (["bignum", "libcrypto.so"], {}),
        "GMP": (["gmp", "libgmp.so.10"], {}),
        "libc and libm": (["libc"], {}),
        "C++ throws": (["throws"], {}),
        "makecontext and longjmp": (["contexts"], {}),
    }
    for compiler in ("gcc", "clang"):
        library = stepper.library_without_tables(compiler, "-O2", "-s")
        runs[f"{compiler} without tables"] = ["plugin", library], {}
    if mkl:
        runs["MKL"] = ["blas", mkl], {}
    if platform.machine() == "x86_64":
        for core in _CORES:
            runs[f"OpenBLAS for {core}"] = runs["OpenBLAS"][0], {"OPENBLAS_CORETYPE": core}
    verdicts = {
        name: stepper.judge(
            *arguments, scale=3, steps=STEPS, visits=VISITS, environment=environment
        )
        for name, (arguments, environment) in runs.items()
    }
    yield Figure(
        "Wrong callers against ground truth",
        [sum(len(verdict.wrong) for verdict in verdicts.values())],
        0,
        f"in {sum(verdict.samples for verdict in verdicts.values()):,} stacks. Whole: "
        + ", ".join(f"{name} {v.whole / v.samples:.2%}" for name, v in verdicts.items()),
    )

    for pattern, target in (("libopenblas.so.0", 0.3), ("libLLVM-*.so.1", 1)):
        for path in sorted(glob.glob(f"/usr/lib/*/{pattern}"))[-1:]:
            yield _build_time(path, target, bench.rounds)
    for path in glob.glob(f"{mkl.parent}/libmkl_avx2.so*") if mkl else ():
        yield _build_time(path, 1, bench.rounds)


def _build_time(path: str, target: float, rounds: int) -> Figure:
    seconds = []
    for _ in range(rounds):
        with open(path, "rb") as file:
            start = time.process_time()
            table = build_table(ElfFile(file))
            seconds.append(time.process_time() - start)
    name = path.rpartition("/")[2]
    detail = f"The table takes {len(table) / 1e6:.1f} MB."
    return Figure(f"CPU seconds to build the unwind table of {name}", seconds, target, detail)
