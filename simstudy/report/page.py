"""The report: one HTML file that needs no network."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.measures.catalogue import label_of
from simstudy.report import attention, figures
from simstudy.report.factors import key_columns, level_text, varying
from simstudy.report.figures.subject import Subject, cell_factors
from simstudy.report.html import embedded, template
from simstudy.report.layout import footnotes, formatted, usual_measures

_MOST_ROWS = 5000
_MOST_SWEPT_PANELS = 12
_MOST_ESTIMANDS_DRAWN = 3
_VALUES_LISTED = 20
_CAPTIONS = {
    "sweep": "Bias and coverage against a swept parameter.",
    "nested_loop": "Every cell, in nested order. The steps below give each cell's parameters.",
    "lollipop": "Each measure's distance from its target.",
    "zip": "Intervals, ranked by how far they lie from the truth. Misses on one side point to bias.",
    "distribution": "The estimates.",
    "se_scatter": "Each fit's SE against its estimate. Outliers show here.",
}


@dataclass(frozen=True)
class Provenance:
    """What a run knows of itself, and a file of estimates does not."""

    name: str
    description: str
    complete: bool
    scenario: dict[str, str]  # target, description
    estimators: list[dict[str, Any]]  # label, target, options, description, fits, seconds
    incidents: list[dict[str, Any]]  # estimator, status, fits, message, command, traceback
    facts: dict[str, str]
    versions: dict[str, str]
    caveats: list[str]  # notes of the summary that bear on whether it can be trusted
    command: str
    study: str


def render_page(subject: Subject, provenance: Provenance | None) -> str:
    summary = subject.summary
    level = subject.options.level
    measures = subject.measures or [
        *usual_measures(summary),
        *(n for n in ("model_se_error", "power") if summary[n].notna().any()),
    ]
    truths = (summary["mean_estimate"] - summary["bias"]).groupby(summary["estimand"], sort=False).agg(["min", "max"])
    return template("report.html").render(
        run=provenance,
        level=level,
        findings=[
            *attention.caveats(summary, provenance.caveats if provenance else []),
            *attention.findings(summary, level),
        ],
        threshold=attention.threshold(summary),
        parameters={name: _listing(summary[name]) for name in key_columns(summary)[:-2]},
        swept=varying(summary, key_columns(summary)[:-2]),
        estimands={name: _truth_text(*limits) for name, limits in zip(truths.index, truths.to_numpy(), strict=True)},
        estimators=list(summary["estimator"].unique()),
        measures=[label_of(name) for name in measures],
        table=_table(summary, measures, level),
        notes=footnotes(summary, measures),
        figures=list(_figures(subject)),
        failures=int(summary["failures"].sum()),
    )


def _listing(column: pd.Series) -> str:
    values = [level_text(value) for value in column.unique()]
    return ", ".join(
        values if len(values) <= _VALUES_LISTED else [*values[:5], f"… {values[-1]} ({len(values):,} values)"]
    )


def _truth_text(low: float, high: float) -> str:
    if np.isnan(low):
        return "no truth, so only described"
    ends = dict.fromkeys(f"{round(value, 10):z.6g}" for value in (low, high))
    return f"truth {' to '.join(ends)}"


def _table(summary: pd.DataFrame, measures: list[str], level: float) -> dict[str, object]:
    """Each cell as (text, number to sort by, whether it is flagged)."""
    flagged = attention.distances(summary, level) > attention.threshold(summary)
    shown = summary.head(_MOST_ROWS)
    keys = [*varying(summary, key_columns(summary)[:-2]), "estimator", *varying(summary, ["estimand"])]
    columns = []
    for name in (*keys, *measures, "replications", "failures"):
        text = formatted(summary, name) if name in measures else shown[name].map(level_text)
        numbers = (
            shown[name].astype(float).replace([np.inf, -np.inf], [1e308, -1e308])
            if shown[name].dtype.kind in "iuf"
            else None
        )
        order = [""] * len(shown) if numbers is None else ["" if np.isnan(x) else repr(x) for x in numbers.tolist()]
        marks = flagged[name] if name in flagged else (shown[name] > 0 if name == "failures" else [False] * len(shown))
        columns.append(list(zip(text, order, marks, strict=False)))
    return {
        "headings": [*keys, *map(label_of, measures), "Replications", "Failed"],
        "filters": {position: list(shown[name].map(level_text).unique()) for position, name in enumerate(keys)},
        "rows": list(zip(*columns, strict=True)),
        "total": len(summary),
    }


def _figures(subject: Subject) -> Iterator[dict[str, str]]:
    summary = subject.summary
    estimands = (
        summary.loc[summary["bias"].notna(), "estimand"].unique()
        if summary["bias"].notna().any()
        else summary["estimand"].unique()
    )
    for estimand in estimands[:_MOST_ESTIMANDS_DRAWN]:
        rows = summary[summary["estimand"] == estimand]
        sizes = sorted(rows[name].nunique(dropna=False) for name in cell_factors(rows))
        kinds = ["sweep"] if sizes and np.prod(sizes[:-1]) <= _MOST_SWEPT_PANELS else []
        kinds += ["nested_loop" if len(rows) > 24 else "lollipop", "zip", "distribution", "se_scatter"]
        for kind in kinds:
            try:
                figure = figures.draw(kind, Subject(rows, [], subject.read, subject.options), {})
            except InputError:  # these estimates lack what it needs
                continue
            yield {
                "caption": f"{estimand}: {_CAPTIONS[kind]}" if len(estimands) > 1 else _CAPTIONS[kind],
                **embedded(figure),
            }
