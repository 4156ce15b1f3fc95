"""In the loop of edit, build and `record`, the previous run keeps its lines and its source."""

import json
import os
import shutil
import time
from concurrent.futures import ProcessPoolExecutor

import pytest

from opanalysis.reports.annotation import snapshots
from opcore.store import kept
from opctld.inspector.keeping import keep
from tests.support.command import OPCTL
from tests.support.debugging import split
from tests.support.programs import compile_c, run

pytestmark = pytest.mark.needs_perf

LOOP = "\tfor (volatile long i = 0; i < 60000000; i++) {}"
FIRST = f"int main(void)\n{{\n{LOOP}\n}}\n"
SECOND = "/* Now with a comment. */\n\n" + FIRST.replace("60000000", "50000000")
SAME_ID = "-Wl,--build-id=0x" + "5a" * 20


def build(scratch, text, *flags, name="app.c"):
    (scratch / name).write_text(text)
    return compile_c(scratch / "app", scratch / name, *flags)


def hottest(annotation):
    rows = annotation["functions"][0]["source"][0]["lines"]
    row = max(rows, key=lambda row: row["samples"])
    return row["line"], row["text"]


def copies(cli):
    return sorted(cli.session_dir.glob("samples/current/sources/*/*.c"))


@pytest.mark.parametrize("kind", ["-g", SAME_ID, "-gz=zlib-gnu", "debuglink"])
def test_previous_run_keeps_its_lines_and_its_source(cli, scratch, kind):
    for text in (FIRST, SECOND):
        program = build(scratch, text, "-g" if kind == "debuglink" else kind)
        if kind == "debuglink":
            split(program, scratch / "app.debug", link=True)
        cli("record", "--", program)

    previous = cli.json("annotate", "main", "--session", "previous")

    assert (hottest(previous), previous["warnings"]) == ((3, LOOP), [])
    assert cli.stored("line", session="previous").most_common(1)[0][0] == f"{scratch}/app.c:3"
    text = cli("annotate", "main", "--session", "previous")
    assert f"  {scratch}/app.c, as it was recorded\n" in text
    current = cli.json("annotate", "main")
    assert hottest(current) == (5, SECOND.splitlines()[4])
    assert current["functions"][0]["source"][0]["found_at"] == str(scratch / "app.c")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_split_dwarf_of_the_next_build_does_not_move_an_inlined_call(
    cli, scratch, monkeypatch, compiler
):
    monkeypatch.chdir(scratch)
    inlined = FIRST.replace("int main", "static inline __attribute__((always_inline)) void spin")
    source, text = scratch / "app.c", inlined + "int main(void) { spin(); }\n"
    source.write_text(text)
    program = compile_c(scratch / "app", source, "-gsplit-dwarf", compiler=compiler)
    cli("record", "--", program)
    assert hottest(cli.json("annotate", "main"))[0] == 5

    source.write_text("\n\n" + text)
    compile_c(program, source, "-gsplit-dwarf", compiler=compiler)

    annotation = cli.json("annotate", "main")
    assert hottest(annotation) == (3, LOOP)
    assert ".dwo" in annotation["warnings"][0]


def test_source_that_was_edited_before_the_recording_is_neither_kept_nor_shown(cli, scratch):
    program = build(scratch, FIRST)
    os.utime(program, (time.time() - 60,) * 2)
    (scratch / "app.c").write_text(FIRST.replace("60000000", "11111111"))

    cli("record", "--", program)
    program.unlink()  # The kept binary has no time of its own.

    assert copies(cli) == []
    assert hottest(cli.json("annotate", "main")) == (3, None)


def test_archive_holds_no_source_and_yet_knows_one_that_was_checked_out_again(cli, scratch):
    cli("record", "--", build(scratch, FIRST))
    archive = scratch / "archive"
    cli("archive", "-o", archive)
    shutil.rmtree(cli.session_dir)

    def shown(text):
        (scratch / "app.c").write_text(text)
        return hottest(json.loads(run(OPCTL, "annotate", "main", "--json", "--archive", archive)))

    assert not any(b"volatile long" in p.read_bytes() for p in archive.rglob("*") if p.is_file())
    assert not list(archive.rglob("app"))  # The kept binary is enough.
    assert shown(FIRST) == (3, LOOP)
    assert shown(FIRST.replace("60000000", "11111111")) == (3, None)


def test_only_a_file_that_is_named_like_a_source_is_kept(cli, scratch):
    (scratch / "id_rsa").write_text(FIRST)

    cli("record", "--", build(scratch, f'#line 1 "{scratch}/id_rsa"\n{FIRST}'))

    assert [path.name for path in cli.session_dir.glob("samples/*/sources/*/*")] == ["build.json"]


def test_link_in_place_of_a_copy_is_not_followed(cli, scratch):
    cli("record", "--", build(scratch, FIRST))
    (copy,) = copies(cli)
    copy.unlink()

    copy.symlink_to((scratch / "app.c").rename(scratch / "id_rsa"))

    assert hottest(cli.json("annotate", "main")) == (3, None)


def test_ranks_share_one_copy_and_a_limit_or_a_failure_is_a_warning(cli, scratch, monkeypatch):
    cli("record", "--", build(scratch, FIRST))
    session, ranks = cli.session_dir / "samples" / "current", [f"rank{n}" for n in range(4)]
    shutil.rmtree(session / "sources")
    one = shutil.copytree(session, scratch / "one")
    for rank in ranks:
        shutil.copytree(one, session / "parts" / rank)

    with ProcessPoolExecutor(len(ranks)) as pool:
        warnings = pool.map(snapshots.keep_sources, [str(cli.session_dir)] * len(ranks), ranks)
        assert list(warnings) == [[]] * len(ranks)
    assert [copy.read_text() for copy in copies(cli)] == [FIRST]

    shutil.rmtree(session / "sources")
    monkeypatch.setattr(snapshots, "MAX_BYTES", 10)
    assert "only the hottest" in snapshots.keep_sources(str(cli.session_dir))[0]
    assert copies(cli) == []
    shutil.rmtree(session / "sources")
    (session / "sources").touch()
    assert "not all sources are kept" in snapshots.keep_sources(str(cli.session_dir))[0]


@pytest.mark.parametrize(("what", "is_kept"), [("debug", False), ("binaries", True)])
def test_huge_file_is_kept_only_if_binaries_are_asked_for(
    spin, tmp_path, monkeypatch, what, is_kept
):
    monkeypatch.setattr(kept, "MAX_DEBUG_BYTES", 1000)
    with (
        open(spin, "rb") as file,
        open(tmp_path / "symbols", "wb") as symbols,
        open(tmp_path / "binary", "wb") as binary,
    ):
        problem = keep(file, what, 1 << 30, symbols, binary)

        assert (bool(symbols.tell()), bool(binary.tell()), not problem) == (True, is_kept, is_kept)
