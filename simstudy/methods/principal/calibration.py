"""A scenario that imitates a real trial, and then violates its assumptions by known amounts."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from simstudy.contract import InputError, Sample
from simstudy.methods.numerics.regression import LeastSquares, expit, fitted_means
from simstudy.methods.parameters import Finite
from simstudy.methods.principal.cells import ALWAYS_TAKER, COMPLIER, NEVER_TAKER
from simstudy.methods.principal.instrument import Comparison
from simstudy.methods.principal.scores import Scores
from simstudy.methods.principal.trial import Trials, column_roles
from simstudy.tables import read_columns


def calibrate(
    rng: np.random.Generator,
    data: str,
    outcome: str,
    assigned: str,
    received: str,
    covariates: Sequence[str] = (),
    treated: Sequence[str] = (),
    categorical: Sequence[str] = (),
    weights: str | None = None,
    cace: Finite | None = None,
    nace: Finite = 0.0,
    pi_deviation: Finite = 0.0,
    case: Literal["merge", "keep"] | None = None,
    missing: Any = None,
    encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
) -> dict[str, Any]:
    """Fit the trial in the file ``data``, and give each person's mean outcome in each stratum and arm.

    ``nace`` and ``pi_deviation`` are in SDs of the outcome given the covariates; for a binary outcome,
    of the logistic variable behind it. ``cace`` is in the outcome's units, and by default is the
    trial's per-protocol estimate.
    """
    for name in (name for name in categorical if name not in covariates):
        raise InputError(f"categorical names '{name}', which is not among the covariates.")
    roles = column_roles(outcome, assigned, received, list(covariates))
    variables = read_columns(
        data,
        roles,
        weights=weights,
        treated=treated,
        categorical=categorical,
        case=case,
        missing=missing,
        encoding=encoding,
        sep=sep,
        decimal=decimal,
    )
    names = {"outcome": outcome, "assigned": assigned, "received": received}
    trial = Trials(variables, names, list(covariates), None).trial()
    scores, low, high = Scores(trial), float(trial.y.min()), float(trial.y.max())
    # Where both assumptions hold, the adherent cells differ by the CACE, so this keeps both at their real means.
    adherent = Comparison(trial, trial.s, received, weight=1.0 * (trial.s == trial.z))
    effect = adherent.effect(trial.y).value if cace is None else cace
    # Residuals from the covariates, within each (Z, S) cell.
    cells = [1.0 * rows for cell in ((1, 1), (1, 0), (0, 1)) if (rows := trial.cell(*cell)).any()]
    design = np.vstack([trial.design, *cells])
    residuals = LeastSquares(design, [*trial.names, *[received] * len(cells)]).fit(trial.y)[1]
    if trial.binary:  # on the logit scale, where no shift leaves the range of a risk
        risk = (fitted_means(trial.design, trial.y, trial.cell(0, 0), binary=True) - low) / (high - low)
        baseline, sd = _logit(risk), np.pi / 3**0.5
        effect = float(np.diff(_logit(risk.mean() + np.array([0, effect / (high - low)])))[0])
    else:
        baseline, sd = fitted_means(trial.design, trial.y - residuals, trial.cell(0, 0), binary=False), residuals.std()

    means = np.empty((3, 2, len(baseline)))
    means[COMPLIER] = baseline + pi_deviation * sd / 2 + np.array([[0], [effect]])
    means[NEVER_TAKER] = baseline - pi_deviation * sd / 2 + np.array([[0], [nace * sd]])
    means[ALWAYS_TAKER] = means[COMPLIER, 1] + pi_deviation * sd
    means = low + (high - low) * expit(means) if trial.binary else means
    always = np.minimum(scores.p0, scores.p1)
    shares = {"cace": (COMPLIER, scores.p1 - always), "nace": (NEVER_TAKER, 1 - scores.p1)}
    return {
        "x": np.ascontiguousarray(trial.design[1:].T),
        "z": trial.z.copy(),
        "taking": scores.p1,
        "always": always,
        "means": means,
        "residuals": None if trial.binary else residuals,
        "range": (low, high),
        "truth": {name: float(np.average(means[u, 1] - means[u, 0], weights=w)) for name, (u, w) in shares.items()},
    }


def _logit(risk: Any) -> Any:
    risk = np.clip(risk, 1e-6, 1 - 1e-6)
    return np.log(risk / (1 - risk))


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
