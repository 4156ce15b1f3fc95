"""A node whose second CPU is isolated with nohz_full."""

import json
from dataclasses import replace

import pytest

from tests.guests.driving import GuestOpctl

pytestmark = pytest.mark.timeout(900)

TICK_HZ, FREQUENCY, SECONDS = 250, 20, 5


@pytest.fixture(scope="module")
def guest(boot_logged, machine, kernel):
    # The kernel stops the tick only while it takes its clock for stable.
    options = "nohz_full=1", "tsc=reliable"
    with boot_logged(replace(machine, cpus=2, kernel_options=options), kernel) as guest:
        if not guest.run("ls /sys/devices/system/cpu").count("nohz_full"):
            pytest.skip("this release's kernel is built without CONFIG_NO_HZ_FULL")
        yield guest


@pytest.fixture
def cli(guest, share):
    return GuestOpctl(guest, share)


def timer_rate(guest):
    """Return the timer interrupts a second on the isolated CPU, while one program spins there."""
    reading = "grep LOC: /proc/interrupts; cat /proc/uptime"
    spin = "taskset -c 1 sh -c 'while :; do :; done' & sleep 2"
    script = f"taskset -pc 0 $$ >&2; {spin}; {reading}; sleep {SECONDS}; {reading}; kill $!"
    before, began, after, ended = map(str.split, guest.run(script).splitlines())
    rate = (int(after[2]) - int(before[2])) / (float(ended[0]) - float(began[0]))
    print(f"{rate:.1f} timer interrupts a second")
    return rate


def test_isolated_cpu_gets_its_samples_and_no_tick(guest, cli):
    quiet = timer_rate(guest)
    assert quiet < TICK_HZ / 10

    cli.control("start", "--frequency", FREQUENCY, "--image", "/nothing")
    assert FREQUENCY / 2 < timer_rate(guest) < quiet + FREQUENCY + TICK_HZ / 10
    pid = json.loads(cli.control("status", "--json"))["pid"]
    masks = guest.run(f"grep -h Cpus_allowed_list /proc/{pid}/task/*/status").split()[1::2]
    assert set(masks) == {"0"}

    cli.control("start", "--cpu", 0)
    assert timer_rate(guest) < quiet + FREQUENCY / 2

    cli.control("start", "--event", "page-faults")
    assert timer_rate(guest) > TICK_HZ / 3  # A busy host loses some of them.
    assert "keeps the tick running" in cli.control("status")
    cli.control("shutdown")


def test_doctor_says_what_sampling_costs_there(cli):
    assert "give --cpu 0" in cli("doctor", "--timeout", 200)
