"""Estimators that assume principal ignorability and start from a logit of treatment received in each arm.

p1 and p0 are P(S = 1 | X) in the two arms, and e is P(Z = 1 | X). The principal scores are
π_c = p1 − p0, π_n = 1 − p1 and π_a = p0.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge

from simstudy.contract import Estimate, Fit, FitError, InputError
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.matching import Neighbours
from simstudy.methods.numerics.regression import Logit, estimate, expit, fitted_means, logit
from simstudy.methods.principal.instrument import Comparison, StandardError, full_compliance
from simstudy.methods.principal.small_samples import SandwichKind, corrected, is_corrected
from simstudy.methods.principal.trial import ALL_TOOK, Trial, on_trial

AssignmentModel = Literal["logistic", "constant"]
# A function of (p1, p0, e) that gives each row's weight, and its weight times its outcome.
Terms = Callable[[Any, Any, Any], tuple[Any, Any]]
_COMPLEX_STEP = 1e-20


class Scores:
    def __init__(self, trial: Trial, assignment_model: str = "constant") -> None:
        if assignment_model not in ("logistic", "constant"):
            raise InputError(f"assignment_model must be logistic or constant, not {assignment_model}.")
        if trial.shares["never-takers"] == 0:
            raise FitError(ALL_TOOK)
        self.trial, design, names = trial, trial.design, trial.names
        terms = len(design) if assignment_model == "logistic" else 1
        self.models: list[Logit | None] = [
            logit(design, names, trial.s, trial.treated, "treatment received in the treated arm"),
            logit(design, names, trial.s, ~trial.treated, "treatment received by controls")
            if trial.two_sided
            else None,
            logit(design[:terms], names, trial.z, np.ones(len(trial.z), bool), "assignment"),
        ]
        self.p1, self.p0, self.e = (model.probability if model else 0 * trial.y for model in self.models)

    def weights(self, estimand: str, arm: int, p1: Any, p0: Any, e: Any) -> Any:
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
        self, estimand: str, arm: int, outcome: Callable[[Any, Any], Any] | None = None
    ) -> tuple[float, Floats]:
        """``outcome(p1, p0)`` replaces Y, for a sensitivity analysis."""

        def terms(p1: Any, p0: Any, e: Any) -> tuple[Any, Any]:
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


@on_trial
def pi_multiply_robust(
    trial: Trial,
    outcome_model: Literal["auto", "linear", "logistic"] = "auto",
    assignment_model: AssignmentModel = "logistic",
    standard_error: SandwichKind = "auto",
) -> Fit:
    """Jiang, Yang & Ding's (2022) estimator, which assumes principal ignorability.

    It is consistent if two of its three models (assignment, scores, outcome) are right. Its SE assumes
    that all are; otherwise use the bootstrap. The outcome model is logistic if the outcome has two values.
    ``standard_error=hc0`` leaves out the corrections for few people or clusters.
    """
    correct = is_corrected(standard_error)
    if trial.full_compliance:
        return full_compliance(trial, "hc2" if correct else "hc0")
    if outcome_model not in ("auto", "linear", "logistic") or (outcome_model == "logistic" and not trial.binary):
        raise InputError("outcome_model must be auto, linear, or logistic for an outcome with two values.")
    scores, binary = Scores(trial, assignment_model), trial.binary and outcome_model != "linear"
    y, z, s, p1, p0, e = trial.y, trial.z, trial.s, scores.p1, scores.p0, scores.e
    means, residuals = {}, {}
    for cell, chance in (
        ((1, 1), e * p1),
        ((1, 0), e * (1 - p1)),
        ((0, 0), (1 - e) * (1 - p0)),
        ((0, 1), (1 - e) * p0),
    ):
        if (rows := trial.cell(*cell)).any():
            means[cell] = fitted_means(trial.design, y, rows, binary)
            residuals[cell] = np.divide(y - means[cell], chance, out=np.zeros(len(y)), where=rows)
    d1, d0 = p1 + z * (s - p1) / e, p0 + (1 - z) * (s - p0) / (1 - e)
    strata = {
        "cace": (p1 - p0, d1 - d0, (1, 1), (0, 0)),
        "nace": (1 - p1, 1 - d1, (1, 0), (0, 0)),
        "aace": (p0, d0, (1, 1), (0, 1)),
    }
    sides = "Two-sided" if trial.two_sided else "One-sided"
    fit = Fit({}, [f"{sides}; {'logistic' if binary else 'linear'} outcome models.", *scores.notes()])
    for estimand, (share, size, treated, control) in strata.items():
        if control in means:
            total = share * (residuals[treated] - residuals[control]) + size * (means[treated] - means[control])
            if not size.sum() > 0:
                raise FitError("given the covariates, a stratum's estimated share is not positive")
            value = total.sum() / size.sum()
            fit[estimand] = estimate(value, (total - value * size) / size.sum(), trial.cluster)
    return corrected(fit, trial) if correct else fit


@on_trial
def pi_matching(trial: Trial, neighbours: Annotated[int, Ge(1)] = 3, standard_error: StandardError = "hc2") -> Fit:
    """Matching on the principal score (Jo & Stuart 2009), which assumes principal ignorability.

    Each treated complier, or never-taker, is matched to its nearest controls, with replacement and with
    ties averaged. The effect comes from a regression on assignment and the covariates with the matching
    weights, and its SE is the sandwich that counts each control's reuse.
    """
    if trial.full_compliance:
        return full_compliance(trial, standard_error)
    if trial.two_sided:
        raise FitError("some controls received the treatment, and matching is for one-sided trials; use pi_weighting")
    if neighbours < 1:
        raise InputError("neighbours must be at least 1.")
    score, controls = Scores(trial).p1, ~trial.treated
    fit = Fit({}, [f"{neighbours} nearest control(s) each, with replacement."])
    for estimand, received in (("cace", 1), ("nace", 0)):
        weight = 1.0 * trial.cell(1, received)
        weight[controls] = Neighbours(score[weight > 0], score[controls], neighbours).weights()
        comparison = Comparison(trial, trial.z, trial.roles["assigned"], standard_error, weight)
        try:
            fit[estimand] = comparison.effect(trial.y)
        except FitError as error:
            if estimand == "cace":
                raise
            # A lone never-taker, or a lone cluster of them, takes nothing from the CACE.
            fit[estimand] = Estimate(comparison.regression.fit(trial.y)[0])
            fit.notes.append(f"For the NACE, {error}.")
    return fit
