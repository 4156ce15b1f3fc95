"""An archive's binaries and debug files: `files/SHA256/NAME`."""

import hashlib
import os
import shutil
from collections.abc import Iterator

FOLDER = "files"


def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def copy_into(root: str, path: str) -> None:
    """Each content is held once, under the first name that it came with."""
    folder = os.path.join(root, FOLDER, _digest(path))
    if not os.path.exists(folder):
        os.makedirs(folder)
        shutil.copyfile(path, os.path.join(folder, os.path.basename(path)))


def check(root: str) -> Iterator[str | None]:
    """For each file, what is wrong with it."""
    for parent, _, names in os.walk(os.path.join(root, FOLDER)):
        for path in (os.path.join(parent, name) for name in names):
            is_sound = os.path.isfile(path) and _digest(path) == os.path.basename(parent)
            yield None if is_sound else f"{path} is not the file that was archived"
