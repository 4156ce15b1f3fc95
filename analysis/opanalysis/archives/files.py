"""An archive's binaries and debug files: `files/SHA256/NAME`."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence

from opanalysis.symbols.files.candidate import Candidate, Content, Unusable
from opanalysis.symbols.files.places import STORE_FILES


def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def copy_into(root: str, path: str) -> None:
    """Each content is held once, under the first name that it came with."""
    folder = os.path.join(root, STORE_FILES, _digest(path))
    if not os.path.exists(folder):
        os.makedirs(folder)
        shutil.copyfile(path, os.path.join(folder, os.path.basename(path)))


def copy_of(root: str, path: str) -> str | None:
    """The archive's own copy of a file, if it has one."""
    folder = os.path.join(root, STORE_FILES, _digest(path))
    return os.path.join(folder, os.listdir(folder)[0]) if os.path.isdir(folder) else None


def remove_superseded(root: str, added: Sequence[str]) -> None:
    """Remove the earlier debug files of the added ones' builds, which may have been damaged."""
    builds = {file.build_id for file in map(_with_dwarf, added) if file and file.build_id}
    fresh = set(map(_digest, added))
    for parent, _, names in os.walk(os.path.join(root, STORE_FILES)):
        for name in () if os.path.basename(parent) in fresh else names:
            file = _with_dwarf(os.path.join(parent, name))
            if file and file.build_id in builds and Content.CODE not in file.contents:
                os.unlink(file.path)
                with contextlib.suppress(OSError):
                    os.rmdir(parent)


def _with_dwarf(path: str) -> Candidate | None:
    try:
        file = Candidate(path, path)
    except Unusable:
        return None
    return file if Content.DWARF in file.contents else None


def check(root: str) -> Iterator[str | None]:
    """For each file, what is wrong with it."""
    for parent, _, names in os.walk(os.path.join(root, STORE_FILES)):
        for path in (os.path.join(parent, name) for name in names):
            is_sound = os.path.isfile(path) and _digest(path) == os.path.basename(parent)
            yield None if is_sound else f"{path} is not the file that was archived"
