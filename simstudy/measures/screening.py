"""Which replications a summary uses, and what its reader should know about the rest."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from simstudy.measures.groups import UNATTEMPTED
from simstudy.measures.notes import NO_RELATIVE_BIAS
from simstudy.measures.options import Options
from simstudy.measures.replications import Replications
from simstudy.measures.statistic import Flags, Integers, Matrix, Ranked, count

NO_USABLE_FIT = "no fit can be used"
AFTER_SELECTION = "interval(s) of selected terms are all that coverage rests on"


@dataclass(frozen=True)
class Screened:
    replications: Replications
    lacking_se: Integers
    outliers: Integers


def screen(columns: Mapping[str, Matrix], attempted: Matrix, options: Options) -> Screened:
    """A fit has failed if it has no finite estimate, or lacks the SE that its fellows have.

    So every measure of a group rests on the same replications. But a decision needs no estimate, and a term that
    was not selected needs no SE. Where no fit has an estimate, a p-value serves.
    """
    if UNATTEMPTED in columns:
        attempted = attempted & (columns[UNATTEMPTED] == 0)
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
        lacking &= r.reject != 0
        usable &= ~lacking
    if "p_value" in columns:
        usable |= ~np.isnan(r.p_value) & ~np.isfinite(r.estimate).any(axis=1, keepdims=True)
    if "reject" in columns:
        usable |= ~np.isnan(r.reject) & np.isnan(r.estimate)
    r = replace(r, failed=attempted & ~usable).keeping(usable)
    outlying = _outlying(r.ranked, options.outlier_limits[0])
    if "se" in columns:
        outlying |= _outlying(r.ranked_se, options.outlier_limits[1])
    return Screened(r.keeping(~outlying) if options.drop_outliers else r, count(lacking), count(outlying))


def remarks(screened: Screened, r: Replications, options: Options, pairs: Integers | None) -> dict[str, Matrix]:
    """Why a measure is missing or rests on fewer replications: for each text, a flag or a count for each group."""
    some = r.n > 0
    estimates = r.has("estimate")
    has_limits = r.has("lower") | r.has("upper")
    other_level = f"at level {options.study_level:g} only, and are not used"
    found = {
        NO_USABLE_FIT: ~some,
        "no truth, so it is only described": estimates & ~r.has("truth"),
        "no truth, so power is the share that reject, and there is no size": some & ~estimates & ~r.has("truth"),
        "no SE or limits, so no coverage or width": estimates & ~(r.has("se") | has_limits),
        "no SE, so no model SE": has_limits & ~r.has("se"),
        f"its limits hold {other_level}": has_limits & (not r.limits_hold),
        f"its decisions hold {other_level}": r.has("reject") & (not r.limits_hold),
        "one-sided limits, so no width": r.has("lower") != r.has("upper"),
        NO_RELATIVE_BIAS: r.has_zero_truth & estimates,
        "without an SE counted as failed": screened.lacking_se,
        "without a truth": np.where(r.has("truth"), count(r.used & np.isnan(r.narrow_truth)), 0),
    }
    unselected = r.reject == 0 if "reject" in r.columns else np.zeros_like(r.used)
    if "reject" in r.columns:
        found["with a decision and no estimate left out of bias and RMSE"] = estimates * count(
            r.used & np.isnan(r.estimate)
        )
        found[AFTER_SELECTION] = (count(unselected & ~r.has_interval) > 0) * count(r.used & r.judged)
    if r.columns.keys() & {"p_value", "reject"}:
        undecided = count(r.used & ~r.decided)
        found["without a decision left out of size and power"] = np.where(undecided < r.n, undecided, 0)
    if has_limits.any() and r.limits_hold:
        found["without a limit left out of coverage"] = has_limits * count(r.used & ~r.has_interval & ~unselected)
    if "df" in r.columns:
        lacking_df = (r.has("df") & ~has_limits) * count(r.used & np.isnan(r.df) & ~np.isnan(r.se))
        found["without degrees of freedom given normal intervals"] = lacking_df
    found["with an SE of 0 kept"] = count(r.se == 0)
    found[f"outlier(s) {'dropped' if options.drop_outliers else 'kept'}"] = screened.outliers
    found["no pairs with the reference"] = some & (pairs == 0)
    return found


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
