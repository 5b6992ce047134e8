"""yes, no, on and off are booleans where a boolean is expected, and text anywhere else."""

import types
import typing
from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np

_WORDS = {"yes": True, "on": True, "no": False, "off": False}


def read_flags(value: object, annotation: object, default: object = None) -> object:
    """Turn yes, no, on and off, in any letter case, into booleans where they stand for one.

    Parameters
    ----------
    value
        A parameter's value. The entries of lists and dicts are read too.
    annotation, default
        The parameter's. The default decides unless the annotation asks for text.

    Returns
    -------
    object
        The value, with nothing else changed.
    """
    if type(value) is str and value.lower() in _WORDS:
        return _WORDS[value.lower()] if _expects_flag(value, _choices(annotation), default) else value
    if type(value) is dict:
        return {key: _read_entry(key, item, annotation, default) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(_read_entry(place, item, annotation, default) for place, item in enumerate(value))
    return value


def _expects_flag(word: str, choices: list[object], default: object) -> bool:
    literals = [item for choice in choices if typing.get_origin(choice) is Literal for item in typing.get_args(choice)]
    if word in literals:
        return False
    if bool in choices or any(map(_is_flag, literals)):
        return True
    return _is_flag(default) and str not in choices


def _read_entry(key: object, item: object, annotation: object, default: object) -> object:
    if type(item) not in (str, dict, list, tuple):  # spares a long list of numbers the look-ups
        return item
    return read_flags(item, _entry_annotation(annotation, key), _entry_default(default, key))


def _entry_annotation(annotation: object, key: object) -> object:
    for choice in _choices(annotation):
        origin, arguments = typing.get_origin(choice), typing.get_args(choice)
        if origin is tuple and ... not in arguments:
            return arguments[key] if isinstance(key, int) and 0 <= key < len(arguments) else object
        if arguments and origin is not Literal:
            return arguments[0] if origin is tuple else arguments[-1]
    return object


def _entry_default(default: object, key: object) -> object:
    if isinstance(default, list | tuple) or (isinstance(default, np.ndarray) and default.ndim):
        default = dict(enumerate(default))
    if not isinstance(default, Mapping):
        return None
    if key in default:
        return default[key]
    # An entry that the default lacks is like the others, if those are of one type.
    return next(iter(default.values())) if len(set(map(type, default.values()))) == 1 else None


def _choices(annotation: object) -> list[object]:
    """The members of a union, without their ``Annotated`` marks."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return _choices(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [choice for argument in arguments for choice in _choices(argument)]
    return [annotation]


def _is_flag(value: object) -> bool:
    return isinstance(value, bool | np.bool_)
