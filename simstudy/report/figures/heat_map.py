"""One measure as coloured tiles."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, Normalize

from simstudy import style
from simstudy.contract import InputError
from simstudy.measures.catalogue import label_of
from simstudy.report.digits import rounded, supported_decimals
from simstudy.report.factors import level_text, levels, positions
from simstudy.report.figures import canvas
from simstudy.report.figures.subject import Subject, cell_factors
from simstudy.report.layout import formatted

_MOST_WRITTEN = 200  # tiles, for each to carry its value
_MOST_TICKS = 25


def heat_map(subject: Subject) -> style.Figure:
    """A panel for each estimator, with the factors shared between the two axes to make it near square."""
    summary, measures = subject.measured()
    if len(subject.measures) > 1:
        raise InputError("A heat map shows one measure.")
    measure, factors = measures[0], cell_factors(summary)
    sizes = [summary[name].nunique(dropna=False) for name in factors]
    cut = min(
        range(1, len(factors)),
        key=lambda k: abs(math.log(math.prod(sizes[:k]) / math.prod(sizes[k:]) / 1.5)),
        default=len(factors),
    )
    down, across = factors[:cut], factors[cut:] or ["estimator"]
    parts = levels(summary, [] if across == ["estimator"] else ["estimator"])
    (row, row_levels), (column, column_levels) = positions(summary, down), positions(summary, across)
    row_labels, column_labels = (
        [", ".join(map(level_text, values)) for values in side] for side in (row_levels, column_levels)
    )
    written = len(summary) <= _MOST_WRITTEN
    tile_width, tile_height = (
        (0.62, 0.34) if written else (min(0.3, 3.3 / len(column_labels)), min(0.25, 4 / len(row_labels)))
    )
    panel_width = max(tile_width * len(column_labels), 1.4)
    columns = max(1, min(len(parts), int(7.5 / panel_width)))
    rows = math.ceil(len(parts) / columns)
    turned = not written or max(map(len, column_labels)) > 9
    margin = max(map(len, row_labels)) / 15, 0.8 + turned * max(map(len, column_labels)) / 16
    figure = style.new_figure(
        1.5 + margin[0] + columns * panel_width, rows * (max(tile_height * len(row_labels), 1.2) + margin[1])
    )
    axes = list(figure.subplots(rows, columns, squeeze=False, sharey=True).flat)
    colours, scale = _colours(summary[measure], canvas.target(subject, measure))
    texts = formatted(summary, measure)
    for ax, (values, part) in zip(axes, parts, strict=False):
        tiles = np.full((len(row_labels), len(column_labels)), np.nan)
        tiles[row[part.index], column[part.index]] = part[measure]
        image = ax.imshow(tiles, cmap=colours, norm=scale, aspect="auto", interpolation="nearest")
        for label in part.index if written else ():
            dark = np.dot(colours(scale(part.loc[label, measure]))[:3], (0.3, 0.59, 0.11)) < 0.5
            text = texts[label].replace(" ", "\n")
            ax.text(
                column[label],
                row[label],
                text,
                ha="center",
                va="center",
                fontsize=6.5,
                color="white" if dark else "black",
            )
        for axis, labels, names in ((ax.xaxis, column_labels, across), (ax.yaxis, row_labels, down)):
            step = math.ceil(len(labels) / _MOST_TICKS)
            axis.set_ticks(range(0, len(labels), step), labels[::step])
            if axis is ax.xaxis or ax.get_subplotspec().is_first_col():
                axis.set_label_text(canvas.wrapped(", ".join(names), 40))
        ax.tick_params(length=0)
        ax.tick_params(axis="x", rotation=90 * turned)
        ax.spines[:].set_visible(False)
        ax.set_title("".join(values))
    for ax in axes[len(parts) :]:
        ax.set_visible(False)
    figure.colorbar(image, ax=axes, label=label_of(measure), aspect=30)
    errors = summary[f"{measure}_mcse"]
    largest = rounded(errors.max(), supported_decimals([], errors))
    canvas.footnote(
        figure,
        summary,
        "Monte Carlo SEs are in brackets." if written else f"Monte Carlo SEs are at most {largest}.",
    )
    return figure


def _colours(values: pd.Series, target: float | None) -> tuple[Any, Normalize]:
    """White at the target, with equal distances equally dark on both sides."""
    finite = values[np.isfinite(values)]
    if target is None:
        return colormaps["viridis"].with_extremes(bad="0.85"), Normalize(finite.min(), finite.max())
    reach = float((finite - target).abs().max()) or 1.0
    low, high = min(finite.min(), target - reach / 100), max(finite.max(), target + reach / 100)
    shades = colormaps["RdBu_r"](0.5 + 0.45 * (np.linspace(low, high, 256) - target) / reach)
    return ListedColormap(shades).with_extremes(bad="0.85"), Normalize(low, high)
