"""The things that a report can group by, and what must be recorded for each."""

import functools
import pwd
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from opanalysis.series import Series
from opanalysis.times import format_utc
from opcore.errors import OpctlError, UsageError
from opcore.text import nearest

UNKNOWN_USER = "unknown"
_JOB_CURE = "none was in a job's cgroup; look at --by cgroup, and sample with a --job-pattern"


class Dimension(NamedTuple):
    """`of` is None where the value depends on the offset. `cure` says how to have it recorded."""

    of: Callable[[Series], object] | None
    cure: str | None = None


@functools.cache
def user_name(uid: int | None) -> str:
    try:
        return UNKNOWN_USER if uid is None else pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return str(uid)


def _separately(what: str) -> str:
    return f"sample with `opctl record --separate {what}` or `opctl start --separate {what}`"


DIMENSIONS = {
    "image": Dimension(lambda series: series.image.path),
    "app": Dimension(lambda series: series.key.app),
    "symbol": Dimension(None),
    "line": Dimension(None),
    "inlined": Dimension(None),
    "address": Dimension(None),
    "event": Dimension(lambda series: series.key.event),
    "time": Dimension(lambda series: format_utc(series.start_ns)),
    "user": Dimension(lambda series: user_name(series.owner)),
    "job": Dimension(lambda series: series.key.job, _JOB_CURE),
    "cgroup": Dimension(lambda series: series.key.cgroup, "mount cgroup2 before sampling"),
    "host": Dimension(lambda series: series.host),
    "rank": Dimension(lambda series: series.key.rank, _separately("rank")),
    "pid": Dimension(lambda series: series.key.pid, _separately("process")),
    "thread": Dimension(lambda series: series.key.thread, _separately("thread")),
    "cpu": Dimension(lambda series: series.key.cpu, _separately("cpu")),
}


def parse_dimensions(given: str | Iterable[str]) -> list[str]:
    words = given.split(",") if isinstance(given, str) else given
    names = list(dict.fromkeys(word.strip().lower() for word in words))
    for name in names:
        if name not in DIMENSIONS:
            raise UsageError(
                f"cannot group by {name!r}",
                hint=nearest(name, list(DIMENSIONS)) or f"choose from {', '.join(DIMENSIONS)}",
            )
    if "address" in names and "image" not in names:  # It means nothing without its image.
        names.insert(min(names.index(n) for n in names if DIMENSIONS[n].of is None), "image")
    return names


def require_recorded(name: str, series: Sequence[Series]) -> None:
    """Fail, rather than show one empty row, if no sample has this dimension."""
    value_of, cure = DIMENSIONS[name]
    # JIT code and guests always carry their pid, which says nothing about the other samples.
    telling = [s for s in series if not s.image.path.startswith(("[anon]", "[guest"))]
    if value_of and cure and telling and all(value_of(s) is None for s in telling):
        raise OpctlError(f"these samples were recorded without their {name}", hint=cure)
