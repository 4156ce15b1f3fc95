"""Two ordinary users on one node: each reads their own profile, and learns nothing of the other."""

import gzip
import json
import os
import pwd
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pytest
import zstandard

import opctl
from opcore.store import blocks
from tests.support.checks import assert_balanced, assert_refused, wait_until
from tests.support.command import ALICE, BOB, Opctl
from tests.support.programs import compile_c, inside, run, waiting
from tests.support.stores import counts, writing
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
    assert (report["owner"], report["warnings"]) == (uid, [])
    assert f"{report['total']:,} stored, those of {uid} alone" in user("report")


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


def readable(path):
    """Return all that a file holds, decompressing its parts too."""
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        return gzip.decompress(data)
    if path.suffix == ".zst":
        return zstandard.decompress(data)
    if data.startswith(b"OPCTL"):
        return repr([one.content() for one in blocks.scan(data, data[:8], "").blocks]).encode()
    return data


@pytest.mark.parametrize(("uid", "other"), [(ALICE, BOB), (BOB, ALICE)])
def test_no_command_tells_of_the_other_user(node, uid, other):
    user, own = node.users[uid], f"{NAMES[uid]}_kernel"
    telling = [
        ("report", "--by", "user,app,image,symbol,line", "-v", "--session", "before,current"),
        ("annotate", own),
        ("diff", "before", "current"),
        ("export", "--format", "folded", "-o", "-"),
    ]
    others = [
        ("export", "-o", "out/profile.pb.gz"),
        ("archive", "-o", "out/archive"),
        ("verify", "--json"),
        ("counters", "--json"),
        ("status", "--json"),
        ("status", "--prometheus"),
        ("jobs", "--json"),
        ("dump",),
    ]
    user.run("mkdir", "out")

    results = {command: user.attempt(*command) for command in telling + others}

    said = [(result.stdout + result.stderr).encode() for result in results.values()]
    said += [readable(path) for path in (user.home / "out").rglob("*") if path.is_file()]
    assert [result.stderr for result in results.values() if result.returncode] == []
    assert all(own in results[command].stdout for command in telling)
    for text in said:
        assert NAMES[other].encode() not in text
        assert not re.search(rb"(?<![\w.])%d(?![\w.])" % other, text)


def test_asking_for_the_other_user_finds_nothing(node):
    for selection in (("--user", BOB), ("--image", node.programs[BOB])):
        assert node.alice.json("report", *selection)["total"] == 0
    assert node.alice.json("counters", "--image", node.programs[BOB])["rows"] == []
    # Whether or not it exists, the answer is the same.
    there, absent = (
        node.alice.attempt("report", "--session", f"{NAMES[BOB]}-{word}").stderr.replace(word, "")
        for word in ("alone", "never")
    )
    assert there == absent != ""


def test_nothing_that_a_user_sees_moves_when_the_other_runs(cli, scratch, spin):
    cli.start()
    spin_as(ALICE, spin, 0.1)
    cli.client.dump()
    alice = User(ALICE, scratch, cli.session_dir)

    def seen():
        report = alice.json("report")
        sessions = [one["samples"] for one in alice.json("sessions")["sessions"]]
        status = alice.json("status"), alice("status", "--prometheus")
        return *status, report["rows"], report["accounting"], sessions

    before = seen()
    spin_as(BOB, spin, 0.1)
    assert cli.client.dump() > 0

    assert seen() == before
    status, everyones = before[0], cli.client.status()
    assert status["samples"].keys() == everyones["samples"].keys()
    assert status["samples"]["stored"] == cli.stored("user")[str(ALICE)]
    assert_balanced(status["samples"])
    assert (status["owner"], status["reasons"], status["overhead"]) == (ALICE, {}, None)
    assert "yours alone" in alice("status")


def test_failure_of_the_store_names_its_file_to_administrators_alone(cli, scratch, spin):
    cli.start("--flush-interval", "1h")
    spin_as(ALICE, spin, 0.1)
    cli.client.dump()
    spin_as(ALICE, spin, 0.1)
    path = cli.session_dir / f"samples/current/{ALICE}"
    path.rename(scratch / "aside")
    path.touch()

    result = User(ALICE, scratch, cli.session_dir).attempt("dump")

    assert_refused(result, 1, "Not a directory", "ask an administrator")
    assert str(cli.session_dir) not in result.stderr
    assert_refused(cli.attempt("dump"), 1, str(path))
    path.unlink()
    (scratch / "aside").rename(path)


def test_stacks_are_named_through_a_deleted_library(cli, scratch, cgroup):
    library = compile_c(scratch / "librelay.so", "callers.c", "-DLIBRARY", "-shared", "-fPIC")
    program = compile_c(scratch / "callers", "callers.c", library)
    cli.start("--callgraph", "dwarf", "--cgroup", cgroup, "--frequency", 1000)
    run(*inside(cgroup, "setpriv", f"--reuid={ALICE}", program, 0.5))
    cli.client.stop()
    for path in (library, program):
        path.unlink()

    folded = User(ALICE, scratch, cli.session_dir)("export", "--format", "folded", "-o", "-")

    assert "main;relay;burn" in folded
    assert folded == cli("export", "--format", "folded", "-o", "-", "--user", ALICE)


@pytest.mark.parametrize(
    "launcher",
    [
        # As slurmstepd does: a root process forks, and its child drops root and then execs.
        ("sh", "-c", f'setpriv --reuid={ALICE} --regid={ALICE} --clear-groups "$@"; true', "sh"),
        # As sudo does: a process of Bob's with the effective uid of root becomes Alice's.
        ("setpriv", f"--ruid={BOB}", "setpriv", f"--reuid={ALICE}"),
        ("runuser", "-u", "nobody", "--"),
    ],
    ids=["slurmstepd", "sudo", "runuser"],
)
def test_program_belongs_to_the_user_that_it_runs_as(cli, scratch, spin, launcher):
    uid = pwd.getpwnam("nobody").pw_uid if "nobody" in launcher else ALICE
    cli.start()
    with waiting(*launcher, spin, 0.3, "wait") as process:
        cli.client.dump()  # Without the proc connector, this is when /proc is read.
        process.step()
        process.finish()
    cli.client.dump()

    series = opctl.load(cli.session_dir, image=spin).series
    assert {one.owner for one in series if one.image.path == str(spin)} == {uid}
    assert User(uid, scratch, cli.session_dir).json("report", "-l")["rows"][0]["symbol"] == "hot"
    assert User(BOB, scratch, cli.session_dir).json("report")["total"] == 0


def test_users_who_read_without_end_cost_no_pass_and_no_sample(cli, scratch, spin):
    daemon = cli.start()
    for uid in NAMES:
        spin_as(uid, spin, 0.1)
    cli.client.dump()
    descriptors, done = daemon.num_fds(), scratch / "done"
    users = [User(uid, scratch, cli.session_dir) for uid in NAMES]
    code = f"""if True:
        import os, opctl
        client, rounds = opctl.Client(), 0
        while not os.path.exists({str(done)!r}):
            assert opctl.load().rows("symbol") and client.counters()["rows"]
            open("begun", "w").close()
            rounds += 1
        print(rounds)"""

    def passes():
        return cli.client.status()["usage"]["drain_passes"]

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(user.python, code) for user in users]
        try:
            wait_until(
                lambda: (
                    all((user.home / "begun").exists() for user in users)
                    or any(reader.done() for reader in readers)
                )
            )
            for _ in range(3):
                before = passes()
                run(spin, 0.3)
                wait_until(lambda before=before: passes() >= before + 3)
                assert cli.client.dump() > 0
        finally:
            done.touch()
    cli("stop")

    assert all(int(reader.result()) > 1 for reader in readers)
    samples = cli.client.status()["samples"]
    assert_balanced(samples)
    assert (samples["dropped"], samples["lost"]) == (0, 0)
    wait_until(lambda: daemon.num_fds() <= descriptors + 1)  # It keeps the session's folder open.


def test_names_outlive_the_binary(cli, scratch, spin):
    cli.start()
    copy = shutil.copy(spin, scratch / "gone")
    spin_as(ALICE, copy)
    alice = User(ALICE, scratch, cli.session_dir)
    alice("dump")
    os.unlink(copy)

    assert alice.json("report", "-l")["rows"][0]["symbol"] == "hot"


def test_thousands_of_files_need_few_descriptors(cli, scratch):
    files = 2500  # More than one page of the listing
    with writing(cli.session_dir) as store, mock.patch("os.fdatasync"), mock.patch("os.fsync"):
        series, now = {}, time.time_ns()
        for number in range(files):
            image = store.image(f"/bin/p{number}", [(0, 9, f"f{number % 300}")], f"{number:040x}")
            series |= counts(image, {1: 1}, owner=ALICE, start=now)
        store.begin(at=now)
        store.flush(series, at=now + 1)
    cli.start()
    alice = User(ALICE, scratch, cli.session_dir)
    alice.limits = ["--nofile=64"]

    report = alice.json("report", "--by", "symbol")

    assert (report["total"], report["warnings"]) == (files, [])
    assert {row["symbol"] for row in report["rows"]} == {f"f{number}" for number in range(300)}
    alice.limits = ["--nofile=24"]
    assert_refused(alice.attempt("report"), 1, "ulimit -n")


def test_without_a_daemon_the_error_names_the_cure(cli, scratch):
    cli.start()
    cli("shutdown")

    result = User(ALICE, scratch, cli.session_dir).attempt("report")

    assert_refused(result, 1, "no daemon", "opctl start", "group opctl", "--job")
