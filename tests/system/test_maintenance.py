"""A real daemon maintains its store while it samples."""

import os
import time

import pytest

import opctl
from opctld.maintenance.tiers import DAY_NS, HOUR_NS
from tests.support.checks import wait_until
from tests.support.programs import compile_c, run
from tests.support.stores import MINUTE, counts, writing

pytestmark = pytest.mark.needs_perf


def store_of(cli):
    return cli.client.status()["store"]


def test_daemon_merges_at_its_start_and_expires_when_given_a_retention(cli, spin):
    old = (time.time_ns() - 3 * DAY_NS) // HOUR_NS * HOUR_NS
    with writing(cli.session_dir) as store:
        store.begin(at=old)
        for start in (old, old + MINUTE):
            store.flush(counts("/old", {1: 5}, start=start), at=start + MINUTE)

    cli.start()
    wait_until(lambda: store_of(cli)["passes"])
    (series,) = opctl.load(cli.session_dir, image="/old").series
    assert (series.duration_ns, series.histogram.samples) == (HOUR_NS, 10)

    run(spin, 0.1)
    cli.start("--retention", "2d")
    wait_until(lambda: store_of(cli)["expired"])
    assert set(cli.dumped("app")) == {str(spin)}
    assert "10 samples expired" in cli("status")
    cli("verify")


def test_rebuilt_binaries_stay_within_max_disk_and_a_pruned_one_is_kept_anew(cli, scratch):
    cli.start("--keep", "binaries", "--max-disk", "1M", "--dependents", "none")
    for build in range(8):
        (scratch / "ballast").write_bytes(os.urandom(300_000))
        program = compile_c(scratch / f"build{build}", "spin.c")
        run("objcopy", f"--add-section=ballast={scratch}/ballast", program)
        run(program, 0.05)
        cli.client.dump()
    wait_until(lambda: (store := store_of(cli))["expired"] and store["bytes"] <= 1 << 20)

    cli.start("--max-disk", "1G")
    first = scratch / "build0"
    run(first, 0.05)
    cli.client.dump()
    first.unlink()

    assert cli.stored("image,symbol")[str(first), "hot"]
    cli("verify")


def test_remove_deletes_a_saved_session_and_its_kept_files(cli, scratch):
    cli.start("--dependents", "none")
    run(compile_c(scratch / "once", "spin.c"), 0.05)
    cli("save", "old")
    assert list(cli.session_dir.glob("images/*"))
    (image,) = {series.image for series in opctl.load(cli.session_dir, session="old").series}

    cli("remove", "old")

    assert [session["name"] for session in cli.json("sessions")["sessions"]] == ["current"]
    assert cli.attempt("remove", "old").returncode == 1

    def is_pruned():
        cli("save", "empty")  # The program's mappings are remembered for a moment after it ends.
        cli("remove", "empty")
        return not (cli.session_dir / f"images/{image.symbols}.zst").exists()

    wait_until(is_pruned)
