"""Numbers everything that can be a box of the flame graph, alike for every event and side."""

import enum
import os
from typing import Any, NamedTuple

from opanalysis.aggregate import PLACEHOLDERS, TRUNCATED_FRAME, Frame
from opanalysis.exports.html.labels import distinct_labels
from opanalysis.exports.html.packing import Column
from opanalysis.render.table import image_labels
from opanalysis.reports.diff.sides import NAMELESS, without_folder
from opcore.model.images import ImageKind, kind_of


class Kind(enum.IntEnum):
    """As in assets/tree.js."""

    FUNCTION = 0
    IMAGE = 1
    APPLICATION = 2
    TRUNCATED = 3
    UNKNOWN_CALLERS = 4


class _Key(NamedTuple):
    kind: Kind
    name: str
    image: int
    build: str | None = None


class Functions:
    """The table of boxes. With `paired`, the builds of an image are one, as in `opctl diff`.

    Code without a name still belongs to its build, since its address means nothing in another.
    """

    def __init__(self, *, paired: bool) -> None:
        self._paired = paired
        self._images: dict[tuple[str, str | None], int] = {}
        self._numbers: dict[_Key, int] = {}
        self._of_frames: dict[tuple[str, str | None], int] = {}
        self._python_images: set[int] = set()

    def of_frame(self, frame: Frame) -> int:
        if frame in PLACEHOLDERS:
            kind = Kind.TRUNCATED if frame == TRUNCATED_FRAME else Kind.UNKNOWN_CALLERS
            return self._number(kind, frame.function, self._image("", None))
        key = _function_key(frame.function, self._image_of(frame), frame.build)
        return self._numbers.setdefault(key, len(self._numbers))

    def of_image(self, frame: Frame) -> int:
        return self._number(Kind.IMAGE, "", self._image_of(frame))

    def of_application(self, path: str) -> int:
        return self._number(Kind.APPLICATION, self._path(path), self._image("", None))

    def find(self, function: str, path: str, build: str | None) -> int | None:
        keys = (self._path(path), build), (self._path(path), None)
        image = next((self._images[key] for key in keys if key in self._images), -1)
        return self._numbers.get(_function_key(function, image, build))

    def find_in_any_build(self, function: str | None, path: str | None) -> int | None:
        builds = (build for known, build in self._images if known == path)
        found = (self.find(function, path, build) for build in builds if function and path)
        return next((number for number in found if number is not None), None)

    def describe(self) -> dict[str, Any]:
        """Return the table. A short name is empty where it equals the name."""
        rows = [{"image": path, "build": build} for path, build in self._images]
        by_image = image_labels(rows, short=True)
        images: list[dict[str, Any]] = [
            {
                "path": key[0],
                "label": by_image[key],
                "isKernel": kind_of(key[0]) is ImageKind.KERNEL,
                "isPython": number in self._python_images,
            }
            for key, number in self._images.items()
        ]
        labels = distinct_labels(key.name for key in self._numbers)
        names, short_names = [], []
        for kind, name, image, _ in self._numbers:
            if kind == Kind.IMAGE:
                name, short = images[image]["path"], images[image]["label"]
            else:
                short = os.path.basename(name) if kind == Kind.APPLICATION else labels[name]
            names.append(name)
            short_names.append("" if short == name else short)
        return {
            "images": images,
            "functions": {
                "names": names,
                "shortNames": short_names,
                "kinds": Column([key.kind for key in self._numbers]),
                "images": Column([key.image for key in self._numbers]),
            },
        }

    def _path(self, path: str) -> str:
        return str(without_folder("image", path)) if self._paired else path

    def _image_of(self, frame: Frame) -> int:
        if (frame.image, frame.build) not in self._of_frames:
            number = self._of_frames[frame.image, frame.build] = self._image(
                frame.image, frame.build
            )
            if frame.kind is ImageKind.SOURCE:
                self._python_images.add(number)
        return self._of_frames[frame.image, frame.build]

    def _image(self, path: str, build: str | None) -> int:
        key = self._path(path), None if self._paired else build
        return self._images.setdefault(key, len(self._images))

    def _number(self, kind: Kind, name: str, image: int) -> int:
        return self._numbers.setdefault(_Key(kind, name, image), len(self._numbers))


def _function_key(name: str, image: int, build: str | None) -> _Key:
    is_address = NAMELESS.search(name)
    return _Key(Kind.FUNCTION, name, image, build if is_address else None)
