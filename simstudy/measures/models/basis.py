"""Products of Legendre polynomials, and a prior that says how large each one's coefficient is likely to be.

A term of degree aⱼ in range j has the prior log variance s + Σⱼ[wⱼ − bⱼ·log aⱼ − c·(aⱼ − 1)] + Σⱼₖuⱼₖ, summed over the
ranges and the pairs that are in it. So wⱼ is how much range j matters, bⱼ how smoothly, and uⱼₖ how much with range k.
It is a Gaussian process, written in its largest terms so that its cost is linear in the points (Rasmussen & Williams
2006, sections 2.1 and 5.4).
"""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander

from simstudy.measures.statistic import Floats, Integers


@dataclass(frozen=True)
class Hyperprior:
    """Normal distributions for s, c, each w, each b and each u, in that order."""

    centre: Floats
    sd: Floats
    bounds: list[tuple[float, float]]

    @classmethod
    def for_ranges(cls, count: int) -> "Hyperprior":
        rows = [(0.0, 3.0, -25, 12), (0.1, 0.3, 0, 2), *[(-2.5, 2.5, -20, 6)] * count, *[(3.0, 1.5, 1, 9)] * count]
        rows += [(0.0, 2.0, -15, 0)] * math.comb(count, 2)
        centre, sd, *_ = np.array(rows).T
        return cls(centre, sd, [(row[2], row[3]) for row in rows])


def log_variance_terms(degrees: Integers) -> Floats:
    """The matrix that turns the hyperparameters into each term's log variance."""
    beyond_linear = np.maximum(degrees - 1, 0)
    has, (one, other) = degrees > 0, np.triu_indices(degrees.shape[1], 1)
    overall = [np.ones(len(degrees)), -beyond_linear.sum(axis=1)]
    return np.column_stack([*overall, has, -np.log1p(beyond_linear), has[:, one] & has[:, other]])


def largest_terms(hyperparameters: Floats, count: int, highest: Sequence[int]) -> Integers:
    """The degrees of the terms with the largest prior variances, after the constant and the linear ones."""
    size = len(highest)
    # A range may raise a term's variance, as when the measure is proportional to it. Its path must then be taken early.
    gains = np.maximum(hyperparameters[2 : 2 + size], 0)
    gains_ahead = gains.sum() - gains.cumsum()
    chosen: list[tuple[int, ...]] = []
    waiting = [(0.0, (0,) * size, 0)]
    while waiting and len(chosen) < count + size:
        _, degrees, last = heapq.heappop(waiting)
        chosen.append(degrees)
        # Each term is reached by one path only.
        axes = [axis for axis in range(last, size) if degrees[axis] < highest[axis]]
        raised = np.array(degrees) + np.eye(size, dtype=int)[axes]
        costs = -log_variance_terms(raised)[:, 1:] @ hyperparameters[1:] - gains_ahead[axes]
        costs = costs if any(degrees) else np.full(len(axes), -np.inf)
        for cost, term, axis in zip(costs.tolist(), raised.tolist(), axes, strict=True):
            heapq.heappush(waiting, (cost, tuple(term), axis))
    return np.array(chosen)


def features(degrees: Integers, positions: Floats) -> Floats:
    """A row for each term, and a column for each point. Over the ranges the terms are orthonormal."""
    highest = int(degrees.max())
    norms = np.sqrt(2 * np.arange(highest + 1) + 1.0)[:, None]
    single = [legvander(2 * column - 1, highest).T * norms for column in positions.T]
    table = np.ones((len(degrees), len(positions)))
    rows = {tuple(term): row for row, term in enumerate(degrees.tolist())}
    for term, row in rows.items():
        if row:
            axis = max(axis for axis, degree in enumerate(term) if degree)
            shorter = rows[term[:axis] + (0,) * (len(term) - axis)]
            np.multiply(table[shorter], single[axis][term[axis]], out=table[row])
    return table
