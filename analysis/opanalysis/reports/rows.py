"""What the rows of all reports have in common."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from opanalysis.aggregate import Aggregation, Frame
from opanalysis.dataset import Dataset
from opanalysis.dimensions import SeriesDimension, of_scope
from opanalysis.stacks import referenced_images
from opanalysis.warning_list import without_images
from opcore.model.images import Image

Row = dict[str, Any]
# A report as `--json` prints it.
Report = dict[str, Any]


class Total(NamedTuple):
    """All the selected samples of one event, of which every percentage is a share."""

    event: str
    events: int

    def cost(self, counts: Sequence[int] | None, prefix: str = "") -> Row:
        """Return the keys for samples and events. None stands for a cost that cannot be known."""
        samples = events = percent = None
        if counts:
            samples, events = counts
            # By events and not by samples, so that shares stay right across a change of rate.
            percent = 100 * events / (self.events or 1)
        return {f"{prefix}samples": samples, f"{prefix}events": events, f"{prefix}percent": percent}


class Hidden:
    """Adds up what each option leaves out, as the key `hidden` of a report has it."""

    def __init__(self) -> None:
        self._parts: dict[str, dict[str, Row]] = {}

    def add(self, option: str, total: Total, samples: int, events: int, rows: int = 0) -> None:
        empty = {"event": total.event, "samples": 0, "percent": 0} | ({"rows": 0} if rows else {})
        part = self._parts.setdefault(option, {}).setdefault(total.event, empty)
        part["samples"] += samples
        part["percent"] += 100 * events / (total.events or 1)
        if rows:
            part["rows"] += rows

    def by_option(self) -> dict[str, list[Row]]:
        return {option: list(parts.values()) for option, parts in self._parts.items()}


def identity(frame: Frame) -> Row:
    return {"symbol": frame.function, "image": frame.image, "build": frame.build}


def build_of(image: Image, names: list[str]) -> str | None:
    """Return the build that tells rows apart. The kernel stays one image across upgrades."""
    return image.build if "image" in names and image.kind.is_file else None


def name_columns(names: list[str]) -> dict[str, str]:
    """Return the dimensions that are shown beside those in `names`, such as a thread's name."""
    shown = ((name, one.named_by) for name, one in of_scope(SeriesDimension, names).items())
    return {name: other for name, other in shown if other and other not in names}


class RowNames:
    """Gives rows their `name_columns`. Of several values, it takes that with most samples.

    A column that no sample has is left out.
    """

    def __init__(self, profile: Dataset, names: list[str]) -> None:
        self._shared = list(of_scope(SeriesDimension, names))
        self._found: dict[str, dict[tuple[object, ...], object]] = {}
        for column in name_columns(names).values():
            sums = Aggregation(profile, [*self._shared, column]).own()
            samples: dict[tuple[object, ...], int] = {}
            for (_, _, values), both in sums.items():
                if values[-1] is not None:
                    samples[values] = samples.get(values, 0) + both[0]
            ranked = sorted(samples, key=lambda values: (samples[values], str(values[-1])))
            if ranked:
                self._found[column] = {values[:-1]: values[-1] for values in ranked}

    def __bool__(self) -> bool:
        return bool(self._found)

    def of(self, row: Row) -> Row:
        key = tuple([row[name] for name in self._shared])
        return {column: found.get(key) for column, found in self._found.items()}


def warnings_about(profile: Dataset, shown: Iterable[str]) -> list[str]:
    """Return the warnings, without those about images that have no row.

    If no row is left, all stay, since an image's lack of names may be the reason.
    """
    paths = set(shown) if profile.warnings else set()
    if not paths:
        return list(profile.warnings)
    hidden = {image.path for _, image in referenced_images(profile.series)} - paths
    return list(without_images(profile.warnings, hidden))
