"""Two tests that X acts on Y through M, compared by Fritz & MacKinnon (2007), Psychological Science 18."""

from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge
from numpy.typing import NDArray
from scipy import special

from simstudy import Estimate, Sample, block_estimator, block_scenario

Array = NDArray[np.float64]


@block_scenario
def single_mediator(
    rngs: Sequence[np.random.Generator], n: Annotated[int, Ge(4)] = 100, a: float = 0.39, b: float = 0.39
) -> Sample:
    """M = aX + e₁ and Y = bM + e₂, where X, e₁ and e₂ are standard normal. The indirect effect is ab."""
    x, m, y = np.stack([rng.standard_normal((3, n)) for rng in rngs], axis=1)
    m += a * x
    y += b * m
    return Sample({"x": x, "m": m, "y": y}, truth={"indirect": a * b})


@block_estimator
def joint(data: Mapping[str, Array]) -> Estimate:
    """The test of joint significance, which rejects if the t tests of a and b both do."""
    a, b = _paths(data)
    return Estimate(a.value * b.value, p_value=np.maximum(a.p_value, b.p_value))


@block_estimator
def sobel(data: Mapping[str, Array]) -> Estimate:
    """Sobel's test: ab/√(a²·SE(b)² + b²·SE(a)²), against the normal distribution."""
    a, b = _paths(data)
    return Estimate(a.value * b.value, se=np.hypot(a.value * b.se, b.value * a.se))


class _Path(NamedTuple):
    value: Array
    se: Array
    df: int

    @property
    def p_value(self) -> Array:
        return np.asarray(2 * special.stdtr(self.df, -np.abs(self.value / self.se)))


def _paths(data: Mapping[str, Array]) -> tuple[_Path, _Path]:
    """Least squares with intercepts: a from M on X, and b from Y on M and X, by taking X out of both."""
    n = data["x"].shape[1]
    sums = {name: data[name].sum(axis=1) for name in "xmy"}
    xx, xm, xy, mm, my, yy = (
        np.einsum("ij,ij->i", data[u], data[v]) - sums[u] * sums[v] / n for u, v in ("xx", "xm", "xy", "mm", "my", "yy")
    )
    return _slope(xx, xm, mm, n - 2), _slope(mm - xm**2 / xx, my - xm * xy / xx, yy - xy**2 / xx, n - 3)


def _slope(uu: Array, uv: Array, vv: Array, df: int) -> _Path:
    """Of v on u, from their sums of squares and products."""
    return _Path(uv / uu, np.sqrt((vv - uv**2 / uu) / df / uu), df)
