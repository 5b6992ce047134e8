import json

import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, STUDY, assert_same_rows, median, normal_mean, run, t_interval, without_time

import simstudy
from simstudy import Estimate, InputError, Sample
from simstudy.report.factors import select

FIXED = [
    "replication",
    "estimator",
    "estimand",
    "truth",
    "estimate",
    "se",
    "df",
    "lower",
    "upper",
    "p_value",
    "reject",
    "status",
    "message",
]


def test_a_run_writes_its_files_and_only_when_asked(here):
    in_memory = run(grid={"mean": [0, 1]})
    assert not list(here.iterdir())
    run(grid={"mean": [0, 1]}, output="out")
    estimates = pd.read_parquet("out/estimates.parquet")
    assert list(estimates.columns) == ["mean", "n", "sd", *FIXED]
    pd.testing.assert_frame_equal(estimates, in_memory.estimates)
    pd.testing.assert_frame_equal(without_time(pd.read_parquet("out/fits.parquet")), without_time(in_memory.fits))
    pd.testing.assert_frame_equal(without_time(simstudy.load("out").summary()), without_time(in_memory.summary()))
    pd.testing.assert_frame_equal(pd.read_parquet("out/summary.parquet"), simstudy.load("out").summary())
    manifest = json.loads((here / "out/manifest.json").read_text())
    assert (manifest["format_version"], manifest["versions"]["numpy"]) == (2, np.__version__)
    assert "replications: 30" in (here / "out/study.yaml").read_text()


def test_parameters_may_have_any_name_and_type():
    def scenario(rng, df=3, bias=0, shape=None, level="a"):
        return Sample({"y": rng.normal(size=5)}, truth={"mean": 0})

    results = run(scenario, grid={"shape": [[1, 2], {"a": 1}, "1", 1, None], "df": [1, 2.5]}, replications=3)
    assert list(results.summary().columns[:4]) == ["shape", "scenario.df", "scenario.bias", "level"]
    assert results.estimates["shape"].nunique(dropna=False) == 5
    assert set(results.estimates["df"]) == {4}


def test_a_truth_may_vary_and_an_estimand_may_have_none():
    def scenario(rng):
        mean = rng.normal(0, 100)
        return Sample({"y": rng.normal(mean, 1, 25)}, truth={"mean": mean})

    summary = run(scenario, [lambda data: {**t_interval(data), "size": 25}], replications=500).summary()
    mean, size = summary.itertuples()
    assert mean.empirical_se == pytest.approx(0.2, rel=0.15)
    assert (size.mean_estimate, np.isnan(size.bias), np.isnan(size.coverage)) == (25, True, True)


def test_two_rays_cover_what_lies_outside_their_limits():
    estimators = {
        "outside": lambda data: Estimate(2, lower=1, upper=3, two_rays=True),
        "swapped": lambda data: Estimate(2, lower=3, upper=1, two_rays=True),
        "inside": lambda data: Estimate(2, lower=-1, upper=1, two_rays=True),
        "whole line": lambda data: Estimate(2, lower=-np.inf, upper=np.inf),
    }
    assert run(normal_mean, estimators).summary()["coverage"].tolist() == [1, 1, 0, 1]


def test_opening_results_runs_none_of_the_studys_code(write, cli, here):
    write("methods.py", METHODS)
    cli("run", write("s.yaml", STUDY))
    write("methods.py", "open('imported', 'w')")
    cli("summarize", "out", "level=0.9")
    assert len(simstudy.load("out").estimates) == 80
    assert not (here / "imported").exists()


def test_a_folder_with_someone_elses_files_is_refused(write):
    mine = write("out/study.yaml", "mine")
    with pytest.raises(InputError, match="no run wrote"):
        run(output="out")
    assert mine.read_text() == "mine"


def test_results_that_have_lost_their_journal_are_never_overwritten(here):
    first = run(output="out").estimates
    (here / "out/work/fits.sqlite").unlink()
    with pytest.raises(InputError, match="only copy"):
        run(normal_mean, [median], output="out")
    assert_same_rows(first, run(output="out").estimates)


def test_results_notice_that_another_run_has_taken_their_folder(here):
    first = run(output="out")
    second = run(output="out", seed=2)
    run(output="out", seed=3)
    assert_same_rows(second.estimates, run(seed=2).estimates)
    with pytest.raises(InputError, match="Other runs"):
        first.estimates  # noqa: B018


def test_a_misspelt_estimand_is_an_error():
    with pytest.raises(InputError, match="Did you mean 'mean'"):
        run(estimands=["maen"])


def test_a_newer_format_is_refused(here):
    run(output="out")
    manifest = here / "out/manifest.json"
    manifest.write_text(manifest.read_text().replace('"format_version": 2', '"format_version": 99'))
    with pytest.raises(InputError, match="newer simstudy"):
        simstudy.load("out")


@pytest.mark.parametrize("by", [["replication"], ["estimator", "n"], ["estimate"]])
def test_the_order_of_the_stored_rows_changes_no_measure(by, here):
    def normal(rng, n=5):
        return simstudy.Sample(rng.normal(size=n), truth={"mean": 0.0})

    estimators = {"mean": lambda y: y.mean(), "largest": lambda y: y.max()}
    results = simstudy.run(normal, estimators, grid={"n": [3, 30]}, replications=20, output="out", workers=1)
    before = results.summary(reference="mean")
    results.estimates.sort_values(by).to_parquet(here / "out/estimates.parquet", index=False)
    pd.testing.assert_frame_equal(simstudy.load("out").summary(reference="mean"), before)


def test_labels_and_missing_values_select_their_own_cells():
    def constant(rng, label="a", option=None):
        return simstudy.Sample(rng.normal(), truth={"mean": 0.0})

    grid = {"label": ["1.10", "1.1"], "option": [None, 3]}
    summary = simstudy.run(constant, {"same": lambda y: y}, grid=grid, replications=3, workers=1).summary()
    assert select(summary, {"label": "1.10"})["label"].tolist() == ["1.10"] * 2
    for nothing in (None, "null", [None]):
        assert select(summary, {"option": nothing})["option"].isna().tolist() == [True] * 2
    assert len(select(summary, {"option": [None, "3"]})) == 4
