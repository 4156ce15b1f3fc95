"""Two nodes that use one folder, on a file system whose locks are local to each."""

import os
import shutil
import subprocess

import pytest

from tests.support.checks import assert_refused, wait_until
from tests.support.command import OPCTL, Opctl
from tests.support.programs import run, waiting

pytestmark = pytest.mark.needs_perf


class Node(Opctl):
    """A node: a host name, and a FUSE mount of the folder that passes on no lock."""

    def __init__(self, name, mount, own_images):
        super().__init__(mount / "data", own_images)
        self.enter = ["unshare", "-u", "sh", "-c", f'hostname {name} && exec "$@"', "sh"]

    def attempt(self, command, *arguments, prefix=(), **options):
        return super().attempt(command, *arguments, prefix=[*self.enter, *prefix], **options)

    def recording(self, *command, prefix=()):
        line = OPCTL, "record", "--session-dir", self.session_dir, "--", *command
        return waiting(*self.enter, *prefix, *line)


@pytest.fixture
def login(scratch):
    (scratch / "shared").mkdir(0o700)
    return Opctl(scratch / "shared/data")


@pytest.fixture
def nodes(scratch, login):
    if not (shutil.which("bindfs") and os.path.exists("/dev/fuse")):
        pytest.skip("needs bindfs and /dev/fuse")
    made, servers = [], []
    for name in ("alpha", "beta"):
        (mount := scratch / name).mkdir()
        servers.append(subprocess.Popen(["bindfs", "-f", scratch / "shared", mount]))
        wait_until(mount.is_mount)
        made.append(Node(name, mount, f"{scratch}/{name}-*"))
    yield made
    for node, server in zip(made, servers, strict=True):
        node.clean_up()
        run("umount", "--lazy", node.session_dir.parent)
        server.terminate()
        server.wait()


@pytest.fixture
def programs(scratch, spin):
    return [str(shutil.copy(spin, scratch / f"{name}-app")) for name in ("alpha", "beta")]


def assert_each_has_its_own(login, programs, **selection):
    stored = login.stored("host,app,symbol", **selection)
    assert {key[:2] for key in stored} == {("alpha", programs[0]), ("beta", programs[1])}
    assert min(stored["alpha", programs[0], "hot"], stored["beta", programs[1], "hot"]) > 75


@pytest.mark.parametrize("as_ranks", [False, True])
def test_recordings_keep_their_own_samples_and_host_names(login, nodes, programs, as_ranks):
    alpha, beta = nodes
    first, second = (["env", f"PMI_RANK={n}", "PMI_SIZE=2"] * as_ranks for n in (0, 1))
    with alpha.recording(programs[0], 0.1, "wait", prefix=first) as job:
        beta("record", "--", programs[1], 0.1, prefix=second)
        job.finish()
    assert_each_has_its_own(login, programs)

    beta("record", "--", programs[1], 0.05)

    assert set(login.stored("host")) == {"beta"}
    assert_each_has_its_own(login, programs, session="previous")


def test_a_node_that_appends_keeps_the_others_host_name(login, nodes, programs):
    for node, program in zip(nodes, programs, strict=True):
        node("record", "--append", "--slice", "1h", "--", program, 0.1)

    assert_each_has_its_own(login, programs)


def test_a_live_recording_is_safe_from_the_other_nodes_changes(login, nodes, programs):
    alpha, beta = nodes
    beta("record", "--", programs[1], 0.05)
    with alpha.recording(programs[0], 0.1, "wait") as job:
        job.step()
        for words in (["reset"], ["save", "mine"]):
            assert_refused(beta.attempt(*words), 1, "a recording on alpha")
        beta("remove", "previous")
        assert beta.json("report")["warnings"] == []
        job.finish()
    os.unlink(programs[0])

    assert login.stored("host,symbol")["alpha", "hot"] > 150
    login("reset")
    assert not list((login.session_dir / "images").iterdir())


def test_a_recording_follows_its_session_when_a_launch_sets_it_aside(login, nodes, programs):
    alpha, beta = nodes
    with alpha.recording(programs[0], 0.1, "wait") as job:
        beta("record", "--", programs[1], 0.1, prefix=["env", "PMI_RANK=0", "PMI_SIZE=2"])
        job.finish()

    assert set(login.stored("host,app")) == {("beta", programs[1])}
    assert login.stored("host,symbol", session="previous")["alpha", "hot"] > 75


def test_daemons_keep_their_own_samples_and_reset_only_those(login, nodes, programs):
    for node, program in zip(nodes, programs, strict=True):
        node.start()
        run(program, 0.1)
        node("dump")
    assert_each_has_its_own(login, programs)
    assert_refused(login.attempt("reset"), 1, "a daemon on alpha")

    for node, left in zip(nodes, ({"beta"}, set()), strict=True):
        node("reset")
        assert set(login.stored("host")) == left


def test_daemons_that_alternate_within_a_slice_keep_their_host_names(login, nodes, programs):
    for node, program in zip(nodes, programs, strict=True):
        node.start("--slice", "1h")
        run(program, 0.1)
        node("shutdown")

    assert_each_has_its_own(login, programs)


def test_a_login_node_saves_and_removes_the_finished_work_of_both(login, nodes, programs):
    for node, program in zip(nodes, programs, strict=True):
        node.start()
        run(program, 0.1)
    for node in nodes:
        node("shutdown")

    login("save", "done")
    assert_each_has_its_own(login, programs, session="done")
    login("remove", "done")
    assert not list(login.session_dir.glob("**/samples/*"))


def test_reset_passes_over_the_host_that_is_still_sampling(login, nodes, programs):
    for node, program in zip(nodes, programs, strict=True):
        node.start()
        run(program, 0.1)
        node("dump")
    nodes[0]("shutdown")

    result = nodes[0].attempt("reset")

    assert (result.returncode, "a daemon on beta" in result.stderr) == (0, True)
    assert set(login.stored("host")) == {"beta"}


def test_a_renamed_host_goes_on_in_the_same_directory_after_a_crash(scratch, public, spin):
    old, new = (Node(name, scratch, f"{public}/*") for name in ("old", "new"))
    try:
        old.start()
        old.kill()
        new.start()
        assert new.json("status")["session_dir"] == str(new.session_dir)
    finally:
        new.clean_up()
