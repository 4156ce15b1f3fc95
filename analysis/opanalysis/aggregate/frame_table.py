"""Turns stored offsets into named frames. All of a report's names come from here."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, repeat
from operator import itemgetter
from typing import NamedTuple

from opanalysis.aggregate.namesakes import label_inlined, label_namesakes, label_symbolic
from opanalysis.aggregate.sampled_code import SampledCode
from opanalysis.aggregate.symbol_filter import SymbolFilter
from opanalysis.dataset import Dataset
from opanalysis.frames import TRUNCATED_FRAME, Detail, Frame
from opanalysis.series import Series
from opanalysis.symbols.demangle import source_name
from opanalysis.symbols.function import Function
from opanalysis.symbols.namer import Namer
from opanalysis.symbols.source import SourceLocation
from opcore.errors import OpctlError
from opcore.model.frames import SymbolicFunction
from opcore.model.histogram import Histogram
from opcore.model.images import Image, ImageKind

# The numbers of the frames at one offset: a function, and then those inlined into it.
Chain = tuple[int, ...]
# An offset, and the function in which it lies.
_Located = tuple[int, Function]

_NO_FUNCTION = Function("", ())


class Origin(NamedTuple):
    """Where a frame was first met. `namer` is None for JIT code and other symbolic frames."""

    store: str
    image: Image
    function: Function
    namer: Namer | None = None


class _Runs(NamedTuple):
    """An image's offsets in runs that share a chain: each run's start, and its chain's number."""

    starts: "array[int]"
    chains: "array[int]"


class FrameTable:
    """Holds each distinct frame once, in `frames` and `origins`. All else goes by its index there.

    An image is named when it is first needed. The offsets of its callers are left out unless there
    are `callers`. With `requires_lines`, a sampled image that lacks DWARF brings a warning.

    A `symbol_filter` sets `passes_filter`. Code passes if it lies in a wanted function, inlined or
    not, and in none that is excluded. So inlined functions get frames then, whatever the `detail`.
    """

    def __init__(
        self,
        dataset: Dataset,
        detail: Detail,
        *,
        callers: bool = False,
        symbol_filter: SymbolFilter | None = None,
        requires_lines: bool = False,
    ) -> None:
        self.dataset = dataset
        self.frames: list[Frame] = []
        self.origins: list[Origin] = []
        self.chains: list[Chain] = []
        self._filter = symbol_filter or None
        self._has_functions = bool(Detail.FUNCTION & detail or self._filter or dataset.labels)
        self._has_functions &= bool(detail or self._filter)
        self._has_inlined = Detail.INLINED in detail
        self._has_lines = Detail.LINE in detail
        self._has_addresses = Detail.ADDRESS in detail
        self._needs_offsets = bool(detail or self._filter)
        self._callers, self._requires_lines = callers, requires_lines
        self._has_libdw = True
        self._unnamed = {labels.unnamed for labels in dataset.labels.values()}
        self._code = SampledCode(dataset.series)
        self._frame_numbers: dict[Frame, int] = {}
        self._chain_numbers: dict[Chain, int] = {}
        self._runs: dict[Image, _Runs] = {}
        self._symbolic_labels: dict[Image, dict[SymbolicFunction, str]] = {}
        self._jit_chains: dict[tuple[Image, int, str], int] = {}

    @property
    def images(self) -> Iterable[Image]:
        return self._code.stores

    def resolve(self, image: Image) -> None:
        """Name an image's offsets, and those of the other builds at its path."""
        if image in self._runs:
            return
        builds = self._code.builds_of(image.path)
        offsets = {build: self._offsets(build) for build in builds}
        located = {build: self._locate(build, offsets[build][0]) for build in builds}
        if labels := self.dataset.labels.get(image.path):
            label_of = labels.of_function
        else:
            namesakes = label_namesakes(map(itemgetter(1), one) for one in located.values())

            def label_of(function: Function) -> str:
                return namesakes.get(function, function.name) if namesakes else function.name

        for build in builds:
            runs = self._runs[build] = _Runs(array("Q"), array("Q"))
            chains = self._chains_of(build, located[build], offsets[build][1], label_of)
            for number, run in groupby(chains, itemgetter(1)):
                runs.starts.append(next(run)[0])
                runs.chains.append(number)

    def sums(self, listed: list[Series]) -> list[tuple[int, int, int]]:
        """Sum series of one image by chain: return an index of `chains`, samples and events."""
        image = listed[0].image
        self.resolve(image)
        starts, chains = self._runs[image]
        if not self._needs_offsets:
            samples = sum([one.histogram.samples for one in listed])
            return [(chains[0], samples, sum([one.histogram.events for one in listed]))]
        native, found = Histogram(), []
        for one in listed:
            histogram = one.histogram
            if names := one.names:
                rows = histogram.items()
                found += [
                    (self._jit(image, at, names[at]), s, e) for at, s, e in rows if at in names
                ]
                histogram = Histogram(row for row in rows if row[0] not in names)
            native.add(histogram, with_stacks=False)
        return native.grouped(starts.tobytes(), chains.tobytes()).items() + found

    def chain(self, code: Image | SymbolicFunction, offset: int) -> Chain:
        """Return the chain of a frame of a stored stack."""
        if isinstance(code, SymbolicFunction):
            return (self._symbolic(code, offset),)
        self.resolve(code)
        starts, chains = self._runs[code]
        return self.chains[chains[bisect_right(starts, offset) - 1]]

    def jit_chain(self, image: Image, offset: int, name: str) -> Chain:
        """Return the chain of JIT code, whose name is stored with its samples."""
        return self.chains[self._jit(image, offset, name)]

    def truncated(self) -> int:
        """Return the number of TRUNCATED_FRAME."""
        return self._number(TRUNCATED_FRAME, "", Image(""), _named(TRUNCATED_FRAME.function))

    def matching(self, symbol_filter: SymbolFilter, numbers: Iterable[int]) -> set[int]:
        """Return those of the frames whose own function passes a filter."""
        frames, origins = self.frames, self.origins
        return {n for n in numbers if symbol_filter.passes(origins[n].function, frames[n].function)}

    def _offsets(self, image: Image) -> tuple[list[int], list[int]]:
        """Return all offsets that the profile has in an image, in order, and the sampled ones."""
        if not self._needs_offsets or image.kind is ImageKind.SOURCE:
            return [0], [0]
        own = self._code.own_offsets(image)
        # Callers count for namesakes in any case, so that all reports have the same labels.
        others = self._code.stack_offsets(image) if self._callers or self._has_functions else []
        return sorted({*own, *others}) if others else own, own

    def _namer(self, image: Image) -> Namer | None:
        if not self._needs_offsets or image.kind is ImageKind.SOURCE:
            return None
        return self.dataset.symbolizer.namer_for(self._code.stores[image], image)

    def _locate(self, image: Image, offsets: list[int]) -> list[_Located]:
        namer = self._namer(image)
        if not (namer and self._has_functions):
            return list(zip(offsets, repeat(_NO_FUNCTION)))
        located = zip(offsets, map(namer.function_at, offsets), strict=True)
        if self._has_addresses or self._wants_dwarf(image):
            return list(located)
        return [next(run) for _, run in groupby(located, itemgetter(1))]

    def _wants_dwarf(self, image: Image) -> bool:
        labels = self.dataset.labels.get(image.path)
        is_promoted = self._has_functions and labels and labels.promoted
        return bool(self._has_inlined or self._has_lines or self._filter or is_promoted)

    def _chains_of(
        self,
        image: Image,
        located: list[_Located],
        own: list[int],
        label_of: Callable[[Function], str],
    ) -> Iterator[tuple[int, int]]:
        """Yield each offset with the number of its chain."""
        namer, wants_dwarf = self._namer(image), self._wants_dwarf(image)
        sampled = set(own) if wants_dwarf or self._has_addresses else set()
        if (wants_dwarf or self._has_addresses) and not self._callers:
            located = [one for one in located if one[0] in sampled]
        labelled = [(offset, function, label_of(function)) for offset, function in located]
        places: list[list[SourceLocation]] = [[]] * len(labelled)
        if namer and wants_dwarf:
            places = [self._places(image, namer, *one, one[0] in sampled) for one in labelled]
        inlined_label = self._inlined_labels(image, labelled, places)
        known: dict[tuple[object, ...], int] = {}
        for (offset, function, label), its_places in zip(labelled, places, strict=True):
            key = function, offset if self._has_addresses else 0, *its_places
            if key not in known:
                outer = self._frame(image, namer, offset, function, label)
                frames = self._with_inlined(outer, function, its_places, inlined_label)
                store = self._code.stores[image]
                chain = [self._number(frame, store, image, one, namer) for frame, one in frames]
                known[key] = self._chain_number(tuple(chain))
            yield offset, known[key]

    def _places(
        self, image: Image, namer: Namer, offset: int, function: Function, label: str, is_own: bool
    ) -> list[SourceLocation]:
        """Return the source location of an offset in each inlined function, outermost first."""
        labels = self.dataset.labels.get(image.path)
        if labels and labels.lacks_lines(label):
            return [SourceLocation(label, label, 0)]
        is_wanted, is_excluded = self._judge(function, label)
        needs_functions = bool(self._has_inlined or (labels and labels.promoted))
        if self._filter and not is_excluded:
            needs_functions |= self._filter.has_exclusions or not is_wanted
        is_required = self._requires_lines and is_own and is_wanted and not is_excluded
        if not (needs_functions or self._has_lines):
            return []
        if not (is_required or (self._has_libdw and namer.may_have_lines)):
            return []
        try:
            return namer.places(offset, with_functions=needs_functions)[::-1]
        except OpctlError as error:
            if is_required:
                raise
            self._has_libdw = False
            self.dataset.warnings.append(f"{error.message}; {error.hint}")
            return []

    def _inlined_labels(
        self,
        image: Image,
        labelled: list[tuple[int, Function, str]],
        places: list[list[SourceLocation]],
    ) -> Callable[[str, str], str]:
        if labels := self.dataset.labels.get(image.path):
            return labels.of_inlined
        namesakes = label_inlined(
            (place for some in places for place in some[1:]),
            (
                (function.name, some[0].function_file, label)
                for (_, function, label), some in zip(labelled, places, strict=True)
                if some
            ),
        )
        return lambda name, file: namesakes.get((name, file), name)

    def _with_inlined(
        self,
        outer: Frame,
        function: Function,
        places: list[SourceLocation],
        label_of: Callable[[str, str], str],
    ) -> list[tuple[Frame, Function]]:
        """Return the frames of one offset, each with its function, the outermost first."""
        labels = self.dataset.labels.get(outer.image)
        frames: list[tuple[Frame, Function]] = []
        is_wanted, is_excluded = self._judge(function, outer.function)
        for depth, place in enumerate(places):
            frame, own = outer, function
            if depth and place.function:
                own = _named(place.function, place.function_file.rpartition("/")[2])
                promoted = labels and labels.promoted.get(place.function)
                label = promoted or label_of(place.function, place.function_file)
                verdict = self._judge(own, label)
                is_wanted, is_excluded = is_wanted or verdict[0], is_excluded or verdict[1]
                frame = frame._replace(function=label, inlined=not promoted)
            elif depth:
                frame = frame._replace(inlined=True)
            if self._filter:
                frame = frame._replace(passes_filter=is_wanted and not is_excluded)
            if self._has_lines and place.file:
                frame = frame._replace(file=place.file, line=place.line)
            if not frame.inlined or self._has_inlined or self._has_lines or self._filter:
                frames.append((frame, own))
        return frames or [(outer, function)]

    def _judge(self, function: Function, label: str) -> tuple[bool, bool]:
        if not self._filter:
            return True, False
        return self._filter.judge(_named(label) if label in self._unnamed else function, label)

    def _frame(
        self, image: Image, namer: Namer | None, offset: int, function: Function, label: str
    ) -> Frame:
        passes = self._judge(function, label) == (True, False)
        if self._has_addresses:
            address = namer.elf_address(offset) if namer else None
            place = offset, offset if address is None else address
            checksums = namer.checksums if namer else ()
            return Frame(label, image.path, image.build, False, "", 0, *place, checksums, passes)
        if not image.kind.is_file:  # The kernel stays one image across upgrades.
            return Frame(label, image.path, passes_filter=passes)
        # The label of code without a name is an address, which belongs to one build.
        is_named = function is _NO_FUNCTION or (function.symbol and function.symbol.name)
        checksums = namer.checksums if namer and not is_named else ()
        return Frame(label, image.path, image.build, checksums=checksums, passes_filter=passes)

    def _jit(self, image: Image, offset: int, name: str) -> int:
        key = image, offset if self._has_addresses else 0, name
        if key not in self._jit_chains:
            number = self._unmapped(image, offset, _named(name), name, None)
            self._jit_chains[key] = self._chain_number((number,))
        return self._jit_chains[key]

    def _symbolic(self, code: SymbolicFunction, line: int) -> int:
        image = code.image
        if image not in self._symbolic_labels:
            self._symbolic_labels[image] = label_symbolic(self._code.symbolic_functions(image))
        label = self._symbolic_labels[image].get(code, code.name)
        is_source = image.kind is ImageKind.SOURCE
        return self._unmapped(image, 0, _named(code.name), label, line if is_source else None)

    def _unmapped(
        self, image: Image, offset: int, function: Function, label: str, line: int | None
    ) -> int:
        """Return the number of a frame that is named by what was stored with it."""
        if labels := self.dataset.labels.get(image.path):
            label = labels.of_function(function._replace(name=label))
        frame = self._frame(image, None, offset, function, label if self._has_functions else "")
        if self._has_lines and line is not None:
            frame = frame._replace(file=image.path, line=line)
        return self._number(frame, self._code.stores[image], image, function)

    def _number(
        self, frame: Frame, store: str, image: Image, function: Function, namer: Namer | None = None
    ) -> int:
        number = self._frame_numbers.setdefault(frame, len(self.frames))
        if number == len(self.frames):
            self.frames.append(frame)
            self.origins.append(Origin(store, image, function, namer))
        return number

    def _chain_number(self, chain: Chain) -> int:
        number = self._chain_numbers.setdefault(chain, len(self.chains))
        if number == len(self.chains):
            self.chains.append(chain)
        return number


def _named(name: str, file: str = "") -> Function:
    """Return a function that has no symbol, such as an inlined one."""
    return Function(name, (source_name(name),), None, file)
