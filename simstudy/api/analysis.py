"""Measures, tables, figures and a report, for estimates from a run or from anywhere else."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from simstudy.contract import InputError, listed, nearest
from simstudy.measures.frames import ROLE_NAMES, Roles, candidate_factors, group_frame
from simstudy.measures.groups import Grouped, RepeatedReplication
from simstudy.measures.options import OPTION_NAMES, Options
from simstudy.measures.summary import summarize_groups
from simstudy.report.factors import select
from simstudy.report.layout import overview, usual_measures
from simstudy.report.pivot import Tables, pivot, table_html
from simstudy.tables import ColumnReader, Table, read_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from simstudy.report.page import Provenance

FILE_OPTIONS = ("sheet", "study_level", "case", "missing", "encoding", "sep", "decimal")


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


def from_estimates(
    source: pd.DataFrame | str | os.PathLike[str],
    *,
    sheet: str | None = None,
    study_level: float = 0.95,
    case: Literal["merge", "keep"] | None = None,
    missing: Any = None,
    encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    **roles: Any,
) -> Analysis:
    """Estimates made elsewhere, as a data frame or a file. The other keywords are those of :class:`Roles`.

    ``study_level`` is the level at which the table's own limits hold. ``sheet``, ``case``, ``missing``,
    ``encoding``, ``sep`` and ``decimal`` are as for :func:`simstudy.read_columns`.
    """
    for name in roles.keys() - ROLE_NAMES:
        raise InputError(f"Unknown option '{name}'. {nearest(name, [*ROLE_NAMES, *OPTION_NAMES, *FILE_OPTIONS])}")
    is_file = isinstance(source, str | os.PathLike)
    if isinstance(source, str | os.PathLike):
        labels = [name for role in ("estimator", "estimand", "by") for name in listed(roles.get(role, role))]
        table = read_file(source, sheet, encoding, sep, decimal, categories=labels)
    else:
        table = Table(pd.DataFrame(source))
    for note in table.notes:
        warnings.warn(note, stacklevel=2)
    # Estimates may be any number at all, so none is taken for a code unless ``missing`` says so.
    reader = ColumnReader(table, asks=is_file, case=case, missing=missing, asks_about_codes=False)
    return _Imported(reader, Roles(**roles), study_level)


def summarize(source: pd.DataFrame | str | os.PathLike[str], **keywords: Any) -> pd.DataFrame:
    """The measures of a data frame, a file or a results folder.

    The keywords are the options of :meth:`Analysis.summary` and the column roles of :func:`from_estimates`.
    """
    options = {name: keywords.pop(name) for name in OPTION_NAMES if name in keywords}
    return open_source(source, keywords).summary(**options)


def open_source(source: Any, roles: Mapping[str, Any]) -> Analysis:
    if isinstance(source, Analysis) or (isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir()):
        from simstudy.api.results import load

        for name in roles:
            hint = "A run knows its own columns." if name in ROLE_NAMES else nearest(name, OPTION_NAMES)
            raise InputError(f"Unknown option '{name}'. {hint}")
        return source if isinstance(source, Analysis) else load(source)
    return from_estimates(source, **roles)


class _Imported(Analysis):
    def __init__(self, reader: ColumnReader, roles: Roles, level: float) -> None:
        grouped = group_frame(reader, roles)
        super().__init__(lambda: iter([grouped]), level)
        self._frame, self._roles = reader.table.frame, roles

    def summary(self, **options: Any) -> pd.DataFrame:
        try:
            return super().summary(**options)
        except RepeatedReplication as error:
            factors = candidate_factors(self._frame, self._roles)
            advice = (
                f"Should by= or estimator= name {', '.join(factors[:8])}?" if factors else "Remove the repeated rows."
            )
            raise InputError(f"{error} {advice}") from None
