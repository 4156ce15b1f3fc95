"""Finds the targets: the modules of tests/fuzz/targets.

A target has two functions. `seeds()` gives a few valid inputs, as bytes. `check(data)` hands any
bytes to the product, passes over the errors that the product documents, and asserts what must
hold of the result. Inputs that once failed are kept in tests/fuzz/findings/TARGET.
"""

import importlib
from pathlib import Path

HERE = Path(__file__).parent
# A target that has a fault on purpose, to prove that the fuzzer can find one.
PLANTED = "planted"


def names():
    return sorted(path.stem for path in (HERE / "targets").glob("[!_]*.py"))


def load(name):
    package = "tests.fuzz" if name == PLANTED else "tests.fuzz.targets"
    return importlib.import_module(f"{package}.{name}")


def findings(name):
    return [path.read_bytes() for path in sorted((HERE / "findings" / name).glob("*"))]
