"""Nearest-neighbour matching on one score, in n log n time."""

import numpy as np

from simstudy.methods.numerics.compiled import Floats

_TIED = 1e-9


def match_weights(targets: Floats, pool: Floats, neighbours: int) -> Floats:
    """How much of the targets each member of the pool stands for.

    Each target is shared equally among its nearest neighbours, with replacement, and all who tie
    with the farthest of them. So the order of the rows does not matter.
    """
    order = np.argsort(pool)
    ranked, count = pool[order], min(neighbours, len(pool))
    # The nearest neighbours are consecutive: take the window that reaches least far.
    place, reach = np.searchsorted(ranked, targets), np.full(len(targets), np.inf)
    for shift in range(count + 1):
        first = np.clip(place - shift, 0, len(pool) - count)
        reach = np.minimum(reach, np.maximum(targets - ranked[first], ranked[first + count - 1] - targets))
    start, stop = np.searchsorted(ranked, targets - reach - _TIED), np.searchsorted(ranked, targets + reach + _TIED)
    edges = len(pool) + 1
    share = 1 / (stop - start)
    used = np.cumsum(np.bincount(start, minlength=edges) - np.bincount(stop, minlength=edges))[:-1] > 0
    weights = np.empty(len(pool))
    weights[order] = np.cumsum(np.bincount(start, share, edges) - np.bincount(stop, share, edges))[:-1] * used
    return weights
