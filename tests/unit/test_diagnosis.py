"""The wording of refusals, and what can be told of a machine from its files."""

import errno
import os
import re
import struct
import tomllib
from pathlib import Path

import pytest

from opcollect.events.event import HARDWARE, SOFTWARE, Attributes
from opcollect.perf import refusals
from opcore.diagnosis import installation, machine
from opctld import doctor

# Those of perf_event_open(2).
ERRNOS = [
    *("E2BIG", "EACCES", "EBADF", "EBUSY", "EFAULT", "EINTR", "EINVAL", "EMFILE", "ENODEV"),
    *("ENOENT", "ENOSPC", "ENOSYS", "EOPNOTSUPP", "EOVERFLOW", "EPERM", "ESRCH"),
]
CLOCKS = "sys/devices/system/clocksource/clocksource0/available_clocksource"
DMI = "sys/class/dmi/id"


def refused(attributes, code):
    return refusals.event_refused("x", attributes, OSError(code, os.strerror(code)))


@pytest.mark.needs_perf
@pytest.mark.parametrize(
    ("rate", "verb"), [({}, "count"), ({"period": 9}, "sample"), ({"frequency": 9}, "sample")]
)
def test_every_errno_has_an_explanation_of_its_own(rate, verb):
    errors = [refused(Attributes(SOFTWARE, 999, **rate), getattr(errno, name)) for name in ERRNOS]

    assert len({error.message for error in errors}) == len(ERRNOS)
    for error in errors:
        assert error.message.startswith(f"cannot {verb} x: ")
        assert "the kernel said" not in error.message
        assert error.hint


def test_unlisted_errno_is_quoted():
    assert os.strerror(errno.EXDEV) in refused(Attributes(SOFTWARE, 0), errno.EXDEV).message


@pytest.mark.needs_perf
@pytest.mark.parametrize("kind", [HARDWARE, 3, 4], ids=["generic", "cache", "raw"])
@pytest.mark.parametrize("period", [0, 100_000])
def test_core_events_without_a_pmu_name_the_fallback(kind, period):
    if not refusals.lacks_pmu():
        pytest.skip("this machine has a PMU")
    attributes = Attributes(kind, 0, period=period)

    error = refusals.event_refused("x", attributes, refusals.refusal_of(attributes))

    assert "PMU" in error.message
    assert "--event cpu-clock" in error.hint


def test_event_that_a_present_pmu_lacks_is_not_blamed_on_the_hypervisor(monkeypatch):
    monkeypatch.setattr(refusals, "lacks_pmu", lambda: False)

    assert "opctl events" in refused(Attributes(HARDWARE, 7), errno.ENOENT).hint


@pytest.mark.needs_perf
def test_frequency_above_the_kernels_limit():
    limit = refusals.sysctl("perf_event_max_sample_rate")
    attributes = Attributes(SOFTWARE, 2, frequency=limit + 1)

    assert f"at most {limit}" in refusals.explain(attributes, refusals.refusal_of(attributes)).cause


def test_watchdog_holds_a_counter_only_of_a_pmu(monkeypatch):
    monkeypatch.setattr(refusals, "sysctl", {"nmi_watchdog": 1}.get)

    assert doctor.check_watchdog(has_pmu=False).status == "ok"
    assert doctor.check_watchdog(has_pmu=True).status == "limited"
    assert "kernel.nmi_watchdog=0" in doctor.check_watchdog(has_pmu=True).cures[0]


@pytest.mark.parametrize(
    ("files", "name", "setting"),
    [
        ({f"{DMI}/sys_vendor": "QEMU"}, "KVM", "-cpu host"),
        ({CLOCKS: "tsc kvm-clock"}, "KVM", "host-passthrough"),
        ({f"{DMI}/sys_vendor": "VMware, Inc."}, "VMware", "vpmc.enable"),
        ({CLOCKS: "hyperv_clocksource_tsc_page acpi_pm"}, "Hyper-V", "-Perfmon"),
        ({f"{DMI}/sys_vendor": "QEMU", "sys/hypervisor/type": "xen"}, "Xen", "vpmu"),
        ({f"{DMI}/product_name": "VirtualBox", CLOCKS: "kvm-clock"}, "VirtualBox", "no setting"),
    ],
)
def test_known_hypervisor_gets_its_own_setting_alone(tmp_path, files, name, setting):
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")

    cause, (fallback, cure) = machine.missing_pmu(f"{tmp_path}/")

    assert name in cause
    assert "--event cpu-clock" in fallback
    assert setting in cure


def test_unknown_hypervisor_gets_every_setting(tmp_path):
    hint = machine.missing_pmu(f"{tmp_path}/").error().hint

    assert all(name in hint for name in ("KVM", "VMware", "Hyper-V", "Xen", "VirtualBox"))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (struct.pack("<4sBB12xH", b"\x7fELF", 2, 1, 183), "arm64 (64-bit)"),
        (struct.pack("<4sBB12xH", b"\x7fELF", 1, 1, 3), "i386 (32-bit)"),
        (struct.pack(">4sBB12xH", b"\x7fELF", 2, 2, 22), "s390 (64-bit, big-endian)"),
        (struct.pack("<4sBB12xH", b"\x7fELF", 2, 1, 999), "ELF machine 999 (64-bit)"),
        (b"\x7fELF", None),
        (b"#!/bin/sh\n" * 9, None),
    ],
)
def test_architecture_of_a_file(tmp_path, content, expected):
    (tmp_path / "file").write_bytes(content)

    assert installation.architecture_of(tmp_path / "file") == expected


def test_doctor_knows_every_dependency():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

    required = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]}

    assert {distribution for distribution, _ in installation.PACKAGES.values()} == required
