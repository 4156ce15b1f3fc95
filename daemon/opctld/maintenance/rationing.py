"""Rations the last room above the file system's floor, so that no owner can use up another's.

The ration is as large as the floor. An owner must leave free as much of it as their share of the
store: one who holds 95% is refused when 95% of it is left, and one who holds 1% goes on.

Nothing is deleted to get back above the floor, or anyone could erase the history by filling the
disk. Within the ration, whole binaries are not kept and slices are not merged.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from opcore.model.images import Image
from opcore.model.keys import JitNamesByOwner
from opcore.model.series import Counts
from opcore.store import kept, layout
from opcore.store.floor import BelowFloor, Disk, Space
from opcore.store.folder import DISK_BLOCK_BYTES, Folder
from opctld.flush.writer import encode_blocks
from opctld.maintenance.expiry import Charges
from opctld.maintenance.survey import Survey

# With more spare room than this, no flush can reach the ration, and none has to be measured.
_PLENTY_BYTES = 256 << 20


class Admitted(NamedTuple):
    """What a flush may write. Of the rest, samples are either `given_up` or have a `refusal`."""

    counts: Counts
    names: JitNamesByOwner
    kept_files: set[str]
    given_up: int = 0
    refusal: BelowFloor | None = None


class Rations:
    """Admits owners' samples to the room above the floor. Only the control thread uses it.

    `is_short` tells whether room is so short that flushes are being measured.
    """

    def __init__(self, root: Folder) -> None:
        self._root = root
        self._charged: Counter[int | None] = Counter()
        self._charged_files: set[str] = set()
        self.is_short = False

    def update(self, survey: Survey) -> None:
        self._charged = Counter(Charges(survey).by_owner())
        self._charged_files = survey.kept.keys() - survey.unreferenced()

    def admit(
        self,
        counts: Counts,
        names: JitNamesByOwner,
        unstored: Mapping[str, int],
        *,
        is_last: bool = False,
    ) -> Admitted:
        """Choose the owners whose samples fit, with the `unstored` kept files that they need.

        `unstored` has the size of each. The daemon's last flush may use the whole ration, and
        gives up the rest, unless the disk is too full for the journal to record that.
        """
        disk = self._root.disk()
        plenty = Space(_PLENTY_BYTES, len(counts) + len(names) + len(unstored))
        self.is_short = not disk.spare.holds(plenty)
        if not self.is_short:
            return Admitted(counts, names, set(unstored))
        parts = _parts_of(counts, names)
        for owner, part in parts.items():
            self._charge_stored_files(owner, part.referenced - unstored.keys())
        refused: set[int | None] = set()
        files: set[str] = set()
        for owner in sorted(parts, key=lambda one: self._charged[one] + parts[one].space.bytes):
            own_files = (parts[owner].referenced & unstored.keys()) - files
            sizes = [unstored[digest] + DISK_BLOCK_BYTES for digest in own_files]
            needed = parts[owner].space.plus(Space(sum(sizes), len(sizes)))
            left_free = Space() if is_last else self._left_free_by(owner, needed.bytes, disk)
            if disk.room.holds(needed.plus(left_free)):
                disk = disk._replace(free=disk.free.minus(needed))
                self._charged[owner] += parts[owner].data_bytes + sum(sizes)
                files |= own_files
            else:
                refused.add(owner)
        self._charged_files |= files
        admitted = Admitted(
            {
                series_key: one
                for series_key, one in counts.items()
                if series_key.owner not in refused
            },
            {owner: processes for owner, processes in names.items() if owner not in refused},
            files,
        )
        if is_last and disk.free.holds(Space(DISK_BLOCK_BYTES, 1)):
            left_out = (one for series_key, one in counts.items() if series_key.owner in refused)
            return admitted._replace(given_up=sum(one.samples for one in left_out))
        refusal = BelowFloor(f"samples in {self._root.path}", disk.floor) if refused else None
        return admitted._replace(refusal=refusal)

    def _left_free_by(self, owner: int | None, new_bytes: int, disk: Disk) -> Space:
        """Return what an owner must leave free: at most what they hold, so small recordings fit."""
        own_bytes = self._charged[owner] + new_bytes
        share = own_bytes / (self._charged.total() + new_bytes)
        return Space(
            min(int(disk.floor.bytes * share), own_bytes),
            min(int(disk.floor.inodes * share), own_bytes // DISK_BLOCK_BYTES),
        )

    def _charge_stored_files(self, owner: int | None, digests: set[str]) -> None:
        """Charge a kept file in full to whoever refers to it first, until the next survey."""
        if (new := digests - self._charged_files) and self._root.has(layout.IMAGES):
            with self._root.folder(layout.IMAGES) as images:
                sizes = (images.size_of(digest + kept.SUFFIX) + DISK_BLOCK_BYTES for digest in new)
                self._charged[owner] += sum(sizes)
            self._charged_files |= new


class _Part:
    """One owner's part of a flush: its encoded size, its sample files and the kept files needed."""

    def __init__(self) -> None:
        self.data_bytes = 0
        self.images: set[Image] = set()
        self.referenced: set[str] = set()

    @property
    def space(self) -> Space:
        """The most that it can take, if each file and the owner's folder are new."""
        files = len(self.images) + 1
        return Space(self.data_bytes + files * DISK_BLOCK_BYTES, files)


def _parts_of(counts: Counts, names: JitNamesByOwner) -> dict[int | None, _Part]:
    parts: dict[int | None, _Part] = defaultdict(_Part)
    for series_key, histogram in counts.items():
        for image in (series_key.image, *(histogram.stacks.images if histogram.stacks else ())):
            parts[series_key.owner].referenced.update(filter(None, (image.symbols, image.binary)))
    for owner, files in encode_blocks(counts, names, sequence=0).items():
        parts[owner].data_bytes, parts[owner].images = sum(map(len, files.values())), set(files)
        for image in files:  # Late JIT names can go to a file that gets no counts.
            parts[owner].referenced.update(filter(None, (image.symbols, image.binary)))
    return parts
