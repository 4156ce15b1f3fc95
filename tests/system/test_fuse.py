"""Programs on a FUSE mount of their user's, which the kernel closes to everyone else, even root."""

import json
import os
import shutil
from pathlib import Path

import psutil
import pytest

from tests.faults.mounts import confined
from tests.support.checks import wait_until
from tests.support.command import ALICE, BOB, FREQUENCY, OPCTL, Opctl, unprivileged
from tests.support.fuse import become, named_share, rootless, serving, shell, with_fuse_device
from tests.support.programs import compile_c, inside, run, waiting
from tests.support.pythons import SYSTEM_PYTHON, folded
from tests.support.users import User

pytestmark = pytest.mark.needs_perf

SCRIPT = """\
import sys, time
def work():
    end = time.process_time() + 0.3
    while time.process_time() < end:
        for number in range(20000): number *= number
while print("ready", flush=True) or sys.stdin.readline():
    work()
"""


@pytest.fixture
def backing(scratch, spin):
    (folder := scratch / "backing").mkdir()
    os.chown(folder, ALICE, ALICE)
    shutil.copy(spin, folder / "app")
    return folder


@pytest.fixture
def mount(scratch):
    (folder := scratch / "mount").mkdir()
    return folder


@pytest.fixture
def contained(scratch, backing, mount):
    return *rootless(scratch, ALICE), *serving(backing, mount)


@pytest.mark.parametrize("options", [(), ("--no-allow-other",)], ids=["allow_other", "own"])
def test_program_and_library_have_names_and_stacks(cli, scratch, backing, mount, cgroup, options):
    library = compile_c(backing / "librelay.so", "callers.c", "-DLIBRARY", "-shared", "-fPIC")
    compile_c(backing / "callers", "callers.c", f"-L{backing}", "-lrelay", f"-Wl,-rpath,{mount}")
    with library.open("ab") as file:
        file.write(bytes(40 << 20))  # Too large to be kept as a copy.
    cli.start("--callgraph", "dwarf", "--cgroup", cgroup, "--frequency", 1000)

    prefix = *rootless(scratch, ALICE), *serving(backing, mount, *options)
    script = f"echo ready; read _; {mount}/callers 1; echo ready; read _"
    with waiting(*inside(cgroup, *prefix, *shell(script))) as job:
        job.step()
        cli.client.dump()
        job.finish()

    stacks = folded(cli, "--image", mount / "callers")
    whole = sum(n for stack, n in stacks.items() if stack.startswith("_start;"))
    assert whole >= 0.95 * stacks.total() > 500
    assert sum(n for stack, n in stacks.items() if stack.endswith("main;relay;burn")) > 100


def test_mount_that_ends_with_its_short_programs_leaves_their_names(cli, mount, contained):
    cli.start()

    run(*contained, *shell(f"{mount}/app 0.2; for _ in $(seq 100); do {mount}/app 0.004; done"))

    assert named_share(cli.dumped("symbol", image=mount / "app")) >= 0.95


def test_mount_by_fusermount_needs_no_namespace(public, scratch, backing, mount):
    """As an AppImage and sshfs make it."""
    os.chown(mount, ALICE, ALICE)
    with confined(scratch / "session", f"{public}/*") as node:
        node.mount_tmpfs(scratch / "devices")
        run(*node.enter, "mknod", "-m666", scratch / "devices/fuse", "c", 10, 229)
        node.mount("--bind", scratch / "devices/fuse", "/dev/fuse")
        (scratch / "passwd").write_text(f"alice:x:{ALICE}:{ALICE}::/:\n")
        node.mount("--bind", scratch / "passwd", "/etc/passwd")
        node.start()

        prefix = *node.enter, *become(ALICE), *serving(backing, mount, "--no-allow-other")
        run(*prefix, mount / "app", 0.6)

        assert named_share(node.dumped("symbol", image=mount / "app")) >= 0.99


def test_ordinary_users_recording_has_the_names(scratch, backing, mount):
    alice = User(ALICE, scratch)
    command = "unshare", "--map-root-user", "--mount", *serving(backing, mount), mount / "app", 0.6

    record = OPCTL, "record", "--event", "cpu-clock:u", "--callgraph", "dwarf", "--"
    run(*with_fuse_device(scratch), *unprivileged(ALICE), *record, *command, cwd=alice.home)

    stacks = folded(Opctl(alice.home / "opctl_data"), "--image", mount / "app")
    assert sum(n for stack, n in stacks.items() if "main;" in stack) >= 0.95 * stacks.total() > 0
    assert any(stack.endswith(";hot") for stack in stacks)


def test_python_and_its_source_are_read(cli, backing, mount, contained, cgroup):
    shutil.copy(SYSTEM_PYTHON, backing / "python3")
    (backing / "job.py").write_text(SCRIPT)
    cli.start("--callgraph", "dwarf", "--cgroup", cgroup, "--frequency", 1000)

    with waiting(*inside(cgroup, *contained, mount / "python3", mount / "job.py")) as job:
        wait_until(lambda: job.step() or cli.dumped("symbol")["work"] > 100)
        job.process.communicate()

    shutil.copy(backing / "job.py", mount)  # It is shown only if it has the digest of what ran.
    (function,) = json.loads(cli("annotate", "--json", "work"))["functions"]
    hottest = max(function["source"][0]["lines"], key=lambda row: row["samples"])
    assert "number *= number" in hottest["text"]


@pytest.mark.parametrize("when", ["early", "late"])
def test_perf_map_is_read(cli, scratch, backing, mount, contained, when):
    jit = compile_c(scratch / "jit", "jit.c")
    # The program is opened first, since it may be under /tmp itself.
    script = f"exec 3<{jit}; mount --bind {mount} /tmp; /proc/self/fd/3 1 {when} && echo ready; cat"
    if when == "late":
        script = script.replace("/proc/self/fd/3", "{ read _; echo; read _; } | /proc/self/fd/3")
    cli.start()

    with waiting(*contained, *shell(script)) as job:
        job.step()
        cli.client.dump()
        if when == "late":
            job.step()
            cli.client.dump()
        job.process.communicate()

    assert list(backing.glob("perf-*.map"))
    assert cli.stored("symbol")["jitted 0"] > 0.2 * FREQUENCY


def test_proxy_has_the_users_rights_and_no_more(cli, mount, contained):
    daemon = cli.start()
    with waiting(*contained, mount / "app", 0.1, "wait") as job:
        job.step()
        cli.client.dump()
        proxies = [one for one in daemon.children(True) if one.uids().real == ALICE]
        facts = [
            (one.uids(), one.gids(), one.num_fds(), Path(f"/proc/{one.pid}/status"))
            for one in proxies
        ]
        assert facts
        for uids, gids, descriptors, status in facts:
            assert {*uids, *gids} == {ALICE}
            assert descriptors <= 4
            assert "CapPrm:\t0000000000000000" in status.read_text()
            assert status.stat().st_uid == 0  # Its user cannot trace it.
        job.process.communicate()

    cli("shutdown")
    assert psutil.wait_procs(proxies, 60)[1] == []


@pytest.mark.parametrize("second", [ALICE, BOB], ids=["same user", "another user"])
def test_files_with_one_status_keep_their_own_names(cli, scratch, backing, mount, second):
    """The next mount gets the same device number, and its server claims the same of its file."""
    builds = [compile_c(scratch / f"v{n}", "spin.c", f"-DHOT=hot_v{n}") for n in (1, 2)]
    cli.start()

    for uid, build in zip((ALICE, second), builds, strict=True):
        shutil.copyfile(build, backing / "app")
        prefix = *rootless(scratch, uid), *serving(backing, mount, "-u", "0", frozen=1)
        with waiting(*prefix, mount / "app", 0.2, "wait") as job:
            # For a second it is only known by its content.
            for _ in range(6):
                job.step()
            cli.client.dump()
            job.process.communicate()
        symbols = cli.stored("symbol", image=mount / "app")

    assert min(symbols["hot_v1"], symbols["hot_v2"]) > 0.6 * FREQUENCY


@pytest.mark.parametrize("under_overlay", [False, True], ids=["direct", "under an overlay"])
def test_server_that_hangs_costs_another_user_nothing(cli, scratch, backing, mount, under_overlay):
    """It stops in the middle of a read, so that even closing the file hangs."""
    for name in ("empty", "merged"):
        (scratch / name).mkdir()
    with (backing / "app").open("ab") as file:
        file.write(bytes(9 << 20))
    bobs = compile_c(scratch / "bobs", "spin.c", "-DHOT=hot_bob")
    os.chown(bobs, BOB, BOB)
    script = f"{mount}/app 0.1 wait"
    if under_overlay:
        overlay = f"mount -t overlay -o lowerdir={mount}:{scratch}/empty overlay {scratch}/merged"
        script = f"{overlay} && {scratch}/merged/app 0.1 wait"
    options = "-o", "kernel_cache", "--multithreaded", "--enable-lock-forwarding"
    prefix = *rootless(scratch, ALICE), *serving(backing, mount, *options, hang=scratch / "hang")

    with waiting(*prefix, *shell(script)) as job:
        job.step()  # From here on it needs nothing more of its file.
        (server,) = (one for one in psutil.Process(job.pid).children() if one.name() == "bindfs")
        (scratch / "hang").touch()
        try:
            daemon = cli.start()
            wait_until(lambda: job.step() or server.status() == psutil.STATUS_STOPPED)
            run(*become(BOB), bobs, 0.3)

            cli("dump", "--timeout", 30)

            bobs.unlink()
            assert named_share(cli.stored("symbol", user=BOB, image=bobs)) >= 0.99
            assert cli.stored("symbol", user=ALICE)["hot"] == 0

            # Under an overlay, one of the daemon's own threads waits for the server, past its exit.
            cli("shutdown", "--timeout", 30)
            assert cli.start().pid != daemon.pid
        finally:
            server.kill()
            job.process.communicate()
