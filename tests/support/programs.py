"""Builds and runs the workloads."""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

WORKLOADS = Path(__file__).parent.parent / "workloads"
# The variable that names the folder in which the workers of one test run share their builds.
BUILD_CACHE = "OPCTL_TEST_BUILD_CACHE"
# Options that name no file, make no second file, and give the same bytes each time.
_REPEATABLE = re.compile(
    r"-([DO]\w*(=\w+)?|g\d?|gdwarf-\d|l\w+|m32|c|w|shared|static|static-pie|pthread|(no-)?pie"
    r"|fPI[CE]|fuse-ld=\w+|f(no-)?(omit-frame-pointer|optimize-sibling-calls))"
)


def compile_c(output, source, *flags, compiler="cc"):
    """Compile `source`, a file of tests/workloads or a full path, into a new file at `output`.

    Where the same command has run before, its result is copied. Like a linker's output, the copy
    has an inode of its own and the present time.
    """
    output = Path(output)
    output.parent.mkdir(parents=True, exist_ok=True)
    command = [compiler, "-O1", "-g", f"-I{WORKLOADS}", WORKLOADS / source, *flags]
    cached = _cache_path(command, WORKLOADS / source, flags)
    if cached and cached.exists():
        output.unlink(missing_ok=True)
        shutil.copy(cached, output)
        return output
    subprocess.run([*command, "-o", output], check=True)
    if cached:
        Path(shutil.copy(output, f"{cached}.{os.getpid()}")).rename(cached)
    return output


def _cache_path(command, source, flags):
    """Return where the command's result is cached, or None if it could differ the next time."""
    is_repeatable = (
        source.is_relative_to(WORKLOADS)
        and source.suffix != ".f90"  # gfortran also writes a file for each module.
        and all(_REPEATABLE.fullmatch(str(flag)) for flag in flags)
    )
    if not is_repeatable or BUILD_CACHE not in os.environ:
        return None
    inputs = repr((os.getcwd(), command))  # Debug data names the working directory.
    return Path(os.environ[BUILD_CACHE], hashlib.sha256(inputs.encode()).hexdigest())


def compile_plugin(output, function, *flags):
    return compile_c(output, "plugin.c", "-shared", "-fPIC", f"-DNAME={function}", *flags)


def hpcc_in(folder):
    """Write an input for one process into `folder`, and return the command that runs hpcc."""
    if not shutil.which("dpkg"):
        pytest.skip("hpcc is packaged for Debian alone")
    example = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text()
    (folder / "hpccinf.txt").write_text(re.sub(r"(?m)^2( +[PQ]s)", r"1\1", example))
    return ["/usr/bin/hpcc"]


def using_blas(name):
    """Return an environment that picks one of Debian's: `blas`, the reference, or an OpenBLAS."""
    folder = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/{name}"
    return os.environ | {"LD_LIBRARY_PATH": folder}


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
    """Return a command line that joins a cgroup and then runs `command`."""
    return "sh", "-c", f'echo $$ > {cgroup}/cgroup.procs && exec "$@"', "sh", *command
