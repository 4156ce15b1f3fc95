"""The deb and the rpm on a node with real systemd and no network, from installation to removal."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from opctl.cli import COMMANDS
from tests.guests.rig.guest import GuestError
from tests.support.checks import assert_share
from tests.support.clusters import write_cluster
from tests.support.command import Opctl
from tests.support.metrics import checked_metrics
from tests.support.programs import run

pytestmark = pytest.mark.timeout(1200)
CONFIG = "/etc/opctl/opctl.toml"
# Of 8,000 that are due: the timer misses ticks while a busy host keeps the guest waiting.
ENOUGH = 300


@dataclass(frozen=True)
class Manager:
    kind: str
    install: str
    verify: str
    remove: str


DEB = Manager("deb", "apt-get install -qy", "dpkg --verify opctl", "apt-get remove -qy opctl")
# On Debian, rpm's database is empty, so it can check no dependency.
RPM = Manager("rpm", "rpm -U --nodeps", "rpm -V --nodeps opctl || true", "rpm -e --nodeps opctl")


@pytest.fixture
def node(booted_with_systemd):
    with booted_with_systemd("cron", "rpm") as guest:
        assert guest.run("ls /sys/class/net").split() == ["lo"]
        yield guest


@pytest.fixture(scope="module")
def workload(compile_for_release):
    return compile_for_release("packaged-spin", "spin.c")


def service(node, name, unit="opctld.service"):
    return node.run(f"systemctl show --value --property={name} {unit}").strip()


def status(node):
    return json.loads(node.run("opctl status --json --timeout 200"))


def copy_store(node, share):
    """Copy the store out for the host's opctl, which reports a hundred times faster."""
    copy = Path(tempfile.mkdtemp(dir=share), "store")
    node.run(f"cp -r /var/lib/opctl {copy}")
    return Opctl(copy)


def opctl_files(node):
    return node.run("find /etc /usr -iname '*opctl*' -prune").split()


def check_node_sets(node, share):
    """Node sets and the site's groups work with nothing but the package installed."""
    stores = write_cluster(Path(tempfile.mkdtemp(dir=share)))
    report = f"opctl report --session-dir '{stores}' --host"
    assert "Hosts:    3: node[01,03-04]\n" in node.run(f"{report} 'node[01-04]!node02'")

    node.run(
        "mkdir -p /etc/clustershell/groups.d; cd /etc/clustershell;"
        "printf '[Main]\\ndefault: site\\nautodir: $CFGDIR/groups.d\\n' >groups.conf;"
        "echo 'site: {gpu: \"node[02-03]\"}' >groups.d/site.yaml"
    )
    assert "Hosts:    2: node[02-03]\n" in node.run(f"{report} @gpu")


@pytest.mark.parametrize("manager", [DEB, RPM], ids=lambda manager: manager.kind)
def test_install_enable_profile_upgrade_and_remove(manager, package, workload, share, node):
    node.run(f"{manager.install} {package(manager.kind)}; cp {workload} /tmp/spin")
    assert node.run("getent group opctl").startswith("opctl:")
    assert service(node, "ActiveState") == "inactive"
    assert service(node, "UnitFileState") == "disabled"
    check_node_sets(node, share)

    node.run("systemctl enable --now opctld")
    before = status(node)
    assert (before["state"], before["pid"]) == ("running", int(service(node, "MainPID")))
    assert before["settings"]["event"] == ["cpu-clock"]
    assert "refused BPF" not in node.run("journalctl --unit=opctld")

    # With no dump, and no flush in time, only the upgrade's own care can keep these samples.
    node.run(
        "opctl start --timeout 200 --image /tmp/spin --frequency 1000 --flush-interval 1h;"
        f"/tmp/spin 8; echo 'keep = \"binaries\"' >>{CONFIG}"
    )
    node.run(f"{manager.install} {package(manager.kind, release=2)}")
    after = status(node)
    assert (after["state"], after["pid"]) == ("running", int(service(node, "MainPID")))
    assert after["pid"] != before["pid"]
    assert (after["settings"]["image"], after["settings"]["keep"]) == (["/tmp/spin"], "binaries")
    assert service(node, "UnitFileState") == "enabled"
    assert [line.split()[-1] for line in node.run(manager.verify).splitlines()] == [CONFIG]

    # A member of the group, in the environment that `module load` leaves.
    member = "setpriv --reuid=61001 --regid=61001 --groups=opctl env PYTHONHOME=/absent"
    report = json.loads(node.run(f"{member} opctl report --json --image /tmp/spin --by symbol"))
    first = {row["symbol"]: row["samples"] for row in report["rows"]}
    assert_share(first["hot"], first["hot"] + first["cold"], 0.75, at_least=ENOUGH)

    node.run(f"/tmp/spin 1; {manager.remove}")
    for unit in ("opctld.service", "opctld.socket"):
        assert service(node, "LoadState", unit) == "not-found"
        assert service(node, "ActiveState", unit) == "inactive"
    assert opctl_files(node) == ["/etc/opctl"]
    assert node.run(f"tail -n 1 {CONFIG}*") == 'keep = "binaries"\n'
    if manager is DEB:
        node.run("apt-get purge -qy opctl")
        assert opctl_files(node) == []
    assert node.run("stat --format=%G /var/lib/opctl") == "opctl\n"
    store = copy_store(node, share)
    store("verify")
    assert store.stored("symbol", image="/tmp/spin")["hot"] > first["hot"]


def test_deb_on_a_node_where_the_service_is_not_enabled(package, workload, share, node, tmp_path):
    def install(path):
        return node.run(f"dpkg --install {path}")

    (tmp_path / "DEBIAN").mkdir()
    (tmp_path / "DEBIAN/control").write_text(
        "Package: oprofile\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: empty\n"
    )
    tmp_path.chmod(0o755)
    run("dpkg-deb", "--build", tmp_path, share / "oprofile.deb")
    install(share / "oprofile.deb")
    with pytest.raises(GuestError, match="opctl conflicts with oprofile"):
        install(package("deb"))
    node.run("dpkg --purge oprofile")

    install(package("deb"))
    assert "libdebuginfod1" in node.run("dpkg-query --show --showformat='${Recommends}' opctl")
    install(package("deb", release=2))
    assert service(node, "ActiveState") == "inactive"

    # Nothing is compiled at a start, though the user can store no byte code.
    user = "setpriv --reuid=61001 --regid=61001 --clear-groups /usr/lib/opctl/bin/python"
    loaded = node.run(f"{user} -I -v /usr/bin/opctl status --prometheus 2>&1").splitlines()
    sources = [line for line in loaded if line.startswith("# code object from")]
    assert any("/opctl/commands/__pycache__/status." in line for line in sources)
    assert [line for line in sources if not line.endswith(".pyc'")] == []

    # Cron runs the shipped table, but for the hour of the nightly job.
    textfiles = "/var/lib/prometheus/node-exporter"
    node.run(
        f"cp {workload} /tmp/spin; echo 'image = [\"/tmp/spin\"]' >>{CONFIG};"
        "systemctl start opctld; /tmp/spin 2;"
        f"mkdir -p {textfiles}; sed 's/^55 23 /* * /' /etc/opctl/cron/crontab >/etc/cron.d/opctl;"
        f"until [ -e {textfiles}/opctl.prom -a -e /var/log/opctl/localhost-* ]; do sleep 1; done"
    )
    assert checked_metrics(node.run(f"cat {textfiles}/opctl.prom"))["opctl_running"] == 1
    assert " hot" in node.run("cat /var/log/opctl/localhost-*")

    node.run("rm /etc/cron.d/opctl; opctl stop --timeout 200")
    pid = service(node, "MainPID")
    install(package("deb", release=2))
    assert status(node)["state"] == "stopped"
    assert service(node, "MainPID") not in ("0", pid)
    assert service(node, "UnitFileState") == "disabled"


def test_rpm_declares_what_only_a_real_host_could_check(package):
    def query(option):
        return run("rpm", "--query", "--package", option, package("rpm")).splitlines()

    assert query("--conflicts") == ["oprofile"]
    assert CONFIG in query("--configfiles")
    assert [name for name in query("--provides") if "opctl" not in name] == []
    assert "libsystemd.so.0()(64bit)" in query("--requires")
    assert "libdebuginfod.so.1()(64bit)" in query("--recommends")
    assert [name for name in query("--requires") if "python" in name] == [
        str(Path("/usr/bin/python3").resolve())
    ]
    files = set(query("--list"))
    assert {f"/usr/share/man/man1/opctl-{name}.1.gz" for name in COMMANDS} <= files
    assert not files & {"/etc", "/usr/bin", "/usr/lib", "/usr/share/man/man1"}
