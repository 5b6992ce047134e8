"""A randomised trial with noncompliance: Stuart & Jo's (2015) equations (1) and (2)."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Le, Lt

from simstudy.contract import Sample, block_scenario
from simstudy.methods.numerics.compiled import Floats, Integers, entry, kernel
from simstudy.methods.numerics.elementary import expit, log, on_circle
from simstudy.methods.numerics.uniforms import addresses, draw_uniforms

Finite = Annotated[float, Gt(-math.inf), Lt(math.inf)]
Positive = Annotated[float, Gt(0), Lt(math.inf)]


@block_scenario(threads=True)
def principal(
    rngs: Sequence[np.random.Generator],
    n: Annotated[int, Gt(0), Le(20_000_000)] = 500,
    cace: Finite = 0.5,
    nace: Finite = 0.0,
    odds_ratio: Positive = 0.5,
    pi_deviation: Finite = 0.0,
    bimodal: bool = False,
    complier_slope: Finite = 0.0,
    never_taker_slope: Finite = 0.0,
    complier_sd: Positive = 1.0,
    never_taker_sd: Positive = 1.0,
    compliance_intercept: Finite = 0.0,
    assignment_probability: Annotated[float, Gt(0), Lt(1)] = 0.5,
    mode_distance: Annotated[float, Ge(0), Lt(math.inf)] = 3.0,
    n_covariates: Annotated[int, Ge(1), Le(100)] = 1,
) -> Sample:
    """A trial with one-sided noncompliance, whose columns are y, z, s and x.

    X is standard normal, and logit P(complier) = compliance_intercept + log(odds_ratio)·X.
    Compliers have Y = 1 + cace·Z + slope·X + sd·ε, and never-takers 1 − pi_deviation + nace·Z +
    slope·X + sd·ε. With ``bimodal``, a complier's ε gains ±mode_distance/2 with equal chance.
    Further covariates are x2, x3, ..., all standard normal; X is then their sum over √n_covariates.
    """
    y, z, s, x = _draw_trials(
        addresses(rngs),
        int(n),
        int(n_covariates),
        float(assignment_probability),
        (float(compliance_intercept), math.log(odds_ratio)),
        (1.0, float(cace), float(complier_slope), float(complier_sd)),
        (1.0 - pi_deviation, float(nace), float(never_taker_slope), float(never_taker_sd)),
        mode_distance / 2 if bimodal else 0.0,
    )
    covariates = {f"x{j + 1 if j else ''}": x[j] for j in range(len(x))}
    return Sample({"y": y, "z": z, "s": s, **covariates}, truth={"cace": cace, "nace": nace})


@entry
def _draw_trials(
    generators: Integers,
    n: int,
    n_covariates: int,
    assignment_probability: float,
    beta: tuple[float, float],
    complier: tuple[float, float, float, float],
    never_taker: tuple[float, float, float, float],
    mode: float,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each stratum's tuple is (α, γ, λ, σ) of equation (1)."""
    count, scale = len(generators), 1 / math.sqrt(n_covariates)
    y, x = np.empty((count, n)), np.empty((n_covariates, count, n))
    z, s = np.empty((count, n)), np.empty((count, n))
    uniform, index, unused = np.empty(n), np.empty(n), np.empty(n)
    for r in range(count):
        _draw_normals(generators[r], x[0, r], y[r])
        draw_uniforms(generators[r], uniform)
        # Further covariates come last, so that cells which share random numbers share all the rest.
        for j in range(1, n_covariates, 2):
            _draw_normals(generators[r], x[j, r], x[j + 1, r] if j + 1 < n_covariates else unused)
        index[:] = 0.0
        for j in range(n_covariates):
            for i in range(n):
                index[i] += x[j, r, i] * scale
        # A uniform, given which side of a cut it fell on, is uniform there, and so serves again.
        for i in range(n):
            draw, cut = uniform[i], assignment_probability
            assigned = draw < cut
            draw = draw / cut if assigned else (draw - cut) / (1.0 - cut)
            score = expit(beta[0] + beta[1] * index[i])
            noise = y[r, i] + (mode if draw < score / 2 else -mode if draw < score else 0.0)
            alpha, gamma, slope, sd = complier if draw < score else never_taker
            y[r, i] = alpha + gamma * assigned + slope * index[i] + sd * noise
            z[r, i], s[r, i] = assigned, assigned & (draw < score)
    return y, z, s, x


@kernel
def _draw_normals(generator: int, first: Floats, second: Floats) -> None:
    """Two rows of standard normals by Box & Muller's (1958) transform, which vectorises."""
    draw_uniforms(generator, first)
    draw_uniforms(generator, second)
    for i in range(len(first)):
        radius, (cosine, sine) = math.sqrt(-2.0 * log(1.0 - first[i])), on_circle(second[i])
        first[i], second[i] = radius * cosine, radius * sine
