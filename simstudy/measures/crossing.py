"""Where a curve that is seen with Monte Carlo error crosses a target."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from simstudy.measures.statistic import Column

_CLEAR = 3.0  # MCSEs between a point and the target, for it to be surely on one side


@dataclass(frozen=True)
class Crossing:
    value: float
    lower: float  # infinite where the interval runs past the points
    upper: float


def bracket(x: Column, gap: Column, mcse: Column) -> tuple[float, float] | None:
    """The narrowest range that surely holds the first crossing of 0, or None if the points show none."""
    side = np.sign(gap) * (np.abs(gap) > _CLEAR * mcse)
    if (side == side[0]).all() and side[0] != 0:
        return None
    clear = np.flatnonzero(side)
    if len(clear) == 0:
        return x[0], x[-1]
    beyond = np.flatnonzero(side == -side[clear[0]])
    if len(beyond):
        return x[clear[clear < beyond[0]][-1]], x[beyond[0]]
    # All the clear points are on one side, so it lies in the first stretch of unclear ones.
    unclear = np.flatnonzero(side == 0)[0]
    return x[max(unclear - 1, 0)], x[clear[clear > unclear][0]] if (clear > unclear).any() else x[-1]


def locate(x: Column, gap: Column, mcse: Column, level: float) -> Crossing | None:
    """The root of a quadratic fitted by least squares.

    Its interval is every x at which the fitted value does not differ from 0, as in Fieller's (1954)
    method. The fit is unweighted, since the MCSE of a share depends on its own noise.
    """
    centre, half = (x.max() + x.min()) / 2, (x.max() - x.min()) / 2
    terms = min(3, len(np.unique(x)))
    fine = np.linspace(-1.25, 1.25, 5001)
    weights = np.vander(fine, terms) @ np.linalg.pinv(np.vander((x - centre) / half, terms))
    fitted = weights @ gap
    error = np.sqrt(weights**2 @ mcse**2)
    roots = np.flatnonzero(np.sign(fitted[:-1]) != np.sign(fitted[1:]))
    if len(roots) == 0:
        return None
    root = roots[np.abs(fine[roots]).argmin()]
    outside = np.flatnonzero(np.abs(fitted) > NormalDist().inv_cdf((1 + level) / 2) * error)
    left, right = outside[outside <= root], outside[outside > root]
    position = fine[root] + (fine[root + 1] - fine[root]) * fitted[root] / (fitted[root] - fitted[root + 1])
    ends = fine[left[-1]] if len(left) else -np.inf, fine[right[0]] if len(right) else np.inf
    return Crossing(*(float(centre + half * place) for place in (position, *ends)))
