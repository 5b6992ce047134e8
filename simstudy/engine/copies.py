"""Copies that keep one call's writes from reaching any other call."""

import copy
from typing import Any

import numpy as np

from simstudy.engine.ambient import global_generators

IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes})


def private_copy(value: Any, share_arrays: bool = False) -> Any:
    """A deep copy. With ``share_arrays``, arrays and data frames cost nothing: an array becomes a
    read-only view, and pandas copies a frame when it is written to.
    """
    kind = type(value)
    if kind is dict:  # with the arrays done here, since a dict of them is copied for every fit
        copied = value.copy()
        for key, item in value.items():
            plain = type(item) is np.ndarray and not (share_arrays or item.dtype.hasobject)
            copied[key] = item.copy("K") if plain else private_copy(item, share_arrays)
        return copied
    if kind is np.ndarray and not value.dtype.hasobject:
        if not share_arrays:
            return value.copy("K")
        view = value.view()
        view.flags.writeable = False
        return view
    if kind in IMMUTABLE:
        return value
    if kind is list or kind is tuple:
        return kind([private_copy(item, share_arrays) for item in value])
    if kind.__name__ in ("DataFrame", "Series") and kind.__module__.startswith("pandas"):
        return value.copy(deep=not share_arrays)
    # A frozen SciPy distribution holds the global generator, and a copy of that would repeat its draws.
    return copy.deepcopy(value, {id(generator): generator for generator in global_generators()})
