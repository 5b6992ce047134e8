"""What the bundled regression studies compare, each under the names of its scenario's truths."""

from typing import Any

import numpy as np

from simstudy.contract import Estimate
from simstudy.methods.parameters import Formula, Positive
from simstudy.methods.regression.linear import ols
from simstudy.methods.regression.logit import LogitFit, logistic
from simstudy.methods.regression.model import Model


def separate_logit(data: Any) -> dict[str, Estimate]:
    """Class C against class A, in their rows alone."""
    rows = data["train"] & (data["y"] != "B")
    fit = logistic({name: data[name][rows] for name in ("y", "x", "d")}, "y ~ x + d", estimands=["d"])
    return {f"C:{term}": fit[term] for term in ("Intercept", "x", "d")}


def ridge(data: Any, formula: Formula, train: str | None = None, penalty: Positive = 1.0) -> LogitFit:
    """scikit-learn's multinomial logit, less penalty/2 times the sum of squared slopes. It has no SEs."""
    from sklearn.linear_model import LogisticRegression

    model = Model(data, formula, train=train)
    fit = LogitFit(model, model.classes())
    found = LogisticRegression(C=1 / penalty, solver="newton-cholesky").fit(
        model.design.matrix()[1:].T, fit.classes.codes
    )
    each = np.column_stack([found.intercept_, found.coef_])
    fit.coefficients = each[1:] - each[0] if len(each) > 1 else each
    names = [f"{level}:{term}" for level in fit.classes.levels[1:] for term in model.design.names]
    fit.add_coefficients(names, fit.coefficients.ravel(), np.full(len(names), np.nan))
    fit.add_accuracy(None)
    return fit


def regression_effect(data: Any, formula: Formula) -> dict[str, Estimate]:
    """The coefficient of treatment, standing in for the effect on the treated."""
    return {"att": ols(data, formula)["treated"]}
