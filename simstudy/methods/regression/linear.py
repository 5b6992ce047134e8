"""Least squares from a formula."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from simstudy.contract import Estimate, FitError
from simstudy.methods.formulas.parsing import Data
from simstudy.methods.numerics.compiled import Floats, Integers
from simstudy.methods.numerics.regression import Errors, LeastSquares, check_clusters, without_se
from simstudy.methods.parameters import Formula, Identifier
from simstudy.methods.regression.model import RegressionModel, Train
from simstudy.methods.regression.prediction import NumberFit
from simstudy.tables import Variables

StandardError = Literal["classical", "robust", "hc0", "hc1", "hc2", "hc3"]


class LinearFit(NumberFit):
    """The result of :func:`ols`. ``plot`` draws ``residuals``.

    Attributes
    ----------
    coefficients : ndarray
        In the order of the design's columns.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import confounded, ols
    >>> data = confounded(np.random.default_rng(1)).data
    >>> fit = ols(data, "y ~ treated + x1 + x2", "robust")
    >>> fit.predict({"treated": [1], "x1": [0], "x2": [0]}).round(2).tolist()
    [1.02]
    """

    coefficients: Floats

    def predicted(self, variables: Variables | None) -> Floats:
        design = self.model.design
        return self.coefficients @ (design.matrix() if variables is None else design.at(variables))


def ols(
    data: Data,
    formula: Formula,
    standard_error: StandardError = "classical",
    cluster: Identifier = None,
    *,
    categorical: Sequence[str] = (),
    train: Train = None,
    rng: np.random.Generator | None = None,
) -> LinearFit:
    """Least squares, with classical, robust (HC2) or cluster-robust (CR2) SEs and t intervals.

    The coefficients are b = (X'X)⁻¹X'y. HC2 and CR2 have Bell and McCaffrey's degrees of freedom. With G clusters,
    ``hc1`` is Stata's sandwich, which has the factor G/(G − 1)·(n − 1)/(n − k) and G − 1 degrees of freedom.

    Parameters
    ----------
    data : DataFrame or mapping
        The columns, by name. Rows with a missing value in a column that is used are dropped.
    formula : str
        The outcome and the terms in R's notation, such as ``y ~ treated + x``.
    standard_error : {"classical", "robust", "hc0", "hc1", "hc2", "hc3"}
        ``robust`` is HC2. With clusters, ``classical``, ``robust`` and ``hc2`` give CR2, and ``hc3`` is refused.
    cluster : str, optional
        The column of clusters, for cluster-robust SEs.
    categorical : sequence of str
        Numeric columns to treat as categories.
    train : str or float, optional
        A 0/1 column that marks the rows to fit, or the share of rows to draw for that. The others test the fit.
    rng : numpy.random.Generator, optional
        Draws the rows if ``train`` is a share. By default it has a fixed seed.

    Returns
    -------
    LinearFit
        Each term's coefficient, ``residual_sd`` and ``r_squared``. ``train`` adds ``test_rmse`` and ``test_mse``.

    References
    ----------
    MacKinnon & White (1985). Some heteroskedasticity-consistent covariance matrix estimators with improved finite
    sample properties. Journal of Econometrics 29, 305-325.

    Bell & McCaffrey (2002). Bias reduction in standard errors for linear regression with multi-stage samples.
    Survey Methodology 28, 169-181.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import confounded, ols
    >>> data = confounded(np.random.default_rng(1)).data
    >>> fit = ols(data, "y ~ treated + x1 + x2", "robust")
    >>> round(fit["treated"].value, 2), round(fit["treated"].se, 2)
    (1.04, 0.1)
    """
    model = RegressionModel(data, formula, categorical, cluster, train, rng)
    fit = LinearFit(model)
    y = model.numeric_outcome()
    scaling = model.scaling
    regression = LeastSquares(scaling.design, model.design.names)
    centre = y.mean() * scaling.has_constant
    standardised, residuals = regression.coefficients(y - centre)
    standardised[0] += centre
    unexplained = residuals @ residuals
    total = (y - centre) @ (y - centre)
    if unexplained <= 1e-24 * total:
        raise FitError("the predictors fit the outcome exactly, so there are no SEs")
    kind, clusters, description = sandwich_options(model, standard_error, "hc2")
    errors = Errors(regression, kind, clusters)
    names = model.design.names
    fit.coefficients, ses = scaling.in_own_units(standardised, errors.covariance(residuals, residuals))
    dfs = errors.degrees_of_freedom(scaling.contrasts())
    fit.notes += description + without_se(names, dfs, clusters is not None)
    fit.add(coefficient_estimates(names, fit.coefficients, ses, dfs))
    fit.add({"residual_sd": Estimate(math.sqrt(unexplained / regression.residual_df))})
    fit.add({"r_squared": Estimate(float(1 - unexplained / total))})
    fit.add_test_error()
    fit.baselines = model.design.baselines()
    return fit


def coefficient_estimates(names: Sequence[str], values: Floats, ses: Floats, dfs: Floats) -> dict[str, Estimate]:
    """Estimates by name. One whose degrees of freedom are NaN gets no SE, and infinite ones mean normal limits."""
    return {
        name: Estimate(value) if math.isnan(df) else Estimate(value, se, df if df < math.inf else None)
        for name, value, se, df in zip(names, values.tolist(), ses.tolist(), dfs.tolist(), strict=True)
    }


def sandwich_options(model: RegressionModel, kind: str, robust: str) -> tuple[str, Integers | None, list[str]]:
    """The kind of SE, each row's cluster or None, and notes. ``robust`` is the kind that this word stands for."""
    adjusted = ", with Bell and McCaffrey's degrees of freedom."
    if model.groups is None:
        kind = robust if kind == "robust" else kind
        name = "Classical" if kind == "classical" else kind.upper()
        return kind, None, [f"{name} SEs{adjusted if kind == 'hc2' else '.'}"]
    kind = "hc2" if kind in ("classical", "robust") else kind
    note = f"Cluster-robust SEs (CR2){adjusted}" if kind == "hc2" else f"Cluster-robust SEs ({kind.upper()})."
    return kind, model.groups.codes, [note, *check_clusters(model.groups.codes, model.group_name)]
