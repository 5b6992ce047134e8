"""A scenario that imitates a real trial, and then violates its assumptions by known amounts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy.contract import Sample, block_of_one
from simstudy.methods.numerics.regression import LeastSquares, fitted_means
from simstudy.methods.principal.cells import ALWAYS_TAKER, COMPLIER, NEVER_TAKER
from simstudy.methods.principal.instrument import instrumented
from simstudy.methods.principal.scenario import Finite
from simstudy.methods.principal.scores import Scores
from simstudy.methods.principal.trial import Trials


def calibrate(
    rng: np.random.Generator,
    data: str,
    outcome: str,
    assigned: str,
    received: str,
    covariates: Sequence[str] = (),
    treated: Sequence[str] = (),
    weights: str | None = None,
    cace: Finite | None = None,
    nace: Finite = 0.0,
    pi_deviation: Finite = 0.0,
) -> dict[str, Any]:
    """Fit the trial in the file ``data``, and give each person's mean outcome in each stratum and arm.

    ``nace`` and ``pi_deviation`` are in SDs of the outcome given the covariates. ``cace`` is in the
    outcome's units, and by default the trial's two-stage least squares estimate.
    """
    from simstudy.tables import complete_rows, find_column, read_table

    table = read_table(data)
    names = [outcome, assigned, received, *covariates, *filter(None, [weights])]
    table = complete_rows(
        table[[find_column(table.columns, name) for name in names]].set_axis(names, axis="columns"), names
    )[0]
    trial = Trials(block_of_one(table), outcome, assigned, received, covariates, treated, weights, None).trial()
    scores, everyone = Scores(trial), np.ones(len(trial.y), bool)
    effect = instrumented(trial)["cace"].value if cace is None else cace
    # Residuals from the covariates, within each (Z, S) cell.
    cells = [1.0 * rows for cell in ((1, 1), (1, 0), (0, 1)) if (rows := trial.cell(*cell)).any()]
    design = np.vstack([trial.design, *cells])
    residuals = LeastSquares(design, [*trial.names, *[received] * len(cells)]).fit(trial.y)[1]
    fitted = fitted_means(design, trial.y, everyone, trial.binary) if trial.binary else trial.y - residuals
    baseline = fitted_means(trial.design, fitted, trial.cell(0, 0), binary=False)
    sd = residuals.std()

    means = np.empty((3, 2, len(baseline)))
    means[COMPLIER] = baseline + pi_deviation * sd / 2 + np.array([[0], [effect]])
    means[NEVER_TAKER] = baseline - pi_deviation * sd / 2 + np.array([[0], [nace * sd]])
    means[ALWAYS_TAKER] = means[COMPLIER, 1] + pi_deviation * sd
    means = means.clip(trial.y.min(), trial.y.max()) if trial.binary else means
    always = np.minimum(scores.p0, scores.p1)
    shares = {"cace": (COMPLIER, scores.p1 - always), "nace": (NEVER_TAKER, 1 - scores.p1)}
    return {
        "x": np.ascontiguousarray(trial.design[1:].T),
        "z": trial.z.copy(),
        "taking": scores.p1,
        "always": always,
        "means": means,
        "residuals": None if trial.binary else residuals,
        "range": (float(trial.y.min()), float(trial.y.max())),
        "truth": {name: float(np.average(means[u, 1] - means[u, 0], weights=w)) for name, (u, w) in shares.items()},
    }


def calibrated(rng: np.random.Generator, prepared: dict[str, Any]) -> Sample:
    """The people of a real trial, randomised afresh. Its columns are y, z, s and the matrix x.

    Their covariates, the sizes of the arms, the fitted compliance model and the residuals are the trial's.
    """
    z = rng.permutation(prepared["z"])
    draw, people = rng.random(len(z)), np.arange(len(z))
    stratum = (draw < prepared["taking"]).astype(int) + (draw < prepared["always"])
    mean = prepared["means"][stratum, z.astype(int), people]
    if prepared["residuals"] is None:
        low, high = prepared["range"]
        y = np.where(rng.uniform(low, high, len(z)) < mean, high, low)
    else:
        y = mean + prepared["residuals"][rng.integers(len(z), size=len(z))]
    s = np.where(stratum == COMPLIER, z, stratum == ALWAYS_TAKER)
    return Sample({"y": y, "z": z, "s": s, "x": prepared["x"]}, prepared["truth"])
