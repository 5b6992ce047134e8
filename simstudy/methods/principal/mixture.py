"""The likelihood of Stuart & Jo's (2015) equations (1) and (2) under the exclusion restriction.

A treated row adds log(π_u·f_u) for its own stratum u, and a control adds log(π_c·f_c + π_n·f_n).
π is a logit in x = (1, X), and f_u is normal with the stratum's own intercept, slopes and SD.
The parameters are β, then each stratum's coefficients and log SD, then the treated compliers'
intercept. Everything is in standardised units.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.methods.numerics.compiled import Floats, Integers, allocator, inline, kernel, scalar
from simstudy.methods.numerics.linear import FULL_RANK, add_gram, assign, cholesky, combine, fill, solve
from simstudy.methods.numerics.logistic import (
    Logistic,
    add_derivatives,
    expit_rows,
    new_logistic,
    observe,
    predict,
)
from simstudy.methods.numerics.newton import Derivatives, new_derivatives
from simstudy.methods.numerics.tiles import Tiles, aligned_rows
from simstudy.methods.principal.trial import COMPLIER, CONTROL, GROUPS, NEVER_TAKER


class Mixture(NamedTuple):
    logit: Logistic  # its response is the posterior probability r of being a complier
    logit_at: Derivatives
    places: Integers  # (stratum, arm, .): where the outcome's coefficients, then its log SD, lie in θ
    moments: Floats  # (stratum, arm, ., .): Σ r_u·(x, Y)·(x, Y)'
    control_moments: Floats  # the same over all controls, with weight 1
    residual: Floats  # (stratum, row): (Y − m_u)/σ_u in the tile in hand
    contrast: Floats  # (parameter, row): ∇log(π_c·f_c) − ∇log(π_n·f_n) in the tile in hand
    coefficients: Floats
    normal: Floats


@allocator
def new_mixture(tiles: Tiles, terms: int) -> Mixture:
    """``terms`` counts the constant and the covariates in the outcome model."""
    width = len(tiles.scale) - 1
    shared = width + 2 * (terms + 1)
    index = np.zeros((2, 2, terms + 1), np.int64)
    for stratum in range(2):
        for j in range(terms + 1):
            index[stratum, 0, j] = index[stratum, 1, j] = width + stratum * (terms + 1) + j
    index[COMPLIER, 1, 0] = shared
    return Mixture(
        new_logistic(tiles),
        new_derivatives(width),
        index,
        np.zeros((2, 2, width + 1, width + 1)),
        np.zeros((width + 1, width + 1)),
        aligned_rows(2),
        aligned_rows(shared),
        np.zeros(width + 1),
        np.zeros((width + 1, width + 1)),
    )


@kernel
def sum_observed_moments(model: Mixture) -> None:
    """The moments that no parameter changes. Call it once for each trial."""
    tiles = model.logit.tiles
    for group in range(GROUPS):
        moments = model.control_moments if group == CONTROL else model.moments[group, 1]
        fill(moments, 0.0)
        for tile in range(tiles.first[group], tiles.first[group + 1]):
            add_gram(tiles.columns[tile], tiles.weight[tile], tiles.length[tile], moments)


@inline
def standardise_residuals(model: Mixture, tile: int, theta: Floats, stratum: int, arm: int) -> None:
    tiles, index = model.logit.tiles, model.places[stratum, arm]
    terms, residual = len(index) - 1, model.residual[stratum]
    for j in range(terms):
        model.coefficients[j] = theta[index[j]]
    combine(tiles.columns[tile], model.coefficients[:terms], tiles.length[tile], residual)
    precision, outcome = math.exp(-theta[index[terms]]), tiles.columns[tile, len(tiles.scale) - 1]
    for i in range(tiles.length[tile]):
        residual[i] = (outcome[i] - residual[i]) * precision


@inline
def classify_controls(model: Mixture, tile: int, theta: Floats) -> float:
    """The E step for a tile of controls, after ``predict``. Returns Σ log[(π_c·f_c + π_n·f_n)/π_n]."""
    logit, tiles = model.logit, model.logit.tiles
    for stratum in range(2):
        standardise_residuals(model, tile, theta, stratum, 0)
    log_sd_c, log_sd_n = theta[model.places[COMPLIER, 0, -1]], theta[model.places[NEVER_TAKER, 0, -1]]
    total = 0.0
    for i in range(tiles.length[tile]):
        log_f_c = -0.5 * model.residual[COMPLIER, i] ** 2 - log_sd_c
        log_f_n = -0.5 * model.residual[NEVER_TAKER, i] ** 2 - log_sd_n
        logit.scratch[i] = logit.log_odds[i] + log_f_c - log_f_n
        total += tiles.weight[tile, i] * log_f_n
    return total + expit_rows(logit.scratch, tiles.weight[tile], tiles.length[tile], logit.response)


@inline
def add_control_moments(model: Mixture, tile: int) -> None:
    """Share a tile of controls between the strata, by the logit's response."""
    logit, tiles = model.logit, model.logit.tiles
    compliers, never_takers = model.moments[COMPLIER, 0], model.moments[NEVER_TAKER, 0]
    if tile == tiles.first[CONTROL]:
        fill(compliers, 0.0)
    for i in range(tiles.length[tile]):
        logit.scratch[i] = tiles.weight[tile, i] * logit.response[i]
    add_gram(tiles.columns[tile], logit.scratch, tiles.length[tile], compliers)
    for j in range(compliers.size):
        never_takers.flat[j] = model.control_moments.flat[j] - compliers.flat[j]


@scalar
def maximise_outcome_models(model: Mixture, theta: Floats) -> bool:
    """The M step for the outcome: weighted least squares from the moments. False if one is singular."""
    terms, y = model.places.shape[2] - 1, len(model.normal) - 1
    for stratum in range(2):
        control, treated = model.moments[stratum, 0], model.moments[stratum, 1]
        size = terms + 1 if stratum == COMPLIER else terms  # compliers have an effect of Z
        coefficients = model.coefficients[:size]
        for j in range(terms):
            for k in range(j + 1):
                model.normal[j, k] = control[j, k] + treated[j, k]
            model.normal[terms, j] = treated[j, 0]
            model.coefficients[j] = control[y, j] + treated[y, j]
        model.normal[terms, terms], model.coefficients[terms] = treated[0, 0], treated[y, 0]
        if cholesky(model.normal, size) != FULL_RANK:
            return False
        solve(model.normal, coefficients)
        squares = control[y, y] + treated[y, y]
        for j in range(terms):
            theta[model.places[stratum, 0, j]] = coefficients[j]
            squares -= coefficients[j] * (control[y, j] + treated[y, j])
        if stratum == COMPLIER:
            theta[model.places[COMPLIER, 1, 0]] = coefficients[0] + coefficients[terms]
            squares -= coefficients[terms] * treated[y, 0]
        theta[model.places[stratum, 0, terms]] = 0.5 * math.log(squares / (control[0, 0] + treated[0, 0]))
    return True


@kernel
def evaluate(model: Mixture, theta: Floats, at: Derivatives) -> float:
    """The log-likelihood, less its constant, with its gradient and Louis's two informations."""
    logit, tiles, width = model.logit, model.logit.tiles, len(model.logit_at.step)
    fill(at.gradient, 0.0)
    fill(at.complete, 0.0)
    fill(at.missing, 0.0)
    loglik = 0.0
    for tile in range(tiles.first[GROUPS]):
        loglik += predict(logit, tile, theta[:width])
        if tile < tiles.first[CONTROL]:
            loglik += observe(logit, tile, 1.0 if tile >= tiles.first[COMPLIER] else 0.0)
        else:
            loglik += classify_controls(model, tile, theta)
            add_control_moments(model, tile)
            _add_missing_information(model, tile, theta, at.missing)
        add_derivatives(logit, tile, at.gradient[:width], at.complete)
    for stratum in range(2):
        for arm in range(2):
            loglik += arm * _add_outcome_derivatives(model, theta, stratum, arm, at)
    return loglik


@inline
def _add_missing_information(model: Mixture, tile: int, theta: Floats, missing: Floats) -> None:
    """Σ r(1 − r)·contrast·contrast'."""
    logit, tiles, contrast = model.logit, model.logit.tiles, model.contrast
    columns, length, terms = tiles.columns[tile], tiles.length[tile], model.places.shape[2] - 1
    for j in range(len(model.logit_at.step)):
        assign(contrast[j], columns[j, :length])
    for stratum in range(2):
        index, residual, sign = model.places[stratum, 0], model.residual[stratum], 2.0 * stratum - 1.0
        precision = sign * math.exp(-theta[index[terms]])
        for j in range(terms):
            row = contrast[index[j]]
            for i in range(length):
                row[i] = precision * residual[i] * columns[j, i]
        row = contrast[index[terms]]
        for i in range(length):
            row[i] = sign * (residual[i] ** 2 - 1.0)
    for i in range(length):
        logit.scratch[i] = tiles.weight[tile, i] * logit.response[i] * (1.0 - logit.response[i])
    add_gram(contrast, logit.scratch, length, missing)


@scalar
def _add_outcome_derivatives(model: Mixture, theta: Floats, stratum: int, arm: int, at: Derivatives) -> float:
    """Add the complete-data derivatives of Σ r_u·log f_u over one arm, and return that sum.

    The information leaves out the term between the coefficients and the log SD, and takes the
    expected value for the log SD, so that it is positive definite anywhere. What is left out goes,
    negated, to the missing information: their difference stays the exact Hessian.
    """
    moments, index = model.moments[stratum, arm], model.places[stratum, arm]
    terms, y = len(index) - 1, len(moments) - 1
    sd = index[terms]
    precision, squares, weight = math.exp(-2.0 * theta[sd]), moments[y, y], moments[0, 0]
    for j in range(terms):
        product = moments[y, j]  # becomes Σ r·x_j·(Y − m)
        for k in range(terms):
            product -= moments[max(j, k), min(j, k)] * theta[index[k]]
        squares -= theta[index[j]] * (moments[y, j] + product)
        at.gradient[index[j]] += precision * product
        at.missing[max(sd, index[j]), min(sd, index[j])] -= 2.0 * precision * product
        for k in range(j + 1):
            at.complete[max(index[j], index[k]), min(index[j], index[k])] += precision * moments[j, k]
    at.gradient[sd] += precision * squares - weight
    at.complete[sd, sd] += 2.0 * weight
    at.missing[sd, sd] -= 2.0 * (precision * squares - weight)
    return -0.5 * precision * squares - weight * theta[sd]


@kernel
def sandwich_se(model: Mixture, theta: Floats, direction: Floats) -> float:
    """√Σ (g_i'·direction)², with the row scores g_i = Σ_u r_u·∇log(π_u·f_u).

    With direction = H⁻¹·c this is the SE of c'θ from the sandwich H⁻¹·(Σ g_i·g_i')·H⁻¹.
    """
    logit, tiles, width = model.logit, model.logit.tiles, len(model.logit_at.step)
    influence, projection, terms = model.contrast[0], model.contrast[1], model.places.shape[2] - 1
    variance = 0.0
    for tile in range(tiles.first[GROUPS]):
        columns, length, arm = tiles.columns[tile], tiles.length[tile], int(tile < tiles.first[CONTROL])
        observed = int(tile >= tiles.first[COMPLIER])
        predict(logit, tile, theta[:width])
        if arm:
            observe(logit, tile, float(observed))
            standardise_residuals(model, tile, theta, observed, arm)
        else:
            classify_controls(model, tile, theta)
        combine(columns, direction[:width], length, influence)
        for i in range(length):
            influence[i] *= logit.response[i] - logit.probability[i]
        for stratum in range(2):
            if arm and stratum != observed:
                continue
            index, residual = model.places[stratum, arm], model.residual[stratum]
            for j in range(terms):
                model.coefficients[j] = direction[index[j]] * math.exp(-theta[index[terms]])
            combine(columns, model.coefficients[:terms], length, projection)
            along_sd = direction[index[terms]]
            for i in range(length):
                share = logit.response[i] if stratum == COMPLIER else 1.0 - logit.response[i]
                influence[i] += share * (residual[i] * projection[i] + (residual[i] ** 2 - 1.0) * along_sd)
        for i in range(length):
            variance += tiles.weight[tile, i] * influence[i] ** 2
    return math.sqrt(variance)
