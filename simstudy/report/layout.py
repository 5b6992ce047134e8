"""Tables of measures, laid out for reading. No measure is shown without its Monte Carlo SE."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from simstudy.report.digits import supported_decimals, with_mcse
from simstudy.tables import write_table

MCSE_NOTE = "Monte Carlo SEs are in brackets."


@dataclass
class Table:
    cells: pd.DataFrame
    title: str = ""
    notes: list[str] = field(default_factory=list)

    def write(self, form: str = "text") -> str:
        return write_table(self.cells, form, self.title, self.notes)


def key_columns(summary: pd.DataFrame) -> list[str]:
    """The columns that tell a summary's rows apart: the parameters, the estimator and the estimand."""
    return list(summary.columns[: summary.columns.get_loc("replications")])


def varying(summary: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    return [name for name in columns if summary[name].nunique(dropna=False) > 1]


def formatted(summary: pd.DataFrame, measure: str) -> pd.Series:
    """A measure as text. Each estimand has its own scale, and so its own decimals."""
    text = pd.Series("", summary.index, object)
    for _, rows in summary.groupby("estimand", sort=False, dropna=False):
        values, mcses = rows[measure].tolist(), rows[f"{measure}_mcse"].tolist()
        decimals = supported_decimals(values, mcses)
        text[rows.index] = [with_mcse(*pair, decimals) for pair in zip(values, mcses, strict=True)]
    return text


def overview(summary: pd.DataFrame) -> Table:
    """A row for each cell, estimator and estimand."""
    measures = ["bias", "empirical_se", "model_se", "rmse", "coverage"]
    if (summary["bias"].isna() & summary["mean_estimate"].notna()).any():  # an estimand with no truth
        measures.insert(0, "mean_estimate")
    keys = [*varying(summary, key_columns(summary)[:-2]), "estimator", "estimand", "replications", "failures"]
    shown = {name: formatted(summary, name) for name in measures if summary[name].notna().any()}
    return Table(summary[keys].assign(**shown), notes=[MCSE_NOTE])
