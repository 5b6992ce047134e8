"""The CACE when the exclusion restriction, or principal ignorability, fails by a stated amount."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from simstudy.contract import Estimate, Fit, FitError, InputError
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.regression import fitted_means, variance
from simstudy.methods.principal.instrument import StandardError, instrumented, wald
from simstudy.methods.principal.joint import Family, Starts, er_joint
from simstudy.methods.principal.scores import AssignmentModel, Scores
from simstudy.methods.principal.trial import Trial, on_trial
from simstudy.methods.principal.weighting import pi_weighting
from simstudy.methods.wording import significant

Scale = Literal["mean_difference", "standardized", "mean_ratio", "odds_ratio"]
_REACH = 2.0  # how far tipping points are sought: in SDs of the outcome, or in logs of a ratio
_STEPS = 40


def limits(found: Estimate, level: float) -> tuple[float, float]:
    """Give the confidence limits that ``fit`` prints for an estimate.

    Parameters
    ----------
    found
        The estimate.
    level
        The confidence level, for an estimate that has no limits of its own.

    Returns
    -------
    tuple of float
        Its own limits, or else the estimate ± t·SE. They are NaN where there is no SE or no finite interval.
    """
    from scipy import special

    if found.lower is not None:
        return (math.nan, math.nan) if found.two_rays or math.isinf(found.lower) else (found.lower, found.upper)
    reach = float(special.stdtrit(found.df or math.inf, (1 + level) / 2)) * (found.se or math.nan)
    return found.value - reach, found.value + reach


def _p_value(found: Estimate) -> float:
    from scipy import special

    if found.p_value is not None:
        return float(found.p_value)
    return 2 * float(special.stdtr(found.df or math.inf, -abs(found.value) / (found.se or math.nan)))


@dataclass(frozen=True)
class Curve:
    name: str  # of the assumed quantity
    cace: Callable[[float], Estimate]
    unit: float  # of the outcome's SD, for a difference; 0 for a ratio
    level: float
    beside: Fit  # the fit of the estimator that the curve passes through

    def at(self, distance: Any) -> Any:
        """The assumed value at a distance from no violation."""
        return distance * self.unit if self.unit else np.exp(distance)

    def tipping_points(self) -> tuple[dict[str, float], list[str]]:
        """The nearest assumed values at which the estimate is 0 and at which a limit is, and a sentence on each."""

        @functools.cache
        def cace(distance: float) -> Estimate:
            try:
                return self.cace(float(self.at(distance)))
            except FitError:
                return Estimate(math.nan)

        def margin(distance: float) -> float:
            """It is positive where the interval includes 0."""
            return _p_value(cace(distance)) - (1 - self.level)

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
        if self.beside.needs_bootstrap:
            notes.append("That is the interval from the SE's formula, not from a bootstrap, and it may be too narrow.")
        roots = {"tipping_point": zero, "interval_tipping_point": edge}
        return {name: float(self.at(root)) for name, root in roots.items() if root is not None}, notes

    def fit(self, option: str, values: Sequence[float] | None, tipping_points: bool) -> Fit:
        if values is None:
            values = [float(f"{value:.2g}") for value in self.at(np.array([-0.5, -0.25, 0, 0.25, 0.5]))]
        assumed = np.atleast_1d(values).astype(float).tolist()
        fit = Fit({f"cace[{self.name}={significant(value, 6)}]": self.cace(value) for value in assumed})
        # Tipping points get no SE, so no resample seeks them.
        fit.settled |= {option: assumed, "tipping_points": False}
        fit.needs_bootstrap = self.beside.needs_bootstrap
        if self.beside.bootstrap_df:
            fit.bootstrap_df = dict.fromkeys(fit, self.beside.bootstrap_df["cace"])
        if tipping_points:
            tipping, fit.notes = self.tipping_points()
            fit |= {name: Estimate(value) for name, value in tipping.items()}
        fit.check = self.beside.check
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


def nace_curve(trial: Trial, method: str, level: float, **options: object) -> Curve:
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
    given = _options_of(wald if method == "wald" else er_joint, options, f"With method={method}, er_sensitivity")

    def fit(nace: float) -> Fit:
        if method == "wald":
            kind = {"kind": given["standard_error"]} if given else {}
            return instrumented(trial, nace, level=level, **kind)
        found: Fit = joint_fit(trial, er_joint, nace=nace, estimands=["cace"], **given)
        return found

    if trial.shares["never-takers"] == 0:
        raise FitError("there are no never-takers, so the NACE plays no part")
    return Curve("nace", lambda nace: fit(nace)["cace"], float(trial.y.std()), level, fit(0.0))


def _options_of(estimator: Callable[..., Fit], options: Mapping[str, object], who: str) -> dict[str, Any]:
    """The options to hand on. Those that are None are left out, so that the estimator's own defaults hold."""
    given = {name: value for name, value in options.items() if value is not None}
    if unknown := sorted(given.keys() - inspect.signature(estimator).parameters.keys()):
        raise InputError(f"{who} has no use for {', '.join(unknown)}: {estimator.__name__} has no such option.")
    return given


def joint_fit(trial: Trial, estimator: Any, **options: Any) -> Any:
    """Another bundled estimator, on a trial that has been read already."""
    covariates = dict(zip(trial.names[1:], trial.trials.covariates[trial.position], strict=True))
    columns = {"\0y": trial.y, "\0z": trial.z, "\0s": trial.s, "\0cluster": trial.cluster, **covariates}
    cluster = None if trial.cluster is None else "\0cluster"
    return estimator(columns, "\0y", "\0z", "\0s", list(covariates), cluster=cluster, **options)


def deviation_curve(
    trial: Trial,
    scale: str,
    level: float,
    treated_ratio: float = 1.0,
    adjust_outcome: bool | None = None,
    assignment_model: str | None = None,
    score_model: str = "by_arm",
    standard_error: str | None = None,
) -> Curve:
    """Trace ``pi_weighting``'s CACE, less the bias that an assumed deviation from ignorability gives it.

    Among controls with S = 0, compliers have the share q and the mean μ_c, and μ = q·μ_c + (1 − q)·μ_n. The
    deviation gives μ_c (Nguyen, Stuart, Scharfstein & Ogburn; Ding & Lu 2017), and the bias is the compliers' weighted
    mean of μ_c − μ. Each row contributes μ_c + ∂μ_c/∂μ·(Y − μ) − Y, so an error in the model for μ matters only to
    second order.

    Parameters
    ----------
    trial
        The trial.
    scale, level, treated_ratio, adjust_outcome, assignment_model, score_model, standard_error
        As for :func:`pi_sensitivity`.

    Returns
    -------
    Curve
        On that scale.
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
    if not treated_ratio > 0:
        raise InputError("treated_ratio must be positive.")
    if score_model == "multinomial" and trial.two_sided:
        raise FitError("with always-takers, the sensitivity analysis is only of score_model=by_arm")
    scores = Scores(trial, (assignment_model or "logistic") if trial.two_sided else "constant")
    options = {"adjust_outcome": adjust_outcome, "assignment_model": assignment_model, "score_model": score_model}
    given = _options_of(pi_weighting, options | {"standard_error": standard_error}, "pi_sensitivity")
    beside = joint_fit(trial, pi_weighting, estimands=["cace"], **given)
    unmoved, influence = beside["cace"], _weighting_influence(scores, adjust_outcome is None or adjust_outcome)
    mean = fitted_means(trial.design, y, controls, trial.binary)
    sd = float((y - mean)[controls].std())
    treated = scores.stratum_mean(
        "cace", 1, lambda p1, p0: y * (treated_ratio - 1) * p0 / (treated_ratio * (p1 - p0) + p0)
    )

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

        control = scores.stratum_mean("cace", 0, lambda p1, p0: outcome(p1, p0) - y)
        # As a multiple of pi_weighting's SE, so that any small-sample correction of that one carries over.
        growth = variance(influence + treated[1] - control[1], trial.cluster) / variance(influence, trial.cluster)
        return replace(unmoved, value=unmoved.value + treated[0] - control[0], se=unmoved.se * math.sqrt(growth))

    return Curve(scale, cace, {"mean_difference": float(y.std()), "standardized": 1.0}.get(scale, 0.0), level, beside)


def _weighting_influence(scores: Scores, adjusted: bool) -> Floats:
    """Each row's influence on ``pi_weighting``'s CACE, which its kernel does not keep.

    For the regression on d = (1, X, Z) with weights w, it is the last element of (Σ w·d·d')⁻¹·w·d·(Y − d'θ), plus
    the logit's share (M-estimation). A control's weight is π, so ∂log(w)/∂(log odds) is 1 − π.
    """
    trial, logit = scores.trial, scores.models[0]
    if trial.two_sided or not adjusted or logit is None:
        return scores.stratum_mean("cace", 1)[1] - scores.stratum_mean("cace", 0)[1]
    design, weight = np.vstack([trial.design, trial.z]), np.where(trial.treated, trial.s, scores.p1)
    contrasts = np.linalg.solve((design * weight) @ design.T, design * weight)
    centred = trial.y - trial.y.mean()
    own: Floats = contrasts[-1] * (centred - contrasts @ centred @ design)
    return own + logit.influence(own * ~trial.treated * (1 - scores.p1))


@on_trial
def er_sensitivity(
    trial: Trial,
    assumed_nace: Sequence[float] | None = None,
    method: Literal["wald", "er_joint"] = "wald",
    standard_error: Literal[StandardError, "auto"] | None = None,
    shared_slopes: bool | None = None,
    adjust_outcome: bool | None = None,
    family: Family | None = None,
    starts: Starts = None,
    tipping_points: bool = True,
    level: float = 0.95,
) -> Fit:
    """The CACE at each assumed NACE, and the NACEs at which the conclusion tips.

    Parameters
    ----------
    assumed_nace
        Effects of assignment on never-takers. By default five, up to half an SD of the outcome each way.
    method
        The estimator. At a NACE of 0 the estimate, SE and limits are its own.
    standard_error
        As for that estimator.
    shared_slopes, adjust_outcome, family, starts
        As for ``er_joint``, and only with that method.
    tipping_points
        Whether to search for them.
    level
        The confidence level.

    Returns
    -------
    Fit
        ``cace[nace=...]`` for each value, ``tipping_point`` and ``interval_tipping_point``.
    """
    joint = {"shared_slopes": shared_slopes, "adjust_outcome": adjust_outcome, "family": family, "starts": starts}
    curve = nace_curve(trial, method, level, standard_error=standard_error, **joint)
    return curve.fit("assumed_nace", assumed_nace, tipping_points)


@on_trial
def pi_sensitivity(
    trial: Trial,
    assumed_deviation: Sequence[float] | None = None,
    scale: Scale = "mean_difference",
    treated_ratio: float = 1.0,
    adjust_outcome: bool | None = None,
    assignment_model: AssignmentModel | None = None,
    score_model: Literal["by_arm", "multinomial"] = "by_arm",
    standard_error: Literal["auto", "hc0"] | None = None,
    tipping_points: bool = True,
    level: float = 0.95,
) -> Fit:
    """``pi_weighting``'s CACE at each assumed deviation from principal ignorability, and where the conclusion tips.

    Parameters
    ----------
    assumed_deviation
        Of compliers from never-takers under control, given the covariates. With none (a difference of 0 or a ratio
        of 1) the estimate and SE are ``pi_weighting``'s.
    scale
        What the deviation measures.
    treated_ratio
        In a two-sided trial, the compliers' mean over the always-takers' under treatment.
    adjust_outcome, assignment_model, score_model, standard_error
        As for ``pi_weighting``.
    tipping_points
        Whether to search for them.
    level
        The confidence level.

    Returns
    -------
    Fit
        ``cace[scale=...]`` for each value, ``tipping_point`` and ``interval_tipping_point``.
    """
    curve = deviation_curve(
        trial, scale, level, treated_ratio, adjust_outcome, assignment_model, score_model, standard_error
    )
    return curve.fit("assumed_deviation", assumed_deviation, tipping_points)
