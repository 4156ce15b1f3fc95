"""The settings that `opcontrol` remembers, in the file where sites already have them.

The file looks like shell, and is only ever data: nothing in it is expanded or run. A value is
checked when it is used, so that a bad one blocks neither `--shutdown` nor its own repair.

Quotes, `export`, comments, CRLF, a byte-order mark and UTF-16 are understood. $HOME counts only if
it belongs to the caller.
"""

import contextlib
import os
import pwd
import re
import shlex
from typing import NamedTuple

from opcore import settings_file
from opcore.atomic import replacing
from opcore.errors import DaemonUnavailable, OpctlError, UsageError
from opcore.locations import session_directory
from opcore.patterns import split_entries
from opcore.text import split_events
from opctl.client import Client

SEPARATIONS = "lib", "kernel", "thread", "cpu"
_ASSIGNMENT = re.compile(r"\s*(?:export\s+)?([A-Za-z_]\w*)(?:\[([0-9]+)\])?\s*=(.*)", re.ASCII)
_EVENT_KEY = re.compile(r"CHOSEN_EVENTS_([0-9]{1,6})")
# Every file of OProfile's names its default directory, whether or not anybody chose that.
_OLD_DEFAULT_DIR = "/var/lib/oprofile"
_CHOSEN_DIR, _STARTED_IN = "OPCTL_CHOSEN_DIR", "OPCTL_STARTED_IN"


class _Line(NamedTuple):
    text: str
    key: str | None = None
    value: str = ""


class Daemonrc:
    """The lines of a daemonrc, of which comments and unknown keys survive a `save`.

    Each getter returns None for a setting that was never made.
    """

    def __init__(self, path: str, text: str = "") -> None:
        self.path = self._source = path
        self._lines = [_parse(line) for line in text.rstrip().split("\n") if text]
        self._saved = list(self._lines)

    @classmethod
    def load(cls) -> "Daemonrc":
        path = source = os.path.join(_home(), ".oprofile", "daemonrc")
        # OProfile put changes there while its daemon ran, and may never have moved them over.
        with contextlib.suppress(OSError):
            if os.stat(f"{path}_new").st_mtime_ns > os.stat(path).st_mtime_ns:
                source = f"{path}_new"
        loaded = cls(path, _read(source))
        loaded._source = source
        return loaded

    def save(self) -> None:
        if self._lines == self._saved:
            return
        text = "".join(f"{line.text}\n" for line in self._lines)
        try:
            os.makedirs(os.path.dirname(os.path.realpath(self.path)), 0o700, exist_ok=True)
            with replacing(self.path) as file:
                file.write(text.encode(errors="surrogateescape"))
        except OSError as error:
            raise OpctlError(
                f"cannot remember the settings in {self.path}: {error.strerror}",
                hint="set HOME to a folder of your own that you can write",
            ) from None
        self._saved = list(self._lines)

    def skipped(self) -> list[str]:
        """Return `path:line` for each line that is neither a setting nor a comment."""
        return [
            f"{self._source}:{number}"
            for number, line in enumerate(self._lines, 1)
            if line.key is None and line.text.strip()[:1] not in ("", "#")
        ]

    def events(self) -> list[str] | None:
        matches = (_EVENT_KEY.fullmatch(line.key or "") for line in self._lines)
        keys = {int(match[1]): match[0] for match in matches if match}
        count = self._number("NR_CHOSEN", "--event")
        specs = [self._get(keys[n]) for n in sorted(keys) if count is None or n < count]
        if not keys and (listed := self._get("CHOSEN_EVENTS")):
            return split_events(listed)
        return [spec for spec in specs if spec] or None

    def set_events(self, specs: list[str]) -> None:
        self._lines = [x for x in self._lines if not (x.key or "").startswith("CHOSEN_EVENTS")]
        for number, spec in enumerate(specs):
            self._set(f"CHOSEN_EVENTS_{number}", spec)
        self._set("NR_CHOSEN", str(len(specs)))

    def images(self) -> list[str] | None:
        listed = self._get("IMAGE_FILTER") or ""
        return [entry.strip() for entry in split_entries(listed) if entry.strip()] or None

    def set_images(self, entries: list[str]) -> None:
        self._set("IMAGE_FILTER", ",".join(entry.replace(",", "\\,") for entry in entries))

    def separation(self) -> set[str] | None:
        flags = {
            word: self._number(f"SEPARATE_{word.upper()}", "--separate") for word in SEPARATIONS
        }
        if all(flag is None for flag in flags.values()):
            return None
        return {word for word, flag in flags.items() if flag}

    def set_separation(self, words: set[str]) -> None:
        for word in SEPARATIONS:
            self._set(f"SEPARATE_{word.upper()}", str(int(word in words)))

    def callgraph(self) -> int | None:
        return self._number("CALLGRAPH", "--callgraph")

    def set_callgraph(self, depth: int) -> None:
        self._set("CALLGRAPH", str(depth))

    def vmlinux(self) -> str | None:
        """Return the kernel's path, or "none" after --no-vmlinux."""
        return self._get("VMLINUX") or None

    def set_vmlinux(self, path: str) -> None:
        self._set("VMLINUX", path)

    def session_dir(self) -> str | None:
        path = self._get("SESSION_DIR")
        if not path or (path.rstrip("/") == _OLD_DEFAULT_DIR and self._get(_CHOSEN_DIR) != path):
            return None
        if not path.startswith(("/", "~")) or "\0" in path:
            raise self._wrong("SESSION_DIR", "a full path", "--session-dir")
        return session_directory(path)

    def set_session_dir(self, path: str) -> None:
        self._set("SESSION_DIR", path)
        if path == _OLD_DEFAULT_DIR:
            self._set(_CHOSEN_DIR, path)

    def running_in(self) -> str | None:
        """Return the directory of the daemon that `opcontrol` last started, if it still runs."""
        if not (path := self._get(_STARTED_IN)):
            return None
        try:
            with Client(path) as client:
                client.status()
        except DaemonUnavailable:
            return None
        except OpctlError:
            pass  # It runs but does not answer, and --shutdown must still find it.
        return session_directory(path)

    def set_running_in(self, path: str) -> None:
        self._set(_STARTED_IN, path)

    def live_session_dir(self) -> str | None:
        """Return the session directory that is in effect, or None for the default.

        A newly chosen one takes effect only once the daemon in the old one has gone.
        """
        chosen = self.session_dir()
        if self._get(_STARTED_IN) in (None, chosen or session_directory()):
            return chosen
        return self.running_in() or chosen

    def _get(self, key: str) -> str | None:
        return next((line.value for line in reversed(self._lines) if line.key == key), None)

    def _set(self, key: str, value: str) -> None:
        if re.search(r"[\r\n\0]", value):
            raise UsageError(f"{value!r} holds a line break", hint="give a name without one")
        if self._get(key) == value:
            return
        places = [index for index, line in enumerate(self._lines) if line.key == key]
        # Quoted, so that it stays data even for a script that sources the file.
        line = _Line(f"{key}={shlex.quote(value)}", key, value)
        if places:
            self._lines[places[-1]] = line
        else:
            self._lines.append(line)

    def _number(self, key: str, option: str) -> int | None:
        if not (value := self._get(key)):
            return None
        if not re.fullmatch("[0-9]{1,9}", value):
            raise self._wrong(key, "a number", option)
        return int(value)

    def _wrong(self, key: str, wanted: str, option: str) -> UsageError:
        number = max(number for number, line in enumerate(self._lines, 1) if line.key == key)
        return UsageError(
            f"{self._source}:{number}: {key} is {self._get(key)!r}, and not {wanted}",
            hint=f"correct that line, which is not run as shell, or give opcontrol {option}",
        )


def _parse(text: str) -> _Line:
    if not (match := _ASSIGNMENT.fullmatch(text)):
        return _Line(text)
    key = match[1] if match[2] is None else f"{match[1]}_{match[2]}"
    value = match[3].strip()
    if not value.startswith(("'", '"')):
        return _Line(text, key, re.split(r"(?:^|\s+)#", value)[0].removesuffix(";"))
    try:
        return _Line(text, key, shlex.split(value.removesuffix(";"), comments=True)[0])
    except ValueError:  # A quote is left open.
        return _Line(text)


def _home() -> str:
    """Return the effective user's home. Under sudo, HOME may still be the caller's."""
    home = os.environ.get("HOME", "")
    with contextlib.suppress(OSError):
        if os.stat(home).st_uid == os.geteuid():
            return home
    try:
        return pwd.getpwuid(os.geteuid()).pw_dir
    except KeyError:
        return "/nonexistent" if os.geteuid() else "/root"


def _read(path: str) -> str:
    if not os.path.exists(path):
        return ""
    hint = "move it away, and give opcontrol the settings again"
    return settings_file.read(path, "settings file", hint=hint, errors="surrogateescape")
