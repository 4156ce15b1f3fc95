"""The numbers by which the drain knows images, and the files that are kept of them."""

import contextlib
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from opcollect.drain.files import FIXED_IMAGES
from opcore.digest import sha256_hex
from opcore.errors import StoreError
from opcore.model.images import Image
from opcore.store import kept, layout, owned, stalls
from opcore.store.floor import BelowFloor, Space
from opcore.store.folder import DISK_BLOCK_BYTES, Folder
from opctld.resolve.fairness import Quota
from opctld.resolve.worker_pool import WorkerPool

log = logging.getLogger(__name__)

Content = Callable[[], Iterable[bytes]]
_SPARE_IMAGES = 1024
_MAX_UNSTORED_BYTES = 32 * 1024**2


class Images:
    def __init__(self, root: Folder) -> None:
        self._root = root
        self._lock = threading.RLock()
        # Held from storing a kept file until an image refers to it, so no pruning intervenes.
        self._store_lock = threading.Lock()
        # The most recently used come last.
        self._by_number = {number: Image(name) for number, name in FIXED_IMAGES.items()}
        self._numbers = {image: number for number, image in self._by_number.items()}
        self._next_number = max(FIXED_IMAGES) + 1
        self._crowded_at = 2 * _SPARE_IMAGES
        # Kept files that are only in memory, each with the owner who is charged for that.
        self._unstored: dict[str, tuple[int, list[bytes]]] = {}
        self._memory = Quota(_MAX_UNSTORED_BYTES)
        # While pruning, the kept files that have come into use and so must stay.
        self._spared: set[str | None] | None = None
        self.written_bytes = 0
        self._writing = WorkerPool("keep", timeout_seconds=2)

    def __getitem__(self, number: int) -> Image:
        with self._lock:
            return self._by_number[number]

    def __contains__(self, image: Image) -> bool:
        with self._lock:
            self._spare(image)
            return image in self._numbers

    def number_of(self, image: Image) -> int:
        with self._lock:
            self._spare(image)
            number = self._numbers.setdefault(image, self._next_number)
            self._next_number = max(self._next_number, number + 1)
            self._by_number.pop(number, None)
            self._by_number[number] = image
            return number

    def keep(
        self,
        image: Image,
        symbols: Content | None,
        binary: Content | None = None,
        *,
        owner: int = 0,
    ) -> Image:
        """Store compressed content, and return the image that refers to what could be kept.

        What fits in memory is left there for another thread to write. Otherwise a store that hangs
        would stop the identifying of programs, and those deleted meanwhile would lose their names.
        """
        if binary and self._lacks_room_for(_size_of(symbols, binary)):
            log.warning("only the symbols of %r are kept: the disk is near its floor", image.path)
            binary = None  # Or its owner's samples would wait for room that it may never get.
        if referenced := self._hold(image, symbols, binary, owner):
            self._writing.submit("kept", self._try_to_store)
            self._writing.wait()
            return referenced
        problem = stalls.describe()
        if not problem:
            try:
                with self._store_lock:
                    self._require_spare_room(_size_of(symbols, binary))
                    referenced = image._replace(
                        symbols=kept.store(self._root, symbols) if symbols else None,
                        binary=kept.store(self._root, binary) if binary else None,
                    )
                    self.number_of(referenced)
                return referenced
            except StoreError as error:
                problem = error.message
        log.warning("not all is kept of %r: %s", image.path, problem)
        return self._hold(image, symbols, None, owner) or image

    def held_back(self) -> dict[str, int]:
        """Return the size of each kept file that is only in memory."""
        with self._lock:
            return {digest: sum(map(len, pieces)) for digest, (_, pieces) in self._unstored.items()}

    def store_held_back(self, digests: Iterable[str]) -> None:
        """Write these, before any sample file refers to them. Raises StoreError."""
        with self._store_lock:
            for digest in digests:
                if held := self._unstored.get(digest):
                    kept.store(self._root, held[1].copy)
                    with self._lock:
                        self._drop_unstored(digest)

    def stop_referencing(self, digests: Collection[str]) -> None:
        """Let these kept files go, though their programs run. The kernel's belong to everyone."""
        with self._lock:
            for number, image in self._by_number.items():
                if image.kind.is_file and any(name in digests for name in image[2:]):
                    self._drop_kept_files(number)

    def prune_kept(self, in_use: Callable[[], Collection[int]]) -> None:
        """Remove the kept files that no session refers to, and no running process needs."""
        with self._store_lock:
            with self._lock:
                needed = in_use()
                for number, image in self._by_number.items():
                    if number not in needed and (image.symbols or image.binary):
                        self._drop_kept_files(number)
                referenced = {name for image in self._by_number.values() for name in image[2:]}
                for digest in self._unstored.keys() - referenced:
                    self._drop_unstored(digest)
            owned.prune_kept(self._root, referenced)

    @contextlib.contextmanager
    def pruning(self, needed: Callable[[], Iterable[Image]]) -> Iterator[Callable[[str], bool]]:
        """Yield a function that removes a kept file, unless it is needed or comes into use.

        Unlike `prune_kept` it lets sampling go on meanwhile, and costs no pending count its names.
        """
        referrers: dict[str | None, list[int]] = defaultdict(list)
        spared: set[str | None] = set()

        def prune(digest: str) -> bool:
            with self._store_lock:
                with self._lock:
                    if digest in spared:
                        return False
                    for number in referrers[digest]:
                        if number in self._by_number:
                            self._drop_kept_files(number)
                with self._root.folder(layout.IMAGES) as images:
                    images.remove(digest + kept.SUFFIX)
            return True

        with self._lock:
            self._spared = spared
            for number, image in self._by_number.items():
                referrers[image.symbols].append(number)
                referrers[image.binary].append(number)
        try:
            spared.update([name for image in needed() for name in (image.symbols, image.binary)])
            yield prune
        finally:
            self._spared = None

    def known(self, numbers: Iterable[int]) -> list[Image]:
        with self._lock:
            return [self._by_number[number] for number in numbers if number in self._by_number]

    def remove_temporary_files(self) -> None:
        if self._root.has(layout.IMAGES):
            with self._store_lock, self._root.folder(layout.IMAGES) as images:
                images.remove_temporary_files()

    def _drop_kept_files(self, number: int) -> None:
        """Make an image refer to no kept file. Its file is inspected anew when it next runs."""
        image = self._by_number[number]
        self._by_number[number] = Image(image.path, image.build)
        if self._numbers.get(image) == number:
            del self._numbers[image]

    def _spare(self, image: Image) -> None:
        if (spared := self._spared) is not None:
            spared.update((image.symbols, image.binary))

    @property
    def is_crowded(self) -> bool:
        return len(self._by_number) >= self._crowded_at

    def forget_unused(self, in_use: Collection[int]) -> None:
        """Bound the table, between flushes. The newest stay, since counts may refer to them."""
        needed = {*in_use, *FIXED_IMAGES}
        with self._lock:
            for number, image in list(self._by_number.items())[:-_SPARE_IMAGES]:
                if number not in needed:
                    del self._by_number[number]
                    if self._numbers.get(image) == number:
                        del self._numbers[image]
            self._crowded_at = len(self._by_number) + _SPARE_IMAGES

    def _hold(
        self, image: Image, symbols: Content | None, binary: Content | None, owner: int
    ) -> Image | None:
        """Hold the content in memory and return its image, or None if the owner has no room."""
        size = _size_of(symbols, binary)
        self.written_bytes += size + DISK_BLOCK_BYTES if size else 0
        if not self._memory.take(owner, size):
            return None
        held = [list(content()) if content else [] for content in (symbols, binary)]
        names = [sha256_hex(pieces) if pieces else None for pieces in held]
        referenced = image._replace(symbols=names[0], binary=names[1])
        with self._lock:
            for name, pieces in zip(names, held, strict=True):
                if name in self._unstored:
                    self._memory.release(owner, sum(map(len, pieces)))
                elif name:
                    self._unstored[name] = owner, pieces
            self.number_of(referenced)
        return referenced

    def _drop_unstored(self, digest: str) -> None:
        owner, pieces = self._unstored.pop(digest)
        self._memory.release(owner, sum(map(len, pieces)))

    def _try_to_store(self) -> None:
        with contextlib.suppress(StoreError):  # The next flush tries again, and says why it fails.
            for digest, size in self.held_back().items():
                with contextlib.suppress(BelowFloor):
                    if not self._is_stored(digest):
                        self._require_spare_room(size)
                    self.store_held_back([digest])

    def _is_stored(self, digest: str) -> bool:
        with self._root.folder(layout.IMAGES, create=True) as images:
            return images.has(digest + kept.SUFFIX)

    def _lacks_room_for(self, size: int) -> bool:
        """Whether the disk has less to spare. Another thread asks, since the store may hang."""
        answers: list[bool] = []

        def ask() -> None:
            with contextlib.suppress(StoreError):
                answers.append(self._root.disk().spare.bytes < size)

        self._writing.submit("kept", ask)
        self._writing.wait()
        return any(answers)

    def _require_spare_room(self, size: int) -> None:
        """Raise BelowFloor unless the disk has this much to spare.

        Nearer to the floor, a file is written only with the samples of an owner who has room.
        """
        disk = self._root.disk()
        if not disk.spare.holds(Space(size + 2 * DISK_BLOCK_BYTES, 2)):
            raise BelowFloor(f"kept files in {self._root.path}", disk.floor)


def _size_of(*contents: Content | None) -> int:
    return sum(len(piece) for content in contents if content for piece in content())
