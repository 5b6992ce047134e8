"""The figures of a random-intercept fit, and the sections of its report."""

import math
from collections.abc import Hashable

import numpy as np

from simstudy import style
from simstudy.contract import FitError, Section
from simstudy.methods.numerics.compiled import Floats, Integers
from simstudy.methods.regression.mixed import RandomInterceptFit
from simstudy.methods.regression.report import residuals
from simstudy.tables import Category, find_column

_MOST_LINES = 300


def growth(fit: RandomInterceptFit, x: str | None = None, count: int = 9) -> style.Figure:
    """A panel for each of a few random groups, with its rows and its fitted line."""
    x, along = _time(fit, x)
    y, fitted = fit.model.numeric_outcome(), fit.predict().to_numpy()
    groups = _some_groups(fit, along, count)
    figure = style.new_figure(6.4, 0.6 + 1.4 * math.ceil(len(groups) / 3))
    axes = figure.subplots(math.ceil(len(groups) / 3), 3, sharex=True, sharey=True, squeeze=False).ravel()
    for ax, (label, rows) in zip(axes, groups.items(), strict=False):
        ax.plot(along[rows], y[rows], "o", markersize=2.5)
        ax.plot(along[rows], fitted[rows], color=style.COLOURS[1])
        ax.set_title(f"{fit.model.group_name} = {label}")
    for ax in axes[len(groups) :]:
        ax.set_visible(False)
    figure.supxlabel(f"{x}; lines are fitted")
    figure.supylabel(fit.model.outcome_name)
    return figure


def spaghetti(fit: RandomInterceptFit, x: str | None = None) -> style.Figure:
    """A line for each group, and a smooth mean."""
    from statsmodels.nonparametric.smoothers_lowess import lowess

    x, along = _time(fit, x)
    y = fit.model.numeric_outcome()
    figure = style.new_figure(6.4, 3.4)
    ax = figure.subplots()
    groups = _some_groups(fit, along, _MOST_LINES)
    for rows in groups.values():
        ax.plot(along[rows], y[rows], color=style.GREY, alpha=0.25, linewidth=0.6)
    ax.plot(*lowess(y, along, frac=0.5, it=0, delta=0.01 * np.ptp(along)).T, linewidth=2, label="LOWESS of all rows")
    ax.set(xlabel=x, ylabel=fit.model.outcome_name, title=f"{len(groups):,} of {len(fit.effects):,} groups")
    ax.legend()
    return figure


def group_effects(fit: RandomInterceptFit) -> style.Figure:
    table = fit.group_effects()
    figure = style.new_figure(6.4, 2.8)
    table = table.sample(min(len(table), _MOST_LINES), random_state=0).sort_values("effect")
    ax = figure.subplots()
    ax.errorbar(range(len(table)), table["effect"], 2 * table["sd"], fmt="o", markersize=2, elinewidth=0.5)
    ax.axhline(0, **style.TARGET)
    ax.set(xticks=[], xlabel=f"{len(table):,} of {len(fit.effects):,} groups, ranked", ylabel="Predicted effect ± 2 SD")
    return figure


FIGURES = {figure.__name__: figure for figure in (growth, spaghetti, group_effects, residuals)}


def sections(fit: RandomInterceptFit, level: float) -> list[Section]:
    table = [fit.group_effects().reset_index()] if len(fit.effects) <= _MOST_LINES else []
    return [
        Section("Growth", lambda: [fit.plot("growth"), fit.plot("spaghetti")]),
        Section("Residuals", lambda: ["With random intercepts:", fit.plot("residuals")], adds=True),
        Section("Predicted group effects", lambda: [fit.plot("group_effects"), *table]),
    ]


def _time(fit: RandomInterceptFit, x: str | None) -> tuple[str, Floats]:
    """By default, the numeric predictor that varies most within groups."""
    columns = {name: fit.model.variables[name] for name in fit.model.predictors}
    numeric = {name: column for name, column in columns.items() if not isinstance(column, Category)}
    if not numeric:
        raise FitError("growth is drawn along a numeric predictor, and the model has none")

    def share_within(name: str) -> float:
        means = np.bincount(fit.groups.codes, numeric[name]) / fit.groups.counts()
        return float((numeric[name] - means[fit.groups.codes]).var() / numeric[name].var())

    x = find_column(numeric, x) if x else max(numeric, key=share_within)
    return x, numeric[x]


def _some_groups(fit: RandomInterceptFit, along: Floats, count: int) -> dict[Hashable, Integers]:
    """The rows of random groups, in order. Groups with one row come last."""
    groups = fit.groups
    shuffled = np.random.default_rng(0).permutation(len(groups.levels))
    chosen = np.sort(shuffled[np.argsort(groups.counts()[shuffled] < 2, kind="stable")][:count])
    members = {groups.levels[code]: np.flatnonzero(groups.codes == code) for code in chosen}
    return {label: rows[along[rows].argsort()] for label, rows in members.items()}
