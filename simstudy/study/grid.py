"""Step 4, expand: axes, explicit cells and exclusions become a list of cells."""

import itertools
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

from simstudy.contract import InputError
from simstudy.study.values import identity

MAX_CELLS = 100_000


@dataclass(frozen=True)
class Grid:
    """The checked values of the scenario's parameters."""

    base: dict[str, object]  # for the parameters that no axis or listed cell gives
    axes: dict[str, list[object]]
    listed: list[dict[str, object]]
    exclusions: list[dict[str, object]]

    @property
    def size(self) -> int:
        """Before any exclusion."""
        return max(len(self.listed), 1) * math.prod(map(len, self.axes.values()))

    def expand(self) -> list[dict[str, object]]:
        """Each listed cell crossed with the axes, less those that match all of one exclusion's values."""
        refuse_too_many(self.size, "The design")
        for name in self.axes:
            if any(name in cell for cell in self.listed):
                raise InputError(f"'{name}' is in both grid and cells. Keep it in one.")
        points = cross(self.axes)
        cells = [{**self.base, **cell, **point} for cell in self.listed or [{}] for point in points]
        excluded: set[int] = set()
        for exclusion in self.exclusions:
            wanted = {name: identity(value) for name, value in exclusion.items()}
            matches = {
                index
                for index, cell in enumerate(cells)
                if all(identity(cell.get(name)) == text for name, text in wanted.items())
            }
            if not matches:
                warnings.warn(f"exclude has an entry that matches no cell: {exclusion}.", stacklevel=2)
            excluded |= matches
        if len(excluded) == len(cells):
            raise InputError("exclude leaves no cell to run.")
        return [cell for index, cell in enumerate(cells) if index not in excluded]


def cross(axes: Mapping[str, list[object]]) -> list[dict[str, object]]:
    """Every combination, with the last axis changing fastest."""
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def refuse_too_many(count: float, what: str) -> None:
    if count > MAX_CELLS:
        raise InputError(f"{what} has {count:,.0f} cells, and the limit is {MAX_CELLS:,}.")
