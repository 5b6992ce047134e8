"""Telling the rounding error of floating point from a quantity that is merely small. Stored summaries keep both."""

import numpy as np
import pandas as pd

from simstudy.measures.catalogue import bundled_measure
from simstudy.measures.columns import measure_columns

# A summary that has these can tell the size of its estimates.
SCALE_MEASURES = ("mean_estimate", "median_estimate", "bias", "empirical_se", "robust_se", "mean_se")
_IN_UNITS = (
    *SCALE_MEASURES,
    *("model_se", "rmse", "median_bias", "mean_absolute_error", "interval_width"),
)
_IN_SQUARED_UNITS = ("mse", "mean_variance", "median_variance")
_IN_PERCENT = ("percent_bias", "model_se_error", "relative_precision")
_OVER_THE_SPREAD = ("standardized_bias", "model_se_error", "se_ratio", "squared_se_ratio", "relative_precision")
_NEGLIGIBLE = 1e-13  # some hundreds of units in the last place
_OVER_NOISE = 1e11  # A ratio this large has rounding error for its denominator.


def rounding_error(scale: pd.Series) -> pd.Series:
    """The most in numbers of this size. Small ones are allowed more, being often differences of larger ones."""
    return scale.where(np.isfinite(scale), 0.0).pipe(lambda size: np.clip(1e-11, _NEGLIGIBLE * size, 1e-11 * size))


def without_noise(summary: pd.DataFrame) -> pd.DataFrame:
    """With 0 for each measure and MCSE that is only rounding error, and no value for a ratio to such a thing."""
    of_estimates = estimates_noise(summary)
    spread, mse = _size(summary, "empirical_se"), _size(summary, "mse")
    root_n = np.sqrt(summary["used"].clip(lower=1))
    changed = {}
    for column in measure_columns(summary):
        value, mcse = summary[column], summary[f"{column}_mcse"]
        base = column.removesuffix("_difference")
        known = bundled_measure(base)
        size = np.fmax(value.abs(), _size(summary, base))
        if base in _IN_UNITS:
            noise = np.fmax(of_estimates, rounding_error(size))
        elif base in _IN_SQUARED_UNITS:
            noise = np.fmax(of_estimates * (2 * np.sqrt(size) + of_estimates), rounding_error(size))
        elif known and known.of != "fit":
            noise = rounding_error(np.fmax(size, 100.0 if base in _IN_PERCENT else 1.0))
        else:
            noise = _noise_among(size, np.fmax(size, mcse * root_n), size, summary["estimand"])
        is_steady = mcse * root_n <= noise
        is_zero = (value.abs() <= noise) & np.isfinite(value) & (is_steady | mcse.isna())
        undefined = pd.Series(False, summary.index)
        if base in _OVER_THE_SPREAD:
            undefined = (spread <= of_estimates) | ((value.abs() > _OVER_NOISE) & (column != base))
        elif base == "relative_efficiency":
            undefined = np.sqrt(mse / value) <= of_estimates
        if ((is_steady & (mcse != 0)) | (is_zero & (value != 0)) | undefined).any():
            changed[column] = value.mask(is_zero, 0.0).mask(undefined)
            changed[f"{column}_mcse"] = mcse.mask(is_steady, 0.0).mask(undefined)
    return summary.assign(**changed)


def estimates_noise(summary: pd.DataFrame) -> pd.Series:
    """For each row, the most rounding error in one estimate."""
    mean, median, bias, spread, robust_spread, se = (_size(summary, name) for name in SCALE_MEASURES)
    typical = np.fmax(median, robust_spread).fillna(mean)  # A wild estimate must not hide the others.
    whole = np.fmax(np.fmax(mean, bias), spread)
    return _noise_among(typical, whole, np.fmax(whole, se), summary["estimand"])


def _noise_among(typical: pd.Series, whole: pd.Series, others: pd.Series, estimand: pd.Series) -> pd.Series:
    """A row that is 0 but for rounding has no size of its own, and shows as such only beside the ``others``."""
    largest = others.where(np.isfinite(others)).groupby(estimand.to_numpy(), dropna=False).transform("max")
    return rounding_error(typical).mask(whole < _NEGLIGIBLE * np.minimum(10 * largest, 1.0), 10 * _NEGLIGIBLE)


def _size(summary: pd.DataFrame, measure: str) -> pd.Series:
    return summary[measure].abs() if f"{measure}_mcse" in summary else pd.Series(np.nan, summary.index)
