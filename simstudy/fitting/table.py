"""The table that ``fit`` gives each estimator: the same complete rows, in the form that its roles ask for."""

import itertools
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simstudy.contract import InputError, Role, nearest
from simstudy.fitting.columns import Use, categories_in, columns_used, uses_of
from simstudy.fitting.request import Method, options_for
from simstudy.tables.categories import Category, distinct_values
from simstudy.tables.columns import alike, column_of, find_column
from simstudy.tables.files import Table, read_file, without_row_names
from simstudy.tables.reader import ColumnReader
from simstudy.tables.spellings import LARGEST_EXACT_FLOAT
from simstudy.tables.values import as_numbers, is_categorical, refuse_doubtful_text
from simstudy.tables.variables import Variables

_MOST_LABELS_OF_AN_OUTCOME = 4  # with more, text is a measurement with a typing error
_NUMERIC_ROLES = (Role.NUMBER, Role.ARM, Role.COUNTS)


class Prepared(NamedTuple):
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
    all_uses = [use for listed in uses.values() for use in listed]
    groups = [use.text for use in all_uses if use.role is Role.IDENTIFIER]
    groups = list(dict.fromkeys([*filter(None, [cluster]), *groups]))
    categories = [name for use in all_uses for name in categories_in(use)]
    if own.get("treated"):  # The arms are then labels.
        categories += [use.text for use in all_uses if use.role is Role.ARM]
    table = _open(data, own, groups, [*own.get("categorical", ()), *categories])
    for method, options in itertools.product(methods, option_sets):
        if columns_read := getattr(method.function, "columns_read", None):  # an estimator from equations
            names = columns_read(table.frame, options_for(method, options))
            uses[method.name] += [Use(name, "data", Role.ANY, False) for name in names]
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
    return prepared, [size, *counted.notes, *reading.notes(methods)]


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
        given = {key: own[key] for key in own.keys() & {"treated", "categorical", "codes", "order", "case", "missing"}}
        self.reader = ColumnReader(table, asks=True, **given)
        if self.reader.missing:
            self.reader.missing.refuse_unknown_columns([*names, *groups, self.weights])
        self.columns = {name: self.reader.column(name, Role.ANY) for name in names}
        self.groups = {name: self.reader.identifiers(name) for name in groups}
        roles = [{name: use.role for name, use in used.items()} for used in uses.values()]
        self.coded = self.reader.treated.code_all(self.columns, roles, self.reader.orders)

    def notes(self, methods: list[Method]) -> list[str]:
        return [
            f"In {name}, {one} is {'1' if isinstance(self.columns[name], Category) else 'the treated code'}."
            for name, (_, (_, one)) in self.coded.items()
            if one is not None and any(self._is_coded(name, method) for method in methods)
        ]

    def _is_coded(self, name: str, method: Method) -> bool:
        """An R function gets 0 and 1 only where ``treated`` asks for them."""
        if name not in self.coded or not method.keeps_labels:
            return name in self.coded
        treated, variable, uses = self.reader.treated, self.columns[name], self.uses[method.name]
        is_arm = any(uses[other].role is Role.ARM for other in alike(list(uses), name))
        is_yes_or_no = isinstance(variable, Category) and variable.observed().ones() is not None
        is_named = not is_yes_or_no or any(claim.column == name for claim in treated.claims)
        return bool(treated.labels) and (is_arm or is_named)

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
        if self._is_coded(name, method):
            values, labels = self.coded[name]
            if None in labels or (wants_numbers and not (role is Role.ARM and method.codes_arms_itself)):
                return values
            return Category(np.nan_to_num(values, nan=-1).astype(np.int64), labels, ordered=True).to_pandas()
        if isinstance(variable, Category):
            if role in _NUMERIC_ROLES:
                return self.reader.column(name, Role.NUMBER)
            is_outcome = use is not None and use.option == "outcome" and role is None
            if is_outcome and column.dtype == "str" and len(variable.levels) > _MOST_LABELS_OF_AN_OUTCOME:
                as_numbers(column, name, self.reader.table.decimal)  # names the row at fault
            return self._as_labels(name, variable, role, method)
        if name in self.reader.logical and method.keeps_labels:
            return pd.array(variable, "boolean")
        if name in self.reader.logical:
            return variable if wants_numbers else column
        unchanged = column.dtype.kind in "fiu" and np.count_nonzero(np.isnan(variable)) == column.isna().sum()
        return column if unchanged else variable

    def _as_labels(self, name: str, category: Category, role: Role | None, method: Method) -> Any:
        reader = self.reader
        column = column_of(self.frame, name)
        has_order = name in reader.orders.arranged or bool(getattr(column.dtype, "ordered", False))
        is_text = column.dtype.kind in "OMm" and not is_categorical(column)
        if is_text and not has_order and not alike(reader.categorical, name):
            if role is Role.PREDICTOR:
                refuse_doubtful_text(category, name)
            elif pd.api.types.infer_dtype(column) != "string":  # dates, or other objects
                return column
            elif role is not Role.CATEGORY:
                return _as_text(category)
        # A labelled column's codes set its baseline. They are a ranking only for an estimator that asks for one.
        has_order |= bool(reader.table.labels_of(name)) and method.role("order") is Role.ORDER
        return Category(category.codes, category.levels, has_order).to_pandas()

    def _treated_label(self, name: str) -> str:
        """A dose has none."""
        variable = self.columns[name]
        if name in self.coded:
            labels = self.coded[name][1]
            return "1" if None in labels else str(labels[1])
        return "1" if not isinstance(variable, Category) and distinct_values(variable) <= {0, 1} else ""


def _as_identifiers(groups: Category) -> Any:
    """As numbers only where those lose nothing."""
    if not all(isinstance(label, int | float) and abs(label) < LARGEST_EXACT_FLOAT for label in groups.levels):
        return _as_text(groups)
    return np.array(groups.levels)[groups.codes] if (groups.codes >= 0).all() else groups.with_values(groups.levels)


def _as_text(category: Category) -> Any:
    return pd.array(list(map(str, category.levels)), "str").take(category.codes, allow_fill=True)
