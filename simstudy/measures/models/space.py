"""The models of a study's measures: one for each estimator, estimand and cell of the grid beside the ranges."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits

from simstudy.measures.catalogue import bundled_measure, label_of
from simstudy.measures.columns import key_columns, own_column, wholes
from simstudy.measures.groups import numbered
from simstudy.measures.intervals import critical_values
from simstudy.measures.models.normal_score import NormalScore
from simstudy.measures.models.quantities import LOG_WIDTH, POSITIVE, SCORES, VARIANCE, as_measure, formula_for
from simstudy.measures.models.regression import DRAWS, IDENTITY, LOG, LOGIT
from simstudy.measures.models.smoothing import Declined, Points, Smooth
from simstudy.measures.noise import Noise
from simstudy.measures.options import OneMeasure, Options
from simstudy.measures.statistic import Flags, Floats
from simstudy.ranges import Range

MISFIT = "the model misses nearby fits that it did not see, as at a step or a spike, so its intervals are widened"
ROUGH = "the points scatter about the model by more than Monte Carlo error, so its intervals are widened"
NO_POINTS = "no nearby point has a value, so the model would have to extrapolate"
MOSTLY_FAILS = "most fits fail, so the rest are not modelled"
OFTEN_FAILS = "over 5% of the fits fail, and the measure is of the rest"
_POINTS_FOR_A_RANGE = 15
_SHARED = 4.0  # An MCSE that is this many times its value for independent cells shows that they are not.


@dataclass(frozen=True)
class Modelled:
    values: Floats  # NaN where the model declines
    errors: Floats  # that they might have, with a column for each draw
    notes: dict[str, Flags]  # where each holds
    bounds: tuple[float, float]
    varies: bool = False


class Space:
    """``summarize`` gives some measures at every point. ``noise`` is given if the points may share random numbers."""

    def __init__(
        self,
        ranges: Mapping[str, Range],
        summarize: Callable[[Mapping[str, OneMeasure]], pd.DataFrame],
        options: Options,
        noise: Callable[[], Noise] | None,
    ) -> None:
        self.ranges, self.options = dict(ranges), options
        self._summarize, self._noise = summarize, noise
        self._points = summarize({"failure_rate": "failure_rate", "mean_estimate": "mean_estimate", "power": "power"})
        keys = self._points[[name for name in key_columns(self._points) if name not in ranges]]
        self._rows = pd.Series(groups := numbered(keys)).groupby(groups).indices
        self.groups = keys.iloc[[rows[0] for rows in self._rows.values()]].reset_index(drop=True)
        self._positions = np.column_stack([one.positions(self._points[name]) for name, one in ranges.items()])
        self._summaries = {"failure_rate": self._points}
        self._smooths: dict[tuple[int, str], Smooth | Declined] = {}

    def has(self, group: int, column: str) -> bool:
        """Whether any of its points has what the measure needs. The reference has no difference from itself."""
        if column.endswith("_difference") and self.groups["estimator"][group] == self.options.reference:
            return False
        quantity = formula_for(column).quantities[0][0]
        return bool(self._table(quantity)[0].iloc[self._rows[group]].notna().any())

    def at(self, group: int, column: str, positions: Floats) -> Modelled:
        """The measure for a row of :attr:`groups`, at these positions in the ranges."""
        formula = formula_for(column)
        samples, varies = [], False
        notes: dict[str, Flags | bool] = {}
        try:
            with threadpool_limits(1), np.errstate(all="ignore"):  # Threads only slow these small matrices down.
                if formula.quantities != ((column, False),) and wholes(self._points.iloc[self._rows[group][:1]]).any():
                    raise Declined("a vector's is the mean of its elements'. Ask for mse or mean_se, or elements=true")
                for quantity, of_reference in formula.quantities:
                    owner = self._reference(group) if of_reference else group
                    smooth = self._smooth(owner, quantity)
                    sample, missed = smooth.at(positions)
                    samples.append(sample)
                    varies |= smooth.varies
                    found: dict[str, Flags | bool] = {
                        ROUGH: smooth.is_rough,
                        MISFIT: missed > 0,
                        NO_POINTS: self._is_far(owner, quantity, positions),
                    }
                    notes = {text: notes.get(text, False) | flags for text, flags in found.items()}
                notes |= self._failures(group, column, positions)
                sample = formula.combine(*samples)
        except Declined as reason:
            sample, notes = np.full((len(positions), 1 + DRAWS), np.nan), {f"it is not modelled, since {reason}": True}
        flags = {text: np.broadcast_to(where, len(positions)) for text, where in notes.items() if np.any(where)}
        for text in flags.keys() & {NO_POINTS, MOSTLY_FAILS}:
            sample[flags[text]] = np.nan
        values = np.clip(sample[:, 0], *formula.bounds)
        return Modelled(values, sample[:, 1:] - sample[:, :1], flags, formula.bounds, varies)

    def _reference(self, group: int) -> int:
        units = numbered(self.groups.drop(columns="estimator"))
        found = np.flatnonzero((units == units[group]) & (self.groups["estimator"] == self.options.reference))
        if not len(found):
            raise Declined("the reference does not give this estimand")
        return int(found[0])

    def _failures(self, group: int, column: str, positions: Floats) -> dict[str, Flags]:
        known = bundled_measure(column.removesuffix("_difference"))
        if known and known.counts_failures and (known.name == "failure_rate" or self.options.failures == "miss"):
            return {}
        rates = np.zeros(len(positions))
        for owner in [group, self._reference(group)] if column.endswith("_difference") else [group]:
            if self._points["failures"].iloc[self._rows[owner]].any():
                rates = np.maximum(rates, self._smooth(owner, "failure_rate").at(positions)[0][:, 0])
        return {MOSTLY_FAILS: rates > 0.5, OFTEN_FAILS: (rates > 0.05) & (rates <= 0.5)}

    def _is_far(self, group: int, quantity: str, positions: Floats) -> Flags | bool:
        """Where points lack a value, or were not placed by a study's ranges, there may be holes between them."""
        known = self._known(group, quantity)
        if len(known) == len(self._rows[group]) and self._noise is None:
            return False
        tree = KDTree(self._positions[known])
        gaps = tree.query(self._positions[known[:: len(known) // 2000 + 1]], k=[2], eps=0.2)[0]
        far = tree.query(positions, eps=0.2)[0] > 2 * np.quantile(gaps, 0.99)
        lacking = np.setdiff1d(self._rows[group], known)
        if len(lacking) < len(known) / 20:
            return np.asarray(far)
        nearest = KDTree(self._positions[np.append(known, lacking)]).query(positions, k=3, eps=0.2)[1]
        return np.asarray(far | (nearest >= len(known)).all(axis=1))

    def _smooth(self, group: int, quantity: str) -> Smooth:
        if (group, quantity) not in self._smooths:
            try:
                self._smooths[group, quantity] = self._fit(group, quantity)
            except Declined as reason:
                self._smooths[group, quantity] = reason
        if isinstance(found := self._smooths[group, quantity], Declined):
            raise found
        return found

    def _fit(self, group: int, quantity: str) -> Smooth:
        points = self._observed(group, quantity)
        self._refuse_shared_numbers(group)
        known = bundled_measure(quantity.removesuffix("_difference"))
        is_share = bool(known and known.is_share)
        # The mean over a vector's elements is no share of independent trials.
        is_binomial = is_share and known is bundled_measure(quantity) and not self._is_whole(group, quantity)
        if not is_binomial:
            is_bounded = is_share or (known is not None and known.of == "vector") or "[" in quantity
            return Smooth(points, LOG if quantity in POSITIVE else IDENTITY, is_bounded=is_bounded)
        return Smooth(points, LOGIT, self._score(group, quantity) if quantity in SCORES else None)

    def _score(self, group: int, share: str) -> NormalScore | None:
        """None unless every point that has the share has intervals with two ends."""
        rows = self._known(group, share)
        if not np.array_equal(self._known(group, SCORES[share]), rows):
            return None
        widths = self._table(LOG_WIDTH)[0].iloc[rows].replace([np.inf, -np.inf], np.nan)
        widths = widths.fillna(widths.median() if widths.notna().any() else 0.0).to_numpy()
        critical = critical_values(None, self.options.level)
        return NormalScore(self._observed(group, SCORES[share]), widths, critical, share == "coverage")

    def _is_whole(self, group: int, quantity: str) -> bool:
        known = bundled_measure(quantity)
        is_averaged = known is not None and known.of == "estimand" and quantity != "failure_rate"
        return is_averaged and bool(wholes(self._points.iloc[self._rows[group][:1]]).any())

    def _observed(self, group: int, quantity: str) -> Points:
        rows = self._known(group, quantity)
        values, counts, variances = (column.to_numpy(float)[rows] for column in self._table(quantity))
        needed = _POINTS_FOR_A_RANGE * (len(self.ranges) + 1)
        possible = math.prod(one.high - one.low + 1 if one.whole else math.inf for one in self.ranges.values())
        if not len(rows) and quantity.startswith(VARIANCE):
            raise Declined("an empirical SE needs two replications at a point")
        if len(rows) < min(needed, max(possible, 3)):
            raise Declined(f"{len(rows)} points have a value, and {len(self.ranges)} range(s) need {needed}")
        if np.isinf(values).any():
            raise Declined(f"some points have an infinite {label_of(quantity).lower()}")
        return Points(self._positions[rows], values, counts, variances)

    def _known(self, group: int, quantity: str) -> np.ndarray:
        rows = self._rows[group]
        return np.asarray(rows[self._table(quantity)[0].notna().to_numpy()[rows]])

    def _table(self, quantity: str) -> tuple[pd.Series, pd.Series, pd.Series]:
        """At every point: its mean, how many replications that rests on, and the variance of one."""
        name = quantity.removesuffix("_difference")
        asked = name.partition("[")[0]
        if asked not in self._summaries:
            self._summaries[asked] = self._summarize({asked: as_measure(asked)})
        summary = self._summaries[asked]
        column = own_column(summary, quantity) or quantity
        known = bundled_measure(name)
        counts = summary["used"]
        if known and (name == "failure_rate" or (known.counts_failures and self.options.failures == "miss")):
            counts = summary["replications"]
        elif name != quantity:
            counts = summary["pairs"]
        elif name == "coverage":
            counts = summary[own_column(summary, "intervals")].where(~wholes(summary), counts)
        counts = counts.clip(lower=1)
        if name == VARIANCE:  # A few replications understate the error of a variance.
            return summary[column], (counts - 1).clip(lower=1), pd.Series(np.nan, summary.index)
        return summary[column], counts, summary[f"{column}_mcse"] ** 2 * counts

    def _refuse_shared_numbers(self, group: int) -> None:
        if self._noise is None:
            return
        rows = self._points.iloc[self._rows[group]]
        name = "mean_estimate" if rows["mean_estimate"].notna().any() else "power"
        together = self._noise().of_sums(rows, name, np.zeros(len(rows), np.int64))[0]
        if rows["used"].max() > 1 and together > _SHARED * np.sqrt((rows[f"{name}_mcse"] ** 2).sum()):
            raise Declined("the points share their random numbers, so their errors do not average out")
