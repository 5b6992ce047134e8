"""The design matrix of some terms, with treatment coding.

formulaic always spans a term's margins. R does not: in ``x:w + x:a`` it leaves out a level of ``a``. This follows R.
"""

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from simstudy.contract import FitError, InputError
from simstudy.methods.formulas.factors import Factors
from simstudy.methods.formulas.parsing import Factor, Term
from simstudy.methods.numerics.compiled import Booleans, Floats, Integers
from simstudy.tables import Category, Variable, Variables, spelling

INTERCEPT = "Intercept"
MOST_COLUMNS = 1000
_MOST_VALUES = 1_000_000_000
Product = tuple[tuple[Factor, bool], ...]  # each factor, and whether it leaves out its first level


class Step(NamedTuple):
    """A column of a monotonic term: the indicator of reaching a level."""

    coefficient: str
    factor: Factor
    level: Hashable


class DesignMatrix:
    def __init__(self, factors: Factors, terms: tuple[Term, ...], keep_empty_steps: bool = False) -> None:
        self.factors = factors
        self.values = {factor: factors[factor] for term in terms for factor in term}
        self.levels: dict[Factor, tuple[Hashable, ...]] = {}
        for factor, value in self.values.items():
            if isinstance(value, Category):
                whole = keep_empty_steps and factor in factors.monotonic
                self.levels[factor] = (value if whole else value.observed()).levels
                if len(self.levels[factor]) < 2:
                    raise FitError(f"'{factor.text}' is constant")
        coded = {*self.levels, *factors.indicators, *factors.whole_bases} - factors.monotonic
        categories = [factor for factor in self.values if factor in coded]
        self.products = codings(terms, tuple(sorted(categories, key=lambda factor: factor.place)))
        parts = [[self._labels(*part) for part in product] for product in self.products]
        if (width := sum(math.prod(map(len, labels)) for labels in parts)) > MOST_COLUMNS:
            most = ""
            if self.levels:
                largest = max(self.levels, key=lambda factor: len(self.levels[factor]))
                most = f" '{largest.text}' has {len(self.levels[largest]):,} categories."
            raise InputError(f"The formula makes {width:,} columns, and the limit is {MOST_COLUMNS:,}.{most}")
        self.names: list[str] = []
        self.steps: dict[int, Step] = {}
        for product, labels in zip(self.products, parts, strict=True):
            self._name([factor for factor, _ in product], labels)

    def baselines(self) -> list[str]:
        """Each category's first level, and a monotonic predictor's last too."""
        ends = {f: (0, -1) if f in self.factors.monotonic else (0,) for f in self.levels}
        return [spelling(levels[end]) for factor, levels in self.levels.items() for end in ends[factor]]

    def matrix(self, rows: Integers | slice = slice(None)) -> Floats:
        """One column of the design in each row, for rows of the data that it was made with."""
        values = {factor: value[rows] for factor, value in self.values.items()}
        return self._build(values, len(self.factors.variables.rows[rows]))

    def at(self, variables: Variables) -> Floats:
        """The same for other data."""
        return self._build({factor: self.factors.at(factor, variables) for factor in self.values}, len(variables))

    def _labels(self, factor: Factor, reduced: bool) -> Sequence[Hashable]:
        value = self.values[factor]
        if isinstance(value, Category):
            return self.levels[factor][reduced or factor in self.factors.monotonic :]
        if value.ndim > 1:
            return range(1 + reduced, value.shape[1] + 1)
        return [None] if reduced else self.factors.indicators.get(factor, [None])

    def _name(self, factors: list[Factor], labels: list[Sequence[Hashable]]) -> None:
        monotonic = [place for place, factor in enumerate(factors) if factor in self.factors.monotonic]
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

    def _build(self, values: dict[Factor, Variable], rows: int) -> Floats:
        if rows * len(self.names) > _MOST_VALUES:
            raise InputError(
                f"{rows:,} rows of {len(self.names):,} columns are over the limit of {_MOST_VALUES:,} values."
            )
        matrix = np.empty((len(self.names), rows))
        start = 0
        for product in self.products:
            block: Floats | Booleans = np.ones((1, 1))
            for number, (factor, reduced) in enumerate(product):
                columns = self._columns(factor, values[factor], reduced)
                block = (block[:, None] * columns).reshape(-1, rows) if number else columns
            matrix[start : start + len(block)] = block
            start += len(block)
        return matrix

    def _columns(self, factor: Factor, value: Variable, reduced: bool) -> Floats | Booleans:
        if not isinstance(value, Category):
            if value.ndim > 1:
                return value.T[int(reduced) :]
            return value[None] if reduced or factor not in self.factors.indicators else np.stack([1 - value, value])
        levels = self.levels[factor]
        codes = value.recoded(levels, factor.text).codes
        if factor in self.factors.monotonic:
            return codes >= np.arange(1, len(levels))[:, None]
        return codes == np.arange(int(reduced), len(levels))[:, None]


@functools.lru_cache(maxsize=256)
def codings(terms: tuple[Term, ...], categories: tuple[Factor, ...]) -> tuple[Product, ...]:
    """Find the products of factors that make up a design.

    Parameters
    ----------
    terms : tuple of Term
        In the order of their degree.
    categories : tuple of Factor
        The factors whose columns add up to a constant, in the order in which the formula first names them.

    Returns
    -------
    tuple of Product
        R's columns. Where those are redundant whatever the data, as for ``y ~ a:b``, fewer with the same span.
    """
    products: list[Product] = []
    spanned: set[frozenset[Factor]] = set()
    for term, reduced in zip(terms, _reduced_by_r(terms, categories), strict=True):
        # A category with all its levels spans what the term spans without it, and its contrasts besides.
        whole = [factor for factor in term if factor in categories and factor not in reduced]
        subsets = (subset for size in range(len(whole) + 1) for subset in itertools.combinations(whole, size))
        margins = [frozenset(term).difference(whole).union(subset) for subset in subsets]
        new = [margin for margin in margins if margin not in spanned]
        spanned.update(new)
        for present, complete in _merged(new):
            products.append(tuple((f, f in categories and f not in complete) for f in term if f in present))
    return tuple(products)


def _reduced_by_r(terms: tuple[Term, ...], categories: tuple[Factor, ...]) -> list[list[Factor]]:
    """A category has contrasts if the rest of its term is empty, or lies within an earlier term."""
    reduced = []
    for number, term in enumerate(terms):
        rests = {factor: set(term) - {factor} for factor in categories if factor in term}
        earlier = ((), *terms[:number])
        reduced.append([factor for factor, rest in rests.items() if any(map(rest.issubset, earlier))])
    if () not in terms and categories:
        # The first category of the first term that has one stands in for the intercept.
        number, first = next((n, factor) for n, term in enumerate(terms) for factor in categories if factor in term)
        reduced[number] = [factor for factor in reduced[number] if factor != first]
    return reduced


def _merged(margins: list[frozenset[Factor]]) -> list[tuple[frozenset[Factor], frozenset[Factor]]]:
    """As few products as span the margins: the factors of each, and those of them that keep all their levels."""
    merged: list[tuple[frozenset[Factor], frozenset[Factor]]] = []
    for margin in margins:
        complete: frozenset[Factor] = frozenset()
        while partners := [
            (present, kept)
            for present, kept in merged
            if kept == complete and present < margin and len(margin - present) == 1
        ]:
            merged.remove(partners[0])
            complete |= margin - partners[0][0]
        merged.append((margin, complete))
    return merged
