"""Critical values for intervals of the form estimate ± c·se."""

import functools
from statistics import NormalDist
from typing import Any

import numpy as np

from simstudy.measures.statistic import Matrix

_SMALLEST_INTERPOLATED = 2.0
_HIGHEST_INTERPOLATED_LEVEL = 0.9999


def critical_values(df: Matrix | None, level: float) -> Any:
    """The t quantile for each replication, or the normal one where it has no degrees of freedom."""
    if df is None:
        return NormalDist().inv_cdf((1 + level) / 2)
    from scipy.special import stdtrit

    df = df[:, :1] if (df == df[:, :1]).all() else df
    df = np.where(np.isnan(df), np.inf, df)
    if df.shape[1] == 1 or level > _HIGHEST_INTERPOLATED_LEVEL:
        return stdtrit(df, (1 + level) / 2)
    # Welch's degrees of freedom differ in every row, and SciPy takes a microsecond for each.
    values = np.exp(_log_quantile(level)(1 / np.maximum(df, _SMALLEST_INTERPOLATED)))
    small = df < _SMALLEST_INTERPOLATED
    values[small] = stdtrit(df[small], (1 + level) / 2)
    return values


@functools.cache
def _log_quantile(level: float) -> Any:
    """A Chebyshev series in 1/df, good to 11 digits."""
    from scipy.special import stdtrit

    return np.polynomial.Chebyshev.interpolate(
        lambda inverse: np.log(stdtrit(1 / inverse, (1 + level) / 2)), 22, [0, 1 / _SMALLEST_INTERPOLATED]
    ).trim(1e-13)


def two_sided_p_values(statistic: Any, df: Any) -> Any:
    from scipy.special import stdtr

    return 2 * stdtr(np.where(np.isnan(df), np.inf, df), -np.abs(statistic))
