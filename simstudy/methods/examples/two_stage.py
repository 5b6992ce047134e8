"""A trial that may stop half way, by the boundary of Pocock (1977), Biometrika 64, beside one that may not."""

import functools
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from simstudy import Estimate, Fit, Sample

Array = NDArray[np.float64]


def outcomes(rng: np.random.Generator, per_stage: int = 50, effect: float = 0.0) -> Sample:
    """The outcomes of both stages, with SD 1, whether or not the trial gets to see the second."""
    return Sample(rng.normal(effect, 1, 2 * per_stage), truth={"effect": effect})


def fixed(y: Array, level: float) -> Fit:
    """One z test, at the end."""
    return _analysis(y, NormalDist().inv_cdf((1 + level) / 2), stopped_early=False)


def pocock(y: Array, level: float) -> Fit:
    """Stops at the first of two z tests to pass the boundary. Its estimate and SE ignore the stopping."""
    boundary = pocock_boundary(level)
    first = _analysis(y[: len(y) // 2], boundary, stopped_early=True)
    return first if first["effect"].reject else _analysis(y, boundary, stopped_early=False)


@functools.cache
def pocock_boundary(level: float) -> float:
    """The c for which |Z₁| and |Z₂| both stay below c with probability ``level``, where Z₂ = (Z₁ + Z)/√2."""
    from scipy import optimize, special

    nodes, weights = np.polynomial.legendre.leggauss(64)

    def stays_inside(c: float) -> float:
        z = c * nodes
        second = special.ndtr(c * 2**0.5 - z) - special.ndtr(-c * 2**0.5 - z)
        return float(c * weights @ (np.exp(-(z**2) / 2) * second) / (2 * np.pi) ** 0.5)

    return float(optimize.brentq(lambda c: stays_inside(c) - level, 0.01, 8))


def _analysis(y: Array, boundary: float, stopped_early: bool) -> Fit:
    mean = y.mean()
    se = len(y) ** -0.5
    effect = Estimate(mean, se=se, reject=abs(mean) > boundary * se)
    return Fit({"effect": effect}, extras={"n": len(y), "stopped_early": stopped_early})
