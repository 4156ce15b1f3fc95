"""Finds OProfile's sessions, and parses the paths of its sample files."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from opanalysis.load.archive_marker import OPARCHIVE_SUBDIR
from opcore.errors import OpctlError
from opcore.text import nearest

_TOP_FOLDERS = ("{root}", "{kern}")
_NUMBER = r"(\d{1,10}|all)"
_LEAF = re.compile(rf"(.+)\.(\d{{1,10}})\.(\w{{1,64}})\.{_NUMBER}\.{_NUMBER}\.{_NUMBER}", re.ASCII)
_FILE = re.compile(r"\{root\}(/.+)|\{kern\}/(.+)", re.DOTALL)
_REGION = re.compile(r"\{anon(?::(.*))?\}/(\d{1,10})\.0x([0-9a-f]{1,16})\.0x[0-9a-f]+", re.DOTALL)


class ImageName(NamedTuple):
    """A path, or the bare name of kernel code. An anonymous region has a `start` and a `pid`."""

    name: str
    start: int | None = None
    pid: int | None = None


class SampleSpec(NamedTuple):
    """What the path of a sample file says about its counts.

    With a `callee`, they are calls from `image` to it. A pid, thread or CPU of None means that the
    samples were not separated by it.
    """

    app: ImageName
    image: ImageName
    callee: ImageName | None
    event: str
    period: int
    unit_mask: str
    pid: int | None
    thread: int | None
    cpu: int | None


class Directory(NamedTuple):
    """A session directory. `archive` is the top of the oparchive tree that it is in, if any."""

    path: str
    archive: str | None = None

    def sessions(self) -> list[str]:
        samples = os.path.join(self.path, "samples")
        names = sorted(os.listdir(samples)) if os.path.isdir(samples) else []
        return [name for name in names if _is_session(os.path.join(samples, name))]

    def folder_of(self, session: str) -> str:
        if session not in (names := self.sessions()):
            raise OpctlError(
                f"{self.path} has no samples in a session {session!r}",
                hint=nearest(session, names) or f"its sessions are {', '.join(names[:20])}",
            )
        return os.path.join(self.path, "samples", session)


def directory_at(path: str) -> Directory | None:
    """Return OProfile's session directory at this path, if it is one."""
    return found if (found := Directory(os.path.abspath(path))).sessions() else None


def archive_at(path: str) -> Directory | None:
    """Return the session directory of an oparchive tree, if the path is one.

    Early releases put the samples under their original path.
    """
    top = os.path.abspath(path)
    if found := directory_at(os.path.join(top, OPARCHIVE_SUBDIR)):
        return found._replace(archive=top)
    for parent, folders, _ in os.walk(top):
        folders.sort()
        if parent != top and "samples" in folders and (found := directory_at(parent)):
            # A folder that merely holds operf's output is no copy of a machine's files.
            is_beside = os.path.dirname(parent) == top
            return found if is_beside else found._replace(archive=top)
    return None


def _is_session(folder: str) -> bool:
    return any(os.path.isdir(os.path.join(folder, top)) for top in _TOP_FOLDERS)


def files_in(session: str) -> Iterator[str]:
    """Yield a session's relative paths in a fixed order. An unreadable folder raises OSError."""

    def fail(error: OSError) -> None:
        raise error

    for top in (os.path.join(session, name) for name in _TOP_FOLDERS):
        for parent, folders, names in os.walk(top, onerror=fail) if os.path.isdir(top) else ():
            folders.sort()
            relative = os.path.relpath(parent, session)
            yield from (f"{relative}/{name}" for name in sorted(names))


def parse_path(relative: str) -> SampleSpec | None:
    """Parse the path of a sample file, or return None if it is not one."""
    folder, _, name = relative.rpartition("/")
    app, _, rest = folder.partition("/{dep}/")
    image, has_callee, callee = rest.partition("/{cg}/")
    leaf, owner, own, called = (
        _LEAF.fullmatch(name),
        _parse_image_name(app),
        _parse_image_name(image),
        _parse_image_name(callee),
    )
    if not (leaf and owner and own) or (has_callee and not called):
        return None
    event, period, unit_mask, *numbers = leaf.groups()
    pid, thread, cpu = (None if number == "all" else int(number) for number in numbers)
    return SampleSpec(owner, own, called, event, int(period), unit_mask, pid, thread, cpu)


def _parse_image_name(text: str) -> ImageName | None:
    if file := _FILE.fullmatch(text):
        return ImageName(file[1] or file[2])
    if region := _REGION.fullmatch(text):
        return ImageName(region[1] or "anon", int(region[3], 16), int(region[2]))
    return None
