"""JIT code gets its names from perf maps."""

import contextlib
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.support.checks import wait_until
from tests.support.command import ALICE, FREQUENCY
from tests.support.jit import folded, removing_maps
from tests.support.programs import compile_c, inside, run, waiting

pytestmark = pytest.mark.needs_perf

FIBONACCI_JAVA = """
public class Hot {
    static long fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
    public static void main(String[] arguments) { System.out.println(fibonacci(42)); }
}"""
FORKING_PYTHON = """
import os
def hot():
    for i in range(3_000_000): i * i
def forking():
    child = os.fork()
    with open("maps", "a") as maps: print(f"/tmp/perf-{os.getpid()}.map", file=maps)
    os.wait() if child else hot()
forking()"""


@pytest.fixture(scope="module")
def jit(public):
    return compile_c(public / "jit", "jit.c")


@contextlib.contextmanager
def map_of(process):
    path = Path(f"/tmp/perf-{process.pid}.map")
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def named(symbols):
    return sum(count for name, count in symbols.items() if name.startswith("jitted"))


@pytest.fixture
def run_runtime(cli, scratch, cgroup):
    """Call it for the JIT symbols of a real runtime, reported once it and its map are gone."""

    def run_runtime(program, *arguments):
        # In a cgroup, since other processes of the machine may run the same runtime.
        cli.start("--image", program, "--cgroup", cgroup)
        command = inside(cgroup, program, *arguments)
        with subprocess.Popen(command, cwd=scratch) as process, map_of(process):
            assert process.wait() == 0
            cli.client.dump()
        return cli.stored("symbol", image="[anon]")

    return run_runtime


def test_thousands_of_regions_are_named_in_one_file(cli, jit):
    cli.start()
    with waiting(jit, 3000, "early") as process, map_of(process):
        process.step()
        cli.client.dump()

    symbols = cli.stored("symbol", image="[anon]")

    assert named(symbols) == symbols.total() > 0.2 * FREQUENCY
    assert len(symbols) > 500
    assert len(list(cli.session_dir.glob("samples/current/*/anon-*"))) == 1
    assert cli.json("status")["samples"]["lost"] == cli.stored("image")["[unknown]"] == 0


def test_map_written_at_exit_names_earlier_flushes_even_if_it_is_removed_at_once(cli, jit):
    daemon = cli.start("--flush-interval", "1h")
    with waiting(jit, 2, "late") as process, map_of(process) as path:
        process.step()
        assert named(cli.dumped("symbol")) == 0
        process.finish()
        descriptors = Path(f"/proc/{daemon.pid}/fd")
        wait_until(lambda: str(path) in map(os.path.realpath, descriptors.iterdir()))

    symbols = cli.dumped("symbol", image="[anon]")

    assert symbols.keys() == {"jitted 0", "jitted 1"}
    assert cli.json("verify")["ok"]


@pytest.mark.parametrize("is_dumped_between", [True, False])
def test_samples_take_no_name_from_a_map_that_was_written_anew(cli, jit, is_dumped_between):
    cli.start("--flush-interval", "1h")
    with waiting(jit, 2, "early") as process, map_of(process) as path:
        process.step()
        if is_dumped_between:
            cli.client.dump()
        process.step()
        path.write_text(path.read_text().replace("jitted 1", "not_ran1"))
        before = cli.dumped("symbol", image="[anon]")
        process.step()
        after = cli.dumped("symbol", image="[anon]")

    assert before["not_ran1"] == 0
    assert before["jitted 0"] > 0.4 * before.total()
    assert after["not_ran1"] > 0.1 * FREQUENCY


def test_map_in_a_container(cli, jit):
    cli.start()
    script = f"mount -t tmpfs x /tmp && exec /proc/{os.getpid()}/root/{jit} 1 early"
    holder = ["unshare", "-mpf", "--kill-child", "sh", "-c", script]
    with waiting(*holder) as process:
        process.step()

        assert named(cli.dumped("symbol")) > 0.2 * FREQUENCY


@pytest.mark.parametrize("fault", ["another owner", "older than the process", "symlink"])
def test_map_that_is_not_the_processes_own_gives_no_names(cli, scratch, jit, fault):
    cli.start()
    with waiting(jit, 1, "early") as process, map_of(process) as path:
        if fault == "another owner":
            os.chown(path, ALICE, ALICE)
        elif fault == "symlink":
            path.symlink_to(shutil.move(path, scratch / "map"))
        else:
            os.utime(path, (1, 1))
        process.step()

        symbols = cli.dumped("symbol", image="[anon]")

    assert named(symbols) == 0
    assert symbols.total() > 0


def test_node(run_runtime):
    script = "function fibonacci(n) { return n < 2 ? n : fibonacci(n-1) + fibonacci(n-2) }"
    arguments = "--perf-basic-prof", "-e", script + "fibonacci(38)"

    symbols = run_runtime(run("node", "-p", "process.execPath").strip(), *arguments)

    assert sum(n for name, n in symbols.items() if "fibonacci" in name) > 0.8 * symbols.total() > 0


def test_jvm(run_runtime, scratch):
    if not shutil.which("javac"):
        pytest.skip("no JDK is installed")
    (scratch / "Hot.java").write_text(FIBONACCI_JAVA)
    run("javac", "Hot.java", cwd=scratch)
    java = Path(shutil.which("javac")).resolve().with_name("java")
    flags = "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"

    symbols = run_runtime(java, *flags, "Hot")

    assert "Hot.fibonacci" in symbols.most_common(1)[0][0]


@pytest.fixture(scope="module")
def python():
    candidates = [shutil.which(f"python3.{minor}") for minor in range(12, 20)]
    candidates += Path.home().glob(".pyenv/versions/3.1[2-9]*/bin/python3")
    probe = "import sys; assert sys.is_stack_trampoline_active; print(sys.executable)"
    found = (
        subprocess.run([python, "-c", probe], capture_output=True, text=True).stdout.strip()
        for python in filter(None, candidates)
    )
    first = next(filter(None, found), None)
    if first is None:
        pytest.skip("-X perf needs Python 3.12 or later, and none is installed")
    return first


def test_python_trampolines(run_runtime, python):
    script = (
        "def fibonacci(n): return n if n < 2 else fibonacci(n-1) + fibonacci(n-2)\nfibonacci(34)"
    )

    symbols = run_runtime(python, "-X", "perf", "-c", script)

    assert symbols.most_common(1)[0][0].startswith("py::fibonacci")


def test_python_child_has_its_own_callers_and_its_parents(cli, scratch, python):
    command = python, "-X", "perf", "-c", FORKING_PYTHON
    with removing_maps(scratch):
        cli("record", "--callgraph", "dwarf", "--", *command, cwd=scratch)

    by_functions = Counter()
    for stack, samples in folded(cli, "--native").items():
        functions = tuple(name.split(":")[2] for name in stack if name.startswith("py::"))
        by_functions[functions] += samples
    assert by_functions.most_common(1)[0][0] == ("<module>", "forking", "hot")
