"""A function's source file and source names, and code that was folded, from real compilers."""

import re

import msgpack
import pytest

from opanalysis.symbols.demangle import demangle, source_name
from opanalysis.symbols.folding import folded_name
from opcore.kallsyms import parse_kallsyms
from opcore.model.images import KERNEL_IMAGE
from opcore.symboltable import SymbolTable
from tests.support.binaries import build_at, table_of
from tests.support.debugging import Sampled, SampledBinary, offset_of, split
from tests.support.programs import run

LINKERS = ["bfd", "gold", "lld"]
PRELUDE = "#define NI __attribute__((noinline))\nextern volatile int v;\n"
STATICS = {
    "a.c": """
        volatile int v; void fb(void);
        static NI void step(void) { v += 1; }
        __attribute__((visibility("hidden"))) NI void hidden_a(void) { v += 7; }
        int main(void) { step(); fb(); hidden_a(); return 0; }
    """,
    "b.c": """
        static NI void step(void) { v *= 3; }
        __attribute__((visibility("hidden"))) NI void hidden_b(void) { v += 8; }
        void fb(void) { step(); hidden_b(); }
    """,
}
TWINS = """
    volatile int v;
    LINKAGE NI void never(void) { v *= 3; }
    LINKAGE NI void really_called(void) { v *= 3; }
    int main(int c, char **a) { if (c > 5) never(); else really_called(); return v; }
"""


class Built:
    """A program with a sample at the start of each function. `functions` goes by raw name."""

    def __init__(self, folder, sources, compiler, *flags):
        self.path = folder / "app"
        for name, text in sources.items():
            (folder / name).write_text(text if name.endswith(".f90") else PRELUDE + text)
        run(compiler, "-g", "-O1", *flags, *sources, "-o", self.path, cwd=folder)
        found = re.findall(r"(?m)^(\w+) [tTwW] (\S+)", run("nm", "-n", self.path))
        self.starts = [(name, int(start, 16)) for start, name in found if "data_start" not in name]
        self.table = table_of(self.path)
        self.starts = [(name, start) for name, start in self.starts if self.table.find(start)]
        self.namer = SampledBinary(folder / "store", self.path, [self.starts[0][1]]).namer()

    def offsets(self, pattern):
        found = [start for name, start in self.starts if re.fullmatch(pattern, name)]
        assert found, f"the compiler made no {pattern}"
        return [offset_of(self.table, start) for start in found]

    def all(self, pattern):
        return [self.namer.function_at(offset) for offset in self.offsets(pattern)]

    def one(self, pattern):
        (function,) = self.all(pattern)
        return function


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("shared", [False, True])
def test_statics_have_their_files_and_symbols_made_local_have_none(tmp_path, linker, shared):
    (tmp_path / "exports").write_text("{ global: fb; local: *; };")
    flags = ["-fPIC", "-shared", "-Wl,--version-script=exports"] if shared else []
    app = Built(tmp_path, STATICS, "gcc", f"-fuse-ld={linker}", *flags)

    assert [(step.name, step.file) for step in app.all("step")] == [
        ("step", "a.c"),
        ("step", "b.c"),
    ]
    assert {function.file for function in app.all("hidden_.|fb|main")} == {""}


def test_gold_s_last_object_is_not_given_what_gold_made_local(tmp_path):
    (tmp_path / "exports").write_text("{ local: *; };")
    sources = {"a.c": "void first(void) { v++; }", "b.c": "void second(void) { v--; }"}
    flags = "-fuse-ld=gold", "-fPIC", "-shared", "-nostdlib", "-Wl,--version-script=exports"

    assert Built(tmp_path, sources, "gcc", *flags).one("first").file == ""


@pytest.mark.parametrize("linker", LINKERS)
def test_a_static_of_a_stripped_object_is_not_given_its_neighbour_s_file(tmp_path, linker):
    (tmp_path / "b.c").write_text(PRELUDE + STATICS["b.c"])
    run("gcc", "-O1", "-c", "b.c", cwd=tmp_path)
    run("strip", "-g", tmp_path / "b.o")
    (tmp_path / "a.c").write_text(PRELUDE + STATICS["a.c"])

    app = Built(tmp_path, {}, "gcc", f"-fuse-ld={linker}", "a.c", "b.o")

    assert app.all("step")[1].file == ""


@pytest.mark.parametrize(
    ("compiler", "flags", "files"),
    [
        ("gcc", ["-flto"], ["", ""]),
        ("gcc", ["-flto", "-fuse-ld=gold"], ["", ""]),
        ("clang", ["-flto", "-fuse-ld=lld"], ["", ""]),
        ("clang", ["-flto=thin", "-fuse-ld=lld", "-O2"], ["a.c", "b.c"]),
        ("clang", ["-funique-internal-linkage-names"], ["a.c", "b.c"]),
    ],
)
def test_renamed_statics_answer_to_their_name(tmp_path, compiler, flags, files):
    app = Built(tmp_path, STATICS, compiler, *flags)

    steps = app.all(r"(_ZL4)?step.*")

    assert [step.source_names for step in steps] == [("step",), ("step",)]
    assert sorted(step.file for step in steps) == files
    places = [app.namer.places(at, with_functions=True) for at in app.offsets(r"(_ZL4)?step.*")]
    assert {place[-1].function_file for place in places} == {str(tmp_path / f) for f in STATICS}


def test_anonymous_namespaces_are_told_apart(tmp_path):
    step = "namespace { NI void step() { v += %d; } }\n"
    sources = {
        "a.cc": step % 1 + "volatile int v; void fb(); int main() { step(); fb(); }",
        "b.cc": step % 2 + "void fb() { step(); }",
    }

    steps = Built(tmp_path, sources, "g++").all(".*step.*")

    assert {step.name for step in steps} == {"(anonymous namespace)::step()"}
    assert [step.file for step in steps] == ["a.cc", "b.cc"]


def test_a_debug_file_gives_a_stripped_binary_s_statics_their_files(tmp_path):
    app = Built(tmp_path, STATICS, "gcc")
    debug_file = split(app.path, tmp_path / "app.debug")
    sampled = Sampled(tmp_path / "other", app.path, build_at(app.path), [0], table_of(app.path))

    namer = sampled.namer(debug_file=debug_file)

    assert [namer.function_at(offset).file for offset in app.offsets("step")] == ["a.c", "b.c"]


@pytest.mark.parametrize(("compiler", "flag"), [("g++", "-flto"), ("clang++", "-gdwarf-5")])
def test_an_inlined_method_s_file_is_where_it_is_defined(tmp_path, compiler, flag):
    (tmp_path / "grid.h").write_text("struct Grid { inline void relax(); };")
    body = '#include "grid.h"\n__attribute__((always_inline)) void Grid::relax() { v *= 3; }'
    (tmp_path / "body.h").write_text(body)
    source = '#include "body.h"\nvolatile int v; int main() { Grid().relax(); }'
    app = Built(tmp_path, {"a.cc": source}, compiler, flag)
    start, end, _ = app.one("main").symbol

    files = {tuple(f.function_file for f in app.namer.frames(at)) for at in range(start, end)}

    assert (str(tmp_path / "body.h"), str(tmp_path / "a.cc")) in files


def test_clones_answer_to_the_name_in_the_source(tmp_path):
    source = """
        volatile int v; void abort(void);
        static NI int relax(int n, int k) { while (n) v += k / n--; return v; }
        NI void check(void) { if (v == 9) abort(); v++; }
        int main(int c, char **a) { check(); return relax(c, 2); }
    """
    app = Built(tmp_path, {"a.c": source}, "gcc", "-O2", "-freorder-blocks-and-partition")

    clone = app.one(r"relax\.constprop.*")
    assert (clone.name, clone.source_names) == (clone.symbol.name, ("relax",))
    assert {function.source_names for function in app.all("check.*")} == {("check",)}


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("relax.isra.0.part.1.cold", "relax"),
        ("relax.localalias", "relax"),
        ("relax.specialized.2", "relax"),
        ("relax.cold.1", "relax"),
        ("relax.avx512f", "relax"),
        ("relax.sse4.2.1", "relax"),
        ("relax.arch_x86_64_v3", "relax"),
        ("relax.default.lto_priv.0", "relax"),
        ("inner.3", "inner"),
        ("master.0.relax_.constprop.0", "relax_"),
        ("_Z5relaxi.constprop.0.cold", "relax(int)"),
        ("__solver_MOD_relax.isra.0", "solver::relax"),
        ("main._omp_fn.1.cold", "main [OpenMP region 1]"),
        ("inner.0._omp_fn.1", "inner [OpenMP region 1]"),
        ("relax@plt", "relax@plt"),
        ("main.init.0", "main.init.0"),
        ("main.func1", "main.func1"),
        ("JS:*run /opt/app.js:1:2", "JS:*run /opt/app.js:1:2"),
        ("java.util.Vector.clone", "java.util.Vector.clone"),
    ],
)
def test_source_name(raw, expected):
    assert source_name(demangle(raw)) == expected


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_the_body_of_an_entry_answers_to_the_procedure_and_its_entries(tmp_path, level):
    body = "print *, n\nentry {}(n)\nprint *, n, n\nprint *, n, n, n\n"
    source = (
        f"subroutine relax(n)\n{body.format('again')}call inner()\n"
        "contains\nsubroutine inner()\nprint *, n, 1\nend subroutine\nend\n"
        "subroutine driver(n)\ncall again(n)\nend\n"
        f"module m\ncontains\nsubroutine sweep(n)\n{body.format('resume')}end subroutine\nend\n"
        "program p\nend\n"
    )
    flags = level, "-fno-inline"
    app = Built(tmp_path, {"e.f90": source}, "gfortran", *flags)

    assert app.one(r"master\.\d\.relax_").source_names == ("relax_", "again_", "relax", "again")
    assert app.one(r"master\.\d\.sweep_").source_names == ("m::sweep", "m::resume")
    assert app.one("driver_").source_names == ("driver_", "driver")
    inner = app.one(r"inner\..*")
    assert (inner.source_names, inner.file) == (("inner",), "e.f90")


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("clang", ["-DLINKAGE=", "-ffunction-sections", "-fuse-ld=lld", "-Wl,--icf=all"]),
        ("gcc", ["-DLINKAGE=", "-ffunction-sections", "-fuse-ld=gold", "-Wl,--icf=all"]),
        ("gcc", ["-DLINKAGE=static", "-O2"]),
        ("gcc", ["-DLINKAGE=", "-O2", "-flto"]),
    ],
)
def test_folded_functions_are_shown_as_such(tmp_path, compiler, flags):
    app = Built(tmp_path, {"a.c": TWINS}, compiler, *flags)
    (offset,) = app.offsets("really_called")

    function = app.namer.function_at(offset)

    assert function.name == "never | really_called [folded]"
    assert function.source_names == ("never", "really_called")
    assert [place.function for place in app.namer.places(offset, with_functions=True)] == [
        function.name
    ]
    assert [frame.function for frame in app.namer.frames(function.symbol.start)] == [function.name]


def test_a_folded_label_is_bounded_and_statics_of_two_files_have_no_file(tmp_path):
    twins = "".join(f"static NI void f{n}(void) {{ v *= 3; }}\n" for n in range(4))
    sources = {
        "a.c": twins
        + "volatile int v; void fb(void); int main() { f0(); f1(); f2(); f3(); fb(); }",
        "b.c": "static NI void g(void) { v *= 3; } void fb(void) { g(); v++; }",
    }
    flags = "-fPIC", "-ffunction-sections", "-fuse-ld=lld", "-Wl,--icf=all"

    function = Built(tmp_path, sources, "clang", *flags).one("g")

    assert function.name == "f0 | f1 | f2 and 2 more [folded]"
    assert (function.source_names, function.file) == (("f0", "f1", "f2", "f3", "g"), "")


@pytest.mark.parametrize("linker", LINKERS)
def test_declared_aliases_keep_one_name_and_answer_to_all(tmp_path, linker):
    def function(number, name, *aliases):
        declared = (f'void {a}() __attribute__((weak, alias("{name}")));' for a in aliases)
        return f"NI void {name}() {{ v += {number}; }} {' '.join(declared)}\n"

    source = (
        'volatile int v; struct Grid { Grid(); }; NI Grid::Grid() { v--; } extern "C" {\n'
        + function(1, "__libc_grab", "grab")
        + function(2, "PMPI_Send", "MPI_Send")
        + function(3, "ompi_recv_f", "mpi_recv_", "mpi_recv__", "MPI_RECV", "PMPI_Recv_f08")
        + "} int main() {}"
    )
    app = Built(tmp_path, {"a.cc": source}, "g++", f"-fuse-ld={linker}")

    assert app.one("grab")[:2] == ("grab", ("grab", "__libc_grab"))
    assert app.one("PMPI_Send")[:2] == ("MPI_Send", ("MPI_Send", "PMPI_Send"))
    assert app.one("mpi_recv_").name == "MPI_RECV"
    assert {"mpi_recv_", "mpi_recv__", "ompi_recv_f"} < set(app.one("mpi_recv_").source_names)
    assert app.one("_ZN4GridC2Ev")[:2] == ("Grid::Grid()", ("Grid::Grid()",))


@pytest.mark.parametrize("library", ["libc.so.6", "libm.so.6", "libgomp.so.1"])
def test_the_aliases_of_the_system_s_libraries_are_not_called_folded(library):
    table = table_of(run("gcc", f"-print-file-name={library}").strip())
    details = [table.details(index) for index in range(len(table))]

    assert sum(bool(found.aliases) for found in details) > 10
    assert [found.folded for found in details if folded_name(found.folded)] == []


def test_the_kernel_s_aliases_and_folded_statics(tmp_path):
    symbols = [
        (0, "T _stext"),
        (0x10, "t __do_sys_getpid"),
        (0x10, "T __ia32_sys_getpid"),
        (0x10, "T __x64_sys_getpid"),
        (0x20, "t show_one"),
        (0x20, "t show_other"),
        (0x30, "T _etext"),
    ]
    table = parse_kallsyms(f"{0x1000 + at:x} {text}\n".encode() for at, text in symbols).text

    namer = Sampled(tmp_path / "store", KERNEL_IMAGE, "ab" * 20, [0x10], table).namer()

    assert namer.function_at(0x10).source_names == (
        "__do_sys_getpid",
        "__ia32_sys_getpid",
        "__x64_sys_getpid",
    )
    assert namer.function_at(0x10).name == "__do_sys_getpid"
    assert namer.function_at(0x20).name == "show_one | show_other [folded]"


def test_the_optional_columns_survive_storage_and_may_be_absent(tmp_path):
    table = Built(tmp_path, {"a.c": TWINS}, "gcc", "-DLINKAGE=static", "-O2").table
    (symbol,) = table.with_name_containing(b"never")
    index = table.index_at(symbol.start)
    fields = msgpack.unpackb(table.to_bytes())
    for key in ("files", "file_indexes", "folded"):
        del fields[key]

    assert SymbolTable.from_bytes(table.to_bytes()) == table
    assert table.details(index) == ("a.c", [], ["never", "really_called"])
    assert SymbolTable.from_bytes(msgpack.packb(fields)).details(index) == ("", [], [])
    moved = table.moved_down(symbol.start)
    assert (moved[0].name, moved.details(0)) == ("never", table.details(index))
    with pytest.raises(ValueError, match="malformed"):
        SymbolTable.from_bytes(msgpack.packb(fields | {"aliases": 7}))
