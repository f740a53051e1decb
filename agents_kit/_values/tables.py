"""What the values of numpy, pandas, Arrow and polars hold. A library is looked up, never imported."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

_NARROW = 1000


@dataclass(frozen=True)
class Rows:
    """A table or array that has not been read yet."""

    count: int
    slice: Callable[[int, int], list[Any]]
    width: int = 1
    labelled: bool = False
    """Each row is a label and a value, and the whole a JSON object."""


def converter_for(value: object) -> Callable[[Any], Any] | None:
    """For a data library's value, the function that gives `Rows` or a Python value."""
    for base in type(value).__mro__:
        if (library := str(base.__module__).partition(".")[0]) in _CONVERTERS:
            return partial(_CONVERTERS[library], sys.modules[library])
    return None


def _numpy(np: Any, value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        return str(value)
    if value.ndim == 0:
        return _numpy_items(np, np.atleast_1d(value))[0]
    if value.ndim == 1:
        return Rows(len(value), lambda start, stop: _numpy_items(np, value[start:stop]))
    grid = np.asarray(value) if isinstance(value, np.matrix) else value  # A matrix's rows are matrices.
    width = grid[:1].size
    at_once = grid.dtype.kind in "biufUO" and width <= _NARROW  # Wider rows are `Rows` in their turn.
    read = partial(_numpy_items, np) if at_once else list
    return Rows(len(grid), lambda start, stop: read(grid[start:stop]), width)


def _numpy_items(np: Any, array: Any) -> list[Any]:
    """As `tolist`, except where that would change the meaning of the items."""
    kind = array.dtype.kind
    if names := array.dtype.names:
        return _records(names, [list(array[name]) for name in names])
    if kind == "f" and array.dtype.type is not np.float64:  # A float32 of 0.1 is not 0.10000000149011612.
        array = array.astype(str).astype(float)
    if kind == "M" or (kind == "m" and np.datetime_data(array.dtype)[0] in ("Y", "M")):
        return [None if text == "NaT" else text for text in array.astype(str).tolist()]
    if kind == "c":
        array = array.astype(complex)
    return list((array.astype("timedelta64[us]") if kind == "m" else array).tolist())


def _pandas(pd: Any, value: Any) -> Any:
    if value is pd.NaT or value is pd.NA:
        return None
    if isinstance(value, pd.DataFrame):
        return _frame(pd, value)
    if isinstance(value, pd.Series):
        return _series(pd, value)
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        return Rows(len(value), lambda start, stop: _column(value[start:stop]))
    if isinstance(value, pd.Timestamp) and value.nanosecond:
        return value.isoformat()
    return value if isinstance(value, datetime | timedelta) else str(value)


def _frame(pd: Any, frame: Any) -> Rows:
    levels = range(frame.index.nlevels if _has_labels(pd, frame.index) else 0)
    labels = ["index" if name is None else name for name in frame.index.names[: len(levels)]]
    # The columns keep their names, so a label that clashes with one is the one to be numbered.
    names = _distinct([*frame.columns, *labels])
    names = names[frame.shape[1] :] + names[: frame.shape[1]]

    def rows(start: int, stop: int) -> list[Any]:
        part = frame.iloc[start:stop]
        columns = [part.index.get_level_values(level) for level in levels]
        return _records(names, map(_column, [*columns, *(column for _, column in part.items())]))

    return Rows(len(frame) if names else 0, rows, len(names))


def _series(pd: Any, series: Any) -> Rows:
    if not _has_labels(pd, series.index):
        return Rows(len(series), lambda start, stop: _column(series.iloc[start:stop]))
    index = series.index
    if not index.is_unique or (index.dtype == object and index.inferred_type not in ("string", "date")):
        # Repeated, nested or mixed labels cannot be the keys of an object.
        return _frame(pd, series.to_frame("value" if series.name is None else series.name))

    def pairs(start: int, stop: int) -> list[Any]:
        part = series.iloc[start:stop]
        return list(zip(_column(part.index), _column(part), strict=True))

    return Rows(len(series), pairs, 2, labelled=True)


def _has_labels(pd: Any, index: Any) -> bool:
    """Whether an index says more than each row's position."""
    counts = pd.api.types.is_integer_dtype(index.dtype) and index.equals(pd.RangeIndex(len(index)))
    return index.name is not None or not (counts or index.empty)


def _column(column: Any) -> list[Any]:
    np = sys.modules["numpy"]
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "f":
        return _numpy_items(np, column.to_numpy())
    return list(column.tolist())


def _arrow(pa: Any, value: Any) -> Any:
    if isinstance(value, pa.Table | pa.RecordBatch):
        names = _distinct(value.column_names)

        def rows(start: int, stop: int) -> list[Any]:
            return _records(names, (_arrow_items(pa, column) for column in value[start:stop].columns))

        return Rows(len(value) if names else 0, rows, len(names))
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return Rows(len(value), lambda start, stop: _arrow_items(pa, value[start:stop]))
    return _arrow_items(pa, pa.repeat(value, 1))[0] if isinstance(value, pa.Scalar) else str(value)


def _arrow_items(pa: Any, column: Any) -> list[Any]:
    kind = column.type
    if pa.types.is_float32(kind):
        column = column.cast(pa.string()).cast(pa.float64())
    elif getattr(kind, "unit", None) == "ns":  # Python has no nanoseconds, and Arrow would ask for pandas.
        makers = {pa.TimestampType: lambda unit: pa.timestamp(unit, kind.tz), pa.DurationType: pa.duration}
        column = column.cast(makers.get(type(kind), pa.time64)("us"), safe=False)
    return list(column.to_pylist())


def _polars(pl: Any, value: Any) -> Any:
    value = value.collect() if isinstance(value, pl.LazyFrame) else value
    if isinstance(value, pl.DataFrame):

        def rows(start: int, stop: int) -> list[Any]:
            return _records(value.columns, (_polars_items(pl, c) for c in value[start:stop].iter_columns()))

        return Rows(value.height if value.width else 0, rows, value.width)
    if isinstance(value, pl.Series):
        return Rows(len(value), lambda start, stop: _polars_items(pl, value[start:stop]))
    return str(value)


def _polars_items(pl: Any, column: Any) -> list[Any]:
    return list((column.cast(pl.String).cast(pl.Float64) if column.dtype == pl.Float32 else column).to_list())


def _records(names: Iterable[str], columns: Iterable[list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _distinct(labels: Iterable[Any]) -> list[str]:
    """Column labels as JSON keys. Levels are joined with dots, and a repeated name is numbered."""
    repeats: dict[str, int] = {}
    for label in labels:
        name = base = ".".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
        while name in repeats:
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        repeats[name] = 0
    return list(repeats)


_CONVERTERS: dict[str, Callable[[Any, Any], Any]] = {
    "numpy": _numpy,
    "pandas": _pandas,
    "pyarrow": _arrow,
    "polars": _polars,
}
