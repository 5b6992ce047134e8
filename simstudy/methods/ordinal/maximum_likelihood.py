"""The cumulative link model by maximum likelihood."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from simstudy.contract import Estimate, FitError, InputError, NotConverged
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.newton import whitening
from simstudy.methods.numerics.regression import covariance, without_se
from simstudy.methods.numerics.sandwich import ClusterSandwich
from simstudy.methods.ordinal.clustered import working_rows
from simstudy.methods.ordinal.fit import OrdinalFit
from simstudy.methods.ordinal.likelihood import LOCATION, THRESHOLDS, log_likelihood, maximum
from simstudy.methods.ordinal.model import Model
from simstudy.methods.ordinal.uncertainty import Clustered, DeltaMethod
from simstudy.methods.results import reads

# Weights are scaled to at most this sum, so that rounding in the log-likelihood stays below Newton's tolerance.
_MOST_WEIGHT = 10_000
_MOST_MONOTONIC = 6
_SAMPLE = 20_000
_ON_EDGE = 1e-6


@reads(Model, keep_empty=False)
def cumulative_link(
    model: Model, estimands: Sequence[str] | None = None, standard_error: Literal["auto", "hc0"] = "auto"
) -> OrdinalFit:
    """An ordered logit or probit by maximum likelihood, with a treatment's effects by g-computation.

    P(Y ≤ k) = F(threshold_k − x'b), so a positive coefficient raises the outcome. ``category_specific`` terms
    have a coefficient for each threshold, and ``scale`` terms change the latent SD. ``mo(x)`` in the formula is
    a monotonic predictor. Effects are averaged over the sample, or over a ``target`` table, and ``at`` adds them
    at chosen covariate values. SEs are by the delta method, with the covariates fixed. With clusters they are
    CR2, with Bell and McCaffrey's degrees of freedom, unless ``standard_error=hc0``.
    """
    if standard_error != "auto" and (standard_error != "hc0" or not len(model.cluster)):
        raise InputError("For cumulative_link, standard_error must be auto or, with cluster=, hc0.")
    model.refuse_collinear()
    basis, on_edge = _monotonic_basis(model) if model.slopes.shares else (None, False)
    problem = Problem(model, basis)
    if len(model.cluster):
        uncertainty, loglik = problem.solve_clustered(standard_error)
        fit = OrdinalFit(model, uncertainty, estimands)
        names = model.slopes.names or list(fit)
        fit.notes += without_se(names, np.array([fit[name].df for name in names], float), clustered=True)
    else:
        theta, loglik, root = problem.solve()
        fit = OrdinalFit(model, DeltaMethod(theta, root, None), estimands)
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


class Problem:
    """The model on standardised columns. With a ``basis``, b is confined to its span."""

    def __init__(self, model: Model, basis: Floats | None = None, whiten: bool = True) -> None:
        self.model, self.basis, self.shape = model, basis, model.shape.copy()
        w, x, s = model.parts(model.columns)
        spanned = (x if basis is None else x @ basis).T
        if whiten and len(spanned) > 1:
            mixing = whitening(spanned - spanned.mean(axis=1, keepdims=True)).T
            self.basis = mixing if basis is None else basis @ mixing
        x = x if self.basis is None else x @ self.basis
        self.shape[LOCATION], self.columns = x.shape[1], np.hstack([w, x, s])
        self.people = max(1.0, model.weight.sum() / _MOST_WEIGHT)  # in a unit of weight
        self.weight, shares = model.weight / self.people, model.weight / model.weight.sum()
        self.centre = shares @ self.columns
        self.centre[0] = self.centre[w.shape[1] + x.shape[1] :] = 0.0  # s = 0 is where σ = 1
        self.columns -= self.centre
        self.sd = np.sqrt(np.einsum("i,ij,ij->j", shares, self.columns, self.columns))
        self.columns /= self.sd
        cuts = np.zeros((self.shape[THRESHOLDS], w.shape[1]))
        cuts[:, 0] = model.observed_thresholds()
        self.start = np.concatenate([cuts.ravel(), np.zeros(x.shape[1] + s.shape[1])])

    def in_own_units(self, thetas: Floats) -> Floats:
        """A linear map of each row."""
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

    def solve_clustered(self, standard_error: str) -> tuple[Clustered, float]:
        """θ with its cluster sandwich, and the log-likelihood."""
        theta, loglik, information, scores = self._maximum()
        design, residuals = working_rows(self.shape, self.columns, self.model.category, self.weight, theta)
        gram = design @ design.T
        working_inverse = np.asarray(np.linalg.inv(gram), float)
        sandwich = ClusterSandwich(design, working_inverse, None, np.tile(self.model.cluster, 2))
        if standard_error == "hc0":
            spread, df = covariance(working_inverse @ scores.T, np.arange(len(scores))), len(scores) - 1.0
        else:
            spread, df = sandwich.covariance(np.eye(len(theta)), residuals, residuals), None
        # θ moves by inverse·gram times the working coefficients. That is the identity unless there are scale terms.
        mapped = self.in_own_units(np.vstack([theta, gram @ np.linalg.inv(information)]))
        return Clustered(mapped[0], mapped[1:], df, sandwich, _root(spread)), loglik * self.people

    def _maximum(self) -> tuple[Floats, float, Floats, Floats]:
        """With many rows, starting from the fit to a sample of them saves half the passes over all."""
        rows, step, starts = (self.columns, self.model.category, self.weight), len(self.weight) // _SAMPLE, [self.start]
        if step >= 5:
            (columns, category, weight), rough = (
                (np.ascontiguousarray(part[::step]) for part in rows),
                self.start.copy(),
            )
            if not math.isnan(maximum(self.shape, columns, category, weight, self.model.cluster[:0], rough)[0]):
                starts.insert(0, rough)
        for theta in map(np.copy, starts):
            loglik, information, scores = maximum(self.shape, *rows, self.model.cluster, theta)
            if not math.isnan(loglik):
                return theta, loglik, information, scores
        raise self._failure(theta)

    def _failure(self, theta: Floats) -> FitError:
        """Names what was on its way to infinity."""
        model = self.model
        for name, column in zip(model.specific, model.columns.T[1:], strict=False):
            for value in np.unique(column) if len(np.unique(column)) == 2 else ():
                for empty in set(range(len(model.categories))) - set(model.category[column == value]):
                    return FitError(
                        f"category {model.categories[empty]} is empty where '{name}' is {value:g}, "
                        "so the category-specific curves cross or have no finite estimate"
                    )
        names = [*["the thresholds", *model.specific] * model.shape[THRESHOLDS], *model.location]
        names += [f"log_scale[{name}]" for name in model.scale]
        spreads = model.columns.std(axis=0)
        spreads = np.append(
            np.tile(spreads[: 1 + len(model.specific)], model.shape[THRESHOLDS]), spreads[1 + len(model.specific) :]
        )
        sizes = np.abs(self.in_own_units(np.nan_to_num(theta)[None])[0]) * spreads
        for name, column in zip(model.scale, model.parts(model.columns)[2].T, strict=True):
            if not column.min() <= 0 <= column.max():
                return NotConverged(f"the scale is 1 where '{name}' is 0, far from the data; write center({name})")
        return NotConverged(
            f"'{names[sizes.argmax()]}' has no finite estimate: the predictors separate the categories of "
            f"'{model.outcome}'" + ", or the category-specific curves cross" * bool(model.specific)
        )


def _root(spread: Floats) -> Floats:
    """A matrix R whose R'R is this covariance."""
    sizes, axes = np.linalg.eigh(spread)
    return np.asarray((axes * np.sqrt(np.maximum(sizes, 0))).T)


def _monotonic_basis(model: Model) -> tuple[Floats, bool]:
    """The directions in which b can move at the constrained maximum, and whether any step is 0 there.

    Each sign of the monotonic coefficients has a maximum of its own, so each is searched.
    """
    from scipy.optimize import minimize

    slopes, problem = model.slopes, Problem(model, whiten=False)
    monotonic = np.unique(slopes.source[slopes.share >= 0])
    if len(monotonic) > _MOST_MONOTONIC:
        raise InputError(
            f"Maximum likelihood takes {_MOST_MONOTONIC} monotonic coefficients; use cumulative_link_bayes."
        )
    cuts, q, p, _, _ = model.shape
    sd, size = problem.sd[q : q + p], len(problem.start) - p
    units = np.bincount(slopes.source, sd) / np.bincount(slopes.source)

    def split(point: Floats) -> tuple[Floats, Floats]:
        return point[size : size + len(units)] / units, point[size + len(units) :]

    def loss(point: Floats) -> tuple[float, Floats]:
        coefficients, shares = split(point)
        by_coefficient, by_share = slopes.tangent(coefficients, shares)
        theta = np.concatenate([point[: cuts * q], by_coefficient @ coefficients * sd, point[cuts * q : size]])
        loglik, slope = log_likelihood(problem.shape, problem.columns, model.category, problem.weight, theta)
        by_b = slope[cuts * q : cuts * q + p] * sd
        gradient = [slope[: cuts * q], slope[cuts * q + p :], by_b @ by_coefficient / units, by_b @ by_share]
        return -max(loglik, -1e3 * total) / total, -np.concatenate(gradient) / total

    total, found = problem.weight.sum(), []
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
    by_coefficient, by_share = slopes.tangent(coefficients, shares * active)
    # Scaling all of a predictor's shares is what its coefficients do already, so its largest share is held.
    free = active.copy()
    free[[np.where(slopes.simplex == number, shares, -1).argmax() for number in set(slopes.simplex)]] = False
    basis = np.hstack([by_coefficient, by_share[:, free]])
    return basis[:, basis.any(axis=0)], not active.all()
