"""A damped Newton search, as one compiled loop.

An exact derivative costs about ten times what the equations do. So quasi-Newton steps follow each one, and start
from its inverse: BFGS for a likelihood, and Broyden's for equations (Nocedal & Wright 2006, sections 6.1 and 11.1).
Every test is free of the parameters' units. The search ends only at an exact derivative.
"""

import enum
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from simstudy.equations.inverses import SINGULAR, invert_information, invert_jacobian

_TOLERANCE = 1e-5  # Newton's last step, in SEs. It is taken, so the estimate's own error is near the square of this.
_ROUNDING = 1e-13
_WELL_CONDITIONED = 1e3
_VALUES_AT_ONCE = 200_000
_MOST_DERIVATIVES = 100
_MOST_TRIALS = 80  # after each derivative
_MOST_QUASI_STEPS = 25
_LARGEST_PARAMETER = 1e40  # Beyond it, the powers in a derivative overflow and leave a wrong but finite Jacobian.
_LONGEST_BOUNDED_STEP = 3.0  # in a logarithm or a logit, whose far ends are too flat to return from


class Status(enum.IntEnum):
    SEARCHING = 0  # and so, at the end, out of steps
    CONVERGED = 1
    NOT_FINITE = 2
    SINGULAR = 3
    SADDLE = 4
    STALLED = 5
    JUMPS = 6
    INDEX_TOO_FAR = 7
    AT_BOUND = 8
    NO_PEAK = 9  # It has converged on rounding errors.


class System(NamedTuple):
    """``rows`` gives each row's log-likelihood, or a line for each equation."""

    rows: Callable[[Array], Array]
    weights: Array
    is_likelihood: bool
    is_bounded: Array

    def sums(self, free: Array) -> tuple[Array, Array, Array]:
        """The log-likelihood, the summed scores or equations, and the rows."""
        if not self.is_likelihood:
            rows = self.rows(free)
            return jnp.zeros(()), rows @ self.weights, rows
        rows, pull_back = jax.vjp(self.rows, free)
        return rows @ self.weights, pull_back(self.weights)[0], rows

    def derivatives(self, free: Array) -> tuple[Array, Array, Array, Array]:
        """The log-likelihood, the sums, their Jacobian, and each row's weighted part of the sums."""
        (loglik, sums, rows), linear = jax.linearize(self.sums, free)
        directions = jnp.eye(len(free))
        if self.is_likelihood:
            _, transposed, scores = jax.vmap(linear)(directions)
            return loglik, sums, transposed.T, scores * self.weights
        # All directions at once would hold a value for each row, equation and parameter.
        at_once = len(free) if rows.size * len(free) <= _VALUES_AT_ONCE else None
        transposed = lax.map(lambda direction: linear(direction)[1], directions, batch_size=at_once)
        return loglik, sums, transposed.T, rows * self.weights


class Point(NamedTuple):
    """Where the last exact derivative was taken."""

    free: Array
    loglik: Array
    step: Array
    inverse: Array  # of minus the Jacobian
    influence: Array  # each row's, on each parameter
    log_determinant: Array
    has_curved_up: Array
    status: Array


def solve(system: System, start: Array) -> Point:
    def iterate(state: tuple[Array, Array, Point]) -> tuple[Array, Array, Point]:
        count, free, last = state
        loglik, sums, jacobian, parts = system.derivatives(free)
        is_finite = jnp.isfinite(loglik) & jnp.isfinite(jacobian).all() & jnp.isfinite(sums).all()
        invert = invert_information if system.is_likelihood else invert_jacobian
        inverse = invert(jnp.where(is_finite, -jacobian, 0.0))
        scale = inverse.scale
        step = _times(inverse.matrix, sums)
        influence = inverse.matrix @ parts
        # The sandwich SE stays finite as a parameter runs off to infinity, so that never passes for convergence.
        negligible = _TOLERANCE * jnp.sqrt((influence**2).sum(axis=1)) + _ROUNDING * jnp.abs(free)
        is_small = (jnp.abs(step) <= negligible).all()
        is_singular = ~(inverse.condition < SINGULAR)
        # Near a curved ridge the Jacobian is regular, but it changes by orders of magnitude with each step.
        is_steady = jnp.abs(inverse.log_determinant - last.log_determinant) < 0.05
        is_settled = is_small & (is_singular | is_steady | (inverse.condition < _WELL_CONDITIONED))
        # Once the surface has curved up, it may have several maxima, and a long step could leap to a distant one.
        has_curved_up = last.has_curved_up | inverse.is_saddle
        most_steps = jnp.where(is_settled | ~is_finite, 0, jnp.where(inverse.is_saddle, 1, _MOST_QUASI_STEPS))
        longest = jnp.where(has_curved_up, jnp.abs(free) / 2 + scale, jnp.inf)
        longest = jnp.where(system.is_bounded, _LONGEST_BOUNDED_STEP, longest)
        reached = _advance(system, free, loglik, sums, inverse.matrix, _Steps(scale, negligible, longest, most_steps))
        is_stuck = (reached == free).all() & ~is_small
        is_flat = (is_settled | is_stuck) & is_singular & ~inverse.is_saddle
        status = jnp.select(
            [~is_finite, is_settled & inverse.is_saddle, is_flat, is_settled, is_stuck],
            [Status.NOT_FINITE, Status.SADDLE, Status.SINGULAR, Status.CONVERGED, Status.STALLED],
        ).astype(float)
        point = Point(free, loglik, step, inverse.matrix, influence, inverse.log_determinant, has_curved_up, status)
        return count + 1, reached, point

    def goes_on(state: tuple[Array, Array, Point]) -> Array:
        return (state[2].status == Status.SEARCHING) & (state[0] < _MOST_DERIVATIVES)

    size, zero = len(start), jnp.zeros(())
    influence = jnp.zeros((size, len(system.weights)))
    nowhere = Point(start, zero, start, jnp.zeros((size, size)), influence, zero + jnp.inf, jnp.array(False), zero)
    return lax.while_loop(goes_on, iterate, (zero, start, nowhere))[2]


class _Trial(NamedTuple):
    free: Array
    merit: Array
    sums: Array
    inverse: Array
    length: Array  # the share of the full step to try next
    steps: Array
    trials: Array


class _Steps(NamedTuple):
    """The first three are for each parameter."""

    scale: Array
    negligible: Array
    longest: Array
    most: Array


def _advance(system: System, free: Array, loglik: Array, sums: Array, inverse: Array, steps: _Steps) -> Array:
    """Quasi-Newton steps, each shortened until it improves the merit.

    For equations the merit is the length of the step that the first inverse would take next (Deuflhard 2004).
    """
    scale, negligible, longest, most_steps = steps

    def merit(loglik: Array, sums: Array) -> Array:
        return loglik if system.is_likelihood else -((_times(inverse, sums) / scale) ** 2).sum()

    def attempt(at: _Trial) -> _Trial:
        step = _times(at.inverse, at.sums)
        step *= at.length / jnp.maximum(jnp.abs(step / longest).max(), 1.0)
        new_loglik, new_sums, _ = system.sums(at.free + step)
        new_merit = merit(new_loglik, new_sums)
        is_small = (jnp.abs(step) <= negligible).all()
        # Armijo's rule, strict enough to refuse a leap to a distant plateau. At the end, the gain is lost in rounding.
        slope = (step * at.sums).sum() if system.is_likelihood else -at.merit * at.length
        improves = new_merit >= at.merit + 0.2 * slope - _ROUNDING * jnp.abs(at.merit)
        is_finite = (
            jnp.isfinite(new_merit) & (jnp.isfinite(new_sums) & (abs(at.free + step) < _LARGEST_PARAMETER)).all()
        )
        accepted = is_finite & (improves | (is_small & (at.length == 1)))
        fall = at.sums - new_sums
        updated = _bfgs(at.inverse, step, fall) if system.is_likelihood else _broyden(at.inverse, step, fall, scale)
        # Broyden's step need not lead downhill, so after a refusal the exact derivative is taken again.
        is_last = is_small if system.is_likelihood else is_small | (~accepted & (at.steps > 0))
        trials = jnp.where(is_last, _MOST_TRIALS, at.trials + 1)
        moved = _Trial(at.free + step, new_merit, new_sums, updated, jnp.ones(()), at.steps + 1, trials)
        shortened = at._replace(length=at.length / 4, trials=trials)
        chosen: _Trial = jax.tree.map(lambda one, other: jnp.where(accepted, one, other), moved, shortened)
        return chosen

    def goes_on(at: _Trial) -> Array:
        return (at.trials < _MOST_TRIALS) & (at.steps < most_steps)

    first = _Trial(free, merit(loglik, sums), sums, inverse, jnp.ones(()), jnp.zeros(()), jnp.zeros(()))
    return lax.while_loop(goes_on, attempt, first).free


def _bfgs(inverse: Array, step: Array, fall: Array) -> Array:
    """Nocedal & Wright's (6.17). It is skipped where the surface does not curve down."""
    curvature = (step * fall).sum()
    turned = _times(inverse, fall)
    cross = jnp.outer(step, turned)
    change = ((1 + (fall * turned).sum() / curvature) * jnp.outer(step, step) - cross - cross.T) / curvature
    return jnp.where(curvature > 0, inverse + change, inverse)


def _broyden(inverse: Array, step: Array, fall: Array, scale: Array) -> Array:
    """Broyden's first update, by Sherman and Morrison's formula."""
    along = _times(inverse.T, step / scale**2)
    return inverse + jnp.outer(step - _times(inverse, fall), along) / (along * fall).sum()


def _times(matrix: Array, vector: Array) -> Array:
    """As a sum, which the compiler joins to its neighbours."""
    return (matrix * vector).sum(axis=1)
