"""A randomised trial with noncompliance: Stuart & Jo's (2015) equations (1) and (2)."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Lt

from simstudy.contract import Sample, block_scenario
from simstudy.methods.numerics.compiled import Floats, Integers, entry
from simstudy.methods.numerics.elementary import expit

Positive = Annotated[float, Gt(0)]


@block_scenario(threads=True)
def principal(
    rngs: Sequence[np.random.Generator],
    n: Annotated[int, Gt(0)] = 500,
    cace: float = 0.5,
    nace: float = 0.0,
    odds_ratio: Positive = 0.5,
    pi_deviation: float = 0.0,
    bimodal: bool = False,
    complier_slope: float = 0.0,
    never_taker_slope: float = 0.0,
    complier_sd: Positive = 1.0,
    never_taker_sd: Positive = 1.0,
    compliance_intercept: float = 0.0,
    assignment_probability: Annotated[float, Gt(0), Lt(1)] = 0.5,
    mode_distance: Annotated[float, Ge(0)] = 3.0,
) -> Sample:
    """A trial with one-sided noncompliance, whose columns are y, z, s and x.

    X is standard normal, and logit P(complier) = compliance_intercept + log(odds_ratio)·X.
    Compliers have Y = 1 + cace·Z + slope·X + sd·ε, and never-takers 1 − pi_deviation + nace·Z +
    slope·X + sd·ε. With ``bimodal``, a complier's ε gains ±mode_distance/2 with equal chance.
    """
    # The modes are drawn last, so that cells which share random numbers share all the rest.
    normal, uniform = np.empty((len(rngs), 2, n)), np.empty((len(rngs), 3 if bimodal else 2, n))
    for rng, normal_rows, uniform_rows in zip(rngs, normal, uniform, strict=True):
        rng.standard_normal(out=normal_rows)
        rng.random(out=uniform_rows)
    y, z, s, x = _build_trials(
        normal,
        uniform,
        float(assignment_probability),
        (float(compliance_intercept), math.log(odds_ratio)),
        (1.0, float(cace), float(complier_slope), float(complier_sd)),
        (1.0 - pi_deviation, float(nace), float(never_taker_slope), float(never_taker_sd)),
        mode_distance / 2 if bimodal else 0.0,
    )
    return Sample({"y": y, "z": z, "s": s, "x": x}, truth={"cace": cace, "nace": nace})


@entry
def _build_trials(
    normal: Floats,
    uniform: Floats,
    assignment_probability: float,
    beta: tuple[float, float],
    complier: tuple[float, float, float, float],
    never_taker: tuple[float, float, float, float],
    mode: float,
) -> tuple[Floats, Integers, Integers, Floats]:
    """Each stratum's tuple is (α, γ, λ, σ) of equation (1)."""
    count, _, n = normal.shape
    y, x = np.empty((count, n)), np.empty((count, n))
    z, s = np.empty((count, n), np.int64), np.empty((count, n), np.int64)
    for r in range(count):
        side = uniform[r, -1]
        for i in range(n):
            covariate, noise = normal[r, 0, i], normal[r, 1, i]
            assigned = uniform[r, 0, i] < assignment_probability
            complies = uniform[r, 1, i] < expit(beta[0] + beta[1] * covariate)
            shift = mode if side[i] < 0.5 else -mode
            alpha, gamma, slope, sd = complier if complies else never_taker
            y[r, i] = alpha + gamma * assigned + slope * covariate + sd * (noise + shift * complies)
            x[r, i], z[r, i], s[r, i] = covariate, assigned, assigned & complies
    return y, z, s, x
