"""`opctl annotate`, on samples put at known lines and instructions."""

import json
import os
import re
import shutil
import time

import pytest

from opanalysis.reports.annotation.disassembly import disassemble
from opcore.model.images import Image
from tests.support.binaries import functions_of, store_samples
from tests.support.checks import assert_refused
from tests.support.command import Opctl
from tests.support.programs import WORKLOADS, compile_c, run
from tests.support.stores import counts, writing

SQUARE, HELPER, LOOP, CALL, PUTS = 6, 11, 17, 18, 22


class Subject:
    """A library built from a copy of annotated.c, and a store for its samples."""

    def __init__(self, folder, *flags, compiler="cc"):
        self.folder = folder
        self.source = folder / "src" / "annotated.c"
        self.source.parent.mkdir()
        shutil.copy(WORKLOADS / "annotated.c", self.source)
        flags = "-O0", "-shared", "-fPIC", "-nostdlib", "-Wl,--build-id", *flags
        self.path = compile_c(folder / "lib.so", self.source, *flags, compiler=compiler)
        self.cli = Opctl(folder / "store")
        listing = run("llvm-objdump", "-d", "--section=.text", self.path)
        self.instructions = re.findall(r"^ +([0-9a-f]+): ", listing, re.MULTILINE)
        places = run("llvm-addr2line", "-e", self.path, *self.instructions).splitlines()
        self._first_of_line = {}
        for address, place in zip(self.instructions, places, strict=True):
            line = int(re.search(r":(\d+)", place)[1])
            self._first_of_line.setdefault(line, int(address, 16))

    def at(self, samples_by_line):
        return {self._first_of_line[line]: n for line, n in samples_by_line.items()}

    def sample(self, **other_events):
        samples = self.at({SQUARE: 600, CALL: 100, LOOP: 200, PUTS: 95, HELPER: 5})
        store_samples(self.cli.session_dir, self.path, samples, **other_events)
        return self

    def json(self, *arguments):
        return json.loads(self.cli("annotate", "--json", *arguments))

    def body(self, *arguments):
        """The text after the header, without the name of the folder."""
        text = self.cli("annotate", *arguments).partition("\n\n")[2]
        return text.replace(f"{self.folder}/", "")


@pytest.fixture
def subject(tmp_path):
    return Subject(tmp_path).sample()


def sampled_lines(listing):
    return {row["line"]: row["samples"] for row in listing["lines"] if row["samples"]}


def first_text(annotation):
    lines = annotation["functions"][0]["source"][0]["lines"]
    return next(row["text"] for row in lines if row["line"] == CALL).strip()


def test_source_as_text(subject, golden):
    golden("annotate-source.txt", subject.body("--context", 1, "--threshold", 0))


def test_events_stand_side_by_side(tmp_path, golden):
    subject = Subject(tmp_path)
    subject.sample(faults=subject.at({PUTS: 1, HELPER: 3}))

    golden("annotate-events.txt", subject.body("--context", 0))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_inlined_code_counts_at_its_call_and_in_a_listing_of_its_own(tmp_path, compiler):
    subject = Subject(tmp_path, compiler=compiler).sample()

    annotation = subject.json()

    [work] = annotation["functions"]
    own, inlined = work["source"]
    assert work["counts"] == {"cpu-clock": {"samples": 995, "events": 995_000, "percent": 99.5}}
    assert sampled_lines(own) == {LOOP: 200, CALL: 700, PUTS: 95}
    assert sampled_lines(inlined) == {SQUARE: 600}
    assert (inlined["function"], inlined["called_from"]) == ("square", [f"{subject.source}:{CALL}"])
    assert (work["assembly"], annotation["warnings"]) == (None, [])


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ([], ["work"]),
        (["--threshold", "0.5%"], ["work", "helper"]),
        (["helper"], ["helper"]),
        (["h*", "w?rk"], ["work", "helper"]),
        (["*", "--threshold", "50"], ["work"]),
    ],
)
def test_choice_of_functions(subject, arguments, names):
    assert [function["symbol"] for function in subject.json(*arguments)["functions"]] == names


@pytest.mark.parametrize("name", ["relax", "Grid::relax", "mesh::Grid<double, 64>::relax(double)"])
def test_cxx_function_answers_to_its_short_and_full_names(tmp_path, name):
    program = compile_c(tmp_path / "grid", "languages/grid.cc", "-O0", compiler="g++")
    store_samples(tmp_path / "s", program, {at: 1 for at, _ in functions_of(program).values()})

    [function] = Opctl(tmp_path / "s").json("annotate", name)["functions"]

    assert function["symbol"] == "mesh::Grid<double, 64>::relax(double)"


@pytest.mark.parametrize(
    ("arguments", "status", "phrases"),
    [
        (["wrok"], 1, ["'wrok'", "did you mean work?"]),
        (["--threshold", "100"], 1, ["100%", "99.50%"]),
        (["--threshold", "nan"], 2, ["not a percentage"]),
        (["--context", "-1"], 2, ["not a number of lines"]),
        (["--source-dir", "/nonexistent"], 2, ["not a folder"]),
    ],
)
def test_refusals(subject, arguments, status, phrases):
    assert_refused(subject.cli.attempt("annotate", *arguments), status, *phrases)


@pytest.mark.parametrize("machine", ["x86_64", "i386", "aarch64"])
def test_assembly_of_any_machine(tmp_path, machine):
    flags = f"--target={machine}-linux-gnu", "-fuse-ld=lld"
    subject = Subject(tmp_path, *flags, compiler="clang").sample()

    [work] = subject.json("--assembly")["functions"]

    rows = work["assembly"]
    start, size = functions_of(subject.path)["work"]
    inside = [f"0x{at}" for at in subject.instructions if 0 <= int(at, 16) - start < size]
    assert [row["address"] for row in rows] == inside
    assert {int(row["address"], 16): row["samples"] for row in rows if row["samples"]} == (
        subject.at({SQUARE: 600, CALL: 100, LOOP: 200, PUTS: 95})
    )
    targets = [row["target"] for row in rows if row["target"]]
    assert [name for name in targets if not name.startswith("work+0x")] == [
        "puts@plt",
        "helper@plt",
    ]
    assert len(targets) > 2
    assert work["source"] is None


def test_source_and_assembly_together(tmp_path, golden):
    """From assembly with its own line numbers, which no compiler's version can change."""
    source = tmp_path / "count.c"
    source.write_text("void count(int n)\n{\n\twhile (--n)\n\t\t;\n\tdone();\n}\n")
    (tmp_path / "count.s").write_text(
        f'.file 1 "{source}"\n'
        "count: .loc 1 3\n 1: dec %edi; jnz 1b\n .loc 1 5\n call done\n .loc 1 6\n ret\n"
        ".size count, . - count\n"
        "done: ret\n"
        ".section .debug_abbrev; .byte 1, 0x11, 0, 0x10, 0x17, 0x11, 1, 0x12, 6, 0, 0, 0\n"
        ".section .debug_info; .long 24; .short 4; .long 0; .byte 8, 1; .long 0\n"
        ".quad count; .long done - count\n"
    )
    flags = "--target=x86_64-linux-gnu", "-fuse-ld=lld", "-nostdlib", "-static", "-g0"
    placed = "-Wl,-Ttext=0x400000,-e,0x400000,--image-base=0x300000"
    program = compile_c(tmp_path / "count", tmp_path / "count.s", *flags, placed, compiler="clang")
    store_samples(tmp_path / "store", program, {0x400000: 1500, 0x400002: 499, 0x400009: 1})

    text = Opctl(tmp_path / "store")("annotate", "--source", "--assembly")

    golden("annotate-both.txt", text.partition("\n\n")[2].replace(f"{tmp_path}/", ""))


def test_decoding_gets_back_into_step_at_a_sampled_address():
    # 06 is no instruction, and b8 would swallow the four bytes after it.
    code = bytes.fromhex("06 b8 31c0 90 c3")

    found = [(i.elf_address, i.text.split()[0]) for i in disassemble("EM_X86_64", code, 0, {2})]

    assert found == [(0, ".byte"), (1, ".byte"), (2, "xorl"), (4, "nop"), (5, "retq")]


def test_long_function_is_decoded_whole():
    code = bytes.fromhex("b8 01000000") * 3000

    assert [i.text for i in disassemble("EM_386", code, 0, ())] == ["movl    $1, %eax"] * 3000


def test_sources_that_moved(subject, tmp_path):
    moved = tmp_path / "root" / subject.source.relative_to("/")
    moved.parent.mkdir(parents=True)
    subject.source.rename(moved)

    lost = subject.json()
    assert sampled_lines(lost["functions"][0]["source"][0])[CALL] == 700
    assert ["--source-dir" in warning for warning in lost["warnings"]] == [True]
    for option in (
        ("--source-dir", moved.parent),
        ("--source-dir", moved.parent.parent),
        ("--root", tmp_path / "root", "--debug-file", subject.path),
    ):
        found = subject.json(*option)
        assert (first_text(found), found["warnings"]) == ("sum += square(count);", [])


def test_debug_data_cannot_have_just_any_file_printed(subject, tmp_path):
    secret = subject.source.rename(tmp_path / "id_rsa")
    subject.source.symlink_to(secret)

    annotation = subject.json()

    assert "square(count)" not in str(annotation)
    assert "--source-dir" in annotation["warnings"][0]


def test_source_that_is_newer_than_the_binary(subject):
    os.utime(subject.source, (time.time() + 5,) * 2)

    assert "is newer than the binary" in subject.cli.attempt("annotate").stderr


def test_source_that_is_too_short(subject):
    subject.source.write_text("one\ntwo\n")

    result = subject.cli.attempt("annotate")

    assert f"ends before line {PUTS}" in result.stderr
    assert re.search(rf"700 +70.00 +{CALL}$", result.stdout, re.MULTILINE)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("/dev/zero")])
def test_only_regular_files_are_read(subject, make):
    subject.source.unlink()
    make(subject.source)

    result = subject.cli.attempt("annotate", timeout=60)

    assert result.returncode == 0
    assert "not a regular file" in result.stderr


@pytest.mark.parametrize("options", [(), ("--source", "--assembly")])
def test_source_cannot_drive_the_terminal(subject, options):
    text = subject.source.read_bytes().replace(b"\n", b"\r\n")
    subject.source.write_bytes(text.replace(b"square(count);", b"\x1b[2J\x0c\xff"))
    os.utime(subject.source, (0, 0))  # As if it had been compiled so.

    assert "sum += \\x1b[2J\\x0c\\xff\n" in subject.body(*options)


def test_stripped_binary_falls_back_to_assembly_until_its_debug_file_is_given(tmp_path):
    subject = Subject(tmp_path)
    debug = tmp_path / "elsewhere.dbg"
    run("objcopy", "--only-keep-debug", subject.path, debug)
    run("strip", subject.path)
    subject.sample()

    fallback = subject.json()
    assert fallback["functions"][0]["assembly"]
    assert ["--debug-file" in warning for warning in fallback["warnings"]] == [True]
    assert_refused(subject.cli.attempt("annotate", "--source"), 1, "no lines", "--debug-file")

    subject.path.unlink()
    assert first_text(subject.json("--debug-file", debug)) == "sum += square(count);"


def test_assembly_needs_the_very_build(subject, tmp_path):
    (tmp_path / "saved").mkdir()
    subject.path.rename(tmp_path / "saved" / "lib.so")
    compile_c(subject.path, subject.source, "-shared", "-fPIC")

    result = subject.cli.attempt("annotate", "--assembly")

    assert_refused(result, 1, "no binary", "--image-path", "--keep binaries")
    assert "<puts@plt>" in subject.body("--assembly", "--image-path", tmp_path / "saved")


def test_code_without_a_file(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        store.flush(counts(Image("[anon]"), {0x7000: 5}))

    assert_refused(Opctl(tmp_path).attempt("annotate"), 1, "[anon]", "opctl report -l")


def test_no_samples_is_no_error(tmp_path):
    with writing(tmp_path) as store:
        store.begin()

    assert "There are 0 samples" in Opctl(tmp_path)("annotate")


def test_line_numbers_without_source_stand_together(subject):
    subject.source.unlink()

    result = subject.cli.attempt("annotate")

    assert "annotated.c is not there; " in result.stderr
    assert re.search(rf" {CALL}\n.* {PUTS}\n", result.stdout)


def test_file_that_is_not_named_like_a_source_is_called_so(subject, tmp_path):
    subject.source.symlink_to(subject.source.rename(tmp_path / "id_rsa"))

    assert "is not named like a source" in subject.json()["warnings"][0]


def test_name_of_a_fortran_program_leads_to_its_symbol(tmp_path):
    with writing(tmp_path) as store:
        store.begin()
        store.flush(counts(store.image("/opt/ocean", [(0, 8, "MAIN__")]), {4: 10}))

    assert_refused(Opctl(tmp_path).attempt("annotate", "ocean"), 1, "main program is MAIN__")
