"""Follows fits as they arrive, to stop a run in which every fit fails or every data set is the same."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from simstudy.contract import InputError, nearest
from simstudy.engine.agreement import row_of
from simstudy.engine.blocks import Block, Delivery
from simstudy.engine.fit_columns import OK, Fits, Outcome
from simstudy.study.design import Design
from simstudy.study.model import Study

FAILURES_BEFORE_STOPPING = 50
_CAUSES_REPORTED = 5  # for each estimator, while the run goes on
SAME_DATA = (
    "scenario gives the same data in every replication. It must draw from the generator that is its first "
    "argument, and not set a seed or make a generator of its own."
)
_FITS_BEFORE_STOPPING = 50


class RunStopped(InputError):
    """An estimator, or the scenario, has failed every time."""


class FailureMonitor:
    """Reports each new cause of failure, and stops a run in which an estimator has only ever failed."""

    def __init__(self, design: Design, proven: Iterable[str], say: Callable[[str], None]) -> None:
        self.design, self.say = design, say
        self.unproven = set(design.estimator_keys) - set(proven)
        self.failures: Counter[str] = Counter()
        self.planned: Counter[str] = Counter()
        self.untried: dict[str, set[int]] = defaultdict(set)
        self.causes: dict[str, dict[str, tuple[Outcome, str]]] = defaultdict(dict)

    def expect(self, blocks: list[Block]) -> None:
        for block in blocks:
            for label in self.unproven.intersection(block.estimators):
                self.planned[label] += block.stop - block.start
                self.untried[label].add(block.cell)

    def examine(self, delivery: Delivery) -> None:
        for label, fits in delivery.fits.items():
            self._report_new_causes(label, fits, delivery.cell)
            if label in self.unproven and fits.any_success():
                warn_if_no_truth(label, fits)
                self.unproven = self.unproven - {label}  # a new set: the planner reads it on another thread
            elif label in self.unproven:
                self.failures[label] += len(fits)
                self.untried[label].discard(delivery.cell)
                self._stop_if_always_failing(label, fits.breach)

    def _report_new_causes(self, label: str, fits: Fits, cell: int) -> None:
        for outcome in fits.outcomes:
            who = "the scenario" if outcome.of_scenario else label
            known = self.causes[who]
            if outcome.status != OK and len(known) < _CAUSES_REPORTED and outcome.cause not in known:
                known[outcome.cause] = outcome, fits.tracebacks.get(outcome.cause, "")
                self.say(f"New failure in {who} ({self.design.describe_cell(cell)}): {outcome.message}")

    def _stop_if_always_failing(self, label: str, breach: bool) -> None:
        # One cell may be beyond an estimator, so every cell gets its turn first. A run too small to
        # be worth stopping finishes, with its failures as rows.
        enough = self.failures[label] >= FAILURES_BEFORE_STOPPING and self.planned[label] > FAILURES_BEFORE_STOPPING
        finished = self.failures[label] == self.planned[label]
        if self.untried[label] or not (enough or (breach and finished)):
            return
        who = "the scenario" if self.causes["the scenario"] and not self.causes[label] else label
        empty = Outcome(OK, "it returned no estimate"), ""
        outcome, traceback = next(iter(self.causes[who].values()), empty)
        message = f"Stopped: {who} failed in all {self.failures[label]} of its first replications: {outcome.message}"
        raise RunStopped(f"{message}\n\n{traceback}".rstrip())


def warn_if_no_truth(label: str, fits: Fits) -> None:
    returned = fits.estimands()
    truths = fits.estimands("truth")
    if truths and not set(returned) & set(truths):
        warnings.warn(
            f"{label} returns {', '.join(map(repr, returned[:5]))}, for which the scenario has no truth, so it "
            f"gets no bias or coverage. {nearest(returned[0], truths)}",
            stacklevel=2,
        )


class ConstantData:
    """Finds a scenario that ignores its stream, whose Monte Carlo errors would be 0."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.cells: set[int] = set()  # those whose data never changes
        self.an_estimator_draws = any("rng" in estimator.supplied for estimator in study.program.estimators.values())
        self._first: dict[tuple[int, str], dict[tuple[str, str], float]] = {}  # A fit's numbers, by cell and label.
        self._planned: Counter[str] = Counter()
        self._fitted: Counter[str] = Counter()
        self._succeeded: set[str] = set()

    def expect(self, blocks: list[Block]) -> None:
        for block in blocks:
            self._planned.update(dict.fromkeys(block.estimators, block.stop - block.start))

    def examine(self, delivery: Delivery) -> None:
        if delivery.same_data and self.study.design.replications > 1:
            self.cells.add(delivery.cell)
        if delivery.cell not in self.cells or self.an_estimator_draws:
            return
        self.an_estimator_draws = bool(delivery.drawing)
        for label, fits in delivery.fits.items():
            self._fitted[label] += len(fits)
            for position in np.flatnonzero(fits.successes())[:_FITS_BEFORE_STOPPING].tolist():
                self._succeeded.add(label)
                row = row_of(fits, position).numbers
                self.an_estimator_draws |= self._first.setdefault((delivery.cell, label), row) != row
                if self.an_estimator_draws:
                    return

    def makes_the_run_pointless(self) -> bool:
        """Whether nothing at all varies between replications."""
        if self.an_estimator_draws or len(self.cells) < len(self.study.design.cells) or not self._succeeded:
            return False
        return all(self._fitted[label] >= min(count, _FITS_BEFORE_STOPPING) for label, count in self._planned.items())
