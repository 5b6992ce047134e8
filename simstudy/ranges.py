"""The range of a parameter, and points that fill several ranges evenly."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
_DIGITS = 6  # of a range's width, so that a point can be typed, and is the same on every processor


@dataclass(frozen=True)
class Range:
    """A value's position runs from 0 to 1, evenly on the range's scale."""

    low: float
    high: float
    log: bool = False
    whole: bool = False

    def values(self, positions: ArrayLike) -> Floats:
        start, stop = self._ends()
        scaled = start + np.asarray(positions, float) * (stop - start)
        values = np.exp(scaled) if self.log else scaled
        step = min(self.high - self.low, self.low if self.log else math.inf)
        decimals = 0 if self.whole else _DIGITS - math.floor(math.log10(step))
        return np.asarray(np.clip(np.round(values, decimals), self.low, self.high) + 0.0)

    def positions(self, values: ArrayLike) -> Floats:
        start, stop = self._ends()
        values = np.asarray(values, float)
        return np.asarray(((np.log(values) if self.log else values) - start) / (stop - start))

    def rounded(self, value: float) -> float:
        """To about a hundredth of the range, for a label."""
        decimals = 1 - math.floor(math.log10(value if self.log else (self.high - self.low) / 2))
        return round(float(value), min(decimals, 0) if self.whole else decimals) + 0.0

    def __str__(self) -> str:
        kind = ", whole numbers" * self.whole + ", on a log scale" * self.log
        return f"{self.low:g} to {self.high:g}{kind}"

    def _ends(self) -> tuple[float, float]:
        """Each whole number has the stretch that rounds to it, so the ends get as many points as their neighbours."""
        low, high = self.low - self.whole / 2, self.high + self.whole / 2
        return (math.log(low), math.log(high)) if self.log else (low, high)


def even_positions(count: int, shifts: ArrayLike) -> Floats:
    """The first points of Sobol's sequence, with a column for each of ``shifts``, which lie between 0 and 1.

    A digital shift keeps the sequence's balance (L'Ecuyer & Lemieux 2002), and rests on no library's random numbers.
    """
    from scipy.stats import qmc

    size = 2**30
    digits = (np.asarray(shifts) * size).astype(np.int64)
    with warnings.catch_warnings(action="ignore"):  # It prefers a power of 2.
        plain = qmc.Sobol(len(digits), scramble=False, bits=30).random(count)
    return np.asarray((((plain * size).astype(np.int64) ^ digits) + 0.5) / size)
