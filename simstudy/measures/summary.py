"""A row of measures for each group of estimates, and for each vector."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contract import InputError
from simstudy.measures.adjusted_power import NullCells
from simstudy.measures.batches import DECISIONS, LARGE, Measured, measure_elements, measure_scalars
from simstudy.measures.catalogue import RESERVED_MEASURES
from simstudy.measures.extras import split_by, summarize_fits, with_all_labels, with_extras
from simstudy.measures.groups import Extra, Grouped
from simstudy.measures.notes import notes_column
from simstudy.measures.options import Options
from simstudy.measures.statistic import Column, Integers, Matrix
from simstudy.measures.vectors import Vectors
from simstudy.naming import free_name
from simstudy.startup import keep_freed_memory

COMPARED_WITH = "compared with"  # In the attrs of a summary with a reference, this names it.
_MOST_THREADS = 4
_COUNTS = ("replications", "failures", "used", "outliers")
_FEWER_ROWS = "fewer rows than another estimator has, which are not counted as failures"

# A parameter with one of these names becomes "scenario.NAME". The summary's other columns give way to a parameter.
SUMMARY_COLUMNS = (
    *(*_COUNTS, "pairs", "bradley", "failure_rule", "notes"),
    *(f"{name}{end}" for name in RESERVED_MEASURES for end in ("", "_mcse")),
)
GIVING_WAY = ("level", "vector", "element", "intervals", "decision", "bradley_size")


def summarize_parts(parts: Callable[[], Iterator[Grouped]], options: Options) -> pd.DataFrame:
    """The summary of estimates that come some whole cells at a time."""
    null_cells = NullCells(parts(), options.null_cell, options.null) if options.null_cell else None
    summaries = []
    extras: dict[str, Extra] = {}
    for part in parts():
        summaries.append(summarize_groups(part, options, null_cells))
        extras |= part.extras
    summary = join_summaries(summaries, [extra.column for extra in extras.values() if extra.kind == "label"])
    if options.reference is not None:
        summary.attrs[COMPARED_WITH] = options.reference
    return summary


def join_summaries(summaries: list[pd.DataFrame], labelled: Iterable[str]) -> pd.DataFrame:
    """``labelled`` are the columns of the extras that are labels."""
    summary = with_all_labels(pd.concat(summaries, ignore_index=True), labelled)
    last = ["failure_rule", "notes"]
    return summary if list(summary.columns[-2:]) == last else summary[[*summary.columns.drop(last), *last]]


def summarize_groups(grouped: Grouped, options: Options, null_cells: NullCells | None = None) -> pd.DataFrame:
    """Each row's label is the number of its group, or for a vector that of its first element."""
    options = _with_free_names(options, grouped)
    if options.aligns and "replication" not in grouped.columns:
        raise InputError("To match the estimators' results, name the column that numbers them: replication=NAME.")
    # A program that writes no row for a failed fit leaves only this trace.
    absent = np.zeros_like(grouped.counts)
    if np.ptp(grouped.counts) and not options.given:
        absent = pd.Series(grouped.counts).groupby(grouped.units).transform("max").to_numpy() - grouped.counts
    if options.own_names:
        grouped = with_extras(grouped, [name for name, extra in grouped.extras.items() if extra.kind != "label"])
    if options.given:
        grouped = split_by(grouped, options.given)
        absent = np.zeros_like(grouped.counts)
    if null_cells:
        grouped = null_cells.beside(grouped)

    with np.errstate(all="ignore"):
        vectors = Vectors(grouped) if grouped.in_vector.any() else None
        table, remarks = _measure_groups(grouped, options, vectors)
        remarks[_FEWER_ROWS] = absent
        of_fits = summarize_fits(grouped, options)
        groups = np.arange(len(grouped.counts))
        summary = _frame(grouped, options, grouped.keys, groups, table | of_fits, remarks)
        if vectors is None:
            return summary
        wholes = [
            _frame(grouped, options, keys, first, own | {name: c[first] for name, c in of_fits.items()}, said, True)
            for keys, first, own, said in vectors.rows(options, table, remarks)
        ]
    return pd.concat([*wholes, summary if options.elements else summary[~grouped.in_vector]]).sort_index(kind="stable")


def _with_free_names(options: Options, grouped: Grouped) -> Options:
    for name in options.own_names:
        if name in grouped.keys:
            raise InputError(f"'{name}' is the name of a parameter. Give the measure another.")
    taken = {*grouped.keys, *options.own_names}
    measures = [
        measure if measure.is_own or measure.of == "fit" else replace(measure, name=free_name(measure.name, taken))
        for measure in options.measures
        if not (measure.of == "vector" and options.everything and grouped.elements is None)
    ]
    return replace(options, measures=tuple(measures))


def _measure_groups(
    grouped: Grouped, options: Options, vectors: Vectors | None
) -> tuple[dict[str, Matrix], dict[str, Matrix]]:
    """Each group's measures and remarks. The elements are also added to ``vectors``."""
    keep_freed_memory()
    everyone = np.arange(len(grouped.counts))
    units = grouped.units if options.aligns else everyone
    jobs: list[tuple[Integers, Callable[[], Measured]]] = [
        (groups, functools.partial(measure_scalars, grouped, groups, options))
        for groups in grouped.batches(everyone[~grouped.in_vector], units, grouped.counts)
    ]
    if vectors:
        if options.own_names:  # A user's measure is given all of a vector's elements at once.
            units = vectors.families if options.aligns else vectors.of_group
        for groups in grouped.batches(vectors.groups, units, np.full(len(everyone), vectors.width)):
            groups = groups[np.argsort(vectors.of_group[groups], kind="stable")]
            owners = vectors.of_group[groups]
            jobs.append((groups, functools.partial(measure_elements, grouped, groups, options, owners, vectors.width)))

    def work(job: tuple[Integers, Callable[[], Measured]]) -> Measured:
        with np.errstate(all="ignore"):
            return job[1]()

    table: dict[str, Matrix] = {}
    remarks: dict[str, Matrix] = {}
    # Large groups go one at a time, for the sake of memory. NumPy releases the GIL.
    threads = 1 if grouped.counts.max() > LARGE else min(len(jobs), os.cpu_count() or 1, _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        for (groups, _), measured in zip(jobs, pool.map(work, jobs) if threads > 1 else map(work, jobs), strict=True):
            for whole, part in ((table, measured.table), (remarks, measured.remarks)):
                for name, column in part.items():
                    if name not in whole:
                        whole[name] = np.full(len(everyone), np.nan if column.dtype.kind == "f" else 0, column.dtype)
                    whole[name][groups] = column
            if vectors:
                vectors.add(measured.shares)
    return table, remarks


def _frame(
    grouped: Grouped,
    options: Options,
    keys: pd.DataFrame,
    groups: Integers,
    table: Mapping[str, Matrix],
    remarks: Mapping[str, Matrix],
    of_wholes: bool = False,
) -> pd.DataFrame:
    """Rows of the summary, with its columns in their order."""
    taken = {*keys, *options.own_names}
    columns: dict[str, object] = {}
    if grouped.elements is not None:
        columns[free_name("vector", taken)] = grouped.elements["vector"].array[groups]
        labels = grouped.elements["element"].array
        columns[free_name("element", taken)] = (
            labels.take(np.full(len(groups), -1), allow_fill=True) if of_wholes else labels
        )
    columns |= {name: table[name] for name in _COUNTS}
    columns[free_name("intervals", taken)] = table["intervals"]
    columns[free_name("decision", taken)] = pd.array(DECISIONS, dtype="str").take(table["decision"])
    unknown = np.full(len(groups), np.nan)
    names = [measure.name for measure in options.measures if measure.of != "fit"]
    columns |= {name + end: table.get(name + end, unknown) for name in names for end in ("", "_mcse")}
    if options.reference is not None:
        columns["pairs"] = table["pairs"]
        paired = [measure.name for measure in options.comparisons] + [f"{name}_difference" for name in names]
        columns |= {name + end: table.get(name + end, unknown) for name in paired for end in ("", "_mcse")}
    columns |= {
        name: column for name, column in table.items() if name not in columns and name not in ("intervals", "decision")
    }
    columns |= bradley_columns(columns, list(keys), options)
    columns |= {"failure_rule": options.failures, "notes": pd.array(notes_column(remarks, len(groups)), dtype="str")}
    return pd.concat([keys.set_axis(groups), pd.DataFrame(columns, groups)], axis="columns")


def bradley_columns(table: Any, keys: Sequence[str], options: Options) -> dict[str, NDArray[np.str_]]:
    """The verdicts on the coverage and the size that are among a table's columns."""
    taken = {*keys, *options.own_names}
    size = table.get(free_name("size", taken))
    rates = [1 - table["coverage"]] if "coverage" in table else []
    rates += [] if size is None else [size]
    columns = {"bradley": _bradley(np.where(np.isnan(rates[0]), rates[-1], rates[0]), options.level)} if rates else {}
    return columns | ({} if size is None else {free_name("bradley_size", taken): _bradley(size, options.level)})


def _bradley(error_rate: Column, level: float) -> NDArray[np.str_]:
    """Bradley's (1978) bands: the error rate within 10% (stringent) or 50% (liberal) of the nominal one."""
    excess = np.abs(error_rate / (1 - level) - 1).round(9)
    return np.select([excess <= 0.1, excess <= 0.5, excess > 0.5], ["stringent", "liberal", "outside"], "")
