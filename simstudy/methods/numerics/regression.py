"""Regressions for one data set, each with the influence of every row, from which sandwich SEs follow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from simstudy.contract import Estimate, FitError, InputError, NotConverged
from simstudy.methods.numerics.compiled import Booleans, Floats, Integers, Numbers
from simstudy.methods.numerics.linear import FULL_RANK, first_collinear, independent
from simstudy.methods.numerics.logistic import logistic_coefficients
from simstudy.methods.numerics.sandwich import ClusterSandwich, RowSandwich, quadratic_forms, row_chunks

NOT_FULL_RANK = "'{column}' is constant, or collinear with the columns before it"
_FEW_CLUSTERS = 30
Values = TypeVar("Values", Floats, Numbers)


class Scaling:
    """A design with each column (a row) standardised in place, and the way back. A constant must come first."""

    def __init__(self, design: Floats, has_constant: bool) -> None:
        self.design, self.has_constant = design, has_constant
        columns = design[int(has_constant) :]
        centre = np.zeros(len(design))
        if has_constant:  # measured from the first value, so that a constant column becomes exactly 0
            centre[1:] = columns[:, 0]
            columns -= centre[1:, None]
            columns -= (shift := columns.mean(axis=1))[:, None]
            centre[1:] += shift
        scale = np.sqrt(np.einsum("ij,ij->i", design, design) / design.shape[1])
        self.centre = centre
        self.scale = np.where(scale > 0, scale, 1.0)
        design /= self.scale[:, None]

    def contrasts(self) -> Floats:
        """In each row, a coefficient in its own units as a combination of the standardised ones."""
        change = np.diag(1 / self.scale)
        change[0] -= self.centre / self.scale
        return change

    def in_own_units(self, coefficients: Floats, spread: Floats) -> tuple[Floats, Floats]:
        """The coefficients and their SEs, from those of the standardised design and their covariance."""
        change = self.contrasts()
        return change @ coefficients, np.sqrt(np.maximum(((change @ spread) * change).sum(axis=1), 0))


def standardised(covariates: Floats) -> Floats:
    """The constant, then each covariate (a row) with mean 0 and SD 1, or all 0 if it does not vary."""
    design = np.ones((len(covariates) + 1, covariates.shape[1]))
    design[1:] = covariates
    return Scaling(design, True).design


def full_rank_gram(design: Floats, weight: Floats | Booleans | None, names: Sequence[str], where: str = "") -> Floats:
    """Σ w·x·x', or an error that names the column at fault. Rows of weight 0 do not count."""
    if weight is None:
        gram: Floats = design @ design.T
    else:
        gram = np.sum([(design[:, rows] * weight[rows]) @ design[:, rows].T for rows in row_chunks(design)], axis=0)
    if (column := first_collinear(gram)) != FULL_RANK:
        raise FitError(NOT_FULL_RANK.format(column=names[column]) + where)
    return gram


def covariance(influence: Floats, cluster: Integers | None, other: Floats | None = None) -> Floats:
    """The sandwich, from one statistic's influences in each row. With G clusters it has the factor G/(G − 1)."""
    if cluster is None:
        return np.asarray(influence @ (influence if other is None else other).T)
    totals = np.array([np.bincount(cluster, row) for row in influence])
    others = totals if other is None else np.array([np.bincount(cluster, row) for row in other])
    return np.asarray(totals @ others.T * totals.shape[1] / (totals.shape[1] - 1))


def variance(influence: Floats, cluster: Integers | None) -> float:
    return float(covariance(influence[None], cluster)[0, 0])


def check_clusters(cluster: Integers, name: str, arms: ArrayLike | None = None) -> list[str]:
    """Refuses clusters, numbered from 0, that give no SE. Returns a note if there are few."""
    if arms is not None and any(len(np.unique(cluster[arms == arm])) == 1 for arm in (0, 1)):
        raise FitError(f"an arm lies wholly in one cluster of '{name}', so it has no cluster-robust SE")
    if (count := cluster.max() + 1) < 2:
        raise FitError(f"'{name}' has one cluster, so there is no cluster-robust SE")
    return [f"With only {count} clusters, cluster-robust SEs are imprecise."] if count < _FEW_CLUSTERS else []


def estimate(value: float, influence: Floats, cluster: Integers | None) -> Estimate:
    """A statistic with its plain sandwich SE, which with G clusters has G − 1 degrees of freedom."""
    df = None if cluster is None else float(cluster.max())
    return Estimate(float(value), variance(influence, cluster) ** 0.5, df)


class LeastSquares:
    """Regressions on the rows of ``design``."""

    def __init__(self, design: Floats, names: Sequence[str], weight: Floats | None = None, where: str = "") -> None:
        self.design, self.weight = design, weight
        self.residual_df = (design.shape[1] if weight is None else np.count_nonzero(weight)) - len(design)
        if self.residual_df < 1:
            raise FitError(f"there are no more rows than coefficients{where}")
        self.inverse: Floats = np.linalg.inv(full_rank_gram(design, weight, names, where)).astype(float, copy=False)

    def coefficients(self, outcome: Floats) -> tuple[Floats, Floats]:
        """With the residuals."""
        coefficients = self.inverse @ (self.design @ self.weighted(outcome))
        return coefficients, outcome - coefficients @ self.design

    def fit(self, outcome: Floats) -> tuple[float, Floats]:
        """The last coefficient of a design that has a constant, and the residuals."""
        coefficients, residuals = self.coefficients(outcome - outcome[0])
        return float(coefficients[-1]), residuals

    def weighted(self, values: Floats) -> Floats:
        return values if self.weight is None else values * self.weight


class Errors:
    """One kind of SE for a regression's coefficients from ``first`` on.

    The sandwiches are MacKinnon & White's (1985). With G clusters they are as in R's ``sandwich::vcovCL``: hc0 has the
    factor G/(G − 1), hc1 also (n − 1)/(n − k), and hc2 is CR2.
    """

    def __init__(self, regression: LeastSquares, kind: str, cluster: Integers | None = None, first: int = 0) -> None:
        if kind not in ("classical", "hc0", "hc1", "hc2", "hc3"):
            raise InputError(f"standard_error cannot be {kind}. Choose classical, hc0, hc1, hc2 or hc3.")
        if cluster is not None and kind in ("classical", "hc3"):
            raise InputError("With cluster=, standard_error must be hc2, which is then CR2, or hc0 or hc1.")
        self.regression, self.kind, self.cluster, self.first = regression, kind, cluster, first

    @cached_property
    def sandwich(self) -> RowSandwich | ClusterSandwich:
        parts = self.regression.design, self.regression.inverse, self.regression.weight
        return RowSandwich(*parts) if self.cluster is None else ClusterSandwich(*parts, self.cluster)

    def covariance(self, residuals: Floats, others: Floats) -> Floats:
        """Of the coefficients in the two regressions that left these residuals."""
        regression, kind, first = self.regression, self.kind, self.first
        width = len(regression.design)
        df = regression.residual_df
        if kind == "classical":
            return np.asarray(regression.weighted(residuals) @ others / df * regression.inverse[first:, first:])
        if kind == "hc2":
            return self.sandwich.covariance(np.eye(width)[first:], residuals, others)
        contrasts = regression.weighted(regression.inverse[first:] @ regression.design)  # each estimate is a row · y
        if kind == "hc3":
            leverage = regression.weighted(quadratic_forms(regression.design, regression.inverse))
            if (leverage > 1 - 1e-9).any():
                raise FitError(
                    "some rows have leverage 1, such as a category's only member, so hc3 is undefined; use hc2"
                )
            contrasts /= 1 - leverage
        factor = (df + width - (self.cluster is not None)) / df if kind == "hc1" else 1.0
        other = None if others is residuals else contrasts * others
        return factor * covariance(contrasts * residuals, self.cluster, other)

    def degrees_of_freedom(self, contrasts: Floats) -> Floats:
        """For each combination of all the coefficients. NaN marks one that rests on a single row or cluster."""
        if self.kind == "hc2":
            return self.sandwich.degrees_of_freedom(contrasts)
        if self.cluster is None:
            return np.full(len(contrasts), float(self.regression.residual_df))
        return np.where(np.isnan(self.sandwich.degrees_of_freedom(contrasts)), np.nan, self.cluster.max())


def without_se(names: Sequence[str], df: Floats, clustered: bool) -> list[str]:
    """A note on the coefficients whose ``df`` is NaN. If they are all but the intercept, the fit is refused."""
    lacking = [name for name, value in zip(names, df.tolist(), strict=True) if math.isnan(value)]
    if not lacking:
        return []
    slopes = [name for name in names if name.rpartition(":")[2] != "Intercept"]
    shown = ", ".join(f"'{name}'" for name in lacking[:5]) + (f" and {len(lacking) - 5} more" if lacking[5:] else "")
    kind, unit = ("cluster-robust", "cluster") if clustered else ("robust", "row")
    reason = f"there is no {kind} SE for {shown}: one {unit} alone settles part of the estimate, so its error is unseen"
    if set(slopes) <= set(lacking):
        raise FitError(reason)
    return [f"{reason[0].upper()}{reason[1:]}."]


@dataclass(frozen=True)
class Logit:
    """A logit fitted to some rows, and predicted for all."""

    design: Floats
    rows: Booleans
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


def expit(log_odds: Values) -> Values:
    """The inverse of the logit, which takes complex numbers too."""
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def logit(design: Floats, names: Sequence[str], response: Floats, rows: Booleans, what: str) -> Logit:
    """``what`` names the response and the rows, for errors."""
    full_rank_gram(design, rows, names, f", in the model for {what}")
    beta, converged = logistic_coefficients(design[:, rows], response[rows])
    if not converged:
        raise NotConverged(f"the covariates separate the model for {what}: some rows are predicted perfectly")
    return Logit(design, rows, response, beta @ design)


def fitted_means(design: Floats, outcome: Floats, rows: Booleans, binary: bool) -> Floats:
    """E(Y | X) from a regression in some rows, for all. Predictions settle even where coefficients do
    not, so collinear columns are dropped and separation is no error.
    """
    kept = design[independent(design[:, rows] @ design[:, rows].T)]
    within = kept[:, rows]
    values = outcome[rows]
    if binary and np.ptp(values) > 0:
        beta = logistic_coefficients(within, (values > values.min()).astype(float))[0]
        means: Floats = values.min() + np.ptp(values) * expit(beta @ kept)
        return means
    return np.asarray(np.linalg.solve(within @ within.T, within @ values) @ kept)
