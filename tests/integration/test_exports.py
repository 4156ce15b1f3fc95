"""pprof, folded and gmon, each read back by the tool that it is meant for."""

import os
import re

import pytest

import opctl
from opcore.model.images import Image
from opcore.model.stacks import ARC
from tests.support.checks import assert_refused
from tests.support.command import Opctl
from tests.support.debugging import build_id, functions_of, marked
from tests.support.graphs import (
    MILLISECOND,
    WHOLE_STACKS,
    joined,
    named_stacks,
    places,
    places_in,
    write_known,
)
from tests.support.programs import compile_c, run
from tests.support.readers import flamegraph, gprof_arcs, gprof_flat, pprof, pprof_top
from tests.support.stores import counts, writing

# So that gprof, which prints hundredths of a second, shows each sample.
CENTISECOND = 10 * MILLISECOND
# With what FlameGraph shows for each. It replaces angle brackets itself.
AWKWARD_NAMES = {
    "operator;": "operator:",
    "line\nbreak": r"line\x0abreak",
    "ends in 42": "ends in_42",
    "bad\udcffbyte": r"bad\xffbyte",
    "f<a&b>(int, char)": "f(a&b)(int, char)",
}


def export(folder, name, *arguments):
    """The file, and the warnings."""
    result = Opctl(folder / "store").attempt("export", "-o", folder / name, *arguments)
    assert result.returncode == 0, result.stderr
    return folder / name, result.stderr


def store_stacks(folder, counted, *binaries, **key):
    with writing(folder / "store") as store:
        at = {name: place for path in binaries for name, place in places_in(store, path).items()}
        store.begin(key.get("event", "cpu-clock"))
        app = str(binaries[-1])
        store.flush(named_stacks(at, counted, **{"app": app, "period": CENTISECOND} | key))


def store_awkward_names(folder):
    with writing(folder / "store") as store:
        at = places(store, {"/opt/app": ["main", *AWKWARD_NAMES]})
        store.begin()
        store.flush(named_stacks(at, {("main", name): 3 for name in AWKWARD_NAMES}))


def test_pprof_has_the_totals_of_the_report(tmp_path):
    write_known(tmp_path / "store")
    path, _ = export(tmp_path, "known.pb.gz")
    rows = opctl.load(tmp_path / "store").rows("symbol")

    for index, key, unit in (("samples", "samples", 1), ("cpu-clock", "events", MILLISECOND)):
        expected = {row["symbol"]: (row[key], row[f"inclusive_{key}"]) for row in rows}
        assert pprof_top(path, index=index) == expected | {"[truncated]": (0, 6 * unit)}


def test_pprof_has_mappings_lines_and_inlined_frames_without_the_binary(tmp_path):
    program = compile_c(tmp_path / "app", "inlined.c")
    store_stacks(tmp_path, {"main in_header in_rare": 4}, program)
    path, _ = export(tmp_path, "app.pb.gz")
    build, (start, _) = build_id(program), functions_of(program)["main"]
    compile_c(program, "spin.c")

    raw = pprof(path, "-raw")
    first, limit = re.search(rf"(?m)^1: (\w+)/(\w+)/\w+ {program} {build} ", raw).groups()
    assert int(first, 16) <= start < int(limit, 16)
    assert f"{start:#x} M=1 main " in raw
    lines = pprof_top(path, "-lines")
    for function, marker in (("outer", "OUTER"), ("middle", "MIDDLE"), ("innermost", "HEADER")):
        file, line = marked(marker)
        (name,) = (name for name in lines if name.startswith(f"{function} "))
        assert f"{os.path.basename(file)}:{line}" in name
        assert name.endswith("(inline)") == (function != "outer")
        assert lines[name] == (0, 4)


def test_pprof_keeps_events_and_labels_apart(tmp_path):
    guest = Image("[guest-kernel:7]")
    with writing(tmp_path / "store") as store:
        at = places(store)
        store.begin("cpu-clock", "faults")
        store.flush(
            named_stacks(at, {"main solve": 5}, cpu=0, job="77")
            | named_stacks(at, {"main parse": 2}, cpu=1)
            | counts(guest, {0xFFFFFFFF81000000: 3}, event="faults", period=10, cpu=1)
        )
    path, _ = export(tmp_path, "both.pb.gz")

    for focus in ("cpu=0", "job=^77$"):
        top = pprof_top(path, f"-tagfocus={focus}", index="cpu-clock-samples")
        assert top == {"main": (0, 5), "solve": (5, 5)}
    assert pprof_top(path, index="faults") == {"[guest-kernel:7]+0xffffffff81000000": (30, 30)}


def test_pprof_takes_any_name(tmp_path):
    store_awkward_names(tmp_path)

    top = pprof_top(export(tmp_path, "names.pb.gz")[0])
    assert top.pop("main") == (0, 15)
    assert top.keys() >= {"operator;", r"bad\xffbyte", "f<a&b>(int, char)"}
    assert list(top.values()) == [(3, 3)] * 5


def test_folded_has_each_stack_once(tmp_path):
    write_known(tmp_path / "store")
    path, _ = export(tmp_path, "known.folded")

    expected = WHOLE_STACKS | {"[truncated] solve exp": 4, "[truncated] parse": 2}
    assert path.read_text().splitlines() == sorted(
        f"{stack.replace(' ', ';')} {samples}" for stack, samples in expected.items()
    )
    assert {("all", 100), ("main", 94), ("solve", 43)} <= set(flamegraph(path))


def test_no_name_confuses_flamegraph(tmp_path):
    store_awkward_names(tmp_path)

    assert flamegraph(export(tmp_path, "names.folded")[0]) == sorted(
        [("all", 15), ("main", 15), *((name, 3) for name in AWKWARD_NAMES.values())]
    )


def test_folded_with_a_baseline_has_both_counts(tmp_path):
    write_known(tmp_path / "old", {"main solve": 7, "main": 1})
    write_known(tmp_path / "store", {"main solve": 2, "main walk": 4}, build=11)
    path, _ = export(tmp_path, "change.folded", "--baseline", tmp_path / "old")

    assert path.read_text().splitlines()[2:] == ["main 1 0", "main;solve 7 2", "main;walk 0 4"]


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    folder = tmp_path_factory.mktemp("relay")
    return compile_c(folder / "librelay.so", "callers.c", "-DLIBRARY", "-shared", "-fPIC")


@pytest.mark.parametrize("flags", [["-pie", "-fPIE"], ["-no-pie"], ["-shared", "-fPIC"]])
def test_gprof_reads_the_flat_profile_and_the_arcs(tmp_path, relay, flags):
    binary = compile_c(tmp_path / "app", "callers.c", relay, *flags)
    counted = {
        "main heavy burn": 200_000,  # More than a bin holds.
        "main light burn": 30,
        "main light": 4,
        "main descend descend descend burn": 20,
        "main relay burn": 7,
        "main relay": 9,
    }
    store_stacks(tmp_path, counted, relay, binary)
    path, warnings = export(tmp_path, "gmon.out")

    assert gprof_flat(binary, path) == {"burn": 2000.57, "light": 0.04}
    assert gprof_arcs(binary, path) == {
        ("main", "heavy"): 200_000,
        ("heavy", "burn"): 200_000,
        ("main", "light"): 34,
        ("light", "burn"): 30,
        ("main", "descend"): 20,
        ("descend", "descend"): 20,
        ("descend", "burn"): 20,
    }
    assert "9 samples elsewhere" in warnings
    assert gprof_flat(relay, export(tmp_path, "gmon.out", "--image", relay)[0]) == {"relay": 0.09}


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs x86's code of odd lengths")
@pytest.mark.parametrize("flags", [[], ["-m32"]])
def test_gprof_gives_no_sample_to_a_neighbour(tmp_path, flags):
    sizes = {"odd": 3, "next": 5, "work.part.0": 4, "gap": 9000, "far": 2}
    source = tmp_path / "tight.s"
    source.write_text(
        "".join(
            f".type {n},@function\n{n}: .skip {s},0x90\n.size {n},{s}\n" for n, s in sizes.items()
        )
        + ".skip 8,0x90\n"
    )
    binary = compile_c(tmp_path / "tight", source, "-nostdlib", "-shared", *flags)
    with writing(tmp_path / "store") as store:
        at = places_in(store, binary)
        image, start = at["odd"]
        end = at["far"][1] + 2
        store.begin("faults")
        offsets = {start + 2: 1, start + 3: 2, start + 7: 4, start + 8: 8, end - 1: 16, end + 2: 32}
        store.flush(counts(image, offsets, event="faults"))
    path, warnings = export(tmp_path, "gmon.out")

    assert "without a symbol is left out, since gprof would misname it: 32 samples" in warnings
    assert "gprof needs -p" in warnings
    assert f"`objcopy -w --globalize-symbol='*' {binary} COPY`" in warnings
    run("objcopy", "-w", "--globalize-symbol=*", binary, copy := tmp_path / "copy")
    assert gprof_flat(copy, path) == {"odd": 1, "next": 6, "work.part.0": 8, "far": 16}


def test_gmon_has_imported_arcs(tmp_path, relay):
    binary = compile_c(tmp_path / "app", "callers.c", relay)
    with writing(tmp_path / "store") as store:
        at = places_in(store, binary)
        store.begin()
        flat = counts(at["burn"][0], {at["burn"][1]: 8}, period=MILLISECOND)
        arcs = named_stacks(at, {"light burn": 5, "main light": 6}, ARC, app=str(binary))
        store.flush(joined(flat, arcs))

    path, _ = export(tmp_path, "gmon.out")
    assert gprof_arcs(binary, path) == {("light", "burn"): 5, ("main", "light"): 6}


@pytest.mark.parametrize(
    ("image", "phrase"),
    [
        ("all", "one of /opt/app, /bin/sh"),
        ("[kernel]", "a program or a library"),
        ("/opt/app", "2 builds of /opt/app"),
        ("/bin/sh", "no sample lies in a named function"),
    ],
)
def test_gmon_never_guesses_its_binary(tmp_path, image, phrase):
    with writing(tmp_path) as store:
        store.begin()
        store.flush(
            named_stacks(places(store), {"main": 5, "main page_fault": 1})
            | named_stacks(places(store, build=11), {"main": 5})
            | counts("/bin/sh", {1: 1})
        )

    result = Opctl(tmp_path).attempt("export", "-o", tmp_path / "gmon.out", "--image", image)
    assert_refused(result, 1, phrase)
    assert not (tmp_path / "gmon.out").exists()
