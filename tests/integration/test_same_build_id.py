"""Two builds that share a build ID get their own lines, names and code, or none."""

import os
import shutil
import time

import pytest

import opctl
from opcore.model.images import Image
from opcore.store import kept
from tests.support.binaries import (
    build_at,
    file_offset,
    functions_of,
    store_samples,
    table_of,
    without_section_headers,
)
from tests.support.checks import assert_refused
from tests.support.command import OPCTL, Opctl
from tests.support.debugging import Sampled, inlined_at, line_at, split
from tests.support.programs import compile_c, run
from tests.support.stores import MINUTE, counts, writing

SAME_ID = "-Wl,--build-id=0x" + "5a" * 20
PROGRAM = """\
static inline __attribute__((always_inline)) int inner(int n) { return n * 1234567; }
__attribute__((noinline)) int alpha(int n) { return inner(n); }
int main(int count, char **words) { return alpha(count); }
"""
CHANGES = {
    "moved lines": lambda text: "\n\n" + text,
    "renamed function": lambda text: text.replace("alpha", "bravo"),
    "renamed inlined function": lambda text: text.replace("inner", "other"),
    "patched constant": lambda text: text.replace("1234567", "7654321"),
    "longer code": lambda text: text.replace("1234567", "1234567 + 999999 / n"),
}
CHECKSUMS = "code_ranges", "code_crc", "line_crc", "str_crc", "info_crc", "info_size"


def build(folder, text=PROGRAM, *flags):
    (folder / "app.c").write_text(text)
    return compile_c(folder / "app", folder / "app.c", SAME_ID, *flags)


class App(Sampled):
    """One sample at the start of alpha. With `is_old`, the table is as earlier releases kept it."""

    def __init__(self, path, address, *, is_old=False, keeps_binary=False):
        table, self.offset = table_of(path), file_offset(path, address)
        for key in CHECKSUMS if is_old else ():
            table.facts.pop(key, None)
        content = path.read_bytes() if keeps_binary else None
        super().__init__(path.parent / "store", path, build_at(path), [self.offset], table, content)

    def answers(self, **options):
        """The line, the inlined function and the code."""
        namer = self.namer(**options)
        line = os.path.basename(line_at(namer, self.offset))
        return line, inlined_at(namer, self.offset), namer.code(namer.function(self.offset))


def alpha_in(path):
    return functions_of(path)["alpha"][0]


@pytest.mark.parametrize("change", CHANGES)
def test_rebuild_gives_nothing_to_the_older_samples(tmp_path, change):
    path = build(tmp_path)
    app = App(path, alpha_in(path))
    line, inlined, code = app.answers()
    assert (line, inlined) == ("app.c:1", "inner")

    build(tmp_path, CHANGES[change](PROGRAM))

    has_same_code = change not in ("patched constant", "longer code")
    assert app.answers() == ("??:0", "alpha", code if has_same_code else None)
    assert "has the build ID of the file that ran, but" in app.warnings[0]


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("change", ["moved lines", "patched constant"])
def test_kept_binary_wins_over_the_rebuild(tmp_path, change, is_old):
    path = build(tmp_path)
    app = App(path, alpha_in(path), is_old=is_old, keeps_binary=True)
    before = app.answers()

    build(tmp_path, CHANGES[change](PROGRAM))

    assert (app.answers(), app.warnings) == (before, [])


@pytest.mark.parametrize("change", ["renamed function", "longer code"])
def test_table_without_checksums_still_refuses_other_functions(tmp_path, change):
    path = build(tmp_path)
    app = App(path, alpha_in(path), is_old=True)

    build(tmp_path, CHANGES[change](PROGRAM))

    assert app.answers() == ("??:0", "alpha", None)


@pytest.mark.parametrize(
    ("change", "link"),
    [("moved lines", True), ("renamed function", True), ("longer code", False)],
)
def test_debug_file_of_the_rebuild_is_refused(tmp_path, change, link):
    path = build(tmp_path)
    address = alpha_in(path)
    debug_file = split(path, tmp_path / "app.debug", link=link)
    app = App(path, address)
    assert app.answers()[:2] == ("app.c:1", "inner")

    split(build(tmp_path, CHANGES[change](PROGRAM)), debug_file, link=link)

    assert app.answers()[:2] == ("??:0", f"app+{address:#x}")


RELATIVES = {
    "split": ["objcopy", "--only-keep-debug"],
    "split by elfutils": ["eu-strip", "-f", "{}.debug"],
    "zlib": ["objcopy", "--compress-debug-sections=zlib"],
    "zdebug": ["objcopy", "--compress-debug-sections=zlib-gnu"],
    "zstd": ["objcopy", "--compress-debug-sections=zstd"],
    "llvm": ["llvm-objcopy", "--remove-section=.comment"],
    "dwz": ["dwz"],
    "dwz with a shared file": ["dwz", "-m", "{}.shared", "{}.twin"],
}


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("relative", RELATIVES)
def test_debug_data_that_was_only_repacked_is_taken(tmp_path, relative, is_old):
    path = build(tmp_path)
    app = App(path, alpha_in(path), is_old=is_old)
    shutil.copy(path, f"{path}.twin")

    run(*(word.format(path) for word in RELATIVES[relative]), path)

    assert (app.answers()[:2], app.warnings) == (("app.c:1", "inner"), [])


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("flags", ["-Wl,-z,noseparate-code", "-fuse-ld=lld", "-static"])
def test_stripped_copy_and_its_original_serve_each_other(tmp_path, flags, is_old):
    path = build(tmp_path, PROGRAM, flags)
    address = alpha_in(path)
    app = App(path, address, is_old=is_old)
    before = app.answers()
    original = shutil.copy(path, tmp_path / "original")

    run("strip", path)
    assert app.answers()[2] == before[2]
    without_section_headers(path)
    assert app.answers()[2] == before[2]

    bare = App(path, address, is_old=is_old)
    path.unlink()
    assert bare.answers(debug_file=original) == before


def test_debug_file_that_was_compressed_after_its_link_was_made_is_taken(tmp_path):
    path = build(tmp_path)
    address = alpha_in(path)
    debug_file = split(path, tmp_path / "app.debug", link=True)
    app = App(path, address)

    run("objcopy", "--compress-debug-sections", debug_file)

    assert (app.answers()[:2], app.warnings) == (("app.c:1", "inner"), [])


def test_debug_file_option_says_why_the_build_id_is_not_enough(tmp_path):
    path = build(tmp_path)
    store_samples(tmp_path / "store", path, {alpha_in(path): 1})
    wrong = split(build(tmp_path, "\n" + PROGRAM), tmp_path / "new.debug")

    result = Opctl(tmp_path / "store").attempt("report", "--by", "line", "--debug-file", wrong)

    assert_refused(result, 1, "new.debug", "its lines or other debug data differ")


def test_without_kept_symbols_a_file_that_was_written_later_needs_the_users_word(tmp_path):
    path, now = build(tmp_path), time.time_ns()
    with writing(tmp_path / "store") as store:
        store.begin(at=now, host=os.uname().nodename)
        image = Image(str(path), build_at(path))
        offset = file_offset(path, alpha_in(path))
        store.flush(counts(image, {offset: 1}, start=now), at=now + 1)
    cli = Opctl(tmp_path / "store")
    assert list(cli.stored("symbol")) == ["alpha"]

    build(tmp_path, CHANGES["renamed function"](PROGRAM))

    assert list(cli.stored("symbol")) == [f"app+{offset:#x}"]
    assert "--image-path" in cli.attempt("report", "-l").stderr
    build(tmp_path)
    assert list(cli.stored("symbol", image_path=tmp_path)) == ["alpha"]


@pytest.mark.parametrize("is_split", [False, True])
def test_both_builds_in_one_profile_and_in_its_archive(tmp_path, is_split):
    saved, now = tmp_path / "saved", time.time_ns()
    saved.mkdir()
    with writing(tmp_path / "store") as store:
        store.begin(at=now)
        for samples, text in enumerate((PROGRAM, "\n\n" + PROGRAM), 1):
            path = build(tmp_path, text)
            offset = file_offset(path, alpha_in(path))
            whole = split(path, tmp_path / "app.dbg", link=True) if is_split else path
            shutil.copy(whole, saved / f"build{samples}")
            packed = kept.compress(table_of(path).to_bytes())
            image = Image(str(path), build_at(path), kept.store(store.root, lambda p=packed: [p]))
            store.flush(counts(image, {offset: samples}, start=now), at=now + MINUTE)
    cli, archive = Opctl(tmp_path / "store"), tmp_path / "out"
    cli("archive", "-o", archive, "--debug-dir", saved)
    run(OPCTL, "archive", archive, "--add", saved / "build2")
    annotation = cli.json("annotate", "--debug-dir", saved)
    path.unlink()

    lines = {
        (os.path.basename(r["line"]), r["samples"])
        for r in opctl.load(archive=archive).rows("line")
    }
    assert lines == {("app.c:1", 1), ("app.c:3", 2)}
    assert [
        [(row["line"], row["samples"]) for row in function["source"][0]["lines"] if row["samples"]]
        for function in annotation["functions"]
    ] == [[(4, 2)], [(2, 1)]]
