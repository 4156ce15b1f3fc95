"""Turns samples into CPU seconds, by category and by all else that the findings look at."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from opanalysis.aggregate import NO_PARENT, CallTree, Detail, Frame, FrameTable
from opanalysis.aggregate.openmp.runtime import is_outlined
from opanalysis.categories import Walk, class_of, own_category, step
from opanalysis.dataset import Dataset
from opanalysis.progress import steps
from opanalysis.python_frames import Interpreted, Line, has_python_frames, is_installed
from opanalysis.series import Series
from opanalysis.stacks import is_openmp_runtime
from opanalysis.summary.places import Place, Places, by_thread, by_time
from opcore.model.events import is_clock
from opcore.model.histogram import Histogram
from opcore.model.images import Image, ImageKind
from opcore.model.pathfold import PathFold
from opcore.model.stacks import Stacks

# What a profile must tell apart for a summary.
DIMENSIONS = ("category", "symbol", "job", "user", "host", "app", "rank", "thread", "time")
# The samples and events of each place, by the number of the code.
_Counts = dict[Place, dict[int, list[int]]]


class Code(NamedTuple):
    """Sampled code. `caller` is the innermost function of the application's own in its stack.

    `is_parallel` says that it ran in a region of a thread runtime, and is None if no stack tells.
    """

    category: str
    frame: Frame
    caller: Frame | None
    is_parallel: bool | None
    is_unoptimised: bool


class Cost(NamedTuple):
    place: Place
    code: Code
    samples: int
    seconds: float


class Costs(NamedTuple):
    """The same costs, divided in two ways. Many ranks times many slices would be too many."""

    by_thread: list[Cost]
    by_time: list[Cost]
    interpreted: Mapping[Line, Interpreted] = {}


def time_event(profile: Dataset) -> str | None:
    """Return the sampled event that measures CPU time best: a clock, or else cycles."""
    timed = [
        event
        for event in profile.event_totals()
        if event["samples"] and (is_clock(event["name"]) or "cycles" in event["name"])
    ]
    best = max(timed, key=lambda one: (is_clock(one["name"]), one["samples"]), default=None)
    return best["name"] if best else None


class Worth(NamedTuple):
    """How a cost turns into time: by its samples, or else by its events."""

    seconds_a_sample: float = 0
    events_a_second: float = 0

    def seconds(self, samples: int, events: int) -> float:
        return (
            events / self.events_a_second
            if self.events_a_second
            else samples * self.seconds_a_sample
        )


def _over_all_slices(by_slice: _Counts) -> _Counts:
    """Sum each program's slices, under the place of one of them."""
    places = {place.app: place for place in by_slice}
    found = {place: _no_counts() for place in places.values()}
    for place, counts in by_slice.items():
        _add(found[places[place.app]], ((number, *both) for number, both in counts.items()))
    return found


def _no_counts() -> dict[int, list[int]]:
    return defaultdict(lambda: [0, 0])


def _add(sums: dict[int, list[int]], counted: Iterable[tuple[int, ...]]) -> dict[int, list[int]]:
    for number, samples, events in counted:
        total = sums[number]
        total[0] += samples
        total[1] += events
    return sums


def _works_for(frame: Frame, caller: Frame) -> bool:
    """Whether a package's code is charged to the Python function that uses it."""
    if caller.kind is not ImageKind.SOURCE:
        return False
    if frame.kind is ImageKind.SOURCE and is_installed(caller.image):
        return frame.image.startswith("[")
    return is_installed(frame.image) or frame.image.startswith("[")


class _Path(NamedTuple):
    """What the frames down to a node tell. It `is_own` if the last is the application's own."""

    walk: Walk | None = None
    is_parallel: bool | None = None
    is_own: bool = False


def _step(before: Walk, is_parallel: bool | None, frame: Frame) -> _Path:
    walk = step(before, frame)
    if before.category == "threading" or frame.function == "start_thread":
        is_parallel = True
    elif walk.category != "threading" and is_openmp_runtime(Image(frame.image)):
        is_parallel = True  # A library that keeps all that it calls has begun a region.
    is_own = walk.category == "application" and own_category(frame) in (None, "application")
    return _Path(walk, (is_own and is_outlined(frame.function)) or is_parallel, is_own)


def _paths_of(tree: CallTree) -> "PathFold[_Path]":
    frames = tree.frames

    def step_down(above: _Path, number: int) -> _Path:
        frame = frames[number]
        if above.walk is None:  # A truncated stack cannot tell whether it is in a region.
            return _step(Walk(), False if frame.image else None, frame)
        return _step(above.walk, above.is_parallel, frame)

    def classify(number: int) -> Hashable:
        frame = frames[number]
        return class_of(frame), frame.function == "start_thread", is_outlined(frame.function)

    return PathFold(tree.named, _Path(), step_down, classify)


class CostMaker:
    """Names the code of one event. It judges each stack once, however many slices repeat it."""

    def __init__(self, profile: Dataset, event: str) -> None:
        self.event = event
        self._table = FrameTable(profile, Detail.FUNCTION | Detail.NEXT_FUNCTION, callers=True)
        self._tree = CallTree(self._table, event)
        self._paths = _paths_of(self._tree)
        self._has_python = any(image.kind is ImageKind.SOURCE for image in self._table.images)
        self._codes: dict[tuple[bool, int], int] = {}
        # Each distinct code has a number, which is quicker to sum by.
        self._numbers: dict[Hashable, int] = {}
        self._distinct: list[Code] = []

    def costs(self, series: Iterable[Series], worth: Worth) -> Costs:
        listed = [one for one in series if one.key.event == self.event]
        by_slice = self._counts(by_time(listed))
        if all(one.key.rank is None and one.key.thread is None for one in listed):
            whole = _over_all_slices(by_slice)
        else:
            whole = self._counts(by_thread(listed))
        interpreted = self._interpreted(listed, worth)
        return Costs(self._costs(whole, worth), self._costs(by_slice, worth), interpreted)

    def _interpreted(self, listed: list[Series], worth: Worth) -> dict[Line, Interpreted]:
        by_image: dict[Image, Histogram] = defaultdict(Histogram)
        for one in listed:
            if not one.image.kind.is_privileged and has_python_frames(one.histogram.stack_tree):
                by_image[one.image].add(one.histogram)
        stacks = Stacks()
        for total in by_image.values():
            stacks.add(total.stacks or Stacks())
        return self._table.python.interpreted_lines(stacks, worth.seconds)

    def _counts(self, groups: Places) -> _Counts:
        listed = steps(groups.items(), "Classifying")
        return {place: _add(_no_counts(), self._sums(series)) for place, series in listed}

    def _costs(self, counts: _Counts, worth: Worth) -> list[Cost]:
        return [
            Cost(place, self._distinct[number], samples, worth.seconds(samples, events))
            for place, by_code in counts.items()
            for number, (samples, events) in by_code.items()
        ]

    def _sums(self, listed: list[Series]) -> Iterator[tuple[int, int, int]]:
        """Yield the number of each sampled code, with its samples and events."""
        for one in listed:
            if not one.histogram.stack_tree:
                for chain, samples, events in self._table.sums([one]):
                    yield self._flat_code(self._table.chains[chain][0]), samples, events
        for node, samples, events in self._tree.ends(s for s in listed if s.histogram.stack_tree):
            yield self._code_at(node), samples, events

    def _flat_code(self, number: int) -> int:
        if (False, number) not in self._codes:
            frame = self._table.frames[number]
            path = _step(Walk(), None, frame)
            self._codes[False, number] = self._code(number, path, frame if path.is_own else None)
        return self._codes[False, number]

    def _code_at(self, node: int) -> int:
        if (True, node) not in self._codes:
            number = self._tree.frame_numbers[node]
            self._codes[True, node] = self._code(number, self._paths[node], self._caller_at(node))
        return self._codes[True, node]

    def _caller_at(self, node: int) -> Frame | None:
        """Return the innermost of the application's own frames that works for no other."""
        own: list[Frame] = []
        while node != NO_PARENT and (self._has_python or not own):
            if self._paths[node].is_own:
                own.append(self._tree.frame(node))
            node = self._tree.parents[node]
        caller = None
        for frame in reversed(own):
            caller = caller if caller and _works_for(frame, caller) else frame
        return caller

    def _code(self, number: int, path: _Path, caller: Frame | None) -> int:
        assert path.walk
        key = number, path.walk.category, caller, path.is_parallel
        if key not in self._numbers:
            _, _, function, namer = self._table.origins[number]
            is_slow = bool(namer and function.symbol and namer.is_unoptimised(function.symbol))
            self._numbers[key] = len(self._distinct)
            self._distinct.append(Code(key[1], self._table.frames[number], *key[2:], is_slow))
        return self._numbers[key]
