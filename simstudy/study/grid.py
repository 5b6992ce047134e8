"""Axes, explicit cells and exclusions become a list of cells."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any

from simstudy.contract import InputError
from simstudy.study.values import identity

MAX_CELLS = 100_000

Check = Callable[[str, Any], Any]


def refuse_too_many(count: float, what: str) -> None:
    if count > MAX_CELLS:
        raise InputError(f"{what} has {count:,.0f} cells, and the limit is {MAX_CELLS:,}.")


def read_axes(grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The grid's axes, refused before they are expanded if there would be too many cells."""
    axes: dict[str, Any] = {}
    for key, values in grid.items():
        if isinstance(values, str | Mapping | set) or not isinstance(values, Iterable):
            raise InputError(f"grid.{key} must be a list of values.")
        axes[key] = values if isinstance(values, Sized) else list(itertools.islice(values, MAX_CELLS + 1))
        if len(axes[key]) == 0:
            raise InputError(f"grid.{key} has no values.")
    refuse_too_many(math.prod(map(len, axes.values())), "The grid")
    return {key: _with_exact_zero(list(values)) for key, values in axes.items()}


def _with_exact_zero(values: list[Any]) -> list[Any]:
    """A range that passes through 0 misses it by its rounding error."""
    if len(values) < 3 or not all(isinstance(value, float) for value in values):
        return values
    step = (values[-1] - values[0]) / (len(values) - 1)
    even = all(math.isclose(after - before, step, rel_tol=1e-9) for before, after in itertools.pairwise(values))
    return [0.0 if even and abs(value) < 1e-11 * abs(step) and value != values[0] else value for value in values]


def distinct(values: Iterable[Any]) -> list[Any]:
    first_seen: dict[str, Any] = {}
    for value in values:
        first_seen.setdefault(identity(value), value)
    return list(first_seen.values())


def cross(axes: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """Every combination, with the last axis changing fastest."""
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def read_rows(rows: Any, key: str) -> list[dict[str, Any]]:
    """The entries of ``cells`` or ``exclude``."""
    if hasattr(rows, "to_dict"):
        rows = rows.to_dict("records")
    if not isinstance(rows, list | tuple) or not all(isinstance(row, Mapping) for row in rows):
        raise InputError(f"{key} must be a list of mappings, as in [{{n: 50, sd: 2}}, {{n: 100, sd: 1}}].")
    if any(str(name).startswith("estimators.") for row in rows for name in row):
        raise InputError(f"{key} takes scenario parameters only: every estimator runs in every cell.")
    return [{str(name).removeprefix("scenario."): value for name, value in row.items()} for row in rows]


def expand(
    base: Mapping[str, Any],
    axes: Mapping[str, list[Any]],
    listed: list[dict[str, Any]],
    exclusions: list[dict[str, Any]],
) -> list[dict[str, Any]]:
    """Each listed cell crossed with the axes, less those that match all of one exclusion's values."""
    refuse_too_many(max(len(listed), 1) * math.prod(map(len, axes.values())), "The design")
    for name in axes:
        if any(name in cell for cell in listed):
            raise InputError(f"'{name}' is in both grid and cells. Keep it in one.")
    points = cross(axes)
    cells = [{**base, **cell, **point} for cell in listed or [{}] for point in points]
    whole = cells
    for exclusion in exclusions:
        wanted = {name: identity(value) for name, value in exclusion.items()}

        def matches(cell: Mapping[str, Any], wanted: Mapping[str, str] = wanted) -> bool:
            return all(identity(cell.get(name)) == text for name, text in wanted.items())

        if not any(map(matches, whole)):
            warnings.warn(f"exclude has an entry that matches no cell: {exclusion}.", stacklevel=2)
        cells = [cell for cell in cells if not matches(cell)]
    if not cells:
        raise InputError("exclude leaves no cell to run.")
    return cells
