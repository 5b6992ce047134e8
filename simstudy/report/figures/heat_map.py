"""One measure as coloured tiles."""

import math

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import Colormap, ListedColormap, Normalize

from simstudy import style
from simstudy.contract import InputError
from simstudy.measures.catalogue import label_of
from simstudy.measures.shares import shown_mcse
from simstudy.report.digits import rounded, supported_decimals
from simstudy.report.factors import levels
from simstudy.report.figures import canvas
from simstudy.report.figures.subject import Subject, cell_factors
from simstudy.report.figures.tiles import Tiling
from simstudy.report.labels import (
    estimator_text,
)
from simstudy.report.layout import formatted, mcse_notes

_MOST_WRITTEN = 200  # tiles, for each to carry its value


def heat_map(subject: Subject) -> style.Figure:
    """A panel for each estimator."""
    summary, measures = subject.measured()
    if len(subject.measures) > 1:
        raise InputError("A heat map shows one measure.")
    measure = measures[0]
    tiling = Tiling(summary, cell_factors(summary), ["estimator"])
    parts = levels(summary, [] if tiling.across == ["estimator"] else ["estimator"])
    written, (down, across) = len(summary) <= _MOST_WRITTEN, tiling.shape
    texts = formatted(summary, measure)
    longest = max(map(len, " ".join(texts).split()), default=0)
    tile_width, tile_height = (
        (max(0.62, longest / 19), 0.34) if written else (min(0.3, 3.3 / across), min(0.25, 4 / down))
    )
    panel_width, (left, below) = max(tile_width * across, 1.4), tiling.margins(written)
    columns = max(1, min(len(parts), int(7.5 / panel_width)))
    rows = math.ceil(len(parts) / columns)
    columns = math.ceil(len(parts) / rows)
    figure = style.new_figure(1.5 + left + columns * panel_width, rows * (max(tile_height * down, 1.2) + below))
    axes = list(figure.subplots(rows, columns, squeeze=False, sharey=True).flat)
    colours, scale = colours_for(summary[measure], canvas.target(subject, measure))
    for ax, (values, part) in zip(axes, parts, strict=False):
        image = ax.imshow(
            tiling.fill(part, part[measure]), cmap=colours, norm=scale, aspect="auto", interpolation="nearest"
        )
        if written:
            for label in part.index:
                dark = np.dot(colours(scale(part.loc[label, measure]))[:3], (0.3, 0.59, 0.11)) < 0.5
                place = (tiling.column[label], tiling.row[label])
                text = texts[label].replace(" ", "\n")
                ax.text(*place, text, ha="center", va="center", fontsize=6.5, color="white" if dark else "black")
        tiling.label(ax, written)
        ax.set_title(canvas.wrapped("".join(map(estimator_text, values)), int(15 * panel_width)))
    for ax in axes[len(parts) :]:
        ax.set_visible(False)
    figure.colorbar(image, ax=axes, label=label_of(measure), aspect=30, shrink=1 / rows**0.5)
    errors = shown_mcse(summary, measure)
    largest = rounded(errors.max(), supported_decimals([], errors))
    canvas.footnote(
        figure,
        subject,
        summary,
        "Monte Carlo SEs are in brackets." if written else f"Monte Carlo SEs are at most {largest}.",
        *(mcse_notes(summary, [measure]) if written else ()),
    )
    return figure


def colours_for(values: pd.Series, target: float | None) -> tuple[Colormap, Normalize]:
    """White at the target, with equal distances equally dark on both sides."""
    finite = values[np.isfinite(values)]
    if target is None:
        return colormaps["viridis"].with_extremes(bad="0.85"), Normalize(finite.min(), finite.max())
    reach = float((finite - target).abs().max()) or 1.0
    low, high = min(finite.min(), target - reach / 100), max(finite.max(), target + reach / 100)
    shades = colormaps["RdBu_r"](0.5 + 0.45 * (np.linspace(low, high, 256) - target) / reach)
    return ListedColormap(shades).with_extremes(bad="0.85"), Normalize(low, high)
