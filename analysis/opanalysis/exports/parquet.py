"""One table for DuckDB, pandas or Spark: a row for each function in each series."""

import json
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from opanalysis.aggregate import Aggregation, Detail
from opanalysis.dataset import Dataset
from opanalysis.dimensions import DIMENSIONS, SeriesDimension, detail_of, of_scope
from opanalysis.exports.options import Options
from opanalysis.extras import needed_for
from opanalysis.progress import steps
from opanalysis.series import Series
from opcore import VERSION
from opcore.model.images import Image

with needed_for("the format parquet", "pyarrow"):
    import pyarrow
    import pyarrow.parquet

_DETAIL = Detail.FUNCTION | Detail.NEXT_FUNCTION
_ROWS_A_GROUP = 1 << 18
_TYPES = {str: pyarrow.string(), int: pyarrow.int64(), float: pyarrow.float64()}
_NUMBER = _TYPES[int]


class _Column(NamedTuple):
    """A column that is not simply a dimension. `value` gets a row's series and image."""

    kind: Any
    value: Callable[[Series, Image], object]


# The columns that follow a dimension's own, or take its place.
_EXTRA = {
    "time": {
        # Signed, as Spark needs, and in microseconds, which every reader takes.
        "time": _Column(pyarrow.timestamp("us", tz="UTC"), lambda s, _: s.start_ns // 1000),
        "duration_ns": _Column(_NUMBER, lambda series, _: series.duration_ns),
    },
    "user": {"uid": _Column(_NUMBER, lambda series, _: series.owner)},
    "image": {"build": _Column(_TYPES[str], lambda _, image: image.build)},
}


def write(profile: Dataset, file: BinaryIO, options: Options) -> None:
    """Write a column for each dimension that needs no more than the names of functions."""
    names = [name for name in DIMENSIONS if detail_of([name]) in _DETAIL]
    kinds: dict[str, Any] = {}
    for name in names:
        kinds[name] = _TYPES[DIMENSIONS[name].value_type]
        kinds |= {extra: column.kind for extra, column in _EXTRA.get(name, {}).items()}
        if name == "symbol":  # Later dimensions follow, so that these keep their places.
            kinds |= {"samples": _NUMBER, "events": _NUMBER}
    about = json.dumps({"version": VERSION, **profile.context()})
    schema = pyarrow.schema(kinds.items(), metadata={"opctl": about})
    with pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for columns in _row_groups(profile, names, kinds):
            arrays = [columns[name] for name in kinds]
            writer.write_table(pyarrow.Table.from_arrays(arrays, schema=schema))


def _row_groups(
    profile: Dataset, names: list[str], kinds: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    shared = {name: _of_series(one) for name, one in of_scope(SeriesDimension).items()}
    shared |= {name: one.value for columns in _EXTRA.values() for name, one in columns.items()}
    own = [name for name in names if name not in shared]
    aggregation = Aggregation(profile, own)
    # What many rows share, and for each row an index of that, its own values and its counts.
    parts: dict[tuple[int, Image], int] = {}
    rows: list[tuple[object, ...]] = []

    def columns() -> dict[str, Any]:
        indices, *values = zip(*rows, strict=True)
        taken = pyarrow.array(indices)
        found = {
            name: _array([value(profile.series[n], image) for n, image in parts], kinds[name])
            for name, value in shared.items()
        }
        own_columns = zip([*own, "samples", "events"], values, strict=True)
        return {name: array.take(taken) for name, array in found.items()} | {
            name: _array(column, kinds[name]) for name, column in own_columns
        }

    for number, series in enumerate(steps(profile.series, "Writing rows")):
        for (image, _, values), counts in aggregation.own([series]).items():
            rows.append((parts.setdefault((number, image), len(parts)), *values, *counts))
        if len(rows) >= _ROWS_A_GROUP:
            yield columns()
            parts, rows = {}, []
    if rows:
        yield columns()


def _of_series(dimension: SeriesDimension) -> Callable[[Series, Image], object]:
    return lambda series, _: dimension.value(series)


def _array(values: Any, kind: Any) -> Any:
    try:
        return pyarrow.array(values, kind)
    except UnicodeError:  # Parquet's text is UTF-8, and a path or a symbol need not be.
        return pyarrow.array([value and _as_utf8(value) for value in values], kind)


def _as_utf8(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
