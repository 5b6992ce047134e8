"""Which replications a summary uses, and what its reader should know about the rest."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy.measures.options import Options
from simstudy.measures.replications import Replications
from simstudy.measures.statistic import Matrix, Ranked, count


@dataclass(frozen=True)
class Screened:
    replications: Replications
    lacking_se: Any
    outliers: Any


def screen(columns: Mapping[str, Matrix], attempted: Matrix, options: Options) -> Screened:
    """A fit has failed if it has no finite estimate, or lacks the SE that its fellows have.

    So every measure of a group rests on the same replications.
    """
    limits_hold = options.level == options.study_level
    r = Replications(
        columns,
        attempted,
        attempted,
        attempted,
        options.level,
        options.null,
        limits_hold,
        options.failures == "miss",
    )
    usable: Any = np.isfinite(r.estimate)
    lacking: Any = usable & np.isnan(r.se) if "se" in columns else np.zeros_like(usable)
    if lacking.any():
        lacking &= (usable & ~lacking).any(axis=1)[:, None] & np.isnan(r.lower) & np.isnan(r.upper)
        usable &= ~lacking
    r = replace(r, failed=attempted & ~usable).keeping(usable)
    outlying = _outlying(r.ranked, options.outlier_limits[0])
    if "se" in columns:
        outlying |= _outlying(r.ranked_se, options.outlier_limits[1])
    return Screened(r.keeping(~outlying) if options.drop_outliers else r, count(lacking), count(outlying))


def notes(screened: Screened, r: Replications, options: Options, pairs: Any) -> Any:
    """For each group, why a measure is missing or rests on fewer replications."""
    some, has_limits = r.n > 0, r.has("lower") | r.has("upper")
    has_interval = r.has("se") | has_limits
    counts: dict[str, Any] = {
        "no fit can be used": ~some,
        "no truth, so it is only described": some & ~r.has("truth"),
        "no SE or limits, so no coverage or width": some & ~has_interval,
        "no SE, so no model SE": has_limits & ~r.has("se"),
        f"its limits hold at level {options.study_level:g} only, and are not used": has_limits & (not r.limits_hold),
        "one-sided limits, so no width": r.has("lower") != r.has("upper"),
        "a truth of 0, so no relative bias": r.has_zero_truth,
        "{} without an SE counted as failed": screened.lacking_se,
        "{} without a truth": count(r.used & np.isnan(r.narrow_truth)) * r.has("truth"),
        "{} without a limit left out of coverage": count(r.used & ~r.has_interval) * (has_limits & r.limits_hold)
        if has_limits.any()
        else 0,
        "{} without degrees of freedom given normal intervals": count(r.used & np.isnan(r.df))
        * (r.has("df") & ~has_limits)
        if "df" in r.columns
        else 0,
        "{} with an SE of 0 kept": count(r.se == 0),
        f"{{}} outlier(s) {'dropped' if options.drop_outliers else 'kept'}": screened.outliers,
        "no pairs with the reference": some & (pairs == 0),
    }
    texts: list[list[str]] = [[] for _ in r.n]
    for template, numbers in counts.items():
        for group in np.flatnonzero(numbers).tolist():
            texts[group].append(template.format(numbers[group]))
    return np.array(["; ".join(parts) for parts in texts], object)


def _outlying(ranked: Ranked, limit: float) -> Matrix:
    """More than ``limit`` IQRs from the median, with the IQR from Tukey's hinges, as rsimsum has it."""
    last = ranked.sizes - 1.0
    hinge = np.floor((ranked.sizes + 3) / 2) / 2 - 1
    median, spread = ranked.at(last / 2), ranked.at(last - hinge) - ranked.at(hinge)
    # A spread of 0, or of rounding noise, would make outliers of all the other values.
    reach = np.where(spread > 1e-12 * np.abs(median), limit * spread, np.inf)
    if not ((ranked.at(last) - median > reach) | (median - ranked.at(0 * last) > reach)).any():
        return np.zeros(ranked.values.shape, bool)
    return np.abs(ranked.values - median[:, None]) > reach[:, None]
