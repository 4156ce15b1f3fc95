"""opreport's table of applications, each with its libraries indented below."""

import argparse
from collections import defaultdict
from collections.abc import Iterator

from opcore.text import printable
from oprofile.reports.cells import Cells
from oprofile.reports.columns import Columns

_TITLE_WIDTH = 17


def render(columns: Columns, arguments: argparse.Namespace) -> Iterator[str]:
    width = len(columns)
    images: dict[str, dict[str, Cells]] = defaultdict(lambda: defaultdict(lambda: Cells(width)))
    for column, one in columns.numbered_series():
        if samples := one.histogram.samples:
            images[one.key.app][one.image.path].count(column, samples, one.histogram.events)
    apps = {app: Cells(width, parts.values()) for app, parts in images.items()}
    total = Cells(width, apps.values())
    header = [] if arguments.no_header else _header(columns)

    def rows(counted: dict[str, Cells], whole: Cells) -> Iterator[tuple[str, str]]:
        order = sorted(counted, key=lambda path: (counted[path].largest_first(), path))
        for path in reversed(order) if arguments.reverse_sort else order:
            if counted[path].reaches(arguments.threshold, whole):
                label = columns.label(path, is_long=arguments.long_filenames)
                yield path, " ".join([*counted[path].pairs(whole, 9), label])

    yield from header
    for app, line in rows(apps, total):
        yield line
        nested = rows(images[app], total if arguments.global_percent else apps[app])
        if list(images[app]) != [app] and (lines := [line for _, line in nested]):
            yield from (f"\t{line}" for line in (*header, *lines))


def _header(columns: Columns) -> list[str]:
    titles = (
        title if len(title) <= _TITLE_WIDTH else title[: _TITLE_WIDTH - 3] + "..."
        for title in map(printable, columns.titles())
    )
    return [
        "".join(f"{title:>{_TITLE_WIDTH}}|" for title in titles),
        "  samples|      %|" * len(columns),
        "-" * (_TITLE_WIDTH + 1) * len(columns),
    ]
