"""The inverse of an information matrix or a Jacobian, whatever its scale, and even if it is singular.

Elimination is written out, because a call to LAPACK would keep a small fit from compiling to one kernel.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

SINGULAR = 1e13  # a condition number, after scaling
_LEAST_DAMPING = 1e-11
_RIDGE = 1e-6  # A smaller upward curvature than this is a ridge's, and no saddle's.


class Inverse(NamedTuple):
    matrix: Array
    log_determinant: Array
    condition: Array
    is_saddle: Array
    scale: Array  # of each parameter


class _Elimination(NamedTuple):
    inverse: Array
    pivots: Array
    condition: Array


def invert_information(information: Array) -> Inverse:
    """Where the surface is flat or curves up, a multiple of the identity is added, so that every step leads uphill.

    It grows until the matrix is positive definite (Nocedal & Wright 2006, algorithm 3.3).
    """
    scale = jnp.sqrt(_reciprocal(jnp.abs(jnp.diag(information))))
    scaled = information * scale * scale[:, None]
    largest = jnp.maximum(jnp.abs(scaled).max(), 1.0)

    def damped(damping: Array) -> _Elimination:
        return _eliminate(scaled + damping * largest * jnp.eye(len(scale)), exchange_rows=False)

    def is_too_little(state: tuple[Array, _Elimination]) -> Array:
        damping, found = state
        return ~((found.pivots > 0).all() & (found.condition < SINGULAR)) & (damping < 2 * len(scale))

    def increase(state: tuple[Array, _Elimination]) -> tuple[Array, _Elimination]:
        damping = jnp.maximum(state[0] * jnp.where(state[0] < 1e-3, 30, 2), _LEAST_DAMPING)
        return damping, damped(damping)

    plain = damped(jnp.zeros(()))
    damping, found = lax.while_loop(is_too_little, increase, (jnp.zeros(()), plain))
    # Just enough damping would leave the matrix nearly singular. Scaled back, much of it gives the diagonal's step.
    ample = 4 * damping
    inverse = lax.cond(damping > 0, lambda: damped(ample).inverse * (1 + ample * largest), lambda: found.inverse)
    is_saddle = damping > 10 * _RIDGE
    # Along a ridge the damped inverse is huge, and would magnify rounding errors. This is its pseudoinverse instead.
    inverse = lax.cond((damping > 0) & ~is_saddle, lambda: inverse @ scaled @ inverse, lambda: inverse)
    log_determinant = (jnp.log(plain.pivots) - 2 * jnp.log(scale)).sum()
    condition = jnp.where(damping > 0, jnp.inf, plain.condition)
    return Inverse(inverse * scale * scale[:, None], log_determinant, condition, is_saddle, scale)


def invert_jacobian(jacobian: Array) -> Inverse:
    """Scaled so that the largest entry of each row and each column is near 1. A singular one gets Tikhonov's."""
    scale = jnp.sqrt(_reciprocal(jnp.abs(jacobian).max(axis=0)))
    by_row = _reciprocal(jnp.abs(jacobian * scale).max(axis=1))
    scale = _reciprocal(jnp.abs(jacobian * by_row[:, None]).max(axis=0))
    scaled = jacobian * scale * by_row[:, None]
    plain = _eliminate(scaled, exchange_rows=True)

    def regularised() -> Array:
        normal = scaled.T @ scaled + _LEAST_DAMPING * jnp.eye(len(scale))
        return _eliminate(normal, exchange_rows=False).inverse @ scaled.T

    inverse = lax.cond(plain.condition < SINGULAR, lambda: plain.inverse, regularised)
    log_determinant = (jnp.log(jnp.abs(plain.pivots)) - jnp.log(scale) - jnp.log(by_row)).sum()
    return Inverse(inverse * by_row * scale[:, None], log_determinant, plain.condition, jnp.array(False), scale)


def _eliminate(matrix: Array, exchange_rows: bool) -> _Elimination:
    """Gauss-Jordan elimination. Without exchanges, a symmetric matrix is positive definite if all its pivots are."""
    size = len(matrix)
    places = jnp.arange(size)

    def clear_column(place: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        both, pivots = state
        row = both[place]
        if exchange_rows:
            largest = jnp.argmax(jnp.where(places >= place, jnp.abs(both[:, place]), -1.0))
            row, both = both[largest], jnp.where((places == largest)[:, None], row, both)
        unit_row = row / row[place]
        cleared = jnp.where((places == place)[:, None], unit_row, both - both[:, place, None] * unit_row)
        return cleared, jnp.where(places == place, row[place], pivots)

    both, pivots = lax.fori_loop(0, size, clear_column, (jnp.hstack([matrix, jnp.eye(size)]), jnp.zeros(size)))
    inverse = both[:, size:]
    return _Elimination(inverse, pivots, jnp.abs(matrix).sum(axis=0).max() * jnp.abs(inverse).sum(axis=0).max())


def _reciprocal(sizes: Array) -> Array:
    return jnp.where(sizes > 1e-290, 1 / sizes, 1.0)
