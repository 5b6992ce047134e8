"""Columns of data about people: arms, categories, counts and missing values."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import FitError, InputError
from simstudy.tables.columns import FALSE, TRUE, cell_key, parse_numbers

MAX_PEOPLE = 50_000_000


def two_valued(values: Any, treated: Any = (), position: int = 0) -> Any:
    """The values as 0 and 1 if they are two labels of which one is in ``treated``, or true and false, or yes and no.

    Otherwise None. If both labels are in ``treated``, the one at ``position`` counts. Missing values stay
    missing, and letter case is ignored.
    """
    codes, levels = pd.factorize(pd.Series(values))
    if len(levels) > 12:
        return None
    spelt = [spelling(level) for level in levels]
    labels = [spelling(label) for label in (treated if isinstance(treated, list | tuple) else [treated])]
    named = [label for label in labels if label in spelt]
    if named and len(set(spelt)) <= 2:
        ones = {named[min(position, len(named) - 1)]}
    elif set(spelt) <= TRUE | FALSE:
        ones = TRUE
    else:
        return None
    return np.array([*(level in ones for level in spelt), np.nan], float)[codes]


def as_numbers(values: Any, name: str, treated: Any = (), position: int = 0) -> Any:
    """Numbers as they are, and two-valued labels as 0 and 1."""
    if (coded := two_valued(values, treated, position)) is not None:
        return coded
    column = pd.Series(values).infer_objects()
    numbers, fault = (column, "") if pd.api.types.is_numeric_dtype(column) else parse_numbers(column, None)
    if not fault:
        return numbers.to_numpy(float, na_value=np.nan)
    levels = sorted(set(map(str, column.dropna())))
    if len(levels) <= 4:
        held = ", ".join(map(repr, levels))
        raise InputError(f"Column '{name}' holds {held}. For two labels, name the one that means 1 with treated=.")
    raise InputError(f"Column '{name}' is not numeric: row {fault}")


def as_categories(values: Any, name: str) -> tuple[Any, list[str]]:
    """Each value's place among the sorted levels, and those. Numbers come back as they are, with no levels."""
    column = pd.Series(values).infer_objects()
    if column.hasnans:
        raise FitError(f"column '{name}' has missing values")
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float), []
    codes, levels = pd.factorize(column.astype("str"))
    numeric = pd.to_numeric(levels, errors="coerce").notna()
    # Mostly numbers: a typing error must not turn a measurement into dozens of categories.
    if numeric.mean() > 0.5:
        if numeric.all():
            return column.to_numpy(float), []
        raise InputError(
            f"Column '{name}' holds numbers, and also '{levels[~numeric][0]}'. Correct it, or say categorical={name}."
        )
    merged, distinct = pd.factorize(levels.map(spelling), sort=True)
    return merged[codes], list(distinct)


def repeats(counts: Any, name: str) -> Any:
    """Each row's position, as many times as its count says."""
    counts = as_numbers(counts, name)
    if not (np.isfinite(counts) & (counts >= 0) & (counts == np.round(counts))).all():
        raise InputError(f"weights={name} must hold counts of people: whole numbers, none negative.")
    if counts.sum() > MAX_PEOPLE:
        raise InputError(f"weights={name} counts {counts.sum():,.0f} people, and the limit is {MAX_PEOPLE:,}.")
    return np.repeat(np.arange(len(counts)), counts.astype(np.int64))


def complete_rows(table: pd.DataFrame, names: Sequence[Any]) -> tuple[pd.DataFrame, str]:
    """The rows with a value in each of these columns, and a sentence about the others."""
    missing = table[list(dict.fromkeys(names))].isna()
    dropped = missing.any(axis="columns")
    if not dropped.any():
        return table, ""
    where = ", ".join(f"{name}: {count:,}" for name, count in missing.sum().items() if count)
    if dropped.all():
        raise InputError(f"Every row has a missing value ({where}).")
    return table[~dropped], f"Dropped {dropped.sum():,} of {len(table):,} rows for missing values ({where})."


def spelling(level: Any) -> str:
    """Equal for labels that differ only in letter case, spacing or how a number is written."""
    key = cell_key(str(level).removeprefix("level "))
    return (
        f"{key:.12g}"
        if isinstance(key, float)
        else " ".join(unicodedata.normalize("NFKC", str(key)).casefold().split())
    )
