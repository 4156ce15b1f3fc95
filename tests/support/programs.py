"""Builds and runs the workloads."""

import contextlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest

WORKLOADS = Path(__file__).parent.parent / "workloads"


def compile_c(output, source, *flags, compiler="cc"):
    """`source` is a file of tests/workloads, or a full path."""
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    command = [compiler, "-O1", "-g", f"-I{WORKLOADS}", "-o", output, WORKLOADS / source, *flags]
    subprocess.run(command, check=True)
    return Path(output)


def compile_plugin(output, function, *flags):
    return compile_c(output, "plugin.c", "-shared", "-fPIC", f"-DNAME={function}", *flags)


def hpcc_in(folder):
    """The command that runs hpcc there, as one process."""
    if not shutil.which("dpkg"):
        pytest.skip("hpcc is packaged for Debian alone")
    example = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text()
    (folder / "hpccinf.txt").write_text(re.sub(r"(?m)^2( +[PQ]s)", r"1\1", example))
    return ["/usr/bin/hpcc"]


def run(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


class Waiting:
    """A workload that says "ready" whenever it waits for a line."""

    def __init__(self, process):
        self.process = process
        self.pid = process.pid
        assert process.stdout.readline() == "ready\n"

    def step(self, line=""):
        print(line, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "ready\n"

    def finish(self, line=""):
        """Let it run, and wait until it and its children have ended."""
        self.process.communicate(line + "\n")
        assert self.process.returncode == 0


@contextlib.contextmanager
def waiting(*command, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), **pipes, **options) as process:
        try:
            yield Waiting(process)
        finally:
            process.kill()


def inside(cgroup, *command):
    """A command line that joins a cgroup first."""
    return "sh", "-c", f'echo $$ > {cgroup}/cgroup.procs && exec "$@"', "sh", *command
