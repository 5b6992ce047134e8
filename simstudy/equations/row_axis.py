"""How a traced function treats the data's rows. It is traced with a symbol for their number, which marks their axis."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxpr_as_fun

(ROWS,) = jax.export.symbolic_shape("rows")

# An operation that has only these settings works on each element alone.
_ELEMENTWISE_SETTINGS = {"accuracy", "y", "new_dtype", "weak_type", "sharding", "out_dtype", "rounding_method"}
# If these have a row axis in every result, each of its rows came from that row alone.
_SHAPING = {
    *("broadcast_in_dim", "transpose", "squeeze", "slice", "dynamic_slice", "concatenate", "stack", "split", "unstack"),
    *("iota", "dot_general", "reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or"),
    *("argmax", "argmin"),
}
_ALONG_AN_AXIS = {"cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"}
_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


class MixesRows(Exception):
    """Its argument names an operation across rows that is neither a sum nor a mean."""


def operations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Including those of the functions that it calls."""
    for operation in jaxpr.eqns:
        if inner := _called(operation):
            yield from operations(inner.jaxpr)
        else:
            yield operation


def treats_rows_alone(traced: ClosedJaxpr) -> bool:
    """True only if no row's result can depend on another row, or on their number. What is unknown counts against."""
    return all(map(_keeps_rows_apart, operations(traced.jaxpr)))


def with_weights(traced: ClosedJaxpr, arguments: Sequence[Any], weights: jax.Array) -> list[Any]:
    """Evaluate it with each sum over rows weighted, and with the weights' total for the number of rows.

    The derivative by a row's weight is then that row's influence: the infinitesimal jackknife (Jaeckel 1972).
    """
    jaxpr = traced.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def value(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for operation in jaxpr.eqns:
        inputs = list(map(value, operation.invars))
        if inner := _called(operation):
            results = with_weights(inner, inputs, weights)
        else:
            results = _weighted(operation, inputs, weights)
        values.update(zip(operation.outvars, results, strict=True))
    return list(map(value, jaxpr.outvars))


def indexes_too_far(traced: ClosedJaxpr, arguments: Sequence[Any]) -> Any:
    """Whether the user's own code indexes past the end of an array, where JAX would silently take the last element."""
    indices, largest = [], []
    for operation in traced.jaxpr.eqns:
        if operation.primitive.name not in ("gather", "dynamic_slice"):
            continue
        array, *given = operation.invars
        room = [size - taken for size, taken in zip(_shape(array), operation.params["slice_sizes"], strict=True)]
        indices += given
        if operation.primitive.name == "gather":
            largest.append(jnp.array([room[axis] for axis in operation.params["dimension_numbers"].start_index_map]))
        else:
            largest += map(jnp.array, room)
    if not indices:
        return False
    jaxpr = traced.jaxpr.replace(outvars=indices, debug_info=traced.jaxpr.debug_info._replace(result_paths=None))
    found = jaxpr_as_fun(ClosedJaxpr(jaxpr, traced.consts))(*arguments)
    return jnp.array([jnp.any((index < 0) | (index > last)) for index, last in zip(found, largest, strict=True)]).any()


def _weighted(operation: JaxprEqn, inputs: list[Any], weights: jax.Array) -> list[Any]:
    name, settings = operation.primitive.name, operation.params
    if name == "dim_as_value" and settings["dim"] == ROWS:
        return [weights.sum()]
    axis = _row_axis(operation.invars[0]) if operation.invars else None
    if name == "reduce_sum" and axis in settings["axes"]:
        return [jnp.sum(_times_weights(inputs[0], axis, weights), settings["axes"])]
    if name == "dot_general" and axis in settings["dimension_numbers"][0][0]:
        left, right = _times_weights(inputs[0], axis, weights), jnp.asarray(inputs[1], float)
        return [jax.lax.dot_general(left, right, settings["dimension_numbers"])]
    if not _keeps_rows_apart(operation):
        raise MixesRows(name)
    # A weighted count is no whole number, and so neither is what is computed from it.
    pairs = list(zip(inputs, map(_is_whole, operation.invars), strict=True))
    if any(was_whole and jnp.issubdtype(jnp.result_type(value), jnp.floating) for value, was_whole in pairs):
        if name == "convert_element_type":
            return inputs
        inputs = [jnp.asarray(value, float) if was_whole else value for value, was_whole in pairs]
    results = operation.primitive.bind(*inputs, **{key: _sized(item, len(weights)) for key, item in settings.items()})
    return list(results) if operation.primitive.multiple_results else [results]


def _keeps_rows_apart(operation: JaxprEqn) -> bool:
    name, settings = operation.primitive.name, operation.params
    shapes = [_shape(variable) for variable in (*operation.invars, *operation.outvars)]
    symbols = [[size for size in shape if jax.export.is_symbolic_dim(size)] for shape in shapes]
    if not any(symbols):
        return "dim_as_value" not in str(operation)  # It may lie within a loop.
    if any(found not in ([], [ROWS]) for found in symbols) or not all(symbols[len(operation.invars) :]):
        return False
    if name in _SHAPING or settings.keys() <= _ELEMENTWISE_SETTINGS:
        return True
    axis = _row_axis(operation.invars[0]) if operation.invars else None
    if name in _ALONG_AN_AXIS:
        return bool(settings["axis"] != axis)
    if name == "gather":
        return axis is None or bool(settings["slice_sizes"][axis] == ROWS)
    if name == "reshape" and settings["dimensions"] is None:
        return math.prod(shapes[0][:axis]) == math.prod(shapes[-1][: _row_axis(operation.outvars[0])])
    return False


def _called(operation: JaxprEqn) -> Any:
    return operation.params.get(_CALLS.get(operation.primitive.name, ""))


def _shape(variable: Any) -> tuple[Any, ...]:
    return tuple(getattr(variable.aval, "shape", ()))


def _is_whole(variable: Any) -> bool:
    return bool(jnp.issubdtype(variable.aval.dtype, jnp.integer))


def _row_axis(variable: Any) -> int | None:
    shape = _shape(variable)
    axes = [axis for axis, size in enumerate(shape) if jax.export.is_symbolic_dim(size)]
    return axes[0] if len(axes) == 1 and shape[axes[0]] == ROWS else None


def _times_weights(values: Any, axis: Any, weights: jax.Array) -> jax.Array:
    return jnp.moveaxis(jnp.moveaxis(values, axis, -1) * weights, -1, axis)


def _sized(setting: Any, rows: int) -> Any:
    """A shape, with the real number of rows for its symbol."""
    if type(setting) is tuple:
        return tuple(rows if jax.export.is_symbolic_dim(size) else size for size in setting)
    return setting
