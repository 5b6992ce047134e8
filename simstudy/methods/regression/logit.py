"""Logistic and multinomial regression from a formula."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np

from simstudy.contract import Estimate, FitError, InputError, NotConverged
from simstudy.methods.formulas.parsing import Data
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.logistic import logistic_coefficients
from simstudy.methods.numerics.newton import whitening
from simstudy.methods.numerics.odds_ratios import odds_ratios, wald_inference
from simstudy.methods.numerics.regression import covariance, full_rank_gram, without_se
from simstudy.methods.numerics.sandwich import ClusterSandwich
from simstudy.methods.parameters import Formula, Identifier
from simstudy.methods.regression.linear import coefficient_estimates, sandwich_options
from simstudy.methods.regression.model import RegressionModel, Train
from simstudy.methods.regression.prediction import ClassFit
from simstudy.tables import Category, Variables, spelling

StandardError = Literal["classical", "robust", "hc0"]
_LARGEST_SE = 1e3  # of a standardised coefficient. Beyond it the likelihood is flat to rounding.


class LogitFit(ClassFit):
    """The result of :func:`logistic` or :func:`multinomial`. ``plot`` draws ``confusion`` and ``roc``.

    Attributes
    ----------
    classes : Category
        The outcome in the fitted rows. The first class is the baseline.
    coefficients : ndarray
        A row for each other class, and a column for each term.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import multinomial, rare_class
    >>> data = rare_class(np.random.default_rng(1)).data
    >>> fit = multinomial(data, "y ~ x + d", train="train")
    >>> list(fit.probabilities({"x": [0.0], "d": [1.0]}))
    ['A', 'B', 'C']
    """

    coefficients: Floats

    def __init__(self, model: RegressionModel, classes: Category) -> None:
        super().__init__(model)
        self.classes = classes

    def predicted(self, variables: Variables | None) -> Floats:
        return self.fitted if variables is None else _softmax(self.coefficients @ self.model.design.at(variables))

    @cached_property
    def fitted(self) -> Floats:
        return _softmax(self.coefficients @ self.model.design.matrix())

    def refuse_inestimable(self) -> None:
        """Refuse collinear columns, and a class that one level of a predictor never has."""
        model, classes = self.model, self.classes
        if not model.scaling.has_constant:
            raise InputError("A logit needs its intercept, so leave '0 +' or '- 1' out of the formula.")
        full_rank_gram(model.scaling.design, None, model.design.names)
        for factor in (term[0] for term in model.formula.terms if len(term) == 1):
            values = model.factors[factor]
            if not isinstance(values, Category):
                if values.ndim > 1 or values[0] not in (0, 1) or not ((values == 0) | (values == 1)).all():
                    continue
                values = Category(values.astype(np.int64), (0, 1))
            values = values.observed()
            size = len(classes.levels)
            cells = np.bincount(values.codes * size + classes.codes, minlength=len(values.levels) * size)
            if not cells.all():
                level, empty = divmod(int(cells.argmin()), size)
                raise FitError(
                    f"an empty cell: no row with {factor.text} = {values.levels[level]} has "
                    f"{model.outcome_name} = {classes.levels[empty]}, so there is no finite estimate"
                )

    def separation(self, standardised: Floats) -> NotConverged:
        sizes = np.abs(np.nan_to_num(standardised[:, 1:])).max(axis=0, initial=0)
        who = f"'{self.model.design.names[1 + sizes.argmax()]}'" if sizes.any() else "the model"
        reason = f"the predictors separate the classes of '{self.model.outcome_name}'"
        return NotConverged(f"{who} has no finite estimate: {reason}")

    def add_estimates(self, standardised: Floats, inverse: Floats, kind: str, level: float, by_class: bool) -> None:
        """Add the coefficients, from those of the standardised design and their inverse information.

        With ``by_class``, each name starts with its class.
        """
        if kind not in ("classical", "robust", "hc0"):
            raise InputError(f"standard_error must be classical, robust or hc0, not {kind}.")
        model = self.model
        codes = self.classes.codes
        others, width = standardised.shape
        design = model.scaling.design
        kind, clusters, notes = sandwich_options(model, kind, "hc0")
        spread = inverse
        dfs = np.full(len(inverse), np.inf)
        if clusters is not None:
            rows, pearson = self._working_rows()
            sandwich = ClusterSandwich(rows, inverse, None, np.tile(clusters, others))
            dfs = sandwich.degrees_of_freedom(np.kron(np.eye(others), model.scaling.contrasts()).astype(float))
            if kind == "hc2":
                spread = sandwich.covariance(np.eye(len(inverse)), pearson, pearson)
            else:
                dfs[~np.isnan(dfs)] = clusters.max()
        if kind == "hc0":
            residuals = (codes == np.arange(1, others + 1)[:, None]) - self.fitted[1:]
            spread = inverse @ covariance((residuals[:, None] * design).reshape(len(inverse), -1), clusters) @ inverse
        blocks = (spread[k * width : (k + 1) * width, k * width : (k + 1) * width] for k in range(others))
        self.coefficients, errors = np.stack(list(map(model.scaling.in_own_units, standardised, blocks)), axis=1)
        prefixes = [f"{name}:" for name in self.classes.levels[1:]] if by_class else [""]
        names = [prefix + term for prefix in prefixes for term in model.design.names]
        logs, errors = self.coefficients.ravel(), errors.ravel()
        self.notes += notes + without_se(names, dfs, clustered=True)
        self.add(coefficient_estimates(names, logs, errors, dfs))
        ratios = odds_ratios(logs, errors, wald_inference(logs, errors, level, dfs))
        for j, (name, ratio) in enumerate(zip(names, ratios, strict=True)):
            if j % width:  # An intercept has no odds ratio.
                ratio = Estimate(ratio.value) if self[name].se is None else replace(ratio, df=self[name].df)
                self.add({f"odds_ratio[{name}]": ratio})
        of_own_class = self.fitted.take(codes * len(codes) + np.arange(len(codes)))
        self.add({"loglik": Estimate(float(np.log(of_own_class).sum()))})
        self.baselines = [spelling(self.classes.levels[0]), *model.design.baselines()]

    def _working_rows(self) -> tuple[Floats, Floats]:
        """A design and residuals whose least-squares information and scores are the logit's, class by class.

        A choice among classes is a chain of binary ones: class k or a later one, given that it is no earlier one, with
        the baseline last. Each link gives a row of Fisher scoring's weighted regression, and a Pearson residual
        (McCullagh & Nelder 1989). For two classes these are √(p(1 − p))·x and (y − p)/√(p(1 − p)).
        """
        design, codes = self.model.scaling.design, self.classes.codes
        chances = np.maximum(self.fitted, 1e-100)
        others = len(self.fitted) - 1
        rows, residuals = np.zeros((others, len(design), others, len(codes))), np.empty((others, len(codes)))
        for k in range(others):
            own = chances[k + 1]
            later = chances[k + 2 :].sum(axis=0) + chances[0]
            root = np.sqrt(own * later / (own + later))
            rows[k, :, k] = root * design
            rows[k + 1 :, :, k] = -(root * chances[k + 2 :] / later)[:, None] * design
            residuals[k] = ((codes == k + 1) * later - ((codes > k + 1) | (codes == 0)) * own) / (own + later) / root
        return rows.reshape(others * len(design), -1), residuals.ravel()


def _softmax(log_odds: Floats) -> Floats:
    odds = np.zeros((len(log_odds) + 1, log_odds.shape[1]))
    odds[1:] = log_odds
    odds -= odds.max(axis=0)
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=0)
    return odds


def logistic(
    data: Data,
    formula: Formula,
    standard_error: StandardError = "classical",
    cluster: Identifier = None,
    *,
    baseline: str | None = None,
    categorical: Sequence[str] = (),
    train: Train = None,
    rng: np.random.Generator | None = None,
    level: float = 0.95,
    estimands: Sequence[str] | None = None,
) -> LogitFit:
    """Logistic regression, with classical, robust (HC0) or cluster-robust (CR2) SEs.

    The model is log(p / (1 − p)) = x'b, fitted by maximum likelihood. Separation is a failed fit.

    Parameters
    ----------
    data : DataFrame or mapping
        The columns, by name. Rows with a missing value in a column that is used are dropped.
    formula : str
        The outcome and the terms in R's notation, such as ``y ~ treated + x``.
    standard_error : {"classical", "robust", "hc0"}
        ``robust`` is HC0. With clusters, every choice but ``hc0`` gives CR2.
    cluster : str, optional
        The column of clusters, for cluster-robust SEs.
    baseline : str, optional
        The outcome's value that the odds are against. By default, the lower or first.
    categorical : sequence of str
        Numeric columns to treat as categories.
    train : str or float, optional
        A 0/1 column that marks the rows to fit, or the share of rows to draw for that. The others test the fit.
    rng : numpy.random.Generator, optional
        Draws the rows if ``train`` is a share. By default it has a fixed seed.
    level : float
        The confidence level of the limits that the fit computes itself.
    estimands : sequence of str, optional
        The estimands that are wanted, so that work on others may be skipped. A study fills this in.

    Returns
    -------
    LogitFit
        Each term's coefficient, ``odds_ratio[term]``, ``loglik``, ``accuracy``, ``recall[class]``,
        ``precision[class]`` and ``auc``. ``train`` adds the last four for the held-out rows, as in ``test_auc``.

    References
    ----------
    McCullagh & Nelder (1989). Generalized Linear Models, 2nd edition, chapter 4.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import confounded, logistic
    >>> fit = logistic(confounded(np.random.default_rng(1)).data, "treated ~ x1 + x2")
    >>> round(fit["x1"].value, 2), round(fit["odds_ratio[x1]"].value, 2)
    (0.37, 1.45)
    """
    fit = _checked(RegressionModel(data, formula, categorical, cluster, train, rng), baseline, binary=True)
    design = fit.model.scaling.design
    first, second = fit.classes.levels
    beta, converged = logistic_coefficients(design, fit.classes.codes.astype(float))
    if not converged:
        raise fit.separation(beta[None])
    fit.fitted = _softmax(beta[None] @ design)
    fit.notes.append(f"The odds are of {fit.model.outcome_name} = {second} against {first}.")
    information = (design * fit.fitted.prod(axis=0)) @ design.T
    fit.add_estimates(beta[None], np.linalg.inv(information), standard_error, level, by_class=False)
    fit.add_accuracy(estimands)
    return fit


def multinomial(
    data: Data,
    formula: Formula,
    baseline: str | None = None,
    standard_error: StandardError = "classical",
    cluster: Identifier = None,
    *,
    categorical: Sequence[str] = (),
    train: Train = None,
    rng: np.random.Generator | None = None,
    level: float = 0.95,
    estimands: Sequence[str] | None = None,
) -> LogitFit:
    """Multinomial logit of each class against ``baseline``, with odds ratios, recall, precision and AUCs.

    The model is log(p_k / p_baseline) = x'b_k, fitted by maximum likelihood. Separation is a failed fit.

    Parameters
    ----------
    data : DataFrame or mapping
        The columns, by name. Rows with a missing value in a column that is used are dropped.
    formula : str
        The outcome and the terms in R's notation, such as ``y ~ treated + x``.
    baseline : str, optional
        The class that the others are compared with. By default, the first.
    standard_error : {"classical", "robust", "hc0"}
        ``robust`` is HC0. With clusters, every choice but ``hc0`` gives CR2.
    cluster : str, optional
        The column of clusters, for cluster-robust SEs.
    categorical : sequence of str
        Numeric columns to treat as categories.
    train : str or float, optional
        A 0/1 column that marks the rows to fit, or the share of rows to draw for that. The others test the fit.
    rng : numpy.random.Generator, optional
        Draws the rows if ``train`` is a share. By default it has a fixed seed.
    level : float
        The confidence level of the limits that the fit computes itself.
    estimands : sequence of str, optional
        The estimands that are wanted, so that work on others may be skipped. A study fills this in.

    Returns
    -------
    LogitFit
        The coefficients ``class:term``, ``odds_ratio[class:term]`` and ``loglik``. The measures of accuracy are
        ``accuracy``, ``recall[class]``, ``precision[class]``, ``auc[class]``, ``auc_mean``, ``auc_weighted`` and
        ``auc_hand_till``. ``train`` adds those for the held-out rows, as in ``test_accuracy``.

    References
    ----------
    McCullagh & Nelder (1989). Generalized Linear Models, 2nd edition, chapter 5.

    Hand & Till (2001). A simple generalisation of the area under the ROC curve for multiple class classification
    problems. Machine Learning 45, 171-186.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import multinomial, rare_class
    >>> data = rare_class(np.random.default_rng(1)).data
    >>> fit = multinomial(data, "y ~ x + d", train="train")
    >>> round(fit["B:x"].value, 2), round(fit["test_accuracy"].value, 2)
    (0.78, 0.57)
    """
    from statsmodels.discrete.discrete_model import MNLogit

    fit = _checked(RegressionModel(data, formula, categorical, cluster, train, rng), baseline, binary=False)
    design = fit.model.scaling.design
    counts = fit.classes.counts()
    mixing = whitening(design)
    start = np.zeros((len(counts) - 1, len(design)))
    start[:, 0] = np.log(counts[1:] / counts[0])
    # Under separation statsmodels warns, raises, or returns NaN and calls that converged. All are checked below.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        model = MNLogit(fit.classes.codes, (mixing @ design).T, check_rank=False, hasconst=True)
        steps = [start.ravel()]
        try:
            found = model.fit(steps[0], method="newton", disp=False, callback=lambda step: steps.append(step.copy()))
            inverse = found.normalized_cov_params
            converged = found.mle_retvals["converged"]
        except np.linalg.LinAlgError:
            inverse, converged = None, False
    standardised = next(step for step in reversed(steps) if np.isfinite(step).all()).reshape(start.shape) @ mixing
    if not converged or inverse is None or not ((np.diag(inverse) > 0) & (np.diag(inverse) < _LARGEST_SE**2)).all():
        raise fit.separation(standardised)
    fit.fitted = _softmax(standardised @ design)
    fit.notes.append(f"The baseline class is {fit.classes.levels[0]}.")
    blocks = np.kron(np.eye(len(start)), mixing)
    fit.add_estimates(standardised, blocks.T @ inverse @ blocks, standard_error, level, by_class=True)
    fit.add_accuracy(estimands)
    return fit


def _checked(model: RegressionModel, baseline: str | None, binary: bool) -> LogitFit:
    classes = model.classes()
    name = model.outcome_name
    if binary and len(classes.levels) > 2:
        raise InputError(f"'{name}' has {len(classes.levels)} values. For more than two, use multinomial.")
    fit = LogitFit(model, classes if baseline is None else classes.starting_at(baseline, name))
    fit.refuse_inestimable()
    return fit
