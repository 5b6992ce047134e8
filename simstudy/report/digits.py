"""Numbers, with the digits that their Monte Carlo errors support."""

import math
from collections.abc import Iterable

import numpy as np

_MOST_DECIMALS = 8
_MOST_SPARE_DECIMALS = 4  # that a number takes from its column, beyond those that its own MCSE supports
_LARGEST_IN_FULL = 1e15  # Sums of money stay below this, and beyond it a float has no whole digits to spare.
_ROUNDING = 1e-14


def supported_decimals(values: Iterable[float], mcses: Iterable[float]) -> int:
    """One count for a column: down to the first digit of its typical MCSE, or the second if that is a 1."""
    sizes = [abs(value) for value in values if 0 < abs(value) < math.inf]
    rounding_noise = _ROUNDING * float(np.median(sizes or [0.0]))
    errors = [mcse for mcse in mcses if rounding_noise < mcse < math.inf]
    step = float(np.median(errors)) / 2 if errors else float(np.median(sizes or [1.0])) / 1000
    return _place(step) if errors else max(0, _place(step))


def rounded(value: float, decimals: int) -> str:
    if math.isnan(value):
        return ""
    if decimals > _MOST_DECIMALS or abs(value) >= _LARGEST_IN_FULL:
        return f"{value:.2e}"
    return f"{round(value, decimals):z.{max(decimals, 0)}f}"


def rounded_alike(numbers: Iterable[float], decimals: int) -> list[str]:
    """To the same place. Very small or large numbers share an exponent, as 1.23e-09 and 0.04e-09 do."""
    numbers = list(numbers)
    largest = max((abs(number) for number in numbers if math.isfinite(number)), default=0.0)
    if decimals <= _MOST_DECIMALS and largest < _LARGEST_IN_FULL:
        return [rounded(number, decimals) for number in numbers]
    if largest == 0:
        return [rounded(number, 0) for number in numbers]
    exponent = -_place(largest)
    places = min(max(decimals + exponent, 1), 15)
    return [
        f"{number / 10.0**exponent:z.{places}f}e{exponent:+03d}" if math.isfinite(number) else rounded(number, 0)
        for number in numbers
    ]


def with_mcse(value: float, mcse: float, decimals: int | None = None) -> str:
    """``0.948 (0.007)``. Both leave their column's ``decimals`` if those would hide the MCSE, or far outrun it."""
    if not math.isfinite(value):
        return rounded(value, 0)
    mcse = 0.0 if mcse <= _ROUNDING * abs(value) else mcse
    has_error = 0 < mcse < math.inf
    own = _place(mcse / 2) if has_error else _place(abs(value) or 1.0) + 3
    smallest = mcse if has_error else abs(value)
    if decimals is None or decimals > own + _MOST_SPARE_DECIMALS:
        decimals = own if has_error else max(own, 0)
    elif smallest and round(smallest, decimals) == 0:
        decimals = _place(mcse) if has_error else own
    text, error = rounded_alike([value, mcse], decimals)
    return f"{text} ({error or '?'})"


def with_fixed_decimals(value: float, mcse: float, decimals: int) -> str:
    """An MCSE that would round to nothing is given as a bound: ``0.95 (<0.01)``."""
    if not math.isfinite(value):
        return rounded(value, 0)
    is_hidden = mcse > 0 and round(mcse, decimals) == 0
    error = f"<{rounded(10.0**-decimals, decimals)}" if is_hidden else rounded(mcse, decimals)
    return f"{rounded(value, decimals)} ({error or '?'})"


def _place(number: float) -> int:
    """The decimal place of its first digit."""
    return -math.floor(math.log10(number))
