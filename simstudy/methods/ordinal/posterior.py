"""The cumulative link model's log posterior, on the unconstrained scale that NUTS needs.

A point holds, in the places that θ gives them: the first threshold and the logs of the gaps, all at the mean
of the predictors, where they are nearly independent of the slopes; the category-specific coefficients; the
coefficients; and γ. Last come the logs of Gamma(a) variables, whose shares are Dirichlet(a).
"""

import math

import numpy as np

from simstudy.methods.numerics.compiled import Floats, Integers, allocator, entry, scalar
from simstudy.methods.ordinal.likelihood import LOCATION, SCALE, SPECIFIC, THRESHOLDS, add_rows, new_likelihood_data


@allocator
def _constrained(
    point: Floats, shape: Integers, links: Integers, simplex: Integers, origins: Floats
) -> tuple[Floats, Floats]:
    """θ, and the point's parameters as the priors see them. ``links`` is the source and share of each b.

    ``origins`` has each column's mean, and its value where the thresholds' prior applies.
    """
    cuts, q, p, r = shape[THRESHOLDS], shape[SPECIFIC], shape[LOCATION], shape[SCALE]
    theta, natural, first_share = np.zeros(cuts * q + p + r), point.copy(), len(point) - len(simplex)
    totals = np.zeros(len(simplex))
    for s in range(len(simplex)):
        totals[simplex[s]] += math.exp(point[first_share + s])
    for s in range(len(simplex)):
        natural[first_share + s] = math.exp(point[first_share + s]) / totals[simplex[s]]
    location = anchor = threshold = 0.0
    for j in range(p):
        share = natural[first_share + links[1, j]] if links[1, j] >= 0 else 1.0
        theta[cuts * q + j] = point[cuts * q + links[0, j]] * share
        location += origins[0, q + j] * theta[cuts * q + j]
        anchor += origins[1, q + j] * theta[cuts * q + j]
    for j in range(r):
        theta[cuts * q + p + j] = point[first_share - r + j]
    for k in range(cuts):
        threshold += math.exp(point[k * q]) if k else point[0]
        theta[k * q], natural[k * q] = threshold + location, threshold + location - anchor
        for j in range(1, q):
            theta[k * q + j] = point[k * q + j]
            theta[k * q] -= origins[0, j] * point[k * q + j]
            natural[k * q] -= (origins[0, j] - origins[1, j]) * point[k * q + j]
    return theta, natural


@entry
def constrained(
    points: Floats, shape: Integers, links: Integers, simplex: Integers, origins: Floats
) -> tuple[Floats, Floats]:
    size = shape[THRESHOLDS] * shape[SPECIFIC] + shape[LOCATION] + shape[SCALE]
    thetas, naturals = np.zeros((len(points), size)), np.zeros(points.shape)
    for draw in range(len(points)):
        theta, natural = _constrained(points[draw], shape, links, simplex, origins)
        for j in range(size):
            thetas[draw, j] = theta[j]
        for j in range(len(natural)):
            naturals[draw, j] = natural[j]
    return thetas, naturals


@scalar
def _normal_priors(natural: Floats, prior: Floats, count: int, gradient: Floats) -> float:
    """The log density of the first ``count`` parameters. Sets its gradient.

    Summed in order: a vector sum would round by where the arrays lie, and NUTS makes another chain of one bit.
    """
    density = 0.0
    for j in range(count):
        z = (natural[j] - prior[0, j]) / prior[1, j]
        density, gradient[j] = density - 0.5 * z * z, -z / prior[1, j]
    return density


@entry
def log_posterior(
    shape: Integers,
    links: Integers,
    simplex: Integers,
    origins: Floats,
    prior: Floats,
    columns: Floats,
    category: Integers,
    weight: Floats,
    point: Floats,
) -> tuple[float, Floats]:
    """With its gradient. ``prior`` has each parameter's mean and SD, or for a share its concentration."""
    cuts, q, p, r = shape[THRESHOLDS], shape[SPECIFIC], shape[LOCATION], shape[SCALE]
    theta, natural = _constrained(point, shape, links, simplex, origins)
    slope, gradient, first_share = np.zeros(len(theta)), np.zeros(len(point)), len(point) - len(simplex)
    density = add_rows(new_likelihood_data(shape, columns, category, weight, False), theta, slope)
    density += _normal_priors(natural, prior, first_share, gradient)
    by_location = by_anchor = later = 0.0
    for k in range(cuts - 1, -1, -1):
        by_prior, by_threshold = gradient[k * q], slope[k * q] + gradient[k * q]
        by_location, by_anchor, later = by_location + by_threshold, by_anchor - by_prior, later + by_threshold
        for j in range(1, q):
            gradient[k * q + j] += slope[k * q + j] - origins[0, j] * by_threshold + origins[1, j] * by_prior
        gradient[k * q] = later * math.exp(point[k * q]) + 1.0 if k else later
        density += point[k * q] if k else 0.0  # the Jacobian of the gaps
    totals = np.zeros(len(simplex))
    for j in range(p):
        by_b = slope[cuts * q + j] + origins[0, q + j] * by_location + origins[1, q + j] * by_anchor
        share = links[1, j]
        gradient[cuts * q + links[0, j]] += by_b * (natural[first_share + share] if share >= 0 else 1.0)
        if share >= 0:
            gradient[first_share + share] += by_b * theta[cuts * q + j]
            totals[simplex[share]] += by_b * theta[cuts * q + j]
    for j in range(r):
        gradient[first_share - r + j] += slope[cuts * q + p + j]
    for j in range(first_share, len(point)):
        density += prior[0, j] * point[j] - math.exp(point[j])
        gradient[j] += prior[0, j] - math.exp(point[j]) - natural[j] * totals[simplex[j - first_share]]
    return density, gradient
