"""One data set, standardised and laid out for the kernels.

Rows are sorted into groups, and each group is cut into tiles that fit the processor's cache.
A tile is padded with rows of weight 0 to a whole number of vector operations.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.methods.numerics.compiled import Floats, Integers, allocator, kernel

TILE = 320
_PADDING = 32


class Tiles(NamedTuple):
    columns: Floats  # (tile, column, row): the constant 1, the covariates, then the outcome
    weight: Floats  # (tile, row)
    length: Integers  # (tile,): rows in use, with padding
    first: Integers  # (group + 1,): group g fills the tiles first[g] to first[g + 1] − 1
    sizes: Integers  # (group,): rows
    centre: Floats  # (column,): the mean that was taken from each column
    scale: Floats  # (column,): the SD that each column was divided by
    order: Integers  # (group, row): the original positions of each group's rows


@allocator
def aligned_rows(count: int) -> Floats:
    """``count`` tile-length rows of zeros that start on a cache line, which vector loads favour."""
    memory = np.zeros(count * TILE + 8)
    skip = -np.int64(memory.ctypes.data // 8) % 8
    return memory[skip : skip + count * TILE].reshape(count, TILE)


@allocator
def new_tiles(rows: int, covariates: int, groups: int) -> Tiles:
    tiles, width = rows // TILE + groups, covariates + 2
    return Tiles(
        aligned_rows(tiles * width).reshape(tiles, width, TILE),
        aligned_rows(tiles),
        np.zeros(tiles, np.int64),
        np.zeros(groups + 1, np.int64),
        np.zeros(groups, np.int64),
        np.zeros(width),
        np.zeros(width),
        np.zeros((groups, rows), np.int64),
    )


@kernel
def lay_out(tiles: Tiles, covariates: Floats, outcome: Floats) -> None:
    """Fill the tiles, given ``order`` and ``sizes``. ``covariates`` has one covariate in each row."""
    tile = 0
    for group in range(len(tiles.sizes)):
        for start in range(0, tiles.sizes[group], TILE):
            rows = min(TILE, tiles.sizes[group] - start)
            tiles.length[tile] = (rows + _PADDING - 1) // _PADDING * _PADDING
            for i in range(tiles.length[tile]):
                tiles.weight[tile, i] = 1.0 if i < rows else 0.0
                tiles.columns[tile, 0, i] = 1.0
            tile += 1
        tiles.first[group + 1] = tile
    for j in range(len(covariates)):
        _lay_out_column(tiles, covariates[j], j + 1)
    _lay_out_column(tiles, outcome, len(covariates) + 1)


@kernel
def _lay_out_column(tiles: Tiles, values: Floats, column: int) -> None:
    # Measured from the first value, so that a constant column has an SD of exactly 0.
    origin, total, squares = values[0], 0.0, 0.0
    for i in range(len(values)):
        total += values[i] - origin
        squares += (values[i] - origin) ** 2
    shift = total / len(values)
    centre, scale = origin + shift, math.sqrt(squares / len(values) - shift**2)
    tiles.centre[column], tiles.scale[column] = centre, scale
    inverse = 1.0 / scale if scale > 0 else 0.0
    for group in range(len(tiles.sizes)):
        for tile in range(tiles.first[group], tiles.first[group + 1]):
            start = (tile - tiles.first[group]) * TILE
            positions = tiles.order[group, start : min(start + TILE, tiles.sizes[group])]
            out = tiles.columns[tile, column]
            for i in range(len(positions)):
                out[i] = (values[np.uint64(positions[i])] - centre) * inverse
            for i in range(len(positions), tiles.length[tile]):
                out[i] = 0.0


@kernel
def influence_norm(tiles: Tiles, influence: Floats, unit: float, by_row: Floats) -> float:
    """The root sum of squares of ``unit`` times the rows' influences, which is the SE if rows are independent.

    ``influence`` is laid out as the tiles are. Unless ``by_row`` is empty, it receives the same values in the data's
    order, from which ``regression.covariance`` gives the sandwich for clusters.
    """
    if len(by_row):
        for group in range(len(tiles.sizes)):
            for k in range(tiles.sizes[group]):
                by_row[tiles.order[group, k]] = unit * influence[tiles.first[group] + k // TILE, k % TILE]
    squares = 0.0
    for tile in range(tiles.first[-1]):
        for i in range(tiles.length[tile]):
            squares += tiles.weight[tile, i] * influence[tile, i] ** 2
    return math.sqrt(squares) * unit
