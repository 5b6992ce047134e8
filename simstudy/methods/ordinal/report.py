"""The figures of a cumulative link fit, and the sections of its report."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from simstudy import style
from simstudy.contract import FitError, Section, listed
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.ordinal.fit import OrdinalFit, population
from simstudy.methods.ordinal.uncertainty import category_averages
from simstudy.methods.wording import arm_names
from simstudy.tables import Category

_ARMS = {"control": {"color": style.COLOURS[0], "marker": "o"}, "treated": {"color": style.COLOURS[1], "marker": "s"}}
_SCALES = {"latent": "Latent", "mean_score": "Mean score"}
_CONTRAST = {"color": "black", "marker": "o"}
_REPLICATES, _MOST_ROWS, _MOST_PANELS = 1000, 2000, 12
_LONGEST_LINE = 30  # An upright label with more characters would not fit beside its panel.


def predictive_check(fit: OrdinalFit) -> style.Figure:
    """Observed counts, against 1,000 data sets drawn from the fit."""
    model = fit.model
    rng = np.random.default_rng(0)
    rows = np.arange(len(model.weight))
    people = model.weight.astype(np.int64)
    if subset := len(rows) > _MOST_ROWS:
        rows, people = np.unique(rng.choice(model.distinct_of, _MOST_ROWS, replace=False), return_counts=True)
    arm = model.distinct[model.treatment][rows] if model.treatment else np.zeros(len(rows))
    groups = np.unique(arm)[:, None] == arm
    columns = np.ascontiguousarray(model.columns[rows])
    replicas = []
    for theta in fit.uncertainty.draws(rng, _REPLICATES):
        chances = category_averages(model.shape, columns, np.ones((len(rows), 1)), theta[None], False, True)[0, :, 1:]
        chances = chances.clip(0)  # a draw from the normal approximation can put thresholds out of order
        replicas.append(groups @ rng.multinomial(people, chances / chances.sum(axis=1, keepdims=True)))
    middle, lower, upper = np.quantile(replicas, [0.5, (1 - model.level) / 2, (1 + model.level) / 2], axis=0)
    figure = style.new_figure(6.4, 2.6)
    titles = _arm_names(fit, (f"{model.treatment} = 0", f"{model.treatment} = 1")) if model.treatment else ("",)
    for number, ax in enumerate(np.atleast_1d(figure.subplots(1, len(groups), sharey=True))):
        observed = np.bincount(model.category[rows], people * groups[number], len(model.categories))
        ax.bar(range(len(observed)), observed, color="#BBD7EA")
        _intervals(ax, range(len(observed)), middle[number], lower[number], upper[number], **_CONTRAST)
        _categories(ax, fit)
        ax.set(title=titles[number], ylabel="" if number else "People")
    among = f", for {_MOST_ROWS:,} random rows" if subset else ""
    figure.suptitle(f"Bars are observed; points and {_percent(fit)} intervals are from replicated data{among}")
    return figure


def categories(fit: OrdinalFit) -> style.Figure:
    """Each category's probability in each arm, and their differences."""
    _need_treatment(fit)
    model = fit.model
    figure = style.new_figure(6.4, 2.6)
    left, right = figure.subplots(1, 2)
    stacks = fit.averages(target=model.target)
    places = np.arange(len(model.categories))
    for shift, (arm, look), label in zip((-0.12, 0.12), _ARMS.items(), _arm_names(fit), strict=True):
        chances = [stacks[f"probability_{arm}[{level}]"] for level in model.categories]
        _intervals(left, places + shift, *_limits(fit, chances), label=label, **look)
    effects = [stacks[f"category_ate[{level}]"] for level in model.categories]
    _intervals(right, places, *_limits(fit, effects), **_CONTRAST)
    right.axhline(0, **style.TARGET)
    figure.legend(loc="outside upper center", ncols=2)
    for ax, label in ((left, "Probability"), (right, _difference(fit))):
        _categories(ax, fit)
        ax.set_ylabel(f"{textwrap.fill(label, _LONGEST_LINE)},\nwith {_percent(fit)} intervals")
    return figure


def people(fit: OrdinalFit, count: int = 50) -> style.Figure:
    """Random people's predictions under both arms, and the contrasts, ranked."""
    table = _some_people(fit, count)
    scales = ["latent", "mean_score"] if fit.model.treatment_shifts else ["mean_score"]
    figure = style.new_figure(6.4, 2.3 * len(scales))
    for (left, right), scale in zip(figure.subplots(len(scales), 2, squeeze=False), scales, strict=True):
        _ranked(left, right, table, [f"{scale}_{arm}" for arm in _ARMS], f"{scale}_effect")
        left.set_ylabel(_SCALES[scale])
        right.set_ylabel(textwrap.fill(_difference(fit), _LONGEST_LINE))
    return _about_people(figure, fit, table)


def people_by_category(fit: OrdinalFit, count: int = 20) -> style.Figure:
    """The same for the probability of each category."""
    table = _some_people(fit, count)
    levels = fit.model.categories
    if len(levels) > _MOST_PANELS:
        raise FitError(f"this figure shows at most {_MOST_PANELS} categories")
    figure = style.new_figure(max(6.4, 1.1 * len(levels)), 3.8)
    axes = figure.subplots(2, len(levels), sharey="row")
    for (above, below), level in zip(axes.T, levels, strict=True):
        _ranked(above, below, table, [f"probability_{arm}[{level}]" for arm in _ARMS], f"category_effect[{level}]")
        above.set_title(str(level))
    axes[0, 0].set_ylabel(f"Probability of {fit.model.outcome}")
    axes[1, 0].set_ylabel(textwrap.fill(_difference(fit), 24))
    return _about_people(figure, fit, table)


def covariate_grid(fit: OrdinalFit, x: str | None = None, by: str | None = None) -> style.Figure:
    """Predictions under both arms along one covariate, with a panel for each level of another."""
    _need_treatment(fit)
    model = fit.model
    values = {name: _grid(model.distinct[name]) for name in model.covariates}
    if not values:
        raise FitError("the model has no covariates")
    x = x or max(values, key=lambda name: len(values[name]))
    by = by or next((name for name in values if name != x and len(values[name]) <= 3), None)
    scale = "latent" if model.treatment_shifts else "mean_score"
    panels = [{by: level} for level in values[by]] if by else [{}]
    figure = style.new_figure(6.4, 2.6)
    for ax, panel in zip(np.atleast_1d(figure.subplots(1, len(panels), sharey=True)), panels, strict=True):
        found = [fit.averages(at=panel | {x: value}) for value in values[x]]
        places = list(map(str, values[x])) if isinstance(model.distinct[x], Category) else values[x]
        for (arm, look), label in zip(_ARMS.items(), _arm_names(fit), strict=True):
            value, lower, upper = _limits(fit, [stacks[f"{scale}_{arm}_at"] for stacks in found])
            ax.fill_between(places, lower, upper, color=look["color"], alpha=0.2, linewidth=0)
            ax.plot(places, value, label=label, **look)
        ax.set(xlabel=x, title=", ".join(f"{name} = {level}" for name, level in panel.items()))
    figure.axes[0].set_ylabel(f"{_SCALES[scale]}, with {_percent(fit)} bands")
    figure.axes[0].legend()
    return figure


def cumulative_log_odds(fit: OrdinalFit) -> style.Figure:
    """The outcome's shares, cumulative shares and cumulative log odds, which are a bare ordered logit's thresholds."""
    model = fit.model
    figure = style.new_figure(6.4, 2.3)
    shares = np.bincount(model.category, model.weight, len(model.categories)) / model.weight.sum()
    below = shares.cumsum()[:-1]
    axes = figure.subplots(1, 3)
    axes[0].bar(range(len(shares)), shares, color=style.COLOURS[0])
    axes[1].plot(shares.cumsum(), "o-")
    with np.errstate(divide="ignore", invalid="ignore"):
        axes[2].plot(np.log(below / (1 - below)), "o-")
    for ax, label in zip(axes, ("Share", "Cumulative share", "Cumulative log odds"), strict=True):
        _categories(ax, fit)
        ax.set_ylabel(label)
    return figure


def dirichlet(fit: OrdinalFit, concentration: Sequence[float] | None = None) -> style.Figure:
    """100 draws from the prior of each monotonic predictor's shares, and the fitted shares."""
    slopes = fit.model.slopes
    rng = np.random.default_rng(0)
    if not slopes.shares:
        raise FitError("the model has no monotonic predictor")
    prior = np.broadcast_to(listed(concentration) or getattr(fit, "concentration", [2.0]), len(slopes.shares))
    figure = style.new_figure(6.4, 3 * (slopes.simplex.max() + 1))
    for number, ax in enumerate(figure.subplots(slopes.simplex.max() + 1, squeeze=False)[:, 0]):
        steps = np.flatnonzero(slopes.simplex == number)
        name = slopes.shares[steps[0]][0].variables[0]
        levels = [slopes.shares[step][1] for step in steps]
        ax.plot(rng.dirichlet(prior[steps], 100).T, color=style.GREY, alpha=0.2, linewidth=0.6)
        ax.plot([fit[f"share({name})[{level}]"].value for level in levels], label="fitted", **_ARMS["treated"])
        style.label_levels(ax, levels)
        title = f"Grey: 100 draws from Dirichlet({', '.join(f'{a:g}' for a in prior[steps])})"
        ax.set(xlabel=f"The step up to this level of {name}", ylabel="Share of the effect", ylim=(0, 1), title=title)
        ax.legend()
    return figure


_FIGURES = predictive_check, categories, people, people_by_category, covariate_grid, cumulative_log_odds, dirichlet
FIGURES = {figure.__name__: figure for figure in _FIGURES}


def sections(fit: OrdinalFit, level: float) -> list[Section]:
    model = fit.model
    shown = {"The outcome": ["cumulative_log_odds"], "Does the model reproduce the data?": ["predictive_check"]}
    if model.treatment:
        shown["The effect on each category"] = ["categories"]
        if len(model.predictors) > 1:
            by_category = ["people_by_category"] if len(model.categories) <= _MOST_PANELS else []
            shown["The effect for each person"] = ["people", *by_category, "covariate_grid"]
    if model.slopes.shares:
        shown["Monotonic predictors"] = ["dirichlet"]
    who = "Posterior" if hasattr(fit, "diagnostics") else "Maximum likelihood"
    found = [
        Section(title, lambda kinds=kinds: [f"{who}:", *map(fit.plot, kinds)], adds=True)  # type: ignore[misc]
        for title, kinds in shown.items()
    ]
    if (diagnostics := getattr(fit, "diagnostics", None)) is not None:
        found.append(Section("The sampler", lambda: [diagnostics.rename_axis("parameter").reset_index()]))
    return found


def _need_treatment(fit: OrdinalFit) -> None:
    if not fit.model.treatment:
        raise FitError("this figure compares arms, so it needs treatment=")


def _arm_names(fit: OrdinalFit, unlabelled: tuple[str, str] = ("control", "treated")) -> tuple[str, str]:
    column = str(fit.model.treatment)
    return arm_names(column, fit.model.variables.arms[column], unlabelled)


def _limits(fit: OrdinalFit, stacks: list[Floats]) -> tuple[Floats, Floats, Floats]:
    """The values of some quantities, and their lower and upper limits."""
    value, _, lower, upper = fit.uncertainty.summary(np.column_stack(stacks), fit.model.level)
    return value, lower, upper


def _difference(fit: OrdinalFit) -> str:
    control, treated = (f"({name})" if " = " in name else name for name in _arm_names(fit, ("control", "Treated")))
    return f"{treated} − {control}"


def _some_people(fit: OrdinalFit, count: int) -> pd.DataFrame:
    _need_treatment(fit)
    variables, shares, _ = population(fit.model)
    chosen = variables.take(np.random.default_rng(0).choice(len(variables), count, p=shares))
    columns = {name: chosen[name] for name in fit.model.predictors}
    table = fit.people({name: c.to_pandas() if isinstance(c, Category) else c for name, c in columns.items()})
    return table.set_index(["estimand", "row"]).sort_index()


def _ranked(arms_ax: Axes, contrast_ax: Axes, table: pd.DataFrame, by_arm: list[str], contrast: str) -> None:
    """Draw the predictions that ``by_arm`` names in the order of the controls', and their contrast in its own."""

    def draw(ax: Axes, estimand: str, by: str, shift: float, **look: Any) -> None:
        rows = table.loc[estimand].iloc[table.loc[by]["estimate"].argsort().to_numpy()]
        ends = rows["estimate"], rows["lower"], rows["upper"]
        _intervals(ax, np.arange(len(rows)) + shift, *ends, markersize=2, elinewidth=0.6, **look)
        ax.set_xticks([])

    for shift, (arm, look), estimand in zip((-0.2, 0.2), _ARMS.items(), by_arm, strict=True):
        draw(arms_ax, estimand, by_arm[0], shift, label=arm, **look)
    draw(contrast_ax, contrast, contrast, 0, **_CONTRAST)
    contrast_ax.axhline(0, **style.TARGET)


def _about_people(figure: style.Figure, fit: OrdinalFit, table: pd.DataFrame) -> style.Figure:
    figure.legend(figure.axes[0].get_legend_handles_labels()[0], _arm_names(fit), loc="outside upper center", ncols=2)
    count = len(table.index.levels[1])
    figure.supxlabel(f"{count} random people, ranked in each panel, with {_percent(fit)} intervals")
    return figure


def _grid(variable: Floats | Category) -> list[Any]:
    if isinstance(variable, Category):
        return list(variable.observed().levels)
    values = np.unique(variable)
    values = values if len(values) <= 9 else values[np.linspace(0, len(values) - 1, 9).astype(int)]
    return [int(value) if value.is_integer() else value for value in values.tolist()]


def _intervals(ax: Axes, places: ArrayLike, value: Floats, lower: Floats, upper: Floats, /, **look: Any) -> None:
    ax.errorbar(places, value, np.abs([value - lower, upper - value]), linestyle="", **look)


def _categories(ax: Axes, fit: OrdinalFit) -> None:
    style.label_levels(ax, fit.model.categories)
    ax.set_xlabel(fit.model.outcome)


def _percent(fit: OrdinalFit) -> str:
    return f"{100 * fit.model.level:g}%"
