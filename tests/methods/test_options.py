"""Every option of every bundled estimator changes its result, or is refused."""

import inspect

import numpy as np
import pandas as pd
import pytest

from simstudy.contract import FitError, InputError
from simstudy.methods import ordinal, principal, regression
from simstudy.study.packs import installed_packs

ESTIMATORS = {
    path.stem: getattr(pack, path.stem)
    for path in next(pack for pack in installed_packs() if pack.name == "simstudy.methods").files("estimators")
    for pack in (principal, regression, ordinal)
    if hasattr(pack, path.stem)
}
# The framework supplies these, to any estimator that names them.
SUPPLIED = {"data", "rng", "level", "estimands"}
# An option takes the first of its values that is not the one in force.
OTHER_VALUES = {
    "outcome": ["other_y"],
    "assigned": ["other_z"],
    "received": ["other_s"],
    "treatment": ["other_z"],
    "covariates": [["x2"]],
    "treated": [["0"]],
    "weights": ["count"],
    "count": ["count"],
    "cluster": ["site"],
    "group": ["rating"],
    "categorical": [["band"]],
    "formula": ["event ~ z + x2"],
    "standard_error": ["hc3"],
    "nace": [0.3],
    "shared_slopes": [True],
    "adjust_outcome": [False],
    "family": ["bernoulli"],
    "starts": [7],
    "assignment_model": ["constant"],
    "score_model": ["multinomial"],
    "outcome_model": ["logistic"],
    "neighbours": [1],
    "assumed_nace": [[0.1]],
    "assumed_deviation": [[0.1]],
    "treated_ratio": [1.2],
    "tipping_points": [False],
    "intervals": ["z"],
    "train": [0.7],
    "baseline": ["1"],
    "kind": ["classification"],
    "cp": [0.2],
    "min_split": [200],
    "min_leaf": [100],
    "max_depth": [1],
    "folds": [3],
    "rule": ["random", "average"],
    "known_weights": [True],
    "link": ["probit"],
    "order": [[3, 2, 1, 0]],
    "scores": [[1, 2, 4, 8]],
    "row_scores": [["midrank"]],
    "column_scores": [["midrank"]],
    "row": ["z"],
    "column": ["z"],
    "category_specific": [["z"]],
    "at": [{"x": 1}],
    "target": [{"x": [0, 1], "weight": [1, 3]}],
    "target_weight": ["count"],
    "coefficient_sd": [2.0],
    "threshold_sd": [2.0],
    "centred": [True],
    "priors": [{"x": [1, 1]}],
    "concentration": [[5.0]],
    "chains": [3],
    "draws": [300],
    "tune": [250],
    "target_accept": [0.95],
}
OWN_VALUES = {
    ("er_sensitivity", "method"): ["er_joint", "wald"],
    ("random_intercept", "method"): ["ml"],
    ("pi_sensitivity", "scale"): ["standardized"],
    ("cumulative_link", "scale"): [["z"]],
    ("cumulative_link_bayes", "scale"): [["z"]],
    ("balke_pearl", "outcome"): ["other_event"],
    ("logistic", "standard_error"): ["robust"],
    ("multinomial", "standard_error"): ["robust"],
    ("ps_matching", "standard_error"): ["ols"],
}
ADJUSTED, OBSERVED = {"covariates": ["x"]}, {"outcome": "y", "treatment": "z", "covariates": ["x", "band"]}
RATED = {"formula": "rating ~ z + x + other_z", "treatment": "z"}
MODES = {
    "balke_pearl": [{"outcome": "event"}],
    "er_joint": [ADJUSTED, ADJUSTED | {"adjust_outcome": False}],
    "er_sensitivity": [ADJUSTED, ADJUSTED | {"method": "er_joint"}],
    "ols": [{"formula": "y ~ x + band"}],
    "logistic": [{"formula": "event ~ x + band"}],
    "multinomial": [{"formula": "rating ~ x + band"}],
    "random_intercept": [{"formula": "y ~ x + band", "group": "site"}],
    "tree": [{"formula": "rating ~ x + x2 + band", "cp": 0.001}],
    "ps_matching": [OBSERVED, OBSERVED | {"rule": "random"}],
    "ps_weighting": [OBSERVED],
    "cumulative_link": [RATED, {"formula": RATED["formula"]}],
    "cumulative_link_bayes": [RATED | {"chains": 2, "draws": 200, "tune": 200}],
    "linear_by_linear": [
        {"row": "band", "column": "rating"},
        {"row": "band", "column": "rating", "row_scores": ["integer"], "column_scores": ["integer"]},
    ],
}
# These ask for what the estimator does anyway in that mode, or speak to the report.
ALREADY_SO = {
    ("pi_weighting", "adjust_outcome", True),  # With always-takers the outcome is never adjusted.
    ("pi_sensitivity", "adjust_outcome", True),
    ("pi_sensitivity", "score_model", False),  # With two strata the multinomial logit is the treated arm's.
    ("er_sensitivity", "starts", True),  # More starts find the same maximum.
    ("as_treated", "assigned", False),
    ("as_treated", "assigned", True),
    ("itt", "received", False),
    ("itt", "received", True),
}


def table(two_sided):
    rng = np.random.default_rng(0)
    shape = {"always_taker_share": 0.3 * two_sided, "complier_slope": 0.5, "compliance_intercept": 1}
    frame = pd.DataFrame(principal.principal(rng, n=600, n_covariates=2, **shape).data)
    frame["y"] += 10
    return frame.assign(
        other_y=frame["y"] + rng.normal(size=600),
        other_z=np.where(frame.index % 9 == 0, frame["s"], frame["z"]),
        other_s=frame["s"] * (frame.index % 9 > 0),
        event=1 * (frame["y"] > 11),
        other_event=1 * (frame["y"] > 11.5),
        rating=pd.qcut(frame["y"], 4, labels=False),
        band=rng.integers(4, size=600),
        site=frame.index // 10,
        count=1 + frame.index % 3,
    )


def result(estimator, frame, options):
    fit = estimator(frame, **options)
    return repr(dict(fit)), fit.notes


def cases():
    for name in ESTIMATORS:
        marks = [pytest.mark.slow] if name.endswith("bayes") else []
        for number, mode in enumerate(MODES.get(name, [ADJUSTED])):
            for two_sided in (False, True)[: 1 + (hasattr(principal, name) and name != "pi_matching")]:
                yield pytest.param(name, mode, two_sided, id=f"{name}-{number}-{two_sided}", marks=marks)


@pytest.mark.parametrize(("name", "mode", "two_sided"), list(cases()))
def test_each_option_changes_the_result_or_is_refused(name, mode, two_sided):
    if name.endswith("bayes"):
        pytest.importorskip("nutpie")
    estimator, frame, ignored = ESTIMATORS[name], table(two_sided), []
    usual = result(estimator, frame, mode)
    for option in inspect.signature(estimator).parameters.keys() - SUPPLIED:
        others = [
            value for value in OWN_VALUES.get((name, option)) or OTHER_VALUES[option] if value != mode.get(option)
        ]
        if not others or (name, option, two_sided) in ALREADY_SO:
            continue
        try:
            if result(estimator, frame, mode | {option: others[0]}) == usual:
                ignored.append(option)
        except (FitError, InputError):
            continue
    assert not ignored


@pytest.mark.parametrize(
    ("name", "options", "two_sided", "message"),
    [
        ("balke_pearl", {"outcome": "event", "covariates": ["x"]}, False, "no covariates"),
        ("balke_pearl", {"outcome": "event", "cluster": "site"}, False, "no SE"),
        ("average_effect_bounds", {"cluster": "site"}, False, "no SE"),
        ("pi_weighting", {"adjust_outcome": True}, True, "leave out adjust_outcome"),
        ("pi_weighting", {"assignment_model": "logistic"}, False, "only a trial with always-takers"),
        ("pi_weighting", {"assignment_model": "logistic", "score_model": "multinomial"}, True, "by_arm"),
        ("pi_sensitivity", {"score_model": "multinomial"}, True, "by_arm"),
        ("er_sensitivity", {"shared_slopes": True}, False, "no use for shared_slopes"),
        ("linear_by_linear", {"row": "band", "column": "rating", "scores": ["midrank", "integer"]}, False, "one word"),
    ],
)
def test_an_option_that_cannot_be_obeyed_is_refused(name, options, two_sided, message):
    with pytest.raises((FitError, InputError), match=message):
        ESTIMATORS[name](table(two_sided), **options)
