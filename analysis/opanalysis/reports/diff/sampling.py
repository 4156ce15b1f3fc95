"""Narrows two profiles to the kinds of sample that both were recorded with."""

from collections.abc import Iterable

from opanalysis.dataset import Dataset
from opanalysis.reports.diff.sides import without_folder
from opanalysis.series import Series
from opanalysis.stacks import has_stacks, without_stacks
from opcore.model.events import is_clock
from opcore.model.images import ImageKind

_MODES = {":u": "user mode", ":k": "the kernel"}
# The values of --dependents, from the one that keeps least.
_DEPENDENTS = ("none", "lib", "kernel")


def quantity_of(event: str) -> str:
    """Return what an event measures, in whichever mode. Both clocks measure CPU time."""
    return "cpu-clock" if is_clock(event) else event.removesuffix(_mode_of(event))


def with_common_events(old: Dataset, new: Dataset) -> tuple[Dataset, Dataset]:
    """Pair events that measure the same, such as root's `cycles` and a user's `cycles:u`.

    The pair gets the narrower event's name, and the other side loses the samples of other modes.
    """
    sides, events = [old, new], [old.sampled_events(), new.sampled_events()]
    lone = [[name for name in events[n] if name not in events[1 - n]] for n in (0, 1)]
    for before in lone[0]:
        for after in lone[1]:
            modes = {_mode_of(before), _mode_of(after)} - {""}
            if quantity_of(before) == quantity_of(after) and len(modes) < 2:
                wider, event, name = (0, before, after)
                if _mode_of(before) and not _mode_of(after):
                    wider, event, name = (1, after, before)
                sides[wider] = _renamed(sides[wider], event, name)
                part = f", in {_MODES[modes.pop()]} alone" if modes else ""
                new.warnings.append(f"{event} is compared with {name}{part}")
                lone[1].remove(after)
                break
    return sides[0], sides[1]


def with_common_dependents(old: Dataset, new: Dataset) -> tuple[Dataset, Dataset]:
    """Leave out the kernel or the libraries, where the other side's --dependents did."""
    poorer, richer = sorted((old, new), key=_dependents_of)
    level = _dependents_of(poorer)
    if level == _dependents_of(richer):
        return old, new
    held = {without_folder("image", one.image.path) for one in poorer.series}

    def is_common(one: Series) -> bool:
        path = one.image.path
        is_own = path == one.key.app or one.image.kind is ImageKind.JIT
        is_own = is_own or without_folder("image", path) in held
        return is_own or (_DEPENDENTS[level] == "lib" and not _is_kernel(one))

    common = list(filter(is_common, richer.series))
    if len(common) == len(richer.series):
        return old, new
    new.warnings.append(
        f"the {'old' if poorer is old else 'new'} side was sampled with "
        f"--dependents {_DEPENDENTS[level]}, "
        "so the other is compared without what that leaves out"
    )
    return (old, _with(new, common)) if poorer is old else (_with(old, common), new)


def with_common_stacks(old: Dataset, new: Dataset) -> tuple[Dataset, Dataset]:
    """Take the stacks off an event for which only one side has any."""
    stacked = [
        {name for name in side.sampled_events() if has_stacks(_of_event(side, name))}
        for side in (old, new)
    ]
    lone = (stacked[0] ^ stacked[1]).intersection(old.sampled_events(), new.sampled_events())
    if not lone:
        return old, new
    new.warnings += [
        f"only the {'old' if name in stacked[0] else 'new'} side has call stacks for {name}, "
        "so they are compared without"
        for name in sorted(lone)
    ]
    before, after = (
        _with(side, [without_stacks(one) if one.key.event in lone else one for one in side.series])
        for side in (old, new)
    )
    return before, after


def _mode_of(event: str) -> str:
    return event[-2:] if event[-2:] in _MODES else ""


def _is_kernel(series: Series) -> bool:
    return series.image.kind.is_privileged


def _of_event(profile: Dataset, event: str) -> Iterable[Series]:
    return (one for one in profile.series if one.key.event == event)


def _renamed(profile: Dataset, event: str, name: str) -> Dataset:
    mode = _mode_of(name) if _mode_of(name) != _mode_of(event) else ""
    series = [
        one._replace(key=one.key._replace(event=name)) if one.key.event == event else one
        for one in profile.series
        if one.key.event != event or not mode or _is_kernel(one) == (mode == ":k")
    ]
    return _with(profile, series, {event: name})


def _dependents_of(profile: Dataset) -> int:
    """Return the widest level of --dependents, which applies only beside a filter by image."""
    given = [
        span.on.dependents if span.on.filter.get("image") else None
        for span in profile.coverage.spans
    ]
    levels = [_DEPENDENTS.index(word if word in _DEPENDENTS else "kernel") for word in given]
    return max(levels, default=_DEPENDENTS.index("kernel"))


def _with(profile: Dataset, series: list[Series], names: dict[str, str] | None = None) -> Dataset:
    """Return the profile with other series, and with new `names` for some of its events."""
    events = {
        name: event | {"name": name}
        for event in profile.event_totals()
        for name in [(names or {}).get(event["name"], event["name"])]
    }
    other = profile.with_series(series, list(events.values()))
    if not series:
        other.why_empty = "all are of a kind that the other side was recorded without"
    return other
