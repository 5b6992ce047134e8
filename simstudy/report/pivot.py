"""Factors and measures pivoted into the rows and columns of a paper's tables."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from simstudy.contract import InputError
from simstudy.measures.catalogue import label_of
from simstudy.measures.columns import key_columns, varying
from simstudy.measures.rounding import without_noise
from simstudy.report.factors import caption, find_factor, levels, listed, positions
from simstudy.report.labels import (
    name_text,
    value_text,
)
from simstudy.report.layout import Table, after_selection, check_digits, footnotes, formatted
from simstudy.tables import cell_text, write_table

_MEASURE = "measure"
_MOST_COLUMNS = 500


@dataclass(frozen=True)
class Tables:
    """One table for each value of the factors that are in neither the rows nor the columns."""

    tables: list[Table]
    flat: pd.DataFrame  # all in one, with those factors as further rows

    def write(self, form: str = "text") -> str:
        """As text, csv, json, markdown or latex."""
        if form in ("csv", "json"):
            return write_table(self.flat, form)
        return "\n".join(table.write(form) for table in self.tables)

    def __repr__(self) -> str:
        return self.write()

    def _repr_html_(self) -> str:
        return "".join(table_html(table) for table in self.tables)


def table_html(table: Table) -> str:
    cells = table.cells.astype(object).where(table.cells.notna(), None).map(cell_text)
    title = f"<p><b>{html.escape(table.title)}</b></p>" if table.title else ""
    notes = "<br>".join(map(html.escape, table.notes))
    return f"{title}{cells.to_html(index=False, max_rows=200, border=0)}<p><small>{notes}</small></p>"


def pivot(
    summary: pd.DataFrame,
    measures: Sequence[str],
    rows: str | Sequence[str] | None,
    columns: str | Sequence[str] | None,
    digits: int | None,
) -> Tables:
    """By default the estimators and measures go across, and the other factors down."""
    check_digits(digits)
    summary = without_noise(summary)
    down, across = (
        [_MEASURE if name in ("measure", "measures") else find_factor(summary, name) for name in listed(given)]
        for given in (rows, columns)
    )
    for name in down + across:
        if (down + across).count(name) > 1:
            raise InputError(f"'{name}' is placed twice.")
    factors = varying(summary, key_columns(summary))
    if columns is None and "estimator" not in down:
        across = ["estimator"]
    if rows is None:
        down = [name for name in factors if name not in across]
    across += [] if _MEASURE in down + across else [_MEASURE]
    split = [name for name in factors if name not in down + across]

    texts = {label_of(name): formatted(summary, name, digits) for name in measures}
    if intervals := after_selection(summary, measures):
        texts["Intervals"] = summary[intervals].astype(str)
    if summary["failures"].any():
        texts["Failed"] = summary["failures"].astype(str)
    keys = summary[key_columns(summary)]
    long = pd.concat([keys.assign(**{_MEASURE: label, "\0text": text}) for label, text in texts.items()])
    tables = [
        Table(
            _spread(part, down, across, sparse=True),
            caption(split, values),
            footnotes(summary.loc[part.index.unique()], measures),
            len(down),
        )
        for values, part in levels(long, split)
    ]
    flat = _spread(long, split + down, across, sparse=False)
    if not summary["failures"].any():
        flat[("",) * (len(across) - 1) + ("Failed",)] = 0
    return Tables(tables, flat)


def _spread(long: pd.DataFrame, down: list[str], across: list[str], sparse: bool) -> pd.DataFrame:
    """``sparse`` leaves out a row's label where it repeats the one above."""
    (row, row_levels), (column, column_levels) = positions(long, down), positions(long, across)
    row_labels = [tuple(map(value_text, down, values)) for values in row_levels]
    if len(column_levels) > _MOST_COLUMNS:
        raise InputError(f"The table would have {len(column_levels):,} columns. Move a factor to rows.")
    body = [[""] * len(column_levels) for _ in row_labels]
    for i, j, text in zip(row, column, long["\0text"], strict=True):
        body[i][j] = text
    stubs = [list(labels) for labels in row_labels]
    if sparse:
        for i in range(1, len(stubs)):
            for k in range(len(down) - 1):
                stubs[i][k] = "" if row_labels[i][: k + 1] == row_labels[i - 1][: k + 1] else stubs[i][k]
    headings = [
        tuple(caption([name], [value]) for name, value in zip(across, values, strict=True)) for values in column_levels
    ]
    depth = max(len(across), 1)
    names = [("",) * (depth - 1) + (name_text(name),) for name in down] + [heading or ("",) for heading in headings]
    return pd.DataFrame(
        [stub + cells for stub, cells in zip(stubs, body, strict=True)],
        columns=pd.MultiIndex.from_tuples(names),
    )
