"""The one Newton loop."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from simstudy.methods.numerics.compiled import Floats, Integers, allocator, kernel
from simstudy.methods.numerics.linear import FULL_RANK, assign, cholesky, dot, solve

# Converged: the next step would gain less than this in log-likelihood...
GAIN_TOLERANCE = 1e-8
# ...and is short. On the way to a maximum at infinity the gain vanishes but the steps do not.
STEP_TOLERANCE = 1e-3
# Shares of the missing information to subtract: 1 is Newton's step and 0 is the EM gradient step.
_SHARES = (1.0, 0.95, 0.85, 0.6, 0.0)
_MAX_HALVINGS = 30
_LONGEST_STEP = 20.0
_BOUNDARY_GAIN = 1e-6
# An ascent ends at a new maximum, at a known one, or where a parameter is on its way to infinity.
NEW, KNOWN, BOUNDARY = range(3)
_SAME_MAXIMUM = 0.05  # a Newton step that lands this near a known maximum is on its way there

Model = TypeVar("Model")


class Derivatives(NamedTuple):
    """A log-likelihood's derivatives. Minus its Hessian is ``complete − missing`` (Louis 1982)."""

    gradient: Floats
    complete: Floats
    missing: Floats  # stays zero for a model with no latent variable
    factor: Floats  # Cholesky factor of the information that the last step used
    step: Floats
    origin: Floats
    known: Floats  # a maximum already found, which an ascent need not reach again; or infinity
    ending: Integers  # (1,): how the last ascent ended
    flatness: Floats  # (1,): the most that any step of the last ascent was longer than EM's would be


@allocator
def new_derivatives(size: int) -> Derivatives:
    # The rows are taken by index, since numba forgets that an unpacked row is contiguous, which slows every step.
    vectors, matrices = np.zeros((3, size)), np.zeros((3, size, size))
    gradient, step, origin = vectors[0], vectors[1], vectors[2]
    complete, missing, factor = matrices[0], matrices[1], matrices[2]
    known = np.full(size, np.inf)
    return Derivatives(gradient, complete, missing, factor, step, origin, known, np.zeros(1, np.int64), np.zeros(1))


@kernel
def ascent_step(at: Derivatives) -> float:
    """Set ``at.step`` from the most Newton-like positive definite information, and return its share."""
    size = len(at.step)
    for share in _SHARES:
        for j in range(size):
            for k in range(j + 1):
                at.factor[j, k] = at.complete[j, k] - share * at.missing[j, k]
        if cholesky(at.factor, size) == FULL_RANK:
            assign(at.step, at.gradient)
            solve(at.factor, at.step)
            return share
    return math.nan


@kernel
def _flatness(at: Derivatives) -> float:
    """The complete information over the observed, along the step."""
    total = 0.0
    for j in range(len(at.step)):
        total += at.step[j] * (at.complete[j, j] * at.step[j] + 2.0 * dot(at.complete[j], at.step, j))
    return total / dot(at.gradient, at.step, len(at.step))


def whitening(design: Floats) -> Floats:
    """The lower triangle that makes a design's rows uncorrelated, with mean square 1.

    Nearly collinear columns have huge coefficients, which the loop below would take for separation.
    """
    return np.asarray(np.linalg.inv(np.linalg.cholesky(design @ design.T / design.shape[1])), float)


def maximiser(
    evaluate: Callable[[Model, Floats, Derivatives], float], max_steps: int
) -> Callable[[Model, Floats, Derivatives, bool], float]:
    """Compile Newton's method with step halving for one model.

    ``evaluate(model, theta, derivatives)`` returns the log-likelihood and fills in the derivatives.
    The result moves ``theta`` to a maximum and returns the log-likelihood there, or NaN if it
    reached no new one. With ``to_boundary``, a limit at infinity counts as one.
    Parameters must be on the scale of standardised columns.
    """

    @kernel
    def maximise(model: Model, theta: Floats, at: Derivatives, to_boundary: bool) -> float:
        size = len(theta)
        loglik, steps, halvings = -math.inf, 0, 0
        at.flatness[0], at.ending[0] = 1.0, NEW
        while steps < max_steps and halvings < _MAX_HALVINGS:
            reached = evaluate(model, theta, at)
            if reached >= loglik - GAIN_TOLERANCE:
                loglik, steps, halvings = reached, steps + 1, 0
                share = ascent_step(at)
                if math.isnan(share):
                    break
                at.flatness[0] = max(at.flatness[0], _flatness(at) if share == 1.0 else math.inf)
                gain = dot(at.gradient, at.step, size) / 2
                assign(at.origin, theta)
                distance = 0.0
                length = math.sqrt(dot(at.step, at.step, size))
                # From a flat stretch, a full step can leave the range in which probabilities are told from 0 or 1.
                shrink = min(1.0, _LONGEST_STEP / length)
                for j in range(size):
                    theta[j] += shrink * at.step[j]
                    distance += (theta[j] - at.known[j]) ** 2
                if share == 1.0 and distance < _SAME_MAXIMUM**2:
                    at.ending[0] = KNOWN
                    break
                if share == 1.0 and gain < GAIN_TOLERANCE and length < STEP_TOLERANCE:
                    return loglik + gain
                if to_boundary and gain < _BOUNDARY_GAIN and length > 0.1:
                    at.ending[0] = BOUNDARY
                    return loglik + gain
            else:
                halvings += 1
                at.flatness[0] = math.inf
                for j in range(size):
                    theta[j] = (theta[j] + at.origin[j]) / 2
        return math.nan

    return maximise
