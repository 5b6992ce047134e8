"""A function's parameters, and whether given values suit their annotations."""

import functools
import inspect
import math
import operator
import types
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Annotated, Any, Literal, NamedTuple

from simstudy.contract import InputError, nearest
from simstudy.study.flags import read_flags
from simstudy.study.values import label, tidy

REQUIRED = Parameter.empty
SUPPLIED_TO_ESTIMATORS = ("rng", "cell", "level", "estimands")

# The attribute that holds each annotated-types bound, its test, and its wording.
_BOUNDS = {
    "gt": (operator.gt, "greater than"),
    "ge": (operator.ge, "at least"),
    "lt": (operator.lt, "less than"),
    "le": (operator.le, "at most"),
}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", type(None): "null"}


@dataclass(frozen=True)
class Signature:
    """The keyword parameters that follow a function's first argument."""

    defaults: dict[str, Any]  # REQUIRED where there is none
    annotations: dict[str, object]
    supplied: tuple[str, ...]  # the names that the engine fills in
    open_ended: bool  # it takes **keywords

    def takes(self, name: str) -> bool:
        return name in self.defaults or (self.open_ended and name not in self.supplied)

    def check(self, name: str, value: object, prefix: str) -> Any:
        """The value as the function will receive it. ``prefix`` is what users type before the name."""
        if not self.takes(name):
            known = [prefix + parameter for parameter in self.defaults]
            raise InputError(f"Unknown key '{prefix}{name}'. {nearest(prefix + name, known)}")
        return conform(self.with_flags(name, value), self.annotations.get(name, object), prefix + name)

    def with_flags(self, name: str, value: object) -> object:
        """The value, with yes, no, on and off as booleans where the parameter expects those."""
        return read_flags(value, self.annotations.get(name, object), self.defaults.get(name))

    def require(self, given: Collection[str], prefix: str) -> None:
        for name, default in self.defaults.items():
            if default is REQUIRED and name not in given:
                raise InputError(f"{prefix}{name} needs a value: it has no default.")


def read_signature(function: Callable[..., object], role: str, suppliable: Collection[str]) -> Signature:
    if not callable(function):
        raise InputError(f"{role} must be a function, not {type(function).__name__}.")
    try:
        named, open_ended = _read_keywords(function)
    except ValueError:
        raise InputError(f"{role} must be a Python function that takes at least one argument.") from None
    return Signature(
        defaults={name: p.default for name, p in named.items() if name not in suppliable},
        annotations={name: p.annotation for name, p in named.items()},
        supplied=tuple(name for name in named if name in suppliable),
        open_ended=open_ended,
    )


class _Keywords(NamedTuple):
    named: dict[str, Parameter]  # with their annotations evaluated
    open_ended: bool  # it takes any other name too


def _read_keywords(function: Callable[..., object], positional: int = 1) -> _Keywords:
    """What a callable takes by keyword, after ``positional`` arguments. A ValueError says that it cannot take those.

    ``inspect.signature`` answers for the innermost wrapped function, whatever the wrapper around it accepts. Here a
    wrapper has its own parameters. If it has ``**keywords``, it also has those of the function that it wraps.
    """
    if isinstance(function, types.MethodType):
        return _read_keywords(function.__func__, positional + 1)
    if isinstance(function, functools.partial):
        inner = _read_keywords(function.func, positional + len(function.args))
        named = {name: p.replace(default=function.keywords.get(name, p.default)) for name, p in inner.named.items()}
        return _Keywords(named, inner.open_ended)
    wrapped = getattr(function, "__wrapped__", None)
    declared = getattr(function, "__signature__", None)
    # functools.wraps copies a declared signature too, and the copy says nothing of the wrapper.
    if declared is not None and declared is not getattr(wrapped, "__signature__", None):
        return _from_signature(function, positional)
    if isinstance(function, types.FunctionType):
        own = _from_signature(function if wrapped is None else _without_copies(function, wrapped), positional)
    elif isinstance(type(function).__call__, types.FunctionType) and not isinstance(function, type):
        own = _read_keywords(type(function).__call__, positional + 1)
    else:  # a class, or compiled code: lru_cache and numba pass everything on
        return _from_signature(function, positional) if wrapped is None else _read_keywords(wrapped, positional)
    if wrapped is None or not own.open_ended:
        return own
    try:
        inner = _read_keywords(wrapped, positional)
    except ValueError:  # Nothing more is known of the wrapped function.
        return own
    inherited = {name: parameter for name, parameter in inner.named.items() if name not in own.named}
    return _Keywords(own.named | inherited, inner.open_ended)


def _without_copies(wrapper: types.FunctionType, wrapped: object) -> types.FunctionType:
    """The wrapper as it was defined, except that ``functools.wraps`` has overwritten its annotations for good."""
    bare = types.FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, wrapper.__closure__)
    bare.__kwdefaults__ = wrapper.__kwdefaults__
    if wrapper.__annotations__ != getattr(wrapped, "__annotations__", None):
        bare.__annotations__ = wrapper.__annotations__
    return bare


def _from_signature(function: Callable[..., object], positional: int) -> _Keywords:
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
    return _Keywords(named, Parameter.VAR_KEYWORD in kinds)


def _evaluate(annotation: object, namespace: Mapping[str, object]) -> object:
    """Annotations are text under ``from __future__ import annotations``."""
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, dict(namespace))
    except (NameError, AttributeError, SyntaxError, TypeError):  # meant for type checkers only
        return Any


def conform(value: object, annotation: object, key: str) -> Any:
    """The value in the annotated type, or an error that names ``key``. Unknown annotations pass all."""
    return _conform(read_flags(tidy(value), annotation), annotation, key)


def _conform(value: object, annotation: object, key: str) -> object:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        value = _conform(value, arguments[0], key)
        for bound in arguments[1:]:
            _check_bound(value, bound, key)
    elif origin in (typing.Union, types.UnionType):
        return _conform_to_any(value, arguments, key)
    elif origin is Literal:
        if value not in arguments:
            raise InputError(f"{key} cannot be '{label(value)}'. {nearest(value, arguments)}")
    elif origin in (list, Sequence) and arguments == (str,):
        items = value if isinstance(value, list | tuple) else [value]
        return [_conform(item, str, key) for item in items]
    elif origin in (list, Sequence) and arguments == (float,) and isinstance(value, list | tuple | int | float):
        return [_conform(item, float, key) for item in (value if isinstance(value, list | tuple) else [value])]
    elif origin in (list, Sequence) and arguments == (float,) and isinstance(value, str):
        raise InputError(f"{key} must be a list of numbers, not {value}.")
    elif isinstance(annotation, type) and annotation in _KINDS:
        return _conform_scalar(value, annotation, key)
    return value


def _conform_to_any(value: object, choices: tuple[object, ...], key: str) -> object:
    if type(value) in choices:
        return value
    errors = []
    for choice in choices:
        try:
            return _conform(value, choice, key)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _conform_scalar(value: Any, kind: type, key: str) -> object:
    number = type(value) in (int, float) and not math.isnan(value)
    if kind is float and number:
        return float(value)
    if kind is int and number and float(value).is_integer():
        return int(value)
    if kind is bool and number and value in (0, 1):
        return bool(value)
    if kind is str and (number or hasattr(value, "__fspath__")):
        return str(value)
    if kind is not float and type(value) is kind:
        return value
    hint = " Only grid: sweeps a list." if isinstance(value, list) else ""
    given = f"the text '{value}'" if isinstance(value, str) else label(value)
    raise InputError(f"{key} must be {_KINDS[kind]}, not {given}.{hint}")


def _check_bound(value: Any, bound: object, key: str) -> None:
    for attribute, (holds, wording) in _BOUNDS.items():
        limit = getattr(bound, attribute, None)
        if limit is not None and not holds(value, limit):
            wanted = "finite" if math.isinf(limit) else f"{wording} {limit:,}"
            raise InputError(f"{key} must be {wanted}, not {label(value)}.")
