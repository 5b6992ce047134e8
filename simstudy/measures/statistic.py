"""Statistics that carry their own Monte Carlo error, for many groups of replications at once.

Values come as a matrix, with a row for each group and NaN where there is no value. To first order a
smooth statistic is a weighted sum of row means. Arithmetic on a Statistic keeps those weights by
the chain rule, which is the delta method. The MCSE is the root of the summed squared influences.
"""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Column = NDArray[np.float64]  # a value for each group
Matrix = NDArray[Any]  # a row for each group


def is_constant(values: Matrix) -> bool:
    """Whether it is one number that NumPy has broadcast. Knowing so saves time and memory, and changes no result."""
    return not any(values.strides)


def count(events: Matrix) -> Integers:
    # Eight booleans at a time, which is ten times as fast as summing them.
    counts: Integers = np.bitwise_count(np.packbits(events, axis=1)).sum(axis=1, dtype=np.int64)
    return counts


def mean(values: Matrix) -> Statistic:
    """The mean of the values that are not NaN, with the MCSE sd/√n."""
    values = np.asarray(values, float)
    totals = values.sum(axis=1)
    sizes = np.full(len(values), values.shape[1])
    known = None
    if np.isnan(totals).any():
        known = ~np.isnan(values)
        values = np.where(known, values, 0.0)
        totals = values.sum(axis=1)
        sizes = count(known)
    centre = totals / sizes
    deviations = Deviations(values, centre, known, sizes)
    return Statistic(centre, ((1 / np.sqrt(sizes * (sizes - 1.0)), deviations),))


def share(events: Matrix, known: Matrix) -> Statistic:
    """The share of the known replications in which an event occurs, with the MCSE √(p(1 − p)/n)."""
    sizes = count(known)
    return _share(events, count(events & known) / sizes, known, sizes)


def from_influence(value: Column, influence: Matrix, sizes: Integers) -> Statistic:
    """A statistic whose error is the sum of each replication's ``influence``."""
    return Statistic(value, ((np.ones(len(value)), Deviations(influence, np.zeros(len(value)), None, sizes)),))


def _share(events: Matrix, centre: Column, known: Matrix | None, sizes: Integers) -> Statistic:
    deviations = Deviations(events, centre, known, sizes)
    deviations.known_products[id(deviations)] = sizes * centre * (1 - centre), None
    return Statistic(centre, ((1 / sizes, deviations),))


class Ranked:
    """Values in order, for quantiles."""

    def __init__(self, values: Matrix) -> None:
        self.values, self.sorted = values, np.sort(values, axis=1)  # NaN sorts last
        whole = not np.isnan(self.sorted[:, -1]).any()
        self.known = None if whole else ~np.isnan(values)
        self.sizes = np.full(len(values), values.shape[1]) if self.known is None else count(self.known)

    def at(self, position: NDArray[np.floating]) -> Column:
        """The order statistic at a position that counts from 0, and may be a fraction."""
        position = np.clip(position, 0, np.maximum(self.sizes - 1, 0))
        rows = np.arange(len(self.sorted))
        below, above = (self.sorted[rows, rounded(position).astype(np.intp)] for rounded in (np.floor, np.ceil))
        return np.where(above == below, below, below + (above - below) * (position % 1))

    def quantile(self, p: float) -> Statistic:
        """The MCSE is √(p(1 − p)/n) over the density, and the order statistics that bound a 95%
        interval give the density (McKean & Schrader 1984).
        """
        last = self.sizes - 1.0
        value = self.at(p * last)
        reach = 1.96 * np.sqrt(p * (1 - p) / self.sizes)
        low, high = np.maximum(p - reach, 0.0), np.minimum(p + reach, 1.0)
        sparsity = (self.at(high * last) - self.at(low * last)) / (high - low)
        events = self.values <= value[:, None]
        below = _share(events, count(events) / self.sizes, self.known, self.sizes)
        if (below.value == 1).any():  # the quantile is also the largest value
            events = np.where((below.value == 1)[:, None], self.values < value[:, None], events)
            below = _share(events, count(events) / self.sizes, self.known, self.sizes)
        # With ties the share below is not p, so its spread is scaled to that of p.
        scale = np.sqrt(p * (1 - p) / (below.value * (1 - below.value)))
        return below.mapped(value, -sparsity * scale)


@dataclass(eq=False)
class Deviations:
    """Values less their group's mean, and 0 where they are not known."""

    values: Matrix
    centre: Column
    known: Matrix | None
    sizes: Integers
    known_products: dict[int, tuple[Column, Deviations | None]] = field(
        default_factory=dict
    )  # holds the other, to keep its id

    @functools.cached_property
    def whole(self) -> bool:
        return self.known is None or self.sizes.min() == self.known.shape[1]

    def matrix(self) -> Matrix:
        centred: Matrix = self.values - self.centre[:, None]
        if not self.whole:
            centred *= self.known
        return centred

    def products(self, other: Deviations) -> Column:
        """Each group's sum of the products of two deviations."""
        key = id(other)
        if key not in self.known_products:
            self.known_products[key] = self._products(other), None if other is self else other
        return self.known_products[key][0]

    def _products(self, other: Deviations) -> Column:
        if self.whole and other.whole:  # Σxy − n·x̄·ȳ needs no centred copies
            one, two = self.values, other.values
            raw = count(one & two) if one.dtype == two.dtype == bool else _row_products(one, two)
            products: Column = raw - self.sizes * self.centre * other.centre
            # That difference loses digits where the spread is small beside the mean.
            if not any(
                (side.sizes * side.centre**2 > 1e4 * (products if other is self else side.products(side))).any()
                for side in (self, other)
            ):
                return products
        centred = self.matrix()
        return _row_products(centred, centred if other is self else other.matrix())


@dataclass(frozen=True, eq=False)
class Statistic:
    value: Column
    terms: tuple[tuple[Column, Deviations], ...]

    __array_ufunc__ = None  # so that array * Statistic comes here

    @functools.cached_property
    def mcse(self) -> Column:
        # A term that does not vary adds nothing, even where its weight is infinite.
        terms = [(np.where(term.products(term) == 0, 0.0, weight), term) for weight, term in self.terms]
        alone = variance = sum(weight**2 * term.products(term) for weight, term in terms)
        for (weight, term), (other_weight, other) in itertools.combinations(terms, 2):
            variance = variance + 2 * weight * other_weight * term.products(other)
        if len(terms) > 1 and np.any(variance < 1e-6 * alone):  # the terms cancel, as for two near-equal estimators
            influence = sum(weight[:, None] * term.matrix() for weight, term in terms)
            variance = _row_products(np.asarray(influence), np.asarray(influence))
        return np.where(np.isfinite(self.value) & (terms[0][1].sizes > 1), np.sqrt(variance), np.nan)

    @property
    def sizes(self) -> Integers:
        """How many replications each value rests on."""
        return self.terms[0][1].sizes

    def mapped(self, value: Column, slope: Column | float) -> Statistic:
        """f(self), given f and its derivative at this value."""
        return Statistic(value, tuple((slope * weight, deviations) for weight, deviations in self.terms))

    def __add__(self, other: Statistic | Matrix | float) -> Statistic:
        if isinstance(other, Statistic):
            return Statistic(self.value + other.value, self.terms + other.terms)
        return self.mapped(self.value + other, 1.0)

    def __mul__(self, other: Statistic | Matrix | float) -> Statistic:
        if isinstance(other, Statistic):
            product = self.value * other.value
            return Statistic(product, self.mapped(product, other.value).terms + other.mapped(product, self.value).terms)
        return self.mapped(self.value * other, other)

    def __pow__(self, power: float) -> Statistic:
        return self.mapped(self.value**power, power * self.value ** (power - 1.0))

    def __neg__(self) -> Statistic:
        return self * -1.0

    def __abs__(self) -> Statistic:
        return self * np.where(self.value < 0, -1.0, 1.0)

    def __sub__(self, other: Statistic | Matrix | float) -> Statistic:
        return self + -other

    def __rsub__(self, other: Statistic | Matrix | float) -> Statistic:
        return -self + other

    def __truediv__(self, other: Statistic | Matrix | float) -> Statistic:
        return self * other**-1.0

    def __rtruediv__(self, other: Statistic | Matrix | float) -> Statistic:
        return self**-1.0 * other

    __radd__ = __add__
    __rmul__ = __mul__


def _row_products(one: Matrix, other: Matrix) -> Column:
    sums: Column = np.einsum("ij,ij->i", one, other)  # not BLAS, whose sums depend on its threads
    return sums
