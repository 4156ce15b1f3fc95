"""The daemon leaves a floor of its file system free, and no user can cost another their disk."""

import contextlib
import itertools
import os
import random
import shutil
import time
from pathlib import Path

import pytest

from opcore.errors import StoreError
from opcore.store.floor import Disk, Space
from tests.faults.mounts import confined
from tests.support.checks import assert_balanced, assert_refused, wait_until
from tests.support.command import ALICE, BOB
from tests.support.programs import compile_c, inside, run, waiting
from tests.support.stores import MINUTE, counts, writing

pytestmark = pytest.mark.needs_perf
MB = 1 << 20


@pytest.fixture
def node(scratch, public):
    """A store that is to share a small file system, which is mounted by `mount_disk`."""
    with confined(scratch / "disk/session", f"{public}/*") as cli:
        yield cli


def mount_disk(node, options):
    node.mount_tmpfs(node.session_dir.parent, options)


def disk_of(node):
    return Disk.of(os.statvfs(node.seen(node.session_dir.parent)))


def fill_to_below_the_floor(node):
    disk = disk_of(node)
    filler = node.seen(node.session_dir.parent) / "filler"
    filler.write_bytes(bytes(disk.free.bytes - disk.floor.bytes // 2))
    return filler


def as_user(uid, *command):
    return "setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *command


def build(path, symbols=0, function="hot"):
    """Compile spin with extra symbols. Each adds about 40 bytes to the kept table."""
    names = (f"f{random.randbytes(32).hex()}" for _ in range(symbols))
    lines = (f".globl {n}\n.type {n},%function\n{n}: nop\n.size {n},.-{n}\n" for n in names)
    source = path.with_suffix(".s")
    source.write_text("".join(lines) + '.section .note.GNU-stack,"",%progbits\n')
    return compile_c(path, "spin.c", source, f"-DHOT={function}")


def try_to_dump(node):
    with contextlib.suppress(StoreError):
        node.client.dump()
        return True
    return False


def symbols_of(node, uid):
    rows = node.json("report", "--user", uid, "--by", "symbol", "--limit", 10_000)["rows"]
    return {row["symbol"]: row["samples"] for row in rows}


class Hog:
    """Bob's ways to take disk space. Each call takes some more."""

    def __init__(self, scratch, cgroup, cleanup):
        self._scratch, self._cgroup, self._cleanup = scratch, cgroup, cleanup

    def _command(self, *command):
        return inside(self._cgroup, *as_user(BOB, *command))

    def rebuilds(self, number):
        run(*self._command(build(self._scratch / "large", 6000), 0.02))

    def keeps_running(self, number):
        program = build(self._scratch / f"large{number}", 6000)
        self._cleanup.enter_context(waiting(*self._command(program, 0.02, "wait"))).step()

    def names_jit_code(self, number):
        program = compile_c(self._scratch / "jit", "jit.c")
        process = self._cleanup.enter_context(waiting(*self._command(program, 400, "early")))
        perf_map = Path(f"/tmp/perf-{process.pid}.map")
        self._cleanup.callback(perf_map.unlink)
        lines = perf_map.read_text().splitlines()
        with open(os.open(perf_map, os.O_WRONLY), "w") as file:
            file.writelines(f"{line}{random.randbytes(450).hex()}\n" for line in lines)
        process.step()

    def varies_stacks(self, number):
        flags = "-O0", "-fno-omit-frame-pointer"
        run(*self._command(compile_c(self._scratch / "maze", "maze.c", *flags), 0.4))


@pytest.mark.parametrize("limit", ["max_disk", "floor"])
@pytest.mark.parametrize("way", ["rebuilds", "keeps_running", "names_jit_code", "varies_stacks"])
def test_one_user_cannot_cost_another_samples_or_symbols(node, scratch, cgroup, way, limit):
    mount_disk(node, "size=16m")
    if limit == "floor":
        disk = disk_of(node)
        (node.seen(node.session_dir.parent) / "filler").write_bytes(bytes(disk.spare.bytes - MB))
    node.start(
        *(
            "--frequency",
            10_000,
            "--max-disk",
            "1M" if limit == "max_disk" else "none",
        ),
        *("--cgroup", cgroup, "--callgraph", "fp", "--flush-interval", "100ms", "--slice", "1s"),
        *("--dependents", "lib" if way == "names_jit_code" else "none"),
    )

    def run_as_alice(function):
        program = build(scratch / "small", function=function)
        run(*inside(cgroup, *as_user(ALICE, program, 0.05)))
        try_to_dump(node)
        program.unlink()

    def is_at_the_limit():
        status = node.client.status()
        return status["store"]["expired"] or status["store_error"]

    run_as_alice("before")
    before = symbols_of(node, ALICE)
    with contextlib.ExitStack() as cleanup:
        take_space, beyond = getattr(Hog(scratch, cgroup, cleanup), way), 0
        for number in range(60):
            take_space(number)
            try_to_dump(node)
            assert disk_of(node).room.holds(Space())
            if (beyond := beyond + bool(beyond or is_at_the_limit())) > 3:
                break
        assert beyond
        run_as_alice("after")
        if limit == "max_disk":
            wait_until(lambda: node.client.status()["store"]["bytes"] <= MB)
        else:
            assert "free some space" in node.client.status()["store_error"]

    node("shutdown")
    after = symbols_of(node, ALICE)
    assert after["before"] == before["before"] > 0
    assert after["after"] > 0
    assert disk_of(node).room.holds(Space())
    assert node.json("verify")["ok"]


@pytest.mark.parametrize("options", ["size=4m", "size=64m,nr_inodes=40"], ids=["bytes", "inodes"])
def test_floor_holds_without_a_bound_and_shutdown_counts_the_rest(node, scratch, options):
    mount_disk(node, options)
    node.start("--max-disk", "none", "--keep", "binaries", "--dependents", "none", "--verbose")
    acknowledged = 0
    for number in itertools.count():
        run(build(scratch / f"build{number}", 0 if "inodes" in options else 4000), 0.02)
        is_written = try_to_dump(node)
        assert disk_of(node).room.holds(Space())
        if not is_written:
            break
        acknowledged = node.client.status()["samples"]["stored"]
    dump = node.attempt("dump")
    assert_refused(dump, 1, "No space left", "free some space", "holds the samples in memory")
    assert node.json("report")["total"] == acknowledged > 0

    node("shutdown")

    report = node.json("report")
    assert report["total"] == report["accounting"]["stored"] >= acknowledged
    assert node.json("verify")["ok"]


def test_commands_that_make_room_work_below_the_floor_and_nothing_else_deletes(node, spin):
    mount_disk(node, "size=16m")
    node.start("--dependents", "none", "--flush-interval", "100ms")
    run(spin, 0.1)
    node("save", "old")
    run(spin, 0.1)
    node("dump")
    acknowledged = node.json("report")["total"]
    fill_to_below_the_floor(node)
    run(spin, 0.1)
    assert "opctl remove" in wait_until(lambda: node.client.status()["store_error"])
    assert node.json("report")["total"] == acknowledged

    node("remove", "old")
    node("reset")
    run(spin, 0.1)
    node.attempt("stop")
    samples = node.client.status()["samples"]
    node("shutdown")

    assert_balanced(samples)
    report = node.json("report")
    assert (report["total"], report["accounting"]["dropped"]) == (0, samples["pending"])
    assert samples["pending"] > 0
    assert node.json("verify")["ok"]


def test_expiry_works_below_the_floor_where_merging_waits(node):
    mount_disk(node, "size=16m")
    began, rng = (time.time_ns() // MINUTE - 5000) * MINUTE, random.Random(0)
    with writing(node.seen(node.session_dir)) as store:
        store.begin(at=began)
        for start in range(began, began + 100 * MINUTE, MINUTE):
            offsets = dict.fromkeys(rng.sample(range(1 << 40), 5000), 1)
            store.flush(counts("/old", offsets, start=start), at=start + MINUTE)
    (file,) = node.seen(node.session_dir).glob("samples/current/0/*")
    unmerged = file.read_bytes()
    fill_to_below_the_floor(node)
    node.start("--dependents", "none")
    wait_until(lambda: node.client.status()["store"]["passes"])
    assert (file.read_bytes(), node.client.status()["store"]["problem"]) == (unmerged, None)

    node("start", "--retention", "4910m")

    wait_until(lambda: disk_of(node).room.holds(Space()))
    assert 0 < node.json("report")["total"] < 100_000
    assert node.json("verify")["ok"]


def test_new_store_gets_a_bound_and_a_recording_none(node, spin):
    mount_disk(node, "size=16m")
    node.start()
    assert wait_until(lambda: node.client.status()["store"]["max_bytes"]) == 4 * MB
    node("shutdown")
    shutil.rmtree(node.seen(node.session_dir))

    node("record", "--keep", "none", "--", spin, 0.05)
    node.start()

    assert wait_until(lambda: node.client.status()["store"]["notice"]) in node("status")
    assert node.client.status()["store"]["max_bytes"] is None


def test_recording_goes_on_below_the_services_floor_and_is_refused_before_a_full_disk(node, spin):
    mount_disk(node, "size=256m")
    filler = fill_to_below_the_floor(node)

    node("record", "--", spin, 0.1)
    assert symbols_of(node, 0)["hot"] > 0

    with filler.open("ab") as file:
        file.write(bytes(disk_of(node).free.bytes - MB))
    assert_refused(node.attempt("record", "--", "echo", "ran"), 1, "No space left", "--session-dir")
    assert symbols_of(node, 0)["hot"] > 0
