"""The cumulative link model (McCullagh 1980): P(Y ≤ k) = F((w'c_k − x'b) / exp(s'γ)).

A row of ``columns`` is (w, x, s), where w is 1 and then the category-specific columns. θ is c_1, ..., c_K, b, γ.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.methods.numerics.compiled import Floats, Integers, allocator, entry, inline, kernel
from simstudy.methods.numerics.elementary import log, tail
from simstudy.methods.numerics.linear import dot, fill
from simstudy.methods.numerics.newton import Derivatives, maximiser, new_derivatives
from simstudy.methods.numerics.normal import normal_tail

# The places in ``shape``: the number of thresholds, the lengths of w, x and s, and 1 for the probit link.
THRESHOLDS, SPECIFIC, LOCATION, SCALE, PROBIT = range(5)


class LikelihoodData(NamedTuple):
    """The distinct rows of the data, and the arrays in which the likelihood sums over them."""

    shape: Integers
    columns: Floats
    category: Integers
    weight: Floats
    cluster: Integers  # empty, unless the scores are wanted
    scores: Floats  # (cluster, parameter)
    slopes: Floats  # (2, .): of a row's lower and upper limit, by c_(y−1), c_y, b and γ
    sums: Floats  # (category, ., .): the information, then the missing information's rows for γ. Empty if not wanted.


@allocator
def new_likelihood_data(
    shape: Integers, columns: Floats, category: Integers, weight: Floats, information: bool
) -> LikelihoodData:
    width = columns.shape[1] + shape[SPECIFIC]
    sums = np.zeros(((shape[THRESHOLDS] + 1) * information, width + shape[SCALE], width))
    return LikelihoodData(
        shape, columns, category, weight, np.zeros(0, np.int64), np.zeros((0, 0)), np.zeros((2, width)), sums
    )


@inline
def distribution(z: float, probit: int) -> tuple[float, float, float]:
    """The smaller tail min(F, 1 − F), which keeps its digits, the density f, and f′."""
    if probit:
        small, density = normal_tail(z)
        return small, density, -z * density
    odds = tail(z)
    small = odds / (1.0 + odds)
    density = small * (1.0 - small)
    return small, density, density * math.copysign(1.0 - 2.0 * small, -z)


@inline
def predictors(shape: Integers, row: Floats, theta: Floats) -> tuple[float, float]:
    """x'b and 1/σ."""
    q, p, r = shape[SPECIFIC], shape[LOCATION], shape[SCALE]
    start = shape[THRESHOLDS] * q
    return dot(row[q:], theta[start:], p), math.exp(-dot(row[q + p :], theta[start + p :], r)) if r else 1.0


@kernel
def add_rows(rows: LikelihoodData, theta: Floats, gradient: Floats) -> float:
    """Returns Σ log(F(u) − F(l)), or −∞ if some row's curves cross. Adds its gradient, and fills ``sums``."""
    shape, loglik = rows.shape, 0.0
    last, q, p, r = shape[THRESHOLDS], shape[SPECIFIC], shape[LOCATION], shape[SCALE]
    for i in range(len(rows.category)):
        row, y, weight = rows.columns[i], rows.category[i], rows.weight[i]
        location, precision = predictors(shape, row, theta)
        lower = upper = below = above = f_l = f_u = bend_l = bend_u = 0.0
        if y > 0:
            lower = (dot(row, theta[(y - 1) * q :], q) - location) * precision
            below, f_l, bend_l = distribution(lower, shape[PROBIT])
        if y < last:
            upper = (dot(row, theta[y * q :], q) - location) * precision
            above, f_u, bend_u = distribution(upper, shape[PROBIT])
        from_right, to_left = y > 0 and lower > 0, y < last and upper <= 0
        chance = below - above if from_right else above - below if to_left else 1.0 - below - above
        if not chance > 1e-290 or (from_right and to_left):
            return -math.inf
        loglik += weight * log(chance)
        by_l, by_u = -f_l / chance, f_u / chance
        out = rows.scores[rows.cluster[i]] if len(rows.cluster) else gradient
        for j in range(q):
            if y > 0:
                out[(y - 1) * q + j] += weight * by_l * precision * row[j]
            if y < last:
                out[y * q + j] += weight * by_u * precision * row[j]
        along, x, by_b = weight * (by_l + by_u) * precision, row[q:], out[last * q :]
        for j in range(p):
            by_b[j] -= along * x[j]
        for j in range(p, p + r):
            by_b[j] -= weight * (by_l * lower + by_u * upper) * x[j]
        if len(rows.sums):
            curvature = by_l**2 + bend_l / chance, by_l * by_u, by_u**2 - bend_u / chance
            _add_information(rows, i, (lower, upper, precision), (by_l, by_u), curvature)
    return loglik


@inline
def _add_information(
    rows: LikelihoodData, i: int, limits: tuple[float, ...], first: tuple[float, ...], second: tuple[float, ...]
) -> None:
    """The chain rule through (l, u), with ``first`` and minus the ``second`` derivatives of log(F(u) − F(l)).

    That is concave in (l, u), so this part is positive definite. The curvature that σ gives l and u
    themselves is −s times the row's score, and is kept apart as missing information.
    """
    lower, upper, precision = limits
    row, weight = rows.columns[i], rows.weight[i]
    q, p, r, sums = rows.shape[SPECIFIC], rows.shape[LOCATION], rows.shape[SCALE], rows.sums[rows.category[i]]
    low, up, width = rows.slopes[0], rows.slopes[1], 2 * q + p + r
    for j in range(q):
        low[j] = up[q + j] = precision * row[j]
    for j in range(q, q + p):
        low[q + j] = up[q + j] = -precision * row[j]
    for j in range(q + p, q + p + r):
        low[q + j], up[q + j] = -lower * row[j], -upper * row[j]
    for j in range(width):
        a, b = weight * (second[0] * low[j] + second[1] * up[j]), weight * (second[1] * low[j] + second[2] * up[j])
        line = sums[j]
        for k in range(j + 1):
            line[k] += a * low[k] + b * up[k]
    for j in range(r):
        for k in range(width):
            sums[width + j, k] -= weight * row[q + p + j] * (first[0] * low[k] + first[1] * up[k])


@kernel
def evaluate(rows: LikelihoodData, theta: Floats, at: Derivatives) -> float:
    for array in (at.complete, at.missing):
        fill(array, 0.0)
    fill(at.gradient, 0.0)
    fill(rows.sums, 0.0)
    loglik = add_rows(rows, theta, at.gradient)
    last, q, r, width = rows.shape[THRESHOLDS], rows.shape[SPECIFIC], rows.shape[SCALE], rows.slopes.shape[1]
    for y in range(last + 1):
        for j in range(width):
            for k in range(j + 1):
                one, other = _place(j, y, q, last), _place(k, y, q, last)
                if one >= 0 and other >= 0:
                    at.complete[one, other] += rows.sums[y, j, k]
                    at.missing[one, other] += rows.sums[y, j + r, k] if j >= width - r else 0.0
    return loglik


@inline
def _place(j: int, y: int, q: int, last: int) -> int:
    """In θ, of a place in ``slopes``. Negative for the end categories' outer limits."""
    if j >= 2 * q:
        return (last - 2) * q + j
    return -1 if (y == 0 if j < q else y == last) else (y - 1) * q + j


_maximise = maximiser(evaluate, max_steps=60)


@entry
def maximum(
    shape: Integers, columns: Floats, category: Integers, weight: Floats, cluster: Integers, theta: Floats
) -> tuple[float, Floats, Floats]:
    """Moves θ to the maximum. Returns the log-likelihood or NaN, the information, and each cluster's score."""
    rows, at = new_likelihood_data(shape, columns, category, weight, True), new_derivatives(len(theta))
    loglik = _maximise(rows, theta, at, False)
    clusters = 0
    for number in cluster:
        clusters = max(clusters, number + 1)
    scores, information = np.zeros((clusters, len(theta))), at.factor
    if not math.isnan(loglik):
        loglik = evaluate(
            LikelihoodData(shape, columns, category, weight, cluster, scores, rows.slopes, rows.sums), theta, at
        )
    for j in range(len(theta)):
        for k in range(j + 1):
            information[j, k] = information[k, j] = at.complete[j, k] - at.missing[j, k]
    return loglik, information, scores


@entry
def log_likelihood(
    shape: Integers, columns: Floats, category: Integers, weight: Floats, theta: Floats
) -> tuple[float, Floats]:
    """With its gradient."""
    gradient = np.zeros(len(theta))
    return add_rows(new_likelihood_data(shape, columns, category, weight, False), theta, gradient), gradient


@entry
def averages(shape: Integers, columns: Floats, weight: Floats, thetas: Floats, slopes: bool) -> tuple[Floats, bool]:
    """Weighted sums of (x'b, P(Y ≤ 1), ..., P(Y ≤ K)) over each group of rows, and whether any curves cross.

    ``weight`` has a group in each row. The first axis of the result is that of ``thetas``. With ``slopes``
    there is one θ, and its derivatives by each parameter follow.
    """
    last, q, p, r = shape[THRESHOLDS], shape[SPECIFIC], shape[LOCATION], shape[SCALE]
    groups, size = weight.shape
    sums, crossed = np.zeros((len(thetas) + slopes * thetas.shape[1], groups, last + 1)), False
    for draw in range(len(thetas)):
        theta = thetas[draw]
        for i in range(groups * size):
            row, group, share = columns[i], i // size, weight.flat[i]
            location, precision = predictors(shape, row, theta)
            sums[draw, group, 0] += share * location
            for j in range(p * slopes):
                sums[1 + last * q + j, group, 0] += share * row[q + j]
            before = -math.inf
            for k in range(last):
                z = (dot(row, theta[k * q :], q) - location) * precision
                small, density, _ = distribution(z, shape[PROBIT])
                sums[draw, group, 1 + k] += share * (1.0 - small if z > 0 else small)
                crossed, before = crossed or z < before, z
                for j in range((q + p + r) * slopes):
                    place = k * q + j if j < q else (last - 1) * q + j
                    slope = precision if j < q else -precision if j < q + p else -z
                    sums[1 + place, group, 1 + k] += share * density * slope * row[j]
    return sums, crossed
