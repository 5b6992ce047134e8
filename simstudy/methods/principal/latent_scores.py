"""Weighting with Ding & Lu's (2017) principal scores: one multinomial logit for the three unseen strata."""

import numpy as np

from simstudy.contract import Fit, NotConverged
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.regression import full_rank_gram
from simstudy.methods.principal.scores import stratum_effects
from simstudy.methods.principal.trial import Trial

_STRATA = ("nace", "cace", "aace")


def latent_weighting(trial: Trial) -> Fit:
    """A row's weight for a stratum is its posterior r, given its (Z, S) cell. Weights are normalised."""
    from scipy.optimize import minimize

    x = trial.design
    full_rank_gram(x, None, trial.names)
    allowed = np.array([~trial.took, trial.took == trial.treated, trial.took])

    def chances(theta: Floats) -> tuple[Floats, Floats, float]:
        """π, r, and the log-likelihood Σ log Σ π over the strata that a row's cell allows."""
        log_odds = np.vstack([0 * x[0], theta.reshape(2, -1) @ x])
        odds = np.exp(log_odds - log_odds.max(axis=0))
        prior = odds / odds.sum(axis=0)
        seen = (prior * allowed).sum(axis=0)
        return prior, prior * allowed / seen, float(np.log(seen).sum())

    def scores(theta: Floats) -> Floats:
        prior, posterior, _ = chances(theta)
        return ((posterior - prior)[1:, None] * x).reshape(2 * len(x), -1)

    def information(theta: Floats) -> Floats:
        def spread(p: Floats) -> Floats:
            return np.block([[(x * (p[u] * ((u == v) - p[v]))) @ x.T for v in (1, 2)] for u in (1, 2)])

        prior, posterior, _ = chances(theta)
        return np.asarray(spread(prior) - spread(posterior))

    theta = minimize(
        lambda theta: -chances(theta)[2],
        np.zeros(2 * len(x)),
        jac=lambda theta: -scores(theta).sum(axis=1),
        hess=information,
        method="trust-exact",
        options={"gtol": 1e-7},
    ).x
    if np.linalg.eigvalsh(information(theta))[0] < 1e-4 or np.abs(scores(theta).sum(axis=1)).max() > 1e-3:
        raise NotConverged("the multinomial scores have no finite maximum; use score_model=by_arm")
    posterior = chances(theta)[1]
    moved = np.linalg.solve(information(theta), scores(theta))

    def mean(estimand: str, arm: int) -> tuple[float, Floats]:
        stratum = _STRATA.index(estimand)
        weight = posterior[stratum] * (trial.treated == arm)
        value = weight @ trial.y / weight.sum()
        own = weight * (trial.y - value)
        slopes = np.concatenate([x @ (own * ((stratum == v) - posterior[v])) for v in (1, 2)])
        return float(value), (own + slopes @ moved) / weight.sum()

    return stratum_effects(trial, mean, ["Two-sided: three strata, scored by one multinomial logit."])
