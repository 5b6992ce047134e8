"""The two decorators. Nothing here imports JAX."""

import functools
import importlib.util
import inspect
import types
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Literal

from simstudy.contract import Fit, InputError, Role
from simstudy.equations.definition import Bounds, Definition, Request, Starts
from simstudy.startup import without_garbage_collection

Decorator = Callable[[Callable[..., object]], Callable[..., Fit]]


def maximum_likelihood(
    *, start: Starts, bounds: Bounds | None = None, estimands: Callable[..., Mapping[str, object]] | None = None
) -> Decorator:
    """Make an estimator from a function ``(p, data)`` that gives each row's log-likelihood.

    Parameters
    ----------
    start
        A starting value for each parameter: a number or an array. It may also be a list of such starts, of which the
        highest maximum is kept, or a function of the data that gives either.
    bounds
        For some parameters, ``(lower, upper)``, with None for no limit.
    estimands
        A function of ``(p)`` or ``(p, data)`` that gives further estimands by name. It may take sums and means of rows.

    Returns
    -------
    callable
        A decorator. Its estimator takes the data, the function's own keywords, and ``se`` ("sandwich" or
        "information"), ``limits`` ("wald" or "profile"), ``cluster``, ``weights`` and ``sampling_weights``. It gives
        each parameter and estimand with its SE, and the extra ``loglik``.

    Examples
    --------
    >>> import jax.numpy as jnp, simstudy
    >>> @simstudy.maximum_likelihood(start={"rate": 1.0}, bounds={"rate": (0, None)})
    ... def exponential(p, data):
    ...     return jnp.log(p["rate"]) - p["rate"] * data["time"]
    >>> rate = exponential({"time": [1.0, 2.0, 4.0, 9.0]}, se="information")["rate"]
    >>> round(rate.value, 4), round(rate.se, 4)
    (0.25, 0.125)
    """
    return lambda function: _estimator(Definition(function, True, start, dict(bounds or {}), estimands))


def estimating_equations(
    *, start: Starts, bounds: Bounds | None = None, estimands: Callable[..., Mapping[str, object]] | None = None
) -> Decorator:
    """Make an estimator from a function ``(p, data)`` that gives each equation's value in every row.

    The estimate makes each equation sum to zero. Its variance is the sandwich (Stefanski & Boos 2002).

    Parameters
    ----------
    start
        A starting value for each parameter: a number or an array. It may also be a list of such starts, of which the
        first that leads to a root is kept, or a function of the data that gives either.
    bounds
        For some parameters, ``(lower, upper)``, with None for no limit.
    estimands
        A function of ``(p)`` or ``(p, data)`` that gives further estimands by name. It may take sums and means of rows.

    Returns
    -------
    callable
        A decorator. Its estimator takes the data, the function's own keywords, and ``cluster``, ``weights`` and
        ``sampling_weights``. It gives each parameter and estimand with its SE.

    Examples
    --------
    >>> import simstudy
    >>> @simstudy.estimating_equations(start={"x": 1.0, "y": 1.0}, estimands=lambda p: {"ratio": p["y"] / p["x"]})
    ... def ratio(p, data):
    ...     return [data["x"] - p["x"], data["y"] - p["y"]]
    >>> round(ratio({"x": [1.0, 2.0, 3.0], "y": [2.0, 3.0, 10.0]})["ratio"].value, 4)
    2.5
    """
    return lambda function: _estimator(Definition(function, False, start, dict(bounds or {}), estimands))


def _shared_options(
    *,
    cluster: Annotated[str | None, Role.IDENTIFIER] = None,
    weights: Annotated[str | None, Role.COUNTS] = None,
    sampling_weights: Annotated[str | None, Role.NUMBER] = None,
    level: float = 0.95,
    estimands: Collection[str] | None = None,
) -> None:
    """Only its signature is used."""


def _likelihood_options(
    *, se: Literal["sandwich", "information"] = "sandwich", limits: Literal["wald", "profile"] = "wald"
) -> None:
    """Only its signature is used."""


def _estimator(definition: Definition) -> Callable[..., Fit]:
    if importlib.util.find_spec("jax") is None:
        raise InputError("Estimators from equations need JAX. Install simstudy with its extra 'jax'.")
    added = dict(inspect.signature(_shared_options).parameters)
    if definition.is_likelihood:
        added |= inspect.signature(_likelihood_options).parameters
    own = definition.keywords()
    if taken := own.keys() & added.keys():
        raise InputError(f"{definition.name} has an option '{min(taken)}', which simstudy adds itself. Rename it.")
    own_names, added_names = frozenset(own), frozenset(added)
    estimate = functools.partial(_estimate, definition)  # A study's key covers the callables that a closure holds.

    @functools.wraps(definition.function, assigned=("__module__", "__name__", "__qualname__", "__doc__"), updated=())
    def estimator(data: object, **options: Any) -> Fit:
        if unknown := options.keys() - own_names - added_names:
            raise TypeError(f"{definition.name} has no option '{min(unknown)}'")
        request = Request(**{name: options.pop(name) for name in added_names & options.keys()})
        return estimate(data, options, request)

    first = inspect.Parameter("data", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(estimator)["__signature__"] = inspect.Signature([first, *own.values(), *added.values()], return_annotation=Fit)
    vars(estimator)["columns_read"] = functools.partial(_columns_read, definition)
    return estimator


def _estimate(definition: Definition, data: object, options: Mapping[str, object], request: Request) -> Fit:
    fit: Fit = _estimation().estimate(definition, data, options, request)
    return fit


def _columns_read(definition: Definition, data: object, options: Mapping[str, object]) -> list[str]:
    """Those that it would read from this table, so that ``fit`` drops no row for a gap in another."""
    own = {name: options[name] for name in definition.keywords() if name in options}
    return list(_estimation().columns_read(definition, data, own))


@functools.cache
def _estimation() -> types.ModuleType:
    with without_garbage_collection():
        return importlib.import_module("simstudy.equations.estimation")
