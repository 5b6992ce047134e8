"""What is compiled for a model and a number of rows. Each program takes one vector and the packed rows."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from simstudy.equations.cache import compile_once
from simstudy.equations.columns import Rows, padded_length, unpacked
from simstudy.equations.parameters import Floats, element_names, places
from simstudy.equations.solver import Point, Status, System, solve
from simstudy.equations.tracing import Data, Model

_SMALL_WORK = 100_000  # rows × parameters²
_STEPS_ACROSS = 16
_LARGEST_BOUNDED_SE = 50  # of a logarithm or a logit. The estimate is then within a fiftieth of an SE of its bound.
NEAR_BOUND = 14  # A logarithm that has fallen by this has come a million times closer to its bound.
_PROBED_FALL = 1e-5
_LARGEST_JUMP = 0.1  # in SEs


class Solution(NamedTuple):
    status: Status
    loglik: float
    free: Floats
    values: Floats  # of all the estimands
    se: Floats


class Programs:
    """A model's compiled code. Each program is compiled when it is first needed."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.estimand_names = element_names(model.estimand_shapes)
        self.places = list(places(model.estimand_shapes).values())
        self._compiled: dict[tuple[object, ...], Callable[..., Any]] = {}

    def run(self, program: Callable[..., Any], vector: Floats, packed: Floats, *settings: object) -> Any:
        key = (program, packed.shape, settings)
        if key not in self._compiled:

            def bound(vector: Array, packed: Array) -> Any:
                data, weights = unpacked(packed, self.model.column_shapes)
                count = len(self.model.constants)
                data |= dict(zip(self.model.constants, vector[:count], strict=True))
                return program(self.model, vector[count:], data, weights, packed[-1], *settings)

            is_small = packed.shape[1] * self.model.size**2 <= _SMALL_WORK
            self._compiled[key] = compile_once(bound, [vector, packed], is_small)
        return self._compiled[key](vector, packed)


class Problem:
    """One data set, and what can be computed from it."""

    def __init__(self, programs: Programs, rows: Rows, from_information: bool) -> None:
        self.programs, self.model = programs, programs.model
        self._packed = rows.packed(padded_length(rows.count) if self.model.may_be_padded else rows.count)
        self._constants = list(rows.constants.values())
        self._settings = from_information, rows.clusters is not None

    def solve(self, start: Floats) -> Solution:
        return _solution(self._run(_fit, start, *self._settings), len(start))

    def solve_near(self, start: Floats, estimand: int, target: float, width: float) -> Solution:
        """The maximum under a normal penalty that holds one estimand close to a target. It has no SEs."""
        return _solution(self._run(_fit_with_penalty, np.append(start, [estimand, target, width])), len(start))

    def sums(self, free: Floats) -> tuple[Floats, ...]:
        """As :meth:`System.sums`."""
        return tuple(map(np.asarray, self._run(_sums, free)))

    def derivatives(self, free: Floats) -> tuple[Floats, ...]:
        """As :meth:`System.derivatives`."""
        return tuple(map(np.asarray, self._run(_derivatives, free)))

    def depends_across(self, free: Floats, groups: NDArray[np.int64]) -> bool:
        """Whether the terms of some groups change when the data of the others does. There must be no padding.

        The groups are halved by each binary digit of their codes, so that some halving parts any two of them.
        """
        before = self.sums(free)[2]
        halves = ((groups >> digit) % 2 == side for digit in range(int(groups.max()).bit_length()) for side in (0, 1))
        for changed in halves:
            other = copy.copy(self)
            other._packed = np.where(changed, self._packed[:, [np.argmax(changed)]], self._packed)
            if not np.allclose(
                other.sums(free)[2][..., ~changed], before[..., ~changed], 1e-9, 1e-9 * abs(before).max()
            ):
                return True
        return False

    def _run(self, program: Callable[..., Any], vector: Floats, *settings: object) -> Any:
        vector = np.append(self._constants, vector) if self._constants else vector
        return self.programs.run(program, vector, self._packed, *settings)


def _as_vector(status: Array, loglik: Array, free: Array, values: Array, se: Array) -> Array:
    """Each array that a compiled program returns costs microseconds, so a solution leaves it as one."""
    return jnp.concatenate([jnp.stack([status, loglik]), free, values, se])


def _solution(vector: Array, size: int) -> Solution:
    found = np.asarray(vector)
    values, se = found[2 + size :].reshape(2, -1)
    return Solution(Status(int(found[0])), float(found[1]), found[2 : 2 + size], values, se)


def _system(model: Model, data: Data, weights: Array) -> System:
    is_bounded = jnp.asarray(model.parameters.is_bounded)
    return System(lambda free: model.rows(free, data), weights, model.is_likelihood, is_bounded)


def _sums(model: Model, free: Array, data: Data, weights: Array, clusters: Array) -> tuple[Array, ...]:
    return _system(model, data, weights).sums(free)


def _derivatives(model: Model, free: Array, data: Data, weights: Array, clusters: Array) -> tuple[Array, ...]:
    return _system(model, data, weights).derivatives(free)


def _fit(
    model: Model, start: Array, data: Data, weights: Array, clusters: Array, from_information: bool, clustered: bool
) -> Array:
    """The status, the log-likelihood, the parameters, and the estimands with their SEs.

    An estimand g has the influence ∂g/∂θ·A⁻¹·ψ_i in row i, where A is minus the Jacobian of the summed equations ψ
    (Stefanski & Boos 2002). If g averages over the data, the row's direct influence on that average is added.
    """
    system = _system(model, data, weights)
    point = solve(system, start)
    converged = point.status == Status.CONVERGED
    free = jnp.where(converged, point.free + point.step, point.free)
    values = model.values(free, data, weights)
    gradient = jax.jacfwd(model.values)(free, data, weights)
    direct: Any = jnp.zeros((1, 1))
    if model.estimands_take_data:
        direct = jax.jacrev(model.values, 2)(free, data, weights) * weights
        direct -= direct.sum(axis=1, keepdims=True) * weights / weights.sum()  # A total has a fixed number of rows.
    if from_information:
        variance = (gradient @ point.inverse * gradient).sum(axis=1) + (direct**2).sum(axis=1)
    else:
        influence = (gradient @ point.influence + direct).T
        if clustered:
            influence = jax.ops.segment_sum(influence, clusters.astype(int), len(weights))
        variance = (influence**2).sum(axis=0)
    spread = jnp.sqrt((point.influence**2).sum(axis=1))
    if model.is_likelihood:
        unit = jnp.minimum((spread**2 / jnp.diag(point.inverse)).max(), 1.0)  # A loss may be on any scale.
        spread = jnp.maximum(spread, jnp.sqrt(unit * jnp.diag(point.inverse)))
    is_unknown = spread > jnp.where(jnp.abs(free - start) > NEAR_BOUND, 0.5, _LARGEST_BOUNDED_SE)
    status = jnp.where(converged & (is_unknown & system.is_bounded).any(), Status.AT_BOUND, point.status)
    if model.is_likelihood:
        status = jnp.where((status == Status.CONVERGED) & ~_is_a_peak(system, point, unit), Status.NO_PEAK, status)
    if model.may_jump:
        jumps = _jumps(system, point, lambda free: model.values(free, data, weights), jnp.sqrt(variance))
        status = jnp.where(converged & jumps, Status.JUMPS, status)
    status = jnp.where(model.indexes_too_far(free, data, len(weights)), Status.INDEX_TOO_FAR, status)
    return _as_vector(status, point.loglik, free, values, jnp.sqrt(variance))


def _direction(covariance: Array) -> Array:
    """A step of one SE that leaves out no parameter."""
    se = jnp.sqrt(jnp.diag(covariance))
    contrast = jnp.where(se > 0, (2 + jnp.cos(jnp.arange(len(se)))) / se, 0.0)
    return covariance @ contrast / jnp.sqrt(contrast @ covariance @ contrast)


def _is_a_peak(system: System, point: Point, unit: Array) -> Array:
    """Whether the log-likelihood falls on both sides as its curvature says.

    Far enough towards infinity, as for a negative binomial's size, its derivatives are only rounding errors.
    """
    expected = _PROBED_FALL * unit + 1e-10 * jnp.abs(point.loglik) + 1e-14
    step = _direction(point.inverse) * jnp.sqrt(2 * expected)
    heights = jax.lax.map(lambda side: system.rows(point.free + side * step) @ system.weights, jnp.array([-1.0, 1.0]))
    falls = (point.loglik - heights) / expected
    return ((falls > 0.5) & (falls < 2)).all()


def _jumps(system: System, point: Point, values: Callable[[Array], Array], se_of_values: Array) -> Array:
    """Whether the equations or the estimands change, from one SE below to one above, by more than their slopes explain.

    Differentiation sees no slope in an indicator such as y < μ, and the sandwich would then be wrong.
    """
    covariance = point.influence @ point.influence.T
    se, direction = jnp.sqrt(jnp.diag(covariance)), _direction(covariance)

    def along(distance: Array) -> Array:
        free = point.free + distance * direction
        return jnp.concatenate([point.inverse @ system.sums(free)[1], values(free)])

    distances = jnp.linspace(-1, 1, _STEPS_ACROSS + 1)
    heights, slopes = jax.lax.map(lambda distance: jax.jvp(along, (distance,), (jnp.ones(()),)), distances)
    unexplained = heights[-1] - heights[0] - jnp.trapezoid(slopes, distances, axis=0)
    # The trapezoid rule's own error, at kinks and curves, is less than this.
    allowed = jnp.abs(jnp.diff(slopes, axis=0)).sum(axis=0) / _STEPS_ACROSS + 1e-9 * jnp.abs(heights).max(axis=0)
    return (jnp.abs(unexplained) > allowed + _LARGEST_JUMP * jnp.concatenate([se, se_of_values]) + 1e-12).any()


def _fit_with_penalty(model: Model, vector: Array, data: Data, weights: Array, clusters: Array) -> Array:
    start, (estimand, target, width) = vector[:-3], vector[-3:]

    def rows(free: Array) -> Array:
        distance = (model.values(free, data, weights)[estimand.astype(int)] - target) / width
        return jnp.append(model.rows(free, data), -(distance**2) / 2)

    point = solve(_system(model, data, weights)._replace(rows=rows, weights=jnp.append(weights, 1.0)), start)
    loglik = model.rows(point.free, data) @ weights
    values = model.values(point.free, data, weights)
    return _as_vector(point.status, loglik, point.free, values, values * jnp.nan)
