"""`opctl events`, and events in each spelling, on the real kernel."""

import pytest

from opcollect.events import libpfm, sysfs
from opcollect.perf import probes
from tests.support.checks import assert_refused

pytestmark = pytest.mark.needs_perf


def test_listed_events_are_those_that_open(cli, spin):
    listed = cli.json("events")
    everything = cli.json("events", "--all")["events"]

    by_name = {event["name"]: event for event in listed["events"]}
    assert listed["events"] == [event for event in everything if event["count"]]
    assert listed["hidden"] == sum(bool(event["reason"]) for event in everything)
    assert listed["default"] == probes.default_event(99).name
    assert by_name.get("cycles", {}).get("sample", False) == (listed["default"] == "cycles")
    software = [name for name, event in by_name.items() if event["source"] == "software"]
    assert all(by_name[name]["sample"] for name in software)
    cli.start("--image", spin, "--event", ",".join(software))
    assert [event["name"] for event in cli.json("status")["events"]] == software


def test_event_listed_as_counted_only_cannot_be_sampled(cli, spin):
    counted = [event["name"] for event in cli.json("events")["events"] if not event["sample"]]
    if "msr/tsc/" not in counted:
        pytest.skip("this kernel has no msr PMU, which is known to count and not to sample")

    assert_refused(cli.attempt("start", "--image", spin, "--event", "msr/tsc/"), 1, "msr/tsc/")


def test_search_needs_every_word_and_suggests_names(cli):
    lines = cli("events", "PAGE", "i/o", "software").splitlines()

    assert [line.split()[:2] for line in lines] == [["Event", "Use"], ["major-faults", "sample"]]
    assert cli.json("events", "--all", "cpu_clk_unhalted")["events"][0]["name"] == "cycles"
    assert_refused(cli.attempt("events", "cylces"), 2, "did you mean cycles")


def test_variables_for_libpfm_change_nothing_but_reach_a_counted_command(cli):
    prefix = ["env", "LIBPFM_FORCE_PMU=netburst"]

    listed = cli.attempt("events", "--all", prefix=prefix)
    counted = cli.attempt("stat", "printenv", "LIBPFM_FORCE_PMU", prefix=prefix)

    assert listed.stdout == cli("events", "--all")
    assert counted.stdout == "netburst\n"


def test_masks_are_listed(cli):
    masked = [event for event in cli.json("events", "--all")["events"] if event["masks"]]
    if not masked:
        pytest.skip("libpfm4 is missing, or knows no event with masks on this CPU")

    name, mask = masked[0]["name"], masked[0]["masks"][0]["name"]
    assert f"  .{mask} " in cli("events", "--all", f"{name}.{mask}")


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ("PAGE-FAULTS:1:0:0:1", "page-faults:u"),
        ("software/config=2,period=1/u", "software/config=2/:u"),
    ],
)
def test_other_spellings_are_sampled_and_stored(cli, faults, spec, name):
    cli("record", "--event", spec, "--buffer-size", "4M", "--image", faults, "--", faults)

    stored = cli.stored("event")
    assert list(stored) == [name]
    assert stored.total() >= 20_000


@pytest.mark.parametrize(
    "spec", ["CPU_CLK_UNHALTED:100000:0:1:1", "LLC-loads", "r3c", "cpu/event=0x3c,umask=0/", None]
)
def test_hardware_event_without_a_pmu_fails_and_names_the_fallback(cli, spin, spec):
    if sysfs.cores():
        pytest.skip("this machine has a PMU")
    library = libpfm.load()
    own = [entry.name for entry in library.entries() if not entry.masks] if library else []

    result = cli.attempt("start", "--image", spin, "--event", spec or [*own, "L2_RQSTS"][0])

    assert result.returncode in (1, 2)
    assert "--event cpu-clock" in result.stderr
