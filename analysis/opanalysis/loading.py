"""From session directories to a Profile."""

import os
from collections.abc import Sequence
from datetime import datetime

from opanalysis.coverage import Coverage
from opanalysis.profile import Profile
from opanalysis.reader import read_session
from opanalysis.selection import Selection, Words, parse_owner, words_of
from opanalysis.series import Series
from opanalysis.sources import Path, find_directories
from opanalysis.symbols.search import Search
from opanalysis.symbols.symbolizer import Symbolizer
from opanalysis.times import parse_time_ns
from opcore import patterns
from opcore.errors import UsageError
from opcore.store import layout
from opcore.units import parse_numbers

Time = str | float | datetime | None


def load(
    session_dir: Path | Sequence[Path] | None = None,
    *,
    session: Words = None,
    image: Path | Sequence[Path] | None = None,
    event: Words = None,
    since: Time = None,
    until: Time = None,
    user: Words = None,
    host: Words = None,
    job: Words = None,
    pid: Words = None,
    cpu: Words = None,
    image_path: Path | Sequence[Path] | None = None,
    debug_file: Path | Sequence[Path] | None = None,
    debug_dir: Path | Sequence[Path] | None = None,
    root: Path | None = None,
    vmlinux: Path | None = None,
) -> Profile:
    """Read stored samples. Each keyword takes what the option of the same name does."""
    values: dict[str, set[object]] = {
        "job": set(words_of(job)),
        "pid": set(parse_numbers(words_of(pid))),
        "cpu": set(parse_numbers(words_of(cpu))),
    }
    selection = Selection(
        spellings=patterns.spellings_of(image),
        base_names=_base_names(image),
        events=words_of(event),
        owners={parse_owner(word) for word in words_of(user)},
        hosts=words_of(host),
        values={name: wanted for name, wanted in values.items() if wanted},
        since_ns=None if since is None else parse_time_ns(since),
        until_ns=None if until is None else parse_time_ns(until),
    )
    span = selection.since_ns, selection.until_ns
    if span[0] is not None and span[1] is not None and span[0] >= span[1]:
        raise UsageError(f"--since {since} is not before --until {until}", hint="swap them")

    series: list[Series] = []
    warnings: list[str] = []
    coverage = Coverage()
    has_samples = False
    for directory in find_directories(session_dir):
        with layout.open_for_reading(directory) as store:
            for name in dict.fromkeys(words_of(session) or [layout.CURRENT]):
                found = read_session(store, name, *span)
                series += found.series
                warnings += found.problems
                has_samples |= found.files > 0
                coverage.add(found.journal, *span)

    events = {s.key.event: {"name": s.key.event} for s in series} | coverage.events()
    return Profile(
        selection.narrow(series, events),
        [events[name] for name in selection.matching_events(events)],
        coverage,
        Symbolizer(Search.of(image_path, debug_file, debug_dir, root, vmlinux), warnings),
        warnings,
        "none of the stored samples is in the selection" if has_samples else coverage.why_empty(),
    )


def _base_names(image: Path | Sequence[Path] | None) -> set[str]:
    """A bare name also selects by base name, since the profile may be another machine's."""
    if isinstance(image, str):
        image = patterns.split_entries(image)
    names = [] if image is None or isinstance(image, os.PathLike) else image
    return {name for name in names if isinstance(name, str) and "/" not in name}
