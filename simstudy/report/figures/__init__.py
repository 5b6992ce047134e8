"""Figures of measures, and of the estimates behind them."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from simstudy import style
from simstudy.contract import InputError, nearest
from simstudy.measures.columns import measure_columns, wholes
from simstudy.report.figures import best_map, cost, curve, estimates, heat_map, scenarios, shares, sweep, tests
from simstudy.report.figures.subject import Subject

OF_MEASURES: dict[str, Callable[..., style.Figure]] = {
    "sweep": sweep.sweep,
    "lollipop": scenarios.lollipop,
    "nested_loop": scenarios.nested_loop,
    "heat_map": heat_map.heat_map,
    "best_map": best_map.best_map,
    "power": tests.power,
    "cost": cost.cost,
    "explain": shares.explain,
}
OF_ESTIMATES: dict[str, Callable[..., style.Figure]] = {
    "zip": estimates.zip_plot,
    "scatter": estimates.scatter,
    "bland_altman": estimates.bland_altman,
    "distribution": estimates.distribution,
    "se_scatter": estimates.se_scatter,
    "p_values": tests.p_values,
    "curve": curve.curve,
}
KINDS = OF_MEASURES | OF_ESTIMATES
# With ranges, these kinds are drawn by a function of modelled.py.
MODELLED = {"sweep": "sweep", "power": "power", "contour": "contour", "heat_map": "contour", "best_map": "best_map"}

__all__ = ["KINDS", "MODELLED", "OF_ESTIMATES", "Subject", "draw", "find_kind"]


def find_kind(name: str) -> str:
    for kind in KINDS | MODELLED:
        if kind.replace("_", "") == name.lower().replace("_", "").replace("-", ""):
            return kind
    raise InputError(f"There is no figure '{name}'. {nearest(name, KINDS | MODELLED)}")


def draw(kind: str, subject: Subject, options: Mapping[str, Any]) -> style.Figure:
    if subject.is_modelled and kind in MODELLED:
        from simstudy.report.figures import modelled  # Its models import SciPy's optimisers.

        function = getattr(modelled, MODELLED[kind])
    elif kind not in KINDS:
        raise InputError("A contour map needs two ranges that are not averaged over. For a grid, there is heat_map.")
    elif kind in OF_ESTIMATES:
        if subject.options.average_over:
            raise InputError(f"The {kind} figure shows estimates, which average_over does not apply to.")
        function, subject = KINDS[kind], replace(subject, summary=subject.summary[~wholes(subject.summary)])
    else:
        function = KINDS["cost" if kind == "sweep" and options.get("x") in measure_columns(subject.summary) else kind]
    known = [*list(inspect.signature(function).parameters)[1:], "width", "height"]
    if unknown := options.keys() - known:
        name = min(unknown)
        raise InputError(f"The {kind} figure has no option '{name}'. {nearest(name, known)}")
    size = [options.get("width"), options.get("height")]
    if not all(inches is None or (isinstance(inches, int | float) and 1 <= inches <= 50) for inches in size):
        raise InputError("width and height are in inches, from 1 to 50.")
    with style.look():
        figure: style.Figure = function(subject, **{k: v for k, v in options.items() if k not in ("width", "height")})
    figure.set_size_inches(*(given or usual for given, usual in zip(size, figure.get_size_inches(), strict=True)))
    return figure
