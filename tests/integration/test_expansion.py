"""Compressed input that expands past a limit is refused, and input that is merely large is read."""

import io
import json
import os
import random
import resource
import struct
import subprocess
import tarfile
import zlib

import msgpack
import pytest
import zstandard

from opanalysis.imports.perf import write_session
from opanalysis.load import tarball
from opcollect.perfdata import limits
from opcollect.perfdata.conversion import Request
from opcore.errors import OpctlError
from opcore.model.histogram import Histogram
from opcore.model.images import Image
from opcore.model.keys import Key
from opcore.store import blocks, journal, samplefile
from opcore.store.expansion import ExpansionBudget
from opcore.store.samplefile import SampleFile
from tests.support import oldsessions, replay
from tests.support import perffiles as files
from tests.support.checks import assert_refused
from tests.support.command import OPCTL
from tests.support.perffiles import Converted, in_file_mode, in_pipe_mode, words
from tests.support.replay import launch, record, sample

MIB = 1024**2
ONE_SAMPLE = launch(10, 7, "/a"), sample(20, 7, 0x1010)


def attempt(folder, *arguments):
    """Run opctl with 1 GB of address space, and its temporary files in the folder."""
    return subprocess.run(
        [OPCTL, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder), "OPCTL_SESSION_DIR": f"{folder}/store"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1024 * MIB, 1024 * MIB)),
    )


def repeated(unit, mebibytes, kind=81):
    """Compressed records that unpack to that much of `unit`."""
    frames = zstandard.compress(unit * (16 * MIB // len(unit)), 6) * (mebibytes // 16)
    pieces = (frames[at : at + 60000] for at in range(0, len(frames), 60000))
    return b"".join(record(kind, 0, words(len(p)) * (kind == 83) + p) for p in pieces)


UNITS = {
    "sample": sample(30, 7, 0x1010),
    "mapping": replay.mmap(30, 7, 0x1000, 0x1000, "/a"),
    "long mapping": replay.mmap(30, 7, 0x1000, 0x1000, "/a" * 30_000),
    "exec": replay.execute(30, 7),
    "fork": replay.fork(30, 8, 7),
    "exit": replay.leave(30, 7),
    "loss": replay.lost(30, 1),
    "BPF symbol": replay.ksymbol(30, 0x1000, 16, "f"),
    "cgroup": replay.new_cgroup(30, 5, "/job"),
    "round": files.ROUND,
    "unknown record": record(40, 0, bytes(56)),
    "event": record(64, 0, files.attributes() + words(*[1] * 4000)),
    "build ID": files.build_id("/a", "ab" * 20),
    "feature": record(80, 0, words(3) + files.text("host")),
    "tracing data": record(66, 0, words(MIB)) + bytes(MIB),
    "hardware trace": record(71, 0, words(MIB)) + bytes(MIB),
}


@pytest.mark.parametrize("unit", UNITS)
def test_perf_data_that_unpacks_to_8_gb_of_any_record_is_refused(tmp_path, unit):
    (tmp_path / "in").write_bytes(in_pipe_mode(*ONE_SAMPLE, repeated(UNITS[unit], 8192)))

    assert_refused(attempt(tmp_path, "import", "in"), 1, "more than the limit", "--no-limits")
    assert os.listdir(tmp_path) == ["in"]


def test_file_mode_and_the_newer_compressed_record_have_the_same_limit(tmp_path):
    with pytest.raises(OpctlError, match="16 MiB plus 64 times"):
        Converted(tmp_path, in_file_mode(*ONE_SAMPLE, repeated(UNITS["loss"], 1024, kind=83)))


def test_file_past_the_limit_is_read_if_the_user_says_so(tmp_path):
    (tmp_path / "in").write_bytes(in_pipe_mode(*ONE_SAMPLE, repeated(UNITS["unknown record"], 512)))

    assert_refused(attempt(tmp_path, "import", "in"), 1, "--no-limits")
    assert (
        json.loads(attempt(tmp_path, "import", "in", "--no-limits", "--json").stdout)["samples"]
        == 1
    )


def test_files_of_a_folder_share_one_limit(tmp_path):
    (tmp_path / "data").write_bytes(in_file_mode(*ONE_SAMPLE, features={24: words(1)}))
    for number in range(40):
        (tmp_path / f"data.{number}").write_bytes(repeated(UNITS["unknown record"], 16))

    with pytest.raises(OpctlError, match="256 MiB plus 2,000 times"):
        write_session(Request(str(tmp_path), "it", []), str(tmp_path))


def test_records_with_real_times_are_within_the_ratios_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_FREE_BYTES", MIB)
    monkeypatch.setattr(limits, "_FREE_SIDEBAND_BYTES", MIB // 4)
    chance, records, time = random.Random(1), [launch(10, 7, "/a")], 100
    for _ in range(20_000):
        time += chance.randrange(20_000, 21_000)
        records += replay.mmap(time, 7, 0x8000, 0x1000, "/lib" * 20), sample(time + 9, 7, 0x8010)

    found = Converted(tmp_path, in_file_mode(*files.compressed(b"".join(records), piece=200_000)))

    assert found.counts == {("/lib" * 20, 0x10): 20_000}


def test_import_that_runs_out_of_memory_says_what_the_limit_is(tmp_path):
    """Each CPU's samples get a buffer, and here each sample has a CPU of its own."""
    samples = (sample(20, 7, 0x1010, extras=(cpu, 0)) for cpu in range(30_000))
    event = files.attributes(files.USUAL | files.CPU | files.CHAIN)
    (tmp_path / "in").write_bytes(in_file_mode(*samples, events=[event]))

    refusal = subprocess.run(
        [OPCTL, "import", "in", "--separate", "cpu", "--session-dir", "store"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )

    assert_refused(refusal, 1, "1,536 MiB plus 32 times its size")


def test_endless_pipe_of_something_else_is_refused_at_once(tmp_path):
    line = f"ulimit -f 1000; yes | {OPCTL} import - --session-dir store"
    refusal = subprocess.run(["sh", "-c", line], capture_output=True, text=True, cwd=tmp_path)

    assert_refused(refusal, 1, "is not a perf.data file")


def block_of(raw, kind=samplefile.COUNTS_BLOCK):
    """Compressed however well that goes, which `encode_block` would not do."""
    payload = zstandard.compress(raw)
    header = struct.pack(
        "<4sHHIQqQI", b"\xb1OPB", kind, 1, len(payload), 1, 0, 1, zlib.crc32(payload)
    )
    return header + struct.pack("<I", zlib.crc32(header)) + payload


START = samplefile.encode_start(Image("/a"), 1)
SERIES = dict(
    zip(("offsets", "samples", "events", "period"), Histogram([(1, 1, 1)]).encode(), strict=True)
)
SERIES |= {"series": 1, "event": b"cycles", "app": b"/a"}


def read_back(data):
    file = SampleFile.parse(data, "file", journal.EVERYTHING)
    return [histogram.samples for _, _, histogram in file.series()], file.damage


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: {"x": bytes(200 * MIB)}, "expands past the limit"),
        (lambda: {"x": [[[]] * 1000] * 5000}, "expands past the limit"),
        (lambda: {"x": [[0] * 10_000] * 1000}, "expands past the limit"),
        (lambda: {"series": 999, "pid": list(range(999)), "offsets": bytes(MIB)}, "past the limit"),
        (lambda: {"series": 1 << 22}, "implausible number of series"),
    ],
    ids=["bytes", "lists", "values", "one column for all", "series"],
)
def test_block_that_expands_hugely_is_told_of_and_the_others_are_read(content, cause):
    sound = blocks.encode_block(samplefile.COUNTS_BLOCK, 1, SERIES)

    samples, (damage,) = read_back(START + block_of(msgpack.packb(SERIES | content())) + sound)

    assert samples == [1]
    assert cause in damage


def test_blocks_of_a_file_share_one_allowance_however_often_they_are_read():
    data = START + block_of(msgpack.packb(SERIES | {"x": bytes(20 * MIB)})) * 50
    file = SampleFile.parse(data, "file", journal.EVERYTHING)

    assert len(list(file.series())) == len(list(file.series())) == 3


def test_journal_has_the_same_limit():
    entry = block_of(msgpack.packb({"entry": "later", "x": [[[]] * 1000] * 5000}), kind=3)

    (damage,) = journal.Journal.parse(blocks.preamble(journal.MAGIC) + entry, "journal").damage

    assert "expands past the limit" in damage


def test_whatever_is_written_needs_none_of_the_allowance():
    rows = Histogram((offset, 1, 1) for offset in range(2000))
    alike = {Key("cycles", "/a", pid=pid): rows for pid in range(100)}
    (block,) = blocks.scan(
        START + samplefile.encode_counts(1, 0, 1, alike), samplefile.MAGIC, ""
    ).blocks[1:]

    decoded = samplefile.decode_counts(block._replace(budget=ExpansionBudget(0)))

    assert [histogram.samples for _, histogram in decoded] == [2000] * 100


def member(name, content=b"", tar_format=tarfile.PAX_FORMAT, **attributes):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for attribute, value in attributes.items():
        setattr(info, attribute, value)
    return info.tobuf(tar_format) + content + bytes(-len(content) % 512)


def kept_file(size):
    """The start of a zstd frame that says how large its content is."""
    return b"\x28\xb5\x2f\xfd\xe0" + words(size)


ARCHIVES = {
    "files": (lambda: b"".join(member(f"{n}") for n in range(1000)), "files and folders"),
    "folders": (lambda: b"".join(member(f"{n}{'/a' * 15}") for n in range(20)), "and folders"),
    "long name": (lambda: member("a" * 10**7, tar_format=tarfile.GNU_FORMAT), "to no file"),
    "long name after a large folder": (
        lambda: member("a", type=tarfile.DIRTYPE, size=10**9) + member("a" * 10**7),
        "to no file",
    ),
    "long part of a name": (lambda: member("a" * 300), "a name in it is too long"),
    "global header": (
        lambda: (
            tarfile.TarInfo.create_pax_global_header({f"k{n}": "" for n in range(99)}) + member("a")
        ),
        "to no file",
    ),
    "old sparse file": (lambda: member("a", type=tarfile.GNUTYPE_SPARSE), "neither"),
    "sparse file": (
        lambda: member("a", pax_headers={"GNU.sparse.map": "0,0", "GNU.sparse.size": f"{2**40}"}),
        "neither",
    ),
    "padding": (lambda: member("a") + bytes(8 * MIB), "to no file"),
    "kept files": (
        lambda: b"".join(member(f"images/{n}.zst", kept_file(600 * MIB)) for n in range(2)),
        "unpacks to more than 1,073,741,824 bytes",
    ),
    "blocks": (
        lambda: b"".join(member(f"{n}.samples", START + block_of(bytes(30 * MIB))) for n in "abc"),
        "its samples and journals unpack to more than",
    ),
    "job records": (
        lambda: b"".join(member(f"{n}.jobs", START + block_of(bytes(30 * MIB))) for n in "123"),
        "its samples and journals unpack to more than",
    ),
}


@pytest.mark.parametrize("case", ARCHIVES)
def test_archive_that_expands_hugely_is_refused(tmp_path, monkeypatch, case):
    monkeypatch.setattr("opanalysis.load.archive_limits._ALWAYS_ALLOWED_MEMBERS", 100)
    (tmp_path / "out").mkdir()
    build, phrase = ARCHIVES[case]
    (tmp_path / "in").write_bytes(zstandard.compress(build() + bytes(1024)))

    with pytest.raises(OpctlError, match=phrase) as refusal:
        tarball.unpack(str(tmp_path / "in"), str(tmp_path / "out"))

    assert refusal.value.hint


def test_archive_with_more_files_than_are_always_allowed_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("opanalysis.load.archive_limits._ALWAYS_ALLOWED_MEMBERS", 10)
    (tmp_path / "out").mkdir()
    (tmp_path / "in").mkdir()
    for image in (Image(f"/{'lib' * 40}{n}") for n in range(300)):
        (tmp_path / "in" / samplefile.file_name(image)).write_bytes(
            samplefile.encode_start(image, 1)
        )
    tarball.pack(str(tmp_path / "in"), "top", packed := io.BytesIO())
    (tmp_path / "a.tar.zst").write_bytes(packed.getvalue())

    top = tarball.unpack(str(tmp_path / "a.tar.zst"), str(tmp_path / "out"))

    assert sorted(os.listdir(top)) == sorted(os.listdir(tmp_path / "in"))


@pytest.mark.parametrize(("size", "cause"), [(2**40, "limit of 512 MiB"), (400 * MIB, "a hole")])
def test_sparse_file_of_oprofile_is_refused(tmp_path, size, cause):
    os.truncate(oldsessions.write(tmp_path / "old", oldsessions.APP, {1: 1}), size)

    assert_refused(attempt(tmp_path, "import", "old"), 1, cause)


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_tarball_of_oprofile_is_never_unpacked(tmp_path, mode):
    oldsessions.write(tmp_path / "old", oldsessions.APP, {1: 1})
    with tarfile.open(tmp_path / "in", mode) as tar:
        tar.add(tmp_path / "old", "old")

    assert_refused(attempt(tmp_path, "import", "in"), 1, "unpack it")
