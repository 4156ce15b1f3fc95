"""opreport, opannotate, oparchive and opgprof, on OProfile's own data and on opctl's."""

import os
import re
import shutil
from xml.etree import ElementTree

import pytest

import opctl
from oprofile.reports.cells import percent
from tests.support import oldsessions as old
from tests.support.entries import entry_of
from tests.support.oldsessions import APP, CHECKSUM, LIBRARY, MAIN, RELAX, RESIDUAL
from tests.support.programs import run
from tests.support.stores import NOON, clock_at, counts, stacks, writing

OTHER = "/opt/other"


@pytest.fixture
def heat(tmp_path, monkeypatch):
    folder = old.unpack_heat(tmp_path / "root")
    monkeypatch.chdir(folder)
    monkeypatch.delenv("OPCTL_SESSION_DIR", raising=False)
    return folder


@pytest.fixture
def tool(capfd, heat, tmp_path):
    """Runs a command line, beside the real session."""

    def tool(line):
        program, *words = line.split()
        return old.call(capfd, program, *words, "--root", tmp_path / "root")

    return tool


@pytest.fixture
def made(heat):
    """An empty session directory in place of the real one."""
    shutil.rmtree(heat / "oprofile_data")
    return heat / "oprofile_data"


def without_prose(text):
    """OProfile's names for CPUs and events, and its account of the command, are its own."""
    text = re.sub(r"(?s)Command line:.*?(?= \* CPU: )|title=[^\n]*", "", text)
    return re.sub(r"(?<=CPU: )[^,]*|(?<= events )\(.*?\)", "", text)


@pytest.mark.parametrize("way", ["in place", "imported", "archived"])
def test_real_session_gives_what_oprofile_printed(tool, heat, way):
    where = ""
    if way == "imported":
        tool("opctl import oprofile_data")
    elif way == "archived":
        tool("oparchive -o kept")
        where = " archive:kept"
    if way != "in place":
        shutil.rmtree("oprofile_data")
    lines = {
        "opreport.txt": "opreport",
        "opreport-l.txt": "opreport -l",
        "opreport-l-dg.txt": "opreport -l -dg",
        "opreport-c.txt": "opreport -c",
        "opreport-l-xml.txt": "opreport -l --xml",
        "opannotate-source.txt": "opannotate --source heat",
    }
    assert set(lines) == set(os.listdir("expected"))

    for name, line in lines.items():
        result = tool(line + where)
        assert without_prose(result.out) == without_prose((heat / "expected" / name).read_text())
        assert "warning" not in result.err


@pytest.mark.parametrize(
    ("value", "text"),
    [(100, "100.000"), (0, "      0"), (0.00072, "7.2e-04"), (3.20614, " 3.2061")],
)
def test_percent(value, text):
    assert percent(value) == text


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-l -t 15", "655 67.8054 libgrid.so relax|178 18.4265 libgrid.so residual"),
        ("-l -e relax", "178 57.2347 libgrid.so residual|133 42.7653 heat checksum"),
        ("-l -i res*,nothing", "178 100.000 libgrid.so residual"),
        ("-l -x", "133 100.000 checksum"),
        ("-lf -t 50", f"655 67.8054 {LIBRARY} relax"),
        ("-lw -t 50", "000010f9 655 67.8054 libgrid.so relax"),
        ("-l -t 15 -r", "178 18.4265 libgrid.so residual|655 67.8054 libgrid.so relax"),
        ("-l -e residual -s symbol", "133 16.8782 heat checksum|655 83.1218 libgrid.so relax"),
        (
            "-la -t 15",
            "655 655 67.8054 67.8054 libgrid.so relax|178 833 18.4265 86.2319 libgrid.so residual",
        ),
        (
            "-d -% -e relax -t 50",
            "0000115a 178 57.2347 libgrid.so residual|"
            "0000118a 167 53.6977|00001196 1 0.3215|0000119b 10 3.2154",
        ),
        ("-m lib", "833 86.2319 libgrid.so|133 13.7681 heat"),
        ("-t 50", "966 100.000 heat|833 86.2319 libgrid.so"),
    ],
)
def test_options(tool, options, expected):
    assert tool(f"opreport -n {options}").rows == [row.split() for row in expected.split("|")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("opreport -g", "add -l"),
        ("opreport -l -%", "--global-percent"),
        ("opreport -c -d", "does not go with"),
        ("opreport -X -a", "does not go with"),
        ("opreport -m cpus", "did you mean cpu?"),
        ("opreport -t 101", "from 0 to 100"),
        ("opreport -l -i nothing", "no function with samples"),
        ("opreport image:*libgrid*", "no samples match"),
        ("opreport session:curent", "did you mean current?"),
        ("opreport cpu:0", "recorded without their cpu"),
        ("opreport count:many", "not a number"),
        ("opreport image:", "lacks a value"),
        ("opreport archive:expected", "not an opctl archive"),
        ("opreport -l {heat} { }", "not a word of its own"),
        ("opreport -l { heat }", "two pairs of braces"),
        ("opreport -d { heat } { }", "compared by symbol alone"),
        ("opannotate", "give --source"),
        ("opannotate -s -b /srv", "needs --search-dirs"),
        ("opannotate -a -o out", "does not go with"),
        ("opannotate -s { heat } { }", "cannot compare"),
        ("oparchive", "has no name"),
        ("oparchive -o expected", "exists already"),
    ],
)
def test_mistake_exits_with_1_and_says_why(tool, line, cause):
    result = tool(line)

    assert (result.status, result.out) == (1, "")
    assert cause in result.err


@pytest.mark.parametrize(
    ("words", "total"),
    [
        ("", 15),
        ("heat", 3),
        ("libgrid.so", 6),
        ("*/libgrid.so other", 14),
        (f"image:{OTHER}", 12),
        ("image:heat,other lib-image:libg*", 6),
        ("image-exclude:libgrid.so,heat", 8),
        ("lib-image-exclude:other", 7),
        ("lib-image:/boot/vmlinux session:old", 32),
        ("session:current,old", 63),
        ("session:* session-exclude:cur*", 48),
        ("cpu:1", 10),
        ("tgid:7", 3),
        ("tid:8,10 cpu:1", 10),
        ("session:old event:CYCLES", 32),
        ("session:old count:50", 16),
        ("session:old unit-mask:0x41", 16),
    ],
)
def test_specification(tool, made, words, total):
    old.write(made, APP, {MAIN: 1}, leaf="{}.7.7.0")
    old.write(made, LIBRARY, {RELAX: 2}, leaf="{}.7.8.1")
    old.write(made, LIBRARY, {RELAX: 4}, app=OTHER, leaf="{}.9.9.0")
    old.write(made, OTHER, {1: 8}, app=OTHER, leaf="{}.9.10.1")
    old.write(made, APP, {MAIN: 16}, session="old", leaf="MISSES.50.65.all.all.all")
    old.write(made, "{kern}/no-vmlinux", {1: 32}, session="old", kernel=(1, 0))

    rows = tool(f"opreport -n -m all {words}").rows

    assert sum(int(samples) for row in rows for samples in row[:-1:2]) == total


def test_pooled_library_has_its_callers_in_their_own_images(tool):
    subjects = [line for line in tool("opreport -cn -m lib").out.splitlines() if line[0].isdigit()]

    assert [line.split()[2:] for line in subjects] == [
        ["libgrid.so", "relax"],
        ["libgrid.so", "residual"],
        ["heat", "checksum"],
        ["heat", "main"],
        ["heat", "solve"],
    ]


def test_kernel_of_no_known_build_and_a_missing_module_folder(tool, made):
    old.write(made, "{kern}/no-vmlinux", {1: 2, 9: 1}, kernel=(1, 0))

    result = tool("opreport -ln --image-path no/modules")

    assert result.rows == [["3", "100.000", "no-vmlinux", "(no", "symbols)"]]
    assert "no/modules does not exist" in result.err


def test_opctl_says_how_to_read_oprofiles_directory(tool):
    assert "is in OProfile's format" in tool("opctl report --session-dir oprofile_data").err


def test_comparison_shows_the_change_of_each_share(tool, made):
    old.write(made, LIBRARY, {RELAX: 80, RESIDUAL: 20}, session="previous")
    old.write(made, LIBRARY, {RELAX: 30})
    old.write(made, APP, {CHECKSUM: 10})

    result = tool("opreport -l heat { session:previous } { }")

    assert result.out.splitlines()[2:] == [
        "samples  %        diff %    image name               symbol name",
        "30       75.0000  -6.2500   libgrid.so               relax",
        "20       ---      ---       libgrid.so               residual",
        "10       25.0000  +++       heat                     checksum",
    ]


def test_one_axis_becomes_columns_and_two_need_a_merge(tool, made):
    old.write(made, APP, {MAIN: 1, CHECKSUM: 3}, leaf="{}.7.7.0")
    old.write(made, APP, {MAIN: 2}, leaf="{}.7.8.1")

    assert "add --merge cpu" in tool("opreport").err
    assert tool("opreport -l -m tid").out.splitlines()[2:] == [
        "Samples on CPU 0",
        "Samples on CPU 1",
        "samples  %        samples  %        symbol name",
        "3        75.0000  0              0  checksum",
        "1        25.0000  2        100.000  main",
    ]
    assert tool("opreport -m cpu").out.splitlines()[2:] == [
        "Processes with a thread ID of 7",
        "Processes with a thread ID of 8",
        "            tid:7|            tid:8|",
        "  samples|      %|  samples|      %|",
        "-" * 36,
        "        4 100.000         2 100.000 heat",
    ]
    profile = ElementTree.fromstring(tool("opreport -X").out)
    counted = {
        thread.get("tid"): [(c.get("class"), int(c.text)) for c in thread.findall("count")]
        for thread in profile.findall("process[@pid='7']/thread")
    }
    assert counted == {"7": [("c0", 4)], "8": [("c1", 2)]}


def test_xml_has_details_and_calls(tool):
    def ids(profile):
        return {symbol.get("name"): symbol.get("id") for symbol in profile.iter("symboldata")}

    details = ElementTree.fromstring(tool("opreport -X -dg").out)
    calls = ElementTree.fromstring(tool("opreport -X -c").out)

    rows = details.findall(
        f"detailtable/symboldetails[@id='{ids(details)['residual']}']/detaildata"
    )
    assert [(row.get("vmaoffset"), row.get("line"), int(row[0].text)) for row in rows] == [
        ("30", "14", 167),
        ("3c", "14", 1),
        ("41", "13", 10),
    ]
    (caller,) = calls.findall(
        f"binary/symbol[@idref='{ids(calls)['solve']}']/callers/module/symbol"
    )
    assert (caller.get("idref"), int(caller[0].text)) == (ids(calls)["main"], 833)


def test_own_store_with_stacks_and_mangled_names(tool, tmp_path, monkeypatch):
    names = ["main", "_ZN4grid5relaxEii", "__solver_MOD_jacobi"]
    with writing(tmp_path / "store") as store:
        image = store.image("/opt/app", [(16 * at, 16, name) for at, name in enumerate(names)])
        main, relax, jacobi = ((image, 16 * at) for at in range(3))
        store.begin("cycles")
        taken = stacks({(main, relax, relax, relax): 6, (main, jacobi): 3}, event="cycles")
        store.flush(taken)
        store.flush(counts("[kernel]", {0: 1}, app="/opt/app", event="cycles"))
    monkeypatch.setenv("OPCTL_SESSION_DIR", str(tmp_path / "store"))

    def labels(words):
        return [" ".join(row[3:]) for row in tool(f"opreport -ln {words}").rows]

    assert labels("event:CPU_CLK_UNHALTED") == ["grid::relax(int, int)", names[2], "(no symbols)"]
    assert labels(f"-D none -e {names[2]}") == [names[1], "(no symbols)"]
    assert tool("opreport -ln -i grid::relax(int,*)").rows[0][0] == "6"
    assert [row[:2] + row[-1:] for row in tool("opreport -cn -t 50").rows[1:-1]] == [
        ["6", "50.0000", "main"],
        ["6", "50.0000", "int)"],
        ["6", "60.0000", "int)"],
        ["6", "50.0000", "int)"],
        ["6", "50.0000", "[self]"],
    ]


def test_unseparated_caller_is_one_function_whichever_image_it_calls(tool, tmp_path, monkeypatch):
    with writing(tmp_path / "store") as store:
        app = store.image("/opt/app", [(0, 16, "main"), (16, 16, "hot")])
        library = store.image("/opt/libm.so", [(0, 16, "sin")], "b2" * 20)
        with clock_at(NOON):
            events = [{"name": "cpu-clock", "frequency": 199}]
            facts = {"host": "node1", "events": events, "filter": {}, "dependents": "none"}
            store.writer.note(entry_of("on", facts))
        store.flush(stacks({((app, 0), (app, 16)): 3, ((app, 0), (library, 0)): 1}))
    monkeypatch.setenv("OPCTL_SESSION_DIR", str(tmp_path / "store"))

    assert tool("opreport -cn").rows[-5:-1] == [
        ["0", "0", "app", "main"],
        ["3", "75.0000", "app", "hot"],
        ["1", "25.0000", "libm.so", "sin"],
        ["0", "0", "app", "main", "[self]"],
    ]


def test_sessions_of_both_formats_in_one_directory_add_up(tool, heat):
    os.rename("oprofile_data/samples/current", "old")
    shutil.rmtree("oprofile_data")
    old.write("input", APP, {MAIN: 34}, leaf="CPU_CLK_UNHALTED.1000000.0.all.all.all")
    tool("opctl import input --session-dir oprofile_data")
    os.rename("old", "oprofile_data/samples/previous")

    assert tool("opreport -n session:current,previous").rows[0] == ["1000", "100.000", "heat"]


def test_rebuilt_binary_gives_no_names_and_its_copy_does(tool, heat):
    os.mkdir("saved")
    shutil.copy2("libgrid.so", "saved")
    os.utime("libgrid.so")

    result = tool("opreport -ln")

    assert result.rows[0] == ["833", "86.2319", "libgrid.so", "(no", "symbols)"]
    assert result.err.count("warning") == 1
    assert tool("opreport -ln -p saved").rows[0][-1] == "relax"


def test_sources_that_moved_are_written_one_to_a_file(tool, heat):
    os.mkdir("moved")
    os.rename("grid.c", "moved/grid.c")

    assert tool("opannotate -s -o out -d moved -b /srv/heat --exclude-file heat.c").status == 0

    assert os.listdir("out/srv/heat") == ["grid.c"]
    lines = (heat / "out/srv/heat/grid.c").read_text().splitlines()
    assert lines[5] == "   603 62.4224 :\t\tx = x * 0.5 + 1;"


def test_output_never_replaces_the_source(tool, heat, tmp_path):
    before = (heat / "grid.c").read_text()

    assert "is the source itself" in tool(f"opannotate -s -o {tmp_path / 'root'}").err
    assert (heat / "grid.c").read_text() == before


def test_assembly_with_source(tool):
    lines = tool("opannotate -a -s -t 50").out.splitlines()

    assert [line for line in lines if "total:" in line] == [
        "00000000000010f9 <relax>: /* relax total:    655 67.8054 */"
    ]
    assert "               :\t\tx = x * 0.5 + 1;" in lines
    assert any(re.fullmatch(r"   331 34\.2650 :    111d:\tmovsd .*%xmm.*", line) for line in lines)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="objdump and gprof know one machine")
def test_binutils_read_what_is_made_for_them(tool):
    assert "QWORD PTR" in tool("opannotate -a --objdump-params -Mintel").out
    assert "objdump failed" in tool("opannotate -a --objdump-params=--no-such").err

    def samples(line):
        assert tool(line).status == 0
        rows = [row.split() for row in run("gprof", "-bp", "libgrid.so").splitlines()]
        return {row[-1]: float(row[2]) for row in rows if row and row[-1] in ("relax", "residual")}

    assert samples("opgprof libgrid.so") == {"relax": 655, "residual": 178}
    assert samples("opgprof -t 50 libgrid.so") == {"relax": 655}


def test_archive_mirrors_paths_and_stands_alone(tool, capfd, heat, tmp_path):
    listed = tool("oparchive -l -x").out.splitlines()
    assert listed[:2] == [f"{heat}/oprofile_data/samples/current", f"{heat}/heat"]
    (archive := tmp_path / "empty").mkdir()

    assert tool(f"oparchive -o {archive}").status == 0

    assert (archive / LIBRARY[1:]).read_bytes() == (heat / "libgrid.so").read_bytes()
    shutil.rmtree(heat / "oprofile_data")
    assert opctl.load(archive=archive).total == 966
    rows = old.call(capfd, "opreport", f"archive:{archive}", "-lgn").rows
    assert rows[0] == ["655", "67.8054", "grid.c:3", "libgrid.so", "relax"]


def test_archive_of_oprofiles_own_is_read(capfd, heat, tmp_path):
    shutil.move("oprofile_data", tmp_path / "root" / "var" / "lib" / "oprofile")

    rows = old.call(capfd, "opreport", f"archive:{tmp_path / 'root'}", "-lgn").rows

    assert rows[0] == ["655", "67.8054", "grid.c:3", "libgrid.so", "relax"]


def test_unit_masks_are_columns_until_they_are_merged(tool, made):
    old.write(made, APP, {MAIN: 1}, leaf="MISSES.50.1.all.all.all")
    old.write(made, APP, {MAIN: 2}, leaf="MISSES.50.2.all.all.all")

    assert tool("opreport -n").rows == [["1", "100.000", "2", "100.000", "heat"]]
    assert tool("opreport -n -m unitmask").rows == [["3", "100.000", "heat"]]
