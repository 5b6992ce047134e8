"""Promise 3: a failure is a row."""

import ctypes
import os
import sys
import time
import warnings

import numpy as np
import pytest
from helpers import assert_same_rows, median, normal_mean, run, t_interval

from simstudy import Estimate, InputError, NotConverged, Sample


def is_unlucky(data):
    return data["y"][0] > 1


def sometimes(misbehave):
    return lambda data: misbehave() if is_unlucky(data) else t_interval(data)


def raising(error):
    def misbehave():
        raise error

    return misbehave


def swallowing_sleep():
    try:
        time.sleep(60)
    except BaseException:
        return 0.0


def spin():
    while True:
        pass


@pytest.fixture(scope="module")
def baseline():
    """The t interval's rows, and which replications are unlucky."""
    rows = run(
        normal_mean, {"t": t_interval, "unlucky": lambda data: float(is_unlucky(data))}, replications=14
    ).estimates
    unlucky = rows.query("estimator == 'unlucky'")["estimate"].to_numpy() == 1
    assert 0 < unlucky.sum() < 14
    return rows.query("estimator == 't'"), unlucky


@pytest.mark.parametrize(
    ("misbehave", "status", "message"),
    [
        (raising(ValueError("bad\nluck")), "error", "ValueError: bad luck"),
        (raising(NotConverged("too slow")), "not_converged", "too slow"),
        (sys.exit, "error", "SystemExit"),
        (lambda: np.nan, "non_finite", "not finite"),
        (lambda: Estimate(np.inf, se=1), "non_finite", "not finite"),
        (lambda: {}, "missing", "did not return"),
        (lambda: None, "error", "must return a dict, an Estimate, .* result, not NoneType"),
        (lambda: Estimate(0, lower=1, upper=-1), "error", "lower is above upper"),
        (lambda: Estimate(0, se=-1), "error", "se is negative"),
        (lambda: time.sleep(60), "timeout", "more than 0.3 s"),
        (spin, "timeout", "more than 0.3 s"),
        (swallowing_sleep, "timeout", "more than 0.3 s"),
        (lambda: os._exit(3), "crashed", "worker process died"),
        (lambda: ctypes.string_at(0), "crashed", "worker process died"),
    ],
)
def test_each_kind_of_failure_is_a_row_and_costs_no_other(baseline, misbehave, status, message):
    expected, unlucky = baseline
    results = run(normal_mean, {"bad": sometimes(misbehave), "t": t_interval}, replications=14, timeout=0.3)
    bad = results.estimates.query("estimator == 'bad'")
    assert_same_rows(expected, results.estimates.query("estimator == 't'"))
    assert bad["status"].tolist() == np.where(unlucky, status, "ok").tolist()
    assert bad["message"][unlucky].str.contains(message).all()
    assert bad["estimate"].isna().tolist() == unlucky.tolist()
    assert (bad["truth"] == 0).all()
    assert results.summary()["failures"].tolist() == [unlucky.sum(), 0]
    assert results.summary()["bias"][0] == pytest.approx(expected["estimate"][~unlucky].mean())
    assert results.failures[["estimator", "status", "fits"]].to_numpy().tolist() == [["bad", status, unlucky.sum()]]


@pytest.mark.slow
def test_a_hang_in_compiled_code_is_a_timeout():
    def stuck(data, cell):
        return float(sum(range(10**12))) if cell["mean"] else 0.0

    rows = run(normal_mean, [stuck], grid={"mean": [0, 1]}, replications=1, timeout=0.1).estimates
    assert rows["status"].tolist() == ["ok", "timeout"]


def test_a_crash_that_does_not_repeat_is_no_failure(tmp_path):
    def once(data):
        if is_unlucky(data) and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return t_interval(data)

    assert_same_rows(run().estimates, run(normal_mean, {"t": once}).estimates)
    assert (tmp_path / "crashed").exists()


@pytest.mark.parametrize("misbehave", [raising(OSError("no data")), lambda: os._exit(1)])
def test_a_failing_scenario_gives_rows_and_is_not_redrawn(baseline, misbehave):
    def scenario(rng):
        sample = normal_mean(rng)
        return misbehave() if is_unlucky(sample.data) else sample

    rows = run(scenario, replications=14).estimates
    assert rows["status"].tolist() == np.where(baseline[1], "scenario_error", "ok").tolist()


def test_the_timeout_leaves_out_imports(write):
    write("slow_to_import.py", "import time; time.sleep(1)")
    sys.path.insert(0, os.getcwd())  # noqa: PTH109

    def importing(data):
        return __import__("slow_to_import") and 0.0

    assert set(run(normal_mean, [importing], replications=2, timeout=0.3).estimates["status"]) == {"ok"}


def test_a_cell_that_always_fails_has_the_estimands_of_the_others():
    def picky(data):
        assert len(data["y"]) > 2
        return {"mean": 0, "extra": 1}

    summary = run(normal_mean, [picky], grid={"n": [2, 5]}, replications=200).summary()
    assert summary[["estimand", "failures"]].to_numpy().tolist() == [
        ["mean", 200],
        ["extra", 200],
        ["mean", 0],
        ["extra", 0],
    ]


def test_a_small_run_of_nothing_but_failures_has_a_row_for_each_truth():
    rows = run(lambda rng: Sample(0, {"a": 1, "b": 2}), [lambda data: 1 / data], replications=3).estimates
    assert (rows["estimand"].tolist(), set(rows["status"])) == (list("aaabbb"), {"error"})


def test_an_estimator_that_always_fails_stops_the_run_with_its_traceback(tmp_path):
    def broken(data):
        with (tmp_path / "calls").open("a") as file:
            file.write(".")
        return data["x"]

    with pytest.raises(InputError, match=r'(?s)broken failed in all.*KeyError.*return data\["x"\]'):
        run(normal_mean, [median, broken], grid={"mean": [0, 1]}, replications=100_000)
    assert (tmp_path / "calls").stat().st_size < 2000


def test_a_wrong_return_type_names_the_estimator_and_the_types():
    with pytest.raises(InputError, match=r"model failed.*must return a dict, an Estimate, .* result, not object"):
        run(normal_mean, {"model": lambda data: object()}, replications=3)


def test_an_estimator_that_matches_no_truth_gets_a_warning():
    with pytest.warns(UserWarning, match="Did you mean 'mean'"):
        run(normal_mean, [lambda data: {"maen": 0}])


def test_a_new_cause_is_reported_once_when_it_occurs(capsys):
    run(
        normal_mean,
        {"bad": lambda data: 1 / 0 if is_unlucky(data) else 0},
        grid={"sd": [1, 2]},
        progress=True,
    )
    assert capsys.readouterr().err.count("New failure in bad") == 1


@pytest.mark.parametrize("workers", [1, 2])
def test_warnings_are_counted_and_the_callers_filters_hold(baseline, workers):
    noisy = sometimes(lambda: warnings.warn("careful", RuntimeWarning, stacklevel=1) or 0.0)
    results = run(normal_mean, [noisy], replications=14, workers=workers)
    assert results.estimates["message"].tolist() == np.where(baseline[1], "RuntimeWarning: careful", "").tolist()
    assert (results.warnings["fits"].tolist(), len(results.failures)) == ([baseline[1].sum()], 0)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert run(normal_mean, [noisy], replications=14, workers=workers).summary()["failures"][0] == baseline[1].sum()


@pytest.mark.parametrize(("workers", "threads"), [(1, 1), (2, 1), (2, 2)])
def test_blas_has_the_configured_threads(workers, threads):
    def blas(data):
        import threadpoolctl

        return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())

    rows = run(normal_mean, [blas], workers=workers, blas_threads=threads).estimates
    assert set(rows["estimate"]) == {min(threads, os.cpu_count())}
