"""A user's functions as functions of one vector, with plain messages for what JAX cannot trace."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr

from simstudy.contract import InputError
from simstudy.equations import row_axis
from simstudy.equations.columns import Rows, Unread, as_given
from simstudy.equations.definition import Definition
from simstudy.equations.parameters import Parameters, Shapes
from simstudy.study.ownership import is_own_file

Data = Mapping[str, Any]

_ADVICE = {
    jax.errors.TracerArrayConversionError: "Use jax.numpy and jax.scipy here, in place of NumPy, SciPy or pandas.",
    jax.errors.TracerBoolConversionError: "Python's if, and, or, min and max cannot look at data or parameters. "
    "Use jnp.where, jnp.minimum or jnp.maximum.",
    jax.errors.NonConcreteBooleanIndexError: "Rows cannot be selected here. Multiply by the condition, use jnp.where, "
    "or give where= to a mean.",
    jax.errors.TracerIntegerConversionError: "Data and parameters cannot index a list or a NumPy array. Use jnp.array.",
    jax.errors.ConcretizationTypeError: "This needs a plain number, and data and parameters are not known yet. "
    "Use jax.numpy in place of math, float and int.",
}
_MAY_JUMP = {"lt", "le", "gt", "ge", "sign", "floor", "ceil", "round", "argmax", "argmin", "abs", "max", "min"}


class Model:
    """A definition with its options, for one layout of the data and the parameters."""

    def __init__(
        self,
        definition: Definition,
        options: Sequence[Mapping[str, object]],
        names: Sequence[str],
        rows: Rows,
        shapes: Shapes,
    ) -> None:
        self.function, self.estimands = definition.function, definition.estimands
        self.name, self.is_likelihood = definition.name, definition.is_likelihood
        self.estimands_take_data = definition.estimands_take_data
        self.options, _, self.options_of_estimands = options
        self.names, self.column_shapes, self.constants = names, rows.shapes, tuple(rows.constants)
        self.parameters = Parameters(shapes, definition.bounds)
        self.size = len(self.parameters.names)

        # More rows than parameters, so that an equation's row axis is never in doubt.
        traced = self.trace(self.rows, max(rows.count, self.size + 1))
        self.derived_shapes: Shapes = ()
        self._derived = self._trace_estimands(rows.count) if self.estimands else None
        both = [traced, self._derived] if self._derived else [traced]
        used = {operation.primitive.name for one in both for operation in row_axis.operations(one.jaxpr)}
        self.may_jump = bool(used & _MAY_JUMP)
        self.may_be_padded = self._treats_rows_alone()

    @property
    def estimand_shapes(self) -> Shapes:
        return self.parameters.shapes + self.derived_shapes

    def trace(self, function: Callable[[jax.Array, Data], object], count: Any) -> ClosedJaxpr:
        data = {name: jax.ShapeDtypeStruct((count, *shape), float) for name, shape in self.column_shapes}
        data |= {name: jax.ShapeDtypeStruct((), float) for name in self.constants}
        with _plain_errors():
            traced: ClosedJaxpr = jax.make_jaxpr(function)(jax.ShapeDtypeStruct((self.size,), float), data)
        if any(getattr(constant, "dtype", None) == jnp.float32 for constant in traced.consts):
            raise InputError(
                f"{self.name} uses an array in single precision, which is what jax.numpy makes outside the function. "
                "Make it with NumPy, or inside the function."
            )
        return traced

    def rows(self, free: jax.Array, data: Data) -> jax.Array:
        """Each row's log-likelihood, or a line for each equation."""
        result: Any = self.function(self.parameters.named(free), as_given(data, self.names), **self.options)
        if not self.column_shapes:
            raise InputError(f"{self.name} reads no column of the data.")
        count = data[self.column_shapes[0][0]].shape[0]
        return self._log_likelihoods(result, count) if self.is_likelihood else self._equations(result, count)

    def values(self, free: jax.Array, data: Data, weights: jax.Array) -> jax.Array:
        """The parameters, and then the other estimands, as one vector."""
        parts = list(self.parameters.named(free).values())
        if self._derived:
            try:
                parts += row_axis.with_weights(self._derived, jax.tree.leaves((free, data)), weights)
            except row_axis.MixesRows as error:
                raise InputError(
                    f"estimands may combine rows only by sums and means, since nothing else gets a valid SE. "
                    f"It uses JAX's operation '{error}' across rows."
                ) from None
        return jnp.concatenate([jnp.ravel(part) for part in parts])

    def indexes_too_far(self, free: jax.Array, data: Data, count: int) -> Any:
        functions = [self.rows, self._estimands] if self.estimands else [self.rows]
        arguments = jax.tree.leaves((free, data))
        return jnp.array([row_axis.indexes_too_far(self.trace(one, count), arguments) for one in functions]).any()

    def _log_likelihoods(self, result: Any, count: Any) -> jax.Array:
        shape = result.shape if hasattr(result, "shape") else type(result).__name__
        if shape not in ((count,), (count, 1)):
            raise InputError(
                f"{self._where()} must return one log-likelihood for each of the {count} rows, and not their sum. "
                f"It returns {'the shape ' if isinstance(shape, tuple) else 'a '}{shape}."
            )
        return jnp.asarray(result, float).reshape(count)

    def _equations(self, result: Any, count: Any) -> jax.Array:
        lines = []
        parts = result.values() if isinstance(result, Mapping) else result
        for part in parts if isinstance(result, list | tuple | Mapping) else [result]:
            if part is None:
                raise InputError(f"{self._where()} returns None.")
            values = jnp.asarray(part, float)
            if values.ndim == 0:
                values = jnp.broadcast_to(values, (count,))
            if values.ndim > 2 or values.shape.count(count) != 1:
                raise InputError(
                    f"{self._where()} must return each equation's value in each of the {count} rows. "
                    f"One has the shape {values.shape}."
                )
            lines.append(jnp.atleast_2d(values if values.shape[-1] == count else values.T))
        if (found := sum(line.shape[0] for line in lines)) != self.size:
            raise InputError(f"{self._where()} returns {found} equation(s) for {self.size} parameter(s).")
        return jnp.concatenate(lines)

    def _estimands(self, free: jax.Array, data: Data) -> list[jax.Array]:
        assert self.estimands
        given = [as_given(data, self.names)] if self.estimands_take_data else []
        result = self.estimands(self.parameters.named(free), *given, **self.options_of_estimands)
        if not isinstance(result, Mapping):
            raise InputError("estimands must return a mapping of names to values.")
        if taken := result.keys() & self.parameters.places.keys():
            raise InputError(f"estimands returns '{min(taken)}', which is already the name of a parameter.")
        values = [jnp.asarray(value, float) for value in result.values()]
        self.derived_shapes = tuple((name, value.shape) for name, value in zip(result, values, strict=True))
        return values

    def _trace_estimands(self, count: int) -> ClosedJaxpr:
        self.trace(self._estimands, count)  # The message for a mistake is plainer with a real number of rows.
        try:
            traced = self.trace(self._estimands, row_axis.ROWS)
        except InputError as error:
            raise InputError(
                "estimands must work for any number of rows, and combine them only by sums and means. In place of "
                f"len(x), use jnp.mean, jnp.ones_like(x) or x.shape[0]. {error}"
            ) from None
        for name, shape in self.derived_shapes:
            if any(map(jax.export.is_symbolic_dim, shape)):
                raise InputError(f"The estimand '{name}' has a value for each row. Take their mean.")
        return traced

    def _treats_rows_alone(self) -> bool:
        try:
            return row_axis.treats_rows_alone(self.trace(self.rows, row_axis.ROWS))
        except InputError:  # It works for a real number of rows, so it needs to know that number.
            return False

    def _where(self) -> str:
        code = getattr(self.function, "__code__", None)
        return f"{self.name} ({code.co_filename}, line {code.co_firstlineno})" if code else self.name


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except Unread:
        raise
    except Exception as error:
        lines = [line for line in traceback.extract_tb(error.__traceback__) if is_own_file(line.filename)]
        advice = next((text for kind, text in _ADVICE.items() if isinstance(error, kind)), None)
        cause = advice or f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        place = f"{lines[-1].filename}, line {lines[-1].lineno}: {lines[-1].line}\n" if lines else ""
        raise InputError(place + (str(error) if isinstance(error, InputError) else cause)) from None
