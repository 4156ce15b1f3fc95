"""Stacks through real libraries, at each instruction of a single-stepped run."""

import pytest

from opcollect.unwind.rules import NATIVE
from tests.support.stepping import Stepper, mkl_runtime

pytestmark = pytest.mark.skipif(
    NATIVE is None, reason="stacks of this architecture are not unwound"
)


@pytest.fixture(scope="module")
def stepper(tmp_path_factory):
    return Stepper(tmp_path_factory.mktemp("stepper"))


def check(verdict, file, min_samples, min_whole):
    assert verdict.wrong == []
    assert sum(n for name, n in verdict.files.items() if name.startswith(file)) >= min_samples
    assert verdict.whole >= min_whole * verdict.samples, verdict.truncated.most_common(5)


def test_openblas(stepper):
    check(stepper.judge("blas", "libopenblas.so.0", steps=120_000), "libopenblas", 5000, 0.999)


def test_mkl(stepper):
    if not mkl_runtime():
        pytest.skip("MKL is for x86 alone")
    check(stepper.judge("blas", mkl_runtime(), steps=60_000), "libmkl", 5000, 0.99)


def test_openssl_digests(stepper):
    # With AVX2, the main loop of SHA-512 keeps its CFA below sp, where perf's copy does not reach.
    check(stepper.judge("digests", "libcrypto.so"), "libcrypto", 1000, 0.5)


def test_openssl_bignum(stepper):
    check(stepper.judge("bignum", "libcrypto.so", steps=40_000), "libcrypto", 1000, 0.999)


def test_gmp(stepper):
    check(stepper.judge("gmp", "libgmp.so.10"), "libgmp", 2000, 0.999)


def test_libc_and_libm(stepper):
    check(stepper.judge("libc"), "libm.so", 500, 0.999)


def test_throw(stepper):
    check(stepper.judge("throws", visits=4), "libgcc_s", 2000, 0.9)


def test_makecontext_and_longjmp(stepper):
    # A coroutine's stack has no entry to reach, and it takes about half of the steps.
    check(stepper.judge("contexts", visits=8), "libm.so", 100, 0.25)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flags", ["-O0", "-O2 -g", "-O2 -s -fstack-clash-protection", "-Os -s"])
def test_library_without_unwind_tables(stepper, compiler, flags):
    library = stepper.library_without_tables(compiler, *flags.split())

    # Nothing confirms the last targets of computed gotos, which take a few in a hundred steps.
    check(stepper.judge("plugin", library, visits=2), library.name, 300, 0.95)
