"""Time in the vDSO, and 32-bit programs, on the real kernel."""

import platform
import subprocess

import pytest

import opctl
from tests.support.command import FREQUENCY
from tests.support.programs import compile_c, run

pytestmark = pytest.mark.needs_perf


def vdso_images(cli):
    return {s.image for s in opctl.load(cli.session_dir).series if s.image.path == "[vdso]"}


def test_vdso_is_named_from_the_copy_that_was_kept(cli, scratch):
    program = compile_c(scratch / "clock", "clock.c")
    cli.start()
    run(program)
    cli("shutdown")
    cli("archive", "-o", scratch / "moved.tar.zst")

    rows = opctl.load(archive=scratch / "moved.tar.zst").rows("image,symbol")

    [image] = vdso_images(cli)
    assert image.symbols
    in_vdso = {row["symbol"]: row["samples"] for row in rows if row["image"] == "[vdso]"}
    assert sum(in_vdso.values()) > 0.1 * FREQUENCY
    assert any("clock_get" in name for name in in_vdso)
    if platform.machine() == "x86_64":  # arm64's vDSO has no unwind table.
        assert len(in_vdso) <= 8, "inner functions are grouped, though they have no symbols"


def test_32_bit_program_is_named_but_not_from_the_64_bit_vdso(cli, scratch):
    if platform.machine() != "x86_64":
        pytest.skip("the compiler builds 32-bit programs on x86-64 alone")
    program = compile_c(scratch / "clock32", "clock.c", "-m32")
    cli.start()
    try:
        run(program)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"this kernel does not run 32-bit programs: {error}")

    found = cli.dumped("image,symbol")

    assert found[str(program), "spin"] > 0.25 * FREQUENCY
    assert [image.build for image in vdso_images(cli)] == [None]
    assert all(symbol.startswith("[vdso]+0x") for image, symbol in found if image == "[vdso]")
