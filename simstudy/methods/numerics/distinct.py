"""Identical rows, collapsed to counts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simstudy.methods.numerics.compiled import Integers, entry


def distinct_rows(columns: Sequence[ArrayLike]) -> tuple[Integers, Integers]:
    """The position of each distinct row's first copy, and for every row the number of its distinct row."""
    first, numbers = _hash_rows(np.array(columns, np.float64).view(np.uint64))
    return first, numbers


@entry
def _hash_rows(bits: NDArray[np.uint64]) -> tuple[Integers, Integers]:
    """Open addressing, with the mixing step of SplitMix64. A sort would cost more than most fits."""
    width, rows = bits.shape
    keys = np.zeros(rows, np.uint64)
    for j in range(width):
        for i in range(rows):
            key = keys[i] ^ bits[j, i]
            key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            keys[i] = key ^ (key >> np.uint64(31))
    size = 1
    while size < 2 * rows:
        size *= 2
    slots, first, numbers, count = np.zeros(size, np.int32), np.empty(rows, np.int64), np.empty(rows, np.int64), 0
    for i in range(rows):
        slot = np.int64(keys[i] >> np.uint64(1)) & (size - 1)
        while slots[slot]:
            other, same = first[slots[slot] - 1], 0
            while same < width and bits[same, i] == bits[same, other]:
                same += 1
            if same == width:
                break
            slot = (slot + 1) & (size - 1)
        if not slots[slot]:
            first[count], count = i, count + 1
            slots[slot] = count
        numbers[i] = slots[slot] - 1
    return first[:count], numbers
