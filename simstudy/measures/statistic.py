"""Statistics that carry their own Monte Carlo error, for many groups of replications at once.

Values come as a matrix, with a row for each group and NaN where there is no value. To first order a
smooth statistic is a weighted sum of row means. Arithmetic on a Statistic keeps those weights by
the chain rule, which is the delta method. The MCSE is the root of the summed squared influences.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.float64]  # a value for each group
Matrix = NDArray[Any]  # a row for each group


def count(events: Matrix) -> Any:
    # Eight booleans at a time, which is ten times as fast as summing them.
    return np.bitwise_count(np.packbits(events, axis=1)).sum(axis=1, dtype=np.int64)


def mean(values: Matrix) -> Statistic:
    """The mean of the values that are not NaN, with the MCSE sd/√n."""
    values = np.asarray(values, float)
    totals, sizes, known = values.sum(axis=1), np.full(len(values), values.shape[1]), None
    if np.isnan(totals).any():
        known = ~np.isnan(values)
        values = np.where(known, values, 0.0)
        totals, sizes = values.sum(axis=1), count(known)
    centre = totals / sizes
    deviations = Deviations(lambda: values, centre, known, sizes)
    return Statistic(centre, ((1 / np.sqrt(sizes * (sizes - 1.0)), deviations),))


def share(events: Matrix, known: Matrix) -> Statistic:
    """The share of the known replications in which an event occurs, with the MCSE √(p(1 − p)/n)."""
    sizes = count(known)
    return _share(lambda: events, count(events & known) / sizes, known, sizes)


def _share(events: Callable[[], Matrix], centre: Column, known: Matrix | None, sizes: Any) -> Statistic:
    deviations = Deviations(events, centre, known, sizes)
    deviations.squares = sizes * centre * (1 - centre)
    return Statistic(centre, ((1 / sizes, deviations),))


class Ranked:
    """Values in order, for quantiles."""

    def __init__(self, values: Matrix) -> None:
        self.values, self.sorted = values, np.sort(values, axis=1)  # NaN sorts last
        whole = not np.isnan(self.sorted[:, -1]).any()
        self.known = None if whole else ~np.isnan(values)
        self.sizes = np.full(len(values), values.shape[1]) if self.known is None else count(self.known)

    def at(self, position: Any) -> Column:
        """The order statistic at a position that counts from 0, and may be a fraction."""
        position, rows = np.clip(position, 0, np.maximum(self.sizes - 1, 0)), np.arange(len(self.sorted))
        below, above = (self.sorted[rows, rounded(position).astype(np.intp)] for rounded in (np.floor, np.ceil))
        return np.where(above == below, below, below + (above - below) * (position % 1))

    def quantile(self, p: float) -> Statistic:
        """The MCSE is √(p(1 − p)/n) over the density, and the order statistics that bound a 95%
        interval give the density (McKean & Schrader 1984).
        """
        last = self.sizes - 1.0
        value, reach = self.at(p * last), 1.96 * np.sqrt(p * (1 - p) / self.sizes)
        low, high = np.maximum(p - reach, 0.0), np.minimum(p + reach, 1.0)
        sparsity = (self.at(high * last) - self.at(low * last)) / (high - low)
        below = _share(lambda: self.values <= value[:, None], np.full(len(value), p), self.known, self.sizes)
        return below.mapped(value, -sparsity)


@dataclass(eq=False)
class Deviations:
    """Values less their group's mean, and 0 where they are not known."""

    values: Callable[[], Matrix]
    centre: Column
    known: Matrix | None
    sizes: Any

    def matrix(self) -> Matrix:
        centred: Matrix = self.values() - self.centre[:, None]
        if self.known is not None and self.sizes.min() < centred.shape[1]:
            centred *= self.known
        return centred

    @functools.cached_property
    def squares(self) -> Column:
        raw = _sum_of_squares(self.values())
        squares: Column = raw - self.sizes * self.centre**2
        # That difference loses digits where the spread is small beside the mean.
        if (cancels := squares < 1e-4 * raw).any():
            squares = np.where(cancels, _sum_of_squares(self.matrix()), squares)
        return squares


@dataclass(frozen=True, eq=False)
class Statistic:
    value: Column
    terms: tuple[tuple[Column, Deviations], ...]

    __array_ufunc__ = None  # so that array * Statistic comes here

    @functools.cached_property
    def mcse(self) -> Column:
        weight, deviations = self.terms[0]
        if len(self.terms) == 1:
            mcse = np.where(deviations.squares == 0, 0.0, np.abs(weight) * np.sqrt(deviations.squares))
        else:
            influence: Any = 0.0
            for weight, term in self.terms:
                part = term.matrix()
                part *= np.where(np.isfinite(weight) | (term.squares != 0), weight, 0.0)[:, None]
                influence = np.add(part, influence, out=part)
            mcse = np.sqrt(_sum_of_squares(influence))
        return np.where(np.isfinite(self.value) & (deviations.sizes > 1), mcse, np.nan)

    def mapped(self, value: Column, slope: Any) -> Statistic:
        """f(self), given f and its derivative at this value."""
        return Statistic(value, tuple((slope * weight, deviations) for weight, deviations in self.terms))

    def __add__(self, other: Any) -> Statistic:
        if isinstance(other, Statistic):
            return Statistic(self.value + other.value, self.terms + other.terms)
        return self.mapped(self.value + other, 1.0)

    def __mul__(self, other: Any) -> Statistic:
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

    def __sub__(self, other: Any) -> Statistic:
        return self + -other

    def __rsub__(self, other: Any) -> Statistic:
        return -self + other

    def __truediv__(self, other: Any) -> Statistic:
        return self * other**-1.0

    def __rtruediv__(self, other: Any) -> Statistic:
        return self**-1.0 * other

    __radd__ = __add__
    __rmul__ = __mul__


def _sum_of_squares(values: Any) -> Column:
    squares: Column = np.einsum("ij,ij->i", values, values)  # not BLAS, whose sums depend on its threads
    return squares
