"""The columns that a model uses, as numbers or categories, on the rows where none is missing."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import FitError, InputError, listed, nearest
from simstudy.methods.numerics.compiled import Floats, Integers
from simstudy.methods.numerics.distinct import distinct_rows
from simstudy.tables import (
    CODED,
    alike,
    as_categories,
    as_groups,
    as_numbers,
    dropped_rows,
    find_column,
    repeats,
    spelling,
    two_valued,
)

_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}\b")


@dataclass(frozen=True)
class Category:
    codes: Integers  # −1 where missing
    levels: tuple[Any, ...]
    ordered: bool = False

    def __getitem__(self, rows: Any) -> "Category":
        return Category(self.codes[rows], self.levels, self.ordered)

    def __len__(self) -> int:
        return len(self.codes)

    def counts(self) -> Integers:
        return np.bincount(self.codes, minlength=len(self.levels))

    def observed(self) -> "Category":
        """Without the levels that no row has."""
        seen = self.counts() > 0
        if seen.all():
            return self
        levels = tuple(level for level, kept in zip(self.levels, seen, strict=True) if kept)
        return Category((np.cumsum(seen) - 1)[self.codes], levels, self.ordered)

    def recoded(self, levels: Sequence[Any], name: str) -> "Category":
        """On other levels, which must include all that occur."""
        if self.levels == tuple(levels):
            return self
        seen = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        places = [place_of(level, levels, name) if held else -1 for level, held in zip(self.levels, seen, strict=True)]
        return Category(np.array([*places, -1])[self.codes], tuple(levels), self.ordered)

    def starting_at(self, baseline: Any, name: str) -> "Category":
        first = self.levels[place_of(baseline, self.levels, name)]
        return self.recoded([first, *(level for level in self.levels if level != first)], name)

    def as_numbers(self, name: str) -> Floats:
        """Two ordered levels, or yes and no, are 0 and 1. Other text has no numbers."""
        numbers = [0, 1] if self.ordered and len(self.levels) == 2 else two_valued(self.levels)
        if all(isinstance(level, int | float) for level in self.levels):
            numbers = self.levels
        if numbers is None:
            raise InputError(f"'{name}' must hold numbers, or yes and no, not labels such as '{self.levels[0]}'.")
        return np.array([*numbers, np.nan])[self.codes]

    def to_pandas(self) -> Any:
        return pd.Categorical.from_codes(self.codes, pd.Index(self.levels), self.ordered)


Variable = Floats | Category


def place_of(level: Any, levels: Sequence[Any], name: str) -> int:
    if level in levels:
        return levels.index(level)
    spelt = [spelling(known) for known in levels]
    if spelling(level) in spelt:
        return spelt.index(spelling(level))
    flags = two_valued([*levels, level]) if len(levels) == 2 else None  # yes, true and 1 are one answer
    if flags is not None and flags[0] != flags[1]:
        return int(flags[1] == flags[2])
    raise InputError(f"'{level}' is not one of the values of {name}. {nearest(level, levels)}")


def read_column(column: Any, name: str, categorical: bool = False) -> Variable:
    values = column.array if isinstance(column, pd.Series) else column
    if isinstance(values, pd.Categorical):
        return Category(values.codes.astype(np.int64), tuple(map(_plain, values.categories)), bool(values.ordered))
    values = values if hasattr(values, "dtype") else np.asarray(values)
    if values.ndim != 1:
        raise InputError(f"Column '{name}' must hold one value for each row.")
    if values.dtype.kind in "fiub":
        numbers = np.asarray(values, float)
    else:
        numbers, levels = as_categories(values, name, categorical)
        if levels:
            if not categorical and (values.dtype.kind in "mM" or all(map(_DATE.match, levels))):
                raise InputError(f"Column '{name}' holds dates. Turn them into numbers, or say categorical={name}.")
            return Category(numbers, tuple(levels))
    return as_category(numbers) if categorical else numbers


def as_category(variable: Variable) -> Category:
    """Numbers are in their own order."""
    if isinstance(variable, Category):
        return variable
    levels = np.unique(variable)
    levels, codes = levels[levels == levels], np.searchsorted(levels, variable)
    codes[codes == len(levels)] = -1  # NaN sorts last
    return Category(codes, tuple(map(_plain, levels.tolist())), ordered=True)


def _plain(level: Any) -> Any:
    return int(level) if isinstance(level, float) and level.is_integer() else level


def column_of(data: Any, name: str) -> Any:
    if not hasattr(data, "keys"):
        raise InputError(f"The data must be a data frame or a mapping of columns, not {type(data).__name__}.")
    return data[name if name in data else find_column(data.keys(), name)]


@dataclass(frozen=True)
class Variables:
    """Columns of one length."""

    columns: dict[str, Variable]
    rows: Any  # their positions in the data
    notes: tuple[str, ...] = ()
    index: Any = None  # the data frame's
    arms: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)  # the labels that a column's 0 and 1 stand for
    logical: frozenset[str] = frozenset()  # the columns whose 0 and 1 were false and true

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Any) -> "Variables":
        return replace(
            self, columns={name: column[rows] for name, column in self.columns.items()}, rows=self.rows[rows]
        )

    def labels(self) -> Any:
        """Of these rows, in the data frame."""
        return self.rows if self.index is None else self.index[self.rows]

    def fixed(self, values: Mapping[str, Any]) -> "Variables":
        """With every row given these values."""
        columns = dict(self.columns)
        for given, value in values.items():
            if not (names := [given] if given in columns else alike(list(columns), given)):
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

    def distinct(self, names: Iterable[str]) -> tuple[Integers, Integers]:
        """See :func:`distinct_rows`."""
        return distinct_rows(list(map(self.numbers, names)) or [0 * self.rows])

    def read_alike(self, data: Any, names: Iterable[str]) -> "Variables":
        """Other data's columns, in the kinds and levels of these. No value may be missing."""
        columns: dict[str, Variable] = {}
        for name in names:
            known, column = self[name], column_of(data, name)
            column = [column] if np.ndim(column) == 0 else column
            if pd.isna(np.asarray(column)).any():
                raise InputError(f"Column '{name}' has missing values, so those rows have no prediction.")
            if levels := known.levels if isinstance(known, Category) else self.arms.get(name):
                category = as_category(read_column(column, name, True)).recoded(levels, name)
                columns[name] = category if isinstance(known, Category) else category.codes.astype(float)
            else:
                columns[name] = as_numbers(np.asarray(column), name)
        rows = _length(columns) if columns else np.size(data[next(iter(data.keys()))])
        return Variables(columns, np.arange(rows), index=getattr(data, "index", None))


def _length(columns: Mapping[str, Variable]) -> int:
    if len(lengths := set(map(len, columns.values()))) > 1:
        raise InputError("The columns differ in length.")
    return lengths.pop()


def read_variables(
    data: Any,
    names: Iterable[str],
    *,
    categorical: Collection[str] = (),
    labels: Iterable[str | None] = (),
    arm: tuple[str | None, Any] = (None, ()),
    weights: str | None = None,
    incomplete: Collection[str] = (),
) -> Variables:
    """``labels`` are columns that identify groups. ``arm`` is a 0/1 column, with the label that means 1.

    A row stands for as many as ``weights`` says. Only the ``incomplete`` columns keep their missing values.
    """
    columns = {name: read_column(column_of(data, name), name, name in categorical) for name in names if name != arm[0]}
    coded, arms = getattr(data, "attrs", {}).get(CODED, {}), {}
    for name, pair in coded.items():  # so that terms and classes keep their names
        for own in alike(list(columns), name):
            if set((found := as_category(columns[own])).levels) <= {0, 1}:  # an estimator may have changed it since
                columns[own] = Category(found.recoded((0, 1), own).codes, tuple(pair), ordered=True)
    if (key := arm[0]) is not None:
        given = np.asarray(column_of(data, key))
        columns[key] = numbers = _read_arm(given, key, arm[1])
        pairs = [coded[name] for name in alike(list(coded), key)]
        arms[key] = tuple(pairs[0] if pairs else (_plain(given.item((numbers == k).argmax())) for k in (0, 1)))
    logical = frozenset(name for name in columns if pd.api.types.is_bool_dtype(column_of(data, name)))
    for name in filter(None, labels):
        columns[group_key(name)] = Category(*as_groups(column_of(data, name), name))
    variables = Variables(columns, np.arange(_length(columns)), (), getattr(data, "index", None), arms, logical)
    missing = {
        name.removeprefix(group_key("")): gaps
        for name, column in columns.items()
        if name not in incomplete
        and (gaps := column.codes < 0 if isinstance(column, Category) else np.isnan(column)).any()
    }
    kept = None
    if weights is not None:
        kept = repeats(column_of(data, weights), weights)
    if missing:
        dropped, note = dropped_rows(missing)
        variables = replace(variables, notes=(note,))
        kept = ~dropped if kept is None else kept[~dropped[kept]]
    variables = variables if kept is None else variables.take(kept)
    if not len(variables):
        raise FitError("the data has no rows")
    return variables


def group_key(name: str) -> str:
    """A column may be both a predictor and the groups' label."""
    return f"\0{name}"


def _read_arm(values: Any, name: str, treated: Any) -> Floats:
    arm: Floats = (
        as_numbers(values, name, listed(treated)) if treated or values.dtype.kind not in "fiub" else 1.0 * values
    )
    if ((arm != 0) & (arm != 1) & (arm == arm)).any():
        raise InputError(f"Column '{name}' must hold only 0 and 1, or name its treated code with treated=.")
    return arm.astype(float, copy=False)
