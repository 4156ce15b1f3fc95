"""The kinds of images and the units of events, which follow from what is stored."""

import pytest

from opcore.model.events import Unit, is_clock, unit_of
from opcore.model.images import Image, ImageKind

BUILD = "ab" * 20


@pytest.mark.parametrize(
    ("image", "kind"),
    [
        (Image("/bin/[", BUILD), ImageKind.FILE),
        (Image("/tmp/[kernel]"), ImageKind.FILE),
        (Image("/run.py", "source:"), ImageKind.SOURCE),
        (Image("[anon]", "source:" + "ab" * 32), ImageKind.SOURCE),
        (Image("[kernel]", BUILD), ImageKind.KERNEL),
        (Image("[vdso]", BUILD), ImageKind.VDSO),
        (Image("[anon]"), ImageKind.JIT),
        (Image("[bpf]", None, "cd" * 32), ImageKind.BPF),
        (Image("[bpf]", "f5" * 8), ImageKind.BPF),
        (Image("[guest-kernel:800]", BUILD), ImageKind.GUEST_KERNEL),
        (Image("[guest-user]"), ImageKind.GUEST_USER),
        (Image("[hypervisor]"), ImageKind.HYPERVISOR),
        (Image("[unknown]"), ImageKind.UNKNOWN),
        (Image("[vsyscall]"), ImageKind.UNKNOWN),
        (Image("[damaged xhpl-43a2]"), ImageKind.UNKNOWN),
        (Image("[ext4]"), ImageKind.MODULE),
        (Image("[unknown module]"), ImageKind.MODULE),
    ],
)
def test_kind(image, kind):
    assert image.kind is kind


@pytest.mark.parametrize(
    "name",
    [
        *("anon", "bpf", "hypervisor", "unknown", "vsyscall", "damaged"),
        *("anon_x", "bpfilter", "guest_kernel", "kernel_x", "vdso_x"),
    ],
)
def test_module_with_a_reserved_or_similar_name_is_a_module(name):
    assert Image(f"[{name}]", BUILD).kind is ImageKind.MODULE


def test_properties_of_kinds():
    def having(name):
        return {kind.name for kind in ImageKind if getattr(kind, name)}

    assert having("is_file") == {"FILE", "SOURCE"}
    assert having("is_guest") == {"GUEST_KERNEL", "GUEST_USER"}
    assert having("is_per_process") == {"JIT", "GUEST_KERNEL", "GUEST_USER"}
    assert having("is_privileged") == {"KERNEL", "MODULE", "BPF", "GUEST_KERNEL", "HYPERVISOR"}


@pytest.mark.parametrize(
    ("event", "unit"),
    [
        ("cpu-clock", Unit.NANOSECONDS),
        ("task-clock:u", Unit.NANOSECONDS),
        ("cycles:k", Unit.COUNT),
        ("CPU_CLK_UNHALTED", Unit.COUNT),
        ("sched:cpu-clock", Unit.COUNT),
        ("", Unit.COUNT),
    ],
)
def test_unit(event, unit):
    assert (unit_of(event), is_clock(event)) == (unit, unit is Unit.NANOSECONDS)
