"""The columns that a user's functions read, and the one padded array in which compiled code gets them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from simstudy.contract import InputError, Role
from simstudy.equations.definition import Request
from simstudy.equations.parameters import Floats, Shapes
from simstudy.tables import Category, as_numbers, column_of, read_columns

WHOLE = "the data"  # the name of data that is one array
_FEWEST_ROWS = 64


class Unread(Exception):
    """A function has asked for a column that was not known to be needed. The fit begins again with it."""


@jax.tree_util.register_pytree_node_class
class Columns(Mapping[str, Any]):
    """What the user's functions get as ``data``. A list of names gives a matrix."""

    def __init__(self, read: Mapping[str, Any], names: Sequence[str]) -> None:
        self._read, self._names = read, names

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, list | tuple):
            columns = [self[one] for one in name or self._read or self._names[:1]]
            matrix = columns[0].__array_namespace__().column_stack(columns)
            return matrix if name else matrix[:, :0]
        if name not in self._read:
            raise Unread(name)
        return self._read[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._names:
            raise AttributeError(f"the data is a mapping of arrays, and has no column '{name}'")
        return self[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._names else default

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def tree_flatten(self) -> tuple[list[object], tuple[str, ...]]:
        """So that it can be given to ``jax.vmap`` and ``jax.jit``."""
        return [dict(self._read)], tuple(self._names)

    @classmethod
    def tree_unflatten(cls, names: Sequence[str], children: Sequence[Mapping[str, Any]]) -> "Columns":
        return cls(children[0], names)


def as_given(read: Mapping[str, Any], names: Sequence[str]) -> Any:
    """Data that came as one array is given as one."""
    columns = Columns(read, names)
    return columns[WHOLE] if names == (WHOLE,) else columns


@dataclass(slots=True)
class Rows:
    """The complete rows of the columns that are used."""

    columns: dict[str, Floats]
    constants: dict[str, float]  # single numbers among the data
    count: int
    sampling_weights: Floats | None
    clusters: Category | None
    notes: Sequence[str]

    @property
    def shapes(self) -> Shapes:
        """Of one row of each column."""
        return tuple([(name, column.shape[1:]) for name, column in self.columns.items()])

    def copies(self) -> dict[str, Any]:
        """For a function that might write to them."""
        return {name: column.copy() for name, column in self.columns.items()} | self.constants

    def packed(self, length: int) -> Floats:
        """A line for each column, then the weights and the clusters. Padding repeats the first row, with no weight."""
        lines = [line for column in self.columns.values() for line in (column.T if column.ndim == 2 else [column])]
        packed = np.empty((len(lines) + 1 + (self.clusters is not None), length))
        for place, line in enumerate(lines):
            packed[place, : self.count] = line
        packed[len(lines), : self.count] = 1.0 if self.sampling_weights is None else self.sampling_weights
        if self.clusters is not None:
            packed[-1, : self.count] = self.clusters.codes
        packed[:, self.count :] = packed[:, :1]
        packed[len(lines), self.count :] = 0.0
        return packed


def unpacked(packed: Any, shapes: Shapes) -> tuple[dict[str, Any], Any]:
    """The columns and the weights."""
    columns = {}
    place = 0
    for name, shape in shapes:
        columns[name] = packed[place : place + shape[0]].T if shape else packed[place]
        place += math.prod(shape)
    return columns, packed[place]


def padded_length(count: int) -> int:
    """One of four lengths to each doubling. It depends on nothing else, so neither do a fit's last bits."""
    step = max(_FEWEST_ROWS, 1 << max((count - 1).bit_length() - 3, 0))
    return -(-count // step) * step


def read_rows(data: Any, names: Sequence[str], request: Request) -> Rows:
    roles, constants = {}, {}
    for name in names:
        column = column_of(data, name)
        if (dimensions := np.ndim(column)) == 0:
            constants[name] = float(column)
        else:
            roles[name] = Role.PREDICTOR if dimensions == 2 else Role.NUMBER
    if not roles:
        return Rows({}, constants, 0, None, None, ())
    weighting = {request.sampling_weights: Role.NUMBER} if request.sampling_weights else {}
    read = read_columns(data, weighting | roles, groups=[request.cluster], weights=request.weights)
    weights = None
    if request.sampling_weights:
        weights = as_numbers(read[request.sampling_weights], request.sampling_weights)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise InputError(
                f"The weights in '{request.sampling_weights}' must be finite, not negative, and not all 0."
            )
        if not weights.all():
            weights, read = weights[weights > 0], read.take(np.flatnonzero(weights))
    clusters = read.groups[request.cluster].observed() if request.cluster else None
    columns: dict[str, Any] = {name: read[name] for name in roles}
    return Rows(columns, constants, len(read), weights, clusters, read.notes)
