"""Reports tell functions apart, and find them by the names that they have in the source."""

import re

import pytest

import opctl
from opanalysis.aggregate import SymbolFilter
from opanalysis.exports.formats import FORMATS
from opanalysis.exports.options import Options
from opanalysis.render.annotation import render
from opanalysis.reports.annotation.annotator import AnnotateOptions, annotate
from opanalysis.reports.diff.comparison import compare
from opcore.model.images import Image
from opcore.store import kept
from tests.support.debugging import build_id, offset_of, table_of
from tests.support.programs import run
from tests.support.stores import stacks, writing

LOOP = "for (volatile long i = 0; i < n; i++) {}"
STEP = "static __attribute__((%s)) void step(long n) {\n" + LOOP + "\n}\n"
INLINE = "always_inline, unused"
TWO_STEPS = {
    "a.c": STEP + "void b(long);\nint main(int n, char **v) { step(n); b(n); return 0; }\n",
    "b.c": STEP + "void b(long n) { step(n); }\n",
}
KERN = {
    "m.f90": "module m\ncontains\nreal(8) function kern(n)\nkern = 0\ndo i = 1, n\n"
    "kern = kern + 1d0 / i\nend do\nend function\nend module\n",
    "p.f90": "program p\nuse m\nif (kern(300000000) < 0) print *, 0\nend\n",
}
RELAX = {
    "s.c": "static __attribute__((noinline)) double relax(long n, double k) {\n"
    "double s = 0; for (long i = 0; i < n; i++) s += k / (i + 1); return s; }\n"
    "int main(int n, char **v) { return relax(n, 2) < 0; }\n"
}
TWINS = {
    "s.c": "".join(
        f"__attribute__((noinline)) void {name}(long n) {{\n{LOOP}\n}}\n"
        for name in ("never", "used")
    )
    + "int main(int n, char **v) { if (n > 5) never(n); else used(n); return 0; }\n"
}


class Build:
    """A program, and a store whose samples lie at chosen lines of its source."""

    def __init__(self, folder, sources, *command):
        folder.mkdir(exist_ok=True)
        for name, text in sources.items():
            (folder / name).write_text(text)
        run(*command, "-g", *sources, "-o", "app", cwd=folder)
        self.path, self.store = folder / "app", folder / "store"
        self._rows = run("objdump", "--dwarf=decodedline", self.path)

    def address(self, place):
        if place.startswith("0x"):
            return int(place, 16)
        if ":" not in place:
            return int(re.search(rf"(?m)^(\w+) [tT] {place}\b", run("nm", self.path))[1], 16)
        file, line = place.split(":")
        found = re.findall(rf"(?m)^{file} +{line} +(0x\w+)", self._rows)
        return int(found[len(found) // 2], 16)

    def sampled(self, counted):
        """Take samples by stack, whose frames are FILE:LINE, an address or a function."""
        table = table_of(self.path)
        with writing(self.store) as store:
            symbols = kept.store(store.root, lambda: [kept.compress(table.to_bytes())])
            image = Image(str(self.path), build_id(self.path), symbols)
            frames = {
                tuple((image, offset_of(table, self.address(at))) for at in stack.split()): samples
                for stack, samples in counted.items()
            }
            store.begin(at=self.path.stat().st_mtime_ns)
            store.flush(stacks(frames, app=str(self.path), start=self.path.stat().st_mtime_ns))
        return opctl.load(self.store)


def two_steps(folder, attribute="noinline", level="-O1"):
    return Build(folder, {n: text % attribute for n, text in TWO_STEPS.items()}, "gcc", level)


def own(profile, by="symbol", **options):
    return {row[by]: row["samples"] for row in profile.rows(by, inclusive=False, **options)}


def changes(old, new, by="symbol", **options):
    rows = compare(("old", old), ("new", new), by, **options)["rows"]
    return {row[by]: (row["old_samples"], row["new_samples"]) for row in rows}


def test_static_functions_of_one_name_are_two_functions(tmp_path):
    profile = two_steps(tmp_path).sampled({"main a.c:2": 25, "main a.c:2 b.c:2": 75})
    tree = profile.tree()["rows"]

    assert own(profile) == {"step [a.c]": 25, "step [b.c]": 75}
    assert own(profile, symbol="step") == own(profile)
    assert own(profile, symbol="step [b.c]") == {"step [b.c]": 75}
    assert [row["symbol"] for row in tree] == ["main", "step [a.c]", "step [b.c]"]
    assert not any(row["is_recursive"] for row in tree)
    assert len(profile.calls("step")["rows"]) == 2
    with (tmp_path / "folded").open("wb") as file:
        FORMATS["folded"].write(profile, file, Options())
    assert "main;step [a.c];step [b.c] 75" in (tmp_path / "folded").read_text()


def test_name_stays_plain_while_its_namesake_has_no_samples(tmp_path):
    profile = two_steps(tmp_path).sampled({"b.c:2": 75})

    assert own(profile) == own(profile, symbol="step [b.c]") == {"step": 75}


def test_inlined_functions_of_one_name_are_two_functions(tmp_path):
    profile = two_steps(tmp_path, INLINE).sampled({"a.c:2": 25, "b.c:2": 75})

    assert own(profile, "inlined") == {"step [a.c]": 25, "step [b.c]": 75}


@pytest.mark.parametrize("level", ["-O1", "-O0"], ids=["the same code", "another build"])
def test_diff_pairs_namesakes_by_their_file(tmp_path, level):
    old = two_steps(tmp_path / "old").sampled({"a.c:2": 25, "b.c:2": 75})
    new = two_steps(tmp_path / "new", level=level).sampled({"b.c:2": 60})

    assert changes(old, new) == {"step [a.c]": (25, 0), "step [b.c]": (75, 60)}


def test_diff_does_not_pair_a_static_function_with_its_namesake(tmp_path):
    old = two_steps(tmp_path / "old").sampled({"a.c:2": 25})
    new = two_steps(tmp_path / "new", level="-O0").sampled({"b.c:2": 60})

    assert changes(old, new) == {"step [a.c]": (25, 0), "step [b.c]": (0, 60)}


def test_diff_pairs_a_static_function_that_moved_to_another_file(tmp_path):
    old, new = (
        Build(tmp_path / file[0], {file: RELAX["s.c"]}, "gcc", level).sampled({"relax": 50})
        for file, level in (("s.c", "-O1"), ("t.c", "-O2"))
    )

    assert changes(old, new) == {"relax": (50, 50)}


@pytest.mark.parametrize("level", ["-O1", "-O0"], ids=["the same code", "another build"])
def test_diff_keeps_inlined_namesakes_apart(tmp_path, level):
    old = two_steps(tmp_path / "old", INLINE).sampled({"a.c:2": 25, "b.c:2": 75})
    new = two_steps(tmp_path / "new", INLINE, level).sampled({"b.c:2": 60})

    assert changes(old, new, "inlined") == {"step [a.c]": (25, 0), "step [b.c]": (75, 60)}


@pytest.mark.parametrize("in_b", ["noinline", INLINE], ids=["one is inlined", "both are"])
def test_diff_pairs_namesakes_with_their_inlined_copies(tmp_path, in_b):
    sources = {"a.c": TWO_STEPS["a.c"] % INLINE, "b.c": TWO_STEPS["b.c"] % in_b}
    old = two_steps(tmp_path / "old").sampled({"a.c:2": 25, "b.c:2": 75})
    new = Build(tmp_path / "new", sources, "gcc", "-O1").sampled({"a.c:2": 20, "b.c:2": 70})

    assert changes(old, new) == {"step [a.c]": (25, 20), "step [b.c]": (75, 70)}


def test_diff_sums_the_copies_of_a_header_function_that_one_side_inlines(tmp_path):
    sources = {n: '#include "../h.h"\n' + t.removeprefix(STEP) for n, t in TWO_STEPS.items()}
    (tmp_path / "h.h").write_text(STEP % "HOW")
    old = Build(tmp_path / "old", sources, "gcc", "-O1", "-DHOW=noinline")
    new = Build(tmp_path / "new", sources, "gcc", "-O1", f"-DHOW={INLINE}")
    first, second = re.findall(r"(?m)^(\w+) t step$", run("nm", old.path))

    before, after = old.sampled({f"0x{first}": 25, f"0x{second}": 75}), new.sampled({"h.h:2": 90})

    assert changes(before, after) == {"step": (100, 90)}


def test_diff_by_line_sees_no_edit_where_one_side_calls_fewer_namesakes(tmp_path):
    sources = {"a.c": TWO_STEPS["a.c"] % "noinline", "b.c": "\n" + TWO_STEPS["b.c"] % "noinline"}
    old, new = (
        Build(tmp_path / level, sources, "gcc", level, "-flto", "-fno-ipa-icf").sampled(counted)
        for level, counted in (("-O1", {"a.c:2": 25, "b.c:3": 75}), ("-O2", {"b.c:3": 70}))
    )

    assert changes(old, new, "line") == {"a.c:2": (25, 0), "b.c:3": (75, 70)}


def test_clone_answers_to_its_source_name(tmp_path):
    old, new = (
        Build(tmp_path / level, RELAX, "gcc", level).sampled({"relax": 50})
        for level in ("-O1", "-O2")
    )

    assert own(new, symbol="relax") == {"relax.constprop.0": 50}
    assert changes(old, new) == {"relax": (50, 50)}
    assert changes(old, new, passes=SymbolFilter("relax.constprop.0")) == {"relax": (50, 50)}


def test_diff_sums_an_external_function_and_its_clone(tmp_path):
    external = RELAX["s.c"].removeprefix("static ")
    sources = {"s.c": external.replace("{\n", "{ if (n == 7) __builtin_abort();\n", 1)}
    old, new = (
        Build(
            tmp_path / str(n), sources, "gcc", "-O2", "-freorder-blocks-and-partition", *flags
        ).sampled({"relax$": n, "relax.cold": 40})
        for n, flags in ((10, []), (20, ["-fno-plt", "-no-pie"]))
    )

    assert changes(old, new) == {"relax": (50, 60)}


def test_folded_functions_are_shown_as_such_and_pair_with_either(tmp_path):
    flags = "clang", "-O1", "-ffunction-sections", "-fuse-ld=lld"
    old = Build(tmp_path / "old", TWINS, *flags).sampled({"used": 40})
    new = Build(tmp_path / "new", TWINS, *flags, "-Wl,--icf=all").sampled({"used": 50})

    assert own(new, symbol="used") == {"never | used [folded]": 50}
    assert changes(old, new) == {"never | used [folded]": (40, 50)}
    assert changes(old, new, passes=SymbolFilter("never")) == changes(old, new)


def test_function_that_lto_inlined_is_found_by_filters_annotate_and_diff(tmp_path):
    old, new = (
        Build(tmp_path / name, KERN, "gfortran", "-O2", *flags).sampled({"m.f90:6": 90, "main": 4})
        for name, flags in (("old", []), ("new", ["-flto"]))
    )
    text = "\n".join(render(annotate(new, AnnotateOptions(["kern"]))))

    assert not any("kern" in name for name in own(new))
    assert sum(own(new, symbol="kern").values()) == 90
    assert sum(own(new, exclude_symbol="kern").values()) == 4
    assert re.search(r"90 .*kern, inlined into", text)
    assert re.search(r"90 .*kern \+ 1d0", text)
    assert changes(old, new) == {"m::kern": (90, 90), "main": (4, 4)}
