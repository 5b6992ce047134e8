"""A baseline for any n and any number of covariates: EM in NumPy, with statsmodels and joblib.

Usage: python -m benchmarks.numpy_em N COVARIATES REPLICATIONS
"""

import itertools
import sys

import numpy as np
import statsmodels.api as sm
from joblib import Parallel, delayed
from numpy.typing import NDArray
from scipy.special import expit

Array = NDArray[np.float64]


def joint_model(y: Array, z: Array, s: Array, x: Array, beta: Array) -> tuple[float, float]:
    """The CACE and its sandwich SE, from one start. ``x`` includes the constant."""
    designs, allowed = (np.column_stack([z, x]), x), (z == s, s == 0)
    edges = np.cumsum([x.shape[1], x.shape[1] + 2])

    def expectation(theta: Array) -> tuple[float, Array, Array, list[Array]]:
        logit, *strata = np.split(theta, edges)
        share = expit(x @ logit)
        residuals = [(y - d @ part[:-1]) * np.exp(-part[-1]) for d, part in zip(designs, strata, strict=True)]
        complier = allowed[0] * share * np.exp(-0.5 * residuals[0] ** 2 - strata[0][-1])
        total = complier + allowed[1] * (1 - share) * np.exp(-0.5 * residuals[1] ** 2 - strata[1][-1])
        return np.log(total).sum(), complier / total, share, residuals

    def row_scores(theta: Array) -> Array:
        _, posterior, share, residuals = expectation(theta)
        blocks = [x.T * (posterior - share)]
        log_sds = theta[edges[1] - 1], theta[-1]
        for d, weight, e, log_sd in zip(designs, (posterior, 1 - posterior), residuals, log_sds, strict=True):
            blocks += [d.T * (weight * e * np.exp(-log_sd)), weight * (e * e - 1)]
        return np.vstack(blocks)

    posterior, last = np.where(z == 1, s, expit(x @ beta)), -np.inf
    for _ in range(2000):
        parts = [beta]
        for d, weight in zip(designs, (posterior, 1 - posterior), strict=True):
            weighted = d.T * weight
            slopes = np.linalg.solve(weighted @ d, weighted @ y)
            parts += [slopes, np.log([weight @ (y - d @ slopes) ** 2 / weight.sum()]) / 2]
        theta = np.concatenate(parts)
        loglik, posterior, share, _ = expectation(theta)
        if loglik < last + 1e-8:
            break
        beta, last = beta + np.linalg.solve(x.T * (share - share**2) @ x, x.T @ (posterior - share)), loglik
    scores = row_scores(theta)
    hessian = [(row_scores(theta + step).sum(1) - scores.sum(1)) / 1e-6 for step in 1e-6 * np.eye(len(theta))]
    return theta[edges[0]], float(np.linalg.norm(np.linalg.inv(hessian)[edges[0]] @ scores))


def run_cell(seed: int, cell: tuple[float, ...], n: int, covariates: int, replications: int) -> Array:
    (bimodal, odds_ratio, deviation, nace), rng, rows = cell, np.random.default_rng(seed), []
    for _ in range(replications):
        x = np.column_stack([np.ones(n), rng.standard_normal((n, covariates))])
        z, complier = (
            rng.integers(0, 2, n),
            rng.random(n) < expit(np.log(odds_ratio) * x[:, 1:].sum(1) / covariates**0.5),
        )
        means = np.where(complier, 1 + z / 2 + bimodal * rng.choice([-1.5, 1.5], n), 1 - deviation + nace * z)
        y, s = rng.normal(means), z * complier
        try:
            beta = sm.Logit(s[z == 1], x[z == 1]).fit(disp=0).params
            weights = np.where(z == 1, s, expit(x @ beta))
            weighted = sm.WLS(y, np.column_stack([z, x]), weights).fit(cov_type="HC0")
            rows.append([*joint_model(y, z, s, x, beta), weighted.params[0], weighted.bse[0]])
        except np.linalg.LinAlgError:
            continue
    return np.mean(rows, axis=0)


if __name__ == "__main__":
    cells = itertools.product([0, 1], [0.1, 0.5], [0, 0.5, 1], [-0.5, 0, 0.5])
    sizes = [int(word) for word in sys.argv[1:]]
    print(Parallel(2)(delayed(run_cell)(seed, cell, *sizes) for seed, cell in enumerate(cells)))
