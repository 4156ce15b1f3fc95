"""Rows as CSV, in which a name can be neither a terminal escape nor a formula."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

from opcore.text import printable

# With the apostrophe itself, so that a reader can always take one off.
_NEED_AN_APOSTROPHE = ("=", "+", "-", "@", "'")


def write_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]], output: TextIO) -> None:
    import csv  # Only its users pay for it.

    columns = list(dict.fromkeys(columns))
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = "\n".join(map(printable, value.replace("\\", r"\x5c").split("\n")))
    return f"'{text}" if text.lstrip().startswith(_NEED_AN_APOSTROPHE) else text
