"""The part of the ranges that a modelled figure shows: the parameters that move, and what is done with the others."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from simstudy import style
from simstudy.contract import InputError, listed
from simstudy.measures.columns import varying
from simstudy.measures.models.evaluation import averaged_at, notes_over
from simstudy.measures.models.space import Modelled
from simstudy.measures.statistic import Floats
from simstudy.report.factors import caption, find_factor, levels
from simstudy.report.figures import canvas
from simstudy.report.figures.subject import Subject
from simstudy.report.labels import (
    name_text,
    names_text,
)

MOST_PANELS = 48
Panel = tuple[dict[str, Any], pd.DataFrame]  # the values that tell it apart, and its rows of the space's groups


class Slices:
    """A parameter that neither moves nor is averaged over is held: where the caller says, or else at its middle."""

    def __init__(self, subject: Subject, facet: str | Sequence[str] | None) -> None:
        self.subject, self.exploration = subject, subject.explore()
        self.ranges = self.exploration.ranges
        self.averaged = [find_factor(subject.summary, name) for name in subject.options.average_over]
        if of_grid := [name for name in self.averaged if name not in self.ranges]:
            raise InputError(
                f"A modelled figure averages only over ranges. Select a value of {of_grid[0]}, or average over all the "
                "ranges too."
            )
        self.facets = [name for name in (find_factor(subject.summary, n) for n in listed(facet)) if name in self.ranges]
        self.free = [name for name in self.ranges if name not in (*self.averaged, *self.facets, *self.exploration.held)]
        self.held = {
            **{name: self.ranges[name].rounded(float(self.ranges[name].values(0.5))) for name in self.free},
            **self.exploration.held,
        }
        self._drawn: list[Modelled] = []

    def moving(self, given: Sequence[str | None], measure: str) -> list[str]:
        """For each that is not given, the free parameter that the measure depends on most."""
        named = [name and find_factor(self.subject.summary, name) for name in given]
        for name in filter(None, named):
            if name not in self.free or named.count(name) > 1:
                raise InputError(
                    f"'{name}' cannot be an axis of this modelled figure. Those that can are: {', '.join(self.free)}."
                )
        others = [name for name in self.free if name not in named]
        if named.count(None) > len(others):
            raise InputError(f"This figure needs {len(named)} parameter(s) with a range that are free to vary.")
        if 0 < named.count(None) < len(others):
            # By the estimator for which it matters most, so that none's weak point is held at the middle.
            shares = self.exploration.shares([measure])
            variances = (shares["share"] * shares["sd"] ** 2).groupby(shares["term"]).max().fillna(0.0)
            others.sort(key=lambda name: -variances.get(name, 0.0))
        return [name or others.pop(0) for name in named]

    def along(self, name: str, count: int) -> Floats:
        """Values across a range. They need not be whole."""
        scattered = self.ranges[name]
        return np.asarray((np.geomspace if scattered.log else np.linspace)(scattered.low, scattered.high, count))

    def panels(self, groups: pd.DataFrame, each: int) -> list[Panel]:
        """One for each estimand, cell of the grid and facet. The figure has ``each`` times as many."""
        factors = varying(groups, [name for name in groups if name != "estimator"])
        found = [(dict(zip(factors, values, strict=True)), rows) for values, rows in levels(groups, factors)]
        for name in self.facets:
            scattered = self.ranges[name]
            middle = scattered.rounded(float(scattered.values(0.5)))
            values = dict.fromkeys([scattered.low, middle, scattered.high])
            found = [(about | {name: value}, rows) for about, rows in found for value in values]
        if len(found) * each > MOST_PANELS:
            raise InputError(f"That makes {len(found) * each} panels. Select fewer cells, estimators or measures.")
        return found

    def groups(self, measures: Sequence[str]) -> pd.DataFrame:
        found = self.exploration.groups_with(measures)
        if found.empty:
            raise InputError(f"No point has a {measures[0]}.")
        return found

    def at(self, group: Any, measure: str, about: Mapping[str, Any], moving: Mapping[str, Floats]) -> Modelled:
        values = {**self.held, **{name: about[name] for name in self.facets}, **moving}
        self._drawn.append(averaged_at(self.exploration.space, group, measure, values, self.averaged))
        return self._drawn[-1]

    def label(self, axis: Axis, name: str, is_shown: bool = True) -> None:
        scattered = self.ranges[name]
        if scattered.log:
            axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if scattered.high < 50 * scattered.low else (1,)))
            axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_label_text(canvas.wrapped(name_text(name), 26) if is_shown else "")

    def footnote(self, figure: style.Figure, drawn: pd.DataFrame, moved: Sequence[str], *sentences: str) -> None:
        held = {name: value for name, value in self.held.items() if name not in moved}
        remarks = notes_over(self._drawn, "what is drawn")
        canvas.footnote(
            figure,
            self.subject,
            drawn,
            "Modelled from the fits at scattered points.",
            *sentences,
            f"Unless on an axis, {caption(list(held), list(held.values()))}." * bool(held),
            f"Averaged over {names_text(self.averaged)}." * bool(self.averaged),
            f"Note that {remarks}." * bool(remarks),
        )
