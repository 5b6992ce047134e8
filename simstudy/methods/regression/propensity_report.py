"""The figures of a matching or weighting, and the sections of its report."""

from typing import Any

import numpy as np

from simstudy import style
from simstudy.contract import Section
from simstudy.methods.regression.propensity import IMBALANCE, PropensityFit

_MOST_PAIRS = 300


def overlap(fit: PropensityFit) -> style.Figure:
    """The scores in each arm, before and after."""
    return _by_arm(fit, fit.scored.score, "Propensity score")


def outcome(fit: PropensityFit) -> style.Figure:
    return _by_arm(fit, fit.scored.y, fit.scored.outcome)


def balance(fit: PropensityFit) -> style.Figure:
    table = fit.balance()
    figure = style.new_figure(6.4, 1 + 0.19 * len(table))
    ax = figure.subplots()
    ax.axvspan(-IMBALANCE, IMBALANCE, color="#EEEEEE")
    ax.axvline(0, **style.TARGET)
    for when, look in style.series_styles(["after", "before"]).items():
        ax.plot(table[when], range(len(table)), linestyle="", label=when, **look)
    ax.set_yticks(range(len(table)), table.index)
    ax.set(
        xlabel=f"Standardised difference, treated less controls; the band is ±{IMBALANCE}",
        ylim=(len(table) - 0.5, -0.5),
    )
    figure.legend(loc="outside upper center", ncols=2, reverse=True)
    return figure


FIGURES = {figure.__name__: figure for figure in (overlap, balance, outcome)}


def sections(fit: PropensityFit, level: float) -> list[Section]:
    parts = {
        "Overlap": lambda: [fit.plot("overlap")],
        "Balance": lambda: [fit.plot("balance"), fit.balance().reset_index()],
        "The outcome": lambda: [fit.plot("outcome")],
    }
    if 0 < fit.pair.max() <= _MOST_PAIRS:
        parts["Pairs"] = lambda: [
            "A row is named by its line in the file, or its label in the data frame.",
            fit.pairs().reset_index(),
        ]
    return [Section(title, build, adds=True) for title, build in parts.items()]


def _by_arm(fit: PropensityFit, values: Any, label: str) -> style.Figure:
    figure, known = style.new_figure(6.4, 2.6), ~np.isnan(values)
    edges = np.histogram_bin_edges(values[known], 25)
    for ax, title, weight in zip(
        figure.subplots(1, 2, sharey=True), ("Before", "After"), (1.0, fit.weight), strict=True
    ):
        for sign, arm, rows in ((1, "treated", fit.scored.treated), (-1, "controls", ~fit.scored.treated)):
            shares = np.histogram(values[known], edges, weights=(weight * rows)[known])[0]
            ax.stairs(sign * shares / shares.sum(), edges, fill=True, label=arm, color=style.COLOURS[sign > 0])
        ax.yaxis.set_major_formatter(lambda share, _: f"{abs(share):.2g}")
        ax.set(xlabel=label, title=title)
    figure.axes[0].set_ylabel("Share of the arm")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
