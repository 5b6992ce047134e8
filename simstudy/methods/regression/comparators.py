"""What the bundled regression studies compare, each under the names of its scenario's truths."""

from collections.abc import Mapping

import numpy as np

from simstudy.contract import Estimate
from simstudy.methods.formulas.parsing import Data
from simstudy.methods.parameters import Formula, Positive
from simstudy.methods.regression.linear import ols
from simstudy.methods.regression.logit import LogitFit, logistic
from simstudy.methods.regression.model import RegressionModel


def separate_logit(data: Mapping[str, np.ndarray]) -> dict[str, Estimate]:
    """Class C against class A, in their rows alone.

    Parameters
    ----------
    data : mapping
        The columns that ``rare_class`` draws.

    Returns
    -------
    dict of str to Estimate
        ``C:Intercept``, ``C:x`` and ``C:d``, from a logistic regression.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import rare_class
    >>> from simstudy.methods.regression.comparators import separate_logit
    >>> data = rare_class(np.random.default_rng(1)).data
    >>> round(separate_logit(data)["C:x"].value, 2)
    1.65
    """
    rows = data["train"] & (data["y"] != "B")
    fit = logistic({name: data[name][rows] for name in ("y", "x", "d")}, "y ~ x + d", estimands=["d"])
    return {f"C:{term}": fit[term] for term in ("Intercept", "x", "d")}


def ridge(data: Data, formula: Formula, train: str | None = None, penalty: Positive = 1.0) -> LogitFit:
    """scikit-learn's multinomial logit, less penalty/2 times the sum of squared slopes. It has no SEs.

    Parameters
    ----------
    data : mapping
        The columns that ``rare_class`` draws.
    formula : str
        The outcome and the terms in R's notation, such as ``y ~ treated + x``.
    train : str, optional
        A 0/1 column that marks the rows to fit.
    penalty : float
        The weight of the penalty.

    Returns
    -------
    LogitFit
        The coefficients ``class:term`` against the first class, and the measures of accuracy.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import rare_class
    >>> from simstudy.methods.regression.comparators import ridge
    >>> data = rare_class(np.random.default_rng(1)).data
    >>> round(ridge(data, "y ~ x + d", "train")["C:x"].value, 2)
    1.35
    """
    from sklearn.linear_model import LogisticRegression

    model = RegressionModel(data, formula, train=train)
    fit = LogitFit(model, model.classes())
    predictors = model.design.matrix()[1:].T
    found = LogisticRegression(C=1 / penalty, solver="newton-cholesky").fit(predictors, fit.classes.codes)
    each = np.column_stack([found.intercept_, found.coef_])
    fit.coefficients = each[1:] - each[0] if len(each) > 1 else each
    names = [f"{level}:{term}" for level in fit.classes.levels[1:] for term in model.design.names]
    fit.add(dict(zip(names, map(Estimate, fit.coefficients.ravel().tolist()), strict=True)))
    fit.add_accuracy(None)
    return fit


def regression_effect(data: Data, formula: Formula) -> dict[str, Estimate]:
    """The coefficient of treatment, standing in for the effect on the treated.

    Parameters
    ----------
    data : mapping
        The columns that ``confounded`` draws.
    formula : str
        The outcome and the terms in R's notation, such as ``y ~ treated + x``.

    Returns
    -------
    dict of str to Estimate
        ``att``, the least-squares coefficient of ``treated``.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import confounded
    >>> from simstudy.methods.regression.comparators import regression_effect
    >>> data = confounded(np.random.default_rng(1)).data
    >>> round(regression_effect(data, "y ~ treated + x1 + x2")["att"].value, 2)
    1.04
    """
    return {"att": ols(data, formula)["treated"]}
