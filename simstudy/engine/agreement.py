"""Whether a fit that is made again gives the same numbers, up to rounding."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import islice

import numpy as np

from simstudy.engine.fit_columns import OK, WHOLE_FIT, Fits
from simstudy.engine.vectors import element_name
from simstudy.study.describing import sketch
from simstudy.study.ownership import is_own_class

RELATIVE_TOLERANCE = 1e-6
TOLERANCE_IN_SES = 1e-3
_ROUNDING_OF_ZERO = 1e-13
_ARRAYS_SUMMARISED = 20
_PATH_OR_MARK = re.compile(r"[/\\]|<\$?\w+>")


@dataclass(frozen=True)
class Row:
    """The numbers of one fit, by estimand and field. A failed fit has none."""

    numbers: dict[tuple[str, str], float]
    failure: str = ""
    # Each estimand's SE, or else the spread of its estimates.
    scales: Mapping[str, float] = field(default_factory=dict)

    def differences(self, other: "Row") -> list[tuple[str, str]]:
        """Where the other differs by more than rounding, by this row's scales."""
        keys = {**self.numbers, **other.numbers}
        return [key for key in keys if not self._is_close(key, other.numbers.get(key, math.nan))]

    def contrast(self, other: "Row") -> str:
        """The first difference, in words."""
        if other.failure or self.failure:
            return f"a failure ({other.failure})" if other.failure else "a result, and not a failure"
        estimand, name = key = min(self.differences(other), key=lambda key: key[1] != "estimate")
        now, before = (f"{row.numbers[key]:.10g}" if key in row.numbers else "nothing" for row in (other, self))
        return f"{now} as the {name} of {estimand}, and not {before}"

    def could_match_by_chance(self, keys: list[tuple[str, str]]) -> bool:
        """Whether these numbers are all counts, decisions or shares, as against ones with every digit in use."""
        values = [self.numbers.get(key, 0.0) for key in keys]
        return all(not math.isfinite(x) or float(Fraction(x).limit_denominator(100_000)) == x for x in values)

    def _is_close(self, key: tuple[str, str], other: float) -> bool:
        own = self.numbers.get(key, math.nan)
        scales = {"p_value": 1.0, "df": abs(own) if math.isfinite(own) else 0.0}
        scale = scales.get(key[1], self.scales.get(key[0], 0.0))
        allowed = max(TOLERANCE_IN_SES * scale, _ROUNDING_OF_ZERO)
        return math.isclose(own, other, rel_tol=RELATIVE_TOLERANCE, abs_tol=allowed)


def without_local_labels(stored: Row, again: Row) -> tuple[Row, Row]:
    """Both rows, less each extra that another machine would change: a path, or what an archive has hidden."""
    local = {name for name, value in (*stored.numbers, *again.numbers) if _PATH_OR_MARK.search(value)}

    def without(row: Row) -> Row:
        return replace(row, numbers={key: x for key, x in row.numbers.items() if key[0] not in local})

    return without(stored), without(again)


def row_of(fits: Fits, position: int = 0, kept: list[str] | None = None) -> Row:
    """``position`` counts from the first of ``fits``. ``kept`` names the estimands, if not all are wanted."""
    outcome = fits.outcomes[int(fits.columns[WHOLE_FIT][position])]
    if outcome.status != OK:
        return Row({}, outcome.message or outcome.status)
    numbers: dict[tuple[str, str], float] = {}
    ses = {}
    for estimand, name, fields in fits.at(position):
        if fields.pop("outcome") == 0 and (not kept or estimand in kept or name in kept):
            numbers |= {(name, key): value for key, value in fields.items() if not math.isnan(value)}
            ses[name] = fields.get("se", 0.0)
    scales = {name: se for name, se in ses.items() if 0 < se < math.inf}
    if len(scales) < len(ses):
        scales = _spreads(fits) | scales
    for name, extra in fits.extras.items():
        if isinstance(value := extra[position], str):
            numbers[f"the extra '{name}'", f"count of '{value}'"] = 1.0
        elif value is not None:
            numbers[f"the extra '{name}'", "value"] = float(value)
    return Row(numbers, scales=scales)


def _spreads(fits: Fits) -> dict[str, float]:
    """The median absolute deviation of each estimand's estimates, scaled to be the SD of a normal distribution."""
    groups = [([name], fits.columns[name, "estimate"][None, :1000]) for name in fits.scalars("estimate")]
    for name, vector in fits.vectors.items():
        groups.append(([element_name(name, label) for label in vector.labels], vector.whole("estimate")[:, :50]))
    spreads: dict[str, float] = {}
    for names, estimates in groups:
        deviations = np.abs(estimates - _medians(estimates)[:, None])
        spreads |= dict(zip(names, np.nan_to_num(1.4826 * _medians(deviations)).tolist(), strict=True))
    return spreads


def _medians(matrix: np.ndarray) -> np.ndarray:
    """The upper median of each row's finite values."""
    finite = np.isfinite(matrix)
    ordered = np.sort(np.where(finite, matrix, np.nan), axis=1)
    return ordered[np.arange(len(matrix)), finite.sum(axis=1) // 2]


def summarize_data(data: object) -> list[float]:
    """A few positive numbers that change when a data set's do. They outlast a new version of pandas."""
    summary = []
    for array in islice(_numeric_arrays(data, depth=4), _ARRAYS_SUMMARISED):
        largest, sums = sketch(array)
        noise = largest < _ROUNDING_OF_ZERO
        summary += [1.0, 1.0] if noise else [largest, 10 + abs(sums[0]) / math.sqrt(array.size)]
    return summary


def same_data(one: list[float], other: list[float]) -> bool:
    return len(one) == len(other) and bool(np.allclose(one, other, rtol=RELATIVE_TOLERANCE, atol=0))


def _numeric_arrays(data: object, depth: int) -> Iterator[np.ndarray]:
    if isinstance(data, Mapping) or hasattr(type(data), "columns"):
        parts = [column for _, column in data.items()] if hasattr(data, "items") else []
    elif isinstance(data, list | tuple):
        parts = list(data)
    elif is_own_class(type(data)):
        parts = list(getattr(data, "__dict__", {}).values())
    else:
        if isinstance(data, float | int) or hasattr(type(data), "__array__"):
            array = np.asarray(data)
            if array.dtype.kind in "biufc":
                yield array
        return
    if depth:
        for part in parts:
            yield from _numeric_arrays(part, depth - 1)
