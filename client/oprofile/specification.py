"""OProfile's profile specifications, as in `session:old image:a.out cpu:0,1 { … } { … }`."""

import fnmatch
import functools
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from opanalysis.profile import Series, require_recorded
from opcore import patterns
from opcore.errors import UsageError
from opcore.model.images import KERNEL_IMAGE, kind_of
from opcore.units import parse_numbers

_Test = Callable[[Series], bool]

_BARE = ""
_NUMBERED = {"cpu": "cpu", "tgid": "pid", "tid": "thread"}
_PLACES = ("archive", "session", "session-exclude")
_IMAGES = ("image", "lib-image", "image-exclude", "lib-image-exclude")
TAGS = (*_PLACES, *_IMAGES, "event", "count", "unit-mask", *_NUMBERED)
_KERNEL_NAMES = ("vmlinux", "no-vmlinux", "kallsyms")
# What opctl stores when it is asked for these events of OProfile's.
_STORED_AS = {"cpu_clk_unhalted": "cycles", "inst_retired": "instructions"}
_BRACES_CURE = "write COMMON { OLD } { NEW }, with spaces around each brace"


class EventName(NamedTuple):
    """An event's parts. `rest` has modifiers such as `u`, and the default unit mask is `0`."""

    event: str
    mask: str
    rest: tuple[str, ...]

    @classmethod
    def of(cls, name: str) -> "EventName":
        event, *parts = [name] if "/" in name else name.split(":")
        masks = [part for part in parts if part[:1].isdigit() or (part.isupper() and part[2:])]
        rest = tuple(part for part in parts if part not in masks)
        if "/" not in event and "." in event:
            event, _, dotted = event.partition(".")
            masks.append(dotted)
        return cls(event, _plain_mask(":".join(masks) or "0"), rest)


def _plain_mask(mask: str) -> str:
    try:
        return str(int(mask, 0))
    except ValueError:
        return mask.lower()


class Specification(NamedTuple):
    """Words, each a tag with values. A sample must match one value of every word."""

    words: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def values(self, tag: str) -> list[str]:
        return [value for given, values in self.words if given == tag for value in values]

    @property
    def archive(self) -> str | None:
        return next(iter(self.values("archive")), None)

    def sessions(self, stored: Sequence[str], default: Sequence[str]) -> list[str]:
        """Return the selected sessions. A name that matches none stays, to be refused later."""
        wanted = [
            name
            for pattern in self.values("session") or default
            for name in ([pattern] if pattern in stored else fnmatch.filter(stored, pattern))
            or [pattern]
        ]
        unwanted = self.values("session-exclude")
        return [name for name in dict.fromkeys(wanted) if not _matches_any(name, unwanted)]

    def narrow(self, series: list[Series]) -> list[Series]:
        tests = [_test(tag, values, series) for tag, values in self.words if tag in TAGS[3:]]
        if files := self.values(_BARE):  # No sample is in two files, so these add up instead.
            is_named = _path_test(files)
            tests.append(lambda one: is_named(one.key.app) or is_named(one.image.path))
        return [one for one in series if all(test(one) for test in tests)]


def parse(words: Sequence[str]) -> tuple[Specification | None, Specification]:
    """Return the old side, if there are braces, and the new or only one."""
    braces = [at for at, word in enumerate(words) if word in ("{", "}")]
    for word in words:
        if word[1:] and (word[0] == "{" or word[-1] == "}") and not os.path.exists(word):
            raise UsageError(f"{word!r} has a brace that is not a word of its own", _BRACES_CURE)
    if not braces:
        return None, _combine(words, ())
    if [words[at] for at in braces] != ["{", "}", "{", "}"]:
        raise UsageError("a comparison takes exactly two pairs of braces", _BRACES_CURE)
    old, new = words[braces[0] + 1 : braces[1]], words[braces[2] + 1 : braces[3]]
    if not old:
        raise UsageError("the first pair of braces is empty", "as in { session:previous } { }")
    common = [*words[: braces[0]], *words[braces[1] + 1 : braces[2]], *words[braces[3] + 1 :]]
    return _combine(common, old), _combine(common, new)


def _combine(common: Sequence[str], side: Sequence[str]) -> Specification:
    """Join the common words and a side's own. Its archive or session replaces the common one."""
    own = list(map(_word, side))
    replaced = {tag for tag, _ in own} & {"archive", "session"}
    found = Specification((*(w for w in map(_word, common) if w[0] not in replaced), *own))
    if len(set(found.values("archive"))) > 1:
        raise UsageError("a profile comes from one archive", "compare two with { … } { … }")
    return found


def _word(word: str) -> tuple[str, tuple[str, ...]]:
    tag, has_colon, text = word.partition(":")
    if not (has_colon and tag in TAGS):
        tag, text = _BARE, word
    values = [text] if tag == "archive" else patterns.split_entries(text)
    if not all(values):
        raise UsageError(f"{word!r} lacks a value", hint="as in image:a.out or cpu:0,1")
    return tag, tuple(values)


def _test(tag: str, values: Sequence[str], series: list[Series]) -> _Test:
    if tag in _IMAGES:
        is_named = _path_test(values)
        by_tag: dict[str, _Test] = {
            "image": lambda one: is_named(one.key.app),
            "lib-image": lambda one: is_named(one.image.path),
            "image-exclude": lambda one: not (is_named(one.key.app) or is_named(one.image.path)),
            "lib-image-exclude": lambda one: not is_named(one.image.path),
        }
        return by_tag[tag]
    if tag in _NUMBERED:
        if "all" in values:
            return lambda _: True
        numbers = set(parse_numbers(list(values)))
        require_recorded(_NUMBERED[tag], series)
        return lambda one: getattr(one.key, _NUMBERED[tag]) in numbers
    if tag == "count":
        periods = set(map(_period, values))
        return lambda one: period_of(one) in periods
    names = {one.key.event for one in series}
    if tag == "unit-mask":
        masks = set(map(_plain_mask, values))
        events = {name for name in names if EventName.of(name).mask in masks}
    else:
        wanted = [value.lower() for value in values]
        wanted += [_STORED_AS[value] for value in wanted if value in _STORED_AS]
        events = {
            name
            for name in names
            if any(_matches_any(s.lower(), wanted) for s in (name, EventName.of(name).event))
        }
    return lambda one: one.key.event in events


def _period(text: str) -> int:
    if not text.isdecimal():
        raise UsageError(f"count:{text} is not a number of events", hint="as in count:100000")
    return int(text)


def period_of(series: Series) -> float:
    """Return the mean period. A series of imported arcs may have no samples of its own."""
    histogram = series.histogram
    counts = [(histogram.samples, histogram.events)]
    if not histogram.samples and histogram.stacks:
        counts = [node[3:] for node in histogram.stacks.nodes()]
    return sum(events for _, events in counts) / (sum(samples for samples, _ in counts) or 1)


def _matches_any(name: str, globs: Sequence[str]) -> bool:
    return any(name == glob or fnmatch.fnmatchcase(name, glob) for glob in globs)


def _path_test(values: Sequence[str]) -> Callable[[str], bool]:
    """Return a test like that of --image, by which kernel code also matches its file's name."""
    spellings = {
        spelling for value in values for spelling in patterns.expand(patterns.anchor(value))
    }
    base_names = [value for value in values if "/" not in value and not patterns.is_pseudo(value)]
    tails = [os.path.basename(value) for value in values]

    @functools.cache
    def is_named(path: str) -> bool:
        if patterns.matches(path, spellings):
            return True
        if path == KERNEL_IMAGE:
            is_file = any(tail.startswith("vmlinux") for tail in tails)
            globs = base_names + [tail for tail in tails if tail.strip("*")]
            return is_file or any(_matches_any(name, globs) for name in _KERNEL_NAMES)
        if not kind_of(path).is_file:
            modules = [
                tail.partition(".ko")[0].replace("-", "_") for tail in tails if ".ko" in tail
            ]
            return _matches_any(path[1:-1], base_names + modules)
        return _matches_any(os.path.basename(path), base_names)

    return is_named
