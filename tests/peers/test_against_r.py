"""Every bundled estimator and measure against R, on synthetic data.

The R scripts in this folder made data/ and expected/, so the tests need no R.
"""

from pathlib import Path

import pandas as pd
import pytest

import simstudy

HERE = Path(__file__).parent

# R finds its derivatives and maxima numerically. Measures have closed forms, and are stored to 11 digits.
ESTIMATOR_TOLERANCE = {"rel": 1e-5, "abs": 1e-7}
MEASURE_TOLERANCE = {"rel": 1e-9}

PROPENSITY = {"outcome": "y", "treatment": "treated", "covariates": ["x", "w"]}
UNADJUSTED = {"adjust_outcome": False}
ADJUSTED = {"covariates": ["x"]}
NO_BOOTSTRAP = {"bootstrap": 0}  # fit would resample the two-sided trial, which has few always-takers.

# A case is named "estimator" or "estimator:variant". It has a data set and options.
CASES = {
    "er_joint": ("one_sided", ADJUSTED),
    "er_joint_unadjusted": ("one_sided", ADJUSTED),
    "pi_joint": ("one_sided", ADJUSTED),
    "pi_weighting": ("one_sided", ADJUSTED),
    "pi_matching": ("one_sided", ADJUSTED),
    "pi_multiply_robust": ("two_sided", ADJUSTED | NO_BOOTSTRAP),
    "pi_multiply_robust:binary": ("two_sided", ADJUSTED | NO_BOOTSTRAP | {"outcome": "event"}),
    "er_sensitivity": ("one_sided", ADJUSTED | {"assumed_nace": [-0.5, 0, 0.25]}),
    "pi_sensitivity:mean_difference": ("one_sided", ADJUSTED | UNADJUSTED | {"assumed_deviation": [-0.5, 1]}),
    "pi_sensitivity:mean_ratio": (
        "one_sided",
        ADJUSTED | UNADJUSTED | {"scale": "mean_ratio", "assumed_deviation": [0.8, 1.25]},
    ),
    "average_effect_bounds": ("one_sided", {}),
    "balke_pearl": ("two_sided", {"outcome": "event"}),
    "multinomial": ("pupils", {"formula": "club ~ x + w"}),
    "random_intercept": ("pupils", {"formula": "y ~ x + w", "group": "school"}),
    "random_intercept:ml": ("pupils", {"formula": "y ~ x + w", "group": "school", "method": "ml"}),
    "tree": ("pupils", {"formula": "y ~ x + w + club"}),
    "tree:classes": ("pupils", {"formula": "club ~ x + w"}),
    "ps_matching": ("pupils", PROPENSITY),
    "ps_matching:matchit": ("pupils", PROPENSITY | {"rule": "matchit"}),
    "ps_weighting": ("pupils", PROPENSITY),
}

# These tests also compare with another program or with published figures, and need nothing outside the repository.
CHECKED_ELSEWHERE = {
    "itt": "test_comparisons_are_estimatr",
    "as_treated": "test_comparisons_are_estimatr",
    "per_protocol": "test_comparisons_are_estimatr",
    "wald": "test_comparisons_are_estimatr",
    "ols": "test_least_squares_is_estimatr",
    "logistic": "test_logistic_regression_is_statsmodels_and_a_multinomial_of_two_classes",
    "cumulative_link": "test_the_fit_and_its_predictions_are_statsmodels",
    "linear_by_linear": "test_the_published_association_model",
}


def read_expected(name):
    return pd.read_csv(HERE / f"expected/{name}.csv", comment="#", index_col=0)


ESTIMATES = pd.concat(map(read_expected, ["principal", "regression", "ordinal"]))
MEASURES = read_expected("measures")
# A case is named "estimator:shift" for a test, and "estimator:estimand" for a vector.
TESTS_AND_VECTORS = read_expected("tests_and_vectors").set_index("measure", append=True)


def estimator_of(case):
    return case.partition(":")[0]


def found_and_expected(case, data, options):
    """Return simstudy's table and R's, with the same rows and columns."""
    expected = ESTIMATES.loc[[case]].set_index("estimand")
    fitted = simstudy.fit(HERE / f"data/{data}.csv", estimator_of(case), **options)
    return fitted.estimates.set_index("estimand").loc[expected.index, expected.columns], expected


@pytest.fixture(scope="module")
def summary():
    table = simstudy.summarize(HERE / "data/estimates.csv", truth=0.5, reference="reference", mcse="normal")
    return table.set_index("estimator").loc["other"]


@pytest.fixture(scope="module")
def tests_and_vectors():
    tests = simstudy.summarize(HERE / "data/tests.csv", by="shift", null_cell={"shift": 0}, seconds="seconds")
    vectors = simstudy.summarize(HERE / "data/vectors.csv", element="term", elements=False)
    return pd.concat(
        table.set_index(table["estimator"].astype(str) + ":" + table[column].astype(str))
        for table, column in ((tests, "shift"), (vectors, "estimand"))
    )


@pytest.mark.parametrize("case", CASES)
def test_an_estimator_agrees_with_r(case):
    found, expected = found_and_expected(case, *CASES[case])
    for column in expected:
        known = expected[column].dropna()
        assert found.loc[known.index, column].to_dict() == pytest.approx(known.to_dict(), **ESTIMATOR_TOLERANCE), column


def test_the_posterior_agrees_with_importance_sampling():
    """With 2,000 effective draws, 4 Monte Carlo SEs are 0.09 posterior SDs for a mean and 6.3% for an SD."""
    pytest.importorskip("nutpie")
    options = {"formula": "rating ~ arm + x", "treatment": "arm", "seed": 1}
    found, expected = found_and_expected("cumulative_link_bayes", "ratings", options)
    assert ((found["estimate"] - expected["estimate"]) / expected["se"]).tolist() == pytest.approx([0] * 6, abs=0.09)
    assert found["se"].to_dict() == pytest.approx(expected["se"].to_dict(), rel=0.063)


def assert_agrees(row, measure, value, mcse):
    assert row[measure] == pytest.approx(value, **MEASURE_TOLERANCE)
    if pd.notna(mcse):
        assert row[f"{measure}_mcse"] == pytest.approx(mcse, **MEASURE_TOLERANCE)


@pytest.mark.parametrize("measure", MEASURES.index)
def test_a_measure_agrees_with_r(measure, summary):
    assert_agrees(summary, measure, *MEASURES.loc[measure])


@pytest.mark.parametrize(("case", "measure"), TESTS_AND_VECTORS.index)
def test_a_measure_of_a_test_or_a_vector_agrees_with_r(case, measure, tests_and_vectors):
    assert_agrees(tests_and_vectors.loc[case], measure, *TESTS_AND_VECTORS.loc[case, measure])


def test_every_bundled_estimator_has_an_outside_check():
    assert set(ESTIMATES.index) == {*CASES, "cumulative_link_bayes"}
    bundled = {path.stem for path in (HERE.parents[1] / "conf/estimators").glob("*.yaml")}
    assert bundled == {*map(estimator_of, ESTIMATES.index), *CHECKED_ELSEWHERE}


def test_the_checks_that_are_elsewhere_exist():
    source = "\n".join(path.read_text(encoding="utf-8") for path in HERE.parent.rglob("test_*.py"))
    assert [name for name in CHECKED_ELSEWHERE.values() if f"def {name}(" not in source] == []


def test_every_measure_has_an_outside_check(summary, tests_and_vectors):
    columns = [*summary.index, *tests_and_vectors]
    with_mcse = {column.removesuffix("_mcse") for column in columns if column.endswith("_mcse")}
    checked = {*MEASURES.index, *TESTS_AND_VECTORS.index.unique("measure")}
    assert {name.removesuffix("_difference") for name in with_mcse} == checked
