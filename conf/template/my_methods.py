"""A scenario draws one data set. An estimator fits one."""

import numpy as np

from simstudy import Estimate, Sample


def heavy_tails(rng: np.random.Generator, n: int = 30, centre: float = 1.0, tail_df: float = 5.0) -> Sample:
    y = centre + rng.standard_t(tail_df, n)
    return Sample({"y": y}, truth={"centre": centre})


def trimmed_mean(data: dict[str, np.ndarray], trim: float = 0.1) -> dict[str, Estimate]:
    """The trimmed mean, with the SE from the winsorised variance (Tukey & McLaughlin 1963)."""
    y = np.sort(data["y"])
    cut = int(trim * len(y))
    kept = y[cut : len(y) - cut]
    winsorised = y.clip(kept[0], kept[-1])
    se = np.sqrt(len(y) * winsorised.var() / (len(kept) * (len(kept) - 1)))
    return {"centre": Estimate(kept.mean(), se=se, df=len(kept) - 1)}
