"""Principal scores, from a logit in each arm or from one multinomial logit, and the means that they weigh.

p1 and p0 are P(S = 1 | X) in the two arms, and e is P(Z = 1 | X). The principal scores are
π_c = p1 − p0, π_n = 1 − p1 and π_a = p0.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from simstudy.contract import Fit, FitError, InputError, NotConverged
from simstudy.methods.numerics.compiled import Floats, Numbers
from simstudy.methods.numerics.regression import estimate, expit, full_rank_gram, logit
from simstudy.methods.principal.cells import ESTIMANDS
from simstudy.methods.principal.trial import ALL_TOOK, Trial

AssignmentModel = Literal["logistic", "constant"]
ScoreModel = Literal["by_arm", "multinomial"]
Outcome = Callable[[Numbers, Numbers], Numbers]  # A function of p1 and p0 that replaces Y in a sensitivity analysis.
_COMPLEX_STEP = 1e-20


class Scores:
    def __init__(self, trial: Trial, assignment_model: str = "constant") -> None:
        if assignment_model not in ("logistic", "constant"):
            raise InputError(f"assignment_model must be logistic or constant, not {assignment_model}.")
        if trial.shares["never-takers"] == 0:
            raise FitError(ALL_TOOK)
        self.trial = trial
        design, names = trial.design, trial.names
        if_treated = logit(design, names, trial.s, trial.treated, "treatment received in the treated arm")
        if_control = None
        if trial.two_sided:
            if_control = logit(design, names, trial.s, ~trial.treated, "treatment received by controls")
        terms = len(design) if assignment_model == "logistic" else 1
        assignment = logit(design[:terms], names, trial.z, np.ones(len(trial.z), bool), "assignment")
        self.models = if_treated, if_control, assignment
        self.p1, self.p0, self.e = (model.probability if model else 0 * trial.y for model in self.models)

    def weights(self, estimand: str, arm: int, p1: Numbers, p0: Numbers, e: Numbers) -> Numbers:
        """The chance of the stratum given the row's cell, over the chance of its arm."""
        received = {"cace": arm, "nace": 0, "aace": 1}[estimand]
        share = {"cace": p1 - p0, "nace": 1 - p1, "aace": p0}[estimand]
        taking, in_arm = (p1, e) if arm else (p0, 1 - e)
        rows = self.trial.cell(arm, received)
        return np.where(rows, share, 0) / np.where(rows, (taking if received else 1 - taking) * in_arm, 1)

    def stratum_mean(self, estimand: str, arm: int, outcome: Outcome | None = None) -> tuple[float, Floats]:
        """A stratum's weighted mean in one arm, and each row's influence on it, the logits' share included."""

        def terms(p1: Numbers, p0: Numbers, e: Numbers) -> tuple[Numbers, Numbers]:
            weight = self.weights(estimand, arm, p1, p0, e)
            return weight, weight * (outcome(p1, p0) if outcome else self.trial.y)

        chances = [self.p1, self.p0, self.e]
        weight, weighted = terms(*chances)
        if not weight.sum() > 0:
            raise FitError("the principal scores give a stratum no weight, so there are too few compliers")
        value = weighted.sum() / weight.sum()
        influence = weighted - value * weight
        for k, model in enumerate(self.models):
            if model:  # A complex step gives each row's exact derivative.
                stepped = expit(model.log_odds + _COMPLEX_STEP * 1j)
                moved = terms(*(stepped if j == k else chance for j, chance in enumerate(chances)))
                influence = influence + model.influence(np.imag(moved[1] - value * moved[0]) / _COMPLEX_STEP)
        return float(value), influence / weight.sum()

    def notes(self) -> list[str]:
        negative = int((self.p1 < self.p0).sum())
        return [f"{negative} row(s) have a negative complier score, which is kept as it is."] if negative else []


def two_sided_weighting(trial: Trial, assignment_model: str) -> Fit:
    """Differences of means with normalised weights (Jiang, Yang & Ding 2022), with the stacked sandwich SE."""
    scores = Scores(trial, assignment_model)
    notes = ["Two-sided: three strata, scored by a logit in each arm; normalised weights.", *scores.notes()]
    return _stratum_effects(trial, scores.stratum_mean, notes)


def latent_weighting(trial: Trial) -> Fit:
    """Weighting with Ding & Lu's (2017) principal scores: one multinomial logit for the three unseen strata.

    A row's weight for a stratum is its posterior r, given its (Z, S) cell. Weights are normalised.
    """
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
        stratum = ESTIMANDS.index(estimand)
        weight = posterior[stratum] * (trial.treated == arm)
        value = weight @ trial.y / weight.sum()
        own = weight * (trial.y - value)
        slopes = np.concatenate([x @ (own * ((stratum == v) - posterior[v])) for v in (1, 2)])
        return float(value), (own + slopes @ moved) / weight.sum()

    return _stratum_effects(trial, mean, ["Two-sided: three strata, scored by one multinomial logit."])


def _stratum_effects(trial: Trial, mean: Callable[[str, int], tuple[float, Floats]], notes: list[str]) -> Fit:
    """``mean(estimand, arm)`` is a stratum's mean outcome in one arm, with each row's influence on it."""
    fit = Fit({}, notes)
    for estimand, alpha in (("cace", "alpha_c"), ("nace", "alpha_n"), ("aace", None)):
        control, treated = (mean(estimand, arm) for arm in (0, 1))
        fit[estimand] = estimate(treated[0] - control[0], treated[1] - control[1], trial.cluster)
        if alpha:
            fit[alpha] = estimate(*control, trial.cluster)
    return fit
