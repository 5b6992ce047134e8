"""Panels, legends and captions."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from simstudy import style
from simstudy.measures.catalogue import target_of
from simstudy.measures.marginal import AVERAGED
from simstudy.report.factors import caption, each_fit_once
from simstudy.report.figures.subject import Subject
from simstudy.report.labels import (
    estimator_text,
    names_text,
)

PAGE_WIDTH = 7.2  # inches: two columns of a journal
_CHARACTERS_PER_INCH = 14.5


def panels(count: int, columns: int, height: float = 1.7, **sharing: Any) -> tuple[style.Figure, list[Axes]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    width = max(min(PAGE_WIDTH, 1.2 + 2.7 * columns), 1.55 * columns + 0.5)
    figure = style.new_figure(width, 0.9 + rows * (height if count > 2 else 1.4 * height))
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for position, ax in enumerate(axes):
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator(5 if axis is ax.yaxis else 4, steps=[1, 2, 5, 10]))
        if position >= count:
            ax.set_visible(False)
            axes[position - columns].tick_params(labelbottom=True)
    return figure, axes[:count]


def panel_columns(ax: Axes) -> int:
    """How many panels lie side by side in its figure."""
    grid = ax.get_gridspec()
    return grid.ncols if grid else 1


def title(ax: Axes, factors: Sequence[str], values: Sequence[object]) -> None:
    """Packed into lines that fit over the panel."""
    inches = ax.figure.bbox.width / ax.figure.dpi
    room = ((inches - 0.4) / panel_columns(ax) - 0.3) * 17
    lines = [""]
    for name, value in zip(factors, values, strict=True):
        part = caption([name], [value])
        if lines[-1] and len(lines[-1]) + len(part) + 2 <= room:
            lines[-1] += ", " + part
        else:
            lines += textwrap.wrap(part, max(int(room), 10), max_lines=3, placeholder="…")
    ax.set_title("\n".join(lines[1:]), fontsize=7.5)


def make_room_for_titles(figure: style.Figure) -> None:
    lines: dict[int, int] = {}
    for ax in figure.axes:
        if place := ax.get_subplotspec():  # A colour bar has none.
            row = place.rowspan.start
            lines[row] = max(lines.get(row, 0), ax.get_title().count("\n"))
    figure.set_figheight(figure.get_figheight() + 0.13 * sum(lines.values()))


def estimator_styles(summary: pd.DataFrame) -> dict[str, dict[str, Any]]:
    return style.series_styles(summary["estimator"].unique())


def legend(figure: style.Figure, entries: dict[str, dict[str, Any]]) -> None:
    """Above the panels, where it hides no data."""
    texts = [wrapped(estimator_text(name), 60) for name in entries]  # Most entries are estimators.
    widest = min(max(map(len, texts)), 60) / _CHARACTERS_PER_INCH + 0.55
    columns = max(1, min(len(entries), int(figure.get_figwidth() / widest)))
    handles = [Line2D([], [], **look) for look in entries.values()]
    # A label that starts with an underscore would be left out, so the text is set afterwards.
    made = figure.legend(handles, ["x"] * len(handles), loc="outside upper center", ncols=columns)
    for text, label in zip(made.get_texts(), texts, strict=True):
        text.set_text(label)
    figure.set_figheight(figure.get_figheight() + 0.17 * math.ceil(len(entries) / columns))


def footnote(figure: style.Figure, subject: Subject, drawn: pd.DataFrame, *sentences: str) -> None:
    """With the failures in all the selected rows, and the estimators that had nothing to draw."""
    summary = subject.summary
    absent = [name for name in summary["estimator"].unique() if name not in set(drawn["estimator"])]
    if absent:
        sentences += (f"Nothing to show for {', '.join(map(estimator_text, absent))}.",)
    if averaged := summary.attrs.get(AVERAGED):
        sentences += (f"Averaged over {names_text(averaged)}.",)
    summary = each_fit_once(summary)
    failures = summary["failures"].sum()
    failed = f"{failures:,} of {summary['replications'].sum():,} estimates failed." if failures else ""
    lines = textwrap.wrap(" ".join(filter(None, (*sentences, failed))), int(figure.get_figwidth() * 17))
    figure.supxlabel("\n".join(lines), fontsize=7, color=style.GREY)
    figure.set_figheight(figure.get_figheight() + 0.12 * len(lines))


def target(subject: Subject, measure: str) -> float | None:
    return target_of(measure, subject.options.level)


def wrapped(text: str, width: int = 22) -> str:
    return textwrap.fill(text, width)
