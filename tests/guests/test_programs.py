"""User programs on Debian's own kernel, where overlayfs gives a mapping other numbers than stat."""

import shutil

import pytest

from tests.guests.driving import GuestOpctl
from tests.support import frames, pythons
from tests.support.checks import assert_share
from tests.support.programs import compile_c

pytestmark = pytest.mark.timeout(900)


def test_programs_on_an_overlay_are_named_whether_or_not_they_still_run(guest, share):
    spin = compile_c(share / "spin", "spin.c")
    guest.run(f"cp {spin} /opt/long; cp {spin} /opt/brief")
    cli = GuestOpctl(guest, share, "/var/lib/opctl-programs")
    cli.control("start", "--image", "/opt/long,/opt/brief", "--frequency", 500)
    guest.run("/opt/long 3; for i in 1 2 3 4 5 6 7 8 9 10; do /opt/brief 0.02; done")
    cli.control("shutdown")

    stored = cli.copy_out()

    found = stored.stored("image,symbol")
    hot, cold = found["/opt/long", "hot"], found["/opt/long", "cold"]
    assert_share(hot, hot + cold, 0.75)
    assert found["/opt/brief", "hot"] > 0
    assert "unknown_file_gone" not in stored.json("report")["accounting"]


def test_bpf_walks_frames_of_any_size_and_samples_in_the_kernel(guest, share):
    program = frames.compile_frames(share / "frames", *frames.NO_FRAME_POINTERS)
    kinds = "huge_frame", "alternate_stack", "kernel"
    guest.run(f"cp {program} /opt/frames")
    cli = GuestOpctl(guest, share, "/var/lib/opctl-stacks")
    cli.control("start", "--image", "/opt/frames", "--callgraph", "dwarf", "--frequency", 200)
    guest.run(f"/opt/frames 1 {' '.join(kinds * 5)}")
    cli.control("shutdown")

    frames.assert_walked_in_kernel(cli.copy_out(), kinds)


def test_python_frames(guest, share):
    script, library = shutil.copy(pythons.KINDS_SCRIPT, share), pythons.compile_library(share)
    kinds = "method", "generator", "thread", "callback", "fork"
    cli = GuestOpctl(guest, share, "/var/lib/opctl-python")
    cli.control(
        "start", "--image", pythons.SYSTEM_PYTHON, "--callgraph", "dwarf", "--frequency", 100
    )
    guest.run(f"{pythons.SYSTEM_PYTHON} {script} {library} 1.5 {' '.join(kinds * 2)}")
    cli.control("shutdown")

    pythons.assert_kinds_seen(pythons.folded(cli.copy_out()), kinds)
