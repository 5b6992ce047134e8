"""The report: one HTML file that needs no network."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.measures.catalogue import label_of, target_of
from simstudy.measures.columns import key_columns, own_column, varying, vector_columns, wholes
from simstudy.measures.exploration import Exploration
from simstudy.measures.limits import default_limit
from simstudy.measures.marginal import average
from simstudy.report import attention, figures
from simstudy.report.description import Provenance, describe_estimands, describe_parameters
from simstudy.report.explanation import describe_limits, describe_shares
from simstudy.report.factors import caption, each_fit_once, select, selects
from simstudy.report.figures.subject import Subject, cell_factors
from simstudy.report.html import embedded, template
from simstudy.report.labels import (
    estimand_text,
    estimator_text,
    name_text,
    value_texts,
)
from simstudy.report.layout import after_selection, footnotes, formatted, usual_measures, with_differences
from simstudy.report.pivot import table_html

_MOST_ROWS = 5000
_MOST_SWEPT_PANELS = 12
_MOST_ESTIMANDS_DRAWN = 3
_CAPTIONS = {
    "sweep": "Bias and coverage against a swept parameter.",
    "nested_loop": "Every cell, in nested order. The steps below give each cell's parameters.",
    "lollipop": "Each measure's distance from its target.",
    "zip": "Intervals, ranked by how far they lie from the truth. Misses on one side point to bias.",
    "distribution": "The estimates.",
    "selection": "The false discovery rate, and the share of non-null elements that are found.",
    "power": "The share of replications that reject.",
    "p_values": "Where the null holds, a valid test's p-values follow the diagonal.",
    "curve": "The estimates along the vector's elements.",
    "se_scatter": "Each fit's SE against its estimate. Outliers show here.",
}
_MAP_CAPTIONS = {
    "contour": "A modelled map over the two parameters that matter most.",
    "best_map": "The estimator to use, by the models.",
    "sweep": "Modelled curves along each range.",
}


def render_page(subject: Subject, by_element: Subject, cells: Subject, provenance: Provenance | None) -> str:
    """``by_element`` has a row for each element of a vector, and ``subject`` does not. ``cells`` is never averaged."""
    exploration = cells.explore()
    parameters = key_columns(cells.summary)[:-2]
    summary = subject.summary
    level = subject.options.level
    further = [own_column(summary, name) for name in ("model_se_error", "size", "power")]
    further = [name for name in further if summary.loc[~wholes(summary), name].notna().any()]
    measures = with_differences(summary, subject.measures) or list(
        dict.fromkeys([*usual_measures(summary), *filter(None, further)])
    )
    threshold = attention.threshold(by_element.summary)
    return template("report.html").render(
        run=provenance,
        name_text=name_text,
        estimator_text=estimator_text,
        level=level,
        findings=[
            *attention.caveats(summary, provenance.caveats if provenance else []),
            *_findings(by_element, exploration),
        ],
        threshold=threshold,
        parameters=describe_parameters(cells.summary, exploration.ranges),
        swept=varying(cells.summary, parameters),
        explanation=_explanation(cells),
        estimands=dict(describe_estimands((cells if subject.options.average_over else by_element).summary)),
        estimators=list(map(estimator_text, summary["estimator"].unique())),
        measures=[label_of(name) for name in measures],
        table=_table(summary, measures, attention.distances(summary, level) > threshold),
        notes=footnotes(summary, measures),
        published=[table_html(table) for table in provenance.published] if provenance else [],
        figures=list(_maps(cells) if cells.is_modelled else _figures(subject, by_element)),
        failures=int(each_fit_once(summary)["failures"].sum()),
    )


def _findings(by_element: Subject, exploration: Exploration) -> list[attention.Finding]:
    """A point of the ranges has too few replications to be judged alone."""
    level, cells = exploration.options.level, exploration.summary
    found = attention.findings(cells if exploration.ranges else by_element.summary, level)
    if exploration.ranges:
        found = [one for one in found if one.topic in ("Failed fits", "Outliers")]
        found += _over_ranges(exploration.of_estimands(_drawn_estimands(cells)))
    if exploration.options.given or not (parameters := varying(cells, key_columns(cells)[:-2])):
        return found
    overall = average(cells, parameters, exploration.ranges, exploration.noise, exploration.options)
    return [*found, *attention.overall_findings(overall, cells, level, bool(exploration.ranges))]


def _over_ranges(exploration: Exploration) -> Iterator[attention.Finding]:
    """A measure that varies cannot be on its target everywhere, even if its mean is."""
    shares = exploration.shares(
        [name for name in exploration.usual() if target_of(name, exploration.options.level) is not None]
    )
    names = ["estimator", *varying(exploration.summary, ["estimand"])]
    for row in shares[shares["sd"] > 0].drop_duplicates(["measure", "estimator", "estimand"]).to_dict("records"):
        text = f"has a {label_of(row['measure']).lower()} that varies, with a modelled SD of {row['sd']:.2g}."
        yield attention.Finding("Over the ranges", caption(names, [row[name] for name in names]), text)


def _explanation(cells: Subject) -> dict[str, Any] | None:
    """What drives the measures, and where they keep within their usual limits."""
    exploration = cells.explore()
    if not (parameters := varying(cells.summary, key_columns(cells.summary)[:-2])):
        return None
    exploration = exploration.of_estimands(_drawn_estimands(cells.summary))
    measures = exploration.usual()
    columns = list(dict.fromkeys([*measures, *exploration.explained(measures)]))
    sentences = list(describe_shares(exploration.shares(columns)))
    for measure in measures:
        if limit := default_limit(measure, exploration.options.level):
            sentences += describe_limits(exploration.limits(measure, limit))
    figure = None
    if len(parameters) > 1:
        with contextlib.suppress(InputError):  # Nothing varies.
            figure = embedded(figures.draw("explain", replace(cells, explore=lambda: exploration), {}))
    return {"sentences": sentences, "figure": figure}


def _maps(cells: Subject) -> Iterator[dict[str, str]]:
    estimands = _drawn_estimands(cells.summary)
    for estimand, kind in itertools.product(estimands, ("contour", "best_map", "sweep")):
        exploration = cells.explore().of_estimands([estimand])
        if kind == "best_map" and exploration.summary["estimator"].nunique() < 2:
            continue
        part = replace(cells, summary=exploration.summary, explore=lambda part=exploration: part)  # type: ignore[misc]
        with contextlib.suppress(InputError):  # These estimates lack what it needs.
            text = f"{estimand_text(estimand)}: {_MAP_CAPTIONS[kind]}" if len(estimands) > 1 else _MAP_CAPTIONS[kind]
            yield {"caption": text, **embedded(figures.draw(kind, part, {}))}


def _drawn_estimands(summary: pd.DataFrame) -> list[str]:
    names = vector_columns(summary)["vector"].fillna(summary["estimand"])
    judged = summary["bias"].notna() | (summary["mean_estimate"].isna() & summary["power"].notna())
    return list((names[judged] if judged.any() else names).unique()[:_MOST_ESTIMANDS_DRAWN])


def _table(summary: pd.DataFrame, measures: list[str], flagged: pd.DataFrame) -> dict[str, object]:
    """Each cell as (text, number to sort by, whether it is flagged)."""
    counts = {"replications": "Replications", "failures": "Failed"}
    if intervals := after_selection(summary, measures):
        counts[intervals] = "Intervals"
    shown = summary.head(_MOST_ROWS)
    keys = [*varying(summary, key_columns(summary)[:-2]), "estimator", *varying(summary, ["estimand"])]
    columns = []
    for name in (*keys, *measures, *counts):
        text = formatted(summary, name) if name in measures else value_texts(shown[name])
        numbers = (
            shown[name].astype(float).replace([np.inf, -np.inf], [1e308, -1e308])
            if shown[name].dtype.kind in "iuf"
            else None
        )
        order = [""] * len(shown) if numbers is None else ["" if np.isnan(x) else repr(x) for x in numbers.tolist()]
        order = [number if cell else "" for number, cell in zip(order, text, strict=False)]
        marks = flagged[name] if name in flagged else (shown[name] > 0 if name == "failures" else [False] * len(shown))
        columns.append(list(zip(text, order, marks, strict=False)))
    return {
        "headings": [*map(name_text, keys), *map(label_of, measures), *counts.values()],
        "filters": {position: list(value_texts(shown[name]).unique()) for position, name in enumerate(keys)},
        "rows": list(zip(*columns, strict=True)),
        "total": len(summary),
    }


def _figures(subject: Subject, by_element: Subject) -> Iterator[dict[str, str]]:
    summary = subject.summary
    names = vector_columns(summary)["vector"].fillna(summary["estimand"])
    estimands = _drawn_estimands(summary)
    for estimand in estimands:
        rows = summary[names == estimand]
        for topic, kind, part in _figures_of(replace(subject, summary=rows, measures=[]), by_element):
            try:
                figure = figures.draw(kind, part, {})
            except InputError:  # These estimates lack what it needs.
                continue
            text = f"{estimand_text(estimand)}: {_CAPTIONS[topic]}" if len(estimands) > 1 else _CAPTIONS[topic]
            yield {"caption": text, **embedded(figure)}


def _figures_of(subject: Subject, by_element: Subject) -> Iterator[tuple[str, str, Subject]]:
    """The topic, the kind and the subject of each figure of one estimand."""
    rows = subject.summary
    sizes = sorted(rows[name].nunique(dropna=False) for name in cell_factors(rows) if name != "estimand")
    can_sweep = bool(sizes) and np.prod(sizes[:-1]) <= _MOST_SWEPT_PANELS
    of_cells = "nested_loop" if len(rows) > 24 else "lollipop"
    if wholes(rows).any():
        vector = vector_columns(rows)["vector"].iloc[0]
        if selects(rows):
            measures = [str(own_column(rows, name)) for name in ("fdr", "true_positive_rate")]
            whole = replace(subject, summary=rows[rows["estimand"] == vector], measures=measures)
            yield "selection", "sweep" if can_sweep else of_cells, whole
        if rows["mean_estimate"].notna().any():
            yield of_cells, of_cells, subject
            yield "curve", "curve", replace(by_element, summary=select(by_element.summary, {"estimand": vector}))
        return
    kinds = []
    if rows["mean_estimate"].notna().any():
        kinds += ["sweep"] if can_sweep else []
        kinds += [of_cells, "zip", "distribution", "se_scatter"]
    has_nulls = rows[own_column(rows, "size")].notna()
    is_test = rows["mean_estimate"].isna().any()
    if is_test or (has_nulls.any() and (rows["power"].notna() & ~has_nulls).any()):
        yield "power", "power" if can_sweep else of_cells, replace(subject, measures=[] if can_sweep else ["power"])
        kinds.append("p_values")
    yield from ((kind, kind, subject) for kind in kinds)
