"""Statistics that carry their own Monte Carlo error, for many groups of replications at once.

To first order a smooth statistic is a weighted sum of means. Arithmetic on a Statistic keeps those
weights by the chain rule, which is the delta method. Its MCSE is the root of the summed squares of
the replications' influences.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.float64]


class Groups:
    """Consecutive runs of rows, of the given lengths."""

    def __init__(self, counts: NDArray[np.intp]) -> None:
        self.counts = counts
        self.ends = np.cumsum(counts)
        self.starts = self.ends - counts
        self.rows = int(counts.sum())

    def sum(self, values: Any) -> Any:
        totals = np.zeros(len(self.counts))
        filled = self.counts > 0  # reduceat would give an empty group the next one's first value
        if self.rows:
            kind = np.int32 if values.dtype == bool else None
            totals[filled] = np.add.reduceat(values, self.starts[filled], dtype=kind)
        return totals

    def each_row(self, values: Any) -> Any:
        """Each group's value, on each of its rows."""
        return np.broadcast_to(values, self.rows) if len(self.counts) == 1 else np.repeat(values, self.counts)

    def mean(self, values: Any) -> Statistic:
        """The mean of the values that are not NaN, with the MCSE sd/√n."""
        values = np.asarray(values, float)
        totals, counts, known = self.sum(values), self.counts, None
        if np.isnan(totals).any():
            known = ~np.isnan(values)
            totals, counts = self.sum(np.where(known, values, 0.0)), self.sum(known)
        mean = totals / counts
        weight = np.where(counts > 1, 1 / np.sqrt(counts * (counts - 1.0)), np.nan)
        return Statistic(mean, ((weight, Deviations(self, values, mean, known)),))

    def share(self, events: Any, known: Any = None) -> Statistic:
        """The share of the known rows on which an event occurs, with the MCSE √(p(1 − p)/n)."""
        counts = self.counts if known is None else self.sum(known)
        share = self.sum(events if known is None else events & known) / counts
        deviations = Deviations(self, events, share, known)
        deviations.squares = counts * share * (1 - share)
        return Statistic(share, ((1 / counts, deviations),), trials=counts)


@dataclass(eq=False)
class Deviations:
    """A column less its group means, with 0 on the rows where it is not known."""

    groups: Groups
    values: Any
    mean: Column
    known: Any

    def rows(self) -> Column:
        centred: Column = self.values - self.groups.each_row(self.mean)
        return centred if self.known is None else np.where(self.known, centred, 0.0)

    @functools.cached_property
    def squares(self) -> Column:
        rows = self.rows()
        totals: Column = self.groups.sum(np.multiply(rows, rows, out=rows))
        return totals


@dataclass(frozen=True, eq=False)
class Statistic:
    value: Column
    terms: tuple[tuple[Column, Deviations], ...]
    trials: Any = None  # for a share, the number of rows that it is a share of

    __array_ufunc__ = None  # so that array * Statistic comes here

    @property
    def mcse(self) -> Column:
        if len(self.terms) == 1:
            weight, deviations = self.terms[0]
            mcse = np.where(deviations.squares == 0, 0.0, np.abs(weight) * np.sqrt(deviations.squares))
            mcse[np.isnan(weight) & (deviations.groups.counts < 2)] = np.nan
        else:
            influence = self.influence()
            mcse = np.sqrt(self.terms[0][1].groups.sum(influence * influence))
        return np.where(np.isfinite(self.value), mcse, np.nan)

    def influence(self) -> Column:
        total: Any = 0.0
        for weight, deviations in self.terms:
            total = total + deviations.groups.each_row(weight) * deviations.rows()
        return np.asarray(total)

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
            return Statistic(
                product, self.mapped(product, other.value).terms + other.mapped(product, self.value).terms
            )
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
