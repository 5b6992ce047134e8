"""The packs' t and normal limits, and odds ratios from estimates of their logarithms."""

import numpy as np

from simstudy.contract import Estimate
from simstudy.methods.numerics.compiled import Floats


def wald_inference(
    logs: Floats | float, errors: Floats | float, level: float, df: Floats | float | None = None
) -> Floats:
    """The lower limits, the upper limits and the two-sided p-values, in three rows. With no ``df`` they are normal."""
    from scipy import special

    statistics = -np.abs(logs) / (errors + 1e-300)  # An SE of 0 must not give 0/0.
    if df is None:
        quantile = special.ndtri((1 + level) / 2)
        tail = special.ndtr(statistics)
    else:
        quantile = special.stdtrit(df, (1 + level) / 2)
        tail = special.stdtr(df, statistics)
    return np.array([logs - quantile * errors, logs + quantile * errors, 2 * tail])


def odds_ratios(logs: Floats, errors: Floats, inference: Floats) -> list[Estimate]:
    """The exponentials of estimates and of their limits, with SEs by the delta method.

    ``inference`` is on the log scale, and laid out as :func:`wald_inference` gives it.
    """
    with np.errstate(over="ignore"):
        rows = np.column_stack([np.exp(logs), np.exp(logs) * errors, *np.exp(inference[:2]), inference[2]])
    return [Estimate(value, se, None, lower, upper, p_value) for value, se, lower, upper, p_value in rows.tolist()]
