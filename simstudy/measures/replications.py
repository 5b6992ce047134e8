"""The replications of many groups, as a measure sees them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.measures import statistic
from simstudy.measures.intervals import critical_values
from simstudy.measures.statistic import Flags, Integers, Matrix, Ranked, Statistic, count

_RESULTS = ("estimate", "se", "lower", "upper", "p_value")


@dataclass(frozen=True, eq=False)
class Replications:
    """Each attribute is a matrix with a row for each group, and NaN where a value is not to be used.

    A measure combines :meth:`mean`, :meth:`share` and :meth:`quantile` by ordinary arithmetic.
    """

    columns: Mapping[str, Matrix]
    attempted: Matrix
    failed: Matrix
    used: Matrix
    level: float
    null: float  # the value that power tests against
    limits_hold: bool  # False at a level other than the study's own
    failures_miss: bool

    def keeping(self, kept: Matrix) -> Replications:
        """With only these of the used replications."""
        if not (self.used & ~kept).any():
            return self
        used = self.used & kept
        blanked = {name: np.where(used, self.columns[name], np.nan) for name in _RESULTS if name in self.columns}
        return replace(self, columns={**self.columns, **blanked}, used=used)

    def __getattr__(self, name: str) -> Matrix:
        """estimate, se, df, lower, upper, p_value and truth."""
        if name not in (*_RESULTS, "df", "truth"):
            raise AttributeError(f"replications have no '{name}'")
        return self.columns.get(name, np.broadcast_to(np.nan, self.used.shape))

    def mean(self, values: Matrix) -> Statistic:
        whole = self.n.min() == self.used.shape[1]
        return statistic.mean(values if whole else np.where(self.used, values, np.nan))

    def share(self, events: Matrix, known: Matrix | None = None) -> Statistic:
        """The share of replications with an event, among those where it is ``known``."""
        return statistic.share(events, self.used if known is None else self.used & known)

    def quantile(self, values: Matrix, p: float) -> Statistic:
        return Ranked(np.where(self.used, values, np.nan)).quantile(p)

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
        return ((self.narrow_truth == 0) & self.used).any(axis=1)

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
        return self.mean(np.square(squares, out=squares)) * (self.n / (self.n - 1.0))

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

    def hit_rate(self, events: Matrix, known: Matrix) -> Statistic:
        """As :meth:`share`, but a failed fit is a miss if the caller chose that."""
        known = known & self.used
        if self.failures_miss:
            return statistic.share(events & known, known | (self.failed & (known.any(axis=1) | (self.n == 0))[:, None]))
        return statistic.share(events, known)
