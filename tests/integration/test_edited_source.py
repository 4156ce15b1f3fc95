"""A source is shown only as it was compiled."""

import base64
import os
import re
import shutil
import subprocess
import time
import zlib
from pathlib import Path

import pytest

from opanalysis.reports.annotation.fit import Fit
from tests.support.binaries import functions_of, store_samples
from tests.support.command import OPCTL, Opctl
from tests.support.programs import WORKLOADS, compile_c, run

HOT, COLD = "\treturn n * 77 + 1;", "\treturn n * 55 + 2;"
TEXT = f"int hot(int n)\n{{\n{HOT}\n}}\n\nint cold(int n)\n{{\n{COLD}\n}}\n"
MOVED = "/* A new comment. */\nint unused;\n" + TEXT
# Every line and column still fits, so only a checksum or a time can tell.
SWAPPED = TEXT.replace(HOT, "@").replace(COLD, HOT).replace("@", COLD)
HOUR = 3600


class Library:
    """Built two hours ago, with a sample in the body of `hot`."""

    def __init__(self, folder, *flags, compiler="gcc"):
        self.source = folder / "src" / "lib.c"
        self.source.parent.mkdir()
        self.write(TEXT, hours_ago=3)
        flags = "-shared", "-fPIC", "-Wl,--build-id", *flags
        self.path = compile_c(folder / "lib.so", self.source, *flags, compiler=compiler)
        built = time.time() - 2 * HOUR
        for output in (self.path, *folder.glob("*.dwo")):
            os.utime(output, (built, built))
        self.cli = Opctl(folder / "store")
        store_samples(self.cli.session_dir, self.path, {functions_of(self.path)["hot"][0]: 9})

    def write(self, text, *, hours_ago):
        self.source.write_text(text)
        os.utime(self.source, (time.time() - hours_ago * HOUR,) * 2)

    def shown(self, *options):
        """The text at the sampled line, and the warnings."""
        annotation = self.cli.json("annotate", *options)
        (row,) = (r for r in annotation["functions"][0]["source"][0]["lines"] if r["samples"])
        return row["text"], " ".join(annotation["warnings"])


@pytest.mark.parametrize("text", [MOVED, SWAPPED])
def test_source_that_was_edited_between_the_build_and_the_samples_is_not_shown(tmp_path, text):
    library = Library(tmp_path)
    assert library.shown() == (HOT, "")

    library.write(text, hours_ago=1)

    shown, warning = library.shown()
    assert shown is None
    assert "--source-dir" in warning


@pytest.mark.parametrize("flags", ["-gdwarf-4", "-gdwarf-5"])
def test_moved_lines_are_noticed_whatever_the_file_times_say(tmp_path, flags):
    library = Library(tmp_path, flags)

    library.write(MOVED, hours_ago=5)

    for options in ((), ("--source-dir", library.source.parent)):
        shown, warning = library.shown(*options)
        assert shown is None
        assert "has changed since the build" in warning


def test_source_that_was_only_touched_is_shown_once_the_user_gives_it(tmp_path):
    library = Library(tmp_path)

    library.write(TEXT, hours_ago=0)

    shown, warning = library.shown()
    assert shown is None
    assert "only touched" in warning
    assert library.shown("--source-dir", library.source.parent)[0] == HOT
    library.write(TEXT.replace("\treturn n * 77", "\t  return  n*77"), hours_ago=0)
    assert library.shown("--source-dir", library.source.parent)[0] is None


def test_wrong_file_under_source_dir_does_not_hide_the_right_one(tmp_path):
    library = Library(tmp_path)
    (tmp_path / "lib.c").write_text(MOVED)

    assert library.shown("--source-dir", tmp_path) == (HOT, "")


@pytest.mark.parametrize("flags", ["-gdwarf-5", "-gdwarf64", "-gsplit-dwarf", "-fno-integrated-as"])
def test_md5_decides_where_dwarf_has_it(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)  # clang puts a .dwo file there.
    library = Library(tmp_path, "-gdwarf-5", flags, compiler="clang")

    library.write(TEXT, hours_ago=0)
    assert library.shown() == (HOT, "")

    library.write(SWAPPED, hours_ago=5)
    shown, warning = library.shown("--source-dir", library.source.parent)
    assert shown is None
    assert "MD5" in warning


def test_source_that_was_preprocessed_in_a_step_of_its_own_is_shown(tmp_path):
    flags = "-O0", "-save-temps=obj"
    program = compile_c(tmp_path / "spin", "spin.c", *flags, compiler="gcc")
    store_samples(tmp_path / "store", program, {at: 1 for at, _ in functions_of(program).values()})

    annotation = Opctl(tmp_path / "store").json("annotate", "hot", "main")

    found = {one["found_at"] for function in annotation["functions"] for one in function["source"]}
    assert str(WORKLOADS / "spin.c") in found
    assert annotation["warnings"] == []


@pytest.mark.parametrize(
    ("name", "lines", "positions"),
    [
        ("a.f90", ["", "! Sums.", "  s = s + a(i)", "end do"], [(3, 14), (4, 7)]),
        ("a.go", ["", "// Sums.", "\ts += a[i]", "}"], [(3, 0), (4, 0)]),
        ("a.c", ["", "", "\tsum += a[i];", "}"], [(3, 2), (3, 6), (4, 1)]),
    ],
)
def test_fit_in_each_kind_of_language(name, lines, positions):
    assert Fit(name, lines, positions).first_misfit() is None
    assert Fit(name, ["", *lines], positions).first_moved() == 3


def test_no_output_shows_an_edited_source(tmp_path):
    library = Library(tmp_path)
    opannotate = str(Path(OPCTL).with_name("opannotate")), "--session-dir", tmp_path / "store"

    def outputs():
        library.cli("export", "--format", "html", "-o", tmp_path / "page.html")
        packed = max(re.findall(r"[\w+/=]{200,}", (tmp_path / "page.html").read_text()), key=len)
        return [
            library.cli("annotate"),
            library.cli("annotate", "--source", "--assembly"),
            *(
                subprocess.run([*opannotate, flags], capture_output=True, text=True).stdout
                for flags in ("-s", "-as")
            ),
            zlib.decompress(base64.b64decode(packed)).decode(errors="replace"),
        ]

    assert ["return n *" in text for text in outputs()] == [True] * 5
    library.write(SWAPPED, hours_ago=1)
    assert ["return n *" in text for text in outputs()] == [False] * 5


@pytest.mark.parametrize("name", ["out", "out.tar.zst"])
def test_archive_remembers_when_its_binary_was_built(tmp_path, name):
    library = Library(tmp_path)
    library.cli("archive", "-o", tmp_path / name)
    library.path.unlink()
    shutil.rmtree(library.cli.session_dir)
    assert "n * 77" in run(OPCTL, "annotate", "--archive", tmp_path / name)

    library.write(SWAPPED, hours_ago=1)

    assert "return" not in run(OPCTL, "annotate", "--archive", tmp_path / name)
