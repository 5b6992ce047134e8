"""Vectors and matrices of truths or results: their labels, and matching one to another."""

import functools
import itertools
import math
import numbers
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_ELEMENTS = 1_000_000
_LABELS_SHOWN = 6
_NUMBERED = re.compile(r"(\D*)(\d+)")

Labels = tuple[str, ...]


class Vector(NamedTuple):
    """A matrix is read row by row. In the block form, ``values`` has a row for each replication, or one for all."""

    values: NDArray[np.float64]
    labels: Labels
    shape: tuple[int, ...]
    labelled: bool  # False if the labels are only positions

    def describe(self) -> str:
        if self.labelled:
            return f"the {len(self.labels)} label(s) {shown(self.labels)}"
        return f"{self.shape[0]} element(s)" if len(self.shape) == 1 else f"the shape {self.shape}"


def element_name(vector: str, label: str) -> str:
    return f"{vector}[{label}]"


def shown(labels: Sequence[str]) -> str:
    return ", ".join(labels if len(labels) <= _LABELS_SHOWN else [*labels[: _LABELS_SHOWN - 1], "…", labels[-1]])


def read_numbers(given: Any) -> Vector | float:
    """Copy a number, an array, a list, a Series, a data frame or a mapping. Anything else raises a ValueError."""
    labels = None
    if type(given) is not np.ndarray:
        if isinstance(given, (float, int)):
            return float(given)
        if isinstance(given, Vector):
            return given
        if isinstance(given, Mapping):
            labels = _as_labels(tuple(given))
            given = list(given.values())
        elif hasattr(given, "iloc"):
            axes = [_as_labels(tuple(axis.tolist())) for axis in given.axes]
            labels = axes[0] if len(axes) == 1 else _crossed(*axes)
    values = _as_floats(given)
    if values.ndim == 0:
        return float(values)
    if labels is not None and len(labels) != values.size:
        raise ValueError("a mapping needs one number for each label")
    return Vector(
        values.ravel(), _positions(values.shape) if labels is None else labels, values.shape, labels is not None
    )


def read_block_numbers(given: Any, count: int) -> Vector | NDArray[np.float64]:
    """As :func:`read_numbers`, for a block. Numbers that form no vector become a column of ``count``."""
    labels = None
    if isinstance(given, Mapping):
        labels = _as_labels(tuple(given))
        given = np.stack([np.broadcast_to(column, count) for column in given.values()], axis=1)
    elif hasattr(given, "columns"):
        labels = _as_labels(tuple(given.columns.tolist()))
    if type(given) is float or np.ndim(given) < 2:
        column = np.empty(count)
        column[:] = given
        return column
    values = _as_floats(given)
    if len(values) not in (1, count):
        raise ValueError("axis 0 must be the replications")
    shape = values.shape[1:]
    return Vector(values.reshape(len(values), -1), labels or _positions(shape), shape, labels is not None)


def in_order_of(reference: Vector, given: Vector, may_omit: bool) -> NDArray[np.float64] | None:
    """The given values at the reference's elements, with NaN for any that are omitted. None if they do not match."""
    if not (given.labelled and reference.labelled):
        same_shape = given.shape == reference.shape or _squeezed(given.shape) == _squeezed(reference.shape)
        return given.values if same_shape and not (given.labelled and _is_shuffled(given.labels)) else None
    if given.labels is reference.labels or given.labels == reference.labels:
        return given.values
    places = _places(reference.labels)
    if any(label not in places for label in given.labels) or (len(given.labels) < len(places) and not may_omit):
        return None
    values = np.full((*given.values.shape[:-1], len(places)), np.nan)
    values[..., [places[label] for label in given.labels]] = given.values
    return values


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _as_floats(given: Any) -> NDArray[np.float64]:
    if type(given) is np.ndarray and given.dtype.kind != "c":
        return given.astype(float, order="C")
    if given is None or np.iscomplexobj(given):
        raise ValueError(f"it is {'None' if given is None else 'complex'}")
    if isinstance(given, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(given.astype(float), np.nan))
    try:
        return np.array(given, float)
    except TypeError as error:
        raise ValueError(error) from None


@functools.lru_cache(maxsize=64)
def _as_labels(keys: tuple[Hashable, ...]) -> Labels:
    """Every replication gives the same keys, so they are made into text once."""
    _refuse_too_many(len(keys))
    labels = tuple(map(_as_label, keys))
    if len(set(labels)) < len(labels):
        raise ValueError(f"the label {next(label for label in labels if labels.count(label) > 1)} is repeated")
    return labels


def _as_label(key: Hashable) -> str:
    """1 and 1.0 are one label, as are 0.3 and 0.30000000000000004."""
    if isinstance(key, tuple):
        return ",".join(map(_as_label, key))
    if isinstance(key, numbers.Integral):
        return str(int(key))
    if isinstance(key, np.floating):
        key = float(str(key))  # The text of a float32 has only the digits that it holds.
    if isinstance(key, float):
        return f"{0.0 if abs(key) < 1e-14 else key:.12g}"
    return str(key)


@functools.lru_cache(maxsize=64)
def _positions(shape: tuple[int, ...]) -> Labels:
    _refuse_too_many(math.prod(shape))
    return _crossed(*(tuple(map(str, range(1, size + 1))) for size in shape))


@functools.lru_cache(maxsize=64)
def _crossed(*axes: Labels) -> Labels:
    _refuse_too_many(math.prod(map(len, axes)))
    return tuple(map(",".join, itertools.product(*axes)))


@functools.lru_cache(maxsize=64)
def _places(labels: Labels) -> dict[str, int]:
    return {label: place for place, label in enumerate(labels)}


@functools.lru_cache(maxsize=64)
def _is_shuffled(labels: Labels) -> bool:
    """Whether they are numbered out of order, as x1, x10, x2 are. Matching those by position would be wrong."""
    numbered = [match.groups() for match in map(_NUMBERED.fullmatch, labels) if match]
    order = [int(number) for _, number in numbered]
    return len({prefix for prefix, _ in numbered}) == 1 and order != sorted(order)


def _refuse_too_many(count: int) -> None:
    if count > MOST_ELEMENTS:
        raise ValueError(f"it has {count:,} elements, and the limit is {MOST_ELEMENTS:,}")
