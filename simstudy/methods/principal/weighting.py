"""Principal-score weighting (Stuart & Jo 2015, section 2.1.2), with the stacked sandwich SE."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simstudy.contract import Fit, FitError, InputError
from simstudy.methods.numerics.compiled import Floats, entry, inline, kernel
from simstudy.methods.numerics.linear import FULL_RANK, add_gram, cholesky, combine, dot, fill, solve
from simstudy.methods.numerics.logistic import Logistic, fit_logistic, new_logistic, predict
from simstudy.methods.numerics.newton import Derivatives, new_derivatives
from simstudy.methods.numerics.tiles import aligned_rows, influence_norm, new_tiles
from simstudy.methods.principal import cells
from simstudy.methods.principal.block_estimates import BlockEstimates
from simstudy.methods.principal.cells import ALPHA, CELLS, CONTROL, ESTIMANDS, Fault, Output, TrialArrays
from simstudy.methods.principal.scores import AssignmentModel, ScoreModel, latent_weighting, two_sided_weighting
from simstudy.methods.principal.trial import Trial, Trials


def fit_weighting(
    trials: Trials,
    adjust_outcome: bool | None = None,
    assignment_model: AssignmentModel | None = None,
    score_model: ScoreModel = "by_arm",
    estimands: Sequence[str] | None = None,
    standard_error: str = "auto",
) -> Fit:
    """Compute ``pi_weighting``, which describes the options, for trials that have been read."""
    if score_model not in ("by_arm", "multinomial"):
        raise InputError(f"score_model must be by_arm or multinomial, not {score_model}.")
    estimates = BlockEstimates(trials, estimands, standard_error)
    terms = len(trials.names) if adjust_outcome is None or adjust_outcome else 1
    _fit_trials(trials.arrays, terms, estimates.output)
    if adjust_outcome and (estimates.faults[:, 0] == Fault.TWO_SIDED).any():
        raise FitError("with always-takers the effects are differences of weighted means, so leave out adjust_outcome")
    if assignment_model and (score_model == "multinomial" or (estimates.faults[:, 0] == Fault.OK).any()):
        raise FitError("assignment_model serves only a trial with always-takers, and score_model=by_arm")
    estimates.notes = ["One-sided: Stuart & Jo's weighted regression."]
    if score_model == "multinomial":
        estimates.notes.append("With two strata, the multinomial logit is the treated arm's.")
    by_arm = functools.partial(two_sided_weighting, assignment_model=assignment_model or "logistic")
    return estimates.fit(two_sided=by_arm if score_model == "by_arm" else latent_weighting)


def cace_influence(trial: Trial, adjusted: bool) -> Floats:
    """Each row's influence on the CACE, in a block of one trial that has no always-takers."""
    influence = np.zeros((1, len(ESTIMANDS), len(trial.y)))
    out = BlockEstimates(trial.trials, ["cace"]).output._replace(influence=influence)
    _fit_trials(trial.trials.arrays, len(trial.names) if adjusted else 1, out)
    return influence[0, ESTIMANDS.index("cace")]


class _Regression(NamedTuple):
    """The weighted regression of Y on d = (x, Z), where x is (1, X) or just 1."""

    scores: Floats  # (tile, row): π
    moments: Floats  # (arm, ., .): Σ w·(1, X, Y)·(1, X, Y)'
    normal: Floats  # Σ w·d·d', then its factor
    theta: Floats
    contrast: Floats  # the combination of θ that is wanted, then that times the inverse of Σ w·d·d'
    drift: Floats  # ∂estimate/∂β, then that times the logit's inverse information
    rows: Floats  # (3, row)
    influence: Floats  # (tile, row)


@entry
def _fit_trials(data: TrialArrays, terms: int, out: Output) -> None:
    _, covariates, rows = data[3].shape
    width = covariates + 1
    tiles = new_tiles(rows, covariates, CELLS)
    work = _Regression(
        aligned_rows(len(tiles.length)),
        np.zeros((2, width + 1, width + 1)),
        np.zeros((terms + 1, terms + 1)),
        np.zeros(terms + 1),
        np.zeros(terms + 1),
        np.zeros(width),
        aligned_rows(3),
        aligned_rows(len(tiles.length)),
    )
    _fit_each(new_logistic(tiles), new_derivatives(width), np.zeros(width), work, data, out)


@kernel
def _fit_each(
    logit: Logistic, at: Derivatives, beta: Floats, work: _Regression, data: TrialArrays, out: Output
) -> None:
    outcome, assigned, received, covariates = data
    wanted, values, faults, influence = out
    tiles, width, terms = logit.tiles, len(beta), len(work.theta) - 1
    for r in range(len(outcome)):
        fault, column = cells.load_trial(tiles, outcome[r], assigned[r], received[r], covariates[r], at.factor)
        fill(beta, 0.0)
        if fault == Fault.OK and tiles.sizes[cells.CROSSED] > 0:
            fault = Fault.TWO_SIDED
        elif fault == Fault.OK and math.isnan(fit_logistic(logit, beta, at, False)):
            fault = Fault.SEPARATION
        if fault == Fault.OK:
            _score_rows(logit, beta, work.scores)
        for stratum in range(2):
            if fault != Fault.OK or not (wanted[stratum] or wanted[ALPHA + stratum]):
                continue
            collinear = _regress(logit, stratum, work)
            if collinear != FULL_RANK:
                fault, column = Fault.COLLINEAR_COVARIATE, min(collinear, width - 1)
                fill(values[r], math.nan)
            for estimand in (stratum, ALPHA + stratum):
                if fault != Fault.OK or not wanted[estimand]:
                    continue
                # An alpha is the intercept when X is centred at the mean of the stratum's treated members.
                is_effect = estimand < ALPHA
                for j in range(terms):
                    work.contrast[j] = 0.0 if is_effect else work.moments[1, j, 0] / work.moments[1, 0, 0]
                work.contrast[terms] = is_effect
                value = dot(work.contrast, work.theta, terms + 1) * tiles.scale[width]
                values[r, 0, estimand] = value if is_effect else value + tiles.centre[width]
                solve(work.normal, work.contrast)
                _row_influences(logit, at.factor, stratum, work, is_effect or terms < width)
                values[r, 1, estimand] = influence_norm(tiles, work.influence, tiles.scale[-1], influence[r, estimand])
        faults[r, 0], faults[r, 1] = fault.value, column


@kernel
def _score_rows(logit: Logistic, beta: Floats, scores: Floats) -> None:
    for tile in range(logit.tiles.first[CELLS]):
        predict(logit, tile, beta)
        for i in range(logit.tiles.length[tile]):
            scores[tile, i] = logit.probability[i]


@inline
def _weigh(logit: Logistic, tile: int, stratum: int, work: _Regression) -> None:
    """Put the probability that each row belongs to the stratum in ``work.rows[0]``."""
    tiles = logit.tiles
    base, slope = (1.0 - stratum, 2.0 * stratum - 1.0) if tile >= tiles.first[CONTROL] else (1.0, 0.0)
    for i in range(tiles.length[tile]):
        work.rows[0, i] = tiles.weight[tile, i] * (base + slope * work.scores[tile, i])


@kernel
def _regress(logit: Logistic, stratum: int, work: _Regression) -> int:
    """Solve the normal equations. Returns FULL_RANK or a collinear column."""
    tiles, y, z = logit.tiles, len(work.drift), len(work.theta) - 1
    fill(work.moments, 0.0)
    for arm, cell in ((0, CONTROL), (1, stratum)):
        for tile in range(tiles.first[cell], tiles.first[cell + 1]):
            _weigh(logit, tile, stratum, work)
            add_gram(tiles.columns[tile], work.rows[0], tiles.length[tile], work.moments[arm])
    control, treated = work.moments[0], work.moments[1]  # sums with Z are the treated arm's sums with 1
    for j in range(z):
        for k in range(j + 1):
            work.normal[j, k] = control[j, k] + treated[j, k]
        work.normal[z, j], work.theta[j] = treated[j, 0], control[y, j] + treated[y, j]
    work.normal[z, z], work.theta[z] = treated[0, 0], treated[y, 0]
    collinear = cholesky(work.normal, z + 1)
    if collinear == FULL_RANK:
        solve(work.normal, work.theta)
    return collinear


@kernel
def _row_influences(logit: Logistic, logit_factor: Floats, stratum: int, work: _Regression, stacked: bool) -> None:
    """From A⁻¹·ψ, where ψ stacks Z·x·(S − π) and w·d·(Y − d'θ).

    A is block triangular, so a row's influence is w·(c'd)·(Y − d'θ) + Z·(S − π)·x'h. Here c is
    ``contrast``, and h is the logit's inverse information times Σ (c'd)·(Y − d'θ)·∂w/∂β.
    Unless ``stacked``, the weights count as fixed and h is 0.
    """
    tiles, y, z = logit.tiles, len(work.drift), len(work.theta) - 1
    weight, fitted, leverage = work.rows[0], work.rows[1], work.rows[2]
    fill(work.drift, 0.0)
    for arm, cell in ((0, CONTROL), (1, stratum)):
        effect, contrast = arm * work.theta[z], arm * work.contrast[z]
        for tile in range(tiles.first[cell], tiles.first[cell + 1]):
            columns, length, influence = tiles.columns[tile], tiles.length[tile], work.influence[tile]
            _weigh(logit, tile, stratum, work)
            combine(columns, work.theta[:z], length, fitted)
            combine(columns, work.contrast[:z], length, leverage)
            for i in range(length):
                influence[i] = weight[i] * (leverage[i] + contrast) * (columns[y, i] - fitted[i] - effect)
            if cell == CONTROL and stacked:
                for i in range(length):  # ∂log(w)/∂β = (stratum − π)·x
                    fitted[i] = influence[i] * (stratum - work.scores[tile, i])
                for j in range(y):
                    work.drift[j] += dot(fitted, columns[j], length)
    solve(logit_factor, work.drift)
    for cell in range(CONTROL):
        for tile in range(tiles.first[cell], tiles.first[cell + 1]):
            length, influence = tiles.length[tile], work.influence[tile]
            if cell != stratum:
                fill(influence[:length], 0.0)
            combine(tiles.columns[tile], work.drift, length, fitted)
            for i in range(length):
                influence[i] += (cell - work.scores[tile, i]) * fitted[i]
