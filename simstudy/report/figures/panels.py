"""A grid with a panel for each of a few cells."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simstudy import style
from simstudy.report.factors import levels
from simstudy.report.figures import canvas
from simstudy.report.figures.subject import cell_factors

_MOST_PANELS = 12


def some_cells(
    summary: pd.DataFrame, panels_each: int, rank: pd.Series | None = None
) -> tuple[pd.DataFrame, list[str], str]:
    """As many cells as stay readable: those that rank lowest, or else spread over the design."""
    factors = cell_factors(summary)
    cells = levels(summary, factors)
    room = max(1, _MOST_PANELS // panels_each)
    if len(cells) <= room:
        return summary, factors, ""
    if rank is None:
        chosen = np.linspace(0, len(cells) - 1, room).round().astype(int)
    else:
        chosen = np.sort(np.argsort([rank[rows.index].min() for _, rows in cells])[:room])
    return (
        pd.concat([cells[position][1] for position in chosen]),
        factors,
        f"Shows {room} of {len(cells):,} cells",
    )


def grid(
    summary: pd.DataFrame, factors: list[str], height: float = 1.55, **sharing: Any
) -> tuple[style.Figure, list[Axes], list[pd.DataFrame]]:
    parts = levels(summary, factors)
    each = summary["estimator"].nunique() if "estimator" in factors else 1
    # A cell's estimators stay in one row.
    columns = 3 if each == 3 else 2 if len(parts) == 4 and each < 4 else 4
    figure, axes = canvas.panels(len(parts), columns, height, **sharing)
    for ax, (values, _) in zip(axes, parts, strict=True):
        canvas.title(ax, factors, values)
    canvas.make_room_for_titles(figure)
    return figure, axes, [rows for _, rows in parts]


def label(axes: list[Axes], x: str, y: str) -> None:
    columns = canvas.panel_columns(axes[0])
    for position, ax in enumerate(axes):
        ax.set_xlabel(canvas.wrapped(x, 18 if columns > 3 else 26) if position + columns >= len(axes) else "")
        ax.set_ylabel(canvas.wrapped(y, 20) if position % columns == 0 else "")
