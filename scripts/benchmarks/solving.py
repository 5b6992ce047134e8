"""Fritz & MacKinnon's (2007) 32 sample sizes, by ``solve``."""

import time
from pathlib import Path

import pandas as pd

import simstudy
from benchmarks.timing import show
from simstudy.study.packs import find_file

_LIMIT = 180


def solving(peers: Path) -> None:
    began = time.perf_counter()
    found = simstudy.solve(
        "fritz_mackinnon", parameter="n", between=[20, 1000], measure="power", target=0.8, progress=False
    )
    seconds = time.perf_counter() - began
    both = found.merge(pd.read_csv(str(find_file("published/fritz_mackinnon_sizes.csv"))))
    off = (both["value"] - both["n"]).abs()
    close = int((off <= (0.03 * both["n"]).clip(lower=2)).sum())
    show("`solve fritz_mackinnon`", f"{seconds:.1f} s, {found['fits'].sum():,} fits", f"{_LIMIT} s", seconds < _LIMIT)
    furthest = (off / both["n"]).max()
    show("Sample sizes within 3% or 2 people", f"{close}; the furthest is {furthest:.1%} off", "32", close == 32)
