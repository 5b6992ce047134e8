"""In each cell, the estimator with the lowest RMSE among those that keep their coverage."""

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.measures.columns import key_columns, varying
from simstudy.measures.limits import default_limit
from simstudy.measures.rounding import without_noise
from simstudy.report.labels import (
    relabelled,
    value_texts,
)
from simstudy.report.layout import MCSE_NOTE, Table, formatted, mcse_notes

NOBODY = "none"
_FAILURES_ALLOWED = 0.05


def lowest_coverage(level: float) -> float:
    limit = default_limit("coverage", level)
    assert limit
    return limit[0]


def rule(level: float) -> str:
    return (
        f"The lowest RMSE among the estimators whose coverage is not below {lowest_coverage(level):.3g} by more "
        "than its "
        f"Monte Carlo SE, and that fail in at most {_FAILURES_ALLOWED:.0%} of replications."
    )


def best_estimators(summary: pd.DataFrame, level: float) -> pd.DataFrame:
    """The winner's row for each cell and estimand. Where none keeps its coverage, its estimator is NOBODY."""
    rows = summary[summary["rmse"].notna()]
    if rows["coverage"].isna().all():
        raise InputError("No row has both an RMSE and a coverage.")
    keeps = (rows["coverage"] + rows["coverage_mcse"] >= lowest_coverage(level)) & (
        rows["failure_rate"] <= _FAILURES_ALLOWED
    )
    cell = [name for name in key_columns(summary) if name != "estimator"]
    ranked = rows.assign(
        estimator=rows["estimator"].where(keeps, NOBODY),
        rmse=rows["rmse"].where(keeps),
        coverage=rows["coverage"].where(keeps),
    )
    order = rows.groupby(cell, sort=False, dropna=False).ngroup()
    return ranked.iloc[np.lexsort((ranked["rmse"], order))].drop_duplicates(cell)


def best_table(summary: pd.DataFrame, level: float) -> Table:
    best = best_estimators(without_noise(summary), level)
    keys = varying(best, [name for name in key_columns(best) if name != "estimator"])
    cells = relabelled(best[keys], keys).assign(
        best=value_texts(best["estimator"]),
        rmse=formatted(best, "rmse"),
        coverage=formatted(best, "coverage"),
        failures=best["failures"],
    )
    return Table(cells, notes=[rule(level), MCSE_NOTE, *mcse_notes(best, ["coverage"])], stubs=len(keys))
