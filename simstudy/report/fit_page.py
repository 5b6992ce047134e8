"""Estimates from real data, laid out for reading, and the page that holds them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import FitError, InputError, Section
from simstudy.report.digits import rounded
from simstudy.report.layout import Table
from simstudy.tables import cell_text

COLUMNS = ["estimator", "estimand", "estimate", "se", "lower", "upper", "p_value"]


def fit_table(rows: pd.DataFrame, notes: Sequence[str]) -> Table:
    """A row for each estimate. With several covariate sets, a row for each set, as in Stuart & Jo's Table 5."""
    counts = rows["se"].isna() & rows["lower"].isna() & (rows["estimate"] % 1 == 0)
    decimals = np.where(counts, 0, [_decimals(row.estimate, row.se) for row in rows.itertuples()]).tolist()
    texts = {name: [rounded(x, d) for x, d in zip(rows[name], decimals, strict=True)] for name in COLUMNS[2:6]}
    if "reject" in rows:
        texts["reject"] = rows["reject"].map({0.0: "no", 1.0: "yes"}).fillna("").tolist()
    swept = _swept(rows)
    if not swept:
        return Table(rows.assign(**texts, p_value=_column_text(rows["p_value"].astype(float))), notes=list(notes))
    tests = [f"p = {p}" if p else "" for p in _column_text(rows["p_value"].astype(float))]
    cells = zip(texts["estimate"], texts["se"], tests, strict=True)
    shown = rows.assign(text=[f"{value} ({se})" if se else value or test for value, se, test in cells])
    columns = list(dict.fromkeys(zip(shown["estimator"], shown["estimand"], strict=True)))
    lines = []
    for values, group in shown.groupby(swept, sort=False):
        found = dict(zip(zip(group["estimator"], group["estimand"], strict=True), group["text"], strict=True))
        lines.append([*values, *(found.get(column, "") for column in columns)])
    header = pd.MultiIndex.from_tuples([*(("", name) for name in swept), *columns])
    return Table(pd.DataFrame(lines, columns=header), notes=["SEs are in brackets.", *notes])


def render_fits(
    title: str, rows: pd.DataFrame, notes: Sequence[str], sections: Sequence[Section], level: float, scope: str
) -> str:
    from simstudy.report.html import template

    built: dict[str, list[object]] = {"Estimates": []}
    if swept := _swept(rows):
        built["Estimates"].append(fit_table(rows, ()).cells)
    flat = pd.concat([rows[swept], fit_table(rows.drop(columns=swept), ()).cells], axis="columns")
    built["Estimates"] += [*filter(None, [_forest(rows, level)]), flat, *notes, *filter(None, [scope])]
    for section in sections:
        if section.adds or section.title not in built:
            try:
                parts = section.build()
            except (FitError, InputError, np.linalg.LinAlgError) as error:  # a failed diagnostic must not cost the rest
                parts = [f"Not available for this data: {error}."]
            earlier = built.setdefault(section.title, [])
            earlier += [
                part
                for part in parts
                if not (isinstance(part, str) and any(part == x for x in earlier if isinstance(x, str)))
            ]
    return template("fit.html").render(
        title=title, sections={name: list(map(_block, parts)) for name, parts in built.items()}
    )


def _swept(rows: pd.DataFrame) -> list[str]:
    return ["covariates"] if "covariates" in rows else []


def _block(part: object) -> dict[str, object]:
    from simstudy.report.html import embedded

    if isinstance(part, pd.DataFrame):
        columns = [_column_text(column) for _, column in _rounded_by_row(part).items()]
        headings = [" ".join(filter(None, name)) if isinstance(name, tuple) else name for name in part.columns]
        right = [all(text[:1] in "-<0123456789" or text == "inf" for text in column) for column in columns]
        return {"kind": "table", "headings": headings, "rows": list(zip(*columns, strict=True)), "right": right}
    return {"kind": "figure", **embedded(part)} if hasattr(part, "savefig") else {"kind": "text", "text": str(part)}


def _rounded_by_row(table: pd.DataFrame) -> pd.DataFrame:
    """Each estimate has units of its own, so its SE sets its digits: a slope per dollar must not print as 0.000."""
    numeric = [name for name, column in table.items() if name in COLUMNS[2:6] and column.dtype.kind == "f"]
    if not {"estimate", "se"} <= set(numeric) or not table.columns.is_unique:
        return table
    decimals = list(map(_decimals, table["estimate"], table["se"]))
    return table.assign(**{str(name): list(map(rounded, table[name], decimals)) for name in numeric})


def _column_text(column: pd.Series) -> list[str]:
    if column.dtype.kind != "f":
        return [cell_text(value) for value in column]
    if column.name == "p_value":
        return ["" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}" for p in column]
    decimals = _decimals(float(column[np.isfinite(column)].abs().max()), math.nan) if np.isfinite(column).any() else 0
    return [rounded(value, decimals) for value in column]


def _decimals(value: float, se: float) -> int:
    """Three, or as many as show two digits of the SE."""
    size = se if 0 < se < math.inf else abs(value) if 0 < abs(value) < math.inf else 1.0
    return max(3 if size < 100 else 1, 1 - math.floor(math.log10(size)))


def _forest(rows: pd.DataFrame, level: float) -> Any:
    """The first estimand that several fits share, side by side."""
    from simstudy import style

    known = rows[rows["lower"].notna() & rows["upper"].notna()]
    shared = known.loc[known["estimand"].duplicated(keep=False), "estimand"]
    if shared.empty:
        return None
    drawn = known[known["estimand"] == shared.iloc[0]]
    ends = drawn[["estimate", "lower", "upper"]].to_numpy()
    low, high = ends[np.isfinite(ends)].min(initial=0), ends[np.isfinite(ends)].max(initial=0)
    low, high = low - 0.05 * (high - low), high + 0.05 * (high - low)
    with style.look():
        figure = style.new_figure(6.4, 0.7 + 0.24 * len(drawn))
        ax = figure.subplots()
        for place, (value, lower, upper) in enumerate(ends.clip(low, high)):
            for span in [(lower, upper)] if lower <= upper else [(low, upper), (lower, high)]:
                ax.plot(span, [place, place], color=style.COLOURS[0])
            ax.plot(value, place, "o", color=style.COLOURS[0], markersize=5)
        ax.axvline(0, **style.TARGET)
        labels = drawn[["estimator", *_swept(drawn)]].astype(str).agg(": ".join, axis="columns")
        ax.set_yticks(range(len(drawn)), labels.str.slice(0, 60))
        ax.set(xlim=(low, high), ylim=(len(drawn) - 0.4, -0.6))
        ax.set_xlabel(f"{shared.iloc[0]}, with {100 * level:g}% intervals")
    return figure
