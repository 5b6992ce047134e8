"""Chooses where to measure a noisy curve, and how often, to find where it crosses a target.

Every choice is made afresh from all the points so far, so no one point can shut the root out.
"""

import enum
import math
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simstudy.measures.crossing import CLEAR, Curve, Stretch, Tangent, first_stretch
from simstudy.measures.statistic import Floats

CANDIDATES = 1025
_SCAN = 9  # points across the whole range
_CLOSER_LOOKS = 7  # halvings that bring two points of the scan together
_FEWEST_REPLICATIONS = 20  # an MCSE from fewer is itself too rough
_FEWEST_EVENTS = 5  # that a proportion at its target should have, for it to be near normal
_WING = 2.0  # SEs of one batch between the target and the points that give the slope
# The batches that each round adds at the root, and at each wing. Those after the planned ones are for hard cases.
_ROUNDS = ((2, 1), (4, 2), (10, 3), (10, 4), (10, 8), (20, 16))
_PLANNED_ROUNDS = 3
_LIKELY = 2.0  # SEs
_ROUNDING = 1e-10  # relative to the measure: an MCSE below this is no noise


class Reading(NamedTuple):
    """The measure at one candidate. It is NaN where the fits give none."""

    value: float
    mcse: float
    used: int


class Verdict(enum.Enum):
    FOUND = enum.auto()
    BRACKETED = enum.auto()  # The limits are the nearest points that are surely on each side, or infinite.
    ONLY_NEAR = enum.auto()
    NOT_REACHED = enum.auto()
    NO_MEASURE = enum.auto()


@dataclass(frozen=True)
class Solution:
    verdict: Verdict
    value: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    again: tuple[float, float] | None = None  # a range that holds the next crossing


Wanted = dict[int, int]  # the replications to have in all, by position among the candidates
Readings = dict[int, Reading]


def lattice(low: float, high: float, whole: bool, size: int = CANDIDATES) -> list[float]:
    """Candidates from ``low`` to ``high``. Half their density is even, and half even in the logarithm."""
    # asinh(x/unit) is a logarithm that passes through 0.
    unit = min(abs(low), abs(high)) if low * high > 0 else max(abs(low), abs(high)) / 1000
    logarithmic = unit * np.sinh(np.linspace(np.arcsinh(low / unit), np.arcsinh(high / unit), 8 * size))
    fine = np.union1d(np.linspace(low, high, 8 * size), logarithmic)
    values = np.quantile(fine, np.linspace(0, 1, size))
    # Short decimals read well in the stored cells, and are the same on any processor.
    decimals = 1 - np.floor(np.log10(np.maximum(np.gradient(values), np.spacing(np.abs(values))))).astype(int)
    ends = (math.ceil(low), math.floor(high)) if whole else (float(low), float(high))
    inner = (
        round(value) if whole else round(value, places) + 0.0
        for value, places in zip(values[1:-1].tolist(), decimals[1:-1].tolist(), strict=True)
    )
    return sorted({*ends, *(value for value in inner if ends[0] < value < ends[1])})


class RootSearch:
    """The search for one curve's first crossing.

    Parameters
    ----------
    candidates
        The values that may be tried, in order.
    replications
        In one batch.
    is_proportion
        Whether the measure lies between 0 and 1.
    shared
        Whether all candidates are measured on the same data sets.
    """

    def __init__(
        self,
        candidates: Iterable[float],
        target: float,
        replications: int,
        level: float,
        is_proportion: bool = False,
        shared: bool = False,
    ) -> None:
        self.candidates = np.array(list(candidates), float)
        self.target, self.level, self.is_proportion, self.shared = target, level, is_proportion, shared
        rare = round(_FEWEST_EVENTS / min(target, 1 - target)) if is_proportion else 0
        self.batch = max(replications, _FEWEST_REPLICATIONS, rare)
        self.counts: Wanted = {}
        self.readings: Readings = {}
        self.measured: list[int] = []  # the positions at which the fits gave the measure, in order
        self._in_logs = False
        self._x = self.candidates
        self._rounding = 0.0
        self._curve = Curve(*np.empty((4, 0)))
        self._stretch: Stretch | None = None

    def steps(self) -> Generator[Wanted, Readings, Solution]:
        """Yields what to measure next, is sent the readings there, and returns the solution."""
        yield from self._measure(dict.fromkeys(self._evenly(_SCAN), 1))
        self._choose_scale()
        for _ in range(_CLOSER_LOOKS):
            if self._may_hide_a_crossing():
                yield from self._measure(dict.fromkeys(self._closer_look(), 1))
        tangent = None
        for number, batches in enumerate(_ROUNDS, start=1):
            while self._stretch and (halves := self._halves(self._stretch)):
                yield from self._measure(dict.fromkeys(halves, 1))
            if not self._stretch or self._stretch.curve.se.max() <= self._rounding:
                return self._solution(None)
            tangent = yield from self._measure_around(self._stretch, _anchor(self._stretch, tangent), *batches)
            if number >= _PLANNED_ROUNDS and self._is_settled(tangent):
                break
        return self._solution(tangent)

    def _measure(self, batches: dict[int, int]) -> Generator[Wanted, Readings, None]:
        if batches:
            wanted = {k: self.counts.get(k, 0) + number * self.batch for k, number in sorted(batches.items())}
            self.counts |= wanted
            self.readings |= yield wanted
            self._redraw()

    def _redraw(self) -> None:
        """Make the curve from all the readings."""
        self.measured = sorted(k for k, reading in self.readings.items() if math.isfinite(reading.value + reading.mcse))
        self._stretch = None
        if not self.measured:
            return
        value, se, used = np.array([self.readings[k] for k in self.measured], float).T
        used = np.maximum(used, 1)
        gap = value - self.target
        if self.is_proportion:
            # 2·asin(√p) has the variance 1/n whatever p is, so a proportion of 0 or 1 has an error too.
            value = np.clip(value, 0, 1)
            gap = 2 * (np.arcsin(np.sqrt(value)) - np.arcsin(np.sqrt(self.target)))
            se = np.divide(se, np.sqrt(value * (1 - value)), out=used**-0.5, where=(value > 0) & (value < 1))
        self._rounding = _ROUNDING * float(abs(self.target) or np.median(np.abs(value)) or 1.0)
        self._curve = Curve(self._x[self.measured], gap, np.maximum(se, self._rounding), used)
        if len(self.measured) > 1:
            self._stretch = first_stretch(self._curve)

    def _choose_scale(self) -> None:
        """Work with log x if the curve is straighter in it, as 1/√n is."""
        if self.candidates[0] > 0 and len(self.measured) > 2:
            curve = self._curve
            plain, logarithmic = (abs(np.cov(x / x.std(), curve.gap)[0, 1]) for x in (curve.x, np.log(curve.x)))
            if logarithmic > plain:
                self._in_logs, self._x = True, np.log(self.candidates)
                self._redraw()

    def _evenly(self, number: int) -> list[int]:
        return [round(k) for k in np.linspace(0, len(self._x) - 1, number).tolist()]

    def _nearest(self, x: float) -> int:
        return int(np.abs(self._x - x).argmin())

    def _may_hide_a_crossing(self) -> bool:
        """Whether one may lie at a peak between two points, or beside a value at which every fit fails."""
        if not self._stretch:
            return bool(self.measured)
        return self._stretch.turns_back or (len(self.measured) < len(self.counts) and not self._curve.crossings)

    def _closer_look(self) -> set[int]:
        """A finer scan, and the midpoints on each side of the point that is nearest the target."""
        tried = sorted(self.counts)
        nearest = self.measured[int(np.abs(self._curve.gap).argmin())]
        at = tried.index(nearest)
        beside = ((nearest + neighbour) // 2 for neighbour in tried[max(at - 1, 0) : at + 2])
        return {*self._evenly(2 * _SCAN - 1), *beside} - self.counts.keys()

    def _halves(self, stretch: Stretch) -> set[int]:
        """The midpoints of the steps near the target that are too tall to interpolate across."""
        curve = stretch.curve
        height = stretch.direction * curve.gap
        noise = np.where(np.abs(height[:-1]) < np.abs(height[1:]), curve.sd[:-1], curve.sd[1:])
        band = _WING * noise / math.sqrt(self.batch)
        tall = np.flatnonzero((height[:-1] < band) & (height[1:] > -band) & (np.diff(height) > 3 * band))
        positions = np.searchsorted(self._x, curve.x)
        return set(((positions[tall] + positions[tall + 1]) // 2).tolist()) - self.counts.keys()

    def _measure_around(
        self, stretch: Stretch, anchor: float, at_root: int, at_wing: int
    ) -> Generator[Wanted, Readings, Tangent | None]:
        """Replications at the anchor give the curve's height, and those at a wing on each side its slope."""
        band = _WING * float(np.interp(anchor, stretch.curve.x, stretch.curve.sd)) / math.sqrt(self.batch)
        nearer, further = sorted(abs(stretch.at(gap) - anchor) for gap in (-band, band))
        # Equal wings cancel the curve's bend. Their harmonic mean stays finite where one side never gets that far.
        reach = 2 * nearer / (1 + nearer / further) if 0 < nearer < math.inf else min(nearer, np.ptp(self._x))
        centre = self._nearest(anchor)

        def within(position: int) -> int:
            return min(max(position, self.measured[0]), self.measured[-1])

        left = within(min(self._nearest(anchor - reach), centre - 1))
        right = within(max(self._nearest(anchor + reach), centre + 1))
        # Between coarse candidates, two more points show whether a polynomial can be trusted.
        first, last = within(min(left, centre - 2)), within(max(right, centre + 2))
        batches = {k: 1 for k in (first, last) if k not in self.counts} | dict.fromkeys((left, right), at_wing)
        if not self._curve.crossings:
            # The stretch's open end may yet pass the target, and the middle shows whether the curve levels off.
            open_ends = stretch.curve.x[[0, -1]][np.isinf(stretch.surely_between())]
            batches |= dict.fromkeys(map(self._nearest, [*open_ends, self._x[[left, right]].mean()]), at_wing)
        yield from self._measure(batches | {centre: at_root})
        window = np.flatnonzero([first <= k <= last for k in self.measured])
        return Tangent(self._curve[window], anchor, self.shared) if len(window) > 1 else None

    def _is_settled(self, tangent: Tangent | None) -> bool:
        """Whether more replications would only narrow the interval."""
        if not self._stretch or not tangent:
            return True
        is_sure = tangent.miss < CLEAR < tangent.steepness
        if self._curve.crossings:
            return is_sure or not tangent.fits
        return is_sure and tangent.fits and tangent.keeps(0) > _LIKELY and self._is_cut_short(self._stretch, tangent)

    def _is_cut_short(self, stretch: Stretch, tangent: Tangent) -> bool:
        """Whether only the end of the range keeps the curve from surely passing the target."""
        reaches_the_end = tangent.points.x[[0, -1]] == self._curve.x[[0, -1]]
        return not stretch.turns_back and bool((np.isfinite(stretch.surely_between()) | reaches_the_end).all())

    def _solution(self, tangent: Tangent | None) -> Solution:
        stretch, curve = self._stretch, self._curve
        if not stretch:
            return Solution(Verdict.NOT_REACHED if len(self.measured) > 1 else Verdict.NO_MEASURE)
        verdict, value, (lower, upper) = Verdict.BRACKETED, stretch.at(0.0), stretch.surely_between()
        if tangent and _can_locate(tangent, stretch):
            goes_on = curve.crossings or (self._is_cut_short(stretch, tangent) and tangent.keeps(0.5) > -_LIKELY)
            limits = tangent.limits(self.level)
            if goes_on and np.isfinite(limits).all():
                verdict, value = Verdict.FOUND, tangent.root
                lower, upper = max(lower, limits[0]), min(upper, limits[1])
        if stretch.turns_back or not math.isfinite(value):
            return Solution(Verdict.ONLY_NEAR)
        again = None
        if len(curve.crossings) > 1:
            start, stop = self.candidates[self.measured][list(curve.crossings[1])].tolist()
            again = start, stop
        return Solution(verdict, *self._unscaled(np.array([np.clip(value, lower, upper), lower, upper])), again)

    def _unscaled(self, x: Floats) -> tuple[float, float, float]:
        values = np.exp(x, out=x, where=np.isfinite(x)) if self._in_logs else x
        value, lower, upper = (float(f"{number:.13g}") for number in values)  # A whole number stays whole.
        return value, lower, upper


def _can_locate(tangent: Tangent, stretch: Stretch) -> bool:
    """Whether the tangent agrees with its own points, and with those further off."""
    lower, upper = stretch.surely_between()
    return tangent.fits and tangent.slope * stretch.direction > 0 and lower < tangent.root < upper


def _anchor(stretch: Stretch, tangent: Tangent | None) -> float:
    """The best guess at the root so far."""
    is_better = tangent and _can_locate(tangent, stretch) and tangent.steepness > _LIKELY
    return float(np.clip(tangent.root if tangent and is_better else stretch.at(0.0), *stretch.curve.x[[0, -1]]))
