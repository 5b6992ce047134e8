"""The average effect of treatment on the treated, by matching or weighting on the propensity score."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np

from simstudy.contract import MAY_BE_MISSING, Estimate, FitError, InputError, Role
from simstudy.methods.numerics.compiled import Floats, Integers
from simstudy.methods.numerics.matching import Neighbours, greedy_pairs
from simstudy.methods.numerics.regression import Errors, LeastSquares, estimate
from simstudy.methods.parameters import Arm, Number, Predictors
from simstudy.methods.regression.propensity import PropensityFit, Scored

_VARIANCE_NEIGHBOURS = 4


def ps_matching(
    data: Any,
    outcome: Annotated[str, Role.NUMBER, MAY_BE_MISSING],
    treatment: Arm,
    covariates: Predictors,
    rule: Literal["average", "matchit", "random"] = "average",
    standard_error: Literal["auto", "pooled", "ols"] = "auto",
    *,
    treated: Sequence[str] = (),
    categorical: Sequence[str] = (),
    rng: np.random.Generator | None = None,
    estimands: Sequence[str] | None = None,
) -> PropensityFit:
    """The effect on the treated, by nearest-neighbour matching on a logistic propensity score.

    By default each treated row gets the mean of its nearest controls, with replacement and with all ties, so row
    order plays no part. The SE is Abadie and Imbens's, with a variance for each control, or one for all rows if
    ``pooled``. ``matchit`` is MatchIt's greedy 1:1 rule, whose ties go by row order, and ``random`` breaks them by
    chance. Their SE is that of the pairs' differences.
    """
    if rule not in ("average", "matchit", "random") or standard_error not in ("auto", "pooled", "ols"):
        raise InputError("rule must be average, matchit or random, and standard_error auto, pooled or ols.")
    if rule == "average" and standard_error == "ols":
        raise InputError("standard_error=ols needs pairs: add rule=matchit or rule=random.")
    if rule != "average" and standard_error == "pooled":
        raise InputError("standard_error=pooled is for rule=average.")
    scored = Scored(data, outcome, treatment, covariates, treated, categorical, keep_missing=rule == "matchit")
    if rule == "average":
        spread = "one residual variance" if standard_error == "pooled" else "unequal variances"
        notes = [f"Nearest neighbours with replacement, ties averaged; the Abadie-Imbens SE, with {spread}."]
        fit = PropensityFit(scored, *_with_replacement(scored, standard_error == "pooled"), notes, estimands)
    else:
        fit = _paired(
            scored, (rng or np.random.default_rng(1)) if rule == "random" else None, standard_error, estimands
        )
    fit.not_resampled = "the bootstrap is not valid for matching (Abadie & Imbens 2008); use ps_weighting"
    return fit


def _with_replacement(scored: Scored, pooled: bool) -> tuple[Estimate, Floats]:
    """Abadie & Imbens's (2006) variance, with the score taken as known.

    It is [Σ_i (d_i − effect)² + Σ_j (K_j² − Σ_i w_ij²)·σ_j²]/n², over the n treated rows i with the matched
    differences d, and the controls j. Control j has the weight w_ij for row i, and K_j in all.
    """
    treated, y = scored.treated, scored.y - scored.y.mean()
    matches, own = Neighbours(scored.score[treated], scored.score[~treated], 1), y[treated]
    if len(own) < 2:
        raise FitError("one treated row gives no SE")
    means = matches.means(y[~treated])
    effect, reuse, weight = (own - means).mean(), matches.weights(), 1.0 * treated
    scatter = ((own - means - effect) ** 2).sum()
    weight[~treated] = reuse
    if pooled:
        residual = (scatter + (matches.means(y[~treated] ** 2) - means**2).sum()) / (2 * len(own))
        total = scatter + residual * (reuse @ reuse - matches.share.sum())
        return Estimate(float(effect), math.sqrt(total) / len(own)), weight
    variances = _local_variances(scored.score[~treated], y[~treated], reuse > 0)
    scatter *= len(own) / (len(own) - 1)
    from_reuse = max(reuse**2 @ variances - matches.share @ matches.means(variances), 0.0)
    # These are Satterthwaite's degrees of freedom. Neighbourhoods overlap, so each reused control counts for only one.
    parts = reuse * np.maximum(reuse - 1, 0) * variances
    total, noise = scatter + from_reuse, scatter**2 / (len(own) - 1) + parts @ parts
    df = float(total**2 / noise) if noise > 0 else None
    return Estimate(float(effect), math.sqrt(total) / len(own), df), weight


def _local_variances(score: Floats, outcome: Floats, wanted: Any) -> Floats:
    """For each wanted control, the outcome's variance over it and the controls nearest to it. The others get 0."""
    if len(score) < 2:
        raise FitError("one control gives no SE")
    near, centred = Neighbours(score[wanted], score, _VARIANCE_NEIGHBOURS + 1), outcome - outcome.mean()
    sizes, variances = np.empty(len(near.turn)), np.zeros(len(score))
    sizes[near.turn] = near.stop - near.start
    variances[wanted] = np.maximum(near.means(centred**2) - near.means(centred) ** 2, 0) * sizes / (sizes - 1)
    return variances


def _paired(
    scored: Scored, rng: np.random.Generator | None, kind: str, estimands: Sequence[str] | None
) -> PropensityFit:
    order: Integers = np.arange(len(scored.y)) if rng is None else rng.permutation(len(scored.y))
    rows, controls = (order[side] for side in greedy_pairs(scored.score[order], scored.treated[order]))
    rows, controls = np.sort(rows), controls[rows.argsort()]
    pair = np.zeros(len(order), np.int64)
    pair[rows] = pair[controls] = np.arange(1, len(rows) + 1)
    used, differences = (pair > 0) & ~np.isnan(scored.y), scored.y[rows] - scored.y[controls]
    differences = differences[~np.isnan(differences)]
    if len(differences) < 2:
        raise FitError("fewer than two pairs have both outcomes")
    if kind == "ols":
        regression = LeastSquares(np.array([np.ones(used.sum()), scored.treated[used]]), ["1", scored.treatment])
        value, residuals = regression.fit(scored.y[used])
        att = Estimate(
            value,
            math.sqrt(Errors(regression, "classical").covariance(residuals, residuals)[1, 1]),
            regression.residual_df,
        )
    else:
        att = Estimate(
            float(differences.mean()), math.sqrt(differences.var(ddof=1) / len(differences)), len(differences) - 1
        )
    notes = [
        f"{len(rows):,} pairs, without replacement; the {'paired' if kind == 'auto' else 'unpaired least-squares'} SE."
    ]
    if missing := np.count_nonzero(np.isnan(scored.y)):
        notes.append(
            f"{missing:,} row(s) with no outcome took part in the matching; "
            f"{len(rows) - len(differences):,} pair(s) lack one."
        )
    if unmatched := scored.treated.sum() - len(rows):
        notes.append(
            f"The controls ran out: {unmatched:,} treated row(s) are unmatched, "
            "so this is not the effect on all the treated."
        )
    if ties := len(scored.score) - len(np.unique(scored.score)):
        notes.append(f"{ties:,} scores repeat another, so the result depends on {'the seed' if rng else 'row order'}.")
    fit = PropensityFit(scored, att, (pair > 0).astype(float), notes, estimands)
    fit.pair = pair
    return fit


def ps_weighting(
    data: Any,
    outcome: Number,
    treatment: Arm,
    covariates: Predictors,
    known_weights: bool = False,
    *,
    treated: Sequence[str] = (),
    categorical: Sequence[str] = (),
    estimands: Sequence[str] | None = None,
) -> PropensityFit:
    """The effect on the treated, with each control weighed by its odds of treatment.

    The SE stacks the logit's equations with the means'. With ``known_weights`` it is plain HC0, which is too wide.
    """
    scored = Scored(data, outcome, treatment, covariates, treated, categorical, keep_missing=False)
    arm, weight = scored.treated.astype(np.int64), np.exp(scored.logit.log_odds * ~scored.treated)
    totals = np.bincount(arm, weight)
    means = np.bincount(arm, weight * scored.y) / totals
    influence = (scored.y - means.take(arm)) * weight * ([-1, 1] / totals).take(arm)
    if not known_weights:  # a control's weight is the exponential of its log odds, so it is its own slope
        influence += scored.logit.influence(influence * ~scored.treated)
    notes = [f"Controls are weighed by their odds; the {'HC0' if known_weights else 'stacked sandwich'} SE."]
    return PropensityFit(scored, estimate(means[1] - means[0], influence, None), weight, notes, estimands)
