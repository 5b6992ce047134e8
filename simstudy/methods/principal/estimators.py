"""The pack's estimators, as users call them. Each is written for a trial that ``with_roles`` has read."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge

from simstudy.contract import Estimate, Fit, FitError, InputError, block_estimator
from simstudy.methods.numerics.matching import Neighbours
from simstudy.methods.numerics.regression import estimate, fitted_means
from simstudy.methods.principal.bounds import cace_bounds, population_bounds
from simstudy.methods.principal.instrument import Comparison, StandardError, full_compliance, instrumented
from simstudy.methods.principal.joint import Family, Starts, fit_joint_model
from simstudy.methods.principal.roles import with_roles
from simstudy.methods.principal.scores import AssignmentModel, ScoreModel, Scores
from simstudy.methods.principal.sensitivity import Scale, deviation_curve, nace_curve
from simstudy.methods.principal.small_samples import SandwichKind, ask_for_bootstrap, correct_for_clusters, is_corrected
from simstudy.methods.principal.trial import Trial, Trials
from simstudy.methods.principal.weighting import fit_weighting

_NO_CLUSTER = "Bounds have no SE of their own for cluster= to change. simstudy.fit resamples the clusters for them."


@block_estimator(threads=True)
@with_roles(block=True)
def er_joint(
    trials: Trials,
    nace: float | Literal["free"] = 0.0,
    shared_slopes: bool | None = None,
    adjust_outcome: bool = True,
    family: Family = "auto",
    starts: Starts = None,
    estimands: Sequence[str] | None = None,
    standard_error: SandwichKind = "auto",
) -> Fit:
    """The CACE by maximum likelihood, assuming the exclusion restriction.

    Parameters
    ----------
    nace
        The assumed effect of assignment on never-takers, or "free" to estimate it.
    shared_slopes
        Whether all strata have the same slopes. By default they do for a Bernoulli outcome, and not for a normal one.
    adjust_outcome
        Whether the outcome's model has the covariates. If not, they predict only compliance.
    family
        The outcome's distribution. ``auto`` is Bernoulli if it has two values, and otherwise normal.
    starts
        The number of starting values. By default it grows where the maximum is in doubt.
    estimands
        The estimands to compute. A study passes those that it keeps.
    standard_error
        ``auto`` corrects the sandwich for few people or clusters, and ``hc0`` does not.

    Returns
    -------
    TrialFit
        ``cace``, ``nace`` and, with always-takers, ``aace``; ``alpha_c`` and ``alpha_n``, the compliers' and
        never-takers' means under control; and ``loglik``. If ``estimands`` names it, ``pi_deviation`` is the gap
        between those two strata under control, at the compliers' covariates.

    Notes
    -----
    A row's likelihood is Σ π_u(X)·f_u(Y | Z, X) over the strata u that its Z and S allow. π is a logit, which is
    multinomial if any control is treated. f_u is Bernoulli, or normal with an SD for each stratum. SEs are the
    sandwich.

    References
    ----------
    Stuart & Jo (2015), Statistical Methods in Medical Research 24, 657-674, section 2.1.1.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import er_joint, principal
    >>> data = principal(np.random.default_rng(1), n=2000, cace=0.5).data
    >>> fit = er_joint(data, covariates=["x"])
    >>> round(fit["cace"].value, 2)
    0.57
    """
    return fit_joint_model(
        trials, "exclusion", nace, shared_slopes, adjust_outcome, family, starts, estimands, standard_error
    )


@block_estimator(threads=True)
@with_roles(block=True)
def pi_joint(
    trials: Trials,
    family: Family = "auto",
    starts: Starts = None,
    estimands: Sequence[str] | None = None,
    standard_error: SandwichKind = "auto",
) -> Fit:
    """The CACE and NACE by maximum likelihood, assuming principal ignorability.

    Parameters
    ----------
    family
        The outcome's distribution. ``auto`` is Bernoulli if it has two values, and otherwise normal.
    starts
        The number of starting values. By default it grows where the maximum is in doubt.
    estimands
        The estimands to compute. A study passes those that it keeps.
    standard_error
        ``auto`` corrects the sandwich for few people or clusters, and ``hc0`` does not.

    Returns
    -------
    TrialFit
        ``cace``, ``nace`` and, with always-takers, ``aace``; ``alpha_c`` and ``alpha_n``, the compliers' and
        never-takers' means under control; and ``loglik``.

    Notes
    -----
    The likelihood is that of :func:`er_joint`, Σ π_u(X)·f_u(Y | Z, X). Here all strata share their slopes, those in
    one (Z, S) cell share its intercept, and every stratum's effect is free.

    References
    ----------
    Stuart & Jo (2015), Statistical Methods in Medical Research 24, 657-674.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import pi_joint, principal
    >>> data = principal(np.random.default_rng(1), n=2000, cace=0.5).data
    >>> fit = pi_joint(data, covariates=["x"])
    >>> round(fit["cace"].value, 2)
    0.5
    """
    return fit_joint_model(trials, "ignorability", 0.0, True, True, family, starts, estimands, standard_error)


@block_estimator(threads=True)
@with_roles(block=True)
def pi_weighting(
    trials: Trials,
    adjust_outcome: bool | None = None,
    assignment_model: AssignmentModel | None = None,
    score_model: ScoreModel = "by_arm",
    estimands: Sequence[str] | None = None,
    standard_error: SandwichKind = "auto",
) -> Fit:
    """The CACE and NACE by principal-score weighting, which assumes principal ignorability.

    Parameters
    ----------
    adjust_outcome
        Whether the weighted regression has the covariates. By default it does. True is refused with always-takers.
    assignment_model
        The model for P(Z = 1 | X), which is by default logistic. It serves only a trial with always-takers, and
        ``score_model="by_arm"``.
    score_model
        With always-takers, whether the scores come from a logit in each arm or from one multinomial logit.
    estimands
        The estimands to compute. A study passes those that it keeps.
    standard_error
        ``auto`` corrects the sandwich for few people or clusters, and ``hc0`` does not.

    Returns
    -------
    TrialFit
        ``cace``, ``nace`` and, with always-takers, ``aace``; and ``alpha_c`` and ``alpha_n``, the compliers' and
        never-takers' means under control.

    Notes
    -----
    A logit of S on X in the treated arm gives each control a score π. For the CACE, treated compliers weigh 1 and
    controls π. For the NACE, treated never-takers weigh 1 and controls 1 − π. Each effect is the coefficient of Z in
    a weighted regression of Y on Z and X. If any control is treated, the effects are differences of weighted means.
    Their SEs stack the equations of the scores and of the outcome.

    References
    ----------
    Stuart & Jo (2015), Statistical Methods in Medical Research 24, 657-674, section 2.1.2.

    Ding & Lu (2017), Journal of the Royal Statistical Society B 79, 757-777.

    Jiang, Yang & Ding (2022), Journal of the Royal Statistical Society B 84, 1423-1445.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import pi_weighting, principal
    >>> data = principal(np.random.default_rng(1), n=2000, cace=0.5).data
    >>> fit = pi_weighting(data, covariates=["x"])
    >>> round(fit["cace"].value, 2)
    0.51
    """
    return fit_weighting(trials, adjust_outcome, assignment_model, score_model, estimands, standard_error)


@with_roles()
def pi_matching(trial: Trial, neighbours: Annotated[int, Ge(1)] = 3, standard_error: StandardError = "hc2") -> Fit:
    """Matching on the principal score (Jo & Stuart 2009), which assumes principal ignorability.

    Parameters
    ----------
    neighbours
        The number of controls matched to each treated person.
    standard_error
        ``hc2``, which is CR2 with clusters and has Bell & McCaffrey's degrees of freedom; or ``hc0``, ``hc1``, ``hc3``
        or ``classical``.

    Returns
    -------
    TrialFit
        ``cace`` and ``nace``. The trial must have no always-takers.

    Notes
    -----
    Each treated complier, or never-taker, is matched to the controls nearest on the score P(S = 1 | Z = 1, X), with
    replacement and with ties averaged. The effect is the coefficient of Z in a regression of Y on Z and X with the
    matching weights. Its SE is the sandwich that counts each control's reuse.

    References
    ----------
    Jo & Stuart (2009), Statistics in Medicine 28, 2857-2875.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import pi_matching, principal
    >>> data = principal(np.random.default_rng(1), n=2000, cace=0.5).data
    >>> fit = pi_matching(data, covariates=["x"])
    >>> round(fit["cace"].value, 2)
    0.5
    """
    if trial.full_compliance:
        return full_compliance(trial, standard_error)
    if trial.two_sided:
        raise FitError("some controls received the treatment, and matching is for one-sided trials; use pi_weighting")
    if neighbours < 1:
        raise InputError("neighbours must be at least 1.")
    score = Scores(trial).p1
    controls = ~trial.treated
    fit = Fit({}, [f"{neighbours} nearest control(s) each, with replacement."])
    for estimand, received in (("cace", 1), ("nace", 0)):
        weight = trial.cell(1, received).astype(float)
        weight[controls] = Neighbours(score[weight > 0], score[controls], neighbours).weights()
        comparison = Comparison(trial, "assigned", standard_error, weight)
        try:
            fit[estimand] = comparison.effect(trial.y)
        except FitError as error:
            if estimand == "cace":
                raise
            # A lone never-taker, or a lone cluster of them, takes nothing from the CACE.
            fit[estimand] = Estimate(comparison.regression.fit(trial.y)[0])
            fit.notes.append(f"For the NACE, {error}.")
    return fit


@with_roles()
def pi_multiply_robust(
    trial: Trial,
    outcome_model: Literal["auto", "linear", "logistic"] = "auto",
    assignment_model: AssignmentModel = "logistic",
    standard_error: SandwichKind = "auto",
) -> Fit:
    """Jiang, Yang & Ding's (2022) estimator, which assumes principal ignorability.

    Parameters
    ----------
    outcome_model
        The regression in each (Z, S) cell. ``auto`` is logistic if the outcome has two values, and otherwise linear.
    assignment_model
        The model for e = P(Z = 1 | X).
    standard_error
        ``auto`` corrects the sandwich for few people or clusters, and ``hc0`` does not.

    Returns
    -------
    TrialFit
        ``cace``, ``nace`` and, with always-takers, ``aace``.

    Notes
    -----
    Let p_z = P(S = 1 | Z = z, X), and let μ_zs be a cell's mean outcome given X. Let r_zs be (Y − μ_zs)/P(z, s | X)
    in that cell and 0 elsewhere, and d = p_1 + Z(S − p_1)/e − p_0 − (1 − Z)(S − p_0)/(1 − e). Then::

        CACE = Σ [(p_1 − p_0)(r_11 − r_00) + d·(μ_11 − μ_00)] / Σ d

    It is consistent if two of its three models (assignment, scores, outcome) are right. Its SE assumes that all
    are; otherwise use the bootstrap.

    References
    ----------
    Jiang, Yang & Ding (2022), Journal of the Royal Statistical Society B 84, 1423-1445.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import pi_multiply_robust, principal
    >>> data = principal(np.random.default_rng(1), n=2000, cace=0.5).data
    >>> fit = pi_multiply_robust(data, covariates=["x"])
    >>> round(fit["cace"].value, 2)
    0.51
    """
    correct = is_corrected(standard_error)
    if trial.full_compliance:
        return full_compliance(trial, "hc2" if correct else "hc0")
    if outcome_model not in ("auto", "linear", "logistic") or (outcome_model == "logistic" and not trial.binary):
        raise InputError("outcome_model must be auto, linear, or logistic for an outcome with two values.")
    scores = Scores(trial, assignment_model)
    binary = trial.binary and outcome_model != "linear"
    y, z, s, p1, p0, e = trial.y, trial.z, trial.s, scores.p1, scores.p0, scores.e
    means, residuals = {}, {}
    chances = {(1, 1): e * p1, (1, 0): e * (1 - p1), (0, 0): (1 - e) * (1 - p0), (0, 1): (1 - e) * p0}
    for cell, chance in chances.items():
        if (rows := trial.cell(*cell)).any():
            means[cell] = fitted_means(trial.design, y, rows, binary)
            residuals[cell] = np.divide(y - means[cell], chance, out=np.zeros(len(y)), where=rows)
    d1, d0 = p1 + z * (s - p1) / e, p0 + (1 - z) * (s - p0) / (1 - e)
    strata = {
        "cace": (p1 - p0, d1 - d0, (1, 1), (0, 0)),
        "nace": (1 - p1, 1 - d1, (1, 0), (0, 0)),
        "aace": (p0, d0, (1, 1), (0, 1)),
    }
    sides = "Two-sided" if trial.two_sided else "One-sided"
    fit = Fit({}, [f"{sides}; {'logistic' if binary else 'linear'} outcome models.", *scores.notes()])
    for estimand, (share, size, treated, control) in strata.items():
        if control in means:
            total = share * (residuals[treated] - residuals[control]) + size * (means[treated] - means[control])
            if not size.sum() > 0:
                raise FitError("given the covariates, a stratum's estimated share is not positive")
            value = total.sum() / size.sum()
            fit[estimand] = estimate(value, (total - value * size) / size.sum(), trial.cluster)
    if correct and trial.cluster is None:
        ask_for_bootstrap(fit, z, s, len(trial.names) - 1)
    elif correct:
        correct_for_clusters(fit, trial)
    return fit


@with_roles()
def wald(trial: Trial, nace: float = 0.0, standard_error: StandardError = "hc2", level: float = 0.95) -> Fit:
    """The CACE as ITT over the complier share, or with covariates by two-stage least squares.

    Parameters
    ----------
    nace
        The assumed effect of assignment on never-takers. The exclusion restriction makes it 0.
    standard_error
        ``hc2``, which is CR2 with clusters and has Bell & McCaffrey's degrees of freedom; or ``hc0``, ``hc1``, ``hc3``
        or ``classical``.
    level
        The confidence level.

    Returns
    -------
    TrialFit
        ``cace``; ``first_stage``, the effect of Z on S; and ``first_stage_f``, the square of its t statistic.

    Notes
    -----
    CACE = t_y/t_s, where t_y and t_s are the coefficients of Z in regressions of Y − nace·Z(1 − S) and of S on Z and
    X. The limits and p-value are the Anderson-Rubin set and test, which hold however weak the instrument. The
    treatment may be a dose.

    References
    ----------
    Angrist, Imbens & Rubin (1996), Journal of the American Statistical Association 91, 444-455.

    Anderson & Rubin (1949), Annals of Mathematical Statistics 20, 46-63.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import principal, wald
    >>> data = principal(np.random.default_rng(1), n=2000, cace=0.5).data
    >>> fit = wald(data, covariates=["x"])
    >>> round(fit["cace"].value, 2)
    0.54
    """
    return instrumented(trial, nace, standard_error, level)


@with_roles(needs_received=False)
def itt(trial: Trial, standard_error: StandardError = "hc2", estimands: Sequence[str] | None = None) -> Fit:
    """The effect of assignment: intention to treat. In a study that keeps only the CACE, it stands in for that.

    Parameters
    ----------
    standard_error
        ``hc2``, which is CR2 with clusters and has Bell & McCaffrey's degrees of freedom; or ``hc0``, ``hc1``, ``hc3``
        or ``classical``.
    estimands
        The estimands that a study keeps.

    Returns
    -------
    TrialFit
        ``itt``. It is called ``cace`` if ``estimands`` has that name and not ``itt``.

    Notes
    -----
    It is the coefficient of Z in a least-squares regression of Y on Z and X. It does not need ``received``.

    References
    ----------
    Angrist, Imbens & Rubin (1996), Journal of the American Statistical Association 91, 444-455.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import itt, principal
    >>> data = principal(np.random.default_rng(1), n=2000, cace=0.5).data
    >>> fit = itt(data, covariates=["x"])
    >>> round(fit["itt"].value, 2)
    0.28
    """
    name = "cace" if estimands and "cace" in estimands and "itt" not in estimands else "itt"
    return Fit({name: Comparison(trial, "assigned", standard_error).effect(trial.y)})


@with_roles()
def as_treated(trial: Trial, standard_error: StandardError = "hc2") -> Fit:
    """Those who received the treatment against those who did not. Biased for the CACE when strata differ.

    Parameters
    ----------
    standard_error
        ``hc2``, which is CR2 with clusters and has Bell & McCaffrey's degrees of freedom; or ``hc0``, ``hc1``, ``hc3``
        or ``classical``.

    Returns
    -------
    TrialFit
        ``cace``.

    Notes
    -----
    It is the coefficient of S in a least-squares regression of Y on S and X, in all rows.

    References
    ----------
    Little, Long & Lin (2009), Biometrics 65, 640-649.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import as_treated, principal
    >>> data = principal(np.random.default_rng(1), n=2000, cace=0.5).data
    >>> fit = as_treated(data, covariates=["x"])
    >>> round(fit["cace"].value, 2)
    0.49
    """
    return Fit({"cace": Comparison(trial, "received", standard_error).effect(trial.y)})


@with_roles()
def per_protocol(trial: Trial, standard_error: StandardError = "hc2") -> Fit:
    """The arms compared among those who did as assigned. Biased for the CACE when strata differ.

    Parameters
    ----------
    standard_error
        ``hc2``, which is CR2 with clusters and has Bell & McCaffrey's degrees of freedom; or ``hc0``, ``hc1``, ``hc3``
        or ``classical``.

    Returns
    -------
    TrialFit
        ``cace``, with a note of how many rows were used.

    Notes
    -----
    It is the coefficient of S in a least-squares regression of Y on S and X, in the rows with S = Z.

    References
    ----------
    Little, Long & Lin (2009), Biometrics 65, 640-649.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import per_protocol, principal
    >>> data = principal(np.random.default_rng(1), n=2000, cace=0.5).data
    >>> fit = per_protocol(data, covariates=["x"])
    >>> round(fit["cace"].value, 2)
    0.5
    """
    adherent = trial.took == trial.treated
    comparison = Comparison(trial, "received", standard_error, adherent.astype(float))
    used = np.count_nonzero(adherent)
    treated = np.count_nonzero(adherent & trial.treated)
    where = "" if trial.cluster is None else f", in {np.count_nonzero(np.bincount(trial.cluster, adherent)):,} clusters"
    note = (
        f"Used {used:,} of the {len(adherent):,} rows, those who did as assigned: "
        f"{treated:,} treated and {used - treated:,} controls{where}."
    )
    return Fit({"cace": comparison.effect(trial.y)}, [note])


@with_roles(without=["cluster"])
def average_effect_bounds(trial: Trial) -> Fit:
    """Bounds on the CACE if assignment affects never-takers no more than compliers (Jo & Vinokur 2011).

    Returns
    -------
    TrialFit
        ``same_sign_lower`` and ``same_sign_upper``, for k from 0 to 1; ``lower`` and ``upper``, for k from −1 to 1.
        They ignore sampling error. A pair that does not exist is left out, with a note.

    Notes
    -----
    With NACE = k·CACE and no effect on always-takers, CACE = ITT/(P_c + k·P_n). The ITT and the shares are adjusted
    for the covariates as in :func:`wald`, which is the case k = 0. A CACE that needs the compliers' or the
    never-takers' mean under control to be outside the outcome's range is left out.

    References
    ----------
    Jo & Vinokur (2011), Journal of Educational and Behavioral Statistics 36, 415-440.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import average_effect_bounds, principal
    >>> data = principal(np.random.default_rng(1), n=2000, cace=0.5).data
    >>> fit = average_effect_bounds(data)
    >>> round(fit["same_sign_lower"].value, 2), round(fit["same_sign_upper"].value, 2)
    (0.27, 0.54)
    """
    if trial.cluster is not None:
        raise InputError(_NO_CLUSTER)
    return cace_bounds(trial)


@with_roles(without=["covariates", "cluster"])
def balke_pearl(trial: Trial) -> Fit:
    """Balke & Pearl's (1997) bounds on the effect of treatment on a binary outcome, in the whole population.

    Returns
    -------
    TrialFit
        ``lower`` and ``upper``. They ignore sampling error.

    Notes
    -----
    A person's type is their treatment under each assignment and their outcome under each treatment. The bounds are
    the least and greatest E[Y(1) − Y(0)] over the mixtures of the 16 types that give the observed P(Y, S | Z). They
    need the exclusion restriction, but not the absence of defiers.

    References
    ----------
    Balke & Pearl (1997), Journal of the American Statistical Association 92, 1171-1176.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import balke_pearl, principal
    >>> data = principal(np.random.default_rng(1), n=2000, cace=0.5, binary=True).data
    >>> fit = balke_pearl(data)
    >>> round(fit["lower"].value, 2), round(fit["upper"].value, 2)
    (-0.18, 0.31)
    """
    if trial.cluster is not None:
        raise InputError(_NO_CLUSTER)
    if len(trial.names) > 1:
        raise InputError("The Balke-Pearl bounds take no covariates.")
    return population_bounds(trial)


@with_roles()
def er_sensitivity(
    trial: Trial,
    assumed_nace: Sequence[float] | None = None,
    method: Literal["wald", "er_joint"] = "wald",
    standard_error: Literal[StandardError, "auto"] | None = None,
    shared_slopes: bool | None = None,
    adjust_outcome: bool | None = None,
    family: Family | None = None,
    starts: Starts = None,
    tipping_points: bool = True,
    level: float = 0.95,
) -> Fit:
    """The CACE at each assumed NACE, and the NACEs at which the conclusion tips.

    Parameters
    ----------
    assumed_nace
        Effects of assignment on never-takers. By default five, up to half an SD of the outcome each way.
    method
        The estimator. At a NACE of 0 the estimate, SE and limits are its own.
    standard_error
        As for that estimator.
    shared_slopes, adjust_outcome, family, starts
        As for :func:`er_joint`, and only with that method.
    tipping_points
        Whether to search for them.
    level
        The confidence level.

    Returns
    -------
    TrialFit
        ``cace[nace=...]`` for each value.
        ``tipping_point`` is the nearest value at which the estimate is 0, and
        ``interval_tipping_point`` the nearest at which a limit is. Each is left out if none is found.

    Notes
    -----
    Each point is the estimator's own fit to Y − NACE·Z(1 − S). For ``wald``, CACE = (ITT − P_n·NACE)/P_c.

    References
    ----------
    Angrist, Imbens & Rubin (1996), Journal of the American Statistical Association 91, 444-455.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import er_sensitivity, principal
    >>> data = principal(np.random.default_rng(1), n=2000, cace=0.5).data
    >>> fit = er_sensitivity(data, assumed_nace=[0, 0.2])
    >>> round(fit["cace[nace=0]"].value, 2), round(fit["cace[nace=0.2]"].value, 2)
    (0.54, 0.35)
    """
    joint = {"shared_slopes": shared_slopes, "adjust_outcome": adjust_outcome, "family": family, "starts": starts}
    curve = nace_curve(trial, method, level, standard_error=standard_error, **joint)
    return curve.fit("assumed_nace", assumed_nace, tipping_points)


@with_roles()
def pi_sensitivity(
    trial: Trial,
    assumed_deviation: Sequence[float] | None = None,
    scale: Scale = "mean_difference",
    treated_ratio: float = 1.0,
    adjust_outcome: bool | None = None,
    assignment_model: AssignmentModel | None = None,
    score_model: ScoreModel = "by_arm",
    standard_error: SandwichKind | None = None,
    tipping_points: bool = True,
    level: float = 0.95,
) -> Fit:
    """``pi_weighting``'s CACE at each assumed deviation from principal ignorability, and where the conclusion tips.

    Parameters
    ----------
    assumed_deviation
        Of compliers from never-takers under control, given the covariates. With none (a difference of 0 or a ratio
        of 1) the estimate and SE are ``pi_weighting``'s.
    scale
        What the deviation measures.
    treated_ratio
        In a two-sided trial, the compliers' mean over the always-takers' under treatment.
    adjust_outcome, assignment_model, score_model, standard_error
        As for :func:`pi_weighting`.
    tipping_points
        Whether to search for them.
    level
        The confidence level.

    Returns
    -------
    TrialFit
        ``cace[mean_difference=...]`` for each value, or the same with another scale's name.
        ``tipping_point`` is the nearest value at which the estimate is 0, and
        ``interval_tipping_point`` the nearest at which a limit is. Each is left out if none is found.

    Notes
    -----
    Among untreated controls with the covariates X, compliers have the share q and the mean outcome is
    μ = q·μ_c + (1 − q)·μ_n. The deviation then gives μ_c: for a mean difference δ it is μ + δ·(1 − q). The estimate is
    ``pi_weighting``'s, less the compliers' weighted mean of μ_c − μ.

    References
    ----------
    Ding & Lu (2017), Journal of the Royal Statistical Society B 79, 757-777.

    Nguyen, Stuart, Scharfstein & Ogburn (2024), Statistics in Medicine 43, 3664-3688.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.principal import pi_sensitivity, principal
    >>> data = principal(np.random.default_rng(1), n=2000, cace=0.5).data
    >>> fit = pi_sensitivity(data, covariates=["x"], assumed_deviation=[0.2])
    >>> round(fit["cace[mean_difference=0.2]"].value, 2)
    0.42
    """
    weighting = {"adjust_outcome": adjust_outcome, "assignment_model": assignment_model, "score_model": score_model}
    curve = deviation_curve(trial, scale, level, treated_ratio, standard_error=standard_error, **weighting)
    return curve.fit("assumed_deviation", assumed_deviation, tipping_points)
