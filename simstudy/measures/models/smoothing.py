"""The smooth mean of one quantity over the ranges, checked against the points that it did not see."""

import zlib
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Protocol

import numpy as np

from simstudy.measures.models.misfit import Misfit, find_misfit
from simstudy.measures.models.regression import DRAWS, IDENTITY, LOG, LOGIT, Link, Problem, Regression, regress
from simstudy.measures.statistic import Floats

TERMS = (60, 160, 320)
FEW_TERMS, _MORE_TERMS = (40, 100), (100, 200, 400, 640)
_FEWEST_FOR_OWN_VARIANCE = 5
# Laplace's approximation takes the hyperparameters as known, and leaves out the smallest terms. In simulations
# of the hardest smooth surfaces, errors this many times as large let 9 intervals in 10 hold.
_ALLOWANCE = 1.35
_CLEAR_EVIDENCE, _STEEP_EVIDENCE = 10.0, 200.0


class Declined(Exception):
    """Its argument says why no model can be trusted."""


@dataclass(frozen=True)
class Points:
    """Each point's mean of ``counts`` replications, and the variance of one of them, which is NaN if unknown."""

    positions: Floats
    values: Floats
    counts: Floats
    variances: Floats


@dataclass(frozen=True)
class Spread:
    """A model of the variance of one replication."""

    regression: Regression | None  # None where there is none
    scale: float

    def at(self, positions: Floats, columns: int = 1 + DRAWS) -> Floats:
        if self.regression is None:
            return np.zeros((len(positions), columns))
        return self.scale * LOG.mean(self.regression.at(positions, columns=columns))

    def held_out(self) -> Floats | float:
        """At each point that it was fitted to, from the others."""
        return 0.0 if self.regression is None else self.scale * LOG.mean(self.regression.held_out)


class Guess(Protocol):
    """A covariate that is itself modelled."""

    def at(self, positions: Floats) -> Floats: ...

    def held_out(self) -> Floats: ...


class Smooth:
    """Shares go through the logit, positive quantities through the logarithm, and others through the identity."""

    def __init__(self, points: Points, link: Link, score: Guess | None = None, is_bounded: bool = False) -> None:
        self.link = link if link is not LOG or points.values.any() else IDENTITY
        self.score = score
        self.centre, self.scale = _location_and_scale(points.values, self.link)
        points = replace(
            points, values=(points.values - self.centre) / self.scale, variances=points.variances / self.scale**2
        )
        problem = Problem(points.positions, points.values, points.counts, self.link)
        if link is LOGIT:
            problem = replace(problem, covariate=score.held_out() if score else None)
        else:
            problem, _, tail_index = with_dispersion(problem, points)
            if tail_index < 2 and not is_bounded:
                raise Declined(f"its tails are too heavy for a mean (their index is {tail_index:.1f}, and below 2)")
        self.regression = regress(problem, TERMS)
        if score:  # A guess that is mostly noise would only add its wiggles.
            unaided = regress(replace(problem, covariate=None), TERMS)
            if _log_score(unaided, points) > _log_score(self.regression, points):
                self.regression, self.score, problem = unaided, None, replace(problem, covariate=None)
        if self.is_rough:
            self.regression = regress(problem, _MORE_TERMS)
        # No number of fits tells a share of 0 from one that is rarer than they could show.
        self._resolution = 1.5 / points.counts.sum() if link is LOGIT else 0.0
        self.is_constant = not np.ptp(points.values)
        self._extent = np.quantile(self.regression.held_out, [0.001, 0.999]) + np.array([0, 1e-9])
        self.misfit = self._check(points)
        normal = [NormalDist().inv_cdf((k + 0.5) / DRAWS) for k in range(DRAWS)]
        self._shifts = np.array([0.0, *np.random.default_rng(zlib.crc32(points.values.tobytes())).permutation(normal)])

    @property
    def varies(self) -> bool:
        return not self.is_constant and self.regression.evidence > _CLEAR_EVIDENCE

    @property
    def is_rough(self) -> bool:
        """Whether the points scatter about the model by more than Monte Carlo error, and by enough to matter."""
        return self.regression.roughness > 1e-4

    def at(self, positions: Floats) -> tuple[Floats, Floats]:
        """A column for the estimate and one for each draw; and how far the model misses near each point."""
        predictor = self.regression.at(positions, self.score.at(positions) if self.score else None)
        estimate = predictor[:, :1].copy()
        predictor += (_ALLOWANCE - 1) * (predictor - estimate) + np.sqrt(self.regression.roughness) * self._shifts
        missed = self.misfit.at(self._with_height(positions, estimate[:, 0]))
        widening = (missed[:, None] + self._resolution) * self._shifts
        return self.centre + self.scale * (self.link.mean(predictor) + widening), missed

    def _check(self, points: Points) -> Misfit:
        means = self.link.mean(self.regression.held_out)
        residuals = points.values - means
        variances = self.regression.held_out_variance * self.link.slope(means) ** 2
        has_own = (points.counts >= _FEWEST_FOR_OWN_VARIANCE) & ~np.isnan(points.variances)
        own = np.where(has_own, points.variances / points.counts, residuals**2)
        return find_misfit(self._with_height(points.positions, self.regression.held_out), residuals, variances, own)

    def _with_height(self, positions: Floats, predictor: Floats) -> Floats:
        """The model's own height is one more axis to scan, on which a slanting step is a narrow band."""
        # A nearly flat model's height is noise, and where a point is left out, the opposite of that point's own.
        height = np.interp(predictor, self._extent, [0, 1 - 1e-9]) * (self.regression.evidence > _STEEP_EVIDENCE)
        return np.column_stack([positions, height])


def _log_score(of_share: Regression, points: Points) -> float:
    """The binomial log-likelihood of each point, predicted from the others."""
    chances = LOGIT.mean(of_share.held_out)
    return float(points.counts @ (points.values * np.log(chances) + (1 - points.values) * np.log1p(-chances)))


def _location_and_scale(values: Floats, link: Link) -> tuple[float, float]:
    if link is IDENTITY:
        return float(values.mean()), float(max(values.std(), 1e-12 * np.abs(values).max(), 1e-150))
    return 0.0, float(np.median(values[values > 0])) if link is LOG else 1.0


def with_dispersion(problem: Problem, points: Points) -> tuple[Problem, Spread, float]:
    """The problem with a smooth variance for one replication; that model; and the index of the tails about it.

    A point with no variance of its own gives its squared residual.
    """
    unknown = np.isnan(points.variances)
    squares = points.variances
    if problem.link is LOG or unknown.any():
        means = problem.link.mean(regress(problem, TERMS if unknown.any() else FEW_TERMS).held_out)
        squares = np.where(unknown, points.counts * (points.values - means) ** 2, squares)
        squares = squares / problem.link.slope(means) ** 2
    if not (positive := squares > 1e-18).any():
        return replace(problem, dispersion=np.zeros(len(squares))), Spread(None, 0.0), np.inf
    scale = float(np.median(squares[positive]))
    freedom = np.where(unknown, 1.0, points.counts - 1)
    spread = Spread(regress(Problem(points.positions, squares / scale, freedom, LOG), FEW_TERMS), scale)
    # A point's own variance must not set its weight, since in skewed data that would favour the low means.
    dispersion = np.asarray(spread.held_out())
    return replace(problem, dispersion=dispersion), spread, _tail_index(np.sqrt(squares / dispersion)[positive])


def _tail_index(sizes: Floats) -> float:
    """Hill's (1975) estimate, from the largest 2%. Below 2, there is no finite variance."""
    count = max(12, len(sizes) // 50)
    if len(sizes) < 2 * count:
        return np.inf
    largest = np.log(np.sort(sizes)[-count - 1 :])
    return float(1 / max((largest[1:] - largest[0]).mean(), 1e-9))
