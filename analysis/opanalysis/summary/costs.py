"""Turns samples into CPU seconds, by category and by all else that the findings look at."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from opanalysis.aggregate import NO_PARENT, CallTree, Detail, Frame, FrameTable
from opanalysis.aggregate.openmp.runtime import is_outlined
from opanalysis.categories import Walk, own_category, step
from opanalysis.dataset import Dataset
from opanalysis.progress import steps
from opanalysis.python_frames import Interpreted, Line, has_python_frames, is_installed
from opanalysis.series import Series
from opanalysis.stacks import is_openmp_runtime
from opanalysis.summary.places import Place, Places, by_thread, by_time
from opcore.model.events import is_clock
from opcore.model.histogram import Histogram
from opcore.model.images import Image, ImageKind
from opcore.model.stacks import Stacks

# What a profile must tell apart for a summary.
DIMENSIONS = ("category", "symbol", "job", "user", "host", "app", "rank", "thread", "time")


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


def _works_for(frame: Frame, caller: Frame) -> bool:
    """Whether a package's code is charged to the Python function that uses it."""
    if caller.kind is not ImageKind.SOURCE:
        return False
    if frame.kind is ImageKind.SOURCE and is_installed(caller.image):
        return frame.image.startswith("[")
    return is_installed(frame.image) or frame.image.startswith("[")


class CostMaker:
    """Names the code of one event. It judges each stack once, however many slices repeat it."""

    def __init__(self, profile: Dataset, event: str) -> None:
        self.event = event
        self._table = FrameTable(profile, Detail.FUNCTION | Detail.NEXT_FUNCTION, callers=True)
        self._tree = CallTree(self._table, event)
        self._walks: list[tuple[Walk, Frame | None, bool | None]] = []  # For each node.
        self._codes: dict[tuple[bool, int], int] = {}
        # Each distinct code has a number, which is quicker to sum by.
        self._numbers: dict[Code, int] = {}
        self._distinct: list[Code] = []

    def costs(self, series: Iterable[Series], worth: Worth) -> Costs:
        listed = [one for one in series if one.key.event == self.event]
        timeline = self._costs(by_time(listed), worth)
        interpreted = self._interpreted(listed, worth)
        if all(one.key.rank is None and one.key.thread is None for one in listed):
            return Costs(timeline, timeline, interpreted)
        return Costs(self._costs(by_thread(listed), worth), timeline, interpreted)

    def _interpreted(self, listed: list[Series], worth: Worth) -> dict[Line, Interpreted]:
        by_image: dict[Image, Histogram] = defaultdict(Histogram)
        for one in listed:
            if not one.image.kind.is_privileged and has_python_frames(one.histogram.stack_tree):
                by_image[one.image].add(one.histogram)
        stacks = Stacks()
        for total in by_image.values():
            stacks.add(total.stacks or Stacks())
        return self._table.python.interpreted_lines(stacks, worth.seconds)

    def _costs(self, groups: Places, worth: Worth) -> list[Cost]:
        found = []
        for place, listed in steps(groups.items(), "Classifying"):
            sums: dict[int, list[int]] = defaultdict(lambda: [0, 0])
            for number, samples, events in self._sums(listed):
                total = sums[number]
                total[0] += samples
                total[1] += events
            for number, (samples, events) in sums.items():
                seconds = worth.seconds(samples, events)
                found.append(Cost(place, self._distinct[number], samples, seconds))
        return found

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
            walk = self._step((Walk(), None, None), self._table.frames[number])
            self._codes[False, number] = self._code(number, *walk)
        return self._codes[False, number]

    def _code_at(self, node: int) -> int:
        if (True, node) not in self._codes:
            tree, walks = self._tree, self._walks
            for new in range(len(walks), node + 1):
                parent, frame = tree.parents[new], tree.frame(new)
                start = Walk(), None, False if frame.image else None  # A truncated stack has none.
                walks.append(self._step(start if parent == NO_PARENT else walks[parent], frame))
            self._codes[True, node] = self._code(tree.frame_numbers[node], *walks[node])
        return self._codes[True, node]

    def _step(
        self, above: tuple[Walk, Frame | None, bool | None], frame: Frame
    ) -> tuple[Walk, Frame | None, bool | None]:
        before, caller, is_parallel = above
        walk = step(before, frame)
        if before.category == "threading" or frame.function == "start_thread":
            is_parallel = True
        elif walk.category != "threading" and is_openmp_runtime(Image(frame.image)):
            is_parallel = True  # A library that keeps all that it calls has begun a region.
        if walk.category == "application" and own_category(frame) in (None, "application"):
            is_parallel = is_outlined(frame.function) or is_parallel
            caller = caller if caller and _works_for(frame, caller) else frame
        return walk, caller, is_parallel

    def _code(self, number: int, walk: Walk, caller: Frame | None, parallel: bool | None) -> int:
        _, _, function, namer = self._table.origins[number]
        is_unoptimised = bool(namer and function.symbol and namer.is_unoptimised(function.symbol))
        code = Code(walk.category, self._table.frames[number], caller, parallel, is_unoptimised)
        if self._numbers.setdefault(code, len(self._distinct)) == len(self._distinct):
            self._distinct.append(code)
        return self._numbers[code]
