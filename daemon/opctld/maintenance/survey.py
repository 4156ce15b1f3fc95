"""Who takes how much of the store, and for which times."""

import contextlib
import os
import stat
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from opcore.errors import StoreError
from opcore.store import kept, layout, summary
from opcore.store.entries import Tombstone
from opcore.store.folder import Folder, store_errors
from opcore.store.journal import Tombstones
from opcore.store.samplefile import COUNTS_BLOCK
from opcore.store.summary import References
from opctld.maintenance.rewriting import Steps, paced


@dataclass
class OwnerUsage:
    """One owner's part of the history. `freed` has the bytes that go with each end of slices."""

    freed: Counter[int] = field(default_factory=Counter)
    referenced: References = field(default_factory=dict)


@dataclass
class Survey:
    """The store's size, by the disk blocks taken, so that many small files count in full.

    `saved` names the kept files that are needed for good. An `unreadable` file may refer to any.
    `overdue` bytes have expired, but their files could not be rewritten yet.
    """

    total: int = 0
    overdue: int = 0
    largest: int = 0  # of the sample files that can expire
    oldest_ns: int | None = None
    owners: dict[int | None, OwnerUsage] = field(default_factory=lambda: defaultdict(OwnerUsage))
    kept: dict[str, int] = field(default_factory=dict)
    saved: set[str] = field(default_factory=set)
    unreadable: list[str] = field(default_factory=list)

    def unreferenced(self) -> list[str]:
        referenced = self.saved.union(*(usage.referenced for usage in self.owners.values()))
        return [digest for digest in self.kept if digest not in referenced]


def take_survey(root: Folder, history: Mapping[str, Tombstones]) -> Steps[Survey]:
    """Measure the store. `history` has the tombstones of each session that can expire.

    The parts of a session never do.
    """
    survey = Survey()
    # Another host's daemon has its own bounds, and its own kept files.
    survey.total = yield from _size_of_tree(root, without=layout.HOSTS)
    for name in layout.session_names(root):
        try:
            with layout.open_session(root, name) as session:
                yield from _add_session(survey, session, history.get(name))
                for part_name, part in layout.session_parts(session):
                    if part_name:
                        yield from _add_session(survey, part, None)
        except StoreError as error:
            survey.unreadable.append(error.message)
    if root.has(layout.IMAGES):
        with root.folder(layout.IMAGES) as images:
            for name in images.names():
                if name.endswith(kept.SUFFIX):
                    survey.kept[name.removesuffix(kept.SUFFIX)] = _size_of(images, name)[0]
                yield
    return survey


def _add_session(survey: Survey, session: Folder, tombstones: Tombstones | None) -> Steps[None]:
    """Add a session's sample files. `tombstones` is None for one that cannot expire."""
    for owner, folder, file in layout.sample_files(session):
        try:
            referenced: References = {}
            with layout.reading(folder, file) as reader:
                yield from summary.gather_references(reader, referenced)
            if tombstones is not None:
                usage = survey.owners[owner]
                yield from _add_file(survey, usage, folder, file, tombstones.get(owner, []))
                for digest, until_ns in referenced.items():
                    usage.referenced[digest] = max(usage.referenced.get(digest, until_ns), until_ns)
            else:
                survey.saved.update(referenced)
        except StoreError as error:
            survey.unreadable.append(error.message)
        yield


def _add_file(
    survey: Survey, usage: OwnerUsage, folder: Folder, name: str, tombstones: list[Tombstone]
) -> Steps[None]:
    freed: Counter[int] = Counter()
    overdue = 0
    with layout.reading(folder, name) as reader:
        for header in paced(reader):
            if header is None:
                yield
            elif header.kind == COUNTS_BLOCK and any(
                tombstone.removes(header.end_ns, header.sequence) for tombstone in tombstones
            ):
                overdue += header.end - header.position
            elif header.kind == COUNTS_BLOCK:
                freed[header.end_ns] += header.end - header.position
                if survey.oldest_ns is None or header.start_ns < survey.oldest_ns:
                    survey.oldest_ns = header.start_ns
    survey.largest = max(survey.largest, reader.size)
    # The rest of a sound file goes with its last slice.
    rest = 0 if reader.damage else max(_size_of(folder, name)[0] - freed.total() - overdue, 0)
    if freed:
        freed[max(freed)] += rest
    usage.freed.update(freed)
    survey.overdue += overdue if freed else overdue + rest


def _size_of_tree(folder: Folder, without: str | None = None) -> Steps[int]:
    total = 0
    for name in (name for name in folder.names() if name != without):
        size, is_folder = _size_of(folder, name)
        total += size
        if is_folder:
            # Such as lost+found, in a store that has a file system to itself.
            with contextlib.suppress(StoreError), folder.folder(name) as child:
                total += yield from _size_of_tree(child)
        yield
    return total


def _size_of(folder: Folder, name: str) -> tuple[int, bool]:
    """Return the bytes that a file takes, and whether it is a folder."""
    with store_errors("measure", f"{folder.path}/{name}"):
        try:
            status = os.lstat(name, dir_fd=folder.descriptor)
        except FileNotFoundError:
            return 0, False
    return max(status.st_size, status.st_blocks * 512), stat.S_ISDIR(status.st_mode)
