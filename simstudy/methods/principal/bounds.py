"""Ranges that weaker assumptions leave. None is a confidence interval: they ignore sampling error."""

import itertools

import numpy as np

from simstudy.contract import Estimate, Fit, FitError
from simstudy.methods.principal.trial import Trial, on_trial


@on_trial
def average_effect_bounds(trial: Trial) -> Fit:
    """Bounds on the CACE if assignment affects never-takers no more than compliers (Jo & Vinokur 2011).

    With NACE = k·CACE and no effect on always-takers, CACE = ITT/(P_c + k·P_n). The same_sign bounds
    take k from 0 to 1, and the others from −1 to 1. Covariates are not used.
    """
    effect = trial.y[trial.treated].mean() - trial.y[~trial.treated].mean()
    compliers, never_takers = trial.shares["compliers"], trial.shares["never-takers"]
    fit = Fit({}, ["These bounds on the CACE ignore sampling error."])
    for prefix, least in (("same_sign_", 0), ("", -1)):
        if compliers + least * never_takers > 0:
            ends = sorted(float(effect / (compliers + k * never_takers)) for k in (least, 1))
            fit |= {f"{prefix}lower": Estimate(ends[0]), f"{prefix}upper": Estimate(ends[1])}
        else:
            fit.notes.append(
                "If the NACE may have either sign the CACE is unbounded, as compliers do not outnumber never-takers."
            )
    return fit


@on_trial
def balke_pearl(trial: Trial) -> Fit:
    """Balke & Pearl's (1997) bounds on the effect of treatment on a binary outcome, in the whole population.

    They need the exclusion restriction, but not the absence of defiers. Covariates are not used.
    """
    from scipy.optimize import linprog

    if not trial.binary:
        raise FitError("the Balke-Pearl bounds need an outcome with two values")
    event = trial.y == trial.y.max()
    # A person's type is their treatment under each assignment, and their outcome under each treatment.
    types = list(itertools.product((0, 1), repeat=4))
    cells = list(itertools.product((0, 1), repeat=3))
    appears = [[kind[z] == s and kind[2 + s] == y for kind in types] for z, s, y in cells]
    observed = [(trial.cell(z, s) & (event == y)).sum() / (trial.treated == z).sum() for z, s, y in cells]
    effect = np.array([kind[3] - kind[2] for kind in types]) * np.ptp(trial.y)
    ends = [linprog(sign * effect, A_eq=np.array(appears, float), b_eq=observed) for sign in (1, -1)]
    if not all(end.success for end in ends):
        raise FitError("the data contradict the instrumental-variable model: no mix of types gives these cells")
    notes = ["These bound the effect in the whole population, not the CACE, and ignore sampling error."]
    return Fit({"lower": Estimate(ends[0].fun), "upper": Estimate(-ends[1].fun)}, notes)
