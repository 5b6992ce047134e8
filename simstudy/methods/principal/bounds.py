"""Ranges that weaker assumptions leave. None is a confidence interval: they ignore sampling error."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from simstudy.contract import Estimate, Fit, FitError
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.regression import LeastSquares
from simstudy.methods.principal.trial import NO_COMPLIERS, Trial
from simstudy.methods.wording import significant

_Range = tuple[float, float]


def cace_bounds(trial: Trial) -> Fit:
    """Compute ``average_effect_bounds`` for a trial that has been read.

    Parameters
    ----------
    trial
        The trial. Its clusters play no part.

    Returns
    -------
    Fit
        The bounds that exist, and notes on any that do not.
    """
    regression = LeastSquares(np.vstack([trial.design, trial.z]), [*trial.names, trial.roles["assigned"]])

    def between_arms(column: Floats) -> float:
        return regression.fit(column)[0]

    always = (
        "They assume that assignment has no effect on always-takers."
        if trial.two_sided
        else "No control received the treatment, so they assume that there are no always-takers."
    )
    fit = Fit({}, [f"These bounds on the CACE ignore sampling error. {always}"])
    effect, compliers = between_arms(trial.y), between_arms(trial.s)
    never_takers = max(between_arms(trial.cell(1, 0).astype(float)), 0.0)
    if compliers <= 1e-12:
        raise FitError(NO_COMPLIERS)
    lowest, highest = _possible(trial, between_arms, effect, compliers, never_takers)
    for prefix, least, sign in (("same_sign_", 0, "the CACE's sign"), ("", -1, "either sign")):
        ranges = _assumed(effect, compliers + least * never_takers, compliers + never_takers)
        if not trial.binary and np.isinf(ranges).any():
            fit.notes.append(
                "If the NACE may have either sign the CACE is unbounded, as compliers do not outnumber never-takers."
            )
            continue
        kept = [(max(low, lowest), min(high, highest)) for low, high in ranges]
        kept = [(min(low, high), high) for low, high in kept if low <= high + 1e-9 * np.ptp(trial.y)]
        if not kept:
            fit.notes.append(f"No CACE that the outcome's range allows goes with a smaller NACE of {sign}.")
            continue
        fit |= {f"{prefix}lower": Estimate(kept[0][0]), f"{prefix}upper": Estimate(kept[-1][1])}
        if not np.allclose([kept[0][0], kept[-1][1]], [ranges[0][0], ranges[-1][1]], 0, 1e-9 * np.ptp(trial.y)):
            fit.notes.append(
                f"For a NACE of {sign}, the bounds are cut to what an outcome from {significant(trial.y.min())} to "
                f"{significant(trial.y.max())} allows."
            )
        if len(kept) > 1 and kept[0][1] < kept[1][0]:
            fit.notes.append(
                f"The CACE also cannot lie between {significant(kept[0][1])} and {significant(kept[1][0])}."
            )
    if not fit:
        raise FitError("the data contradict the assumption: no possible CACE goes with a NACE that is no larger")
    return fit


def _assumed(effect: float, least: float, most: float) -> list[_Range]:
    """The values of effect/d for d from ``least`` to ``most``, in order: an interval, or rays if d can be 0."""
    near = effect / most
    if least > 1e-12:
        return [(min(near, effect / least), max(near, effect / least))]
    if effect == 0:
        return [(-math.inf, math.inf)]
    ends = [near] if least > -1e-12 else [near, effect / least]
    return sorted((end, math.inf) if end > 0 else (-math.inf, end) for end in ends)


def _possible(
    trial: Trial, between_arms: Callable[[Floats], float], effect: float, compliers: float, never_takers: float
) -> _Range:
    """The CACEs that keep the compliers' and the never-takers' means under control within the outcome's range.

    Under treatment their means are identified: they are the effects of assignment on Y·S and on Y·Z·(1 − S), each
    over its stratum's share. The NACE limits the CACE through ITT = P_c·CACE + P_n·NACE.
    """
    y = trial.y - trial.y.min()
    width = float(np.ptp(trial.y))
    complier_mean = min(max(between_arms(y * trial.s) / compliers, 0.0), width)
    never_taker_total = min(max(between_arms(y * trial.cell(1, 0)), 0.0), width * never_takers)
    least = (effect - never_taker_total) / compliers
    return max(complier_mean - width, least), min(complier_mean, least + width * never_takers / compliers)


def population_bounds(trial: Trial) -> Fit:
    """Compute ``balke_pearl``, by linear programming, for a trial that has been read.

    Parameters
    ----------
    trial
        The trial. Its covariates and clusters play no part.

    Returns
    -------
    Fit
        The two bounds.
    """
    from scipy.optimize import linprog

    if not trial.binary:
        raise FitError("the Balke-Pearl bounds need an outcome with two values")
    event = trial.y == trial.y.max()
    # A person's type is their treatment under each assignment, and their outcome under each treatment.
    types = list(itertools.product((0, 1), repeat=4))
    cells = list(itertools.product((0, 1), repeat=3))
    appears = [[kind[z] == s and kind[2 + s] == y for kind in types] for z, s, y in cells]
    observed = [(trial.cell(z, s) & (event == y)).sum() / (trial.treated == z).sum() for z, s, y in cells]
    effect = np.array([kind[3] - kind[2] for kind in types]) * np.ptp(trial.y)
    ends = [linprog(sign * effect, A_eq=np.array(appears, float), b_eq=observed) for sign in (1, -1)]
    if not all(end.success for end in ends):
        raise FitError("the data contradict the instrumental-variable model: no mix of types gives these cells")
    notes = [
        "These bound the effect in the whole population, not the CACE. They use no covariates, and ignore "
        "sampling error."
    ]
    return Fit({"lower": Estimate(ends[0].fun), "upper": Estimate(-ends[1].fun)}, notes)
