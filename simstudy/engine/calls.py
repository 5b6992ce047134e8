"""Calls into scenarios and estimators, a chunk of replications at a time."""

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simstudy.contract import InputError, one_data_set, stack_data_sets
from simstudy.engine import returns
from simstudy.engine.ambient import Ambient
from simstudy.engine.copies import IMMUTABLE, private_copy
from simstudy.engine.fits import OK, SCENARIO_ERROR, WHOLE_FIT, Column, Fits, Outcome
from simstudy.engine.streams import generator, seeds
from simstudy.engine.watchdog import FitTimeout, Watchdog
from simstudy.study.model import Cell, Estimator, Program

# Seeding the global state is nothing beside a call this slow, and repeating the call would be a lot.
_ALWAYS_SEEDED = 4
_FAILURES = (Exception, SystemExit, FitTimeout)


@dataclass
class Guards:
    """What a worker process adds to each call. Code that runs on threads has promised to need none."""

    ambient: Ambient | None = None
    watchdog: Watchdog | None = None
    warnings: list[str] = field(default_factory=list)  # those raised since they were last taken
    draws_globally: set[str] = field(default_factory=set)
    failures: tuple[type[BaseException], ...] = _FAILURES  # replay catches none

    def take_warnings(self) -> str:
        text = "; ".join(dict.fromkeys(self.warnings))
        self.warnings.clear()
        return text


@dataclass
class Draws:
    """The data sets of a chunk: a block, or a list with None where the scenario failed."""

    start: int
    stop: int
    block: Any = None
    data_sets: list[Any] | None = None
    truth: dict[str, Column] = field(default_factory=dict)
    failures: dict[int, Any] = field(default_factory=dict)
    warnings: dict[int, str] = field(default_factory=dict)

    def copies(self) -> Iterator[Any]:
        count = self.stop - self.start
        data_sets = self.data_sets or (one_data_set(self.block, position) for position in range(count))
        return map(private_copy, data_sets)

    def as_block(self) -> Any:
        """Read-only. An estimator that writes to it fails, and is then given copies one at a time."""
        if self.data_sets is None:
            return private_copy(self.block, share_arrays=True)
        return stack_data_sets(self.data_sets)


class CellCalls:
    """Calls for one cell."""

    def __init__(self, program: Program, cell: Cell, guards: Guards) -> None:
        self.program, self.cell, self.guards = program, cell, guards
        self.scenario_keywords = {name: cell.parameters[name] for name in program.scenario.parameters}

    def prepare(self) -> Any:
        assert self.program.prepare
        keywords = private_copy({name: self.cell.parameters[name] for name in self.program.prepare.parameters})
        self._seeder("prepare", 0, 1)(0)
        return self.program.prepare.function(generator(self._seeds("prepare", 0, 1)[0]), **keywords)

    def use(self, prepared: Any) -> None:
        self.scenario_keywords["prepared"] = prepared

    def draw(self, start: int, stop: int) -> Draws:
        function = self.program.scenario.function
        if hasattr(function, "block"):
            attempt = functools.partial(self._draw_block, start, stop)
            if draws := self._as_block("scenario", start, stop, attempt):
                return draws
        return self._one_by_one("scenario", start, stop, functools.partial(self._draw_each, start, stop))

    def fit(self, estimator: Estimator, draws: Draws) -> Fits:
        began, purpose = time.perf_counter(), f"estimator {estimator.name}"
        fits = None
        if hasattr(estimator.function, "block") and not draws.failures:
            attempt = functools.partial(self._fit_block, estimator, draws)
            fits = self._as_block(purpose, draws.start, draws.stop, attempt)
        if fits is None:
            each = functools.partial(self._fit_each, estimator, draws)
            fits = self._one_by_one(purpose, draws.start, draws.stop, each)
        fits.seconds = time.perf_counter() - began
        return fits

    def new_fits(self, draws: Draws) -> Fits:
        """Fits that hold what the scenario contributes: truths, failures and warnings."""
        fits = Fits(draws.start, draws.stop)
        fits.columns[WHOLE_FIT] = np.zeros(len(fits))
        fits.columns |= {(name, "truth"): column for name, column in draws.truth.items()}
        for position, text in draws.warnings.items():
            returns.record_failure(fits, position, Outcome(OK, text))
        for position, error in draws.failures.items():
            outcome = Outcome(SCENARIO_ERROR, returns.describe(error).message)
            returns.record_failure(fits, position, outcome)
            fits.breach |= isinstance(error, InputError)
            if isinstance(error, BaseException) and outcome.cause not in fits.tracebacks:
                fits.tracebacks[outcome.cause] = returns.users_traceback(error)
        return fits

    def _as_block(self, purpose: str, start: int, stop: int, attempt: Callable[[], Any]) -> Any:
        """The result of one call for the whole chunk, or None if it must be made a replication at a
        time: only then can an error, a warning or a global draw be traced to its replication.
        """
        guards = self.guards
        if purpose in guards.draws_globally or (guards.ambient and stop - start == 1):
            return None
        before = guards.ambient and guards.ambient.state()
        try:
            result = attempt()
        except guards.failures:
            result = None
        if guards.ambient and guards.ambient.state() != before:
            guards.draws_globally.add(purpose)
        return None if guards.take_warnings() or purpose in guards.draws_globally else result

    def _one_by_one(self, purpose: str, start: int, stop: int, each: Callable[[Any], Any]) -> Any:
        """Call ``each``, and again with the global state seeded if it turns out to draw from that."""
        ambient = self.guards.ambient
        if ambient is None:
            return each(None)
        if purpose not in self.guards.draws_globally and stop - start > _ALWAYS_SEEDED:
            before = ambient.state()
            result = each(None)
            if ambient.state() == before:
                return result
            self.guards.draws_globally.add(purpose)
        return each(self._seeder(purpose, start, stop))

    def _draw_block(self, start: int, stop: int) -> Draws:
        rngs = [generator(words) for words in self._seeds("scenario", start, stop)]
        sample = self.program.scenario.function.block(rngs, **_fresh(self.scenario_keywords)())
        truth = returns.read_truth(sample, block=True)
        columns = sample.data.values() if hasattr(sample.data, "values") else [sample.data]
        if any(len(column) != len(rngs) for column in columns):
            raise returns.Breach("in the block form, each column needs one row for each replication")
        truth = {name: returns.per_replication(value, len(rngs)) for name, value in truth.items()}
        return Draws(start, stop, block=sample.data, truth=truth)

    def _draw_each(self, start: int, stop: int, seed: Callable[[int], None] | None) -> Draws:
        function, keywords, guards = (
            self.program.scenario.function,
            _fresh(self.scenario_keywords),
            self.guards,
        )
        data_sets, truths = [], []
        draws = Draws(start, stop)
        for position, words in enumerate(self._seeds("scenario", start, stop)):
            if seed:
                seed(position)
            try:
                sample = function(generator(words), **keywords())
                # Copied at once, since the scenario may fill the same arrays again.
                truth, data = returns.read_truth(sample), private_copy(sample.data)
            except guards.failures as error:
                truth, data, draws.failures[position] = {}, None, error
            data_sets.append(data)
            truths.append(truth)
            if guards.warnings:
                draws.warnings[position] = guards.take_warnings()
        draws.data_sets = data_sets
        for name in {name: None for truth in truths for name in truth}:
            draws.truth[name] = np.array([truth.get(name, np.nan) for truth in truths])
        return draws

    def _fit_block(self, estimator: Estimator, draws: Draws) -> Fits:
        keywords = self._keywords(estimator)()
        if "rng" in estimator.supplied:
            rows = self._seeds(f"estimator {estimator.name}", draws.start, draws.stop)
            keywords["rng"] = [generator(words) for words in rows]
        fits = self.new_fits(draws)
        result = self._timed(estimator.function.block)(draws.as_block(), **keywords)
        returns.record_block(fits, result, draws.truth)
        return fits

    def _fit_each(self, estimator: Estimator, draws: Draws, seed: Callable[[int], None] | None) -> Fits:
        function, keywords, guards = self._timed(estimator.function), self._keywords(estimator), self.guards
        wants_rng = "rng" in estimator.supplied
        words = self._seeds(f"estimator {estimator.name}", draws.start, draws.stop) if wants_rng else ()
        fits, results = self.new_fits(draws), []
        for position, data in enumerate(draws.copies()):
            result = None
            if position not in draws.failures:
                if seed:
                    seed(position)
                options = {**keywords(), "rng": generator(words[position])} if wants_rng else keywords()
                try:
                    result = returns.read_fit(function(data, **options), draws.truth)
                except guards.failures as error:
                    returns.record_failure(fits, position, error)
                    guards.warnings.clear()
                if guards.warnings:
                    texts = filter(None, (draws.warnings.get(position), guards.take_warnings()))
                    returns.record_failure(fits, position, Outcome(OK, "; ".join(texts)))
            results.append(result)
        returns.record_fits(fits, results)
        return fits

    def _keywords(self, estimator: Estimator) -> Callable[[], dict[str, Any]]:
        supplies = {"cell": self.cell.parameters, "level": self.program.level, "estimands": self.program.estimands}
        return _fresh(estimator.options | {name: supplies[name] for name in estimator.supplied if name != "rng"})

    def _timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return functools.partial(self.guards.watchdog.call, function) if self.guards.watchdog else function

    def _seeds(self, purpose: str, start: int, stop: int) -> Any:
        return seeds(self.cell.stream, purpose, start, stop)

    def _seeder(self, purpose: str, start: int, stop: int) -> Callable[[int], None]:
        ambient, words = self.guards.ambient, self._seeds(f"global state of {purpose}", start, stop)
        return lambda position: ambient.seed(words[position]) if ambient else None


def _fresh(keywords: dict[str, Any]) -> Callable[[], dict[str, Any]]:
    """Gives keywords that no earlier call can have changed."""
    mutable = [name for name, value in keywords.items() if type(value) not in IMMUTABLE]
    if not mutable:
        return keywords.copy
    return lambda: keywords | {name: private_copy(keywords[name], share_arrays=True) for name in mutable}
