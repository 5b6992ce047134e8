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


def line(rng: np.random.Generator, n: int = 550, slope: float = 0.5, skew: float = 0.5) -> Sample:
    x, error = rng.normal(size=(2, n))
    return Sample({"x": x, "y": 1 + slope * x + error + skew * (error**2 - 1)}, truth={"slope": slope})


def robust_regression(data: dict[str, Any]) -> dict[str, Estimate]:
    """Least squares with the HC3 sandwich."""
    y = data["y"]
    design = np.column_stack([np.ones(len(y)), data["x"]])
    coefficients = np.linalg.lstsq(design, y)[0]
    influence = design @ np.linalg.inv(design.T @ design)
    residuals = (y - design @ coefficients) / (1 - (influence * design).sum(axis=1))
    return {"slope": Estimate(coefficients[1], se=np.linalg.norm(influence[:, 1] * residuals), df=len(y) - 2)}


def costly(data: dict[str, Any]) -> float:
    """About a tenth of a second of pure Python."""
    return float(data["y"].mean() + 0 * sum(k * k for k in range(3_000_000)))
