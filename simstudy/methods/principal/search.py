"""The search for the mixture's highest maximum: a few rounds of EM from each start, then Newton's method."""

import math

import numpy as np

from simstudy.methods.numerics import logistic
from simstudy.methods.numerics.compiled import Floats, kernel
from simstudy.methods.numerics.elementary import expit
from simstudy.methods.numerics.linear import FULL_RANK, assign, cholesky, fill, solve
from simstudy.methods.numerics.newton import BOUNDARY, KNOWN, Derivatives, ascent_step, maximiser
from simstudy.methods.principal import mixture
from simstudy.methods.principal.cells import CELLS, COMPLIER, CONTROL, CROSSED, NEVER_TAKER, REFUSED, TOOK, Fault
from simstudy.methods.principal.mixture import LOG_ODDS, NOBODY, POSTERIOR, RESIDUAL, Mixture, members

# A rival maximum gives the controls to the strata the other way round. The first start lies between
# the two, where the likelihood is then flat. With few rows, rivals also arise by chance.
# docs/principal.md has the measured hit rates.
_FLAT, _FLAT_WITH_MANY_ROWS, _MANY_ROWS = 4.5, 8.0, 30
_ROWS_FOR_ONE_START = 12  # for each outcome parameter, in the smaller cell of the treated arm
_ROWS_FOR_THREE_STARTS = 6
_SPLIT = 2.5  # the log odds that one SD of residual adds in a further start
_COLLAPSED = math.log(0.05)  # compliers who are never seen alone may not have a smaller share of the others' SD
# What the search reports, by place.
LOGLIK, STARTS, STARTS_AT_BEST, ON_BOUNDARY = range(4)

_maximise = maximiser(mixture.evaluate, max_steps=100)


@kernel
def highest_maximum(
    model: Mixture, at: Derivatives, logit_at: Derivatives, theta: Floats, starts: int, found: Floats
) -> Fault:
    """Leaves the maximum in ``at.known``, with its information factored."""
    sizes, terms, beta = model.logit.tiles.sizes, model.places.shape[2] - 1, logit_at.origin
    mixture.sum_cell_moments(model)
    if model.normal and _fits_a_stratum_exactly(model):
        return Fault.SMALL_STRATUM
    fill(beta, 0.0)
    for _ in range(2):  # Two Newton steps give a rough logit in the treated arm.
        logistic.evaluate(model.logit, beta, logit_at)
        ascent_step(logit_at)
        for j in range(len(beta)):
            beta[j] += logit_at.step[j]

    fill(at.known, math.inf)
    fill(found, 0.0)
    rows_each = min(sizes[TOOK], sizes[REFUSED]) / (terms + 1)
    flat = _FLAT if rows_each < _MANY_ROWS else _FLAT_WITH_MANY_ROWS
    every_start = 1 + (2 + terms) * 2 * (model.strata - 1)
    # Without the exclusion restriction, or with two mixed cells, several maxima are the rule.
    doubtful = model.strata == 3 or model.places[NEVER_TAKER, 0, 0] != model.places[NEVER_TAKER, 1, 0]
    highest, wanted, start = -math.inf, max(starts, 1), np.int64(0)
    last_is_best = False
    while start < wanted:
        loglik = math.nan
        if _set_start(model, at, beta, theta, start):  # type: ignore[arg-type]
            loglik = _maximise(model, theta, at, model.strata == 3 or not model.normal)
        if model.normal and model.strata == 3:
            sds = model.places[:, 0, terms]
            loglik = math.nan if theta[sds[COMPLIER]] - min(theta[sds[0]], theta[sds[2]]) < _COLLAPSED else loglik
        last_is_best = loglik > highest + 1e-5
        if last_is_best:
            highest, found[STARTS_AT_BEST], found[ON_BOUNDARY] = loglik, 1, at.ending[0] == BOUNDARY
            assign(at.known, theta)
        else:
            found[STARTS_AT_BEST] += at.ending[0] == KNOWN or loglik > highest - 1e-5
        if start == 0 and starts == 0:
            if highest == -math.inf or (rows_each < _ROWS_FOR_THREE_STARTS and model.normal):
                wanted = every_start
            elif doubtful:
                wanted = min(every_start, 1 + 8 * (model.strata - 1))
            elif rows_each < _ROWS_FOR_ONE_START or at.flatness[0] > flat:
                wanted = 3
        start += 1
    found[LOGLIK], found[STARTS] = highest, wanted
    if highest == -math.inf or (found[ON_BOUNDARY] and model.strata == 2):
        assign(theta, beta)
        if math.isnan(logistic.fit_logistic(model.logit, theta[: len(beta)], logit_at, False)):
            return Fault.SEPARATION
    if highest == -math.inf:
        return Fault.NO_CONVERGENCE
    if wanted > 1 and not last_is_best:
        mixture.evaluate(model, at.known, at)
        if ascent_step(at) != 1.0 and not found[ON_BOUNDARY]:
            return Fault.NO_CONVERGENCE
    return Fault.OK


@kernel
def _fits_a_stratum_exactly(model: Mixture) -> bool:
    """If so, that stratum's SD can shrink to 0 and the likelihood is unbounded."""
    terms, y, gram = model.places.shape[2] - 1, len(model.coefficients), model.square
    for cell in (REFUSED, TOOK if model.strata == 2 else CROSSED):
        moments = model.cell_moments[cell]
        for j in range(terms):
            assign(gram[j], moments[j, :terms])
            gram[j, j] += 1e-10 * moments[0, 0]  # a covariate may be constant within one stratum
            gram[terms, j] = moments[y, j]
        gram[terms, terms] = moments[y, y]
        if model.logit.tiles.sizes[cell] <= terms or cholesky(gram, terms + 1) != FULL_RANK:
            return True
        if gram[terms, terms] ** -2 < 1e-8 * moments[0, 0]:
            return True
    return False


@kernel
def _set_start(model: Mixture, at: Derivatives, beta: Floats, theta: Floats, start: int) -> bool:
    """Three rounds of EM for the outcome, with the strata's model held.

    In the first, the strata's outcomes are alike, so rows are weighed by their principal scores.
    The second, which start 0 skips, splits them by their residuals. The third is plain.
    """
    tiles, width = model.logit.tiles, len(beta)
    fill(theta, 0.0)
    assign(theta, beta)
    if model.strata == 3:  # those who take the treatment are shared out in the ratio that the arms show
        sizes = tiles.sizes
        always = sizes[CROSSED] / (sizes[CROSSED] + sizes[CONTROL]) * (sizes[TOOK] + sizes[REFUSED]) / sizes[TOOK]
        assign(theta[width:], beta)
        theta[0], theta[width] = beta[0] + math.log(1.0 - always), beta[0] + math.log(always)
    only_controls = model.normal and model.strata == 2  # No other row then has a part in the E step.
    # If the controls fill one tile, nothing overwrites their principal scores between the rounds.
    one_tile = only_controls and tiles.first[CONTROL + 1] - tiles.first[CONTROL] == 1
    for stage in range(3):
        if stage == 1 and start == 0:
            continue
        for cell in range(CELLS):
            mixed = members(model, cell)[1] != NOBODY
            if model.normal and not mixed:  # The moments of a cell with one stratum do not change.
                continue
            for tile in range(tiles.first[cell], tiles.first[cell + 1]):
                if stage == 0 or not one_tile:
                    mixture.predict_strata(model, tile, theta)
                if stage == 0 and only_controls:
                    assign(model.rows[POSTERIOR], model.logit.probability[: tiles.length[tile]])
                else:
                    mixture.classify(model, cell, tile, theta)
                if stage == 1 and mixed:
                    _split(model, cell, tile, start)
                mixture.add_moments(model, cell, tile)
        if not _maximise_outcome(model, at, theta):
            return False
    return True


@kernel
def _maximise_outcome(model: Mixture, at: Derivatives, theta: Floats) -> bool:
    """The M step: weighted least squares, or a step of it for a Bernoulli outcome, and then the SDs."""
    first = (model.strata - 1) * len(model.coefficients)
    sds = len(theta) - model.strata * model.normal  # The log SDs come last in θ.
    for half in range(1 + model.normal):
        fill(at.gradient, 0.0)
        fill(at.complete, 0.0)
        mixture.add_outcome_derivatives(model.places, model.moments, model.normal, theta, at)
        if half:
            for j in range(sds, len(theta)):  # σ² times the mean squared standardised residual
                theta[j] += 0.5 * math.log(1.0 + 2.0 * at.gradient[j] / at.complete[j, j])
        else:
            for j in range(first):
                at.complete[j, j] = 1.0
            if cholesky(at.complete, sds) != FULL_RANK:
                return False
            solve(at.complete, at.gradient[:sds])
            for j in range(first, sds):
                theta[j] += at.gradient[j]
    return True


@kernel
def _split(model: Mixture, cell: int, tile: int, start: int) -> None:
    """Starts come in opposite pairs, which give the compliers the rows with, in turn: high residuals;
    large residuals; residuals of the sign of each covariate; and then the same again, with the cut
    moved. With two mixed cells, each pair comes with both ways of splitting the second.
    """
    (first, second, _), tiles, rows = members(model, cell), model.logit.tiles, model.rows
    pattern, signs = divmod(start - 1, 2 * (model.strata - 1))
    cycle, rule = divmod(pattern, model.places.shape[2])
    sign = -_SPLIT if (signs if cell == CONTROL else signs // 2) % 2 else _SPLIT
    cut = (cycle + 1) // 2 * (1.0 if cycle % 2 else -1.0) / math.sqrt(max(cycle, 1))
    column = tiles.columns[tile, max(rule - 1, 0)]
    for i in range(tiles.length[tile]):
        prior = rows[LOG_ODDS + first, i] - rows[LOG_ODDS + second, i]
        score = expit(prior)
        residual = score * rows[RESIDUAL, i] + (1.0 - score) * rows[RESIDUAL + 1, i] - cut
        evidence = residual**2 - 1.0 if rule == 1 else residual * column[i]
        rows[POSTERIOR, i] = expit(prior + sign * evidence)
