"""Poisson log-linear models of a table's counts."""

import math
from collections.abc import Callable

import numpy as np

from simstudy.contract import NotConverged
from simstudy.methods.numerics.compiled import Floats, entry, kernel
from simstudy.methods.numerics.linear import add_gram, dot, fill
from simstudy.methods.numerics.newton import Derivatives, maximiser, new_derivatives


@kernel
def _evaluate(model: tuple[Floats, Floats, Floats, Floats], theta: Floats, at: Derivatives) -> float:
    """Σ n·log(μ/n) − (μ − n), which is −G²/2 and so stays small."""
    design, offset, counts, fitted = model
    loglik = 0.0
    for i in range(len(counts)):
        log_mean = offset[i]
        for j in range(len(theta)):
            log_mean += theta[j] * design[j, i]
        fitted[i] = math.exp(log_mean)
        loglik += counts[i] - fitted[i] + (counts[i] * (log_mean - math.log(counts[i])) if counts[i] else 0.0)
    for j in range(len(theta)):
        at.gradient[j] = dot(design[j], counts, len(counts)) - dot(design[j], fitted, len(counts))
    fill(at.complete, 0.0)
    add_gram(design, fitted, len(counts), at.complete)
    return loglik


# Toward an infinite estimate each step takes 1 from a log count, and rounding would hide that past 36.
_maximise = maximiser(_evaluate, max_steps=30)


@entry
def _deviance(design: Floats, offset: Floats, counts: Floats, theta: Floats) -> float:
    return -2.0 * _maximise((design, offset, counts, np.zeros(len(counts))), theta, new_derivatives(len(theta)), False)


class LogLinear:
    """log μ = θ'design, where the design has a cell in each column and includes a constant.

    It is fitted on an orthogonal basis, to the counts over their mean, so no units matter.
    """

    def __init__(self, design: Floats, counts: Floats) -> None:
        self.design, self.counts = design, counts
        self.deviance, log_fitted = self._fitter(design)(0 * counts)
        if math.isnan(self.deviance):
            raise NotConverged("the table's empty cells make the association infinite")
        self.fitted = np.exp(log_fitted)
        basis, triangle = np.linalg.qr((design * np.sqrt(self.fitted)).T)
        self.root = np.linalg.inv(triangle)  # the covariance is root·root'
        self.theta = self.root @ (basis.T @ (log_fitted * np.sqrt(self.fitted)))
        self.se = np.sqrt((self.root**2).sum(axis=1))

    def profile_limits(self, j: int, level: float) -> tuple[float, float]:
        """Where holding θ_j raises the deviance by the chi-square quantile."""
        from scipy import optimize, special

        fit, z = self._fitter(np.delete(self.design, j, axis=0)), special.ndtri((1 + level) / 2)
        log_fitted = np.log(self.fitted)
        drift = (self.root @ self.root[j]) @ self.design / self.se[j]  # of log μ along the profile, for one SE

        def excess(distance: float) -> float:
            deviance = fit(log_fitted + distance * drift)[0]
            return math.sqrt(max(deviance - self.deviance, 0)) - z if not math.isnan(deviance) else z

        def limit(reach: float) -> float:
            while excess(reach) < 0:
                reach *= 2
            return float(self.theta[j] + self.se[j] * optimize.brentq(excess, 0, reach, xtol=1e-7))

        return limit(-1.2 * z), limit(1.2 * z)

    def _fitter(self, design: Floats) -> Callable[[Floats], tuple[float, Floats]]:
        """A function of an offset, which gives the deviance and log μ."""
        cells, unit = len(self.counts), self.counts.mean()
        basis = np.ascontiguousarray(np.linalg.qr(design.T)[0].T) * math.sqrt(cells)
        counts, rough = self.counts / unit, np.log((self.counts + 0.5) / unit)
        projector = np.linalg.solve((basis * (counts + 0.5 / unit)) @ basis.T, basis * (counts + 0.5 / unit))

        def fit(offset: Floats) -> tuple[float, Floats]:
            offset = offset - math.log(unit)
            theta = projector @ (rough - offset)
            deviance = _deviance(basis, offset, counts, theta) * unit
            return deviance if not deviance < 0 else 0.0, offset + theta @ basis + math.log(unit)

        return fit
