"""--image, --dependents, --pid, --cgroup and --cpu, on the real kernel."""

import os
import shutil

import psutil
import pytest

from tests.support.checks import assert_refused, wait_until
from tests.support.command import FREQUENCY
from tests.support.programs import compile_plugin, inside, run, waiting

pytestmark = pytest.mark.needs_perf


@pytest.mark.parametrize("entry", ["link", "./real/../real/globbed", "linked-folder/g*", "globbe?"])
def test_image_as_symlink_relative_path_or_glob(cli, scratch, spin, entry):
    (scratch / "real").mkdir()
    # A base name matches in any folder, so no other test's program may have this one.
    app = shutil.copy(spin, scratch / "real/globbed")
    (scratch / "link").symlink_to(app)
    (scratch / "linked-folder").symlink_to("real")
    cli.start("--image", entry, cwd=scratch)
    run(app, 0.1)
    run(spin, 0.1)

    assert set(cli.dumped("app")) == {str(app)}
    assert cli.json("status")["unmatched"]["image"] == []


def test_image_that_does_not_exist_yet_shows_as_unmatched_until_it_runs(cli, scratch, spin):
    later, link = scratch / "later", scratch / "link"
    cli.start("--image", f"{later},{link}")
    assert cli.json("status")["unmatched"]["image"] == [str(later), str(link)]
    assert f"{later} (has matched nothing so far)" in cli("status")

    run(shutil.copy(spin, later), 0.1)
    link.symlink_to(shutil.copy(spin, scratch / "target"))
    run(link, 0.3)

    assert set(cli.dumped("app")) == {str(later), str(scratch / "target")}
    assert cli.json("status")["unmatched"]["image"] == []


def test_library_is_stored_in_any_process_without_the_rest(cli, scratch, loader):
    listed, other = (
        compile_plugin(scratch / f"lib{name}.so", name) for name in ("listed", "other")
    )
    cli.start("--image", listed)
    run(loader, listed, 0.1, other, 0.1)

    assert set(cli.dumped("app,image")) == {(str(loader), str(listed))}


@pytest.mark.parametrize(
    ("dependents", "has_library", "has_kernel"),
    [("none", False, False), ("lib", True, False), ("kernel", True, True)],
)
def test_dependents(cli, scratch, loader, faults, dependents, has_library, has_kernel):
    library = compile_plugin(scratch / "libplugin.so", "plugin")
    cli.start("--image", f"{loader},{faults}", "--dependents", dependents)
    run(loader, library, 0.1)
    run(faults)

    images = cli.dumped("image")

    assert (str(library) in images, "[kernel]" in images) == (has_library, has_kernel)


def test_start_changes_only_the_options_given_and_at_once(cli, spin, faults):
    daemon = cli.start("--image", spin, "--separate", "cpu")
    run(faults)
    cli("start", "--image", faults)
    run(spin)

    status = cli.json("status")

    assert cli.dumped("app") == {}
    assert (status["pid"], status["settings"]["separate"]) == (daemon.pid, ["cpu"])
    assert status["settings"]["frequency"] == FREQUENCY
    run(faults)
    assert set(cli.dumped("app")) == {str(faults)}


def test_pid_keeps_a_process_and_its_descendants(cli, spin):
    script = f"{spin} 0.1 wait; {spin} 0.1"
    with waiting("sh", "-c", script) as shell, waiting(spin, 0.1, "wait") as stranger:
        (child,) = psutil.Process(shell.pid).children()
        cli.start("--pid", shell.pid, "--separate", "process")
        stranger.step()
        shell.finish()

    pids = set(cli.dumped("pid"))

    assert len(pids) == 2
    assert child.pid in pids
    assert stranger.pid not in pids
    assert wait_until(lambda: cli.json("status")["unmatched"]["pid"] == [shell.pid])


def test_pid_of_a_thread_names_its_process(cli, family):
    with waiting(family, "threads") as process:
        thread = max(
            thread.id
            for thread in psutil.Process(process.pid).threads()
            if thread.id != process.pid
        )

        assert_refused(
            cli.attempt("start", "--image", family, "--pid", thread), 2, f"process, {process.pid}"
        )


def test_cgroup_is_the_only_thing_interrupted(cli, cgroup, spin, faults):
    nested = ("--cgroup", f"/{cgroup.name}", "--cgroup", cgroup / "step")
    cli.start("--image", "all", *nested)
    run(*inside(cgroup / "step", spin, 0.5))
    run(faults)
    cli("stop")

    apps = cli.stored("app")

    assert str(faults) not in apps
    assert 0.4 * FREQUENCY < apps[str(spin)] < 0.9 * FREQUENCY  # Not twice, for the two groups.
    assert cli.json("status")["samples"]["filtered"] == 0


def test_sample_carries_its_cgroup_even_after_that_is_removed(cli, cgroup, spin):
    cli.start()
    (cgroup / "brief").mkdir()
    run(*inside(cgroup / "brief", spin, 0.3))
    (cgroup / "brief").rmdir()

    assert cli.dumped("cgroup,symbol")[f"/{cgroup.name}/brief", "hot"] > 0.1 * FREQUENCY


def test_cpu(cli, spin):
    allowed = sorted(os.sched_getaffinity(0))
    cli.start("--cpu", allowed[-1], "--separate", "cpu")
    for cpu in allowed[:1] + allowed[-1:]:
        run("taskset", "-c", cpu, spin, 0.1)

    assert set(cli.dumped("cpu")) == {allowed[-1]}


@pytest.mark.parametrize(
    ("option", "value", "phrase"),
    [
        ("--cpu", "9999", "not online"),
        ("--pid", "4194304", "no process"),
        ("--cgroup", "/no/such/group", "cgroup"),
        ("--cgroup", "../../../etc", "cgroup"),
    ],
)
def test_filter_on_something_that_is_not_there(cli, spin, option, value, phrase):
    assert_refused(cli.attempt("start", "--image", spin, option, value), 2, phrase)
    assert cli.attempt("status").returncode == 3
