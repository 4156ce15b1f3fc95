"""Where things are in a session directory, and how to walk it."""

import contextlib
import os
import re
from collections.abc import Iterator

from opcore.errors import StoreError, UsageError
from opcore.store import blocks, journal, samplefile
from opcore.store.folder import Folder, release, store_errors
from opcore.store.journal import Journal

SAMPLES = "samples"
IMAGES = "images"
# Only an archive has this folder, of binaries and debug files.
ARCHIVE_FILES = "files"
PARTS = "parts"
HOSTS = "hosts"
MEMBERS = "members"
JOBS = "jobs"
CURRENT = "current"
UNKNOWN_OWNER = "unknown"

_SESSION_NAME = re.compile(r"\w[\w.+:@=-]{0,99}")
_OWNER_NAME = re.compile(rf"[0-9]+|{UNKNOWN_OWNER}")


def check_session_name(name: object) -> str:
    if not isinstance(name, str) or not _SESSION_NAME.fullmatch(name) or ".." in name:
        raise UsageError(
            f"{name!r} is not a session name",
            hint="use up to 100 letters, digits and _ . + : @ = -, "
            "starting with a letter or digit, and without '..'",
        )
    return name


def owner_folder(owner: int | None) -> str:
    return UNKNOWN_OWNER if owner is None else str(owner)


def owner_of(folder_name: str) -> int | None:
    return None if folder_name == UNKNOWN_OWNER else int(folder_name)


def session_names(root: Folder) -> list[str]:
    if not root.has(SAMPLES):
        return []
    with root.folder(SAMPLES) as samples:
        return [name for name in samples.names() if _SESSION_NAME.fullmatch(name)]


def open_session(root: Folder, name: str, *, create: bool = False) -> Folder:
    with root.folder(SAMPLES, create=create) as samples:
        return samples.folder(name, create=create)


def session_parts(session: Folder) -> Iterator[tuple[str, Folder]]:
    """Yield the name and folder of each writer's part, which has a journal and sample files.

    The session's own folder is the part "". Recordings that run side by side, such as the ranks of
    an MPI job, each write a folder in `parts/`, so that they need no lock.
    """
    has_parts = session.has(PARTS)
    if not has_parts or session.has(journal.FILE_NAME):
        yield "", session
    if has_parts:
        with session.folder(PARTS) as parts:
            for name in filter(_SESSION_NAME.fullmatch, parts.names()):
                with parts.folder(name) as part:
                    yield name, part


def has_member(session: Folder, name: str) -> bool:
    """Whether a recording has left this mark. Opening it gets past a client's cache of names."""
    try:
        with session.folder(MEMBERS) as members:
            release(members.open(name, os.O_RDONLY), members.path)
    except StoreError as error:
        if not isinstance(error.__cause__, FileNotFoundError):
            raise
        return False
    return True


def host_name() -> str:
    """Return this host's name, in a form that can name a folder."""
    return re.sub(r"^\W|[^\w.-]", "_", os.uname().nodename, flags=re.ASCII) or "_"


def host_directories(session_dir: str) -> list[str]:
    """Return the session directories that other hosts' daemons keep in this one's `hosts/`."""
    try:
        names = sorted(os.listdir(f"{session_dir}/{HOSTS}"))
    except OSError:
        return []
    return [f"{session_dir}/{HOSTS}/{name}" for name in names if _SESSION_NAME.fullmatch(name)]


def read_journal(session: Folder) -> Journal:
    data = session.read(journal.FILE_NAME) if session.has(journal.FILE_NAME) else b""
    return Journal.parse(data, f"{session.path}/{journal.FILE_NAME}")


@contextlib.contextmanager
def reading(folder: Folder, name: str, magic: bytes | None = None) -> Iterator[blocks.Reader]:
    """Read a file of blocks as it is now, though it may grow or be replaced meanwhile.

    Without `magic`, it is a journal or a sample file, as its name says.
    """
    path = f"{folder.path}/{name}"
    magic = magic or (journal.MAGIC if name == journal.FILE_NAME else samplefile.MAGIC)
    descriptor = folder.open(name, os.O_RDONLY)

    def read(start: int, length: int) -> bytes:
        with store_errors("read", path):
            return os.pread(descriptor, max(min(length, size - start), 0), start)

    try:
        with store_errors("read", path):
            size = os.fstat(descriptor).st_size
        yield blocks.Reader(read, size, magic, path)
    finally:
        release(descriptor, path)


def owner_names(session: Folder) -> list[str]:
    return list(filter(_OWNER_NAME.fullmatch, session.names()))


def sample_files(session: Folder) -> Iterator[tuple[int | None, Folder, str]]:
    """Yield the owner, the owner's folder and the name of each sample file."""
    for owner in owner_names(session):
        with session.folder(owner) as folder:
            for name in folder.names():
                if name.endswith(samplefile.SUFFIX):
                    yield owner_of(owner), folder, name
