"""Ordinal data with exact truths."""

import functools
import math
from statistics import NormalDist
from typing import Literal

import numpy as np

from simstudy.contract import Sample
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.regression import expit
from simstudy.methods.parameters import Finite, NotNegative, Positive, Size

_CONTROL_SHARES = {"skewed": (0.30, 0.37, 0.19, 0.11, 0.03), "even": (0.2,) * 5}
_LEVEL_EFFECTS = {
    "even": np.arange(8) / 7,
    "jump": 1.0 * (np.arange(8) >= 2),
    "u_shaped": 1 - (np.arange(8) / 3.5 - 1) ** 2,
}
_LOGIT_THRESHOLDS = np.array([-2.0, -1.2, -0.5, 0.3, 1.0, 1.9])
_ROW_SCORES = {"linear": (-1.5, -0.5, 0.5, 1.5), "u_shaped": (1, -1, -1, 1), "stretched": (1 / 3, 2 / 3, 1, 10 / 3)}
_MARGINS = {"even": ((0.25,) * 4, (1 / 3,) * 3), "uneven": ((0.6, 0.28, 0.08, 0.04), (0.7, 0.22, 0.08))}


def ordinal_trial(
    rng: np.random.Generator,
    n: Size = 350,
    effect: Finite = 0.4,
    slope: Finite = 0.7,
    spread: Positive = 1.0,
    shares: Literal["skewed", "even"] = "skewed",
) -> Sample:
    """A trial whose rating y, from 1 to 5, cuts effect·treated + slope·x + ε. Treatment multiplies ε by spread.

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of all random numbers.
    n : int
        The number of people.
    effect : float
        The treatment's effect on the latent variable.
    slope : float
        The effect of the standard normal covariate x.
    spread : float
        The SD of the normal error ε among the treated. Among controls it is 1.
    shares : {"skewed", "even"}
        The controls' shares of the ratings: 30, 37, 19, 11 and 3%, or 20% each.

    Returns
    -------
    Sample
        The columns ``y``, ``treated`` and ``x``. The truths are ``latent_ate``, ``marginal_latent_ate``,
        ``mean_score_ate``, ``category_ate[k]``, and ``mean_score_cate`` at x = 0.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import ordinal_trial
    >>> sample = ordinal_trial(np.random.default_rng(1), effect=0.4)
    >>> list(sample.data)
    ['y', 'treated', 'x']
    >>> round(float(sample.truth["mean_score_ate"]), 2)
    0.34
    """
    thresholds, truth = _trial_truth(effect, slope, spread, shares)
    treated = rng.integers(2, size=n)
    x = rng.standard_normal(n)
    latent = effect * treated + slope * x + rng.standard_normal(n) * np.where(treated, spread, 1.0)
    return Sample({"y": 1 + np.searchsorted(thresholds, latent), "treated": treated, "x": x}, truth)


@functools.lru_cache(maxsize=64)
def _trial_truth(effect: float, slope: float, spread: float, shares: str) -> tuple[Floats, dict[str, float]]:
    """Over x, the latent variable is normal with variance slope² + the error's."""
    control = NormalDist(0, math.hypot(slope, 1))
    thresholds = np.array([control.inv_cdf(share) for share in np.cumsum(_CONTROL_SHARES[shares])[:-1]])

    def differences(treated: NormalDist, untreated: NormalDist) -> Floats:
        return np.diff([0, *(treated.cdf(cut) - untreated.cdf(cut) for cut in thresholds), 0])

    average = differences(NormalDist(effect, math.hypot(slope, spread)), control)
    at_mean = differences(NormalDist(effect, spread), NormalDist())
    scores = np.arange(1, 6)
    truth = {"latent_ate": effect, "marginal_latent_ate": effect / control.stdev}
    truth |= {"mean_score_ate": float(average @ scores), "mean_score_cate": float(at_mean @ scores)}
    return thresholds, truth | {f"category_ate[{k}]": value for k, value in enumerate(average, 1)}


def ordinal_levels(
    rng: np.random.Generator,
    n: Size = 200,
    shape: Literal["even", "jump", "u_shaped"] = "even",
    effect: Finite = 1.0,
    rare_ends: bool = False,
) -> Sample:
    """An ordered logit of y, from 1 to 7, on a predictor with 8 levels. Rare ends hold 3% of the people each.

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of all random numbers.
    n : int
        The number of people.
    shape : {"even", "jump", "u_shaped"}
        Whether the effect rises in equal steps, all at level 3, or up to the middle and down again.
    effect : float
        The height of that shape, in log odds.
    rare_ends : bool
        Whether the first and last levels are rare. Otherwise all are equally likely.

    Returns
    -------
    Sample
        The columns ``y`` and ``level``. The truths are ``effect[k]``, the log odds ratio of level k against level 1.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import ordinal_levels
    >>> sample = ordinal_levels(np.random.default_rng(1), shape="jump")
    >>> list(sample.data)
    ['y', 'level']
    >>> round(float(sample.truth["effect[3]"]), 2)
    1.0
    """
    shares = np.array([0.03, *[0.94 / 6] * 6, 0.03]) if rare_ends else None
    level = rng.choice(8, n, p=shares)
    effects = effect * _LEVEL_EFFECTS[shape]
    y = 1 + np.searchsorted(_LOGIT_THRESHOLDS, effects[level] + rng.logistic(size=n))
    return Sample({"y": y, "level": level + 1}, {f"effect[{k + 1}]": effects[k] for k in range(1, 8)})


@functools.cache
def survey_population() -> dict[str, np.ndarray]:
    """Its 24 cells and their weights. Age and gender are independent, and both bear on education."""
    age, male, education = np.indices((4, 2, 3)).reshape(3, -1)
    chances = _ordered_logit(np.array([-0.8, 0.8]), 0.8 * male - 0.3 * (age - 1.5) - 0.4)
    return {"age": age, "male": male, "education": education, "weight": chances[np.arange(24), education] / 8}


def ordinal_survey(
    rng: np.random.Generator,
    n: Size = 400,
    selection: Literal["none", "age", "covariates", "outcome"] = "age",
    strength: NotNegative = 1.0,
) -> Sample:
    """Volunteers' ratings, from 1 to 7. Who takes part depends on nothing, on covariates or on the rating.

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of all random numbers.
    n : int
        The number who take part.
    selection : {"none", "age", "covariates", "outcome"}
        What taking part depends on.
    strength : float
        Multiplies the slopes of the log odds of taking part.

    Returns
    -------
    Sample
        The columns ``y``, ``age``, ``male`` and ``education``. The truths are the population's ``mean_score``,
        gender's ``total_effect`` on it, and its ``direct_effect`` with education held fixed.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import ordinal_survey
    >>> sample = ordinal_survey(np.random.default_rng(1), selection="outcome")
    >>> list(sample.data)
    ['y', 'age', 'male', 'education']
    >>> round(float(sample.truth["mean_score"]), 2)
    4.3
    """
    chances, truth = _survey_truth(selection, strength)
    cell, rating = np.divmod(rng.choice(chances.size, n, p=chances.ravel()), 7)
    population = survey_population()
    return Sample({"y": rating + 1} | {name: population[name][cell] for name in ("age", "male", "education")}, truth)


@functools.lru_cache(maxsize=64)
def _survey_truth(selection: str, strength: float) -> tuple[Floats, dict[str, float]]:
    """The chance of each cell and rating among those who take part, and the population's truths."""
    age, male, education, weight = survey_population().values()

    def ratings(gender: np.ndarray | int) -> Floats:
        return _ordered_logit(_LOGIT_THRESHOLDS, 0.4 * (age - 1.5) + 0.4 * gender + 0.6 * (education - 1))

    scores = np.arange(1, 8)
    in_population = ratings(male)
    pull = {
        "none": 0 * age[:, None],
        "age": 1.5 - age[:, None],
        "covariates": (1.5 - age + 1.5 * (education - 1) + 2 * male - 1)[:, None],
        "outcome": (scores - 4) / 2,
    }[selection]
    joint = weight[:, None] * in_population * expit(strength * pull - 1)
    means = in_population @ scores
    truth = {
        "mean_score": float(weight @ means),
        "total_effect": float(2 * (weight * (2 * male - 1)) @ means),
        "direct_effect": float(weight @ (ratings(1) - ratings(0)) @ scores),
    }
    return joint / joint.sum(), truth


def _ordered_logit(thresholds: Floats, location: Floats) -> Floats:
    return np.diff(expit(thresholds - location[:, None]), prepend=0, append=1)


def ordinal_table(
    rng: np.random.Generator,
    n: Size = 200,
    beta: Finite = 0.2,
    pattern: Literal["linear", "u_shaped", "stretched"] = "linear",
    margins: Literal["free", "even", "uneven"] = "free",
) -> Sample:
    """A 4 × 3 table with log p = beta·score·(column − 2), scaled to the given margins unless they are free.

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of all random numbers.
    n : int
        The number of people.
    beta : float
        The strength of the association.
    pattern : {"linear", "u_shaped", "stretched"}
        The rows' true scores: equally spaced, high at both ends, or with the last row far from the others.
    margins : {"free", "even", "uneven"}
        The shares of the rows and of the columns.

    Returns
    -------
    Sample
        A row for each cell, with ``row``, ``column``, ``count`` and the true ``score``. The truth is
        ``corner_log_odds_ratio``. A linear pattern adds ``beta``, ``beta_wald`` and ``local_odds_ratio``.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import ordinal_table
    >>> sample = ordinal_table(np.random.default_rng(1), beta=0.2)
    >>> list(sample.data)
    ['row', 'column', 'count', 'score']
    >>> round(float(sample.truth["corner_log_odds_ratio"]), 2)
    1.2
    """
    chances, truth = _table_truth(beta, pattern, margins)
    row, column = np.indices((4, 3)).reshape(2, -1)
    scores = np.array(_ROW_SCORES[pattern])[row]
    return Sample({"row": row + 1, "column": column + 1, "count": rng.multinomial(n, chances), "score": scores}, truth)


@functools.lru_cache(maxsize=64)
def _table_truth(beta: float, pattern: str, margins: str) -> tuple[Floats, dict[str, float]]:
    """Iterative proportional fitting changes the margins and no odds ratio."""
    u = np.array(_ROW_SCORES[pattern])
    table = np.exp(beta * np.outer(u, [-1, 0, 1]))
    if margins != "free":
        for _ in range(200):
            table *= (_MARGINS[margins][0] / table.sum(axis=1))[:, None]
            table *= _MARGINS[margins][1] / table.sum(axis=0)
    truth = {"corner_log_odds_ratio": 2 * beta * (u[-1] - u[0])}
    if pattern == "linear":
        truth |= {"beta": beta, "beta_wald": beta, "local_odds_ratio": math.exp(beta)}
    return table.ravel() / table.sum(), truth
