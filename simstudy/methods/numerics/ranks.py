"""The area under an ROC curve, as Mann and Whitney's statistic."""

import numpy as np

from simstudy.methods.numerics.compiled import Floats, entry


def ranked(scores: Floats) -> Floats:
    """Sorted, and rounded, since equal rows can differ in the last bit."""
    return np.sort(scores.round(12))


@entry
def outranking(own: Floats, others: Floats) -> float:
    """The chance that one of ``own`` is above one of ``others``, with ties counting half. Both are :func:`ranked`."""
    below = up_to = total = 0
    for score in own:
        while below < len(others) and others[below] < score:
            below += 1
        up_to = max(up_to, below)
        while up_to < len(others) and others[up_to] <= score:
            up_to += 1
        total += below + up_to
    return total / (2 * len(own) * len(others))
