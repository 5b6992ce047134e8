"""A study in words, by the ADEMP scheme of Morris, White & Crowther (2019), ready for a methods section."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from simstudy.measures.catalogue import label_of
from simstudy.measures.columns import key_columns, varying, vector_columns, wholes
from simstudy.measures.options import FAILURE_RULES, Options
from simstudy.measures.rounding import estimates_noise
from simstudy.measures.shares import shown_mcse
from simstudy.ranges import Range
from simstudy.report.factors import each_fit_once
from simstudy.report.labels import (
    estimand_text,
    estimator_text,
    name_text,
    names_text,
    value_text,
    value_texts,
)
from simstudy.report.layout import Table, usual_measures
from simstudy.tables import write_paragraphs

_VALUES_LISTED = 20
_CAUSES_LISTED = 3
_HEADINGS = {"markdown": "## {}\n", "latex": "\\subsection*{{{}}}\n"}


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
    published: Sequence[Table] = ()  # beside the run's own figures
    verdict: Sequence[str] = ()  # on those


def describe(
    cells: pd.DataFrame,
    shown: pd.DataFrame,
    measures: Sequence[str],
    ranges: Mapping[str, Range],
    options: Options,
    run: Provenance | None,
    form: str,
) -> str:
    """As Markdown, or a fragment of LaTeX. ``shown`` is the summary of the ``cells`` that a table would give."""
    measures = measures or usual_measures(shown)
    sections = {
        "Aims": [run.description] if run and run.description else [],
        "Data-generating mechanisms": [_mechanisms(cells, ranges, run)],
        "Estimands": [_sentences(f"{name or 'The estimand'}: {truth}" for name, truth in describe_estimands(cells))],
        "Methods": _methods(cells, run),
        "Performance measures": [_measures(shown, measures, options)],
        "Failures": [_failures(cells, options, run)],
        "Comparison with published figures": [" ".join(run.verdict)] if run and run.verdict else [],
        "Software": [_software(run)] if run else [],
    }
    return "\n".join(
        f"{_HEADINGS[form].format(heading)}\n{write_paragraphs(paragraphs, form)}"
        for heading, paragraphs in sections.items()
        if paragraphs
    )


def describe_parameters(cells: pd.DataFrame, ranges: Mapping[str, Range]) -> dict[str, str]:
    return {name: str(ranges.get(name) or _listing(cells[name])) for name in key_columns(cells)[:-2]}


def describe_estimands(summary: pd.DataFrame) -> Iterator[tuple[str, str]]:
    summary = summary[~wholes(summary)]
    vector, noise = vector_columns(summary)["vector"], estimates_noise(summary)
    for name, rows in summary.groupby(vector.fillna(summary["estimand"]), sort=False):
        truths = (rows["mean_estimate"] - rows["bias"]).dropna()
        truths = truths.mask(truths.abs() <= noise[truths.index], 0.0)
        if len(truths):
            ends = dict.fromkeys(f"{value:z.6g}" for value in (truths.min(), truths.max()))
            text = f"truth {' to '.join(ends)}"
        else:
            text = "a test" if rows["mean_estimate"].isna().all() else "no truth, so only described"
        elements = rows.loc[vector[rows.index].notna(), "estimand"].nunique()
        yield estimand_text(name), f"a vector of {elements:,} elements; {text}" if elements else text


def _listing(column: pd.Series) -> str:
    values = list(value_texts(column.drop_duplicates()))
    return ", ".join(
        values if len(values) <= _VALUES_LISTED else [*values[:5], f"… {values[-1]} ({len(values):,} values)"]
    )


def _sentences(texts: Any) -> str:
    return " ".join(text if text.endswith((".", "?", "!")) else f"{text}." for text in texts if text)


def _mechanisms(cells: pd.DataFrame, ranges: Mapping[str, Range], run: Provenance | None) -> str:
    values = describe_parameters(cells, ranges)
    stated = {name: f"{name_text(name)} ({text})" for name, text in values.items()}
    swept = varying(cells, list(values))
    count = len(cells[swept].drop_duplicates()) if swept else 1
    texts = [run.scenario["description"] if run else ""]
    if of_grid := [name for name in swept if name not in ranges]:
        combinations = len(cells[of_grid].drop_duplicates())
        is_full = combinations == np.prod([float(cells[name].nunique(dropna=False)) for name in of_grid])
        how = "" if len(of_grid) == 1 else f", in {'all' if is_full else 'a chosen'} {combinations:,} combinations"
        texts.append(f"We varied {'; '.join(stated[name] for name in of_grid)}{how}")
    if scattered := [name for name in swept if name in ranges]:
        points = len(cells[scattered].drop_duplicates())
        texts.append(f"We scattered {points:,} points over {'; '.join(stated[name] for name in scattered)}")
    if fixed := [f"{name_text(name)} = {text}" for name, text in values.items() if name not in swept]:
        texts.append(f"We fixed {', '.join(fixed)}")
    fewest, most = (f"{number:,}" for number in cells["replications"].agg(["min", "max"]))
    each = f" in each of the {count:,} scenarios" if count > 1 else ""
    texts.append(f"There were {fewest if fewest == most else f'{fewest} to {most}'} replications{each}")
    if run:
        texts += [run.facts.get("Stopping", ""), run.facts["Random numbers"]]
        texts += [] if run.complete else ["The run was stopped before its end"]
    return _sentences(texts)


def _methods(cells: pd.DataFrame, run: Provenance | None) -> list[str]:
    labels = list(cells["estimator"].unique())
    if run is None:
        return [_sentences([", ".join(map(estimator_text, labels))])]
    paragraphs = [
        _sentences(
            [
                f"{estimator_text(one['label'])}: {one['description'] or one['target']}",
                one["options"] and f"Options: {one['options']}",
            ]
        )
        for one in run.estimators
        if one["label"] in labels
    ]
    return paragraphs + ["Every method analysed the same data sets."] * (len(labels) > 1)


def _measures(shown: pd.DataFrame, measures: Sequence[str], options: Options) -> str:
    largest = {name: shown_mcse(shown, name).replace(np.inf, np.nan).max() for name in measures}
    errors = "; ".join(f"{label_of(name)}, {mcse:.2g}" for name, mcse in largest.items() if mcse > 0)
    averaged = names_text(options.average_over)
    return _sentences(
        [
            f"We report these measures: {'; '.join(map(label_of, measures))}",
            averaged and f"Each is averaged over {averaged}",
            f"Intervals are at the {100 * options.level:g}% level, and tests at {100 * (1 - options.level):g}%",
            options.reference and f"Differences from {estimator_text(options.reference)} are paired by replication",
            errors and f"The largest Monte Carlo SEs were: {errors}",
        ]
    )


def _failures(cells: pd.DataFrame, options: Options, run: Provenance | None) -> str:
    rows = each_fit_once(cells)
    texts = []
    names = ["estimator", *varying(rows, ["estimand"])]
    for values, own in rows.groupby(names, sort=False):
        if failures := own["failures"].sum():
            worst = (own["failures"] / own["replications"]).max()
            in_one = f", and in {100 * worst:.3g}% in its worst scenario" if len(own) > 1 else ""
            who = " for ".join(map(value_text, names, values))
            texts.append(f"{who} failed in {failures:,} of {own['replications'].sum():,} replications{in_one}")
    labels = set(rows["estimator"])
    causes = [one for one in (run.incidents if run else ()) if one["status"] != "ok" and one["estimator"] in labels]
    if texts and causes:
        messages = dict.fromkeys(one["message"].partition("\n")[0].rstrip(".") for one in causes)
        texts.append(f"The commonest causes were: {'; '.join(list(messages)[:_CAUSES_LISTED])}")
    texts = [*texts, FAILURE_RULES[options.failures]] if texts else ["No fit failed"]
    if outliers := rows["outliers"].sum():
        texts.append(f"{outliers:,} outlying estimate(s) were {'dropped' if options.drop_outliers else 'kept'}")
    return _sentences([*texts, *(f"Caveat: {text}" for text in (run.caveats if run else ()))])


def _software(run: Provenance) -> str:
    return f"The study was run with {', '.join(f'{name} {version}' for name, version in run.versions.items())}."
