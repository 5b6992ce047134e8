"""What a figure is drawn from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.measures.catalogue import bundled_measure, is_a_mean
from simstudy.measures.columns import key_columns, varying
from simstudy.measures.exploration import Exploration
from simstudy.measures.marginal import ONLY_MEANS
from simstudy.measures.options import Options
from simstudy.measures.replications import Replications
from simstudy.measures.screening import screen
from simstudy.measures.statistic import Floats

BAND = 1.96  # MCSEs on each side of a measure


@dataclass(frozen=True)
class Subject:
    summary: pd.DataFrame  # the selected rows, which keep their labels from the whole summary
    measures: list[str]  # those that the caller named
    read: Callable[[pd.DataFrame], dict[int, dict[str, Floats]]]  # gives the columns of the groups with these keys
    options: Options
    explore: Callable[[], Exploration]  # gives the selected part of the design, never averaged
    is_modelled: bool = False  # Some ranges are not averaged over, so figures of measures come from models.

    def of(self, measures: Sequence[str]) -> "Subject":
        return replace(self, measures=list(measures))

    def measured(self, usual: Sequence[str] = ("bias", "coverage")) -> tuple[pd.DataFrame, list[str]]:
        """The measures to draw, and the rows that have any of them."""
        only_means = self.summary[self.summary["notes"].str.contains(ONLY_MEANS, regex=False)]
        if blank := [name for name in self.measures if not is_a_mean(name) and only_means[name].isna().any()]:
            raise InputError(f"There is no {blank[0]} to draw: {ONLY_MEANS}.")
        present = [name for name in self.measures or usual if np.isfinite(self.summary[name]).any()]
        if absent := set(self.measures) - set(present):
            name = min(absent)
            known = bundled_measure(name)
            raise InputError(f"No row has a finite {name}.{f' It needs {known.needs}.' if known else ''}")
        measures = present or ["mean_estimate" if self.summary["mean_estimate"].notna().any() else "power"]
        return with_any(self.summary, np.isfinite(self.summary[measures]).any(axis="columns"), "an estimate"), measures

    def replications(self, rows: Any) -> dict[int, tuple[Replications, Any]]:
        """For each row of the summary, its replications as a group of one, and their numbers."""
        found = {}
        for row, columns in self.read(self.summary.loc[rows, key_columns(self.summary)]).items():
            numbers = columns.pop("replication", None)
            matrices = {
                name: column[None]
                for name, column in {
                    "estimate": np.full(self.summary.loc[row, "replications"], np.nan),
                    **columns,
                }.items()
            }
            with np.errstate(all="ignore"):
                found[row] = (
                    screen(matrices, np.ones(matrices["estimate"].shape, bool), self.options).replications,
                    numbers,
                )
        return found


def with_any(summary: pd.DataFrame, has: Any, what: str) -> pd.DataFrame:
    if not has.any():
        raise InputError(f"No row has {what}, which this figure needs.")
    return summary[has]


def cell_factors(summary: pd.DataFrame) -> list[str]:
    """The factors that vary, other than the estimator. The estimand comes first."""
    keys = key_columns(summary)
    return varying(summary, [keys[-1], *keys[:-2]])
