"""What `events` and `doctor` say of a machine that has a PMU."""

import json

import pytest

pytestmark = pytest.mark.timeout(900)


def test_events_lists_what_the_pmu_has(arm64):
    listing = json.loads(arm64.run("python3 -m opctl events --json"))

    sampled = {event["name"] for event in listing["events"] if event["sample"]}
    assert listing["default"] == "cycles"
    assert {"cycles", "instructions", "CPU_CYCLES"} <= sampled
    assert any(name.endswith("/inst_retired/") for name in sampled)
    assert "branch-misses" not in sampled  # QEMU does not emulate it.


def test_doctor_finds_the_pmu_and_a_sound_installation(arm64):
    diagnosis = json.loads(arm64.run("python3 -m opctl doctor --json"))

    passed = {check["check"] for check in diagnosis["checks"] if check["status"] == "ok"}
    assert {"architecture", "daemon", "libpfm4", "pmu"} <= passed
