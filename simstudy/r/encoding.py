"""Python's values as R's."""

import datetime
import functools
import numbers
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.r import wire
from simstudy.r.wire import Encoded

_LARGEST_EXACT = 2**53
Attributes = Mapping[str, Encoded]


def encode(value: Any) -> Encoded:
    """A mapping of equally long arrays becomes a data frame. Raises a ValueError for what R cannot hold."""
    if isinstance(value, np.ndarray):
        return _array(value, {})
    if isinstance(value, Mapping):
        rows = set() if isinstance(value, Arguments) else {_rows(column) for column in value.values()}
        if len(rows) == 1 and (count := rows.pop()) is not None:
            return wire.items([encode(column) for column in value.values()], _of_frame(tuple(value), count), True)
        return named_list(value)
    if value is None:
        return wire.null()
    if _is_scalar(value):
        return _scalars([value], {})
    if isinstance(value, list | tuple | range):
        if len(kinds := set(map(_kind, value)) - {"missing"}) == 1 and "other" not in kinds:
            return _scalars(value, {})
        return _scalars(value, {}) if kinds == {"integer", "real"} else wire.items([encode(item) for item in value])
    if hasattr(value, "iloc"):
        return _frame(value) if value.ndim == 2 else _column(value, _names_of(value.index, "names"))
    if hasattr(value, "isna") and hasattr(value, "dtype"):
        return _column(value, {})
    if hasattr(value, "__array__"):
        return _array(np.asarray(value), {})
    raise ValueError(f"R has nothing like a {type(value).__name__}")


def named_list(values: Mapping[Any, Any]) -> Encoded:
    return wire.items([encode(value) for value in values.values()], wire.names(tuple(map(str, values))))


def as_argument(value: Any) -> Any:
    """A parameter or an option. Its whole numbers become doubles, as they do when they are typed in R."""
    if isinstance(value, Mapping):
        return Arguments({name: as_argument(item) for name, item in value.items()})
    if isinstance(value, list | tuple):
        return [as_argument(item) for item in value]
    return float(value) if type(value) is int else value


class Arguments(dict[Any, Any]):
    """A mapping that is a named list in R, whatever its values are."""


def _rows(column: Any) -> int | None:
    if type(column) is np.ndarray or hasattr(column, "dtype"):
        return len(column) if column.ndim == 1 else None
    return len(column) if isinstance(column, list) and all(_kind(item) != "other" for item in column) else None


def _is_scalar(value: object) -> bool:
    return _kind(value) != "other"


def _kind(value: object) -> str:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return "missing"
    if isinstance(value, bool | np.bool_):
        return "logical"
    if isinstance(value, str | os.PathLike):
        return "text"
    if isinstance(value, datetime.date | np.datetime64):
        return "date"
    if isinstance(value, numbers.Number):
        return "integer" if isinstance(value, numbers.Integral) else "real"
    return "other"


def _scalars(values: Sequence[Any], attributes: Attributes) -> Encoded:
    """Python's own scalars, of which some may be missing."""
    kinds = [_kind(value) for value in values]
    if "text" in kinds or "date" in kinds or "logical" in kinds:  # pandas marks what is missing among those with NaN.
        kinds = ["missing" if kind == "real" and x != x else kind for x, kind in zip(values, kinds, strict=True)]
    missing = np.array([kind == "missing" for kind in kinds], bool)
    present = set(kinds) - {"missing"}
    if "other" in present or (len(present) > 1 and present != {"integer", "real"}):
        return wire.items([encode(value) for value in values], wire.pairs(attributes))
    pairs = list(zip(values, missing.tolist(), strict=True))
    if present == {"text"}:
        return wire.strings([None if absent else os.fspath(x) for x, absent in pairs], wire.pairs(attributes))
    if present == {"date"}:
        import pandas as pd

        return _column(pd.Series(pd.to_datetime([None if absent else x for x, absent in pairs])), attributes)
    return _numbers(np.array([False if absent else x for x, absent in pairs]), missing, attributes)


def _array(array: NDArray[Any], attributes: Attributes) -> Encoded:
    if array.ndim > 1:
        attributes = {**attributes, "dim": wire.vector(wire.INTEGER, np.array(array.shape))}
    if array.ndim != 1:
        array = array.ravel("F")
    if array.dtype.kind == "M":
        return _times(array, None, attributes)
    if array.dtype.kind == "m":
        described = {**attributes, "units": wire.strings(["secs"]), "class": wire.strings(["difftime"])}
        return _with_class(array / np.timedelta64(1, "s"), described)
    if array.dtype.kind in "OUST":
        return _scalars((array.astype(str) if array.dtype.kind == "S" else array).tolist(), attributes)
    if isinstance(array, np.ma.MaskedArray):
        return _numbers(array.data, np.ma.getmaskarray(array), attributes)
    return _numbers(array, None, attributes)


def _numbers(array: NDArray[Any], missing: NDArray[np.bool_] | None, attributes: Attributes) -> Encoded:
    kind = {"b": wire.LOGICAL, "i": wire.INTEGER, "u": wire.INTEGER, "f": wire.REAL, "c": wire.COMPLEX}.get(
        array.dtype.kind
    )
    if kind is None:
        raise ValueError(f"R has nothing like an array of {array.dtype}")
    if kind == wire.INTEGER and array.size and (largest := max(int(array.max()), -int(array.min()))) > wire.LONGEST:
        if largest > _LARGEST_EXACT:
            raise ValueError(f"R cannot hold the whole number {largest} exactly. Give it as text")
        kind = wire.REAL
    if missing is not None and missing.any():
        is_whole = kind in (wire.LOGICAL, wire.INTEGER)
        array = np.where(
            missing, wire.NA_INTEGER if is_whole else wire.NA_REAL, array.astype(np.int32 if is_whole else float)
        )
    return wire.vector(kind, array, wire.pairs(attributes))


def _with_class(numbers: NDArray[np.float64], attributes: Attributes) -> Encoded:
    return wire.vector(wire.REAL, np.where(np.isnan(numbers), wire.NA_REAL, numbers), wire.pairs(attributes), True)


def _times(times: NDArray[np.datetime64], zone: str | None, attributes: Attributes) -> Encoded:
    """Times with no zone are dates if all are at midnight, and otherwise in UTC."""
    since = times - np.datetime64(0, "D")
    days = since / np.timedelta64(1, "D")
    if zone is None and not (np.nan_to_num(days) % 1).any():
        return _with_class(days, {**attributes, "class": wire.strings(["Date"])})
    described = {**attributes, "tzone": wire.strings([zone or "UTC"]), "class": wire.strings(["POSIXct", "POSIXt"])}
    return _with_class(since / np.timedelta64(1, "s"), described)


def _column(column: Any, attributes: Attributes) -> Encoded:
    """A pandas Series or array."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return _array(np.asarray(column), attributes)
    values = getattr(column, "array", column)
    if dtype == "category":
        kinds = ["ordered", "factor"] if dtype.ordered else ["factor"]
        levels = wire.strings([str(level) for level in dtype.categories.tolist()])
        described = wire.pairs({**attributes, "levels": levels, "class": wire.strings(kinds)})
        return wire.vector(
            wire.INTEGER,
            np.where(values.codes < 0, wire.NA_INTEGER, values.codes.astype(np.int32) + 1),
            described,
            True,
        )
    if dtype.kind == "M" and getattr(dtype, "tz", None):
        zone = getattr(dtype.tz, "key", "UTC")  # R knows zones by their names, and a fixed offset has none.
        return _times(values.tz_convert(None).to_numpy(), zone, attributes)
    if dtype.kind in "biuf":
        return _numbers(values.to_numpy(dtype.numpy_dtype, na_value=0), np.asarray(values.isna()), attributes)
    texts = values.to_numpy(object, na_value=None).tolist()
    if sys.modules["pandas"].api.types.is_string_dtype(dtype):
        return wire.strings(texts, wire.pairs(attributes))
    return _scalars(texts, attributes)


def _frame(frame: Any) -> Encoded:
    columns = [_column(column, {}) for _, column in frame.items()]
    labels = tuple(frame.columns.tolist())
    if (row_names := _names_of(frame.index, "row.names")) and frame.index.is_unique:
        attributes = {"names": wire.strings(list(map(str, labels))), "class": wire.strings(["data.frame"]), **row_names}
        return wire.items(columns, wire.pairs(attributes), True)
    return wire.items(columns, _of_frame(labels, len(frame)), True)


def _names_of(index: Any, attribute: str) -> dict[str, Encoded]:
    """An index of whole numbers only counts rows."""
    return {} if index.dtype.kind in "iu" else {attribute: wire.strings(list(map(str, index.tolist())))}


@functools.lru_cache(maxsize=256)
def _of_frame(labels: tuple[Any, ...], rows: int) -> bytes:
    numbered = wire.vector(wire.INTEGER, np.array([wire.NA_INTEGER, -rows] if rows else []))
    return wire.pairs(
        {"names": wire.strings(list(map(str, labels))), "class": wire.strings(["data.frame"]), "row.names": numbered}
    )
