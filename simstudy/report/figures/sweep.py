"""A measure against a swept parameter."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simstudy import style
from simstudy.contract import InputError, listed
from simstudy.measures.catalogue import label_of
from simstudy.measures.statistic import Matrix
from simstudy.report.factors import caption, find_factor, levels
from simstudy.report.figures import canvas
from simstudy.report.figures.subject import BAND, Subject, cell_factors
from simstudy.report.labels import (
    has_labelled_values,
    name_text,
    value_texts,
)

_MOST_PANELS = 100
_MOST_TICKS = 6


def sweep(subject: Subject, x: str | None = None, facet: str | Sequence[str] | None = None) -> style.Figure:
    """Estimators differ in colour, one further factor in line style, and the rest make the panels."""
    summary, measures = subject.measured()
    factors = cell_factors(summary)
    parameters = [name for name in factors if name != "estimand"]
    if x is None and not parameters:
        raise InputError("No parameter varies, so there is nothing to sweep. Try the lollipop figure.")
    x = (
        find_factor(summary, x)
        if x
        else max(reversed(parameters), key=lambda name: (_is_numeric(summary[name]), summary[name].nunique()))
    )
    facets = [find_factor(summary, name) for name in listed(facet)]
    if x in (*facets, "estimator"):
        raise InputError(f"'{x}' cannot be x, since it already tells the panels or the lines apart.")
    free = [name for name in factors if name not in (x, *facets)]
    dashed = [name for name in free if name != "estimand" and summary[name].nunique(dropna=False) <= len(style.LINES)][
        -1:
    ]
    dashed = dashed if facet is not None or len(free) > 1 else []
    facets += [name for name in free if name not in dashed]
    parts = levels(summary, facets)
    measures = measures if subject.measures or len(parts) <= 25 else measures[:1]
    if len(parts) * len(measures) > _MOST_PANELS:
        raise InputError(f"That makes {len(parts) * len(measures)} panels. Select fewer cells, or try nested_loop.")

    # Where it can, each row of panels runs through the last factor once.
    cycle = summary[facets[-1]].nunique(dropna=False) if facets else 1
    columns = len(parts) if len(parts) <= 5 else cycle if 3 <= cycle <= 5 else 4 if len(parts) <= 16 else 5
    slots = columns * math.ceil(len(parts) / columns)
    side_by_side = len(parts) == 1
    figure, axes = canvas.panels(
        slots * len(measures), min(len(measures), 3) if side_by_side else columns, 1.9 if slots <= 5 else 1.25
    )
    looks = canvas.estimator_styles(summary)
    places = _Places(summary[x])
    lines = {
        caption(dashed, values): line for (values, _), line in zip(levels(summary, dashed), style.LINES, strict=False)
    }
    for number, measure in enumerate(measures):
        block = axes[number * slots : (number + 1) * slots]
        for position, ((values, rows), ax) in enumerate(zip(parts, block, strict=False)):
            for (estimator, *rest), line in levels(rows, ["estimator", *dashed]):
                _draw(
                    ax,
                    places.of(line[x]),
                    line,
                    measure,
                    linestyle=lines[caption(dashed, rest)],
                    **looks[str(estimator)],
                )
            if (target := canvas.target(subject, measure)) is not None:
                ax.axhline(target, **style.TARGET)
            places.mark(ax)
            if number == 0 or slots > columns:
                canvas.title(ax, facets, values)
            if position % columns == 0:
                ax.set_ylabel(canvas.wrapped(label_of(measure)))
            lowest = position + columns >= len(parts) and (
                side_by_side or number == len(measures) - 1 or slots > columns
            )
            ax.set_xlabel(canvas.wrapped(name_text(x), 20 if columns > 3 else 30) if lowest else "")
            ax.tick_params(labelbottom=lowest, labelleft=position % columns == 0)
        limits = [ax.get_ylim() for ax in block[: len(parts)]]
        for position, ax in enumerate(block):
            ax.set(ylim=(np.min(limits), np.max(limits)), visible=position < len(parts))
    dashes = {label: {"color": style.GREY, "linestyle": line} for label, line in lines.items() if dashed}
    canvas.legend(figure, looks | dashes)
    canvas.footnote(figure, subject, summary, "Bands are 95% Monte Carlo intervals.")
    canvas.make_room_for_titles(figure)
    return figure


def _draw(ax: Axes, x: Matrix, rows: pd.DataFrame, measure: str, **look: Any) -> None:
    order = np.argsort(x)
    x = x[order]
    value = rows[measure].to_numpy()[order]
    reach = BAND * rows[f"{measure}_mcse"].to_numpy()[order]
    if len(x) == 1:
        ax.errorbar(x, value, reach, **look)
        return
    ax.fill_between(x, value - reach, value + reach, color=look["color"], alpha=0.2, linewidth=0)
    ax.plot(x, value, markevery=math.ceil(len(x) / 8), **look)


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and bool(np.isfinite(column).all())


class _Places:
    """Where a parameter's values lie on the axis: to scale, on a log scale, or evenly if they are not numbers."""

    def __init__(self, column: pd.Series) -> None:
        self.numeric = _is_numeric(column) and not has_labelled_values(column)
        self.values = np.sort(column.unique()) if self.numeric else value_texts(column).unique()
        spread = self.numeric and len(self.values) > 2 and 0 < 10 * self.values[0] <= self.values[-1]
        self.log = spread and np.median(self.values) < 0.7 * (self.values[0] + self.values[-1]) / 2

    def of(self, column: pd.Series) -> Any:
        return column.to_numpy(float) if self.numeric else pd.Index(self.values).get_indexer(value_texts(column))

    def mark(self, ax: Axes) -> None:
        if not self.numeric:
            long = sum(map(len, self.values)) > 18
            ax.set_xticks(range(len(self.values)), self.values, rotation=90 if long else 0)
            ax.set_xlim(-0.3, len(self.values) - 0.7)
        elif self.log or len(self.values) <= _MOST_TICKS:
            ax.set_xscale("log" if self.log else "linear")
            ax.minorticks_off()
            scaled = np.log(self.values) if self.log else self.values
            ticks = [0]
            for position in range(1, len(scaled)):  # only those with room for their labels
                ticks += [position] if scaled[position] - scaled[ticks[-1]] >= 0.19 * np.ptp(scaled) else []
            ax.set_xticks(
                self.values[ticks],
                [f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}" for value in self.values[ticks]],
            )
