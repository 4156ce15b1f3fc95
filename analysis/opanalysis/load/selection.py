"""Which of a session's samples to read."""

import os
import pwd
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from opanalysis.dimensions import UNKNOWN_USER, SeriesDimension, of_scope, require_recorded
from opanalysis.hosts import Hosts
from opanalysis.load.reused_ids import Job
from opanalysis.paths import Paths
from opanalysis.series import Series
from opanalysis.stacks import CALLGRAPH_CURE, has_stacks, passing_through
from opanalysis.times import Time, parse_span_ns
from opcore import patterns
from opcore.errors import OpctlError, UsageError
from opcore.jobs import check_cluster, job_of_step
from opcore.model.images import kind_of
from opcore.text import split_events
from opcore.units import parse_numbers

PathTest = Callable[[str], bool]
Words = str | int | Iterable[str | int] | None


def words_of(
    given: Words, split: Callable[[str], list[str]] = lambda text: text.split(",")
) -> list[str]:
    """Return the values of an option that may be repeated, and may hold commas."""
    items = [] if given is None else [given] if isinstance(given, str | int) else given
    return [word.strip() for item in items for word in split(str(item))]


class _NamedPaths:
    """Whether an image or an application is one of those given. It can be sent to a worker."""

    def __init__(self, spellings: set[str], base_names: set[str]) -> None:
        self._spellings, self._base_names = spellings, base_names
        self._verdicts: dict[str, bool] = {}

    def __call__(self, path: str) -> bool:
        if path not in self._verdicts:
            name = path.rpartition("/")[2] if kind_of(path).is_file else path[1:-1]
            is_named = name in self._base_names or patterns.matches(path, self._spellings)
            self._verdicts[path] = is_named
        return self._verdicts[path]


def _path_test(image: Paths) -> PathTest | None:
    """Return a test for the named images, or None if all are wanted."""
    spellings = patterns.spellings_of(image)
    return None if spellings is None else _NamedPaths(spellings, _base_names(image))


class Selection(NamedTuple):
    """The samples that a command asks for. An empty field selects everything.

    `values` holds the wanted values of each dimension, and `any_job` asks for any batch job.
    With `is_native`, they are to be shown without Python's frames and scripts.

    Once jobs have been looked up, `values` has their IDs, `job_names` the IDs for each name that
    was typed, and `steps` the steps, like `4711.0`, to which some of them are narrowed. `reused`
    has the jobs that share an ID, once those are known.
    """

    image: PathTest | None = None
    through: PathTest | None = None
    events: Sequence[str] = ()
    owners: Collection[int | None] = ()
    hosts: Hosts = Hosts()
    values: Mapping[str, set[object]] = {}
    since_ns: int | None = None
    until_ns: int | None = None
    any_job: bool = False
    cluster: str | None = None
    app: PathTest | None = None
    is_native: bool = False
    job_names: Mapping[str, set[str]] = {}
    steps: frozenset[str] = frozenset()
    reused: Mapping[str, list[Job]] = {}

    @property
    def is_historical(self) -> bool:
        """Whether it asks about a time or a job, which any session may hold."""
        has_time = self.since_ns is not None or self.until_ns is not None
        return has_time or self.any_job or "job" in self.values

    @property
    def picks_samples(self) -> bool:
        """Whether it selects by anything but time and host."""
        by_code = self.image, self.app, self.through
        return any((*by_code, self.events, self.owners, self.values, self.any_job))

    @property
    def picks_within_jobs(self) -> bool:
        """Whether it may leave out a part of a job's time on a host, apart from by time."""
        return any((self.image, self.app, self.through, self.steps, self.values.keys() - {"job"}))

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
        rank: Words = None,
        thread: Words = None,
        cluster: Words = None,
        through: Paths = None,
        at: Time = None,
        app: Paths = None,
        native: bool = False,
    ) -> "Selection":
        """Return a selection. Each keyword takes what the option of the same name does."""
        values: dict[str, set[object]] = {
            "job": set(words_of(job)),
            "pid": set(parse_numbers(words_of(pid))),
            "cpu": set(parse_numbers(words_of(cpu))),
            "rank": set(parse_numbers(words_of(rank))),
            "thread": set(parse_numbers(words_of(thread))),
        }
        since_ns, until_ns = parse_span_ns(since, until, at)
        clusters = set(map(check_cluster, words_of(cluster)))
        if len(clusters) > 1:
            raise UsageError("only one cluster can be selected", hint="give one, or none for all")
        return cls(
            cluster=next(iter(clusters), None),
            image=_path_test(image),
            app=_path_test(app),
            is_native=native,
            through=_path_test(through),
            events=words_of(event, split_events),
            owners={parse_owner(word) for word in words_of(user)},
            hosts=Hosts.of(words_of(host, lambda text: [text])),
            values={name: wanted for name, wanted in values.items() if wanted},
            since_ns=since_ns,
            until_ns=until_ns,
        )

    def admitted(self, series: list[Series]) -> list[Series]:
        """Return the series that pass the tests of a single series. `narrow` does the rest."""
        tests: list[Callable[[Series], bool]] = []
        if is_named := self.image:
            tests.append(lambda s: is_named(s.image.path) or _is_app(is_named, s))
        if is_app := self.app:
            tests.append(lambda s: _is_app(is_app, s))
        if self.owners:
            tests.append(lambda s: s.owner in self.owners)
        if self.hosts:
            hosts = {host for host in {s.host for s in series} if host in self.hosts}
            tests.append(lambda s: s.host in hosts)
        if self.any_job:
            tests.append(lambda s: s.key.job is not None)
        if self.steps:
            narrowed = set(map(job_of_step, self.steps))
            tests.append(
                lambda s: s.key.job not in narrowed or f"{s.key.job}.{s.step}" in self.steps
            )
        tests += [_has_value(name, wanted) for name, wanted in self.values.items()]
        return [s for s in series if all(test(s) for test in tests)] if tests else series

    def narrow(
        self, admitted: list[Series], distinct: list[Series], recorded_events: Iterable[str]
    ) -> list[Series]:
        """Select by event and by stack. `distinct` has a series of each key that was read."""
        events = self.matching_events(recorded_events)
        for name in self.values:
            require_recorded(name, distinct)
        selected = [s for s in admitted if s.key.event in events]
        if not (self.through and selected):
            return selected
        if not has_stacks(selected):
            raise OpctlError(
                "--through needs call stacks, which these samples lack", CALLGRAPH_CURE
            )
        return list(passing_through(selected, self.through))

    def foreseen(self, admitted: list[Series]) -> list[Series]:
        """Return what `narrow` will keep of one session's series, as far as they alone can tell."""
        if self.events:
            names = {series.key.event for series in admitted}
            events = {name for wanted in self.events for name in _matches(wanted, names)}
            admitted = [series for series in admitted if series.key.event in events]
        return list(passing_through(admitted, self.through)) if self.through else admitted

    def why_empty(self, series: list[Series], referenced: set[str]) -> str:
        """Say why none of these series is selected. Their stacks have the `referenced` paths."""
        sampled = {path for s in series for path in (s.image.path, s.key.app, s.key.application)}
        if self.image and any(map(self.image, referenced)) and not any(map(self.image, sampled)):
            return "that image only called others; --through selects the samples taken under it"
        if self.image and not any(map(self.image, sampled)):
            return "no sample is of that image; `opctl report --by app,image` lists the names"
        if self.app and not any(_is_app(self.app, one) for one in series):
            return "no sample is of that application; `opctl report --by app` lists the names"
        if self.any_job and all(one.key.job is None for one in series):
            return (
                "no sample was in a job's cgroup; see `opctl report --by cgroup`, and --job-pattern"
            )
        if self.steps:
            return "no sample is of that step; `opctl report --job ID --by step` lists them"
        return "none of the stored samples is in the selection"

    def matching_events(self, recorded: Iterable[str]) -> list[str]:
        """Return the selected events. `cycles` selects `cycles:u`, unless it was recorded too."""
        names = list(recorded)
        found = []
        for wanted in (event.lower() for event in self.events):
            matches = _matches(wanted, names)
            if not matches:
                raise OpctlError(
                    f"the event {wanted!r} was not recorded",
                    hint=f"choose from {', '.join(names)}, or sample with --event {wanted}",
                )
            found += matches
        return found or names


def _is_app(is_named: PathTest, series: Series) -> bool:
    return is_named(series.key.app) or is_named(series.key.application)


def _matches(event: str, names: Collection[str]) -> list[str]:
    wanted = event.lower()
    exact = [name for name in names if name.lower() == wanted]
    return exact or [name for name in names if name.lower().startswith(wanted + ":")]


def _base_names(image: Paths) -> set[str]:
    """Return the bare names. They select by base name, as the profile may be from elsewhere."""
    if isinstance(image, str):
        image = patterns.split_entries(image)
    names = [] if image is None or isinstance(image, os.PathLike) else image
    return {name for name in names if isinstance(name, str) and "/" not in name}


def _has_value(name: str, wanted: set[object]) -> Callable[[Series], bool]:
    if name == "job":  # Its ID, whatever it is called.
        return lambda series: series.key.job in wanted
    value_of = of_scope(SeriesDimension)[name].value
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
