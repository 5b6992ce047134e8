"""Truths that are given beside a table of estimates: for each estimand, for each scenario, or for both."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError, nearest
from simstudy.measures.groups import numbered
from simstudy.measures.statistic import Flags, Floats
from simstudy.tables import alike, cell_key, cell_text, find_column


def mapped_numbers(role: str, given: Mapping[Any, Any], keys: Mapping[str, Any], rows: int) -> Floats:
    """Each row's number. ``keys`` has the estimand and the ``by`` columns.

    A label is an estimand's name, a value of one ``by`` column, or conditions such as "n=50, estimand=slope".
    """
    table = pd.DataFrame({name: np.asarray(key) for name, key in keys.items() if not isinstance(key, str)}, range(rows))
    if table.columns.empty:
        raise InputError(f"{role} is given for each estimand or scenario, so name their column with estimand= or by=.")
    groups = numbered(table)
    table = table.iloc[np.unique(groups, return_index=True)[1]]
    values = np.full(len(table), np.nan)
    plain = [label for label in given if not _has_conditions(label, table)]
    column = _column_of(role, plain, table) if plain else ""
    for label, number in given.items():
        if isinstance(number, bool) or not isinstance(number, numbers.Real) or not np.isfinite(float(number)):
            raise InputError(f"{role} must map estimands or scenarios to numbers, and has {label}: {number}.")
        if label in plain:
            meant = _meant(table[column], label, plain)
        else:
            meant = np.all([_condition(role, table, text) for text in label.split(",")], axis=0)
        if not meant.any() or (values[meant] != number)[~np.isnan(values[meant])].any():
            raise InputError(
                f"{role} has '{label}', which {'overlaps another entry' if meant.any() else 'no row meets'}."
            )
        values[meant] = number
    return values[groups]


def _has_conditions(label: object, table: pd.DataFrame) -> bool:
    return isinstance(label, str) and "=" in label and not table.isin([label]).any(axis=None)


def _column_of(role: str, labels: list[Any], table: pd.DataFrame) -> str:
    """The one column that holds all these labels."""
    lacking = {name: [label for label in labels if not _meant(table[name], label, []).any()] for name in table}
    holding = [str(name) for name, labels_left in lacking.items() if not labels_left]
    if "estimand" in holding or len(holding) == 1:
        return "estimand" if "estimand" in holding else holding[0]
    if holding:
        raise InputError(
            f"{role}'s labels are values of both {' and '.join(holding[:2])}. Write {holding[0]}={labels[0]}."
        )
    name = min(lacking, key=lambda name: (len(lacking[name]), name != "estimand"))
    known = map(cell_text, table[name].unique())
    raise InputError(
        f"{role} must map estimands or scenarios to numbers, and no {name} is {lacking[name][0]}. "
        f"{nearest(lacking[name][0], known)}"
    )


def _condition(role: str, table: pd.DataFrame, text: str) -> Flags:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"{role} has '{text.strip()}' where it needs COLUMN=VALUE.")
    return _meant(
        table[f"scenario.{name}" if f"scenario.{name}" in table else find_column(table.columns, name)], value, []
    )


def _meant(column: pd.Series, label: object, others: list[Any]) -> Flags:
    """Another spelling of a value gets the label's number too, unless it has one of its own."""
    texts = column.map(cell_text)
    is_number = column.dtype.kind in "iufb"
    same = column.map(cell_key) == cell_key(label) if is_number else texts.isin(alike(texts.unique(), label))
    return np.asarray(same & ((texts == str(label)) | is_number | ~texts.isin(list(map(str, others)))))
