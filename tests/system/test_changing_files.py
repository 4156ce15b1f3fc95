"""Binaries that are replaced, deleted, hidden in containers, oddly named, or that hang."""

import csv
import io
import os
import shutil
import sys
from pathlib import Path

import pytest

import opctl
from tests.support.checks import wait_until
from tests.support.command import FREQUENCY
from tests.support.programs import compile_c, compile_plugin, run, waiting

pytestmark = pytest.mark.needs_perf

# A daemon whose look at a file called "hung" never returns.
HANGING_DAEMON = """
import os, threading
from opctld.main import main
real_open = os.open
def open_or_hang(path, *arguments, **options):
    if os.fsencode(path).endswith(b"/hung"):
        threading.Event().wait()
    return real_open(path, *arguments, **options)
os.open = open_or_hang
main()
"""


@pytest.fixture
def builds(scratch):
    return [compile_c(scratch / f"v{n}", "spin.c", f"-DHOT=hot_v{n}") for n in (1, 2)]


def hot_rows(cli):
    cli.client.dump()
    rows = opctl.load(cli.session_dir).rows("app,image,symbol")
    return [row for row in rows if row["symbol"].startswith("hot")]


@pytest.mark.parametrize("daemon_first", [True, False])
def test_binary_replaced_while_it_runs(cli, scratch, builds, daemon_first):
    app = builds[0].rename(scratch / "app")
    if daemon_first:
        cli.start("--image", app)
    with waiting(app, 0.2, "wait") as old:
        builds[1].rename(app)
        cli.start("--image", app)
        with waiting(app, 0.2, "wait") as new:
            old.step()
            new.step()
            cli.client.dump()
    app.unlink()

    rows = hot_rows(cli)

    assert {(row["app"], row["image"]) for row in rows} == {(str(app), str(app))}
    assert sorted(row["symbol"] for row in rows) == ["hot_v1", "hot_v2"]
    assert rows[0]["build"] != rows[1]["build"]
    assert "deleted" not in cli("report", "--by", "app,image")


def test_library_overwritten_with_its_old_times_and_loaded_again_is_not_misnamed(cli, scratch):
    library, other = (
        compile_plugin(scratch / f"lib{n}.so", f"in_{n}") for n in ("first", "second")
    )
    reloader = compile_c(scratch / "reloader", "reloader.c", "-ldl")
    daemon = cli.start("--buffer-size", "1M")
    daemon.suspend()
    with waiting(reloader, library, 1) as process:
        process.step()
        shutil.copy2(other, library)
        process.step()
        daemon.resume()

        assert cli.dumped("symbol")["in_second"] == 0
    assert cli.stored("image")[str(library)] > 0


def test_deleted_library_is_named_in_each_of_many_processes(cli, scratch):
    library = compile_plugin(scratch / "libplugin.so", "in_plugin")
    reloader = compile_c(scratch / "reloader", "reloader.c", "-ldl")
    daemon = cli.start("--buffer-size", "1M")
    with waiting(reloader, library, 150) as process:
        daemon.suspend()
        process.step()
        library.unlink()
        daemon.resume()

        symbols = cli.dumped("symbol", image=library)

    # The rest are its destructors, run in mappings that have been replaced since.
    assert symbols["in_plugin"] > 0.95 * symbols.total() > 150


def test_file_in_a_container_is_never_taken_for_the_hosts(cli, builds):
    on_host, inside = builds
    cli.start("--image", on_host)
    script = f"mount --bind {inside} {on_host} && exec {on_host} 0.2 wait"
    with waiting("unshare", "-m", "sh", "-c", script) as process:
        process.step()
        cli.client.dump()
    inside.unlink()

    assert [(row["image"], row["symbol"]) for row in hot_rows(cli)] == [(str(on_host), "hot_v2")]


def test_program_on_an_overlay_that_has_ended_is_found_by_path(cli, scratch, builds):
    for name in ("lower", "upper", "work", "merged"):
        (scratch / name).mkdir()
    builds[0].rename(scratch / "lower/app")
    options = f"lowerdir={scratch}/lower,upperdir={scratch}/upper,workdir={scratch}/work"
    if os.system(f"mount -t overlay -o {options} x {scratch}/merged"):
        pytest.skip("overlayfs cannot be mounted here")
    try:
        daemon = cli.start("--buffer-size", "1M")
        daemon.suspend()
        run(scratch / "merged/app", 0.1)
        daemon.resume()
        cli.client.dump()
    finally:
        run("umount", scratch / "merged")  # It would fail if the daemon still held the file.

    assert [row["symbol"] for row in hot_rows(cli)] == ["hot_v1"]


@pytest.mark.parametrize("daemon_first", [True, False])
def test_odd_names_survive_filter_store_and_report(cli, scratch, spin, daemon_first):
    names = ["a b", "a,b", "a\nb", "a\\012b", os.fsdecode(b"a\xffb"), "a (deleted)", "a[1]*"]
    paths = [str(shutil.copy(spin, scratch / name)) for name in names]
    filters = [word for path in paths for word in ("--image", path)]
    for path in paths:
        if daemon_first:
            cli.start(*filters)
        with waiting(path, 0.05, "wait") as process:
            cli.start(*filters)
            process.step()
            cli.client.dump()
        cli("shutdown")

    rows = [
        row
        for row in cli.json("report", "--by", "app,image,symbol")["rows"]
        if row["symbol"] == "hot"
    ]
    table = csv.DictReader(
        io.StringIO(cli("report", "--csv", "--by", "app", errors="surrogateescape"))
    )

    assert sorted((row["app"], row["image"]) for row in rows) == sorted(
        zip(paths, paths, strict=True)
    )
    assert len({row["app"] for row in table}) == len(paths)
    for path in paths:
        assert set(cli.stored("app", image=[path])) == {path}


@pytest.mark.parametrize("harm", ["fifo", "symlink", "truncated", "device"])
def test_what_takes_a_librarys_place_is_not_read(cli, scratch, loader, spin, harm):
    library = compile_plugin(scratch / "libplugin.so", "in_plugin")
    other = compile_plugin(scratch / "libother.so", "in_other")
    daemon = cli.start("--buffer-size", "1M")
    daemon.suspend()
    run(loader, library, 0.1)
    if harm == "truncated":
        os.truncate(library, 100)
    else:
        library.unlink()
        if harm == "fifo":
            os.mkfifo(library)
        else:
            library.symlink_to(other if harm == "symlink" else "/dev/zero")
    daemon.resume()
    run(spin, 0.1)

    symbols = cli.dumped("symbol")

    assert symbols["hot"] > 0
    assert symbols["in_other"] + symbols["in_plugin"] == 0
    assert cli.stored("image")[str(library)] > 0.05 * FREQUENCY
    assert str(library) in cli.json("report", "-l")["warnings"][0]


def test_file_that_never_answers_stops_nothing(cli, scratch, spin):
    hung = shutil.copy(spin, scratch / "hung")
    config = scratch / "opctl.toml"
    config.write_text(f'image = "{cli.own_images}"\nevent = "cpu-clock"\nfrequency = {FREQUENCY}\n')
    line = (
        sys.executable,
        "-c",
        HANGING_DAEMON,
        "--session-dir",
        cli.session_dir,
        "--config",
        config,
    )
    with waiting("sh", "-c", 'echo ready; exec "$@"', "sh", *line) as daemon:
        wait_until(lambda: cli.attempt("status").returncode == 0)
        run(hung, 2)

        assert wait_until(lambda: cli.client.status()["samples"]["pending"] > 1.5 * FREQUENCY)
        cli("shutdown")
        assert daemon.process.wait() == 0

    assert cli.stored("image")[str(hung)] > 1.5 * FREQUENCY
    assert cli.json("report")["accounting"]["lost"] == 0


@pytest.mark.parametrize(
    ("keep", "limit", "kept_files"),
    [("none", "1M", 0), ("symbols", "1M", 1), ("binaries", "1M", 2), ("binaries", "4K", 1)],
)
def test_keep_stores_each_distinct_file_once_within_its_limit(
    cli, scratch, spin, keep, limit, kept_files
):
    copies = [shutil.copy(spin, scratch / name) for name in ("first", "second")]
    cli.start("--keep", keep, "--keep-limit", limit, "--dependents", "none")
    for copy in copies:
        run(copy, 0.2)

    assert cli.dumped("symbol")["hot"] > 0
    assert len(list(cli.session_dir.glob("images/*"))) == kept_files
    for copy in copies:
        Path(copy).write_bytes(b"rebuilt")
    assert (cli.stored("symbol")["hot"] > 0) == (keep != "none")
