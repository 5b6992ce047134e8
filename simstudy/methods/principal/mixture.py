"""The joint likelihood of strata and outcome: Stuart & Jo's (2015) equations (1) and (2), with
always-takers as in Imbens & Rubin (1997).

A row adds the log of Σ π_u·f_u over the one or two strata u that its (Z, S) cell allows. π is a
multinomial logit in x = (1, X), and f_u is normal or Bernoulli with a linear predictor in x.
θ holds the logit's coefficients, then the outcome's, wherever ``places`` puts them: restrictions
such as the exclusion restriction are equal places. Everything is in standardised units.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.methods.numerics.compiled import Floats, Integers, allocator, inline, kernel, scalar
from simstudy.methods.numerics.elementary import expit, log, tail
from simstudy.methods.numerics.linear import add_gram, assign, combine, dot, fill
from simstudy.methods.numerics.logistic import Logistic, Response, add_derivatives, expit_rows, predict
from simstudy.methods.numerics.newton import Derivatives
from simstudy.methods.numerics.tiles import Tiles, aligned_rows
from simstudy.methods.principal.cells import ALWAYS_TAKER, CELLS, COMPLIER, CONTROL, NEVER_TAKER, REFUSED, TOOK

NOBODY = -1
# The rows that describe the tile in hand. Those from LOG_ODDS and SHARE on go by stratum; those
# from RESIDUAL and LOG_DENSITY on, by the cell's first and second stratum.
LOG_ODDS, SHARE, RESIDUAL, LOG_DENSITY, POSTERIOR, SCRATCH, SPARE, _ROWS = 0, 3, 6, 8, 10, 11, 12, 13


class Mixture(NamedTuple):
    logit: Logistic  # of compliers against never-takers
    strata: int
    normal: bool
    places: Integers  # (stratum, arm, .): where the outcome's coefficients, then its log SD, lie in θ
    # (stratum, arm, ., .): Σ r_u·(x, Y)·(x, Y)'. For a Bernoulli outcome, the information, with the score in Y's row.
    moments: Floats
    cell_moments: Floats  # (cell, ., .): Σ (x, Y)·(x, Y)'
    rows: Floats
    contrast: Floats  # (., row): ∇log(π·f) of the first stratum less that of the second
    contrast_places: Integers
    square: Floats
    coefficients: Floats


@allocator
def new_mixture(tiles: Tiles, places: Integers, normal: bool) -> Mixture:
    width, strata, rows = len(tiles.scale) - 1, len(places), aligned_rows(_ROWS)
    contrasts = (strata - 1) * width + 2 * places.shape[2]
    return Mixture(
        Logistic(tiles, rows[LOG_ODDS + COMPLIER], rows[SHARE + COMPLIER], rows[SCRATCH]),
        strata,
        normal,
        places,
        np.zeros((strata, 2, width + 1, width + 1)),
        np.zeros((CELLS, width + 1, width + 1)),
        rows,
        aligned_rows(contrasts),
        np.zeros(contrasts, np.int64),
        np.zeros((contrasts, contrasts)),
        np.zeros(width),
    )


@inline
def members(model: Mixture, cell: int) -> tuple[int, int, int]:
    """The cell's first stratum, its second or NOBODY, and its arm."""
    first = NEVER_TAKER if cell == REFUSED else COMPLIER if cell <= CONTROL else ALWAYS_TAKER
    second = NEVER_TAKER if cell == CONTROL else ALWAYS_TAKER if cell == TOOK and model.strata == 3 else NOBODY
    return np.int64(first), np.int64(second), np.int64(cell < CONTROL)  # type: ignore[return-value]


@kernel
def sum_cell_moments(model: Mixture) -> None:
    """The moments that no parameter changes. Call it once for each trial."""
    tiles = model.logit.tiles
    fill(model.cell_moments, 0.0)
    for cell in range(CELLS):
        for tile in range(tiles.first[cell], tiles.first[cell + 1]):
            add_gram(tiles.columns[tile], tiles.weight[tile], tiles.length[tile], model.cell_moments[cell])
        first, _, arm = members(model, cell)
        if first < model.strata:
            assign(model.moments[first, arm], model.cell_moments[cell])


@inline
def predict_strata(model: Mixture, tile: int, theta: Floats) -> float:
    """Set each stratum's log odds against never-takers, and the shares of the others. Returns Σ log π_n."""
    width = len(model.coefficients)
    return predict(model.logit, tile, theta[:width]) if model.strata == 2 else _predict_three(model, tile, theta)


@kernel
def _predict_three(model: Mixture, tile: int, theta: Floats) -> float:
    tiles, rows, width, total = model.logit.tiles, model.rows, len(model.coefficients), 0.0
    for stratum in range(1, 3):
        beta = theta[(stratum - 1) * width : stratum * width]
        combine(tiles.columns[tile], beta, tiles.length[tile], rows[LOG_ODDS + stratum])
    for i in range(tiles.length[tile]):
        complier, always = rows[LOG_ODDS + COMPLIER, i], rows[LOG_ODDS + ALWAYS_TAKER, i]
        largest = max(complier, always, 0.0)
        complier, always = tail(complier - largest), tail(always - largest)
        odds = complier + always + tail(largest)
        rows[SHARE + COMPLIER, i], rows[SHARE + ALWAYS_TAKER, i] = complier / odds, always / odds
        total -= tiles.weight[tile, i] * (largest + log(odds))
    return total


@inline
def predict_outcome(model: Mixture, tile: int, theta: Floats, stratum: int, arm: int, slot: int) -> None:
    """Set the residual, (Y − m)/σ or Y − p, and the log density less its constant."""
    tiles, places = model.logit.tiles, model.places[stratum, arm]
    terms, residual, density = len(places) - 1, model.rows[RESIDUAL + slot], model.rows[LOG_DENSITY + slot]
    outcome, length = tiles.columns[tile, len(tiles.scale) - 1], tiles.length[tile]
    for j in range(terms):
        model.coefficients[j] = theta[places[j]]
    combine(tiles.columns[tile], model.coefficients[:terms], length, residual)
    if model.normal:
        log_sd = theta[places[terms]]
        precision = math.exp(-log_sd)
        for i in range(length):
            residual[i] = (outcome[i] - residual[i]) * precision
            density[i] = -0.5 * residual[i] ** 2 - log_sd
    else:
        _bernoulli_rows(outcome, length, residual, density)


@kernel
def _bernoulli_rows(outcome: Floats, length: int, residual: Floats, density: Floats) -> None:
    for i in range(length):
        sign = 1.0 if outcome[i] > 0 else -1.0  # the higher of two values lies above the mean
        against = -sign * residual[i]
        residual[i], density[i] = sign * expit(against), -max(against, 0.0) - log(1.0 + tail(against))


@inline
def classify(model: Mixture, cell: int, tile: int, theta: Floats) -> float:
    """The E step, after :func:`predict_strata`: set the posterior r of the cell's first stratum, and
    return the rest of the tile's log-likelihood.

    Where the stratum is known and the outcome normal, that leaves out the outcome's part, which the moments give.
    """
    (first, second, arm), rows = members(model, cell), model.rows
    weight, length = model.logit.tiles.weight[tile], model.logit.tiles.length[tile]
    last = first if second == NOBODY else second
    loglik = 0.0 if last == NEVER_TAKER else dot(weight, rows[LOG_ODDS + last], length)
    for slot in range(2 if second != NOBODY else 0 if model.normal else 1):
        predict_outcome(model, tile, theta, second if slot else first, arm, slot)
    if second == NOBODY:
        return loglik if model.normal else loglik + dot(weight, rows[LOG_DENSITY], length)
    odds, own, other = rows[SCRATCH], rows[LOG_ODDS + first], rows[LOG_ODDS + second]
    for i in range(length):
        odds[i] = own[i] - other[i] + rows[LOG_DENSITY, i] - rows[LOG_DENSITY + 1, i]
        loglik += weight[i] * rows[LOG_DENSITY + 1, i]
    return loglik + expit_rows(odds, weight, length, rows[POSTERIOR])


@inline
def membership(model: Mixture, cell: int, tile: int, stratum: int) -> Response:
    """(a, b, r) such that a + b·r is each row's posterior probability of the stratum."""
    first, second, _ = members(model, cell)
    if second == NOBODY:
        return 1.0 * (stratum == first), 0.0, model.logit.tiles.weight[tile]
    return 1.0 * (stratum == second), 1.0 * (stratum == first) - (stratum == second), model.rows[POSTERIOR]


@inline
def add_moments(model: Mixture, cell: int, tile: int) -> None:
    """Share a classified tile between its strata."""
    (first, second, arm), tiles, rows = members(model, cell), model.logit.tiles, model.rows
    if not model.normal:
        _add_bernoulli_moments(model, cell, tile)
    elif second != NOBODY:
        own, other = model.moments[first, arm], model.moments[second, arm]
        if tile == tiles.first[cell]:
            fill(own, 0.0)
        for i in range(tiles.length[tile]):
            rows[SCRATCH, i] = tiles.weight[tile, i] * rows[POSTERIOR, i]
        add_gram(tiles.columns[tile], rows[SCRATCH], tiles.length[tile], own)
        for j in range(own.size):
            other.flat[j] = model.cell_moments[cell].flat[j] - own.flat[j]


@kernel
def _add_bernoulli_moments(model: Mixture, cell: int, tile: int) -> None:
    (first, second, arm), tiles, rows = members(model, cell), model.logit.tiles, model.rows
    columns, length, terms = tiles.columns[tile], tiles.length[tile], model.places.shape[2] - 1
    for slot in range(1 if second == NOBODY else 2):
        stratum = second if slot else first
        moments, (base, slope, posterior) = model.moments[stratum, arm], membership(model, cell, tile, stratum)
        if tile == tiles.first[cell]:
            fill(moments, 0.0)
        for i in range(length):
            miss = rows[RESIDUAL + slot, i]
            rows[SPARE, i] = tiles.weight[tile, i] * (base + slope * posterior[i]) * miss
            rows[SCRATCH, i] = abs(rows[SPARE, i]) * (1.0 - abs(miss))  # p(1 − p) is |Y − p|·(1 − |Y − p|)
        add_gram(columns[:terms], rows[SCRATCH], length, moments)
        for j in range(terms):
            moments[-1, j] += dot(rows[SPARE], columns[j], length)


@kernel
def evaluate(model: Mixture, theta: Floats, at: Derivatives) -> float:
    """The log-likelihood, less its constant, with its gradient and Louis's two informations."""
    tiles, rows, width, loglik = model.logit.tiles, model.rows, len(model.coefficients), 0.0
    fill(at.gradient, 0.0)
    fill(at.complete, 0.0)
    fill(at.missing, 0.0)
    for cell in range(CELLS):
        for tile in range(tiles.first[cell], tiles.first[cell + 1]):
            loglik += predict_strata(model, tile, theta)
            loglik += classify(model, cell, tile, theta)
            add_moments(model, cell, tile)
            response = membership(model, cell, tile, COMPLIER)
            add_derivatives(model.logit, tile, response, rows[SHARE + COMPLIER], at.gradient[:width], at.complete)
            if model.strata == 3:
                _add_always_takers_logit(model, cell, tile, at)
            if members(model, cell)[1] != NOBODY:
                _add_missing_information(model, cell, tile, theta, at.missing)
    return loglik + add_outcome_derivatives(model.places, model.moments, model.normal, theta, at)


@kernel
def _add_always_takers_logit(model: Mixture, cell: int, tile: int, at: Derivatives) -> None:
    """Their own block of the multinomial logit, and its block with the compliers', −Σ π_c·π_a·x·x'."""
    tiles, rows, width, square = model.logit.tiles, model.rows, len(model.coefficients), model.square
    columns, weight, length = tiles.columns[tile], tiles.weight[tile], tiles.length[tile]
    response, gradient = membership(model, cell, tile, ALWAYS_TAKER), at.gradient[width : 2 * width]
    fill(square, 0.0)
    add_derivatives(model.logit, tile, response, rows[SHARE + ALWAYS_TAKER], gradient, square)
    for j in range(width):
        for k in range(j + 1):
            at.complete[width + j, width + k] += square[j, k]
    fill(square, 0.0)
    for i in range(length):
        rows[SCRATCH, i] = weight[i] * rows[SHARE + COMPLIER, i] * rows[SHARE + ALWAYS_TAKER, i]
    add_gram(columns[:width], rows[SCRATCH], length, square)
    for j in range(width):
        for k in range(width):
            at.complete[width + j, k] -= square[max(j, k), min(j, k)]


@inline
def _add_missing_information(model: Mixture, cell: int, tile: int, theta: Floats, missing: Floats) -> None:
    """Σ r(1 − r)·contrast·contrast'."""
    (first, second, arm), tiles, rows, contrast = members(model, cell), model.logit.tiles, model.rows, model.contrast
    columns, length = tiles.columns[tile], tiles.length[tile]
    width, terms = len(model.coefficients), model.places.shape[2] - 1
    count = 0
    for slot in range(2):
        stratum, sign = (second, -1.0) if slot else (first, 1.0)
        places, residual = model.places[stratum, arm], rows[RESIDUAL + slot]
        for j in range(0 if stratum == NEVER_TAKER else width):
            for i in range(length):
                contrast[count, i] = sign * columns[j, i]
            model.contrast_places[count] = (stratum - 1) * width + j
            count += 1
        precision = sign * math.exp(-theta[places[terms]]) if model.normal else sign
        for j in range(terms):
            for i in range(length):
                contrast[count, i] = precision * residual[i] * columns[j, i]
            model.contrast_places[count] = places[j]
            count += 1
        if model.normal:
            for i in range(length):
                contrast[count, i] = sign * (residual[i] ** 2 - 1.0)
            model.contrast_places[count] = places[terms]
            count += 1
    for i in range(length):
        rows[SCRATCH, i] = tiles.weight[tile, i] * rows[POSTERIOR, i] * (1.0 - rows[POSTERIOR, i])
    fill(model.square, 0.0)
    add_gram(contrast[:count], rows[SCRATCH], length, model.square)
    _scatter(model.square, model.contrast_places[:count], 1.0, missing)


@scalar
def _scatter(square: Floats, places: Integers, factor: float, total: Floats) -> None:
    """Add a symmetric matrix at the given places, of which several may be the same."""
    for j in range(len(places)):
        for k in range(j + 1):
            twice = k < j and places[j] == places[k]
            total[max(places[j], places[k]), min(places[j], places[k])] += (1 + twice) * factor * square[j, k]


@scalar
def add_outcome_derivatives(places: Integers, moments: Floats, normal: bool, theta: Floats, at: Derivatives) -> float:
    """Add the complete-data derivatives of Σ r_u·log f_u. Returns its part that :func:`classify` left out.

    The information omits the term between the coefficients and the log SD, and takes the expected
    value for the log SD, so that it is positive definite anywhere. What it omits goes, negated, to
    the missing information: their difference stays the exact Hessian.
    """
    terms, y, loglik = places.shape[2] - 1, moments.shape[2] - 1, 0.0
    for stratum in range(len(places)):
        for arm in range(2):
            sums, place = moments[stratum, arm], places[stratum, arm]
            sd, squares, weight = place[terms], sums[y, y], sums[0, 0]
            precision = math.exp(-2.0 * theta[sd]) if normal else 1.0
            _scatter(sums, place[:terms], precision, at.complete)
            for j in range(terms):
                product = sums[y, j]  # becomes Σ r·x_j·(Y − m)
                if normal:
                    for k in range(terms):
                        product -= sums[max(j, k), min(j, k)] * theta[place[k]]
                    squares -= theta[place[j]] * (sums[y, j] + product)
                    at.missing[max(sd, place[j]), min(sd, place[j])] -= 2.0 * precision * product
                at.gradient[place[j]] += precision * product
            if normal:
                at.gradient[sd] += precision * squares - weight
                at.complete[sd, sd] += 2.0 * weight
                at.missing[sd, sd] -= 2.0 * (precision * squares - weight)
                # The stratum is known in the cells that hold no other, and there the moments give the likelihood.
                alone_if_treated = stratum == NEVER_TAKER or len(places) == 2
                known = arm == 0 if stratum == ALWAYS_TAKER else arm == 1 and alone_if_treated
                loglik -= known * (0.5 * precision * squares + weight * theta[sd])
    return loglik
