"""Named, bounded parameters as one vector with no bounds."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from simstudy.contract import InputError, NotConverged, nearest
from simstudy.equations.definition import Bounds, Start

Floats = NDArray[np.float64]
Shapes = tuple[tuple[str, tuple[int, ...]], ...]


def read_start(start: Start) -> tuple[Shapes, list[float]]:
    """Its parameters' shapes, and their values in one list."""
    if not isinstance(start, Mapping) or not start:
        raise InputError("A start must map each parameter's name to its starting value.")
    shapes: list[tuple[str, tuple[int, ...]]] = []
    values: list[float] = []
    for name, value in start.items():
        if isinstance(value, float | int):
            shapes.append((name, ()))
            values.append(value)
        else:
            array = np.asarray(value, float)
            shapes.append((name, array.shape))
            values += array.ravel().tolist()
    return tuple(shapes), values


def places(shapes: Shapes) -> dict[str, slice]:
    """Where each name's values lie in the vector."""
    edges = np.cumsum([0, *(math.prod(shape) for _, shape in shapes)]).tolist()
    return {name: slice(edges[i], edges[i + 1]) for i, (name, _) in enumerate(shapes)}


def element_names(shapes: Shapes) -> list[str]:
    return [name + (str(list(index)) if shape else "") for name, shape in shapes for index in np.ndindex(shape)]


class Parameters:
    """One bound is removed by a logarithm, and two by a logit."""

    def __init__(self, shapes: Shapes, bounds: Bounds) -> None:
        self.shapes = shapes
        self.places = places(shapes)
        self.names = element_names(shapes)
        self.limits = {name: self._limits(name, pair) for name, pair in bounds.items()}
        self.is_bounded = np.zeros(len(self.names), bool)
        for name, limits in self.limits.items():
            self.is_bounded[self.places[name]] = np.isfinite(limits).any()

    def _limits(self, name: str, pair: object) -> tuple[float, float]:
        if name not in self.places:
            raise InputError(f"bounds names '{name}', which start lacks. {nearest(name, self.places)}")
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"The bounds of '{name}' must be a pair, such as (0, None).")
        lower = -math.inf if pair[0] is None else float(pair[0])
        upper = math.inf if pair[1] is None else float(pair[1])
        if not lower < upper:
            raise InputError(f"The lower bound of '{name}' must be below its upper bound.")
        return lower, upper

    def free(self, values: list[float], depends_on_data: bool) -> Floats:
        """A start, on the scale without bounds. One that the data puts outside them fails only that fit."""
        free = np.array(values, float)
        for name, (lower, upper) in self.limits.items():
            part = free[self.places[name]]
            if not all(lower < value < upper for value in part.tolist()):
                error = NotConverged if depends_on_data else InputError
                raise error(f"the start of '{name}' must lie strictly between {lower:g} and {upper:g}")
            if math.isfinite(lower) and math.isfinite(upper):
                part[:] = np.log((part - lower) / (upper - part))
            elif math.isfinite(lower):
                part[:] = np.log(part - lower)
            elif math.isfinite(upper):
                part[:] = np.log(upper - part)
        return free

    def named(self, free: jax.Array) -> dict[str, jax.Array]:
        """As the user's functions take them."""
        named = _Named()
        for name, shape in self.shapes:
            value = free[self.places[name]].reshape(shape)
            lower, upper = self.limits.get(name, (-math.inf, math.inf))
            if math.isfinite(lower) and math.isfinite(upper):
                value = lower + (upper - lower) * jax.nn.sigmoid(value)
            elif math.isfinite(lower):
                value = lower + jnp.exp(value)
            elif math.isfinite(upper):
                value = upper - jnp.exp(value)
            named[name] = value
        return named


@jax.tree_util.register_pytree_node_class
class _Named(dict[str, jax.Array]):
    def tree_flatten(self) -> tuple[list[jax.Array], tuple[str, ...]]:
        return list(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: list[jax.Array]) -> "_Named":
        return cls(zip(names, values, strict=True))

    def __missing__(self, name: str) -> jax.Array:
        raise InputError(f"start has no parameter '{name}'. {nearest(name, self)}")
