"""A measure over all the cells: the lollipop and the nested loop (Rücker & Schwarzer 2014)."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simstudy import style
from simstudy.measures.catalogue import label_of
from simstudy.report.factors import caption, positions
from simstudy.report.figures import canvas
from simstudy.report.figures.subject import BAND, Subject, cell_factors
from simstudy.report.labels import (
    name_text,
    value_text,
)

_MOST_LABELLED_ROWS = 48


def lollipop(subject: Subject) -> style.Figure:
    """A stem from the target to each value. Many cells lie along the bottom, as in a nested loop."""
    summary, measures = subject.measured()
    factors = cell_factors(summary)
    looks = canvas.estimator_styles(summary)
    place, cells = positions(summary, factors)
    upright = len(cells) * len(looks) > _MOST_LABELLED_ROWS
    if upright:
        figure, axes = _with_factor_strip(cells, factors, measures)
    else:
        labels = [textwrap.fill(caption(factors, values), 70) for values in cells]
        width = min(0.6 + max(map(len, labels)) / 16, 4.6) + 2.1 * len(measures)
        figure = style.new_figure(max(width, 4.2), 1.1 + len(cells) * max(0.3, 0.08 + 0.12 * len(looks)))
        axes = list(figure.subplots(1, len(measures), sharey=True, squeeze=False)[0])
        axes[0].set_yticks(range(len(cells)), labels)
        axes[0].set_ylim(len(cells) - 0.5, -0.5)
    size = 3.5 if len(cells) <= 60 else 1.6
    for ax, measure in zip(axes, measures, strict=True):
        target = canvas.target(subject, measure)
        across, lines = (ax.axhline, ax.vlines) if upright else (ax.axvline, ax.hlines)
        if target is not None:
            across(target, **style.TARGET)
        for number, (estimator, look) in enumerate(looks.items()):
            rows = summary[summary["estimator"] == estimator]
            at = place[rows.index] + 0.7 * ((number + 0.5) / len(looks) - 0.5)
            value = rows[measure]
            reach = BAND * rows[f"{measure}_mcse"]
            lines(at, target or 0.0, value, color=look["color"], linewidth=size / 7)
            lines(at, value - reach, value + reach, color=look["color"], linewidth=size * 1.4, alpha=0.3)
            ax.plot(*((at, value) if upright else (value, at)), linestyle="", markersize=size, **look)
        if not upright:
            ax.set_xlabel(label_of(measure))
            ax.locator_params(axis="x", nbins=4)
            ax.tick_params(left=False)
    canvas.legend(figure, {name: {**look, "linestyle": ""} for name, look in looks.items()})
    canvas.footnote(figure, subject, summary, "Bars are 95% Monte Carlo intervals.")
    return figure


def nested_loop(subject: Subject) -> style.Figure:
    summary, measures = subject.measured()
    factors = cell_factors(summary)
    looks = canvas.estimator_styles(summary)
    place, cells = positions(summary, factors)
    figure, axes = _with_factor_strip(cells, factors, measures)
    edges = np.arange(len(cells) + 1) - 0.5
    dashes = dict(zip(looks, style.LINES * len(looks), strict=False)) if len(cells) <= 60 else dict.fromkeys(looks, "-")
    for ax, measure in zip(axes, measures, strict=True):
        if (target := canvas.target(subject, measure)) is not None:
            ax.axhline(target, **style.TARGET)
        for estimator, look in looks.items():
            rows = summary[summary["estimator"] == estimator]
            value, reach = np.full((2, len(cells) + 1), np.nan)
            value[place[rows.index]] = rows[measure]
            reach[place[rows.index]] = BAND * rows[f"{measure}_mcse"]
            value[-1], reach[-1] = value[-2], reach[-2]
            ax.fill_between(
                edges, value - reach, value + reach, step="post", color=look["color"], alpha=0.2, linewidth=0
            )
            width = 1.1 if len(cells) <= 100 else 0.6
            ax.step(edges, value, where="post", color=look["color"], linewidth=width, linestyle=dashes[estimator])
    canvas.legend(figure, {name: {"color": look["color"], "linestyle": dashes[name]} for name, look in looks.items()})
    canvas.footnote(figure, subject, summary, "Bands are 95% Monte Carlo intervals.")
    return figure


def _with_factor_strip(
    cells: list[tuple[object, ...]], factors: list[str], measures: list[str]
) -> tuple[style.Figure, list[Axes]]:
    """A panel for each measure, above a strip that shows each factor's level as steps."""
    heights = [1.9] * len(measures) + [0.05 + 0.36 * len(factors)]
    figure = style.new_figure(canvas.PAGE_WIDTH if len(cells) <= 150 else 10, sum(heights) + 0.3)
    *axes, strip = figure.subplots(len(heights), 1, sharex=True, height_ratios=heights)
    for ax, measure in zip(axes, measures, strict=True):
        ax.set_ylabel(canvas.wrapped(label_of(measure), 28))
        ax.tick_params(bottom=False)
        ax.spines["bottom"].set_visible(False)
    for depth, name in enumerate(factors):
        codes, texts = pd.factorize(pd.Series([value_text(name, values[depth]) for values in cells]))
        steps = -depth - 0.92 + 0.45 * codes / max(len(texts) - 1, 1)
        strip.stairs(steps, np.arange(len(cells) + 1) - 0.5, baseline=None, color=style.GREY, linewidth=0.6)
        shown = list(texts) if len(texts) <= 10 else [*texts[:3], "…", texts[-1]]
        strip.text(
            -0.5,
            -depth - 0.42,
            textwrap.shorten(f"{name_text(name)}: {', '.join(shown)}", 110, placeholder=" …"),
            fontsize=7,
            va="bottom",
        )
    strip.set(xlim=(-0.5, len(cells) - 0.5), ylim=(-max(len(factors), 1), 0))
    strip.set_axis_off()
    return figure, axes
