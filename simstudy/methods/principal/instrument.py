"""Assignment as an instrument (Angrist, Imbens & Rubin 1996), and the regression that compares two groups."""

import math
from functools import cached_property
from typing import Literal

import numpy as np

from simstudy.contract import Estimate, Fit, FitError
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.linear import independent
from simstudy.methods.numerics.regression import Errors, LeastSquares, standardised, without_se
from simstudy.methods.principal.trial import ALL_TOOK, NO_COMPLIERS, Trial

StandardError = Literal["hc0", "hc1", "hc2", "hc3", "classical"]
WEAK_F = 10.0


class Comparison:
    """Regressions on the covariates and the column ``assigned`` or ``received``, for that column's coefficient."""

    def __init__(self, trial: Trial, role: str, kind: str = "hc2", weight: Floats | None = None) -> None:
        self.kind = kind
        self.cluster = trial.cluster
        self.name = name = trial.roles[role]
        indicator = trial.z if role == "assigned" else trial.took.astype(float)
        where = "" if weight is None else ", among the rows compared"
        try:
            self.regression = LeastSquares(np.vstack([trial.design, indicator]), [*trial.names, name], weight, where)
        except FitError:
            _refuse_copy(trial, indicator, name)
            raise
        self.errors = Errors(self.regression, kind, trial.cluster, first=-1)

    @cached_property
    def df(self) -> float | None:
        """None for normal limits. Refuses a comparison that rests on one row or cluster."""
        if self.cluster is None and self.kind in ("hc0", "hc1", "hc3"):
            return None
        df = self.errors.degrees_of_freedom(np.eye(len(self.regression.design))[-1:])
        without_se([self.name], df, self.cluster is not None)
        return float(df[0])

    def covariance(self, residuals: Floats, others: Floats) -> float:
        """Of the coefficients in the two regressions that left these residuals."""
        return float(self.errors.covariance(residuals, others)[0, 0])

    def effect(self, outcome: Floats) -> Estimate:
        value, residuals = self.regression.fit(outcome)
        return Estimate(value, math.sqrt(self.covariance(residuals, residuals)), self.df)


def _refuse_copy(trial: Trial, column: Floats, name: str) -> None:
    """Name the covariates, if they reproduce a column that varies."""
    columns = standardised(np.vstack([trial.design[1:], column]))
    *kept, is_new = independent(columns @ columns.T)
    design = trial.design[kept]
    if not is_new and columns[-1].any() and len(column) > len(design) + 1:
        slopes = np.linalg.solve(design @ design.T, design @ columns[-1])
        copies = [f"'{term}'" for term in np.array(trial.names)[kept][abs(slopes) > 1e-6 * abs(slopes).max()]]
        who = f"covariate {copies[0]} copies" if len(copies) == 1 else f"covariates {', '.join(copies)} together copy"
        raise FitError(f"the {who} '{name}': they are collinear, so no effect of it is left to estimate")


def instrumented(trial: Trial, nace: float = 0.0, kind: str = "hc2", level: float = 0.95) -> Fit:
    """Compute ``wald`` for a trial that has been read. ``kind`` is its option ``standard_error``."""
    from scipy import special

    comparison = Comparison(trial, "assigned", kind)
    outcome = trial.y - nace * trial.cell(1, 0) if nace else trial.y
    t_y, r_y = comparison.regression.fit(outcome)
    t_s, r_s = comparison.regression.fit(trial.s)
    is_dose = not ((trial.s == 0) | (trial.s == 1)).all()
    if abs(t_s) <= 1e-4 * np.ptp(trial.s):  # a covariate that copies the treatment leaves assignment no effect on it
        _refuse_copy(trial, trial.s, trial.roles["received"])
    if abs(t_s) <= 1e-12 * np.ptp(trial.s) or (t_s < 0 and not is_dose):
        raise FitError(NO_COMPLIERS)
    value = t_y / t_s
    r_s = 0 * r_s if trial.full_compliance else r_s
    v_y, v_ys, v_s = (comparison.covariance(*pair) for pair in ((r_y, r_y), (r_y, r_s), (r_s, r_s)))
    se = math.sqrt(comparison.covariance(*[r_y - value * r_s] * 2)) / abs(t_s)
    df = comparison.df or math.inf
    lower, upper, two_rays = _anderson_rubin(t_y, t_s, v_y, v_ys, v_s, float(special.stdtrit(df, (1 + level) / 2)) ** 2)
    p_value = 2 * float(special.stdtr(df, -abs(t_y) / math.sqrt(v_y))) if v_y > 0 else 0.0
    fit = Fit({"cace": Estimate(value, se, comparison.df, lower, upper, p_value, two_rays=two_rays)})
    if nace:
        fit.notes.append(f"Assumes a NACE of {nace:g}.")
    fit["first_stage"] = Estimate(t_s, math.sqrt(v_s), comparison.df)
    if trial.full_compliance:
        fit.notes.append(FULL_COMPLIANCE)
        return fit
    strength = t_s**2 / v_s if v_s > 0 else math.inf
    fit["first_stage_f"] = Estimate(strength)
    variance_name = kind if kind == "classical" else kind.upper()
    if trial.cluster is not None:
        variance_name = "cluster-robust (CR2)" if kind == "hc2" else "cluster-robust"
    fit.notes.append(
        f"Limits are the Anderson-Rubin set. first_stage_f is the squared t of assignment, with the {variance_name} "
        f"variance; its null distribution is {f'F(1, {round(df, 1):.10g})' if comparison.df else 'chi-square(1)'}."
    )
    if strength < WEAK_F:
        fit.notes.append(f"The instrument is weak (F = {strength:.1f}): trust the limits, not the estimate or its SE.")
    return fit


def _anderson_rubin(t_y: float, t_s: float, v_y: float, v_ys: float, v_s: float, q: float) -> tuple[float, float, bool]:
    """All b with (t_y − b·t_s)² ≤ q·(v_y − 2b·v_ys + b²·v_s): an interval, two rays or the whole line."""
    a, b, c = t_s**2 - q * v_s, t_y * t_s - q * v_ys, t_y**2 - q * v_y
    if a <= 0 and b * b <= a * c:
        return -math.inf, math.inf, False
    root = math.sqrt(max(b * b - a * c, 0.0))
    lower, upper = sorted((b + sign * root) / (a or -1e-300) for sign in (-1, 1))
    return lower, upper, a <= 0


FULL_COMPLIANCE = "Everyone received what they were assigned, so the CACE is the ITT effect."


def full_compliance(trial: Trial, kind: str = "hc2") -> Fit:
    """What any estimator of the CACE comes to when there are no never-takers."""
    if not trial.full_compliance:
        raise FitError(ALL_TOOK)
    return Fit({"cace": Comparison(trial, "assigned", kind).effect(trial.y)}, [FULL_COMPLIANCE])
