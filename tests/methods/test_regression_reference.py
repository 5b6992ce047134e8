"""The regression pack against published figures and R's fits of four public data sets."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.methods import regression as r

LEMURS = "weight ~ taxon + sex + litter_size + age"
CONFOUNDERS = ["grade", "gender", "ethnicity", "ell", "sped", "homeless"]
WITH_RACE = [*CONFOUNDERS[:3], "race", *CONFOUNDERS[3:]]


@pytest.fixture
def folder(shared):
    return shared / "data/regression"


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def in_rs_words(fit, prefix=""):
    """R joins a level to its column's name."""
    names = {re.sub(r"[][]", "", name.removeprefix(prefix)): name for name in fit if name.startswith(prefix)}
    return {name.replace("Intercept", "(Intercept)"): fit[ours] for name, ours in names.items()}


def assert_coefficients(found, wanted, se="se", **tolerance):
    assert {name: found[name].value for name in wanted["coef"]} == pytest.approx(wanted["coef"], **tolerance)
    assert {name: found[name].se for name in wanted["coef"]} == pytest.approx(wanted[se], **tolerance)


def test_the_multinomial_model_of_voters(folder, expected):
    voters, wanted = pd.read_csv(folder / "voters.csv"), expected["multinomial"]["converged"]
    classes = expected["multinomial"]["classes"]
    fit = r.multinomial(voters, "voter_category ~ age + party_id", baseline="rarely/never")
    published = {
        "sporadic": ([-1.046, 0.041, -0.677, -0.106], [0.116, 0.002, 0.081, 0.095]),
        "always": ([-1.983, 0.052, -0.872, -0.091], [0.131, 0.002, 0.089, 0.101]),
    }
    for level, (values, errors) in published.items():
        found = in_rs_words(fit, f"{level}:")
        assert_coefficients(found, {part: wanted[part][level] for part in ("coef", "se")}, abs=1e-6)
        assert [(e.value, e.se) for e in found.values()] == pytest.approx(np.array([values, errors]).T, abs=0.001)
    assert fit["loglik"].value == pytest.approx(-5858.219129, abs=1e-4)
    assert fit["odds_ratio[sporadic:party_id[No affiliation]]"].value == pytest.approx(0.508, abs=5e-4)
    assert fit.confusion().loc[classes, classes].to_numpy().tolist() == wanted["confusion_rows_observed_cols_predicted"]
    assert (fit["recall[rarely/never]"].value, fit["precision[rarely/never]"].value) == (563 / 1451, 563 / 1141)
    assert fit.probabilities(voters[:10])[classes].to_numpy() == pytest.approx(
        np.array(wanted["first_10_probabilities"]), abs=1e-6
    )
    assert fit.predict()[:10].tolist() == wanted["first_10_predicted"]
    areas = {"auc_hand_till": "hand_till", "auc_mean": "macro", "auc_weighted": "macro_weighted"}
    assert [fit[name].value for name in areas] == pytest.approx(
        [wanted["auc"][name] for name in areas.values()], abs=1e-6
    )
    assert [round(fit[name].value, 3) for name in ("accuracy", "auc_hand_till", "auc_weighted")] == [
        0.493,
        0.656,
        0.627,
    ]


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_the_lemurs_random_intercepts(method, folder, expected):
    fit, wanted = (
        r.random_intercept(pd.read_csv(folder / "lemurs.csv"), LEMURS, "dlc_id", method),
        expected["random_intercept"][method],
    )
    assert_coefficients(in_rs_words(fit), wanted, rel=1e-4)
    criterion = fit["reml_criterion"].value if method == "reml" else -2 * fit["loglik"].value
    sds = fit["group_sd"].value, fit["residual_sd"].value
    assert (*sds, criterion) == pytest.approx(
        (wanted["sd_group"], wanted["sd_residual"], wanted["minus_2_loglik"]), rel=1e-6
    )
    shifts = {int(animal): shift for animal, shift in wanted["predicted_intercept_shift"].items()}
    assert fit.group_effects()["effect"][list(shifts)].to_dict() == pytest.approx(shifts, rel=1e-4)
    assert (fit["sex[M]"].df, fit["age"].df) == (248 - 5, 3715 - 248 - 1)
    if method == "reml":
        published = [15.969, 449.932, 1021.387, -27.073, -66.771, 147.719], [79.07, 67.12, 94.48, 45.22, 45.14, 0.97]
        assert [(e.value, e.se) for e in list(fit.values())[:6]] == pytest.approx(np.array(published).T, abs=0.01)
        assert (sds, criterion) == (pytest.approx((311.504, 356.275), abs=0.03), pytest.approx(54636, abs=0.5))


def test_least_squares_with_classical_and_clustered_ses(folder, expected):
    lemurs, wanted = pd.read_csv(folder / "lemurs.csv"), expected["random_intercept"]["ols"]
    assert_coefficients(in_rs_words(r.ols(lemurs, LEMURS)), wanted, rel=1e-8)
    assert_coefficients(
        in_rs_words(r.ols(lemurs, LEMURS, cluster="dlc_id", standard_error="hc1")), wanted, "se_cluster", rel=1e-8
    )


@pytest.mark.parametrize(
    ("name", "file", "sizes"),
    [
        ("regression_tree", "ncaa.csv", [22, 73, 40, 18, 12, 11, 20, 18, 19, 39, 12]),
        ("classification_tree", "voters.csv", [973, 2017, 452, 1226]),
    ],
)
def test_the_trees_are_rparts(name, file, sizes, folder, expected):
    data, wanted = pd.read_csv(folder / file), expected[name]
    if "classes" in wanted:
        data = data.astype({"voter_category": pd.CategoricalDtype(wanted["classes"])})
    fit = r.tree(data, wanted["formula"], train="train")
    nodes = fit.nodes().set_index("node")
    assert (nodes.loc[nodes["leaf"], "rows"].tolist(), nodes.index.tolist()) == (
        sizes,
        [n["node"] for n in wanted["nodes"]],
    )
    for node in wanted["nodes"]:
        assert nodes.loc[node["node"], ["rows", "risk"]].tolist() == pytest.approx([node["n"], node["risk"]], abs=1e-6)
        assert nodes.loc[node["node"], "prediction"] == pytest.approx(node.get("mean", node.get("predicted")), abs=1e-6)
        if not node["leaf"]:
            rule = (
                f"{node['left_is']} {node['threshold']:g}"
                if "threshold" in node
                else f"= {', '.join(node['left_levels'])}"
            )
            assert nodes.loc[2 * node["node"], "split"] == f"{node['variable']} {rule}"
    if "classes" in wanted:
        assert fit.confusion(held_out=True).to_numpy().tolist() == wanted["test_confusion_rows_observed_cols_predicted"]
    else:
        assert round(fit["test_rmse"].value, 3) == 0.506
        assert fit.predict(data.query("train == 0")).tolist() == pytest.approx(
            wanted["test_predictions_in_file_order"], abs=1e-6
        )


@pytest.fixture
def students(folder):
    return pd.read_csv(folder / "project_ace.csv").astype({"grade": "category"})


def test_the_published_score_model(students, expected):
    fit = r.logistic(students, "treated ~ " + " + ".join(CONFOUNDERS))
    assert_coefficients(in_rs_words(fit), expected["matching"]["score_model_table_13_6"], rel=1e-4)
    published = {"Intercept": -1.670, "gender[M]": -1.390, "ell[Y]": -0.792, "homeless[Y]": 1.126}
    assert {name: fit[name].value for name in published} == pytest.approx(published, abs=0.001)


def test_matchits_rule_gives_the_published_pairs(students, expected):
    wanted, fit = (
        expected["matching"]["chapter"],
        r.ps_matching(students, "gpa", "treated", WITH_RACE, "matchit", "ols"),
    )
    assert fit.rows()["pair"].fillna(0).tolist() == students["pair"].fillna(0).tolist()
    assert (len(fit.pairs()), round(fit["att"].value, 3), round(fit["att"].se, 3)) == (148, 0.196, 0.098)
    for when in ("before", "after"):
        found = {
            re.sub(r"[][]", "", name).replace("score", "distance"): smd for name, smd in fit.balance()[when].items()
        }
        assert found == pytest.approx(wanted[f"smd_{when}"], abs=1e-4)


@pytest.mark.parametrize("name", ["chapter", "without_race", "reversed_rows", "complete_cases_first"])
def test_its_variants(name, students, expected):
    data = {"reversed_rows": students[::-1], "complete_cases_first": students.dropna(subset="gpa")}.get(name, students)
    wanted, covariates = expected["matching"][name], CONFOUNDERS if name == "without_race" else WITH_RACE
    found = [r.ps_matching(data, "gpa", "treated", covariates, "matchit", kind)["att"] for kind in ("ols", "auto")]
    names = "effect", "se_ols", "paired_effect", "paired_se"
    assert [x for e in found for x in (e.value, e.se)] == pytest.approx([wanted[key] for key in names], abs=1e-6)


def test_the_default_matching_and_weighting(students, expected):
    shuffled, roles = students.sample(frac=1, random_state=0), ("gpa", "treated", CONFOUNDERS)
    fits = {
        "all_ties": r.ps_matching(shuffled, *roles, standard_error="pooled"),
        "odds_weighting": r.ps_weighting(shuffled, *roles, known_weights=True),
    }
    for name, fit in fits.items():
        wanted = expected["matching"][name]
        assert (fit["att"].value, fit["att"].se) == pytest.approx((wanted["effect"], wanted["se"]), abs=1e-6)


def test_fit_leaves_matchits_rule_its_rows_without_an_outcome(folder):
    options = {
        "outcome": "gpa",
        "treatment": "treated",
        "covariates": WITH_RACE,
        "categorical": "grade",
        "rule": "matchit",
    }
    fitted = simstudy.fit(folder / "project_ace.csv", ["ps_matching", "ps_weighting"], **options)
    rows = fitted.estimates.set_index(["estimator", "estimand"])["estimate"]
    assert (round(rows["ps_matching", "att"], 3), rows["ps_weighting", "controls_used"]) == (0.196, 1131)
    assert "smd_after[ell[Y]]" in rows["ps_matching"]
