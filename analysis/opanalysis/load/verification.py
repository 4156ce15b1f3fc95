"""Checks every file of a session directory, for `opctl verify`."""

import os
from functools import partial

from opanalysis.load import archive_files
from opanalysis.load.accounting import unexpired_samples
from opanalysis.load.reader import Session, parts_of, read_samples
from opanalysis.load.snapshot import Snapshot, read_snapshot, sessions_changed
from opanalysis.progress import steps
from opcore.errors import StoreError, Withheld
from opcore.store import kept, layout
from opcore.store.folder import Folder
from opcore.store.job_files import JobReader

_READ_ATTEMPTS = 3


class CheckResult:
    """How many files were checked, and what is wrong with them."""

    def __init__(self) -> None:
        self.files = 0
        self.problems: list[str] = []

    def add(self, other: "CheckResult") -> None:
        self.files += other.files
        self.problems += other.problems


def verify(session_dir: str) -> CheckResult:
    """Check a session directory, and those of further hosts inside it."""
    result = read_snapshot(session_dir, _verify_snapshot)
    for directory in layout.host_directories(session_dir):
        try:
            result.add(
                read_snapshot(directory, partial(_verify_snapshot, where=f" in {directory}"))
            )
        except StoreError as error:
            result.problems.append(error.message)
    return result


def _verify_snapshot(snapshot: Snapshot, where: str = "") -> CheckResult:
    result, root = CheckResult(), snapshot.root
    referenced: set[str] = set()
    for name in snapshot.sessions:
        try:
            with snapshot.open(name) as session:
                for path, part in parts_of(name, session):
                    referenced |= _verify_part(root.path, path + where, part, result)
        except StoreError as error:
            result.problems.append(error.message)
    for digest in steps(sorted(referenced), "Checking kept files"):
        result.files += 1
        try:
            kept.load(root, digest)
        except Withheld:
            result.files -= 1
        except StoreError as error:
            if Snapshot(root).sessions != snapshot.sessions:  # It may have gone with its session.
                raise sessions_changed(root.path) from None
            result.problems.append(error.message)
    for path, digest in archive_files.list_files(root.path):
        result.files += 1
        if not (os.path.isfile(path) and archive_files.digest_of(path) == digest):
            result.problems.append(f"{path} is not the file that was archived")
    return result


def _verify_part(store: str, name: str, folder: Folder, result: CheckResult) -> set[str]:
    """Check one writer's part of a session, and return the kept files that it refers to."""
    session, found, expected = _read_and_count(store, name, folder)
    result.files += session.files + 1
    result.problems += session.problems
    if found != expected:
        result.problems.append(
            f"session {name}: its files hold {found:,} samples, but its journal says {expected:,}"
        )
    _verify_job_records(folder, result)
    images = {series.image for series in session.series}
    for series in session.series:
        images.update(tree.images if (tree := series.histogram.stack_tree) else ())
    return {digest for image in images for digest in (image.symbols, image.binary) if digest}


def _verify_job_records(part: Folder, result: CheckResult) -> None:
    if not part.has(layout.JOBS):
        return
    reader = JobReader(part)
    try:
        reader.check()
    except StoreError as error:
        reader.problems.append(error.message)
    result.files += sum(len(names) for _, _, names in os.walk(f"{part.path}/{layout.JOBS}"))
    result.problems += dict.fromkeys(reader.problems)


def _read_and_count(store: str, name: str, folder: Folder) -> tuple[Session, int, int]:
    """Return a session, the samples in its files, and the samples that its journal counts.

    The two also differ if a daemon rewrites files after the journal was read, so then it retries.
    """
    for _ in range(_READ_ATTEMPTS):
        session = read_samples(store, name, folder, layout.read_journal(folder))
        found = sum(series.histogram.samples for series in session.series)
        expected = unexpired_samples(session.journal)
        if found == expected or layout.read_journal(folder) == session.journal:
            break
    return session, found, expected
