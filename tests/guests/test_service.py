"""What the unit's sandbox must leave working, and a container cannot show."""

import json

import pytest

from tests.guests.driving import burn, load, unload
from tests.support.command import ALICE

pytestmark = pytest.mark.timeout(1200)
NETLINK_CONNECTOR = "11"


def test_sandbox_hears_changes_of_uid_and_names_modules(
    booted_with_systemd, package, compile_for_release, ticker, share
):
    spin = compile_for_release("service-spin", "spin.c")
    module = ticker("ticker", "first")
    with booted_with_systemd("cron", "rpm") as node:
        node.run(f"dpkg -i {package('deb')}; install -Dm700 -o{ALICE} {spin} /home/alice/spin")
        node.run("systemctl start opctld.socket")
        # With no filter, an emulated CPU takes minutes over the unwind tables and Python's frames.
        node.run("opctl start --timeout 200 --frequency 500 --callgraph none")
        pid = node.run("systemctl show --value --property=MainPID opctld").strip()
        descriptors = node.run(f"readlink /proc/{pid}/fd/* || true")
        netlink = [line.split() for line in node.run("cat /proc/net/netlink").splitlines()]
        # A dump waits for all of root's files only while no other owner has any.
        node.run("/home/alice/spin 1; opctl dump --timeout 200")
        as_alice = f"setpriv --reuid={ALICE} --regid={ALICE} --clear-groups"
        node.run(f"for _ in $(seq 30); do {as_alice} /home/alice/spin 0.01; done")
        load(node, module)
        burn(node, module)
        node.run("opctl shutdown --timeout 200; rm /home/alice/spin")
        unload(node, module)
        rows = json.loads(node.run("opctl report --json --by image,symbol,user"))["rows"]

    assert any(row[1] == NETLINK_CONNECTOR and f"[{row[-1]}]" in descriptors for row in netlink)
    owners = {row["user"] for row in rows if row["symbol"] == "hot"}
    assert owners == {str(ALICE), "root"}
    assert "first_hot" in {row["symbol"] for row in rows if row["image"] == "[ticker]"}
