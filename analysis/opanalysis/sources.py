"""Finds the session directories and archives that a reading command means."""

import glob
import os
import shutil
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from opanalysis.archives import marker
from opcore.errors import StoreError
from opcore.locations import RECORD_DIR, session_directory
from opcore.store import layout

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path] | None


@dataclass(frozen=True)
class Source:
    """A folder laid out as a session directory. An unpacked one lasts as long as this object."""

    path: str
    is_archive: bool

    def sessions(self) -> list[str]:
        with layout.open_for_reading(self.path) as root:
            return layout.session_names(root)

    def default_sessions(self) -> list[str]:
        """An archive holds only what was selected for it, so all of it is meant."""
        return (self.is_archive and self.sessions()) or [layout.CURRENT]


def find_sources(session_dir: Paths, archive: Paths = None) -> list[Source]:
    """Each once, with globs expanded. With none given, `record`'s directory comes before /var."""
    directories = [session_directory(path) for path in _listed(session_dir)]
    archives = [os.path.abspath(os.path.expanduser(path)) for path in _listed(archive)]
    if session_dir is None and not archives:
        is_local = not os.environ.get("OPCTL_SESSION_DIR") and os.path.isdir(RECORD_DIR)
        directories = [session_directory(RECORD_DIR if is_local else None)]
    found = _expand(directories, os.path.isdir, "--session-dir")
    archived = _expand(archives, os.path.exists, "--archive")
    return [open_directory(path) for real, path in found.items() if real not in archived] + [
        open_archive(path) for path in archived.values()
    ]


def open_directory(path: str) -> Source:
    if os.path.isfile(path):
        raise StoreError(f"{path} is not a directory", hint="give an archive with --archive")
    return open_archive(path) if marker.is_in(path) else Source(os.path.abspath(path), False)


def open_archive(path: str) -> Source:
    path = os.path.abspath(path)
    if os.path.isdir(path):
        marker.check(path, path)
        return Source(path, True)
    if not os.path.isfile(path):
        raise StoreError(f"there is no archive {path}", hint=marker.NOT_AN_ARCHIVE_CURE)
    # Only a packed archive pays for these imports.
    import tempfile

    from opanalysis.archives.tarball import unpack

    scratch = tempfile.mkdtemp(prefix="opctl-archive-")
    try:
        source = Source(unpack(path, scratch), True)
        marker.check(source.path, path)
    except BaseException:
        _remove(scratch, os.getpid())
        raise
    weakref.finalize(source, _remove, scratch, os.getpid())
    return source


def _remove(scratch: str, maker_pid: int) -> None:
    if os.getpid() == maker_pid:  # A forked child must leave it to its parent.
        shutil.rmtree(scratch, ignore_errors=True)


def _listed(given: Paths) -> Sequence[Path]:
    return [given] if isinstance(given, str | os.PathLike) else given or []


def _expand(patterns: Iterable[str], fits: Callable[[str], bool], option: str) -> dict[str, str]:
    """The paths, by their real paths."""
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
