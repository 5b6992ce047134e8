"""Stata's, SPSS's and R's own files. Each gives a data frame, and the labels of its columns' codes."""

import dataclasses
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError, nearest

ValueLabels = dict[str, dict[float, str]]  # by column, and then by code


def read_stata_or_spss(path: Path, encoding: str | None) -> tuple[pd.DataFrame, ValueLabels]:
    import pyreadstat

    read: Any = pyreadstat.read_dta if path.suffix.lower() == ".dta" else pyreadstat.read_sav
    try:
        table, about = read(path, encoding=encoding)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from None
    value_labels = {}
    for name, labels in about.variable_value_labels.items():
        if pd.api.types.is_numeric_dtype(table[name].infer_objects()):
            value_labels[name] = {code: label for code, label in labels.items() if not isinstance(code, str)}
    return pd.DataFrame(table).replace("", None).infer_objects(), value_labels


def read_r(path: Path, name: str | None, encoding: str | None) -> tuple[pd.DataFrame, ValueLabels]:
    """rdata parses the file's bytes and evaluates nothing, unlike R's own ``load``.

    ``name`` chooses among several data frames.
    """
    import rdata

    try:
        with warnings.catch_warnings(action="ignore"):  # of each class that it reads as its parent, such as a tibble
            parsed = rdata.parser.parse_file(path)
            # A workspace also holds functions and models, which are left as they are.
            objects = _named_items(parsed.object) or {path.stem: parsed.object}
            frames = {key: value for key, value in objects.items() if "data.frame" in _classes(value)}
            return _convert(
                dataclasses.replace(parsed, object=choose_table(frames, name, "data frame", frames)), encoding
            )
    except InputError:
        raise
    except Exception as error:  # the library has no class of its own for a file that it cannot parse
        raise ValueError(str(error) or type(error).__name__) from None


def _named_items(pairs: Any) -> dict[str, Any]:
    """Of one of R's pair lists, in which a workspace keeps its objects and an object its attributes."""
    import rdata

    items = {}
    while pairs is not None and pairs.info.type is rdata.parser.RObjectType.LIST:
        items[str(rdata.conversion.convert(pairs.tag))], pairs = pairs.value
    return items


def _classes(value: Any) -> list[str]:
    import rdata

    classes = _named_items(value.attributes).get("class")
    return [] if classes is None else list(rdata.conversion.convert(classes))


def choose_table(tables: dict[str, Any], name: str | None, kind: str, likely: Collection[str]) -> Any:
    """The sheet or data frame of that name, or else the only likely one. If none is likely, the first."""
    if not tables:
        raise InputError(f"it holds no {kind}.")
    if name is None and len(likely) > 1:
        raise InputError(f"it has several {kind}s ({', '.join(likely)}). Choose one with sheet=NAME.")
    if name is not None and name not in tables:
        raise InputError(f"there is no {kind} '{name}'. {nearest(name, tables)}")
    return tables[name or next(iter(likely or tables))]


def _convert(parsed: Any, encoding: str | None) -> tuple[pd.DataFrame, ValueLabels]:
    import rdata

    labelled: dict[int, dict[float, str]] = {}  # by the id of a column's values
    value_labels: ValueLabels = {}

    def with_labels(values: Any, attributes: dict[str, Any]) -> Any:
        """As the haven package keeps a Stata or SPSS column."""
        labels: Any = attributes.get("labels")
        if hasattr(labels, "coords") and labels.dtype.kind in "fi":
            texts = labels.coords[labels.dims[0]].values.tolist()
            labelled[id(values)] = dict(zip(labels.values.tolist(), texts, strict=True))
        return values

    def data_frame(columns: dict[str, Any], attributes: dict[str, Any]) -> Any:
        names = pd.Series(attributes["names"])
        if names.duplicated().any():
            raise InputError(f"several of its columns are named '{names.mode()[0]}'. Rename all but one.")
        flat: dict[str, Any] = {}
        for key, values in columns.items():
            if id(values) in labelled:
                value_labels[str(key)] = labelled[id(values)]
            if getattr(values, "ndim", 1) == 2:  # a matrix, as scale() and poly() give
                parts = np.asarray(values).T
                flat |= {str(key) if len(parts) == 1 else f"{key}.{j + 1}": part for j, part in enumerate(parts)}
            else:
                flat[str(key)] = getattr(values, "values", values) if hasattr(values, "coords") else values
        return rdata.conversion.dataframe_constructor(flat, attributes)

    constructors: Any = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": data_frame,
        "haven_labelled": with_labels,
        "Date": lambda days, attributes: _times(days, "D"),
        "POSIXct": lambda seconds, attributes: _times(seconds, "s"),
    }
    frame: Any = rdata.conversion.convert(parsed, constructors, default_encoding=encoding)
    return frame.reset_index(drop=True), value_labels


def _times(values: Any, unit: Any) -> Any:
    return pd.to_datetime(np.ma.filled(np.ma.asarray(values, float), np.nan), unit=unit).to_numpy()
