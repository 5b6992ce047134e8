"""Figures of tests: their p-values where the null holds, and their power."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import bdtrik

from simstudy import style
from simstudy.contract import InputError
from simstudy.measures.adjusted_power import p_values_of
from simstudy.measures.columns import own_column
from simstudy.measures.replications import Replications
from simstudy.measures.statistic import Column
from simstudy.report.figures import canvas, panels
from simstudy.report.figures.subject import Subject, with_any
from simstudy.report.figures.sweep import sweep

_POINTS = 400
_FEWEST_EXPECTED = 2  # The axis begins where a uniform would have this many p-values.


def p_values(subject: Subject) -> style.Figure:
    """The share of p-values at or below each α, which is the size of the test at that α. Both axes are logarithmic."""
    summary = with_any(subject.summary, subject.summary["power"].notna(), "a p-value")
    size = own_column(summary, "size")
    null_known = summary[size].notna().any()
    if null_known:
        summary = summary[summary[size].notna()]
    distance = (summary[size if null_known else "power"] - (1 - subject.options.level)).abs()
    shown, factors, note = panels.some_cells(summary, 1, -distance)
    data = {row: _p_values(r, null_known) for row, (r, _) in subject.replications(shown.index).items()}
    shown = with_any(shown, np.array([len(data[row]) > 0 for row in shown.index]), "a p-value")
    figure, axes, parts = panels.grid(shown, factors, height=1.75)
    looks = canvas.estimator_styles(summary)
    for ax, rows in zip(axes, parts, strict=True):
        count = min(len(data[row]) for row in rows.index)
        lowest = float(np.clip(_FEWEST_EXPECTED / count, 0.001, 0.02))
        alpha = np.geomspace(lowest, 1, _POINTS)
        band = np.ceil(np.nan_to_num(bdtrik([[0.025], [0.975]], count, alpha), nan=count)) / count  # binomial quantiles
        ax.fill_between(alpha, *band, color="0.85", linewidth=0)
        ax.plot(alpha, alpha, **style.TARGET)
        for row, estimator in rows["estimator"].items():
            share = np.searchsorted(data[row], alpha, side="right") / len(data[row])
            ax.step(alpha, share, where="post", color=looks[estimator]["color"], linewidth=1)
        ax.set(xscale="log", yscale="log", xlim=(lowest, 1), ylim=(lowest / 2, 1))
        ax.minorticks_off()
        ticks = [tick for tick in (0.001, 0.01, 0.05, 0.2, 1) if tick >= lowest]
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    panels.label(axes, "α", "Share with p ≤ α")
    canvas.legend(figure, {name: {"color": looks[name]["color"]} for name in shown["estimator"].unique()})
    canvas.footnote(
        figure,
        subject,
        shown,
        "At each α, uniform p-values stay in the grey band in 95% of studies of this many replications.",
        "" if null_known else "No truth equals the null value, so the null may be false here.",
        note and f"{note}: those with the worst size.",
    )
    return figure


def power(subject: Subject, x: str | None = None, facet: str | Sequence[str] | None = None) -> style.Figure:
    """Power curves, and with ``null_cell`` the size-adjusted ones too."""
    if subject.measures:
        raise InputError("The power figure takes no measures. The sweep figure draws any.")
    measures = [column for name in ("power", "adjusted_power") if (column := own_column(subject.summary, name))]
    if x is None and subject.options.null_cell:
        x = next(iter(subject.options.null_cell))
    figure = sweep(replace(subject, measures=measures), x, facet)
    for ax in figure.axes:
        ax.axhline(1 - subject.options.level, **style.TARGET)
        ax.set_ylim(0, 1.02 if ax.get_ylim()[1] > 0.4 else ax.get_ylim()[1])
    return figure


def _p_values(r: Replications, only_null: bool) -> Column:
    values = p_values_of({name: column[0] for name, column in r.columns.items()}, r.null)
    kept = r.used[0] & ~np.isnan(values)
    return np.sort(values[kept & r.is_null[0] if only_null else kept])
