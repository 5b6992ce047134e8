"""Where a model misses the points that it did not see: a scan of boxes of many sizes (Kulldorff 1997)."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from simstudy.measures.statistic import Floats

_FALSE_ALARMS = 0.01
_BINS = {1: (4, 8, 16, 32, 64, 128, 256), 2: (4, 8, 16, 32)}  # along each axis, by the number of axes
_CENTRES = 30
_NEIGHBOURS = 2 ** np.arange(9)
_MOST_BOXES = 400


class _Boxes(NamedTuple):
    low: Floats
    high: Floats
    totals: Floats  # a row for each box


@dataclass(frozen=True)
class Misfit:
    """Boxes in which the residuals do not average 0, the clearest first."""

    low: Floats
    high: Floats
    sizes: Floats

    def at(self, positions: Floats) -> Floats:
        """The largest miss among the boxes at or beside each point."""
        largest = np.zeros(len(positions))
        for low, high, size in zip(self.low, self.high, self.sizes, strict=True):
            inside = (np.abs(positions - (low + high) / 2) <= high - low).all(axis=1)
            largest[inside] = np.maximum(largest[inside], size)
        return largest


def find_misfit(positions: Floats, residuals: Floats, variances: Floats, own_variances: Floats) -> Misfit:
    """``variances`` are the model's for each residual, and ``own_variances`` are from the point's replications alone.

    A box is judged by the larger of the two, so that one rare event or outlier is no misfit.
    """
    weights = 1 / variances
    parts = np.array([weights * residuals, weights, weights**2 * own_variances, residuals, np.ones(len(weights))])
    scanned = [*_on_grids(positions, parts), *_around_largest(positions, parts)]
    low, high, totals = map(np.concatenate, zip(*scanned, strict=True))
    z = _distances(totals.T)
    threshold = NormalDist().inv_cdf(1 - _FALSE_ALARMS / 2 / (len(z) + len(positions)))
    flagged = np.argsort(-z)[: min(np.count_nonzero(z > threshold), _MOST_BOXES)]
    return Misfit(low[flagged], high[flagged], np.abs(totals[flagged, 3]) / totals[flagged, 4])


def _distances(totals: Floats) -> Floats:
    return np.asarray(np.abs(totals[0]) / np.sqrt(np.maximum(totals[1], totals[2])))


def _on_grids(positions: Floats, parts: Floats) -> Iterator[_Boxes]:
    """Along each axis, and each pair but the last axis's. A second grid is shifted, so that no edge hides a spike."""
    size = positions.shape[1]
    for count, bins_of_each in _BINS.items():
        for bins, shift in itertools.product(bins_of_each, (0.0, 0.5)):
            places = (positions.T * bins + shift).astype(np.intp)
            shape = (bins + 1,) * count
            for axes in map(list, itertools.combinations(range(size - count + 1), count)):
                boxes = np.ravel_multi_index(tuple(places[axes]), shape)
                totals = np.array([np.bincount(boxes, part) for part in parts]).T
                filled = np.flatnonzero(totals[:, -1])
                low, high = np.zeros((len(filled), size)), np.ones((len(filled), size))
                low[:, axes] = (np.transpose(np.unravel_index(filled, shape)) - shift) / bins
                high[:, axes] = low[:, axes] + 1 / bins
                yield _Boxes(low, high, np.asarray(totals[filled], float))


def _around_largest(positions: Floats, parts: Floats) -> Iterator[_Boxes]:
    """Cubes about the points that are missed most. Each reaches as far as the first point that it leaves out."""
    neighbours = _NEIGHBOURS[len(positions) > _NEIGHBOURS]
    for centre in positions[np.argsort(-_distances(parts))[:_CENTRES]]:
        distances = np.abs(positions - centre).max(axis=1)
        nearest = np.argsort(distances)[: neighbours[-1] + 1]
        reach = distances[nearest[neighbours], None]
        totals = np.asarray(np.cumsum(parts.T[nearest], axis=0)[neighbours - 1], float)
        yield _Boxes(centre - reach, centre + reach, totals)
