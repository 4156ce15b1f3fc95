"""Processes, threads and libraries, on the real kernel."""

import os
import shutil
import subprocess
import time

import psutil
import pytest

import opctl
from opcollect.perf import netlink
from tests.support.checks import assert_share, wait_until
from tests.support.command import ALICE, FREQUENCY, OPCTL
from tests.support.programs import compile_c, compile_plugin, run, waiting

pytestmark = pytest.mark.needs_perf


def test_brief_workers_of_a_parent_that_ran_before_the_daemon(cli, family):
    with waiting(family, "workers") as parent:
        cli.start()
        parent.finish()

    images = cli.dumped("image")

    assert cli.stored("symbol")["in_worker"] > 0.5 * 300 * 0.003 * FREQUENCY
    assert images["[unknown]"] == 0
    assert set(cli.stored("app")) == {str(family)}


def test_child_keeps_its_parents_maps_and_filter_status(cli, family):
    cli.start("--image", family)
    with waiting(family, "orphan") as parent:
        parent.finish()

    assert cli.dumped("app,symbol")[str(family), "in_orphan"] > 0.2 * FREQUENCY


def test_threads_from_before_and_after_the_start(cli, family):
    with waiting(family, "threads") as process:
        cli.start("--separate", "thread")
        process.finish()

    found = cli.dumped("pid,thread,symbol")

    assert len([key for key in found if (key[0], key[2]) == (process.pid, "in_thread")]) == 8


@pytest.mark.parametrize("starts_first", ["daemon", "process"])
def test_threads_that_outlive_the_first(cli, family, starts_first):
    if starts_first == "daemon":
        cli.start()
    with waiting(family, "headless") as process:
        cli.start()
        time.sleep(2.5)  # Past the time for which an ended process is remembered.
        process.finish()

    assert cli.dumped("app,symbol")[str(family), "in_thread"] > 0.05 * FREQUENCY


def test_library_at_the_address_of_an_unloaded_one(cli, scratch, loader):
    a, b = (compile_plugin(scratch / f"lib{name}.so", f"in_{name}") for name in "ab")
    cli.start()

    addresses = run(loader, *[a, 0.02, b, 0.02, a, 0.02] * 10).split()

    assert len(set(addresses)) == 1
    found = cli.dumped("image,symbol")
    in_a, in_b = found[str(a), "in_a"], found[str(b), "in_b"]
    assert_share(in_a, in_a + in_b, 2 / 3)
    assert cli.stored("image")["[unknown]"] == 0


def test_short_programs_are_charged_to_themselves(cli, scratch, spin):
    other = compile_c(scratch / "other", "spin.c", "-DHOT=other_hot")
    cli.start()
    run("sh", "-c", f"for i in $(seq 150); do {spin} 0.001; {other} 0.001; done")

    found = cli.dumped("app,symbol")

    assert min(found[str(spin), "hot"], found[str(other), "other_hot"]) > 100
    assert found[str(spin), "other_hot"] == found[str(other), "hot"] == 0
    assert cli.stored("image")["[unknown]"] == 0


def test_binary_overwritten_in_place_is_another_image(cli, scratch):
    builds = [compile_c(scratch / f"v{n}", "spin.c", f"-DHOT=hot_v{n}") for n in (1, 2)]
    app = scratch / "app"
    cli.start("--image", app)
    for build in builds:
        shutil.copy(build, app)
        with waiting(app, 0.3, "wait") as process:
            process.step()
            cli.client.dump()
            process.finish()
    app.unlink()
    cli.client.dump()

    rows = opctl.load(cli.session_dir).rows("image,symbol")

    hot = {row["symbol"]: row["build"] for row in rows if row["symbol"].startswith("hot")}
    assert hot.keys() == {"hot_v1", "hot_v2"}
    assert hot["hot_v1"] != hot["hot_v2"]


def test_binary_overwritten_before_the_daemon_saw_it_is_never_misnamed(cli, scratch):
    first, second = (compile_c(scratch / f"v{n}", "spin.c", f"-DHOT=hot_v{n}") for n in (1, 2))
    daemon = cli.start("--image", first, "--buffer-size", "1M")
    daemon.suspend()
    threads = [psutil.Process(thread.id) for thread in daemon.threads()]
    wait_until(lambda: all(one.status() == psutil.STATUS_STOPPED for one in threads))
    run(first, 0.2)
    shutil.copy(second, first)
    daemon.resume()

    symbols = cli.dumped("symbol", image=first)

    assert symbols["hot_v2"] == 0
    assert cli.json("report")["accounting"]["unknown_file_gone"] > 0.1 * FREQUENCY


def test_samples_belong_to_the_user_that_the_process_ran_as_then(cli, family):
    connector = netlink.subscribe_to_owner_changes()
    if connector is None:
        pytest.skip("the proc connector is silent here, as in any container")
    connector.close()
    cli.start()
    with waiting(family, "setuid", ALICE) as process:
        process.finish()

    found = cli.dumped("user,symbol")

    assert {key for key in found if key[1].startswith("as_")} == {
        ("root", "as_root"),
        (str(ALICE), "as_user"),
    }
    assert list((cli.session_dir / f"samples/current/{ALICE}").glob("family-*.samples"))


def test_in_a_pid_namespace_owners_come_from_proc_and_outsiders_are_filtered(cli, spin, faults):
    script = f"""set -e; {OPCTL} start --frequency 2000; echo ready; read line
        setpriv --reuid={ALICE} {spin} 1; {OPCTL} shutdown"""
    environment = os.environ | {"OPCTL_SESSION_DIR": str(cli.session_dir)}
    with waiting(
        "unshare", "-pf", "--kill-child", "--mount-proc", "sh", "-c", script, env=environment
    ) as shell:
        run(faults)
        shell.finish()

    found = cli.stored("user,symbol")

    assert found[str(ALICE), "hot"] > 1000
    assert found["root", "hot"] == 0
    assert str(faults) not in cli.stored("app")
    assert cli.json("report")["accounting"]["filtered_outside_namespace"] > 0


def test_lost_process_records_are_made_good_from_proc(cli, scratch, spin):
    daemon = cli.start()
    daemon.suspend()
    long_name = shutil.copy("/bin/true", scratch / ("x" * 250))
    subprocess.run(
        ["sh", "-c", f"for i in $(seq 900); do taskset -c 0 {long_name}; done"], check=True
    )
    with waiting("taskset", "-c", 0, spin, 0.5, "wait") as process:
        daemon.resume()
        process.step()
        cli.client.dump()
        process.step()

    assert cli.dumped("app,symbol")[str(spin), "hot"] > 0.25 * FREQUENCY
    assert cli.json("report")["accounting"]["lost_process_records"] > 0
