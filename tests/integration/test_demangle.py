"""Names read as in their source."""

import shutil
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

import opctl
from opanalysis.symbols.demangle import demangle, shorten
from tests.support.binaries import functions_of, store_samples
from tests.support.programs import WORKLOADS, compile_c, run
from tests.support.stores import counts, writing

HASH = "17h0123456789abcdefE"
NAMES = {
    "_ZN4mesh4Grid5relaxEi": "mesh::Grid::relax(int)",
    "_Z5relaxi.cold": "relax(int) [clone .cold]",
    "_Z5relaxi.isra.0.constprop.1": "relax(int) [clone .isra.0.constprop.1]",
    "_ZL5relaxi.llvm.8812": "relax(int)",
    "_Znwm@plt": "operator new(unsigned long)@plt",
    "__solver_MOD_relax@plt": "solver::relax@plt",
    f"_ZN4core3fmt5write{HASH}": "core::fmt::write",
    f"_ZN4core3fmt5write{HASH}.llvm.42": "core::fmt::write",
    f"_ZN4main28_$u7b$$u7b$closure$u7d$$u7d${HASH}.cold": "main::{{closure}} [clone .cold]",
    f"_ZN31_$LT$$RF$T$u20$as$u20$a..Go$GT$2go{HASH}": "<&T as a::Go>::go",
    "_RNvNtCs1234_3app4mesh5relax": "app::mesh::relax",
    "__solver_MOD_relax": "solver::relax",
    "__solver.sparse_MOD_relax.part.0": "solver::sparse::relax [clone .part.0]",
    "_QMsolverPrelax": "solver::relax",
    "_QMsolverFrelaxPsweep": "solver::relax::sweep",
    "_QPdgemm": "dgemm",
    "main._omp_fn.0": "main [OpenMP region 0]",
    "_Z5relaxi._omp_fn.12.cold": "relax(int) [OpenMP region 12] [clone .cold]",
    "__solver_MOD_relax._omp_fn.1": "solver::relax [OpenMP region 1]",
    "_Z5relaxi.omp_outlined": "relax(int) [OpenMP region]",
    "main.omp_outlined_debug__.2": "main [OpenMP region 2 body]",
    "_QMsolverPrelax..omp_par": "solver::relax [OpenMP region]",
    ".omp_outlined.": "[OpenMP region]",
    ".omp_outlined..3": "[OpenMP region 3]",
    ".omp_task_entry..4": "[OpenMP task 4]",
}
PLAIN = ["", "dgemm_", "main", "i", "relax.cold", "relax.isra.0", "puts@plt", "_Zbroken", "_Reset"]
PLAIN += ["s_mp_mul", "gomp_barrier", "x.omp_outlined_too", "runtime.main", "_Z\udcff", "_Z\0"]


@pytest.mark.parametrize(("raw", "name"), NAMES.items())
def test_mangled_name(raw, name):
    assert demangle(raw) == name


@pytest.mark.parametrize("raw", PLAIN, ids=ascii)
def test_other_names_stay(raw):
    assert demangle(raw) == raw


@pytest.mark.parametrize(
    ("runtime", "name"),
    [("for_write_seq_lis", "heat_solver::relax_all"), ("wait_for_it", "heat_solver_mp_relax_all_")],
)
def test_intels_module_names_take_evidence_of_its_runtime(tmp_path, runtime, name):
    with writing(tmp_path) as store:
        image = store.image("/app", [(0, 8, "heat_solver_mp_relax_all_"), (8, 8, runtime)])
        store.flush(counts(image, {0: 1}))

    assert opctl.load(tmp_path).rows("symbol")[0]["symbol"] == name


def test_nesting_that_would_overflow_the_demanglers_stack():
    raw = "_Z1f" + "P" * 1_000_000 + "i"
    assert demangle(raw) == raw


def doubling(times):
    """f(A, B<A, A>, B<B<A, A>, B<A, A>>, ...), whose every parameter repeats the last one twice."""
    ids = [f"S{high}{low}_" for high in ("", "1") for low in string.digits + string.ascii_uppercase]
    return "_Z1f1A1BIS_S_E" + "".join(f"S0_I{last}{last}E" for last in ids[1 : times + 1])


def test_name_that_would_expand_to_terabytes_stays():
    assert demangle(doubling(1)) == "f(A, B<A, A>, B<B<A, A>, B<A, A>>)"
    assert demangle(doubling(45)) == doubling(45)


def test_harmless_name_with_many_references_is_demangled():
    classes = string.ascii_uppercase
    references = ["S_", *(f"S{digit}_" for digit in (string.digits + classes)[:25])]
    raw = "_Z1f" + "".join(f"1{name}" for name in classes) + "".join(references)

    assert demangle(raw) == f"f({', '.join(classes * 2)})"


@given(st.sampled_from(list(NAMES)), st.integers(0, 60), st.text("_$.<>()0179EZMPu\udcff\0"))
def test_damaged_name_still_gives_a_name(raw, at, noise):
    assert shorten(demangle(raw[:at] + noise + raw[at:]))


LONG = "std::basic_string<char, std::char_traits<char>, std::allocator<char>>"


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("std::vector<int>::push_back(int const&)", "std::vector<int>::push_back(int const&)"),
        (f"Table<{LONG}>::find(int) const", "Table<std::basic_string<...>>::find(int) const"),
        (f"Table<{'int, ' * 20}int>::operator<<(int)", "Table<...>::operator<<(int)"),
        (f"bool operator<<{'int, ' * 20}int>(A, A)", "bool operator<<...>(A, A)"),
        (
            f"Table::operator()({'int, ' * 20}int) [clone .cold]",
            "Table::operator()(...) [clone .cold]",
        ),
        (f"(anonymous namespace)::f({'int, ' * 20}int)@plt", "(anonymous namespace)::f(...)@plt"),
        (f"<a::Map<fn() -> {'u8, ' * 20}u8> as a::Go>::go", "<a::Map<...> as a::Go>::go"),
        ("x" * 100, "x" * 100),
    ],
)
def test_short_form(name, short):
    assert shorten(name) == short


def reported_names(program, tmp_path):
    """What a report says after one sample in each function."""
    functions = {start: 1 for start, _ in functions_of(program).values()}
    store_samples(tmp_path / "store", program, functions)
    return {row["symbol"] for row in opctl.load(tmp_path / "store").rows("symbol")}


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_cxx_program(tmp_path, compiler):
    flags = "-O0", "-fopenmp", "-shared", "-fPIC", "-nostdlib"
    names = reported_names(
        compile_c(tmp_path / "grid", "languages/grid.cc", *flags, compiler=compiler), tmp_path
    )

    relax = "mesh::Grid<double, 64>::relax(double)"
    assert {relax, "mesh::Grid<double, 64>::operator()(int) const"} <= names
    if compiler == "g++":
        assert {f"{relax} [OpenMP region 0]", "main::'lambda'(int)::operator()(int) const"} <= names
    else:  # Only from version 17 on does clang name the function that holds the region.
        assert names & {"[OpenMP region]", f"{relax} [OpenMP region]"}


def test_fortran_program(tmp_path):
    flags = "-O0", "-fopenmp", f"-J{tmp_path}"
    program = compile_c(tmp_path / "heat", "languages/solver.f90", *flags, compiler="gfortran")

    expected = {"solver::relax", "solver::relax [OpenMP region 0]", "dgemm_"}
    assert expected <= reported_names(program, tmp_path)


@pytest.mark.skipif(not shutil.which("rustc"), reason="rustc is not installed")
@pytest.mark.parametrize("flags", [(), ("-Csymbol-mangling-version=v0",)], ids=["default", "v0"])
def test_rust_program(tmp_path, flags):
    program = tmp_path / "shapes"
    run("rustc", "-Cprefer-dynamic", *flags, "-o", program, WORKLOADS / "languages/shapes.rs")

    assert {
        "shapes::main",
        "shapes::geometry::square",
        "<shapes::geometry::Square as shapes::geometry::Area>::area",
    } <= reported_names(program, tmp_path)
