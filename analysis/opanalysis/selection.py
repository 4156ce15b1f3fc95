"""Which of a session's samples to read."""

import fnmatch
import functools
import os
import pwd
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from opanalysis.dimensions import DIMENSIONS, UNKNOWN_USER, require_recorded
from opanalysis.graph.recorded import CALLGRAPH_CURE, cited_images, has_stacks, passing_through
from opanalysis.series import Series
from opanalysis.sources import Paths
from opanalysis.times import Time, parse_span_ns
from opcore import patterns
from opcore.errors import OpctlError, UsageError
from opcore.text import split_events
from opcore.units import parse_numbers

PathTest = Callable[[str], bool]
Words = str | int | Iterable[str | int] | None


def words_of(
    given: Words, split: Callable[[str], list[str]] = lambda text: text.split(",")
) -> list[str]:
    """The values of an option that may be repeated, and may hold commas."""
    items = [] if given is None else [given] if isinstance(given, str | int) else given
    return [word.strip() for item in items for word in split(str(item))]


def _path_test(image: Paths) -> PathTest | None:
    """Whether an image or an application is one of those given. None stands for all."""
    spellings, base_names = patterns.spellings_of(image), _base_names(image)
    if spellings is None:
        return None

    @functools.cache
    def is_named(path: str) -> bool:
        name = path[1:-1] if patterns.is_pseudo(path) else path.rpartition("/")[2]
        return name in base_names or patterns.matches(path, spellings)

    return is_named


@dataclass
class Selection:
    """An empty field selects everything. `values` holds the wanted values of a dimension."""

    image: PathTest | None = None
    through: PathTest | None = None
    events: list[str] = field(default_factory=list)
    owners: set[int | None] = field(default_factory=set)
    hosts: list[str] = field(default_factory=list)
    values: dict[str, set[object]] = field(default_factory=dict)
    since_ns: int | None = None
    until_ns: int | None = None

    @classmethod
    def of(
        cls,
        *,
        image: Paths,
        event: Words,
        since: Time,
        until: Time,
        user: Words,
        host: Words,
        job: Words,
        pid: Words,
        cpu: Words,
        through: Paths = None,
        at: Time = None,
    ) -> "Selection":
        """Each keyword takes what the option of the same name does."""
        values: dict[str, set[object]] = {
            "job": set(words_of(job)),
            "pid": set(parse_numbers(words_of(pid))),
            "cpu": set(parse_numbers(words_of(cpu))),
        }
        since_ns, until_ns = parse_span_ns(since, until, at)
        return cls(
            image=_path_test(image),
            through=_path_test(through),
            events=words_of(event, split_events),
            owners={parse_owner(word) for word in words_of(user)},
            hosts=words_of(host),
            values={name: wanted for name, wanted in values.items() if wanted},
            since_ns=since_ns,
            until_ns=until_ns,
        )

    def narrow(self, series: list[Series], recorded_events: Iterable[str]) -> list[Series]:
        tests: list[Callable[[Series], bool]] = []
        if is_named := self.image:
            tests.append(lambda s: is_named(s.image.path) or is_named(s.key.app))
        if self.events:
            events = self.matching_events(recorded_events)
            tests.append(lambda s: s.key.event in events)
        if self.owners:
            tests.append(lambda s: s.owner in self.owners)
        if self.hosts:
            tests.append(lambda s: any(fnmatch.fnmatch(s.host or "", host) for host in self.hosts))
        for name, wanted in self.values.items():
            require_recorded(name, series)
            tests.append(_has_value(name, wanted))
        selected = [s for s in series if all(test(s) for test in tests)]
        if not (self.through and selected):
            return selected
        if not has_stacks(selected):
            raise OpctlError(
                "--through needs call stacks, which these samples lack", CALLGRAPH_CURE
            )
        return list(passing_through(selected, self.through))

    def why_empty(self, series: list[Series]) -> str:
        """For a selection that left none of these."""
        sampled = {path for s in series for path in (s.image.path, s.key.app)}
        cited = {image.path for _, image in cited_images(series)}
        if self.image and any(map(self.image, cited)) and not any(map(self.image, sampled)):
            return "that image only called others; --through selects the samples taken under it"
        return "none of the stored samples is in the selection"

    def matching_events(self, recorded: Iterable[str]) -> list[str]:
        """`cycles` also selects `cycles:u`, unless plain `cycles` was recorded too."""
        names = list(recorded)
        found = []
        for wanted in (event.lower() for event in self.events):
            exact = [name for name in names if name.lower() == wanted]
            matches = exact or [name for name in names if name.lower().startswith(wanted + ":")]
            if not matches:
                raise OpctlError(
                    f"the event {wanted!r} was not recorded",
                    hint=f"choose from {', '.join(names)}, or sample with --event {wanted}",
                )
            found += matches
        return found or names


def _base_names(image: Paths) -> set[str]:
    """A bare name also selects by base name, since the profile may be another machine's."""
    if isinstance(image, str):
        image = patterns.split_entries(image)
    names = [] if image is None or isinstance(image, os.PathLike) else image
    return {name for name in names if isinstance(name, str) and "/" not in name}


def _has_value(name: str, wanted: set[object]) -> Callable[[Series], bool]:
    value_of = DIMENSIONS[name].of
    assert value_of is not None
    return lambda series: value_of(series) in wanted


def parse_owner(word: str) -> int | None:
    if word == UNKNOWN_USER:
        return None
    if word.isascii() and word.isdigit():
        return int(word)
    try:
        return pwd.getpwnam(word).pw_uid
    except (KeyError, ValueError):
        raise UsageError(f"there is no user {word!r} here", hint="give the uid instead") from None
