"""What the bundled ordinal studies compare, each under the names of its scenario's truths."""

from typing import Literal

import numpy as np

from simstudy.contract import Estimate, FitError
from simstudy.methods.formulas.parsing import Data
from simstudy.methods.ordinal.association import linear_by_linear
from simstudy.methods.ordinal.bayes import cumulative_link_bayes
from simstudy.methods.ordinal.maximum_likelihood import cumulative_link
from simstudy.methods.ordinal.scenarios import survey_population
from simstudy.methods.parameters import Formula
from simstudy.methods.regression.linear import ols

_LEVELS = range(2, 9)


def least_squares(data: Data, formula: Formula) -> dict[str, Estimate]:
    """The ratings taken as numbers. With no covariate, this is Student's t test.

    Parameters
    ----------
    data : mapping
        The columns that ``ordinal_trial`` draws.
    formula : str
        The outcome and the terms in R's notation, such as ``y ~ treated + x``.

    Returns
    -------
    dict of str to Estimate
        ``mean_score_ate``, the least-squares coefficient of ``treated``.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import ordinal_trial
    >>> from simstudy.methods.ordinal.comparators import least_squares
    >>> data = ordinal_trial(np.random.default_rng(1)).data
    >>> round(least_squares(data, "y ~ treated")["mean_score_ate"].value, 2)
    0.28
    """
    return {"mean_score_ate": ols(data, formula)["treated"]}


def level_effects(data: Data, model: Literal["linear", "free"]) -> dict[str, Estimate]:
    """Each level's effect against the first, by maximum likelihood.

    Parameters
    ----------
    data : mapping
        The columns that ``ordinal_levels`` draws.
    model : {"linear", "free"}
        Whether the ordered logit has one slope for the level, or a coefficient for each.

    Returns
    -------
    dict of str to Estimate
        ``effect[k]``, the log odds ratio of level k against level 1.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import ordinal_levels
    >>> from simstudy.methods.ordinal.comparators import level_effects
    >>> data = ordinal_levels(np.random.default_rng(1)).data
    >>> round(level_effects(data, "linear")["effect[8]"].value, 2)
    0.82
    """
    if model == "linear":
        slope = cumulative_link(data, "y ~ level")["level"]
        return {f"effect[{k}]": Estimate((k - 1) * slope.value, (k - 1) * slope.se) for k in _LEVELS}
    if len(np.unique(data["level"])) < 8:
        raise FitError("a level is empty")
    fit = cumulative_link(data, "y ~ C(level)")
    return {f"effect[{k}]": fit[f"C(level)[{k}]"] for k in _LEVELS}


def monotonic_effects(
    data: Data, rng: np.random.Generator, concentration: float = 2.0, draws: int = 400, level: float = 0.95
) -> dict[str, Estimate]:
    """Each level's effect against the first, from the posterior of a monotonic predictor.

    Parameters
    ----------
    data : mapping
        The columns that ``ordinal_levels`` draws.
    rng : numpy.random.Generator
        The source of all random numbers.
    concentration : float
        The Dirichlet prior of the steps' shares.
    draws : int
        The draws kept from each of two chains.
    level : float
        The confidence level of the limits that the fit computes itself.

    Returns
    -------
    dict of str to Estimate
        ``effect[k]``, the log odds ratio of level k against level 1, from ``y ~ mo(level)``.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import ordinal_levels
    >>> from simstudy.methods.ordinal.comparators import monotonic_effects
    >>> data = ordinal_levels(np.random.default_rng(1)).data
    >>> found = monotonic_effects(data, np.random.default_rng(2), draws=200)
    >>> found["effect[2]"].value < found["effect[8]"].value
    True
    """
    order = {"level": [1, *_LEVELS]}
    fit = cumulative_link_bayes(
        data,
        "y ~ mo(level)",
        order=order,
        concentration=[concentration],
        level=level,
        chains=2,
        draws=draws,
        tune=200,
        rng=rng,
    )
    return {f"effect[{k}]": fit[f"mo(level)[{k}]"] for k in _LEVELS}


def survey_estimates(data: Data, method: Literal["raw", "adjusted", "post_stratified"]) -> dict[str, Estimate]:
    """The mean rating, and the total and direct effects of gender on it.

    Parameters
    ----------
    data : mapping
        The columns that ``ordinal_survey`` draws.
    method : {"raw", "adjusted", "post_stratified"}
        Plain means, an ordered logit averaged over the sample, or one averaged over the population.

    Returns
    -------
    dict of str to Estimate
        ``total_effect`` and ``direct_effect``, and ``mean_score`` unless the method is ``adjusted``.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import ordinal_survey
    >>> from simstudy.methods.ordinal.comparators import survey_estimates
    >>> data = ordinal_survey(np.random.default_rng(1)).data
    >>> round(survey_estimates(data, "post_stratified")["mean_score"].value, 2)
    4.34
    """
    if method == "raw":
        gap = ols(data, "y ~ male", standard_error="hc2")["male"]
        return {"mean_score": ols(data, "y ~ 1")["Intercept"], "total_effect": gap, "direct_effect": gap}
    if method == "adjusted":
        total, direct = (
            cumulative_link(data, formula, "male") for formula in ("y ~ male + age", "y ~ male + age + education")
        )
        return {"total_effect": total["mean_score_ate"], "direct_effect": direct["mean_score_ate"]}
    fit = cumulative_link(data, "y ~ male + age + education")
    population = survey_population()
    men, women = (
        fit.averages(target=population | {"weight": population["weight"] * (population["male"] == male)})["mean_score"]
        for male in (1, 0)
    )
    as_men, as_women = (fit.averages({"male": male}, population)["mean_score_at"] for male in (1, 0))
    return fit.estimates(
        {"mean_score": (men + women) / 2, "total_effect": men - women, "direct_effect": as_men - as_women}
    )


def association_test(
    data: Data, test: Literal["lr", "wald", "cmh", "g2_independence", "g2"] = "lr", row_scores: str = "integer"
) -> dict[str, Estimate]:
    """The corner log odds ratio, with the p-value of one test.

    Parameters
    ----------
    data : mapping
        The columns that ``ordinal_table`` draws.
    test : {"lr", "wald", "cmh", "g2_independence", "g2"}
        Which of the tests of ``linear_by_linear`` gives the p-value.
    row_scores : str
        A rule for the rows' scores, or the column that holds them.

    Returns
    -------
    dict of str to Estimate
        ``corner_log_odds_ratio``.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import ordinal_table
    >>> from simstudy.methods.ordinal.comparators import association_test
    >>> data = ordinal_table(np.random.default_rng(1)).data
    >>> round(association_test(data, "cmh")["corner_log_odds_ratio"].value, 2)
    1.93
    """
    name = "corner_log_odds_ratio"
    fit = linear_by_linear(data, "row", "column", "count", row_scores=[row_scores], estimands=[name])
    if fit.table.shape != (4, 3):
        raise FitError("a row or column of the table is empty")
    return {name: Estimate(fit[name].value, fit[name].se, p_value=fit[test].p_value)}
