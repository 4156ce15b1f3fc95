"""One table for DuckDB, pandas or Spark: a row for each function in each series."""

import json
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from opanalysis.dimensions import user_name
from opanalysis.exports.options import Options
from opanalysis.extras import needed_for
from opanalysis.labels import Labels
from opanalysis.profile import Profile
from opanalysis.progress import steps
from opanalysis.series import Series
from opcore import VERSION

with needed_for("the format parquet", "pyarrow"):
    import pyarrow
    import pyarrow.parquet

_ROWS_A_GROUP = 1 << 18
_TEXT, _NUMBER = pyarrow.string(), pyarrow.int64()
# Signed, as Spark needs, and in microseconds, which every reader takes.
_TIME = pyarrow.timestamp("us", tz="UTC")
_OF_SERIES: dict[str, tuple[Any, Callable[[Series], object]]] = {
    "time": (_TIME, lambda series: series.start_ns // 1000),
    "duration_ns": (_NUMBER, lambda series: series.duration_ns),
    "host": (_TEXT, lambda series: series.host),
    "user": (_TEXT, lambda series: user_name(series.owner)),
    "uid": (_NUMBER, lambda series: series.owner),
    "job": (_TEXT, lambda series: series.key.job),
    "cgroup": (_TEXT, lambda series: series.key.cgroup),
    "rank": (_NUMBER, lambda series: series.key.rank),
    "pid": (_NUMBER, lambda series: series.key.pid),
    "thread": (_NUMBER, lambda series: series.key.thread),
    "cpu": (_NUMBER, lambda series: series.key.cpu),
    "app": (_TEXT, lambda series: series.key.app),
    "image": (_TEXT, lambda series: series.image.path),
    "build": (_TEXT, lambda series: series.image.build),
    "event": (_TEXT, lambda series: series.key.event),
}
_OF_FUNCTION = {"symbol": _TEXT, "samples": _NUMBER, "events": _NUMBER}


def write(profile: Profile, file: BinaryIO, options: Options) -> None:
    kinds = {name: kind for name, (kind, _) in _OF_SERIES.items()} | _OF_FUNCTION
    about = json.dumps({"version": VERSION, **profile.context()})
    schema = pyarrow.schema(kinds.items(), metadata={"opctl": about})
    with pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for columns in _row_groups(profile):
            writer.write_table(pyarrow.Table.from_arrays(columns, schema=schema))


def _row_groups(profile: Profile) -> Iterator[list[Any]]:
    labels = Labels(profile.symbolizer, ["symbol"], profile.series)
    listed: list[Series] = []
    # The index of its series, and then its own columns.
    rows: list[tuple[int, object, int, int]] = []
    for series in steps(profile.series, "Writing rows"):
        counts = labels.counts([series]).items()
        rows += [(len(listed), values[0], both[0], both[1]) for (_, _, values), both in counts]
        listed.append(series)
        if len(rows) >= _ROWS_A_GROUP:
            yield _columns(listed, rows)
            listed, rows = [], []
    if rows:
        yield _columns(listed, rows)


def _columns(listed: list[Series], rows: list[tuple[int, object, int, int]]) -> list[Any]:
    indices, *own = zip(*rows, strict=True)
    taken = pyarrow.array(indices)
    return [
        *(_array(list(map(of, listed)), kind).take(taken) for kind, of in _OF_SERIES.values()),
        *map(_array, own, _OF_FUNCTION.values()),
    ]


def _array(values: Any, kind: Any) -> Any:
    try:
        return pyarrow.array(values, kind)
    except UnicodeError:  # Parquet's text is UTF-8, and a path or a symbol need not be.
        return pyarrow.array([value and _as_utf8(value) for value in values], kind)


def _as_utf8(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
