"""Measures, tables, figures and a report, for estimates from a run or from anywhere else."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError, listed, nearest
from simstudy.measures.groups import Grouped
from simstudy.measures.options import OPTION_NAMES, Options
from simstudy.measures.summary import summarize_groups
from simstudy.report.factors import select
from simstudy.report.layout import overview, usual_measures
from simstudy.report.pivot import Tables, pivot, table_html

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from simstudy.report.page import Provenance


class Analysis:
    """Every method takes the options of :meth:`summary`. None of them refits."""

    def __init__(
        self, parts: Callable[[], Iterator[Grouped]], level: float, summary: pd.DataFrame | None = None
    ) -> None:
        self._parts, self._level, self._summary = parts, level, summary

    def summary(self, **options: Any) -> pd.DataFrame:
        """A row for each cell, estimator and estimand, with every measure and its Monte Carlo SE.

        The options are ``measures``, ``level``, ``null``, ``reference``, ``failures``,
        ``drop_outliers``, ``outlier_limits`` and ``mcse``; docs/measures.md explains them.
        """
        chosen = Options.read(self._level, **options)
        usual = chosen == Options.read(self._level)
        if usual and self._summary is not None:
            return self._summary.copy()
        summary = pd.concat([summarize_groups(part, chosen) for part in self._parts()], ignore_index=True)
        summary = self._annotated(summary)
        if chosen.reference is not None and chosen.reference not in (names := list(summary["estimator"].unique())):
            raise InputError(f"There is no estimator '{chosen.reference}'. {nearest(chosen.reference, names)}")
        if usual:
            self._summary = summary.copy()
        return summary

    def table(
        self,
        measures: Any = None,
        rows: Any = None,
        columns: Any = None,
        digits: int | None = None,
        where: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Tables:
        """Measures pivoted for a paper. ``rows`` and ``columns`` list factors and "measure"."""
        summary, names = self._measured(measures, where, options)
        names += [f"{name}_difference" for name in names if f"{name}_difference" in set(summary) - set(names)]
        return pivot(summary, names or usual_measures(summary), rows, columns, digits)

    def plot(self, kind: str, measures: Any = None, where: Mapping[str, Any] | None = None, **options: Any) -> "Figure":
        """A Matplotlib figure. docs/figures.md shows each kind and its options."""
        from simstudy.report import figures

        kind = figures.find_kind(kind)
        summarising = {name: options.pop(name) for name in OPTION_NAMES if name in options}
        summary, names = self._measured(measures or options.pop("measure", None), where, summarising)
        if names and kind in figures.OF_ESTIMATES:
            raise InputError(f"The {kind} figure shows estimates, and takes no measures.")
        return figures.draw(
            kind,
            figures.Subject(summary, names, self._reader(), Options.read(self._level, **summarising)),
            options,
        )

    def report(self, output: str | os.PathLike[str] | None = None, **options: Any) -> Path:
        """Write one self-contained HTML page, and return its path."""
        from simstudy.report.figures import Subject
        from simstudy.report.html import save
        from simstudy.report.page import render_page

        summary, names = self._measured(options.pop("measures", None), options.pop("where", None), options)
        page = render_page(
            Subject(summary, names, self._reader(), Options.read(self._level, **options)), self._provenance()
        )
        return save(page, Path(output) if output else self._default_output("report.html"))

    def __repr__(self) -> str:
        return overview(self.summary()).write()

    def _repr_html_(self) -> str:
        return table_html(overview(self.summary()))

    def _annotated(self, summary: pd.DataFrame) -> pd.DataFrame:
        """With any notes that the estimates alone do not give."""
        return summary

    def _provenance(self) -> "Provenance | None":
        return None

    def _default_output(self, name: str) -> Path:
        return Path(name)

    def _measured(
        self, measures: Any, where: Mapping[str, Any] | None, options: dict[str, Any]
    ) -> tuple[pd.DataFrame, list[str]]:
        """The selected rows of a summary that has these measures and the bundled ones, and their names."""
        wanted = measures if isinstance(measures, Mapping) else {getattr(m, "__name__", m): m for m in listed(measures)}
        Options.read(self._level, **options, measures=wanted)
        own = {name: measure for name, measure in wanted.items() if callable(measure)}
        everything = Options.read(self._level, **options)
        bundled = {measure.name: measure.name for measure in everything.measures + everything.comparisons}
        return select(self.summary(**options, measures=bundled | own), where or {}), list(wanted)

    def _reader(self) -> Callable[[Any], dict[int, dict[str, Any]]]:
        """Gives the columns of the groups at the given rows of the summary."""

        def read(rows: Any) -> dict[int, dict[str, Any]]:
            found, first = {}, 0
            for part in self._parts():
                for group in np.intersect1d(rows, np.arange(first, first + len(part.counts))).tolist():
                    found[group] = {name: np.array(c) for name, c in part.rows(np.array([group - first])).items()}
                first += len(part.counts)
            return found

        return read
