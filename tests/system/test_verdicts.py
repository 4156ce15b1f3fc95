"""Categories and findings on real programs and libraries. benchmarks/advice.py has the savings."""

import json
import math
import os
import platform
import shutil
import sys
import warnings
from pathlib import Path

import pytest

from tests.support.programs import compile_c, run, using_blas

pytestmark = [pytest.mark.needs_perf, pytest.mark.alone]

CPUS = sorted(os.sched_getaffinity(0))[:2]
LAUNCHERS = {
    "openmpi": ("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    "mpich": ("mpiexec.mpich",),
}
# A nice value counts only within an autogroup, so a new autogroup gets it too.
AT_TOP_PRIORITY = (
    *("setsid", "--wait", "sh", "-c"),
    *('echo -20 > /proc/self/autogroup; exec nice -n -20 "$@"', "sh"),
)
with_and_without_stacks = pytest.mark.parametrize("callgraph", ["none", "dwarf"])
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")


def build(folder, source, *flags, compiler="cc"):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    return compile_c(folder / "program", source, "-O2", *flags, compiler=compiler)


def is_disturbed(summary):
    return summary["cpus"] > 1 and "CPUs that other processes held" in " ".join(summary["notes"])


def summary_of(cli, *command, cpus=2, callgraph="none", **options):
    """Record at a priority that keeps others off its CPUs.

    The recorder has it too, or the command would starve it. No priority helps against other
    cgroups or the hypervisor. A run whose summary says that others held its CPUs is not the planted
    one, so it is made again, twice at most.
    """
    pinned = *AT_TOP_PRIORITY, "taskset", "-c", ",".join(map(str, CPUS[:cpus]))
    settings = "--event", "cpu-clock", "--frequency", 999, "--callgraph", callgraph
    for _ in range(3):
        recorded = cli.attempt("record", *settings, "--", *command, prefix=pinned, **options)
        assert recorded.returncode == 0, recorded.stderr
        summary = cli.json("summary")
        print(recorded.stderr, summary)  # Shown with a failure, whose cause a rerun may not have.
        if not is_disturbed(summary):
            break
        warnings.warn(f"a disturbed run: {recorded.stderr} {summary}", stacklevel=2)
    assert sum(summary["seconds"].values()) == pytest.approx(cpus * summary["elapsed_seconds"])
    return summary


def kinds(summary):
    return [finding["kind"] for finding in summary["findings"]]


def assert_seconds(measured, expected):
    """Allow for sampling noise, and a tenth for the time that the host takes from a guest."""
    assert measured == pytest.approx(expected, abs=5 * math.sqrt(expected / 999) + expected / 10)


@needs_two_cpus
@with_and_without_stacks
@pytest.mark.parametrize("mpi", LAUNCHERS)
def test_waiting_for_a_slow_rank_is_mpi_time_and_no_communication(cli, scratch, mpi, callgraph):
    program = build(scratch, "exchange.c", compiler=f"mpicc.{mpi}")
    command = *LAUNCHERS[mpi], "-n", 2, program, "uneven", "ill", 1.5

    summary = summary_of(cli, *command, callgraph=callgraph)

    assert_seconds(summary["seconds"]["application"], 3)
    assert summary["seconds"]["mpi"] > 1.2
    assert kinds(summary) == ["rank-imbalance"]
    evidence = summary["findings"][0]["evidence"]
    assert (evidence["rank"], evidence["function"]) == (1, "solve")


@needs_two_cpus
def test_users_code_beneath_mpi_is_the_applications(cli, scratch):
    program = build(scratch, "exchange.c", compiler="mpicc.openmpi")
    command = *LAUNCHERS["openmpi"], "-n", 2, program, "callback", "ill", 1
    summary_of(cli, *command, callgraph="dwarf")

    found = +cli.stored("symbol,category")

    assert {category for symbol, category in found if symbol == "combine"} == {"application"}


@needs_two_cpus
@with_and_without_stacks
@pytest.mark.parametrize("compiler", ["gcc", "clang"], ids=["libgomp", "libomp"])
def test_spinning_at_a_barrier_is_threading(cli, scratch, compiler, callgraph):
    program = build(scratch, "ailments.c", "-fopenmp", compiler=compiler)
    spinning = os.environ | {"OMP_WAIT_POLICY": "active"}

    summary = summary_of(cli, program, "uneven", "ill", 2, callgraph=callgraph, env=spinning)

    seconds = summary["seconds"]
    assert seconds["threading"] > 0.4 * seconds["application"]
    assert kinds(summary) == ["thread-imbalance"]
    assert summary["functions"][0]["symbol"] == "solve"


@with_and_without_stacks
@pytest.mark.parametrize("blas", ["blas", "openblas-pthread", "mkl"])
def test_blas_is_math_and_only_the_reference_is_a_finding(cli, scratch, blas, callgraph):
    library, environment = "-lblas", using_blas(blas)
    if blas == "mkl":
        if platform.machine() != "x86_64":
            pytest.skip("MKL is for x86 alone")
        (library,) = Path(sys.prefix, "lib").glob("libmkl_rt.so.*")
        environment["LD_LIBRARY_PATH"] = str(library.parent)
    program = build(scratch, "multiply.c", str(library))
    products = 8 if blas == "blas" else 60

    summary = summary_of(cli, program, products, 0.3, cpus=1, callgraph=callgraph, env=environment)

    assert_seconds(summary["seconds"]["application"], 0.3)
    assert summary["seconds"]["math"] > 0.15
    assert kinds(summary) == ["reference-blas"] * (blas == "blas")


@pytest.mark.parametrize(
    ("mode", "cpus", "threads", "kind"),
    [
        pytest.param("even", 2, 1, "idle-cores", marks=needs_two_cpus),
        pytest.param("serial", 2, 2, "serial-phase", marks=needs_two_cpus),
        ("even", 1, 4, "oversubscribed"),
        ("doze", 1, 1, "waiting"),
        ("write", 1, 1, "small-io"),
        ("faults", 1, 1, "memory-churn"),
        ("nodes", 1, 1, "memory-churn"),
    ],
)
def test_planted_ailment_is_found_and_the_cured_program_is_healthy(
    cli, scratch, mode, cpus, threads, kind
):
    program = build(scratch, "ailments.c", "-fopenmp")

    # Without stacks, only a time slice that is mostly parallel tells the phases apart.
    seconds = 3 if mode == "serial" else 1.5

    def findings(state, threads):
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        return kinds(summary_of(cli, program, mode, state, seconds, cpus=cpus, env=environment))

    assert findings("ill", threads) == [kind]
    assert findings("cured", cpus) == []


@pytest.mark.parametrize(
    ("compiler", "source", "flags", "is_found"),
    [
        ("gcc", "stencil.c", ["-O0"], True),
        ("gcc", "stencil.c", ["-O0", "-g0"], True),
        ("clang", "stencil.c", ["-O0"], True),
        ("gcc", "stencil.c", ["-O1", "-g0", "-fno-omit-frame-pointer"], False),
        ("clang", "stencil.c", ["-fno-omit-frame-pointer"], False),
    ],
)
def test_unoptimised_build_is_known_from_its_kept_symbols(
    cli, scratch, compiler, source, flags, is_found
):
    if platform.machine() != "x86_64" and (compiler == "clang" or "-g0" in flags):
        pytest.skip("without recorded flags, only x86 code is judged")
    program = build(scratch, source, *flags, compiler=compiler)
    cli.start()
    run(program, 5000 if is_found else 30000)
    cli.client.dump()
    program.unlink()

    assert kinds(cli.json("summary")) == ["unoptimised-build"] * is_found


def test_allocator_of_a_stripped_libc_is_memory(cli, scratch):
    program = build(scratch, "ailments.c", "-fopenmp")
    cli("record", "--", program, "nodes", "ill", 0.3)
    script = '[ ! -d /usr/lib/debug ] || mount -t tmpfs none /usr/lib/debug; exec "$@"'
    without_debug_files = "unshare", "-m", "sh", "-ec", script, "sh"

    report = cli("report", "--json", "--by", "category,image,symbol", prefix=without_debug_files)

    rows = json.loads(report)["rows"]
    in_libc = [row for row in rows if "/libc" in row["image"] and row["percent"] > 1]
    assert any("+0x" in row["symbol"] for row in in_libc)
    assert {row["category"] for row in in_libc} == {"memory"}
