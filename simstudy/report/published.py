"""A run's figures beside the published ones, in the paper's own tables."""

from typing import Any

import pandas as pd

from simstudy.measures.columns import varying
from simstudy.measures.shares import adjusted_mcse, is_bundled_share
from simstudy.report.digits import rounded, with_mcse
from simstudy.report.labels import (
    estimator_text,
    name_text,
    value_text,
)
from simstudy.report.layout import MCSE_NOTE, SHARE_NOTE, Table


def published_tables(figures: pd.DataFrame) -> list[Table]:
    parameters = list(figures.columns[figures.columns.get_loc("table") + 1 : figures.columns.get_loc("estimator")])
    return [_table(str(name), rows, parameters) for name, rows in figures.groupby("table", sort=False)]


def verdict(figures: pd.DataFrame, skipped: int) -> list[str]:
    """How many rows agree, and each figure that should and does not."""
    rows = figures.groupby("row").agg(agrees=("agrees", "all"), erratum=("erratum", "any"))
    sentence = f"{rows['agrees'].sum()} of {len(rows)} published rows agree."
    if errata := int((rows["erratum"] & ~rows["agrees"]).sum()):
        sentence += f" {errata} differs, and is a known erratum." if errata == 1 else f" {errata} are known errata."
    if skipped:
        sentence += f" {skipped} more lie outside this run."
    wrong = figures[~figures["agrees"] & ~figures["erratum"]]
    return [
        sentence,
        *(
            f"Disagrees: row {figure.row}, {figure.measure} of {estimator_text(figure.compare_with)} is "
            f"{_ours(figure, figure.value, figure.mcse).replace('(', '(MCSE ') or 'missing'}, "
            f"not {figure.published:g} ± {figure.tolerance:.2g}."
            for figure in wrong.itertuples()
        ),
    ]


def _ours(figure: Any, value: float, mcse: float) -> str:
    """With one more decimal than the paper gives."""
    if mcse == 0 and is_bundled_share(figure.measure):
        mcse = adjusted_mcse(value, figure.replications - figure.failures)
    return with_mcse(value, mcse, figure.digits + 1)


def _table(name: str, figures: pd.DataFrame, parameters: list[str]) -> Table:
    keys = varying(figures, [*parameters, "estimand"])
    lines: list[dict[tuple[str, str], object]] = []
    groups = figures.groupby(keys, sort=False, dropna=False) if keys else [((), figures)]
    for values, rows in groups:
        by_source: dict[str, dict[tuple[str, str], Any]] = {"simstudy": {}}
        printed = {}
        for figure in rows.itertuples():
            column = (estimator_text(figure.estimator), figure.measure)
            source = "simstudy"
            if figure.compare_with != figure.estimator:
                by_source[source][column] = _ours(figure, figure.named_value, figure.named_mcse)
                source = f"as {estimator_text(figure.compare_with)}"
            by_source.setdefault(source, {})[column] = _ours(figure, figure.value, figure.mcse)
            mark = "" if figure.agrees else " †" if figure.erratum else " *"
            # Padded so that, aligned to the right, its digits stand under ours.
            printed[column] = (rounded(figure.published, figure.digits) + mark).ljust(
                len(rounded(figure.published, figure.digits)) + figure.digits + 7
            )
        labels: dict[tuple[str, str], str | None] = {
            ("", name_text(key)): value_text(key, value) for key, value in zip(keys, values, strict=True)
        }
        for source, cells in {**by_source, "published": printed}.items():
            lines.append({**labels, ("", "source"): source, **cells})
            labels = dict.fromkeys(labels)
    order = [
        (estimator_text(estimator), measure)
        for estimator in figures["estimator"].unique()
        for measure in figures["measure"].unique()
    ]
    columns = pd.MultiIndex.from_tuples([*(("", key) for key in (*map(name_text, keys), "source")), *order])
    cells = pd.DataFrame([[line.get(column) for column in columns] for line in lines], columns=columns, dtype=object)
    fixed = figures[[key for key in (*parameters, "estimand") if key not in keys]].astype(object).iloc[0]
    title = ", ".join(f"{name_text(str(key))} = {value_text(str(key), value)}" for key, value in fixed.items())
    return Table(cells, f"Table {name}: {title}" if name else title, _notes(figures), len(keys) + 1)


def _notes(figures: pd.DataFrame) -> list[str]:
    rows = figures.drop_duplicates("row")
    notes = [f"{MCSE_NOTE} {rows['failures'].sum():,} of {rows['replications'].sum():,} fits failed."]
    if ((figures["mcse"] == 0) & figures["measure"].map(is_bundled_share)).any():
        notes.append(SHARE_NOTE)
    if robust := list(figures.loc[~figures["textbook_mcse"], "measure"].unique()):
        notes.append(f"For some of {', '.join(robust)}, mcse=auto left the textbook Monte Carlo SE for the robust one.")
    for row in rows.drop_duplicates(["estimator", "compare_with", "erratum", "note"]).itertuples():
        note = row.note and row.note.rstrip(".") + "."
        if row.erratum:
            notes.append(f"† Erratum in the published table. {note}".strip())
        elif row.compare_with != row.estimator:
            named, used = estimator_text(row.estimator), estimator_text(row.compare_with)
            notes.append(f"The published {named} is compared with {used}. {note}".strip())
        elif note:
            notes.append(note)
    if (~figures["agrees"] & ~figures["erratum"]).any():
        notes.append("* Differs by more than rounding and Monte Carlo error explain.")
    return notes
