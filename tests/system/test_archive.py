"""A profile taken on the real kernel, and read where nothing else of it is left."""

import shutil

import pytest

import opctl
from opanalysis.symbols import running
from tests.support.checks import assert_share
from tests.support.command import OPCTL
from tests.support.programs import compile_c, run

pytestmark = pytest.mark.needs_perf

CLOCK_READER = """
#include <time.h>
#include <unistd.h>
int main(void)
{
    struct timespec now;
    while (clock() < CLOCKS_PER_SEC / 2)
        for (int i = 0; i < 100; i++) {
            clock_gettime(CLOCK_MONOTONIC, &now);
            clock_getres(CLOCK_MONOTONIC, &now);
            time(0);
            if (i % 10 == 0)
                getppid();
        }
}
"""


def archive_and_remove(cli, archive, program, *arguments, keep="symbols"):
    cli.start("--keep", keep)
    run(program, *arguments)
    cli("shutdown")
    cli("archive", "-o", archive, "--image", program)
    report = opctl.load(cli.session_dir, image=program).report("image,symbol")
    shutil.rmtree(cli.session_dir)
    program.unlink()
    return report


def assert_named(profile):
    rows = profile.rows("symbol,line")
    hot, cold = ([row for row in rows if row["symbol"] == name] for name in ("hot", "cold"))
    hot_samples = sum(row["samples"] for row in hot)
    assert_share(hot_samples, sum(row["samples"] for row in hot + cold), 0.75)
    assert all("/workloads/" in row["line"] for row in hot + cold)


@pytest.mark.parametrize(
    ("build_id", "has_debuglink"), [("sha1", False), ("sha1", True), ("none", True)]
)
def test_stripped_program_is_named_elsewhere(cli, scratch, tmp_path, build_id, has_debuglink):
    program = compile_c(scratch / "app", "spin.c", f"-Wl,--build-id={build_id}")
    debug_file, archive = tmp_path / "app.debug", tmp_path / "app.tar.zst"
    run("objcopy", "--only-keep-debug", program, debug_file)
    link = [f"--add-gnu-debuglink={debug_file}"] if has_debuglink else []
    run("objcopy", "--strip-all", *link, program)

    archive_and_remove(cli, archive, program, 0.5)

    assert "hot" not in {row["symbol"] for row in opctl.load(archive=archive).rows("symbol")}
    assert_named(opctl.load(archive=archive, debug_file=debug_file))
    run(OPCTL, "archive", "--add", debug_file, archive)
    debug_file.unlink()
    assert_named(opctl.load(archive=archive))
    assert run(OPCTL, "verify", "--archive", archive) == ""


@pytest.mark.parametrize("keep", ["none", "symbols", "binaries"])
def test_vdso_and_kernel_names_come_from_the_archive(cli, scratch, tmp_path, monkeypatch, keep):
    (scratch / "clock.c").write_text(CLOCK_READER)
    program = compile_c(scratch / "clock", scratch / "clock.c")

    before = archive_and_remove(cli, tmp_path / "clock.tar.zst", program, keep=keep)
    # As on a machine that runs another kernel.
    monkeypatch.setattr(running, "symbols_of", lambda image: None)
    monkeypatch.setattr("opanalysis.symbols.files.finder.own_vdso", lambda: b"")

    profile = opctl.load(archive=tmp_path / "clock.tar.zst")
    assert profile.rows("image,symbol") == before["rows"]
    for image in ("[kernel]", "[vdso]"):
        assert any(row["image"] == image and "+0x" not in row["symbol"] for row in before["rows"])
