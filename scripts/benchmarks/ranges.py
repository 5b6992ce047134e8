"""Studies over ranges: the bundled map, the accuracy of its model, and a model of a million fits."""

import tempfile
from pathlib import Path

import numpy as np

import simstudy as library
from benchmarks.timing import median, python, show, simstudy

_MILLION = """
import numpy as np, pandas as pd, simstudy
rng = np.random.default_rng(1)
table = pd.DataFrame(rng.random((100_000, 10)), columns=list("abcdefghij"))
table = table.merge(pd.DataFrame({{"replication": range(10)}}), how="cross")
table["se"] = np.exp(-table["a"])
table["estimate"] = table.eval("b * c - d ** 2 + (e + f + g - h) / 5") + table["se"] * rng.normal(size=len(table))
analysis = simstudy.from_estimates(table, truth=0, by=list("abcdefghij"))
analysis.predict("{}", pd.DataFrame(rng.uniform(0.1, 0.9, (1000, 10)), columns=list("abcdefghij")))
"""


def ranges(peers: Path) -> None:
    simstudy("run", "principal", "replications=2")  # compiles
    timing = median([simstudy("run", "principal_map", "workers=2") for _ in range(3)])
    show("`simstudy run principal_map`, with its figures", f"{timing.seconds:.1f} s", "30 s", timing.seconds < 30)
    with tempfile.TemporaryDirectory() as folder:
        mapped = library.run("principal_map", output=folder, progress=False)
        for command in ("explain", "report"):
            show(f"`simstudy {command}` of it", f"{simstudy(command, folder).seconds:.1f} s")
        _accuracy(mapped)
    for measure in ("bias", "rmse", "coverage"):
        timing = python("-c", _MILLION.format(measure))
        measured = f"{timing.seconds:.1f} s, {timing.megabytes:.0f} MB"
        met = timing.seconds < 30 and timing.megabytes < 1000
        show(f"{measure} from a million fits at 100,000 points in 10 ranges", measured, "30 s, 1 GB", met)


def _accuracy(mapped: library.Results) -> None:
    """The check's own error is taken out of the RMS, and is a small part of an interval's width."""
    fresh = library.run("principal_map", seed=2, points=128, replications=40_000, progress=False).summary()
    at = fresh.query("estimator == 'er_joint'")[list(mapped.manifest.design.ranges)]
    for measure in ("coverage", "bias", "rmse"):
        found = mapped.predict(measure, at)
        net = (found[measure] - fresh[measure]) ** 2 - fresh[f"{measure}_mcse"] ** 2
        holds = fresh[measure].between(found[f"{measure}_lower"], found[f"{measure}_upper"])
        for estimator in fresh["estimator"].unique():
            own = fresh["estimator"] == estimator
            error, share = np.sqrt(max(net[own].mean(), 0)), holds[own].mean()
            target = "0.015; 90%" if measure == "coverage" else "90%"
            measured = f"RMS error {error:.4f}; {share:.0%} of intervals hold"
            met = share >= 0.9 and (measure != "coverage" or error < 0.015)
            show(f"`{estimator}`'s {measure} at 128 fresh points", measured, target, met)
