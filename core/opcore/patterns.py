"""What `--image` means: paths, symlinks, globs and bracketed names such as `[kernel]`.

An entry is one of these, as the user gave it. Its spellings are the paths and globs that it stands
for once symlinks are resolved, and images are matched against those.
"""

import fnmatch
import functools
import glob
import itertools
import os
import re
from collections.abc import Iterable

from opcore.errors import UsageError

_MAX_EXPANSION = 4096


def is_pseudo(name: str) -> bool:
    """Whether an entry names code that has no file, like `[kernel]` or `[vdso]`."""
    return name.startswith("[") and name.endswith("]")


def is_glob(entry: str) -> bool:
    return not is_pseudo(entry) and any(character in entry for character in "*?[")


def split_entries(text: str) -> list[str]:
    r"""Split at commas, unless a comma is written `\,` or the whole text names a file."""
    if "\0" in text or os.path.lexists(text):
        return [text]
    return [part.replace("\\,", ",") for part in re.split(r"(?<!\\),", text)]


def split_images(values: list[str] | None) -> list[str] | None:
    """Return the entries of a repeated `--image P[,P]`."""
    return values and [entry for value in values for entry in split_entries(value)]


def entries_of(given: object) -> list[str]:
    """Return anchored entries from one string, which may hold commas, or from a path or a list."""
    if isinstance(given, str):
        given = split_entries(given)
    entries = []
    for item in given if isinstance(given, list | tuple | set | frozenset) else [given]:
        entry = os.fsdecode(item) if isinstance(item, str | bytes | os.PathLike) else None
        if not entry or "\0" in entry:
            raise UsageError(
                f"image: {item!r} is not a path", hint="give a path or a glob, or 'all'"
            )
        entries.append(entry if entry == "all" else anchor(entry))
    return entries


def spellings_of(given: object) -> set[str] | None:
    """Return every spelling of what `entries_of` takes, or None for all images."""
    entries = [] if given is None else entries_of(given)
    if not entries or "all" in entries:
        return None
    return {spelling for entry in entries for spelling in expand(entry)}


def anchor(entry: str) -> str:
    """Make an entry independent of the caller's directory and PATH. Symlinks stay as they are."""
    entry = os.path.expanduser(entry)
    if is_pseudo(entry) or entry.startswith("*"):
        return entry
    if "/" not in entry and not os.path.isfile(entry):
        if is_glob(entry):
            return f"*/{entry}"
        import shutil  # It brings three compressors, which a report need not wait for.

        entry = shutil.which(entry) or entry
    return os.path.join(os.getcwd(), entry) if ".." in entry else os.path.abspath(entry)


def expand(entry: str) -> set[str]:
    """Return the paths and globs, as the kernel would spell them, that an anchored entry means."""
    if not entry.startswith("/"):
        return {entry}
    # realpath resolves the leading folders of a glob, or of a file that does not exist yet.
    spellings = {entry, os.path.realpath(entry)}
    if is_glob(entry):
        found = itertools.islice(glob.iglob(entry), _MAX_EXPANSION)
        targets = (os.path.realpath(path) for path in found)
        spellings |= {target for target in targets if not matches(target, spellings)}
    return spellings


def matches(path: str, spellings: Iterable[str]) -> bool:
    """Whether any spelling names the path. `*` also matches `/`, and `[guest-user]` any VM's."""
    general = _without_guest_pid(path) if ":" in path else path
    return any(
        spelling in (path, general) or (is_glob(spelling) and _compiled(spelling).match(path))
        for spelling in spellings
    )


def _without_guest_pid(path: str) -> str:
    from opcore.model.images import kind_of  # It brings `typing`, which `dump` need not wait for.

    return path.partition(":")[0] + "]" if kind_of(path).is_guest else path


@functools.lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    """Compile a glob. fnmatch would cache 32,768, and any user can send the daemon new ones."""
    return re.compile(fnmatch.translate(pattern))
