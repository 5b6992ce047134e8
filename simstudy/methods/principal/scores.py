"""Principal scores from a logit of treatment received in each arm, and the means that they weigh.

p1 and p0 are P(S = 1 | X) in the two arms, and e is P(Z = 1 | X). The principal scores are
π_c = p1 − p0, π_n = 1 − p1 and π_a = p0.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from simstudy.contract import Fit, FitError, InputError
from simstudy.methods.numerics.compiled import Floats, Numbers
from simstudy.methods.numerics.regression import Logit, estimate, expit, logit
from simstudy.methods.principal.trial import ALL_TOOK, Trial

AssignmentModel = Literal["logistic", "constant"]
ScoreModel = Literal["by_arm", "multinomial"]
# A function of (p1, p0, e) that gives each row's weight, and its weight times its outcome.
Terms = Callable[[Numbers, Numbers, Numbers], tuple[Numbers, Numbers]]
_COMPLEX_STEP = 1e-20


class Scores:
    def __init__(self, trial: Trial, assignment_model: str = "constant") -> None:
        if assignment_model not in ("logistic", "constant"):
            raise InputError(f"assignment_model must be logistic or constant, not {assignment_model}.")
        if trial.shares["never-takers"] == 0:
            raise FitError(ALL_TOOK)
        self.trial = trial
        design = trial.design
        names = trial.names
        terms = len(design) if assignment_model == "logistic" else 1
        self.models: list[Logit | None] = [
            logit(design, names, trial.s, trial.treated, "treatment received in the treated arm"),
            logit(design, names, trial.s, ~trial.treated, "treatment received by controls")
            if trial.two_sided
            else None,
            logit(design[:terms], names, trial.z, np.ones(len(trial.z), bool), "assignment"),
        ]
        self.p1, self.p0, self.e = (model.probability if model else 0 * trial.y for model in self.models)

    def weights(self, estimand: str, arm: int, p1: Numbers, p0: Numbers, e: Numbers) -> Numbers:
        """The chance of the stratum given the row's cell, over the chance of its arm."""
        received = {"cace": arm, "nace": 0, "aace": 1}[estimand]
        share = {"cace": p1 - p0, "nace": 1 - p1, "aace": p0}[estimand]
        taking, in_arm = (p1, e) if arm else (p0, 1 - e)
        rows = self.trial.cell(arm, received)
        return np.where(rows, share, 0) / np.where(rows, (taking if received else 1 - taking) * in_arm, 1)

    def mean(self, terms: Terms) -> tuple[float, Floats]:
        """A ratio of two sums, and each row's influence on it, the logits' share included."""
        chances = [self.p1, self.p0, self.e]
        weight, weighted = terms(*chances)
        if not weight.sum() > 0:
            raise FitError("the principal scores give a stratum no weight, so there are too few compliers")
        value = weighted.sum() / weight.sum()
        influence = weighted - value * weight
        for k, model in enumerate(self.models):
            if model:  # a complex step gives each row's exact derivative
                stepped = expit(model.log_odds + _COMPLEX_STEP * 1j)
                moved = terms(*(stepped if j == k else chance for j, chance in enumerate(chances)))
                influence = influence + model.influence(np.imag(moved[1] - value * moved[0]) / _COMPLEX_STEP)
        return float(value), influence / weight.sum()

    def stratum_mean(
        self, estimand: str, arm: int, outcome: Callable[[Numbers, Numbers], Numbers] | None = None
    ) -> tuple[float, Floats]:
        """``outcome(p1, p0)`` replaces Y, for a sensitivity analysis."""

        def terms(p1: Numbers, p0: Numbers, e: Numbers) -> tuple[Numbers, Numbers]:
            weight = self.weights(estimand, arm, p1, p0, e)
            return weight, weight * (outcome(p1, p0) if outcome else self.trial.y)

        return self.mean(terms)

    def notes(self) -> list[str]:
        negative = int((self.p1 < self.p0).sum())
        return [f"{negative} row(s) have a negative complier score, which is kept as it is."] if negative else []


def two_sided_weighting(trial: Trial, assignment_model: str) -> Fit:
    """Differences of means with normalised weights (Jiang, Yang & Ding 2022), with the stacked sandwich SE."""
    scores = Scores(trial, assignment_model)
    notes = ["Two-sided: three strata, scored by a logit in each arm; normalised weights.", *scores.notes()]
    return stratum_effects(trial, scores.stratum_mean, notes)


def stratum_effects(trial: Trial, mean: Callable[[str, int], tuple[float, Floats]], notes: list[str]) -> Fit:
    """``mean(estimand, arm)`` is a stratum's mean outcome in one arm, with each row's influence on it."""
    fit = Fit({}, notes)
    for estimand, alpha in (("cace", "alpha_c"), ("nace", "alpha_n"), ("aace", None)):
        control, treated = (mean(estimand, arm) for arm in (0, 1))
        fit[estimand] = estimate(treated[0] - control[0], treated[1] - control[1], trial.cluster)
        if alpha:
            fit[alpha] = estimate(*control, trial.cluster)
    return fit
