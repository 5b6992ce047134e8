"""Results that have been read become the columns of a ``Fits``, and errors become its outcomes."""

import itertools
import traceback
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from simstudy.contract import Crash, FitError, InputError, NotConverged
from simstudy.engine import fit_columns as status
from simstudy.engine.fit_columns import WHOLE_FIT, Column, Fits, Outcome
from simstudy.engine.returns import READ_FIELDS, Breach, Failure, ReadEstimate, ReadFit, Truths, WithVectors
from simstudy.engine.vector_columns import VectorColumns, narrowed
from simstudy.engine.vectors import Labels, Vector
from simstudy.engine.watchdog import FitTimeout

_PACKAGE = Path(__file__).parents[1]
_LONGEST_MESSAGE = 1000
_ABSENT = np.float64("nan")

Fields = dict[str, NDArray[np.float64]]
Rows = NDArray[np.intp]


def record_truths(fits: Fits, truths: Sequence[Truths]) -> None:
    """Record each replication's truths."""
    has_vectors = WithVectors in set(map(type, truths))
    for name in dict.fromkeys(itertools.chain.from_iterable(truths)):
        values = [truth.get(name, np.nan) for truth in truths]
        by_labels: dict[Labels, dict[int, Column]] = defaultdict(dict)
        if has_vectors:
            for position, value in enumerate(values):
                if isinstance(value, Vector):
                    by_labels[value.labels][position] = value.values
                    values[position] = np.nan
        for labels, rows in by_labels.items():
            _put(fits, name, np.array(list(rows)), labels, {"truth": np.array(list(rows.values()))})
        if sum(map(len, by_labels.values())) < len(values):
            fits.columns[name, "truth"] = np.array(values)


def record_block_truths(fits: Fits, truths: Truths) -> None:
    for name, truth in truths.items():
        if isinstance(truth, Vector):
            _put(fits, name, np.arange(len(fits)), truth.labels, {"truth": truth.values})
        else:
            fits.columns[name, "truth"] = np.asarray(truth)


def record_fits(fits: Fits, results: Sequence[ReadFit | None], level: float) -> None:
    """Record what was read for each replication, or None where the call failed."""
    scalars: dict[str, tuple[list[int], list[float], dict[int, Failure]]] = {}
    vectors: dict[tuple[str, Labels | None, tuple[str, ...]], dict[int, ReadEstimate]] = defaultdict(dict)
    for position, read in enumerate(results):
        if read is None:
            continue
        for estimand, fields, failure in read.scalars:
            if estimand not in scalars:
                scalars[estimand] = [], [], {}
            positions, table, failures = scalars[estimand]
            positions.append(position)
            table += fields
            if failure:
                failures[position] = failure
        for vector in read.arrays:
            vectors[vector.estimand, vector.labels, tuple(vector.fields)][position] = vector
        if read.extras:
            for name, value in read.extras.items():
                fits.extra(name)[position] = value
        if read.used_level:
            fits.level = level
    for estimand, (positions, table, failures) in scalars.items():
        columns = dict(
            zip(READ_FIELDS, np.fromiter(table, float, len(table)).reshape(len(positions), -1).T, strict=True)
        )
        _record(fits, str(estimand), None, np.array(positions), columns, failures)
    for (estimand, labels, names), found in vectors.items():
        columns = {name: np.array([vector.fields[name] for vector in found.values()]) for name in names}
        failures = {position: vector.failure for position, vector in found.items() if vector.failure}
        _record(fits, estimand, labels, np.array(list(found)), columns, failures)


def record_block(fits: Fits, read: ReadFit, level: float) -> None:
    for estimate in read.arrays:
        _record(fits, estimate.estimand, estimate.labels, np.arange(len(fits)), estimate.fields, estimate.failure or {})
    for name, values in (read.extras or {}).items():
        fits.extra(name)[:] = values
    if read.used_level:
        fits.level = level


def record_failure(fits: Fits, position: int, error: Failure) -> None:
    """Record the outcome of a call as a whole."""
    fits.column(WHOLE_FIT)[position] = _code(fits, error)


def describe(error: Failure) -> Outcome:
    if isinstance(error, Outcome):
        return error
    text = " ".join(str(error).split())[:_LONGEST_MESSAGE].encode(errors="replace").decode()
    if isinstance(error, FitTimeout):
        return Outcome(status.TIMEOUT, text)
    if isinstance(error, Crash):
        return Outcome(status.CRASHED, text)
    if isinstance(error, NotConverged):
        return Outcome(status.NOT_CONVERGED, text or "the fit did not converge")
    if isinstance(error, FitError | InputError | str):
        return Outcome(status.ERROR, text)
    return Outcome(status.ERROR, f"{type(error).__name__}: {text}".removesuffix(": "))


def users_traceback(error: BaseException) -> str:
    """The traceback without simstudy's own frames. If no other Python code had a part in it, only R's, or nothing."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not Path(frame.filename).is_relative_to(_PACKAGE)]
    lines = report.format() if report.stack else (f"{note}\n" for note in getattr(error, "__notes__", ()))
    return "".join(lines).encode(errors="replace").decode()


def _code(fits: Fits, error: Failure) -> int:
    outcome = describe(error)
    fits.breach |= isinstance(error, InputError)
    if isinstance(error, BaseException) and outcome.cause not in fits.tracebacks:
        fits.tracebacks[outcome.cause] = users_traceback(error)
    return fits.code(outcome)


def _record(
    fits: Fits, estimand: str, labels: Labels | None, rows: Rows, given: Fields, failures: Mapping[int, Failure]
) -> None:
    """Each field has a row for each of ``rows``, and for a vector a column for each label."""
    valued = given.pop("valued", "estimate" in given)
    two_rays = given.pop("two_rays", 0.0) == 1
    columns = {name: column for name, column in given.items() if np.count_nonzero(column == column)}
    outcome = np.zeros(len(rows) if labels is None else (len(rows), len(labels)))
    failed = np.searchsorted(rows, list(failures)).tolist() if failures else []
    for wrong, fault in _faults(columns, valued, two_rays):
        if np.count_nonzero(wrong):  # On a short column this takes a tenth of the time of any().
            first_fault = (outcome == 0) & wrong
            first_fault[failed] = False
            if first_fault.any():
                outcome[first_fault] = _code(fits, fault)
    for row, failure in zip(failed, failures.values(), strict=True):
        outcome[row] = _code(fits, failure)
    if "lower" in columns and "upper" in columns and np.any(two_rays):
        columns["lower"], columns["upper"] = _with_rays_swapped(columns["lower"], columns["upper"], two_rays)
    if labels is not None:
        _put(fits, estimand, rows, labels, {"outcome": outcome, **columns})
        return
    if "truth" in columns:  # Where the estimator states none, the scenario's holds.
        columns["truth"] = np.where(
            np.isnan(columns["truth"]), fits.column((estimand, "truth"))[rows], columns["truth"]
        )
    for name, column in {"outcome": outcome, **columns}.items():
        fits.column((estimand, name))[rows] = column


def _faults(
    columns: Fields, valued: Column | bool, two_rays: NDArray[np.bool_] | bool
) -> Iterator[tuple[NDArray[np.bool_] | np.bool_, Failure]]:
    """Where a result is not valid, and why. The first reason that applies is the one that is recorded."""
    estimate, se, df, lower, upper, p_value, reject = (columns.get(name, _ABSENT) for name in status.FIELDS)
    if np.count_nonzero(lacking := ~np.isfinite(estimate)):
        is_test = np.asarray(valued) == 0
        not_selected = np.isnan(estimate) & (reject == 0)
        yield lacking & ~(is_test | not_selected), Outcome(status.NON_FINITE, "the estimate is not finite")
        yield is_test & np.isnan(p_value) & np.isnan(reject), Outcome(status.NON_FINITE, "the p-value is not a number")
    if "lower" in columns:
        yield (lower > upper) & ~np.asarray(two_rays), Breach("lower is above upper, and two_rays is not set")
    if "se" in columns:
        yield se < 0, Breach("se is negative")
    if "df" in columns:
        yield df <= 0, Outcome(status.ERROR, "df is not positive")
    if "p_value" in columns:
        yield (p_value < 0) | (p_value > 1 + 1e-9), Breach("p_value is outside 0 to 1")
    if "reject" in columns:
        yield (reject != 0) & (reject != 1) & ~np.isnan(reject), Breach("reject must be true or false")


def _with_rays_swapped(lower: Column, upper: Column, rays: NDArray[np.bool_] | bool) -> tuple[Column, Column]:
    """Two rays are stored as swapped limits: the set is then [lower, ∞) with (−∞, upper]."""
    swap = rays & (lower < upper)
    whole_line = rays & (lower == upper)
    return (
        np.where(whole_line, -np.inf, np.where(swap, upper, lower)),
        np.where(whole_line, np.inf, np.where(swap, lower, upper)),
    )


def _put(fits: Fits, estimand: str, rows: Rows, labels: Labels, columns: Fields) -> None:
    fields = {name: narrowed(column.T) for name, column in columns.items()}
    if len(rows) == len(fits):
        fits.vectors[estimand] = VectorColumns(len(fits), labels, fields)
    else:
        fits.vectors.setdefault(estimand, VectorColumns(len(fits), labels)).put(rows, labels, fields)
