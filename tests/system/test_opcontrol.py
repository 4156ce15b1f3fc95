"""`opcontrol` on a real daemon, always with a filter. The guests have the unfiltered runs."""

import os

import pytest

from tests.support.checks import assert_refused, assert_share
from tests.support.oprofile import OldCommands
from tests.support.programs import run

pytestmark = pytest.mark.needs_perf
EVENT = "cpu-clock:250000:0:1:1"


@pytest.fixture
def old(cli, scratch):
    return OldCommands(scratch / "home", cli.session_dir)


def test_a_whole_session(old, cli, spin):
    old("opcontrol", "--setup", f"--event={EVENT}", "--image", spin, "--no-vmlinux")
    assert not cli.session_dir.exists()

    assert old("opcontrol", "--start-daemon") == "Daemon started.\n"
    run(spin, 0.1)
    status = cli.client.status()
    assert (status["state"], status["samples"]["received"]) == ("stopped", 0)
    assert old("opcontrol", "--status").startswith(f"Daemon paused: pid {status['pid']}\n")

    assert old("opcontrol", "-s") == "Profiler running.\n"
    run(spin, 0.4)
    old("opcontrol", "--dump")
    symbols = cli.stored("symbol")
    assert_share(symbols["hot"], symbols["hot"] + symbols["cold"], 0.75)

    old("opcontrol", "--save=first")
    assert_refused(old.attempt("opcontrol", "--save=first"), 1, "exists already")
    run(spin, 0.1)
    assert old("opcontrol", "-t") == "Stopping profiling.\n"
    assert cli.stored("image")
    old("opcontrol", "--reset")
    assert not cli.stored("image")
    assert old("opcontrol", "-h").endswith("Killing daemon.\n")
    assert cli.stored("symbol", session="first")["hot"] == symbols["hot"]
    assert old("opcontrol", "--status").splitlines() == [
        "Daemon not running",
        f"Session-dir: {cli.session_dir}",
        f"Event 0: {EVENT}",
        "Separate options: none",
        "vmlinux file: none",
        f"Image filter: {spin}",
        "Call-graph depth: 0",
    ]


def test_separation_decides_what_a_listed_program_keeps(old, cli, faults):
    old("opcontrol", "--start", "-e", EVENT, "-i", faults)
    run(faults)
    assert set(cli.dumped("image")) <= {str(faults)}

    assert "next --start" in old.attempt("opcontrol", "--separate=kernel,cpu").stderr
    assert "Separate options: none\n" in old("opcontrol", "--status")
    assert "options: library kernel cpu\n" in old("opcontrol", "--start", "--status")
    run(faults)
    assert cli.dumped("image")["[kernel]"]


def test_start_that_fails_remembers_nothing(old, spin):
    old("opcontrol", "--image", spin)
    before = old.daemonrc.read_text()

    for action in ("--start", "--setup"):
        result = old.attempt("opcontrol", action, "--event=NO_SUCH_EVENT:1000", "-p", "cpu")
        assert_refused(result, 1, "unknown event")
    assert old.daemonrc.read_text() == before


def test_new_directory_waits_for_the_shutdown(old, cli, scratch, spin):
    old("opcontrol", f"--session-dir={cli.session_dir}")
    del old.environment["OPCTL_SESSION_DIR"]
    old("opcontrol", "--start", "-e", EVENT, "-i", spin)
    old("opcontrol", "--session-dir", scratch / "next")

    assert f"Session-dir: {cli.session_dir}\n" in old("opcontrol", "--status")
    assert "Killing daemon" in old("opcontrol", "--deinit")
    assert cli.attempt("status").returncode == 3
    assert f"Session-dir: {scratch}/next\n" in old("opcontrol", "--status")


def test_with_no_daemon_only_dump_fails(old, cli):
    actions = {"--dump": 1, "--stop": 0, "--shutdown": 0, "--reset": 0, "--save=a": 0}

    assert {word: old.attempt("opcontrol", word).returncode for word in actions} == actions
    assert not cli.session_dir.exists()


def test_old_samples_are_not_added_to(old, cli, spin):
    os.makedirs(cli.session_dir / "samples/current/{root}/bin")

    assert_refused(old.attempt("opcontrol", "--start", "-i", spin), 1, "--save=NAME")
    old("opcontrol", "--save=old")
    old("opcontrol", "--start", "-e", EVENT, "-i", spin)
    assert (cli.session_dir / "samples/old/{root}/bin").exists()
