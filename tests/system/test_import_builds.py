"""`opctl import` names samples after the build that ran, however the recording reaches it."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from opanalysis.imports.perf import write_session
from opcollect.perfdata import boot, conversion, perfclock
from opcollect.perfdata.inodes import generation_of
from opcore.filetimes import birth_ns
from tests.support.command import OPCTL
from tests.support.jit import compile_jit_map
from tests.support.perfdata import at_home, record
from tests.support.programs import compile_c, run

pytestmark = [
    pytest.mark.needs_perf,
    pytest.mark.skipif(not shutil.which("perf"), reason="perf is not installed"),
]


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    return [compile_c(folder / name, "spin.c", f"-DHOT={name}") for name in ("ran", "never_ran")]


@pytest.fixture
def folder(scratch, builds):
    """Holds both builds, and the first also as `app`."""
    for build in builds:
        shutil.copy(build, scratch)
    shutil.copy(builds[0], scratch / "app")
    return scratch


@pytest.fixture
def named(cli, scratch):
    """Call it to import a file. It returns the builds whose names the samples got."""

    def named(data, *options):
        cli("import", "--force", data, *options, env=at_home(scratch))
        assert any(image.endswith("/app") for image in cli.stored("image"))
        return {"ran", "never_ran"} & set(cli.stored("symbol"))

    return named


def as_if_from(data, where):
    """Change what the file says of its kernel or its host, and keep its times."""
    if where != "this boot":
        status, system = data.stat(), os.uname()
        text = (system.release if where == "another boot" else system.nodename).encode()
        content = data.read_bytes()
        with data.open("r+b") as file:
            file.seek(content.index(b"\0\0\0" + text + b"\0") + 3)
            file.write(b"~")
        os.utime(data, ns=(status.st_atime_ns, status.st_mtime_ns))
    return data


def copied(data, how):
    if how == "in place":
        return data
    run(*how.split(), data, data.with_name("copy.data"))
    return data.with_name("copy.data")


def each_way(data, places):
    """The file in place and its copies, from each of those places in turn."""
    for where in places:
        as_if_from(data, where)
        for how in ("in place", "cp", "cp -p"):
            data.with_name("copy.data").unlink(missing_ok=True)
            yield (where, how), copied(data, how)


EVERYWHERE = "this boot", "another boot", "another host"


@pytest.mark.parametrize(
    ("options", "places"), [([], EVERYWHERE), (["-z"], ["this boot"]), (["-z"], ["another boot"])]
)
def test_program_that_was_built_a_moment_before_keeps_its_names(scratch, named, options, places):
    app = compile_c(scratch / "app", "spin.c", "-DHOT=ran")
    data = record(scratch, [app, 0.5], *options)
    with app.open("rb") as file:
        if places == ["another boot"] and not (generation_of(file) and birth_ns(file.fileno())):
            pytest.skip("this file system has no inode generations or no creation times")

    assert [way for way, file in each_way(data, places) if named(file) != {"ran"}] == []


@pytest.mark.parametrize("how", ["cp", "cp -p"])
def test_program_that_is_overwritten_as_perf_ends_gives_no_names(folder, named, how):
    data = record(folder, ["./app", 0.03], "-z")
    run(*how.split(), folder / "never_ran", folder / "app")

    assert [way for way, file in each_way(data, EVERYWHERE[:2]) if named(file)] == []


@pytest.mark.parametrize("how", ["cp", "cp -p"])
def test_program_that_is_overwritten_before_perf_lists_it_gives_no_names(folder, named, how):
    data = record(folder, ["sh", "-c", f"./app 0.03; {how} never_ran app"])

    assert [way for way, file in each_way(data, EVERYWHERE) if named(file)] == []


def test_perfs_cache_tells_of_an_overwrite_once_the_path_has_a_third_build(folder, named):
    data = record(folder, ["sh", "-c", "./app 0.03; cp never_ran app"])
    (folder / "app").unlink()

    assert named(data) == set()


def test_run_after_the_overwrite_has_the_new_names_and_the_one_before_none(cli, folder, named):
    script = "./app 0.05; cp never_ran app; ./app 0.2"
    named(record(folder, ["sh", "-c", script], "-z"), "--separate", "process")

    first, second = sorted(pid for pid, image in cli.stored("pid,image") if image.endswith("/app"))
    assert {pid for pid, name in cli.stored("pid,symbol") if name == "never_ran"} == {second}
    assert (first, "ran") not in cli.stored("pid,symbol")


def test_script_that_copies_its_results_keeps_its_programs_names(scratch, named):
    compile_c(scratch / "app", "spin.c", "-DHOT=ran")

    assert named(record(scratch, ["sh", "-c", "./app 0.03; cp /etc/passwd results"])) == {"ran"}


@pytest.mark.parametrize(("step", "names"), [("true", {"ran"}), ("cp -p never_ran app", set())])
def test_later_recording_that_links_the_file_hides_no_overwrite(folder, named, step, names):
    data = record(folder, ["./app", 0.03], "-z")
    run("sh", "-c", step, cwd=folder)
    record(folder, ["./app", 0.03], name="later.data")

    assert named(data) == names


def test_build_ids_that_inject_adds_after_an_overwrite_give_no_names(folder, named):
    piped = record(folder, ["./app", 0.03], "-o", "-")
    run("cp", folder / "never_ran", folder / "app")
    with piped.open("rb") as source, (folder / "injected").open("wb") as target:
        line = ["perf", "inject", "-b"]
        subprocess.run(line, stdin=source, stdout=target, env=at_home(folder), check=True)

    assert named(folder / "injected") == set()


@pytest.mark.parametrize("how", ["cp", "cp -p"])
def test_default_recording_keeps_its_names_on_another_machine(folder, named, how):
    data = as_if_from(record(folder, ["sh", "-c", "./app 0.03; ls"]), "another host")
    copy = folder / "root" / folder.relative_to("/") / "app"
    copy.parent.mkdir(parents=True)
    run(*how.split(), folder / "app", copy)
    (folder / "app").unlink()
    shutil.rmtree(folder / ".debug")

    assert named(copied(data, how), "--root", folder / "root") == {"ran"}


def test_user_who_may_not_read_perfs_clock_keeps_the_names(folder, monkeypatch):
    def refuse():
        raise PermissionError

    data = record(folder, ["./app", 0.03], "-z")
    monkeypatch.setattr(perfclock, "read", refuse)

    outcome = write_session(conversion.Request(str(data), "it", []), str(folder))

    assert not [warning for warning in outcome.warnings if "/app" in warning]


def test_perfs_clock_runs_with_the_systems():
    before = boot.read_clock(None)
    time.sleep(0.05)
    after = boot.read_clock(None)

    assert before.event_id < after.event_id
    assert before.clock().earliest(after.own_ns) <= after.latest_ns
    assert before.clock().latest(after.own_ns) >= after.earliest_ns


def test_file_system_with_whole_second_times(scratch, builds):
    """ext4 with small inodes has no room for nanoseconds, nor for the time of creation."""
    run("mkfs.ext4", "-q", "-I", 128, scratch / "disk", "32M")
    (scratch / "mount").mkdir()
    in_a_namespace = ["unshare", "-m", "sh", "-ec"]
    if subprocess.run([*in_a_namespace, "mount -o loop disk mount"], cwd=scratch).returncode:
        pytest.skip("this machine has no loop devices")
    ran, never_ran = builds
    cases = {
        "ordinary": "perf ./app 0.03",
        "ordinary -z": "perf -z ./app 1.2",
        "after -z": f"perf -z ./app 0.03; cp {never_ran} app",
        "during": f"perf sh -c './app 0.03; cp {never_ran} app'",
    }
    script = "mount -o loop disk mount; cd mount\n"
    for number, command in enumerate(cases.values()):
        script += f"mkdir {number}; cd {number}; cp {ran} app\n"
        script += command.replace("perf", "perf record -q --no-bpf-event -e cpu-clock", 1)
        script += f"\n{OPCTL} import perf.data --session-dir {scratch}/{number} >&2; cd ..\n"
    subprocess.run([*in_a_namespace, script], cwd=scratch, env=at_home(scratch), check=True)

    def names(number):
        report = run(OPCTL, "report", "-l", "--json", "--session-dir", scratch / str(number))
        return {"ran", "never_ran"} & {row["symbol"] for row in json.loads(report)["rows"]}

    found = {case: names(number) for number, case in enumerate(cases)}
    assert found == {
        "ordinary": {"ran"},
        "ordinary -z": {"ran"},
        "after -z": set(),
        "during": set(),
    }


@pytest.fixture(scope="module")
def jit(tmp_path_factory):
    return compile_jit_map(tmp_path_factory.mktemp("jit") / "jit")


def record_jit(cli, folder, jit, steps, afterwards=None):
    """Return the names of the generated code, and the import's warnings."""
    data = record(folder, [jit, *steps.split()])
    path = Path((folder / "maps").read_text().strip())
    try:
        if afterwards:
            afterwards(path)
        reply = json.loads(cli("import", "--json", data, env=at_home(folder)))
    finally:
        path.unlink()
    names = {name for image, name in cli.stored("image,symbol") if image == "[anon]"}
    return {name for name in names if not name.startswith("[anon]")}, reply["warnings"]


@pytest.mark.parametrize(
    ("steps", "names", "is_told"),
    [
        ("a0=one r0 a1=two r1", {"one", "two"}, False),
        ("a0=one a1=two r0 r1 a1=three", {"one"}, False),
        ("r0 j0=one", {"one"}, False),
        ("w0=one r0 w0=never_ran", set(), True),
        ("j0=one r0 j0=never_ran", set(), True),
    ],
)
def test_perf_map_names_only_samples_that_it_held_for(cli, scratch, jit, steps, names, is_told):
    found, warnings = record_jit(cli, scratch, jit, steps)

    assert found == names
    assert any("replaced an earlier map" in warning for warning in warnings) == is_told


def test_rewritten_perf_map_names_the_samples_that_follow(cli, scratch, jit):
    found, _ = record_jit(cli, scratch, jit, "w0=one r0 r0 r0 w0=two r0")

    assert found == {"two"}
    assert cli.stored("symbol")["two"] < cli.stored("image")["[anon]"] / 2


def test_perf_map_that_is_replaced_once_its_process_has_ended_gives_no_names(cli, scratch, jit):
    def replace(path):
        text = path.read_text()
        path.unlink()
        path.write_text(text.replace("one", "never_ran"))

    assert record_jit(cli, scratch, jit, "w0=one r0", replace)[0] == set()
