"""The design matrix of some terms, with treatment coding."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from simstudy.contract import FitError, InputError
from simstudy.methods.formulas.coding import codings
from simstudy.methods.formulas.factors import Factors, Monotonic
from simstudy.methods.formulas.parsing import Factor, Term
from simstudy.methods.numerics.compiled import Floats
from simstudy.tables import Category, Variables, spelling

INTERCEPT = "Intercept"
MOST_COLUMNS = 1000
_MOST_VALUES = 1_000_000_000


class Step(NamedTuple):
    """A column of a monotonic term: the indicator of reaching a level."""

    coefficient: str
    factor: Factor
    level: Any


class DesignMatrix:
    def __init__(self, factors: Factors, terms: tuple[Term, ...], keep_empty_steps: bool = False) -> None:
        self.factors, self.levels = factors, {}
        self.values = values = {factor: factors[factor] for term in terms for factor in term}
        for factor, value in values.items():
            if isinstance(category := getattr(value, "category", value), Category):
                whole = keep_empty_steps and isinstance(value, Monotonic)
                self.levels[factor] = (category if whole else category.observed()).levels
                if len(self.levels[factor]) < 2:
                    raise FitError(f"'{factor.text}' is constant")
        categories = [f for f, value in values.items() if isinstance(value, Category)]
        categories += [f for f in (*factors.indicators, *factors.whole_bases) if f in values]
        self.products = codings(terms, tuple(sorted(categories, key=lambda factor: factor.place)))
        parts = [[self._labels(*part) for part in product] for product in self.products]
        if (width := sum(math.prod(map(len, labels)) for labels in parts)) > MOST_COLUMNS:
            most = "".join(
                f" '{factor.text}' has {len(self.levels[factor]):,} categories."
                for factor in sorted(self.levels, key=lambda factor: -len(self.levels[factor]))[:1]
            )
            raise InputError(f"The formula makes {width:,} columns, and the limit is {MOST_COLUMNS:,}.{most}")
        self.names: list[str] = []
        self.steps: dict[int, Step] = {}
        for product, labels in zip(self.products, parts, strict=True):
            self._name([factor for factor, _ in product], labels)

    def baselines(self) -> list[str]:
        """Each category's first level, and a monotonic predictor's last too."""
        ends = {f: (0, -1) if isinstance(self.values[f], Monotonic) else (0,) for f in self.levels}
        return [spelling(levels[end]) for factor, levels in self.levels.items() for end in ends[factor]]

    def matrix(self, rows: Any = slice(None)) -> Floats:
        """One column of the design in each row, for rows of the data that it was made with."""
        values = {factor: value[rows] for factor, value in self.values.items()}
        return self._build(values, len(self.factors.variables.rows[rows]))

    def at(self, variables: Variables) -> Floats:
        """The same for other data."""
        return self._build({factor: self.factors.at(factor, variables) for factor in self.values}, len(variables))

    def _labels(self, factor: Factor, reduced: bool) -> Any:
        value = self.values[factor]
        if factor in self.levels:
            return self.levels[factor][reduced or isinstance(value, Monotonic) :]
        if value.ndim > 1:
            return range(1 + reduced, value.shape[1] + 1)
        return [None] if reduced else self.factors.indicators.get(factor, [None])

    def _name(self, factors: list[Factor], labels: list[Any]) -> None:
        monotonic = [place for place, factor in enumerate(factors) if isinstance(self.values[factor], Monotonic)]
        if len(monotonic) > 1:
            raise InputError("A term may have only one mo().")
        for levels in itertools.product(*labels):
            pieces = [
                f.text if level is None else f"{f.text}[{level}]" for f, level in zip(factors, levels, strict=True)
            ]
            self.names.append(":".join(pieces) or INTERCEPT)
            for place in monotonic:
                pieces[place] = factors[place].text
                self.steps[len(self.names) - 1] = Step(":".join(pieces), factors[place], levels[place])

    def _build(self, values: dict[Factor, Any], rows: int) -> Floats:
        if rows * len(self.names) > _MOST_VALUES:
            raise InputError(
                f"{rows:,} rows of {len(self.names):,} columns are over the limit of {_MOST_VALUES:,} values."
            )
        matrix, start = np.empty((len(self.names), rows)), 0
        for product in self.products:
            block: Any = np.ones((1, 1))
            for number, (factor, reduced) in enumerate(product):
                columns = self._columns(factor, values[factor], reduced)
                block = (block[:, None] * columns).reshape(-1, rows) if number else columns
            matrix[start : start + len(block)], start = block, start + len(block)
        return matrix

    def _columns(self, factor: Factor, value: Any, reduced: bool) -> Any:
        if factor not in self.levels:
            if value.ndim > 1:
                return value.T[int(reduced) :]
            return value[None] if reduced or factor not in self.factors.indicators else np.stack([1 - value, value])
        levels = self.levels[factor]
        if isinstance(value, Monotonic):
            return value.category.recoded(levels, factor.text).codes >= np.arange(1, len(levels))[:, None]
        return value.recoded(levels, factor.text).codes == np.arange(int(reduced), len(levels))[:, None]
