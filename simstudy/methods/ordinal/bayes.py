"""The cumulative link model from posterior draws."""

import functools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from annotated_types import Ge, Gt, Le, Lt

from simstudy.contract import Estimate, FitError, InputError, Role, listed, nearest
from simstudy.methods.formulas.parsing import Data
from simstudy.methods.numerics import nuts
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.ordinal.fit import OrdinalFit, parameter_stacks
from simstudy.methods.ordinal.maximum_likelihood import StandardisedModel
from simstudy.methods.ordinal.model import Order, OrdinalModel, Reporting, Specification
from simstudy.methods.ordinal.posterior import constrained, log_posterior
from simstudy.methods.ordinal.uncertainty import Posterior
from simstudy.methods.parameters import Counts, Formula, Identifier, Positive, Terms
from simstudy.methods.wording import significant

_WORTH_THREADS = 10_000  # With fewer values in the design, chains would only queue for the GIL.
_NOTABLE_SHIFT = 0.5  # A note is given if the priors move an estimate by so many posterior SDs.
_CONFLICT = 3.0  # The default priors are refused if they move it by so many SEs of maximum likelihood.


class BayesFit(OrdinalFit):
    """The result of :func:`cumulative_link_bayes`: an :class:`OrdinalFit` with its posterior draws.

    Attributes
    ----------
    draws : DataFrame
        The parameters, by chain and draw.
    diagnostics : DataFrame
        R-hat and the effective sample sizes of each parameter.
    concentration : ndarray
        The Dirichlet prior of the monotonic shares.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import cumulative_link_bayes, ordinal_trial
    >>> data = ordinal_trial(np.random.default_rng(1)).data
    >>> fit = cumulative_link_bayes(data, "y ~ treated + x", link="probit", chains=2, draws=300)
    >>> fit.draws["x"].shape
    (600,)
    """

    draws: pd.DataFrame
    diagnostics: pd.DataFrame
    concentration: Floats


def cumulative_link_bayes(
    data: Data,
    formula: Formula,
    treatment: Annotated[str | None, Role.ARM] = None,
    link: Literal["logit", "probit"] = "logit",
    *,
    order: Order = (),
    scores: Sequence[float] = (),
    category_specific: Terms = (),
    scale: Terms = (),
    at: Mapping[str, Any] | None = None,
    target: Any = None,
    target_weight: str | None = None,
    treated: Sequence[str] = (),
    weights: Counts = None,
    cluster: Identifier = None,
    level: float = 0.95,
    coefficient_sd: Positive | None = None,
    threshold_sd: Positive = 1.0,
    centred: bool | None = None,
    priors: Mapping[str, Sequence[float]] | None = None,
    concentration: Sequence[float] = (),
    chains: Annotated[int, Ge(2), Le(64)] = 4,
    draws: Annotated[int, Ge(50), Le(100_000)] = 1000,
    tune: Annotated[int, Ge(50), Le(100_000)] = 400,
    target_accept: Annotated[float, Gt(0), Lt(1)] = 0.9,
    rng: np.random.Generator | None = None,
    estimands: Sequence[str] | None = None,
) -> BayesFit:
    """``cumulative_link`` by NUTS: posterior means and SDs, with equal-tailed intervals.

    The model is that of :func:`cumulative_link`. The probit's priors are Kurz's: coefficients Normal(0, 1), and
    thresholds Normal(F⁻¹(k/J), 1). The logit's are McElreath's: Normal(0, 0.5) and Normal(0, 1).

    Parameters
    ----------
    data : DataFrame or mapping
        The columns, by name. Rows with a missing value in a column that is used are dropped.
    formula : str
        The outcome and the terms in R's notation, such as ``y ~ treated + x``. ``mo(x)`` is a monotonic predictor.
    treatment : str, optional
        A predictor with two arms, whose effects are found by g-computation.
    link : {"logit", "probit"}
        The distribution F of the latent error.
    order : sequence or mapping
        The outcome's labels from lowest to highest, or a mapping from columns to such lists.
    scores : sequence of float
        Each category's value in a mean score. By default numbers score themselves, and labels 1, 2 and so on.
    category_specific : sequence of str
        Terms that have a coefficient for each threshold.
    scale : sequence of str
        Terms that change the log of the latent SD.
    at : mapping, optional
        Values of covariates, at which conditional effects or predictions are added.
    target : DataFrame, mapping or path, optional
        Covariates and weights of the population to average over. By default, the sample.
    target_weight : str, optional
        The target's column of weights, by default ``weight``.
    treated : sequence of str
        The label that means treated, if the treatment is not coded 0 and 1.
    weights : str, optional
        The column that says how many people each row stands for.
    cluster : str, optional
        Refused, since a posterior has no cluster-robust SE.
    level : float
        The posterior probability of each interval.
    coefficient_sd : float, optional
        The prior SD of each coefficient, by default 1 for the probit and 0.5 for the logit.
    threshold_sd : float
        The prior SD of each threshold.
    centred : bool, optional
        Whether the thresholds' prior applies at the predictors' means, and not at 0. By default it does for the
        probit, and for any predictor whose range leaves out 0.
    priors : mapping, optional
        The prior mean and SD of named coefficients.
    concentration : sequence of float
        The Dirichlet prior of the monotonic shares: one number, or one for each step. By default 2.
    chains : int
        The number of chains.
    draws : int
        The draws kept from each chain.
    tune : int
        The draws that each chain first spends on tuning.
    target_accept : float
        The acceptance rate that tuning aims at. Raise it if there are divergences.
    rng : numpy.random.Generator, optional
        Seeds the sampler. By default it has a fixed seed.
    estimands : sequence of str, optional
        The estimands that are wanted, so that work on others may be skipped. A study fills this in.

    Returns
    -------
    BayesFit
        The estimands of :func:`cumulative_link` without ``loglik``, and ``max_rhat``, ``min_ess_bulk`` and
        ``min_ess_tail``. A ``p_value`` is twice the posterior probability of the less likely sign.

    References
    ----------
    Hoffman & Gelman (2014). The No-U-Turn sampler. JMLR 15, 1593-1623.

    Bürkner & Charpentier (2020). Modelling monotonic effects of ordinal predictors in Bayesian regression models.
    British Journal of Mathematical and Statistical Psychology 73, 420-451.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import cumulative_link_bayes, ordinal_trial
    >>> data = ordinal_trial(np.random.default_rng(1)).data
    >>> fit = cumulative_link_bayes(data, "y ~ treated + x", link="probit", chains=2, draws=300)
    >>> fit["treated"].lower < 0.4 < fit["treated"].upper
    True
    """
    specification = Specification(
        formula, treatment, link, order, scores, category_specific, scale, treated, weights, cluster
    )
    model = OrdinalModel(data, specification, Reporting(at, target, target_weight, level), keep_empty=True)
    if len(model.cluster):
        raise InputError("A posterior has no cluster-robust SE. With cluster=, use cumulative_link.")
    if listed(concentration) and not model.slopes.shares:
        raise InputError("concentration is the prior of a monotonic predictor, and the formula has no mo().")
    model.refuse_collinear()
    is_probit = model.link == "probit"
    slopes = model.slopes
    by_default = coefficient_sd is None and not priors
    coefficient_sd = coefficient_sd or (1.0 if is_probit else 0.5)
    names, prior = _priors(model, coefficient_sd, threshold_sd, priors or {}, listed(concentration) or [2.0])
    means = model.weight @ model.columns / model.weight.sum()
    # A prior on the thresholds at year 0 would be a far narrower one on the slope of year.
    far = (model.columns.min(axis=0) > 0) | (model.columns.max(axis=0) < 0)
    at_mean = far | is_probit if centred is None else np.full(len(means), centred)
    layout = model.shape, np.array([slopes.source, slopes.share]), slopes.simplex, np.array([means, means * at_mean])
    points = nuts.sample(
        functools.partial(log_posterior, *layout, prior, model.columns, model.category, model.weight),
        functools.partial(_start, model, prior),
        rng or np.random.default_rng(1),
        chains=chains,
        draws=draws,
        tune=tune,
        target_accept=target_accept,
        cores=None if model.columns.size > _WORTH_THREADS else 1,
    )
    thetas, naturals = constrained(np.ascontiguousarray(points.reshape(chains * draws, -1)), *layout)
    stacks = parameter_stacks(model, thetas)
    checks = nuts.diagnose(list(stacks), np.reshape(list(stacks.values()), (-1, chains, draws)))
    fit = BayesFit(model, Posterior(thetas), estimands)
    fit.draws = pd.DataFrame(stacks, pd.MultiIndex.from_product([range(chains), range(draws)], names=["chain", "draw"]))
    fit.diagnostics = pd.DataFrame(checks, list(stacks))
    fit.concentration = prior[0, len(names) :]
    rhat, bulk, tail = float(checks["rhat"].max()), float(checks["ess_bulk"].min()), float(checks["ess_tail"].min())
    fit.add({"max_rhat": Estimate(rhat), "min_ess_bulk": Estimate(bulk), "min_ess_tail": Estimate(tail)})
    fit.notes.append(
        f"Posterior means and SDs from {chains} chains of {draws:,} draws, with no divergence. p_value is twice the "
        f"probability of the less likely sign. Priors: coefficient SD {coefficient_sd:g}, "
        f"threshold SD {threshold_sd:g}."
    )
    if rhat > 1.01 or min(bulk, tail) < 100 * chains:
        fit.notes.append("R-hat is above 1.01 or the effective sample is small, so raise draws before you report this.")
    fit.notes += _prior_influence(fit, naturals[:, len(names) :].mean(axis=0), by_default)
    fit.not_resampled = "its intervals are the posterior's"
    return fit


def _priors(
    model: OrdinalModel,
    coefficient_sd: float,
    threshold_sd: float,
    named: Mapping[str, Sequence[float]],
    concentration: list[float],
) -> tuple[list[str | None], Floats]:
    """The name of each normal parameter, or None for a threshold; and ``prior`` for :func:`log_posterior`."""
    cuts, q, *_ = model.shape.tolist()
    slopes = model.slopes
    names = [*[None, *model.specific] * cuts, *slopes.names, *model.scale_names]
    prior = np.zeros((2, len(names) + len(slopes.shares)))
    prior[1] = coefficient_sd
    prior[1, : cuts * q : q] = threshold_sd
    if model.link == "probit":
        prior[0, : cuts * q : q] = model.quantiles(np.arange(1, cuts + 1) / (cuts + 1))
    for name, given in dict(named).items():
        if name not in names:
            raise InputError(f"priors names '{name}', which is no coefficient. {nearest(name, filter(None, names))}")
        if np.shape(given) != (2,) or not given[1] > 0:
            raise InputError(f"The prior of '{name}' must be [mean, SD], with a positive SD.")
        for place in (place for place, known in enumerate(names) if known == name):
            prior[:, place] = -given[0] if place < cuts * q else given[0], given[1]  # θ holds −b_k
    if slopes.shares and (len(concentration) not in (1, len(slopes.shares)) or min(concentration) <= 0):
        raise InputError(f"concentration needs one positive number, or one for each of the {len(slopes.shares)} steps.")
    prior[0, len(names) :] = concentration if slopes.shares else 0
    return names, prior


def _start(model: OrdinalModel, prior: Floats, rng: np.random.Generator) -> Floats:
    """A chain's first point. These spread widely on each predictor's scale, so that R-hat means something."""
    cuts, q, *_ = model.shape.tolist()
    slopes = model.slopes
    point = np.zeros(prior.shape[1])
    jitter = 2 * rng.random(len(point)) - 1
    thresholds = model.observed_thresholds()
    point[: cuts * q : q] = np.append(thresholds[0], np.log(np.diff(thresholds))) + 0.5 * jitter[: cuts * q : q]
    reach = np.bincount(slopes.source, np.ptp(model.parts(model.columns)[1], axis=0), len(slopes.names))
    places = slice(cuts * q, cuts * q + len(reach))
    point[places] = jitter[places] / reach / np.sqrt(len(reach) or 1)
    places = slice(len(point) - len(slopes.shares), None)
    point[places] = np.log(prior[0, places]) + jitter[places]
    return point


def _prior_influence(fit: BayesFit, shares: Floats, by_default: bool) -> list[str]:
    """Notes on how far the priors move the estimates from maximum likelihood, with the monotonic shares held."""
    model = fit.model
    try:
        theta, _, root = StandardisedModel(model, model.slopes.by_coefficient(shares)).solve()
    except FitError:
        return ["The likelihood alone has no maximum here, so the priors decide part of the answer."]
    advice = "Standardise the predictors with scale(), or set coefficient_sd"
    moved = []
    for name, stack in parameter_stacks(model, np.vstack([theta, root])).items():
        if name.startswith("threshold[") or (name in model.location and name not in model.slopes.names):
            continue
        shift = abs(fit[name].value - stack[0])
        if by_default and shift > _CONFLICT * np.linalg.norm(stack[1:]):
            raise FitError(
                f"the default priors do not suit '{name}': the data say {significant(stack[0])}, and the posterior "
                f"{significant(fit[name].value)}. {advice}"
            )
        if shift > _NOTABLE_SHIFT * fit[name].se:
            moved.append(f"{name} from {significant(stack[0])} to {significant(fit[name].value)}")
    return [f"The priors move {', '.join(moved)}. {advice} if that is not meant."] if moved else []
