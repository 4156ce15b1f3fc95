"""What an exporter is told, beside the profile."""

from collections.abc import Sequence
from typing import NamedTuple

from opanalysis.profile import Profile
from opanalysis.stacks import events_of
from opcore.errors import OpctlError


class Options(NamedTuple):
    """With a `baseline`, the export compares the profile with that older one.

    The names are what the user called the two. `inline` expands inlined functions.
    `source` puts annotated source in a page, found as `annotate` finds it.
    `threshold` is the least share of its binary that a function needs to be in a gmon file.
    """

    baseline: Profile | None = None
    baseline_name: str = ""
    name: str = ""
    inline: bool = True
    source: bool = True
    source_dir: Sequence[str] = ()
    root: str | None = None
    threshold: float = 0


def first_event(profile: Profile, options: Options) -> str:
    """For a format that holds one event. It warns of the others."""
    events = events_of(profile)
    if options.baseline:
        older = events_of(options.baseline)
        if not set(events) & set(older):
            raise OpctlError(
                f"{options.baseline_name} has {', '.join(older)}, "
                f"but the profile has {', '.join(events)}",
                hint="sample both with the same --event",
            )
        events = [event for event in events if event in older]
    if events[1:]:
        profile.warnings.append(
            f"this format holds one event, so it has {events[0]} alone; --event chooses another"
        )
    return events[0]
