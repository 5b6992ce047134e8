"""The figures of a matching or weighting, and the sections of its report."""

import numpy as np
import pandas as pd

from simstudy import style
from simstudy.contract import Section
from simstudy.methods.balance_figure import balance_height, draw_balance
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.regression.propensity import IMBALANCE, PropensityFit
from simstudy.methods.wording import arm_names

_MOST_PAIRS = 300


def overlap(fit: PropensityFit) -> style.Figure:
    """The scores in each arm, before and after."""
    return _by_arm(fit, fit.scored.score, "Propensity score")


def outcome(fit: PropensityFit) -> style.Figure:
    return _by_arm(fit, fit.scored.y, fit.scored.outcome)


def balance(fit: PropensityFit) -> style.Figure:
    table = fit.balance()
    control, treated = _arms(fit)
    label = f"Standardised difference, {treated} less {control}"
    figure = style.new_figure(6.4, balance_height(names := table.index.tolist()))
    draw_balance(figure.subplots(), names, table["before"].tolist(), table["after"].tolist(), label, IMBALANCE)
    return figure


FIGURES = {figure.__name__: figure for figure in (overlap, balance, outcome)}


def sections(fit: PropensityFit, level: float) -> list[Section]:
    parts = {
        "Overlap": lambda: [fit.plot("overlap")],
        "Balance": lambda: [fit.plot("balance"), fit.balance().reset_index()],
        "The outcome": lambda: [fit.plot("outcome")],
    }
    if 0 < fit.pair.max() <= _MOST_PAIRS:
        remark = "A row is named by its line in the file, or its label in the data frame."
        parts["Pairs"] = lambda: [remark, _pairs(fit)]
    return [Section(title, build, adds=True) for title, build in parts.items()]


def _arms(fit: PropensityFit, unlabelled: tuple[str, str] = ("controls", "treated")) -> tuple[str, str]:
    return arm_names(fit.scored.treatment, fit.scored.variables.arms[fit.scored.treatment], unlabelled)


def _pairs(fit: PropensityFit) -> pd.DataFrame:
    table = fit.pairs().reset_index()
    if (names := _arms(fit, ("", ""))) == ("", ""):
        return table
    arms = zip(("control", "treated"), names, strict=True)
    return table.rename(columns={f"{arm}_{part}": f"{name}: {part}" for arm, name in arms for part in ("row", "score")})


def _by_arm(fit: PropensityFit, values: Floats, label: str) -> style.Figure:
    figure = style.new_figure(6.4, 2.6)
    known = ~np.isnan(values)
    edges = np.histogram_bin_edges(values[known], 25)
    control, treated = _arms(fit)
    axes = figure.subplots(1, 2, sharey=True)
    for ax, title, weight in zip(axes, ("Before", "After"), (1.0, fit.weight), strict=True):
        for sign, arm, rows in ((1, treated, fit.scored.treated), (-1, control, ~fit.scored.treated)):
            shares = np.histogram(values[known], edges, weights=(weight * rows)[known])[0]
            ax.stairs(sign * shares / shares.sum(), edges, fill=True, label=arm, color=style.COLOURS[sign > 0])
        ax.yaxis.set_major_formatter(lambda share, _: f"{abs(share):.2g}")
        ax.locator_params(axis="x", nbins=5)  # An outcome in dollars has wide labels.
        ax.set(xlabel=label, title=title)
    axes[0].set_ylabel("Share of the arm")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
