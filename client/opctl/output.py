"""What commands print."""

import os
from collections.abc import Iterator

from opcore.text import printable
from opctl.streams import tell


def confirm(message: str) -> None:
    """Say that something is done, on a terminal alone, so that cron stays quiet."""
    if os.isatty(1):
        print(printable(message))


def warn(message: str) -> None:
    tell(f"opctl: warning: {printable(message)}")


def print_json(data: object, *, on_one_line: bool = False) -> None:
    import json

    print(json.dumps(data, indent=2 if os.isatty(1) and not on_one_line else None), flush=True)


def print_streamed_json(data: dict[str, object]) -> None:
    """Print an object, with each iterator among its values as an array that is never held whole."""
    import json
    from itertools import islice

    print("{", end="")
    for index, (key, value) in enumerate(data.items()):
        print(", " * bool(index) + json.dumps(key), end=": ")
        if not isinstance(value, Iterator):
            print(json.dumps(value), end="")
            continue
        print("[", end="")
        separator = ""
        while batch := list(islice(value, 1000)):
            print(separator + json.dumps(batch, indent=2 if os.isatty(1) else None)[1:-1], end="")
            separator = ", "
        print("]", end="")
    print("}", flush=True)


def print_notes(lines: list[str]) -> None:
    """Print lines to standard error, where they cannot mix with JSON or CSV."""
    for line in lines:
        tell(printable(line))
