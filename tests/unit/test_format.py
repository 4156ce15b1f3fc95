"""Sample files and journals: round trips, truncation and damage."""

import os
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opcore.errors import NewerFormat
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.store import blocks, journal, samplefile
from opcore.store.journal import Journal
from opcore.store.samplefile import SampleFile
from opcore.symboltable import SymbolTable
from tests.support.entries import entry_of

IMAGE = Image("/opt/app", "ab" * 20)
KEY = Key("cycles", "/opt/app")

names = st.binary(min_size=1, max_size=20).map(os.fsdecode)
numbers = st.none() | st.integers(0, 2**63)
keys = st.builds(Key, names, names, *[st.none() | names] * 3, *[numbers] * 5, st.none() | names)
rows = st.lists(
    st.tuples(st.integers(0, 2**64 - 1), st.integers(1, 2**50), st.integers(0, 2**58)), max_size=20
)


def contents(data, committed=journal.EVERYTHING):
    file = SampleFile.parse(data, "file", committed)
    return file, [(block.sequence, key, histogram) for block, key, histogram in file.series()]


def three_flushes():
    series = [(n, KEY, Histogram([(16 * n, n, 100 * n), (999, 1, 100)])) for n in (1, 2, 3)]
    parts = [samplefile.encode_counts(n, 0, 60, {key: histogram}) for n, key, histogram in series]
    return samplefile.encode_start(IMAGE, 1), parts, series


@given(
    names,
    st.dictionaries(keys, rows.map(Histogram), min_size=1, max_size=5),
    st.integers(-(2**62), 2**62),
)
def test_any_counts_come_back_as_written(path, series, start_ns):
    data = samplefile.encode_start(Image(path), 1) + samplefile.encode_counts(
        1, start_ns, 7, series
    )

    file, found = contents(data)

    assert (file.image, file.damage) == (Image(path), [])
    assert {key: histogram for _, key, histogram in found} == series
    assert (file.blocks[1].start_ns, file.blocks[1].duration_ns) == (start_ns, 7)


@given(rows, rows)
def test_histograms_add_like_counters(first, second):
    samples, events = Counter(), Counter()
    for offset, sample_count, event_count in first + second:
        samples[offset] += sample_count
        events[offset] += event_count
    total = Histogram(first)
    total.add(Histogram(second))

    assert total.items() == [
        (offset, samples[offset], events[offset]) for offset in sorted(samples)
    ]
    assert (total.samples, total.events) == (samples.total(), events.total())


@given(st.binary(max_size=30), st.binary(max_size=30))
def test_junk_columns_are_refused_or_read_within_bounds(offsets, samples):
    try:
        histogram = Histogram.decode(offsets, samples, None, 1)
    except ValueError:
        return
    assert len(histogram) <= min(len(offsets), len(samples))


def test_constant_period_is_stored_once():
    series = {KEY._replace(cpu=cpu): Histogram([(1, 2, 2000), (5, 3, 3000)]) for cpu in range(4)}
    file, _ = contents(
        samplefile.encode_start(IMAGE, 1) + samplefile.encode_counts(1, 0, 1, series)
    )

    content = file.blocks[1].content()
    assert (content["period"], content["cpu"], "events" in content) == (1000, [0, 1, 2, 3], False)


def test_sample_file_cut_at_any_byte_gives_its_whole_blocks():
    start, parts, series = three_flushes()
    data = start + b"".join(parts)
    ends = [len(start + b"".join(parts[:count])) for count in (1, 2, 3)]

    for length in range(len(data) + 1):
        whole = sum(end <= length for end in ends)
        file, found = contents(data[:length], committed=whole)
        assert (found, file.damage) == (series[:whole], [])


def test_committed_block_that_is_cut_short_is_damage():
    start, parts, series = three_flushes()

    file, found = contents((start + b"".join(parts))[:-1], committed=3)

    assert found == series[:2]
    assert "cut short" in file.damage[0]


def test_any_damaged_byte_costs_one_block_at_most_and_is_noticed():
    start, parts, series = three_flushes()
    data = start + b"".join(parts)

    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= 0x10
        file, found = contents(bytes(damaged))
        assert file.damage
        assert len(found) >= 2
        assert all(item in series for item in found)


def test_journal_cut_at_any_byte_commits_its_whole_entries():
    entries = [entry_of("flush", {"counters": {"stored": n}}, n) for n in (1, 2, 3)]
    parts = [journal.encode_entry(entry, entry.time_ns) for entry in entries]
    start = blocks.preamble(journal.MAGIC)
    data = start + b"".join(parts)
    ends = [len(start + b"".join(parts[:count])) for count in (1, 2, 3)]

    for length in range(len(data) + 1):
        whole = sum(end <= length for end in ends)
        found = Journal.parse(data[:length], "journal")
        assert (found.entries, found.damage) == (entries[:whole], [])
        assert found.committed == (whole or journal.EVERYTHING)


def test_columns_and_blocks_of_a_later_release_are_passed_over():
    columns = {
        "event": b"cycles",
        "app": b"/opt/app",
        "offsets": b"\5",
        "samples": b"\2",
        "period": 3,
    }
    data = (
        samplefile.encode_start(IMAGE, 1)
        + blocks.encode_block(77, 1, {"anything": [1, 2]})
        + blocks.encode_block(samplefile.COUNTS_BLOCK, 1, {"series": 2, "numa": [0, 1], **columns})
    )

    file, found = contents(data)

    assert (found, file.damage) == ([(1, KEY, Histogram([(5, 2, 6)]))] * 2, [])


def test_newer_format_is_refused():
    with pytest.raises(NewerFormat, match="format 3"):
        contents(samplefile.MAGIC + b"\x03\x00\xfc\xff")


@pytest.mark.parametrize(
    "path", ["/a/../..", "/x/.hidden", "/x/-rf", "/" + "é\n" * 300, "[kernel]"]
)
def test_file_name_is_plain_whatever_the_path(path):
    name = samplefile.file_name(Image(path))

    assert len(name) < 200
    assert all(
        character.isascii() and (character.isalnum() or character in "_.+-") for character in name
    )
    assert name[0] not in ".-"


def test_symbol_table_finds_the_innermost_symbol_and_never_a_neighbour():
    table = SymbolTable()
    for start, size, name in (
        (0x10, 0x30, b"outer"),
        (0x20, 0x08, b"inner"),
        (0x50, 0x10, b"\xff"),
    ):
        table.append(start, size, name)
    table = SymbolTable.from_bytes(table.to_bytes())

    found = [table.find(address) for address in (0xF, 0x10, 0x27, 0x28, 0x40, 0x5F, 0x60)]

    names = [symbol and symbol.name for symbol in found]
    assert names == [None, "outer", "inner", "outer", None, "\udcff", None]
