"""A name service that hangs or knows nobody costs no samples, names or rights."""

import os
import shutil
import subprocess

import pytest

import opctl
from tests.support.checks import wait_until
from tests.support.command import ALICE, as_user, has_ended
from tests.support.fuse import become, named_share, shell
from tests.support.programs import compile_c, run, waiting

pytestmark = pytest.mark.needs_perf
PROJECT, ADMINS = 61800, 61900
# Without these, root is refused a user's files as it is by an NFS server.
SQUASHED = "setpriv", "--bounding-set=-dac_override,-dac_read_search"


@pytest.fixture(params=["hangs", "knows nobody"])
def name_service(request, scratch):
    """A prefix under which that is the only source of users, groups and hosts."""
    flags = ["-DEMPTY"] if request.param == "knows nobody" else []
    compile_c(scratch / "lib/libnss_down.so.2", "nss_down.c", "-shared", "-fPIC", *flags)
    run("/sbin/ldconfig", "-X", "-i", "-C", scratch / "ld.so.cache", scratch / "lib")
    (scratch / "nsswitch.conf").write_text("passwd: down\ngroup: down\nhosts: down\n")
    (scratch / "group").write_text("root:x:0:\n")
    names = "ld.so.cache", "nsswitch.conf", "group"
    script = "".join(f"mount --bind {scratch}/{name} /etc/{name} && " for name in names)
    prefix = "unshare", "--mount", *shell(script + 'exec "$@"')
    lookup = subprocess.run([*prefix, "timeout", "0.2", "getent", "passwd", "root"])
    assert lookup.returncode != 0
    return prefix


@pytest.fixture
def project_program(scratch, spin):
    """A program that only the members of a group may reach."""
    (folder := scratch / "project").mkdir()
    program = shutil.copy(spin, folder / "app")
    for path in (folder, program):
        os.chown(path, PROJECT, PROJECT)
        os.chmod(path, 0o750)
    return program


def test_program_that_only_a_group_may_read_has_its_names(cli, name_service, project_program):
    cli.start(prefix=[*name_service, *SQUASHED], timeout=60)

    run(*become(ALICE, PROJECT), project_program, 0.3)
    cli("dump", prefix=name_service, timeout=60)
    project_program.unlink()

    assert named_share(cli.stored("symbol", image=project_program)) >= 0.99


def test_groups_of_a_process_that_has_ended_are_those_of_its_shell(
    cli, project_program, unused_uid
):
    daemon = cli.start(prefix=SQUASHED)
    script = f"echo ready; read _; {project_program} 0.1; echo ready; read _"
    with waiting(*become(unused_uid, PROJECT), *shell(script)) as job:
        cli.client.dump()
        daemon.suspend()
        job.step()
        daemon.resume()
        cli.client.dump()
    project_program.unlink()

    assert named_share(cli.stored("symbol", image=project_program)) >= 0.99


def test_admin_in_a_thousand_groups_keeps_their_rights(cli, scratch, name_service):
    (scratch / "group").write_text(f"opctl:x:{ADMINS}:\n")
    cli.start(prefix=name_service, timeout=60)
    client, others = opctl.Client(cli.session_dir), list(range(50000, 51000))

    assert isinstance(as_user(ALICE, client.stop, others), opctl.OpctlError)
    as_user(ALICE, client.stop, [*others, ADMINS])

    assert cli.client.status()["state"] == "stopped"


@pytest.mark.parametrize("name_service", ["hangs"], indirect=True)
def test_admins_stay_those_of_the_store_while_their_group_cannot_be_looked_up(
    cli, scratch, name_service
):
    (scratch / "group").write_text(f"opctl:x:{ADMINS}:\n")
    cli.start(prefix=name_service, timeout=60)
    cli("shutdown")
    (scratch / "group").write_text("root:x:0:\n")
    daemon = cli.start(prefix=name_service, timeout=60)

    as_user(ALICE, opctl.Client(cli.session_dir).stop, [ADMINS])

    assert cli.client.status()["state"] == "stopped"
    daemon.terminate()
    wait_until(lambda: has_ended(daemon))
