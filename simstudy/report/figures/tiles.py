"""Cells laid out as a near-square grid of tiles."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from simstudy.report.factors import positions
from simstudy.report.figures import canvas
from simstudy.report.labels import (
    names_text,
    value_text,
)

_MOST_TICKS = 25


class Tiling:
    def __init__(self, summary: pd.DataFrame, factors: list[str], otherwise: list[str] | None = None) -> None:
        """The first factors go down and the rest across; with only one, ``otherwise`` goes across."""
        sizes = [summary[name].nunique(dropna=False) for name in factors]

        def oblong(cut: int) -> float:
            return abs(math.log(math.prod(sizes[:cut]) / math.prod(sizes[cut:]) / 1.5))

        cut = min(range(1, len(factors)), key=oblong, default=len(factors))
        self.down = factors[:cut]
        self.across = factors[cut:] or otherwise or []
        (self.row, rows), (self.column, columns) = positions(summary, self.down), positions(summary, self.across)
        self.row_labels, self.column_labels = (
            [", ".join(map(value_text, names, cell)) for cell in side]
            for names, side in ((self.down, rows), (self.across, columns))
        )
        self.shape = len(rows), len(columns)

    def fill(self, rows: pd.DataFrame, values: ArrayLike) -> Any:
        tiles = np.full((*self.shape, *np.shape(values)[1:]), np.nan)
        tiles[self.row[rows.index], self.column[rows.index]] = values
        return tiles

    def margins(self, wide_tiles: bool) -> tuple[float, float]:
        """The inches that the labels take at the left, and below."""
        return max(map(len, self.row_labels)) / 15, 0.8 + self._turned(wide_tiles) * max(
            map(len, self.column_labels)
        ) / 16

    def label(self, ax: Axes, wide_tiles: bool) -> None:
        for axis, labels, names in (
            (ax.xaxis, self.column_labels, self.across),
            (ax.yaxis, self.row_labels, self.down),
        ):
            step = math.ceil(len(labels) / _MOST_TICKS)
            axis.set_ticks(range(0, len(labels), step), labels[::step])
            if axis is ax.xaxis or ((place := ax.get_subplotspec()) and place.is_first_col()):
                axis.set_label_text(canvas.wrapped(names_text(names), 40))
        ax.tick_params(length=0)
        ax.tick_params(axis="x", rotation=90 * self._turned(wide_tiles))
        ax.spines[:].set_visible(False)

    def _turned(self, wide_tiles: bool) -> bool:
        return not wide_tiles or max(map(len, self.column_labels)) > 9
