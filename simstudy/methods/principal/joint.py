"""The joint model under the exclusion restriction (Stuart & Jo 2015, section 2.1.1)."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from annotated_types import Ge

from simstudy.contract import Estimate, InputError, block_estimator
from simstudy.methods.numerics import logistic
from simstudy.methods.numerics.compiled import Floats, Integers, entry, kernel
from simstudy.methods.numerics.elementary import expit
from simstudy.methods.numerics.linear import FULL_RANK, assign, cholesky, fill, solve
from simstudy.methods.numerics.newton import Derivatives, ascent_step, maximiser, new_derivatives
from simstudy.methods.numerics.tiles import new_tiles
from simstudy.methods.principal import mixture
from simstudy.methods.principal.mixture import Mixture
from simstudy.methods.principal.trial import (
    COMPLIER,
    CONTROL,
    GROUPS,
    NEVER_TAKER,
    NO_CONVERGENCE,
    OK,
    SEPARATION,
    SMALL_STRATUM,
    Trials,
    load_trial,
)

# A rival maximum gives the controls to the strata the other way round. The first start lies between
# the two, where the likelihood is then flat. With few rows, rivals also arise by chance.
# docs/principal.md has the measured hit rates.
_FLAT = 4.5
_ROWS_FOR_ONE_START = 20  # for each outcome parameter, in the smaller stratum of the treated arm
_ROWS_FOR_THREE_STARTS = 6
_SPLIT = 2.5  # the log odds that one SD of residual adds in a further start

_maximise = maximiser(mixture.evaluate, max_steps=100)


@block_estimator(threads=True)
def er_joint(
    data: Mapping[str, Any],
    outcome: str = "y",
    assigned: str = "z",
    received: str = "s",
    covariates: Sequence[str] = (),
    adjust_outcome: bool = True,
    starts: Annotated[int, Ge(1)] | None = None,
) -> dict[str, Estimate]:
    """The CACE by maximum likelihood, assuming the exclusion restriction and normal outcomes.

    Compliance is a logit in the covariates. Each stratum has its own intercept, slopes and SD;
    ``adjust_outcome=False`` leaves the slopes out. The SE is the sandwich. ``starts`` fixes the
    number of starting points, which by default grows where the highest maximum is in doubt.
    """
    if starts is not None and starts < 1:
        raise InputError(f"starts must be at least 1, not {starts}.")
    trials = Trials(data, outcome, assigned, received, covariates)
    (cace, se, loglik), faults = _fit_trials(*trials.arrays, bool(adjust_outcome), int(starts or 0))
    failures = trials.failures(faults)
    return {"cace": Estimate(cace, se=se, failure=failures), "loglik": Estimate(loglik, failure=failures)}


class _Search(NamedTuple):
    beta: Floats  # a rough logit in the treated arm
    theta: Floats
    direction: Floats  # H⁻¹·∂CACE/∂θ at the best maximum


@entry
def _fit_trials(
    outcome: Floats, assigned: Floats, received: Floats, covariates: Floats, adjust_outcome: bool, starts: int
) -> tuple[Floats, Integers]:
    count, rows = outcome.shape
    width = covariates.shape[1] + 1
    tiles = new_tiles(rows, width - 1, GROUPS)
    model = mixture.new_mixture(tiles, width if adjust_outcome else 1)
    size = len(model.contrast) + 1
    at, search = (
        new_derivatives(size),
        _Search(np.zeros(width), np.zeros(size), np.zeros(size)),
    )
    results, faults = np.zeros((3, count)), np.zeros((count, 2), np.int64)
    fill(results, math.nan)
    for r in range(count):
        fault, column = load_trial(tiles, outcome[r], assigned[r], received[r], covariates[r], model.logit_at.factor)
        if fault == OK:
            fault, loglik = _highest_maximum(model, at, search, starts)
        faults[r, 0], faults[r, 1] = fault, column
        if fault == OK:
            scale, intercepts = tiles.scale[width], model.places[COMPLIER, :, 0]
            results[0, r] = (at.known[intercepts[1]] - at.known[intercepts[0]]) * scale
            results[1, r] = mixture.sandwich_se(model, at.known, search.direction) * scale
            results[2, r] = loglik - rows * math.log(scale * math.sqrt(2 * math.pi))
    return results, faults


@kernel
def _highest_maximum(model: Mixture, at: Derivatives, search: _Search, starts: int) -> tuple[int, float]:
    """Climb from as many starts as needed. Returns a cause of failure or OK, and the log-likelihood."""
    counts, terms = model.logit.tiles.sizes, model.places.shape[2] - 1
    mixture.sum_observed_moments(model)
    if _fits_a_stratum_exactly(model):
        return SMALL_STRATUM, math.nan
    fill(search.beta, 0.0)
    for _ in range(2):
        logistic.evaluate(model.logit, search.beta, model.logit_at)
        ascent_step(model.logit_at)
        for j in range(len(search.beta)):
            search.beta[j] += model.logit_at.step[j]

    fill(at.known, math.inf)
    rows_each = min(counts[COMPLIER], counts[NEVER_TAKER]) / (terms + 1)
    every_start = 5 + 2 * terms
    highest, wanted = -math.inf, max(starts, 1)
    start: Any = np.int64(0)  # numba would compile _set_start a second time for a literal 0
    while start < wanted:
        if _set_start(model, search, start):
            loglik = _maximise(model, search.theta, at)
            if loglik > highest + 1e-6:
                highest = loglik
                assign(at.known, search.theta)
                fill(search.direction, 0.0)
                search.direction[model.places[COMPLIER, 1, 0]] = 1.0
                search.direction[model.places[COMPLIER, 0, 0]] = -1.0
                solve(at.factor, search.direction)
        if start == 0 and starts == 0:
            if rows_each < _ROWS_FOR_THREE_STARTS or highest == -math.inf:
                wanted = every_start
            elif rows_each < _ROWS_FOR_ONE_START or at.flatness[0] > _FLAT:
                wanted = 3
        start += 1
    if highest > -math.inf:
        return OK, highest
    separated = math.isnan(logistic.fit_logistic(model.logit, search.beta, model.logit_at))
    return SEPARATION if separated else NO_CONVERGENCE, math.nan


@kernel
def _fits_a_stratum_exactly(model: Mixture) -> bool:
    """If so, that stratum's SD can shrink to 0 and the likelihood is unbounded."""
    terms, y, gram = model.places.shape[2] - 1, len(model.normal) - 1, model.normal
    for stratum in range(2):
        moments = model.moments[stratum, 1]
        for j in range(terms):
            assign(gram[j], moments[j])
            gram[j, j] += 1e-10 * moments[0, 0]  # a covariate may be constant within one stratum
            gram[terms, j] = moments[y, j]
        gram[terms, terms] = moments[y, y]
        if model.logit.tiles.sizes[stratum] <= terms or cholesky(gram, terms + 1) != FULL_RANK:
            return True
        if gram[terms, terms] ** -2 < 1e-8 * moments[0, 0]:
            return True
    return False


@kernel
def _set_start(model: Mixture, search: _Search, start: int) -> bool:
    """Three rounds of EM for the outcome models, with the compliance model held.

    The first weighs the controls by their principal scores. The second, which start 0 skips,
    splits them by their residuals. The third is a plain E and M step.
    """
    logit, tiles, theta = model.logit, model.logit.tiles, search.theta
    assign(theta, search.beta)
    for stage in range(3):
        if stage == 1 and start == 0:
            continue
        for tile in range(tiles.first[CONTROL], tiles.first[GROUPS]):
            if stage == 0 or tiles.first[GROUPS] - tiles.first[CONTROL] > 1:
                logistic.predict(logit, tile, search.beta)
            if stage == 0:
                assign(logit.response, logit.probability[: tiles.length[tile]])
            else:
                mixture.classify_controls(model, tile, theta)
            if stage == 1:
                _split_controls(model, tile, start)
            mixture.add_control_moments(model, tile)
        if not mixture.maximise_outcome_models(model, theta):
            return False
    return True


@kernel
def _split_controls(model: Mixture, tile: int, start: int) -> None:
    """Starts come in opposite pairs, which give the compliers the controls with, in turn: high
    residuals; large residuals; residuals of the sign of each covariate; and then the same again,
    with the cut moved.
    """
    logit, tiles, terms = model.logit, model.logit.tiles, model.places.shape[2] - 1
    cycle, rule = divmod((start - 1) // 2, terms + 1)
    sign = _SPLIT if start % 2 else -_SPLIT
    cut = (cycle + 1) // 2 * (1.0 if cycle % 2 else -1.0) / math.sqrt(max(cycle, 1))
    column = tiles.columns[tile, max(rule - 1, 0)]
    for i in range(tiles.length[tile]):
        score = logit.probability[i]
        residual = score * model.residual[COMPLIER, i] + (1.0 - score) * model.residual[NEVER_TAKER, i] - cut
        evidence = residual**2 - 1.0 if rule == 1 else residual * column[i]
        logit.response[i] = expit(logit.log_odds[i] + sign * evidence)
