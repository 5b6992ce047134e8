"""Figures of a study with ranges: curves with bands, contour maps, and a map of the best estimator."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator

from simstudy import style
from simstudy.contract import InputError
from simstudy.measures.catalogue import label_of
from simstudy.measures.limits import Limit, read_limit
from simstudy.measures.models.evaluation import limits_of
from simstudy.measures.models.space import Modelled
from simstudy.measures.statistic import Floats
from simstudy.report.best import NOBODY, best_estimators, rule
from simstudy.report.explanation import limit_text
from simstudy.report.figures import canvas
from simstudy.report.figures.heat_map import colours_for
from simstudy.report.figures.slices import Slices
from simstudy.report.figures.subject import BAND, Subject

Facet = str | Sequence[str] | None
_ALONG_A_CURVE, _ALONG_A_MAP, _ALONG_TILES = 121, 41, 81
_PER_ROW = 5


def sweep(subject: Subject, x: str | None = None, facet: Facet = None) -> style.Figure:
    """Without ``x``, each parameter with a range has a panel."""
    slices = Slices(subject, facet)
    measures = subject.measures or slices.exploration.usual()
    moving = slices.moving([x], measures[0]) if x or len(slices.free) < 2 else slices.free
    groups = slices.groups(measures)
    panels = list(itertools.product(slices.panels(groups, len(measures) * len(moving)), moving))
    columns = min(len(moving) if len(moving) > 1 else len(panels), _PER_ROW)
    slots = -(-len(panels) // columns) * columns
    figure, axes = canvas.panels(slots * len(measures), min(len(measures), 3) if slots == 1 else columns)
    looks = {name: {"color": look["color"]} for name, look in canvas.estimator_styles(subject.summary).items()}
    for number, measure in enumerate(measures):
        block = axes[number * slots : (number + 1) * slots]
        for position, (((about, rows), name), ax) in enumerate(zip(panels, block, strict=False)):
            values = slices.along(name, _ALONG_A_CURVE)
            for group in rows.index.intersection(slices.exploration.groups_with([measure]).index):
                found = slices.at(group, measure, about, {name: values})
                ax.fill_between(values, *limits_of(found), alpha=0.2, linewidth=0, **looks[rows["estimator"][group]])
                ax.plot(values, found.values, **looks[rows["estimator"][group]])
            if (target := canvas.target(subject, measure)) is not None:
                ax.axhline(target, **style.TARGET)
            slices.label(ax.xaxis, name)
            canvas.title(ax, list(about), list(about.values()))
            ax.set_ylabel(canvas.wrapped(label_of(measure)) if position % columns == 0 else "")
            ax.tick_params(labelleft=position % columns == 0)
        limits = [ax.get_ylim() for ax in block[: len(panels)]]
        for position, ax in enumerate(block):
            ax.set(ylim=(np.min(limits), np.max(limits)), visible=position < len(panels))
    canvas.legend(figure, {name: looks[name] for name in groups["estimator"].unique()})
    slices.footnote(figure, groups, moving if len(moving) == 1 else [], "Bands are 95% intervals.")
    canvas.make_room_for_titles(figure)
    return figure


def power(subject: Subject, x: str | None = None, facet: Facet = None) -> style.Figure:
    return sweep(subject.of(["power"]), x, facet)


def contour(
    subject: Subject,
    x: str | None = None,
    y: str | None = None,
    facet: Facet = None,
    limit: Sequence[float | None] | None = None,
) -> style.Figure:
    """A panel for each estimator, with the line at which the measure crosses a limit."""
    slices = Slices(subject, facet)
    if len(subject.measures) > 1:
        raise InputError("A contour map shows one measure.")
    measure = (subject.measures or slices.exploration.usual())[-1]
    allowed = read_limit(limit, measure, subject.options.level)
    x, y = slices.moving([x, y], measure)
    across, down = np.meshgrid(slices.along(x, _ALONG_A_MAP), slices.along(y, _ALONG_A_MAP))
    groups = slices.groups([measure])
    estimators = list(groups["estimator"].unique())
    panels = slices.panels(groups, len(estimators))
    maps = [
        ({"estimator": name} | about, slices.at(group, measure, about, {x: across.ravel(), y: down.ravel()}))
        for name in estimators
        for about, rows in panels
        for group in rows.index[rows["estimator"] == name]
    ]
    values = pd.Series(np.concatenate([found.values for _, found in maps]))
    if values.isna().all():
        raise InputError(f"There is no map of {measure}: {'; '.join(maps[0][1].notes)}.")
    figure, axes = canvas.panels(len(maps), len(panels) if 1 < len(panels) <= 4 else 3, 2.0, sharex=True, sharey=True)
    colours, scale = colours_for(values, canvas.target(subject, measure))
    steps = MaxNLocator(20).tick_values(values.min(), values.max())
    for position, (ax, (about, found)) in enumerate(zip(axes, maps, strict=True)):
        filled = ax.contourf(across, down, found.values.reshape(across.shape), steps, cmap=colours, norm=scale)
        if allowed:
            _draw_limit(ax, across, down, found, allowed)
        _label_map(slices, ax, x, y, about, position, len(maps))
    figure.colorbar(filled, ax=axes, label=f"{label_of(measure)} (modelled)", ticks=MaxNLocator(6), aspect=30)
    lines = ""
    if allowed:
        lines = f"It is {limit_text(*allowed)} except where hatched. Dotted lines are the solid one's 95% interval."
    slices.footnote(figure, groups, [x, y], lines)
    canvas.make_room_for_titles(figure)
    return figure


def best_map(subject: Subject, x: str | None = None, y: str | None = None, facet: Facet = None) -> style.Figure:
    if subject.measures:
        raise InputError("The best_map figure goes by RMSE and coverage, and takes no measures.")
    slices = Slices(subject, facet)
    x, y = slices.moving([x, y], "coverage")
    across, down = np.meshgrid(slices.along(x, _ALONG_TILES), slices.along(y, _ALONG_TILES))
    groups = slices.groups(["rmse"])
    panels = slices.panels(groups, 1)
    figure, axes = canvas.panels(len(panels), 3, 2.0, sharex=True, sharey=True)
    colours = {name: to_rgba(look["color"], 0.5) for name, look in canvas.estimator_styles(subject.summary).items()}
    colours[NOBODY] = to_rgba("0.92")
    winners: dict[str, None] = {}
    for position, (ax, (about, rows)) in enumerate(zip(axes, panels, strict=True)):
        places = pd.DataFrame({"place": np.arange(across.size)})
        summaries = []
        for group, key in rows[["estimator", "estimand"]].iterrows():
            found = {
                measure: slices.at(group, measure, about, {x: across.ravel(), y: down.ravel()})
                for measure in ("rmse", "coverage", "failure_rate")
            }
            mcse = (limits_of(found["coverage"])[1] - found["coverage"].values) / BAND
            summaries.append(
                places.assign(**key, **{name: one.values for name, one in found.items()}, coverage_mcse=mcse)
            )
        best = best_estimators(pd.concat(summaries, ignore_index=True), subject.options.level)
        names = best.set_index("place")["estimator"].reindex(places["place"], fill_value=NOBODY)
        winners |= dict.fromkeys(names.unique())
        tiles = np.reshape([colours[name] for name in names], (*across.shape, 4))
        ax.pcolormesh(across, down, tiles, shading="nearest", rasterized=True)
        ax.set(xlim=(across.min(), across.max()), ylim=(down.min(), down.max()))
        _label_map(slices, ax, x, y, about, position, len(panels))
    canvas.legend(
        figure, {name: {"color": colour, "linewidth": 6} for name, colour in colours.items() if name in winners}
    )
    slices.footnote(figure, groups, [x, y], rule(subject.options.level))
    canvas.make_room_for_titles(figure)
    return figure


def _draw_limit(ax: Axes, across: Floats, down: Floats, found: Modelled, limit: Limit) -> None:
    def excess(lower: Floats, upper: Floats) -> Any:
        return np.ma.masked_invalid(np.maximum(limit[0] - lower, upper - limit[1]).reshape(across.shape))

    lower, upper = limits_of(found)
    outside = excess(found.values, found.values)
    if outside.max() > 0:
        hatched = ax.contourf(across, down, outside, [0, outside.max() * 1.01], colors="none", hatches=["///"])
        hatched.set(edgecolor=(0, 0, 0, 0.25), linewidth=0)
    for heights, line, width in (
        (outside, "solid", 1.2),
        (excess(upper, lower), "dotted", 0.8),
        (excess(lower, upper), "dotted", 0.8),
    ):
        if heights.min() < 0 < heights.max():
            ax.contour(across, down, heights, [0], colors="black", linestyles=line, linewidths=width)


def _label_map(slices: Slices, ax: Axes, x: str, y: str, about: dict[str, Any], position: int, count: int) -> None:
    columns = canvas.panel_columns(ax)
    slices.label(ax.xaxis, x, position + columns >= count)
    slices.label(ax.yaxis, y, position % columns == 0)
    canvas.title(ax, list(about), list(about.values()))
