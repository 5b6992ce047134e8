"""Typed columns of one length, as the reader gives them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contract import InputError, nearest
from simstudy.tables.categories import Category, Integers, Variable, as_category, place_of
from simstudy.tables.columns import alike, column_of
from simstudy.tables.values import as_numbers, read_column


@dataclass(frozen=True)
class Variables:
    """``variables[name]`` is an array of floats, or a :class:`Category`."""

    columns: dict[str, Variable]
    rows: Integers  # their positions in the data
    notes: tuple[str, ...] = ()  # what was dropped, merged or guessed
    index: Any = None  # the data frame's
    arms: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)  # the labels that a column's 0 and 1 stand for
    logical: frozenset[str] = frozenset()  # the columns whose 0 and 1 were false and true
    groups: Mapping[str, Category] = field(default_factory=dict)  # identifiers. A column may be a predictor too

    def __getitem__(self, name: str) -> Any:
        return self.columns[name] if name in self.columns else self.groups[name]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Any) -> "Variables":
        columns = {name: column[rows] for name, column in self.columns.items()}
        groups = {name: group[rows] for name, group in self.groups.items()}
        return replace(self, columns=columns, groups=groups, rows=self.rows[rows])

    def labels(self) -> Any:
        """Of these rows, in the data frame."""
        return self.rows if self.index is None else self.index[self.rows]

    def indicator(self, name: str) -> Any:
        """Which rows of an arm's column are treated."""
        values = self[name]
        if ((values != 0) & (values != 1)).any():
            raise InputError(f"Column '{name}' must hold only 0 and 1, or name its treated code with treated=.")
        return values == 1

    def fixed(self, values: Mapping[str, Any]) -> "Variables":
        """With every row given these values."""
        columns = dict(self.columns)
        for given, value in values.items():
            if not (names := [given] if given in columns else alike(columns, given)):
                raise InputError(f"'{given}' is not a covariate of the model. {nearest(given, columns)}")
            if np.ndim(value):
                raise InputError(f"Give '{given}' one value at a time.")
            name = names[0]
            if isinstance(column := columns[name], Category):
                columns[name] = replace(column, codes=np.full(len(self), place_of(value, column.levels, name)))
            else:
                number = value if isinstance(value, int | float) else as_numbers([value], name)[0]
                columns[name] = np.full(len(self), float(number))
        return Variables(columns, self.rows)

    def numbers(self, name: str) -> Any:
        """A column's values, or a category's codes."""
        return getattr(self[name], "codes", self[name])

    def read_alike(self, data: Any, names: Iterable[str]) -> "Variables":
        """Other data's columns, in the kinds and levels of these. No value may be missing."""
        columns: dict[str, Variable] = {}
        for name in names:
            known = self[name]
            column = column_of(data, name)
            column = [column] if np.ndim(column) == 0 else column
            if pd.isna(np.asarray(column)).any():
                raise InputError(f"Column '{name}' has missing values, so those rows have no prediction.")
            if levels := known.levels if isinstance(known, Category) else self.arms.get(name):
                category = as_category(read_column(column, name, True)).recoded(levels, name)
                columns[name] = category if isinstance(known, Category) else category.codes.astype(float)
            else:
                columns[name] = as_numbers(np.asarray(column), name)
        rows = common_length(columns.values()) if columns else np.size(data[next(iter(data.keys()))])
        return Variables(columns, np.arange(rows), index=getattr(data, "index", None))


def common_length(columns: Iterable[Variable]) -> int:
    if len(lengths := set(map(len, columns))) > 1:
        raise InputError("The columns differ in length.")
    return lengths.pop()


def complete_rows(columns: Mapping[str, Variable]) -> tuple[Integers | None, list[str]]:
    """Their positions, or None if that is all; and a note that counts the others."""
    missing = {name: gaps for name, column in columns.items() if (gaps := _gaps(column)) is not None}
    if not missing:
        return None, []
    dropped = np.any(list(missing.values()), axis=0)
    where = ", ".join(f"{name}: {gaps.sum():,}" for name, gaps in missing.items())
    if dropped.all():
        raise InputError(f"Every row has a missing value ({where}).")
    note = f"Dropped {dropped.sum():,} of {len(dropped):,} rows for missing values ({where})."
    return np.flatnonzero(~dropped), [note]


def _gaps(variable: Variable) -> NDArray[np.bool_] | None:
    """Which rows lack a value, or None if none does. The minimum tells that without making an array."""
    if isinstance(variable, Category):
        return variable.codes < 0 if variable.codes.min(initial=0) < 0 else None
    if not math.isnan(variable.min(initial=0)):
        return None
    return np.asarray(np.isnan(variable) if variable.ndim == 1 else np.isnan(variable).any(axis=1))
