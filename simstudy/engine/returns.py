"""What scenarios and estimators return, checked against the contract and turned into columns."""

import math
import numbers
import traceback
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simstudy.contract import ESTIMATE_FIELDS, Estimate, FitError, InputError, NotConverged, Sample
from simstudy.engine import fit_columns as status
from simstudy.engine.fit_columns import FIELDS, WHOLE_FIT, Column, Fits, Outcome
from simstudy.engine.watchdog import FitTimeout

_PACKAGE = Path(__file__).parents[1]
_NOT_GIVEN = (math.nan,) * (len(FIELDS) - 1)
_LONGEST_MESSAGE = 1000

Failure = BaseException | Outcome | str
ReadEstimate = tuple[str, tuple[float, ...], Failure | None]  # the estimand, its fields, and why it has no value


class Breach(InputError):
    """A scenario or an estimator returned something that the contract does not allow."""


def not_a_sample(returned: object) -> Breach:
    return Breach(f"a scenario must return a Sample(data, truth={{...}}), not {type(returned).__name__}")


def read_truth(sample: Sample, block: bool = False) -> dict[str, Column | float]:
    try:
        return {str(name): np.array(value, float) if block else float(value) for name, value in sample.truth.items()}
    except (AttributeError, TypeError, ValueError):
        raise Breach("a Sample's truth must map each estimand's name to one number") from None


def by_estimand(result: object, truths: Collection[str]) -> Iterable[tuple[str, Any]]:
    """The (estimand, estimate) pairs of anything that an estimator may return."""
    if isinstance(result, Estimate | numbers.Real | np.ndarray | np.bool_):
        if len(truths) != 1:
            raise Breach(f"a lone estimate needs a scenario with one truth, not {len(truths)}; return a dict")
        return [(next(iter(truths)), result)]
    if not hasattr(result, "items"):
        raise Breach(f"an estimator must return a dict, an Estimate or a number, not {type(result).__name__}")
    return result.items()


def read_fit(result: object, truths: Collection[str]) -> list[ReadEstimate]:
    """One fit, as (estimand, fields, failure). This runs once a replication, so it is kept lean."""
    rows: list[ReadEstimate] = []
    nan = math.nan
    for estimand, given in result.items() if type(result) is dict else by_estimand(result, truths):
        try:
            if not isinstance(given, Estimate):
                rows.append((estimand, (float(given), *_NOT_GIVEN, 0.0), None))
                continue
            fields = (
                float(given.value),
                nan if given.se is None else float(given.se),
                nan if given.df is None else float(given.df),
                nan if given.lower is None else float(given.lower),
                nan if given.upper is None else float(given.upper),
                nan if given.p_value is None else float(given.p_value),
                float(given.two_rays),
            )
        except (TypeError, ValueError) as error:
            raise Breach(f"'{estimand}' must be a number, or an Estimate of numbers: {error}") from None
        rows.append((estimand, fields, given.failure))
    return rows


def record_fits(fits: Fits, results: Sequence[list[ReadEstimate] | None]) -> None:
    """Record what :func:`read_fit` gave for each replication, or None where the call failed."""
    gathered: dict[str, tuple[list[int], list[tuple[float, ...]], dict[int, Failure]]] = {}
    for position, rows in enumerate(results):
        for estimand, fields, failure in rows or ():
            if estimand not in gathered:
                gathered[estimand] = [], [], {}
            positions, table, failures = gathered[estimand]
            positions.append(position)
            table.append(fields)
            if failure:
                failures[position] = failure
    for estimand, (positions, table, failures) in gathered.items():
        *columns, two_rays = np.array(table).T
        _record(fits, str(estimand), np.array(positions), dict(zip(FIELDS, columns, strict=True)), two_rays, failures)


def record_block(fits: Fits, result: object, truths: Collection[str]) -> None:
    """Record what a block estimator returned."""
    read = []
    for estimand, given in by_estimand(result, truths):
        estimate = given if isinstance(given, Estimate) else Estimate(given)
        fields = zip(FIELDS, (getattr(estimate, name) for name in ESTIMATE_FIELDS), strict=True)
        try:
            columns = {name: per_replication(value, len(fits)) for name, value in fields if value is not None}
        except (TypeError, ValueError):
            raise Breach(f"in the block form, '{estimand}' needs one number for each replication") from None
        read.append((str(estimand), columns, estimate))
    for estimand, columns, estimate in read:
        _record(fits, estimand, np.arange(len(fits)), columns, estimate.two_rays, estimate.failure or {})


def per_replication(value: ArrayLike, count: int) -> Column:
    column = np.empty(count)
    column[:] = value
    return column


def record_failure(fits: Fits, position: int, error: Failure, key: tuple[str, str] = WHOLE_FIT) -> None:
    outcome = error if isinstance(error, Outcome) else describe(error)
    fits.column(key)[position] = fits.code(outcome)
    fits.breach |= isinstance(error, InputError)
    if isinstance(error, BaseException) and error.__traceback__ and outcome.cause not in fits.tracebacks:
        fits.tracebacks[outcome.cause] = users_traceback(error)


def describe(error: Failure) -> Outcome:
    text = " ".join(str(error).split())[:_LONGEST_MESSAGE].encode(errors="replace").decode()
    if isinstance(error, FitTimeout):
        return Outcome(status.TIMEOUT, text)
    if isinstance(error, NotConverged):
        return Outcome(status.NOT_CONVERGED, text or "the fit did not converge")
    if isinstance(error, FitError | InputError | str):
        return Outcome(status.ERROR, text)
    return Outcome(status.ERROR, f"{type(error).__name__}: {text}".removesuffix(": "))


def users_traceback(error: BaseException) -> str:
    """The traceback without simstudy's own frames. Empty if no other code had a part in it."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not Path(frame.filename).is_relative_to(_PACKAGE)]
    return "".join(report.format()).encode(errors="replace").decode() if report.stack else ""


def _record(
    fits: Fits,
    estimand: str,
    rows: NDArray[np.intp],
    columns: dict[str, Column],
    two_rays: ArrayLike,
    failures: Mapping[int, Failure],
) -> None:
    outcome = fits.column((estimand, "outcome"))
    outcome[rows] = 0
    faults: list[tuple[NDArray[np.bool_], Failure]] = [
        (~np.isfinite(columns["estimate"]), Outcome(status.NON_FINITE, "the estimate is not finite"))
    ]
    columns = {name: column for name, column in columns.items() if not np.isnan(column).all()}
    if "lower" in columns and "upper" in columns:
        # Two rays are stored as swapped limits: the set is then [lower, ∞) with (−∞, upper].
        lower = columns["lower"]
        upper = columns["upper"]
        rays = np.asarray(two_rays, bool)
        faults.append(((lower > upper) & ~rays, Breach("lower is above upper, and two_rays is not set")))
        swap = rays & (lower < upper)
        whole_line = rays & (lower == upper)
        columns["lower"] = np.where(whole_line, -np.inf, np.where(swap, upper, lower))
        columns["upper"] = np.where(whole_line, np.inf, np.where(swap, lower, upper))
    if "se" in columns:
        faults.append((columns["se"] < 0, Breach("se is negative")))
    if "df" in columns:
        faults.append((columns["df"] <= 0, Outcome(status.ERROR, "df is not positive")))
    if "p_value" in columns:
        outside = (columns["p_value"] < 0) | (columns["p_value"] > 1 + 1e-9)
        faults.append((outside, Breach("p_value is outside 0 to 1")))
    for name, column in columns.items():
        fits.column((estimand, name))[rows] = column
    for wrong, fault in reversed(faults):
        for position in rows[wrong].tolist():
            if position not in failures:
                record_failure(fits, position, fault, (estimand, "outcome"))
    for position, failure in failures.items():
        record_failure(fits, position, failure, (estimand, "outcome"))
