"""Plain Python functions, as a user would write them."""

from typing import Any

import numpy as np

from simstudy import Estimate, Sample


def normal_mean(rng: np.random.Generator, mean: float = 0.0) -> Sample:
    return Sample({"y": rng.normal(mean, 1, 30)}, truth={"mean": mean})


def t_interval(data: dict[str, Any]) -> dict[str, Estimate]:
    y = data["y"]
    return {"mean": Estimate(y.mean(), se=y.std(ddof=1) / 30**0.5, df=29)}


def many_means(rng: np.random.Generator, elements: int = 500) -> Sample:
    beta = np.where(np.arange(elements) % 10 == 0, 0.5, 0.0)
    return Sample(rng.normal(beta, 1, (30, elements)), truth={"beta": beta})


def t_intervals(y: np.ndarray) -> Estimate:
    return Estimate(y.mean(axis=0), se=y.std(axis=0, ddof=1) / 30**0.5, df=29)


def costly(data: dict[str, Any]) -> float:
    """About a tenth of a second of pure Python."""
    return float(data["y"].mean() + 0 * sum(k * k for k in range(3_000_000)))
