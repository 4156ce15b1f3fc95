"""Finds the script or module in a Python command line, of which nothing else is kept."""

import os

from opcollect import procfs

# What stands for `python -c`, which runs a part of whatever started it, as multiprocessing's does.
INHERITED = b""
# This comes between the working folder and a relative path as it was typed.
_THEN_TYPED = "/./"
_MAX_BYTES, _MAX_ENVIRONMENT_BYTES = 8192, 1 << 20
_WITH_VALUE = b"cmWXQ"
# These modules take the rest of the command line as Python itself would.
_LAUNCHERS = b"mpi4py", b"mpi4py.futures"


def read_script(pid: int, *, is_new: bool) -> bytes | None:
    """Return `script_in` the command line of a process. Raises OSError, also during its exec.

    One that is not new may have left its first folder, unless it is where its $PWD says.
    """
    task = procfs.living_task(pid)
    if not procfs.has_environment(task):
        raise BlockingIOError
    words, folder = _words(task, "cmdline", _MAX_BYTES), os.readlink(b"/proc/%d/cwd" % task)
    is_first = is_new or b"PWD=" + folder in _words(task, "environ", _MAX_ENVIRONMENT_BYTES)
    return script_in(words, folder if is_first else None)


def _words(task: int, name: str, max_bytes: int) -> list[bytes]:
    with open(f"/proc/{task}/{name}", "rb") as file:
        return file.read(max_bytes).split(b"\0")[:-1]


def script_in(words: list[bytes], folder: bytes | None) -> bytes | None:
    """Return a script for `name_of`, a module's name, INHERITED, or None if it reads its input."""
    rest = iter(words[1:])
    for word in rest:
        if word == b"--check-hash-based-pycs":
            next(rest, None)
        elif word == b"--" or not word.startswith(b"-") or word == b"-":
            script = next(rest, b"") if word == b"--" else word
            return None if script in (b"", b"-") else _in_folder(script, folder)
        elif not word.startswith(b"--"):
            for at, letter in enumerate(word[1:], 2):
                if letter in _WITH_VALUE:
                    value = word[at:] or next(rest, b"")
                    if letter == ord("c"):
                        return INHERITED
                    if letter == ord("m"):
                        return _launched(value, list(rest), folder) or value or None
                    break
    return None


def _launched(module: bytes, words: list[bytes], folder: bytes | None) -> bytes | None:
    """A launcher's own options have values too, which must not be taken for the script."""
    if module in _LAUNCHERS and words and (words[0] == b"-m" or not words[0].startswith(b"-")):
        return script_in([module, *words[:2]], folder)
    return None


def _in_folder(script: bytes, folder: bytes | None) -> bytes:
    if folder is None or os.path.isabs(script):
        return os.path.normpath(script)
    return folder.rstrip(b"/") + _THEN_TYPED.encode() + script


def name_of(script: bytes) -> str:
    return os.path.normpath(os.fsdecode(script))


def full_path(file: str, script: bytes | None) -> str:
    """Before 3.9, and under a launcher, the main script's code has the path that was typed."""
    typed = os.fsdecode(script or b"").partition(_THEN_TYPED)[2]
    is_typed = typed and os.path.normpath(file) == os.path.normpath(typed)
    return name_of(script) if script and is_typed else file
