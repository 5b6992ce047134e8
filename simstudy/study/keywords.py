"""The keywords that a callable really takes.

``inspect.signature`` answers for the innermost wrapped function, whatever the wrapper around it accepts.
"""

import functools
import inspect
import types
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any, NamedTuple


class Keywords(NamedTuple):
    named: dict[str, Parameter]
    open_ended: bool  # it takes any other name too


def read_keywords(function: Callable[..., object], positional: int = 1) -> Keywords:
    """Find what a callable takes by keyword.

    A wrapper has its own parameters. If it has ``**keywords``, it also has those of the function that it wraps.

    Parameters
    ----------
    function
        Any callable.
    positional
        How many arguments it is given by position.

    Returns
    -------
    Keywords
        The parameters after those, with their annotations evaluated.

    Raises
    ------
    ValueError
        If it has no signature, or too few parameters.
    """
    if isinstance(function, types.MethodType):
        return read_keywords(function.__func__, positional + 1)
    if isinstance(function, functools.partial):
        inner = read_keywords(function.func, positional + len(function.args))
        named = {name: p.replace(default=function.keywords.get(name, p.default)) for name, p in inner.named.items()}
        return Keywords(named, inner.open_ended)
    wrapped = getattr(function, "__wrapped__", None)
    declared = getattr(function, "__signature__", None)
    # functools.wraps copies a declared signature too, and the copy says nothing of the wrapper.
    if declared is not None and declared is not getattr(wrapped, "__signature__", None):
        return _from_signature(function, positional)
    if isinstance(function, types.FunctionType):
        own = _from_signature(function if wrapped is None else _without_copies(function, wrapped), positional)
    elif isinstance(type(function).__call__, types.FunctionType) and not isinstance(function, type):
        own = read_keywords(type(function).__call__, positional + 1)
    else:  # a class, or compiled code: lru_cache and numba pass everything on
        return _from_signature(function, positional) if wrapped is None else read_keywords(wrapped, positional)
    if wrapped is None or not own.open_ended:
        return own
    try:
        inner = read_keywords(wrapped, positional)
    except ValueError:  # nothing more is known of it
        return own
    return Keywords(own.named | {name: p for name, p in inner.named.items() if name not in own.named}, inner.open_ended)


def _without_copies(wrapper: types.FunctionType, wrapped: object) -> types.FunctionType:
    """The wrapper as it was defined, except that ``functools.wraps`` has overwritten its annotations for good."""
    bare = types.FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, wrapper.__closure__)
    bare.__kwdefaults__ = wrapper.__kwdefaults__
    if wrapper.__annotations__ != getattr(wrapped, "__annotations__", None):
        bare.__annotations__ = wrapper.__annotations__
    return bare


def _from_signature(function: Callable[..., object], positional: int) -> Keywords:
    parameters = list(inspect.signature(function).parameters.values())
    kinds = [p.kind for p in parameters]
    if Parameter.VAR_POSITIONAL in kinds:
        positional = min(positional, kinds.index(Parameter.VAR_POSITIONAL))
    elif len(parameters) < positional:
        raise ValueError("too few parameters")
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    named = {
        p.name: p.replace(annotation=_evaluate(p.annotation, namespace))
        for p in parameters[positional:]
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    }
    return Keywords(named, Parameter.VAR_KEYWORD in kinds)


def _evaluate(annotation: object, namespace: Mapping[str, object]) -> object:
    """Annotations are text under ``from __future__ import annotations``."""
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, dict(namespace))
    except (NameError, AttributeError, SyntaxError, TypeError):  # meant for type checkers only
        return Any
