"""Tallies one side of a comparison under labels that mean the same on the other side."""

import os
import re
from collections import defaultdict
from typing import NamedTuple

from opanalysis.dimensions import DIMENSIONS
from opanalysis.graph.inclusive import inclusive_counts
from opanalysis.profile import Profile, SymbolTest
from opanalysis.reports.diff.noise import Tally
from opanalysis.series import Series
from opanalysis.stacks import referenced_images
from opcore.model.images import Image

_LIBRARY_VERSION = re.compile(r"(?:-[0-9][0-9.]*)?\.so(?:\.[0-9]+)*$")
NAMELESS = re.compile(r"\+(0x[0-9a-f]+)$")


class Build(NamedTuple):
    """A build ID, with checksums of its code where needed. `stand_in` names an unknown build."""

    id: str | None
    code: frozenset[object] | None = None
    stand_in: str = ""


class Label(NamedTuple):
    """`build` is set where the values hold an address, which means nothing in another build."""

    event: str
    build: Build | None
    values: tuple[object, ...]


def rival_code(old: Profile, new: Profile, by: list[str]) -> dict[Image, object]:
    """Return the checksum of each image's code, where its build ID stands for different code."""
    if all(DIMENSIONS[name].of for name in by):  # No value can be an address.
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
    """`shown` has the values to print for each label. `totals` is by event.

    `labels_in` has the labels under which each path counts. `rivals` comes from `rival_code`.
    """

    def __init__(
        self,
        name: str,
        profile: Profile,
        by: list[str],
        passes: SymbolTest | None,
        inclusive: bool,
        rivals: dict[Image, object],
    ) -> None:
        self._name, self._by = name, by
        cited = [image for _, image in referenced_images(profile.series)]
        # Inclusive sums know an image only by its path and build ID.
        known_as = [Image(*image[:2]) for image in cited] if inclusive else cited
        self._code: dict[Image, frozenset[object]] = {}
        for image, key in zip(cited, known_as, strict=True):
            if image in rivals:
                self._code[key] = self._code.get(key, frozenset()) | {rivals[image]}
        self.builds = set(map(self._build, known_as))
        self.totals: dict[str, Tally] = defaultdict(Tally)
        self.tallies: dict[Label, Tally] = defaultdict(Tally)
        self.shown: dict[Label, tuple[object, ...]] = {}
        self.labels_in: dict[str, set[Label]] = {image.path: set() for image in cited}
        # Samples of unlike periods must not merge before their variance is known.
        by_rate: dict[int, list[Series]] = defaultdict(list)
        for series in profile.series:
            samples, events = series.histogram.samples, series.histogram.events
            self.totals[series.key.event].add(samples, events)
            by_rate[(events // (samples or 1)).bit_length()].append(series)
        for alike in by_rate.values():
            if inclusive:
                found = inclusive_counts(profile, by, alike, passes, self._label)
                for label, counts in found.items():
                    self.tallies[label].add(*counts)
            else:
                for place, counts in profile.counts(by, alike, passes).items():
                    self.tallies[self._label(*place)].add(*counts)

    def _build(self, image: Image) -> Build:
        if image.build:
            return Build(image.build, self._code.get(image))
        return Build(None, stand_in=f"{self._name}:{image.path}")

    def _label(self, image: Image, event: str, values: tuple[object, ...]) -> Label:
        build, paired = None, []
        for name, value in zip(self._by, values, strict=True):
            nameless = DIMENSIONS[name].of is None and NAMELESS.search(str(value))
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
    """Builds are made and installed in different places, and libraries change version."""
    if name not in ("image", "app", "line") or not isinstance(value, str):
        return value
    return _LIBRARY_VERSION.sub(".so", os.path.basename(value))
