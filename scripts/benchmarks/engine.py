"""The engine's own cost."""

import shutil
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import simstudy as library
from benchmarks.own_code import many_means, normal_mean, t_interval, t_intervals
from benchmarks.timing import HERE, Timing, around, best_of, median, process, python, ratio, show, simstudy

run = partial(simstudy, "run", HERE / "trivial.yaml")
# Each study, and the middle of its ranges.
_STUDIES_OF_POINTS = {
    "principal": ("principal_map", ["n=550", "odds_ratio=0.55", "pi_deviation=0.5", "nace=0", "mode_distance=1.5"]),
    "a plain regression": (HERE / "line.yaml", ["n=550", "slope=0.5", "skew=0.5"]),
}


def engine(peers: Path) -> None:
    """Plain functions, against SimDesign."""
    for total, target in ((100_000, 2), (1_000_000, 4)) if shutil.which("Rscript") else ():
        peer = partial(process, "Rscript", peers / "simdesign_trivial.R", total // 4, 2)
        ours, theirs = around(partial(run, f"replications={total // 4}"), peer)
        ratio(f"t interval, {total:,} replications", ours, "SimDesign", theirs, target)


def overhead(peers: Path) -> None:
    count, rng = 200_000, np.random.default_rng(1)
    bare, whole = [], []
    for _ in range(5):  # in turn, since a machine's speed drifts
        bare.append(best_of(lambda: [t_interval(normal_mean(rng).data)["mean"].value for _ in range(count)], 1))
        whole.append(best_of(partial(library.run, normal_mean, [t_interval], replications=count, workers=1), 1))
    added = 1e6 * (min(whole) - min(bare)) / count
    show("Added to a bare loop, start-up and summary included", f"{added:.1f} µs a replication", "10 µs", added < 10)

    ours = partial(run, "estimators.t._target_=own_code.costly", "replications=150")
    loop = "from benchmarks.own_code import *; rng = np.random.default_rng(1)\n"
    loop += "for _ in range(300): costly(normal_mean(rng).data)"

    def independently() -> float:
        with ThreadPoolExecutor(2) as threads:
            return max(timing.seconds for timing in threads.map(partial(python, "-c"), [loop, loop]))

    apart, together = map(min, zip(*[(independently(), ours().seconds) for _ in range(3)], strict=True))
    measured = f"{together:.1f} s; two independent processes {apart:.1f} s: {together / apart - 1:+.1%}"
    show("A costly estimator on 2 workers", measured, "within 3%", together <= 1.03 * apart)


def many_estimators(peers: Path) -> None:
    """Ten times the estimators should take at most ten times as long."""
    script = (
        "import simstudy; from benchmarks.own_code import *; "
        "simstudy.run(normal_mean, {{f't{{k}}': t_interval for k in range({})}}, grid=dict(mean=[0, 0.2, 0.5, 1]), "
        "replications=2500, workers=2).summary()"
    )

    def by_command(count: int):
        added = (f"+estimators.t{k}._target_=own_code.t_interval" for k in range(1, count))
        return run(*added, "replications=2500")

    for how, timed in (("by command", by_command), ("from Python", lambda count: python("-c", script.format(count)))):
        few, many = (median([timed(count) for _ in range(3)]).seconds for count in (10, 100))
        measured = f"{many:.1f} s; 10 estimators {few:.1f} s: {many / few:.1f} times as long"
        show(f"100 cheap estimators, 10,000 replications, {how}", measured, "10 times", many <= 10 * few)


def vectors(peers: Path) -> None:
    """Running and summarising a vector, against a bare loop that only draws and fits."""
    rng = np.random.default_rng(1)
    script = (
        "import simstudy; from benchmarks.own_code import *; "
        "simstudy.run(many_means, [t_intervals], parameters=dict(elements={}), replications={}, workers=2).summary()"
    )

    def by_command(elements: int, replications: int):
        return simstudy("run", HERE / "vectors.yaml", f"scenario.elements={elements}", f"replications={replications}")

    for how, timed in (("by command", by_command), ("from Python", lambda *size: python("-c", script.format(*size)))):
        runs = [(timed(5, 10), timed(500, 1000)) for _ in range(5)]
        beyond = median([whole for _, whole in runs]).cpu_seconds - median([start for start, _ in runs]).cpu_seconds
        bare = best_of(lambda: [t_intervals(many_means(rng).data) for _ in range(1000)])
        measured = f"{beyond:.2f} s of CPU beyond start-up; a bare loop {bare:.2f} s: {beyond / bare:.1f} times as long"
        show(f"500 elements, 1,000 replications, {how}", measured, "3 times", beyond <= 3 * bare)
        tenth, large = timed(1000, 1000), timed(10_000, 1000)
        measured = f"{large.seconds:.1f} s ({tenth.seconds:.1f} s for a tenth), {large.megabytes:.0f} MB"
        met = large.megabytes < 1000 and large.seconds < 11 * tenth.seconds
        show(f"10,000 elements, {how}", measured, "linear, 1 GB", met)


def points(peers: Path) -> None:
    """Many points of few replications, against as many replications of the one cell in their middle."""

    def by_command(study: object, *words: str) -> Timing:
        return simstudy("run", study, "workers=2", "output=out", "figures=[]", *words)

    def from_python(study: object, *words: str) -> Timing:
        call = f"simstudy.run({str(study)!r}, workers=2, output='out', overrides={words!r})"
        return python("-c", f"import simstudy; {call}.summary()")

    for name, (study, middle) in _STUDIES_OF_POINTS.items():
        scattered = ["ranges.n.scale=linear", "replications=10"]
        one_cell = ["ranges=null", "points=null", *(f"scenario.{value}" for value in middle)]
        # Each design is followed by its start-up: the same study with next to no work.
        designs = [[*scattered, f"points={count}"] for count in (3000, 2)]
        designs += [[*one_cell, f"replications={count}"] for count in (30_000, 20)]
        for how, timed in (("by command", by_command), ("from Python", from_python)):
            rounds = [[timed(study, *words) for words in designs] for _ in range(5)]
            seconds = [median(list(runs)).seconds for runs in zip(*rounds, strict=True)]
            many, one = seconds[0] - seconds[1], seconds[2] - seconds[3]
            measured = f"{many:.2f} s beyond start-up; one cell of 30,000 {one:.2f} s: {many / one:.1f} times as long"
            show(f"3,000 points of 10 replications, {name}, {how}", measured, "2 times", many <= 2 * one)


def many_points(peers: Path) -> None:
    """Ten times the points should take about ten times as long to run, to resume and to load."""
    timings = defaultdict(list)
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            for step in ("run", "finished and run again"):
                timings[step].append(simstudy("run", HERE / "line.yaml", f"points={count}", f"output={folder}"))
            timings["loaded"].append(python("-c", f"import simstudy; simstudy.load({folder!r}).summary()"))
    for step, (few, many) in timings.items():
        measured = f"{many.seconds:.1f} s ({few.seconds:.1f} s for a tenth), {many.megabytes:.0f} MB"
        met = many.megabytes < 1000 and many.seconds < 11 * few.seconds
        show(f"100,000 points of 10 replications, {step}", measured, "linear, 1 GB", met)


def scale(peers: Path) -> None:
    """Ten times the size should take at most ten times as long, within 1 GB."""
    cases = {
        "rows in 4 cells": {10**6: ["replications=250000"], 10**7: ["replications=2500000"]},
        "rows in 1 cell": {10**k: [f"replications={10**k}", "scenario.mean=0"] for k in (6, 7)},
        "cells of 100 replications": {n: [f"scenario.mean=range({n})", "replications=100"] for n in (1000, 10_000)},
    }
    imports = python("-c", "import simstudy.cli.study_commands").seconds
    for unit, sizes in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            (small, first), (large, second) = sizes.items()
            before, after = run(*first), run(*second, f"output={folder}")
            again, summary = run(*second, f"output={folder}"), simstudy("summarize", folder, "level=0.9")
        peak = max(after.megabytes, summary.megabytes)
        measured = f"{after.seconds:.0f} s ({before.seconds:.1f} s for {small:,}), {peak:.0f} MB"
        show(f"{large:,} {unit}", measured, "linear, 1 GB", peak < 1000 and after.seconds < 11 * before.seconds)
        show(
            "The same, finished and run again",
            f"{again.seconds - imports:.2f} s beyond imports",
            "1 s",
            again.seconds - imports < 1,
        )
