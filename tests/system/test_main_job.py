"""The whole path on the real kernel: start, run, dump, report, shut down."""

import os
import subprocess
from pathlib import Path

import pytest

import opctl
from opcollect.perf import probes
from opcollect.perf.cpus import online_cpus
from tests.support.checks import assert_balanced, assert_refused, assert_share, wait_until
from tests.support.command import FREQUENCY, has_ended
from tests.support.programs import hpcc_in, run

pytestmark = pytest.mark.needs_perf


def test_hpl(cli, scratch):
    hpcc_in(scratch)

    assert cli("start", "--image", "/usr/bin/hpcc", "--frequency", "2000") == ""
    run("hpcc", cwd=scratch)
    assert cli("dump") == ""
    images, symbols = cli("report"), cli("report", "-l")
    assert cli("shutdown") == ""

    for name in ("/usr/bin/hpcc", "blas", "libc.so", "[kernel]"):
        assert name in images
    assert "dgemm_" in symbols
    assert set(cli.stored("app")) == {"/usr/bin/hpcc"}


def test_samples_follow_a_three_to_one_split(cli, spin):
    cli.start()
    run(spin, 1)

    symbols = cli.dumped("image,symbol")

    hot, cold = symbols[str(spin), "hot"], symbols[str(spin), "cold"]
    assert_share(hot, hot + cold, 0.75, at_least=2000)


def test_every_sample_is_accounted_for(cli, spin):
    cli.start()
    run(spin, 0.5)
    assert_balanced(cli.json("status")["samples"])
    cli("stop")

    samples, report = cli.json("status")["samples"], cli.json("report")

    assert_balanced(samples)
    assert samples["pending"] == samples["dropped"] == 0
    assert samples["stored"] == report["total"] > 0.4 * FREQUENCY
    assert samples["filtered"] == report["accounting"]["filtered"]
    assert sum(row["events"] for row in report["rows"]) == report["total"] * 10**9 // FREQUENCY
    assert cli.json("verify")["ok"]


def test_default_event_is_cycles_or_says_why_not(cli, spin):
    cli("start", "--image", spin)
    run(spin)
    cli("dump")

    (event,) = cli.json("status")["events"]

    assert (event["frequency"], cli.stored("symbol")["hot"] > 0) == (199, True)
    if event["name"] != "cycles":
        assert event["name"] == "cpu-clock"
        assert "cycles" in event["note"]
        assert event["note"] in cli("status")
        assert event["note"] in cli("report")


def test_explicit_hardware_event_is_never_replaced(cli, spin):
    result = cli.attempt("start", "--image", spin, "--event", "cycles")

    if result.returncode == 0:
        assert [event["name"] for event in cli.json("status")["events"]] == ["cycles"]
    else:
        assert probes.default_event(199).name == "cpu-clock"
        assert_refused(result, 1, "cannot sample cycles", "--event cpu-clock")
        assert cli.attempt("status").returncode == 3


def test_several_events_at_once(cli, faults):
    cli.start("--event", "cpu-clock", "--event", "page-faults:1", "--buffer-size", "4M")
    run(faults)

    found = cli.dumped("event,symbol")

    assert found["page-faults", "touch"] == 20000
    assert cli.stored("image", event="cpu-clock")["[kernel]"] > 0


def test_kernel_functions_have_names_and_no_address_is_stored(cli, faults):
    cli.start()
    run(faults)
    kallsyms = {line.split()[2] for line in Path("/proc/kallsyms").read_text().splitlines()}

    found = cli.dumped("symbol,address", image="[kernel]")

    named = sum(count for (symbol, _), count in found.items() if symbol in kallsyms)
    assert named > 0.95 * found.total() > 0
    assert max(int(address, 16) for _, address in found) < 2**32


def test_run_without_samples_says_so_and_why(cli, scratch):
    cli.start("--image", scratch / "never-run")
    subprocess.run(["sh", "-c", "i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done"], check=True)
    cli("dump")

    assert "0 samples: nothing that ran for a whole period passed the filter" in cli("report")
    assert cli.json("report").items() >= {"total": 0, "rows": []}.items()


def test_samples_reach_the_disk_without_a_dump(cli, spin):
    cli.start("--flush-interval", "200ms", "--slice", "1s")
    run(spin, 1.2)

    assert wait_until(lambda: len(cli.stored("time")) >= 2)


def test_dump_of_one_application_writes_it_alone(cli, spin, faults):
    cli.start("--flush-interval", "1h")
    run(spin)
    run(faults)

    cli("dump", "--image", faults)

    assert set(cli.stored("app")) == {str(faults)}
    assert "[kernel]" in cli.stored("image")
    assert cli.json("status")["samples"]["pending"] > 0
    assert set(cli.dumped("app")) == {str(spin), str(faults)}
    assert cli.json("verify")["ok"]


def test_save_and_reset_while_sampling(cli, spin, faults):
    cli.start()
    run(spin)
    cli("save", "first")
    run(spin)
    cli("reset")
    run(faults)

    assert set(cli.dumped("app")) == {str(faults)}
    assert cli.stored("symbol", session="first")["hot"] > 0
    assert [session["name"] for session in cli.json("sessions")["sessions"]] == ["current", "first"]
    assert cli.json("report")["events"][0]["frequency"] == FREQUENCY
    assert_refused(cli.attempt("save", "first"), 1, "exists already")
    assert cli.json("verify")["ok"]


def test_stop_releases_the_events_and_start_adds_to_the_session(cli, spin):
    daemon = cli.start()

    def open_events():
        links = (os.path.realpath(link) for link in Path(f"/proc/{daemon.pid}/fd").iterdir())
        return sum("perf_event" in link for link in links)

    run(spin)
    while_running = open_events()
    cli("stop")
    cli("stop")
    before = cli.stored("symbol")
    run(spin)
    assert (cli.json("status")["state"], cli.dumped("symbol")) == ("stopped", before)
    assert (
        open_events() == while_running - len(online_cpus()) > 0
    )  # Those for process records stay.
    cli("start")
    run(spin)
    assert cli.dumped("symbol")["hot"] > before["hot"] > 0


def test_python_api(cli, spin):
    with opctl.Client(cli.session_dir) as client:
        assert client.start(image=spin, frequency=2000, separate=["cpu"])["state"] == "running"
        run(spin)
        written = client.dump(image=spin)
        assert opctl.load(cli.session_dir).total == written > 0
        daemon = cli.start()
        client.shutdown()
        assert has_ended(daemon)
        with pytest.raises(opctl.DaemonUnavailable):
            client.status()
        assert client.start(image=[spin])["settings"]["separate"] == []
