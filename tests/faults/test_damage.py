"""Damage costs the block that it is in, and a file of a newer format is never touched."""

import time

import pytest

import opctl
from opanalysis.load.verification import verify
from opcore.store import blocks, samplefile
from tests.support.checks import assert_refused, wait_until
from tests.support.entries import entry_of
from tests.support.programs import run
from tests.support.stores import MINUTE, counts, writing

# Powers of two, so that a total tells which blocks it is made of.
SAMPLES = [1, 2, 4]
OTHERS = 8


@pytest.fixture
def path(cli):
    """The file of /a, in a session that was closed cleanly. Its slices are due for compaction."""
    long_ago = (time.time_ns() // MINUTE - 3 * 24 * 60) * MINUTE
    with writing(cli.session_dir) as store:
        store.begin(at=long_ago)
        store.flush(counts("/b", {1: OTHERS}, start=long_ago), at=long_ago + MINUTE)
        for minute, samples in enumerate(SAMPLES):
            start = long_ago + minute * MINUTE
            store.flush(counts("/a", {1: samples}, start=start), at=start + MINUTE)
        store.writer.note(entry_of("close"))
        store.writer.commit()
    (found,) = cli.session_dir.glob("samples/current/0/a-*")
    return found


def counts_blocks(path):
    return blocks.scan(path.read_bytes(), samplefile.MAGIC, "").blocks[1:]


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 0x10]) + data[position + 1 :]


def make_newer(path):
    data = path.read_bytes()
    path.write_bytes(data[:8] + b"\x03\x00\xfc\xff" + data[12:] + b"\xb1OP")


def contents(cli):
    return {p: p.read_bytes() for p in cli.session_dir.glob("samples/**/*") if p.is_file()}


def test_each_damaged_byte_of_a_sample_file_costs_its_own_block_at_most(cli, path):
    sound, listed = path.read_bytes(), counts_blocks(path)
    for position in range(len(sound)):
        path.write_bytes(flipped(sound, position))
        spared = (
            n for n, b in zip(SAMPLES, listed, strict=True) if not b.position <= position < b.end
        )

        profile = opctl.load(cli.session_dir)

        assert profile.total == OTHERS + sum(spared), position
        assert str(path) in profile.warnings[0], position
        assert str(path) in verify(str(cli.session_dir)).problems[0], position


@pytest.mark.usefixtures("path")
def test_no_damaged_byte_of_the_journal_costs_a_sample(cli):
    journal = cli.session_dir / "samples/current/journal"
    sound = journal.read_bytes()
    for position in range(len(sound)):
        journal.write_bytes(flipped(sound, position))

        profile = opctl.load(cli.session_dir)

        assert profile.total == OTHERS + sum(SAMPLES), position
        assert str(journal) in profile.warnings[0], position


def test_file_truncated_anywhere_swallows_nothing_that_is_appended_later(cli, path):
    journal = cli.session_dir / "samples/current/journal"
    sound, closed, listed = path.read_bytes(), journal.read_bytes(), counts_blocks(path)
    for size in range(0, len(sound), 7):
        path.write_bytes(sound[:size])
        journal.write_bytes(closed)
        spared = (n for n, block in zip(SAMPLES, listed, strict=True) if block.end <= size)

        with writing(cli.session_dir) as store:
            store.flush(counts("/a", {1: 100}))

        assert opctl.load(cli.session_dir).total == OTHERS + sum(spared) + 100, size
        assert "but its journal says" in verify(str(cli.session_dir)).problems[0], size


def test_file_truncated_under_the_writer_swallows_nothing_either(cli, path):
    sound, listed = path.read_bytes(), counts_blocks(path)
    with writing(cli.session_dir) as store:
        store.flush(counts("/a", {1: 50}))
        for size in [blocks.PREAMBLE_SIZE, *range(0, len(sound), 7)]:
            path.write_bytes(sound[:size])
            spared = (n for n, block in zip(SAMPLES, listed, strict=True) if block.end <= size)

            store.flush(counts("/a", {1: 100}))

            rows = opctl.load(cli.session_dir).rows("image")
            images = {row["image"]: row["samples"] for row in rows}
            assert images == {"/a": sum(spared) + 100, "/b": OTHERS}, size


@pytest.mark.usefixtures("path")
def test_journal_truncated_under_the_writer_costs_no_acknowledged_flush(cli):
    journal = cli.session_dir / "samples/current/journal"
    with writing(cli.session_dir) as store:
        store.flush(counts("/a", {1: 100}))
        journal.write_bytes(journal.read_bytes()[:-5])

        store.flush(counts("/a", {1: 1000}))

    assert opctl.load(cli.session_dir).total == OTHERS + sum(SAMPLES) + 1100


def test_report_warns_and_verify_names_the_block(cli, path):
    block = counts_blocks(path)[1]
    path.write_bytes(flipped(path.read_bytes(), block.end - 1))
    named = f"{path}: the block at byte {block.position} fails its checksum"

    report, verdict = cli.attempt("report"), cli.attempt("verify")

    assert (report.returncode, verdict.returncode) == (0, 1)
    assert "13 selected of 15 stored" in report.stdout
    assert named in report.stderr
    assert named in verdict.stdout


@pytest.mark.needs_perf
def test_daemon_goes_on_beside_damage_and_compaction_does_not_hide_it(cli, path, spin):
    path.write_bytes(flipped(path.read_bytes(), counts_blocks(path)[1].end - 1))

    cli.start()
    wait_until(lambda: cli.client.status()["store"]["passes"])
    run(spin, 0.1)

    stored = cli.dumped("image")
    assert (stored["/a"], stored["/b"]) == (SAMPLES[0] + SAMPLES[2], OTHERS)
    assert stored[str(spin)] > 0
    assert f"{path}: the block at byte" in cli.attempt("verify").stdout


def test_damaged_symbols_cost_names_and_no_samples(cli):
    with writing(cli.session_dir) as store:
        store.begin()
        store.flush(counts(store.image("/a", [(0, 8, "main")]), {1: 3}))
    (kept,) = cli.session_dir.glob("images/*")
    kept.write_bytes(flipped(kept.read_bytes(), 20))

    report = cli.json("report", "--by", "symbol")

    assert report["total"] == 3
    assert report["rows"][0]["symbol"] != "main"
    assert f"{kept} is damaged" in " ".join(report["warnings"])
    assert f"{kept} is damaged" in cli.attempt("verify").stdout


@pytest.mark.parametrize("which", ["sample file", "journal"])
@pytest.mark.parametrize("command", ["report", pytest.param("start", marks=pytest.mark.needs_perf)])
def test_newer_format_is_refused_and_left_alone(cli, path, command, which):
    newer = path if which == "sample file" else cli.session_dir / "samples/current/journal"
    make_newer(newer)
    before = contents(cli)

    result = cli.attempt(command, "--image", cli.own_images)

    assert_refused(result, 1, f"{newer} has format 3", "upgrade opctl")
    assert f"{newer} has format 3" in cli.attempt("verify").stdout
    assert cli.attempt("status").returncode == 3
    assert contents(cli) == before


@pytest.mark.needs_perf
def test_newer_session_can_be_set_aside_and_maintenance_spares_it_and_its_kept_files(
    cli, path, spin
):
    make_newer(path)
    (cli.session_dir / "images").mkdir()
    referenced = cli.session_dir / "images" / f"{'0' * 64}.zst"
    referenced.write_bytes(b"what only the newer file knows of")
    cli("save", "newer")
    before = contents(cli)

    cli.start("--retention", "1h", "--max-disk", "1M", "--dependents", "none")
    wait_until(lambda: cli.client.status()["store"]["passes"])
    run(spin, 0.1)

    assert cli.dumped("symbol")["hot"] > 0
    cli("reset")
    assert contents(cli).items() >= before.items()
    assert referenced.exists()


@pytest.mark.needs_perf
def test_file_that_turns_newer_under_the_daemon_is_not_appended_to(cli, spin):
    cli.start("--flush-interval", "1h")
    run(spin, 0.1)
    cli("dump")
    wait_until(lambda: cli.client.status()["store"]["passes"])
    (path,) = cli.session_dir.glob("samples/current/0/spin-*")
    sound = path.read_bytes()
    make_newer(path)
    before = contents(cli)
    run(spin, 0.1)

    assert_refused(cli.attempt("dump"), 1, f"{path} has format 3", "holds the samples in memory")
    assert contents(cli) == before

    path.write_bytes(sound)
    cli("stop")
    assert cli.json("status")["samples"]["stored"] == cli.json("report")["total"]
