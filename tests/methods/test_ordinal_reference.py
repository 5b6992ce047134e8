"""The ordinal pack against published figures and R's fits of three public data sets."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from simstudy.methods.ordinal import cumulative_link, cumulative_link_bayes, linear_by_linear

EDUCATION = [
    *("Elementary School", "Middle School", "Some High School", "High School Graduate", "Some College"),
    *("Bachelor's Degree", "Master's Degree", "Graduate Degree"),
]
BASIC = "response ~ action + intention + contact"
BY_GENDER = "response ~ (action + intention + contact):C(male)"
ANOVA = {"formula": "post ~ protection", "treatment": "protection", "link": "probit"}
ANCOVA = ANOVA | {"formula": "post ~ protection + male + prez"}
MODELS = {
    "coyne_probit_anova": ANOVA,
    "coyne_probit_ancova": ANCOVA,
    "coyne_logit_anova": ANOVA | {"link": "logit"},
    "coyne_logit_ancova": ANCOVA | {"link": "logit"},
    "coyne_probit_anova_category_specific": ANOVA | {"category_specific": ["protection"]},
    "coyne_probit_ancova_category_specific": ANCOVA | {"category_specific": ["protection"]},
    "trolley_thresholds_only": {"formula": "response ~ 1"},
    "trolley_basic": {"formula": BASIC},
    "trolley_by_gender": {"formula": BY_GENDER},
    "trolley_by_gender_with_main_effect": {"formula": f"{BY_GENDER} + male"},
    "trolley_thresholds_by_gender": {"formula": BASIC, "category_specific": ["male"]},
    "trolley_education_linear": {"formula": f"{BASIC} + edu_linear"},
    "trolley_education_factor": {"formula": f"{BASIC} + edu_"},
    "trolley_post_stratified": {"formula": f"{BASIC} + male + older"},
}
POSTERIORS = {
    **{
        name: MODELS[name]
        for name in ("coyne_probit_anova", "coyne_probit_ancova", "trolley_basic", "trolley_by_gender")
    },
    "coyne_probit_ancova_uncentred_prior": ANCOVA | {"centred": False},
    "trolley_monotonic_education": {"formula": f"{BASIC} + mo(edu)", "order": EDUCATION, "draws": 3000},
    "trolley_full": {
        "formula": "response ~ (action + intention + contact + age_z + mo(edu)):C(male)",
        "order": EDUCATION,
    },
}
RENAMED = {
    r"(\d\|\d)(\.\(Intercept\))?": r"threshold[\1]",
    r"(\d\|\d)\.(\w+)": r"\2[\1]",
    r"threshold_(\d)": lambda found: f"threshold[{found[1]}|{int(found[1]) + 1}]",
    r"simplex_(\d)": lambda found: f"share(edu)[{EDUCATION[int(found[1])]}]",
    r"education(.*)": r"mo(edu)\1",
    r"(.*)_female": r"\1:C(male)[0]",
    r"(.*)_male": r"\1:C(male)[1]",
    r"edu_(\d)": r"edu_[\1]",
    r"delta_(\d)": r"category_ate[\1]",
    r"p(\d)_arm(\d)": lambda found: f"probability_{('control', 'treated')[int(found[2])]}[{found[1]}]",
    r"mean_score_arm0": "mean_score_control",
    r"mean_score_arm1": "mean_score_treated",
}


def ours(name):
    for pattern, replacement in RENAMED.items():
        name = re.sub(f"^{pattern}$", replacement, name)
    return name


def agrees(found, wanted, sign=1):
    return (sign * found.value, found.se) == pytest.approx((wanted["estimate"], wanted["se"]), abs=1e-5)


@pytest.fixture
def expected(shared):
    return json.loads((shared / "data/ordinal/expected.json").read_text())


@pytest.fixture
def data(shared):
    coyne, trolley = (
        pd.read_csv(shared / "data/ordinal" / f, sep=s) for f, s in (("coyne.csv", ","), ("trolley.csv", ";"))
    )
    level = trolley["edu"].map(EDUCATION.index)
    return {
        "coyne": coyne.assign(prez=(coyne["pre"] - coyne["pre"].mean()) / coyne["pre"].std()),
        "trolley": trolley.assign(
            edu_linear=level / 7,
            edu_=(level + 1).astype("category"),
            older=trolley["age"] >= 40,
            age_z=(trolley["age"] - trolley["age"].mean()) / trolley["age"].std(),
        ),
    }


@pytest.mark.parametrize("name", MODELS)
def test_maximum_likelihood_is_clms(name, data, expected):
    wanted, fit = expected["maximum_likelihood"][name], cumulative_link(data[name.split("_")[0]], **MODELS[name])
    assert fit["loglik"].value == pytest.approx(wanted["loglik"], abs=1e-3)
    derived = wanted.get("derived", {}) if "coyne" in name else {}
    for key, figure in (wanted["thresholds"] | wanted.get("coefficients", {}) | derived).items():
        assert agrees(fit[ours(key)], figure, -1 if re.match(r"\d\|\d\.\w", key) else 1), key
    for point in wanted.get("cate", ()):
        found = fit.contrast(at={"male": point["male"], "prez": point["prez"]})
        assert agrees(found["mean_score_cate"], point["mean_score_difference"])
        assert all(agrees(found[f"category_cate[{k}]"], point[f"delta_{k}"]) for k in range(1, 6))


def test_cluster_robust_ses(data, expected):
    fit = cumulative_link(data["trolley"], BASIC, cluster="id", standard_error="hc0")
    wanted = expected["maximum_likelihood"]["trolley_basic"]["cluster_robust_se"]
    for name in wanted.keys() - {"specification"}:
        assert fit[ours(name)].se == pytest.approx(wanted[name] * (331 / 330) ** 0.5, rel=1e-4)


def test_post_stratification(data, expected):
    wanted = expected["maximum_likelihood"]["trolley_post_stratified"]["post_stratification"]
    target = pd.DataFrame(wanted["cells"]).assign(weight=wanted["target_weights"])
    plain = {"action": 0, "contact": 0}
    fit = cumulative_link(data["trolley"], f"{BASIC} + male + older", "intention", target=target.assign(**plain))
    names = {"mean_score_I0": "mean_score_control", "mean_score_I1": "mean_score_treated"}
    for theirs, name in (names | {"intention_effect": "mean_score_ate"}).items():
        at = name.replace("_ate", "_cate") if name.endswith("_ate") else f"{name}_at"
        assert agrees(fit[name], wanted["derived"][f"target_{theirs}"])
        assert agrees(fit.contrast(plain, target)[at], wanted["derived"][f"target_{theirs}"])
        assert agrees(fit.contrast(plain)[at], wanted["derived"][f"sample_{theirs}"])


def test_the_monotonic_maximum_is_on_the_edge_and_gets_no_se(data, expected):
    wanted = expected["maximum_likelihood"]["trolley_monotonic_education_ml"]["negative_branch"]
    fit = cumulative_link(data["trolley"], f"{BASIC} + mo(edu)", order=EDUCATION)
    assert fit["loglik"].value == pytest.approx(wanted["loglik"], abs=1e-3)
    assert fit["mo(edu)"].value == pytest.approx(wanted["education"], abs=1e-4)
    assert [fit[f"share(edu)[{level}]"].value for level in EDUCATION[1:]] == pytest.approx(wanted["simplex"], abs=1e-4)
    assert fit["mo(edu)"].se is None


def test_the_sample_means(data):
    from simstudy.methods.regression import ols

    fit = ols(data["coyne"], "post ~ protection")
    assert [round(fit["Intercept"].value, 2), round(fit["protection"].value, 4)] == [2.19, 0.0559]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "trolley_full")) for name in POSTERIORS]
)
def test_the_posterior_is_the_references(name, data, expected):
    wanted, fit = expected["posterior"][name], cumulative_link_bayes(data[name.split("_")[0]], **POSTERIORS[name])
    assert fit["min_ess_bulk"].value > 1000
    for key, figure in wanted["summary"].items():
        found, sd = fit[ours(key)], figure["sd"]
        assert found.value == pytest.approx(figure["mean"], abs=0.15 * sd), key
        assert found.se == pytest.approx(sd, rel=0.1), key
        assert (found.lower, found.upper) == pytest.approx((figure["q025"], figure["q975"]), abs=0.4 * sd), key
    for key, (mean, sd) in KURZ.get(name, {}).items():
        assert fit[key].value == pytest.approx(mean, abs=0.15 * fit[key].se), key
        assert sd is None or fit[key].se == pytest.approx(sd, rel=0.1), key
    if "prob_education_positive" in wanted:
        assert (fit.draws["mo(edu)"] > 0).mean() == pytest.approx(wanted["prob_education_positive"], abs=0.03)


def series(name, labels, means):
    return {f"{name}[{label}]": (mean, None) for label, mean in zip(labels, means, strict=True)}


CUTS = ("1|2", "2|3", "3|4", "4|5")
# The published posterior means and SDs.
KURZ = {
    "coyne_probit_anova": {
        **series("threshold", CUTS, (-0.54, 0.45, 1.09, 1.93)),
        **series("probability_control", "12345", (0.296, 0.376, 0.190, 0.111, 0.028)),
        **series("probability_treated", "12345", (0.277, 0.374, 0.198, 0.120, 0.032)),
        **series("category_ate", "2345", (-0.0017, 0.0080, 0.0092, 0.0040)),
        "category_ate[1]": (-0.0195, 0.0380),
        "latent_ate": (0.0579, 0.112),
        "mean_score_control": (2.20, None),
        "mean_score_treated": (2.26, None),
        "mean_score_ate": (0.0578, 0.112),
    },
    "coyne_probit_ancova": {
        **series("threshold", CUTS, (-0.92, 0.90, 2.04, 3.37)),
        **series("category_ate", "2345", (0.0005, 0.0019, 0.0024, 0.0015)),
        "category_ate[1]": (-0.0062, 0.0257),
        "latent_ate": (0.0305, 0.126),
        "male": (0.26, 0.13),
        "prez": (1.39, 0.09),
        "mean_score_ate": (0.0172, 0.0714),
    },
}


@pytest.fixture
def table():
    """Job security and happiness in the General Social Survey."""
    u, v = np.indices((4, 3)).reshape(2, -1) + 1
    return pd.DataFrame({"u": u, "v": v, "count": [15, 25, 5, 21, 47, 21, 64, 248, 100, 73, 474, 311]})


def test_the_published_association_model(table):
    fit = linear_by_linear(table, "u", "v", "count")
    published = {
        **{"g2_independence": 57.2404, "g2": 3.6075, "pearson": 3.7879, "null_deviance": 1729.1636, "residual_df": 5},
        **{"loglik": -36.8426, "aic": 87.6851, "aicc": 115.6851, "bic": 91.0795},
        **{"Intercept": 0.7240, "u[1]": -0.4067, "u[2]": -0.5030, "u[3]": 0.1822, "v[1]": 1.9504, "v[2]": 2.0866},
    }
    assert {name: fit[name].value for name in published} == pytest.approx(published, abs=1e-4)
    assert (fit["beta"].value, fit["beta"].se) == pytest.approx((0.41785, 0.05859), abs=1e-5)
    assert (fit["beta"].lower, fit["beta"].upper) == pytest.approx((0.3041, 0.5339), abs=5e-4)
    tests = {"lr": 3, "wald": 2, "cmh_midrank": 2, "cmh": 3}
    assert [round(fit[name].value, digits) for name, digits in tests.items()] == [53.633, 50.85, 47.97, 53.248]


@pytest.mark.parametrize(
    ("name", "scores"),
    [
        ("linear_by_linear", {}),
        ("linear_by_linear_midrank", {"scores": "midrank"}),
        ("linear_by_linear_doubled_scores", {"column_scores": [2, 4, 6]}),
        ("linear_by_linear_shifted_scores", {"column_scores": [8, 9, 10]}),
        ("row_effects", {"row_scores": "estimated"}),
        ("column_effects", {"column_scores": "estimated"}),
    ],
)
def test_association_models_are_glms(name, scores, table, expected):
    wanted, fit = expected["maximum_likelihood"][f"table_{name}"], linear_by_linear(table, "u", "v", "count", **scores)
    assert fit.predict().to_numpy() == pytest.approx(np.array(wanted["fitted"]), rel=1e-5)
    found, theirs = fit.coefficients(), list(wanted["coefficients"].values())
    order = [*range(6, len(theirs)), *range(6)]
    assert all(agrees(fit[term], theirs[place]) for term, place in zip(found["term"], order, strict=True))
    if limits := wanted.get("profile_ci_95"):
        assert found[["lower", "upper"]].to_numpy() == pytest.approx(np.array(list(limits.values()))[order], abs=5e-4)
        odds = fit["local_odds_ratio"]
        assert agrees(odds, wanted["derived"]["local_odds_ratio"])
        assert [odds.lower, odds.upper] == pytest.approx(wanted["local_odds_ratio_profile_ci_95"], abs=1e-4)
