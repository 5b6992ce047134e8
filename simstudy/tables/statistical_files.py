"""Stata's, SPSS's and R's own files. Each gives a data frame, and the labels of its columns' codes."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError, nearest

ValueLabels = dict[str, dict[Any, str]]  # by column, and then by code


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

    labelled: list[tuple[Any, dict[Any, str]]] = []

    def with_labels(values: Any, attributes: dict[str, Any]) -> Any:
        """As the haven package keeps a Stata or SPSS column."""
        labels: Any = attributes.get("labels")
        if hasattr(labels, "coords"):
            names = labels.coords[labels.dims[0]].values.tolist()
            labelled.append((values, dict(zip(labels.values.tolist(), names, strict=True))))
        return values

    def data_frame(columns: Any, attributes: dict[str, Any]) -> pd.DataFrame:
        names = attributes.get("names", ())
        if len(set(names)) < len(names):
            raise InputError(f"several of its columns are named '{pd.Series(names).mode()[0]}'. Rename all but one.")
        frame: pd.DataFrame = rdata.conversion.dataframe_constructor(columns, attributes)
        labels_by_frame[id(frame)] = {
            str(key): labels for key, column in columns.items() for values, labels in labelled if values is column
        }
        return frame

    labels_by_frame: dict[int, ValueLabels] = {}
    constructors: Any = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": data_frame,
        "haven_labelled": with_labels,
        "Date": lambda days, attributes: _times(days, "D"),
        "POSIXct": lambda seconds, attributes: _times(seconds, "s"),
    }
    try:
        with warnings.catch_warnings(action="ignore"):  # of each class that it reads as its parent, such as a tibble
            parsed = rdata.parser.parse_file(path)
            content = rdata.conversion.convert(parsed, constructors, default_encoding=encoding)
    except InputError:
        raise
    except Exception as error:  # the library has no class of its own for a file that it cannot parse
        raise ValueError(str(error) or type(error).__name__) from None
    objects = content if isinstance(content, dict) else {path.stem: content}
    frames = {str(key): value for key, value in objects.items() if isinstance(value, pd.DataFrame)}
    if not frames:
        raise InputError("it holds no data frame.")
    if name is None and len(frames) > 1:
        raise InputError(f"it has several data frames ({', '.join(frames)}). Choose one with sheet=NAME.")
    if name is not None and name not in frames:
        raise InputError(f"there is no data frame '{name}'. {nearest(name, frames)}")
    frame = frames[name or next(iter(frames))]
    return frame.rename(columns=str).reset_index(drop=True), labels_by_frame.get(id(frame), {})


def _times(values: Any, unit: Any) -> Any:
    return pd.to_datetime(np.ma.filled(np.ma.asarray(values, float), np.nan), unit=unit).to_numpy()
