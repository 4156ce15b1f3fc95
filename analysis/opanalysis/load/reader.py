"""Reads one stored session. It needs no daemon and no lock."""

import bisect
from collections.abc import Callable, Collection, Iterator

from opanalysis.progress import steps
from opanalysis.series import Series
from opcore.errors import NewerFormat, StoreError
from opcore.model.images import Image
from opcore.model.jit_callers import has_jit_frames
from opcore.model.keys import Key
from opcore.store import journal, layout
from opcore.store.blocks import Block, Header
from opcore.store.entries import Tombstone
from opcore.store.folder import Folder
from opcore.store.journal import Journal, Span
from opcore.store.samplefile import SampleFile


class Session:
    """The series of one session. `problems` names the files that could not be read whole."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.series: list[Series] = []
        self.problems: list[str] = []
        self.images: list[Image] = []
        self.files = 0


def parts_of(name: str, folder: Folder) -> Iterator[tuple[str, Folder]]:
    """Yield each writer's part of a session: its path below `samples/`, and its folder."""
    for part, opened in layout.session_parts(folder):
        yield f"{name}/{layout.PARTS}/{part}" if part else name, opened


def read_samples(
    store: str,
    name: str,
    folder: Folder,
    its_journal: Journal,
    since_ns: int | None = None,
    until_ns: int | None = None,
    owners: Collection[int | None] = (),
    files: list[str] | None = None,
) -> Session:
    """Read the samples of one of `parts_of`.

    The caller reads the journal first, so that all that it commits is in the files by now. With
    `owners`, damage to the files of other users is not reported. With `files`, each
    OWNER/NAME, no others are read.
    """
    session = Session(its_journal)
    journal_path = f"{folder.path}/{journal.FILE_NAME}"
    session.problems += [f"{journal_path}: {damage}" for damage in session.journal.damage]
    spans = session.journal.spans()
    starts = [span.start_ns for span in spans]
    by_process = [one for one in spans if {"process", "thread"} & set(one.on.separate or ())]
    tombstones = session.journal.tombstones()
    for owner, owner_folder, file_name in _sample_files(folder, files):
        path = f"{owner_folder.path}/{file_name}"
        problems = session.problems if not owners or owner in owners else []
        is_wanted = _slice_test(since_ns, until_ns, tombstones.get(owner, []))
        try:
            with layout.reading(owner_folder, file_name) as reader:
                file = SampleFile.read(reader, session.journal.committed, is_wanted)
        except NewerFormat:
            raise
        except StoreError as error:
            if owner_folder.has(file_name):  # Otherwise it was just undone, or has expired.
                problems.append(error.message)
            continue
        for block, key, histogram in file.series():
            assert file.image is not None
            span = max(bisect.bisect_left(starts, block.start_ns + block.duration_ns) - 1, 0)
            while span and (spans[span].on.after_flush or -1) >= block.sequence:
                span -= 1  # It was written before that span began, perhaps by another host.
            host = spans[span].on.host if spans else None
            names = file.names_for(block.sequence, key, histogram)
            if has_jit_frames(histogram.stack_tree):
                file.name_callers(block.sequence, key, histogram)
                if not file.image.kind.is_per_process:
                    key = _as_separated(key, block, by_process)
            session.series.append(
                Series(
                    store,
                    host,
                    owner,
                    file.image,
                    block.start_ns,
                    block.duration_ns,
                    key,
                    histogram,
                    names,
                    name,
                    block.sequence,
                )
            )
        session.images += [file.image] if file.image else []
        problems += [f"{path}: {damage}" for damage in file.damage]
        session.files += 1
    if session.files and not session.journal.entries:
        session.problems.append(f"{journal_path} is missing or empty")
    if not session.files and (folder.has("{root}") or folder.has("{kern}")):
        session.problems.append(
            f"{folder.path} is in OProfile's format: use opreport, or `opctl import` it"
        )
    return session


def _as_separated(key: Key, block: Block, by_process: list[Span]) -> Key:
    """Return the key without a process that was stored only so that callers could be named."""
    end_ns = block.start_ns + block.duration_ns
    if key.thread is not None or any(
        span.start_ns < end_ns and block.start_ns <= span.end_ns for span in by_process
    ):
        return key
    return key._replace(pid=None, process_start_ns=None)


def _slice_test(
    since_ns: int | None, until_ns: int | None, tombstones: list[Tombstone]
) -> Callable[[Header], bool]:
    """Return a test of whether a slice overlaps the time range and has not expired."""
    return lambda header: (
        (until_ns is None or header.start_ns < until_ns)
        and (since_ns is None or header.end_ns > since_ns)
        and not any(tombstone.removes(header.end_ns, header.sequence) for tombstone in tombstones)
    )


def _sample_files(
    session: Folder, files: list[str] | None
) -> Iterator[tuple[int | None, Folder, str]]:
    if files is None:
        listed = [(owner, name) for owner, _, name in layout.sample_files(session)]
    else:
        present = layout.owner_names(session)
        pairs = (path.split("/") for path in files)
        listed = [(layout.owner_of(owner), name) for owner, name in pairs if owner in present]
    for owner, name in steps(listed, "Reading samples"):
        with session.folder(layout.owner_folder(owner)) as folder:
            yield owner, folder, name
