"""A randomised trial with noncompliance: Stuart & Jo's (2015) equations (1) and (2)."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Gt, Le, Lt

from simstudy.contract import InputError, Sample, block_scenario
from simstudy.methods.numerics.compiled import Floats, Integers, entry, kernel
from simstudy.methods.numerics.elementary import expit, log, on_circle
from simstudy.methods.numerics.uniforms import addresses, draw_uniforms
from simstudy.methods.parameters import Finite, NotNegative, Positive, Size

_ERRORS = {"normal": 0, "skewed": 1, "heavy_tailed": 2}
_LOGISTIC = 3
_SKEW, _TAIL = 0.6, 0.15  # the SD of the lognormal's log, and Tukey's h
# The points at which the truths are integrated over X.
_X = np.linspace(-9, 9, 1441)
_X_SQUARED_LESS_1 = _X**2 - 1
_DENSITY = np.exp(-(_X**2) / 2) / np.exp(-(_X**2) / 2).sum()

Stratum = tuple[float, float, float, float]  # (α, γ, λ, σ) of equation (1)


@block_scenario(threads=True)
def principal(
    rng: Sequence[np.random.Generator],
    n: Size = 500,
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
    mode_distance: NotNegative = 3.0,
    n_covariates: Annotated[int, Ge(1), Le(100)] = 1,
    always_taker_share: Annotated[float, Ge(0), Lt(1)] = 0.0,
    errors: Literal["normal", "skewed", "heavy_tailed"] = "normal",
    binary: bool = False,
    compliance_curvature: Finite = 0.0,
) -> Sample:
    """A trial with noncompliance, whose columns are y, z, s and x.

    Parameters
    ----------
    rng
        The replication's generator. A study passes a list of them, and draws a block of trials at once.
    n
        The number of people.
    cace, nace
        The effects of assignment on compliers and on never-takers. A NACE violates the exclusion restriction.
    odds_ratio
        The odds ratio of being a complier, for one unit of X.
    pi_deviation
        The compliers' intercept less the never-takers'. It violates principal ignorability.
    bimodal, mode_distance
        If ``bimodal``, a complier's ε gains ±mode_distance/2 with equal chance.
    complier_slope, never_taker_slope
        Each stratum's slope of Y on X.
    complier_sd, never_taker_sd
        Each stratum's multiple of ε.
    compliance_intercept
        The log odds of being a complier at X = 0.
    assignment_probability
        The chance of being assigned to treatment.
    n_covariates
        Further covariates are x2, x3, ..., all standard normal. X is then their sum over √n_covariates.
    always_taker_share
        The share of those who are not compliers who are always-takers. Their intercept is 1 + cace + pi_deviation
        in both arms, and they have the never-takers' slope and SD.
    errors
        The shape of ε: normal, lognormal or Tukey's h. Each has mean 0 and variance 1.
    binary
        If true, Y is 1 with the log odds that its mean would have been, less 1. The truths are risk differences.
    compliance_curvature
        This times X² − 1 is added to the log odds of being a complier.

    Returns
    -------
    Sample
        The outcome ``y``, assignment ``z``, treatment received ``s`` and the covariates. The truths are ``cace``,
        ``nace``, ``itt`` and, with always-takers, ``aace``.

    Notes
    -----
    X is standard normal, and::

        logit P(complier) = compliance_intercept + log(odds_ratio)·X
        compliers:      Y = 1 + cace·Z + complier_slope·X + complier_sd·ε
        never-takers:   Y = 1 − pi_deviation + nace·Z + never_taker_slope·X + never_taker_sd·ε

    References
    ----------
    Stuart & Jo (2015), Statistical Methods in Medical Research 24, 657-674, equations (1) and (2).

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import principal
    >>> sample = principal(np.random.default_rng(1), n=200, cace=0.4)
    >>> list(sample.data), round(sample.truth["itt"], 2)
    (['y', 'z', 's', 'x'], 0.2)
    """
    if binary and (bimodal or errors != "normal" or (complier_sd, never_taker_sd) != (1, 1)):
        raise InputError("A binary outcome has no errors: leave bimodal, errors and the SDs at their defaults.")
    compliance = (
        float(compliance_intercept),
        math.log(odds_ratio),
        float(compliance_curvature),
        float(always_taker_share),
    )
    strata = (
        (1.0, float(cace), float(complier_slope), float(complier_sd)),
        (1.0 - pi_deviation, float(nace), float(never_taker_slope), float(never_taker_sd)),
        (1.0 + cace + pi_deviation, 0.0, float(never_taker_slope), float(never_taker_sd)),
    )
    shape = _LOGISTIC if binary else _ERRORS[errors]
    mode = mode_distance / 2 if bimodal else 0.0
    sizes = int(n), int(n_covariates)
    y, z, s, x = _draw_trials(addresses(rng), *sizes, float(assignment_probability), compliance, strata, shape, mode)
    covariates = {f"x{j + 1 if j else ''}": x[j] for j in range(len(x))}
    return Sample({"y": y, "z": z, "s": s, **covariates}, truth=dict(_truths(compliance, strata, bool(binary))))


@functools.lru_cache(maxsize=1024)
def _truths(compliance: tuple[float, ...], strata: tuple[Stratum, ...], binary: bool) -> dict[str, float]:
    """Averages over X by the trapezoid rule, which for these smooth integrands is exact to rounding."""
    intercept, slope, curvature, always = compliance
    log_odds = intercept + slope * _X + curvature * _X_SQUARED_LESS_1
    # The log of a stratum's chance is min(±log odds, 0) less this, which is the costly part.
    shortfall = np.logaddexp(0, -np.abs(log_odds))
    truths, itt = {}, 0.0
    # Always-takers have no effect, so they add nothing to the ITT.
    for name, sign, part, stratum in (("cace", 1, 1, strata[0]), ("nace", -1, 1 - always, strata[1])):
        alpha, gamma, lambda_, _ = stratum
        weight = _DENSITY * part * np.exp(np.minimum(sign * log_odds, 0) - shortfall)
        truths[name] = gamma
        if binary:
            control, treated = (np.exp(-np.logaddexp(0, 1 - alpha - effect - lambda_ * _X)) for effect in (0, gamma))
            truths[name] = float(weight @ (treated - control) / weight.sum())
        itt += float(weight.sum()) * truths[name]
    return truths | ({"aace": 0.0} if always else {}) | {"itt": itt}


@entry
def _draw_trials(
    generators: Integers,
    n: int,
    n_covariates: int,
    assignment_probability: float,
    compliance: tuple[float, float, float, float],
    strata: tuple[Stratum, Stratum, Stratum],
    shape: int,
    mode: float,
) -> tuple[Floats, Floats, Floats, Floats]:
    intercept, log_odds_ratio, curvature, always = compliance
    complier, never_taker, always_taker = strata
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
        if shape:
            _reshape_errors(y[r], shape)
        # A uniform, given which side of a cut it fell on, is uniform there, and so serves again.
        for i in range(n):
            draw, cut = uniform[i], assignment_probability
            assigned = draw < cut
            draw = draw / cut if assigned else (draw - cut) / (1.0 - cut)
            score = expit(intercept + log_odds_ratio * index[i] + curvature * (index[i] ** 2 - 1.0))
            takes_anyway = draw > 1.0 - always * (1.0 - score)
            noise = y[r, i] + (mode if draw < score / 2 else -mode if draw < score else 0.0)
            alpha, gamma, slope, sd = complier if draw < score else always_taker if takes_anyway else never_taker
            y[r, i] = alpha + gamma * assigned + slope * index[i] + sd * noise
            z[r, i], s[r, i] = assigned, (assigned & (draw < score)) | takes_anyway
        if shape == _LOGISTIC:
            for i in range(n):
                y[r, i] = y[r, i] > 1.0
    return y, z, s, x


@kernel
def _draw_normals(generator: int, first: Floats, second: Floats) -> None:
    """Two rows of standard normals by Box & Muller's (1958) transform, which vectorises."""
    draw_uniforms(generator, first)
    draw_uniforms(generator, second)
    for i in range(len(first)):
        radius, (cosine, sine) = math.sqrt(-2.0 * log(1.0 - first[i])), on_circle(second[i])
        first[i], second[i] = radius * cosine, radius * sine


@kernel
def _reshape_errors(errors: Floats, shape: int) -> None:
    """From normal to a standardised lognormal, to Tukey's h distribution, or to the logistic."""
    for i in range(len(errors)):
        e = errors[i]
        if shape == 1:
            errors[i] = math.expm1(_SKEW * e - _SKEW**2 / 2) / math.sqrt(math.expm1(_SKEW**2))
        elif shape == 2:
            errors[i] = e * math.exp(_TAIL * e * e / 2) * (1 - 2 * _TAIL) ** 0.75
        else:
            errors[i] = math.log(math.erfc(-e / math.sqrt(2)) / math.erfc(e / math.sqrt(2)))
