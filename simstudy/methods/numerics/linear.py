"""Linear algebra on small matrices, where a BLAS call would cost more than the work.

Symmetric matrices are held in their lower triangle.
"""

import math

import numpy as np

from simstudy.methods.numerics.compiled import Booleans, Floats, entry, inline, kernel, scalar

# A column is collinear when the earlier ones leave less than this share of its sum of squares.
_COLLINEAR = 1e-11
FULL_RANK = -1


@inline
def fill(array: Floats, value: float) -> None:
    for i in range(array.size):
        array.flat[i] = value


@inline
def assign(target: Floats, source: Floats) -> None:
    for i in range(source.size):
        target.flat[i] = source.flat[i]


@inline
def dot(a: Floats, b: Floats, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += a[i] * b[i]
    return total


@inline
def combine(columns: Floats, coefficients: Floats, length: int, out: Floats) -> None:
    """out = Σ_j coefficients[j] · columns[j], where columns[0] is the constant 1."""
    intercept = coefficients[0]
    for i in range(length):
        out[i] = intercept
    for j in range(1, len(coefficients)):
        slope = coefficients[j]
        for i in range(length):
            out[i] += slope * columns[j, i]


@kernel
def add_gram(columns: Floats, weight: Floats, length: int, gram: Floats) -> None:
    """gram[j, k] += Σ_i weight[i] · columns[j, i] · columns[k, i], for the columns that gram has room for."""
    last = min(len(gram), len(columns)) - 1
    # Two by two, since loading the columns is what takes the time.
    for j in range(0, last + 1, 2):
        j1 = min(j + 1, last)
        for k in range(0, j + 1, 2):
            k1 = min(k + 1, last)
            s00 = s01 = s10 = s11 = 0.0
            a0, a1, b0, b1 = columns[j], columns[j1], columns[k], columns[k1]
            for i in range(length):
                u0, u1 = weight[i] * a0[i], weight[i] * a1[i]
                s00 += u0 * b0[i]
                s01 += u0 * b1[i]
                s10 += u1 * b0[i]
                s11 += u1 * b1[i]
            gram[j, k] += s00
            if k < j:
                gram[j, k1] += s01
            if j1 > j:
                gram[j1, k] += s10
                gram[j1, k1] += s11


@scalar
def cholesky(matrix: Floats, size: int) -> int:
    """Factor the leading block in place as L·L', keeping 1/L[j, j] on the diagonal.

    Returns FULL_RANK, or the first column whose pivot is not clearly positive. This is the packs' one rank test.
    """
    for j in range(size):
        pivot = matrix[j, j]
        for m in range(j):
            pivot -= matrix[j, m] * matrix[j, m]
        if not pivot > _COLLINEAR * abs(matrix[j, j]):
            return j
        matrix[j, j] = 1.0 / math.sqrt(pivot)
        for k in range(j + 1, size):  # column by column, so that these rows do not wait for each other
            total = matrix[k, j]
            for m in range(j):
                total -= matrix[k, m] * matrix[j, m]
            matrix[k, j] = total * matrix[j, j]
    return FULL_RANK


@entry
def first_collinear(gram: Floats) -> int:
    """The first column that is collinear with the ones before it, or FULL_RANK."""
    return cholesky(gram.copy(), len(gram))


def independent(gram: Floats) -> Booleans:
    """Which columns are not collinear with the ones before them."""
    kept: Booleans = gram.diagonal() > _COLLINEAR**2 * gram[0, 0]  # A smaller column holds only rounding errors.
    while (column := first_collinear(gram[np.ix_(kept, kept)])) != FULL_RANK:
        kept[np.flatnonzero(kept)[column]] = False
    return kept


@scalar
def solve(factor: Floats, vector: Floats) -> None:
    """Replace ``vector`` by (L·L')⁻¹ · vector, with L from :func:`cholesky`."""
    size = len(vector)
    for j in range(size):
        total = vector[j]
        for k in range(j):
            total -= factor[j, k] * vector[k]
        vector[j] = total * factor[j, j]
    for j in range(size - 1, -1, -1):
        total = vector[j]
        for k in range(j + 1, size):
            total -= factor[k, j] * vector[k]
        vector[j] = total * factor[j, j]
