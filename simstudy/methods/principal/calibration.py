"""A scenario that imitates a real trial, and then violates its assumptions by known amounts."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict

import numpy as np

from simstudy.contract import InputError, Sample
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.regression import LeastSquares, expit, fitted_means
from simstudy.methods.parameters import Finite
from simstudy.methods.principal.cells import ALWAYS_TAKER, COMPLIER, NEVER_TAKER
from simstudy.methods.principal.instrument import Comparison
from simstudy.methods.principal.scores import Scores
from simstudy.methods.principal.trial import Trials, column_roles
from simstudy.tables import read_columns


class Calibration(TypedDict):
    """A real trial's people, and the model that was fitted to them."""

    x: Floats
    z: Floats
    taking: Floats  # each person's chance of taking the treatment if it is offered
    always: Floats  # and of taking it anyway
    means: Floats  # (stratum, arm, person)
    residuals: Floats | None  # None for a binary outcome
    range: tuple[float, float]
    truth: dict[str, float]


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
) -> Calibration:
    """Fit the trial in the file ``data``, and give each person's mean outcome in each stratum and arm.

    Parameters
    ----------
    rng
        The generator that a study gives to its ``prepare`` step. Nothing is drawn from it.
    data
        The trial's file. In Python it may be a table.
    outcome, assigned, received, covariates, treated, weights
        The trial's columns, as for :func:`wald`.
    categorical
        Covariates to read as categories, even if they are numbers.
    cace
        The true CACE, in the outcome's units. By default it is the trial's per-protocol estimate.
    nace, pi_deviation
        The violations of the exclusion restriction and of principal ignorability. They are in SDs of the outcome
        given the covariates or, for a binary outcome, of the logistic variable behind it.
    case, missing, encoding, sep, decimal
        How to read the file, as for :func:`simstudy.read_columns`.

    Returns
    -------
    dict
        The model from which :func:`calibrated` draws. Its ``truth`` holds ``cace`` and ``nace``.

    Notes
    -----
    Let m(X) be the untreated controls' fitted mean and σ the residual SD. Compliers have the mean
    m(X) + σ·pi_deviation/2 + cace·Z, and never-takers m(X) − σ·pi_deviation/2 + σ·nace·Z. For a binary outcome
    these are log odds. The strata's probabilities come from a logit of S on X in each arm.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import calibrate, principal
    >>> rng = np.random.default_rng(1)
    >>> prepared = calibrate(rng, principal(rng, n=300).data, "y", "z", "s", ["x"], cace=0.4)
    >>> round(prepared["truth"]["cace"], 2)
    0.4
    """
    for name in categorical:
        if name not in covariates:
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
    scores = Scores(trial)
    low, high = float(trial.y.min()), float(trial.y.max())
    # Where both assumptions hold, the adherent cells differ by the CACE, so this keeps both at their real means.
    adherent = Comparison(trial, "received", weight=1.0 * (trial.s == trial.z))
    effect = adherent.effect(trial.y).value if cace is None else cace
    # Residuals from the covariates, within each (Z, S) cell.
    cells = [1.0 * rows for cell in ((1, 1), (1, 0), (0, 1)) if (rows := trial.cell(*cell)).any()]
    design = np.vstack([trial.design, *cells])
    residuals = LeastSquares(design, [*trial.names, *[received] * len(cells)]).fit(trial.y)[1]
    if trial.binary:  # on the logit scale, where no shift leaves the range of a risk
        risk = (fitted_means(trial.design, trial.y, trial.cell(0, 0), binary=True) - low) / (high - low)
        baseline = _logit(risk)
        sd = np.pi / 3**0.5
        effect = float(np.diff(_logit(risk.mean() + np.array([0, effect / (high - low)])))[0])
    else:
        baseline = fitted_means(trial.design, trial.y - residuals, trial.cell(0, 0), binary=False)
        sd = residuals.std()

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


def _logit(risk: Floats) -> Floats:
    risk = np.clip(risk, 1e-6, 1 - 1e-6)
    return np.log(risk / (1 - risk))


def calibrated(rng: np.random.Generator, prepared: Calibration) -> Sample:
    """The people of a real trial, randomised afresh. Its columns are y, z, s and the matrix x.

    Their covariates, the sizes of the arms, the fitted compliance model and the residuals are the trial's.

    Parameters
    ----------
    rng
        The replication's generator.
    prepared
        What :func:`calibrate` returned.

    Returns
    -------
    Sample
        One trial, with the truths ``cace`` and ``nace``.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import calibrate, calibrated, principal
    >>> rng = np.random.default_rng(1)
    >>> prepared = calibrate(rng, principal(rng, n=300).data, "y", "z", "s", ["x"], cace=0.4)
    >>> calibrated(rng, prepared).data["x"].shape
    (300, 1)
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
