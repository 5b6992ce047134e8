"""The replications of many groups, as a measure sees them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.contract import InputError, nearest
from simstudy.measures import statistic
from simstudy.measures.intervals import critical_values
from simstudy.measures.statistic import Flags, Integers, Matrix, Ranked, Statistic, count

_RESULTS = ("estimate", "se", "lower", "upper", "p_value", "reject")
_ROUNDING = 1e-12
_LAST_PLACES = 1e-14
_SMALL_TRUTH = 1e-6  # A larger one is never taken for rounding error.


class MixesGroups(InputError):
    """A measure combines the rows of its matrices, and those are not the elements of one vector."""


@dataclass(frozen=True, eq=False)
class Replications:
    """Each attribute is a matrix with a row for each group, and NaN where a value is not to be used.

    A measure combines :meth:`mean`, :meth:`share` and :meth:`quantile` by ordinary arithmetic. For a vector, a user's
    measure is given one estimator's elements in one cell, so it may also pass them one value for each replication.
    """

    columns: Mapping[str, Matrix]
    attempted: Matrix
    failed: Matrix
    used: Matrix
    level: float
    null: float  # the value that power tests against
    limits_hold: bool  # The estimators' own limits and decisions hold only at the study's level.
    failures_miss: bool
    is_vector: bool = False  # The rows are the elements of one vector.

    def keeping(self, kept: Matrix) -> Replications:
        """With only these of the used replications."""
        if not (self.used & ~kept).any():
            return self
        used = self.used & kept
        blanked = {name: np.where(used, self.columns[name], np.nan) for name in _RESULTS if name in self.columns}
        return replace(self, columns={**self.columns, **blanked}, used=used)

    def among(self, kept: Matrix) -> Replications:
        """As if the others had not been attempted."""
        return replace(self, attempted=self.attempted & kept, failed=self.failed & kept).keeping(kept)

    def rows(self, rows: slice | Integers) -> Replications:
        columns = {name: matrix[rows] for name, matrix in self.columns.items()}
        return replace(
            self, columns=columns, attempted=self.attempted[rows], failed=self.failed[rows], used=self.used[rows]
        )

    def __getattr__(self, name: str) -> Matrix:
        """estimate, se, df, lower, upper, p_value, reject and truth."""
        if name not in (*_RESULTS, "df", "truth"):
            raise AttributeError(f"replications have no '{name}'")
        return self.columns.get(name, np.broadcast_to(np.nan, self.used.shape))

    def extra(self, name: str) -> Matrix:
        """An extra that is a number or a boolean, in each replication."""
        if f"extra {name}" not in self.columns:
            known = [column.removeprefix("extra ") for column in self.columns if column.startswith("extra ")]
            raise InputError(f"There is no numeric extra '{name}'. {nearest(name, known)}")
        return self.columns[f"extra {name}"]

    def mean(self, values: Matrix) -> Statistic:
        used = self._used_for(values)
        whole = used is self.used and np.shape(values) == used.shape and self.n.min() == used.shape[1]
        return statistic.mean(values if whole else np.where(used, values, np.nan))

    def share(self, events: Matrix, known: Matrix | None = None) -> Statistic:
        """The share of replications with an event, among those where it is ``known``."""
        used = self._used_for(events)
        return statistic.share(np.broadcast_to(events, used.shape), used if known is None else used & known)

    def quantile(self, values: Matrix, p: float) -> Statistic:
        return Ranked(np.where(self._used_for(values), values, np.nan)).quantile(p)

    def _used_for(self, values: Matrix) -> Matrix:
        """Values for the vector as a whole hold in the replications where no element is left out."""
        if np.ndim(values) == 0 or (np.ndim(values) == 2 and len(values) == len(self.used)):
            return self.used
        if not self.is_vector:
            raise MixesGroups
        if np.shape(values)[-1] != self.used.shape[1] or np.size(values) != self.used.shape[1]:
            raise InputError("A measure across elements needs one value for each replication: sum over axis=0.")
        return np.atleast_2d((self.used | ~self.attempted).all(axis=0) & self.used.any(axis=0))

    @cached_property
    def n(self) -> Integers:
        return count(self.used)

    def has(self, name: str) -> Flags:
        """For each group, whether any used replication gives this column."""
        if name not in self._has:
            given = name in self.columns
            values = self.narrow_truth if name == "truth" else getattr(self, name)
            self._has[name] = count(self.used & ~np.isnan(values)) > 0 if given else np.zeros(len(self.n), bool)
        return self._has[name]

    @cached_property
    def _has(self) -> dict[str, Flags]:
        return {}

    @cached_property
    def error(self) -> Matrix:
        return self.estimate - self.truth

    @cached_property
    def relative_error(self) -> Matrix:
        """NaN throughout a group in which a truth is 0."""
        ratio = self.error / self.truth
        ratio[self.has_zero_truth] = np.nan
        return ratio

    @cached_property
    def has_zero_truth(self) -> Any:
        return (self._truth_is_zero & self.used).any(axis=1)

    @cached_property
    def _truth_is_zero(self) -> Matrix:
        """Also where it is rounding error beside the estimates and their SEs, as sin(2π) is."""
        size = np.abs(self.narrow_truth)
        scale = np.zeros(len(size))
        if len(rows := np.flatnonzero(((size > 0) & (size < _SMALL_TRUTH)).any(axis=1))):
            # A high quantile, since a sparse estimator is mostly 0, and an unstable one sometimes vast.
            ranked = Ranked(np.fmax(np.abs(self.estimate[rows]), self.se[rows]))
            scale[rows] = np.nan_to_num(ranked.at(np.floor(0.9 * (ranked.sizes - 1))))
        # What is left of numbers near 1 is rounding error even beside quite small estimates.
        is_zero: Matrix = size <= np.clip(_LAST_PLACES, _ROUNDING * scale, 1e-8 * scale)[:, None]
        return is_zero & (size < _SMALL_TRUTH)

    @cached_property
    def narrow_truth(self) -> Matrix:
        """One column if each group has one truth, which spares most of the work on it."""
        if statistic.is_constant(self.truth) or (self.truth == self.truth[:, :1]).all():
            return self.truth[:, :1]
        return self.truth

    @cached_property
    def relative_bias(self) -> Statistic:
        return self.mean(self.relative_error)

    @cached_property
    def median(self) -> Statistic:
        return self.ranked.quantile(0.5)

    @cached_property
    def bias(self) -> Statistic:
        return self.mean(self.error)

    @cached_property
    def mse(self) -> Statistic:
        return self.mean(self.error**2)

    @cached_property
    def mean_se(self) -> Statistic:
        return self.mean(self.se)

    @cached_property
    def mean_variance(self) -> Statistic:
        return self.mean(self.se**2)

    @cached_property
    def scatter(self) -> Matrix:
        """What spreads are measured on: the errors, since the truth may vary, or else the estimates."""
        return (
            self.error if self.has("truth").all() else np.where(self.has("truth")[:, None], self.error, self.estimate)
        )

    @cached_property
    def centre(self) -> Statistic:
        return self.bias if self.scatter is self.error else self.mean(self.scatter)

    @cached_property
    def variance(self) -> Statistic:
        """S², with the divisor n − 1."""
        squares = self.scatter - self.centre.value[:, None]
        return self.mean(np.square(squares, out=squares)) * (self.estimated / (self.estimated - 1.0))

    @property
    def estimated(self) -> Integers:
        """How many of the used replications have an estimate. A term that was not selected may have none."""
        return self.centre.sizes

    @cached_property
    def ranked(self) -> Ranked:
        return Ranked(self.scatter)

    @cached_property
    def ranked_se(self) -> Ranked:
        return Ranked(self.se)

    def median_estimate(self) -> Statistic:
        truth = self.narrow_truth
        if not self.has("truth").any():
            return self.median
        # The errors are in order already. They serve unless a truth varies, or dwarfs its estimates.
        if truth.shape[1] == 1:
            median = self.median + truth[:, 0]
            if (np.abs(median.value) > 1e-4 * np.abs(truth[:, 0])).all():
                return median
        return Ranked(self.estimate).quantile(0.5)

    @cached_property
    def interval(self) -> tuple[Matrix, Matrix]:
        """The estimator's own limits in a group that has any, and otherwise estimate ± c·se.

        In a group that has only one of the limits, the other is infinite.
        """
        half_width = critical_values(self.columns.get("df"), self.level) * self.se
        lower = self.estimate - half_width
        upper = np.add(self.estimate, half_width, out=half_width)
        has_lower, has_upper = self.has("lower"), self.has("upper")
        if (own := has_lower | has_upper).any():
            lower[own] = np.where(has_lower[own, None], self.lower[own], -np.inf) if self.limits_hold else np.nan
            upper[own] = np.where(has_upper[own, None], self.upper[own], np.inf) if self.limits_hold else np.nan
        return lower, upper

    @cached_property
    def has_interval(self) -> Matrix:
        """An unknown interval is left out. It is not a miss."""
        return (self.interval[0] <= self.interval[1]) | self.two_rays

    @cached_property
    def judged(self) -> Matrix:
        return self.has_interval & ~np.isnan(self.narrow_truth)

    @cached_property
    def two_rays(self) -> Matrix:
        """Swapped limits stand for the set outside them."""
        return self.interval[0] > self.interval[1] if "lower" in self.columns else np.zeros_like(self.used)

    def covers(self, value: Matrix | float) -> Matrix:
        """Intervals are closed."""
        above = self.interval[0] <= value
        below = value <= self.interval[1]
        inside: Matrix = above & below
        return inside | (self.two_rays & (above | below)) if self.two_rays.any() else inside

    @property
    def alpha(self) -> float:
        return round(1 - self.level, 12)  # 1 − 0.9 is a little under 0.1.

    @cached_property
    def is_null(self) -> Matrix:
        """Where the truth is ``null``, up to rounding."""
        near = np.abs(self.narrow_truth - self.null) <= _ROUNDING * max(abs(self.null), 1e-3)
        return np.broadcast_to(near | self._truth_is_zero if self.null == 0 else near, self.used.shape)

    @property
    def rejects(self) -> Matrix:
        """Each decision: the fit's own, else p ≤ α if its group has p-values, else the interval's."""
        return self._decisions[0]

    @property
    def decided(self) -> Matrix:
        return self._decisions[1]

    @cached_property
    def _decisions(self) -> tuple[Matrix, Matrix]:
        tested, own = self.has("p_value")[:, None], self.has("reject")[:, None]
        rejects = known = np.zeros_like(self.used)
        if not tested.all():
            rejects = ~self.covers(self.null)
            known = self.has_interval
        if tested.any():
            rejects = np.where(tested, self.p_value <= self.alpha * (1 + _ROUNDING), rejects)
            known = np.where(tested, ~np.isnan(self.p_value), known)
        if own.any():
            stated = ~np.isnan(self.reject)
            rejects = np.where(stated, self.reject == 1, rejects)
            known = (stated | known) & (self.limits_hold | ~own)
        return rejects & known, known

    def hit_rate(self, events: Matrix, known: Matrix) -> Statistic:
        """As :meth:`share`, but a failed fit is a miss if the caller chose that."""
        known = known & self.used
        if self.failures_miss:
            return statistic.share(events & known, known | (self.failed & (known.any(axis=1) | (self.n == 0))[:, None]))
        return statistic.share(events, known)
