"""Calls into scenarios and estimators, a chunk of replications at a time."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from simstudy.contract import InputError, stack_truths
from simstudy.engine import external, recording, returns
from simstudy.engine.copies import IMMUTABLE, private_copy
from simstudy.engine.draws import Draws
from simstudy.engine.fit_columns import OK, SCENARIO_ERROR, SECONDS, WHOLE_FIT, Fits, Outcome
from simstudy.engine.functions import StartedFunctions
from simstudy.engine.generators import Held, RandomSource, Seeder, generators_in, numbered, states
from simstudy.engine.processes import ProcessSettings
from simstudy.engine.streams import Seeds, generator, generators, seeds
from simstudy.engine.watchdog import FitTimeout, Watchdog
from simstudy.engine.watching import Watcher
from simstudy.study.dependencies import SCENARIO
from simstudy.study.describing import exact_digest
from simstudy.study.functions import ExternalFunction
from simstudy.study.model import Cell, Estimator, Program
from simstudy.study.r_functions import cell_for
from simstudy.study.recipes import texts_in

# Seeding the global state is nothing beside a call this slow, and repeating the call would be a lot.
_ALWAYS_SEEDED = 4
_FAILURES = (Exception, SystemExit, FitTimeout)
# An unseeded generator of the scenario's own may give a few equal data sets by chance.
_MOST_PROBES = 30
_PROBE_SECONDS = 0.1
_UNGUARDED = contextlib.nullcontext()

Result = TypeVar("Result")
SeedReplication = Callable[[int], None]  # seeds the global generators for one position in a chunk


@dataclass
class Guards:
    """What a worker process adds to each call. Code that runs on threads has promised to need none."""

    seeder: Seeder | None = None
    watcher: Watcher | None = None
    watchdog: Watchdog | None = None
    settings: ProcessSettings | None = None
    warnings: list[str] = field(default_factory=list)  # those raised since they were last taken
    draws_globally: set[str] = field(default_factory=set)
    generators: dict[str, list[RandomSource]] = field(default_factory=dict)  # those held, by label or SCENARIO
    failures: tuple[type[BaseException], ...] = _FAILURES  # replay catches none

    def find_generators(self, program: Program, labels: Iterable[str]) -> None:
        """Those of the scenario and of some estimators, unless they are known."""
        if self.seeder is None:
            return
        if SCENARIO not in self.generators:
            steps = (program.scenario, program.prepare)
            self.generators[SCENARIO] = generators_in(step.function for step in steps if step)
        for label in set(labels) - self.generators.keys():
            estimator = program.estimators[label]
            texts = list(texts_in(estimator.options.values()))
            self.generators[label] = generators_in([estimator.function, estimator.options], texts)

    def take_warnings(self) -> str:
        text = "; ".join(dict.fromkeys(self.warnings))
        self.warnings.clear()
        return text


class _Spent(Exception):
    """An estimator must be called again, with the global generators seeded, and may have changed its data."""


class CellCalls:
    """Calls the scenario and the estimators with the parameters and random streams of one cell."""

    def __init__(self, program: Program, functions: StartedFunctions, cell: Cell, guards: Guards) -> None:
        self.program, self.functions, self.cell, self.guards = program, functions, cell, guards
        self.scenario_keywords = {name: cell.parameters[name] for name in program.scenario.parameters}
        mutable = [value for value in cell.parameters.values() if type(value) not in IMMUTABLE]
        self.in_parameters = generators_in(mutable) if guards.seeder and mutable else []
        self.in_prepared: list[RandomSource] = []
        self.keeps_truths = any("truth" in estimator.supplied for estimator in program.estimators.values())

    def prepare(self) -> object:
        assert self.program.prepare and self.functions.prepare
        values = {name: self.cell.parameters[name] for name in self.program.prepare.parameters}
        stream = self.cell.prepare_stream
        held = generators_in([values])
        if self.guards.seeder:
            words = seeds(stream, "global state of prepare", 0, 1)[0]
            self.guards.seeder.seed(words, numbered([*self.guards.generators[SCENARIO], *held], []))
        with self._on_behalf_of(SCENARIO):
            own = seeds(stream, "prepare", 0, 1)
            if not isinstance(self.functions.prepare, ExternalFunction):
                return self.functions.prepare.call(generator(own[0]), **private_copy(values, generators=held))
            (prepared,) = self.functions.prepare.prepare_once(own, values, self.functions.scenario).results
            if isinstance(prepared, Exception):
                raise prepared
            return prepared

    def use(self, prepared: object, held: list[RandomSource]) -> None:
        """``held`` are the generators that ``prepared`` holds."""
        self.scenario_keywords["prepared"] = prepared
        self.in_prepared = held

    def draw(self, start: int, stop: int) -> Draws:
        held = self._held(None)
        with self._on_behalf_of(SCENARIO):
            if isinstance(self.functions.scenario, ExternalFunction):
                return self._draw_externally(self.functions.scenario, start, stop)
            if (call_block := self.functions.scenario.call_block) and not held:
                attempt = functools.partial(self._draw_block, call_block, start, stop)
                if draws := self._as_block("scenario", start, stop, attempt):
                    return draws
            return self._one_by_one("scenario", start, stop, held, functools.partial(self._draw_each, start, stop))

    def fit(self, estimator: Estimator, draws: Draws, is_last: bool = False) -> Fits:
        """The last estimator to use some data sets needs no copy of them."""
        try:
            return self._fit(estimator, draws, is_last)
        except _Spent:
            return self._fit(estimator, self.draw(draws.start, draws.stop), is_last)

    def _fit(self, estimator: Estimator, draws: Draws, is_last: bool) -> Fits:
        began = time.perf_counter()
        purpose = f"estimator {estimator.name}"
        held = self._held(estimator)
        fits = None
        with self._on_behalf_of(estimator.label):
            function = self.functions.estimators[estimator.label]
            if isinstance(function, ExternalFunction):
                fits = self._fit_externally(function, estimator, draws)
            elif (call_block := function.call_block) and not draws.failures and not held:
                attempt = functools.partial(self._fit_block, call_block, estimator, draws)
                fits = self._as_block(purpose, draws.start, draws.stop, attempt)
            if fits is None:
                each = functools.partial(self._fit_each, estimator, draws, is_last)
                fits = self._one_by_one(purpose, draws.start, draws.stop, held, each)
        fits.seconds = time.perf_counter() - began
        return fits

    def new_fits(self, draws: Draws) -> Fits:
        """Fits that hold what the scenario contributes: truths, failures and warnings."""
        fits = Fits(draws.start, draws.stop)
        fits.columns[WHOLE_FIT] = np.zeros(len(fits))
        fits.columns |= draws.recorded_truths.columns
        fits.vectors = {name: vector.copy() for name, vector in draws.recorded_truths.vectors.items()}
        for position, text in draws.warnings.items():
            recording.record_failure(fits, position, Outcome(OK, text))
        for position, error in draws.failures.items():
            outcome = _scenario_outcome(error)
            recording.record_failure(fits, position, outcome)
            fits.breach |= isinstance(error, InputError)
            if isinstance(error, BaseException) and outcome.cause not in fits.tracebacks:
                fits.tracebacks[outcome.cause] = recording.users_traceback(error)
        return fits

    def draws_unasked(self, estimator: Estimator) -> bool:
        """Whether an estimator is known to use random numbers other than its ``rng``."""
        return f"estimator {estimator.name}" in self.guards.draws_globally or bool(self._held(estimator))

    def always_gives_same_data(self, drawn: Draws) -> bool:
        """Whether the scenario's data is the same for other seeds, because it uses none of them.

        Equal data alone shows nothing, since an event may be rare. But a generator that is really used
        ends each replication in another state, and one that the scenario seeds itself ends in the same.
        """
        start = drawn.start
        if isinstance(scenario := self.functions.scenario, ExternalFunction):
            # The streams usually settle it, and fetching data may import pandas.
            other = start if drawn.stop > start + 1 else start + 1  # not the last of those drawn
            with self._on_behalf_of(SCENARIO):
                if self._draw_externally(scenario, other, other + 1, aside=True).stream_end != drawn.stream_end:
                    return False
        held = self._held(None)
        traces = []
        began = time.perf_counter()
        for position in range(start, start + _MOST_PROBES):
            self._seeder("scenario", position, position + 1, held)(0)
            before = states(held) if self.guards.seeder else []
            with self._on_behalf_of(SCENARIO):
                if isinstance(self.functions.scenario, ExternalFunction):
                    draws = self._draw_externally(self.functions.scenario, position, position + 1, aside=True)
                else:
                    draws = self._draw_each(position, position + 1, None)
            data = next(draws.copies())
            if not draws.ignored_stream or generators_in([data]):
                return False
            moved = [after for was, after in zip(before, states(held), strict=False) if after != was]
            traces.append((exact_digest([data, draws.truths]), moved, draws.stream_end))
            if traces[-1] != traces[0]:
                return False
            if len(traces) > 1 and time.perf_counter() - began > _PROBE_SECONDS:
                break
        return True

    def _held(self, estimator: Estimator | None) -> Held:
        """The generators that a call can reach. Their numbers do not depend on the other estimators."""
        if self.guards.seeder is None:
            return []
        of_scenario = self.guards.generators.get(SCENARIO, [])
        if estimator is None:
            return numbered([*of_scenario, *self.in_parameters, *self.in_prepared], [])
        through_cell = self.in_parameters if "cell" in estimator.supplied else []
        return numbered([*self.guards.generators.get(estimator.label, []), *through_cell], of_scenario)

    def _as_block(self, purpose: str, start: int, stop: int, attempt: Callable[[], Result]) -> Result | None:
        """The result of one call for the whole chunk, or None if it must be made a replication at a
        time: only then can an error, a warning or a global draw be traced to its replication.
        """
        guards = self.guards
        if purpose in guards.draws_globally or (guards.seeder and stop - start == 1):
            return None
        before = guards.seeder and states([])
        try:
            result = attempt()
        except guards.failures:
            result = None
        if guards.seeder and states([]) != before:
            guards.draws_globally.add(purpose)
        return None if guards.take_warnings() or purpose in guards.draws_globally else result

    def _one_by_one(
        self, purpose: str, start: int, stop: int, held: Held, each: Callable[[SeedReplication | None], Result]
    ) -> Result:
        """Call ``each``, and again with the global state seeded if it turns out to draw from that."""
        if self.guards.seeder is None:
            return each(None)
        # A held generator may be copied before it is drawn from, as scikit-learn does, and then shows nothing.
        if not held and purpose not in self.guards.draws_globally and stop - start > _ALWAYS_SEEDED:
            before = states([])
            result = each(None)
            if states([]) == before:
                return result
            self.guards.draws_globally.add(purpose)
        return each(self._seeder(purpose, start, stop, held))

    def _draw_block(self, call_block: Callable[..., Any], start: int, stop: int) -> Draws:
        rngs = list(generators(self._seeds("scenario", start, stop)))
        function = self._timed(call_block)
        began = time.perf_counter()
        sample = function(rngs, **_fresh(self.scenario_keywords, [])())
        took = time.perf_counter() - began
        truth = returns.read_truth(sample, len(rngs))
        columns = sample.data.values() if hasattr(sample.data, "values") else [sample.data]
        if any(len(column) != len(rngs) for column in columns):
            raise returns.Breach("in the block form, each column needs one row for each replication")
        stated = [private_copy(dict(sample.truth))] if self.keeps_truths else []
        return Draws(start, stop, sample.data, truths=[truth], stated_truths=stated, first_rng=rngs[0], seconds=took)

    def _draw_each(self, start: int, stop: int, seed: SeedReplication | None) -> Draws:
        function: Callable[..., Any] = self._timed(self.functions.scenario.call)
        guards = self.guards
        keywords = _fresh(self.scenario_keywords, self._held(None))
        data_sets = []
        draws = Draws(start, stop, stated_truths=[{}] * (stop - start))
        for position, rng in enumerate(generators(self._seeds("scenario", start, stop))):
            if seed:
                seed(position)
            if position == 0:
                draws.first_rng = rng
            try:
                options = keywords()
                began = time.perf_counter()
                sample = function(rng, **options)
                draws.seconds += time.perf_counter() - began
                # Copied at once, since the scenario may fill the same arrays again.
                truth = returns.read_truth(sample)
                data = private_copy(sample.data)
                if self.keeps_truths:
                    draws.stated_truths[position] = private_copy(dict(sample.truth))
            except guards.failures as error:
                truth = {}
                data = None
                draws.failures[position] = error
            data_sets.append(data)
            draws.truths.append(truth)
            if guards.warnings:
                draws.warnings[position] = guards.take_warnings()
        draws.data_sets = data_sets
        return draws

    def _draw_externally(self, function: ExternalFunction, start: int, stop: int, aside: bool = False) -> Draws:
        words = self._seeds("scenario", start, stop)
        began = time.perf_counter()
        draws = external.as_draws(start, *self._timed(function.draw_each)(words, self.scenario_keywords, aside))
        draws.seconds = time.perf_counter() - began
        for error in draws.failures.values():
            if isinstance(error, Exception) and not self.guards.failures:
                raise error
        return draws

    def _fit_externally(self, function: ExternalFunction, estimator: Estimator, draws: Draws) -> Fits:
        purpose = f"estimator {estimator.name}"
        fits = self.new_fits(draws)
        positions = [position for position in range(len(fits)) if position not in draws.failures]
        truths = list(map(draws.stated_truth, range(len(fits)))) if "truth" in estimator.supplied else None
        calls = self._timed(function.fit_each)(
            self._seeds(purpose, draws.start, draws.stop),
            draws.each_data_set,
            positions,
            self._keywords(estimator)(),
            truths,
            external.expected_estimands(draws),
            self.program.level,
        )
        if calls.stream_end:
            self.guards.draws_globally.add(purpose)
        external.record_calls(fits, calls, draws, self.program.level)
        return fits

    def _fit_block(self, call_block: Callable[..., object], estimator: Estimator, draws: Draws) -> Fits:
        keywords = self._keywords(estimator)()
        if "rng" in estimator.supplied:
            rows = self._seeds(f"estimator {estimator.name}", draws.start, draws.stop)
            keywords["rng"] = list(generators(rows))
        fits = self.new_fits(draws)
        if "truth" in estimator.supplied:
            keywords["truth"] = stack_truths([draws.stated_truth(position) for position in range(len(fits))])
        data = draws.as_block()
        began = time.perf_counter()
        result = self._timed(call_block)(data, **keywords)
        fits.set_constant(SECONDS, (time.perf_counter() - began) / len(fits))
        level = self.program.level
        recording.record_block(fits, returns.read_block(result, draws.truths_of_block(), level, len(fits)), level)
        return fits

    def _fit_each(self, estimator: Estimator, draws: Draws, is_last: bool, seed: SeedReplication | None) -> Fits:
        if draws.is_spent:
            raise _Spent
        function = self._timed(self.functions.estimators[estimator.label].call)
        keywords = self._keywords(estimator)
        guards = self.guards
        wants_rng = "rng" in estimator.supplied
        rngs = (
            list(generators(self._seeds(f"estimator {estimator.name}", draws.start, draws.stop))) if wants_rng else []
        )
        fits = self.new_fits(draws)
        wants_truth = "truth" in estimator.supplied
        level = self.program.level
        clock = time.perf_counter
        results = []
        seconds = []
        for position, (data, truths) in enumerate(
            zip(draws.spend() if is_last else draws.copies(), draws.each_truth(), strict=True)
        ):
            read = None
            took = np.nan
            if position not in draws.failures:
                if seed:
                    seed(position)
                options = keywords()
                if wants_rng:
                    options["rng"] = rngs[position]
                if wants_truth:
                    options["truth"] = draws.stated_truth(position)
                began = clock()
                try:
                    read = returns.read_fit(function(data, **options), truths, level)
                    took = clock() - began
                except guards.failures as error:
                    took = clock() - began
                    recording.record_failure(fits, position, error)
                    guards.warnings.clear()
                if guards.warnings:
                    texts = filter(None, (draws.warnings.get(position), guards.take_warnings()))
                    recording.record_failure(fits, position, Outcome(OK, "; ".join(texts)))
            results.append(read)
            seconds.append(took)
        fits.columns[SECONDS] = np.array(seconds)
        recording.record_fits(fits, results, level)
        return fits

    def _keywords(self, estimator: Estimator) -> Callable[[], dict[str, object]]:
        supplies: dict[str, object] = {"level": self.program.level, "estimands": self.program.estimands}
        if "cell" in estimator.supplied:
            makers = [self.functions.scenario, self.functions.prepare]
            supplies["cell"] = cell_for(self.functions.estimators[estimator.label], self.cell.parameters, makers)
        supplied = {name: supplies[name] for name in estimator.supplied if name in supplies}
        return _fresh(estimator.options | supplied, self._held(estimator))

    def _timed(self, function: Callable[..., Result]) -> Callable[..., Result]:
        return functools.partial(self.guards.watchdog.call, function) if self.guards.watchdog else function

    @contextlib.contextmanager
    def _on_behalf_of(self, owner: str) -> Iterator[None]:
        settings, watcher = self.guards.settings, self.guards.watcher
        with settings.of(owner) if settings else _UNGUARDED, watcher.watching(owner) if watcher else _UNGUARDED:
            yield

    def _seeds(self, purpose: str, start: int, stop: int) -> Seeds:
        return seeds(self.cell.stream, purpose, start, stop)

    def _seeder(self, purpose: str, start: int, stop: int, held: Held) -> SeedReplication:
        seeder = self.guards.seeder
        words = self._seeds(f"global state of {purpose}", start, stop)
        return lambda position: seeder.seed(words[position], held) if seeder else None


def _scenario_outcome(error: BaseException | Outcome) -> Outcome:
    if isinstance(error, Outcome):
        return error
    if isinstance(error, FitTimeout):
        return recording.describe(FitTimeout(error.limit, "the scenario"))
    return Outcome(SCENARIO_ERROR, recording.describe(error).message)


def _fresh(keywords: dict[str, object], held: Held) -> Callable[[], dict[str, object]]:
    """Gives keywords that no earlier call can have changed."""
    mutable = [name for name, value in keywords.items() if type(value) not in IMMUTABLE]
    if not mutable:
        return keywords.copy
    sources = [source for _, source in held]
    return lambda: keywords | {name: private_copy(keywords[name], True, sources) for name in mutable}
