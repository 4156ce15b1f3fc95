"""Sums one side of a comparison under labels that mean the same on the other side."""

import os
import re
from collections import defaultdict
from typing import NamedTuple

from opanalysis.aggregate import Aggregation, SymbolFilter
from opanalysis.dataset import Dataset
from opanalysis.dimensions import detail_of
from opanalysis.frames import function_without_line
from opanalysis.reports.diff.noise import Cost
from opanalysis.series import Series
from opanalysis.stacks import referenced_images
from opanalysis.warning_list import Warnings, uncollapsed
from opcore.model.images import Image

_LIBRARY_VERSION = re.compile(r"(?:-[0-9][0-9.]*)?\.so(?:\.[0-9]+)*$")
NAMELESS = re.compile(r"\+(0x[0-9a-f]+)$")


class Build(NamedTuple):
    """A build ID, with checksums of its code where needed. `stand_in` names an unknown build."""

    id: str | None
    code: object = None
    stand_in: str = ""


class Label(NamedTuple):
    """What pairs two rows. `build` is set where a value is an address, which is of one build."""

    event: str
    build: Build | None
    values: tuple[object, ...]


def rival_code(old: Dataset, new: Dataset, by: list[str]) -> dict[Image, object]:
    """Return the checksum of each image's code, where its build ID stands for different code."""
    if not detail_of(by):  # No value can be an address.
        return {}
    by_id: dict[str | None, dict[Image, str]] = defaultdict(dict)
    for store, image in referenced_images([*old.series, *new.series]):
        by_id[image.build][image] = store
    rivals: dict[Image, object] = {}
    for build, stores in by_id.items():
        if build and len({image.symbols for image in stores}) > 1:
            found = {i: new.symbolizer.namer_for(s, i).code_checksum for i, s in stores.items()}
            distinct = set(filter(None, found.values()))
            # A checksum of sections says nothing about one of whole segments.
            if len(distinct) > len({has_sections for has_sections, _ in distinct}):
                rivals |= found
    return rivals


class Side:
    """The costs of one profile by label. `shown` has the values to print for each label.

    `totals` is by event, and `labels_in` has the labels under which each path counts. `rivals`
    comes from `rival_code`.
    """

    def __init__(
        self,
        name: str,
        profile: Dataset,
        by: list[str],
        passes: SymbolFilter | None,
        inclusive: bool,
        rivals: dict[Image, object],
        is_quiet: bool,
    ) -> None:
        self._name, self._by = name, by
        self._of_offsets = {name for name in by if detail_of([name])}
        self._rivals = rivals
        images = [image for _, image in referenced_images(profile.series)]
        self.builds = set(map(self._build, images))
        self.totals: dict[str, Cost] = defaultdict(Cost)
        self.costs: dict[Label, Cost] = defaultdict(Cost)
        self.shown: dict[Label, tuple[object, ...]] = {}
        self.labels_in: dict[str, set[Label]] = {image.path: set() for image in images}
        # Samples of unlike periods must not merge before their variance is known.
        by_rate: dict[int, list[Series]] = defaultdict(list)
        for series in profile.series:
            samples, events = series.histogram.samples, series.histogram.events
            self.totals[series.key.event].add(samples, events)
            by_rate[(events // (samples or 1)).bit_length()].append(series)
        aggregation = Aggregation(profile, by, passes, inclusive=inclusive, is_quiet=is_quiet)
        for alike in by_rate.values():
            if inclusive:
                for label, counts in aggregation.inclusive(self._label, alike).items():
                    self.costs[label].add(*counts)
            else:
                for place, counts in aggregation.own(alike).items():
                    self.costs[self._label(*place)].add(*counts)

    def _build(self, image: Image) -> Build:
        if image.build:
            return Build(image.build, self._rivals.get(image))
        return Build(None, stand_in=f"{self._name}:{image.path}")

    def _label(self, image: Image, event: str, values: tuple[object, ...]) -> Label:
        build, paired = None, []
        for name, value in zip(self._by, values, strict=True):
            text = function_without_line(value) or str(value)
            nameless = name in self._of_offsets and NAMELESS.search(text)
            if nameless or name == "address":
                build = self._build(image)
            if name == "image" and "address" in self._by:
                continue  # A build is the same under any name.
            paired.append(nameless[1] if nameless else without_folder(name, value))
        label = Label(event, build, tuple(paired))
        self.shown.setdefault(label, tuple(map(without_folder, self._by, values)))
        self.labels_in[image.path].add(label)
        return label


def without_folder(name: str, value: object) -> object:
    """Strip a path of its folder and library version, which differ from build to build."""
    if name not in ("image", "app", "line") or not isinstance(value, str):
        return value
    if function_without_line(value):  # A slash there is part of a name, as in `operator/`.
        return value
    return _LIBRARY_VERSION.sub(".so", os.path.basename(value))


def with_sides(warnings: list[str], old: Dataset, new: Dataset) -> Warnings:
    """Name the side in each warning about a build that only one side has."""
    held = {
        side: {image for _, image in referenced_images(profile.series)}
        for side, profile in (("old", old), ("new", new))
    }
    found = Warnings()
    for warning in uncollapsed(warnings):
        images = old.symbolizer.subjects_of(warning) | new.symbolizer.subjects_of(warning)
        sides = [side for side in held if not images.isdisjoint(held[side])]
        if len(sides) == 1:
            path = next(iter(images)).path
            warning = f"{path} on the {sides[0]} side{warning.removeprefix(path)}"
        found.append(warning)
    return found
