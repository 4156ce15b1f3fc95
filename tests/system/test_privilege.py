"""What root will not do, and what other users cannot."""

import contextlib
import os
import shutil
import socket
import stat
from pathlib import Path

import pytest

import opctl
from opcore import locations
from opcore.locations import socket_name
from opctld import startup
from opctld.server.limits import MAX_CONNECTIONS_A_USER
from tests.support.checks import assert_refused, wait_until
from tests.support.command import ALICE, BOB, as_user
from tests.support.programs import run, waiting

pytestmark = pytest.mark.needs_perf
ADMINS = 61900


def spin_as(uid, *command):
    with waiting(*command, 0.3, "wait", user=uid, group=uid, extra_groups=[]) as process:
        process.step()


@pytest.fixture
def with_admin_group(scratch):
    """A prefix under which the group opctl exists, without adding it to the machine."""
    groups = scratch / "group"
    groups.write_text(f"root:x:0:\nopctl:x:{ADMINS}:\n")
    return ["unshare", "-m", "sh", "-c", f'mount --bind {groups} /etc/group && exec "$@"', "sh"]


@pytest.mark.parametrize("command", ["start", "stop", "reset", "shutdown", "save"])
def test_ordinary_user_cannot_control_the_daemon(cli, command):
    cli.start()
    method = getattr(opctl.Client(cli.session_dir), command)

    outcome = as_user(ALICE, lambda: method(*["name"] * (command == "save")))

    assert isinstance(outcome, opctl.AccessDenied)
    assert cli.json("status")["state"] == "running"


def test_ordinary_user_sees_no_filter_and_dumps_only_their_own(cli, public, spin):
    cli.start("--flush-interval", "1h")
    spin_as(ALICE, spin)
    spin_as(BOB, spin)
    client = opctl.Client(cli.session_dir)

    status, written = as_user(ALICE, lambda: (client.status(), client.dump()))

    assert status["state"] == "running"
    assert f"{public}/*" not in repr(status)
    assert cli.stored("user") == {str(ALICE): written}
    assert written > 0
    assert not as_user(ALICE, lambda: os.access(cli.session_dir, os.R_OK))


def test_empty_dumps_of_an_ordinary_user_write_nothing(cli):
    cli.start("--flush-interval", "1h")
    journal = cli.session_dir / "samples/current/journal"
    before = journal.read_bytes()

    assert as_user(ALICE, opctl.Client(cli.session_dir).dump) == 0
    assert journal.read_bytes() == before


def test_group_opctl_reads_everything_and_controls_the_daemon(cli, spin, with_admin_group):
    cli.start(prefix=with_admin_group)
    spin_as(BOB, spin)
    client = opctl.Client(cli.session_dir)
    opctl.load(cli.session_dir)  # Imports it, for the child.

    symbols = as_user(ALICE, lambda: client.stop() or cli.stored("symbol"), groups=[ADMINS])

    assert symbols["hot"] > 0
    assert cli.json("status")["state"] == "stopped"
    for path in (cli.session_dir, *cli.session_dir.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o027 == 0


def test_one_users_connections_are_limited(cli):
    cli.start()

    def connect_too_often():
        clients = [opctl.Client(cli.session_dir) for _ in range(MAX_CONNECTIONS_A_USER + 1)]
        return [client.status() for client in clients]

    assert "too many connections" in as_user(ALICE, connect_too_often).message


def test_client_refuses_a_socket_that_a_stranger_serves(cli):
    cli.start()
    path = cli.client.status()["socket"]
    cli("shutdown")
    assert Path(path).name == socket_name(str(cli.session_dir))
    with socket.socket(socket.AF_UNIX) as impostor:
        impostor.bind(path)
        try:
            as_user(ALICE, impostor.listen)
            assert_refused(cli.attempt("status"), 1, f"served by uid {ALICE}")
        finally:
            os.unlink(path)


def test_inspector_has_no_privileges(cli, spin):
    daemon = cli.start()
    run(spin, 0.1)
    cli("dump")

    (inspector,) = wait_until(daemon.children)

    status = Path(f"/proc/{inspector.pid}/status").read_text()
    assert 0 not in (*inspector.uids(), *inspector.gids())
    assert "CapEff:\t0000000000000000" in status
    assert "NoNewPrivs:\t1" in status
    assert len(os.listdir(f"/proc/{inspector.pid}/fd")) == 3


def test_inspector_that_dies_is_replaced(cli, spin, faults):
    daemon = cli.start()
    run(faults)
    cli("dump")
    for inspector in daemon.children():
        inspector.kill()
    run(spin)

    assert cli.dumped("symbol")["hot"] > 0


def test_file_that_root_may_not_read_is_opened_as_its_user(cli, scratch, spin):
    home = scratch / "home"
    home.mkdir(0o700)
    app = shutil.copy(spin, home / "app")
    os.chmod(app, 0o700)
    for path in (home, app):
        os.chown(path, ALICE, ALICE)
    cli.start(prefix=["setpriv", "--bounding-set=-dac_override,-dac_read_search"])
    spin_as(ALICE, app)
    cli("dump")
    os.unlink(app)

    assert cli.stored("symbol")["hot"] > 0


def test_shell_metacharacters_are_plain_data(cli, scratch):
    nasty = f"; touch {scratch}/ran $(touch {scratch}/ran)\n`touch {scratch}/ran`"
    cli.session_dir = scratch / "dir;$(touch ran)\n"
    cli.client = opctl.Client(cli.session_dir)
    cli.start("--image", f"/x{nasty}", cwd=scratch)
    for arguments in (
        ["start", "--event", f"cs{nasty}"],
        ["start", "--cgroup", nasty],
        ["save", nasty],
    ):
        assert cli.attempt(*arguments).returncode == 2
    cli.kill()
    cli("start")

    assert cli.json("status")["settings"]["image"] == [f"/x{nasty}"]
    assert not (scratch / "ran").exists()
    assert not os.path.exists("/ran")


@pytest.mark.parametrize(
    "name", ["lock", "opctld.log", "samples", "samples/current", "samples/current/journal"]
)
def test_symlink_in_the_store_is_refused(cli, scratch, spin, name):
    canary = scratch / "canary"
    canary.mkdir()
    (canary / "file").write_text("untouched")
    link = cli.session_dir / name
    link.parent.mkdir(0o700, parents=True)
    link.symlink_to(canary if name in ("samples", "samples/current") else canary / "file")

    assert_refused(cli.attempt("start", "--image", spin), 1, name, "symlink")
    assert {path.name: path.read_text() for path in canary.iterdir()} == {"file": "untouched"}


def test_symlink_in_place_of_a_sample_file_is_not_written_through(cli, scratch, spin):
    cli.start()
    run(spin, 0.1)
    cli("dump")
    canary = scratch / "canary"
    canary.write_text("untouched")
    (path,) = cli.session_dir.glob("samples/current/0/spin-*")
    path.unlink()
    path.symlink_to(canary)
    run(spin, 0.1)

    assert_refused(cli.attempt("dump"), 1, "symlink")
    cli("reset")
    assert canary.read_text() == "untouched"


@pytest.mark.parametrize("fault", ["belongs to uid", "other users can write", "another user owns"])
def test_directory_that_others_control_is_refused(cli, scratch, spin, fault):
    target = scratch / "target"
    target.mkdir()
    cli.session_dir.symlink_to(target)
    if fault == "other users can write":
        target.chmod(0o1777)
    else:
        os.lchown(target if fault == "belongs to uid" else cli.session_dir, ALICE, ALICE)

    assert_refused(cli.attempt("start", "--image", spin), 1, fault)
    assert list(target.iterdir()) == []


def test_daemon_runs_nothing_from_the_callers_paths(cli, scratch, spin, monkeypatch):
    traps, marker = scratch / "traps", scratch / "ran"
    traps.mkdir()
    for program in ("python", "python3", "opctld", "sh", "perf", "nm", "objdump", "readelf"):
        (traps / program).write_text(f"#!/bin/sh\n: > {marker}\n")
        (traps / program).chmod(0o755)
    for module in ("sitecustomize", "opctld", "opcore", "msgpack", "psutil", "elftools", "socket"):
        (traps / f"{module}.py").write_text(f"open({str(marker)!r}, 'w')\n")
    monkeypatch.setenv("PATH", str(traps))
    monkeypatch.setenv("PYTHONPATH", str(traps))

    with contextlib.chdir(traps):
        cli.client.start(image=spin, frequency=1000)
    run(spin)

    assert cli.dumped("symbol")["hot"] > 0
    assert not marker.exists()


def test_ordinary_user_who_starts_the_default_daemon_hears_of_sudo_and_record(scratch, monkeypatch):
    monkeypatch.setattr(locations, "DEFAULT_SESSION_DIR", str(scratch / "closed" / "opctl"))
    (scratch / "closed").mkdir(0o755)

    outcome = as_user(
        ALICE, lambda: startup.own_store(locations.DEFAULT_SESSION_DIR, None).__enter__()
    )

    assert "sudo" in outcome.hint
    assert "opctl record" in outcome.hint
