"""Counting on a PMU, of a program whose number of instructions is known."""

import json
import shlex

import pytest

from tests.guests.rig.guest import GuestError

pytestmark = pytest.mark.timeout(900)

INSTRUCTIONS = 500_000_000
CYCLES = 2 * INSTRUCTIONS  # As the emulator is set up.
# The PMU has seven counters.
TOO_MANY = {
    f"{name}{mode}": known
    for name, known in {
        "cycles": CYCLES,
        "instructions": INSTRUCTIONS,
        "r11": CYCLES,
        "r8": INSTRUCTIONS,
    }.items()
    for mode in ("", ":u")
}


@pytest.fixture
def counted(in_guest, steps):
    """Call it for the daemon's rows by event: while the program lives, and after its exit."""

    def count(events):
        command = [steps, str(INSTRUCTIONS), "wait"]
        return map(by_event, in_guest("count", command=command, count=",".join(events)))

    return count


@pytest.fixture
def stat(arm64, steps):
    """Call it for the rows of `opctl stat` by event."""

    def count(events):
        options = "--json", "--event", ",".join(events)
        line = ["python3", "-m", "opctl", "stat", *options, "--", steps, str(INSTRUCTIONS)]
        return by_event(json.loads(arm64.run(shlex.join(line)))["rows"])

    return count


def by_event(rows):
    return {row["event"]: row for row in rows}


def assert_counts(rows, known, tolerance):
    found = {event: row["value"] for event, row in rows.items()}
    assert found == pytest.approx(known, rel=tolerance)


def assert_multiplexed(rows):
    for row in rows.values():
        assert (row["scaled"], row["exact"]) == (True, False)
        assert 0 < row["running"] < 1
    assert_counts(rows, TOO_MANY, 0.01)


def test_counting_mode_gives_the_known_counts_and_ipc(counted, steps):
    while_alive, after_exit = counted(["cycles", "instructions"])

    for rows in (while_alive, after_exit):
        assert_counts(rows, {"cycles": CYCLES, "instructions": INSTRUCTIONS}, 0.01)
        assert rows["instructions"]["metrics"] == {"ipc": pytest.approx(0.5, rel=0.01)}
        for row in rows.values():
            assert (row["app"], row["scaled"], row["running"]) == (steps, False, 1)
            assert not row["exact"]  # The daemon attaches after the exec.


def test_counting_mode_scales_events_that_share_counters(counted):
    while_alive, after_exit = counted(TOO_MANY)

    assert_multiplexed(while_alive)
    assert_multiplexed(after_exit)


def test_stat_gives_the_known_counts_and_ipc(stat):
    rows = stat(["cycles:u", "instructions:u"])

    assert_counts(rows, {"cycles:u": CYCLES, "instructions:u": INSTRUCTIONS}, 0.001)
    assert rows["instructions:u"]["metrics"] == {"ipc": pytest.approx(0.5, rel=0.001)}
    assert all(row["exact"] and not row["scaled"] for row in rows.values())


def test_stat_scales_events_that_share_counters(stat):
    assert_multiplexed(stat(TOO_MANY))


def test_group_is_on_its_counters_together(stat):
    others = [name for name in TOO_MANY if name not in ("cycles:u", "instructions:u")]

    rows = stat([*others[:3], "{cycles,instructions}:u", *others[3:]])

    assert_multiplexed(rows)
    assert rows["cycles:u"]["running"] == rows["instructions:u"]["running"]
    assert rows["instructions:u"]["metrics"] == {"ipc": pytest.approx(0.5, rel=0.0001)}


def test_group_with_more_events_than_counters_is_refused(stat):
    with pytest.raises(GuestError, match="r8:u does not fit into the group"):
        stat([f"{{{','.join(TOO_MANY)}}}"])


@pytest.mark.parametrize("options", [{}, {"cgroup": "/system.slice"}], ids=["cpus", "parent"])
def test_jobs_that_share_a_cpu_have_their_own_totals(in_guest, steps, options):
    jobs = {"1": [steps, str(INSTRUCTIONS)], "2": [steps, str(2 * INSTRUCTIONS)]}

    rows = in_guest("count_jobs", jobs=jobs, count="{cycles,instructions}", **options)

    for job in (1, 2):
        own = by_event(row for row in rows if row["job"] == str(job))
        assert_counts(own, {"cycles": job * CYCLES, "instructions": job * INSTRUCTIONS}, 0.02)
        assert not own["cycles"]["scaled"]
