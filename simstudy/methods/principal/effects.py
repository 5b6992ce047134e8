"""What a fitted mixture says of each stratum's mean outcome, with sandwich SEs by the delta method."""

import math
from typing import NamedTuple

from simstudy.methods.numerics.compiled import Floats, kernel
from simstudy.methods.numerics.linear import combine, fill, solve
from simstudy.methods.numerics.newton import Derivatives
from simstudy.methods.numerics.tiles import influence_norm
from simstudy.methods.principal import mixture
from simstudy.methods.principal.cells import ALPHA, CELLS, COMPLIER, DEVIATION, LOGLIK, NEVER_TAKER, Output
from simstudy.methods.principal.mixture import NOBODY, RESIDUAL, SCRATCH, SHARE, Mixture, members, membership

_EXTREME_RISK = 1e-5


class Work(NamedTuple):
    """The arrays that the fit of one trial works in."""

    theta: Floats  # the search's parameters, and afterwards an estimate's gradient
    outcome: Floats  # less any NACE that is assumed
    influence: Floats  # (tile, row)
    found: Floats  # what the search reports


@kernel
def estimate(model: Mixture, at: Derivatives, work: Work, nace: float, loglik: float, out: Output, trial: int) -> None:
    """Fill in one trial's wanted estimands and their SEs, in the outcome's own units."""
    tiles, places, normal = model.logit.tiles, model.places, model.normal
    gradient, y, values = work.theta, work.outcome, out.values[trial]
    origin, unit = tiles.centre[-1], tiles.scale[-1]
    if not normal:
        low = high = y[0]
        for value in y:
            low, high = min(low, value), max(high, value)
        origin, unit = low, high - low
    values[0, LOGLIK] = loglik - normal * len(y) * math.log(unit * math.sqrt(2 * math.pi))
    for estimand in range(LOGLIK):
        among, is_effect = COMPLIER if estimand == DEVIATION else estimand % ALPHA, estimand < ALPHA
        if not out.wanted[estimand] or among >= model.strata:
            continue
        if is_effect and places[among, 0, 0] == places[among, 1, 0]:  # The model assumes this effect.
            values[0, estimand] = nace if among == NEVER_TAKER else 0.0
            continue
        # One stratum's mean in one arm, less a second mean if the estimand is a difference.
        fill(gradient, 0.0)
        value, extreme, is_difference = 0.0, False, is_effect or estimand == DEVIATION
        for term in range(1 + is_difference):
            stratum = NEVER_TAKER if term and estimand == DEVIATION else among
            mean = _stratum_mean(model, at.known, stratum, is_effect * (1 - term), among, 1.0 - 2 * term, gradient)
            value += (1 - 2 * term) * mean
            extreme |= not normal and min(mean, 1.0 - mean) < _EXTREME_RISK
        values[0, estimand] = value * unit + (0.0 if is_difference else origin)
        if not extreme:
            solve(at.factor, gradient)
            _row_influences(model, at.known, gradient, work.influence)
            values[1, estimand] = influence_norm(tiles, work.influence, unit, out.influence[trial, estimand])


@kernel
def _stratum_mean(
    model: Mixture, theta: Floats, stratum: int, arm: int, among: int, sign: float, gradient: Floats
) -> float:
    """The stratum's mean outcome in one arm, at the covariates of the stratum ``among``.

    Adds ``sign`` times its gradient, with X held fixed.

    A normal outcome is taken at the mean X of that stratum's treated members, as in Stuart & Jo's
    Table 5. A risk is averaged over all rows, weighed by the probability of that stratum.
    """
    places, terms, total = model.places[stratum, arm], model.places.shape[2] - 1, 0.0
    if not model.normal:
        return _mean_risk(model, theta, stratum, arm, among, sign, gradient)
    for j in range(terms):
        mean = model.moments[among, 1, j, 0] / model.moments[among, 1, 0, 0]
        total += mean * theta[places[j]]
        gradient[places[j]] += sign * mean
    return total


@kernel
def _mean_risk(
    model: Mixture, theta: Floats, stratum: int, arm: int, among: int, sign: float, gradient: Floats
) -> float:
    tiles, rows, width, places = model.logit.tiles, model.rows, len(model.coefficients), model.places[stratum, arm]
    people = events = 0.0
    for summed in range(2):  # The first pass finds the sums, which the gradient needs in the second.
        for tile in range(tiles.first[CELLS]):
            mixture.predict_strata(model, tile, theta)
            mixture.predict_outcome(model, tile, theta, stratum, arm, 0)
            for i in range(tiles.length[tile]):
                never_takers = 1.0 - rows[SHARE + 1, i] - rows[SHARE + 2, i]
                share = never_takers if among == NEVER_TAKER else rows[SHARE + among, i]
                share, risk = share * tiles.weight[tile, i], (tiles.columns[tile, width, i] > 0) - rows[RESIDUAL, i]
                if not summed:
                    people, events = people + share, events + share * risk
                    continue
                for j in range(width):
                    scaled = sign * share * tiles.columns[tile, j, i] / people
                    if j < len(places) - 1:
                        gradient[places[j]] += scaled * risk * (1.0 - risk)
                    for other in range(1, model.strata):
                        moved = (other == among) - rows[SHARE + other, i]
                        gradient[(other - 1) * width + j] += scaled * moved * (risk - events / people)
    return events / people


@kernel
def _row_influences(model: Mixture, theta: Floats, direction: Floats, influence: Floats) -> None:
    """g_i'·direction for each row, with the scores g_i = Σ_u r_u·∇log(π_u·f_u).

    With direction = H⁻¹·c, their sum of squares is the sandwich variance of c'θ.
    """
    tiles, rows, width, terms = model.logit.tiles, model.rows, len(model.coefficients), model.places.shape[2] - 1
    projection = rows[SCRATCH]
    for cell in range(CELLS):
        first, second, arm = members(model, cell)
        for tile in range(tiles.first[cell], tiles.first[cell + 1]):
            columns, length, out = tiles.columns[tile], tiles.length[tile], influence[tile]
            mixture.predict_strata(model, tile, theta)
            mixture.classify(model, cell, tile, theta)
            if second == NOBODY:
                mixture.predict_outcome(model, tile, theta, first, arm, 0)
            fill(out[:length], 0.0)
            for stratum in range(model.strata):
                base, slope, posterior = membership(model, cell, tile, stratum)
                if stratum != NEVER_TAKER:
                    combine(columns, direction[(stratum - 1) * width : stratum * width], length, projection)
                    for i in range(length):
                        out[i] += projection[i] * (base + slope * posterior[i] - rows[SHARE + stratum, i])
                if stratum != first and stratum != second:
                    continue
                places, residual = model.places[stratum, arm], rows[RESIDUAL + (stratum == second)]
                precision = math.exp(-theta[places[terms]]) if model.normal else 1.0
                along_sd = direction[places[terms]] if model.normal else 0.0
                for j in range(terms):
                    model.coefficients[j] = direction[places[j]] * precision
                combine(columns, model.coefficients[:terms], length, projection)
                for i in range(length):
                    out[i] += (base + slope * posterior[i]) * (
                        residual[i] * projection[i] + (residual[i] ** 2 - 1.0) * along_sd
                    )
