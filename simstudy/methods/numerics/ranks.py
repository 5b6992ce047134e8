"""The area under an ROC curve, as Mann and Whitney's statistic."""

from typing import Any

import numpy as np

from simstudy.methods.numerics.compiled import Floats


def outranking(scores: Floats, groups: Any, group: int, count: int) -> Floats:
    """For each of ``count`` groups, the chance that a member of ``group`` outscores one of its own. Ties count half."""
    distinct, places = np.unique(scores.round(12), return_inverse=True)  # equal rows can differ in the last bit
    own = np.bincount(places[groups == group], minlength=len(distinct))
    above = 1 - (own.cumsum() - own / 2) / own.sum()
    return np.bincount(groups, above[places], count) / np.maximum(np.bincount(groups, minlength=count), 1)
