"""`--max-overhead` on the real kernel. Budgets follow from the cost that the daemon measured."""

import contextlib
import math
import os
import threading

import pytest

import opctl
from tests.support.checks import assert_balanced, wait_until
from tests.support.command import FREQUENCY
from tests.support.programs import compile_c, run

pytestmark = pytest.mark.needs_perf

CPU = max(os.sched_getaffinity(0))


def overhead(cli):
    return cli.client.status()["overhead"]


def rate(cli):
    return cli.client.status()["events"][0]["frequency"]


def as_budget(percent):
    return f"{min(max(percent, 0.01), 50):.2f}%"


@contextlib.contextmanager
def busy_daemon(cli):
    is_over = threading.Event()

    def ask():
        with opctl.Client(cli.session_dir) as client:
            while not is_over.is_set():
                client.status()

    asker = threading.Thread(target=ask)
    asker.start()
    try:
        yield
    finally:
        is_over.set()
        asker.join()


def test_overhead_is_shown_without_a_budget(cli):
    cli.start()

    shown = overhead(cli)

    assert 100 < shown["sample_ns"] < 1_000_000
    assert shown["sampling_percent"] == pytest.approx(100 * FREQUENCY * shown["sample_ns"] / 1e9)
    assert shown["percent"] == pytest.approx(shown["sampling_percent"] + shown["daemon_percent"])
    assert (shown["budget_percent"], shown["rate_percent"]) == (None, 100)
    assert "Overhead:" in cli("status")
    cli("stop")
    assert overhead(cli)["sampling_percent"] == 0 < overhead(cli)["daemon_percent"]


def test_budget_lowers_the_rate_at_once_and_lifting_it_restores_the_rate(cli):
    cli.start()
    budget = as_budget(overhead(cli)["sampling_percent"] / 4)

    cli("start", "--max-overhead", budget)

    assert rate(cli) <= FREQUENCY / 4
    assert 0 < overhead(cli)["sampling_percent"] < float(budget[:-1])
    assert "of the rate asked for" in cli("status")
    cli("start", "--max-overhead", "none")
    assert rate(cli) == FREQUENCY


def test_wide_budget_leaves_the_rate_alone(cli):
    cli.start("--frequency", 199, "--max-overhead", "50%")

    assert rate(cli) == 199


def test_rate_follows_the_daemons_load_and_a_known_split_survives(cli, scratch, spin):
    slow = compile_c(scratch / "slow", "spin.c")
    cli.start("--cpu", CPU, "--flush-interval", "1s")
    cli("start", "--max-overhead", as_budget(1.5 * overhead(cli)["sampling_percent"]))
    high = rate(cli)
    run("taskset", "-c", CPU, spin, 1)

    with busy_daemon(cli):
        low = wait_until(lambda: rate(cli) < high / 3 and rate(cli))
        run("taskset", "-c", CPU, slow, 3)
    lowest = min(low, rate(cli))
    wait_until(lambda: rate(cli) > 1.2 * lowest, every=1)  # Or the asking would be the load.

    assert_balanced(cli.client.status()["samples"])
    cli("dump")
    rows = {row["app"]: row for row in cli.json("report", "--by", "app")["rows"]}
    first, second = rows[str(spin)], rows[str(slow)]
    # By samples the first would have the half or more, and by time it has a quarter.
    assert first["samples"] > second["samples"]
    sigma = 25 * 0.75 * math.sqrt(1 / first["samples"] + 1 / second["samples"])
    assert first["percent"] == pytest.approx(25, abs=5 * sigma)


def test_event_with_a_period_is_slowed_once_its_rate_is_known(cli, faults):
    cli.start("--event", "page-faults:200", "--flush-interval", "1s", "--max-overhead", "0.01%")

    def is_slowed():
        run(faults)
        return cli.client.status()["events"][0]["period"] > 200

    wait_until(is_slowed)

    assert overhead(cli)["rate_percent"] < 100


def test_record_starts_within_its_budget(cli, spin):
    options = "--event", "cpu-clock", "--frequency", 10_000, "--max-overhead", "0.1%"

    cli("record", *options, "--", spin, 1)

    (event,) = cli.json("report")["events"]
    assert event["frequency"] < 10_000
    assert event["events"] == event["samples"] * event["period"] > 0
