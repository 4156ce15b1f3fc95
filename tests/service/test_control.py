"""systemctl and opctl, each on a daemon that systemd owns."""

import subprocess
import sys
from pathlib import Path

import pytest

import systemd
from tests.service.container import ADMIN_GID
from tests.support.checks import assert_refused, assert_share, wait_until
from tests.support.command import ALICE, BOB, FREQUENCY, OPCTL, OPCTLD, unprivileged

pytestmark = pytest.mark.needs_perf

MEMBER = [word.replace("--clear-groups", f"--groups={ADMIN_GID}") for word in unprivileged(BOB)]


def has_never_run(node):
    return node.show("ExecMainPID") == "0"


def test_units_pass_the_check_of_systemd(node):
    result = node.attempt("systemd-analyze", "verify", "--man=no", "opctld.service")

    assert result.returncode == 0, result.stderr
    assert "opctld" not in result.stderr


def test_it_samples_once_systemctl_returns_and_dumps_when_stopped(node):
    node.configure(flush_interval="1d")
    node("systemctl", "enable", "--now", "opctld")
    line = node.show("StatusText")
    node("/opt/spin", 0.5)
    stored_before = node.status()["samples"]["stored"]
    node("systemctl", "stop", "opctld")

    assert line == f"Sampling cpu-clock at {FREQUENCY} Hz"
    assert (stored_before, node.show("Result")) == (0, "success")
    symbols = node.stored("symbol")
    assert_share(symbols["hot"], symbols["hot"] + symbols["cold"], 0.75)
    assert node("systemctl", "is-enabled", "opctld.socket") == "enabled\n"
    node(OPCTL, "verify")


def test_no_command_but_start_starts_it(node):
    statuses = {"status": 3, "dump": 3, "counters": 3, "reload": 3, "stop": 0, "shutdown": 0}

    assert {name: node.attempt(OPCTL, name).returncode for name in statuses} == statuses
    assert has_never_run(node)


def test_opctl_starts_and_ends_the_service(node):
    for _ in range(2):
        node(OPCTL, "start", "--frequency", 500)
        assert str(node.status()["pid"]) == node.show("MainPID")
        assert node.show("ActiveState") == "active"
        node(OPCTL, "shutdown")
        assert (node.show("ActiveState"), node.show("Result")) == ("inactive", "success")
        node(OPCTL, "stop")
        assert node.attempt(OPCTL, "status").returncode == 3

    node("systemctl", "start", "opctld")
    assert node.status()["settings"]["frequency"] == FREQUENCY
    # One each time: it never sampled by the file's settings before it took the options.
    wait_until(lambda: len(node.logged("started")) >= 3)
    assert len(node.logged("started")) == 3


def test_overlapping_starts_all_succeed(node):
    starts = [subprocess.Popen(node.line(OPCTL, "start")) for _ in range(4)]

    assert [start.wait() for start in starts] == [0] * 4
    assert str(node.status()["pid"]) == node.show("MainPID")


def test_another_directory_gets_a_daemon_of_its_own(node):
    node(OPCTL, "start", "--session-dir", "/tmp/other")

    assert has_never_run(node)


def test_only_administrators_start_it(node):
    assert_refused(node.attempt(*unprivileged(ALICE), OPCTL, "start"), 1, "the group opctl")
    assert has_never_run(node)

    node(*MEMBER, OPCTL, "start")
    node(*unprivileged(ALICE), OPCTL, "status")
    assert_refused(node.attempt(*unprivileged(ALICE), OPCTL, "reload"), 1, "the group opctl")
    node(*MEMBER, OPCTL, "shutdown")
    assert node.show("ActiveState") == "inactive"


def test_daemon_checks_the_client_even_if_the_socket_does_not(node):
    node.path("/run/opctl/opctld.start").chmod(0o666)

    assert_refused(node.attempt(*unprivileged(ALICE), OPCTL, "start"), 1, "the group opctl")
    assert not node.path("/var/lib/opctl/samples").exists()


def test_refused_start_is_explained_and_not_tried_again_without_its_options(node):
    assert_refused(node.attempt(OPCTL, "start", "--event", "no-such-event"), 2, "no-such-event")

    wait_until(lambda: node.show("ActiveState") == "failed")
    assert "no-such-event" in node.show("StatusText")
    node(OPCTL, "start")


def test_options_outlast_a_crash_and_a_restart(node):
    node.override("RestartSec=0")
    node(OPCTL, "start", "--frequency", 500)
    node.process().kill()
    wait_until(lambda: node.show("NRestarts") == "1" and node.show("ActiveState") == "active")
    assert node.status()["settings"]["frequency"] == 500

    node("systemctl", "restart", "opctld")
    assert node.status()["settings"]["frequency"] == 500


def test_stop_outlasts_a_crash_but_not_a_start_that_was_asked_for(node):
    def after_a_crash():
        pid = node.show("MainPID")
        node.process().kill()
        wait_until(lambda: node.show("MainPID") not in ("0", pid))
        wait_until(lambda: node.show("ActiveState") == "active")
        return node.status()

    node.override("RestartSec=0")
    node(OPCTL, "start", "--retention", "9d")
    node(OPCTL, "stop")
    for status in (after_a_crash(), after_a_crash()):
        assert (status["state"], status["settings"]["retention"]) == ("stopped", "9d")
    node(OPCTL, "start")
    assert after_a_crash()["state"] == "running"

    for verbs in (["restart"], ["stop", "start"]):
        node(OPCTL, "stop")
        for verb in verbs:
            node("systemctl", verb, "opctld")
        assert node.status()["state"] == "running"


def test_reload_while_stopped_changes_the_bounds_of_the_store(node):
    node.configure(retention="1d")
    node(OPCTL, "start")
    node(OPCTL, "stop")
    node.configure(retention="90d")
    node("systemctl", "reload", "opctld")

    status = node.status()
    assert (status["state"], status["settings"]["retention"]) == ("stopped", "90d")


@pytest.mark.parametrize(("command", "state"), [("shutdown", "inactive"), ("stop", "active")])
def test_restart_that_is_pending_does_not_undo_a_command(node, command, state):
    node.override("RestartSec=2s")
    node(OPCTL, "start")
    node.process().kill()
    wait_until(lambda: node.show("SubState") != "running")
    node(OPCTL, command)

    assert node.show("ActiveState") == state
    assert command == "shutdown" or node.status()["state"] == "stopped"
    node(OPCTL, "start")
    node("/opt/spin")
    node(OPCTL, "shutdown")
    assert node.stored("symbol")["hot"] > 0
    node(OPCTL, "verify")


def test_service_takes_over_from_a_daemon_outside_systemd(node):
    node.override("RestartSec=200ms")
    node("systemctl", "stop", "opctld.socket")
    node(OPCTL, "start")

    assert node.attempt("systemctl", "start", "opctld").returncode == 1
    assert "opctl shutdown" in wait_until(lambda: node.logged("failed"))[0]["MESSAGE"]
    node(OPCTL, "shutdown")
    wait_until(lambda: node.show("ActiveState") == "active")


def test_reload_applies_the_file_in_the_same_process(node):
    node(OPCTL, "start", "--slice", "10s")
    before = node.status()
    node.configure(frequency=777, slice="5m")
    node("systemctl", "reload", "opctld")

    after = node.status()
    assert (after["pid"], after["events"][0]["frequency"]) == (before["pid"], 777)
    assert after["settings"]["slice"] == "10s"
    assert "overrides the file's slice;" in node.attempt(OPCTL, "reload").stderr


@pytest.mark.parametrize("state", ["start", "stop"])
@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"frequncy": 5}, "opctl.toml:5: unknown setting"),
        ({"event": ["cpu-clok"]}, "cpu-clok"),
        ({"count": ["page-falts"]}, "page-falts"),
    ],
)
def test_reload_of_a_bad_file_fails_and_changes_nothing(node, state, mistake, cause):
    node(OPCTL, "start")
    node(OPCTL, state)
    before = node.status()
    node.configure(slice="5m", **mistake)

    assert node.attempt("systemctl", "reload", "opctld").returncode == 1
    assert cause in wait_until(lambda: node.logged("reload-refused"))[0]["MESSAGE"]
    assert node.status()["state"] == before["state"]
    node(OPCTL, "start")
    for key in ("pid", "settings", "events"):
        assert node.status()[key] == before[key]


def test_reload_reads_the_file_that_the_unit_names(node):
    node.override("ExecStart=", f"ExecStart={OPCTLD} --config /etc/opctl/site.toml")
    usual, site = node.path("/etc/opctl/opctl.toml"), node.path("/etc/opctl/site.toml")
    usual.rename(site)
    node(OPCTL, "start")
    assert node.status()["settings"]["frequency"] == FREQUENCY

    site.write_text(site.read_text().replace(str(FREQUENCY), "777"))
    node("systemctl", "reload", "opctld")
    assert node.status()["settings"]["frequency"] == 777


@pytest.mark.parametrize("mistake", [{"frequncy": 5}, {"event": ["cpu-clok"]}])
def test_mistake_in_the_file_fails_the_unit_for_good(node, mistake):
    node.configure(**mistake)

    assert node.attempt("systemctl", "start", "opctld").returncode == 1
    assert (node.show("ActiveState"), node.show("ExecMainStatus")) == ("failed", "78")
    assert_refused(node.attempt(OPCTL, "start"), 2, node.show("StatusText")[:20])


def test_cgroup_that_is_not_there_yet_is_waited_for(node):
    node.configure(cgroup=["/system.slice/later.service"])
    node.override("RestartSec=200ms")

    assert node.attempt("systemctl", "start", "opctld").returncode == 1
    assert "later.service" in wait_until(lambda: node.logged("failed"))[0]["MESSAGE"]
    node("systemd-run", "--unit=later", "sleep", "infinity")
    wait_until(lambda: node.show("ActiveState") == "active")


def test_without_the_extra_it_fails_at_once_and_says_so(node):
    node.override(f"TemporaryFileSystem={Path(systemd.__file__).parent}")

    assert node.attempt("systemctl", "start", "opctld").returncode == 1
    assert (node.show("ActiveState"), node.show("ExecMainStatus")) == ("failed", "78")
    (entry,) = wait_until(lambda: node.logged("failed"))
    assert "`systemd` extra" in entry["MESSAGE"]
    assert_refused(node.attempt(OPCTL, "start"), 1, f"{sys.prefix}/bin/python", "systemd-python")


def test_store_can_be_moved_with_a_symlink(node):
    node.path("/srv/profiles").mkdir(parents=True)
    node.path("/var/lib/opctl").symlink_to("/srv/profiles")
    node.override("StateDirectory=", "ReadWritePaths=/srv/profiles")
    node(OPCTL, "start", "--session-dir", "/srv/profiles")
    node("/opt/spin")
    node("systemctl", "stop", "opctld")

    assert node.stored("symbol", "--session-dir", "/srv/profiles")["hot"] > 0
