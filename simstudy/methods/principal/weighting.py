"""Principal-score weighting (Stuart & Jo 2015, section 2.1.2), with the stacked sandwich SE."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from simstudy.contract import Estimate, block_estimator
from simstudy.methods.numerics.compiled import Floats, Integers, entry, inline, kernel
from simstudy.methods.numerics.linear import FULL_RANK, add_gram, cholesky, combine, dot, fill, solve
from simstudy.methods.numerics.logistic import Logistic, fit_logistic, new_logistic, predict
from simstudy.methods.numerics.newton import new_derivatives
from simstudy.methods.numerics.tiles import aligned_rows, new_tiles
from simstudy.methods.principal.trial import (
    COLLINEAR_COVARIATE,
    COMPLIER,
    CONTROL,
    GROUPS,
    NEVER_TAKER,
    OK,
    SEPARATION,
    Trials,
    load_trial,
)


@block_estimator(threads=True)
def pi_weighting(
    data: Mapping[str, Any],
    outcome: str = "y",
    assigned: str = "z",
    received: str = "s",
    covariates: Sequence[str] = (),
) -> dict[str, Estimate]:
    """The CACE and NACE by principal-score weighting, which assumes principal ignorability.

    A logit of treatment received on the covariates, in the treated arm, gives each control a score
    π. For the CACE, treated compliers weigh 1 and controls π; for the NACE, treated never-takers
    weigh 1 and controls 1 − π. Each effect is the coefficient of assignment in a weighted
    regression of the outcome on assignment and the covariates.
    """
    trials = Trials(data, outcome, assigned, received, covariates)
    effects, errors, faults = _fit_trials(*trials.arrays)
    return {
        estimand: Estimate(effects[stratum], se=errors[stratum], failure=trials.failures(faults[stratum]))
        for estimand, stratum in (("cace", COMPLIER), ("nace", NEVER_TAKER))
    }


class _Regression(NamedTuple):
    """The weighted regression of Y on d = (x, Z), where x = (1, X)."""

    scores: Floats  # (tile, row): π
    moments: Floats  # (arm, ., .): Σ w·(x, Y)·(x, Y)'
    normal: Floats  # Σ w·d·d', then its factor
    theta: Floats
    contrast: Floats  # the row of the inverse of Σ w·d·d' that belongs to Z
    drift: Floats  # ∂effect/∂β, then that times the logit's inverse information
    rows: Floats  # (3, row)
    terms: Floats  # (tile, row): each row's influence while the weights count as fixed


@entry
def _fit_trials(
    outcome: Floats, assigned: Floats, received: Floats, covariates: Floats
) -> tuple[Floats, Floats, Integers]:
    count, width = len(outcome), covariates.shape[1] + 1
    tiles = new_tiles(outcome.shape[1], width - 1, GROUPS)
    logit, at, beta = new_logistic(tiles), new_derivatives(width), np.zeros(width)
    work = _Regression(
        aligned_rows(len(tiles.length)),
        np.zeros((2, width + 1, width + 1)),
        np.zeros((width + 1, width + 1)),
        np.zeros(width + 1),
        np.zeros(width + 1),
        np.zeros(width),
        aligned_rows(3),
        aligned_rows(len(tiles.length)),
    )
    effects, errors = np.zeros((2, count)), np.zeros((2, count))
    faults = np.zeros((2, count, 2), np.int64)
    for r in range(count):
        fault, column = load_trial(tiles, outcome[r], assigned[r], received[r], covariates[r], at.factor)
        fill(beta, 0.0)
        if fault == OK and math.isnan(fit_logistic(logit, beta, at)):
            fault = SEPARATION
        if fault == OK:
            _score_rows(logit, beta, work.scores)
        for stratum in range(2):
            effects[stratum, r] = errors[stratum, r] = math.nan
            faults[stratum, r, 0], faults[stratum, r, 1] = fault, column
            if fault != OK:
                continue
            collinear = _regress(logit, stratum, work)
            if collinear == FULL_RANK:
                effects[stratum, r] = work.theta[width] * tiles.scale[width]
                errors[stratum, r] = _stacked_se(logit, at.factor, stratum, work) * tiles.scale[width]
            else:
                faults[stratum, r, 0], faults[stratum, r, 1] = COLLINEAR_COVARIATE, min(collinear, width - 1)
    return effects, errors, faults


@kernel
def _score_rows(logit: Logistic, beta: Floats, scores: Floats) -> None:
    for tile in range(logit.tiles.first[GROUPS]):
        predict(logit, tile, beta)
        for i in range(logit.tiles.length[tile]):
            scores[tile, i] = logit.probability[i]


@inline
def _weigh(logit: Logistic, tile: int, stratum: int, work: _Regression) -> None:
    """Put the probability that each row belongs to the stratum in ``work.rows[0]``."""
    tiles = logit.tiles
    if tile >= tiles.first[CONTROL]:
        base, slope = 1.0 - stratum, 2.0 * stratum - 1.0
    else:
        base, slope = 1.0, 0.0
    for i in range(tiles.length[tile]):
        work.rows[0, i] = tiles.weight[tile, i] * (base + slope * work.scores[tile, i])


@kernel
def _regress(logit: Logistic, stratum: int, work: _Regression) -> int:
    """Solve the normal equations. Returns FULL_RANK or a collinear column."""
    tiles, z = logit.tiles, len(work.drift)
    fill(work.moments, 0.0)
    for arm, group in ((0, CONTROL), (1, stratum)):
        for tile in range(tiles.first[group], tiles.first[group + 1]):
            _weigh(logit, tile, stratum, work)
            add_gram(tiles.columns[tile], work.rows[0], tiles.length[tile], work.moments[arm])
    # In the moments, the place of Z holds Y; the sums with Z are the treated arm's sums with 1.
    control, treated = work.moments[0], work.moments[1]
    for j in range(z):
        for k in range(j + 1):
            work.normal[j, k] = control[j, k] + treated[j, k]
        work.normal[z, j] = treated[j, 0]
        work.theta[j] = control[z, j] + treated[z, j]
        work.contrast[j] = 0.0
    work.normal[z, z], work.theta[z], work.contrast[z] = treated[0, 0], treated[z, 0], 1.0
    collinear = cholesky(work.normal, z + 1)
    if collinear == FULL_RANK:
        solve(work.normal, work.theta)
        solve(work.normal, work.contrast)
    return collinear


@kernel
def _stacked_se(logit: Logistic, logit_factor: Floats, stratum: int, work: _Regression) -> float:
    """The SE from A⁻¹·(Σ ψψ')·A⁻ᵀ, where ψ stacks Z·x·(S − π) and w·d·(Y − d'θ).

    A is block triangular, so a row's influence on the effect is w·(c'd)·(Y − d'θ) + Z·(S − π)·x'h.
    Here c is ``contrast``, and h is the logit's inverse information times Σ (c'd)·(Y − d'θ)·∂w/∂β.
    """
    tiles, z = logit.tiles, len(work.drift)
    weight, fitted, leverage = work.rows[0], work.rows[1], work.rows[2]
    fill(work.drift, 0.0)
    for arm, group in ((0, CONTROL), (1, stratum)):
        effect, contrast = arm * work.theta[z], arm * work.contrast[z]
        for tile in range(tiles.first[group], tiles.first[group + 1]):
            columns, length = tiles.columns[tile], tiles.length[tile]
            _weigh(logit, tile, stratum, work)
            combine(columns, work.theta[:z], length, fitted)
            combine(columns, work.contrast[:z], length, leverage)
            for i in range(length):
                work.terms[tile, i] = weight[i] * (leverage[i] + contrast) * (columns[z, i] - fitted[i] - effect)
            if group == CONTROL:
                for i in range(length):  # ∂log(w)/∂β = (stratum − π)·x
                    fitted[i] = work.terms[tile, i] * (stratum - work.scores[tile, i])
                for j in range(z):
                    work.drift[j] += dot(fitted, columns[j], length)
    solve(logit_factor, work.drift)
    variance = 0.0
    for group in range(GROUPS):
        for tile in range(tiles.first[group], tiles.first[group + 1]):
            length, influence = tiles.length[tile], work.terms[tile]
            if group == 1 - stratum:
                fill(influence[:length], 0.0)
            if group != CONTROL:
                combine(tiles.columns[tile], work.drift, length, fitted)
                for i in range(length):
                    influence[i] += tiles.weight[tile, i] * (group - work.scores[tile, i]) * fitted[i]
            variance += dot(influence, influence, length)
    return math.sqrt(variance)
