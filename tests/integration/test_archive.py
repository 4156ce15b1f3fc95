"""Archives of stores whose contents are known, and archives that opctl never wrote."""

import errno
import gc
import io
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
import zstandard

import opctl
from opanalysis.archives.adding import add_files
from opanalysis.archives.writing import write_archive
from opanalysis.load import tarball
from opcore.elf.file import ElfFile, build_of
from opcore.elf.symbols import read_symbols
from opcore.model.images import Image
from opcore.store import blocks, journal, kept, samplefile
from tests.support.checks import assert_refused
from tests.support.command import OPCTL, Opctl
from tests.support.programs import run
from tests.support.stores import MINUTE, NOON, counts, writing

FIXTURE = Path(__file__).parent.parent / "fixtures" / "archive-1.tar.zst"
EVERYTHING = "image,app,symbol,address,time,user,host"
both_forms = pytest.mark.parametrize("name", ["out", "out.tar.zst"])


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """Where archives are unpacked. Every test must leave it empty."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield folder
    gc.collect()
    assert not list(folder.iterdir())


@pytest.fixture
def stored(tmp_path):
    with writing(tmp_path / "store") as store:
        app = store.image("/opt/xhpl", [(0x100, 0x100, "dgemm_"), (0x300, 0x10, "main")])
        secret = store.image("/home/secret", [(0, 8, "secret_plan")], build="5e" * 20)
        kernel = store.image("[kernel]", [(0, 0x40, "schedule")], build="4b" * 20)
        store.begin(at=NOON + MINUTE // 2, filters={"image": ["/opt/xhpl", "/home/secret"]})
        store.flush(counts(app, {0x100: 300, 0x300: 50}) | counts(secret, {0: 5}), filtered_idle=90)
        later = {"start": NOON + MINUTE, "owner": 61001}
        store.flush(
            counts(kernel, {8: 60}, app="/opt/xhpl", **later)
            | counts(kernel, {8: 36}, app="/home/secret", cgroup="/secret.slice", **later),
            at=NOON + MINUTE + 10**10,
            lost=7,
        )
    return Opctl(tmp_path / "store")


def attempt(*arguments):
    return subprocess.run([OPCTL, *map(str, arguments)], capture_output=True, text=True)


def contents(path):
    files = [path] if path.is_file() else filter(Path.is_file, path.rglob("*"))
    return {file: file.read_bytes() for file in files}


@both_forms
def test_archive_reports_as_its_store_did_and_is_a_sound_store(stored, tmp_path, name):
    archive = tmp_path / name
    expected = opctl.load(stored.session_dir).report(EVERYTHING)
    later = opctl.load(stored.session_dir, since="2026-01-01T12:01Z").report()

    stored("archive", "-o", archive)
    shutil.rmtree(stored.session_dir)

    moved = {"stores": [{"path": str(archive), "sessions": ["current"]}]}
    assert opctl.load(archive=archive).report(EVERYTHING) == expected | moved
    assert opctl.load(archive=archive, since="2026-01-01T12:01Z").report() == later | moved
    assert run(OPCTL, "verify", "--archive", archive) == ""
    assert "451" in run(OPCTL, "sessions", "--archive", archive)
    assert all(path.stat().st_mode & 0o077 == 0 for path in [archive, *archive.rglob("*")])


def test_nothing_unselected_is_in_it(stored, tmp_path):
    archive = tmp_path / "out"

    stored("archive", archive, "--image", "/opt/xhpl")

    told = []
    for path, data in contents(archive).items():
        if path.suffix == kept.SUFFIX:
            told.append(zstandard.decompress(data))
        elif path.suffix != ".json":
            magic = samplefile.MAGIC if path.suffix else journal.MAGIC
            told += [path.name, *(block.content() for block in blocks.scan(data, magic, "").blocks)]
    assert "dgemm_" in str(told)
    assert "secret" not in str(told)
    assert opctl.load(archive).total == 410
    assert Opctl(archive).json("verify")["ok"]


def test_hosts_that_ran_at_once_stay_apart_and_a_copy_counts_once(tmp_path):
    for samples, host in enumerate(("node1", "node2"), 1):
        with writing(tmp_path / host) as store:
            store.begin(host=host)
            store.flush(counts("/app", {0: samples}))
    archives = [tmp_path / "a.tar.zst", tmp_path / "b.tar.zst"]

    Opctl(tmp_path / "node*")("archive", archives[0])
    run(OPCTL, "archive", "--archive", archives[0], "--host", "node1", "-o", archives[1])

    rows = opctl.load(archive=archives).rows("host")
    assert {row["host"]: row["samples"] for row in rows} == {"node1": 1, "node2": 2}


def test_jit_names_of_selected_processes_go_along_though_code_moved(tmp_path):
    with writing(tmp_path / "store") as store:
        store.begin()
        for samples in (1, 2):
            store.flush(
                counts("[anon]", {16: samples}, app="/node", pid=7)
                | counts("[anon]", {16: 9}, app="/other", pid=8)
            )
    (file,) = (tmp_path / "store").rglob("*.samples")
    with file.open("ab") as stream:
        for sequence, pid, name in ((1, 7, "early"), (2, 7, "late"), (2, 8, "secret")):
            stream.write(samplefile.encode_names(sequence, (pid, None), {16: name}))

    Opctl(tmp_path / "store")("archive", tmp_path / "out", "--image", "/node")

    assert Opctl(tmp_path / "out").stored("symbol") == {"early": 1, "late": 2}
    assert b"secret" not in b"".join(contents(tmp_path / "out").values())


def test_archive_of_the_first_release_opens():
    report = opctl.load(archive=FIXTURE).report("host,symbol")

    assert [(row["host"], row["symbol"], row["samples"]) for row in report["rows"]] == [
        ("node1", "dgemm_", 300),
        ("node1", "schedule", 60),
        ("node1", "main", 50),
    ]
    assert report["accounting"]["lost"] == 7
    assert run(OPCTL, "verify", "--archive", FIXTURE) == ""


def compile_for_arm64(output, factor):
    source = output.with_suffix(".c")
    source.write_text(f"int scale(int x)\n{{ return {factor} * x; }}\nvoid _start(void) {{}}\n")
    target = "--target=aarch64-linux-gnu", "-nostdlib", "-static", "-fuse-ld=lld"
    run("clang", *target, "-g", "-Wl,--build-id", "-o", output, source)
    return output


@pytest.fixture
def arm64(tmp_path):
    """A store with nothing kept, and its one program."""
    if not (shutil.which("clang") and shutil.which("ld.lld")):
        pytest.skip("needs clang and lld to build for arm64")
    program = compile_for_arm64(tmp_path / "app", 3)
    with program.open("rb") as file:
        table, build = read_symbols(ElfFile(file)), build_of(file)
    (function,), (segment,) = table.with_name_containing(b"scale"), table.segments
    offset = function.start - segment.elf_address + segment.file_offset
    with writing(tmp_path / "store") as store:
        store.begin()
        store.flush(counts(Image(str(program), build), {offset: 9}))
    return Opctl(tmp_path / "store"), program


def where(archive):
    (row,) = opctl.load(archive=archive).rows("symbol,line")
    return row["symbol"], os.path.basename(str(row["line"]))


@both_forms
def test_binaries_of_another_architecture_go_along(arm64, tmp_path, name):
    stored, program = arm64

    stored("archive", "-o", tmp_path / name)
    program.unlink()

    assert where(tmp_path / name) == ("scale", "app.c:2")


@both_forms
@pytest.mark.parametrize("option", [[], ["-o"], ["--archive"]])
def test_file_that_was_left_out_can_be_added(arm64, tmp_path, name, option):
    (stored, program), archive = arm64, tmp_path / name
    stored("archive", "-o", archive, "--no-binaries")
    debug_file = program.rename(tmp_path / "moved")
    archive.chmod(0o750)
    assert where(archive)[0].startswith("app+0x")

    for _ in range(2):
        run(OPCTL, "archive", "--add", debug_file, *option, archive)
    debug_file.unlink()

    assert where(archive) == ("scale", "app.c:2")
    assert archive.stat().st_mode & 0o777 == 0o750
    assert run(OPCTL, "verify", "--archive", archive) == ""


@both_forms
def test_file_of_another_build_is_refused_and_nothing_is_added(arm64, tmp_path, name):
    (stored, program), archive = arm64, tmp_path / name
    stored("archive", "-o", archive, "--no-binaries")
    other = compile_for_arm64(tmp_path / "other", 5)
    before = contents(archive)

    result = attempt("archive", archive, "--add", program, "--add", other)

    assert_refused(result, 1, *(build_of(io.BytesIO(f.read_bytes())) for f in (program, other)))
    assert contents(archive) == before


@pytest.mark.parametrize("length", [0, 200])
def test_damaged_file_is_not_added(arm64, tmp_path, length):
    (stored, program), archive = arm64, tmp_path / "out"
    assert "without names" in stored.attempt("archive", archive, "--no-binaries").stderr
    os.truncate(program, length)

    assert_refused(attempt("archive", archive, "--add", program), 1, f"--add {program}")
    assert not (archive / "files").exists()


def test_verify_finds_a_changed_binary(arm64, tmp_path):
    arm64[0]("archive", "-o", tmp_path / "out")
    (copy,) = (tmp_path / "out").rglob("app")
    copy.write_bytes(copy.read_bytes()[:-1])

    result = attempt("verify", "--archive", tmp_path / "out")

    assert (result.returncode, result.stdout) == (1, f"{copy} is not the file that was archived\n")


def test_full_disk_leaves_no_output_and_spoils_no_archive(arm64, tmp_path, monkeypatch):
    (stored, program), archive = arm64, tmp_path / "old.tar.zst"
    stored("archive", "-o", archive, "--no-binaries")
    before = set(tmp_path.iterdir()), contents(archive)

    def fail(folder, top, output):
        output.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tarball, "pack", fail)
    with pytest.raises(opctl.StoreError, match="No space"):
        write_archive(opctl.load(stored.session_dir), str(tmp_path / "new.tar.zst"))
    with pytest.raises(opctl.StoreError, match="No space"):
        add_files(str(archive), [str(program)])

    assert (set(tmp_path.iterdir()), contents(archive)) == before


@pytest.mark.parametrize(
    ("arguments", "status", "phrase"),
    [
        (["-o", "store"], 1, "exists already"),
        (["-o", "missing/out"], 1, "a folder that exists"),
        (["-o", "out.tar.gz"], 2, ".tar.zst"),
        (["-o", "out", "--host", "elsewhere"], 1, "nothing to archive"),
        (["-o", "out", "--add", "app.debug"], 1, "--debug-file"),
        (["store", "--add", "app.debug"], 1, "not an opctl archive"),
        ([], 2, "-o profile.tar.zst"),
    ],
)
def test_impossible_request_names_its_cure(stored, tmp_path, arguments, status, phrase):
    before = contents(tmp_path)

    assert_refused(stored.attempt("archive", *arguments, cwd=tmp_path), status, phrase)
    assert contents(tmp_path) == before


def test_archive_cut_short_anywhere_is_refused(tmp_path):
    data, cut = FIXTURE.read_bytes(), tmp_path / "cut.tar.zst"

    for length in (*range(4, len(data), 97), len(data) - 1):
        cut.write_bytes(data[:length])
        with pytest.raises(opctl.StoreError, match="cut short"):
            opctl.load(archive=cut)


def packed(*members):
    """Each is the name and attributes of a member. No content follows, whatever its size."""
    headers = []
    for name, attributes in members:
        member = tarfile.TarInfo(name)
        for attribute, value in attributes.items():
            setattr(member, attribute, value)
        headers.append(member.tobuf())
    return zstandard.compress(b"".join(headers) + bytes(1024))


@pytest.mark.parametrize(
    ("members", "phrase"),
    [
        ([("a/../../../escaped", {})], "lies outside"),
        ([("{tmp}/escaped", {})], "lies outside"),
        ([("a", {"type": tarfile.SYMTYPE, "linkname": "../.."}), ("a/escaped", {})], "neither"),
        ([("a", {"type": tarfile.LNKTYPE, "linkname": "../../given"})], "neither"),
        ([("a", {"type": tarfile.CHRTYPE})], "neither"),
        ([("a", {"type": tarfile.FIFOTYPE})], "neither"),
        ([("a", {}), ("a", {})], "collides"),
        ([("a", {"size": 2**40})], "unpacks to more than"),
        ([("a", {"pax_headers": {"comment": "x" * 2**21}})], "belongs to no file"),
        ([("README", {})], "not an opctl archive"),
    ],
)
def test_unpacking_takes_only_plain_files_inside_the_target(tmp_path, members, phrase):
    archive = tmp_path / "given"
    archive.write_bytes(packed(*((name.format(tmp=tmp_path), rest) for name, rest in members)))

    assert_refused(attempt("report", "--archive", archive), 1, phrase)
    assert list(contents(tmp_path)) == [archive]


@pytest.mark.parametrize("data", [b"", b"PERFILE2" * 99])
def test_foreign_file_is_refused(tmp_path, data):
    (tmp_path / "given").write_bytes(data)

    assert_refused(attempt("report", "--archive", tmp_path / "given"), 1, "not an opctl archive")


def test_archive_of_a_later_format_is_refused(stored, tmp_path):
    stored("archive", "-o", tmp_path / "out")
    (tmp_path / "out" / "archive.json").write_text('{"format": 3}')

    assert_refused(attempt("report", "--archive", tmp_path / "out"), 1, "upgrade opctl")
