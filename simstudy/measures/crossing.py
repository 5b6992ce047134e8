"""Where a curve that is seen with Monte Carlo error crosses a target."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
from scipy import optimize, special

from simstudy.measures.statistic import Floats, Integers

CLEAR = 4.0  # SEs between a point and the target, for it to be surely on one side: wrong 3 times in 100,000
_MISFIT = 1e-4  # the p-value below which a polynomial does not describe the points
_SHARP = 8.0  # SEs in a slope whose own error hardly matters


@dataclass(frozen=True)
class Curve:
    """The points measured so far, in order of x."""

    x: Floats
    gap: Floats  # the measure less the target
    se: Floats
    count: Floats  # of replications

    def __getitem__(self, which: slice | Integers) -> "Curve":
        return Curve(self.x[which], self.gap[which], self.se[which], self.count[which])

    @cached_property
    def sd(self) -> Floats:
        """The noise in one replication."""
        return self.se * np.sqrt(self.count)

    @cached_property
    def side(self) -> Floats:
        """−1 or 1 for a point that is surely below or above the target, and otherwise 0.

        A point that has seen few events understates its noise. So it takes that of a neighbour nearer the target.
        """
        sign = np.sign(self.gap)
        sd = self.sd
        for step in (-1, 1):
            neighbour = np.clip(np.arange(len(sd)) + step, 0, len(sd) - 1)
            is_nearer = sign * self.gap[neighbour] < sign * self.gap
            sd = np.where(is_nearer, np.maximum(sd, self.sd[neighbour]), sd)
        return np.where(np.abs(self.gap) > CLEAR * sd / np.sqrt(self.count), sign, 0.0)

    @cached_property
    def crossings(self) -> list[tuple[int, int]]:
        """Each pair of successive points that are surely on opposite sides."""
        clear = np.flatnonzero(self.side).tolist()
        return [(a, b) for a, b in itertools.pairwise(clear) if self.side[a] != self.side[b]]


@dataclass(frozen=True)
class Stretch:
    """The part of a curve that rises or falls through its first crossing, or may do so."""

    curve: Curve
    direction: float  # 1 if it rises
    turns_back: bool = False  # before any point is surely past the target

    def at(self, gap: float) -> float:
        """The x at which a monotone fit has risen to this gap. It is infinite if the fit never does."""
        x, fitted = self._monotone
        return float(np.interp(gap, fitted, x, left=-np.inf, right=np.inf))

    def surely_between(self) -> tuple[float, float]:
        """Limits that assume nothing of the curve's shape."""
        side = self.direction * self.curve.side
        upper = self.curve.x[side > 0].min(initial=np.inf)
        return self.curve.x[(side < 0) & (self.curve.x < upper)].max(initial=-np.inf), upper

    @cached_property
    def _monotone(self) -> tuple[Floats, Floats]:
        """Centred isotonic regression (Oron & Flournoy 2017): each flat piece becomes one point at its centre."""
        curve = self.curve
        fit = optimize.isotonic_regression(self.direction * curve.gap, weights=curve.count)
        starts = fit.blocks[:-1]
        return np.add.reduceat(curve.count * curve.x, starts) / fit.weights, fit.x[starts]


def first_stretch(curve: Curve) -> Stretch | None:
    """None if even the nearest point surely falls short of the target."""
    side = curve.side
    end = len(side)
    if not side.any():
        slope = _coefficient_weights(curve, curve.x.mean(), 1)[1] @ curve.gap
        return Stretch(curve, 1.0 if slope >= 0 else -1.0)
    turns_back = False
    if curve.crossings:
        before, after = curve.crossings[0]
        direction = side[after]
        end = curve.crossings[1][1] if len(curve.crossings) > 1 else end
    else:
        short = np.sign(side.sum())
        before = after = int(np.argmin(short * curve.gap))
        if side[before]:
            return None
        direction = -short if side[:before].any() else short
        turns_back = bool(side[:before].any() and side[after:].any())
    height = direction * curve.gap
    first = before - int(np.argmin(height[before::-1])) if side[: before + 1].any() else 0
    last = after + int(np.argmax(height[after:end])) if side[after:].any() else end - 1
    return Stretch(curve[first : last + 1], direction, turns_back)


class Tangent:
    """The line that touches the curve at ``anchor``, from the points around it.

    Its height is a cubic's, so that the curve's bend does not bias it. The slope matters far less while the anchor is
    near the root, and is a straight line's unless the cubic's is sharp. The fits are weighted by replications and not
    by SEs, which depend on the points' own noise.

    Parameters
    ----------
    shared
        Whether the points were measured on the same data sets, as far as each goes.
    """

    def __init__(self, points: Curve, anchor: float, shared: bool) -> None:
        self.points, self.anchor = points, anchor
        size = len(points.x)
        degree = 3 if size > 4 else min(2, size - 1)
        polynomial = _coefficient_weights(points, anchor, degree)
        self._line = _coefficient_weights(points, anchor, 1)[1]
        self._local = _coefficient_weights(points, anchor, min(2, degree))[1]
        is_sharp = abs(self._line @ points.gap) > _SHARP * np.linalg.norm(polynomial[1] * points.se)
        slope = polynomial[1] if is_sharp else self._line
        weights = np.array([polynomial[0], slope])
        self.height, self.slope = weights @ points.gap
        self.covariance = (weights * points.se**2) @ weights.T
        if shared:
            # At worst, means of the first m and n of the same data sets have the covariance sd·sd'/max(m, n).
            common = np.outer(points.sd, points.sd) / np.maximum.outer(points.count, points.count)
            self.covariance[0, 0] = max(self.covariance[0, 0], weights[0] @ common @ weights[0])
        residuals = points.gap - np.vander(points.x - anchor, degree + 1, increasing=True) @ polynomial @ points.gap
        chi_squared = np.sum(residuals**2 * points.count) / np.max(points.sd) ** 2
        self.fits = size == degree + 1 or special.chdtrc(size - degree - 1, chi_squared) > _MISFIT

    @property
    def root(self) -> float:
        return float(self.anchor - self.height / self.slope)

    @property
    def miss(self) -> float:
        """SEs between the target and the curve at the anchor."""
        return float(abs(self.height) / np.sqrt(self.covariance[0, 0]))

    @property
    def steepness(self) -> float:
        """The slope, in its own SEs."""
        return float(abs(self.slope) / np.sqrt(self.covariance[1, 1]))

    def keeps(self, share: float) -> float:
        """By how many SEs a quadratic's slope at the anchor exceeds this share of the mean slope."""
        return float(np.sign(self.slope) * self._t(self._local - share * self._line))

    def limits(self, level: float) -> tuple[float, float]:
        """Every anchor + d with (height + slope·d)² ≤ z²·Var(height + slope·d), after Fieller (1954)."""
        line = np.array([self.height, self.slope])
        (c, b), (_, a) = np.outer(line, line) - NormalDist().inv_cdf((1 + level) / 2) ** 2 * self.covariance
        if a <= 0:
            return -np.inf, np.inf
        half = np.sqrt(max(b**2 - a * c, 0.0))
        return self.anchor - (b + half) / a, self.anchor - (b - half) / a

    def _t(self, weights: Floats) -> float:
        return float(weights @ self.points.gap / np.linalg.norm(weights * self.points.se))


def _coefficient_weights(points: Curve, centre: float, degree: int) -> Floats:
    """The matrix that turns the gaps into the least-squares coefficients of 1, x − centre, (x − centre)², ..."""
    width = np.ptp(points.x)
    root_weight = np.sqrt(points.count)
    design = np.vander((points.x - centre) / width, degree + 1, increasing=True)
    return np.asarray(np.linalg.pinv(design * root_weight[:, None]) * root_weight / width ** np.c_[: degree + 1])
