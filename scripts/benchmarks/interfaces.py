"""Every bundled study, every command as a whole process, and every Python entry point warm."""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import simstudy as library
from benchmarks.fits import duration, warm
from benchmarks.timing import HERE, Timing, python, show, simstudy
from simstudy.methods.principal import principal
from simstudy.study.packs import offered_names

_LIMITS = {"ordinal_monotonic": 300}


def _median(run: Callable[[], Timing], repeats: int) -> float:
    return statistics.median(run().seconds for _ in range(repeats))


def studies(peers: Path) -> None:
    """principal_calibrated needs a trial, and is in that suite."""
    for name in (name for name in offered_names("study") if name != "principal_calibrated"):
        simstudy("run", name, "replications=1", "published=null")  # compiles what it needs
        timing, limit = simstudy("run", name), _LIMITS.get(name, 60)
        show(f"`{name}`", f"{timing.seconds:.1f} s, {timing.megabytes:.0f} MB", f"{limit} s", timing.seconds < limit)


def start_up(peers: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.csv"), Path(folder, "large.csv")
        for file, n in ((small, 500), (large, 1_000_000)):
            pd.DataFrame(principal(np.random.default_rng(1), n=n).data).to_csv(file, index=False)
        words = "er_joint", "pi_weighting", "outcome=y", "assigned=z", "received=s", "covariates=x"
        for case, run, limit in (
            ("`import simstudy`", partial(python, "-c", "import simstudy"), 0.3),
            ("`simstudy --help`", partial(simstudy, "--help"), 0.3),
            ("`simstudy fit`, the paper's two estimators on 500 rows", partial(simstudy, "fit", small, *words), 2),
            ("The same on a million rows", partial(simstudy, "fit", large, *words), None),
            ("`simstudy new`", partial(simstudy, "new", "example"), None),
            ("`simstudy list`", partial(simstudy, "list"), None),
        ):
            seconds = _median(run, 5)
            show(case, f"{seconds:.2f} s", f"{limit} s" if limit else "", not limit or seconds < limit)


def commands(peers: Path) -> None:
    """On a t interval, with 10 replications of each cell."""
    study = HERE / "trivial.yaml"
    for cells in (1, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            words, out = [f"scenario.mean=range({cells})", "replications=10"], Path(folder, "out")
            solving = {"parameter": "mean", "between": (0.05, 2.0), "measure": "power", "target": 0.8}
            calls = {
                "check": ([study, *words], partial(library.check, study, overrides=words)),
                "run": ([study, *words, f"output={out}"], partial(library.run, study, overrides=words, progress=False)),
                "summarize": ([out, "level=0.9"], partial(library.summarize, out, level=0.9)),
                "table": ([out], lambda out=out: library.load(out).table().write()),
                "plot": ([out, "zip"], lambda out=out: library.load(out).plot("zip").savefig(out / "zip.png")),
                "report": ([out], lambda out=out: library.load(out).report()),
                "replay": ([out, "replication=1", "scenario.mean=0"], partial(library.replay, out, 1, {"mean": 0})),
                "merge": (
                    [out, "output=merged"],
                    lambda out=out: library.merge([out], tempfile.mkdtemp(dir=out.parent)),
                ),
                "clean": ([out], partial(library.clean, out)),
            }
            if cells == 1:
                solved = ["parameter=mean", "between=0.05,2.0", "measure=power", "target=0.8"]
                calls["solve"] = [study, *solved], partial(library.solve, study, **solving)
            for name, (arguments, call) in calls.items():
                seconds = simstudy(name, *arguments).seconds
                show(f"`{name}`, {cells:,} cell(s)", f"{seconds:.1f} s; from Python {duration(warm(call))}")
