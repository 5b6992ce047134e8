"""The joint model written out plainly, as an independent route for the tests."""

import numpy as np
from scipy import optimize, special, stats


def row_logliks(theta, y, z, s, x, u):
    """x is the compliance model's design and u the outcome's; theta[0] is the CACE."""
    beta, complier, never_taker = np.split(theta[1:], [x.shape[1], x.shape[1] + u.shape[1] + 1])
    log_c = special.log_expit(x @ beta) + normal(y, u @ complier[:-1] + theta[0] * z, complier[-1])
    log_n = special.log_expit(-x @ beta) + normal(y, u @ never_taker[:-1], never_taker[-1])
    return np.where(z == 0, np.logaddexp(log_c, log_n), np.where(s == 1, log_c, log_n))


def normal(y, mean, log_sd):
    return stats.norm.logpdf(y, mean, np.exp(log_sd))


def jacobian(function, at, step=1e-5):
    return np.stack([(function(at + h) - function(at - h)) / (2 * step) for h in step * np.eye(len(at))], -1)


def maximise(y, z, s, x, u):
    """The CACE, its sandwich SE from numerical derivatives, and the log-likelihood."""

    def rows(theta):
        return row_logliks(theta, y, z, s, x, u)

    def gradient(theta):
        return jacobian(rows, theta).sum(0)

    start = np.zeros(3 + x.shape[1] + 2 * u.shape[1])
    theta = optimize.minimize(lambda t: -rows(t).sum(), start, jac=lambda t: -gradient(t), method="BFGS").x
    bread = np.linalg.inv(jacobian(gradient, theta, 1e-4))
    return theta[0], np.linalg.norm(jacobian(rows, theta) @ bread[0]), rows(theta).sum()


def many_start_em(data, starts, rng, steps=250):
    """The highest log-likelihood that plain EM reaches from random starts, for a block of trials."""
    y, z, s = data["y"], data["z"], data["s"]
    x = np.stack([np.ones_like(y), data["x"]], -1)
    designs = np.concatenate([x, z[..., None]], -1), x
    best = np.full(len(y), -np.inf)

    def weighted_solve(design, weight, response):
        gram = np.swapaxes(design * weight[..., None], 1, 2) @ design
        return design @ np.linalg.solve(gram, np.swapaxes(design, 1, 2) @ response[..., None])

    for _ in range(starts):
        tilt = rng.normal(0, 3, (len(y), 1)) * (y - y.mean(1, keepdims=True))
        posterior, log_odds = np.where(z == 1, s, special.expit(tilt + rng.normal(size=y.shape))), 0 * y
        for _ in range(steps):
            share = special.expit(log_odds)
            log_odds = log_odds + weighted_solve(x, share * (1 - share), posterior - share)[..., 0]
            parts = []
            for design, weight, sign in zip(designs, (posterior, 1 - posterior), (1, -1), strict=True):
                residual = y - weighted_solve(design, weight, weight * y)[..., 0]
                variance = (weight * residual**2).sum(1, keepdims=True) / weight.sum(1, keepdims=True)
                parts.append(
                    np.exp(-(residual**2) / variance / 2)
                    / np.sqrt(2 * np.pi * variance)
                    / (1 + np.exp(-sign * log_odds))
                )
            complier, never_taker = parts[0] * (z == s), parts[1] * (s == 0)
            posterior = complier / (complier + never_taker)
        best = np.fmax(best, np.log(complier + never_taker).sum(1))
    return best
