"""Gives different labels to different functions that have the same name."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable

from opanalysis.symbols.folding import FOLDED
from opanalysis.symbols.function import Function
from opanalysis.symbols.source import SourceLocation
from opcore.model.frames import SymbolicFunction


def is_folded(function: Function) -> bool:
    """Whether the linker has put several functions at this one's address."""
    return function.name.endswith(FOLDED)


def label_namesakes(builds: Iterable[Iterable[Function]]) -> dict[Function, str]:
    """Return a label such as `step [a.c]` for each function whose name is not enough.

    `builds` has the sampled functions of each build of one image. A name that is ambiguous in one
    build gets its source file in all, so that their rows still add up.
    """
    listed = [list(functions) for functions in builds]
    if all(len({function.name for function in build}) == len(build) for build in listed):
        return {}
    by_name = list(map(_by_name, listed))
    ambiguous = {
        name for build in by_name for name, alike in build.items() if alike[1:] and _differ(alike)
    }
    labels = {}
    for name in ambiguous:
        for alike in (build.get(name, []) for build in by_name):
            files = Counter(function.file for function in alike)
            for function in alike:
                if files[function.file] > 1 and function.symbol:
                    labels[function] = f"{name} [{function.symbol.start:#x}]"
                elif function.file:
                    labels[function] = f"{name} [{function.file}]"
    return labels


def _by_name(functions: Iterable[Function]) -> dict[str, list[Function]]:
    found = defaultdict(list)
    for function in set(functions):
        found[function.name].append(function)
    return found


def _differ(alike: list[Function]) -> bool:
    """Whether these are different functions of the source.

    Those whose raw names differ, such as the variants of a constructor, are one. So are PLT stubs.
    """
    if alike[0].name.endswith("@plt"):
        return False
    raw_names = [one.symbol.name.partition(".")[0] for one in alike if one.symbol]
    return len(set(raw_names)) < len(raw_names)


def label_inlined(
    inlined: Iterable[SourceLocation], called: Iterable[tuple[str, str, str]]
) -> dict[tuple[str, str], str]:
    """Return the labels of inlined functions, by name and file, where the name is not enough.

    `called` has the name, defining file and label of the build's functions that were not inlined.
    An inlined copy of one of them gets the same label.
    """
    labels: dict[str, dict[str, set[str]]] = defaultdict(dict)
    for location in inlined:
        labels[location.function].setdefault(location.function_file, set())
    for name, file, label in called:
        if name in labels:
            labels[name].setdefault(file, set()).add(label)
    found = {}
    for name, by_file in labels.items():
        by_file.pop("", None)
        base_names = Counter(map(os.path.basename, by_file))
        for file, own in by_file.items():
            if len(own) == 1:
                found[name, file] = own.pop()
            elif len(by_file) > 1:
                base_name = os.path.basename(file)
                found[name, file] = f"{name} [{file if base_names[base_name] > 1 else base_name}]"
    return found


def label_symbolic(functions: Iterable[SymbolicFunction]) -> dict[SymbolicFunction, str]:
    """Return a label such as `<lambda> [line 12]` for the namesakes in one source file."""
    listed = list(functions)
    names = Counter(function.name for function in listed)
    return {one: f"{one.name} [line {one.first_line}]" for one in listed if names[one.name] > 1}
