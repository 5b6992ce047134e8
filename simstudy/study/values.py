"""When two parameter values are the same, and how a value is written down."""

import hashlib
import json
import math
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.study.fingerprint import ValueFingerprint

_LONGEST_LISTED_ARRAY = 100
NUMBER_TYPES = frozenset({type(None), bool, int, float})  # Most values are of these, and hold nothing to look into.
# json.dumps would make an encoder for each call.
_as_text = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode
_as_ascii = json.JSONEncoder(sort_keys=True).encode


def tidy(value: object) -> object:
    """The value that a function receives: Python scalars, with the rounding noise of a range removed."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        rounded = float(f"{value:.10g}")
        return rounded + 0.0 if math.isclose(rounded, value, rel_tol=1e-14) else value
    if type(value) is list or type(value) is tuple:
        return type(value)(tidy(item) for item in value)
    if type(value) is dict:
        return {key: tidy(item) for key, item in value.items()}
    return value


def plain(value: object) -> Any:
    """The value as JSON can hold it. Any other object becomes a label that tells it from its like."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray) and value.size <= _LONGEST_LISTED_ARRAY:
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    name = str(getattr(value, "__name__", type(value).__name__))
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    if getattr(module, name, None) is value:  # a name that leads to it, and so to nothing else
        return name if module is sys.modules["__main__"] else f"{value.__module__}.{name}"
    return f"{name.strip('<>')}#{digest(ValueFingerprint(value).parts)[:8]}"


def is_plain(value: object) -> bool:
    """Whether :func:`plain` loses nothing of the value."""
    if type(value) in NUMBER_TYPES:
        return True
    if isinstance(value, dict):
        return all(map(is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return isinstance(value, int | float | str | os.PathLike)


def identity(value: object) -> str:
    """Text that is equal for equal values: 1 and 1.0 share it, and so do a list and a tuple."""
    return _as_text(_whole_numbers(plain(tidy(value))))


def label(value: object) -> str:
    """The value as a user would type it."""
    written = plain(value)
    return written if isinstance(written, str) else identity(written)


def digest(content: object) -> str:
    """128 bits that stand for anything JSON can hold."""
    return hashlib.sha256(_as_ascii(content).encode()).hexdigest()[:32]


def _whole_numbers(value: object) -> object:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    return value
