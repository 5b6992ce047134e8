"""Finding the few predictors that matter: two corrections for many tests, and the lasso."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy import special

from simstudy import Estimate, Fit, Sample

Array = NDArray[np.float64]


def design(rng: np.random.Generator, n: int = 100, predictors: int = 20, correlation: float = 0.0) -> Array:
    """Fixed predictors, with XᵀX/n exactly 1 on the diagonal and ``correlation`` elsewhere."""
    orthogonal = np.linalg.qr(rng.normal(size=(n, predictors)))[0] * n**0.5
    correlations = np.where(np.eye(predictors), 1.0, correlation)
    return orthogonal @ np.linalg.cholesky(correlations).T


def sparse(rng: np.random.Generator, prepared: Array, signals: int = 5, effect: float = 0.3) -> Sample:
    """y = Xβ + standard normal noise, where the first ``signals`` coefficients are ``effect`` and the rest are 0."""
    beta = np.where(np.arange(prepared.shape[1]) < signals, effect, 0.0)
    return Sample({"x": prepared, "y": prepared @ beta + rng.normal(size=len(prepared))}, truth={"beta": beta})


def bonferroni(data: Mapping[str, Array]) -> Estimate:
    """Least squares, with each p-value multiplied by their number."""
    estimate, se, p = _least_squares(data["x"], data["y"])
    return Estimate(estimate, se=se, p_value=np.minimum(len(p) * p, 1))


def benjamini_hochberg(data: Mapping[str, Array]) -> Estimate:
    """Least squares. The i-th smallest of m p-values becomes the least m·p(j)/j with j ≥ i."""
    estimate, se, p = _least_squares(data["x"], data["y"])
    descending = np.argsort(-p)
    adjusted = np.empty(len(p))
    adjusted[descending] = np.minimum.accumulate(p[descending] * len(p) / np.arange(len(p), 0, -1))
    return Estimate(estimate, se=se, p_value=adjusted)


def lasso(data: Mapping[str, Array], penalty: float = 0.2) -> Fit:
    """Minimises |y − Xβ|²/(2n) + penalty·|β|₁. A term is selected if its coefficient is not 0."""
    from sklearn.linear_model import lasso_path

    x = np.asfortranarray(data["x"])  # This spares scikit-learn's checks, which take longer than the fit.
    estimate = lasso_path(x, data["y"], alphas=[penalty], precompute=False, tol=1e-8, check_input=False)[1][:, 0]
    return Fit({"beta": Estimate(estimate, reject=estimate != 0)}, extras={"selected": np.count_nonzero(estimate)})


def refitted_lasso(data: Mapping[str, Array], penalty: float = 0.2) -> Estimate:
    """Least squares on the lasso's terms, with intervals that ignore the selection."""
    selected = lasso(data, penalty)["beta"].reject
    estimate, se = np.zeros(len(selected)), np.full(len(selected), np.nan)
    estimate[selected], se[selected], _ = _least_squares(data["x"][:, selected], data["y"])
    return Estimate(estimate, se=se, reject=selected)


def _least_squares(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """The estimates, their SEs and the p-values of z tests, since the noise is known to have SD 1."""
    covariance = np.linalg.inv(x.T @ x)
    estimate = covariance @ (x.T @ y)
    se = np.sqrt(np.diag(covariance))
    return estimate, se, 2 * special.ndtr(-np.abs(estimate / se))
