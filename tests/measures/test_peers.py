"""Against rsimsum, Stata's simsum and SimDesign, and against the right value where they are wrong."""

import numpy as np
import pandas as pd
import pytest

import simstudy

NAMES = {
    **{
        "nsim": "used",
        "thetamean": "mean_estimate",
        "thetamedian": "median_estimate",
        "se2mean": "mean_variance",
    },
    **{
        "se2median": "median_variance",
        "bias": "bias",
        "rbias": "relative_bias",
        "empse": "empirical_se",
        "mse": "mse",
    },
    **{
        "relprec": "relative_precision",
        "modelse": "model_se",
        "relerror": "model_se_error",
        "cover": "coverage",
    },
    **{
        "becover": "bias_eliminated_coverage",
        "power": "power",
        "bsims": "used",
        "sesims": "used",
        "rmse": "rmse",
    },
    **{"mean": "mean_estimate", "pctbias": "percent_bias", "ciwidth": "interval_width"},
}
MISIM = {"estimate": "b", "se": "se", "truth": 0.5, "estimator": "method", "replication": "dataset"}
TT = {
    "estimate": "diff",
    "se": "se",
    "truth": -1,
    "estimator": "method",
    "replication": "repno",
    "by": "dgm",
    "reference": 1,
}
FRAILTY = {
    "estimate": "b",
    "truth": {"trt": -0.5, "fv": 0.75},
    "estimator": "model",
    "estimand": "par",
    "replication": "i",
    "by": "fv_dist",
}
WIDE = {
    "estimate": ["b_1", "b_2"],
    "se": ["se_b_1", "se_b_2"],
    "truth": 0,
    "replication": "i",
    "reference": "b_1",
}
CASES = {
    "MIsim": ("MIsim.csv", None, MISIM | {"reference": "CC"}),
    "relhaz": (
        "relhaz.csv",
        None,
        MISIM
        | {
            "estimate": "theta",
            "truth": -0.5,
            "estimator": "model",
            "by": ["n", "baseline"],
            "reference": "Cox",
        },
    ),
    "frailty": ("frailty.csv.gz", None, FRAILTY | {"reference": "Cox, Gamma"}),
    "tt normal": ("tt.csv", "normal", TT | {"df": np.inf}),
    "tt t": ("tt.csv", "t", TT),
    "tt limits": ("tt.csv", "limits", TT | {"lower": "conf.low", "upper": "conf.high"}),
    "check normal": ("check.csv", "normal", WIDE),
    "check t5": ("check.csv", "t5", WIDE | {"df": 5}),
}


@pytest.fixture
def folder(shared):
    return shared / "data/measures"


@pytest.mark.parametrize("case", CASES)
def test_the_expected_files(folder, case):
    file, interval, roles = CASES[case]
    name, stata = case.split()[0], case.startswith("check")
    expected = pd.read_csv(folder / f"expected/{name}.csv", dtype={"method": str}).rename(
        columns={"method": "estimator", "par": "estimand"}
    )
    expected = expected.query("interval == @interval").drop(columns="interval") if interval else expected
    summary = simstudy.summarize(folder / file, **roles, mcse="normal")
    rows = expected.merge(summary, on=list(expected.columns[:-3]))
    assert len(rows) == len(expected) > 20
    for row in rows.to_dict("records"):
        measure = NAMES[row["measure"]]
        if (measure == "power" and case in ("tt t", "tt limits")) or (
            measure == "relative_precision" and name == "frailty"
        ):
            continue  # rsimsum is wrong; the right values are below
        unit = 100 if stata and measure in ("coverage", "power") else 1
        tolerance = (
            {"rel": 1e-5, "abs": 1e-7} if stata else {"rel": 1e-9, "abs": 1e-6 * (measure == "relative_precision")}
        )
        for column, wanted in ((measure, row["value"]), (f"{measure}_mcse", row["mcse"])):
            if not np.isnan(wanted):
                assert row[column] * unit == pytest.approx(wanted, **tolerance), (row["estimator"], column)


def test_simdesigns_measures(folder):
    summary = simstudy.summarize(folder / "MIsim.csv", **MISIM, reference="CC").set_index("estimator")
    expected = {
        **{"standardized_bias": 0.11094968, "median_bias": 0.00699353, "mean_absolute_error": 0.11870857},
        **{
            "mean_absolute_relative_error": 0.23741714,
            "se_ratio": 0.96742347,
            "squared_se_ratio": 0.93590816,
        },
        **{"interval_above_truth": 0.033, "interval_below_truth": 0.024},
    }
    assert summary.loc["CC", list(expected)].to_dict() == pytest.approx(expected, abs=1e-8)
    assert summary.loc["MI_T", "relative_efficiency"] == pytest.approx(0.78176767, abs=1e-8)
    assert summary.loc["CC", "bradley"] == "liberal"


def test_relative_precision_uses_only_the_pairs_and_failures_are_counted(folder):
    summary = simstudy.summarize(folder / "frailty.csv.gz", **FRAILTY, reference="Cox, Gamma")
    row = summary.set_index(["estimand", "fv_dist", "estimator"]).loc["fv", "Gamma", "RP(P), Gamma"]
    assert (row["pairs"], round(row["relative_precision"], 2), summary["failures"].sum()) == (
        947,
        -0.13,
        64 + 67,
    )


def test_a_varying_truth_leaves_the_errors_measures_alone(folder):
    frame = pd.read_csv(folder / "MIsim.csv").query("method == 'CC'")
    shift = np.resize([0.5, -0.5], len(frame))
    moved = simstudy.summarize(frame.assign(b=frame["b"] + shift, t=0.5 + shift), **MISIM | {"truth": "t"})
    names = ["bias", "bias_mcse", "empirical_se", "bias_eliminated_coverage", "median_bias", "robust_se"]
    pd.testing.assert_frame_equal(moved[names], simstudy.summarize(frame, **MISIM)[names])
    assert round(moved["bias_mcse"][0], 5) == 0.00478


@pytest.mark.parametrize("case", ["tt t", "tt limits"])
def test_the_test_matches_the_interval(folder, case):
    frame = pd.read_csv(folder / "tt.csv")
    summary = simstudy.summarize(frame, **CASES[case][2]).set_index(["dgm", "estimator"])
    assert summary.loc[(2, "2"), ["power", "coverage"]].tolist() == [0.074, 0.942]


def test_rsimsums_outlier_rule(folder):
    options = MISIM | {"outlier_limits": (4, 1.5)}
    kept, dropped = (simstudy.summarize(folder / "MIsim.csv", **options, drop_outliers=drop) for drop in (False, True))
    assert (dropped["used"].tolist(), kept["used"].tolist()) == ([958, 951, 944], [1000] * 3)
    assert kept["outliers"].tolist() == [42, 49, 56]
