"""Regressions for one data set, each with the influence of every row, from which sandwich SEs follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.contract import Estimate, FitError, InputError, NotConverged
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.linear import COLLINEAR
from simstudy.methods.numerics.logistic import logistic_coefficients

_FEW_CLUSTERS = 30


class Scaling:
    """A design with each column (a row) standardised in place, and the way back. A constant must come first."""

    def __init__(self, design: Floats, has_constant: bool) -> None:
        self.design, self.has_constant = design, has_constant
        columns, centre = design[int(has_constant) :], np.zeros(len(design))
        if has_constant:  # measured from the first value, so that a constant column becomes exactly 0
            centre[1:] = columns[:, 0]
            columns -= centre[1:, None]
            columns -= (shift := columns.mean(axis=1))[:, None]
            centre[1:] += shift
        scale = np.sqrt(np.einsum("ij,ij->i", design, design) / design.shape[1])
        self.centre, self.scale = centre, np.where(scale > 0, scale, 1.0)
        design /= self.scale[:, None]

    def in_own_units(self, coefficients: Floats, spread: Floats) -> tuple[Floats, Floats]:
        """The coefficients and their SEs, from those of the standardised design and their covariance."""
        change = np.diag(1 / self.scale)
        change[0] -= self.centre / self.scale
        return change @ coefficients, np.sqrt(np.maximum(((change @ spread) * change).sum(axis=1), 0))


def standardised(covariates: Floats) -> Floats:
    """The constant, then each covariate (a row) with mean 0 and SD 1, or all 0 if it does not vary."""
    design = np.ones((len(covariates) + 1, covariates.shape[1]))
    design[1:] = covariates
    return Scaling(design, True).design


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


def covariance(influence: Floats, cluster: Any, other: Floats | None = None) -> Floats:
    """The sandwich, from one statistic's influences in each row. With G clusters it has the factor G/(G − 1)."""
    if cluster is None:
        return np.asarray(influence @ (influence if other is None else other).T)
    totals = np.array([np.bincount(cluster, row) for row in influence])
    others = totals if other is None else np.array([np.bincount(cluster, row) for row in other])
    return np.asarray(totals @ others.T * totals.shape[1] / (totals.shape[1] - 1))


def variance(influence: Floats, cluster: Any) -> float:
    return float(covariance(influence[None], cluster)[0, 0])


def check_clusters(cluster: Any, name: str, arms: Any = None) -> list[str]:
    """Refuses clusters, numbered from 0, that give no SE. Returns a note if there are few."""
    if arms is not None and any(len(np.unique(cluster[arms == arm])) == 1 for arm in (0, 1)):
        raise FitError(f"an arm lies wholly in one cluster of '{name}', so it has no cluster-robust SE")
    if (count := cluster.max() + 1) < 2:
        raise FitError(f"'{name}' has one cluster, so there is no cluster-robust SE")
    return [f"With only {count} clusters, cluster-robust SEs tend to be too small."] if count < _FEW_CLUSTERS else []


def estimate(value: float, influence: Floats, cluster: Any) -> Estimate:
    return Estimate(
        float(value), se=variance(influence, cluster) ** 0.5, df=None if cluster is None else float(cluster.max())
    )


class LeastSquares:
    """Regressions on the rows of ``design``."""

    def __init__(self, design: Floats, names: Sequence[str], weight: Any = None, where: str = "") -> None:
        self.design, self.weight = design, weight
        self.residual_df = (design.shape[1] if weight is None else np.count_nonzero(weight)) - len(design)
        if self.residual_df < 1:
            raise FitError(f"there are no more rows than coefficients{where}")
        self.inverse = np.linalg.inv(full_rank_gram(design, weight, names, where))

    def coefficients(self, outcome: Floats) -> tuple[Floats, Floats]:
        """With the residuals."""
        coefficients = self.inverse @ (self.design @ self._weighted(outcome))
        return coefficients, outcome - coefficients @ self.design

    def fit(self, outcome: Floats) -> tuple[float, Floats]:
        """The last coefficient of a design that has a constant, and the residuals."""
        coefficients, residuals = self.coefficients(outcome - outcome[0])
        return float(coefficients[-1]), residuals

    def covariance(self, residuals: Floats, others: Floats, kind: str, cluster: Any, first: int = 0) -> Floats:
        """Of the coefficients from ``first`` on, in the two regressions that left these residuals.

        The sandwiches are MacKinnon & White's (1985).
        """
        if kind == "classical":
            return np.asarray(self._weighted(residuals) @ others / self.residual_df * self.inverse[first:, first:])
        if kind not in ("hc0", "hc1", "hc2", "hc3"):
            raise InputError(f"standard_error cannot be {kind}. Choose classical, hc0, hc1, hc2 or hc3.")
        contrasts = self._weighted(self.inverse[first:] @ self.design)  # the coefficients are contrasts·y
        if kind in ("hc2", "hc3"):
            if ((leverage := self._weighted(self.leverage)) > 1 - 1e-9).any():
                raise FitError(
                    f"some rows have leverage 1, such as a category's only member, so {kind} is undefined; use hc1"
                )
            contrasts /= np.sqrt(1 - leverage) if kind == "hc2" else 1 - leverage
        factor = 1 + len(self.design) / self.residual_df if kind == "hc1" else 1.0
        return factor * covariance(contrasts * residuals, cluster, None if others is residuals else contrasts * others)

    def _weighted(self, values: Floats) -> Floats:
        return values if self.weight is None else values * self.weight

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
    beta, converged = logistic_coefficients(design[:, rows], response[rows])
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
        beta = logistic_coefficients(within, (values > values.min()).astype(float))[0]
        means: Floats = values.min() + np.ptp(values) * expit(beta @ kept)
        return means
    return np.asarray(np.linalg.solve(within @ within.T, within @ values) @ kept)
