"""The cumulative link model by maximum likelihood."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np

from simstudy.contract import Estimate, FitError, InputError, NotConverged, Role
from simstudy.methods.formulas.parsing import Data
from simstudy.methods.numerics.compiled import Floats, Integers
from simstudy.methods.numerics.newton import whitening
from simstudy.methods.numerics.regression import covariance, without_se
from simstudy.methods.numerics.sandwich import ClusterSandwich
from simstudy.methods.ordinal.fit import OrdinalFit
from simstudy.methods.ordinal.likelihood import LOCATION, THRESHOLDS, log_likelihood, maximum
from simstudy.methods.ordinal.model import Order, OrdinalModel, Reporting, Specification
from simstudy.methods.ordinal.uncertainty import ClusteredDeltaMethod, DeltaMethod
from simstudy.methods.parameters import Counts, Formula, Identifier, Terms

# Weights are scaled to at most this sum, so that rounding in the log-likelihood stays below Newton's tolerance.
_MOST_WEIGHT = 10_000
_MOST_MONOTONIC = 6
_SAMPLE = 20_000  # About so many rows give the starting values of a fit to many more.
_ON_EDGE = 1e-6  # A monotonic step with a smaller share of the effect counts as 0.


def cumulative_link(
    data: Data,
    formula: Formula,
    treatment: Annotated[str | None, Role.ARM] = None,
    link: Literal["logit", "probit"] = "logit",
    *,
    order: Order = (),
    scores: Sequence[float] = (),
    category_specific: Terms = (),
    scale: Terms = (),
    at: Mapping[str, Any] | None = None,
    target: Any = None,
    target_weight: str | None = None,
    treated: Sequence[str] = (),
    weights: Counts = None,
    cluster: Identifier = None,
    level: float = 0.95,
    estimands: Sequence[str] | None = None,
    standard_error: Literal["auto", "hc0"] = "auto",
) -> OrdinalFit:
    """An ordered logit or probit by maximum likelihood, with a treatment's effects by g-computation.

    The model is P(Y ≤ k) = F((threshold_k − x'b) / exp(s'γ)), where s holds the ``scale`` terms, so a positive
    coefficient raises the outcome. SEs are by the delta method, with the covariates fixed.

    Parameters
    ----------
    data : DataFrame or mapping
        The columns, by name. Rows with a missing value in a column that is used are dropped.
    formula : str
        The outcome and the terms in R's notation, such as ``y ~ treated + x``. ``mo(x)`` is a monotonic predictor.
    treatment : str, optional
        A predictor with two arms, whose effects are found by g-computation.
    link : {"logit", "probit"}
        The distribution F of the latent error.
    order : sequence or mapping
        The outcome's labels from lowest to highest, or a mapping from columns to such lists.
    scores : sequence of float
        Each category's value in a mean score. By default numbers score themselves, and labels 1, 2 and so on.
    category_specific : sequence of str
        Terms that have a coefficient for each threshold.
    scale : sequence of str
        Terms that change the log of the latent SD.
    at : mapping, optional
        Values of covariates, at which conditional effects or predictions are added.
    target : DataFrame, mapping or path, optional
        Covariates and weights of the population to average over. By default, the sample.
    target_weight : str, optional
        The target's column of weights, by default ``weight``.
    treated : sequence of str
        The label that means treated, if the treatment is not coded 0 and 1.
    weights : str, optional
        The column that says how many people each row stands for.
    cluster : str, optional
        The column of clusters, for cluster-robust SEs.
    level : float
        The confidence level of the limits that the fit computes itself.
    estimands : sequence of str, optional
        The estimands that are wanted, so that work on others may be skipped. A study fills this in.
    standard_error : {"auto", "hc0"}
        With clusters, ``auto`` is CR2 with Bell and McCaffrey's degrees of freedom, and ``hc0`` the plain sandwich.

    Returns
    -------
    OrdinalFit
        Each term's coefficient, ``threshold[j|k]``, ``log_scale[term]`` and ``loglik``. A treatment adds
        ``latent_ate``, ``mean_score_ate``, ``category_ate[k]`` and the predictions in each arm, such as
        ``probability_treated[k]``. With ``at``, effects that end in ``_cate`` are added.

    References
    ----------
    McCullagh (1980). Regression models for ordinal data. JRSS B 42, 109-142.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import cumulative_link, ordinal_trial
    >>> data = ordinal_trial(np.random.default_rng(1)).data
    >>> fit = cumulative_link(data, "y ~ treated + x", "treated", link="probit")
    >>> round(fit["latent_ate"].value, 2), round(fit["mean_score_ate"].value, 2)
    (0.36, 0.33)
    """
    specification = Specification(
        formula, treatment, link, order, scores, category_specific, scale, treated, weights, cluster
    )
    model = OrdinalModel(data, specification, Reporting(at, target, target_weight, level), keep_empty=False)
    if standard_error != "auto" and (standard_error != "hc0" or not len(model.cluster)):
        raise InputError("For cumulative_link, standard_error must be auto or, with cluster=, hc0.")
    model.refuse_collinear()
    basis, on_edge = _monotonic_basis(model) if model.slopes.shares else (None, False)
    problem = StandardisedModel(model, basis)
    if len(model.cluster):
        uncertainty, loglik = problem.solve_clustered(standard_error)
        fit = OrdinalFit(model, uncertainty, estimands)
        names = model.slopes.names or list(fit)
        fit.notes += without_se(names, np.array([fit[name].df for name in names], float), clustered=True)
    else:
        theta, loglik, root = problem.solve()
        fit = OrdinalFit(model, DeltaMethod(theta, root), estimands)
    fit.add({"loglik": Estimate(loglik)})
    if on_edge:
        for column, step in model.designs[1].steps.items():
            for name in (step.coefficient, model.location[column - 1]):
                fit[name] = Estimate(fit[name].value)
        fit.notes.append(
            "Some monotonic steps are estimated as 0, where the usual SEs fail: those terms get none, and the others' "
            "take the zeros as known. cumulative_link_bayes has no such edge."
        )
    return fit


class StandardisedModel:
    """The model on standardised columns. With a ``basis``, b is confined to its span."""

    def __init__(self, model: OrdinalModel, basis: Floats | None = None, whiten: bool = True) -> None:
        self.model = model
        self.basis = basis
        self.shape = model.shape.copy()
        w, x, s = model.parts(model.columns)
        spanned = (x if basis is None else x @ basis).T
        if whiten and len(spanned) > 1:
            mixing = whitening(spanned - spanned.mean(axis=1, keepdims=True)).T
            self.basis = mixing if basis is None else basis @ mixing
        x = x if self.basis is None else x @ self.basis
        self.shape[LOCATION] = x.shape[1]
        self.columns = np.hstack([w, x, s])
        self.people = max(1.0, model.weight.sum() / _MOST_WEIGHT)  # One unit of weight stands for so many.
        self.weight = model.weight / self.people
        shares = model.weight / model.weight.sum()
        self.centre = shares @ self.columns
        self.centre[0] = self.centre[w.shape[1] + x.shape[1] :] = 0.0  # Centring s would move where σ = 1.
        self.columns -= self.centre
        self.sd = np.sqrt(np.einsum("i,ij,ij->j", shares, self.columns, self.columns))
        self.columns /= self.sd
        cuts = np.zeros((self.shape[THRESHOLDS], w.shape[1]))
        cuts[:, 0] = model.observed_thresholds()
        self.start = np.concatenate([cuts.ravel(), np.zeros(x.shape[1] + s.shape[1])])

    def in_own_units(self, thetas: Floats) -> Floats:
        """Turn each row from parameters of the standardised columns into those of the model's own."""
        cuts, q, p, _, _ = self.shape
        c = thetas[:, : cuts * q].reshape(len(thetas), cuts, q) / self.sd[:q]
        rest = thetas[:, cuts * q :] / self.sd[q:]
        c[:, :, 0] += (rest @ self.centre[q:])[:, None] - c @ self.centre[:q]
        b = rest[:, :p] if self.basis is None else rest[:, :p] @ self.basis.T
        return np.hstack([c.reshape(len(thetas), -1), b, rest[:, p:]])

    def solve(self) -> tuple[Floats, float, Floats]:
        """θ, the log-likelihood, and a matrix R whose R'R is the covariance of θ if rows are independent."""
        theta, loglik, information, _ = self._maximum()
        mapped = self.in_own_units(np.vstack([theta, _root(np.linalg.inv(information) / self.people)]))
        return mapped[0], loglik * self.people, mapped[1:]

    def solve_clustered(self, standard_error: str) -> tuple[ClusteredDeltaMethod, float]:
        """θ with its cluster sandwich, and the log-likelihood."""
        theta, loglik, information, scores = self._maximum()
        design, residuals = working_rows(self.shape, self.columns, self.model.category, self.weight, theta)
        gram = design @ design.T
        working_inverse = np.asarray(np.linalg.inv(gram), float)
        sandwich = ClusterSandwich(design, working_inverse, None, np.tile(self.model.cluster, 2))
        if standard_error == "hc0":
            spread = covariance(working_inverse @ scores.T, np.arange(len(scores)))
            df = len(scores) - 1.0
        else:
            spread = sandwich.covariance(np.eye(len(theta)), residuals, residuals)
            df = None
        # θ moves by inverse·gram times the working coefficients. That is the identity unless there are scale terms.
        mapped = self.in_own_units(np.vstack([theta, gram @ np.linalg.inv(information)]))
        return ClusteredDeltaMethod(mapped[0], mapped[1:], df, sandwich, _root(spread)), loglik * self.people

    def _maximum(self) -> tuple[Floats, float, Floats, Floats]:
        """With many rows, starting from the fit to a sample of them saves half the passes over all."""
        rows = self.columns, self.model.category, self.weight
        step = len(self.weight) // _SAMPLE
        starts = [self.start]
        if step >= 5:
            columns, category, weight = (np.ascontiguousarray(part[::step]) for part in rows)
            rough = self.start.copy()
            if not math.isnan(maximum(self.shape, columns, category, weight, self.model.cluster[:0], rough)[0]):
                starts.insert(0, rough)
        for theta in map(np.copy, starts):
            loglik, information, scores = maximum(self.shape, *rows, self.model.cluster, theta)
            if not math.isnan(loglik):
                return theta, loglik, information, scores
        raise self._failure(theta)

    def _failure(self, theta: Floats) -> FitError:
        """The error for a search that did not converge, which names the parameter that was growing without bound."""
        model = self.model
        for name, column in zip(model.specific, model.columns.T[1:], strict=False):
            if len(np.unique(column)) == 2:
                for value in np.unique(column):
                    if empty := set(range(len(model.categories))) - set(model.category[column == value]):
                        return FitError(
                            f"category {model.categories[next(iter(empty))]} is empty where '{name}' is {value:g}, "
                            "so the category-specific curves cross or have no finite estimate"
                        )
        cuts, q, *_ = model.shape
        names = [*["the thresholds", *model.specific] * cuts, *model.location, *model.scale_names]
        spreads = model.columns.std(axis=0)
        spreads = np.append(np.tile(spreads[:q], cuts), spreads[q:])
        sizes = np.abs(self.in_own_units(np.nan_to_num(theta)[None])[0]) * spreads
        for name, column in zip(model.scale, model.parts(model.columns)[2].T, strict=True):
            if not column.min() <= 0 <= column.max():
                return NotConverged(f"the scale is 1 where '{name}' is 0, far from the data; write center({name})")
        crossing = ", or the category-specific curves cross" if model.specific else ""
        return NotConverged(
            f"'{names[sizes.argmax()]}' has no finite estimate: the predictors separate the categories of "
            f"'{model.outcome}'{crossing}"
        )


def _root(spread: Floats) -> Floats:
    """A matrix R whose R'R is this covariance."""
    sizes, axes = np.linalg.eigh(spread)
    return np.asarray((axes * np.sqrt(np.maximum(sizes, 0))).T)


def _monotonic_basis(model: OrdinalModel) -> tuple[Floats, bool]:
    """The directions in which b can move at the constrained maximum, and whether any step is 0 there.

    Each sign of the monotonic coefficients has a maximum of its own, so each is searched.
    """
    from scipy.optimize import minimize

    slopes = model.slopes
    problem = StandardisedModel(model, whiten=False)
    monotonic = np.unique(slopes.source[slopes.share >= 0])
    if len(monotonic) > _MOST_MONOTONIC:
        raise InputError(
            f"Maximum likelihood takes {_MOST_MONOTONIC} monotonic coefficients; use cumulative_link_bayes."
        )
    cuts, q, p, _, _ = model.shape
    sd = problem.sd[q : q + p]
    size = len(problem.start) - p
    units = np.bincount(slopes.source, sd) / np.bincount(slopes.source)

    def split(point: Floats) -> tuple[Floats, Floats]:
        return point[size : size + len(units)] / units, point[size + len(units) :]

    def loss(point: Floats) -> tuple[float, Floats]:
        coefficients, shares = split(point)
        by_coefficient, by_share = slopes.by_coefficient(shares), slopes.by_share(coefficients)
        theta = np.concatenate([point[: cuts * q], by_coefficient @ coefficients * sd, point[cuts * q : size]])
        loglik, slope = log_likelihood(problem.shape, problem.columns, model.category, problem.weight, theta)
        by_b = slope[cuts * q : cuts * q + p] * sd
        gradient = [slope[: cuts * q], slope[cuts * q + p :], by_b @ by_coefficient / units, by_b @ by_share]
        return -max(loglik, -1e3 * total) / total, -np.concatenate(gradient) / total

    total = problem.weight.sum()
    found = []
    others = np.delete(problem.start, np.s_[cuts * q : cuts * q + p])
    for signs in itertools.product((1, -1), repeat=len(monotonic)):
        start = np.concatenate([others, np.zeros(len(units)), np.ones(len(slopes.shares))])
        start[size + monotonic] = 0.01 * np.array(signs)
        bounds = np.tile([-np.inf, np.inf], (len(start), 1))
        bounds[size + len(units) :, 0] = 0.0
        bounds[size + monotonic] = [sorted((1e-3 * sign, np.inf * sign)) for sign in signs]
        options = {"ftol": 1e-15, "maxiter": 1000}
        found.append(minimize(loss, start, jac=True, bounds=bounds, method="SLSQP", options=options))
    coefficients, shares = split(min(found, key=lambda result: result.fun).x)
    active = shares > _ON_EDGE * np.bincount(slopes.simplex, shares)[slopes.simplex]
    # Scaling all of a predictor's shares is what its coefficients do already, so its largest share is held.
    free = active.copy()
    free[[np.where(slopes.simplex == number, shares, -1).argmax() for number in set(slopes.simplex)]] = False
    basis = np.hstack([slopes.by_coefficient(shares * active), slopes.by_share(coefficients)[:, free]])
    return basis[:, basis.any(axis=0)], not active.all()


def working_rows(
    shape: Integers, columns: Floats, category: Integers, weight: Floats, theta: Floats
) -> tuple[Floats, Floats]:
    """Write the likelihood's scores and information as those of least squares.

    A row's log(F(u) − F(l)) is concave in its limits (l, u). With R'R for minus its second derivatives and D for
    ∂(l, u)/∂θ, the row gives the two working rows R·D, and residuals r for which D'·R'·r is its score.

    Parameters
    ----------
    shape, columns, category, weight, theta
        As in :mod:`simstudy.methods.ordinal.likelihood`, with n rows.

    Returns
    -------
    design : ndarray of shape (len(theta), 2n)
        All the rows' first working rows, and then their second ones.
    residuals : ndarray of shape (2n,)
    """
    from scipy import special

    cuts, q, p, _, probit = shape.tolist()
    w, x, s = np.split(columns, [q, q + p], axis=1)
    rows = np.arange(len(category))
    precision = np.exp(-s @ theta[cuts * q + p :])
    cut = np.array([category - 1, category])
    finite = (cut >= 0) & (cut < cuts)
    cut = cut.clip(0, cuts - 1)
    thresholds = (theta[: cuts * q].reshape(cuts, q)[cut] * w).sum(axis=2)
    limits = (thresholds - x @ theta[cuts * q : cuts * q + p]) * precision
    slopes = np.zeros((len(theta), 2, len(rows)))
    for side, j in np.ndindex(2, q):
        slopes[cut[side] * q + j, side, rows] = precision * w[:, j]
    slopes[cuts * q : cuts * q + p] = -(precision * x.T)[:, None]
    slopes[cuts * q + p :] = -limits * s.T[:, None]

    if probit:
        distribution = special.ndtr
        density = finite * np.exp(-(limits**2) / 2) / math.sqrt(2 * math.pi)
        bend = -limits * density
    else:
        distribution = special.expit
        density = finite * special.expit(limits) * special.expit(-limits)
        bend = -np.tanh(limits / 2) * density
    lower, upper = np.where(finite, limits, [[-np.inf], [np.inf]])
    # The difference is taken in the nearer tail, where it keeps its digits.
    sign = np.where(lower > 0, -1, 1)
    chance = sign * (distribution(sign * upper) - distribution(sign * lower))
    by_lower = -density[0] / chance
    by_upper = density[1] / chance

    first = np.sqrt(np.maximum(by_lower**2 + bend[0] / chance, 0))
    first_residual = _ratio(by_lower, first)
    cross = first_residual * by_upper
    second = np.sqrt(np.maximum(by_upper**2 - bend[1] / chance - cross**2, 0))
    slopes[:, 0] = first * slopes[:, 0] + cross * slopes[:, 1]
    slopes[:, 1] *= second
    slopes *= np.sqrt(weight)
    residuals = np.array([first_residual, _ratio(by_upper - cross * first_residual, second)]) * np.sqrt(weight)
    return slopes.reshape(len(theta), -1), residuals.ravel()


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """0 where the bottom is, as for an end category's outer limit."""
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)
