"""The best solution from several starts, with second tries, or the reason why there is none."""

import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from simstudy.contract import FitError, InputError, NotConverged
from simstudy.equations.parameters import Floats
from simstudy.equations.programs import NEAR_BOUND, Problem, Solution
from simstudy.equations.solver import Status

_SCORING_ROUNDS = 30


def search(problem: Problem, starts: Sequence[Floats]) -> Solution:
    found, failed = [], []
    for start in starts:
        solution = problem.solve(start)
        if solution.status is Status.INDEX_TOO_FAR:
            raise InputError(
                f"{problem.model.name} indexes past the end of an array. Indices count from 0, and start sets the "
                "length of each parameter."
            )
        if solution.status is not Status.CONVERGED:
            failed.append((start, solution))
        elif not problem.model.is_likelihood:
            return solution
        else:
            found.append(solution)
    if found:
        return max(found, key=lambda solution: solution.loglik)
    with np.errstate(all="ignore"):
        return _second_try(problem, *max(failed, key=lambda pair: np.nan_to_num(pair[1].loglik, nan=-math.inf)))


def _second_try(problem: Problem, start: Floats, failure: Solution) -> Solution:
    if failure.status is Status.JUMPS:
        raise FitError("an equation or an estimand jumps as a parameter changes, so no derivative gives its SE")
    is_far = problem.model.parameters.is_bounded & (np.abs(failure.free - start) > NEAR_BOUND)
    if failure.status is Status.SADDLE and not is_far.any():
        raise NotConverged("the search ended at a saddle point or a minimum. Try a start that is not symmetric")
    tries, found = [(start, failure)], []
    for other in _other_starts(problem, start, failure):
        solution = problem.solve(other)
        # A maximum that is lower than a point already seen is not the estimate.
        is_lower = solution.loglik < failure.loglik - 1e-6 and math.isfinite(failure.loglik)
        if solution.status is not Status.CONVERGED:
            tries.append((other, solution))
        elif not problem.model.is_likelihood:
            return solution
        elif not is_lower:
            found.append(solution)
    if found:
        return max(found, key=lambda solution: solution.loglik)
    running = (_running_off(problem, *attempt) for attempt in tries[: 1 if failure.status is Status.SINGULAR else None])
    raise next(filter(None, running), None) or _cause(problem, start, failure)


def _other_starts(problem: Problem, start: Floats, failure: Solution) -> Iterator[Floats]:
    if start.any():
        yield start * 1e-6  # A coefficient of 1 overflows when its covariate is large.
    if failure.status is Status.NOT_FINITE and problem.model.parameters.is_bounded.any():
        yield start + 12 * problem.model.parameters.is_bounded  # A scale of 1 underflows when the outcome is large.
    if (scored := _by_scoring(problem, start)) is not None:
        yield scored
    if problem.model.is_likelihood and np.isfinite(problem.sums(start)[0]):
        yield _by_trust_region(problem, start)


def _by_trust_region(problem: Problem, start: Floats) -> Floats:
    """Its short first steps stay off the distant ridges on which a curve such as v·x/(k + x) can trap a line search."""
    from scipy.optimize import minimize

    def loss(free: Floats) -> tuple[float, Floats]:
        loglik, gradient, _ = problem.sums(free)
        return (-float(loglik), -gradient) if np.isfinite([loglik, *gradient]).all() else (math.inf, 0 * start)

    def curvature(free: Floats) -> Floats:
        return np.nan_to_num(-problem.derivatives(free)[2], posinf=0.0, neginf=0.0)

    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):  # Its own algebra may overflow.
        return np.asarray(
            minimize(loss, start, jac=True, hess=curvature, method="trust-ncg", options={"maxiter": 100}).x
        )
    return start


def _by_scoring(problem: Problem, start: Floats) -> Floats | None:
    """Steps that need no Jacobian, for a start at which that is zero, as when a robust loss clips every row.

    They follow Berndt, Hall, Hall & Hausman's (1974) direction, to where the equations change sign along it.
    """
    free = start
    for _ in range(_SCORING_ROUNDS):
        _, sums, _, parts = problem.derivatives(free)
        sizes = np.sqrt((parts**2).sum(axis=1))
        if not np.isfinite(sizes).all() or not sizes.any():
            break
        scaled = parts / np.where(sizes > 0, sizes, 1.0)[:, None]
        direction = np.linalg.pinv(scaled @ scaled.T) @ scaled.sum(axis=1) / np.where(sizes > 0, sizes, 1.0)
        if direction @ sums < 1e-3 or (length := _sign_change(problem, free, direction)) is None:
            break
        free = free + length * direction
    return None if free is start else free


def _sign_change(problem: Problem, free: Floats, direction: Floats) -> float | None:
    def is_before(length: float) -> bool:
        return bool(direction @ problem.sums(free + length * direction)[1] > 0)

    lengths = (sign * 4.0**power for power in range(20) for sign in ([1] if problem.model.is_likelihood else [1, -1]))
    beyond = next((length for length in lengths if not is_before(length)), None)
    if beyond is None:
        return None
    before = 0.0
    for _ in range(24):
        middle = (before + beyond) / 2
        before, beyond = (middle, beyond) if is_before(middle) else (before, middle)
    return before


def _cause(problem: Problem, start: Floats, failure: Solution) -> FitError:
    what = "log-likelihood" if problem.model.is_likelihood else "equations"
    if problem.model.is_likelihood and failure.loglik > 1e15:
        return NotConverged("the log-likelihood grows without limit. A loss needs a minus sign")
    advice = "Write logcdf, log_sigmoid and the like for the logarithm of a chance. A parameter may need bounds"
    if failure.status is Status.NOT_FINITE and np.array_equal(start, failure.free, equal_nan=True):
        return NotConverged(f"a value or a derivative of the {what} is not finite at the start. {advice}")
    beyond = problem.sums(start + 1.01 * (failure.free - start))[2]
    if failure.status is Status.NOT_FINITE or not np.isfinite(beyond).all():
        return NotConverged(
            f"the search met values of the {what} that are not finite. {advice}, or the solution may be at infinity"
        )
    if failure.status is Status.SINGULAR:
        jacobian = problem.derivatives(failure.free)[2]
        by_row, by_column = _scales(jacobian)
        _, sizes, axes = np.linalg.svd(jacobian * by_row * by_column)
        shares = np.abs(axes[sizes <= max(1e-10 * sizes[0], sizes[-1])]).max(axis=0)
        names = _leading(problem, shares)
        if problem.model.may_jump and not jacobian[np.argmax(shares)].any():
            return FitError(f"not identified, or not smooth: no derivative of the {what} fixes {names}")
        return FitError(f"not identified: the {what} cannot fix {names}")
    kink = ". The solution may lie at a kink, where there is no derivative" if problem.model.may_jump else ""
    return NotConverged(f"the search did not converge{kink}")


def _near_bounds(problem: Problem, start: Floats, failure: Solution) -> NDArray[np.bool_]:
    """Which bounded parameters have come a million times closer to a bound, where rounding hides the surface."""
    return problem.model.parameters.is_bounded & (failure.free < start - NEAR_BOUND)


def _running_off(problem: Problem, start: Floats, failure: Solution) -> FitError | None:
    """It has run off if it went where the curvature vanishes, and going on changes nothing but going back does."""
    if failure.status is Status.AT_BOUND:
        distances = np.abs(failure.free - start) * problem.model.parameters.is_bounded
        return FitError(f"the solution lies at a bound of {_leading(problem, distances)}, or at infinity")
    is_far = problem.model.parameters.is_bounded & (failure.free > start + NEAR_BOUND)
    if failure.status is Status.NO_PEAK or (failure.status in (Status.SADDLE, Status.STALLED) and is_far.any()):
        distances = np.abs(failure.free - start) * (is_far if is_far.any() else 1)
        return FitError(f"the search ran off to infinity in {_leading(problem, distances)}")
    if (near := _near_bounds(problem, start, failure)).any():
        return FitError(f"the solution lies at a bound of {_leading(problem, near.astype(float))}")
    first, last = problem.derivatives(start)[2], problem.derivatives(failure.free)[2]
    if not np.isfinite(first).all() or not np.isfinite(last).all():
        return None
    by_row, by_column = _scales(first)
    _, sizes, axes = np.linalg.svd(np.linalg.pinv(first * by_row * by_column) @ (last * by_row * by_column))
    flat = axes[sizes < 1e-6]
    scaled = flat.T @ (flat @ ((failure.free - start) / by_column))
    back, here, on = (problem.sums(failure.free + share * scaled * by_column)[2] for share in (-1, 0, 0.1))
    change_back = np.abs(np.nan_to_num(back - here)).sum()
    if change_back <= 1e-6 * np.abs(here).sum() or np.abs(np.nan_to_num(on - here)).sum() > 1e-4 * change_back:
        return None
    names = _leading(problem, np.abs(scaled))
    if problem.model.parameters.is_bounded[np.argmax(np.abs(scaled))]:
        return FitError(f"the solution lies at a bound of {names}, or at infinity")
    return FitError(f"the search ran off to infinity in {names}: there is separation, or the start is too far")


def _scales(jacobian: Floats) -> tuple[Floats, Floats]:
    """For rows and columns, by Ruiz's (2001) iteration, which brings the largest entry of each near 1."""
    by_row, by_column = np.ones((len(jacobian), 1)), np.ones(len(jacobian))
    for _ in range(12):
        sizes = np.abs(jacobian * by_row * by_column)
        by_row /= np.sqrt(np.where(sizes.any(axis=1), sizes.max(axis=1), 1.0))[:, None]
        by_column /= np.sqrt(np.where(sizes.any(axis=0), sizes.max(axis=0), 1.0))
    return by_row, by_column


def _leading(problem: Problem, shares: Floats) -> str:
    names = [
        name for name, share in zip(problem.model.parameters.names, shares, strict=True) if share > shares.max() / 20
    ]
    return ", ".join(names[:6]) + (" and more" if len(names) > 6 else "")
