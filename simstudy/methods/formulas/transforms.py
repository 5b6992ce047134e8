"""Transforms that learn constants from the fitted rows, and keep them for new ones."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from simstudy.contract import FitError
from simstudy.methods.formulas.functions import Value, numbers
from simstudy.methods.numerics.compiled import Floats
from simstudy.startup import without_garbage_collection


@dataclass
class FormulaicTransform:
    """One of formulaic's transforms, which learns from the first values that it is called with."""

    name: str
    arguments: tuple[Value, ...]
    options: dict[str, Value]
    state: dict[str, object] = field(default_factory=dict)

    def __call__(self, x: Floats) -> Floats:
        with without_garbage_collection():
            from formulaic.transforms import TRANSFORMS

        # Despite its underscore, _state is how formulaic's guide to transforms says to keep what they learn.
        value = TRANSFORMS[self.name](x, *self.arguments, **self.options, _state=self.state)
        return np.column_stack(list(value.values())) if isinstance(value, dict) else np.asarray(value, float)

    @property
    def spans_intercept(self) -> bool:
        """Whether the columns add up to one, as a category's do."""
        return self.name in ("cr", "cc") and len(self.arguments) < 5 and self.options.get("constraints") is None


@dataclass
class NaturalSpline:
    """The basis of R's ``splines::ns``, which formulaic lacks. It is linear beyond the boundary knots."""

    knots: list[float]
    boundary: tuple[float, float]
    intercept: bool

    def __call__(self, x: Floats) -> Floats:
        from scipy.interpolate import BSpline

        knots = np.sort([*self.boundary * 4, *self.knots])
        splines = BSpline(knots, np.eye(len(knots) - 4)[:, 0 if self.intercept else 1 :], 3)
        inside = np.clip(x, *self.boundary)
        basis = splines(inside) + (x - inside)[:, None] * splines(inside, 1)
        # Keep the combinations that have no curvature at either boundary.
        return np.asarray(basis @ np.linalg.qr(splines(self.boundary, 2).T + 0.0, mode="complete").Q[:, 2:])


Transform = FormulaicTransform | NaturalSpline


def _poly(x: Floats, degree: Value = 1, raw: bool = False) -> Transform:
    degree = _whole(degree, "degree", 1, ". For two variables, write poly(x, 2) * poly(w, 2)")
    # formulaic would scale rounding errors up into a column.
    if not raw and len(np.unique(x)) <= degree:
        raise FitError(f"needs more than {degree} distinct values")
    return FormulaicTransform("poly", (degree, bool(raw)), {})


def _bs(
    x: Floats, df: Value = None, knots: Value = None, degree: Value = 3, intercept: Value = False, **options: Value
) -> Transform:
    intercept = options.pop("include_intercept", intercept)
    degree = _whole(degree, "degree", 0)
    bounds = [options.pop("lower_bound", x.min()), options.pop("upper_bound", x.max())]
    lower, upper = _boundary(options.pop("Boundary.knots", bounds))
    interior = _interior_knots(x, df, knots, degree + bool(intercept), (lower, upper))
    return FormulaicTransform("bs", (None, interior, degree, bool(intercept), lower, upper), options)


def _ns(x: Floats, df: Value = None, knots: Value = None, intercept: bool = False, **options: Value) -> Transform:
    boundary = _boundary(options.pop("Boundary.knots", [x.min(), x.max()]))
    if options:
        raise ValueError("ns takes df, knots, intercept and Boundary.knots")
    return NaturalSpline(_interior_knots(x, df, knots, 1 + bool(intercept), boundary), boundary, bool(intercept))


def _boundary(knots: Value) -> tuple[float, float]:
    if np.asarray(knots).shape != (2,):
        raise ValueError("Boundary.knots must be two numbers, as in c(0, 10)")
    lower, upper = sorted(numbers(knots).tolist())
    if lower == upper:
        raise FitError("is constant")
    return lower, upper


def _interior_knots(x: Floats, df: Value, knots: Value, least_df: int, boundary: tuple[float, float]) -> list[float]:
    lower, upper = boundary
    if knots is not None and df is not None:
        raise ValueError("give df or knots, not both")
    if knots is None:
        count = 0 if df is None else _whole(df, "df", least_df) - least_df
        knots = np.quantile(x[(lower <= x) & (x <= upper)], np.linspace(0, 1, count + 2)[1:-1])
    knots = np.sort(np.ravel(numbers(knots)))
    if ((knots <= lower) | (knots >= upper)).any():
        raise FitError(f"has a knot at or beyond the ends, {lower:g} and {upper:g}. Give knots=c(...) between them")
    return list(knots.tolist())


def _whole(value: Value, name: str, least: int, advice: str = "") -> int:
    if not isinstance(value, int | float) or value % 1 or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}{advice}")
    return int(value)


def _as_it_is(name: str) -> Callable[..., Transform]:
    return lambda x, *arguments, **options: FormulaicTransform(name, arguments, options)


TRANSFORMS: dict[str, Callable[..., Transform]] = {
    **{name: _as_it_is(name) for name in ("center", "scale", "standardize", "cr", "cc")},
    "poly": _poly,
    "bs": _bs,
    "ns": _ns,
}
