"""The numbers by which the drain knows images, and the files that are kept of them."""

import logging
import threading
from collections.abc import Callable, Collection, Iterable

from opcore.errors import StoreError
from opcore.store import kept, owned
from opcore.store.folder import Folder
from opcore.store.samplefile import Image
from opctld.drain.files import FIXED_IMAGES

log = logging.getLogger(__name__)

Content = Callable[[], Iterable[bytes]]
_SPARE_IMAGES = 4096


class Images:
    def __init__(self, root: Folder) -> None:
        self._root = root
        self._lock = threading.Lock()
        # Held from storing a kept file until an image cites it, so no pruning comes between.
        self._store_lock = threading.Lock()
        self._by_number = {number: Image(name) for number, name in FIXED_IMAGES.items()}
        self._numbers = {image: number for number, image in self._by_number.items()}
        self._next_number = max(FIXED_IMAGES) + 1
        self._crowded_at = 2 * _SPARE_IMAGES

    def __getitem__(self, number: int) -> Image:
        return self._by_number[number]

    def __contains__(self, image: Image) -> bool:
        return image in self._numbers

    def number_of(self, image: Image) -> int:
        with self._lock:
            number = self._numbers.pop(image, None)
            if number is None:
                number, self._next_number = self._next_number, self._next_number + 1
                self._by_number[number] = image
            self._numbers[image] = number  # The most recently used come last.
            return number

    def keep(self, image: Image, symbols: Content | None, binary: Content | None = None) -> Image:
        """Store compressed content. Returns the image citing it, or as it was if that failed."""
        with self._store_lock:
            try:
                image = image._replace(
                    symbols=kept.store(self._root, symbols) if symbols else None,
                    binary=kept.store(self._root, binary) if binary else None,
                )
            except StoreError as error:
                log.warning("nothing is kept of %r: %s", image.path, error.message)
            self.number_of(image)
        return image

    def prune_kept(self) -> None:
        with self._store_lock:
            images = list(self._by_number.values())
            owned.prune_kept(self._root, {name for image in images for name in image[2:]})

    def forget_unused(self, in_use: Callable[[], Collection[int]]) -> None:
        """Bound the table. Call it between flushes; the newest stay, as counts may cite them."""
        if len(self._numbers) < self._crowded_at:
            return
        needed = {*in_use(), *FIXED_IMAGES}
        with self._lock:
            for image, number in list(self._numbers.items())[:-_SPARE_IMAGES]:
                if number not in needed:
                    del self._numbers[image], self._by_number[number]
            self._crowded_at = len(self._numbers) + _SPARE_IMAGES
