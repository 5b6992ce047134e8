"""From estimates to the summaries, selections and models that tables and figures are made of."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError, listed, nearest
from simstudy.measures.columns import key_columns, own_column
from simstudy.measures.exploration import Exploration, scattered_ranges
from simstudy.measures.extras import split_by
from simstudy.measures.groups import Grouped
from simstudy.measures.marginal import AVERAGED, average
from simstudy.measures.noise import Noise
from simstudy.measures.options import OPTION_NAMES, Measures, Options, by_name
from simstudy.measures.rounding import without_noise
from simstudy.measures.statistic import Floats
from simstudy.measures.summary import summarize_parts
from simstudy.naming import EXTRA_PREFIX, free_name
from simstudy.ranges import Range
from simstudy.report.factors import LEVELS, find_factor, find_measures, names_an_element, select, split_held
from simstudy.report.labels import check_labels, labelled
from simstudy.study.labels import read_labels

if TYPE_CHECKING:
    from simstudy.measures.models.space import Space


class Summaries:
    """``parts`` gives the estimates, some whole cells at a time. ``summary`` is the usual one, if it is known."""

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
        self._labels: Mapping[str, str] = {}  # the study's own
        self._spaces: dict[str, Space] = {}

    def _options(self, options: Mapping[str, Any]) -> Options:
        return Options.read(self._level, self._extras, **options)

    def _labelled(self, given: object = None) -> AbstractContextManager[None]:
        """Print inside this. The ``given`` labels are laid over the study's."""
        if not (labels := {} if given is None else read_labels(given)):
            return labelled(self._labels)
        summary = self._summarized(self._options({}))
        levels = {name: summary[name].drop_duplicates().tolist() for name in key_columns(summary)}
        # An extra's values are known only once it has split a summary.
        own = {key: text for key, text in labels.items() if not key.startswith(EXTRA_PREFIX)}
        check_labels(own, levels)
        check_labels({**self._labels, **labels}, levels, is_whole=False)
        return labelled({**self._labels, **labels})

    def _selected(
        self, where: Mapping[str, object], level: Any, choose: Callable[[Any], Options], as_stored: bool
    ) -> pd.DataFrame:
        """The rows that ``where`` keeps. ``choose`` gives the options at one level."""

        def summarize(one: Any) -> pd.DataFrame:
            chosen = choose(one)
            return self._averaged(chosen, where) if chosen.average_over else self._summarized(chosen, as_stored)

        summary = self._at_levels(level, summarize)
        if summary.attrs.get(AVERAGED):  # Its cells were selected before they were averaged.
            where = {name: value for name, value in where.items() if name in _own_factors(summary)}
        return select(summary, where)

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
        return self._stated_ranges or scattered_ranges(self._summarized(self._options({})))

    def _explored(
        self, measures: Measures | None, where: Mapping[str, object] | None, options: dict[str, Any]
    ) -> tuple[Exploration, list[str]]:
        """The selected part of the design, and the columns of the measures."""
        if options.get("average_over") or len(listed(options.get("level"))) > 1:
            raise InputError("explain, limits and predict take one level, and no average_over.")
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
                return without_noise(self._summarized(self._options(options | {"measures": measures})))

            of_cells = self._options(options | {"measures": ["mean_estimate", "power"]})
            noise = functools.cache(lambda: self._noise(of_cells, self._summarized(of_cells)))
            self._spaces[key] = Space(self._ranges, summarize, chosen, None if self._stated_ranges else noise)
        return self._spaces[key]

    def _annotated(self, summary: pd.DataFrame) -> pd.DataFrame:
        """With any notes that the estimates alone do not give."""
        return summary

    def _measured(
        self, measures: Measures | None, where: Mapping[str, object] | None, options: dict[str, Any]
    ) -> tuple[pd.DataFrame, list[str]]:
        """The selected rows of a summary that has these measures and the bundled ones, and their columns."""
        wanted = by_name(measures)
        where = where or {}
        if options.get("elements") is None:
            options = options | {"elements": names_an_element(where)}

        def choose(level: float | None) -> Options:
            named = self._options(options | {"level": level, "measures": wanted})
            chosen = self._options(options | {"level": level})
            added = tuple(m for m in named.measures if m.is_own or (m.of == "vector" and not self._has_vectors))
            if any(not measure.is_own for measure in added):
                name = next(measure.name for measure in added if not measure.is_own)
                raise InputError(f"{name} is a measure of a vector, and no estimand here is one.")
            return replace(chosen, measures=chosen.measures + added)

        summary = without_noise(self._selected(where, options.get("level"), choose, as_stored=False))
        if options.get("given") in wanted:
            raise InputError(f"{options['given']} splits the rows, so it cannot also be a measure.")
        return summary, find_measures(summary, list(wanted))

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
