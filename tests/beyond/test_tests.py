"""Results that are only a p-value or a decision."""

import numpy as np
import pandas as pd
import pytest
from helpers import normal_mean, run, t_interval
from scipy import stats

import simstudy
from simstudy import Estimate, InputError, Sample


def z_test(data, inflation=1.0):
    y = data["y"]
    return Estimate(p_value=2 * stats.norm.sf(inflation * abs(y.sum()) / len(y) ** 0.5))


def z_power(mean, n=20, alpha=0.05):
    critical = stats.norm.isf(alpha / 2)
    return stats.norm.sf(critical - mean * n**0.5) + stats.norm.cdf(-critical - mean * n**0.5)


def p_values(p, **columns):
    return simstudy.from_estimates(pd.DataFrame({"p_value": p, **columns}), by=[*columns.keys() & {"shift"}])


def test_a_p_value_alone_is_a_result():
    results = run(estimators=[z_test], grid={"mean": [0.0, 0.5]}, replications=400)
    summary = results.summary()
    assert set(results.estimates["status"]) == {"ok"}
    assert summary["failures"].tolist() == [0, 0]
    assert (
        summary["power"].tolist()
        == (results.estimates["p_value"] <= 0.05).groupby(results.estimates["mean"]).mean().tolist()
    )
    assert summary["size"][0] == summary["power"][0]
    assert np.isnan(summary["size"][1])
    assert abs(summary["power"][1] - z_power(0.5)) < 3.5 * summary["power_mcse"][1]
    assert "size" in repr(results)
    assert "bias" not in repr(results)


@pytest.mark.parametrize(("level", "size"), [(0.95, 0.05), (0.9, 0.1), (0.99, 0.01), (0.8, 0.2)])
def test_an_exact_test_has_exactly_its_size(level, size):
    every_outcome = (1 + np.arange(100)) / 100
    summary = p_values(every_outcome, truth=0.0).summary(level=level)
    assert summary["size"].item() == size
    assert summary["bradley_size"].item() == "stringent"


def test_a_decision_comes_before_the_p_value_and_holds_only_at_the_studys_level():
    results = run(estimators={"always": lambda data: Estimate(p_value=0.5, reject=True)})
    assert results.summary()["power"].item() == 1
    other = results.summary(level=0.9)
    assert np.isnan(other["power"].item())
    assert "decisions hold at level 0.95 only" in other["notes"].item()


def test_each_fit_has_its_own_kind_of_decision_and_one_with_none_is_noted():
    table = pd.DataFrame({"reject": [1, np.nan, np.nan, np.nan], "p_value": [np.nan, 0.5, 0.5, 0.01], "truth": 0})
    assert simstudy.summarize(table)["size"].item() == 0.5
    summary = simstudy.summarize(table.drop(columns="reject").assign(estimate=1.0, se=1.0))
    assert summary["size"].item() == 1 / 3
    assert "1 without a decision" in summary["notes"].item()


def test_a_lone_test_needs_no_truth():
    summary = run(lambda rng: Sample({"y": rng.normal(size=9)}), [z_test]).summary()
    assert summary[["estimand", "used"]].to_numpy().tolist() == [["test", 30]]
    assert np.isnan(summary["size"].item())


def test_a_p_value_that_is_not_a_number_is_a_failure_and_no_acceptance():
    results = run(estimators={"some": lambda data: Estimate(p_value=0.01 if data["y"][0] > 0 else np.nan)})
    summary = results.summary()
    assert 0 < summary["failures"].item() == (results.fits["status"] == "non_finite").sum()
    assert summary["size"].item() == 1
    assert results.summary(failures="miss")["size"].item() == summary["used"].item() / 30


def test_size_counts_only_the_replications_whose_truth_is_null():
    table = pd.DataFrame({"p_value": [0.01, 0.5, 0.5, 0.5, 0.01, 0.01], "truth": [0, 0, 0, np.sin(np.pi), 1, 1]})
    assert simstudy.summarize(table)[["size", "power"]].to_numpy().tolist() == [[0.25, 0.5]]
    assert simstudy.summarize(table, null=1)["size"].item() == 1


def test_one_table_shows_several_levels(cli):
    results = run(estimators=[z_test], replications=300, output="out")
    summary = results.summary(level=[0.9, 0.95, 0.99])
    p = results.estimates["p_value"]
    assert summary["level"].tolist() == [0.9, 0.95, 0.99]
    assert summary["size"].tolist() == [(p <= alpha).mean() for alpha in (0.1, 0.05, 0.01)]
    text = cli("table", "out", "level=0.9,0.99", "measures=size", "columns=level").stdout
    assert "level = 0.9 " in text
    assert "level = 0.99" in text


def test_adjusted_power_undoes_a_wrong_size():
    grid = {"mean": [0.0, 0.4], "estimators.z_test.inflation": [0.7, 1.0, 1.5]}
    results = run(estimators=[z_test], grid=grid, replications=1500, output=None)
    summary = results.summary(null_cell={"mean": 0}, reference="z_test(inflation=1)")
    null, shifted = (rows for _, rows in summary.groupby("mean"))
    assert null["adjusted_power"].tolist() == pytest.approx([0.05] * 3)
    assert np.ptp(shifted["power"]) > 0.4
    assert np.ptp(shifted["adjusted_power"]) == 0
    assert (shifted["adjusted_power_difference"] == 0).all()
    assert (abs(shifted["adjusted_power"] - z_power(0.4)) < 3.5 * shifted["adjusted_power_mcse"]).all()
    assert (shifted["adjusted_power_mcse"] > 1.3 * (0.25 / 1500) ** 0.5).all()


def test_adjusted_power_randomises_a_discrete_test_and_uses_a_longer_null_cell():
    null = [0.02] * 2 + [0.1] * 12 + [1.0] * 86  # 3 of the 12 make up the 5%
    shifted = [0.02] * 4 + [0.1] * 4 + [1.0] * 2
    numbers = {"replication": [*range(100), *range(10)]}
    for columns in (numbers, {}):
        analysis = p_values(null + shifted, shift=[0] * 100 + [1] * 10, **columns)
        summary = analysis.summary(null_cell={"shift": 0})
        assert summary["adjusted_power"].tolist() == pytest.approx([0.05, 0.4 + 0.4 * 3 / 12])
        assert summary["replications"].tolist() == [100, 10]


def test_adjusted_power_of_an_estimate_with_an_se_is_that_of_its_t_test():
    estimators = {"t": t_interval, "scipy": lambda data: stats.ttest_1samp(data["y"], 0)}
    summary = run(estimators=estimators, grid={"mean": [0.0, 0.4]}, replications=100).summary(null_cell={"mean": 0})
    assert summary["adjusted_power"][2] == summary["adjusted_power"][3] > 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measures": ["adjusted_power"]}, "needs null_cell="),
        ({"null_cell": {"maen": 0}}, "Did you mean 'mean'"),
        ({"null_cell": {"mean": 3}}, "mean takes 0"),
        ({"null_cell": 0}, "must map parameters"),
    ],
)
def test_a_wrong_null_cell_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        run().summary(**options)


def test_the_report_flags_a_wrong_size(here):
    page = run(estimators=[z_test], grid={"estimators.z_test.inflation": [1.0, 1.5]}, replications=2600).report()
    attention = page.read_text().partition('<section id="design">')[0]
    assert "inflation=1.5)</b> does not have a size of 0.05" in attention
    assert "outside Bradley" in attention
    assert "inflation=1)" not in attention


@pytest.mark.slow
def test_precision_and_solve_go_by_a_test():
    summary = run(estimators=[z_test], precision={"size": 0.01}, replications=5000).summary()
    assert 200 < summary["replications"].item() < 1000
    assert summary["size_mcse"].item() <= 0.01
    found = simstudy.solve(
        normal_mean,
        [z_test],
        parameter="mean",
        between=[0.1, 1.2],
        measure="power",
        target=0.8,
        replications=200,
        progress=False,
    )
    assert z_power(found["value"].item()) == pytest.approx(0.8, abs=0.04)


def test_published_figures_may_be_at_several_levels(write):
    rows = [f"{name},mean,{level},10000,3,{1 - level:.2f}" for name in ("z", "own") for level in (0.9, 0.95)]
    write("paper.csv", "\n".join(["estimator,estimand,level,replications,digits,size", *rows]))
    estimators = {"z": z_test, "own": lambda data, level: Estimate(reject=z_test(data).p_value <= 1 - level)}
    comparison = run(estimators=estimators, replications=500, published={"file": "paper.csv"}).comparison
    assert comparison.figures[["estimator", "level"]].to_numpy().tolist() == [["z", 0.9], ["z", 0.95], ["own", 0.95]]
    assert comparison.agrees
    assert comparison.skipped == 1
    write("paper.csv", "estimator,estimand,level,replications,digits,size\nz,mean,0.05,1000,3,0.05")
    with pytest.raises(InputError, match="level is 1 − α"):
        run(estimators=estimators, published={"file": "paper.csv"})


def test_a_test_runs_on_real_data():
    data = {"y": [0.5, 1.5, 1.0, 2.0]}
    fitted = simstudy.fit(data, {"z": z_test, "rule": lambda data: Estimate(reject=True)})
    assert fitted.estimates["p_value"][0] == pytest.approx(2 * stats.norm.sf(2.5))
    assert fitted.estimates["reject"][1] == 1
    assert "yes" in fitted.write()
    with pytest.raises(InputError, match="no estimate to resample"):
        simstudy.fit(data, z_test, bootstrap=100)
