"""The performance measures, after Morris, White & Crowther (2019), Statistics in Medicine 38, table 6.

e is the error, s the model SE, S the empirical SE and n the number of replications used. Each MCSE
follows from its measure's formula by the delta method (see statistic.py).
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from difflib import get_close_matches
from statistics import NormalDist
from typing import Literal

import numpy as np

from simstudy.contract import InputError, nearest
from simstudy.measures import selection, statistic
from simstudy.measures.adjusted_power import adjusted_power
from simstudy.measures.replications import Replications
from simstudy.measures.statistic import Column, Matrix, Statistic
from simstudy.naming import EXTRA_PREFIX, MEASURE_PREFIX

_NORMAL_IQR = 2 * NormalDist().inv_cdf(0.75)
TRUTH, SE, INTERVAL = "a truth", "an SE", "an SE or limits"
BOTH = "a truth, and an SE or limits"
TEST = "an SE, limits, a p-value or a decision"
SELECTION = f"a vector with a truth, and {TEST}"


@dataclass(frozen=True)
class Measure:
    """``compute`` takes the replications, and for a comparison also those of the reference."""

    name: str
    label: str
    compute: Callable[..., Statistic]
    needs: str = "estimates"
    target: Callable[[float], float] | None = None  # the ideal value, given the level
    normal_mcse: Callable[..., Column] | None = None  # the textbook MCSE, where that holds only for normal estimates
    is_share: bool = False
    counts_failures: bool = False  # it can be computed with failed fits among the replications
    # A measure of a "vector" takes its counts over elements. One of a "fit" is the mean of the column of its name.
    of: Literal["estimand", "vector", "fit"] = "estimand"
    is_own: bool = False  # A user wrote it.


def _zero(level: float) -> float:
    return 0.0


def _one(level: float) -> float:
    return 1.0


def _alpha(level: float) -> float:
    return round(1 - level, 12)


def _median_bias(r: Replications) -> Statistic:
    return r.median * np.where(r.has("truth"), 1.0, np.nan)


def _median_variance(r: Replications) -> Statistic:
    median = r.ranked_se.quantile(0.5)
    middle = (r.ranked_se.sizes - 1) / 2
    value = (r.ranked_se.at(np.floor(middle)) ** 2 + r.ranked_se.at(np.ceil(middle)) ** 2) / 2
    return median.mapped(value, 2 * median.value)


def _model_se_error_mcse(r: Replications) -> Column:
    variance = r.mean_variance
    spread = (variance.mcse / variance.value) ** 2 / 4 + 1 / (2 * (r.estimated - 1))
    return 100 * np.sqrt(variance.value / r.variance.value * spread)


def _coverage(r: Replications) -> Statistic:
    return r.hit_rate(r.covers(r.narrow_truth), r.judged)


def _covers_mean_estimate(r: Replications, shift: Matrix | float = 0.0) -> Statistic:
    centre = np.where(r.has("truth")[:, None], r.narrow_truth, 0.0)
    known = r.judged if r.has("truth").all() else r.has_interval & ~np.isnan(centre)
    return r.hit_rate(r.covers(centre + (r.centre.value + shift)[:, None]), known)


def _bias_eliminated_coverage(r: Replications) -> Statistic:
    """The mean that it covers has an error too, which matters when misses fall mostly on one side."""
    step = np.sqrt(r.variance.value) * r.estimated**-0.25
    slope = (_covers_mean_estimate(r, step).value - _covers_mean_estimate(r, -step).value) / (2 * step)
    return _covers_mean_estimate(r) + r.centre.mapped(np.zeros(len(r.n)), np.nan_to_num(slope))


def _interval_width(r: Replications) -> Statistic:
    width = r.interval[1] - r.interval[0]
    width[r.two_rays] = np.inf
    width[r.has("lower") != r.has("upper")] = np.nan
    return r.mean(width)


def _size(r: Replications) -> Statistic:
    return replace(r, failed=r.failed & r.is_null).hit_rate(r.rejects, r.decided & r.is_null)


def _relative_precision_mcse(r: Replications, reference: Replications) -> Column:
    own, other = (side.scatter - side.centre.value[:, None] for side in (r, reference))
    products = r.mean(own * other)
    covariance = products.value * products.sizes / (products.sizes - 1)
    unshared = np.maximum(1 - covariance**2 / (r.variance.value * reference.variance.value), 0)
    return 200 * reference.variance.value / r.variance.value * np.sqrt(unshared / (products.sizes - 1))


_SINGLE = [
    Measure("bias", "Bias", lambda r: r.bias, TRUTH, _zero),
    Measure(
        "empirical_se",
        "Empirical SE",
        lambda r: r.variance**0.5,
        normal_mcse=lambda r: np.sqrt(r.variance.value / (2 * (r.estimated - 1))),
    ),
    Measure("model_se", "Model SE", lambda r: r.mean_variance**0.5, SE),
    Measure("mean_se", "Mean SE", lambda r: r.mean_se, SE),
    Measure("rmse", "RMSE", lambda r: r.mse**0.5, TRUTH),
    Measure("coverage", "Coverage", _coverage, BOTH, lambda level: level, is_share=True, counts_failures=True),
    Measure("mean_estimate", "Mean estimate", lambda r: r.mean(r.estimate)),
    Measure("median_estimate", "Median estimate", Replications.median_estimate),
    Measure("relative_bias", "Relative bias", lambda r: r.relative_bias, "a truth other than 0", _zero),
    Measure("percent_bias", "Bias (%)", lambda r: 100 * r.relative_bias, "a truth other than 0", _zero),
    Measure("standardized_bias", "Standardised bias", lambda r: r.bias / r.variance**0.5, TRUTH, _zero),
    Measure("median_bias", "Median bias", _median_bias, TRUTH, _zero),
    Measure("robust_se", "Robust SE", lambda r: (r.ranked.quantile(0.75) - r.ranked.quantile(0.25)) / _NORMAL_IQR),
    Measure("mse", "MSE", lambda r: r.mse, TRUTH),
    Measure("mean_absolute_error", "Mean absolute error", lambda r: r.mean(np.abs(r.error)), TRUTH),
    Measure(
        "mean_absolute_relative_error",
        "Mean absolute relative error",
        lambda r: r.mean(np.abs(r.relative_error)),
        "a truth other than 0",
    ),
    Measure("mean_variance", "Mean variance", lambda r: r.mean_variance, SE),
    Measure("median_variance", "Median variance", _median_variance, SE),
    Measure(
        "model_se_error",
        "Error in model SE (%)",
        lambda r: 100 * ((r.mean_variance / r.variance) ** 0.5 - 1),
        SE,
        _zero,
        _model_se_error_mcse,
    ),
    Measure("se_ratio", "SE ratio", lambda r: r.mean_se / r.variance**0.5, SE, _one),
    Measure("squared_se_ratio", "Squared SE ratio", lambda r: r.mean_se**2 / r.variance, SE, _one),
    Measure(
        "bias_eliminated_coverage",
        "Bias-eliminated coverage",
        _bias_eliminated_coverage,
        INTERVAL,
        lambda level: level,
        lambda r: _covers_mean_estimate(r).mcse,
        is_share=True,
        counts_failures=True,
    ),
    Measure(
        "interval_above_truth",
        "Interval above the truth",
        lambda r: r.share((r.interval[0] > r.narrow_truth) & ~r.two_rays, r.judged),
        BOTH,
        lambda level: (1 - level) / 2,
        is_share=True,
    ),
    Measure(
        "interval_below_truth",
        "Interval below the truth",
        lambda r: r.share((r.interval[1] < r.narrow_truth) & ~r.two_rays, r.judged),
        BOTH,
        lambda level: (1 - level) / 2,
        is_share=True,
    ),
    Measure("interval_width", "Interval width", _interval_width, "an SE or both limits"),
    Measure("power", "Power", lambda r: r.hit_rate(r.rejects, r.decided), TEST, is_share=True, counts_failures=True),
    Measure(
        "failure_rate",
        "Failure rate",
        lambda r: statistic.share(r.failed, r.attempted),
        is_share=True,
        counts_failures=True,
    ),
]
# A parameter, or a user's own measure, may have one of these names. The measure's column is then "measure.NAME".
_GIVING_WAY = [
    Measure("size", "Size", _size, f"a truth equal to null=, and {TEST}", _alpha, is_share=True, counts_failures=True),
    Measure("adjusted_power", "Size-adjusted power", adjusted_power, "null_cell=, and an SE or a p-value"),
    Measure("fdr", "FDR", selection.false_discovery_rate, SELECTION, of="vector"),
    Measure("fwer", "FWER", selection.family_wise_error_rate, SELECTION, is_share=True, of="vector"),
    Measure("true_positive_rate", "True positive rate", selection.true_positive_rate, SELECTION, of="vector"),
    Measure("false_positive_rate", "False positive rate", selection.false_positive_rate, SELECTION, of="vector"),
    Measure("exact_selection", "Exact selection", selection.exact_selection, SELECTION, is_share=True, of="vector"),
    Measure(
        "simultaneous_coverage",
        "Simultaneous coverage",
        selection.simultaneous_coverage,
        f"a vector with {BOTH}",
        is_share=True,
        of="vector",
    ),
    Measure("seconds", "Seconds a fit", statistic.mean, "the time of each fit", of="fit"),
]
_PAIRED = [
    Measure(
        "relative_precision",
        "Gain in precision (%)",
        lambda r, reference: 100 * (reference.variance / r.variance - 1),
        "reference=NAME",
        _zero,
        _relative_precision_mcse,
    ),
    Measure(
        "relative_efficiency",
        "Relative MSE",
        lambda r, reference: r.mse / reference.mse,
        "reference=NAME",
        _one,
    ),
]
_MEANS = (
    *("bias", "mean_estimate", "relative_bias", "percent_bias", "mse", "mean_se", "mean_variance", "interval_width"),
    *("mean_absolute_error", "mean_absolute_relative_error", "seconds"),
    *("fdr", "true_positive_rate", "false_positive_rate"),
)

MEASURES = {measure.name: measure for measure in _SINGLE + _GIVING_WAY}
COMPARISONS = {measure.name: measure for measure in _PAIRED}
RESERVED_MEASURES = tuple(measure.name for measure in _SINGLE + _PAIRED)


def find_measure(name: str, extras: Collection[str] | None = None) -> Measure:
    """A bundled measure, or an extra's mean.

    Before any fit is made the ``extras`` are not known. A name is then taken for one, unless it resembles a measure's.
    """
    if (bundled := name.removeprefix(MEASURE_PREFIX)) in MEASURES:
        return MEASURES[bundled]
    extra = name.removeprefix(EXTRA_PREFIX)
    known = [*MEASURES, *COMPARISONS]
    if extra in (extras or ()) or (extras is None and (extra != name or not get_close_matches(name.lower(), known))):
        return Measure(EXTRA_PREFIX + extra, name, statistic.mean, f"fits that give the extra '{extra}'", of="fit")
    hint = "It needs a reference." if name in COMPARISONS else nearest(name, [*known, *(extras or ())])
    if extras is None:
        hint += f" If it is an extra, write {EXTRA_PREFIX}{name}."
    raise InputError(f"There is no measure '{name}' here. {hint}")


def bundled_measure(column: str) -> Measure | None:
    """The one that a summary's column holds, if any."""
    return (MEASURES | COMPARISONS).get(column.removeprefix(MEASURE_PREFIX))


def is_a_mean(column: str) -> bool:
    """Whether a summary's column is a mean over replications, and so is unbiased however few they are."""
    known = bundled_measure(column.removesuffix("_difference"))
    return known is not None and (known.name in _MEANS or (known.is_share and known.normal_mcse is None))


def label_of(column: str) -> str:
    """For any column of measures in a summary."""
    base = column.removesuffix("_difference")
    known = bundled_measure(base)
    return (known.label if known else base) + ("" if base == column else ", difference")


def target_of(column: str, level: float) -> float | None:
    known = bundled_measure(column)
    if known is None:
        return 0.0 if column.endswith("_difference") else None
    return known.target(level) if known.target else None


def replications_needed(bias: float, empirical_se: float, power: float = 0.9, level: float = 0.95) -> int:
    """Find how many replications detect a given bias.

    The number is ((z₁ + z₂)·SE/bias)², rounded up, where z₁ and z₂ are the normal quantiles at (1 + level)/2 and power.

    Parameters
    ----------
    bias
        The smallest that matters.
    empirical_se
        The SD of the estimates, from a pilot run.
    power, level
        Of the two-sided test that the bias is 0.

    Returns
    -------
    int

    Examples
    --------
    >>> import simstudy
    >>> simstudy.replications_needed(bias=0.01, empirical_se=0.1)
    1051
    """
    if not (bias != 0 and empirical_se > 0 and 0 < power < 1 and 0 < level < 1):
        raise InputError("bias must not be 0, empirical_se must be positive, and power and level lie in (0, 1).")
    z = NormalDist().inv_cdf((1 + level) / 2) + NormalDist().inv_cdf(power)
    return int(np.ceil((z * empirical_se / bias) ** 2))
