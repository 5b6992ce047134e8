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
from simstudy.measures.catalogue import bundled_measure
from simstudy.measures.columns import key_columns, own_column
from simstudy.measures.exploration import Exploration, scattered_ranges
from simstudy.measures.extras import split_by
from simstudy.measures.groups import Grouped
from simstudy.measures.limits import read_limit
from simstudy.measures.marginal import average
from simstudy.measures.noise import Noise
from simstudy.measures.options import OPTION_NAMES, Measures, Options, by_name
from simstudy.measures.statistic import Floats
from simstudy.measures.summary import summarize_parts
from simstudy.naming import free_name
from simstudy.ranges import Range
from simstudy.report.factors import LEVELS, find_factor, find_measures, names_an_element, select, split_held
from simstudy.report.layout import overview, usual_measures
from simstudy.report.pivot import Tables, pivot, table_html

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from simstudy.measures.models.space import Space
    from simstudy.report.figures import Subject
    from simstudy.report.page import Provenance

_CONFIRMING = 2000  # replications, which give a coverage an MCSE of 0.011 at the most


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
        ranges: Mapping[str, Range] | None = None,
        sharing: Collection[str] | None = None,
    ) -> None:
        self._parts = parts
        self._level = level
        self._extras = extras
        self._has_vectors = has_vectors
        self._summary = summary
        self._stated_ranges = dict(ranges or {})
        self._sharing = sharing  # the parameters across which random numbers are shared, if that is known
        self._spaces: dict[str, Space] = {}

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
        average_over: str | Sequence[str] | None = None,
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
        average_over
            Parameters to average each measure over. The Monte Carlo SEs allow for common random numbers.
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
            "average_over": average_over,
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
        exploration, names = self._explored(measures, where, options)
        return unless_empty(exploration.shares(exploration.explained(names)), names)

    def limits(
        self,
        measure: str = "coverage",
        limit: Sequence[float | None] | None = None,
        where: Mapping[str, object] | None = None,
        confirm: bool | int = False,
        **options: Any,
    ) -> pd.DataFrame:
        """Find where each estimator keeps a measure within limits, and where it is worst.

        Parameters
        ----------
        measure
            The one to judge.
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
        exploration, names = self._explored(measure, where, options)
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

        return predict(*self._explored(measures, where, options), at)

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
        is_of_models = kind in figures.MODELLED or kind == "explain"
        subject = self._subject(measures or options.pop("measure", None), where, summarising, is_of_models)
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
        exploration = self._explored(None, where, options | {"average_over": None})[0]
        options["average_over"] = options.get("average_over") or list(exploration.ranges)
        subject = self._subject(measures, where, options)
        by_element = self._subject(None, where, options | {"elements": True}) if self._has_vectors else subject
        cells = self._subject(None, where, options | {"average_over": None}, is_of_models=True)
        page = render_page(subject, by_element, replace(cells, explore=lambda: exploration), self._provenance())
        return save(page, Path(output) if output else self._default_output("report.html"))

    def __repr__(self) -> str:
        return overview(self._brief_summary()).write()

    def _repr_html_(self) -> str:
        return table_html(overview(self._brief_summary()))

    def _brief_summary(self, names: Sequence[str] = ()) -> pd.DataFrame:
        """Averaged over any ranges. With vectors, it has no row for each element, and only the measures shown."""
        summary = self.summary()
        averaged = list(self._stated_ranges)
        if not self._has_vectors:
            return self.summary(average_over=averaged) if averaged else summary
        measures = [*usual_measures(summary), *names, "mean_estimate", "bias"]
        return self.summary(elements=False, measures=measures, average_over=averaged)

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
        if chosen.average_over:
            return self._averaged(chosen, {})
        usual = chosen == self._options({"elements": chosen.elements or self._has_vectors})
        if usual and self._summary is not None and (as_stored or own_column(self._summary, "intervals")):
            return self._summary.copy()
        summary = self._annotated(summarize_parts(self._parts, chosen))
        if chosen.reference is not None and chosen.reference not in (names := list(summary["estimator"].unique())):
            raise InputError(f"There is no estimator '{chosen.reference}'. {nearest(chosen.reference, names)}")
        if usual and self._summary is None:
            self._summary = summary.copy()
        return summary

    def _averaged(self, chosen: Options, where: Mapping[str, object]) -> pd.DataFrame:
        """``where`` selects the cells to average."""
        of_cells = replace(chosen, average_over=())
        summary = self._summarized(of_cells, as_stored=False)
        over = [find_factor(summary, name) for name in chosen.average_over]
        if refused := set(over) & set(key_columns(summary)[-3 if chosen.given else -2 :]):
            raise InputError(f"average_over takes the scenario's parameters, and '{min(refused)}' is not one.")
        rows = select(summary, {name: value for name, value in where.items() if name not in _own_factors(summary)})
        return average(rows, over, self._ranges, self._noise(of_cells, summary), chosen)

    def _noise(self, chosen: Options, summary: pd.DataFrame) -> Noise:
        return Noise(self._parts, chosen, summary, self._sharing)

    @functools.cached_property
    def _ranges(self) -> dict[str, Range]:
        return self._stated_ranges or scattered_ranges(self.summary())

    def _explored(
        self, measures: Measures | None, where: Mapping[str, object] | None, options: dict[str, Any]
    ) -> tuple[Exploration, list[str]]:
        """The selected part of the design, and the columns of the measures."""
        if options.get("average_over") or len(listed(options.get("level"))) > 1:
            raise InputError(
                "This is about the whole design at one level, so it takes no average_over or list of levels."
            )
        if self._ranges and options.get("given"):
            raise InputError("given= cannot split a model over ranges.")
        held, where = split_held(where or {}, self._ranges)
        options = options | {"elements": bool(options.get("elements")) or names_an_element(where)}
        summary, names = self._measured(measures, {}, options)
        chosen = self._options(options)
        if self._ranges and (own := [name for name, item in by_name(measures).items() if callable(item)]):
            raise InputError(f"{own[0]} is your own measure, which cannot be modelled. Return it as an extra instead.")
        noise = self._noise(self._options(options | {"measures": by_name(measures) or None}), summary)
        space = functools.partial(self._space, chosen)
        return Exploration(select(summary, where), noise, chosen, self._ranges, held, space), names

    def _space(self, chosen: Options) -> "Space":
        """Its models are kept, so that a table and its figures share them."""
        from simstudy.measures.models.space import Space

        options = {name: getattr(chosen, name) for name in OPTION_NAMES if name not in ("measures", "average_over")}
        if (key := repr(options)) not in self._spaces:

            def summarize(measures: Measures) -> pd.DataFrame:
                return self._summarized(self._options(options | {"measures": measures}))

            of_cells = self._options(options | {"measures": ["mean_estimate", "power"]})
            noise = functools.cache(lambda: self._noise(of_cells, self._summarized(of_cells)))
            self._spaces[key] = Space(self._ranges, summarize, chosen, None if self._stated_ranges else noise)
        return self._spaces[key]

    def _limits(
        self, exploration: Exploration, column: str, limit: Sequence[float | None] | None, confirm: bool | int
    ) -> pd.DataFrame:
        allowed = read_limit(limit, column, exploration.options.level)
        if allowed is None:
            raise InputError(f"{column} has no usual limit. Give one, as in limit=[-0.1,0.1] or limit=[0.8,inf].")
        if not (isinstance(confirm, int) and confirm >= 0):
            raise InputError(f"confirm must be true, false or a number of replications, not {confirm}.")
        table = unless_empty(exploration.limits(column, allowed), [column])
        return self._confirmed(table, exploration, _CONFIRMING if confirm is True else confirm) if confirm else table

    def _confirmed(self, limits: pd.DataFrame, exploration: Exploration, replications: int) -> pd.DataFrame:
        raise InputError("confirm runs the study again, so it needs a results folder and not a file of estimates.")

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
            chosen = replace(chosen, measures=chosen.measures + added)
            return self._averaged(chosen, where) if chosen.average_over else self._summarized(chosen, as_stored=False)

        summary = self._at_levels(options.get("level"), summarize)
        if options.get("average_over"):  # The parameters have been selected by already.
            summary = select(summary, {name: value for name, value in where.items() if name in _own_factors(summary)})
        else:
            summary = select(summary, where)
        if options.get("given") in wanted:
            raise InputError(f"{options['given']} splits the rows, so it cannot also be a measure.")
        return summary, find_measures(summary, list(wanted))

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
        if is_of_models and {name.removeprefix("scenario.") for name in chosen.average_over} < {
            name.removeprefix("scenario.") for name in self._ranges
        }:
            return Subject(explored()[0].summary, explored()[1], read, chosen, lambda: explored()[0], is_modelled=True)
        return Subject(*self._measured(measures, where, options), read, chosen, lambda: explored()[0])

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


def _own_factors(summary: pd.DataFrame) -> list[str]:
    """The factors that are not parameters, and are never averaged over."""
    return ["estimator", "estimand", summary.attrs.get(LEVELS, "level" if "level" not in summary else "")]


def unless_empty(table: pd.DataFrame, measures: Sequence[str]) -> pd.DataFrame:
    if table.empty:
        known = bundled_measure(measures[0]) if measures else None
        raise InputError(f"No row has a finite {', '.join(measures)}.{f' It needs {known.needs}.' if known else ''}")
    return table
