"""A row of measures for each group of estimates."""

import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contract import InputError
from simstudy.measures import screening
from simstudy.measures.catalogue import COMPARISONS, MEASURES, Measure
from simstudy.measures.groups import Grouped
from simstudy.measures.notes import Note, read_notes, write_notes
from simstudy.measures.options import Options
from simstudy.measures.replications import Replications
from simstudy.measures.statistic import Column, Integers, Matrix, Statistic, count

_MOST_THREADS = 4
_LARGE = 500_000  # replications in a group
# The textbook MCSE stands unless the robust one differs from it by 2.5 of its own SEs. That SE is
# √(24/n)/4 of its size for normal estimates, since it is in effect an estimate of their kurtosis.
_NORMAL_TOLERANCE = 2.5 * math.sqrt(24) / 4

SUMMARY_COLUMNS = (
    *("replications", "failures", "used", "outliers", "pairs", "bradley", "failure_rule", "notes"),
    *(f"{name}{end}" for name in (*MEASURES, *COMPARISONS) for end in ("", "_mcse")),
)


def summarize_groups(grouped: Grouped, options: Options) -> pd.DataFrame:
    if options.aligns and "replication" not in grouped.columns:
        raise InputError("To match the estimators' results, name the column that numbers them: replication=NAME.")
    for measure in options.measures:
        if measure.name in grouped.keys:
            raise InputError(f"'{measure.name}' is the name of a parameter. Give the measure another.")
    batches = list(grouped.batches(options.aligns))

    def work(groups: Integers) -> dict[str, Matrix]:
        with np.errstate(all="ignore"):
            return _summarize_batch(grouped, groups, options)

    # Large groups go one at a time, for the sake of memory. NumPy releases the GIL.
    threads = 1 if grouped.counts.max() > _LARGE else min(len(batches), os.cpu_count() or 1, _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        parts = list(pool.map(work, batches) if threads > 1 else map(work, batches))
    back = np.argsort(np.concatenate(batches))
    table: dict[str, Any] = {name: np.concatenate([part[name] for part in parts])[back] for name in parts[0]}
    notes = table.pop("notes")
    if np.ptp(grouped.counts):  # a program that writes no row for a failed fit leaves only this trace
        absent = pd.Series(grouped.counts).groupby(grouped.units).transform("max").to_numpy() - grouped.counts
        for group in np.flatnonzero(absent):
            lacks = Note("fewer rows than another estimator has, which are not counted as failures", int(absent[group]))
            notes[group] = write_notes([*read_notes(notes[group]), lacks])
    if "coverage" in table:
        table["bradley"] = _bradley(table["coverage"], options.level)
    table |= {"failure_rule": options.failures, "notes": pd.array(notes, dtype="str")}
    return pd.concat([grouped.keys.reset_index(drop=True), pd.DataFrame(table)], axis="columns")


def _summarize_batch(grouped: Grouped, groups: Integers, options: Options) -> dict[str, Matrix]:
    screened = screening.screen(*grouped.matrices(groups, options.aligns), options)
    if screened.replications.used.size > _LARGE:
        screened = replace(screened, replications=replace(screened.replications))
    r = screened.replications
    if options.failures == "common":
        units = np.unique(grouped.units[groups], return_index=True, return_counts=True)
        order = np.argsort(units[1])
        r = r.keeping(np.repeat(np.logical_and.reduceat(r.used, units[1][order]), units[2][order], axis=0))
    table = {
        "replications": count(r.attempted),
        "failures": count(r.failed),
        "used": r.n,
        "outliers": screened.outliers,
    }
    for measure in options.measures:
        # A copy forgets what was computed on it. Sharing that between measures is quicker, but takes memory.
        table |= _evaluate(measure, options, replace(r) if r.used.size > _LARGE else r)
    if options.reference is not None:
        is_reference = grouped.keys["estimator"].to_numpy()[groups] == options.reference
        references = dict(zip(grouped.units[groups][is_reference].tolist(), np.flatnonzero(is_reference), strict=True))
        table |= _compare(r, np.array([references.get(unit, -1) for unit in grouped.units[groups].tolist()]), options)
    return table | {"notes": screening.notes(screened, r, options, table.get("pairs"))}


def _compare(r: Replications, rows: Integers, options: Options) -> dict[str, Matrix]:
    """Each group against the group in ``rows``, or against nothing where that is −1."""
    attempted = r.attempted & r.attempted[rows] & (rows >= 0)[:, None]
    columns = {name: matrix[rows] for name, matrix in r.columns.items()}
    sides = [
        replace(r, attempted=attempted, failed=r.failed & attempted).keeping(attempted),
        replace(r, columns=columns, attempted=attempted, failed=r.failed[rows] & attempted, used=r.used[rows]).keeping(
            attempted
        ),
    ]
    pairs = [side.keeping(sides[0].used & sides[1].used) for side in sides]
    table: dict[str, Matrix] = {"pairs": pairs[0].n}
    for measure in options.comparisons:
        table |= _evaluate(measure, options, *pairs)
    for measure in options.measures:
        own, other = sides if measure.counts_failures and options.failures == "miss" else pairs
        difference = measure.compute(own) - measure.compute(other)
        table |= {
            f"{measure.name}_difference": difference.value,
            f"{measure.name}_difference_mcse": difference.mcse,
        }
    return table


def _evaluate(measure: Measure, options: Options, *replications: Replications) -> Mapping[str, Matrix]:
    statistic = measure.compute(*replications)
    if not isinstance(statistic, Statistic):
        raise InputError(
            f"The measure '{measure.name}' must be made from r.mean(), r.share() or r.quantile(), which carry its "
            f"Monte Carlo SE. It returned {type(statistic).__name__}."
        )
    mcse = statistic.mcse
    if measure.normal_mcse and options.mcse != "robust":
        normal = measure.normal_mcse(*replications)
        close = np.abs(np.log(mcse / normal)) < _NORMAL_TOLERANCE / np.sqrt(replications[0].n)
        mcse = np.where((close | (options.mcse == "normal")) & ~np.isnan(mcse), normal, mcse)
    return {measure.name: statistic.value, f"{measure.name}_mcse": mcse}


def _bradley(coverage: Column, level: float) -> NDArray[np.str_]:
    """Bradley's (1978) bands: the error rate within 10% (stringent) or 50% (liberal) of the nominal one."""
    excess = np.abs((1 - coverage) / (1 - level) - 1).round(9)
    return np.select([excess <= 0.1, excess <= 0.5, excess > 0.5], ["stringent", "liberal", "outside"], "")
