"""Starting, crashing, hanging and ending."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.checks import assert_balanced, assert_refused, wait_until
from tests.support.command import FREQUENCY, OPCTL, OPCTLD, Opctl, has_ended
from tests.support.programs import run

pytestmark = pytest.mark.needs_perf


def daemons_of(cli):
    marker = f"--session-dir={cli.session_dir}"
    return [p for p in psutil.process_iter(["cmdline"]) if marker in (p.info["cmdline"] or ())]


@pytest.mark.parametrize(
    ("command", "status"), [("status", 3), ("dump", 3), ("stop", 0), ("shutdown", 0), ("reset", 0)]
)
def test_without_a_daemon_nothing_is_started_or_created(cli, command, status):
    assert cli.attempt(command).returncode == status
    assert not cli.session_dir.exists()


def test_starts_at_once_after_a_crash_give_one_daemon_with_live_settings(cli, scratch, spin):
    config = scratch / "opctl.toml"
    config.write_text(f'image = ["{spin}"]\nfrequency = 500\n')
    cli("start", "--config", config, "--slice", "5s")
    cli.kill()
    line = [OPCTL, "start", "--session-dir", cli.session_dir]

    starts = [subprocess.Popen(line) for _ in range(4)]

    assert [start.wait() for start in starts] == [0] * 4
    config.write_text("frequency = 7\n")
    status = cli.json("status")
    assert wait_until(lambda: [daemon.pid for daemon in daemons_of(cli)] == [status["pid"]])
    expected = {"image": [str(spin)], "frequency": 500, "slice": "5s"}
    assert status["settings"].items() >= expected.items()


def test_kill_loses_only_what_was_not_flushed(cli, spin):
    cli.start("--flush-interval", "200ms")
    run(spin)
    wait_until(lambda: cli.client.status()["samples"]["pending"] == 0 and cli.stored("app"))
    flushed = cli.stored("symbol")["hot"]
    with subprocess.Popen([spin, "60"]) as busy:
        wait_until(lambda: cli.stored("symbol")["hot"] > flushed)
        stored = cli.client.status()["samples"]["stored"]
        cli.kill()
        busy.kill()

    assert cli.json("verify")["ok"]
    before = cli.json("report")["total"]
    assert before >= stored
    assert cli.attempt("status").returncode == 3
    cli("start")
    run(spin)
    cli("stop")
    assert cli.json("report")["total"] == before + cli.json("status")["samples"]["stored"]
    assert cli.json("verify")["ok"]


@pytest.mark.parametrize("crashes_first", [False, True])
def test_shutdown_forgets_the_options(cli, spin, crashes_first):
    cli.start("--separate", "thread")
    if crashes_first:
        cli.kill()
    cli("shutdown")
    cli("shutdown")
    cli("start", "--image", spin)

    assert cli.json("status")["settings"].items() >= {"separate": [], "frequency": 199}.items()


def test_dump_and_shutdown_depend_on_no_file_times(cli, spin):
    daemon = cli.start()
    run(spin, 0.1)
    cli("dump")
    for path in cli.session_dir.rglob("*"):
        os.utime(path, (2**31, 2**31))

    cli("dump")
    cli("shutdown")

    assert has_ended(daemon)
    assert cli.stored("symbol")["hot"] > 0


@pytest.mark.parametrize("command", ["status", "dump", "stop", "start", "shutdown"])
def test_client_gives_up_on_a_stuck_daemon(cli, command):
    cli.start().suspend()

    assert_refused(cli.attempt(command, "--timeout", "300ms"), 1, "did not answer", "--timeout")


def test_shutdown_fails_if_the_daemon_dies_instead_of_answering(cli):
    daemon = cli.start()
    daemon.suspend()
    line = [OPCTL, "shutdown", "--session-dir", cli.session_dir]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as shutdown:
        wait_until(lambda: "poll" in Path(f"/proc/{shutdown.pid}/wchan").read_text())
        daemon.kill()

        assert "ended before it answered" in shutdown.stderr.read()
    assert shutdown.returncode == 1


def test_daemon_whose_directory_was_removed_says_so_and_can_be_shut_down(cli):
    daemon = cli.start()

    def is_removed():
        """Try to remove the store. Maintenance may be adding a file to it just then."""
        shutil.rmtree(cli.session_dir, ignore_errors=True)
        return not cli.session_dir.exists()

    wait_until(is_removed)

    for command in ("dump", "start", "reset"):
        assert_refused(cli.attempt(command), 1, "was removed", "opctl shutdown")
    cli("shutdown")
    assert has_ended(daemon)


def test_reset_frees_what_was_kept_and_it_is_kept_anew(cli, spin):
    cli.start("--dependents", "none")
    run(spin, 0.1)

    wait_until(lambda: not cli("reset") and not list(cli.session_dir.glob("images/*")))

    run(spin, 0.1)
    assert cli.dumped("symbol")["hot"] > 0
    assert len(list(cli.session_dir.glob("images/*"))) == 1


def test_late_reply_is_not_taken_for_the_next_one(cli):
    daemon = cli.start()
    daemon.suspend()
    cli.client.timeout = 0.2
    with pytest.raises(Exception, match="did not answer"):
        cli.client.dump()
    daemon.resume()
    cli.client.timeout = None

    assert cli.client.status()["state"] == "running"


def test_samples_lost_to_a_full_ring_are_counted_and_reported(cli, spin):
    daemon = cli.start("--buffer-size", "4K")
    daemon.suspend()
    run(spin, 0.5)
    daemon.resume()
    run(spin, 0.1)
    cli("stop")

    samples = cli.json("status")["samples"]

    assert_balanced(samples)
    assert samples["lost"] > 0.4 * FREQUENCY
    assert cli.json("report")["accounting"]["lost"] == samples["lost"]
    assert "lost to a full ring" in cli("report")


def test_foreground_daemon_dumps_on_sigterm(cli, scratch, spin):
    config = scratch / "opctl.toml"
    config.write_text(f'image = "{spin}"\nflush_interval = "1h"\n')
    (scratch / "earlier.toml").write_text("frequency = 1")
    cli("start", "--config", scratch / "earlier.toml", "--image", spin)
    cli.kill()
    line = [OPCTLD, "--session-dir", cli.session_dir, "--config", config]
    with subprocess.Popen(line) as daemon:
        wait_until(lambda: cli.attempt("status").returncode == 0)
        second = subprocess.run(line, capture_output=True, text=True)
        frequency = cli.json("status")["settings"]["frequency"]
        run(spin)
        daemon.send_signal(signal.SIGTERM)

    assert_refused(second, 1, "another opctl is using")
    assert (daemon.returncode, frequency) == (0, 199)
    assert cli.stored("symbol")["hot"] > 0


def test_long_path_host_name_and_symlink_all_find_the_one_daemon(scratch, spin):
    deep = scratch.joinpath(*["d" * 100] * 4)
    cli = Opctl(deep / "%H", spin)
    try:
        daemon = cli.start()
        (scratch / "link").symlink_to(deep / os.uname().nodename)
        assert Opctl(scratch / "link").json("status")["pid"] == daemon.pid
    finally:
        cli.clean_up()


def test_full_disk_fails_loudly_and_the_retry_counts_once(cli, scratch, spin):
    spin = shutil.copy(spin, scratch / "gone-later")
    cli.session_dir.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "x", cli.session_dir]
    ).returncode:
        pytest.skip("tmpfs cannot be mounted here")
    try:
        cli.start("--flush-interval", "1h")
        subprocess.run(["dd", "if=/dev/zero", f"of={cli.session_dir}/fill"], capture_output=True)
        run(spin)

        assert_refused(cli.attempt("stop"), 1, "No space left", "holds the samples in memory")
        assert_refused(cli.attempt("shutdown"), 1, "No space left")
        assert "No space left" in cli.json("status")["store_error"]
        (cli.session_dir / "fill").unlink()
        spin.unlink()
        cli("dump")
        samples = cli.json("status")["samples"]
        assert (samples["pending"], samples["dropped"]) == (0, 0)
        assert samples["stored"] == cli.json("report")["total"]
        assert cli.stored("symbol")["hot"] > 0
        assert cli.json("verify")["ok"]
    finally:
        cli.clean_up()
        run("umount", "--lazy", cli.session_dir)
