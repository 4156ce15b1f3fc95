"""Makes the frames at an offset from symbols and DWARF, and applies the symbol filter to them."""

from collections.abc import Callable, Iterator
from itertools import groupby, repeat
from operator import itemgetter
from typing import TypeVar

from opanalysis.aggregate.namesakes import label_inlined
from opanalysis.aggregate.symbol_filter import SymbolFilter
from opanalysis.dataset import Dataset
from opanalysis.frames import Detail, Frame
from opanalysis.symbols.demangle import source_name
from opanalysis.symbols.fortran import is_fortran_source
from opanalysis.symbols.function import Function
from opanalysis.symbols.namer import Namer
from opanalysis.symbols.source import SourceLocation
from opcore.errors import OpctlError
from opcore.model.images import Image

# An offset, and the function in which it lies.
Located = tuple[int, Function]
# The frames at one offset, each with its function, the outermost first.
Frames = list[tuple[Frame, Function]]
_Interned = TypeVar("_Interned")

_NO_FUNCTION = Function("", ("",))


def without_symbol(name: str, file: str = "") -> Function:
    """Return a function that has no symbol, such as an inlined one."""
    return Function(name, (source_name(name),), None, file, is_fortran_source(file))


class FrameMaker:
    """Looks up no more than `detail` and the filter need. FrameTable describes the arguments."""

    def __init__(
        self,
        dataset: Dataset,
        detail: Detail,
        symbol_filter: SymbolFilter | None,
        *,
        callers: bool,
        requires_lines: bool,
    ) -> None:
        self._labels, self._warnings = dataset.labels, dataset.warnings
        self._filter = symbol_filter or None
        self._callers, self._requires_lines = callers, requires_lines
        self.needs_offsets = bool(detail or self._filter)
        self.has_functions = self.needs_offsets and bool(
            Detail.FUNCTION in detail or self._filter or self._labels
        )
        self.has_lines = Detail.LINE in detail
        self.has_addresses = Detail.ADDRESS in detail
        self._has_next_function = Detail.NEXT_FUNCTION in detail
        self._has_inlined = Detail.INLINED in detail
        self._shows_inlined = bool(self._has_inlined or self.has_lines or self._filter)
        self._has_libdw = True
        self._is_file: dict[Image, bool] = {}

    def locate(self, image: Image, namer: Namer | None, offsets: list[int]) -> list[Located]:
        """Return offsets with their functions: only the first in each, if the rest add nothing."""
        if not (namer and self.has_functions):
            return list(zip(offsets, repeat(_NO_FUNCTION)))
        located = zip(offsets, map(namer.function_at, offsets), strict=True)
        if self.has_addresses or self._wants_dwarf(image):
            return list(located)
        return [next(run) for _, run in groupby(located, itemgetter(1))]

    def frames_at(
        self,
        image: Image,
        namer: Namer | None,
        located: list[Located],
        own: list[int],
        label_of: Callable[[Function], str],
        intern: Callable[[Frames], _Interned],
    ) -> Iterator[tuple[int, _Interned]]:
        """Yield each offset with what `intern` returns for its frames. `own` were sampled."""
        wants_dwarf = self._wants_dwarf(image)
        sampled = set(own) if wants_dwarf or self.has_addresses else set()
        if (wants_dwarf or self.has_addresses) and not self._callers:
            located = [one for one in located if one[0] in sampled]
        if not (namer and wants_dwarf):
            for offset, function in located:
                frame = self.frame(image, namer, offset, function, label_of(function))
                yield offset, intern([(frame, function)])
            return
        labelled = [(offset, function, label_of(function)) for offset, function in located]
        places = [self._places(image, namer, *one, one[0] in sampled) for one in labelled]
        inlined_label = self._inlined_labels(image, labelled, places)
        known: dict[tuple[object, ...], _Interned] = {}
        for (offset, function, label), its_places in zip(labelled, places, strict=True):
            key = function, offset if self.has_addresses else 0, *its_places
            if key not in known:
                outer = self.frame(image, namer, offset, function, label)
                known[key] = intern(self._with_inlined(outer, function, its_places, inlined_label))
            yield offset, known[key]

    def frame(
        self, image: Image, namer: Namer | None, offset: int, function: Function, label: str
    ) -> Frame:
        """Return the frame of a function that was called, without its line."""
        passes = not self._filter or self._judge(image.path, function, label) == (True, False)
        if self.has_addresses:
            address = namer.elf_address(offset) if namer else None
            place = offset, offset if address is None else address
            checksums = namer.checksums if namer else ()
            return Frame(label, image.path, image.build, False, "", 0, *place, checksums, passes)
        if image not in self._is_file:
            self._is_file[image] = image.kind.is_file
        if not self._is_file[image]:  # The kernel stays one image across upgrades.
            return Frame(label, image.path, passes_filter=passes)
        # The label of code without a name is an address, which belongs to one build.
        is_named = function is _NO_FUNCTION or (function.symbol and function.symbol.name)
        checksums = namer.checksums if namer and not is_named else ()
        frame = Frame(label, image.path, image.build, False, "", 0, 0, 0, checksums, passes)
        if self._has_next_function and namer and not is_named and function.symbol:
            return frame._replace(next_function=namer.next_name(function.symbol))
        return frame

    def without_call_site(self, frame: Frame, function: Function) -> Frame:
        """Return a caller's frame without what tells from where in `function` it called."""
        if not self.has_addresses:
            return frame._replace(file="", line=0)
        back = frame.address - function.symbol.start if function.symbol else 0
        offset, address = frame.offset - back, frame.address - back
        return frame._replace(file="", line=0, offset=offset, address=address, has_call_site=False)

    def _wants_dwarf(self, image: Image) -> bool:
        labels = self._labels.get(image.path)
        return self._shows_inlined or bool(self.has_functions and labels and labels.promoted)

    def _places(
        self, image: Image, namer: Namer, offset: int, function: Function, label: str, is_own: bool
    ) -> list[SourceLocation]:
        """Return the source location of an offset in each inlined function, outermost first."""
        labels = self._labels.get(image.path)
        if labels and labels.lacks_lines(label):
            return [SourceLocation(label, label, 0)]
        is_wanted, is_excluded = self._judge(image.path, function, label)
        needs_functions = bool(self._has_inlined or (labels and labels.promoted))
        if self._filter and not is_excluded:
            needs_functions |= self._filter.has_exclusions or not is_wanted
        is_required = self._requires_lines and is_own and is_wanted and not is_excluded
        if not (needs_functions or self.has_lines):
            return []
        if not (is_required or (self._has_libdw and namer.may_have_lines)):
            return []
        try:
            return namer.places(offset, with_functions=needs_functions)[::-1]
        except OpctlError as error:
            if is_required:
                raise
            self._has_libdw = False
            self._warnings.append(f"{error.message}; {error.hint}")
            return []

    def _inlined_labels(
        self,
        image: Image,
        labelled: list[tuple[int, Function, str]],
        places: list[list[SourceLocation]],
    ) -> Callable[[str, str], str]:
        if labels := self._labels.get(image.path):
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
    ) -> Frames:
        labels = self._labels.get(outer.image)
        frames: Frames = []
        is_wanted, is_excluded = self._judge(outer.image, function, outer.function)
        for depth, place in enumerate(places):
            frame, own = outer, function
            if depth and place.function:
                own = without_symbol(place.function, place.function_file.rpartition("/")[2])
                promoted = labels and labels.promoted_label(own)
                if not (promoted or self._shows_inlined):
                    continue
                label = promoted or label_of(place.function, place.function_file)
                verdict = self._judge(outer.image, own, label)
                is_wanted, is_excluded = is_wanted or verdict[0], is_excluded or verdict[1]
                frame = frame._replace(function=label, inlined=not promoted)
            elif depth:
                if not self._shows_inlined:
                    continue
                frame = frame._replace(inlined=True)
            if self._filter:
                frame = frame._replace(passes_filter=is_wanted and not is_excluded)
            if self.has_lines and place.file:
                frame = frame._replace(file=place.file, line=place.line)
            frames.append((frame, own))
        return frames or [(outer, function)]

    def _judge(self, path: str, function: Function, label: str) -> tuple[bool, bool]:
        """Return whether the filter wants a function, and whether it excludes it."""
        if not self._filter:
            return True, False
        if labels := self._labels.get(path):
            function = labels.as_filtered(function, label)
        return self._filter.judge(function, label)
