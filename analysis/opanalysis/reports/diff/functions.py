"""Pairs the functions of two builds by their name in the source, and by their source file."""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property, partial
from typing import NamedTuple

from opanalysis.aggregate import Detail, FrameTable, Function, base_names, shown_images
from opanalysis.aggregate.namesakes import is_folded, label_namesakes
from opanalysis.aggregate.symbol_filter import exact_names
from opanalysis.dataset import Dataset, Labels
from opanalysis.reports.diff.sides import without_folder
from opanalysis.series import Series
from opanalysis.stacks import trees_of, without_stacks
from opanalysis.symbols.demangle import source_name
from opanalysis.symbols.namer import Namer
from opcore.model.frames import SymbolicFunction
from opcore.model.images import Image, ImageKind


class Counterparts(NamedTuple):
    """`names` has the name that each path shares with its counterpart on the other side.

    `differing` has those of the names whose code the two sides may know differently.
    """

    names: dict[str, str]
    differing: set[str]

    @classmethod
    def of(cls, old: Dataset, new: Dataset) -> "Counterparts":
        """Pair images by base name, and the main programs and scripts whatever they are called."""
        sides = [shown_images(side) for side in (old, new)]
        names = {i.path: str(without_folder("image", i.path)) for i in sides[0] | sides[1]}
        held = [{names[image.path] for image in side} for side in sides]
        for field in ("app", "script"):
            before, after = (names.get(_commonest(side.series, field)) for side in (old, new))
            if before and after and before not in held[1] and after not in held[0]:
                names = {path: after if name == before else name for path, name in names.items()}
        differing = {names[image.path] for image in sides[0] ^ sides[1]}
        differing |= {names[one.image.path] for one in (*old.series, *new.series) if one.names}
        return cls(names, differing)


def with_paired_functions(
    old: Dataset, new: Dataset, counterparts: Counterparts, *, callers: bool
) -> tuple[Dataset, Dataset]:
    """Return both profiles with labels under which their functions pair."""
    before, after = (_code_by_name(side, counterparts, callers) for side in (old, new))
    by_name = {
        name: (_Pairing if name in counterparts.differing else _SameBuild)(code, after[name]).labels
        for name, code in before.items()
    }
    files = [item for side in (old, new) for item in _python_files(side, counterparts).items()]
    namesakes = {function for function, names in files if len(names) > 1}
    for name in {name for _, names in files for name in names}:
        by_name[name] = by_name[name]._replace(of_function=partial(_with_file, name, namesakes))
    sides = old.with_series(old.series), new.with_series(new.series)
    for side in sides:
        side.labels = {path: by_name[name] for path, name in counterparts.names.items()}
    return sides


def _python_files(profile: Dataset, counterparts: Counterparts) -> dict[str, set[str]]:
    """Return the names of the files that have a Python function, by that function's name."""
    found = defaultdict(set)
    for code in {code for _, stacks in trees_of(profile.series) for code in stacks.table}:
        if isinstance(code, SymbolicFunction) and code.image.kind is ImageKind.SOURCE:
            found[code.name].add(counterparts.names[code.image.path])
    return found


def _with_file(file: str, namesakes: set[str], function: Function) -> str:
    return f"{function.name} [{file}]" if function.source_names[0] in namesakes else function.name


def _commonest(series: list[Series], field: str) -> str:
    samples: Counter[str] = Counter()
    for one in series:
        samples[getattr(one.key, field) or ""] += one.histogram.samples
    return max(samples, key=samples.__getitem__, default="")


class _Code:
    """One side's functions in the images that share a name. `builds` has those with symbols."""

    def __init__(self, with_inlined: FrameTable) -> None:
        self.images: list[Image] = []
        self.builds: dict[Image, dict[Function, Namer]] = defaultdict(dict)
        self._table = with_inlined

    @property
    def called(self) -> list[Function]:
        return [function for build in self.builds.values() for function in build]

    @cached_property
    def inlined(self) -> dict[Function, bool]:
        """The inlined functions, and whether a report adds their file. This reads debug data."""
        table, first = self._table, len(self._table.frames)
        for image in self.images:
            table.resolve(image)
        return {
            function: frame.function == f"{function.name} [{function.file}]"
            for frame, (_, _, function, _) in zip(
                table.frames[first:], table.origins[first:], strict=True
            )
            if frame.inlined and not function.symbol
        }


def _code_by_name(profile: Dataset, counterparts: Counterparts, callers: bool) -> dict[str, _Code]:
    if not callers:
        profile = profile.with_series(map(without_stacks, profile.series))
    table = FrameTable(profile, Detail.FUNCTION)
    with_inlined = FrameTable(profile, Detail.FUNCTION | Detail.INLINED, callers=callers)
    found = {name: _Code(with_inlined) for name in counterparts.names.values()}
    for image in table.images:
        found[counterparts.names[image.path]].images.append(image)
        table.resolve(image)
    for _, image, function, namer in table.origins:
        if namer and function.symbol and function.symbol.name:
            namer.caches_places = True  # A comparison goes over the same offsets several times.
            found[counterparts.names[image.path]].builds[image][function] = namer
    return found


class _SameBuild:
    """Labels as a report would, but by the functions that either side has."""

    def __init__(self, *sides: _Code) -> None:
        self._sides = sides
        joined: dict[Image, set[Function]] = defaultdict(set)
        for side in sides:
            for image, functions in side.builds.items():
                joined[image].update(functions)
        self._namesakes = label_namesakes(joined.values())
        self.labels = Labels(self._of_function, self._of_inlined)

    def _of_function(self, function: Function) -> str:
        return self._namesakes.get(function, function.name)

    def _of_inlined(self, name: str, file: str) -> str:
        return self._inlined_labels.get((name, file.rpartition("/")[2]), name)

    @cached_property
    def _inlined_labels(self) -> dict[tuple[str, str], str]:
        inlined = [item for side in self._sides for item in side.inlined.items() if item[0].file]
        files = Counter(one.name for one in {function for function, _ in inlined})
        return {
            (one.name, one.file): f"{one.name} [{one.file}]"
            for one, has_namesake in inlined
            if has_namesake or files[one.name] > 1
        } | {
            (one.name, one.file): self._of_function(one)
            for side in self._sides
            for one in side.called
            if one.file
        }


class _Pairing:
    """Gives one label to the functions of different builds that share a name in the source.

    Those are a group: a function with its clones and with all that is folded into it. Namesakes
    stay apart if every build knows their source files, and are summed otherwise.
    """

    def __init__(self, before: _Code, after: _Code) -> None:
        self._sides = before, after
        self._leaders: dict[str, str] = {}
        self._functions = sorted({*before.called, *after.called}, key=lambda one: one.name)
        for function in self._functions:
            first, *others = function.source_names
            for name in others:
                self._leaders[self._leader(name)] = self._leader(first)
        self._names: dict[str, str] = {}
        for function in sorted(self._functions, key=lambda one: not is_folded(one)):
            name = function.name if is_folded(function) else function.source_names[0]
            self._names.setdefault(self._group(function), name)
        # The source files of each group whose namesakes stay apart.
        self._files = self._files_of_namesakes()
        promoted = self._promote()
        self.labels = Labels(self._of_function, self._of_inlined, self._as_filtered, promoted)

    def _promote(self) -> dict[tuple[str, str], str]:
        """Return `Labels.promoted`, and sum the namesakes whose inlined copies cannot be placed."""
        before, after = self._sides
        copies = [*self._inlined_copies(before, after), *self._inlined_copies(after, before)]
        # A function of a header has that file where it is inlined, and its includer's where not.
        placed = {self._group(one) for copy, one in copies if copy.file == one.file}
        placed |= set(map(self._group, before.called)) & set(map(self._group, after.called))
        for group in {self._group(one) for _, one in copies} - placed:
            self._files.pop(group, None)
        promoted = {}
        for copy, function in copies:
            files = self._files.get(self._group(function))
            if not files:
                promoted[copy.name, ""] = self._of_function(function)
            elif copy.file and function.file == (copy.file if copy.file in files else ""):
                promoted[copy.name, copy.file] = self._of_function(function)
        return promoted

    def _files_of_namesakes(self) -> dict[str, set[str]]:
        by_group: dict[str, list[dict[Function, Namer]]] = defaultdict(list)
        for build in (build for side in self._sides for build in side.builds.values()):
            groups: dict[str, dict[Function, Namer]] = defaultdict(dict)
            for function, namer in build.items():
                groups[self._group(function)][function] = namer
            for group, alike in groups.items():
                by_group[group].append(alike)
        found = {}
        for group, builds in by_group.items():
            sampled = [_source_files(alike) for alike in builds]
            files = set[str]().union(*sampled)
            if len(files) < 2 or not all(map(any, sampled)):
                continue
            # One file on each side may be a function that has moved, unless a build has both.
            if max(map(len, sampled)) > 1 or any(
                len(files & _source_files(namer.namesakes(function))) > 1
                for alike in builds
                for function, namer in alike.items()
            ):
                found[group] = files
        return found

    def _inlined_copies(self, side: _Code, other: _Code) -> list[tuple[Function, Function]]:
        """Return what a side inlines and only the other calls, each with a function so called."""
        own = set(map(self._of_function, side.called))
        absent: dict[str, list[Function]] = defaultdict(list)
        for function in other.called:
            if self._of_function(function) not in own:
                for name in function.source_names:
                    absent[name].append(function)
        if not (absent and own):
            return []
        # DWARF may give just a base name. That stands for a function only if no other has it.
        names = {name for one in side.called for name in one.source_names} | absent.keys()
        bare = Counter(base_names(name)[1] for name in names)
        for name, functions in list(absent.items()):
            if bare[base_name := base_names(name)[1]] == 1:
                absent[base_name] = functions
        return [(copy, function) for copy in side.inlined for function in absent.get(copy.name, ())]

    def _of_function(self, function: Function) -> str:
        if not function.symbol:
            return function.name
        return self._label(function.source_names[0], function.file)

    def _of_inlined(self, name: str, file: str) -> str:
        name, file = source_name(name), file.rpartition("/")[2]
        if self._leader(name) not in self._names and (name, file) in self._inlined_namesakes:
            return f"{name} [{file}]"
        return self._label(name, file)

    @cached_property
    def _inlined_namesakes(self) -> set[tuple[str, str]]:
        return {
            (function.source_names[0], function.file)
            for side in self._sides
            for function, has_namesake in side.inlined.items()
            if has_namesake
        }

    def _as_filtered(self, function: Function, label: str) -> Function:
        """Give a function the names of all in its row, so that a filter takes all or none."""
        others = self._names_by_label.get(label, ())
        return function._replace(source_names=(*function.source_names, *others))

    @cached_property
    def _names_by_label(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = defaultdict(set)
        for function in self._functions:
            found[self._of_function(function)].update(exact_names(function))
        return found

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


def _source_files(alike: Collection[Function]) -> set[str]:
    """Return the files of one build's functions of one name, with "" for an external one.

    The clones of an external function have internal linkage, so their file sets nothing apart.
    """
    if all(function.file for function in alike):
        return {function.file for function in alike}
    return {"", *(function.file for function in alike if function.name in function.source_names)}
