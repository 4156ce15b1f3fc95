"""Tallies one side of a comparison under labels that mean the same on the other side."""

import os
import re
from collections import defaultdict
from typing import NamedTuple

from opanalysis.comparing.noise import Tally
from opanalysis.dimensions import DIMENSIONS
from opanalysis.graph.inclusive import inclusive_counts
from opanalysis.graph.recorded import cited_images
from opanalysis.profile import Profile, SymbolTest
from opanalysis.series import Series
from opcore.store.samplefile import Image

_LIBRARY_VERSION = re.compile(r"(?:-[0-9][0-9.]*)?\.so(?:\.[0-9]+)*$")
NAMELESS = re.compile(r"\+(0x[0-9a-f]+)$")


class Label(NamedTuple):
    """`build` is set where the values hold an address, which means nothing in another build."""

    event: str
    build: str | None
    values: tuple[object, ...]


class Side:
    """`shown` has the values to print for each label. `totals` is by event."""

    def __init__(
        self, name: str, profile: Profile, by: list[str], passes: SymbolTest | None, inclusive: bool
    ) -> None:
        self._name, self._by = name, by
        self.builds = {self._build(image) for _, image in cited_images(profile.series)}
        self.totals: dict[str, Tally] = defaultdict(Tally)
        self.tallies: dict[Label, Tally] = defaultdict(Tally)
        self.shown: dict[Label, tuple[object, ...]] = {}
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

    def _build(self, image: Image) -> str:
        return image.build or f"unknown:{self._name}:{image.path}"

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
        return label


def without_folder(name: str, value: object) -> object:
    """Builds are made and installed in different places, and libraries change version."""
    if name not in ("image", "app", "line") or not isinstance(value, str):
        return value
    return _LIBRARY_VERSION.sub(".so", os.path.basename(value))
