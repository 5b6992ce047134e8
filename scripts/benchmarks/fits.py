"""A fit beside its peers, warm and in one process each."""

import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from benchmarks.timing import show

_SECONDS = 0.4
# The first call loads code, so it counts only if it is so slow that this cannot matter.
_R_TIMER = """
suppressMessages(library({library})); d <- read.csv("{file}", stringsAsFactors = TRUE); {setup}
f <- function() {{
  began <- Sys.time(); suppressWarnings(suppressMessages({call})); as.numeric(Sys.time() - began, units = "secs")
}}
times <- f()
if (times < 3) {{ times <- f(); while (sum(times) < {seconds}) times <- c(times, f()) }}
cat(min(times))
"""
Peer = Callable[[], float | None]


def warm(function: Callable[[], object]) -> float:
    """The best of the calls that fit in a short while, or else one slow call."""
    times: list[float] = []
    with warnings.catch_warnings(action="ignore"):
        while not times or (times[0] < 5 and (len(times) < 2 or sum(times[1:]) < _SECONDS)):
            began = time.perf_counter()
            function()
            times.append(time.perf_counter() - began)
    return min(times)


def in_python(function: Callable[[], object]) -> Peer:
    return lambda: warm(function)


def in_r(library: str, frame: pd.DataFrame, call: str, setup: str = "") -> Peer:
    """``call`` sees the frame as ``d``, with text as factors. No time if R or the library is absent."""

    def seconds() -> float | None:
        if not shutil.which("Rscript"):
            return None
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(file := Path(folder, "d.csv"), index=False)
            script = Path(folder, "peer.R")
            script.write_text(
                _R_TIMER.format(library=library, file=file.as_posix(), setup=setup, call=call, seconds=_SECONDS)
            )
            done = subprocess.run(["Rscript", script], capture_output=True, text=True)
        return None if done.returncode else float(done.stdout.split()[-1])

    return seconds


def race(case: str, ours: Callable[[], object], peers: dict[str, tuple[Peer, float]]) -> None:
    """Each peer comes with the ratio to reach. Ours is timed on both sides of it, since a machine's speed drifts."""
    ours()  # which may compile
    parts, met, before = [], True, warm(ours)
    for name, (peer, target) in peers.items():
        if (theirs := peer()) is None:
            parts.append(f"{name} did not run")
            continue
        after = warm(ours)
        ratio, before = 2 * theirs / (before + after), after
        parts.append(f"{name} {duration(theirs)}: {ratio:.3g}×" + " (missed)" * (ratio < target))
        met &= ratio >= target
    show(
        case,
        f"{duration(before)}; {'; '.join(parts)}",
        ", ".join(f"{target:.2g}" for _, target in peers.values() if target),
        met,
    )


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"
