"""The CACE when the exclusion restriction, or principal ignorability, fails by a stated amount."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from simstudy.contract import Estimate, Fit, FitError, InputError
from simstudy.methods.numerics.regression import estimate, fitted_means
from simstudy.methods.principal.instrument import instrumented
from simstudy.methods.principal.joint import er_joint
from simstudy.methods.principal.scores import Scores
from simstudy.methods.principal.trial import Trial, on_trial

Scale = Literal["mean_difference", "standardized", "mean_ratio", "odds_ratio"]
_REACH = 2.0  # how far tipping points are sought: in SDs of the outcome, or in logs of a ratio
_STEPS = 40


@dataclass(frozen=True)
class Curve:
    name: str  # of the assumed quantity
    cace: Callable[[float], Estimate]
    unit: float  # of the outcome's SD, for a difference; 0 for a ratio
    level: float

    def at(self, distance: Any) -> Any:
        """The assumed value at a distance from no violation."""
        return distance * self.unit if self.unit else np.exp(distance)

    def limits(self, assumed: float) -> tuple[float, float, float]:
        from scipy import special

        found = self.cace(assumed)
        reach = special.stdtrit(found.df or math.inf, (1 + self.level) / 2) * (found.se or math.nan)
        return found.value, found.value - reach, found.value + reach

    def tipping_points(self) -> dict[str, float | None]:
        """The nearest assumed values at which the estimate is 0, and at which a limit is."""
        from scipy.optimize import brentq

        @functools.cache
        def limits(distance: float) -> tuple[float, float, float]:
            try:
                return self.limits(float(self.at(distance)))
            except FitError:
                return math.nan, math.nan, math.nan

        def nearest_root(parts: tuple[int, ...]) -> float | None:
            for near, far in itertools.pairwise(steps):
                brackets = [
                    (k, s * near, s * far)
                    for k in parts
                    for s in (1, -1)
                    if limits(s * near)[k] * limits(s * far)[k] <= 0
                ]
                if roots := [brentq(lambda d, k=k: limits(d)[k], a, b, xtol=1e-10) for k, a, b in brackets]:
                    return float(self.at(min(roots, key=abs)))
            return None

        steps = np.linspace(0, _REACH, _STEPS + 1).tolist()
        return {"tipping_point": nearest_root((0,)), "interval_tipping_point": nearest_root((1, 2))}

    def fit(self, option: str, values: Sequence[float] | None) -> Fit:
        if values is None:
            values = [float(f"{value:.2g}") for value in self.at(np.array([-0.5, -0.25, 0, 0.25, 0.5]))]
        fit = Fit({f"cace[{self.name}={value:g}]": self.cace(float(value)) for value in np.atleast_1d(values)})
        fit.settled[option] = list(values) if np.ndim(values) else values
        tipping = self.tipping_points()
        fit |= {name: Estimate(value) for name, value in tipping.items() if value is not None}
        fit.notes += self.describe(tipping)
        return fit

    def describe(self, tipping: dict[str, float | None]) -> list[str]:
        _, lower, upper = self.limits(float(self.at(0.0)))
        change = "first excludes" if lower <= 0 <= upper else "first includes"
        span = f"for any {self.name} from {self.at(-_REACH):.3g} to {self.at(_REACH):.3g}"
        zero, edge = tipping["tipping_point"], tipping["interval_tipping_point"]
        return [
            f"The estimate does not reach 0 {span}."
            if zero is None
            else f"The estimate reaches 0 at {self.name} = {zero:.3g}.",
            f"Whether the interval includes 0 does not change {span}."
            if edge is None
            else f"The interval {change} 0 at {self.name} = {edge:.3g}.",
        ]


def nace_curve(trial: Trial, method: str, level: float, shared_slopes: bool | None = None) -> Curve:
    def cace(nace: float) -> Estimate:
        if method == "wald":
            found = instrumented(trial, nace)["cace"]
            return Estimate(found.value, found.se, found.df)
        return joint_fit(trial, er_joint, nace=nace, shared_slopes=shared_slopes, estimands=["cace"])["cace"]

    if method not in ("wald", "er_joint"):
        raise InputError(f"method must be wald or er_joint, not {method}.")
    if trial.shares["never-takers"] == 0:
        raise FitError("there are no never-takers, so the NACE plays no part")
    return Curve("nace", cace, float(trial.y.std()), level)


def joint_fit(trial: Trial, estimator: Any, **options: Any) -> Any:
    """Another bundled estimator, on a trial that has been read already."""
    covariates = dict(zip(trial.names[1:], trial.trials.covariates[trial.position], strict=True))
    columns = {"\0y": trial.y, "\0z": trial.z, "\0s": trial.s, "\0cluster": trial.cluster, **covariates}
    cluster = None if trial.cluster is None else "\0cluster"
    return estimator(columns, "\0y", "\0z", "\0s", list(covariates), cluster=cluster, **options)


def deviation_curve(trial: Trial, scale: str, level: float, treated_ratio: float = 1.0) -> Curve:
    """Among controls with S = 0, compliers have the share q and the mean μ_c, and μ = q·μ_c + (1 − q)·μ_n.

    The assumed deviation gives μ_c (Nguyen, Stuart, Scharfstein & Ogburn; Ding & Lu 2017). Each row
    contributes μ_c + ∂μ_c/∂μ·(Y − μ), so an error in the model for μ matters only to second order.
    """
    if scale not in ("mean_difference", "standardized", "mean_ratio", "odds_ratio"):
        raise InputError(f"scale must be mean_difference, standardized, mean_ratio or odds_ratio, not {scale}.")
    y, controls = trial.y, trial.cell(0, 0)
    if (scale == "mean_ratio" or treated_ratio != 1) and y.min() < 0:
        raise FitError("a ratio of means needs an outcome that is never negative")
    if scale == "odds_ratio" and not (trial.binary and (y.min(), y.max()) == (0, 1)):
        raise FitError("scale=odds_ratio needs an outcome of 0s and 1s")
    if treated_ratio != 1 and not trial.two_sided:
        raise FitError("treated_ratio compares compliers with always-takers, and this trial has none")
    scores, mean = Scores(trial), fitted_means(trial.design, y, controls, trial.binary)
    sd = float((y - mean)[controls].std())
    treated = scores.stratum_mean("cace", 1, lambda p1, p0: y * treated_ratio * p1 / (treated_ratio * (p1 - p0) + p0))

    def cace(assumed: float) -> Estimate:
        if scale.endswith("ratio") and assumed <= 0:
            raise InputError(f"A {scale} must be positive.")

        def outcome(p1: Any, p0: Any) -> Any:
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

        control = scores.stratum_mean("cace", 0, outcome)
        return estimate(treated[0] - control[0], treated[1] - control[1], trial.cluster)

    return Curve(scale, cace, {"mean_difference": float(y.std()), "standardized": 1.0}.get(scale, 0.0), level)


@on_trial
def er_sensitivity(
    trial: Trial,
    assumed_nace: Sequence[float] | None = None,
    method: Literal["wald", "er_joint"] = "wald",
    shared_slopes: bool | None = None,
    level: float = 0.95,
) -> Fit:
    """The CACE at each assumed NACE, and the NACEs at which the conclusion tips."""
    return nace_curve(trial, method, level, shared_slopes).fit("assumed_nace", assumed_nace)


@on_trial
def pi_sensitivity(
    trial: Trial,
    assumed_deviation: Sequence[float] | None = None,
    scale: Scale = "mean_difference",
    treated_ratio: float = 1.0,
    level: float = 0.95,
) -> Fit:
    """The weighted CACE at each assumed deviation from principal ignorability, and where the conclusion tips.

    The deviation is of compliers from never-takers under control, given the covariates. In a two-sided
    trial, ``treated_ratio`` is the compliers' mean over the always-takers' under treatment.
    """
    return deviation_curve(trial, scale, level, treated_ratio).fit("assumed_deviation", assumed_deviation)
