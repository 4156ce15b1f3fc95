"""`opcontrol` on a daemon that systemd owns."""

import pytest

from tests.support.command import ALICE, unprivileged
from tests.support.oprofile import BIN

pytestmark = pytest.mark.needs_perf
OPCONTROL = BIN / "opcontrol"


def test_it_drives_the_service_and_keeps_the_sites_settings(node):
    node(OPCONTROL, "--separate=kernel,thread", "--no-vmlinux")
    assert node.show("ActiveState") == "inactive"

    node(OPCONTROL, "--start-daemon")
    pid = node.show("MainPID")
    assert node(OPCONTROL, "--status").startswith(f"Daemon paused: pid {pid}\n")

    node(OPCONTROL, "--start")
    settings = node.status()["settings"]
    assert (settings["image"], settings["separate"]) == (["*/spin*"], ["process", "thread"])
    node("/opt/spin", 0.2)
    node(*unprivileged(ALICE), OPCONTROL, "--dump")
    assert node.attempt(*unprivileged(ALICE), OPCONTROL, "--stop").returncode == 1

    node(OPCONTROL, "--shutdown")
    assert (node.show("ActiveState"), node.show("Result")) == ("inactive", "success")
    assert node.stored("symbol")["hot"]
