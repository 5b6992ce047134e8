"""A run's measures against the figures that a paper printed."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError, nearest
from simstudy.measures.catalogue import MEASURES, bundled_measure
from simstudy.measures.notes import left_the_textbook
from simstudy.naming import EXTRA_PREFIX, free_name
from simstudy.tables import cell_key, flags, match_columns, numbers

MONTE_CARLO_SES = 3.5
_REQUIRED = ("estimator", "estimand", "replications", "digits")
_OPTIONAL = ("table", "compare_with", "erratum", "note")


@dataclass(frozen=True)
class PublishedFigures:
    rows: pd.DataFrame  # labelled by their line in the file
    parameters: list[str]  # with the column of levels, if there is one
    measures: list[str]
    level: str | None  # that column


def read_published(table: pd.DataFrame, parameters: Mapping[str, str], source: str) -> PublishedFigures:
    """``parameters`` maps each of the scenario's parameters to its column in the summary."""
    level = free_name("level", parameters.values())
    of_measures = [free_name(name, parameters.values()) for name in MEASURES if name != "adjusted_power"]
    of_measures += [name for name in table.columns if str(name).startswith(EXTRA_PREFIX)]
    known = [*_REQUIRED, *_OPTIONAL, *parameters.values(), level, *of_measures]
    table = match_columns(table, known).rename(columns={k: v for k, v in parameters.items() if k not in known})
    for name in table.columns:
        if name not in known:
            raise InputError(
                f"{source} has a column '{name}' that is no parameter or measure. {nearest(name, known)} "
                f"If it is an extra, call it {EXTRA_PREFIX}{name}."
            )
    for name in (*_REQUIRED, *([level] if level in table else [])):
        if name not in table:
            raise InputError(f"{source} needs a column '{name}'.")
        if table[name].isna().any():
            raise InputError(f"{source}, row {table[name].isna().idxmax()}: '{name}' is empty.")
    measures = [name for name in table.columns if name in of_measures]
    if not measures:
        raise InputError(f"{source} has no column of measures, such as bias or coverage.")
    numeric = [name for name in (*measures, "replications", "digits", level) if name in table]
    rows = table.assign(**{name: numbers(table, name) for name in numeric})
    if level in rows and not (sensible := rows[level].between(0.5, 1, "left")).all():
        line = sensible.idxmin()
        raise InputError(f"{source}, row {line}: level is 1 − α, as 0.95 is, and cannot be {rows[level][line]:g}.")
    rows["erratum"] = flags(table, "erratum") if "erratum" in table else False
    for name in ("estimator", "estimand", "table", "note", "compare_with"):
        rows[name] = table[name].map(_text) if name in table else ""
    rows["compare_with"] = rows["compare_with"].where(rows["compare_with"] != "", rows["estimator"])
    keys = [name for name in table.columns if name in (*parameters.values(), level)]
    return PublishedFigures(rows, keys, measures, level if level in rows else None)


def compare(
    summary: pd.DataFrame, published: PublishedFigures, tolerances: Mapping[str, float], study_level: float
) -> pd.DataFrame:
    """A row for each published figure that lies inside the run. Limits and decisions do so only at the study's level.

    It agrees when it is within rounding plus 3.5 Monte Carlo SEs of the two runs combined, or
    within its measure's fixed tolerance.
    """
    keys = [*published.parameters, "estimator", "estimand"]
    ours: dict[tuple[object, ...], list[dict[Hashable, Any]]] = {}
    for row in summary.to_dict("records"):
        ours.setdefault(tuple(cell_key(row[name]) for name in keys), []).append(row)

    def find(row: Mapping[Hashable, Any], estimator: str) -> list[dict[Hashable, Any]]:
        return ours.get(tuple(cell_key({**row, "estimator": estimator}[name]) for name in keys), [])

    figures = []
    for line, row in published.rows.to_dict("index").items():
        matches = find(row, row["compare_with"])
        if len(matches) > 1:
            free = next(name for name in summary if cell_key(matches[0][name]) != cell_key(matches[1][name]))
            raise InputError(f"Published row {line} matches several cells. Give the file a column '{free}'.")
        named = next(iter(find(row, row["estimator"])), {})
        for match, measure in ((match, measure) for match in matches for measure in published.measures):
            other_level = published.level is not None and row[published.level] != study_level
            if np.isnan(row[measure]) or (other_level and np.isnan(match[measure]) and match["used"]):
                continue
            tolerance = tolerances.get(measure) or _tolerance(row, match, measure)
            figures.append(
                {
                    "row": line,
                    "table": row["table"],
                    **{name: match[name] for name in published.parameters},
                    **{name: row[name] for name in ("estimator", "estimand", "compare_with", "erratum", "note")},
                    "digits": int(row["digits"]),
                    "measure": measure,
                    "published": row[measure],
                    "value": match[measure],
                    "mcse": match[f"{measure}_mcse"],
                    "textbook_mcse": left_the_textbook(measure) not in match["notes"],
                    "tolerance": tolerance,
                    "agrees": bool(abs(match[measure] - row[measure]) <= tolerance),
                    "replications": match["replications"],
                    "failures": match["failures"],
                    # Where another estimator stands in, the one that the paper names is shown too.
                    "named_value": named.get(measure, np.nan),
                    "named_mcse": named.get(f"{measure}_mcse", np.nan),
                }
            )
    return pd.DataFrame(figures)


def _tolerance(row: Mapping[Hashable, Any], ours: Mapping[Hashable, Any], measure: str) -> float:
    used = max(ours["replications"] - ours["failures"], 1)
    theirs = row["replications"]
    # The published run's MCSE is ours, scaled to its number of replications.
    variance = ours[f"{measure}_mcse"] ** 2 * used
    known = bundled_measure(measure)
    if known and known.is_share and variance == 0:  # a share of 0 or 1 has an error all the same
        pooled = np.clip((ours[measure] * used + row[measure] * theirs) / (used + theirs), 0, 1)
        variance = pooled * (1 - pooled)
    return float(0.5 * 10.0 ** -row["digits"] + MONTE_CARLO_SES * np.sqrt(variance * (1 / used + 1 / theirs)))


def _text(value: object) -> str:
    return "" if pd.isna(value) else f"{value:g}" if isinstance(value, float) else str(value).strip()
