"""Which of a summary's columns are which."""

from collections.abc import Sequence

import pandas as pd

from simstudy.naming import MEASURE_PREFIX


def key_columns(summary: pd.DataFrame) -> list[str]:
    return list(summary.columns[: summary.columns.get_loc("estimand") + 1])


def measure_columns(summary: pd.DataFrame) -> list[str]:
    return [name for name in summary.columns if f"{name}_mcse" in summary]


def vector_columns(summary: pd.DataFrame) -> pd.DataFrame:
    """Each row's vector and element. A scalar has neither, and a row about several elements has no element."""
    columns = {name: own_column(summary, name) for name in ("vector", "element")}
    return pd.DataFrame({name: summary[c] if c else None for name, c in columns.items()}, summary.index, dtype="str")


def wholes(summary: pd.DataFrame) -> pd.Series:
    """Which rows are about several elements of a vector."""
    columns = vector_columns(summary)
    return columns["vector"].notna() & columns["element"].isna()


def own_column(summary: pd.DataFrame, name: str) -> str | None:
    """The column of one of the summary's own that gives way to a user's name, such as size. None if it is absent."""
    keys = key_columns(summary)
    return next((c for c in (MEASURE_PREFIX + name, name) if c in summary and c not in keys), None)


def varying(summary: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    return [name for name in columns if summary[name].nunique(dropna=False) > 1]
