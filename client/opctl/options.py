"""Turns the options of `start`, as typed or as Python values, into a request for the daemon."""

import os
from collections.abc import Mapping
from typing import Any

from opcore import patterns
from opcore.config import read_config
from opcore.errors import UsageError
from opcore.settings import SETTINGS, parse_value


def start_request(
    options: Mapping[str, object], config: str | os.PathLike[str] | None
) -> dict[str, Any]:
    """Return the request for `start`. It is checked here too, so a mistake starts no daemon."""
    given = {name: _plain(value) for name, value in options.items() if value is not None}
    if "image" in given:
        given["image"] = entries = patterns.entries_of(options["image"])
        for folder in filter(os.path.isdir, (entry for entry in entries if entry != "all")):
            raise UsageError(
                f"image: {folder} is a folder", hint=f"write '{folder}/*' for everything in it"
            )
    for name, value in given.items():
        parse_value(name, value)
    return {
        "command": "start",
        "options": {name: given[name] for name in SETTINGS if name in given},
        "config": None if config is None else read_config(os.fspath(config)),
    }


def _plain(value: object) -> object:
    if isinstance(value, list | tuple | set | frozenset | range):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
