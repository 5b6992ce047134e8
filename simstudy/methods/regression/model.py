"""A regression's data and formula, read and checked."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from simstudy.contract import FitError, InputError, Role, listed
from simstudy.methods.formulas.design import INTERCEPT, DesignMatrix
from simstudy.methods.formulas.factors import Factors
from simstudy.methods.formulas.parsing import Data, read_formula, variables_of
from simstudy.methods.numerics.compiled import Booleans, Floats
from simstudy.methods.numerics.regression import Scaling
from simstudy.tables import Category, Variables, as_category, read_columns

Train = str | float | None
_MOST_CLASSES = 50


class RegressionModel:
    """``train`` is a 0/1 column that marks the rows to fit, or the share of rows to draw for that."""

    def __init__(
        self,
        data: Data,
        formula: str,
        categorical: Sequence[str] = (),
        groups: str | None = None,
        train: Train = None,
        rng: np.random.Generator | None = None,
    ) -> None:
        marker = train if isinstance(train, str) and not train.replace(".", "").isdigit() else None
        self.formula = read_formula(formula, data, (groups, marker))
        self.predictors, self.outcome_name = variables_of(*self.formula.terms), self.formula.outcome.text
        names = [*self.formula.outcome.variables, *self.predictors]
        self.categorical = listed(categorical)
        roles = dict.fromkeys(names, Role.FORMULA) | ({marker: Role.ARM} if marker else {})
        variables = read_columns(data, roles, groups=[groups], categorical=self.categorical)
        self.notes = list(variables.notes)
        self.held_out = None
        if train is not None:
            fitted = variables.indicator(marker) if marker else _drawn(len(variables), float(train), rng)
            if fitted.all() or not fitted.any():
                raise FitError(f"train={train} leaves no rows to {'test on' if fitted.all() else 'fit'}")
            variables, self.held_out = variables.take(fitted), variables.take(~fitted)
            self.notes.append(f"Fitted to {len(variables):,} rows, and tested on the other {len(self.held_out):,}.")
        self.variables = variables
        self.factors = Factors(variables)
        self.group_name = groups or ""
        self.groups = None if groups is None else variables.groups[groups].observed()

    @cached_property
    def design(self) -> DesignMatrix:
        if not self.formula.terms:
            raise InputError("The formula has no terms. For the mean alone, write 'y ~ 1'.")
        return DesignMatrix(self.factors, self.formula.terms)

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling(self.design.matrix(), self.design.names[0] == INTERCEPT)

    def outcome(self, variables: Variables | None = None) -> Floats | Category:
        factor = self.formula.outcome
        return self.factors[factor] if variables is None else self.factors.at(factor, variables)

    def numbers(self, variables: Variables | None = None) -> Floats:
        """The outcome as numbers, in the fitted rows or in others."""
        outcome = self.outcome(variables)
        return outcome.as_numbers(self.outcome_name) if isinstance(outcome, Category) else outcome

    def numeric_outcome(self) -> Floats:
        if (outcome := self.numbers()).ndim > 1:
            raise InputError(f"The outcome '{self.outcome_name}' must be one column of numbers.")
        if outcome.min() == outcome.max():
            raise FitError(f"the outcome '{self.outcome_name}' is constant")
        return outcome

    def classes(self) -> Category:
        classes = as_category(self.outcome()).observed()
        if (count := len(classes.levels)) < 2:
            raise FitError(f"the outcome '{self.outcome_name}' is constant")
        if count > _MOST_CLASSES:
            raise InputError(f"'{self.outcome_name}' has {count:,} classes, and the limit is {_MOST_CLASSES}.")
        return classes

    def rows_of(self, data: Data | None) -> tuple[Variables, pd.Index]:
        """The predictors of new data, or else the fitted rows, and the index that predictions get."""
        variables = self.variables if data is None else self.variables.read_alike(data, self.predictors)
        return variables, variables.labels()


def _drawn(rows: int, share: float, rng: np.random.Generator | None) -> Booleans:
    if not 0 < share < 1:
        raise InputError(f"train must be a column, or a share between 0 and 1, not {share:g}.")
    return (rng or np.random.default_rng(1)).permutation(rows) < math.floor(share * rows + 1e-9)
