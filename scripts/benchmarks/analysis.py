"""Measures, figures and the report."""

import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import simstudy as library
from benchmarks.timing import best_of, show, simstudy
from simstudy.report.figures import KINDS


def _estimates(cells: int, replications: int) -> pd.DataFrame:
    rng, rows = np.random.default_rng(1), 2 * cells * replications
    return pd.DataFrame(
        {
            "cell": np.repeat(np.arange(cells), 2 * replications),
            "estimator": pd.Series(["first", "second"]).take(np.arange(rows) // replications % 2).array,
            "replication": np.arange(rows) % replications,
            "estimate": rng.normal(0.5, 1, rows),
            "se": rng.uniform(0.8, 1.2, rows),
        }
    )


def _pandas(frame: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return frame.groupby(keys)["estimate"].agg(["mean", "std"])


def measures(peers: Path) -> None:
    """Every measure for 10 million rows in 10,000 groups, against one mean and SD in pandas."""
    frame = _estimates(5000, 1000)
    numbered = frame.drop(columns="estimator").assign(cell=np.arange(len(frame)) // 1000)
    for case, data, keys in (
        ("grouped by a number and a name", frame, ["cell", "estimator"]),
        ("the same, shuffled", frame.sample(frac=1, random_state=1).reset_index(drop=True), ["cell", "estimator"]),
        ("grouped by one number", numbered, ["cell"]),
    ):
        ours, theirs = (
            best_of(partial(library.summarize, data, truth=0.5, by="cell")),
            best_of(partial(_pandas, data, keys)),
        )
        measured = f"{ours:.2f} s; pandas {theirs:.2f} s: {ours / theirs:.1f} times as long"
        show(f"All measures, {case}", measured, "3 times", ours <= 3 * theirs)


def report(peers: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        simstudy("run", "stuart_jo", f"output={folder}")
        seconds = simstudy("report", folder).seconds
    show("`simstudy report` for `stuart_jo`", f"{seconds:.1f} s", "10 s", seconds < 10)
    analysis = library.from_estimates(_estimates(4, 125_000), truth=0.5, by="cell")
    times = {kind: best_of(lambda kind=kind: analysis.plot(kind).savefig(io.BytesIO()), 1) for kind in KINDS}
    slowest = max(times, key=times.__getitem__)
    show("The slowest figure of a million rows", f"{times[slowest]:.1f} s ({slowest})")
