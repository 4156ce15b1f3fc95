"""A session directory opened for change, by its owner and under its lock."""

import contextlib
import errno
import fcntl
import itertools
import os
from collections.abc import Collection, Iterator

from opcore.admins import admin_group
from opcore.errors import StoreBusy, StoreError, UsageError
from opcore.store import kept, layout, leases, summary
from opcore.store.folder import Folder, store_errors
from opcore.store.leases import Lease, Writer

_LOCK_FILE = "lock"
_IMPORT_LOCK_FILE = "import.lock"
PREVIOUS = "previous"
DISCARDED = ".discarded"


@contextlib.contextmanager
def own(session_dir: str) -> Iterator[Folder]:
    """Create the directory if need be, check that nobody else can write it, and lock it.

    The lock dies with its holder, so a crash leaves nothing to clean up.
    """
    with open_private(session_dir) as root, _lock_file(root) as lock:
        is_locked = _try_lock(root, lock, fcntl.LOCK_EX)
        if writers := leases.others(root):
            raise leases.refusal(root, writers)
        if not is_locked:
            raise _busy(root)
        yield root


@contextlib.contextmanager
def own_with_lease(session_dir: str) -> Iterator[tuple[Folder, Lease]]:
    """Like `own`, for a daemon, which other hosts must see for as long as it renews the lease."""
    with own(session_dir) as root, contextlib.ExitStack() as cleanup:
        with leases.mutex(root):
            if writers := leases.others(root):
                raise leases.refusal(root, writers)
            lease = Lease(root, leases.DAEMON)
            cleanup.callback(lease.release)
        yield root, lease


@contextlib.contextmanager
def share(session_dir: str) -> Iterator[Folder]:
    """Like `own`, but beside recordings and other hosts. It keeps out only this host's daemon."""
    with open_private(session_dir) as root, _lock_file(root) as lock:
        if not _try_lock(root, lock, fcntl.LOCK_SH):
            daemons = (writer for writer in leases.others(root) if writer.kind == leases.DAEMON)
            if not any(daemon.is_elsewhere for daemon in daemons):
                raise _busy(root)
        yield root


@contextlib.contextmanager
def _lock_file(root: Folder, name: str = _LOCK_FILE) -> Iterator[int]:
    lock = root.open(name, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield lock
    finally:
        os.close(lock)


def _try_lock(root: Folder, lock: int, kind: int, *, waits: bool = False) -> bool:
    """Return whether the lock was got. Without locks, as on Lustre with noflock, leases must do."""
    with store_errors("lock", root.path):
        try:
            fcntl.flock(lock, kind | (0 if waits else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.EOPNOTSUPP):
                raise
    return True


def _busy(root: Folder) -> StoreBusy:
    return StoreBusy(
        f"another opctl is using {root.path}",
        hint="wait until it has ended, or give each its own directory, "
        "as in --session-dir /shared/opctl/%H",
    )


@contextlib.contextmanager
def adding_sessions(root: Folder, *, waits: bool = True) -> Iterator[bool]:
    """Take the import lock, and yield whether it was got.

    An import holds it, beside a daemon, until its session is there. Whoever removes kept files
    takes it too, or those of the import would seem to be unreferenced. That caller does not wait,
    and is refused beside another writer too, for the same reason.
    """
    with _lock_file(root, _IMPORT_LOCK_FILE) as lock:
        is_held = _try_lock(root, lock, fcntl.LOCK_EX, waits=waits)
        yield is_held and (waits or not leases.others(root))


def open_private(path: str) -> Folder:
    """Like `own`, without the lock."""
    _refuse_foreign_symlinks(path)
    is_new = not os.path.isdir(path)
    with store_errors("create", path), _explaining_squash(path):
        os.makedirs(path, 0o700, exist_ok=True)
    with store_errors("open", path), _explaining_squash(path):
        root = Folder(os.open(path, os.O_RDONLY | os.O_DIRECTORY), path, admin_group(path))
    try:
        status = os.fstat(root.descriptor)
        if is_new and status.st_uid != os.geteuid() == 0:
            with contextlib.suppress(OSError):
                os.rmdir(path)
            raise _squashed(path)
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


@contextlib.contextmanager
def _explaining_squash(path: str) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        if os.geteuid() == 0 and error.errno == errno.EACCES:
            raise _squashed(path) from error
        raise


def _squashed(path: str) -> StoreError:
    """Return the refusal of a store that would be nobody's, and so open to the inspectors."""
    return StoreError(
        f"root has no rights of its own in {path}, as on NFS with root_squash",
        hint="keep the store on a local disk, or export its folder with no_root_squash",
    )


def _refuse_foreign_symlinks(path: str) -> None:
    """Refuse another user's symlink, by which they could choose where root writes."""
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
    with _changing(root, layout.CURRENT, is_renaming=True):
        check_can_save(root, name)
        with root.folder(layout.SAMPLES) as samples:
            samples.rename(layout.CURRENT, name)


def session_of(root: Folder, writer: Writer) -> str | None:
    """Return the session that a writer adds to, or None for a recording that has not chosen."""
    if writer.kind == leases.DAEMON:
        return layout.CURRENT
    names = layout.session_names(root)
    for name in sorted(names, key=lambda name: name not in (layout.CURRENT, PREVIOUS)):
        with layout.open_session(root, name) as session:
            if layout.has_member(session, writer.token):
                return name
    return None


@contextlib.contextmanager
def _changing(root: Folder, name: str, *, is_renaming: bool = False) -> Iterator[None]:
    """Hold the mutex for a change to a session, unless another process is writing to it.

    This host's own recording, as of a solver left in the background, follows it to a new name.
    """
    with leases.mutex(root):
        for writer in leases.others(root):
            if is_renaming and writer.kind == leases.RECORDING and not writer.is_elsewhere:
                continue
            if (session_of(root, writer) or layout.CURRENT) == name:
                raise leases.refusal(root, [writer])
        yield


def set_current_aside(root: Folder) -> None:
    """Rename `current` to `previous`, and that one to the first free `previous-N`."""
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
    """Remove a session. It is renamed first, so that a crash cannot leave half of it."""
    with root.folder(layout.SAMPLES, create=True) as samples:
        samples.remove(DISCARDED)
        with _changing(root, name):
            if samples.has(name):
                samples.rename(name, DISCARDED)
        samples.remove(DISCARDED)


def prune_kept(root: Folder, in_use: Collection[str | None] = ()) -> None:
    """Remove the kept files that neither a session nor the caller still refers to."""
    if root.has(layout.IMAGES):
        with adding_sessions(root, waits=False) as is_held:
            if is_held:
                _prune_unreferenced(root, set(in_use))


def _prune_unreferenced(root: Folder, referenced: set[str | None]) -> None:
    try:
        before = _session_members(root)
        for name in layout.session_names(root):
            with layout.open_session(root, name) as session:
                for _, part in layout.session_parts(session):
                    for _, folder, file in layout.sample_files(part):
                        with layout.reading(folder, file) as reader:
                            referenced.update(summary.references(reader))
    except StoreError:
        return  # A file that cannot be read may refer to anything.
    with leases.mutex(root), root.folder(layout.IMAGES) as images:
        names = images.names()
        if (
            leases.others(root) or _session_members(root) != before
        ):  # A recording has come meanwhile.
            return
        for name in names:
            if name.endswith(kept.SUFFIX) and name.removesuffix(kept.SUFFIX) not in referenced:
                images.remove(name)


def _session_members(root: Folder) -> set[tuple[str, str]]:
    """Return each session with each of its members. That changes whenever a recording begins."""
    found: set[tuple[str, str]] = set()
    for name in layout.session_names(root):
        with layout.open_session(root, name) as session:
            if session.has(layout.MEMBERS):
                with session.folder(layout.MEMBERS) as members:
                    found.update((name, member) for member in members.names())
    return found
