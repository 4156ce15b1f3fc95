"""A session directory opened for change, by its owner and under its lock."""

import contextlib
import fcntl
import grp
import itertools
import os
from collections.abc import Collection, Iterator

from opcore.errors import StoreBusy, StoreError, UsageError
from opcore.locations import ADMIN_GROUP
from opcore.store import kept, layout, summary
from opcore.store.folder import Folder, store_errors

_LOCK_FILE = "lock"
_IMPORT_LOCK_FILE = "import.lock"
PREVIOUS = "previous"
DISCARDED = ".discarded"


def admin_group() -> int | None:
    """The group that shares a root daemon's store and controls it, if the site has one."""
    try:
        return grp.getgrnam(ADMIN_GROUP).gr_gid if os.geteuid() == 0 else None
    except KeyError:
        return None


@contextlib.contextmanager
def own(session_dir: str) -> Iterator[Folder]:
    """Create the directory if need be, check that nobody else can write it, and lock it.

    The lock dies with its holder, so a crash leaves nothing to clean up.
    """
    with open_private(session_dir) as root:
        lock = root.open(_LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            with store_errors("lock", session_dir):
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise StoreBusy(
                        f"another opctl is using {session_dir}",
                        hint="if it runs on another host or in a container, give each its own "
                        "directory, as in --session-dir /shared/opctl/%H",
                    ) from None
            yield root
        finally:
            os.close(lock)


@contextlib.contextmanager
def adding_sessions(root: Folder, *, waits: bool = True) -> Iterator[bool]:
    """Whether the lock was got. An import holds it, beside a daemon, until its session is there.

    Whoever removes kept files takes it too, or those of the import would seem to be uncited.
    """
    lock = root.open(_IMPORT_LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        with store_errors("lock", root.path):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
                is_held = True
            except BlockingIOError:
                is_held = False
        yield is_held
    finally:
        os.close(lock)


def open_private(path: str) -> Folder:
    """Like `own`, without the lock."""
    _refuse_foreign_symlinks(path)
    is_new = not os.path.isdir(path)
    with store_errors("create", path):
        os.makedirs(path, 0o700, exist_ok=True)
    with store_errors("open", path):
        root = Folder(os.open(path, os.O_RDONLY | os.O_DIRECTORY), path, admin_group())
    try:
        status = os.fstat(root.descriptor)
        if status.st_uid != os.geteuid():
            raise StoreError(
                f"{path} belongs to uid {status.st_uid}, not to you (uid {os.geteuid()})",
                hint="run this as that user, or choose a --session-dir of your own",
            )
        if status.st_mode & 0o022:
            raise StoreError(
                f"other users can write to {path}",
                hint=f"choose a new folder inside it, or run: chmod go-w {path}",
            )
        if is_new:
            with store_errors("set the permissions of", path):
                root.share(root.descriptor, 0o750)
    except BaseException:
        root.close()
        raise
    return root


def _refuse_foreign_symlinks(path: str) -> None:
    """Otherwise a stranger could plant /tmp/profile, and so choose where root writes."""
    while path != os.path.dirname(path):
        if os.path.islink(path) and os.lstat(path).st_uid not in (0, os.geteuid()):
            raise StoreError(
                f"{path} is a symlink that another user owns",
                hint="give --session-dir the real path, if you trust it",
            )
        path = os.path.dirname(path)


def check_can_save(root: Folder, name: str) -> None:
    layout.check_session_name(name)
    if name == layout.CURRENT:
        raise UsageError("'current' is the session being recorded", hint="choose another name")
    names = layout.session_names(root)
    if name in names:
        raise StoreError(f"the session {name} exists already", hint="choose another name")
    if layout.CURRENT not in names:
        raise StoreError(
            f"{root.path} has no current session to save", hint="record one with `opctl start`"
        )


def save_current(root: Folder, name: str) -> None:
    check_can_save(root, name)
    with root.folder(layout.SAMPLES) as samples:
        samples.rename(layout.CURRENT, name)


def set_current_aside(root: Folder) -> None:
    """`current` becomes `previous`, and that one takes the first free name `previous-N`."""
    names = layout.session_names(root)
    if layout.CURRENT in names:
        with root.folder(layout.SAMPLES) as samples:
            if PREVIOUS in names:
                numbered = (f"{PREVIOUS}-{number}" for number in itertools.count(1))
                samples.rename(PREVIOUS, next(name for name in numbered if name not in names))
            samples.rename(layout.CURRENT, PREVIOUS)


def discard_current(root: Folder) -> None:
    _discard(root, layout.CURRENT)


def remove_saved(root: Folder, name: str) -> None:
    if layout.check_session_name(name) == layout.CURRENT:
        raise UsageError("'current' is the session being recorded", hint="use `opctl reset`")
    if name not in layout.session_names(root):
        raise StoreError(f"{root.path} has no session {name!r}", hint="see `opctl sessions`")
    _discard(root, name)


def _discard(root: Folder, name: str) -> None:
    """Renamed first, so that a crash cannot leave half a session."""
    with root.folder(layout.SAMPLES, create=True) as samples:
        samples.remove(DISCARDED)
        if samples.has(name):
            samples.rename(name, DISCARDED)
            samples.remove(DISCARDED)


def prune_kept(root: Folder, in_use: Collection[str | None] = ()) -> None:
    """Remove what was kept of binaries that neither a session nor the caller still cites."""
    if root.has(layout.IMAGES):
        with adding_sessions(root, waits=False) as is_held:
            if is_held:
                _prune_uncited(root, set(in_use))


def _prune_uncited(root: Folder, cited: set[str | None]) -> None:
    try:
        for name in layout.session_names(root):
            with layout.open_session(root, name) as session:
                for _, folder, file in layout.sample_files(session):
                    with layout.reading(folder, file) as reader:
                        cited.update(summary.citations(reader))
    except StoreError:
        return  # A file that cannot be read may cite anything.
    with root.folder(layout.IMAGES) as images:
        for name in images.names():
            if name.endswith(kept.SUFFIX) and name.removesuffix(kept.SUFFIX) not in cited:
                images.remove(name)
