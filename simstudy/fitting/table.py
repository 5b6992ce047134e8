"""The table that ``fit`` gives each estimator: the same complete rows, in the form that its roles ask for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contract import InputError, Role, nearest
from simstudy.fitting.columns import Use, categories_in, columns_used, uses_of
from simstudy.fitting.request import Method
from simstudy.tables import (
    Category,
    ColumnReader,
    Table,
    Variables,
    alike,
    as_numbers,
    column_of,
    find_column,
    read_file,
    refuse_doubtful_text,
    spelling,
    without_row_names,
)
from simstudy.tables.spellings import LARGEST_EXACT_FLOAT

_MOST_LABELS_OF_AN_OUTCOME = 4  # with more, text is a measurement with a typing error
_NUMERIC_ROLES = (Role.NUMBER, Role.ARM, Role.COUNTS)


@dataclass(frozen=True)
class Prepared:
    table: pd.DataFrame
    options: dict[str, object]  # that follow from how the table was read


def prepare_tables(
    data: object, methods: list[Method], option_sets: list[dict[str, Any]], own: Mapping[str, Any]
) -> tuple[dict[str, Prepared], list[str]]:
    """Each method's table, with no missing value in a column that any fit uses; and what was done to get that."""
    weights, cluster = own.get("weights"), own.get("cluster")
    if weights and any(value == weights for value in option_sets[0].values() if isinstance(value, str)):
        raise InputError(f"'{weights}' is given as weights and in another option too, which would count it twice.")
    uses = {method.name: list(uses_of(method, option_sets)) for method in methods}
    groups = [use.text for listed in uses.values() for use in listed if use.role is Role.IDENTIFIER]
    groups = list(dict.fromkeys([*filter(None, [cluster]), *groups]))
    categories = [name for listed in uses.values() for use in listed for name in categories_in(use)]
    if own.get("treated"):  # The arms are then labels.
        categories += [use.text for listed in uses.values() for use in listed if use.role is Role.ARM]
    table = _open(data, own, groups, [*own.get("categorical", ()), *categories])
    reading = _Reading(table, {name: columns_used(listed, table.frame) for name, listed in uses.items()}, groups, own)
    if not any(method.role("order") is Role.ORDER for method in methods):
        reading.reader.orders.refuse_unused()

    as_people = bool(weights) and not all(method.takes_weights_itself for method in methods)
    counted = reading.complete(set(), as_people)
    prepared = {}
    for method in methods:
        tolerated = method.tolerates_missing(option_sets[0])
        expanded = as_people and not method.takes_weights_itself
        rows = reading.complete(tolerated, expanded) if tolerated or expanded != as_people else counted
        prepared[method.name] = reading.prepared(method, rows)
    size = f"{len(counted):,} {'people' if as_people else 'rows'}"
    size += f" in {len(counted.groups[cluster].observed().levels):,} clusters." if cluster else "."
    return prepared, [size, *counted.notes, *reading.notes]


def _open(data: object, own: Mapping[str, Any], groups: list[str], categories: list[str]) -> Table:
    file_options = {key: own[key] for key in ("sheet", "encoding", "sep", "decimal") if key in own}
    if isinstance(data, str | os.PathLike):
        return read_file(data, identifiers=groups, categories=categories, **file_options)
    if file_options:
        raise InputError(f"{next(iter(file_options))} is for a file, and the data is already in memory.")
    return Table(pd.DataFrame(data))


class _Reading:
    """Every column that is used, read once. ``uses`` has each method's columns."""

    def __init__(
        self, table: Table, uses: dict[str, dict[str, Use]], groups: list[str], own: Mapping[str, Any]
    ) -> None:
        self.frame = table.frame
        self.uses = uses
        self.weights = own.get("weights")
        self.weights_column = self.weights and find_column(self.frame.columns, self.weights)
        names = [name for used in uses.values() for name, use in used.items() if use.role is not Role.IDENTIFIER]
        if not any(uses.values()):  # the estimators read what they like
            names = [name for name in without_row_names(self.frame) if name not in groups]
        names = [name for name in dict.fromkeys(names) if name != self.weights_column]
        for name in own.get("categorical", ()):
            if not alike(names, name):
                raise InputError(f"categorical names '{name}', which no fit uses. {nearest(name, names)}")
        answers = {
            key: own[key] for key in ("treated", "categorical", "codes", "order", "case", "missing") if key in own
        }
        self.reader = ColumnReader(table, asks=True, **answers)
        self.reader.refuse_unknown_columns([*names, *groups, *filter(None, [self.weights])])
        self.columns = {name: self.reader.column(name, Role.ANY) for name in names}
        self.groups = {name: self.reader.identifiers(name) for name in groups}
        self.notes: list[str] = []
        self.coded: dict[str, tuple[NDArray[np.float64], tuple[object, ...]]] = {}  # as 0 and 1, with the two labels
        self._code_two_valued()

    def complete(self, incomplete: set[str], as_people: bool) -> Variables:
        if as_people or not self.weights:
            return self.reader.complete(self.columns, self.groups, self.weights, incomplete)
        weights = {self.weights: self.reader.column(self.weights, Role.COUNTS)}
        return self.reader.complete(self.columns | weights, self.groups, None, incomplete)

    def prepared(self, method: Method, rows: Variables) -> Prepared:
        uses = self.uses[method.name]
        options = {}
        # Row names, and counts that have been applied, must not turn up among a formula's "all other columns".
        kept = {*without_row_names(self.frame), *self.columns, *self.groups}
        if self.weights and method.takes_weights_itself:
            options["weights"] = self.weights_column
        elif self.weights and method.declares_roles:
            kept.discard(self.weights_column)
        table = self.frame.loc[:, self.frame.columns.isin(kept)]
        forms = {name: _as_identifiers(group) for name, group in self.groups.items()}
        for name in self.columns:
            use = uses.get(name) or next((uses[other] for other in alike(list(uses), name)), None)
            forms[name] = self._form(name, use, method)
        for name, form in forms.items():
            table[name] = table[find_column(self.frame.columns, name)] = form
        arms = [name for name, use in uses.items() if use.role is Role.ARM]
        if method.codes_arms_itself and any(name in self.coded for name in arms):
            options["treated"] = list(map(self._treated_label, arms))
        return Prepared(table if len(rows) == len(table) and not self.weights else table.take(rows.rows), options)

    def _form(self, name: str, use: Use | None, method: Method) -> Any:
        """An option with no annotated role gets two labels as 0 and 1, and other text as text."""
        variable = self.columns[name]
        column = column_of(self.frame, name)
        role = use.role if use and method.is_annotated(use.option) else None
        wants_numbers = role is None or role in _NUMERIC_ROLES
        if name in self.coded:
            values, labels = self.coded[name]
            if None in labels or (wants_numbers and not (role is Role.ARM and method.codes_arms_itself)):
                return values
            return Category(np.nan_to_num(values, nan=-1).astype(np.int64), labels, ordered=True).to_pandas()
        if isinstance(variable, Category) and role in _NUMERIC_ROLES:
            return self.reader.column(name, Role.NUMBER)
        if isinstance(variable, Category):
            is_outcome = use is not None and use.option == "outcome" and role is None
            if is_outcome and column.dtype == "str" and len(variable.levels) > _MOST_LABELS_OF_AN_OUTCOME:
                as_numbers(column, name, self.reader.table.decimal)  # names the row at fault
            return self._as_labels(name, variable, role, method)
        if name in self.reader.logical:
            return variable if wants_numbers else column
        unchanged = column.dtype.kind in "fiu" and np.count_nonzero(np.isnan(variable)) == column.isna().sum()
        return column if unchanged else variable

    def _as_labels(self, name: str, category: Category, role: Role | None, method: Method) -> Any:
        reader = self.reader
        column = column_of(self.frame, name)
        has_order = name in reader.orders.arranged or bool(getattr(column.dtype, "ordered", False))
        is_text = column.dtype.kind in "OMm" and not isinstance(column.dtype, pd.CategoricalDtype)
        if is_text and not has_order and not alike(reader.categorical, name):
            if role is Role.PREDICTOR:
                refuse_doubtful_text(category, name)
            elif pd.api.types.infer_dtype(column) != "string":  # dates, or other objects
                return column
            elif role is not Role.CATEGORY:
                return _as_text(category)
        # A labelled column's codes set its baseline. They are a ranking only for an estimator that asks for one.
        has_order |= bool(reader.value_labels(name)) and method.role("order") is Role.ORDER
        return Category(category.codes, category.levels, has_order).to_pandas()

    def _code_two_valued(self) -> None:
        """Yes and no, and any two labels of which ``treated`` names one, with a note for each."""
        reader = self.reader
        positions: dict[str, int] = {}  # of each arm, among its method's
        for used in self.uses.values():
            for place, name in enumerate(name for name, use in used.items() if use.role is Role.ARM):
                positions.setdefault(name, place)
        unused = {spelling(label): label for label in reader.treated}
        reordered = []  # yes and no, which an unnamed order has put the other way round
        for name in sorted(self.columns, key=lambda name: positions.get(name, len(positions))):
            variable = self.columns[name]
            coded = reader.two_valued(variable, name, name in positions, positions.get(name, 0))
            if coded is None:
                continue
            values, (_, one) = coded
            codes = [code for code, label in reader.value_labels(name).items() if label == one]
            named = [unused.pop(spelling(label), None) for label in (one, *codes)]
            is_labels = isinstance(variable, Category)
            keeps_its_order = name in reader.orders.arranged and name not in positions and not any(named)
            has_yes_first = isinstance(variable, Category) and variable.ones() == [True, False]
            if keeps_its_order and has_yes_first and not alike(reader.orders.named, name):
                reordered.append(name)
            is_recoded = isinstance(variable, Category) or not np.array_equal(values, variable, equal_nan=True)
            if is_recoded and not keeps_its_order:
                self.coded[name] = coded
                if one is not None:
                    self.notes.append(f"In {name}, {one} is {'1' if is_labels else 'the treated code'}.")
        if len(reordered) > 1:
            raise InputError(
                f"order would reverse both '{reordered[0]}' and '{reordered[1]}'. Name the columns that you mean, "
                f"as in order={{{reordered[1]}: [yes, no]}}."
            )
        if unused:
            held = ", ".join(sorted({str(value) for name in positions for value in self._some_values(name)}))
            hint = f"The arms hold: {held}." if held else "In a formula, C(column, baseline) chooses a baseline."
            raise InputError(
                f"treated={next(iter(unused.values()))} is not one of the two values of any column. {hint}"
            )

    def _some_values(self, name: str) -> Any:
        variable = self.columns[name]
        return variable.levels[:4] if isinstance(variable, Category) else column_of(self.frame, name).unique()[:4]

    def _treated_label(self, name: str) -> str:
        """A dose has none."""
        variable = self.columns[name]
        if name in self.coded and None not in self.coded[name][1]:
            return str(self.coded[name][1][1])
        is_indicator = name in self.coded or (
            not isinstance(variable, Category) and set(pd.unique(variable[~np.isnan(variable)])) <= {0, 1}
        )
        return "1" if is_indicator else ""


def _as_identifiers(groups: Category) -> Any:
    """As numbers only where those lose nothing."""
    if not all(isinstance(label, int | float) and abs(label) < LARGEST_EXACT_FLOAT for label in groups.levels):
        return _as_text(groups)
    return np.array(groups.levels)[groups.codes] if (groups.codes >= 0).all() else groups.with_values(groups.levels)


def _as_text(category: Category) -> Any:
    return pd.array(list(map(str, category.levels)), "str").take(category.codes, allow_fill=True)
