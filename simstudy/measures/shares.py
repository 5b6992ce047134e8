"""The Monte Carlo error of a share of 0 or 1, for which the textbook formula gives 0."""

from typing import Any

import numpy as np
import pandas as pd

from simstudy.measures.catalogue import bundled_measure
from simstudy.measures.columns import own_column

_RATES = ("adjusted_power", "fdr", "true_positive_rate", "false_positive_rate")
_OF_INTERVALS = ("coverage", "interval_above_truth", "interval_below_truth")


def adjusted_mcse(share: Any, trials: Any) -> Any:
    """With two events and two non-events added (Agresti & Coull 1998), 100% has an error too."""
    adjusted = (share * trials + 2) / (trials + 4)
    return np.sqrt(adjusted * (1 - adjusted) / np.maximum(trials, 1))


def is_bundled_share(measure: str) -> bool:
    known = bundled_measure(measure)
    return known is not None and (known.is_share or known.name in _RATES)


def lacks_an_error(summary: pd.DataFrame, column: str) -> pd.Series:
    """Which rows have a share, or a difference of two, that was the same in every replication."""
    base = column.removesuffix("_difference")
    lacking = (summary[f"{column}_mcse"] == 0) & summary[column].isin([-1, 0, 1])
    return lacking & (lacking.any() and (is_bundled_share(base) or _behaves_as_a_share(summary, base)))


def shown_mcse(summary: pd.DataFrame, column: str) -> pd.Series:
    """A measure's MCSEs, none of which is 0 for a share."""
    mcse, lacking = summary[f"{column}_mcse"], lacks_an_error(summary, column)
    if not lacking.any():
        return mcse
    trials = summary["replications" if column.startswith("failure_rate") else "used"]
    if column.endswith("_difference") and not column.startswith("failure_rate"):
        trials = summary["pairs"]
    elif column in _OF_INTERVALS and (intervals := own_column(summary, "intervals")):
        trials = trials.clip(upper=summary[intervals].where(summary[intervals] > 0))
    return mcse.mask(lacking, adjusted_mcse(0.0, trials))


def _behaves_as_a_share(summary: pd.DataFrame, column: str) -> bool:
    """For an extra or a user's measure: it lies within 0 to 1, and varies as much as 0s and 1s do."""
    if bundled_measure(column) or f"{column}_mcse" not in summary:
        return False
    value, mcse = summary[column], summary[f"{column}_mcse"]
    too_steady = mcse**2 * summary["replications"] < 0.5 * value * (1 - value)
    return not ((value < 0) | (value > 1) | too_steady).any()
