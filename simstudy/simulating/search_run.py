"""A run that makes only the fits that its searches ask for."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from simstudy.engine.progress import Progress
from simstudy.simulating.life_cycle import Run
from simstudy.simulating.publishing import publish
from simstudy.simulating.search_schedule import Goal, Search, SearchSchedule
from simstudy.simulating.search_space import SearchSpace
from simstudy.store.folder import Folder
from simstudy.store.journal import Journal
from simstudy.study.design import Design
from simstudy.study.yaml_text import dump_study


class SearchRun(Run):
    """Its tables hold the candidates that it tried. It resumes by taking the same steps over the stored fits."""

    def __init__(self, space: SearchSpace, goal: Goal, progress: Progress) -> None:
        super().__init__(space.study, progress, from_python=True)
        self.space, self.goal = space, goal
        # Where the candidates are variants of one estimator, the middle one stands for them all: it is audited, and
        # only its failing every time stops the run.
        self._watched = {line.places[(len(line.places) - 1) // 2][1] for line in space.lines}
        self.execution.unaudited &= self._watched

    @property
    def searches(self) -> list[Search]:
        return self._latest.searches

    def caveats(self, search: Search) -> list[str]:
        """What the audit has found about the fits behind an answer."""
        journal = self.recorder.journal
        found = set()
        for cell, label, _ in search.fits_at(search.root.counts):
            for segment in journal.current(self.design, cell, label):
                caveats = journal.origins[segment.origin].caveats
                found |= {text for text, cells in caveats.items() if not cells or segment.cell in cells}
        return sorted(found)

    def schedule(self, journal: Journal) -> SearchSchedule:
        self._latest = SearchSchedule(journal, self.space, self.goal)
        return self._latest

    def may_have_written(self, tables: Design) -> bool:
        return (
            set(tables.differences(self.design)) <= {"cells", "estimators", "replications"}
            and set(tables.cell_keys) <= set(self.design.cell_keys)
            and tables.estimator_keys.items() <= self.design.estimator_keys.items()
        )

    def has_every_row(self, journal: Journal, tables: Design, only_tables: bool) -> bool:
        schedule = self.schedule(journal)
        return schedule.is_done() and schedule.tried()[0].gives_same_rows(tables)

    def exempt_from_stopping(self, journal: Journal) -> set[str]:
        return super().exempt_from_stopping(journal) | (self.design.estimator_keys.keys() - self._watched)

    def write_tables(self, folder: Folder, journal: Journal, counts: dict[int, int]) -> None:
        design, counts = self._latest.tried()
        values = {search.line.values[position] for search in self.searches for position in search.root.counts}
        grid = self.study.config["grid"] | {self.space.parameter: sorted(values)}
        folder.write_text(folder.study, dump_study(self.study.config | {"grid": grid}))
        publish(folder, journal, replace(self.manifest, design=design), counts)


class SearchProgress(Progress):
    """Says each thing once, and not for each variant of an estimator whose option is solved for."""

    def __init__(self, space: SearchSpace, show: bool) -> None:
        super().__init__("solve", show)
        self._names = {label: line.estimator for line in space.lines for _, label in line.places}
        self._labels = re.compile("|".join(map(re.escape, self._names)))
        self._said: set[str] = set()

    def say(self, text: str) -> None:
        gist = self._labels.sub(lambda label: self._names[label[0]], text)
        if gist not in self._said:
            self._said.add(gist)
            super().say(text)


@contextlib.contextmanager
def each_warning_once() -> Iterator[None]:
    """It leaves the filters alone, since they reach the workers and a study's modules may set them."""
    show = warnings.showwarning
    shown = set()

    def show_once(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if (category, str(message)) not in shown:
            shown.add((category, str(message)))
            show(message, category, *where, **more)

    warnings.showwarning = show_once
    try:
        yield
    finally:
        warnings.showwarning = show
