"""Reads opctl.toml."""

import os
import re
import tomllib

from opcore import settings_file
from opcore.errors import UsageError
from opcore.settings import parse_value

DEFAULT_CONFIG = "/etc/opctl/opctl.toml"
_SHOWN_LENGTH = 80


def read_config(path: str | None) -> dict[str, object]:
    """Return a config file's settings, checked but as written.

    None stands for the default file, which is the only one that may be absent.
    """
    if path is None:
        if _is_absent(DEFAULT_CONFIG):
            return {}
        path = DEFAULT_CONFIG
        hint = "repair or remove it, or give --config another file"
    else:
        hint = "give --config a file that you can read"
    text = settings_file.read(path, "config file", hint=hint)
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise _syntax_error(path, text, str(error)) from error
    values: dict[str, object] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        try:
            if name in values:
                raise UsageError(f"{name} is set twice", hint="remove one of the two lines")
            parse_value(name, value)
        except UsageError as error:
            raise UsageError(f"{_place(path, text, key)}: {error.message}", error.hint) from None
        values[name] = value
    return values


def _is_absent(path: str) -> bool:
    """Whether there is surely no such file, and so no filter that sampling would go without.

    A dangling symlink, as to a mount that is not up yet, may hide one.
    """
    try:
        os.lstat(path)
    except FileNotFoundError:
        folder = os.path.dirname(path)
        return os.path.isdir(folder) or not os.path.islink(folder)
    except PermissionError:
        return os.geteuid() != 0  # A site may close the service's folder to its users.
    except OSError:
        pass  # Reading it says why.
    return False


def _syntax_error(path: str, text: str, complaint: str) -> UsageError:
    """Return the error for tomllib's complaint, with its line and, if possible, a correction.

    tomllib gives no line for something that is left open, so that is blamed on the last.
    """
    lines = text.rstrip().split("\n")
    place = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)$", complaint)
    number = min(int(place[1]), len(lines)) if place and place[1] else len(lines)
    line, cause = lines[number - 1].strip(), complaint[: place.start() if place else None]
    hint = 'write each setting once, as name = "value", with text in straight quotes'
    if unquoted := re.fullmatch(r"([\w-]+)\s*[=:]\s*([\w ./%~*-]+?)\s*(#.*)?", line, re.ASCII):
        name, value = unquoted[1], unquoted[2]
        value = value.lower() if value.lower() in ("true", "false") else f'"{value}"'
        hint = hint if "overwrite" in cause else f"write {name} = {value}"
    return UsageError(f"{path}:{number}: cannot read {line[:_SHOWN_LENGTH]!r}: {cause}", hint)


def _place(path: str, text: str, key: str) -> str:
    """Return `path:line` for the line that sets this key, or the path if it cannot be found."""
    match = re.search(rf"""^[ \t]*[\["']*{re.escape(key)}["']?[ \t]*[=\].]""", text, re.MULTILINE)
    if match is None:
        return path
    line = text.count("\n", 0, match.start()) + 1
    return f"{path}:{line}"
