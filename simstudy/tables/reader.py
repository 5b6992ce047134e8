"""The one reader: a file or a frame becomes typed columns, on the rows where none is missing."""

import os
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from simstudy.contract import FitError, InputError, Role, listed
from simstudy.tables.categories import Category, Floats, Integers, Variable, as_category, distinct_values, plain_level
from simstudy.tables.columns import Level, alike, column_of
from simstudy.tables.files import Table, read_file
from simstudy.tables.missing_codes import MissingCodes, MissingOption, question_codes, without_codes
from simstudy.tables.orders import OrderOption, Orders
from simstudy.tables.spellings import Case, spell_a_number_twice, spelling
from simstudy.tables.treated import Treated, arms_first
from simstudy.tables.values import as_groups, as_numbers, as_written, is_categorical, refuse_doubtful_text
from simstudy.tables.variables import Variables, common_length, complete_rows

MAX_PEOPLE = 50_000_000


def read_columns(
    source: Any,
    roles: Mapping[str, Role],
    *,
    groups: Iterable[str | None] = (),
    weights: str | None = None,
    incomplete: Collection[str] = (),
    treated: Sequence[Level] = (),
    categorical: Collection[str] = (),
    codes: Collection[str] = (),
    order: OrderOption | Orders = None,
    case: Literal["merge", "keep"] | None = None,
    missing: MissingOption = None,
    sheet: str | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
) -> Variables:
    """Read some columns of a table by their roles, and drop the rows in which one is missing.

    A file is real data, so what is ambiguous in it raises a question. Data in memory may be simulated,
    and is never questioned.

    Parameters
    ----------
    source
        A file's path, a data frame, or a mapping of columns.
    roles
        The :class:`simstudy.Role` of each column to read. Names match in any letter case.
    groups
        Columns to read as identifiers, even if they have another role too.
    weights
        A column of counts of people. Each row is repeated that many times.
    incomplete
        Columns that keep their missing values.
    treated
        For two-valued labels, the one that means 1. With several arms, one for each, in their order.
    categorical
        Columns whose numbers are categories.
    codes
        Columns with value labels, to read as the numbers behind those.
    order
        Levels from lowest to highest: a list, several lists, or a mapping of column to list.
    case
        Whether short labels that differ only in letter case, such as AA and Aa, are one level.
    missing
        Codes that mean a missing value: a list, or a mapping of column to list. An empty list keeps them all.
    sheet, encoding, sep, decimal
        For a file: its sheet or R object, and what to use in place of a guess.

    Returns
    -------
    Variables
        Each column as an array of floats or a ``Category``, with ``notes`` on what was dropped, merged or guessed.

    Examples
    --------
    >>> from simstudy import Role, read_columns
    >>> data = {"y": [1.5, None, 2.0], "arm": ["drug", "drug", "placebo"]}
    >>> read = read_columns(data, {"y": Role.NUMBER, "arm": Role.ARM}, treated=["drug"])
    >>> read["arm"].tolist(), read.notes
    ([1.0, 0.0], ('Dropped 1 of 3 rows for missing values (y: 1).',))
    """
    identifiers = [*filter(None, groups), *(name for name, role in roles.items() if role is Role.IDENTIFIER)]
    is_file = isinstance(source, str | os.PathLike)
    if is_file:
        categories = [*listed(categorical), *(name for name, role in roles.items() if role is Role.CATEGORY)]
        source = read_file(source, sheet, encoding, sep, decimal, identifiers, categories)
    reader = ColumnReader(source, is_file, treated, categorical, order, case, missing, codes)
    names = [name for name, role in roles.items() if role is not Role.IDENTIFIER]
    read = {name: reader.column(name, roles[name], position) for name, position in arms_first(names, [roles]).items()}
    columns = {name: read[name] for name in names}
    variables = reader.complete(columns, {name: reader.identifiers(name) for name in identifiers}, weights, incomplete)
    if reader.missing:
        reader.missing.refuse_unknown_columns([*roles, *identifiers, weights])
    if not isinstance(order, Orders):  # A caller that passes its own Orders has more columns to order.
        reader.orders.refuse_unused()
    return variables


class ColumnReader:
    """Holds the answers that apply to all the columns of one table. See :func:`read_columns`."""

    def __init__(
        self,
        source: Any,
        asks: bool,
        treated: Sequence[Level] = (),
        categorical: Collection[str] = (),
        order: OrderOption | Orders = None,
        case: Literal["merge", "keep"] | None = None,
        missing: MissingOption = None,
        codes: Collection[str] = (),
        asks_about_codes: bool = True,
    ) -> None:
        if case not in (None, "merge", "keep"):
            raise InputError(f"case must be merge or keep, not {case}.")
        self.table = source if isinstance(source, Table) else Table(source)
        self.asks = asks
        self.asks_about_codes = asks and asks_about_codes
        self.treated = Treated(treated, self.table)
        self.categorical, self.codes = listed(categorical), listed(codes)
        for name in self.codes:
            if not self.table.labels_of(name):
                raise InputError(f"codes names '{name}', which has no value labels.")
        self.orders = order if isinstance(order, Orders) else Orders(order)
        self.case: Case = case or ("ask" if asks else "keep")
        self.missing = None if missing is None and not asks else MissingCodes(missing)
        self.notes = list(self.table.notes)
        self.arms: dict[str, tuple[Level, Level]] = {}
        self.logical: set[str] = set()

    def complete(
        self, columns: dict[str, Variable], groups: dict[str, Category], weights: str | None, incomplete: Container[str]
    ) -> Variables:
        """These columns on the rows where none is missing, each repeated as ``weights`` says."""
        counts = {} if weights is None else {weights: self.column(weights, Role.COUNTS)}
        everything = groups | counts | columns
        rows = np.arange(common_length(everything.values()))
        kept, dropped = complete_rows({name: column for name, column in everything.items() if name not in incomplete})
        for name, people in counts.items():
            kept = rows if kept is None else kept
            kept = np.repeat(kept, _people(np.asarray(people)[kept], name))
        if not len(rows if kept is None else kept):
            raise FitError("the data has no rows")
        index = getattr(self.table.frame, "index", None)
        notes = (*dropped, *self.notes)
        variables = Variables(columns, rows, notes, index, self.arms, frozenset(self.logical), groups)
        return variables if kept is None else variables.take(kept)

    def column(self, name: str, role: Role, arm_position: int | None = None) -> Variable:
        """All the rows of one column. An arm comes with its position among the arms."""
        column = column_of(self.table.frame, name)
        value_labels = self.table.labels_of(name)
        codes = self.missing.spellings(name, value_labels, named_only=role is Role.COUNTS) if self.missing else None
        column = _without_labels(column, codes) if codes else column
        variable = as_written(column, name, matrix=role is Role.PREDICTOR)
        is_text = isinstance(variable, Category) and not is_categorical(column)
        if not isinstance(variable, Category):
            variable = without_codes(variable, codes) if codes else variable
            variable = self._with_codes_settled(variable, name, role, value_labels)
            if _is_logical(column):
                self.logical.add(name)
        if isinstance(variable, Category):
            count = len(variable.levels)
            variable = self._with_spellings_merged(variable, name, role)
            if is_text and len(variable.levels) < count:  # Its spellings may be all that kept it from being numbers.
                numbers = as_written(np.array(variable.levels, object), name)
                if not isinstance(numbers, Category):
                    variable = variable.with_values(numbers.tolist())
        if role in (Role.NUMBER, Role.COUNTS, Role.ARM):
            return self._as_numbers(variable, column, name, arm_position)
        if role is Role.CATEGORY or (self.categorical and alike(self.categorical, name)):
            variable = as_category(variable)
            is_text = False
        variable = self.orders.arrange(variable, name)
        if is_text and role is not Role.ANY and isinstance(variable, Category) and not variable.ordered:
            refuse_doubtful_text(variable, name)
        return variable

    def identifiers(self, name: str) -> Category:
        column = column_of(self.table.frame, name)
        codes = self.missing and self.missing.spellings(name, self.table.labels_of(name), named_only=True)
        groups = as_groups(column, name)
        if codes:
            kept = [-1 if spelling(label) in codes else place for place, label in enumerate(groups.levels)]
            groups = Category(np.array([*kept, -1])[groups.codes], groups.levels).observed()
        if groups.levels and isinstance(groups.levels[-1], str):
            groups = self._with_spellings_merged(groups, name, Role.IDENTIFIER)
        return groups

    def _with_codes_settled(self, values: Floats, name: str, role: Role, value_labels: Mapping[float, str]) -> Variable:
        """A column whose values all have labels becomes those, unless it is 0 and 1 and ``treated`` names neither."""
        if self.asks_about_codes and self.missing and not self.missing.is_settled(name) and role is not Role.COUNTS:
            question_codes(values, name, value_labels)
        if not value_labels or role is Role.COUNTS or alike(self.codes, name):
            return values
        present = distinct_values(values)
        named = set(map(spelling, self.treated.labels)) & set(map(spelling, value_labels.values()))
        if not present <= value_labels.keys():
            return values
        if present <= {0, 1} and not named:
            if 1 in value_labels and (note := f"In {name}, the code 1 is {value_labels[1]}.") not in self.notes:
                self.notes.append(note)
            return values
        category = as_category(values)
        texts = [value_labels[code] for code in category.levels]
        if not isinstance(numbers := as_written(np.array(texts, object), name), Category):
            return category.with_values(numbers.tolist())  # the labels are numbers themselves
        levels = tuple(dict.fromkeys(texts))
        return Category(np.array([*map(levels.index, texts), -1])[category.codes], levels)

    def _with_spellings_merged(self, category: Category, name: str, role: Role) -> Category:
        # More than two labels cannot be an arm, so there is no doubt that its spellings are one.
        is_misspelt = self.case == "keep" and role in (Role.ARM, Role.NUMBER) and len(category.levels) > 2
        is_measured = role in (Role.NUMBER, Role.COUNTS) and spell_a_number_twice(map(str, category.levels))
        case = "merge" if is_misspelt or is_measured else self.case
        category, notes = category.with_spellings_merged(name, case, identifiers=role is Role.IDENTIFIER)
        if not self.asks and len({str(level).casefold() for level in category.levels}) < len(category.levels):
            notes.append(f"In {name}, labels that differ only in letter case are different levels.")
        self.notes += [note for note in notes if note not in self.notes]
        return category

    def _as_numbers(self, variable: Variable, column: Any, name: str, arm_position: int | None) -> Floats:
        if coded := self.treated.two_valued(variable, name, arm_position):
            values, labels = coded
        elif isinstance(variable, Category):
            column = variable.to_pandas() if self.table.labels_of(name) else column
            values = as_numbers(column, name, self.table.decimal)
            labels = (0, 1)
        else:
            values = variable
            labels = (False, True) if name in self.logical else (0, 1)
        if arm_position is not None:
            self.arms[name] = plain_level(labels[0]), plain_level(labels[1])
        return values


def whole_counts(counts: Floats, option: str, name: str) -> Floats:
    if (counts != np.round(counts)).any():
        raise InputError(
            f"{option}={name} must hold counts of people, and it has fractions such as {counts[counts % 1 != 0][0]:g}. "
            "Sampling weights are not counts, and this estimator does not take them: rounded or scaled, they would "
            "give SEs for people who were never observed."
        )
    if not (np.isfinite(counts) & (counts >= 0)).all():
        raise InputError(f"{option}={name} must hold counts of people, none of them negative or infinite.")
    return counts


def _people(counts: Floats, name: str) -> Integers:
    if whole_counts(counts, "weights", name).sum() > MAX_PEOPLE:
        raise InputError(f"weights={name} counts {counts.sum():,.0f} people, and the limit is {MAX_PEOPLE:,}.")
    return counts.astype(np.int64)


def _is_logical(column: object) -> bool:
    kind = getattr(getattr(column, "dtype", None), "kind", "O")
    return bool(kind == "b" or (kind == "O" and pd.api.types.infer_dtype(column) == "boolean"))


def _without_labels(column: Any, spellings: set[str]) -> Any:
    """Text or a category, less the labels that mean a missing value."""
    if getattr(getattr(column, "dtype", None), "kind", "O") in "fiub":
        return column
    column = pd.Series(column)
    labels = [label for label in column.dropna().unique() if spelling(label) in spellings]
    return column.cat.remove_categories(labels) if is_categorical(column) else column.mask(column.isin(labels))
