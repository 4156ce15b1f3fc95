"""Commands as cron runs them: with no environment, no terminal, and nobody reading."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.checks import assert_balanced
from tests.support.command import OPCTL, Opctl
from tests.support.programs import run

pytestmark = pytest.mark.needs_perf

COMMANDS = [
    "status",
    "status --prometheus",
    "dump",
    "sessions",
    "verify --json",
    "counters",
    "top -n 1 --interval 100ms",
    "events",
    "report -l",
    "report --csv",
    "annotate --assembly",
    "diff current current",
    "export --format folded -o -",
    "report --help",
]


@pytest.fixture(scope="module")
def busy(public, spin):
    """A daemon with samples on disk."""
    command = Opctl(public / "unattended", spin)
    try:
        command.start()
        run(spin, 0.2)
        command("dump")
        yield command
    finally:
        command.clean_up()


@pytest.fixture
def broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def unattended(cli, words, closing="", **streams):
    name, *rest = words.split() if isinstance(words, str) else map(str, words)
    line = [OPCTL, name, "--session-dir", cli.session_dir, *rest]
    if closing:
        line = ["/bin/sh", "-c", f'exec "$@" {closing}', "sh", *line]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run(
        line, env={}, cwd="/", start_new_session=True, stdin=subprocess.DEVNULL, **streams
    )


@pytest.mark.parametrize("words", COMMANDS)
def test_command_needs_no_environment_and_no_reader(busy, broken_pipe, words):
    read = unattended(busy, words)
    unread = unattended(busy, words, stdout=broken_pipe)
    closed = unattended(busy, words, closing="<&- >&-")

    assert bool(read.stdout) == (words != "dump")
    assert b"\x1b" not in read.stdout + read.stderr
    for result in (read, unread, closed):
        assert result.returncode == 0, result.stderr
        assert result.stderr in (b"", read.stderr)
    assert b"Traceback" not in read.stderr


@pytest.mark.parametrize("words", ["counters --interval 100ms", "top --interval 100ms"])
def test_endless_command_ends_with_its_reader(busy, broken_pipe, words):
    result = unattended(busy, words, stdout=broken_pipe)

    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("closing", ["", "<&- >&- 2>&-"])
def test_a_day_of_control_commands_says_nothing(cli, spin, closing):
    def quietly(words):
        result = unattended(cli, words, closing)
        assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")

    quietly(["start", "--image", spin, "--event", "cpu-clock", "--frequency", 4000])
    run(spin, 0.2)
    for words in ("dump", "save day", "reset", "verify", "stop", "shutdown"):
        quietly(words)

    assert cli.stored("symbol", session="day")["hot"] > 0


@pytest.mark.parametrize("name", ["record", "stat"])
def test_measured_command_keeps_its_status(cli, broken_pipe, name):
    words = [name, "--", "sh", "-c", "exit 42"]

    assert unattended(cli, words, closing="<&- >&- 2>&-").returncode == 42
    assert unattended(cli, words, stdout=broken_pipe, stderr=broken_pipe).returncode == 42


def test_notes_that_cannot_be_written_leave_the_output_whole(busy, broken_pipe):
    read = unattended(busy, "report -l -v")

    assert read.stderr
    for how in ({"stderr": broken_pipe}, {"closing": "2>&-"}):
        result = unattended(busy, "report -l -v", **how)
        assert (result.returncode, result.stdout) == (0, read.stdout)


def test_failure_keeps_its_status_with_nobody_to_tell(cli, broken_pipe):
    for how in ({"stderr": broken_pipe}, {"closing": "2>&-"}):
        result = unattended(cli, "dump", **how)
        assert (result.returncode, result.stdout) == (3, b"")


@pytest.mark.parametrize("words", ["verify", "verify --json"])
def test_damage_fails_verify_with_nobody_reading(cli, spin, broken_pipe, words):
    cli("record", "--", spin, 0.1)
    for path in (cli.session_dir / "samples/current/0").iterdir():
        path.write_bytes(path.read_bytes()[:-1] + b"?")

    assert unattended(cli, words).returncode == 1
    assert unattended(cli, words, stdout=broken_pipe).returncode == 1


@pytest.mark.parametrize("words", ["doctor", "doctor --json"])
def test_obstacle_fails_doctor_with_nobody_reading(cli, broken_pipe, words):
    cli.session_dir.write_text("not a directory")

    assert unattended(cli, words, stdout=broken_pipe).returncode == 1


def test_output_lost_to_a_full_disk_is_a_failure(busy):
    with open("/dev/full", "w") as full:
        result = unattended(busy, "status --prometheus", stdout=full)

    assert result.returncode == 1
    assert b"No space left" in result.stderr


def test_overlapping_runs_count_each_sample_once(cli, spin):
    cli.start()
    run(spin, 0.1)
    cli("save", "first")
    jobs = [words for n in range(4) for words in (f"save s{n}", "dump", "report --session first")]

    with ThreadPoolExecutor(len(jobs) + 1) as pool:
        pool.submit(run, spin, 1)
        results = list(pool.map(lambda words: unattended(cli, words), jobs))
    cli("stop")

    assert [result.stderr for result in results if result.returncode] == []
    samples = cli.client.status()["samples"]
    assert_balanced(samples)
    sessions = json.loads(cli("sessions", "--json"))["sessions"]
    assert sum(session["samples"] for session in sessions) == samples["stored"]
    cli("verify")
