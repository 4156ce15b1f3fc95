"""The service on a node whose homes and store are on the kernel's NFS server, over loopback."""

import contextlib
import json
import shlex
import tempfile
from pathlib import Path

import pytest

import opctl
from tests.support.checks import assert_balanced, assert_share, wait_until
from tests.support.command import ALICE, BOB, Opctl
from tests.support.fuse import named_share
from tests.support.programs import compile_c, compile_plugin

pytestmark = pytest.mark.timeout(1800)

DRIVERS = "nfsd", "nfsv3", "nfsv4"
PROJECT = 61800
CONFIG = """
event = ["cpu-clock:u"]
frequency = 499
image = ["/home/*", "/project/*", "/local/*"]
flush_interval = "1h"
job_pattern = ['/job_(\\d+)']
"""
SET_UP = f"""
    useradd -M -u {ALICE} alice; useradd -M -u {BOB} bob
    mount -t tmpfs -o mode=755 exports /srv
    echo '/srv 127.0.0.1(ro,fsid=0,no_subtree_check)' >/etc/exports
    export_() {{
        mkdir /srv/$1; mount -t tmpfs -o mode=755 $1 /srv/$1
        echo "/srv/$1 127.0.0.1(rw,no_subtree_check,$2)" >>/etc/exports
    }}
    export_ home fsid=1,root_squash; export_ project fsid=2,root_squash
    export_ store fsid=3,no_root_squash
    install -d -m700 -oalice -galice /srv/home/alice
    install -d -m1777 /srv/home/anyone
    install -d -m750 -o{PROJECT} -g{PROJECT} /srv/project/bin
    # Without Debian's manage-gids, by which the server would look a user's groups up itself.
    printf '[nfsd]\\ngrace-time=10\\nlease-time=10\\n' >/etc/nfs.conf
    systemctl reset-failed; systemctl restart rpcbind nfs-server
    mkdir -p /project /local /var/lib/opctl
    mount -t nfs -o vers=4.2,timeo=10 127.0.0.1:/home /home
    mount -t nfs -o vers=3,nolock,timeo=10 127.0.0.1:/srv/project /project
    # An emulated CPU on a busy host can miss the watchdog.
    mkdir /etc/systemd/system/opctld.service.d
    printf '[Service]\\nWatchdogSec=0\\n' >/etc/systemd/system/opctld.service.d/test.conf
    printf %s {shlex.quote(CONFIG)} >/etc/opctl/opctl.toml
    systemctl daemon-reload
"""


class Node:
    def __init__(self, guest, share):
        self.run, self._share = guest.run, share

    def build(self, name):
        return compile_c(self._share / f"nfs-{name}", "spin.c", f"-DHOT={name}")

    def as_user(self, uid, script, groups="--clear-groups"):
        become = f"setpriv --reuid={uid} --regid={uid} {groups}"
        return self.run(f"{become} sh -ec {shlex.quote(script)}")

    def copy_out(self, path):
        """Copy a result out for the host's opctl, which has none of the programs."""
        copy = Path(tempfile.mkdtemp(dir=self._share), Path(path).name)
        self.run(f"cp -r {path} {copy}")
        return copy

    def symbols(self, image):
        self.run("opctl dump --timeout 200")
        return Opctl(self.copy_out("/var/lib/opctl")).stored("symbol", image=image)

    def status(self):
        return json.loads(self.run("opctl status --json --timeout 200"))

    @contextlib.contextmanager
    def server_away(self):
        self.run("systemctl stop nfs-server")
        try:
            yield
        finally:
            self.run("systemctl start nfs-server; stat -f /home /project")


@pytest.fixture(scope="module")
def node(booted_with_systemd, package, kernel, share):
    deb, modules = package("deb"), []
    for name, content in kernel.drivers(DRIVERS).items():
        modules.append(share / f"{name}.ko")
        modules[-1].write_bytes(content)
    with booted_with_systemd("nfs-kernel-server") as guest:
        for module in modules:
            guest.run(f"[ -d /sys/module/{module.stem} ] || /run/busybox insmod {module}")
        guest.run(f"dpkg -i {deb}")
        guest.run(SET_UP)
        guest.run("systemctl start opctld")
        yield Node(guest, share)


def test_programs_in_a_private_home_have_their_names(node, share):
    loader = compile_c(share / "nfs-loader", "loader.c", "-ldl")
    plugin = compile_plugin(share / "nfs-plugin", "in_plugin")
    node.run(f"install -oalice {node.build('at_home')} {loader} {plugin} /srv/home/alice")
    node.run("! ls /home/alice")

    node.as_user(ALICE, "cd ~alice; ./nfs-at_home 1; ./nfs-loader ./nfs-plugin 1; rm nfs-*")

    assert named_share(node.symbols("/home/alice/nfs-at_home")) >= 0.99
    assert named_share(node.symbols("/home/alice/nfs-plugin")) >= 0.99


def test_short_programs_keep_the_names_of_their_own_build(node):
    node.run(f"install {node.build('first')} {node.build('second')} /local")
    script = "cp /local/nfs-$build app; for _ in $(seq 20); do ./app 0.05; done"

    node.as_user(ALICE, f"cd ~alice; for build in first second; do {script}; done; rm app")

    symbols = node.symbols("/home/alice/app")
    assert named_share(symbols) >= 0.9
    assert_share(symbols["first"], symbols["first"] + symbols["second"], 0.5, at_least=200)


def test_program_of_a_group_that_no_name_service_lists_has_its_names(node):
    owner = f"-o{PROJECT} -g{PROJECT}"
    node.run(f"install -m750 {owner} {node.build('of_group')} /srv/project/bin/app")

    node.as_user(BOB, "exec /project/bin/app 1", f"--groups={PROJECT}")

    assert named_share(node.symbols("/project/bin/app")) >= 0.99


def test_job_is_handed_over_into_a_private_home(node):
    node.run(f"install -oalice {node.build('in_job')} /srv/home/alice/job")
    become = f"setpriv --reuid={ALICE} --regid={ALICE} --clear-groups"
    node.run("mkdir /sys/fs/cgroup/job_7")
    node.run(f"echo $$ >/sys/fs/cgroup/job_7/cgroup.procs; exec {become} /home/alice/job 1")

    for _ in range(2):  # An epilog may be repeated.
        node.run("opctl handover --timeout 200 --job 7 --user alice")

    folder = "/srv/home/alice/.opctl/jobs/7"
    assert set(node.run(f"stat -c %U:%a {folder}/*").split()) == {"alice:600"}
    copy = node.copy_out(folder)
    rows = opctl.load(archive=list(copy.glob("*.tar.zst"))).rows("symbol")
    assert rows[0]["symbol"] == "in_job"
    assert rows[0]["samples"] == node.symbols("/home/alice/job")["in_job"]
    assert "in_job" in (copy / "summary.txt").read_text()


def test_user_records_into_their_home(node):
    node.run(f"install -oalice {node.build('recorded')} /srv/home/alice/recorded")
    node.run("echo 2 >/proc/sys/kernel/perf_event_paranoid")

    node.as_user(ALICE, "cd ~alice; opctl record --event cpu-clock:u --frequency 499 ./recorded 1")

    store = Opctl(node.copy_out("/srv/home/alice/opctl_data"))
    assert named_share(store.stored("symbol", image="/home/alice/recorded")) >= 0.99


@pytest.mark.parametrize("folder", ["/home/opctl", "/home/anyone/opctl"])
def test_store_where_root_is_squashed_is_refused_with_the_cure(node, folder):
    told = node.run(f"! opctl start --timeout 200 --session-dir {folder} 2>&1")

    assert "no_root_squash" in told
    node.run(f"[ ! -e /srv{folder} ]")


def test_homes_that_are_away_cost_no_other_user_and_get_their_names_later(node):
    node.run(f"install -oalice {node.build('waited')} /srv/home/alice/waiter")
    node.run("truncate -s +9M /srv/home/alice/waiter")  # Too large to be copied as it starts.
    node.run(f"install -obob {node.build('meanwhile')} /local/bobs")
    node.run("mkfifo -m666 /run/steps; systemctl stop opctld")
    unit = "systemd-run --unit=waiter --uid=alice -pStandardOutput=file:/run/said"
    node.run(f"{unit} sh -c 'exec /home/alice/waiter 0.5 wait <>/run/steps'")

    def step(number):
        node.run(f"echo >/run/steps; until [ $(wc -l </run/said) -gt {number} ]; do sleep 1; done")

    step(1)  # From here on it needs nothing more of its file.
    with node.server_away():
        node.run("systemctl start opctld")
        step(2)
        node.as_user(BOB, "/local/bobs 1")
        wait_until(lambda: node.symbols("/local/bobs")["meanwhile"], 200)
        assert named_share(node.symbols("/local/bobs")) >= 0.99
    step(3)

    assert wait_until(lambda: node.symbols("/home/alice/waiter")["waited"], 200)
    node.run("systemctl stop waiter")


def test_store_on_nfs_loses_nothing_while_its_server_is_away(node):
    node.run(f"install {node.build('before')} {node.build('during')} /local")
    node.run("systemctl stop opctld; chmod 750 /srv/store; chgrp opctl /srv/store")
    node.run("mount -t nfs -o vers=4.2,timeo=10 127.0.0.1:/store /var/lib/opctl")
    node.run("systemctl start opctld")
    node.as_user(BOB, "/local/nfs-before 1")
    assert named_share(node.symbols("/local/nfs-before")) >= 0.99
    pid = node.status()["pid"]

    with node.server_away():
        node.run("! opctl dump --timeout 5")
        node.as_user(BOB, "/local/nfs-during 1")
        node.run("rm /local/nfs-during")
        assert node.status()["state"] == "running"

    assert named_share(node.symbols("/local/nfs-during")) >= 0.99
    status = node.status()
    assert_balanced(status["samples"])
    assert (status["pid"], status["samples"]["dropped"], status["samples"]["lost"]) == (pid, 0, 0)
    node.run("opctl save --timeout 200 kept; opctl reset --timeout 200; opctl verify")
    node.run("systemctl restart opctld; systemctl stop opctld")
    assert node.run("find /srv/store -name '.nfs*'") == ""
