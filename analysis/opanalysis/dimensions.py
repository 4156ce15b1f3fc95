"""The table of what reports can group by. Reports, filters and exports all read it."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from opanalysis.frames import Detail, Frame, unknown_line
from opanalysis.series import Series
from opanalysis.times import format_utc
from opcore.errors import NotRecorded, UsageError
from opcore.text import nearest

UNKNOWN_USER = "unknown"


class SeriesDimension(NamedTuple):
    """A dimension with one value for all the samples of a series. None means not recorded.

    `fields` are the fields of the Series and of its Key that `value` reads, so that the others can
    be summed away while loading. Without them, all are retained. `cure` says how to have the
    dimension recorded, and `named_by` is a dimension that reports show beside this one.
    """

    value: Callable[[Series], object]
    fields: tuple[str, ...] | None = None
    value_type: type = str
    cure: str | None = None
    named_by: str | None = None


class FrameDimension(NamedTuple):
    """A dimension with a value for each frame. `detail` says which fields `value` reads.

    With INLINED or LINE, it gets the innermost inlined frame, and otherwise the called function.
    """

    value: Callable[[Frame], object]
    detail: Detail = Detail.FUNCTION
    value_type: type = str


class StackDimension(NamedTuple):
    """A dimension with one value for a whole stack, which it gets with the innermost frame first.

    A sample of a profile without stacks has a stack of one frame.
    """

    value: Callable[[Sequence[Frame]], object]
    detail: Detail = Detail.FUNCTION
    value_type: type = str


Dimension = SeriesDimension | FrameDimension | StackDimension
_Scope = TypeVar("_Scope", SeriesDimension, FrameDimension, StackDimension)


@functools.cache
def user_name(uid: int | None) -> str:
    if uid is None:
        return UNKNOWN_USER
    from opcore.accounts import find_account  # Most reports name no user.

    account = find_account(uid, is_patient=False)
    return account.name if account else str(uid)


def _column(
    field: str, value_type: type = str, cure: str | None = None, *also: str
) -> SeriesDimension:
    """Return the dimension of a field of Key, which is a column of the store."""
    return SeriesDimension(operator.attrgetter(f"key.{field}"), (field, *also), value_type, cure)


def _separately(what: str) -> str:
    return f"sample with `opctl record --separate {what}` or `opctl start --separate {what}`"


def _line_of(frame: Frame) -> str:
    return f"{frame.file}:{frame.line}" if frame.file else unknown_line(frame.function)


def _step_of(series: Series) -> str | None:
    return series.step and f"{series.job}.{series.step}"


def _category_of(stack: Sequence[Frame]) -> str:
    from opanalysis.categories import category_of  # Other reports need not load the rules.

    return category_of(stack)


_JOB_CURE = "none was in a job's cgroup; look at --by cgroup, and sample with a --job-pattern"

# The order is that of the Parquet export's columns.
DIMENSIONS: dict[str, Dimension] = {
    "time": SeriesDimension(lambda series: format_utc(series.start_ns), ("start_ns",)),
    "host": SeriesDimension(lambda series: series.host, ("host",)),
    "user": SeriesDimension(lambda series: user_name(series.owner), ("owner",)),
    "job": SeriesDimension(lambda series: series.job, ("job",), str, _JOB_CURE),
    "cgroup": _column("cgroup", str, "mount cgroup2 before sampling"),
    "rank": _column("rank", int, _separately("rank")),
    "pid": _column("pid", int, _separately("process"), "process_start_ns"),
    "thread": _column("thread", int, _separately("thread"), "thread_name")._replace(
        named_by="thread_name"
    ),
    "cpu": _column("cpu", int, _separately("cpu")),
    "app": SeriesDimension(lambda series: series.key.application, ("app", "script")),
    "image": FrameDimension(lambda frame: frame.image, Detail.IMAGE),
    "event": _column("event"),
    "symbol": FrameDimension(lambda frame: frame.function),
    "inlined": FrameDimension(lambda frame: frame.function, Detail.FUNCTION | Detail.INLINED),
    "line": FrameDimension(_line_of, Detail.FUNCTION | Detail.LINE),
    "address": FrameDimension(lambda frame: f"{frame.address:#x}", Detail.ADDRESS),
    "thread_name": _column("thread_name", str, _separately("thread")),
    "category": StackDimension(_category_of, Detail.FUNCTION | Detail.NEXT_FUNCTION),
    "step": SeriesDimension(_step_of, ("job", "cgroup"), str, "only Slurm's jobs have steps"),
}


def of_scope(scope: type[_Scope], names: Iterable[str] = DIMENSIONS) -> dict[str, _Scope]:
    """Return those of the named dimensions that are of one of the three classes."""
    return {name: found for name in names if isinstance(found := DIMENSIONS[name], scope)}


def detail_of(names: Iterable[str]) -> Detail:
    """Return what must be looked up of each frame for these dimensions."""
    detail = Detail.IMAGE
    for dimension in map(DIMENSIONS.__getitem__, names):
        if not isinstance(dimension, SeriesDimension):
            detail |= dimension.detail
    return detail


def parse_dimensions(given: str | Iterable[str]) -> list[str]:
    words = given.split(",") if isinstance(given, str) else given
    names = list(dict.fromkeys(word.strip().lower() for word in words))
    for name in names:
        if name not in DIMENSIONS:
            choices = sorted(DIMENSIONS)
            raise UsageError(
                f"cannot group by {name!r}",
                hint=nearest(name, choices) or f"choose from {', '.join(choices)}",
            )
    if "address" in names and "image" not in names:  # It means nothing without its image.
        names.insert(next(at for at, name in enumerate(names) if detail_of([name])), "image")
    return names


def require_recorded(name: str, series: Sequence[Series]) -> None:
    """Fail, rather than show one empty row, if no sample has this dimension."""
    dimension = DIMENSIONS[name]
    if not (isinstance(dimension, SeriesDimension) and dimension.cure):
        return
    # JIT code and guests always carry their pid, which says nothing about the other samples.
    ordinary = [one for one in series if not one.image.kind.is_per_process]
    if ordinary and all(dimension.value(one) is None for one in ordinary):
        raise NotRecorded(f"these samples were recorded without their {name}", hint=dimension.cure)
