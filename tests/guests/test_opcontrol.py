"""Sequences of `opcontrol` as its users type them, on a whole machine with no PMU."""

import pytest

from tests.guests.driving import GuestOpctl
from tests.support.checks import assert_share
from tests.support.oprofile import BIN
from tests.support.programs import compile_c

pytestmark = pytest.mark.timeout(1200)


def test_timer_mode_and_then_one_program_with_its_callers(booted, share):
    program = compile_c(share / "path/a.out", "spin.c", "-O0", "-fno-omit-frame-pointer")
    with booted() as guest:
        # The guest sees the host's files, whose settings and samples are not the test's.
        guest.run(
            "mkdir -p /tmp/home /var/lib/opctl; /run/busybox mount -t tmpfs -o mode=700 "
            "none /var/lib/opctl"
        )
        guest.run(f"mkdir -p /path; cp {program} /path/a.out")

        def typed(line):
            return guest.run(f"export HOME=/tmp/home PATH={BIN}:$PATH; {line}")

        started = typed(
            "opcontrol --deinit; opcontrol --init; opcontrol --no-vmlinux; opcontrol --start"
        )
        typed("/path/a.out 2; opcontrol --save=everything")
        typed("opcontrol --image=/path/a.out --separate=kernel --callgraph=16")
        typed("opcontrol --start")
        status = typed("opcontrol --reset --status")
        typed("/path/a.out 4; opcontrol --shutdown")
        cli = GuestOpctl(guest, share).copy_out()

    assert started.startswith("Using default event: cpu-clock")
    assert started.endswith("Daemon started.\nProfiler running.\n")
    assert {"/path/a.out", "[kernel]"} < set(cli.stored("image", session="everything"))

    assert "Separate options: library kernel\n" in status
    assert status.endswith("Image filter: /path/a.out\nCall-graph depth: 16\n")
    assert set(cli.stored("app")) == {"/path/a.out"}
    symbols = cli.stored("symbol")
    assert_share(symbols["hot"], symbols["hot"] + symbols["cold"], 0.75, at_least=300)
    assert ";split;hot " in cli("export", "--format=folded", "-o", "-")
