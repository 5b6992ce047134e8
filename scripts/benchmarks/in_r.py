"""Studies whose functions are R's."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import simstudy as library
from benchmarks.timing import HERE, around, best_of, median, process, ratio, show, simstudy


def r_studies(peers: Path) -> None:
    """The same R functions in simstudy and in SimDesign."""
    if not shutil.which("Rscript"):
        return
    for total, target in ((100_000, 2), (1_000_000, 4)):
        ours = partial(simstudy, "run", HERE / "trivial_r.yaml", f"replications={total // 4}")
        ours, theirs = around(ours, partial(process, "Rscript", peers / "simdesign_trivial.R", total // 4, 2))
        ratio(f"t interval in R, {total:,} replications", ours, "SimDesign", theirs, target)

    survival = partial(simstudy, "run", "morris_survival", "workers=2")
    ours, theirs = around(survival, partial(process, "Rscript", peers / "simdesign_survival.R", 1600, 2))
    ratio("`morris_survival`", ours, "SimDesign", theirs, 1)
    bare = partial(process, "Rscript", HERE / "bare_survival.R", HERE.parents[1] / "conf/r/survival.R")
    runs = [(survival("replications=20", "published=null"), survival(), bare(20), bare(1600)) for _ in range(3)]
    start, whole, bare_start, bare_whole = (median(list(timings)).cpu_seconds for timings in zip(*runs, strict=True))
    added = (whole - start) / (bare_whole - bare_start) - 1
    measured = f"{whole - start:.1f} s; a bare R loop {bare_whole - bare_start:.1f} s: {added:+.0%}"
    show("Its CPU time beyond start-up", measured, "+10%", added <= 0.1)


def r_estimators(peers: Path) -> None:
    """What an R estimator adds to a fit of a Python scenario's three columns."""
    if not shutil.which("Rscript"):
        return

    def scenario(rng: np.random.Generator, n: int, as_frame: bool) -> library.Sample:
        data = {"y": rng.random(n), "x": rng.random(n), "group": rng.integers(5, size=n)}
        return library.Sample(pd.DataFrame(data) if as_frame else data, truth={"mean": 0.5})

    estimators = {"r": library.from_r(HERE / "trivial.R", "first"), "python": lambda data: 0.5}
    for n, count, target in ((200, 20_000, 100e-6), (1_000_000, 60, 50e-3)):
        for as_frame in (False, True):
            settings = {"parameters": {"n": n, "as_frame": as_frame}, "workers": 1, "audit": False, "progress": False}
            seconds = {
                (name, size): best_of(partial(library.run, scenario, {name: fit}, replications=size, **settings))
                for name, fit in estimators.items()
                for size in (4, 4 + count)
            }
            in_r, in_python = ((seconds[name, 4 + count] - seconds[name, 4]) / count for name in estimators)
            case = f"An R estimator on {n:,} rows in a {'data frame' if as_frame else 'dict'}"
            show(case, f"adds {1000 * (in_r - in_python):.3f} ms", f"{1000 * target:g} ms", in_r - in_python < target)
