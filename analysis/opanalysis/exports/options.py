"""What an exporter is told, beside the profile."""

from collections.abc import Sequence
from typing import NamedTuple

from opanalysis.dataset import Dataset
from opcore.errors import OpctlError


class Options(NamedTuple):
    """The options of an export. With a `baseline`, it compares the profile with that older one.

    The names are what the user called the two. `inline` expands inlined functions.
    `source` puts annotated source in a page, found as `annotate` finds it.
    `threshold` is the least share of its binary that a function needs to be in a gmon file.
    """

    baseline: Dataset | None = None
    baseline_name: str = ""
    name: str = ""
    inline: bool = True
    source: bool = True
    source_dir: Sequence[str] = ()
    root: str | None = None
    threshold: float = 0


def first_event(profile: Dataset, options: Options) -> str:
    """Return the event for a format that holds only one, and warn of the others."""
    events = profile.sampled_events()
    if not events:
        raise OpctlError("the selection has no samples to export", hint="see `opctl report`")
    if options.baseline:
        older = options.baseline.sampled_events()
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
