"""A table's columns, found by name and read as numbers or flags. Errors name the row."""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contract import InputError, nearest

Level = Hashable  # a category's label: text or a number, or in a pandas category also a date or an interval
MISSING = ("", ".", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "<NA>")
TRUE, FALSE = {"true", "t", "yes", "y", "1", "1.0"}, {"false", "f", "no", "n", "0", "0.0"}
# A number in which one mark, if read as a thousands separator, would be well placed.
_GROUPED = {mark: rf"[-+]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+" for mark in ",."}


def find_column(columns: Iterable[Hashable], name: object) -> Any:
    """The column of that name, or else the only one that differs from it just in case or spacing."""
    columns = list(columns)
    matches = [column for column in columns if column == name] or alike(columns, name)
    if len(matches) > 1:
        raise InputError(f"Several columns are named '{name}'. Rename all but one.")
    if not matches:
        raise InputError(f"There is no column '{name}'. {nearest(name, columns)}")
    return matches[0]


def column_of(data: Any, name: object) -> Any:
    """From a data frame or a mapping, as :func:`find_column` finds it."""
    if not hasattr(data, "keys"):
        raise InputError(f"The data must be a data frame or a mapping of columns, not {type(data).__name__}.")
    column = data[name if name in data else find_column(data.keys(), name)]
    if isinstance(column, pd.DataFrame) and isinstance(data, pd.DataFrame):
        raise InputError(f"Several columns are named '{name}'. Rename all but one.")
    return column


def match_columns(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """The table, with each column that is one of ``names`` spelt as that name."""
    names = list(names)
    spelt = [column if column in names else next(iter(alike(names, column)), column) for column in table.columns]
    for name in names:
        if spelt.count(name) > 1:
            raise InputError(f"Several columns are named '{name}'. Rename all but one.")
    return table.set_axis(spelt, axis="columns")


def numbers(table: pd.DataFrame, name: object) -> NDArray[np.float64]:
    """A column of one of our own kinds of table as floats, with NaN where it is empty."""
    column = table[find_column(table.columns, name)]
    values, fault = (column, "") if pd.api.types.is_numeric_dtype(column) else parse_numbers(column, None)
    if fault:
        raise InputError(f"Column '{name}', row {fault}")
    return values.to_numpy(float, na_value=np.nan)


def flags(table: pd.DataFrame, name: object) -> NDArray[np.bool_]:
    """A column of true and false, however they are spelt. Empty is false."""
    text = table[find_column(table.columns, name)].astype("str").str.strip().str.lower()
    wrong = text.notna() & ~text.isin(TRUE | FALSE)
    if wrong.any():
        raise InputError(f"Column '{name}', row {wrong.idxmax()}: '{text[wrong].iloc[0]}' is not true or false.")
    return text.isin(TRUE).to_numpy()


def parse_numbers(column: pd.Series, decimal: str | None) -> tuple[pd.Series, str]:
    """Text as numbers, and what is wrong if it is not. ``decimal`` is the file's mark, if it shows one."""
    written = column.astype("str").str.strip()
    present = written.notna() & ~written.isin(MISSING)
    written = written[present]
    text = written if written.str.isascii().all() else written.str.normalize("NFKC")
    text = text.str.replace("[−–]", "-", regex=True).str.replace(r"^(-?)∞$", r"\1inf", regex=True)
    text = text.str.replace("(\\d)[ \u00a0\u202f'’](\\d{3})", r"\1\2", regex=True)
    mark = decimal_mark(text) or decimal
    if mark is None and (unclear := may_group_thousands(text, ",")).any():
        fault = f"{unclear.idxmax()}: the comma in '{written[unclear].iloc[0]}' may mark decimals or thousands."
        return column, f"{fault} Use a point, or name the decimal mark with decimal=."
    mark, thousands = (",", ".") if mark == "," else (".", ",")
    grouped = text.str.fullmatch(rf"{_GROUPED[thousands]}(?:\{mark}\d*)?")
    text = text.where(~grouped, text.str.replace(thousands, ""))
    mixed = text.str.contains(thousands, regex=False)
    text = text.str.replace(mark, ".")
    wrong = mixed | pd.to_numeric(text, errors="coerce").isna()
    if wrong.any():
        return column, f"{wrong.idxmax()}: '{written[wrong].iloc[0]}' is not a number."
    values = pd.Series(np.nan, column.index)
    values[present.to_numpy()] = text.astype(float).to_numpy()  # astype rounds correctly, which to_numeric does not.
    return values, ""


def may_group_thousands(text: pd.Series, mark: str) -> pd.Series:
    return text.str.fullmatch(_GROUPED[mark])


def decimal_mark(text: pd.Series) -> str | None:
    """The mark that most of these values can only be using for decimals, if any can."""
    votes = {}
    for mark, other in (",.", ".,"):
        fraction = text.str.fullmatch(rf"[-+]?[\d\{other}]*\{mark}\d+(?:[eE][-+]?\d+)?")
        votes[mark] = int((fraction & ~may_group_thousands(text, mark)).sum())
    return max(".,", key=votes.__getitem__) if any(votes.values()) else None


def cell_key(value: object) -> float | str | None:
    """Equal for a value in a table and the same value as a person or a spreadsheet spells it."""
    if value is None or value is pd.NA or value != value or value == "null":
        return None
    text = str(value).strip()
    try:
        return float(f"{float({'true': 1, 'false': 0}.get(text.lower(), text)):.12g}")
    except ValueError:
        return re.sub(r'[\s"]', "", text) if text.startswith(("[", "{")) else text


def alike(names: Iterable[Hashable], wanted: object) -> list[Any]:
    """The names that differ from the wanted one only in case or spacing."""
    return [name for name in names if _folded(name) == _folded(wanted)]


def _folded(name: object) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", str(name))).strip().casefold()
