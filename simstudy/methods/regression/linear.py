"""Least squares from a formula."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from simstudy.contract import Estimate, FitError, InputError
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.regression import LeastSquares, check_clusters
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
    """Least squares, with classical, robust (HC3) or cluster-robust SEs and t intervals.

    The cluster sandwich has the factor G/(G − 1)·(n − 1)/(n − k), and G − 1 degrees of freedom.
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
    kind, clusters, description = sandwich_options(model, standard_error, cluster, "hc3")
    spread = regression.covariance(residuals, residuals, kind, clusters)
    if clusters is not None:
        spread *= (len(y) - 1) / df
    fit.coefficients, errors = scaling.in_own_units(standardised, spread)
    fit.add_coefficients(model.design.names, fit.coefficients, errors, int(df if clusters is None else clusters.max()))
    fit.add(
        {"residual_sd": Estimate(math.sqrt(unexplained / df)), "r_squared": Estimate(float(1 - unexplained / total))}
    )
    fit.add_test_error()
    fit.baselines = model.design.baselines()
    fit.notes += description
    return fit


def sandwich_options(model: Model, kind: str, cluster: str | None, robust: str) -> tuple[str, Any, list[str]]:
    """The kind of SE, each row's cluster or None, and notes."""
    if model.groups is None:
        kind = robust if kind == "robust" else kind
        return kind, None, [f"{'Classical' if kind == 'classical' else kind.upper()} SEs."]
    if kind not in ("classical", "robust"):
        raise InputError("With cluster=, the SE is the cluster sandwich, so leave out standard_error.")
    return "hc0", model.groups.codes, ["Cluster-robust SEs.", *check_clusters(model.groups.codes, str(cluster))]
