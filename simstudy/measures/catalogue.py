"""The performance measures (Morris, White & Crowther 2019, Statistics in Medicine 38, table 6)."""

from collections.abc import Callable

from simstudy.measures.replications import Replications
from simstudy.measures.statistic import Statistic

MEASURES: dict[str, Callable[[Replications], Statistic]] = {
    "bias": lambda r: r.mean(r.error),
    "empirical_se": lambda r: r.variance**0.5,
    "model_se": lambda r: r.mean(r.se**2) ** 0.5,
    "mean_se": lambda r: r.mean(r.se),
    "rmse": lambda r: r.mean(r.error**2) ** 0.5,
    "coverage": lambda r: r.share_covering(r.truth),
    "mean_estimate": lambda r: r.mean(r.estimate),
}
