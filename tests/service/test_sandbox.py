"""The unit's sandbox must hide nothing that a profile needs."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.service.container import ADMIN_GID
from tests.support.checks import wait_until
from tests.support.command import ALICE, BOB, OPCTL, unprivileged
from tests.support.fuse import serving
from tests.support.programs import waiting

pytestmark = pytest.mark.needs_perf

AS_ALICE = ("setpriv", f"--reuid={ALICE}", f"--regid={ALICE}", "--clear-groups")


def hot_images(node):
    """Return the images with samples in `hot`, which only kept symbols can name by now."""
    rows = json.loads(node(OPCTL, "report", "--json", "-l"))["rows"]
    return {row["image"] for row in rows if row["symbol"] == "hot"}


@pytest.mark.parametrize("folder", ["/home/alice", "/tmp", "/dev/shm", "/mnt"])
def test_private_program_is_named_and_charged_to_its_owner(node, folder):
    node("mkdir", "/mnt")
    node("systemctl", "start", "opctld")
    node("mount", "-t", "tmpfs", "later", "/mnt")
    node("install", "-d", "-m700", "-oalice", f"{folder}/private")
    program = f"{folder}/private/spin"
    node("install", "-m700", "-oalice", "/opt/spin", program)
    node(*AS_ALICE, program, 0.5)
    node(OPCTL, "dump")
    node("rm", program)

    assert hot_images(node) == {program}
    assert node.stored("user")["alice"] > 0


def test_deleted_program_in_a_container_is_named(node):
    node("systemctl", "start", "opctld")
    node("mkdir", "/mnt")
    script = (
        "mount -t tmpfs box /mnt && cp /opt/spin /mnt/spin-boxed && "
        "exec chroot /mnt /spin-boxed 0.3 wait"
    )
    with waiting(*node.line("unshare", "--mount", "--pid", "--fork", "sh", "-c", script)) as boxed:
        pid = node("pidof", "spin-boxed").strip()
        node("rm", f"/proc/{pid}/root/spin-boxed")
        boxed.step()
        node(OPCTL, "dump")
        boxed.process.communicate()

    assert hot_images(node) == {"/spin-boxed"}


def test_program_on_a_users_fuse_mount_is_named(node):
    node("systemctl", "start", "opctld")
    node("mkdir", "/mnt")
    node("mknod", "-m666", "/dev/fuse", "c", 10, 229)
    in_container = *AS_ALICE, "unshare", "--map-root-user", "--mount"

    node(*in_container, *serving(Path("/opt"), Path("/mnt")), "/mnt/spin", 1)
    node(OPCTL, "dump")

    assert hot_images(node) == {"/mnt/spin"}


def test_admins_are_known_where_the_sandbox_hides_their_group(node):
    """As with NIS, which systemd can reach and the daemon cannot."""
    node.path("/etc/group-without").write_text("root:x:0:\n")
    node.override("BindReadOnlyPaths=/etc/group-without:/etc/group")
    node("systemctl", "start", "opctld")

    node("setpriv", f"--reuid={BOB}", f"--regid={BOB}", f"--groups={ADMIN_GID}", OPCTL, "stop")

    assert node.status()["state"] == "stopped"


def test_it_does_without_cap_sys_admin_on_a_recent_kernel(node):
    probe = "from opcollect.perf import probes; print(probes.may_sample_whole_cpus())"
    if node("setpriv", "--bounding-set=-sys_admin", sys.executable, "-c", probe) != "True\n":
        pytest.skip("this kernel lets nobody sample whole CPUs without CAP_SYS_ADMIN")
    node.override("CapabilityBoundingSet=~CAP_SYS_ADMIN")
    node("systemctl", "start", "opctld")
    node(*AS_ALICE, "/opt/spin")
    node(OPCTL, "dump")
    node("rm", "/opt/spin")

    assert "cap_sys_admin" not in node.show("CapabilityBoundingSet")
    assert hot_images(node) == {"/opt/spin"}


def test_kernel_functions_are_named(node):
    symbols = [line.split() for line in Path("/proc/kallsyms").read_text().splitlines()]
    if not any(int(address, 16) for address, *_ in symbols):
        pytest.skip("this kernel hides its addresses even from root")
    shutil.copy(shutil.which("dd"), node.path("/opt/spin-dd"))
    node("systemctl", "start", "opctld")
    node("/opt/spin-dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=100")
    node(OPCTL, "dump")

    # As one who cannot read kallsyms, so that the names are those that the daemon kept.
    report = node(*unprivileged(ALICE), OPCTL, "report", "--json", "-l")
    rows = [row for row in json.loads(report)["rows"] if row["image"] == "[kernel]"]
    assert rows[0]["symbol"] in {symbol[2] for symbol in symbols}


def test_it_writes_only_its_own_folders_and_has_few_capabilities(node):
    node("systemctl", "start", "opctld")
    pid = node.show("MainPID")

    def can_write(folder):
        return not node.attempt("nsenter", f"-t{pid}", "-m", "touch", f"{folder}/probe").returncode

    folders = ["/etc", "/opt", "/home/alice", "/tmp", "/dev/shm", "/var/lib", "/var/lib/opctl"]
    assert list(filter(can_write, folders)) == ["/var/lib/opctl"]
    status = dict(
        line.split(":\t")
        for line in node("cat", f"/proc/{pid}/status").splitlines()
        if ":\t" in line
    )
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    chown, dac_override, sys_module, sys_rawio = 0, 1, 16, 17
    for capability in (chown, dac_override, sys_module, sys_rawio):
        assert not int(status["CapBnd"], 16) >> capability & 1


def test_stacks_are_walked_in_the_kernel(node):
    node("systemd-run", "--unit=work", "sh", "-c", "while :; do /opt/spin 2; done")
    node.configure(cgroup=["/system.slice/work.service"], callgraph="dwarf")

    node("systemctl", "start", "opctld")

    assert wait_until(lambda: node.status()["reasons"].get("stacks_without_copy"))


def test_python_frames_are_read_for_the_service_and_lent_to_a_users_recording(node):
    script = "def hot():\n    for number in range(8000000):\n        number *= number\nhot()\n"
    node("install", "-d", "-m700", "-oalice", "/home/alice/private")
    node.path("/home/alice/private/job.py").write_text(script)
    command = "/usr/bin/python3", "/home/alice/private/job.py"
    record = *AS_ALICE, OPCTL, "record", "--session-dir", "/home/alice/private/data", "--", *command
    node.configure(cgroup=["/system.slice/work.service"], callgraph="dwarf", image="all")
    node(
        "systemd-run",
        "--unit=work",
        "--uid=alice",
        "sh",
        "-c",
        'while :; do "$@"; done',
        "sh",
        *command,
    )

    def lines(*options):
        report = json.loads(node(OPCTL, "report", "--json", "--by", "line", *options))
        return [row["line"] for row in report["rows"] if row["percent"] > 20]

    told = node("sh", "-c", '"$@" 2>&1', "sh", *record).splitlines()
    assert len([line for line in told if "Python's functions and lines are not" in line]) == 1
    node("systemctl", "start", "opctld")
    assert "Python" not in node("sh", "-c", '"$@" 2>&1', "sh", *record)

    assert f"{command[1]}:3" in lines("--session-dir", "/home/alice/private/data")
    wait_until(lambda: node(OPCTL, "dump") is not None and f"{command[1]}:3" in lines())
    assert "number *= number" in node(OPCTL, "annotate", "hot")
