"""Measures, tables, figures and a report, for estimates from a run or from anywhere else."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import pandas as pd
from annotated_types import Ge, Le

from simstudy.contract import InputError, listed
from simstudy.measures.catalogue import bundled_measure
from simstudy.measures.exploration import Exploration
from simstudy.measures.limits import read_limit
from simstudy.measures.options import OPTION_NAMES, Measures, by_name
from simstudy.measures.rounding import SCALE_MEASURES
from simstudy.measures.shares import adjusted_mcse, is_bundled_share
from simstudy.report.factors import find_measures
from simstudy.report.layout import Table, overview, usual_measures, with_differences
from simstudy.report.pivot import Tables, pivot, table_html
from simstudy.simulating.spellings import take_measures, take_selection
from simstudy.simulating.summaries import Summaries
from simstudy.study.signature import conform

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from simstudy.report.description import Provenance
    from simstudy.report.figures import Subject

_FIGURE_FORMATS = (".png", ".pdf", ".svg")
_CONFIRMING = 2000  # replications, which give a coverage an MCSE of 0.011 at the most


class Analysis(Summaries):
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

    def summary(
        self,
        measures: Measures | None = None,
        *,
        where: Mapping[str, object] | None = None,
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
        average_over: str | Sequence[str] | None = None,
        **unknown: object,
    ) -> pd.DataFrame:
        """Compute the measures, each with its Monte Carlo SE.

        Parameters
        ----------
        measures
            Names of bundled measures and of extras, and functions of your own, in a list or by name. By default, all
            the bundled measures and the extras.
        where
            For some factors, the value or values to keep.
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
        average_over
            Parameters to average each measure over. The Monte Carlo SEs allow for common random numbers.
        **unknown
            ``estimators`` and ``estimands`` select, as in ``where``. Any other keyword is an error.

        Returns
        -------
        pandas.DataFrame
            A row for each cell, estimator and estimand. A vector has one as a whole, before its elements'.
        """
        where = take_selection(where, unknown)
        options = {
            "measures": take_measures(measures, unknown),
            "null": null,
            "reference": reference,
            "failures": failures,
            "drop_outliers": drop_outliers,
            "outlier_limits": outlier_limits,
            "mcse": mcse,
            "null_cell": null_cell,
            "given": given,
            "elements": elements,
            "average_over": average_over,
        }
        summary = self._selected(where, level, lambda one: self._options(options | unknown | {"level": one}), True)
        return summary.reset_index(drop=True)

    def table(
        self,
        measures: Measures | None = None,
        rows: str | Sequence[str] | None = None,
        columns: str | Sequence[str] | None = None,
        digits: int | None = None,
        where: Mapping[str, object] | None = None,
        labels: Mapping[str, object] | None = None,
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
        labels
            Printed names, laid over the study's, as in ``{"n": "Sample size", "errors": {"t": "Heavy tails"}}``.
        **options
            Those of :meth:`summary`.

        Returns
        -------
        Tables
            Its ``write`` gives text, Markdown, LaTeX, CSV or JSON.
        """
        measures, where = take_measures(measures, options), take_selection(where, options)
        with self._labelled(labels):
            summary, names = self._measured(measures, where, options)
            return pivot(summary, with_differences(summary, names) or usual_measures(summary), rows, columns, digits)

    def explain(
        self, measures: Measures | None = None, where: Mapping[str, object] | None = None, **options: Any
    ) -> pd.DataFrame:
        """Find each parameter's and each pair's share of a measure's variation, net of Monte Carlo error.

        Parameters
        ----------
        measures
            Those to explain. By default, bias and coverage.
        where
            For some factors, the value or values to keep. A parameter with a range is held at its one value.
        **options
            Those of :meth:`summary`. With ``reference``, it is the differences from it that are explained.

        Returns
        -------
        pandas.DataFrame
            A row for each ``measure``, ``estimator``, ``estimand`` and ``term``, with its ``share`` as a fraction. A
            pair's term is ``a:b``, and the rest is ``(other)``. ``sd`` is the SD of the measure over the design.
        """
        measures, where = take_measures(measures, options), take_selection(where, options)
        exploration, names = self._explored(measures, where, options)
        return unless_empty(exploration.shares(exploration.explained(names)), names)

    def limits(
        self,
        measure: str | None = None,
        limit: Sequence[float | None] | None = None,
        where: Mapping[str, object] | None = None,
        confirm: bool | int = False,
        **options: Any,
    ) -> pd.DataFrame:
        """Find where each estimator keeps a measure within limits, and where it is worst.

        Parameters
        ----------
        measure
            The one to judge. The default is coverage.
        limit
            The lowest and the highest value to allow, with None for no limit. For coverage and size, the default is
            Bradley's liberal band.
        where
            As for :meth:`explain`.
        confirm
            Whether to run 2,000 fresh replications at each worst point, or how many. This runs the study's code.
        **options
            Those of :meth:`summary`.

        Returns
        -------
        pandas.DataFrame
            A row for each estimator and estimand: the ``share`` of the design that meets the limit, a ``rule`` for the
            rest, and the ``worst`` value with its ``point``. ``confirm`` adds ``confirmed``.
        """
        measure, where = take_measures(measure, options) or "coverage", take_selection(where, options)
        exploration, names = self._explored(measure, where, options)
        if len(listed(measure)) > 1:
            raise InputError("A limit is for one measure.")
        return self._limits(exploration, names[0], limit, confirm)

    def predict(
        self,
        measures: Measures,
        at: pd.DataFrame | Mapping[str, object],
        where: Mapping[str, object] | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Give measures anywhere within the ranges, from smooth models of the stored fits.

        Parameters
        ----------
        measures
            One or several, such as "coverage".
        at
            A column for each parameter that varies. A value outside its range is refused.
        where
            The estimators or estimands to keep.
        **options
            Those of :meth:`summary`. ``reference`` adds each measure's paired difference.

        Returns
        -------
        pandas.DataFrame
            A row for each row of ``at``, estimator and estimand. A measure has a 95% interval, as in
            ``coverage_lower`` and ``coverage_upper``. ``notes`` says where that was widened, or a value withheld.
        """
        from simstudy.simulating.predicting import predict

        where = take_selection(where, options)
        return predict(*self._explored(measures, where, options), at)

    def plot(
        self,
        kind: str,
        measures: Measures | None = None,
        where: Mapping[str, object] | None = None,
        labels: Mapping[str, object] | None = None,
        output: str | os.PathLike[str] | None = None,
        dpi: int = 300,
        **options: Any,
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
        labels
            Printed names, laid over the study's, as in ``{"n": "Sample size", "errors": {"t": "Heavy tails"}}``.
        output, dpi
            A PNG, PDF or SVG file to save it in, and its resolution.
        **options
            Those of the kind, such as ``x``, ``facet``, ``width`` and ``height``, and those of :meth:`summary`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from simstudy.report import figures

        kind = figures.find_kind(kind)
        measures, where = take_measures(measures, options), take_selection(where, options)
        dpi = conform(dpi, Annotated[int, Ge(30), Le(1200)], "dpi")
        if output and Path(output).suffix.lower() not in _FIGURE_FORMATS:
            raise InputError(f"output must end in {', '.join(_FIGURE_FORMATS)}.")
        summarising = {name: options.pop(name) for name in OPTION_NAMES if name in options}
        if kind in figures.OF_ESTIMATES:
            summarising["elements"] = True
        is_of_models = kind in figures.MODELLED or kind == "explain"
        subject = self._subject(measures, where, summarising, is_of_models)
        if subject.measures and kind in figures.OF_ESTIMATES:
            raise InputError(f"The {kind} figure shows estimates, and takes no measures.")
        with self._labelled(labels):
            figure = figures.draw(kind, subject, options)
        if output:
            try:
                figure.savefig(output, dpi=dpi)
            except OSError as error:
                raise InputError(f"Cannot write {output}: {error.strerror}.") from None
        return figure

    def report(
        self,
        output: str | os.PathLike[str] | None = None,
        format: Literal["html", "latex", "markdown"] | None = None,
        **options: Any,
    ) -> Path:
        """Write one self-contained HTML page, or the study's description for a methods section.

        Parameters
        ----------
        output
            Its path. The default is ``report.html``, ``.tex`` or ``.md``, in the results folder if there is one.
        format
            LaTeX and Markdown describe the study in the ADEMP scheme. By default ``output`` tells, or else it is HTML.
        **options
            ``where`` and ``labels`` as for :meth:`table`, and the options of :meth:`summary`.

        Returns
        -------
        pathlib.Path
        """
        from simstudy.report.description import describe
        from simstudy.report.html import report_format, save
        from simstudy.report.page import render_page

        form, suffix = report_format(format, output)
        path = Path(output) if output else self._default_output(f"report{suffix}")
        measures, where = take_measures(None, options), take_selection(options.pop("where", None), options)
        labelled = self._labelled(options.pop("labels", None))
        exploration = self._explored(None, where, options | {"average_over": None})[0]
        options["average_over"] = options.get("average_over") or list(exploration.ranges)
        subject = self._subject(measures, where, options)
        if form != "html":
            about = exploration.summary, subject.summary, subject.measures, exploration.ranges, subject.options
            with labelled:
                return save(describe(*about, self._provenance(), form), path, form)
        by_element = self._subject(None, where, options | {"elements": True}) if self._has_vectors else subject
        cells = self._subject(None, where, options | {"average_over": None}, is_of_models=True)
        with labelled:
            page = render_page(subject, by_element, replace(cells, explore=lambda: exploration), self._provenance())
        return save(page, path)

    def __repr__(self) -> str:
        return self._overview().write()

    def _repr_html_(self) -> str:
        return table_html(self._overview())

    def _overview(
        self, measures: Measures | None = None, digits: int | None = None, labels: object = None, **options: Any
    ) -> Table:
        """A row for each cell, estimator and estimand. With no options, it is averaged over any ranges."""
        options = options or {"elements": False, "average_over": list(self._stated_ranges)}
        wanted = by_name(measures)
        if not wanted and self._has_vectors and options.keys() == {"elements", "average_over"}:
            measures = [*usual_measures(self.summary()), *SCALE_MEASURES]  # Only these need computing again.
        elif wanted:
            measures = wanted | {name: name for name in SCALE_MEASURES if name not in wanted}
        with self._labelled(labels):
            summary = self.summary(measures or None, **options)
            return overview(summary, with_differences(summary, find_measures(summary, list(wanted))), digits)

    def _limits(
        self, exploration: Exploration, column: str, limit: Sequence[float | None] | None, confirm: bool | int
    ) -> pd.DataFrame:
        allowed = read_limit(limit, column, exploration.options.level)
        if allowed is None:
            raise InputError(f"{column} has no usual limit. Give one, as in limit=[-0.1,0.1] or limit=[0.8,inf].")
        if not (isinstance(confirm, int) and confirm >= 0):
            raise InputError(f"confirm must be true, false or a number of replications, not {confirm}.")
        table = unless_empty(exploration.limits(column, allowed), [column])
        if is_bundled_share(column):  # Its worst cell may be at 0 or 1, where the textbook error is 0.
            reach = 1.96 * adjusted_mcse(0.0, exploration.summary["used"].median())
            reach *= table["worst_lower"] == table["worst_upper"]
            table["worst_lower"] -= np.minimum(reach, table["worst_lower"].clip(lower=0))
            table["worst_upper"] += np.minimum(reach, (1 - table["worst_upper"]).clip(lower=0))
        return self._confirmed(table, exploration, _CONFIRMING if confirm is True else confirm) if confirm else table

    def _confirmed(self, limits: pd.DataFrame, exploration: Exploration, replications: int) -> pd.DataFrame:
        raise InputError("confirm runs the study again, so it needs a results folder and not a file of estimates.")

    def _provenance(self) -> "Provenance | None":
        return None

    def _default_output(self, name: str) -> Path:
        return Path(name)

    def _subject(
        self,
        measures: Measures | None,
        where: Mapping[str, object] | None,
        options: dict[str, Any],
        is_of_models: bool = False,
    ) -> "Subject":
        """``is_of_models`` says that its figure would come from models, if the design has ranges."""
        from simstudy.report.figures import Subject

        if len(listed(options.get("level"))) > 1:
            raise InputError("A figure or a report has one level. A table can show several.")
        chosen = self._options(options)
        read = functools.partial(self._read_groups, chosen.given)
        explored = functools.cache(lambda: self._explored(measures, where, options | {"average_over": None}))
        averaged = {name.removeprefix("scenario.") for name in chosen.average_over}
        if is_of_models and any(name.removeprefix("scenario.") not in averaged for name in self._ranges):
            return Subject(explored()[0].summary, explored()[1], read, chosen, lambda: explored()[0], is_modelled=True)
        return Subject(*self._measured(measures, where, options), read, chosen, lambda: explored()[0])


def unless_empty(table: pd.DataFrame, measures: Sequence[str]) -> pd.DataFrame:
    if table.empty:
        known = bundled_measure(measures[0]) if measures else None
        raise InputError(f"No row has a finite {', '.join(measures)}.{f' It needs {known.needs}.' if known else ''}")
    return table
