"""Two ordinary users on one node: each reads their own profile, and learns nothing of the other."""

import json
import os
import shutil
from types import SimpleNamespace

import pytest

import opctl
from tests.support.checks import assert_refused
from tests.support.command import ALICE, BOB, Opctl
from tests.support.programs import compile_c, waiting
from tests.support.users import User

pytestmark = pytest.mark.needs_perf
NAMES = {ALICE: "albatross", BOB: "barracuda"}


def spin_as(uid, program, seconds=0.3):
    with waiting(program, seconds, "wait", user=uid, group=uid, extra_groups=[]) as process:
        process.step()


@pytest.fixture(scope="module")
def node(public):
    """A daemon that has seen each user's own program, in the sessions `before` and `current`."""
    folder = public / "node"
    folder.mkdir(0o755)
    programs = {
        uid: compile_c(folder / name / name, "spin.c", f"-DHOT={name}_kernel")
        for uid, name in NAMES.items()
    }
    cli = Opctl(folder / "session")
    try:
        cli.start("--image", ",".join(map(str, programs.values())), "--keep", "binaries")
        spin_as(BOB, programs[BOB], 0.1)
        cli.client.save(f"{NAMES[BOB]}-alone")
        for uid, program in programs.items():
            spin_as(uid, program, 0.1)
        cli.client.save("before")
        spin_as(ALICE, programs[ALICE], 0.3)
        spin_as(BOB, programs[BOB], 0.5)
        cli.client.stop()
        users = {uid: User(uid, folder, cli.session_dir) for uid in NAMES}
        yield SimpleNamespace(cli=cli, programs=programs, users=users, alice=users[ALICE])
    finally:
        cli.clean_up()


@pytest.mark.parametrize("uid", NAMES)
def test_report_is_exactly_the_users_own(node, uid):
    user = node.users[uid]
    assert user.run("ls", node.cli.session_dir).returncode != 0

    report = user.json("report", "-l")

    assert report["rows"] == node.cli.json("report", "-l", "--user", uid)["rows"]
    assert report["rows"][0]["symbol"] == f"{NAMES[uid]}_kernel"
    assert report["accounting"] == {
        "stored": report["total"],
        "filtered": 0,
        "dropped": 0,
        "lost": 0,
    }
    assert report["warnings"] == []


def test_python_reads_the_same(node):
    code = "import json, opctl; print(json.dumps(opctl.load().rows('image,symbol')))"

    rows = json.loads(node.alice.python(code))

    assert rows == opctl.load(node.cli.session_dir, user=ALICE).rows("image,symbol")


def test_sessions_are_those_with_a_part_of_the_users_and_count_only_that(node):
    listed = {one["name"]: one["samples"] for one in node.alice.json("sessions")["sessions"]}

    assert listed == {
        name: node.cli.stored("user", session=name)[str(ALICE)] for name in ("before", "current")
    }


def test_archive_holds_the_users_samples_and_their_symbols_alone(node):
    node.alice("archive", "-o", "mine", "--no-binaries")

    archive = node.alice.home / "mine"
    own = opctl.load(node.cli.session_dir, user=ALICE)
    assert opctl.load(archive=archive).rows("user,symbol") == own.rows("user,symbol")
    needed = {series.image.symbols for series in own.series} - {None}
    assert {path.stem for path in (archive / "images").iterdir()} == needed


def test_names_outlive_the_binary(cli, scratch, spin):
    cli.start()
    copy = shutil.copy(spin, scratch / "gone")
    spin_as(ALICE, copy)
    alice = User(ALICE, scratch, cli.session_dir)
    alice("dump")
    os.unlink(copy)

    assert alice.json("report", "-l")["rows"][0]["symbol"] == "hot"


def test_without_a_daemon_the_error_names_the_cure(cli, scratch):
    cli.start()
    cli("shutdown")

    result = User(ALICE, scratch, cli.session_dir).attempt("report")

    assert_refused(result, 1, "no daemon", "opctl start", "group opctl", "--job")
