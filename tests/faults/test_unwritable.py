"""A store that is full, read-only, failing or hung costs no sample that memory can hold."""

import contextlib
import errno
import itertools
import random
import shutil
import time
from pathlib import Path

import pytest

import opctl
from opanalysis.load.verification import verify
from opcore.errors import StoreError
from tests.faults.mounts import confined
from tests.faults.saboteur import Sabotaged
from tests.support.checks import assert_balanced, assert_refused, wait_until
from tests.support.command import has_ended
from tests.support.programs import compile_c, run
from tests.support.stores import MINUTE, counts, writing

pytestmark = pytest.mark.needs_perf


@pytest.fixture
def mounted(scratch, public):
    with confined(scratch / "session", f"{public}/*") as cli:
        yield cli


def samples_in(cli, symbol):
    rows = cli.json("report", "--by", "symbol")["rows"]
    return sum(row["samples"] for row in rows if row["symbol"] == symbol)


def assert_all_is_stored_once(cli):
    cli("stop")
    status = cli.json("status")
    samples = status["samples"]
    assert_balanced(samples)
    assert (samples["pending"], samples["dropped"], status["store_error"]) == (0, 0, None)
    assert samples["stored"] == cli.json("report")["total"]
    assert cli.json("verify")["ok"]


def held_by(process):
    """Yield the paths of open files. Unlike psutil, this stats none, and so cannot hang."""
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            yield str(link.readlink())


def fill(cli, by, disk=None):
    folder = cli.seen(disk or cli.session_dir) / "filler"
    folder.mkdir()
    with contextlib.suppress(OSError):
        for number in itertools.count():
            (folder / str(number)).write_bytes(bytes(2**20 if by == "bytes" else 0))
    return folder


@pytest.mark.parametrize("runs_out_of", ["bytes", "inodes"])
def test_full_disk_then_space_again(mounted, scratch, spin, runs_out_of):
    newcomer = compile_c(scratch / "newcomer", "spin.c", "-DHOT=while_full")
    mounted.mount_tmpfs(mounted.session_dir, "size=16m,nr_inodes=200")
    mounted.start("--flush-interval", "100ms")
    run(spin, 0.1)
    mounted("dump")
    acknowledged = samples_in(mounted, "hot")
    filler = fill(mounted, runs_out_of)
    run(newcomer, 0.2)

    assert "No space left" in wait_until(lambda: mounted.client.status()["store_error"])
    for command in (["dump"], ["dump"], ["save", "full"]):
        assert_refused(mounted.attempt(*command), 1, "No space left", "free some space")
    assert samples_in(mounted, "hot") == acknowledged > 0
    assert mounted.json("verify")["ok"]

    newcomer.unlink()
    shutil.rmtree(filler)
    wait_until(lambda: not mounted.client.status()["store_error"])
    assert samples_in(mounted, "while_full") > 0
    assert_all_is_stored_once(mounted)


def test_reset_makes_room_on_a_full_disk_and_counts_what_it_gave_up(mounted, scratch, spin):
    mounted.mount_tmpfs(mounted.session_dir)
    mounted.start("--flush-interval", "1h", "--dependents", "none")
    run(spin, 0.1)
    mounted("dump")
    fill(mounted, "bytes")
    run(compile_c(scratch / "newcomer", "spin.c", "-DHOT=while_full"), 0.1)
    assert mounted.attempt("dump").returncode == 1
    pending = mounted.client.status()["samples"]["pending"]

    mounted("reset")

    status = mounted.client.status()
    assert status["reasons"]["dropped_by_reset"] == status["samples"]["dropped"] == pending > 0
    assert mounted.json("report")["total"] == 0


@pytest.fixture
def on_a_shared_disk(scratch, public):
    with confined(scratch / "disk/session", f"{public}/*") as cli:
        cli.mount_tmpfs(scratch / "disk")
        yield cli


def test_max_disk_makes_room_on_a_disk_that_is_quite_full(on_a_shared_disk, spin):
    mounted, disk = on_a_shared_disk, on_a_shared_disk.session_dir.parent
    began, rng = (time.time_ns() // MINUTE - 200) * MINUTE, random.Random(0)
    with writing(mounted.seen(mounted.session_dir)) as store:
        store.begin(at=began)
        for start in range(began, began + 100 * MINUTE, MINUTE):
            offsets = dict.fromkeys(rng.sample(range(1 << 40), 5000), 1)
            store.flush(counts("/old", offsets, start=start), at=start + MINUTE)
    mounted.start("--flush-interval", "100ms", "--dependents", "none")
    wait_until(lambda: mounted.client.status()["store"]["passes"])
    fill(mounted, "bytes", disk)
    run(spin, 0.1)
    assert "No space left" in wait_until(lambda: mounted.client.status()["store_error"])

    mounted("start", "--max-disk", "1M")

    wait_until(
        lambda: (now := mounted.client.status())["store"]["expired"] and not now["store_error"]
    )
    wait_until(lambda: not mounted.client.status()["store"]["problem"])
    mounted("stop")
    status = mounted.client.status()
    assert samples_in(mounted, "hot") > 0
    assert 0 < status["store"]["expired"] < 500_000
    total = 500_000 - status["store"]["expired"] + status["samples"]["stored"]
    assert (mounted.json("report")["total"], status["samples"]["dropped"]) == (total, 0)
    assert mounted.json("verify")["ok"]


def test_crash_on_a_full_disk_keeps_what_was_acknowledged(mounted, spin, faults):
    mounted.mount_tmpfs(mounted.session_dir)
    mounted.start("--flush-interval", "1h")
    run(spin, 0.1)
    mounted("dump")
    acknowledged = mounted.json("report")["total"]
    filler = fill(mounted, "bytes")
    run(faults)
    assert mounted.attempt("dump").returncode == 1
    mounted.kill()

    assert_refused(mounted.attempt("start"), 1, "No space left")
    shutil.rmtree(filler)
    mounted("start")
    mounted("shutdown")
    assert mounted.json("report")["total"] == acknowledged
    assert mounted.json("verify")["ok"]


def test_store_that_turns_read_only_and_back(mounted, scratch, spin):
    # Apart from the lock and the log, which are open for writing and so would forbid the remount.
    mounted.session_dir.mkdir(0o700)
    parts = [mounted.session_dir / name for name in ("samples", "images")]
    for part in parts:
        mounted.mount_tmpfs(part)
    mounted.start("--flush-interval", "1h")
    run(spin, 0.1)
    mounted("dump")
    acknowledged = mounted.json("report")["total"]
    wait_until(lambda: mounted.client.status()["store"]["passes"])
    for part in parts:
        mounted.mount("-o", "remount,ro", part)
    run(compile_c(scratch / "newcomer", "spin.c", "-DHOT=while_read_only"), 0.2)
    (scratch / "newcomer").unlink()

    for command in (["dump"], ["save", "x"], ["reset"], ["start", "--frequency", "99"]):
        assert_refused(mounted.attempt(*command), 1, "Read-only file system")
    status = mounted.json("status")
    assert (status["state"], "Read-only" in status["store_error"]) == ("running", True)
    assert mounted.json("report")["total"] == acknowledged

    for part in parts:
        mounted.mount("-o", "remount,rw", part)
    assert_all_is_stored_once(mounted)
    assert samples_in(mounted, "while_read_only") > 0


def test_store_that_hangs(mounted, scratch, spin):
    newcomers = [compile_c(scratch / f"new{n}", "spin.c", f"-DHOT=hung{n}") for n in range(3)]
    with mounted.served_by_fuse() as server:
        mounted.launch_patched({"opcore.store.stalls.TIMEOUT_SECONDS": 1}, prefix=mounted.enter)
        daemon = mounted.start("--flush-interval", "100ms", "--verbose")
        run(spin, 0.1)
        mounted("dump")
        server.suspend()
        run(spin, 0.1)

        assert "has not returned" in wait_until(lambda: mounted.client.status()["store_error"])
        assert_refused(mounted.attempt("dump", "--timeout", "300ms"), 1, "did not answer")
        for program in newcomers:
            before = mounted.json("status")["samples"]["pending"]
            run(program, 0.2)
            wait_until(lambda before=before: mounted.client.status()["samples"]["pending"] > before)
            # Nothing may be left waiting for the store with the program's file in its hands.
            wait_until(lambda: not any("/new" in path for path in held_by(daemon)))
            program.unlink()
        apps = {row["app"] for row in mounted.json("counters")["rows"]}
        assert apps >= set(map(str, newcomers))

        server.resume()
        assert_all_is_stored_once(mounted)
        assert all(samples_in(mounted, f"hung{n}") for n in range(3))
        mounted("shutdown")


@pytest.mark.parametrize("first", [["reset"], ["save", "late"], ["remove", "old"]], ids=" ".join)
def test_commands_that_time_out_on_a_hung_store_are_called_off(mounted, spin, first):
    with mounted.served_by_fuse() as server:
        mounted.start("--flush-interval", "1h")
        mounted("save", "old")
        run(spin, 0.1)
        mounted("dump")
        acknowledged = samples_in(mounted, "hot")
        wait_until(lambda: mounted.client.status()["store"]["passes"])
        server.suspend()

        # The first has begun when it hangs, and the others wait for their turn.
        for command in (first, ["reset"], ["stop"], ["shutdown"]):
            assert_refused(mounted.attempt(*command, "--timeout", "300ms"), 1, "did not answer")
        server.resume()
        mounted("dump")

        assert mounted.json("status")["state"] == "running"
        assert samples_in(mounted, "hot") == acknowledged > 0
        assert {one["name"] for one in mounted.json("sessions")["sessions"]} == {"current", "old"}
        mounted("shutdown")


def test_daemon_outlives_a_store_that_is_gone_for_good(mounted, spin):
    with mounted.served_by_fuse() as server:
        mounted.start("--flush-interval", "100ms")
        run(spin, 0.1)
        mounted("dump")
        server.kill()
        wait_until(lambda: has_ended(server))
        run(spin, 0.1)

        assert "not connected" in wait_until(lambda: mounted.client.status()["store_error"])
        assert_refused(mounted.attempt("dump"), 1, "not connected", "holds the samples in memory")
        assert mounted.json("status")["state"] == "running"


@pytest.mark.parametrize("lasts", [False, True], ids=["once", "from then on"])
def test_error_in_each_call_of_a_dump_is_reported_and_the_retry_counts_once(
    cli, tmp_path, spin, lasts
):
    struck = set()
    with Sabotaged(cli, tmp_path) as daemon:
        daemon.launch()
        assert daemon.settled()
        for call in itertools.count():
            cli.client.reset()  # So that the dump has folders and files to make.
            run(spin, 0.01)
            pending = daemon.pending()
            with daemon.armed(call, error=errno.EIO, lasts=lasts), contextlib.suppress(StoreError):
                cli.client.dump()
            cli.client.dump()

            assert opctl.load(cli.session_dir).total == pending, daemon.struck
            assert verify(str(cli.session_dir)).problems == [], daemon.struck
            if not daemon.struck:
                break
            struck.add(daemon.struck.split()[0])

    assert struck >= {"openat64", "mkdirat", "write", "fdatasync", "fsync"}
