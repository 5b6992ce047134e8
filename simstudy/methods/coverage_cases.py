"""The study ``small_samples``: designs on which plain sandwich intervals are too narrow, each with its estimator."""

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from simstudy.contract import Estimate, Fit, FitError, InputError, Sample, block_form, nearest, one_data_set
from simstudy.methods import principal, regression
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.odds_ratios import wald_inference
from simstudy.methods.ordinal import cumulative_link
from simstudy.methods.parameters import Size

Columns = Mapping[str, Floats]


def cluster_trial(
    rng: np.random.Generator,
    clusters: Annotated[int, Ge(2)] = 40,
    treated_clusters: Annotated[int, Ge(1)] = 3,
    cluster_size: Size = 10,
    icc: Annotated[float, Ge(0), Le(1)] = 0.3,
) -> Sample:
    """A cluster-randomised trial of a treatment that has no effect.

    Parameters
    ----------
    rng
        The replication's generator.
    clusters, treated_clusters, cluster_size
        The design.
    icc
        The share of the outcome's variance that lies between clusters.

    Returns
    -------
    Sample
        The columns ``group``, ``z``, ``s`` and a covariate ``x``, the outcome ``y``, and ``y`` cut into an ``event``
        and a ``rating`` from 0 to 2. Three fifths of people comply. Every truth is 0.
    """
    if treated_clusters >= clusters:
        raise InputError("treated_clusters must be fewer than clusters.")
    group = np.arange(clusters).repeat(cluster_size)
    x, error = rng.standard_normal((2, len(group)))
    y = math.sqrt(icc) * rng.standard_normal(clusters)[group] + math.sqrt(1 - icc) * error
    z = 1.0 * (group < treated_clusters)
    data = {"group": group, "z": z, "s": z * (rng.random(len(z)) < 0.6), "x": x, "y": y}
    data |= {"event": 1 * (y > 0), "rating": np.searchsorted([-0.43, 0.43], y)}
    return Sample(data, dict.fromkeys(("itt", "cace", "z"), 0.0))


def _unequal_variances(rng: np.random.Generator) -> Sample:
    """The scenario ``confounded``, with scarce controls whose errors have three times the SD of the treated rows'."""
    sample = regression.confounded(rng, n=400, intercept=-0.5, strength=1.0)
    sample.data["y"] += math.sqrt(8) * rng.standard_normal(400) * (1 - sample.data["treated"])
    return sample


@dataclass(frozen=True)
class Case:
    """A design, an estimator whose model is right for it, and the ``standard_error`` that gives its plain SE."""

    draw: Callable[[np.random.Generator], Sample]
    estimator: Callable[..., Fit]
    estimand: str
    options: Mapping[str, object]
    plain: str = "hc0"


_TWENTY = partial(principal.principal, n=20, n_covariates=4)
_FIFTY = partial(principal.principal, n=50)
_FIFTY_BINARY = partial(principal.principal, n=50, binary=True)
_ONE_OF_SIXTY = partial(cluster_trial, clusters=60, treated_clusters=1)
_ADJUSTED = {"covariates": ["x"]}
_CLUSTERED = {"cluster": "group"}
_SCORED = {"outcome": "y", "treatment": "treated", "covariates": ["x1", "x2"], "estimands": ["att"]}
CASES = {
    "itt_20": Case(_TWENTY, principal.itt, "itt", {"covariates": ["x", "x2", "x3", "x4"]}),
    "ols_3_of_40": Case(cluster_trial, regression.ols, "z", {"formula": "y ~ z", **_CLUSTERED}, "hc1"),
    "ols_1_of_60": Case(_ONE_OF_SIXTY, regression.ols, "z", {"formula": "y ~ z", **_CLUSTERED}, "hc1"),
    "logistic_3_of_40": Case(cluster_trial, regression.logistic, "z", {"formula": "event ~ z", **_CLUSTERED}),
    "cumulative_link_3_of_40": Case(cluster_trial, cumulative_link, "z", {"formula": "rating ~ z", **_CLUSTERED}),
    "pi_weighting_3_of_40": Case(cluster_trial, principal.pi_weighting, "cace", _ADJUSTED | _CLUSTERED),
    "er_joint_50": Case(_FIFTY, principal.er_joint, "cace", _ADJUSTED),
    "pi_joint_50": Case(_FIFTY_BINARY, principal.pi_joint, "cace", _ADJUSTED),
    "pi_weighting_50": Case(_FIFTY_BINARY, principal.pi_weighting, "cace", _ADJUSTED),
    "pi_multiply_robust_50": Case(_FIFTY_BINARY, principal.pi_multiply_robust, "cace", _ADJUSTED),
    "pi_matching_50": Case(_FIFTY_BINARY, principal.pi_matching, "cace", _ADJUSTED),
    "ps_matching_unequal": Case(_unequal_variances, regression.ps_matching, "att", _SCORED, "pooled"),
}


def small_sample(rng: np.random.Generator, case: str = "itt_20") -> Sample:
    """One of the designs on which a plain sandwich interval is too narrow.

    Parameters
    ----------
    rng
        The replication's generator.
    case
        A name in ``CASES``.

    Returns
    -------
    Sample
        The design's data, with one truth, ``effect``.
    """
    if case not in CASES:
        raise InputError(f"There is no case '{case}'. {nearest(case, CASES)}")
    sample = CASES[case].draw(rng)
    return Sample(sample.data, {"effect": sample.truth[CASES[case].estimand]})


def plain_interval(data: Columns, cell: Mapping[str, str]) -> dict[str, Estimate]:
    """The case's estimator with its uncorrected SE.

    Parameters
    ----------
    data
        From :func:`small_sample`.
    cell
        The study's parameters, which name the case.

    Returns
    -------
    dict
        The estimate of ``effect``.
    """
    case = CASES[cell["case"]]
    return {"effect": _with_se(case.estimator(data, **case.options, standard_error=case.plain)[case.estimand])}


def default_interval(
    data: Columns, cell: Mapping[str, str], rng: np.random.Generator, resamples: Size = 1000, level: float = 0.95
) -> dict[str, Estimate]:
    """The interval that ``simstudy fit`` reports for the case's estimator.

    Where the estimator asks for the bootstrap, this follows ``fit``'s rules for resampling people. It does so in one
    block, since ``fit`` starts a study for each bootstrap, which takes too long to repeat a thousand times.

    Parameters
    ----------
    data
        From :func:`small_sample`.
    cell
        The study's parameters, which name the case.
    rng
        Draws the resamples.
    resamples, level
        As ``fit``'s ``bootstrap`` and ``level``.

    Returns
    -------
    dict
        The estimate of ``effect``. Where ``fit`` would give no limits, the fit fails.
    """
    case = CASES[cell["case"]]
    fit = case.estimator(data, **case.options)
    own = _with_se(fit[case.estimand])
    if not fit.needs_bootstrap:
        return {"effect": own}
    rows = rng.integers(len(data["y"]), size=(resamples, len(data["y"])))
    values = _refitted(case, {name: np.asarray(column)[rows] for name, column in data.items()})
    if len(values) < 0.8 * resamples:
        raise FitError("over a fifth of the resamples have no estimate")
    lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2])
    se = values.std(ddof=1)
    df = (fit.bootstrap_df or {}).get(case.estimand, math.inf)
    if df < 50:
        t_lower, t_upper, _ = wald_inference(own.value, se, level, df)
        lower, upper = min(lower, t_lower), max(upper, t_upper)
    return {"effect": Estimate(own.value, se, lower=lower, upper=upper)}


def _with_se(found: Estimate) -> Estimate:
    if found.se is None or math.isnan(found.se):
        raise FitError("the estimate has no SE")
    return found


def _refitted(case: Case, block: Columns) -> Floats:
    """The estimate in each resample that has one."""
    if together := block_form(case.estimator):
        values = together(block, **case.options, estimands=[case.estimand])[case.estimand].value
        return np.asarray(values[np.isfinite(values)])
    found = []
    for position in range(len(block["y"])):
        with contextlib.suppress(FitError):
            fit = case.estimator(one_data_set(block, position), **case.options, standard_error=case.plain)
            found.append(fit[case.estimand].value)
    return np.array(found)
