"""OProfile's best-known sequence, as its users type it, on a PMU."""

import shlex

import pytest

from tests.support.checks import assert_share

pytestmark = pytest.mark.timeout(1200)
SECONDS, PERIOD = 0.2, 50_000


def test_cycles_with_a_vmlinux_and_modules(arm64, spin):
    for name in ("opcontrol", "opreport"):
        launcher = f"#!/usr/bin/python3\nfrom oprofile.{name} import main\nexit(main())"
        arm64.run(f"echo {shlex.quote(launcher)} >/usr/bin/{name}; chmod +x /usr/bin/{name}")
    arm64.run("mkdir -p /lib/modules/`uname -r`")

    arm64.run("opcontrol --reset")
    started = arm64.run(
        "opcontrol --start --verbose --event=CYCLES:50000:0:1:1 --vmlinux=/boot/vmlinux"
    )
    arm64.run(f"{spin} {SECONDS}")
    arm64.run("opcontrol --dump")
    arm64.run("opcontrol --shutdown")
    summary = arm64.run("opreport")
    symbols = arm64.run("opreport --symbols --image-path /lib/modules/`uname -r`")

    assert started.endswith("Profiler running.\n")
    assert f"count {PERIOD}" in summary
    assert any(line.endswith(" spin") for line in summary.splitlines()), summary
    rows = [line.split() for line in symbols.splitlines() if line[:1].isdigit()]
    counts = {row[-1]: int(row[0]) for row in rows if "spin" in row}
    assert_share(counts["hot"], counts["hot"] + counts["cold"], 0.75)
    assert "handle_mm_fault" in {row[-1] for row in rows}
