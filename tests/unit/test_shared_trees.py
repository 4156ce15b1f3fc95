"""Many ranks' stacks in one tree must read, merge and travel as if each had its own."""

import random
from collections import Counter
from unittest import mock

import pytest

import opctl
from opcore.model.frames import SymbolicFunction
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.model.stacks import TRUNCATED, WHOLE
from opcore.store import blocks, journal, samplefile, shared_trees
from opcore.store.expansion import ExpansionBudget
from opcore.store.merging import Merger
from opcore.store.samplefile import SampleFile
from opctld.maintenance.tiers import DAY_NS, HOUR_NS
from tests.support.command import Opctl
from tests.support.maintenance import maintain, maintained, sample_file, sound
from tests.support.stores import MINUTE, NOON, stacks

APP, LIBRARY = Image("/app"), Image("/lib.so")
SCRIPT = SymbolicFunction(Image("/run.py"), "main")
RANKS = 12


def drawn(seed, count=60, **key):
    """Return one series in the library, with stacks of every kind."""
    rng, total = random.Random(seed), Histogram()
    for root in (WHOLE, TRUNCATED):
        counted = Counter()
        for _ in range(count):
            images = rng.choices([APP, LIBRARY], k=rng.randrange(4))
            callers = [(image, rng.randrange(2)) for image in images]
            python = [(SCRIPT, 7), (APP, 5)] * rng.randrange(2)
            counted[(APP, 9), *python, *callers, (LIBRARY, rng.randrange(4))] += 1
        period = rng.choice([1000, 1000, 3])
        ((address, one),) = stacks(counted, root=root, period=period, **key).items()
        total.add(one)
    return address, total


def blocks_of(series, **options):
    merger = Merger(**options)
    for key, histogram in series:
        merger.add(key, histogram, {})
    data = blocks.preamble(samplefile.MAGIC) + b"".join(merger.blocks(1, NOON, MINUTE))
    return blocks.scan(data, samplefile.MAGIC, "file").blocks


def ranks(count=RANKS, seed=0, **key):
    pairs = (drawn(f"{seed} {rank}", rank=rank, **key) for rank in range(count))
    return [(address.key, histogram) for address, histogram in pairs]


def fill(store, minutes=3):
    for minute in range(minutes):
        start = NOON + minute * MINUTE
        series = dict(drawn(f"{minute} {n}", rank=n, job="1", start=start) for n in range(RANKS))
        store.flush(series, at=start + MINUTE // 2)


def test_series_come_back_from_a_shared_tree():
    (block,) = blocks_of(ranks())

    decoded = samplefile.decode_counts(block, is_strict=True)

    assert "stacks" not in block.content()
    assert all(histogram.shared for _, histogram in decoded)
    assert decoded == ranks()
    for (_, ours), (_, plain) in zip(decoded, ranks(), strict=True):
        assert (len(ours), ours.samples, ours.events) == (len(plain), plain.samples, plain.events)
        assert ours.encode() == plain.encode()


@pytest.mark.parametrize("seed", range(5))
def test_sums_of_shared_and_plain_series_are_those_of_plain_ones(seed):
    plain = [histogram for n in range(5) for _, histogram in ranks(seed=n)]
    shared = [
        histogram
        for n in range(5)
        for _, histogram in samplefile.decode_counts(blocks_of(ranks(seed=n))[0])
    ]
    rng, ours, expected = random.Random(seed), Histogram(), Histogram()
    order = rng.sample(range(len(plain)), len(plain)) if seed else range(len(plain))

    for index in order:
        ours.add(shared[index] if rng.random() > 0.02 * seed else plain[index])
        expected.add(plain[index])
        assert (ours.samples, ours.events) == (expected.samples, expected.events)

    assert ours == expected
    assert shared == plain


def test_few_series_other_jobs_and_samples_without_stacks_keep_their_own_trees():
    partly = ranks(1, job="2")
    partly[0][1].add(Histogram([(99, 1, 1000)]))
    series = [*ranks(job="1"), *partly, *ranks(shared_trees.MIN_SERIES - 1, job="3")]

    found = [samplefile.decode_counts(block) for block in blocks_of(series)]

    assert [{key.job for key, _ in block} for block in found] == [{"1"}, {"2", "3"}]
    assert dict(found[0] + found[1]) == dict(series)


def test_file_of_format_1_gains_no_shared_tree(tmp_path):
    with maintained(tmp_path) as store:
        with mock.patch.object(shared_trees, "MIN_SERIES", 99):
            fill(store)
        path = sample_file(store, "lib.so")
        with path.open("r+b") as file:
            file.write(blocks.preamble(samplefile.MAGIC, 1))

        maintain(store, NOON + 2 * DAY_NS)

    found = blocks.scan(path.read_bytes(), samplefile.MAGIC, "").blocks
    (merged,) = (block for block in found if block.kind == samplefile.COUNTS_BLOCK)
    assert "tree" not in merged.content()


@pytest.mark.parametrize("number", [b"\xff\x7f", b"\x01" + b"\xff" * 9 + b"\x01"])
def test_number_beyond_the_tree_costs_its_block(number):
    content = blocks_of(ranks())[0].content()
    rows = sum(byte < 0x80 for byte in number)
    content |= {"offsets": number, "samples": b"\1" * rows, "events": None, "period": 1}
    data = samplefile.encode_start(LIBRARY, 1)
    data += blocks.encode_block(samplefile.COUNTS_BLOCK, 1, content, NOON, MINUTE)
    file = SampleFile.parse(data, "file", journal.EVERYTHING)

    assert list(file.series()) == []
    assert "no such stack" in file.damage[0]


def test_writer_stays_within_the_expansion_ratio_and_a_reader_enforces_it():
    ((_, deep),) = stacks({((APP, 1),) * 5000: 1}).items()
    series = [(Key("cpu-clock", "/app", rank=rank), deep) for rank in range(200)]

    (written,) = blocks_of(series)
    with mock.patch.object(samplefile, "unshared_bytes", return_value=0):
        (bomb,) = blocks_of(series)

    assert len(samplefile.decode_counts(written._replace(budget=ExpansionBudget(0)))) == 200
    with pytest.raises(ValueError, match="expands past the limit"):
        samplefile.decode_counts(bomb._replace(budget=ExpansionBudget(0)))


def test_many_ranks_merge_into_one_block_an_hour(tmp_path):
    with maintained(tmp_path) as store:
        fill(store, minutes=20)
        before = opctl.load(store.path).tree("rank,address")["rows"]

        # Each rank with a tree of its own would pass this.
        with mock.patch("opctld.maintenance.compaction.MAX_ROWS", 6000):
            maintain(store, NOON + 2 * DAY_NS)

    profile = sound(store.path)
    assert [one.duration_ns for one in profile.series] == [HOUR_NS] * RANKS
    assert profile.tree("rank,address")["rows"] == before


def test_reports_and_archives_are_as_without_sharing(tmp_path):
    def answers(**source):
        whole, one = opctl.load(**source), opctl.load(**source, rank=3, through="app")
        by_time = opctl.load(**source, by="time,address").rows("time,address")
        totals = whole.summary()["seconds"], one.report()["stacks"]
        trees = [profile.tree("address")["rows"] for profile in (whole, one)]
        return trees, by_time, whole.rows("rank,address"), totals

    with maintained(tmp_path / "shared") as shared:
        fill(shared)
    with mock.patch.object(shared_trees, "MIN_SERIES", 99), maintained(tmp_path / "own") as own:
        fill(own)
    archive = tmp_path / "archive.tar.zst"
    Opctl(shared.path)("archive", "--no-binaries", "-o", archive)

    expected = answers(session_dir=own.path)
    assert answers(session_dir=shared.path) == expected
    assert answers(archive=archive) == expected
    assert all(one.histogram.shared for one in opctl.load(archive=archive).series)
