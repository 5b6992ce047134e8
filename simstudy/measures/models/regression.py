"""A Bayesian regression on the polynomials of basis.py, with a link function.

Iteratively reweighted least squares gives Laplace's approximation to the posterior. Each round sets the prior's
hyperparameters by the marginal likelihood, and chooses the terms again. Each point is also predicted from the others
alone, in closed form (Rasmussen & Williams 2006, section 5.4.2).
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit

from simstudy.measures.models.basis import Hyperprior, features, largest_terms, log_variance_terms
from simstudy.measures.statistic import Floats, Integers

DRAWS = 200
_CHUNK = 4096
_TUNING_POINTS = 8192  # The hyperparameters need no more.
_FLAT = 100.0  # the prior variance of the constant
_SLOPE_VARIANCE = 0.25  # of a covariate's slope, about 1
_LEAST_NOISE = 1e-7  # of the working response, which keeps an exact measure's equations regular
_LARGEST_STEP = 30.0
_HIGHEST_DEGREE = 40


@dataclass(frozen=True)
class Link:
    apply: Callable[[Floats], Floats]
    mean: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]  # of the mean by the predictor, given the mean


IDENTITY = Link(lambda mean: mean, lambda predictor: predictor, np.ones_like)
LOG = Link(np.log, lambda predictor: np.exp(np.clip(predictor, -60, 60)), lambda mean: mean)
LOGIT = Link(logit, lambda predictor: expit(np.clip(predictor, -20, 20)), lambda mean: mean * (1 - mean))


@dataclass(frozen=True)
class Problem:
    """Means of ``counts`` replications, of a size near 1.

    On the link's scale one replication has the variance ``dispersion``. If that is None it is binomial under the logit,
    and otherwise a constant that is estimated. A ``covariate`` is a guess at the predictor, up to a constant.
    """

    positions: Floats
    values: Floats
    counts: Floats
    link: Link
    dispersion: Floats | None = None
    covariate: Floats | None = None

    def take(self, rows: slice | Integers) -> "Problem":
        arrays = {name: part[rows] for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Regression:
    degrees: Integers
    coefficients: Floats  # a column for the posterior mean, and one for each draw. A covariate's slope less 1 is last.
    held_out: Floats  # each point's predictor, from the other points
    held_out_variance: Floats  # of a point's working response about that
    roughness: float  # the variance between points that neither the model nor Monte Carlo error explains
    evidence: float  # twice the log Bayes factor against a constant

    def at(self, positions: Floats, covariate: Floats | None = None, columns: int = 1 + DRAWS) -> Floats:
        """The predictor: a column for the estimate, and one for each draw. ``covariate`` has those columns too."""
        coefficients = self.coefficients[:, :columns]
        parts = (features(self.degrees, positions[rows]).T for rows in _chunks(len(positions)))
        smooth = np.concatenate([part @ coefficients[: len(self.degrees)] for part in parts])
        return smooth if covariate is None else smooth + covariate * (1 + coefficients[-1])


def regress(problem: Problem, sizes: Sequence[int]) -> Regression:
    """``sizes`` gives the number of terms in each round."""
    count, ranges = problem.positions.shape
    rng = np.random.default_rng(zlib.crc32(problem.values.tobytes()))  # Each model gets draws of its own.
    highest = [min(len(np.unique(column)) - 1, _HIGHEST_DEGREE) for column in problem.positions.T]
    hyperprior = Hyperprior.for_ranges(ranges)
    hyperparameters = hyperprior.centre
    fit = _Fit(problem.take(rng.permutation(count)[:_TUNING_POINTS]))
    for size in sizes:
        fit.degrees = largest_terms(hyperparameters, size, highest)
        for _ in range(2):
            fit.weigh()
            hyperparameters = fit.tune(hyperparameters, hyperprior)
            fit.solve(hyperparameters)
    tuned, fit = fit, fit.continued_on(problem)
    for _ in range(2):
        fit.weigh()
        fit.solve(hyperparameters)
    noise = rng.standard_normal((len(fit.mean), DRAWS // 2))
    draws = fit.root @ np.hstack([np.zeros((len(noise), 1)), noise, -noise])
    evidence = tuned.evidence(hyperparameters)
    return Regression(fit.degrees, fit.mean[:, None] + draws, fit.held_out, fit.variance, fit.roughness, evidence)


class _Fit:
    """The state of the iterations."""

    degrees: Integers
    mean: Floats
    root: Floats  # of the posterior covariance

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        values, counts = problem.values, problem.counts
        if problem.link is LOGIT:
            values = (values * counts + 2 * (values.mean() * 0.998 + 0.001)) / (counts + 2)
        elif problem.link is LOG:
            values = np.maximum(values, np.quantile(values[values > 0], 0.02) if values.min() > 0 else 0.3)
        self.predictor = problem.link.apply(values)
        self.offset = np.zeros(len(values)) if problem.covariate is None else problem.covariate
        self.constant_dispersion = float(np.var(self.predictor) * counts.mean() / 4)
        self.roughness = 0.0

    def continued_on(self, problem: Problem) -> "_Fit":
        fit = _Fit(problem)
        fit.degrees, fit.roughness, fit.constant_dispersion = self.degrees, self.roughness, self.constant_dispersion
        fit.predictor = fit.offset + np.concatenate([self.mean @ table for _, table in fit._tables()])
        return fit

    def weigh(self) -> None:
        """The normal equations of the working response."""
        problem, link = self.problem, self.problem.link
        means = link.mean(self.predictor)
        steps = (problem.values - means) / link.slope(means)
        self.working = self.predictor + (np.minimum(steps, _LARGEST_STEP) if link is LOG else steps)
        dispersion = problem.dispersion
        if dispersion is None:
            dispersion = 1 / link.slope(means) if link is LOGIT else np.full(len(means), self.constant_dispersion)
        self.noise = dispersion / problem.counts + _LEAST_NOISE
        self.weights = 1 / (self.noise + self.roughness)
        size = len(self.degrees) + (problem.covariate is not None)
        self.gram, self.moments = np.zeros((size, size)), np.zeros(size)
        for rows, table in self._tables():
            self.moments += table @ (self.weights[rows] * (self.working[rows] - self.offset[rows]))
            table *= np.sqrt(self.weights[rows])
            self.gram += table @ table.T

    def tune(self, start: Floats, hyperprior: Hyperprior) -> Floats:
        terms = log_variance_terms(self.degrees)[1:]

        def loss(hyperparameters: Floats) -> tuple[float, Floats]:
            deviance, scaled_mean, inverse_root = self._marginal(self._prior_sds(hyperparameters))
            slopes = 1 - (inverse_root**2).sum(axis=0) - scaled_mean**2
            distance = (hyperparameters - hyperprior.centre) / hyperprior.sd
            gradient = slopes[1 : len(self.degrees)] @ terms + 2 * distance / hyperprior.sd
            return deviance + float(distance @ distance), gradient

        at_start = loss(start)[0]  # The tolerance is relative, and a precise measure has a huge deviance.

        def change(hyperparameters: Floats) -> tuple[float, Floats]:
            value, gradient = loss(hyperparameters)
            return value - at_start, gradient

        options = {"maxfun": 15, "ftol": 0.02, "gtol": 0.3}
        return np.asarray(minimize(change, start, jac=True, bounds=hyperprior.bounds, options=options).x)

    def solve(self, hyperparameters: Floats) -> None:
        sds = self._prior_sds(hyperparameters)
        _, scaled_mean, inverse_root = self._marginal(sds)
        self.mean, self.root = sds * scaled_mean, sds[:, None] * inverse_root.T
        leverage = np.empty(len(self.predictor))
        for rows, table in self._tables():
            self.predictor[rows] = self.offset[rows] + self.mean @ table
            leverage[rows] = self.weights[rows] * ((self.root.T @ table) ** 2).sum(axis=0)
        kept = np.maximum(1 - leverage, 1e-6)
        residuals = (self.working - self.predictor) / kept
        self.held_out, self.variance = self.working - residuals, 1 / (self.weights * kept)
        if self.problem.dispersion is None and self.problem.link is not LOGIT:
            self.constant_dispersion = float((self.problem.counts * residuals**2 * kept**2).sum() / kept.sum())
        else:
            self.roughness = _roughness(residuals**2 * kept, self.noise)

    def evidence(self, hyperparameters: Floats) -> float:
        sds = self._prior_sds(hyperparameters)
        mean = np.average(self.working, weights=self.weights)
        of_constant = (self.weights * (self.working - mean) ** 2).sum() + np.log1p(_FLAT * self.weights.sum())
        return float(of_constant - (self.weights * (self.working - self.offset) ** 2).sum() - self._marginal(sds)[0])

    def _marginal(self, sds: Floats) -> tuple[float, Floats, Floats]:
        """Twice minus the log marginal likelihood, the posterior mean in prior SDs, and its inverse Cholesky factor."""
        precision = self.gram * sds * sds[:, None]
        precision[np.diag_indices(len(sds))] = np.diag(precision) * (1 + 1e-13) + 1
        factor = cho_factor(precision, lower=True, check_finite=False)
        scaled_mean = cho_solve(factor, sds * self.moments, check_finite=False)
        deviance = 2 * np.log(np.diag(factor[0])).sum() - scaled_mean @ (sds * self.moments)
        return float(deviance), scaled_mean, np.tril(lapack.dtrtri(factor[0], lower=True)[0])

    def _prior_sds(self, hyperparameters: Floats) -> Floats:
        variances = np.full(len(self.moments), _SLOPE_VARIANCE)
        variances[0] = _FLAT
        variances[1 : len(self.degrees)] = np.exp(log_variance_terms(self.degrees)[1:] @ hyperparameters)
        return np.sqrt(variances)

    def _tables(self) -> Iterator[tuple[slice, Floats]]:
        problem = self.problem
        for rows in _chunks(len(problem.values)):
            table = features(self.degrees, problem.positions[rows])
            yield rows, table if problem.covariate is None else np.vstack([table, problem.covariate[rows]])


def _roughness(squares: Floats, noise: Floats) -> float:
    """Paule & Mandel's (1982) variance between points. It is 0 unless the excess is beyond 3 of its own SEs."""
    ratios = squares / noise
    if ratios.mean() - 1 <= 3 * ratios.std() / np.sqrt(len(ratios)):
        return 0.0
    return float(brentq(lambda extra: (squares / (noise + extra)).mean() - 1, 0, 2 * squares.mean(), rtol=1e-3))


def _chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))
