"""A vector's estimates along its labels, beside the truth."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simstudy import style
from simstudy.contract import InputError
from simstudy.measures.columns import vector_columns
from simstudy.measures.statistic import Column
from simstudy.report.factors import levels
from simstudy.report.figures import canvas, panels
from simstudy.report.figures.subject import BAND, Subject, with_any
from simstudy.report.labels import (
    estimand_text,
)

_MOST_TICKS = 12
_TRUTH: dict[str, Any] = {"color": "black", "linewidth": 1.0, "linestyle": "--"}


def curve(subject: Subject) -> style.Figure:
    """A column for each of a few cells: the mean estimate with its spread, and below it the coverage."""
    vector, element = (column for _, column in vector_columns(subject.summary).items())
    if element.isna().all():
        raise InputError("The curve figure needs an estimand that is a vector.")
    summary = subject.summary.assign(estimand=vector)
    summary = with_any(summary, element.notna() & summary["mean_estimate"].notna(), "an estimate of a vector")
    shown, factors, note = panels.some_cells(summary, 4)
    parts = levels(shown, factors)
    measures = ["mean_estimate", "coverage"] if shown["coverage"].notna().any() else ["mean_estimate"]
    figure, axes = canvas.panels(len(parts) * len(measures), len(parts), 1.7, sharex="col")
    figure.set_figwidth(max(figure.get_figwidth(), 5.0))
    looks = canvas.estimator_styles(summary)
    for column, (values, rows) in enumerate(parts):
        top, *below = axes[column :: len(parts)]
        places = _places(axes[column :: len(parts)][-1], element[rows.index])
        rows = rows.loc[places.sort_values(kind="stable").index]
        for (estimator,), own in levels(rows, ["estimator"]):
            x = places[own.index].to_numpy()
            colour = looks[str(estimator)]["color"]
            _draw(top, x, own["mean_estimate"], BAND * own["empirical_se"], colour)
            for ax in below:
                _draw(ax, x, own["coverage"], BAND * own["coverage_mcse"], colour)
        truth = (rows["mean_estimate"] - rows["bias"]).groupby(places[rows.index]).mean()
        top.plot(truth.index, truth.to_numpy(), marker="_" if len(truth) == 1 else "", **_TRUTH)
        canvas.title(top, factors, values)
        for ax in below:
            ax.axhline(subject.options.level, **style.TARGET)
            ax.set_ylim(max(ax.get_ylim()[0], -0.02), 1.02)
        [top, *below][-1].set_xlabel(f"Element of {estimand_text(rows['estimand'].iloc[0])}")
    for ax, text in zip(axes[:: len(parts)], ("Estimate", "Coverage"), strict=False):
        ax.set_ylabel(text)
    entries = {name: {"color": looks[name]["color"]} for name in shown["estimator"].unique()}
    canvas.legend(figure, entries | ({"Truth": _TRUTH} if shown["bias"].notna().any() else {}))
    canvas.footnote(
        figure,
        subject,
        shown,
        "Lines are mean estimates, and their bands are ±1.96 empirical SEs.",
        "Coverage has 95% Monte Carlo intervals." if len(measures) > 1 else "",
        note and f"{note}.",
    )
    canvas.make_room_for_titles(figure)
    return figure


def _places(ax: Axes, labels: pd.Series) -> pd.Series:
    """Labels that are numbers lie to scale. Others lie evenly, in their order."""
    numbers = pd.to_numeric(labels, errors="coerce")
    if np.isfinite(numbers).all():
        return numbers.astype(float)
    codes, names = pd.factorize(labels)
    ticks = range(0, len(names), -(-len(names) // _MOST_TICKS))
    ax.set_xticks(ticks, names[ticks], rotation=90 if sum(map(len, names[ticks])) > 24 else 0)
    return pd.Series(codes, labels.index, float)


def _draw(ax: Axes, x: Column, value: pd.Series, reach: pd.Series, colour: str) -> None:
    ax.fill_between(x, value - reach, value + reach, color=colour, alpha=0.18, linewidth=0)
    ax.plot(x, value, color=colour, linewidth=1, marker="." if len(x) <= 30 else "", markersize=3)
