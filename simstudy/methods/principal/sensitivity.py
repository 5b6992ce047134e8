"""The CACE when the exclusion restriction, or principal ignorability, fails by a stated amount."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from simstudy.contract import Estimate, Fit, FitError, InputError
from simstudy.methods.numerics.compiled import Numbers
from simstudy.methods.numerics.odds_ratios import wald_inference
from simstudy.methods.numerics.regression import fitted_means, variance
from simstudy.methods.principal.block_estimates import sole_fit
from simstudy.methods.principal.instrument import instrumented
from simstudy.methods.principal.joint import fit_joint_model
from simstudy.methods.principal.scores import Scores
from simstudy.methods.principal.trial import Trial
from simstudy.methods.principal.weighting import cace_influence, fit_weighting
from simstudy.methods.wording import significant

Scale = Literal["mean_difference", "standardized", "mean_ratio", "odds_ratio"]
_REACH = 2.0  # how far tipping points are sought: in SDs of the outcome, or in logs of a ratio
_STEPS = 40


def inference(found: Estimate, level: float) -> tuple[float, float, float]:
    """Give the confidence limits and the p-value that ``fit`` prints for an estimate.

    Parameters
    ----------
    found
        The estimate.
    level
        The confidence level, for an estimate that has no limits of its own.

    Returns
    -------
    lower, upper, p_value : float
        Its own, or else those of its t statistic. The limits are NaN where there is no SE or no finite interval.
    """
    if found.lower is None:
        lower, upper, p_value = wald_inference(found.value, found.se or math.nan, level, found.df).tolist()
        return lower, upper, p_value
    if found.two_rays or math.isinf(found.lower):
        return math.nan, math.nan, found.p_value
    return found.lower, found.upper, found.p_value


@dataclass(frozen=True)
class Curve:
    name: str  # of the assumed quantity
    cace: Callable[[float], Estimate]
    unit: float  # of the outcome's SD, for a difference; 0 for a ratio
    level: float
    baseline: Fit  # the fit of the estimator that the curve passes through

    def at(self, distance: float) -> float:
        """The assumed value at a distance from no violation."""
        return distance * self.unit if self.unit else float(np.exp(distance))

    def tipping_points(self) -> tuple[dict[str, float], list[str]]:
        """The nearest assumed values at which the estimate is 0 and at which a limit is, and a sentence on each."""

        @functools.cache
        def cace(distance: float) -> Estimate:
            try:
                return self.cace(self.at(distance))
            except FitError:
                return Estimate(math.nan)

        def margin(distance: float) -> float:
            """It is positive where the interval includes 0."""
            _, _, p_value = inference(cace(distance), self.level)
            return p_value - (1 - self.level)

        steps = np.linspace(0, _REACH, _STEPS + 1).tolist()
        zero, all_estimated = _nearest_root(lambda distance: cace(distance).value, steps)
        # A narrow interval can pass over 0 within one step, but it includes 0 where the estimate is 0.
        edge, all_tested = _nearest_root(margin, steps if zero is None else sorted([*steps, abs(zero)]))
        span = f"for any {self.name} from {significant(self.at(-_REACH))} to {significant(self.at(_REACH))}"
        gaps = " at which it could be computed; at some it could not"
        notes = [
            f"The estimate does not reach 0 {span}{'' if all_estimated else gaps}."
            if zero is None
            else f"The estimate reaches 0 at {self.name} = {significant(self.at(zero))}.",
            f"Whether the interval includes 0 does not change {span}{'' if all_tested else gaps}."
            if edge is None
            else f"The interval first {'excludes' if margin(0.0) >= 0 else 'includes'} 0 at "
            f"{self.name} = {significant(self.at(edge))}.",
        ]
        if self.baseline.needs_bootstrap:
            notes.append("That is the interval from the SE's formula, not from a bootstrap, and it may be too narrow.")
        roots = {"tipping_point": zero, "interval_tipping_point": edge}
        return {name: self.at(root) for name, root in roots.items() if root is not None}, notes

    def fit(self, option: str, values: Sequence[float] | None, tipping_points: bool) -> Fit:
        if values is None:
            values = [float(f"{self.at(distance):.2g}") for distance in (-0.5, -0.25, 0.0, 0.25, 0.5)]
        assumed = np.atleast_1d(values).astype(float).tolist()
        fit = Fit({f"cace[{self.name}={significant(value, 6)}]": self.cace(value) for value in assumed})
        # Tipping points get no SE, so no resample seeks them.
        fit.settled |= {option: assumed, "tipping_points": False}
        fit.needs_bootstrap = self.baseline.needs_bootstrap
        if self.baseline.bootstrap_df:
            fit.bootstrap_df = dict.fromkeys(fit, self.baseline.bootstrap_df["cace"])
        if tipping_points:
            tipping, fit.notes = self.tipping_points()
            fit |= {name: Estimate(value) for name, value in tipping.items()}
        fit.check = self.baseline.check
        return fit


def _nearest_root(function: Callable[[float], float], steps: list[float]) -> tuple[float | None, bool]:
    """The root nearest to 0 on either side, by Brent's method; and whether the function had a value at every step."""
    from scipy.optimize import brentq

    for near, far in itertools.pairwise(steps):
        roots = []
        for start, end in ((near, far), (-near, -far)):
            if function(start) * function(end) <= 0:
                try:
                    roots.append(float(brentq(function, start, end, xtol=1e-10)))
                except ValueError:  # A fit failed between the two steps.
                    return None, False
        if roots:
            return min(roots, key=abs), True
    return None, not any(math.isnan(function(side * step)) for step in steps for side in (1, -1))


def nace_curve(trial: Trial, method: str, level: float, **options: Any) -> Curve:
    """Trace the CACE against the assumed NACE.

    Parameters
    ----------
    trial
        The trial.
    method
        ``wald`` or ``er_joint``. Each point is that estimator's own fit, with its own limits.
    level
        The confidence level.
    **options
        That estimator's options. One that is None keeps its default.

    Returns
    -------
    Curve
        In the outcome's units.
    """
    if method not in ("wald", "er_joint"):
        raise InputError(f"method must be wald or er_joint, not {method}.")
    given = {name: value for name, value in options.items() if value is not None}
    if method == "wald" and (unknown := sorted(given.keys() - {"standard_error"})):
        raise InputError(
            f"With method=wald, er_sensitivity has no use for {', '.join(unknown)}: wald has no such option."
        )

    def fit(nace: float) -> Fit:
        if method == "wald":
            return instrumented(trial, nace, given.get("standard_error", "hc2"), level)
        return sole_fit(fit_joint_model(trial.trials, "exclusion", nace, estimands=["cace"], **given))

    if trial.shares["never-takers"] == 0:
        raise FitError("there are no never-takers, so the NACE plays no part")
    return Curve("nace", lambda nace: fit(nace)["cace"], float(trial.y.std()), level, fit(0.0))


def deviation_curve(trial: Trial, scale: str, level: float, treated_ratio: float = 1.0, **options: Any) -> Curve:
    """Trace ``pi_weighting``'s CACE, less the bias that an assumed deviation from ignorability gives it.

    Among controls with S = 0, compliers have the share q and the mean μ_c, and μ = q·μ_c + (1 − q)·μ_n. The
    deviation gives μ_c (Nguyen, Stuart, Scharfstein & Ogburn; Ding & Lu 2017), and the bias is the compliers' weighted
    mean of μ_c − μ. Each row contributes μ_c + ∂μ_c/∂μ·(Y − μ) − Y, so an error in the model for μ matters only to
    second order.

    Parameters
    ----------
    trial
        The trial.
    scale, level, treated_ratio
        As for ``pi_sensitivity``.
    **options
        Those of ``pi_weighting``. One that is None keeps its default.

    Returns
    -------
    Curve
        On that scale.
    """
    if scale not in ("mean_difference", "standardized", "mean_ratio", "odds_ratio"):
        raise InputError(f"scale must be mean_difference, standardized, mean_ratio or odds_ratio, not {scale}.")
    y = trial.y
    controls = trial.cell(0, 0)
    if (scale == "mean_ratio" or treated_ratio != 1) and y.min() < 0:
        raise FitError("a ratio of means needs an outcome that is never negative")
    if scale == "odds_ratio" and not (trial.binary and (y.min(), y.max()) == (0, 1)):
        raise FitError("scale=odds_ratio needs an outcome of 0s and 1s")
    if treated_ratio != 1 and not trial.two_sided:
        raise FitError("treated_ratio compares compliers with always-takers, and this trial has none")
    if not treated_ratio > 0:
        raise InputError("treated_ratio must be positive.")
    given = {name: value for name, value in options.items() if value is not None}
    if given.get("score_model") == "multinomial" and trial.two_sided:
        raise FitError("with always-takers, the sensitivity analysis is only of score_model=by_arm")
    scores = Scores(trial, given.get("assignment_model", "logistic") if trial.two_sided else "constant")
    baseline = sole_fit(fit_weighting(trial.trials, estimands=["cace"], **given))
    at_baseline = baseline["cace"]
    if trial.two_sided:
        influence = scores.stratum_mean("cace", 1)[1] - scores.stratum_mean("cace", 0)[1]
    else:
        influence = cace_influence(trial, given.get("adjust_outcome", True))
    mean = fitted_means(trial.design, y, controls, trial.binary)
    sd = float((y - mean)[controls].std())
    treated = scores.stratum_mean(
        "cace", 1, lambda p1, p0: y * (treated_ratio - 1) * p0 / (treated_ratio * (p1 - p0) + p0)
    )

    def cace(assumed: float) -> Estimate:
        if scale.endswith("ratio") and assumed <= 0:
            raise InputError(f"A {scale} must be positive.")

        def outcome(p1: Numbers, p0: Numbers) -> Numbers:
            q = (p1 - p0) / (1 - p0)
            if scale == "mean_difference":
                return y + assumed * (1 - q)
            if scale == "standardized":
                return y + assumed * sd / np.sqrt(1 + assumed**2 * q * (1 - q)) * (1 - q)
            if scale == "mean_ratio":
                return y * assumed / (assumed * q + 1 - q)
            k = 1 + (assumed - 1) * (q + mean)
            root = np.sqrt(k**2 - 4 * assumed * (assumed - 1) * q * mean)
            complier = 2 * assumed * mean / (k + root)  # the root of the quadratic, in the form that holds at 1
            return complier + (assumed - (assumed - 1) * complier) / root * (y - mean)

        control = scores.stratum_mean("cace", 0, lambda p1, p0: outcome(p1, p0) - y)
        # As a multiple of pi_weighting's SE, so that any small-sample correction of that one carries over.
        ratio = variance(influence + treated[1] - control[1], trial.cluster) / variance(influence, trial.cluster)
        return Estimate(at_baseline.value + treated[0] - control[0], at_baseline.se * math.sqrt(ratio), at_baseline.df)

    return Curve(scale, cace, {"mean_difference": float(y.std()), "standardized": 1.0}.get(scale, 0.0), level, baseline)
