"""What the bundled ordinal studies compare, each under the names of its scenario's truths."""

from typing import Any, Literal

import numpy as np

from simstudy.contract import Estimate, FitError
from simstudy.methods.ordinal.association import linear_by_linear
from simstudy.methods.ordinal.bayes import cumulative_link_bayes
from simstudy.methods.ordinal.maximum_likelihood import cumulative_link
from simstudy.methods.ordinal.scenarios import survey_population
from simstudy.methods.parameters import Formula
from simstudy.methods.regression.linear import ols

_LEVELS = range(2, 9)


def least_squares(data: Any, formula: Formula) -> dict[str, Estimate]:
    """The ratings taken as numbers. With no covariate, this is Student's t test."""
    return {"mean_score_ate": ols(data, formula)["treated"]}


def level_effects(data: Any, model: Literal["linear", "free"]) -> dict[str, Estimate]:
    """Each level's effect against the first, by maximum likelihood."""
    if model == "linear":
        slope = cumulative_link(data, "y ~ level")["level"]
        return {f"effect[{k}]": Estimate((k - 1) * slope.value, (k - 1) * slope.se) for k in _LEVELS}
    if len(np.unique(data["level"])) < 8:
        raise FitError("a level is empty")
    fit = cumulative_link(data, "y ~ C(level)")
    return {f"effect[{k}]": fit[f"C(level)[{k}]"] for k in _LEVELS}


def monotonic_effects(
    data: Any, rng: np.random.Generator, concentration: float = 2.0, draws: int = 400, level: float = 0.95
) -> dict[str, Estimate]:
    """The same from the posterior of a monotonic predictor."""
    sampler = {"chains": 2, "draws": draws, "tune": 200, "rng": rng}
    order = {"level": [1, *_LEVELS]}
    fit = cumulative_link_bayes(
        data, "y ~ mo(level)", order=order, concentration=[concentration], level=level, **sampler
    )
    return {f"effect[{k}]": fit[f"mo(level)[{k}]"] for k in _LEVELS}


def survey_estimates(data: Any, method: Literal["raw", "adjusted", "post_stratified"]) -> dict[str, Estimate]:
    """The mean rating, and the total and direct effects of gender on it."""
    if method == "raw":
        gap = ols(data, "y ~ male", standard_error="hc2")["male"]
        return {"mean_score": ols(data, "y ~ 1")["Intercept"], "total_effect": gap, "direct_effect": gap}
    if method == "adjusted":
        total, direct = (
            cumulative_link(data, formula, "male") for formula in ("y ~ male + age", "y ~ male + age + education")
        )
        return {"total_effect": total["mean_score_ate"], "direct_effect": direct["mean_score_ate"]}
    fit, population = cumulative_link(data, "y ~ male + age + education"), survey_population()
    men, women = (
        fit.averages(target=population | {"weight": population["weight"] * (population["male"] == male)})["mean_score"]
        for male in (1, 0)
    )
    as_men, as_women = (fit.averages({"male": male}, population)["mean_score_at"] for male in (1, 0))
    return fit.estimates(
        {"mean_score": (men + women) / 2, "total_effect": men - women, "direct_effect": as_men - as_women}
    )


def association_test(
    data: Any, test: Literal["lr", "wald", "cmh", "g2_independence", "g2"] = "lr", row_scores: str = "integer"
) -> dict[str, Estimate]:
    """The corner log odds ratio, with the p-value of one test."""
    name = "corner_log_odds_ratio"
    fit = linear_by_linear(data, "row", "column", "count", row_scores=[row_scores], estimands=[name])
    if fit.table.shape != (4, 3):
        raise FitError("a row or column of the table is empty")
    return {name: Estimate(fit[name].value, fit[name].se, p_value=fit[test].p_value)}
