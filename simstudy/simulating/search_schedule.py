"""Which replications ``solve`` needs next: each search's requests become blocks, and the fits become its readings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from simstudy.contract import InputError, nearest
from simstudy.engine.blocks import Block
from simstudy.measures.catalogue import Measure
from simstudy.measures.columns import vector_columns
from simstudy.measures.root_search import Reading, RootSearch, Solution, Verdict, Wanted
from simstudy.simulating.publishing import CELL, summarize_cells
from simstudy.simulating.schedule import Schedule, missing_in_cell
from simstudy.simulating.search_space import Line, SearchSpace
from simstudy.store.journal import Journal
from simstudy.study.design import Design


@dataclass(frozen=True)
class Goal:
    measure: Measure
    target: float
    estimand: str | None

    @property
    def is_proportion(self) -> bool:
        return self.measure.is_share or self.measure.of == "vector"


class Search:
    """For one answer. ``wanted`` is empty once it has its solution."""

    def __init__(self, line: Line, goal: Goal, space: SearchSpace) -> None:
        design = space.study.design
        self.line, self.goal = line, goal
        self.estimand = goal.estimand or ""
        self.root = RootSearch(
            line.values, goal.target, design.replications, design.level, goal.is_proportion, space.shares_data
        )
        self.failures: dict[int, int] = {}  # by position
        self.solution = Solution(Verdict.NO_MEASURE)
        self._steps = self.root.steps()
        self.wanted: Wanted = next(self._steps)

    def fits_at(self, counts: Wanted) -> Iterator[tuple[int, str, int]]:
        """Each position's cell, label and number of replications."""
        return ((*self.line.places[position], count) for position, count in counts.items())

    def advance(self, summaries: dict[tuple[int, str], pd.DataFrame]) -> None:
        """``summaries`` are by cell and label."""
        places = {position: self.line.places[position] for position in self.wanted}
        found = {position: summaries[place] for position, place in places.items() if place in summaries}
        if not self.root.readings and found:
            self._choose_estimand(pd.concat(found.values(), ignore_index=True))
        name = self.goal.measure.name
        readings = dict.fromkeys(self.wanted, Reading(np.nan, np.nan, 0))
        for position, rows in found.items():
            for row in np.flatnonzero(rows["estimand"] == self.estimand):
                readings[position] = Reading(*(rows[column].iat[row] for column in (name, f"{name}_mcse", "used")))
                self.failures[position] = int(rows["failures"].iat[row])
        try:
            self.wanted = self._steps.send(readings)
        except StopIteration as end:
            self.wanted, self.solution = {}, end.value

    def _choose_estimand(self, rows: pd.DataFrame) -> None:
        """By default it is the one that has the measure, or among several the one that has a truth."""
        measure, estimator = self.goal.measure, self.line.estimator
        returned = list(rows["estimand"].unique())
        candidates = rows[vector_columns(rows)["element"].isna()]
        for name in (measure.name, "bias"):
            if candidates[name].notna().any():
                candidates = candidates[candidates[name].notna()]
        suitable = list(candidates["estimand"].unique())
        if self.goal.estimand is None and len(suitable) > 1 and measure.of != "fit":
            raise InputError(f"{estimator} has several estimands. Choose with estimand=: {', '.join(suitable)}.")
        self.estimand = self.estimand or next(iter(suitable), "")
        if self.estimand not in returned:
            raise InputError(f"{estimator} does not return '{self.estimand}'. {nearest(self.estimand, returned)}")


class SearchSchedule(Schedule):
    """All the searches take each step together.

    A search reads just the replications that it asked for. So stored fits save it work, and never change its answer.
    """

    def __init__(self, journal: Journal, space: SearchSpace, goal: Goal) -> None:
        super().__init__(journal, space.study.design)
        self.goal = goal
        self.searches = [Search(line, goal, space) for line in space.lines]
        self.replications = {}  # of the cells tried so far, the most that any estimator has

    def __iter__(self) -> Iterator[list[Block]]:
        while going := [search for search in self.searches if search.wanted]:
            by_cell: dict[int, dict[str, range]] = defaultdict(dict)
            by_label: dict[str, dict[int, int]] = defaultdict(dict)
            for cell, label, count in (fits for search in going for fits in search.fits_at(search.wanted)):
                by_cell[cell][label], by_label[label][cell] = range(count), count
                self.replications[cell] = max(count, self.replications.get(cell, 0))
            lacking = (missing_in_cell(self.journal, self.design, *wanted) for wanted in by_cell.items())
            if spans := [span for in_cell in lacking for span in in_cell]:
                yield spans
            summaries = dict(pair for label, counts in by_label.items() for pair in self._summarize(label, counts))
            for search in going:
                search.advance(summaries)

    def tried(self) -> tuple[Design, dict[int, int]]:
        """The part of the design that has been tried, and its cells' numbers of replications."""
        cells = sorted(self.replications)
        labels = {label for search in self.searches for _, label, _ in search.fits_at(search.root.counts)}
        design = part_of(self.design, cells, [label for label in self.design.estimator_keys if label in labels])
        counts = dict(enumerate(self.replications[cell] for cell in cells))
        return replace(design, replications=max(counts.values())), counts

    def _summarize(self, label: str, counts: dict[int, int]) -> Iterator[tuple[tuple[int, str], pd.DataFrame]]:
        cells = list(counts)
        design = part_of(self.design, cells, [label])
        measures = ["bias", self.goal.measure.name]
        summary = summarize_cells(self.journal, design, dict(enumerate(counts.values())), measures)
        for position in summary[CELL].unique():
            yield (cells[position], label), summary[summary[CELL] == position]


def part_of(design: Design, cells: list[int], labels: Iterable[str]) -> Design:
    estimator_keys = {label: design.estimator_keys[label] for label in labels}
    keys = [design.scenario_key, *estimator_keys.values()]
    return replace(
        design,
        cells=[design.cells[cell] for cell in cells],
        cell_keys=[design.cell_keys[cell] for cell in cells],
        estimator_keys=estimator_keys,
        recipes={key: design.recipes[key] for key in keys},
        summaries={key: design.summaries[key] for key in keys},
    )
