"""The imports have no circle and respect the layers, counting what import-linter cannot see.

That is `cimport`, and everything in .pyx, .pxd and .pyi files.
"""

import graphlib
import re
import tomllib
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
TOOLS = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]
_FROM = re.compile(r"^[ \t]*from ([\w.]+) c?import (\([^)]*\)|.*)", re.MULTILINE)
_PLAIN = re.compile(r"^[ \t]*c?import (.*)", re.MULTILINE)


def imported_names(text, package):
    """Yield the dotted name of each module or attribute that a source imports."""
    text = re.sub(r"#.*", "", text)
    for names in _PLAIN.findall(text):
        yield from (name.split()[0] for name in names.split(",") if name.strip())
    for module, names in _FROM.findall(text):
        if dots := len(module) - len(module.lstrip(".")):
            module = f"{package.rsplit('.', dots - 1)[0]}.{module[dots:]}".rstrip(".")
        names = (name.split()[0] for name in names.strip("() ").split(",") if name.strip())
        yield from (f"{module}.{name}" for name in names)


def imports_under(roots):
    """Return the pairs of importer and imported among these folders' modules."""
    names = defaultdict(list)
    for root in roots:
        for path in root.rglob("*"):
            if path.suffix in (".py", ".pyi", ".pyx", ".pxd"):
                parts = path.relative_to(root).with_suffix("").parts
                module = ".".join(parts).removesuffix(".__init__")
                names[module] += imported_names(path.read_text(), ".".join(parts[:-1]))
    return {
        (module, name if name in names else name.rpartition(".")[0])
        for module, imported in names.items()
        for name in imported
        if name in names or name.rpartition(".")[0] in names
    }


def find_circle(imports):
    """Return the imports that form a circle among sibling files or packages, or none."""
    causes = defaultdict(dict)
    for importer, imported in sorted(imports):
        ours, theirs = importer.split("."), imported.split(".")
        for depth in range(1, min(len(ours), len(theirs)) + 1):
            if ours[:depth] != theirs[:depth]:
                causes[".".join(ours[:depth])][".".join(theirs[:depth])] = importer, imported
                break
    try:
        graphlib.TopologicalSorter(causes).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1]
        return sorted(causes[importer][imported] for imported, importer in pairwise(circle))
    return []


def is_within(module, packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def forbidden_by(contract):
    """Yield pairs of lists, where nothing in the first may import anything in the second."""
    if contract["type"] == "forbidden":
        yield contract["source_modules"], contract["forbidden_modules"]
    prefix = "".join(f"{container}." for container in contract.get("containers", ()))
    so_far = []
    for layer in contract.get("layers", ()):
        parts = [prefix + part for part in layer.split(" | ")]
        so_far += parts
        yield from (([part], [other for other in so_far if other != part]) for part in parts)


@pytest.fixture(scope="module")
def imports():
    roots = TOOLS["setuptools"]["packages"]["find"]["where"]
    return imports_under(PROJECT / root for root in roots)


def test_no_files_or_packages_import_each_other_in_a_circle(imports):
    assert len(imports) > 1000
    assert find_circle(imports) == []


def test_cython_obeys_the_contracts_too(imports):
    broken = [
        (contract["name"], importer, imported)
        for contract in TOOLS["importlinter"]["contracts"]
        for sources, forbidden in forbidden_by(contract)
        for importer, imported in imports
        if is_within(importer, sources) and is_within(imported, forbidden)
    ]

    assert broken == []


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("two.pyx", "from top.a.one cimport Table"),
        ("two.pxd", "cimport libc.stdint, top.a.one as one"),
        ("two.pyi", "from top.a import (\n    absent,  # (a comment)\n    one,\n)"),
        ("two.py", "def late():\n    from ..a import one"),
    ],
)
def test_circle_between_packages_is_found_in_every_kind_of_source(tmp_path, name, line):
    files = {"a/one.py": "", "a/other.py": "import top.b.three", "b/three.py": ""}
    for path, text in (files | {f"b/{name}": line}).items():
        (tmp_path / "top" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "top" / path).write_text(text)

    circle = find_circle(imports_under([tmp_path]))

    assert circle == [("top.a.other", "top.b.three"), ("top.b.two", "top.a.one")]
