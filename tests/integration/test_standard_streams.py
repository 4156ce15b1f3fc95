"""Output arrives whole, or the command fails: whatever the stream is, and however it is set up."""

import array
import fcntl
import os
import signal
import subprocess
import termios
from pathlib import Path

import psutil
import pytest

from tests.support.checks import wait_until
from tests.support.command import OPCTL
from tests.support.stores import counts, writing

# Text, JSON, CSV, an export's bytes, and one of OProfile's commands.
COMMANDS = [
    "opctl report -l",
    "opctl report -l --json",
    "opctl diff current current --csv",
    "opctl export --format html --no-source -o -",
    "opreport -l",
]
UNBUFFERED = {"PYTHONUNBUFFERED": "1"}


@pytest.fixture(scope="module")
def session_dir(tmp_path_factory):
    path = tmp_path_factory.mktemp("streams") / "store"
    functions = [(16 * n, 16, f"function_with_a_long_name_{n:04}") for n in range(2000)]
    with writing(path) as store:
        store.begin()
        store.flush(counts(store.image("/opt/app", functions), {f[0]: 5 for f in functions}))
    return path


def line_of(words, session_dir):
    program, *rest = words.split()
    return [Path(OPCTL).with_name(program), *rest, f"--session-dir={session_dir}"]


def start_until_pipe_is_full(line, environment, *, blocking):
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    os.set_blocking(writer, blocking)
    child = subprocess.Popen(line, stdout=writer, env=environment)
    os.close(writer)

    def is_full():
        waiting = array.array("i", [0])
        fcntl.ioctl(reader, termios.FIONREAD, waiting)
        return waiting[0] and psutil.Process(child.pid).status() != psutil.STATUS_RUNNING

    wait_until(is_full)
    return child, reader


def assert_whole(line, child, reader):
    with open(reader, "rb") as pipe:
        output = pipe.read()
    assert child.wait() == 0
    assert output == subprocess.check_output(line, env={})


@pytest.mark.parametrize("words", COMMANDS)
def test_command_that_is_stopped_and_continued_writes_everything(session_dir, words):
    line = line_of(words, session_dir)
    child, reader = start_until_pipe_is_full(line, UNBUFFERED, blocking=True)

    child.send_signal(signal.SIGSTOP)
    wait_until(lambda: psutil.Process(child.pid).status() == psutil.STATUS_STOPPED)
    child.send_signal(signal.SIGCONT)

    assert_whole(line, child, reader)


@pytest.mark.parametrize(
    ("words", "environment"), [(COMMANDS[0], {}), (COMMANDS[1], UNBUFFERED), (COMMANDS[3], {})]
)
def test_non_blocking_pipe_gets_everything(session_dir, words, environment):
    line = line_of(words, session_dir)

    assert_whole(line, *start_until_pipe_is_full(line, environment, blocking=False))


@pytest.mark.parametrize("words", [COMMANDS[1], COMMANDS[4], "opreport --version"])
def test_file_that_takes_only_a_part_is_a_failure(session_dir, tmp_path, words):
    line = ["prlimit", "--fsize=5", *line_of(words, session_dir)]
    with open(tmp_path / "output", "wb") as file:
        environment = UNBUFFERED | {"PYTHONDONTWRITEBYTECODE": "1"}
        result = subprocess.run(line, stdout=file, stderr=subprocess.PIPE, env=environment)

    assert result.returncode == 1
    assert result.stderr.endswith(b": File too large\n")


def test_export_to_dev_stdout_appends_to_a_log(session_dir, tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with open(log, "ab") as file:
        line = line_of("opctl export --format folded -o /dev/stdout", session_dir)
        subprocess.run(line, stdout=file, check=True)

    assert log.read_text().startswith("earlier\nfunction_with_a_long_name_0000 5\n")
