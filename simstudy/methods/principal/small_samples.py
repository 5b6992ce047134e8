"""What the estimators with a plain sandwich SE do about few people, or few clusters."""

import math
from typing import Literal

import numpy as np

from simstudy.contract import Estimate, Fit, FitError, InputError
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.linear import independent
from simstudy.methods.numerics.sandwich import ClusterSandwich
from simstudy.methods.principal.trial import Trial

SandwichKind = Literal["auto", "hc0"]
# The (Z, S) cells, treated and control, in which each estimand's stratum is seen.
_COMPLIERS, _NEVER_TAKERS = ((1, 1), (0, 0)), ((1, 0), (0, 0))
_CELLS = {
    "cace": _COMPLIERS,
    "alpha_c": _COMPLIERS,
    "nace": _NEVER_TAKERS,
    "alpha_n": _NEVER_TAKERS,
    "pi_deviation": _NEVER_TAKERS,
    "aace": ((1, 1), (0, 1)),
}
_WHO = {
    (1, 1): "of those assigned to treatment took it",
    (1, 0): "of those assigned to treatment went without it",
    (0, 0): "of the controls went untreated",
    (0, 1): "of the controls took the treatment",
}
# The sandwich needs this many people in each cell, and more for each covariate. docs/intervals.md has the simulation.
_ENOUGH_PEOPLE, _FOR_EACH_COVARIATE = 40, 5
_ENOUGH_INFORMATION = 40


def is_corrected(standard_error: str) -> bool:
    """Check the option ``standard_error``.

    Parameters
    ----------
    standard_error
        ``auto`` or ``hc0``.

    Returns
    -------
    bool
        Whether it asks for the corrections of this module.
    """
    if standard_error not in ("auto", "hc0"):
        raise InputError(f"standard_error must be auto or hc0, not {standard_error}.")
    return standard_error == "auto"


def ask_for_bootstrap(fit: Fit, assigned: Floats, received: Floats, covariates: int, mixture: bool = False) -> None:
    """Set ``needs_bootstrap`` and ``bootstrap_df`` on a fit whose trial is too small for the plain sandwich.

    Parameters
    ----------
    fit
        Estimates named as in ``er_joint``.
    assigned, received
        Z and S, as 0 and 1.
    covariates
        The number of covariate columns.
    mixture
        Whether the estimator must tell the control arm's strata apart, as ``er_joint`` does. Its coverage then
        depends on the size of an arm times the squared complier share.
    """
    treated = int(assigned.sum())
    took = int(assigned @ received)
    controls, crossed = len(assigned) - treated, int(received.sum()) - took
    if took == treated:  # with no never-takers the estimate is the ITT effect, whose HC2 limits hold
        return
    sizes = {(1, 1): took, (1, 0): treated - took, (0, 0): controls - crossed} | ({(0, 1): crossed} if crossed else {})
    cell = min(sizes, key=sizes.__getitem__)
    needed = _ENOUGH_PEOPLE + _FOR_EACH_COVARIATE * covariates
    share = took / treated - crossed / controls
    if sizes[cell] < needed:
        fit.needs_bootstrap = (
            f"only {sizes[cell]} {_WHO[cell]}, and its sandwich limits are too narrow with fewer than {needed}"
        )
        # Percentile limits alone still fall short for a mean of a dozen people, as normal limits would.
        fit.bootstrap_df = {
            name: max(min(sizes.get(side, 0) for side in _CELLS[name]) - 1, 1) for name in fit if name in _CELLS
        }
    elif mixture and 2 / (1 / treated + 1 / controls) * share**2 < _ENOUGH_INFORMATION:
        fit.needs_bootstrap = (
            f"only {share:.0%} of {len(assigned):,} people are compliers, so its sandwich limits are too narrow"
        )


def correct_for_clusters(fit: Fit, trial: Trial) -> None:
    """Correct a fit's cluster sandwiches, in place, for the few clusters that they may rest on.

    A least-squares comparison of the stratum's treated and control cells, given the covariates, stands in for the
    estimator. Each SE is rescaled to remove the bias of that comparison's sandwich, and gets Bell & McCaffrey's (2002)
    degrees of freedom for it. If the comparison rests on one cluster there is no SE, and for the CACE no fit.

    Parameters
    ----------
    fit
        Estimates named as in ``er_joint``, whose SEs have the usual factor G/(G − 1).
    trial
        The trial that was fitted, which has clusters.
    """
    assert trial.cluster is not None
    clusters = trial.cluster.max() + 1
    for name, found in fit.items():
        treated, control = (trial.cell(*cell) for cell in _CELLS[name])
        df = math.nan
        if treated.any() and control.any():
            rows = treated | control
            design = np.vstack([trial.design[0], trial.z, trial.design[1:]])[:, rows]
            design = design[independent(design @ design.T)]
            sandwich = ClusterSandwich(design, np.linalg.inv(design @ design.T), None, trial.cluster[rows])
            contrast = np.eye(len(design))[1]
            df = float(sandwich.degrees_of_freedom(contrast[None])[0])
        if math.isnan(df):
            reason = f"one side of the comparison for {name} rests on a single cluster, so it has no cluster-robust SE"
            if name == "cace":
                raise FitError(reason)
            fit[name] = Estimate(found.value)
            fit.notes.append(f"{reason.capitalize()}.")
        else:
            factor = math.sqrt((clusters - 1) / clusters / sandwich.shrinkage(contrast))
            fit[name] = Estimate(found.value, found.se * factor, df)
