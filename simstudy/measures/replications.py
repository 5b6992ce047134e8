"""The replications of many groups, as a measure sees them."""

from collections.abc import Mapping
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from simstudy.measures.statistic import Column, Groups, Statistic


class Replications(Groups):
    """The usable rows. Columns hold NaN where a value was not given."""

    def __init__(self, counts: Any, columns: Mapping[str, Any], level: float) -> None:
        super().__init__(counts)
        self.level, self.given = level, set(columns)
        unknown = np.broadcast_to(np.nan, self.rows)
        self.estimate, self.truth, self.se, self.df, self.lower, self.upper = (
            columns.get(name, unknown) for name in ("estimate", "truth", "se", "df", "lower", "upper")
        )

    @cached_property
    def error(self) -> Column:
        return self.estimate - self.truth

    @cached_property
    def variance(self) -> Statistic:
        """S², with divisor n − 1. It is that of the errors, since the truth may vary between rows."""
        described = self.each_row(np.isnan(self.sum(self.truth)))
        values = np.where(described, self.estimate, self.error)
        squares = (values - self.each_row(self.mean(values).value)) ** 2
        return self.mean(squares) * (self.counts / (self.counts - 1.0))

    @cached_property
    def interval(self) -> tuple[Column, Column]:
        """The estimator's own limits in a group that has any, and otherwise estimate ± c·se."""
        half_width = critical_values(self.df, self.level) * self.se
        lower, upper = self.estimate - half_width, self.estimate + half_width
        if self.given & {"lower", "upper"}:
            has_lower, has_upper = (
                self.each_row(self.sum(~np.isnan(x)) > 0) for x in (self.lower, self.upper)
            )
            lower = np.where(has_lower, self.lower, np.where(has_upper, -np.inf, lower))
            upper = np.where(has_upper, self.upper, np.where(has_lower, np.inf, upper))
        return lower, upper

    def share_covering(self, value: Column) -> Statistic:
        """Intervals are closed. Swapped limits are two rays. An unknown interval is not a miss."""
        lower, upper = self.interval
        above, below = lower <= value, value <= upper
        known = ~(np.isnan(lower) | np.isnan(upper) | np.isnan(value))
        return self.share(np.where(lower > upper, above | below, above & below), known)


def critical_values(df: Column, level: float) -> Any:
    """The t quantile for each row, or the normal one where it has no degrees of freedom."""
    normal = NormalDist().inv_cdf((1 + level) / 2)
    if np.isnan(df).all():
        return normal
    from scipy.special import stdtrit

    distinct, position = np.unique(df, return_inverse=True)
    return np.where(np.isfinite(distinct), stdtrit(distinct, (1 + level) / 2), normal)[position]
