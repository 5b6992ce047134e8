"""Measures, tables, figures and a report, for estimates from a run or from anywhere else."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from simstudy.contract import InputError, listed, nearest
from simstudy.measures.groups import Grouped
from simstudy.measures.options import OPTION_NAMES, Measures, Options
from simstudy.measures.statistic import Floats, Integers
from simstudy.measures.summary import summarize_groups
from simstudy.report.factors import select
from simstudy.report.layout import overview, usual_measures
from simstudy.report.pivot import Tables, pivot, table_html

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from simstudy.report.page import Provenance


class Analysis:
    """Measures, tables, figures and a report of one set of estimates. None of its methods refits.

    :func:`simstudy.from_estimates` makes one, and :class:`simstudy.Results` is one.

    Examples
    --------
    >>> import pandas as pd, simstudy
    >>> table = pd.DataFrame({"b": [0.9, 1.1, 1.3, 1.1], "se": 0.1})
    >>> analysis = simstudy.from_estimates(table, estimate="b", truth=1)
    >>> analysis.summary()["coverage"].item()
    0.75
    """

    def __init__(
        self, parts: Callable[[], Iterator[Grouped]], level: float, summary: pd.DataFrame | None = None
    ) -> None:
        self._parts, self._level, self._summary = parts, level, summary

    def summary(
        self,
        *,
        measures: Measures | None = None,
        level: float | None = None,
        null: float | None = None,
        reference: str | None = None,
        failures: Literal["separate", "common", "miss"] | None = None,
        drop_outliers: bool | None = None,
        outlier_limits: Sequence[float] | None = None,
        mcse: Literal["auto", "normal", "robust"] | None = None,
        **unknown: object,
    ) -> pd.DataFrame:
        """Compute the measures, each with its Monte Carlo SE.

        Parameters
        ----------
        measures
            Names of bundled measures and functions of your own, in a list or by name. By default, all the bundled ones.
        level
            Of the intervals that are judged. By default, the study's.
        null
            The value that power tests against. The default is 0.
        reference
            An estimator to compare the others with, replication by replication.
        failures
            "separate", the default, judges each estimator on its own successful fits. "common" uses the replications in
            which all succeeded. "miss" counts a failure against coverage and power.
        drop_outliers
            Whether to leave out the outliers, which are otherwise only counted.
        outlier_limits
            How many IQRs from the median make an outlier, for estimates and for SEs. The default is 10 and 100.
        mcse
            Whether Monte Carlo SEs assume normal estimates. "auto", the default, does where the estimates allow.
        **unknown
            Any other keyword is an error that names the nearest option.

        Returns
        -------
        pandas.DataFrame
            A row for each cell, estimator and estimand.
        """
        options = {
            "measures": measures,
            "level": level,
            "null": null,
            "reference": reference,
            "failures": failures,
            "drop_outliers": drop_outliers,
            "outlier_limits": outlier_limits,
            "mcse": mcse,
        }
        return self._summarized(Options.read(self._level, **options, **unknown))

    def table(
        self,
        measures: Measures | None = None,
        rows: str | Sequence[str] | None = None,
        columns: str | Sequence[str] | None = None,
        digits: int | None = None,
        where: Mapping[str, object] | None = None,
        **options: Any,
    ) -> Tables:
        """Lay out measures for a paper.

        Parameters
        ----------
        measures
            Those to show. By default, bias, the SEs, RMSE and coverage.
        rows, columns
            The factors, and "measure", to put on each side.
        digits
            Decimals. By default, as many as the Monte Carlo SEs support.
        where
            For some factors, the value or values to keep.
        **options
            Those of :meth:`summary`.

        Returns
        -------
        Tables
            Its ``write`` gives text, Markdown, LaTeX, CSV or JSON.
        """
        summary, names = self._measured(measures, where, options)
        names += [f"{name}_difference" for name in names if f"{name}_difference" in set(summary) - set(names)]
        return pivot(summary, names or usual_measures(summary), rows, columns, digits)

    def plot(
        self, kind: str, measures: Measures | None = None, where: Mapping[str, object] | None = None, **options: Any
    ) -> "Figure":
        """Draw a figure.

        Parameters
        ----------
        kind
            Such as "sweep" or "zip". The manual's page on figures shows each kind.
        measures
            Those to draw, for a kind that shows measures.
        where
            For some factors, the value or values to keep.
        **options
            Those of the kind, such as ``x``, ``facet``, ``width`` and ``height``, and those of :meth:`summary`.

        Returns
        -------
        matplotlib.figure.Figure
        """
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
        """Write one self-contained HTML page.

        Parameters
        ----------
        output
            Its path. The default is ``report.html``, in the results folder if there is one.
        **options
            ``where`` as for :meth:`table`, and the options of :meth:`summary`.

        Returns
        -------
        pathlib.Path
        """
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

    def _summarized(self, chosen: Options) -> pd.DataFrame:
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

    def _annotated(self, summary: pd.DataFrame) -> pd.DataFrame:
        """With any notes that the estimates alone do not give."""
        return summary

    def _provenance(self) -> "Provenance | None":
        return None

    def _default_output(self, name: str) -> Path:
        return Path(name)

    def _measured(
        self, measures: Measures | None, where: Mapping[str, object] | None, options: dict[str, Any]
    ) -> tuple[pd.DataFrame, list[str]]:
        """The selected rows of a summary that has these measures and the bundled ones, and their names."""
        wanted = measures if isinstance(measures, Mapping) else {getattr(m, "__name__", m): m for m in listed(measures)}
        Options.read(self._level, **options, measures=wanted)
        own = {name: measure for name, measure in wanted.items() if callable(measure)}
        everything = Options.read(self._level, **options)
        bundled = {measure.name: measure.name for measure in everything.measures + everything.comparisons}
        return select(self.summary(**options, measures=bundled | own), where or {}), list(wanted)

    def _reader(self) -> Callable[[Integers], dict[int, dict[str, Floats]]]:
        """Gives the columns of the groups at the given rows of the summary."""

        def read(rows: Integers) -> dict[int, dict[str, Floats]]:
            found = {}
            first = 0
            for part in self._parts():
                for group in np.intersect1d(rows, np.arange(first, first + len(part.counts))).tolist():
                    found[group] = {name: np.array(c) for name, c in part.rows(np.array([group - first])).items()}
                first += len(part.counts)
            return found

        return read
