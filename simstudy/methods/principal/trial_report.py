"""The figures of a fit to a real trial, and the sections that it adds to its report, in a trialist's words."""

import functools
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from simstudy import style
from simstudy.contract import Estimate, FitError, InputError, Section
from simstudy.methods.balance_figure import balance_height, draw_balance
from simstudy.methods.principal import diagnostics
from simstudy.methods.principal.block_estimates import sole_fit
from simstudy.methods.principal.bounds import cace_bounds, population_bounds
from simstudy.methods.principal.instrument import WEAK_F, instrumented
from simstudy.methods.principal.joint import fit_joint_model
from simstudy.methods.principal.scores import Scores
from simstudy.methods.principal.sensitivity import Curve, deviation_curve, inference, nace_curve
from simstudy.methods.principal.trial import Trial
from simstudy.methods.principal.weighting import fit_weighting
from simstudy.methods.wording import significant

if TYPE_CHECKING:
    from simstudy.methods.principal.roles import TrialFit

Part: TypeAlias = str | pd.DataFrame | style.Figure

_ER = "Being offered the treatment changes nothing unless it changes whether one takes it (the exclusion restriction)."
_PI = (
    "Among people with the same covariates, those who would take the treatment and those who would not have the same "
    "average outcome without it (principal ignorability). Being offered it may affect everyone."
)
_ASSUMPTIONS = {
    "er_joint": f"{_ER} It also models the outcome's distribution; a skewed outcome can bias it.",
    "wald": f"{_ER} It needs no model for the outcome, and pays with a wider interval.",
    "pi_weighting": _PI,
    "pi_matching": _PI,
    "pi_joint": f"{_PI} It also models the outcome's distribution.",
    "pi_multiply_robust": f"{_PI} One of its three working models may be wrong.",
    "itt": "Only randomisation. It estimates the effect of being offered the treatment, not of taking it.",
    "as_treated": "That those who took the treatment are like those who did not. Randomisation does not ensure this.",
    "per_protocol": "That those who did as assigned are alike in the two arms. Randomisation does not ensure this.",
}
_IMBALANCE = 0.1
_NO_COVARIATES = "There are no covariates, so everyone has the same principal score."
_CURVE_CAPTION = (
    "Bands are confidence intervals, and diamonds are tipping points. The axis spans one SD of the outcome each way."
)


def overlap(fit: "TrialFit") -> style.Figure:
    """Draw the principal scores of each group, and the covariates' balance before and after weighting."""
    trial = fit.trial()
    if len(trial.names) == 1:
        raise InputError(_NO_COVARIATES)
    scores = Scores(trial)
    return _overlap_figure(scores, diagnostics.balance(scores)[0])


def er_sensitivity(fit: "TrialFit", level: float = 0.95) -> style.Figure:
    """Draw the CACE against the assumed NACE."""
    return _figure_in(_without_exclusion(fit.trial(), level))


def pi_sensitivity(fit: "TrialFit", level: float = 0.95) -> style.Figure:
    """Draw the CACE against the assumed deviation from principal ignorability."""
    return _figure_in(_without_ignorability(fit.trial(), level))


def _figure_in(parts: list[Part]) -> style.Figure:
    """Return a section's figure. If it has no curve to show, the section's text says why."""
    for part in parts:
        if isinstance(part, style.Figure) and part.axes[0].collections:
            return part
    raise FitError(" ".join(part for part in parts if isinstance(part, str) and part != _CURVE_CAPTION))


FIGURES = {figure.__name__: figure for figure in (overlap, er_sensitivity, pi_sensitivity)}


def sections(fit: "TrialFit", level: float) -> list[Section]:
    if fit.read is None:
        return []
    trial = fit.trial()
    shared = {
        "Who took the treatment": _uptake,
        "Each method's check on the other": _cross_checks,
        "Overlap and balance": _overlap,
        "If the exclusion restriction fails": _without_exclusion,
        "If principal ignorability fails": _without_ignorability,
        "Bounds": _bounds,
    }
    assumed = [
        "All of these assume randomisation, that one person's assignment does not affect another, and that nobody "
        "takes the treatment only when not offered it. The CACE is the average effect among compliers, who take "
        "the treatment if and only if it is offered. The NACE and AACE are the effects of the offer among "
        "never-takers and always-takers. alpha_c and alpha_n are the compliers' and never-takers' mean outcomes "
        "under control.",
        *([f"{fit.estimator}: {_ASSUMPTIONS[fit.estimator]}"] if fit.estimator in _ASSUMPTIONS else []),
    ]
    return [
        *(Section(title, functools.partial(build, trial, level)) for title, build in shared.items()),
        Section("What each method assumes", lambda: assumed, adds=True),
    ]


def _uptake(trial: Trial, level: float) -> list[Part]:
    if trial.full_compliance:
        return [diagnostics.counts(trial), "Everyone received what they were assigned."]
    robust = weakest = instrumented(trial)["first_stage_f"].value
    text = f"{robust:.1f} with the robust variance"
    if trial.cluster is None:
        classical = instrumented(trial, kind="classical")["first_stage_f"].value
        text += f" and {classical:.1f} with the classical one"
        weakest = min(robust, classical)
    verdict = "That is weak: rely on the Anderson-Rubin limits." if weakest < WEAK_F else "That is not weak."
    return [
        diagnostics.counts(trial),
        diagnostics.shares(trial),
        f"First-stage strength: the F statistic for assignment is {text}. Below about {WEAK_F:g} is weak by "
        f"convention. {verdict}",
    ]


def _cross_checks(trial: Trial, level: float) -> list[Part]:
    def verdict(name: str, found: Estimate, assumption: str) -> str:
        lower, upper, _ = inference(found, level)
        reading = "consistent with" if lower <= 0 <= upper else "evidence against"
        interval = f"{100 * level:g}% interval {significant(lower)} to {significant(upper)}"
        return f"{name} is {significant(found.value)} ({interval}). That is {reading} {assumption}."

    if trial.full_compliance:
        return ["With full compliance there is nothing to check."]
    parts: list[Part] = [
        "This section and those below use each method with its default options. Neither assumption can be "
        "tested alone. Each check holds only if the checking method's own assumption does."
    ]
    try:
        nace = sole_fit(fit_weighting(trial.trials))["nace"]
        name = "By weighting, the effect of the offer on never-takers"
        parts.append(verdict(name, nace, "the exclusion restriction"))
    except FitError as error:
        parts.append(f"Weighting gives no check: {error}.")
    try:
        joint = sole_fit(fit_joint_model(trial.trials, "exclusion", estimands=["pi_deviation"]))
        if (gap := joint["pi_deviation"]).se is None:
            raise FitError("its maximum is on the boundary")
        name = "By the joint model, the gap between compliers and never-takers under control, at the same covariates,"
        parts += [verdict(name, gap, "principal ignorability"), *joint.warnings]
    except FitError as error:
        parts.append(f"The joint model gives no check: {error}.")
    implied = diagnostics.implications(trial)
    broken = implied[implied["implied share"] < 0]
    clear = (broken["implied share"] < -2 * broken["se"]).any()
    count = "1 is" if len(broken) == 1 else f"{len(broken)} are"
    margin = "more than twice the SE at worst" if clear else "less than twice the SE"
    finding = "None is." if broken.empty else f"{count}, by {margin}."
    rule = f"Under the exclusion restriction, no share below may be negative. {finding} Passing does not prove it."
    return [*parts, rule, implied]


def _overlap(trial: Trial, level: float) -> list[Part]:
    if len(trial.names) == 1:
        return [_NO_COVARIATES]
    scores = Scores(trial)
    table, effective = diagnostics.balance(scores)
    left = table.loc[(table.filter(like="after").abs() > _IMBALANCE).any(axis="columns"), "covariate"]
    with style.look():
        figure = _overlap_figure(scores, table)
    return [
        "The covariates tell those who took the treatment from those who did not with an AUC of "
        f"{diagnostics.auc(scores):.2f}; "
        "0.5 is no better than chance. The better they do, the less either method leans on its assumption. The "
        f"weighted controls count as {' and '.join(f'{n:.0f} for {name}' for name, n in effective.items())}.",
        f"After weighting, the arms still differ by over {_IMBALANCE} SD in: {', '.join(left)}."
        if len(left)
        else f"After weighting, no covariate differs between the arms by over {_IMBALANCE} SD.",
        *scores.notes(),
        figure,
        diagnostics.overlap(scores),
        table,
    ]


def _overlap_figure(scores: Scores, table: pd.DataFrame) -> style.Figure:
    """The scores above the balance, since side by side the covariates' names would leave the axes no room."""
    trial = scores.trial
    score = scores.p1 - scores.p0
    names = table["covariate"].tolist()
    heights = [2.4, balance_height(names)]
    figure = style.new_figure(6.4, sum(heights))
    rows_of_figure = figure.add_gridspec(2, 1, height_ratios=heights)
    histogram, dots = (figure.add_subfigure(rows_of_figure[row]).subplots() for row in (0, 1))
    control, treated = diagnostics.arms(trial, "assigned", ("controls", "treated"))
    groups = {diagnostics.cell_name(trial, 1, took): trial.cell(1, took) for took in (1, 0)} | {control: ~trial.treated}
    edges = np.histogram_bin_edges(score, 15).tolist()
    for (name, rows), line in zip(groups.items(), style.LINES, strict=False):
        histogram.hist(score[rows], edges, density=True, histtype="step", label=name, linestyle=line, linewidth=1.2)
    histogram.set(xlabel="Probability of being a complier", ylabel="Density")
    histogram.legend(loc="upper left", bbox_to_anchor=(1, 1))
    compliers = "Treated compliers" if treated == "treated" else f"Compliers in {treated}"
    before, after = (table[f"compliers, {when}"].tolist() for when in ("before", "after"))
    draw_balance(dots, names, before, after, f"{compliers} less {control}, in SDs", _IMBALANCE)
    return figure


def _without_exclusion(trial: Trial, level: float) -> list[Part]:
    curves = {}
    parts: list[Part] = []
    for method in ["wald"] if trial.binary else ["wald", "er_joint"]:
        try:
            curves[method] = nace_curve(trial, method, level)
        except FitError as error:
            parts.append(f"{method} gives no curve: {error}.")
    if curves:
        parts += _curves(curves, "Assumed effect of the offer on never-takers (NACE)")
    return parts


def _without_ignorability(trial: Trial, level: float) -> list[Part]:
    curves = {"pi_weighting": deviation_curve(trial, "mean_difference", level)}
    return _curves(curves, "Assumed gap under control: compliers less never-takers with the same covariates")


def _curves(curves: dict[str, Curve], label: str) -> list[Part]:
    parts: list[Part] = []
    with style.look():
        figure = style.new_figure(5.6, 3.0)
        ax = figure.subplots()
        for (name, curve), colour, line in zip(curves.items(), style.COLOURS, style.LINES, strict=False):
            assumed = [curve.at(distance) for distance in np.linspace(-1, 1, 41).tolist()]
            try:
                tipping, notes = curve.tipping_points()
                points = [curve.cace(x) for x in assumed]
            except FitError as error:
                parts.append(f"{name} gives no curve: {error}.")
                continue
            value, lower, upper, _ = np.array([(point.value, *inference(point, curve.level)) for point in points]).T
            if np.isnan(lower).any():
                notes.append("Where it has no band, it has no finite interval.")
            parts.append(f"{name}: {' '.join(notes)}")
            ax.fill_between(assumed, lower, upper, color=colour, alpha=0.18, linewidth=0)
            ax.plot(assumed, value, color=colour, linestyle=line, label=name)
            marks = [x for x in tipping.values() if abs(x) <= assumed[-1]]
            ax.plot(marks, [0] * len(marks), "D", color=colour)
        ax.axhline(0, **style.TARGET)
        ax.axvline(0, **style.TARGET)
        ax.set(xlabel=label, ylabel="CACE")
        figure.legend(loc="outside upper center", ncols=2)
    return [*parts, figure, _CURVE_CAPTION]


def _bounds(trial: Trial, level: float) -> list[Part]:
    rows = []
    notes = ["Bounds say what the data allow under weaker assumptions."]
    try:
        average = cace_bounds(trial)
        notes += average.notes
        for prefix, assumption in (("same_sign_", "of the same sign"), ("", "of either sign")):
            if f"{prefix}lower" in average:
                ends = [average[prefix + end].value for end in ("lower", "upper")]
                rows.append(("CACE", f"The NACE is no larger than the CACE, and {assumption}", *ends))
    except FitError as error:
        notes.append(f"There are no bounds on the CACE: {error}.")
    if trial.binary:
        try:
            ends = [bound.value for bound in population_bounds(trial).values()]
            rows.append(("Effect on everyone", "The exclusion restriction (Balke-Pearl)", *ends))
        except FitError as error:
            notes.append(f"There are no Balke-Pearl bounds: {error}.")
    return [*notes, pd.DataFrame(rows, columns=["bounds on", "assuming", "lower", "upper"])]
