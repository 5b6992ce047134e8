"""Measures, tables, figures and a report, for estimates from a run or from anywhere else."""

import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from simstudy.contract import InputError, listed, nearest
from simstudy.measures.extras import split_by
from simstudy.measures.groups import Grouped
from simstudy.measures.options import OPTION_NAMES, Measures, Options, by_name
from simstudy.measures.statistic import Floats
from simstudy.measures.summary import summarize_parts
from simstudy.naming import free_name
from simstudy.report.factors import LEVELS, find_measures, names_an_element, own_column, select
from simstudy.report.layout import overview, usual_measures
from simstudy.report.pivot import Tables, pivot, table_html

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from simstudy.report.figures import Subject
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
        self,
        parts: Callable[[], Iterator[Grouped]],
        level: float,
        extras: Collection[str],
        has_vectors: bool,
        summary: pd.DataFrame | None = None,
    ) -> None:
        self._parts = parts
        self._level = level
        self._extras = extras
        self._has_vectors = has_vectors
        self._summary = summary

    def summary(
        self,
        *,
        measures: Measures | None = None,
        level: float | Sequence[float] | None = None,
        null: float | None = None,
        reference: str | None = None,
        failures: Literal["separate", "common", "miss"] | None = None,
        drop_outliers: bool | None = None,
        outlier_limits: Sequence[float] | None = None,
        mcse: Literal["auto", "normal", "robust"] | None = None,
        null_cell: Mapping[str, object] | None = None,
        given: str | None = None,
        elements: bool | None = None,
        **unknown: object,
    ) -> pd.DataFrame:
        """Compute the measures, each with its Monte Carlo SE.

        Parameters
        ----------
        measures
            Names of bundled measures and of extras, and functions of your own, in a list or by name. By default, all
            the bundled measures and the extras.
        level
            Of the intervals that are judged, and 1 − α for tests. By default, the study's. With several, the
            summary has a column ``level``.
        null
            The value that power tests against, and the truth of a null estimand. The default is 0.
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
        null_cell
            The parameter values at which the null holds, as in ``{"shift": 0}``. It adds ``adjusted_power``.
        given
            An extra. Each of its values gets rows of its own.
        elements
            Whether each element of a vector has a row, as it does by default. If not, the null elements share a row,
            as do the others. That is the default in tables, figures and the report.
        **unknown
            Any other keyword is an error that names the nearest option.

        Returns
        -------
        pandas.DataFrame
            A row for each cell, estimator and estimand. A vector has one as a whole, before its elements'.
        """
        options = {
            "measures": measures,
            "null": null,
            "reference": reference,
            "failures": failures,
            "drop_outliers": drop_outliers,
            "outlier_limits": outlier_limits,
            "mcse": mcse,
            "null_cell": null_cell,
            "given": given,
            "elements": elements,
        }
        return self._at_levels(level, lambda one: self._summarized(self._options(options | unknown | {"level": one})))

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
        if kind in figures.OF_ESTIMATES:
            summarising["elements"] = True
        subject = self._subject(measures or options.pop("measure", None), where, summarising)
        if subject.measures and kind in figures.OF_ESTIMATES:
            raise InputError(f"The {kind} figure shows estimates, and takes no measures.")
        return figures.draw(kind, subject, options)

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
        from simstudy.report.html import save
        from simstudy.report.page import render_page

        measures, where = options.pop("measures", None), options.pop("where", None)
        subject = self._subject(measures, where, options)
        by_element = self._subject(None, where, options | {"elements": True}) if self._has_vectors else subject
        page = render_page(subject, by_element, self._provenance())
        return save(page, Path(output) if output else self._default_output("report.html"))

    def __repr__(self) -> str:
        return overview(self._brief_summary()).write()

    def _repr_html_(self) -> str:
        return table_html(overview(self._brief_summary()))

    def _brief_summary(self, names: Sequence[str] = ()) -> pd.DataFrame:
        """With no row for each element, and then with only these measures and the usual ones."""
        summary = self.summary()
        if not self._has_vectors:
            return summary
        return self.summary(elements=False, measures=[*usual_measures(summary), *names, "mean_estimate", "bias"])

    def _options(self, options: Mapping[str, Any]) -> Options:
        return Options.read(self._level, self._extras, **options)

    def _at_levels(self, level: Any, summarize: Callable[[Any], pd.DataFrame]) -> pd.DataFrame:
        """With several levels, their summaries one below another, and the level as a key."""
        if level is None or np.ndim(level) == 0:
            return summarize(level)
        summaries = []
        for one in dict.fromkeys(listed(level) or [self._level]):
            summary = summarize(one)
            summary.attrs[LEVELS] = free_name("level", summary)
            summary.insert(summary.columns.get_loc("estimator"), summary.attrs[LEVELS], one)
            summaries.append(summary)
        return pd.concat(summaries, ignore_index=True)

    def _summarized(self, chosen: Options, as_stored: bool = True) -> pd.DataFrame:
        """A stored summary of format version 1 lacks some measures, and serves only ``as_stored``."""
        usual = chosen == self._options({"elements": chosen.elements or self._has_vectors})
        if usual and self._summary is not None and (as_stored or own_column(self._summary, "intervals")):
            return self._summary.copy()
        summary = self._annotated(summarize_parts(self._parts, chosen))
        if chosen.reference is not None and chosen.reference not in (names := list(summary["estimator"].unique())):
            raise InputError(f"There is no estimator '{chosen.reference}'. {nearest(chosen.reference, names)}")
        if usual and self._summary is None:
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
        """The selected rows of a summary that has these measures and the bundled ones, and their columns."""
        wanted = by_name(measures)
        where = where or {}
        if options.get("elements") is None:
            options = options | {"elements": names_an_element(where)}

        def summarize(level: float | None) -> pd.DataFrame:
            named = self._options(options | {"level": level, "measures": wanted})
            chosen = self._options(options | {"level": level})
            added = tuple(m for m in named.measures if m.is_own or (m.of == "vector" and not self._has_vectors))
            if any(not measure.is_own for measure in added):
                name = next(measure.name for measure in added if not measure.is_own)
                raise InputError(f"{name} is a measure of a vector, and no estimand here is one.")
            return self._summarized(replace(chosen, measures=chosen.measures + added), as_stored=False)

        summary = select(self._at_levels(options.get("level"), summarize), where)
        if options.get("given") in wanted:
            raise InputError(f"{options['given']} splits the rows, so it cannot also be a measure.")
        return summary, find_measures(summary, list(wanted))

    def _subject(
        self, measures: Measures | None, where: Mapping[str, object] | None, options: dict[str, Any]
    ) -> "Subject":
        from simstudy.report.figures import Subject

        if len(listed(options.get("level"))) > 1:
            raise InputError("A figure or a report has one level. A table can show several.")
        chosen = self._options(options)
        summary, names = self._measured(measures, where, options)
        return Subject(summary, names, functools.partial(self._read_groups, chosen.given), chosen)

    def _read_groups(self, given: str | None, keys: pd.DataFrame) -> dict[Any, dict[str, Floats]]:
        """The columns of the groups that have these keys, by the labels of the keys' rows."""
        # No parameter's name has a space.
        labelled = keys.assign(**{"row label": keys.index})
        found = {}
        for part in self._parts():
            part = split_by(part, given) if given else part
            numbered = part.keys.astype(keys.dtypes).assign(**{"group number": np.arange(len(part.keys))})
            for label, group in labelled.merge(numbered)[["row label", "group number"]].itertuples(index=False):
                found[label] = {name: np.array(column) for name, column in part.rows(np.array([group])).items()}
        return found
