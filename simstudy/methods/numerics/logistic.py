"""The one logistic regression."""

import math
from typing import NamedTuple

from simstudy.methods.numerics.compiled import Floats, allocator, inline, kernel
from simstudy.methods.numerics.elementary import expit, tail
from simstudy.methods.numerics.linear import add_gram, combine, dot, fill
from simstudy.methods.numerics.newton import Derivatives, maximiser
from simstudy.methods.numerics.tiles import Tiles, aligned_rows


class Logistic(NamedTuple):
    """A logit on the constant and the covariates, and the rows of the tile in hand."""

    tiles: Tiles
    log_odds: Floats
    probability: Floats
    response: Floats  # may be a fraction
    scratch: Floats


@allocator
def new_logistic(tiles: Tiles) -> Logistic:
    rows = aligned_rows(4)
    return Logistic(tiles, rows[0], rows[1], rows[2], rows[3])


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
def observe(model: Logistic, tile: int, response: float) -> float:
    """Give all of a tile one response s. Returns Σ s·η, the rest of its log-likelihood."""
    length = model.tiles.length[tile]
    fill(model.response[:length], response)
    return response * dot(model.tiles.weight[tile], model.log_odds, length)


@inline
def add_derivatives(model: Logistic, tile: int, gradient: Floats, information: Floats) -> None:
    """Add one tile's score Σ (s − π)·x and information Σ π(1 − π)·x·x'."""
    length, weight, columns = model.tiles.length[tile], model.tiles.weight[tile], model.tiles.columns[tile]
    response, probability, variance = model.response, model.probability, model.scratch
    for i in range(length):
        variance[i] = weight[i] * probability[i] * (1.0 - probability[i])
    for j in range(len(gradient)):
        total = 0.0
        for i in range(length):
            total += weight[i] * (response[i] - probability[i]) * columns[j, i]
        gradient[j] += total
    add_gram(columns[: len(gradient)], variance, length, information)


@kernel
def evaluate(model: Logistic, beta: Floats, at: Derivatives) -> float:
    """The log-likelihood when group 0 has response 0 and group 1 has response 1."""
    fill(at.gradient, 0.0)
    fill(at.complete, 0.0)
    loglik = 0.0
    for tile in range(model.tiles.first[2]):
        loglik += predict(model, tile, beta)
        loglik += observe(model, tile, 1.0 if tile >= model.tiles.first[1] else 0.0)
        add_derivatives(model, tile, at.gradient, at.complete)
    return loglik


# Under separation each step adds about 1 to the log odds, and rounding would hide that past 36.
fit_logistic = maximiser(evaluate, max_steps=30)
