"""Results as other programs' authors save them."""

import io

import pandas as pd
import pytest

import simstudy
from simstudy import InputError

WIDE = pd.DataFrame(
    {"rep": [1, 2], "b_ols": [1.0, 3.0], "b_iv": [5.0, 7.0], "b_IV_se": [4.0, 4.0], "b_ols_se": [0.5, 0.5]}
)
LONG = pd.DataFrame(
    {
        "method": ["ols", "ridge", "ridge"] * 4,
        "penalty": [None, 0.1, 1] * 4,
        "n": [50] * 6 + [100] * 6,
        "b": [1.0, 2, 3] * 4,
    }
).assign(shape=lambda table: table["n"].map({50: "flat", 100: "Steep"}), size=lambda table: table["n"])


def test_patterns_pair_columns_by_name_and_not_by_order():
    found = simstudy.summarize(WIDE, estimate="b_*", se="b_*_se", truth=0)
    assert found[["estimator", "bias", "mean_se"]].to_numpy().tolist() == [["ols", 2.0, 0.5], ["iv", 6.0, 4.0]]


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"estimate": "est_*"}, "No column matches"),
        ({"estimate": "b_*", "se": "b_o*_se"}, "there is no b_ools_se"),
        ({"estimate": ["b_ols", "b_iv"], "se": "b_*_se"}, "must be one too"),
        ({"estimate": "*_*"}, "one pattern"),
    ],
)
def test_patterns_that_cannot_be_paired_are_refused(roles, message):
    with pytest.raises(InputError, match=message):
        simstudy.summarize(WIDE, truth=0, **roles)


def test_two_columns_name_an_estimator():
    found = simstudy.summarize(LONG, estimate="b", estimator=["method", "penalty"], truth=0)
    assert dict(zip(found["estimator"], found["bias"], strict=True)) == {
        "ols": 1,
        "ridge(penalty=0.1)": 2,
        "ridge(penalty=1)": 3,
    }
    across = simstudy.summarize(
        LONG.assign(c=-LONG["b"]), estimate=["b", "c"], estimator=["method", "penalty"], truth=0
    )
    assert across.query("estimator == 'ridge(penalty=1)'").set_index("estimand")["bias"].to_dict() == {"b": 3, "c": -3}


@pytest.mark.parametrize(
    "truth", [{50: 1, 100.0: 3}, {"flat": 1, "steep": 3}, {"n=50": 1, "N = 100, shape=Steep": 3}], ids=str
)
def test_each_scenario_has_its_truth(truth):
    assert simstudy.summarize(LONG, estimate="b", by=["n", "shape"], truth=truth)["bias"].tolist() == [1, -1]


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ({50: 1, 100: 3}, "values of both n and size"),
        ({"flat": 1, "stoop": 3}, "Steep"),
        ({"n=50": 1, "shape=flat": 2}, "overlaps"),
        ({"n=50, shape=steep": 1}, "no row meets"),
    ],
)
def test_a_truth_that_may_mean_two_things_is_refused(truth, message):
    with pytest.raises(InputError, match=message):
        simstudy.summarize(LONG, estimate="b", by=["n", "size", "shape"], truth=truth)


def test_by_command(cli, here):
    LONG.to_csv(here / "long.csv", index=False, sep=";", decimal=",")
    words = ["estimate=b", "estimator=method,penalty", "by=n", "truth={n=50: 1, n=100: 3}", "--format", "csv"]
    found = pd.read_csv(io.StringIO(cli("summarize", "long.csv", *words).stdout))
    assert found["bias"].tolist() == [0, 1, 2, -2, -1, 0]
    assert found["estimator"][1] == "ridge(penalty=0.1)"
