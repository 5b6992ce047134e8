"""The one logistic regression."""

import math
from typing import NamedTuple

import numpy as np

from simstudy.methods.numerics.compiled import Floats, allocator, entry, inline, kernel
from simstudy.methods.numerics.elementary import expit, tail
from simstudy.methods.numerics.linear import add_gram, combine, dot, fill
from simstudy.methods.numerics.newton import Derivatives, maximiser, new_derivatives, whitening
from simstudy.methods.numerics.tiles import Tiles, aligned_rows, lay_out, new_tiles

Response = tuple[float, float, Floats]  # (a, b, r) stands for the response s = a + b·r in each row.


class Logistic(NamedTuple):
    """A logit on the constant and the covariates, and the rows of the tile in hand."""

    tiles: Tiles
    log_odds: Floats
    probability: Floats
    scratch: Floats


@allocator
def new_logistic(tiles: Tiles) -> Logistic:
    rows = aligned_rows(3)
    return Logistic(tiles, rows[0], rows[1], rows[2])


@kernel
def expit_rows(log_odds: Floats, present: Floats, length: int, out: Floats) -> float:
    """out = expit(η). Returns Σ log(1 + exp η) over the rows present.

    That is Σ max(η, 0) + log Π(1 + exp −|η|), with one logarithm: a tile's product cannot overflow.
    """
    total, product = 0.0, 1.0
    for i in range(length):
        value = log_odds[i]
        total += present[i] * max(value, 0.0)
        product *= 1.0 + present[i] * tail(value)
        out[i] = expit(value)
    return total + math.log(product)


@inline
def predict(model: Logistic, tile: int, beta: Floats) -> float:
    """Set one tile's log odds η and probabilities π. Returns Σ log(1 − π)."""
    length, weight = model.tiles.length[tile], model.tiles.weight[tile]
    combine(model.tiles.columns[tile], beta, length, model.log_odds)
    return -expit_rows(model.log_odds, weight, length, model.probability)


@inline
def add_derivatives(
    model: Logistic, tile: int, response: Response, probability: Floats, gradient: Floats, information: Floats
) -> None:
    """Add one tile's score Σ w(s − π)·x and its information Σ wπ(1 − π)·x·x'."""
    columns, weight, length = model.tiles.columns[tile], model.tiles.weight[tile], model.tiles.length[tile]
    base, slope, varying = response
    for i in range(length):
        model.scratch[i] = weight[i] * probability[i] * (1.0 - probability[i])
    for j in range(len(gradient)):
        total = 0.0
        for i in range(length):
            total += weight[i] * (base + slope * varying[i] - probability[i]) * columns[j, i]
        gradient[j] += total
    add_gram(columns[: len(gradient)], model.scratch, length, information)


@kernel
def evaluate(model: Logistic, beta: Floats, at: Derivatives) -> float:
    """The log-likelihood when group 0 has response 0 and group 1 has response 1."""
    tiles, loglik = model.tiles, 0.0
    fill(at.gradient, 0.0)
    fill(at.complete, 0.0)
    for tile in range(tiles.first[2]):
        weight, length, response = tiles.weight[tile], tiles.length[tile], 1.0 * (tile >= tiles.first[1])
        loglik += predict(model, tile, beta)
        loglik += response * dot(weight, model.log_odds, length)
        add_derivatives(model, tile, (response, 0.0, weight), model.probability, at.gradient, at.complete)
    return loglik


# Under separation each step adds about 1 to the log odds, and rounding would hide that past 36.
fit_logistic = maximiser(evaluate, max_steps=30)


def logistic_coefficients(design: Floats, response: Floats) -> tuple[Floats, bool]:
    """The coefficients, and whether they are a finite maximum. Under separation they are where the ascent had got to.

    ``design`` has full rank, and one column in each row, the constant first.
    """
    beta, converged = _coefficients(np.ascontiguousarray(design[1:]), response)
    if converged:
        return beta, True
    mixing = whitening(design)
    beta, converged = _coefficients(mixing[1:] @ design, response)
    return beta @ mixing, converged


@entry
def _coefficients(covariates: Floats, response: Floats) -> tuple[Floats, bool]:
    tiles = new_tiles(len(response), len(covariates), 2)
    for i in range(len(response)):
        group = int(response[i] > 0)
        tiles.order[group, tiles.sizes[group]] = i
        tiles.sizes[group] += 1
    lay_out(tiles, covariates, response)
    beta, at = np.zeros(len(covariates) + 1), new_derivatives(len(covariates) + 1)
    converged = not math.isnan(fit_logistic(new_logistic(tiles), beta, at, False))
    for j in range(1, len(beta)):
        beta[j] /= tiles.scale[j]
        beta[0] -= beta[j] * tiles.centre[j]
    return beta, converged
