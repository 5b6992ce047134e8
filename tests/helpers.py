"""A small study that many tests use. Workers import this file, so its heavy imports wait until they are needed."""

import os
import shutil
import subprocess

import numpy as np

import simstudy
from simstudy import Estimate, Sample


def normal_mean(rng, n=20, mean=0.0, sd=1.0):
    return Sample({"y": rng.normal(mean, sd, n)}, truth={"mean": mean})


def t_interval(data):
    y = data["y"]
    return {"mean": Estimate(y.mean(), se=y.std(ddof=1) / len(y) ** 0.5, df=len(y) - 1)}


def median(data):
    return float(np.median(data["y"]))


def run(scenario=normal_mean, estimators=None, **settings):
    if estimators is None and callable(scenario):
        estimators = {"t": t_interval}
    usual = {"replications": 30, "workers": 1, "progress": False, "audit": False}  # the audit has tests of its own
    return simstudy.run(scenario, estimators, **usual | settings)


def rscript():
    return shutil.which(os.environ.get("SIMSTUDY_RSCRIPT") or "Rscript")


def skip_without_r(*packages):
    import pytest

    if not rscript():
        pytest.skip("R is absent: there is no Rscript on the PATH, and SIMSTUDY_RSCRIPT names none")
    for package in packages:
        if subprocess.run([rscript(), "-e", f"find.package('{package}')"], capture_output=True).returncode:
            pytest.skip(f"the R package {package} is absent")


def without_time(table):
    """The one measure that differs between runs."""
    return table.drop(columns=[name for name in table if name.startswith("seconds")])


def assert_same_rows(left, right):
    """Equal to the last bit, in any order."""
    import pandas as pd

    keys = list(left.columns[: left.columns.get_loc("truth")])
    ordered = [frame[left.columns].sort_values(keys).reset_index(drop=True) for frame in (left, right)]
    assert len(left) > 0
    pd.testing.assert_frame_equal(*ordered, check_exact=True, check_dtype=False)


METHODS = """
    import os
    import time
    import numpy as np
    from simstudy import Estimate, Sample

    SHRINK = 1.0

    def normal_mean(rng, n=20, mean=0.0):
        return Sample({"y": rng.normal(mean, 1, n)}, truth={"mean": mean})

    def log_call(name):
        with open(f"{name}.calls", "a") as file:
            file.write(".")

    def centre(y):
        return SHRINK * y.mean()

    def average(data, pause=0.0):
        log_call("average")
        time.sleep(pause)
        return Estimate(centre(data["y"]), se=data["y"].std(ddof=1) / len(data["y"]) ** 0.5)

    def middle(data):
        log_call("middle")
        return float(np.median(data["y"]))
"""

STUDY = """
    scenario: {_target_: methods.normal_mean}
    estimators:
      average: {_target_: methods.average}
      middle: {_target_: methods.middle}
    grid:
      mean: [0, 1]
    replications: 20
    workers: 2
    output: out
    audit: false
"""


def calls(folder):
    """How often each estimator of METHODS has been called since this was last asked."""
    counts = {path.stem: path.stat().st_size for path in folder.glob("*.calls")}
    for path in folder.glob("*.calls"):
        path.unlink()
    return counts


def assert_nominal(scenario, estimator, replications=600):
    """Each estimand that has a truth and an interval covers at 95%, within 3.5 Monte Carlo SEs, with little bias."""
    import pandas as pd
    from scipy import special

    rng, rows = np.random.default_rng(0), []
    for _ in range(replications):
        sample = scenario(rng)
        fit = estimator(sample.data)
        rows += [
            (name, truth, fit[name].value, fit[name].se, fit[name].df or np.inf, fit[name].lower, fit[name].upper)
            for name, truth in sample.truth.items()
            if name in fit and fit[name].se
        ]
    table = pd.DataFrame(rows, columns=["estimand", "truth", "value", "se", "df", "lower", "upper"])
    reach = special.stdtrit(table["df"], 0.975) * table["se"]
    lower, upper = (
        table[end].astype(float).fillna(table["value"] + s * reach) for end, s in (("lower", -1), ("upper", 1))
    )
    coverage = table["truth"].between(lower, upper).groupby(table["estimand"]).mean()
    errors = (table["value"] - table["truth"]).groupby(table["estimand"])
    assert len(coverage)
    assert coverage[(coverage - 0.95).abs() > 3.5 * (0.0475 / replications) ** 0.5].to_dict() == {}
    assert (errors.mean() / errors.std())[lambda ratio: ratio.abs() > 0.25].to_dict() == {}
