"""Regressions for one data set, each with the influence of every row, from which sandwich SEs follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.contract import Estimate, FitError, NotConverged
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.linear import COLLINEAR
from simstudy.methods.numerics.logistic import logistic_coefficients


def standardised(covariates: Floats) -> Floats:
    """The constant, then each covariate (a row) with mean 0 and SD 1, or all 0 if it does not vary."""
    design = np.ones((len(covariates) + 1, covariates.shape[1]))
    centred = np.subtract(covariates, covariates[:, :1], out=design[1:])
    centred -= centred.mean(axis=1, keepdims=True)
    scale = np.sqrt(np.einsum("ij,ij->i", centred, centred) / centred.shape[1])
    centred /= np.where(scale > 0, scale, 1.0)[:, None]
    return design


def independent(gram: Floats) -> Any:
    """Which columns are not collinear with the ones before them."""
    rest, kept = gram.copy(), np.zeros(len(gram), bool)
    for j in range(len(gram)):
        kept[j] = rest[j, j] > COLLINEAR * max(gram[j, j], gram[0, 0] * COLLINEAR)
        if kept[j]:
            rest -= np.outer(rest[j], rest[j] / rest[j, j])
    return kept


def full_rank_gram(design: Floats, weight: Any, names: Sequence[str], where: str = "") -> Floats:
    """Σ w·x·x', or an error that names the column at fault. Rows of weight 0 do not count."""
    gram: Floats = (design if weight is None else design * weight) @ design.T
    try:
        if (np.diag(np.linalg.cholesky(gram)) ** 2 > COLLINEAR * np.diag(gram)).all():
            return gram
    except np.linalg.LinAlgError:
        pass
    raise FitError(f"'{names[independent(gram).argmin()]}' is constant, or collinear with the columns before it{where}")


def variance(influence: Floats, cluster: Any, other: Floats | None = None) -> float:
    """The sandwich variance, or covariance. With G clusters it has the factor G/(G − 1)."""
    other = influence if other is None else other
    if cluster is None:
        return float(influence @ other)
    totals, others = np.bincount(cluster, influence), np.bincount(cluster, other)
    return float(totals @ others) * len(totals) / (len(totals) - 1)


def estimate(value: float, influence: Floats, cluster: Any) -> Estimate:
    return Estimate(
        float(value), se=variance(influence, cluster) ** 0.5, df=None if cluster is None else float(cluster.max())
    )


class LeastSquares:
    """Regressions on the rows of ``design``, for the coefficient of the last."""

    def __init__(self, design: Floats, names: Sequence[str], weight: Any = None, where: str = "") -> None:
        self.design, self.weight = design, weight
        self.inverse = np.linalg.inv(full_rank_gram(design, weight, names, where))
        self.contrast = self.inverse[-1] @ design * (1.0 if weight is None else weight)  # the coefficient is contrast'y
        self.residual_df = (design.shape[1] if weight is None else np.count_nonzero(weight)) - len(design)
        if self.residual_df < 1:
            raise FitError(f"there are no more rows than coefficients{where}")

    def fit(self, outcome: Floats) -> tuple[float, Floats]:
        """The last coefficient, and the residuals."""
        centred = outcome - outcome[0]
        coefficients = self.inverse @ (self.design @ (centred if self.weight is None else self.weight * centred))
        return float(coefficients[-1]), centred - coefficients @ self.design

    @cached_property
    def leverage(self) -> Floats:
        leverage: Floats = np.einsum("ij,ij->j", self.inverse @ self.design, self.design)
        return leverage


@dataclass(frozen=True)
class Logit:
    """A logit fitted to some rows, and predicted for all."""

    design: Floats
    rows: Any
    response: Floats
    log_odds: Floats

    @cached_property
    def probability(self) -> Floats:
        return expit(self.log_odds)

    def influence(self, slopes: Floats) -> Floats:
        """What estimating it adds to each row's influence on a statistic with these ∂/∂(log odds)."""
        p = self.probability
        information = (self.design * (self.rows * p * (1 - p))) @ self.design.T
        added: Floats = np.linalg.solve(information, self.design @ slopes) @ self.design
        return added * self.rows * (self.response - p)


def expit(log_odds: Any) -> Any:
    """For complex numbers too."""
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def logit(design: Floats, names: Sequence[str], response: Floats, rows: Any, what: str) -> Logit:
    """``what`` names the response and the rows, for errors."""
    full_rank_gram(design, rows, names, f", in the model for {what}")
    beta, converged = logistic_coefficients(np.ascontiguousarray(design[1:, rows]), response[rows])
    if not converged:
        raise NotConverged(f"the covariates separate the model for {what}: some rows are predicted perfectly")
    return Logit(design, rows, response, beta @ design)


def fitted_means(design: Floats, outcome: Floats, rows: Any, binary: bool) -> Floats:
    """E(Y | X) from a regression in some rows, for all. Predictions settle even where coefficients do
    not, so collinear columns are dropped and separation is let be.
    """
    kept = design[independent(design[:, rows] @ design[:, rows].T)]
    within, values = kept[:, rows], outcome[rows]
    if binary and np.ptp(values) > 0:
        beta = logistic_coefficients(np.ascontiguousarray(within[1:]), (values > values.min()).astype(float))[0]
        means: Floats = values.min() + np.ptp(values) * expit(beta @ kept)
        return means
    return np.asarray(np.linalg.solve(within @ within.T, within @ values) @ kept)
