"""Products of Legendre polynomials, and a prior that says how large each one's coefficient is likely to be.

A term of degree aⱼ in range j has the prior log variance s + Σⱼ[wⱼ − bⱼ·log aⱼ − c·(aⱼ − 1)], summed where aⱼ > 0.
So wⱼ is how much range j matters, and bⱼ how smoothly. It is a Gaussian process with a product kernel, written in its
largest terms so that its cost is linear in the points (Rasmussen & Williams 2006, sections 2.1 and 5.4).
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander

from simstudy.measures.statistic import Floats, Integers


@dataclass(frozen=True)
class Hyperprior:
    """Normal distributions for s, c, each w and each b, in that order."""

    centre: Floats
    sd: Floats
    bounds: list[tuple[float, float]]

    @classmethod
    def for_ranges(cls, count: int) -> "Hyperprior":
        rows = [(0.0, 3.0, -25, 12), (0.1, 0.3, 0, 2), *[(-2.5, 2.5, -20, 0)] * count, *[(3.0, 1.5, 1, 9)] * count]
        centre, sd, *_ = np.array(rows).T
        return cls(centre, sd, [(row[2], row[3]) for row in rows])


def log_variance_terms(degrees: Integers) -> Floats:
    """The matrix that turns the hyperparameters into each term's log variance."""
    beyond_linear = np.maximum(degrees - 1, 0)
    return np.column_stack([np.ones(len(degrees)), -beyond_linear.sum(axis=1), degrees > 0, -np.log1p(beyond_linear)])


def largest_terms(hyperparameters: Floats, count: int, highest: Sequence[int]) -> Integers:
    """The degrees of the terms with the largest prior variances, after the constant and the linear ones."""
    size = len(highest)
    decay, weights, smoothness = hyperparameters[1], hyperparameters[2 : 2 + size], hyperparameters[2 + size :]
    steps = np.arange(max(highest))
    costs = np.pad(smoothness[:, None] * np.log1p(steps) + decay * steps - weights[:, None], [(0, 0), (1, 0)]).tolist()
    chosen: list[tuple[int, ...]] = []
    waiting = [(0.0, (0,) * size, 0)]
    while waiting and len(chosen) < count + size:
        _, degrees, last = heapq.heappop(waiting)
        chosen.append(degrees)
        for axis in range(last, size):  # Each term is reached by one path only.
            if degrees[axis] < highest[axis]:
                raised = (*degrees[:axis], degrees[axis] + 1, *degrees[axis + 1 :])
                cost = sum(own[degree] for own, degree in zip(costs, raised, strict=True)) if any(degrees) else 0.0
                heapq.heappush(waiting, (cost, raised, axis))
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
