import os
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import assert_same_rows, median, normal_mean, run

import simstudy
from simstudy import Estimate, Sample


def test_prepare_runs_once_a_cell_on_a_stream_of_its_own(tmp_path):
    def prepare(rng, n=5):
        with (tmp_path / "calls").open("a") as file:
            file.write(".")
        return {"x": rng.normal(size=n)}

    def scenario(rng, prepared, slope=1.0):
        time.sleep(0.004)
        return Sample({"x": prepared["x"], "noise": rng.normal(size=5)}, truth={"x": 0})

    def first(data, cell, level):
        data["x"] += 1
        return {"x": data["x"][0] - 1, "noise": data["noise"][0], "n": cell["n"], "level": level}

    rows = run(scenario, [first], prepare=prepare, grid={"n": [5, 6]}, replications=200, workers=2, level=0.9).estimates
    wide = rows.pivot(index=["n", "replication"], columns="estimand", values="estimate")
    assert (tmp_path / "calls").read_text() == ".."
    assert (wide["x"].nunique(), wide["noise"].nunique(), set(wide["level"]), set(wide["n"])) == (
        2,
        400,
        {0.9},
        {5, 6},
    )
    assert not np.isclose(wide["x"], wide["noise"]).any()


def test_statsmodels_and_scikit_learn_work_as_they_are():
    def line(rng):
        x = rng.normal(size=(40, 1))
        return Sample({"x": x, "y": 2 * x[:, 0] + rng.normal(size=40)}, truth={"slope": 2})

    def ols(data):
        import statsmodels.api as sm

        fit = sm.OLS(data["y"], sm.add_constant(data["x"])).fit()
        return Estimate(fit.params[1], se=fit.bse[1], df=fit.df_resid)

    def learner(data):
        from sklearn.linear_model import LinearRegression

        return LinearRegression().fit(data["x"], data["y"]).coef_[0]

    rows = run(line, [ols, learner]).estimates
    assert set(rows["status"]) == {"ok"}
    assert np.allclose(*rows["estimate"].to_numpy().reshape(2, -1))


def test_a_script_needs_no_main_guard(write):
    script = write(
        "script.py",
        """
        import simstudy
        SHIFT = 3
        def scenario(rng):
            print("noise")
            return simstudy.Sample(rng.normal(size=4), {"mean": SHIFT})
        results = simstudy.run(scenario, {"a": lambda y: y.mean() + SHIFT}, replications=400, workers=2)
        print(round(results.summary()["mean_estimate"][0]))
        """,
    )
    assert subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout == "3\n"


def test_a_module_that_cannot_be_pickled_is_imported_by_the_workers(write):
    write("m.py", "import threading\nLOCK = threading.Lock()\ndef f(data):\n    with LOCK:\n        return {'cace': 7}")
    assert set(run(write("s.yaml", "scenario: principal\nestimators: {f: m.f}")).estimates["estimate"]) == {7}


def test_a_users_block_forms_give_the_rows_of_plain_functions():
    @simstudy.block_scenario
    def blocked(rngs, n=20, mean=0.0, sd=1.0):
        return Sample({"y": np.array([rng.normal(mean, sd, n) for rng in rngs])}, truth={"mean": mean})

    @simstudy.block_estimator
    def medians(data):
        if (data["y"][:, 0] > 2).any():
            raise ValueError("too large")
        return np.median(data["y"], axis=1)

    def plain(data):
        if data["y"][0] > 2:
            raise ValueError("too large")
        return median(data)

    expected = run(normal_mean, {"m": plain}, replications=400).estimates
    assert 0 < (expected["status"] == "error").sum() < 40
    for scenario, estimator in ((blocked, medians), (normal_mean, medians), (blocked, plain)):
        assert_same_rows(expected, run(scenario, {"m": estimator}, replications=400).estimates)


def test_a_costly_cell_is_shared_between_the_workers():
    def who(data, cell):
        time.sleep(0.05 * cell["mean"])
        return os.getpid()

    rows = run(normal_mean, [who], grid={"mean": [0, 1, 1e-6]}, replications=60, workers=2).estimates
    shares = rows.query("mean == 1")["estimate"].value_counts(normalize=True)
    assert shares.tolist() == pytest.approx([0.5, 0.5], abs=0.3)


def test_a_worker_that_grows_by_its_imports_is_kept():
    def heavy(data):
        import builtins
        import os
        import time

        builtins.held = getattr(builtins, "held", None) or b"x" * 400_000_000
        time.sleep(0.1)
        return {"mean": 0.0, "process": os.getpid()}

    assert run(estimators=[heavy], replications=20).estimates.query("estimand == 'process'")["estimate"].nunique() == 1
