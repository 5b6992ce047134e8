"""The factors of a summary: its parameters, the estimator and the estimand."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from simstudy.contract import InputError, listed, nearest
from simstudy.tables import cell_key, cell_text


def key_columns(summary: pd.DataFrame) -> list[str]:
    return list(summary.columns[: summary.columns.get_loc("estimand") + 1])


def measure_columns(summary: pd.DataFrame) -> list[str]:
    return [name for name in summary.columns if f"{name}_mcse" in summary]


def varying(summary: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    return [name for name in columns if summary[name].nunique(dropna=False) > 1]


def find_factor(summary: pd.DataFrame, name: str) -> str:
    keys = key_columns(summary)
    for spelling in (name, name.removeprefix("scenario."), f"scenario.{name}"):
        if spelling in keys:
            return spelling
    raise InputError(f"There is no factor '{name}'. {nearest(name, keys)}")


def select(summary: pd.DataFrame, where: Mapping[str, object]) -> pd.DataFrame:
    """The rows at which each named factor has one of the given values."""
    for key, wanted in where.items():
        name = find_factor(summary, key)
        held = summary[name].drop_duplicates().tolist()
        chosen = []
        for value in [None] if wanted is None else listed(wanted):
            # The label 1.10 is not 1.1 if both are there. Otherwise, any spelling of a value serves.
            same = [level for level in held if isinstance(level, str) and level == value]
            same = same or [level for level in held if cell_key(level) == cell_key(value)]
            if not same:
                raise InputError(f"No row has {name} = {value}. {nearest(value, map(cell_text, held))}")
            chosen += same
        summary = summary[summary[name].isin(chosen)]
    return summary


def positions(summary: pd.DataFrame, factors: Sequence[str]) -> tuple[pd.Series, list[tuple[object, ...]]]:
    """Each row's place among the combinations of the factors that occur, and those, in nested order.

    Each factor's values keep the order that they have in the summary.
    """
    if not factors:
        return pd.Series(0, summary.index), [()]
    codes = np.column_stack([pd.factorize(summary[name], use_na_sentinel=False)[0] for name in factors])
    _, first, place = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    values = summary[list(factors)].iloc[first].itertuples(index=False, name=None)
    return pd.Series(place.ravel(), summary.index), list(values)


def levels(summary: pd.DataFrame, factors: Sequence[str]) -> list[tuple[tuple[object, ...], pd.DataFrame]]:
    """Each combination of the factors, with its rows."""
    place, values = positions(summary, factors)
    return list(zip(values, (rows for _, rows in summary.groupby(place.to_numpy())), strict=True))


def level_text(value: object) -> str:
    return cell_text(value) or "null"


def caption(factors: Sequence[str], values: Sequence[object]) -> str:
    pairs = zip(factors, map(level_text, values), strict=True)
    return ", ".join(
        text if name in ("estimator", "estimand", "measure") else f"{name} = {text}" for name, text in pairs
    )
