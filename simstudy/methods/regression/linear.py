"""Least squares from a formula."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from simstudy.contract import Estimate, FitError
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.regression import Errors, LeastSquares, check_clusters, without_se
from simstudy.methods.parameters import Formula, Identifier
from simstudy.methods.regression.model import Model, Train
from simstudy.methods.regression.prediction import NumberFit
from simstudy.tables import Variables

StandardError = Literal["classical", "robust", "hc0", "hc1", "hc2", "hc3"]


class LinearFit(NumberFit):
    coefficients: Floats

    def predicted(self, variables: Variables | None) -> Floats:
        design = self.model.design
        return self.coefficients @ (design.matrix() if variables is None else design.at(variables))


def ols(
    data: Any,
    formula: Formula,
    standard_error: StandardError = "classical",
    cluster: Identifier = None,
    *,
    categorical: Sequence[str] = (),
    train: Train = None,
    rng: np.random.Generator | None = None,
) -> LinearFit:
    """Least squares, with classical, robust (HC2) or cluster-robust (CR2) SEs and t intervals.

    HC2 and CR2 have Bell and McCaffrey's degrees of freedom. With G clusters, ``hc1`` is Stata's sandwich, which has
    the factor G/(G − 1)·(n − 1)/(n − k) and G − 1 degrees of freedom.
    """
    model = Model(data, formula, categorical, cluster, train, rng)
    fit, y, scaling = LinearFit(model), model.numeric_outcome(), model.scaling
    regression = LeastSquares(scaling.design, model.design.names)
    centre = y.mean() * scaling.has_constant
    standardised, residuals = regression.coefficients(y - centre)
    standardised[0] += centre
    unexplained, total, df = residuals @ residuals, (y - centre) @ (y - centre), regression.residual_df
    if unexplained <= 1e-24 * total:
        raise FitError("the predictors fit the outcome exactly, so there are no SEs")
    kind, clusters, description = sandwich_options(model, standard_error, cluster, "hc2")
    errors, names = Errors(regression, kind, clusters), model.design.names
    fit.coefficients, ses = scaling.in_own_units(standardised, errors.covariance(residuals, residuals))
    dfs = errors.degrees_of_freedom(scaling.contrasts())
    description += without_se(names, dfs, clusters is not None)
    fit.add(coefficient_estimates(names, fit.coefficients, ses, dfs))
    fit.add(
        {"residual_sd": Estimate(math.sqrt(unexplained / df)), "r_squared": Estimate(float(1 - unexplained / total))}
    )
    fit.add_test_error()
    fit.baselines = model.design.baselines()
    fit.notes += description
    return fit


def coefficient_estimates(names: Sequence[str], values: Floats, ses: Floats, dfs: Floats) -> dict[str, Estimate]:
    """Estimates by name. One whose degrees of freedom are NaN gets no SE, and infinite ones mean normal limits."""
    return {
        name: Estimate(value) if math.isnan(df) else Estimate(value, se, df if df < math.inf else None)
        for name, value, se, df in zip(names, values.tolist(), ses.tolist(), dfs.tolist(), strict=True)
    }


def sandwich_options(model: Model, kind: str, cluster: str | None, robust: str) -> tuple[str, Any, list[str]]:
    """The kind of SE, each row's cluster or None, and notes."""
    adjusted = ", with Bell and McCaffrey's degrees of freedom."
    if model.groups is None:
        kind = robust if kind == "robust" else kind
        name = "Classical" if kind == "classical" else kind.upper()
        return kind, None, [f"{name} SEs{adjusted if kind == 'hc2' else '.'}"]
    kind = "hc2" if kind in ("classical", "robust") else kind
    note = f"Cluster-robust SEs (CR2){adjusted}" if kind == "hc2" else f"Cluster-robust SEs ({kind.upper()})."
    return kind, model.groups.codes, [note, *check_clusters(model.groups.codes, str(cluster))]
