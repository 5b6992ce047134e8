"""Which replications a summary uses, and what its reader should know about the rest."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from simstudy.measures.notes import NO_RELATIVE_BIAS, Note, write_notes
from simstudy.measures.options import Options
from simstudy.measures.replications import Replications
from simstudy.measures.statistic import Flags, Integers, Matrix, Ranked, count


@dataclass(frozen=True)
class Screened:
    replications: Replications
    lacking_se: Integers
    outliers: Integers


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
    usable: Flags = np.isfinite(r.estimate)
    lacking: Flags = usable & np.isnan(r.se) if "se" in columns else np.zeros_like(usable)
    if lacking.any():
        lacking &= (usable & ~lacking).any(axis=1, keepdims=True) & np.isnan(r.lower) & np.isnan(r.upper)
        usable &= ~lacking
    r = replace(r, failed=attempted & ~usable).keeping(usable)
    outlying = _outlying(r.ranked, options.outlier_limits[0])
    if "se" in columns:
        outlying |= _outlying(r.ranked_se, options.outlier_limits[1])
    return Screened(r.keeping(~outlying) if options.drop_outliers else r, count(lacking), count(outlying))


def notes(screened: Screened, r: Replications, options: Options, pairs: Integers | None) -> NDArray[np.object_]:
    """For each group, why a measure is missing or rests on fewer replications."""
    some = r.n > 0
    has_limits = r.has("lower") | r.has("upper")
    flagged = {
        "no fit can be used": ~some,
        "no truth, so it is only described": some & ~r.has("truth"),
        "no SE or limits, so no coverage or width": some & ~(r.has("se") | has_limits),
        "no SE, so no model SE": has_limits & ~r.has("se"),
        f"its limits hold at level {options.study_level:g} only, and are not used": has_limits & (not r.limits_hold),
        "one-sided limits, so no width": r.has("lower") != r.has("upper"),
        NO_RELATIVE_BIAS: r.has_zero_truth,
    }
    counted = {
        "without an SE counted as failed": screened.lacking_se,
        "without a truth": np.where(r.has("truth"), count(r.used & np.isnan(r.narrow_truth)), 0),
    }
    if has_limits.any() and r.limits_hold:
        counted["without a limit left out of coverage"] = np.where(has_limits, count(r.used & ~r.has_interval), 0)
    if "df" in r.columns:
        lacking_df = np.where(r.has("df") & ~has_limits, count(r.used & np.isnan(r.df)), 0)
        counted["without degrees of freedom given normal intervals"] = lacking_df
    counted["with an SE of 0 kept"] = count(r.se == 0)
    counted[f"outlier(s) {'dropped' if options.drop_outliers else 'kept'}"] = screened.outliers

    found: list[list[Note]] = [[] for _ in r.n]
    for text, flags in flagged.items():
        for group in np.flatnonzero(flags).tolist():
            found[group].append(Note(text))
    for text, numbers in counted.items():
        for group in np.flatnonzero(numbers).tolist():
            found[group].append(Note(text, int(numbers[group])))
    for group in np.flatnonzero(some & (pairs == 0)).tolist():
        found[group].append(Note("no pairs with the reference"))
    return np.array(list(map(write_notes, found)), object)


def _outlying(ranked: Ranked, limit: float) -> Matrix:
    """More than ``limit`` IQRs from the median, with the IQR from Tukey's hinges, as rsimsum has it."""
    last = ranked.sizes - 1.0
    hinge = np.floor((ranked.sizes + 3) / 2) / 2 - 1
    median = ranked.at(last / 2)
    spread = ranked.at(last - hinge) - ranked.at(hinge)
    # A spread of 0, or of rounding noise, would make outliers of all the other values.
    reach = np.where(spread > 1e-12 * np.abs(median), limit * spread, np.inf)
    if not ((ranked.at(last) - median > reach) | (median - ranked.at(np.zeros(len(last))) > reach)).any():
        return np.zeros(ranked.values.shape, bool)
    return np.abs(ranked.values - median[:, None]) > reach[:, None]
