"""Numbers, with the digits that their Monte Carlo errors support."""

import math
from collections.abc import Iterable

import numpy as np

_MOST_DECIMALS = 8
_LARGEST_IN_FULL = 1e15  # Sums of money stay below this, and beyond it a float has no whole digits to spare.


def supported_decimals(values: Iterable[float], mcses: Iterable[float]) -> int:
    """One count for a column: down to the first digit of its typical MCSE, or the second if that is a 1."""
    sizes = [abs(value) for value in values if 0 < abs(value) < math.inf]
    rounding_noise = 1e-10 * max(sizes, default=0)
    errors = [mcse for mcse in mcses if rounding_noise < mcse < math.inf]
    step = float(np.median(errors)) / 2 if errors else float(np.median(sizes or [1.0])) / 1000
    return -math.floor(math.log10(step)) if errors else max(0, -math.floor(math.log10(step)))


def rounded(value: float, decimals: int) -> str:
    if math.isnan(value):
        return ""
    if decimals > _MOST_DECIMALS or abs(value) >= _LARGEST_IN_FULL:
        return f"{value:.2e}"
    return f"{round(value, decimals):z.{max(decimals, 0)}f}"


def with_mcse(value: float, mcse: float, decimals: int) -> str:
    """``0.948 (0.007)``. An MCSE that would round to nothing gets the digit that it needs."""
    if not math.isfinite(value):
        return rounded(value, decimals)
    if math.isnan(mcse):
        return f"{rounded(value, decimals)} (?)"
    needed = -math.floor(math.log10(mcse)) if 1e-10 * abs(value) < mcse < 0.5 * 10.0**-decimals else decimals
    return f"{rounded(value, decimals)} ({rounded(mcse, needed)})"
