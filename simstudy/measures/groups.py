"""Estimates in groups, and the matrices that measures are computed on."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.measures.statistic import Flags, Integers, Matrix, is_constant

_BATCH_SIZE = 200_000  # values in one matrix: the work stays in cache, and Python's share of it small
UNATTEMPTED = "not attempted"  # This column is 1 in a row that only holds another cell's replication.


@dataclass(frozen=True)
class Extra:
    """What is known of an extra, whose values are the column "extra NAME". Labels are held as their positions."""

    column: str  # in a summary
    kind: str  # boolean, integer, number or label
    labels: tuple[str, ...] = ()

    def decoded(self, number: float) -> object:
        if self.kind == "label":
            return self.labels[int(number)]
        return {"boolean": bool, "integer": int, "number": float}[self.kind](number)


@dataclass(frozen=True)
class Grouped:
    """A group is one estimator's estimates of one estimand in one cell. Cells are whole."""

    keys: pd.DataFrame  # a row for each group: the parameters, estimator and estimand
    counts: Integers
    starts: Integers  # where each group's rows begin: in the columns, or in ``order`` if there is one
    columns: Mapping[str, Matrix]
    order: Integers | None = None
    # Where there are vectors: each group's vector and element, which are missing for a scalar.
    # A vector's replications are numbered from 1.
    elements: pd.DataFrame | None = None
    fits: "Grouped | None" = None  # the times and extras, with a group for each cell and estimator
    fit_of: Integers | None = None  # each group's group in ``fits``
    extras: Mapping[str, Extra] = field(default_factory=dict)

    @classmethod
    def consecutive(cls, keys: pd.DataFrame, counts: Integers | list[int], columns: Mapping[str, Matrix]) -> "Grouped":
        return cls(keys, np.asarray(counts), np.cumsum(counts) - counts, columns)

    @cached_property
    def units(self) -> Integers:
        """Groups that differ only in their estimator share a number."""
        return numbered(self.keys.drop(columns="estimator"))

    @cached_property
    def in_vector(self) -> Flags:
        return np.zeros(len(self.counts), bool) if self.elements is None else self.elements["vector"].notna().to_numpy()

    def rows(self, groups: Integers) -> dict[str, Matrix]:
        """The columns for these groups, one after another."""
        starts, counts = self.starts[groups], self.counts[groups]
        if (starts[1:] == starts[:-1] + counts[:-1]).all():
            rows: slice | Integers = slice(starts[0], starts[-1] + counts[-1])
        else:
            rows = np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
        rows = rows if self.order is None else self.order[rows]
        # A column that repeats one value stays a view, and takes no memory.
        return {name: c[: counts.sum()] if is_constant(c) else c[rows] for name, c in self.columns.items()}

    def split(self, key: str, values: Matrix, codes: Callable[[Mapping[str, Matrix]], Integers]) -> "Grouped":
        """Divide each group by a new key. From the columns, ``codes`` gives each row's place among ``values``."""

        def divided(whole: Grouped) -> tuple[Grouped, Integers, Integers]:
            """Also gives the old group and the code, for each new group."""
            columns = whole.rows(np.arange(len(whole.counts)))
            own = codes(columns)
            old_of_row = np.repeat(np.arange(len(whole.counts)), whole.counts)
            order = np.lexsort((old_of_row, own, numbered(whole.keys.iloc[:, :-2])[old_of_row]))
            parts = (old_of_row * len(values) + own)[order]
            starts = np.flatnonzero(np.diff(parts, prepend=-1))
            old, code = np.divmod(parts[starts], len(values))
            keys = whole.keys.iloc[old].reset_index(drop=True)
            keys.insert(len(keys.columns) - 2, key, pd.Series(values[code], dtype=object).infer_objects())
            columns = {name: column if is_constant(column) else column[order] for name, column in columns.items()}
            return Grouped(keys, np.diff(starts, append=len(parts)), starts, columns), old, code

        estimates, old, code = divided(self)
        elements = None if self.elements is None else self.elements.iloc[old].reset_index(drop=True)
        estimates = replace(estimates, elements=elements, extras=self.extras)
        if self.fits is None or self.fit_of is None:
            return estimates
        fits, old_fit, fit_code = divided(self.fits)
        fit_of = pd.Index(old_fit * len(values) + fit_code).get_indexer(self.fit_of[old] * len(values) + code)
        return replace(estimates, fits=fits, fit_of=fit_of)

    def batches(self, groups: Integers, units: Integers, widths: Integers) -> Iterator[Integers]:
        """Sets of these groups that make matrices of about one size. Those of one unit stay together."""
        if len(groups) == 0:
            return
        sizes = np.zeros(units.max() + 1, np.int64)
        np.maximum.at(sizes, units[groups], widths[groups])
        groups = groups[np.lexsort((units[groups], sizes[units[groups]]))]
        size = sizes[units[groups]].tolist()
        unit = units[groups].tolist()
        first = 0
        for position in range(1, len(groups)):
            full = (position - first) * size[position] >= _BATCH_SIZE or size[position] > 1.5 * size[first]
            if full and unit[position] != unit[position - 1]:
                yield groups[first:position]
                first = position
        yield groups[first:]

    def matrices(self, groups: Integers, aligned: bool, width: int | None = None) -> tuple[dict[str, Matrix], Matrix]:
        """The columns as matrices, and which of their places hold a replication.

        The order within a row never depends on the order of the input. If ``aligned``, a replication
        has the same place in all the rows of a unit. With a ``width``, its number is its place.
        """
        columns = self.rows(groups)
        counts = self.counts[groups]
        shape = len(counts), int(counts.max())
        if counts.min() == shape[1]:
            present = np.ones(shape, bool)
            matrices = {name: c.reshape(shape) for name, c in columns.items()}
        else:
            present = np.arange(shape[1]) < counts[:, None]
            matrices = {name: _scatter(column, present, shape) for name, column in columns.items()}
        if "replication" not in matrices:
            return _reorder(matrices, _by_value(matrices, present)), present
        numbers = matrices.pop("replication")
        if not ((numbers[:, 1:] > numbers[:, :-1]) | ~present[:, 1:]).all():
            matrices = _reorder({**matrices, "replication": numbers}, np.argsort(numbers, axis=1))
            numbers = matrices.pop("replication")
            self._refuse_repeats(groups, numbers)
        if (counts.min() == width) if width else (not aligned or (numbers == numbers[0]).all()):
            return matrices, present
        row = np.repeat(np.arange(len(counts)), counts)
        place = pd.Series(numbers[present])
        place = (place if width else place.groupby(self.units[groups][row]).rank(method="dense")).to_numpy(np.intp) - 1
        shape = (len(counts), width or int(place.max()) + 1)
        places = (row, place)
        spread = {name: _scatter(matrix[present], places, shape) for name, matrix in matrices.items()}
        return spread, _scatter(1.0, places, shape) == 1

    def _refuse_repeats(self, groups: Integers, numbers: Matrix) -> None:
        repeats = (numbers[:, 1:] == numbers[:, :-1]).any(axis=1)
        if repeats.any():
            row = repeats.argmax()
            group = ", ".join(f"{name}={value}" for name, value in self.keys.iloc[groups[row]].items())
            raise RepeatedReplication(f"A replication appears more than once for {group}.")


def numbered(keys: pd.DataFrame) -> Integers:
    """Rows with equal keys share a number. The numbers follow the order in which the keys first appear."""
    if keys.columns.empty:
        return np.zeros(len(keys), np.int64)
    return keys.groupby(list(keys), sort=False, dropna=False, observed=True).ngroup().to_numpy()


class RepeatedReplication(InputError):
    """Rows of different scenarios would be pooled."""


def _scatter(values: Matrix | float, places: Matrix | tuple[Integers, Integers], shape: tuple[int, int]) -> Matrix:
    matrix = np.full(shape, np.nan)
    matrix[places] = values
    return matrix


def _by_value(matrices: Mapping[str, Matrix], present: Matrix) -> Matrix:
    """Where replications have no numbers: by estimate, and if those tie by everything else."""
    first = next(name for name in ("estimate", *matrices) if name in matrices)
    order = np.argsort(matrices[first], axis=1)
    ranked = np.take_along_axis(matrices[first], order, axis=1)
    if (ranked[:, 1:] > ranked[:, :-1]).all():
        return order
    return np.lexsort([*(matrices[name] for name in sorted(matrices, key="estimate".__eq__)), ~present], axis=1)


def _reorder(matrices: Mapping[str, Matrix], order: Matrix) -> dict[str, Matrix]:
    flat = order + np.arange(len(order))[:, None] * order.shape[1]
    return {name: matrix if is_constant(matrix) else matrix.take(flat) for name, matrix in matrices.items()}
