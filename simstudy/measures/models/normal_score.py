"""A guess at coverage or power from the mean and SD of a score such as error/SE, as if that were normal.

It uses much more of each fit than a hit or a miss does. It is only a covariate of the share's own model, so where the
score is not normal the hits and misses correct it.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logit, ndtr

from simstudy.measures.models.regression import DRAWS, IDENTITY, LOG, LOGIT, Problem, regress
from simstudy.measures.models.smoothing import FEW_TERMS, TERMS, Points, with_dispersion
from simstudy.measures.statistic import Floats

_SMALLEST_CHANCE = 1e-5
_POINTS_FOR_THE_LEVEL = 1000


class NormalScore:
    """``widths`` are each point's mean logarithm of its intervals' widths. The share is within ±critical, or outside.

    The mean score is modelled as it is, and also times the width, where like a bias it changes little with the sample
    size. Which is smoother is not known beforehand, so the two are averaged.
    """

    def __init__(self, points: Points, widths: Floats, critical: float, is_within: bool) -> None:
        self._critical, self._sign, self._positions = critical, 1 if is_within else -1, points.positions
        plain = Problem(points.positions, points.values, points.counts, IDENTITY)
        self._width = regress(replace(plain, values=widths - widths.mean()), FEW_TERMS)
        plain, self._spread, _ = with_dispersion(plain, points)
        assert plain.dispersion is not None
        factors = self._factors(points.positions)[:, 0]
        scaled = replace(plain, values=plain.values * factors, dispersion=plain.dispersion * factors**2)
        self._plain, self._scaled = regress(plain, TERMS), regress(scaled, TERMS)
        # The share's own model finds its level, so an error in that is none here. The weights are that model's.
        log_odds = self._uncentred(points.positions[:: len(factors) // _POINTS_FOR_THE_LEVEL + 1])
        self._level = np.average(log_odds, axis=0, weights=LOGIT.slope(LOGIT.mean(log_odds[:, 0])))

    def at(self, positions: Floats) -> Floats:
        """The log odds less their mean: a column for the estimate, and one for each draw."""
        return np.asarray(self._uncentred(positions) - self._level)

    def held_out(self) -> Floats:
        """The same at each point that it was fitted to, from the others."""
        means = (self._plain.held_out[:, None] + self._scaled.held_out[:, None] / self._factors(self._positions)) / 2
        return np.asarray(self._log_odds(means, np.reshape(self._spread.held_out(), (-1, 1)))[:, 0] - self._level[0])

    def _uncentred(self, positions: Floats) -> Floats:
        # The two models err together, so the draws are those of one.
        plain, scaled = self._plain.at(positions, columns=1), self._scaled.at(positions) / self._factors(positions)
        return self._log_odds(scaled + (plain - scaled[:, :1]) / 2, self._spread.at(positions, 1 + DRAWS))

    def _factors(self, positions: Floats) -> Floats:
        return LOG.mean(self._width.at(positions, columns=1))

    def _log_odds(self, means: Floats, variances: Floats) -> Floats:
        sds = np.sqrt(variances + 1e-6)
        within = ndtr((self._critical - means) / sds) - ndtr((-self._critical - means) / sds)
        return np.asarray(self._sign * logit(np.clip(within, _SMALLEST_CHANCE, 1 - _SMALLEST_CHANCE)))
