"""Finds the session directories and archives that a reading command refers to."""

import glob
import os
import weakref
from collections.abc import Callable, Iterable

from opanalysis.hosts import Hosts, in_order
from opanalysis.load import archive_marker
from opanalysis.paths import Paths, listed
from opcore.errors import StoreError
from opcore.locations import RECORD_DIR, session_directory
from opcore.store import access, layout

_HOST_MARK = "%H"


class Source:
    """A folder laid out as a session directory. An unpacked one lasts as long as this object.

    `failure` says why it could not be opened, which must not stop the others from being read.
    `alternative` is the service's store, where this is the default ./opctl_data. `is_optional`
    marks a store that only completes a job's archives, from `since_ns` on, and need not be
    readable. `is_copy` says that it holds a recording that another source holds too.
    """

    def __init__(
        self,
        path: str,
        is_archive: bool,
        unpacked_from: str | None = None,
        failure: StoreError | None = None,
    ) -> None:
        self.path, self.is_archive = path, is_archive
        self.unpacked_from, self.failure = unpacked_from, failure
        self.alternative: Source | None = None
        self.is_optional = False
        self.is_copy = False
        self.since_ns: int | None = None

    @property
    def name(self) -> str:
        return self.unpacked_from or self.path

    @property
    def is_shared(self) -> bool:
        """Whether another process, such as a Dask worker, may be able to read it by its path."""
        return not (self.unpacked_from or self.failure or access.is_closed(self.path))

    def directories(self) -> list[str]:
        """Return its own path, and the session directories of further hosts inside it."""
        return [self.path, *layout.host_directories(self.path)]

    def sessions(self) -> list[str]:
        names: set[str] = set()
        for directory in [] if self.failure else self.directories():
            try:
                with access.open_for_reading(directory) as root:
                    names.update(layout.session_names(root))
            except StoreError:
                if directory == self.path:  # Reading its samples reports a host that fails.
                    raise
        return sorted(names)

    def default_sessions(self) -> list[str]:
        """Return `current`, or all sessions of an archive, which holds only what was selected."""
        return (self.is_archive and self.sessions()) or [layout.CURRENT]


def find_sources(
    session_dir: Paths, archive: Paths = None, hosts: Hosts | None = None
) -> list[Source]:
    """Return each source once, with globs expanded.

    With none given, that is `record`'s directory, or else the service's. With `hosts`, %H stands
    for each of them.
    """
    given = listed(session_dir)
    if session_dir is None and not archive:
        given = listed(os.environ.get("OPCTL_SESSION_DIR") or None)
    directories = [path for one in given for path in _for_hosts(os.fspath(one), hosts)]
    archives = [os.path.abspath(os.path.expanduser(path)) for path in listed(archive)]
    if session_dir is None and not (archives or directories):
        return [_default_source()]
    found = _expand(directories, os.path.isdir, "--session-dir")
    archived = _expand(archives, os.path.exists, "--archive")
    # A host's directory is read with the one that holds it.
    inner = {os.path.realpath(path) for top in found for path in layout.host_directories(top)}
    taken = inner.union(archived)
    wanted = [(open_directory, path) for real, path in found.items() if real not in taken]
    wanted += [(open_archive, path) for path in archived.values()]
    sources = []
    for opener, path in wanted:
        try:
            sources.append(opener(path))
        except StoreError as error:
            if len(wanted) == 1:
                raise
            sources.append(Source(path, opener is open_archive, failure=error))
    return sources


def _default_source() -> Source:
    service = session_directory()
    if not os.path.isdir(RECORD_DIR):
        return open_directory(service)
    source = open_directory(RECORD_DIR)
    if os.path.isdir(service) and not os.path.samefile(service, RECORD_DIR):
        source.alternative = Source(service, False)
    return source


def _for_hosts(template: str, hosts: Hosts | None) -> list[str]:
    """Return the hosts' directories that exist. Missing hosts are reported after the reading."""
    if not (hosts and _HOST_MARK in template):
        return [session_directory(template)]

    def matches(host: str) -> list[str]:
        path = session_directory(template.replace(_HOST_MARK, host))
        return sorted(filter(os.path.isdir, glob.glob(path)))

    paths = [path for pattern in hosts.globs for path in matches(pattern)]
    for host in map(glob.escape, in_order(hosts.names)):
        paths += matches(host) or matches(f"{host}.*")
    if not paths:
        raise StoreError(
            f"none of those hosts has a directory {template}", hint="check --host and --session-dir"
        )
    return paths


def open_directory(path: str) -> Source:
    if os.path.isfile(path):
        raise StoreError(f"{path} is not a directory", hint="give an archive with --archive")
    return (
        open_archive(path) if archive_marker.is_in(path) else Source(os.path.abspath(path), False)
    )


def open_archive(path: str) -> Source:
    path = os.path.abspath(path)
    if os.path.isdir(path):
        if not archive_marker.is_in(path) and archive_marker.is_in(
            inner := os.path.join(path, archive_marker.OPARCHIVE_SUBDIR)
        ):
            path = inner
        if not archive_marker.is_in(path) and os.path.isdir(os.path.join(path, layout.SAMPLES)):
            raise StoreError(
                f"{path} is not an opctl archive", hint="give a store with --session-dir"
            )
        archive_marker.check(path, path)
        return Source(path, True)
    if not os.path.isfile(path):
        raise StoreError(f"there is no archive {path}", hint=archive_marker.NOT_AN_ARCHIVE_CURE)
    # Only a packed archive pays for these imports.
    import tempfile

    from opanalysis.load.tarball import unpack

    scratch = tempfile.mkdtemp(prefix="opctl-archive-")
    try:
        source = Source(unpack(path, scratch), True, unpacked_from=path)
        archive_marker.check(source.path, path)
    except BaseException:
        _remove(scratch, os.getpid())
        raise
    weakref.finalize(source, _remove, scratch, os.getpid())
    return source


def _remove(scratch: str, creator_pid: int) -> None:
    if os.getpid() == creator_pid:  # A forked child must leave it to its parent.
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)


def _expand(patterns: Iterable[str], fits: Callable[[str], bool], option: str) -> dict[str, str]:
    """Expand globs, and return the paths by their real paths."""
    found: dict[str, str] = {}
    for pattern in patterns:
        paths = [pattern]
        if glob.has_magic(pattern) and not os.path.exists(pattern):
            paths = sorted(filter(fits, glob.glob(pattern)))
            if not paths:
                raise StoreError(f"nothing matches {pattern}", hint=f"check {option}")
        for path in paths:
            found.setdefault(os.path.realpath(path), path)
    return found
