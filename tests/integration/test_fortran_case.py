"""Fortran's names match in any letter case, and those of C and C++ in the same program do not."""

import pytest

import opctl
from tests.support.binaries import functions_of, store_samples
from tests.support.command import Opctl
from tests.support.graphs import named_stacks, places, places_in
from tests.support.programs import compile_c, run
from tests.support.stores import writing

FORTRAN = """
module Grid
contains
  subroutine Relax(cells)
    real :: cells(64)
    !$omp parallel do
    do i = 1, 64
      cells(i) = cells(i) / 2
    end do
  end subroutine
end module

subroutine Smooth(cells)
  real :: cells(64)
  !$omp parallel do
  do i = 1, 64
    cells(i) = 1
  end do
  call Inner()
contains
  subroutine Inner()
    cells(1) = 2
  end subroutine
end subroutine

program Heat
  use Grid
  real :: cells(64)
  call Smooth(cells)
  call Relax(cells)
end program
"""
CXX = """
namespace grid { int relax() { return 1; } }
extern "C" { static int local_() { return 2; } int smooth() { return local_(); } }
"""
RELAX = {"grid::relax", "grid::relax [OpenMP region 0]"}
SMOOTH = {"smooth_", "smooth_ [OpenMP region 0]"}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    (folder / "heat.f90").write_text(FORTRAN)
    (folder / "part.cc").write_text(CXX)
    flags = folder / "part.cc", "-O0", "-fopenmp", f"-J{folder}"
    built = compile_c(folder / "heat", folder / "heat.f90", *flags, compiler="gfortran")
    store_samples(folder / "store", built, {at: 1 for at, _ in functions_of(built).values()})
    return built


def matched(store, **options):
    return {row["symbol"] for row in opctl.load(store).rows("symbol", **options)}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("RELAX", RELAX),
        ("Grid::Relax", RELAX),
        ("GRID::*", RELAX),
        ("relax", RELAX | {"grid::relax()"}),
        ("Smooth", SMOOTH),
        ("SMOOTH_", SMOOTH),
        ("S?OO*", SMOOTH),
        ("smooth", SMOOTH | {"smooth"}),
        ("INNER", {"inner.0"}),
        ("main__", {"MAIN__"}),
        ("LOCAL*", set()),
    ],
)
def test_symbol_and_exclude_symbol(program, pattern, expected):
    store = program.parent / "store"

    assert matched(store, symbol=pattern) == expected
    assert matched(store) - matched(store, exclude_symbol=pattern) == expected


def test_annotate_and_calls(program, tmp_path):
    with writing(tmp_path) as store:
        at = places_in(store, program)
        store.begin()
        store.flush(named_stacks(at, {"MAIN__ __grid_MOD_relax": 3}))

    (function,) = Opctl(tmp_path).json("annotate", "Relax")["functions"]
    (row,) = Opctl(tmp_path).json("report", "--calls", "Grid::Relax")["rows"]

    assert function["symbol"] == row["symbol"] == "grid::relax"


def test_an_inlined_procedure(tmp_path):
    source = tmp_path / "heat.f90"
    source.write_text(FORTRAN.replace("cells(1) = 2", "call random_number(cells)"))
    built = compile_c(tmp_path / "heat", source, "-O2", f"-J{tmp_path}", compiler="gfortran")
    start, size = functions_of(built)["smooth_"]
    addresses = range(start, start + size)
    names = run("llvm-addr2line", "-f", "-e", built, *map(hex, addresses)).splitlines()[::2]
    store_samples(tmp_path / "store", built, dict.fromkeys(addresses, 1))

    (row,) = opctl.load(tmp_path / "store").rows("inlined", symbol="INNER")

    assert (row["inlined"], row["samples"]) == ("inner", names.count("inner"))


def test_the_names_of_flang_and_intel(tmp_path):
    names = ["_QMgridPrelax", "mesh_mp_relax_", "for_write_seq_lis", "relax"]
    with writing(tmp_path) as store:
        at = places(store, {"/opt/app": names})
        store.begin()
        store.flush(named_stacks(at, dict.fromkeys(names, 1)))

    assert matched(tmp_path, symbol="Relax") == {"grid::relax", "mesh::relax"}
