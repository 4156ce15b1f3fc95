"""Numbers the frames of stored offsets. All of a report's names come through here."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from opanalysis.aggregate.frame_maker import FrameMaker, Frames, without_symbol
from opanalysis.aggregate.namesakes import label_namesakes, label_symbolic
from opanalysis.aggregate.openmp import regions_of
from opanalysis.aggregate.sampled_code import SampledCode
from opanalysis.aggregate.symbol_filter import SymbolFilter
from opanalysis.dataset import Dataset
from opanalysis.frames import TRUNCATED_FRAME, Detail, Frame
from opanalysis.python_frames import PythonView, warnings_on_missing_frames
from opanalysis.series import Series
from opanalysis.symbols.function import Function
from opanalysis.symbols.namer import Namer
from opcore.model.frames import LEFT_OUT, SymbolicFunction
from opcore.model.histogram import Histogram
from opcore.model.images import Image, ImageKind
from opcore.model.namedtree import Chains

# The numbers of the frames at one offset: a function, and then those inlined into it.
Chain = tuple[int, ...]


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
        self._maker = FrameMaker(
            dataset, detail, symbol_filter, callers=callers, requires_lines=requires_lines
        )
        self._callers = callers
        self.regions = regions_of(dataset) if callers or self._maker.has_functions else None
        self._code = SampledCode(dataset.series, self.regions)
        self.python = PythonView(dataset.symbolizer, self._code.stores, is_native=dataset.is_native)
        if self._maker.has_functions and not dataset.is_native:
            dataset.warnings += warnings_on_missing_frames(dataset.series)
        self._frame_numbers: dict[Frame, int] = {}
        self._chain_numbers: dict[Chain, int] = {}
        self._runs: dict[Image, _Runs] = {}
        self._symbolic_labels: dict[Image, dict[SymbolicFunction, str]] = {}
        self.stored_chains = Chains()
        self._jit_chains: dict[tuple[Image, int, str], int] = {}

    @property
    def images(self) -> Iterable[Image]:
        return self._code.stores

    def symbolic_functions(self, image: Image) -> list[SymbolicFunction]:
        return self._code.symbolic_functions(image)

    def resolve(self, image: Image) -> None:
        """Name an image's offsets, and those of the other builds at its path."""
        if image in self._runs:
            return
        builds = self._code.builds_of(image.path)
        offsets = {build: self._offsets(build) for build in builds}
        namers = {build: self._namer(build) for build in builds}
        located = {one: self._maker.locate(one, namers[one], offsets[one][0]) for one in builds}
        if labels := self.dataset.labels.get(image.path):
            label_of = labels.of_function
        else:
            namesakes = label_namesakes(map(itemgetter(1), one) for one in located.values())

            def label_of(function: Function) -> str:
                return namesakes.get(function, function.name) if namesakes else function.name

        for build in builds:
            runs = self._runs[build] = _Runs(array("Q"), array("Q"))
            namer, own = namers[build], offsets[build][1]
            intern = partial(self._intern, build, namer)
            chains = self._maker.frames_at(build, namer, located[build], own, label_of, intern)
            for number, run in groupby(chains, itemgetter(1)):
                runs.starts.append(next(run)[0])
                runs.chains.append(number)

    def sums(self, listed: list[Series]) -> list[tuple[int, int, int]]:
        """Sum series of one image by chain: return an index of `chains`, samples and events."""
        image = listed[0].image
        self.resolve(image)
        starts, chains = self._runs[image]
        if not self._maker.needs_offsets:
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
            return () if code == LEFT_OUT else (self._symbolic(code, offset),)
        self.resolve(code)
        starts, chains = self._runs[code]
        return self.chains[chains[bisect_right(starts, offset) - 1]]

    def jit_chain(self, image: Image, offset: int, name: str) -> Chain:
        """Return the chain of JIT code, whose name is stored with its samples."""
        return self.chains[self._jit(image, offset, name)]

    def placeholder(self, frame: Frame = TRUNCATED_FRAME) -> int:
        """Return the number of one of PLACEHOLDERS."""
        return self._number(frame, "", Image(""), without_symbol(frame.function))

    def common_chain(self, chains: list[Chain], *, has_call_site: bool) -> Chain:
        """Return the frames that hold for a call from any of these places in one function."""
        if has_call_site and len(set(chains)) == 1:
            return chains[0]
        common: Chain = ()
        for numbers in zip(*chains, strict=False) if has_call_site else [chains[0][:1]]:
            if len({self.frames[number].function for number in numbers}) > 1:
                break
            frame, origin = self.frames[numbers[0]], self.origins[numbers[0]]
            if not has_call_site or len(set(numbers)) > 1:
                outer = self.origins[chains[0][0]].function
                frame = self._maker.without_call_site(frame, outer)
            common += (self._number(frame, *origin),)
        return self.chains[self._chain_number(common)]

    def matching(self, symbol_filter: SymbolFilter, numbers: Iterable[int]) -> set[int]:
        """Return those of the frames whose own function passes a filter."""
        frames, origins = self.frames, self.origins
        return {n for n in numbers if symbol_filter.passes(origins[n].function, frames[n].function)}

    def _offsets(self, image: Image) -> tuple[list[int], list[int]]:
        """Return all offsets that the profile has in an image, in order, and the sampled ones."""
        if not self._maker.needs_offsets or image.kind is ImageKind.SOURCE:
            return [0], [0]
        own = self._code.own_offsets(image)
        # Callers count for namesakes too, so that all reports have the same labels.
        with_callers = self._callers or (self._maker.has_functions and not self.dataset.labels)
        others = self._code.stack_offsets(image) if with_callers else set()
        return sorted({*own, *others}) if others else own, own

    def _namer(self, image: Image) -> Namer | None:
        if not self._maker.needs_offsets or image.kind is ImageKind.SOURCE:
            return None
        return self.dataset.symbolizer.namer_for(self._code.stores[image], image)

    def _intern(self, image: Image, namer: Namer | None, frames: Frames) -> int:
        store = self._code.stores[image]
        chain: Chain = ()
        for frame, function in frames:
            chain += (self._number(frame, store, image, function, namer),)
        return self._chain_number(chain)

    def _jit(self, image: Image, offset: int, name: str) -> int:
        key = image, offset if self._maker.has_addresses else 0, name
        if key not in self._jit_chains:
            number = self._unmapped(image, offset, without_symbol(name), name, 0)
            self._jit_chains[key] = self._chain_number((number,))
        return self._jit_chains[key]

    def _symbolic(self, code: SymbolicFunction, line: int) -> int:
        image = code.image
        if image not in self._symbolic_labels:
            self._symbolic_labels[image] = label_symbolic(self._code.symbolic_functions(image))
        label = self._symbolic_labels[image].get(code, code.name)
        function = without_symbol(code.name)
        if image.kind is not ImageKind.SOURCE:
            return self._unmapped(image, 0, function, label, 0)
        return self._unmapped(image, 0, Function(code.name, (code.name,)), label, line)

    def _unmapped(
        self, image: Image, offset: int, function: Function, label: str, line: int
    ) -> int:
        """Return the number of a frame that is named by what was stored with it."""
        if labels := self.dataset.labels.get(image.path):
            label = labels.of_function(function._replace(name=label))
            line = 0 if labels.lacks_lines(label) else line
        label = label if self._maker.has_functions else ""
        frame = self._maker.frame(image, None, offset, function, label)
        if line and (self._maker.has_lines or self._maker.has_addresses):
            frame = frame._replace(file=image.path, line=line)
        return self._number(frame, self._code.stores.get(image, ""), image, function)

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
