"""The measures that can be modelled, as formulas in means over replications.

A mean is unbiased however few replications a point has. An RMSE is not, so it is the root of a modelled MSE.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simstudy.contract import InputError
from simstudy.measures.catalogue import bundled_measure, is_a_mean
from simstudy.measures.intervals import critical_values
from simstudy.measures.options import OneMeasure
from simstudy.measures.replications import Replications
from simstudy.measures.statistic import Floats, Statistic

# No measure or extra has a space in its name.
VARIANCE, SCORE_OF_TRUTH, SCORE_OF_NULL = "variance of errors", "score of truth", "score of null"
LOG_WIDTH = "logarithm of width"
SCORES = {"coverage": SCORE_OF_TRUTH, "power": SCORE_OF_NULL, "size": SCORE_OF_NULL}
POSITIVE = {VARIANCE, "mse", "mean_se", "mean_variance", "interval_width", "seconds", "mean_absolute_error"}
_SQUARES = {"rmse": "mse", "model_se": "mean_variance", "empirical_se": VARIANCE}
_LARGEST_SCORE = 10.0


@dataclass(frozen=True)
class Formula:
    quantities: tuple[tuple[str, bool], ...]  # each with whether it is the reference's
    combine: Callable[..., Floats] = lambda values: values
    bounds: tuple[float, float] = (-np.inf, np.inf)


def formula_for(column: str) -> Formula:
    """``column`` is a bundled measure's name or an extra's column, with or without "_difference"."""
    name = column.removesuffix("_difference")
    known = bundled_measure(name)
    if known is None or is_a_mean(name):
        is_share = known is not None and (known.is_share or known.of == "vector")
        if name != column:
            return Formula(((column, False),), bounds=(-1, 1) if is_share else (-np.inf, np.inf))
        return Formula(((column, False),), bounds=(0, 1) if is_share else (0 if name in POSITIVE else -np.inf, np.inf))
    if name in _SQUARES and name == column:
        return Formula(((_SQUARES[name], False),), _root, (0, np.inf))
    if name in _SQUARES:  # √a − √b = (a − b)/(√a + √b), and a − b is paired.
        square = _SQUARES[name]
        quantities = ((f"{square}_difference", False), (square, False), (square, True))
        return Formula(quantities, lambda difference, own, other: difference / (_root(own) + _root(other)))
    if column == "se_ratio":
        return Formula((("mean_se", False), (VARIANCE, False)), lambda se, variance: se / _root(variance), (0, np.inf))
    if column == "model_se_error":
        variances = (("mean_variance", False), (VARIANCE, False))
        return Formula(variances, lambda model, empirical: 100 * (_root(model) / _root(empirical) - 1))
    raise InputError(
        f"{column} cannot be modelled over ranges, since a few replications give it with a bias. Those that can are "
        "bias, rmse, the SEs, se_ratio, coverage, power, size, failure_rate, extras, and any other mean or share."
    )


def as_measure(quantity: str) -> OneMeasure:
    """What a summary is asked for, to get the quantity at each point."""
    own: dict[str, OneMeasure] = {
        VARIANCE: lambda r: r.variance,
        LOG_WIDTH: lambda r: r.mean(np.log(r.interval[1] - r.interval[0])),
        SCORE_OF_TRUTH: lambda r: _mean_score(r, r.truth),
        SCORE_OF_NULL: lambda r: _mean_score(r, r.null),
    }
    return own.get(quantity, quantity)


def _root(values: Floats) -> Floats:
    return np.sqrt(np.maximum(values, 1e-300))


def _mean_score(r: Replications, value: Floats | float) -> Statistic:
    """An interval's distance from a value, scaled so that it misses beyond the normal critical value."""
    lower, upper = r.interval
    scores = critical_values(None, r.level) * (lower + upper - 2 * value) / (upper - lower)
    return r.mean(np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE))
