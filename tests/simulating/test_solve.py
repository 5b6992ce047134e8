import os
import shutil
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest
from helpers import METHODS, assert_same_rows, calls, normal_mean, run, t_interval
from scipy import optimize, stats

import simstudy
from simstudy import Estimate, InputError
from simstudy.simulating.search_schedule import Search

BY_MEAN = {"parameter": "mean", "between": (0.1, 2.0)}
STUDY = """
    scenario: methods.normal_mean
    estimators: {average: methods.average}
"""


def exact_power(n, mean):
    critical = stats.t.ppf(0.975, n - 1)
    return stats.nct.sf(critical, n - 1, mean * n**0.5) + stats.nct.sf(critical, n - 1, -mean * n**0.5)


def solve(study=normal_mean, estimators=(t_interval,), **arguments):
    usual = {"measure": "power", "target": 0.8, "replications": 40, "workers": 1, "audit": False, "progress": False}
    return simstudy.solve(study, estimators, **usual | arguments)


def near(row, exact):
    """Within 3.5 SEs, with an interval that is of use."""
    return abs(row.value - exact) < 3.5 * (row.upper - row.lower) / 3.92 < 0.1 * exact


@pytest.mark.slow
def test_solve_finds_the_t_tests_sample_size():
    table = solve(parameter="n", between=(3, 1000), grid={"mean": [0.5, 0.25]}, replications=500)
    for row in table.itertuples():
        assert near(row, optimize.brentq(lambda n, mean=row.mean: exact_power(n, mean) - 0.8, 3, 500))


@pytest.mark.slow
def test_solve_finds_a_continuous_parameter():
    (row,) = solve(parameter="mean", between=(0, 2), replications=500).itertuples()
    assert near(row, optimize.brentq(lambda mean: exact_power(20, mean) - 0.8, 0, 2))


@pytest.mark.slow
def test_solve_finds_where_coverage_falls_to_90_percent(cli):
    words = "parameter=pi_deviation between=0,1 measure=coverage target=0.9 estimators=[pi_weighting] --format csv"
    printed = cli(
        "solve",
        "principal",
        "scenario.nace=0",
        "scenario.bimodal=false",
        "scenario.odds_ratio=0.5",
        *words.split(),
    )
    # The bias is 0.4509 of the deviation and the SE 0.112; coverage is 90% at a bias of 0.64 SEs.
    assert float(printed.stdout.splitlines()[1].split(",")[3]) == pytest.approx(0.64 * 0.112 / 0.4509, abs=0.02)


def test_a_target_out_of_range_says_what_the_ends_give():
    with pytest.raises(InputError, match=r"does not reach 0.8: it is 0.\d+ at n=5 and 0.\d+ at n=10"):
        solve(parameter="n", between=(5, 10), parameters={"mean": 0.1}, replications=300)


def z_test(data, critical=1.96):
    return Estimate(reject=bool(abs(data["y"].mean()) * len(data["y"]) ** 0.5 > critical))


def known_se(data):
    return Estimate(data["y"].mean(), se=len(data["y"]) ** -0.5)


def misnamed(data, shift=0.0):
    if data["y"][0] > 1:
        raise ValueError("too large")
    return {"centre": Estimate(data["y"].mean() + shift)}


def logs_its_process(data):
    with Path("processes.log").open("a") as file:
        print(os.getpid(), file=file)
    return t_interval(data)


def test_a_critical_value_is_found_in_each_cell_and_other_estimators_are_left_out():
    table = solve(
        estimators=[z_test, t_interval],
        parameter="estimators.z_test.critical",
        between=(1, 4),
        measure="size",
        target=0.05,
        grid={"n": [2, 5]},
        replications=400,
    )
    assert table[["n", "estimator", "note"]].to_numpy().tolist() == [[2, "z_test", ""], [5, "z_test", ""]]
    assert all(near(row, stats.norm.isf(0.025)) for row in table.itertuples())


def test_a_second_crossing_and_an_estimator_without_the_measure_are_noted():
    table = solve(estimators={"t": t_interval, "bare": lambda data: 1.0}, parameter="mean", between=(-2.0, 2.0))
    assert table["value"][0] == pytest.approx(-0.66, abs=0.08)
    assert table["note"].str.startswith(("It crosses 0.8 again between", "bare gives no power")).all()


@pytest.mark.slow
def test_a_measure_without_noise_gives_the_exact_size():
    table = solve(estimators=[known_se], parameter="n", between=(10, 100_000), measure="model_se", target=0.2)
    assert table[["value", "lower", "upper"]].to_numpy().tolist() == [[25, 24, 26]]


def test_one_worker_serves_every_round(here):
    solve(estimators=[logs_its_process], **BY_MEAN)
    assert len(set((here / "processes.log").read_text().split())) == 1


def test_each_warning_and_failure_is_told_once(capsys):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = solve(
            estimators=[misnamed],
            parameter="estimators.misnamed.shift",
            between=(0.0, 2.0),
            measure="mean_estimate",
            target=1,
            exclude=[{"n": 3}],
            progress=True,
        )
    assert [("matches no cell" in str(w.message), "no truth" in str(w.message)) for w in caught] == [(1, 0), (0, 1)]
    assert capsys.readouterr().err.count("too large") == 1
    assert table["failures"].item() / table["fits"].item() == pytest.approx(0.16, abs=0.1)


@pytest.fixture
def stored(write):
    """Solves a study whose calls are counted."""
    write("methods.py", METHODS)
    path = write("study.yaml", STUDY)
    yield lambda **arguments: solve(path, None, **BY_MEAN | {"output": "out"} | arguments)
    sys.modules.pop("methods", None)


def test_an_interrupted_search_resumes_and_a_finished_one_fits_nothing(stored, here, monkeypatch):
    expected = stored(output=None)
    assert calls(here) == {"average": expected["fits"].item()}
    advance = Search.advance

    def interrupt(search, summaries):
        if len(search.root.readings) > 12:
            raise KeyboardInterrupt
        advance(search, summaries)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Search, "advance", interrupt)
        stored()
    made = calls(here)["average"]
    pd.testing.assert_frame_equal(stored(), expected)
    assert calls(here) == {"average": expected["fits"].item() - made}
    pd.testing.assert_frame_equal(stored(), expected)
    shutil.rmtree("out/work")  # The tables are enough.
    pd.testing.assert_frame_equal(stored(), expected)
    assert calls(here) == {}
    assert not (here / "out/previous").exists()
    assert len(simstudy.load("out").fits) == expected["fits"].item()
    with pytest.raises(InputError, match="only copy"):
        stored(target=0.5)


@pytest.mark.slow
def test_stored_fits_never_change_an_answer_and_stale_ones_are_not_used(stored, write, here):
    stored(target=0.7, replications=60)
    calls(here)
    again = stored()
    assert 0 < calls(here)["average"] < again["fits"].item()
    pd.testing.assert_frame_equal(again, stored(output=None, workers=2))
    write("methods.py", METHODS.replace("SHRINK = 1.0", "SHRINK = 0.5"))
    calls(here)
    edited = stored()
    assert calls(here) == {"average": edited["fits"].item()}
    assert edited["value"].item() > 1.4 * again["value"].item()


@pytest.mark.slow
def test_a_run_in_the_same_folder_loses_nothing_and_has_the_same_rows(stored, write, here):
    before = run(here / "study.yaml", grid={"mean": [0.1, 5.0]}, output="out").estimates
    stored()
    assert_same_rows(before, simstudy.load("out/previous").estimates)
    tried = simstudy.load("out").estimates
    assert_same_rows(before[before["mean"] == 0.1], tried[(tried["mean"] == 0.1) & (tried["replication"] <= 30)])
    assert simstudy.replay("out", 3, {"mean": 0.1}).differences == []
    calls(here)
    run(here / "study.yaml", grid={"mean": [0.1, 5.0]}, output="out")
    assert calls(here) == {}
    write("study.yaml", STUDY + "    output: own")
    solve(here / "study.yaml", None, **BY_MEAN)
    assert not (here / "own").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"between": (2, 1)}, "the lower first"),
        ({"between": 2}, "two numbers"),
        ({"between": (0, float("inf"))}, "between"),
        ({"between": (0.2, 1.5), "whole": True}, "two whole numbers"),
        ({"target": 80}, "between 0 and 1"),
        ({"parameter": "maen"}, "Did you mean .*mean"),
        ({"parameter": "estimators.t_interval.df"}, "df"),
        ({"parameter": "estimators.nobody.df"}, "no estimator"),
        ({"precision": {"bias": 0.1}}, "leave out shard and precision"),
        ({"ranges": {"sd": {"between": [1, 2]}}, "points": 4}, "give sd values"),
        ({"shard": "1/2", "output": "out"}, "leave out shard and precision"),
    ],
)
def test_a_mistake_is_named_before_any_work(here, arguments, message):
    with pytest.raises(InputError, match=message):
        solve(**BY_MEAN | arguments)
    assert list(here.iterdir()) == []
