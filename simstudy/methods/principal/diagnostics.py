"""Checks of a trial and of its principal scores."""

import numpy as np
import pandas as pd

from simstudy.methods.numerics.ranks import outranking, ranked
from simstudy.methods.numerics.regression import variance
from simstudy.methods.principal.scores import Scores
from simstudy.methods.principal.trial import Trial
from simstudy.methods.wording import arm_names, significant

STRATA = {"cace": "compliers", "nace": "never-takers", "aace": "always-takers"}


def arms(trial: Trial, role: str, unlabelled: tuple[str, str]) -> tuple[str, str]:
    """Name the values of ``assigned`` or ``received``.

    Parameters
    ----------
    trial
        The trial.
    role
        Which of the two columns.
    unlabelled
        The words for 0 and for 1, if the column has no labels.

    Returns
    -------
    tuple of str
        The names of 0 and of 1.
    """
    return arm_names(trial.roles[role], trial.arms[role], unlabelled)


def cell_name(trial: Trial, assigned: int, received: int) -> str:
    """Name the people with one assignment and one treatment.

    Parameters
    ----------
    trial
        The trial.
    assigned, received
        Each 0 or 1.

    Returns
    -------
    str
        Such as "treated, did not", or the same in the trial's own labels.
    """
    arm = arms(trial, "assigned", ("control", "treated"))[assigned]
    took = arms(trial, "received", ("did not", "received"))[received]
    # Both columns may hold the same labels, and "drug, placebo" would not say which is which.
    return f"assigned {arm}, received {took}" if took in arms(trial, "assigned", ("", "")) else f"{arm}, {took}"


def counts(trial: Trial) -> pd.DataFrame:
    assigned = arms(trial, "assigned", ("control", "treatment"))
    received = arms(trial, "received", ("did not", "received the treatment"))
    headings = [f"received {name}" if name in assigned else name for name in reversed(received)]
    rows = [(assigned[z], trial.cell(z, 1).sum(), trial.cell(z, 0).sum()) for z in (1, 0)]
    return pd.DataFrame(rows, columns=["assigned to", *headings])


def shares(trial: Trial) -> pd.DataFrame:
    taking, anyway = (rows * (trial.s - trial.s[rows].mean()) / rows.sum() for rows in (trial.treated, ~trial.treated))
    errors = [variance(influence, trial.cluster) ** 0.5 for influence in (taking - anyway, taking, anyway)]
    table = pd.DataFrame({"stratum": list(trial.shares), "share": list(trial.shares.values()), "se": errors})
    return table[table["share"] > 0]


def overlap(scores: Scores) -> pd.DataFrame:
    """The complier score in each (Z, S) cell."""
    trial = scores.trial
    score = scores.p1 - scores.p0
    rows = [
        (cell_name(trial, *cell), *np.quantile(score[trial.cell(*cell)], [0, 0.5, 1]))
        for cell in ((1, 1), (1, 0), (0, 0), (0, 1))
        if trial.cell(*cell).any()
    ]
    return pd.DataFrame(rows, columns=["group", "lowest score", "median", "highest"])


def auc(scores: Scores) -> float:
    """The chance that a treated person who took the treatment outscores one who did not."""
    trial = scores.trial
    return float(outranking(*(ranked(scores.p1[trial.cell(1, took)]) for took in (1, 0))))


def balance(scores: Scores) -> tuple[pd.DataFrame, dict[str, float]]:
    """Standardised differences between the arms for each stratum, before and after weighting, in SDs of the
    whole sample; and each stratum's effective number of controls, (Σw)²/Σw².
    """
    covariates = scores.trial.design[1:]
    table = pd.DataFrame({"covariate": scores.trial.names[1:]})
    effective = {}
    for estimand in ("cace", "nace"):
        control, treated = (scores.weights(estimand, arm, scores.p1, scores.p0, scores.e) for arm in (0, 1))
        for when, (one, other) in (("before", (treated != 0, control != 0)), ("after", (treated, control))):
            table[f"{STRATA[estimand]}, {when}"] = covariates @ one / one.sum() - covariates @ other / other.sum()
        effective[STRATA[estimand]] = float(control.sum() ** 2 / (control**2).sum())
    return table, effective


def implications(trial: Trial) -> pd.DataFrame:
    """With no defiers and the exclusion restriction, these differences are compliers' shares, so none is negative.

    For a set B of outcomes they are P(B, S=1 | Z=1) − P(B, S=1 | Z=0) and P(B, S=0 | Z=0) − P(B, S=0 | Z=1).
    """
    edges = np.unique(np.quantile(trial.y, [0.25, 0.5, 0.75])) if not trial.binary else [trial.y.min()]
    band = np.searchsorted(edges, trial.y)
    rows = []
    names = arms(trial, "received", ("untreated", "treated"))
    for number in np.unique(band):
        values = trial.y[band == number]
        for received in (1, 0):
            own, other = (
                ((band == number) & (trial.took == received))[trial.treated == z] for z in (received, 1 - received)
            )
            se = (own.var() / len(own) + other.var() / len(other)) ** 0.5
            outcomes = " to ".join(dict.fromkeys(significant(end) for end in (values.min(), values.max())))
            rows.append((outcomes, names[received], own.mean() - other.mean(), se))
    return pd.DataFrame(rows, columns=["outcome", "compliers when", "implied share", "se"])
