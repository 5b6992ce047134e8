"""Whole-process timings, and the table that they are printed in."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float  # the peak of the largest process
    cpu_seconds: float = 0.0  # of all its processes


# A child inherits its parent's peak memory, so a small process of its own starts each command.
_LAUNCHER = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
print(time.perf_counter() - began, megabytes, usage.ru_utime + usage.ru_stime)
sys.exit(status != 0)
"""


def process(*command: object) -> Timing:
    """Run a command in an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "PYTHONPATH": str(HERE.parent)}
        words = [sys.executable, "-Sc", _LAUNCHER, *map(str, command)]
        done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr[-2000:]}")
    return Timing(*map(float, done.stdout.split()))


def python(*arguments: object) -> Timing:
    return process(sys.executable, *arguments)


def simstudy(*arguments: object) -> Timing:
    return process(Path(sys.executable).with_name("simstudy"), *arguments)


def around(ours: Callable[[], Timing], theirs: Callable[[], Timing]) -> tuple[Timing, Timing]:
    """Their time, and the median of ours from before and after it, since a machine's speed drifts."""
    before, peer = [ours() for _ in range(2)], theirs()
    runs = [*before, *(ours() for _ in range(3))]
    return median(runs), peer


def median(runs: list[Timing]) -> Timing:
    seconds = statistics.median(run.seconds for run in runs)
    return Timing(seconds, max(run.megabytes for run in runs), statistics.median(run.cpu_seconds for run in runs))


def best_of(function: Callable[[], object], repeats: int = 3) -> float:
    """Seconds for a call in this process, warm."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return min(times)


def ratio(case: str, ours: Timing, peer: str, theirs: Timing, target: float | None = None) -> None:
    times = theirs.seconds / ours.seconds
    measured = (
        f"{ours.seconds:.2f} s, {ours.megabytes:.0f} MB; {peer} {theirs.seconds:.1f} s: {times:.2f} times as fast"
    )
    show(case, measured, f"{target:g} times" if target else "", target is None or times >= target)


def show(case: str, measured: str, target: str = "", met: bool = True) -> None:
    print(f"| {case} | {measured} | {target}{'' if met else ', MISSED'} |", flush=True)
