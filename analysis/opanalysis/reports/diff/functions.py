"""Pairs the functions of two builds by their name in the source, and by their source file."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opanalysis.aggregate import Detail, FrameTable, Function, base_names
from opanalysis.aggregate.namesakes import is_folded, label_namesakes
from opanalysis.dataset import Dataset, Labels
from opanalysis.reports.diff.sides import without_folder
from opanalysis.series import Series
from opanalysis.stacks import referenced_images
from opanalysis.symbols.demangle import source_name
from opcore.model.images import Image

# One side's functions in the images that share a name, by build.
_Builds = dict[Image, set[Function]]


class Counterparts(NamedTuple):
    """`names` has the name that each path shares with its counterpart on the other side.

    `differing` has those of the names whose code the two sides may know differently.
    """

    names: dict[str, str]
    differing: set[str]

    @classmethod
    def of(cls, old: Dataset, new: Dataset) -> "Counterparts":
        """Pair images by base name, and the two main programs whatever they are called."""
        sides = [{image for _, image in referenced_images(side.series)} for side in (old, new)]
        names = {i.path: str(without_folder("image", i.path)) for i in sides[0] | sides[1]}
        held = [{names[image.path] for image in side} for side in sides]
        before, after = (names.get(_main_program(side.series)) for side in (old, new))
        if before and after and before not in held[1] and after not in held[0]:
            names = {path: after if name == before else name for path, name in names.items()}
        differing = {names[image.path] for image in sides[0] ^ sides[1]}
        differing |= {names[one.image.path] for one in (*old.series, *new.series) if one.names}
        return cls(names, differing)


def with_paired_functions(old: Dataset, new: Dataset, *, callers: bool) -> tuple[Dataset, Dataset]:
    """Return both profiles with labels under which their functions pair."""
    counterparts = Counterparts.of(old, new)
    before, after = (_functions(side, counterparts, callers) for side in (old, new))
    inlined = [FrameTable(side, Detail.INLINED, callers=callers) for side in (old, new)]
    by_name = {}
    for name in set(counterparts.names.values()):
        builds = before[name], after[name]
        if name in counterparts.differing:
            pairing = _Pairing(*builds)
            promoted = dict(pairing.promoted(inlined))
            by_name[name] = Labels(pairing.of_function, pairing.of_inlined, promoted)
        else:
            by_name[name] = _same_build([*builds[0].items(), *builds[1].items()])
    sides = old.with_series(old.series), new.with_series(new.series)
    for side in sides:
        side.labels = {path: by_name[name] for path, name in counterparts.names.items()}
    return sides


def _main_program(series: list[Series]) -> str:
    samples: Counter[str] = Counter()
    for one in series:
        samples[one.key.app] += one.histogram.samples
    return max(samples, key=samples.__getitem__, default="")


def _functions(profile: Dataset, counterparts: Counterparts, callers: bool) -> dict[str, _Builds]:
    """Return the functions with symbols that a profile has, by the shared name of their image."""
    table = FrameTable(profile, Detail.FUNCTION)
    for image in table.images if callers else {one.image for one in profile.series}:
        table.resolve(image)
    found: dict[str, _Builds] = defaultdict(lambda: defaultdict(set))
    for _, image, function, _ in table.origins:
        if function.symbol and function.symbol.name:
            found[counterparts.names[image.path]][image].add(function)
    return found


def _same_build(builds: Iterable[tuple[Image, set[Function]]]) -> Labels:
    """Label as a report would, but by the functions that either side has."""
    joined: _Builds = defaultdict(set)
    for image, functions in builds:
        joined[image] |= functions
    labels = label_namesakes(joined.values())
    return Labels(lambda function: labels.get(function, function.name), lambda name, _: name, {})


class _Pairing:
    """Functions that share a source name, as clones and folded functions do, get one label.

    Namesakes stay apart if every build knows their source files, and are summed otherwise.
    """

    def __init__(self, before: _Builds, after: _Builds) -> None:
        self._sides = before, after
        self._leaders: dict[str, str] = {}
        builds = [*before.values(), *after.values()]
        functions = sorted(set[Function]().union(*builds), key=lambda one: one.name)
        for function in functions:
            first, *others = function.source_names
            for name in others:
                self._leaders[self._leader(name)] = self._leader(first)
        self._names: dict[str, str] = {}
        for function in sorted(functions, key=lambda one: not is_folded(one)):
            name = function.name if is_folded(function) else function.source_names[0]
            self._names.setdefault(self._group(function), name)
        files: dict[str, list[set[str]]] = defaultdict(list)
        for build in builds:
            groups = defaultdict(list)
            for function in build:
                groups[self._group(function)].append(function)
            for group, alike in groups.items():
                files[group].append(_source_files(alike))
        self._files = {
            group: set[str]().union(*found)
            for group, found in files.items()
            if max(map(len, found)) > 1 and all(map(any, found))
        }

    def of_function(self, function: Function) -> str:
        if not function.symbol:
            return function.name
        return self._label(function.source_names[0], function.file)

    def of_inlined(self, name: str, file: str) -> str:
        return self._label(source_name(name), file.rpartition("/")[2])

    def promoted(self, tables: list[FrameTable]) -> Iterator[tuple[str, str]]:
        """Yield the name and label of each function that one side calls and the other inlines."""
        groups = [
            {self._group(one): one for build in side.values() for one in build}
            for side in self._sides
        ]
        for side, table, own, other in zip(self._sides, tables, groups, groups[::-1], strict=True):
            absent = {
                name: self._names[group]
                for group in sorted(other.keys() - own.keys())
                for name in other[group].source_names
            }
            if not absent:
                continue
            for image in side:
                table.resolve(image)
            # A base name stands for a function only if no other function has it.
            bare = Counter(base_names(name)[1] for name in absent)
            taken = {base_names(name)[1] for one in own.values() for name in one.source_names}
            absent |= {
                base_name: label
                for name, label in absent.items()
                if bare[base_name := base_names(name)[1]] == 1 and base_name not in taken
            }
            for frame, (_, image, function, _) in zip(table.frames, table.origins, strict=True):
                if frame.inlined and image in side and function.name in absent:
                    yield function.name, absent[function.name]

    def _label(self, name: str, file: str) -> str:
        group = self._leader(name)
        name = self._names.get(group, name)
        return f"{name} [{file}]" if file and file in self._files.get(group, ()) else name

    def _group(self, function: Function) -> str:
        return self._leader(function.source_names[0])

    def _leader(self, name: str) -> str:
        while (leader := self._leaders.get(name, name)) != name:
            name = leader
        return name


def _source_files(alike: list[Function]) -> set[str]:
    """Return the files of one build's functions of one name, with "" for an external one.

    The clones of an external function have internal linkage, so their file sets nothing apart.
    """
    if all(function.file for function in alike):
        return {function.file for function in alike}
    return {"", *(function.file for function in alike if function.name in function.source_names)}
