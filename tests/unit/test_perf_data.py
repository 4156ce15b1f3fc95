"""The conversion of made-up perf.data files, whose right answer is known."""

import random
import resource
from collections import Counter

import pytest

from opanalysis.imports import perf
from opanalysis.imports.conversion import Options
from opcollect.perfdata import conversion, events, replay
from opcore.errors import OpctlError
from opcore.store import access, kept
from opcore.symboltable import SymbolTable
from tests.support import perffiles as files
from tests.support.perffiles import (
    ROUND,
    USUAL,
    Converted,
    attributes,
    in_file_mode,
    in_pipe_mode,
    words,
)
from tests.support.replay import SECOND, comm, fork, launch, leave, lost, mmap, record, sample

KERNEL = 0xFFFF800080000000
BUILD = "ab" * 20
ONE_SAMPLE = launch(10, 7, "/a"), sample(20, 7, 0x1010)


@pytest.fixture
def converted(tmp_path):
    return lambda *arguments: Converted(tmp_path, *arguments)


@pytest.mark.parametrize("kind", [81, 83])
@pytest.mark.parametrize("wrap", [in_file_mode, in_pipe_mode])
def test_same_records_give_the_same_in_every_wrapping(converted, wrap, kind):
    records = launch(10, 7, "/a") + b"".join(sample(20 + n, 7, 0x1010) for n in range(50))
    plain = converted(in_file_mode(records))
    packed = converted(wrap(*files.compressed(records, kind=kind)))

    assert plain.counts == packed.counts == {("/a", 0x10): 50}
    assert plain.outcome.fingerprint == packed.outcome.fingerprint
    assert plain.outcome.fingerprint != converted(wrap(*ONE_SAMPLE)).outcome.fingerprint


@pytest.mark.parametrize("round_length", [7, 400])
def test_rings_that_are_read_in_turn_are_put_in_order(converted, monkeypatch, round_length):
    monkeypatch.setattr(replay, "MAX_HELD_BYTES", 2 * 1024**2)  # The samples take twice that.
    chance, data, expected = random.Random(1), [launch(10, 7, "/a")], Counter()
    rings = [[], [], []]
    for step in range(2000):
        time = (step + 1) * SECOND // 10
        chance.choice(rings).append(mmap(time, 7, 0x8000, 0x1000, f"/lib{step % 5}"))
        chance.choice(rings).extend(sample(time + n, 7, 0x8010) for n in range(1, 51))
        expected[f"/lib{step % 5}", 0x10] += 50
        if step % round_length == 0 or step == 1999:
            data += [*rings[0], *rings[1], *rings[2], ROUND]
            rings = [[], [], []]

    assert converted(in_file_mode(*data)).counts == expected


def test_file_that_cannot_be_ordered_within_the_bound_is_refused(converted, monkeypatch):
    monkeypatch.setattr(replay, "MAX_HELD_BYTES", 100_000)
    backwards = [sample(10**6 - n, 7, 0x1010) for n in range(10_000)]

    with pytest.raises(OpctlError, match="too far out of order"):
        converted(in_file_mode(*backwards))


def test_more_addresses_and_processes_than_the_drain_holds_at_once_lose_nothing(converted):
    spread = (sample(20 + n, 7, 0x1000 + n) for n in range(600_000))
    children = (fork(n, n, 7) + sample(n + 1, n, 0x1000) for n in range(10**6, 10**6 + 140_000))
    found = converted(
        in_file_mode(launch(10, 7, "/a", length=10**6), *spread, *children), "process"
    )

    assert len(found.counts) == 600_000
    assert found.counts.total() == found.session.journal.accounting()["stored"] == 740_000


def test_process_lasts_until_its_last_thread_ends(converted):
    filler = [sample(n * SECOND // 1000, 7, 0x1010, tid=8) for n in range(1, 30_001)]
    data = in_file_mode(launch(10, 7, "/a"), fork(20, 7, 7, tid=8), leave(30, 7), *filler)

    assert converted(data).counts == {("/a", 0x10): 30_000}


def test_process_that_was_running_has_its_program_and_a_kernel_thread_the_kernel(converted):
    def named(pid):
        return record(3, 0, words(pid << 32 | pid, ord("x"), 0, 0))

    data = in_file_mode(
        *(named(2), named(7), mmap(0, 7, 0x500, 0x100, "/data", misc=2 | 1 << 13)),
        *(mmap(0, 7, 0x1000, 0x1000, "/a"), mmap(0, 7, 0x8000, 0x1000, "/lib")),
        *(sample(20, 7, 0x8010), sample(21, 2, KERNEL, mode=1)),
    )

    pairs = {(one.key.app, one.image.path) for one in converted(data).series}
    assert pairs == {("/a", "/lib"), ("[kernel]", "[kernel]")}


def test_threads_have_the_names_that_they_had_at_each_sample(converted):
    """Records with no time are perf's list of what was running already."""
    data = in_file_mode(
        *(comm(0, 2, name="kthreadd"), comm(0, 7, name="app"), comm(0, 7, tid=8, name="early")),
        *(mmap(0, 7, 0x1000, 0x1000, "/a"), fork(10, 7, 7, tid=9, parent_tid=8)),
        *(sample(20, 7, 0x1010, tid=tid) for tid in (7, 8, 9)),
        *(comm(30, 7, tid=9, name="fifteen-letters"), sample(40, 7, 0x1010, tid=9)),
        *(leave(50, 7, tid=9), fork(60, 7, 7, tid=9), sample(70, 7, 0x1010, tid=9)),
        *(fork(80, 11, 7), sample(81, 11, 0x1010), launch(90, 11, "/b"), sample(99, 11, 0x1010)),
        sample(100, 2, KERNEL, mode=1),
    )

    keys = [one.key for one in converted(data, "thread").series]

    assert Counter((key.thread, key.thread_name, key.app) for key in keys) == Counter(
        [
            *((2, "kthreadd", "[kernel]"), (7, "app", "/a"), (8, "early", "/a")),
            *((9, name, "/a") for name in ("early", "fifteen-letters", "app")),
            *((11, "app", "/a"), (11, "name", "/b")),
        ]
    )
    assert {one.key.thread_name for one in converted(data, "process").series} == {None}


def test_lost_records_end_the_names_of_threads_but_not_their_mappings(converted):
    threads = range(8, 2008)  # More than the drain is given at once.
    data = in_file_mode(
        *(comm(0, 7, name="app"), mmap(0, 7, 0x1000, 0x1000, "/a")),
        *(fork(10, 7, 7, tid=tid) for tid in threads),
        *(sample(20, 7, 0x1010, tid=8), lost(30, 1), fork(35, 7, 7, tid=5000)),
        *(sample(40, 7, 0x1010, tid=tid) for tid in (7, *threads, 5000)),
        *(comm(50, 7, tid=8, name="again"), sample(60, 7, 0x1010, tid=8)),
    )

    series = converted(data, "thread").series

    assert Counter(one.key.thread_name for one in series) == {"app": 1, None: 2002, "again": 1}
    assert {(one.key.app, one.image.path) for one in series} == {("/a", "/a")}


def test_every_field_before_the_cgroup_is_stepped_over(converted):
    fields = (
        USUAL | files.ADDR | files.CPU | files.PERIOD | files.CHAIN | files.RAW | files.BRANCHES
    )
    fields |= files.REGS | files.STACK | files.WEIGHT | files.REGS_INTR | files.CGROUP
    chain = 3, 2**64 - 512, 0x1010, 0x1021
    rest = 0xDA7A, 3, 77, *chain, 12, 0, 1, 0, 0, 0, 2, 0, 0, 16, 0, 0, 16, 9, 2, 0, 0, 5

    def with_cpu(data):
        return record(data[0], int.from_bytes(data[4:6], "little"), data[8:] + words(3))

    group = record(19, 0, words(5) + b"/a/b".ljust(8, b"\0") + words(0, 5))
    records = map(with_cpu, (group, mmap(10, 7, 0x1000, 0x1000, "/a")))
    event = attributes(fields, registers=3)
    data = in_file_mode(*records, sample(20, 7, 0x1010, extras=rest), events=[event])

    (series,) = converted(data, "cpu").series
    assert (series.key.cpu, series.key.cgroup, series.histogram.events) == (3, "/a/b", 77)
    ((_, frames),) = series.histogram.stacks.counts()
    assert [offset for _, offset in frames] == [0x20, 0x10]


def test_losses_are_counted_once_and_told(converted):
    closing_total = record(13, 0, words(5, 0, 0))
    found = converted(in_file_mode(*ONE_SAMPLE, lost(30, 4), closing_total, sample(40, 7, 0x1010)))

    assert found.session.journal.accounting()["lost"] == 5
    assert found.counts == {("/a", 0x10): 2}
    assert "perf lost 5 records" in found.outcome.warnings[0]


def test_build_id_of_a_path_that_held_two_files_names_neither(converted):
    again = mmap(30, 7, 0x1000, 0x1000, "/a", inode=2), sample(40, 7, 0x1010)

    assert converted(in_file_mode(*ONE_SAMPLE, builds={"/a": BUILD})).images["/a"].build == BUILD
    found = converted(in_file_mode(*ONE_SAMPLE, *again, builds={"/a": BUILD}))
    assert [image.build for image in found.session.images] == [None]


def arm64_kernel():
    return in_file_mode(
        files.kernel_mmap("[kernel.kallsyms]_text", KERNEL, 0x20000, KERNEL),
        files.kernel_mmap("[later]", KERNEL + 0x31000, 0x1000),
        files.kernel_mmap("/lib/modules/6/my-mod.ko.xz", KERNEL + 0x30000, 0x9000),
        *(sample(20, 7, KERNEL + at, mode=1) for at in (0x10024, 0x30008, 0x31004, 0x90000)),
        machine="aarch64",
        builds={"[kernel.kallsyms]": BUILD, "/lib/modules/6/my-mod.ko.xz": "cd" * 16},
    )


def test_other_kernel_is_named_from_the_cached_kallsyms_of_another_boot(converted, tmp_path):
    folder = tmp_path / ".build-id" / BUILD[:2] / BUILD[2:]
    folder.mkdir(parents=True)
    lines = "ffff0000 T _text", "100000000 T _stext", "100000020 T work", "100000100 T _etext"
    (folder / "kallsyms").write_text("\n".join(lines))

    found = converted(arm64_kernel())

    assert set(found.counts) == {
        ("[kernel]", 0x24),
        ("[my_mod]", 8),
        ("[later]", 4),
        ("[kernel]", 0),
    }
    assert (found.images["[my_mod]"].build, found.images["[later]"].build) == ("cd" * 16, None)
    (kernel,) = (image for image in found.session.images if image.build == BUILD)
    with access.open_for_reading(found.scratch) as root:
        assert SymbolTable.from_bytes(kept.load(root, kernel.symbols)).find(0x24).name == "work"


def test_kernel_whose_start_cannot_be_placed_gets_no_build_to_be_misnamed_by(converted):
    found = converted(arm64_kernel())

    assert {image.build for image in found.session.images if image.path == "[kernel]"} == {None}
    assert "2 samples of the kernel get no names" in found.outcome.warnings[0]


def test_memory_is_limited_only_while_converting_and_a_bug_is_quoted(tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError(resource.getrlimit(resource.RLIMIT_DATA)[0])

    (tmp_path / "in").write_bytes(bytes(10))
    monkeypatch.setattr(conversion, "convert", fail)
    before = resource.getrlimit(resource.RLIMIT_DATA)

    with pytest.raises(OpctlError, match=f"in: RuntimeError: {1536 * 1024**2 + 320}\n"):
        perf.convert(str(tmp_path / "in"), str(tmp_path), Options())

    assert resource.getrlimit(resource.RLIMIT_DATA) == before


def test_file_cut_anywhere_is_said_to_be_truncated(converted):
    data = in_file_mode(*ONE_SAMPLE, builds={"/a": BUILD})
    for length in range(0, len(data), 5):
        with pytest.raises(OpctlError, match="it is truncated"):
            converted(data[:length])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (in_pipe_mode(*ONE_SAMPLE)[:-3], "truncated: it ends in the middle of a record"),
        (in_file_mode(*files.compressed(b"".join(ONE_SAMPLE)[:-8])), "truncated"),
        (in_file_mode(), "perf did not finish it"),
        (b"2ELIFREP" + bytes(200), "big-endian"),
        (b"PERFFILE" + bytes(200), "first format"),
        (in_file_mode(launch(10, 7, "/a")), "holds no samples"),
        (in_file_mode(ROUND, features={19: b""}), "perf stat"),
        (in_file_mode(record(71, 0, words(8)), b"a trace!", features={18: b""}), "hardware trace"),
        (in_file_mode(ROUND, features={27: words(2 << 32)}), "other than zstd"),
        (in_file_mode(record(81, 0, b"no zstd here")), "cannot be unpacked"),
        (in_file_mode(bytes(8)), "impossible length"),
        (in_file_mode(*ONE_SAMPLE, events=[attributes(USUAL | files.PERIOD)]), "is shorter"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal_names_its_cause(converted, data, cause):
    with pytest.raises(OpctlError, match=cause) as refusal:
        converted(data)

    assert refusal.value.hint


@pytest.mark.parametrize(
    ("spellings", "names"),
    [
        ("cpu-clock:ppp cycles:Pu page-faults/period=5/k", "cpu-clock cycles:u page-faults:k"),
        ("sched:sched_switch cpu/event=0x3c,freq=9/P", "sched:sched_switch cpu/event=0x3c/"),
        ("cpu_core/cycles/P cpu_atom/cycles/P", "cpu_core/cycles/ cpu_atom/cycles/"),
        ("cycles:G cycles:H cs cs", "cycles:G cycles:H cs cs#2"),
    ],
)
def test_events_are_named_as_a_recording_names_them_but_never_alike(spellings, names):
    parsed = events.Attributes.parse(attributes())
    listed = [events.Event(parsed, [], spelling) for spelling in spellings.split()]

    assert events.names_of(listed) == names.split()
