"""The tables and the figure of an association model."""

import numpy as np
import pandas as pd

from simstudy import style
from simstudy.contract import Section
from simstudy.methods.ordinal.association import AssociationFit


def fitted_shares(fit: AssociationFit) -> style.Figure:
    """Each row's observed and fitted shares of the columns."""
    rows, columns = fit.sides
    figure = style.new_figure(6.4, 3)
    ax = figure.subplots()
    totals = fit.table.sum(axis=1)
    for j, (level, look) in enumerate(style.series_styles(columns.levels).items()):
        ax.plot(fit.fitted[:, j] / totals, color=look["color"])
        ax.plot(fit.table[:, j] / totals, linestyle="", label=str(level), **look)
    style.label_levels(ax, rows.levels)
    ax.set(xlabel=rows.name, ylabel="Share of the row", ylim=(0, None))
    ax.set_title("Points are observed and lines are fitted")
    figure.legend(title=columns.name, loc="outside right upper")
    return figure


FIGURES = {"fitted_shares": fitted_shares}


def sections(fit: AssociationFit, level: float) -> list[Section]:
    def counts() -> list[str | pd.DataFrame | style.Figure]:
        fitted = fit.predict()
        tables = {
            "Observed counts:": fit.labelled(fit.table.astype(int)),
            "Fitted counts:": fitted,
            "Pearson residuals, (observed − fitted)/√fitted:": (fit.table - fitted) / np.sqrt(fitted),
        }
        return [fit.plot("fitted_shares"), *(part for text, table in tables.items() for part in (text, _flat(table)))]

    return [
        Section("Observed and fitted counts", counts),
        Section("Local odds ratios", lambda: [_flat(fit.local_odds_ratios())]),
        Section("Coefficients, with profile-likelihood limits", lambda: [fit.coefficients()]),
    ]


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns=str).reset_index()
