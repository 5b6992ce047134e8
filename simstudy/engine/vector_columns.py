"""The results for one vector on consecutive replications."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from simstudy.engine.vectors import Labels

Matrix = NDArray[np.float64]
Positions = slice | NDArray[np.intp] | NDArray[np.bool_]


@dataclass
class VectorColumns:
    """For each field, a matrix with a row for each element and a column for each replication.

    A field that is the same in every replication has one column. One that is absent is all NaN.
    """

    count: int
    labels: Labels = ()
    fields: dict[str, Matrix] = field(default_factory=dict)

    def copy(self) -> "VectorColumns":
        """It shares the matrices, which are copied when either is first written to."""
        for matrix in self.fields.values():
            matrix.flags.writeable = False
        return VectorColumns(self.count, self.labels, dict(self.fields))

    def whole(self, name: str) -> Matrix:
        """Give a field, read-only, with a column for each replication."""
        return np.broadcast_to(self.fields.get(name, np.nan), (len(self.labels), self.count))

    def part(self, positions: slice) -> dict[str, Matrix]:
        return {name: m if m.shape[1] == 1 else m[:, positions] for name, m in self.fields.items()}

    def put(self, positions: Positions, labels: Labels, fields: Mapping[str, Matrix]) -> None:
        """Replace all that is held for some replications."""
        same_labels = labels == self.labels
        rows = slice(None) if same_labels else self._rows_of(labels)
        for name in {**self.fields, **fields}:
            given = fields.get(name)
            held = self.fields.get(name)
            if same_labels and given is not None and held is not None and _are_one_constant(given, held):
                continue
            matrix = self._writable(name)
            if given is None or not same_labels:
                matrix[:, positions] = np.nan
            if given is not None and same_labels:
                matrix[:, positions] = given
            elif given is not None:
                matrix[np.ix_(np.arange(len(matrix))[rows], np.arange(self.count)[positions])] = given

    def _rows_of(self, labels: Labels) -> NDArray[np.intp]:
        """Labels that are new get rows at the end."""
        rows = {label: row for row, label in enumerate(dict.fromkeys(self.labels + labels))}
        if added := len(rows) - len(self.labels):
            self.labels = tuple(rows)
            for name, matrix in self.fields.items():
                self.fields[name] = np.pad(matrix, ((0, added), (0, 0)), constant_values=np.nan)
        return np.array([rows[label] for label in labels], np.intp)

    def _writable(self, name: str) -> Matrix:
        held = self.fields.get(name)
        if held is None or held.shape[1] < self.count or not held.flags.writeable:
            held = self.fields[name] = self.whole(name).copy()
        return held


def narrowed(matrix: Matrix) -> Matrix:
    """Reduce it to one column if all are the same."""
    first = matrix[:, :1]
    return first.copy() if (matrix[:, -1:] == first).all() and (matrix == first).all() else matrix


def _are_one_constant(one: Matrix, other: Matrix) -> bool:
    return one.shape[1] == other.shape[1] == 1 and np.array_equal(one, other)
