"""The names of callers in generated code, from the names blocks of a store to its reports."""

import random
from collections import Counter
from unittest import mock

import pytest

import opctl
from opcore.model.frames import SymbolicFunction
from opcore.model.images import ANON_IMAGE, Image
from opcore.model.jit_callers import caller_addresses, with_caller_names
from opcore.model.stacks import ARC, TRUNCATED, WHOLE, Stacks
from opcore.store.entries import On
from opctld.maintenance import compaction
from opctld.maintenance.tiers import DAY_NS as DAY
from tests.support.command import Opctl
from tests.support.graphs import joined, places
from tests.support.jit import folded
from tests.support.maintenance import maintain, maintained, sound
from tests.support.replay import launch, mmap
from tests.support.stores import MINUTE, NOON, clock_at, counts, stacks, writing
from tests.support.unwinding import Unwinder, plain_table, user_sample

ANON, LIBRARY = Image(ANON_IMAGE), Image("/lib")


def flush(store, series, names=None, at=NOON + MINUTE // 2):
    """Store series, and names by image and pid."""
    given = {(image, (pid, 1)): own for (image, pid), own in (names or {}).items()}
    stored = sum(histogram.samples for histogram in series.values())
    with clock_at(at):
        store.writer.commit(series, {"stored": stored}, {0: given} if given else {})


def through(at, pid, *addresses, samples=1, **key):
    frames = at["main"], *((ANON, address) for address in addresses), at["exp"]
    return stacks({frames: samples}, pid=pid, process_start_ns=1, **key)


def stored(path):
    return {" ".join(stack): count for stack, count in folded(Opctl(path)).items()}


def test_only_callers_are_named_and_arcs_are_left_alone():
    made, function = Stacks(), SymbolicFunction(Image("/a.py"), "f")
    made.add_stack([(ANON, 1), (ANON, 2), (ANON, 3), (LIBRARY, 1), (LIBRARY, 2)], 1, 10)
    made.add_stack([(ANON, 1)], 2, 20)
    made.add_stack([(function, 9), (ANON, 1), (ANON, 4)], 3, 30, TRUNCATED)
    made.add_stack([(ANON, 5), (ANON, 1), (LIBRARY, 2)], 4, 40, ARC)
    before = made.counts()

    named = with_caller_names(made, {1: "one", 2: "", 4: "leaf", 5: "arc"})

    one = (SymbolicFunction(ANON, "one"), 0), (ANON, 0)
    assert named.counts() == {
        (WHOLE, (*one, (ANON, 0), (ANON, 3), (LIBRARY, 1), (LIBRARY, 2))): (1, 10),
        (WHOLE, ((ANON, 1),)): (2, 20),
        (TRUNCATED, ((function, 9), (ANON, 0), (ANON, 4))): (3, 30),
        (ARC, ((ANON, 5), (ANON, 1), (LIBRARY, 2))): (4, 40),
    }
    assert (caller_addresses(made), caller_addresses(named)) == ({1, 2, 3}, {3})
    assert made.counts() == before
    assert (named.has_symbolic_frames, named.has_symbolic_ends) == (True, False)


def two_processes(store):
    """Both have code at the same addresses, one of which is also an offset in the library."""
    at = places(store)
    library, offset = at["exp"]
    series = [through(at, pid, offset, 0x9000, samples=pid) for pid in (1, 2)]
    series += [through(at, 3, 0x5000 + address, 0x6000 + address) for address in range(4)]
    flush(store, joined(*series), {(library, 1): {offset: "f", 0x9000: "g"}})
    flush(store, {}, {(library, 2): {offset: "g", 0x9000: ""}})


TWO_PROCESSES = {"main f g exp": 1, "main g [anon]+0x0 exp": 2, "main [anon]+0x0 [anon]+0x0 exp": 4}


def test_each_process_has_its_own_names_even_late_and_unnamed_callers_are_one_frame(tmp_path):
    with maintained(tmp_path) as store:
        two_processes(store)
        assert stored(store.path) == TWO_PROCESSES
        assert maintain(store, NOON + 3 * DAY).problem is None

    cli = Opctl(store.path)
    rows = cli.json("report", "-l", "--inclusive")["rows"]
    assert stored(store.path) == TWO_PROCESSES
    assert +cli.stored("symbol") == {"exp": 7}
    assert sound(store.path).total == 7
    assert {row["symbol"]: row["inclusive_samples"] for row in rows} == {
        "main": 7,
        "exp": 7,
        "[anon]+0x0": 6,
        "g": 3,
        "f": 1,
    }


def test_archive_has_the_names(tmp_path):
    with maintained(tmp_path) as store:
        two_processes(store)

    Opctl(store.path)("archive", "-o", tmp_path / "archive")

    assert stored(tmp_path / "archive") == TWO_PROCESSES


@pytest.mark.parametrize("separate", [[], ["process"]])
def test_process_shows_only_if_it_was_asked_for(tmp_path, separate):
    with writing(tmp_path) as store:
        with clock_at(NOON):
            events = [{"name": "cpu-clock", "frequency": 199}]
            store.writer.note(On(host="a", events=events, filter={}, separate=separate))
        at = places(store)
        flush(store, through(at, 5, 0x9000) | counts(ANON, {1: 1}, pid=5, process_start_ns=1))

    pids = {one.image.path: one.key.pid for one in opctl.load(tmp_path).series}

    assert pids == {ANON_IMAGE: 5, at["exp"][0].path: 5 if separate else None}


@pytest.mark.parametrize("seed", range(6))
def test_callers_have_the_first_name_from_their_flush_on_however_they_are_compacted(tmp_path, seed):
    rng = random.Random(seed)
    limits = (
        {"MAX_NEW_BLOCKS": 7, "MAX_ROWS": 30, "MAX_NAMES": 4} if seed % 2 else {"MAX_NAMES": 99}
    )
    expected, waiting = Counter(), Counter()
    with maintained(tmp_path) as store, mock.patch.multiple(compaction, **limits):
        at = places(store)
        for number in range(40):
            start, pid = NOON + number // 3 * 20 * MINUTE, rng.choice((5, 6))
            address, samples = rng.randrange(1, 6), rng.randrange(1, 99)
            names = {
                rng.randrange(1, 6): rng.choice(("f", "g", "")) for _ in range(rng.randrange(3))
            }
            series = through(at, pid, address, samples=samples, start=start)
            flush(store, series, {(at["exp"][0], pid): names} if names else {}, start + 1)
            waiting[pid, address] += samples
            for named, name in names.items():
                expected[f"main {name or '[anon]+0x0'} exp"] += waiting.pop((pid, named), 0)
            if number % 13 == 12:
                assert maintain(store, NOON + number * DAY).problem is None
    expected["main [anon]+0x0 exp"] += waiting.total()

    assert stored(store.path) == +expected


@pytest.mark.parametrize(("separate", "native_pid"), [((), None), (("process",), 7)])
def test_drain_leaves_a_pid_only_on_the_series_that_need_one(separate, native_pid):
    machine = Unwinder({"/app": plain_table(), "/lib": plain_table()})
    machine.drain.samples.configure(separate=separate)
    machine.processes[0].write(
        launch(10, 7, "/app"),
        mmap(12, 7, 0x5000, 0x1000, "/lib", inode=2),
        mmap(13, 7, 0x9000, 0x1000, "//anon", inode=0),
    )
    machine.samples[0].write(
        user_sample(20, 7, 0x1300, [0x9100, 0x1011]),
        user_sample(21, 7, 0x5300, [0x1011]),
        user_sample(22, 7, 0x9300, [0x1011]),
    )
    for now in (30, 40, 50):
        machine.drain.drain(now)
        machine.resolve()

    pids = {series.image: series.pid for series in machine.series(60)}

    assert pids == {"/app": 7, "/lib": native_pid, ANON_IMAGE: 7}
