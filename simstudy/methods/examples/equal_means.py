"""Four tests that several groups have equal means, compared by Brown & Forsythe (1974), Technometrics 16."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

from simstudy import Estimate, Sample, block_estimator, block_scenario

Array = NDArray[np.float64]


@block_scenario
def normal_groups(
    rngs: Sequence[np.random.Generator],
    sizes: Sequence[float] = (4, 4, 4, 4),
    sds: Sequence[float] = (1, 1, 1, 1),
    shift: float = 0.0,
) -> Sample:
    """Each group's size, mean and variance. The last group's true mean is ``shift``, and the others' are 0."""
    means = [0.0] * (len(sizes) - 1) + [shift]
    groups = [
        np.array([rng.normal(mean, sd, int(size)) for rng in rngs])
        for mean, sd, size in zip(means, sds, sizes, strict=True)
    ]
    data = {
        "n": np.tile(sizes, (len(rngs), 1)),
        "mean": np.column_stack([y.mean(axis=1) for y in groups]),
        "variance": np.column_stack([y.var(axis=1, ddof=1) for y in groups]),
    }
    return Sample(data, truth={"shift": shift})


@block_estimator
def anova(data: Mapping[str, Array]) -> Estimate:
    """The ordinary F test, which assumes equal variances."""
    n = data["n"]
    groups = n.shape[1]
    df = n.sum(axis=1) - groups
    within = ((n - 1) * data["variance"]).sum(axis=1) / df
    return Estimate(p_value=special.fdtrc(groups - 1, df, _between(data, n) / (groups - 1) / within))


@block_estimator
def brown_forsythe(data: Mapping[str, Array]) -> Estimate:
    """F* = B/Σd with d = (1 − n/N)·variance, on Satterthwaite's degrees of freedom."""
    n = data["n"]
    d = (1 - n / n.sum(axis=1, keepdims=True)) * data["variance"]
    df = d.sum(axis=1) ** 2 / (d**2 / (n - 1)).sum(axis=1)
    return Estimate(p_value=special.fdtrc(n.shape[1] - 1, df, _between(data, n) / d.sum(axis=1)))


@block_estimator
def welch(data: Mapping[str, Array]) -> Estimate:
    """Q/(g − 1)/(1 + 2(g − 2)L/(g² − 1)), against F(g − 1, (g² − 1)/(3L))."""
    g, q, spread = _weighted(data)
    statistic = q / (g - 1) / (1 + 2 * (g - 2) * spread / (g**2 - 1))
    return Estimate(p_value=special.fdtrc(g - 1, (g**2 - 1) / (3 * spread), statistic))


@block_estimator
def james(data: Mapping[str, Array]) -> Estimate:
    """James rejects if Q > c(1 + (3c + g + 1)L/(2(g² − 1))), where c is the χ²(g − 1) critical value.

    The c at which the two sides are equal gives a p-value, so that one run serves every level.
    """
    g, q, spread = _weighted(data)
    k = spread / (2 * (g**2 - 1))
    linear = 1 + (g + 1) * k
    return Estimate(p_value=special.chdtrc(g - 1, 2 * q / (linear + np.sqrt(linear**2 + 12 * k * q))))


def _between(data: Mapping[str, Array], weight: Array) -> Array:
    """The weighted sum of squares of the groups' means about their weighted mean."""
    centre = (weight * data["mean"]).sum(axis=1, keepdims=True) / weight.sum(axis=1, keepdims=True)
    return (weight * (data["mean"] - centre) ** 2).sum(axis=1)


def _weighted(data: Mapping[str, Array]) -> tuple[int, Array, Array]:
    """The number of groups g, Q for the weights w = n/variance, and L = Σ(1 − w/Σw)²/(n − 1)."""
    weight = data["n"] / data["variance"]
    spread = ((1 - weight / weight.sum(axis=1, keepdims=True)) ** 2 / (data["n"] - 1)).sum(axis=1)
    return weight.shape[1], _between(data, weight), spread
