"""The people over whom predictions are averaged: the sample, or a target that it is post-stratified to."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.contract import FitError, InputError
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.distinct import distinct_rows
from simstudy.methods.ordinal.model import Model, distinct_variables
from simstudy.tables import Category, Variables, as_numbers, column_of, match_columns, read_table


def population(model: Model, target: Any = None) -> tuple[Variables, Floats, list[str]]:
    """Rows, their shares and notes.

    A target that has all the covariates is predicted directly. With only some, the sample's people in each
    of its cells share that cell's weight.
    """
    covariates = [name for name in model.predictors if name != model.treatment]
    if target is None:
        first, numbers = distinct_variables(model.distinct, covariates)
        return model.distinct.take(first), np.bincount(numbers, model.weight) / model.weight.sum(), []
    table = _as_table(target, [*covariates, model.target_weight])
    given = [name for name in covariates if name in table]
    if not given:
        raise InputError(f"target has none of the covariates: {', '.join(covariates)}.")
    cells = model.variables.read_alike(table, given)
    weight = np.ones(1)
    if len(cells) > 1:
        if model.target_weight not in table:
            raise InputError(f"target has no column '{model.target_weight}'. Name its weights with target_weight=.")
        weight = as_numbers(np.asarray(column_of(table, model.target_weight)), model.target_weight)
    if not (np.isfinite(weight).all() and weight.min() >= 0 and weight.sum() > 0):
        raise InputError("The target's weights must be numbers, none negative and not all 0.")
    notes = [f"Averages are over the target population, by {', '.join(given)}."]
    if unused := [str(name) for name in table if name not in (*given, model.target_weight)]:
        notes.append(f"The target's column(s) {', '.join(unused)} are not covariates of the model, and play no part.")
    if given == covariates:
        return cells, weight / weight.sum(), notes
    return model.distinct, _within_cells(model, cells, weight / weight.sum()), notes


def _as_table(target: Any, names: list[str]) -> Any:
    if isinstance(target, str | os.PathLike):
        return match_columns(read_table(target), names)
    if isinstance(target, Mapping):
        columns = [np.atleast_1d(column) for column in target.values()]
        if len({len(column) for column in columns} - {1}) > 1:
            raise InputError("The target's columns differ in length.")
        return dict(zip(target, np.broadcast_arrays(*columns), strict=True))
    if not hasattr(target, "columns"):
        raise InputError("target must be a file, a data frame or a mapping of columns.")
    return match_columns(target, names)


def _within_cells(model: Model, cells: Variables, shares: Floats) -> Floats:
    both = [np.concatenate([part.numbers(name) for part in (cells, model.distinct)]) for name in cells.columns]
    first, numbers = distinct_rows(both)
    of_cell, of_row = numbers[: len(cells)], numbers[len(cells) :]
    wanted, held = np.bincount(of_cell, shares, len(first)), np.bincount(of_row, model.weight, len(first))
    for row in np.flatnonzero((shares > 0) & (held[of_cell] == 0)):
        values = [
            f"{name}={column.levels[column.codes[row]] if isinstance(column, Category) else f'{column[row]:g}'}"
            for name, column in cells.columns.items()
        ]
        raise FitError(
            f"the sample has nobody in the target's cell {', '.join(values)}; give the target every covariate"
        )
    return np.asarray(model.weight * wanted[of_row] / held[of_row])
