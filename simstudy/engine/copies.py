"""Copies that keep one call's writes from reaching any other call."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy.study.describing import global_generators

# A bare object is a marker, which code compares by identity.
IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes, object})


def private_copy(value: Any, share_arrays: bool = False, generators: Sequence[object] = ()) -> Any:
    """A deep copy.

    Parameters
    ----------
    share_arrays
        Makes arrays and data frames cost nothing: an array becomes a read-only view, and pandas
        copies a frame when it is written to.
    generators
        Those that the engine seeds. A copy of one would repeat its draws.
    """
    kind = type(value)
    if kind is dict:  # with the arrays done here, since a dict of them is copied for every fit
        copied = value.copy()
        copies: dict[int, object] = {}  # One object under two keys stays one.
        for key, item in value.items():
            if type(item) is np.ndarray and not share_arrays and item.dtype.kind in "fib":
                own = item.copy("K")
            else:
                own = private_copy(item, share_arrays, generators)
            copied[key] = copies.setdefault(id(item), own)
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
        return kind([private_copy(item, share_arrays, generators) for item in value])
    if _is_table(value):
        return _with_own_cells(value.copy(deep=not share_arrays), generators)
    # A frozen SciPy distribution holds the global generator.
    memo: dict[int, object] = {id(generator): generator for generator in (*global_generators(), *generators)}
    copied = copy.deepcopy(value, memo)
    for inner in filter(_is_table, memo.values()):
        _with_own_cells(inner, generators)
    return copied


def _is_table(value: object) -> bool:
    return hasattr(type(value), "iloc") and hasattr(type(value), "dtypes")


def _with_own_cells(table: Any, generators: Sequence[object]) -> Any:
    """pandas copies no object that a cell holds, not even in a deep copy."""
    kinds = [table.dtype] if table.ndim == 1 else table.dtypes.tolist()
    for position, kind in enumerate(kinds):
        if not (isinstance(kind, np.dtype) and kind.hasobject):
            continue
        cells = (table if table.ndim == 1 else table.iloc[:, position]).to_numpy(copy=True)
        if IMMUTABLE.issuperset(map(type, cells)):
            continue
        for row, cell in enumerate(cells):
            cells[row] = private_copy(cell, generators=generators)
        if table.ndim == 1:
            table.iloc[:] = cells
        else:
            table.isetitem(position, type(table.iloc[:, position])(cells, table.index, dtype=object))
    return table
