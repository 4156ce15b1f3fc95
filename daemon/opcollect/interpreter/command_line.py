"""Finds the script or module in a Python command line, of which nothing else is kept."""

import os

from opcollect import procfs

# What stands for `python -c`, which runs a part of whatever started it, as multiprocessing's does.
INHERITED = b""
_MAX_BYTES = 8192
_WITH_VALUE = b"cmWXQ"


def read_script(pid: int) -> bytes | None:
    """Return `script_in` the command line of a process. Raises OSError, also during its exec."""
    task = procfs.living_task(pid)
    if not procfs.has_environment(task):
        raise BlockingIOError
    with open(f"/proc/{task}/cmdline", "rb") as file:
        words = file.read(_MAX_BYTES).split(b"\0")[:-1]
    return script_in(words, os.readlink(b"/proc/%d/cwd" % task))


def script_in(words: list[bytes], folder: bytes) -> bytes | None:
    """Return a script's full path, a module's name, INHERITED, or None if it reads its input."""
    rest = iter(words[1:])
    for word in rest:
        if word == b"--check-hash-based-pycs":
            next(rest, None)
        elif word == b"--" or not word.startswith(b"-") or word == b"-":
            script = next(rest, b"") if word == b"--" else word
            return None if script in (b"", b"-") else os.path.normpath(os.path.join(folder, script))
        elif not word.startswith(b"--"):
            for at, letter in enumerate(word[1:], 2):
                if letter in _WITH_VALUE:
                    value = word[at:] or next(rest, b"")
                    if letter == ord("c"):
                        return INHERITED
                    if letter == ord("m"):
                        return value or None
                    break
    return None
