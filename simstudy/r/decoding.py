"""R's values as Python's. They arrive as the trees that ``stack`` in bridge.R makes, each of which holds several."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.r import wire

Node = dict[str, Any]
_SECONDS_IN = {"secs": 1, "mins": 60, "hours": 3600, "days": 86400, "weeks": 604800}


@dataclass(frozen=True)
class OnlyInR:
    """Stands for a value that Python has nothing like, such as a function or an S4 object."""

    r_class: str


def decode(node: Node, count: int) -> list[Any]:
    """The ``count`` values in a tree. A vector of length 1 is a scalar, and a list with names a dict."""
    if "each" in node:
        return [decode(single, 1)[0] for single in node["each"]]
    if "length" not in node:
        return [OnlyInR(node["other"][0]) if "other" in node else None] * count
    if "rows" in node:
        return _frames(node, count)
    if "fields" in node:
        rows = zip(*(decode(field, count) for field in node["fields"]), strict=True) if node["fields"] else [()] * count
        has_names = "names" in node and all(node["names"]) and len(set(node["names"])) == len(node["names"])
        return [dict(zip(node["names"], row, strict=True)) if has_names else list(row) for row in rows]
    vectors = _vectors(node, count)
    if "dim" in node and len(node["dim"]) > 1:
        return [_as_array(vector).reshape(node["dim"], order="F") for vector in vectors]
    if size(node) == 1:
        return [_scalar(vector[0]) for vector in vectors]
    if labels := labels_of(node):
        import pandas as pd

        return [pd.Series(vector, labels) for vector in vectors]
    return vectors


def size(node: Node) -> int:
    return int(node["length"][0])


def classes(node: Node) -> list[str]:
    found: list[str] = node.get("class", [])
    return found


def labels_of(node: Node) -> list[str] | None:
    """A vector's names. A table of one dimension keeps them as its dimnames."""
    labels: list[str] | None = node.get("names") or (
        node["dimnames"][0] if len(node.get("dimnames", ())) == 1 else None
    )
    return labels


def as_floats(node: Node, count: int) -> NDArray[np.float64]:
    """Numbers or logicals, with a row for each of the ``count`` values and NaN for NA."""
    values = np.asarray(node.get("values", ()))
    if values.dtype == np.int32:
        values = np.where(values == wire.NA_INTEGER, np.nan, values)
    # R's NA is a signalling NaN, with which arithmetic warns.
    return np.where(np.isnan(values), np.nan, values).reshape(count, size(node))


def _vectors(node: Node, count: int) -> list[Any]:
    """Each value as a flat array, of NumPy's or, for factors, times and missing integers, of pandas'."""
    kinds = classes(node)
    values = node.get("values")
    if values is None:
        values = np.zeros(0)
    if isinstance(values, list):
        return list(np.array(values, object).reshape(count, size(node)))
    rows = np.asarray(values).reshape(count, size(node))
    if {"factor", "Date", "POSIXct", "difftime"} & set(kinds):
        return _with_class(node, kinds, rows, count)
    if rows.dtype != np.int32:
        return list(rows.copy())
    is_logical = isinstance(values, wire.Logical)
    converted = list(rows.astype(bool if is_logical else np.int64))
    missing = rows == wire.NA_INTEGER
    for position in np.flatnonzero(missing.any(axis=1)).tolist():
        import pandas as pd

        kind = pd.arrays.BooleanArray if is_logical else pd.arrays.IntegerArray
        converted[position] = kind(converted[position], missing[position])
    return converted


def _with_class(node: Node, kinds: list[str], rows: NDArray[Any], count: int) -> list[Any]:
    import pandas as pd

    if "factor" in kinds:
        levels = ["NA" if level is None else level for level in node.get("levels", [])]
        dtype = pd.CategoricalDtype(levels, ordered="ordered" in kinds)
        return [pd.Categorical.from_codes(codes, dtype=dtype) for codes in np.maximum(rows, 0) - 1]
    numbers = as_floats(node, count)
    unit = 86400 if "Date" in kinds else _SECONDS_IN[node["units"][0]] if "difftime" in kinds else 1
    known = np.isfinite(numbers)
    spans = np.rint(np.where(known, numbers, 0) * (unit * 1e6)).astype("m8[us]")
    spans[~known] = np.timedelta64("NaT")
    if "difftime" in kinds:
        return list(spans)
    times = np.datetime64(0, "us") + spans
    if "Date" in kinds:
        return list(times.astype("M8[D]"))
    zone = next(iter(node.get("tzone", ())), "") or "UTC"
    return [pd.DatetimeIndex(row, tz="UTC").tz_convert(zone).array for row in times]


def _as_array(vector: Any) -> NDArray[Any]:
    """A matrix of integers or logicals with NA becomes one of floats, since NumPy has no other way."""
    is_masked = not isinstance(vector, np.ndarray) and vector.dtype.kind in "ib"
    return np.asarray(vector.to_numpy(float, na_value=np.nan) if is_masked else vector)


def _scalar(value: Any) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        return value.item()
    return None if type(value).__name__ == "NAType" else value


def _frames(node: Node, count: int) -> list[Any]:
    import pandas as pd

    columns: list[tuple[str, list[Any]]] = []
    for name, field in zip(node.get("names", ()), node["fields"], strict=True):
        each = [_columns(name, single, 1) for single in field["each"]] if "each" in field else None
        if each is None:
            columns += _columns(name, field, count)
        else:
            columns += [(parts[0][0], [values[0] for _, values in parts]) for parts in zip(*each, strict=True)]
    index = pd.Index(node["row_names"]) if isinstance(node.get("row_names"), list) else pd.RangeIndex(node["rows"][0])
    labels = pd.Index([name for name, _ in columns])
    frames = []
    for position in range(count):
        frame = pd.DataFrame(dict(enumerate(values[position] for _, values in columns)), index, copy=False)
        frame.columns = labels
        frames.append(frame)
    return frames


def _columns(name: str, node: Node, count: int) -> list[tuple[str, list[Any]]]:
    """A data frame's column in each of ``count`` frames. One that is a matrix becomes several, as when R prints it."""
    if "rows" in node:
        frames = _frames(node, count)
        return [(f"{name}.{inner}", [frame[inner].array for frame in frames]) for inner in frames[0]]
    if "values" not in node and "fields" in node:
        lists = decode({key: part for key, part in node.items() if key != "names"}, count)
        return [(name, [np.fromiter(cells, object, len(cells)) for cells in lists])]
    vectors = _vectors(node, count)
    if len(node.get("dim", ())) != 2:
        return [(name, vectors)]
    rows, width = node["dim"].tolist()
    inner = node.get("dimnames", [None, None])[1] or range(1, width + 1)
    names = [name] if width == 1 else [f"{name}.{label}" for label in inner]
    return [(label, [vector[k * rows : (k + 1) * rows] for vector in vectors]) for k, label in enumerate(names)]
