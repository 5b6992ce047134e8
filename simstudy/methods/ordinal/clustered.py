"""The cumulative link model as a linear one near its maximum, for the bias-reduced cluster sandwich."""

import math

import numpy as np

from simstudy.methods.numerics.compiled import Floats, Integers


def working_rows(
    shape: Integers, columns: Floats, category: Integers, weight: Floats, theta: Floats
) -> tuple[Floats, Floats]:
    """Write the likelihood's scores and information as those of least squares.

    A row's log(F(u) − F(l)) is concave in its limits (l, u). With R'R for minus its second derivatives and D for
    ∂(l, u)/∂θ, the row gives the two working rows R·D, and residuals r for which D'·R'·r is its score.

    Parameters
    ----------
    shape, columns, category, weight, theta
        As in :mod:`simstudy.methods.ordinal.likelihood`, with n rows.

    Returns
    -------
    design : ndarray of shape (len(theta), 2n)
        All the rows' first working rows, and then their second ones.
    residuals : ndarray of shape (2n,)
    """
    from scipy import special

    cuts, q, p, _, probit = shape.tolist()
    (w, x, s), rows = np.split(columns, [q, q + p], axis=1), np.arange(len(category))
    precision = np.exp(-s @ theta[cuts * q + p :])
    cut = np.array([category - 1, category])
    finite, cut = (cut >= 0) & (cut < cuts), cut.clip(0, cuts - 1)
    thresholds = (theta[: cuts * q].reshape(cuts, q)[cut] * w).sum(axis=2)
    limits = (thresholds - x @ theta[cuts * q : cuts * q + p]) * precision
    slopes = np.zeros((len(theta), 2, len(rows)))
    for side, j in np.ndindex(2, q):
        slopes[cut[side] * q + j, side, rows] = precision * w[:, j]
    slopes[cuts * q : cuts * q + p] = -(precision * x.T)[:, None]
    slopes[cuts * q + p :] = -limits * s.T[:, None]

    if probit:
        distribution, density = special.ndtr, finite * np.exp(-(limits**2) / 2) / math.sqrt(2 * math.pi)
        bend = -limits * density
    else:
        distribution, density = special.expit, finite * special.expit(limits) * special.expit(-limits)
        bend = -np.tanh(limits / 2) * density
    lower, upper = np.where(finite, limits, [[-np.inf], [np.inf]])
    # The difference is taken in the nearer tail, where it keeps its digits.
    sign = np.where(lower > 0, -1, 1)
    chance = sign * (distribution(sign * upper) - distribution(sign * lower))
    by_lower, by_upper = -density[0] / chance, density[1] / chance

    first = np.sqrt(np.maximum(by_lower**2 + bend[0] / chance, 0))
    first_residual = _ratio(by_lower, first)
    cross = first_residual * by_upper
    second = np.sqrt(np.maximum(by_upper**2 - bend[1] / chance - cross**2, 0))
    slopes[:, 0] = first * slopes[:, 0] + cross * slopes[:, 1]
    slopes[:, 1] *= second
    slopes *= np.sqrt(weight)
    residuals = np.array([first_residual, _ratio(by_upper - cross * first_residual, second)]) * np.sqrt(weight)
    return slopes.reshape(len(theta), -1), residuals.ravel()


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """0 where the bottom is, as for an end category's outer limit."""
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)
