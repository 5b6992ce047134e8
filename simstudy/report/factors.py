"""The factors of a summary: its parameters, the estimator and the estimand."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from simstudy.contract import InputError, listed, nearest
from simstudy.measures.columns import key_columns, measure_columns, own_column, varying, vector_columns, wholes  # noqa: F401
from simstudy.naming import EXTRA_PREFIX, MEASURE_PREFIX
from simstudy.report.labels import (
    name_text,
    value_text,
)
from simstudy.tables import cell_key, cell_text

_PLURALS = {"estimators": "estimator", "estimands": "estimand"}
LEVELS = "levels"  # In the attrs of a summary at several levels, this names their column.


def each_fit_once(summary: pd.DataFrame) -> pd.DataFrame:
    """The rows to count fits and notes on: those at one level, and a vector's as a whole if it is there."""
    if (level := summary.attrs.get(LEVELS)) in summary:
        summary = summary[summary[level] == summary[level].iloc[0]]
    vector = vector_columns(summary)["vector"]
    is_whole = vector == summary["estimand"]
    return summary[is_whole | ~vector.isin(vector[is_whole])]


def decides(summary: pd.DataFrame, *sources: str) -> pd.Series:
    """Which rows' decisions come from one of these: "reject", "p_value" or "interval"."""
    column = own_column(summary, "decision")
    return summary[column].isin(sources) if column else pd.Series(False, summary.index)


def selects(summary: pd.DataFrame) -> bool:
    """Whether a vector has null elements and tests or selection of its own, as a curve that crosses 0 has not."""
    column = own_column(summary, "false_positive_rate")
    return bool(column and (summary[column].notna() & decides(summary, "reject", "p_value")).any())


def find_measures(summary: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """The columns of the measures that a user has named. An extra that is a label has one for each label."""
    held = measure_columns(summary)
    found = []
    for name in names:
        plain = name.removeprefix(MEASURE_PREFIX).removeprefix(EXTRA_PREFIX)
        spellings = [plain, MEASURE_PREFIX + plain, EXTRA_PREFIX + plain]
        for spelling in spellings if name == plain else [name, plain]:
            shares = [column for column in held if column.startswith(f"{spelling}[") and column.endswith("]")]
            if matches := [spelling] if spelling in held else shares:
                found += matches
                break
        else:
            raise InputError(f"These results have no '{name}'. If it is an extra, it has too many labels for shares.")
    return found


def find_factor(summary: pd.DataFrame, name: str) -> str:
    keys = key_columns(summary)
    for spelling in (name, name.removeprefix("scenario."), f"scenario.{name}", EXTRA_PREFIX + name, _PLURALS.get(name)):
        if spelling and spelling in keys:
            return spelling
    raise InputError(f"There is no factor '{name}'. {nearest(name, keys)}")


def names_an_element(where: Mapping[str, object]) -> bool:
    return any("[" in str(name) for name in listed(where.get("estimand")))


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
        kept = summary[name].isin(chosen)
        if name == "estimand":  # A vector's name stands for all its rows.
            kept |= vector_columns(summary)["vector"].isin(chosen)
        summary = summary[kept]
    return summary


def split_held(where: Mapping[str, object], ranges: Collection[str]) -> tuple[dict[str, float], dict[str, object]]:
    """The one value at which each parameter with a range is held, and the rest of a selection."""
    held, rest = {}, {}
    for key, wanted in where.items():
        name = next((name for name in ranges if name.removeprefix("scenario.") == key.removeprefix("scenario.")), None)
        values = [cell_key(value) for value in listed(wanted)]
        if name is None:
            rest[key] = wanted
        elif len(values) == 1 and isinstance(values[0], float):
            held[name] = values[0]
        else:
            raise InputError(f"{key} has a range, so it can be held at one number, and not at {wanted}.")
    return held, rest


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


def caption(factors: Sequence[str], values: Sequence[object]) -> str:
    return ", ".join(
        f"{name_text(name)} = " * (name not in ("estimator", "estimand", "measure")) + value_text(name, value)
        for name, value in zip(factors, values, strict=True)
    )
