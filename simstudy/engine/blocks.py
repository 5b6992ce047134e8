"""A block: consecutive replications of one cell. Workers are given blocks in bundles, of one or of many short ones."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from simstudy.engine.agreement import summarize_data
from simstudy.engine.calls import CellCalls, Guards
from simstudy.engine.draws import Draws
from simstudy.engine.fit_columns import FIRST_CALL, SCENARIO_ERROR, Fits, Outcome, join
from simstudy.engine.functions import StartedFunctions
from simstudy.engine.generators import RandomSource, generators_in
from simstudy.engine.recording import record_failure
from simstudy.engine.watching import Uses
from simstudy.engine.workspace import Workspace
from simstudy.startup import keep_freed_memory
from simstudy.study.model import Program

# A chunk's data sets are in memory together. Bounding the time to draw them and fit one estimator bounds their size.
_CHUNK_SECONDS = 0.012
_EXTERNAL_CHUNK_SECONDS = 0.1  # A request to another program takes about a millisecond.
_LARGEST_CHUNK, _LARGEST_EXTERNAL_CHUNK = 512, 4096
CHUNK_GROWTH = 32  # A chunk is at most this many times the size of the last.
_START_UP_RATIO = 10  # A chunk that is this many times slower than the last may have imported or compiled.
_LARGEST_SHARED_PREPARATION = 32 << 20
_LARGEST_DELIVERY = 8 << 20
_FAILURES_TO_GIVE_UP = 8
SLOW_SECONDS = 0.2  # a fit that took this long is saved at once


@dataclass(frozen=True)
class Block:
    cell: int
    estimators: tuple[str, ...]
    start: int  # counting from 0
    stop: int
    seconds: float = float("inf")  # after which the rest is handed back
    chunk: int = 1  # the replications to take at once, to begin with
    largest_chunk: int | None = None  # in place of the runner's
    unproven: frozenset[str] = frozenset()  # estimators with no success yet, which end the block by failing
    prepared: bytes | None = None
    probe: bool = False  # find out whether the scenario ignores its stream
    audited: bool = False  # first undo what earlier fits have changed, and then summarise the data too
    timeout: float | None = None  # in place of the study's
    # The supervisor sets these, by label or SCENARIO_ERROR, for what a dead worker could not report.
    known_failures: Mapping[str, Outcome] = field(default_factory=dict)


# Blocks that make one trip to a worker and back. Those not begun within the first one's seconds are handed back.
Bundle = list[Block]


@dataclass
class Delivery:
    """Finished fits of one cell, and what was learnt while they were made."""

    cell: int
    fits: dict[str, Fits] = field(default_factory=dict)
    uses: list[Uses] = field(default_factory=list)
    prepare_seconds: float = 0.0
    same_data: bool = False  # the scenario ignores its stream
    drawing: set[str] = field(default_factory=set)  # estimators that hold a generator or draw from a global one


Deliver = Callable[[Delivery], None]


@dataclass
class BlockResult:
    block: Block
    stop: int  # how far it got
    delivery: Delivery = field(default_factory=lambda: Delivery(-1))  # all but the slow fits, which went ahead
    timed: range = range(0)  # the replications whose time stands for the cell's
    seconds: float = 0.0  # for one of them
    scenario_seconds: float = 0.0  # the part of that spent inside the scenario
    warm: bool = False  # True if that time is free of imports and compiling
    chunk: int = 1
    prepared: bytes | None = None
    data: list[float] = field(default_factory=list)  # an audited block's summary of its data set


RunBundle = Callable[[Bundle, Deliver], list[BlockResult]]  # It gives a result for each block, in order.


class OutOfMemory(BaseException):
    """Ends a worker, so that the fit is tried in one whose memory no other fit has used."""


class Outbox:
    """Gathers fits, to deliver them together unless they are slow or large. Without ``deliver`` it keeps them all."""

    def __init__(self, cell: int, deliver: Deliver | None = None) -> None:
        self.cell, self.deliver = cell, deliver
        self.waiting: list[Delivery] = []
        self.bytes = 0

    def add(self, delivery: Delivery) -> None:
        self.waiting.append(delivery)
        self.bytes += sum(fits.bytes for fits in delivery.fits.values())
        is_slow = any(fits.seconds > SLOW_SECONDS for fits in delivery.fits.values())
        if self.deliver and (is_slow or self.bytes > _LARGEST_DELIVERY):
            self.deliver(self.take())

    def take(self) -> Delivery:
        """Give the waiting deliveries, which are consecutive, as one."""
        whole = Delivery(self.cell)
        pieces = defaultdict(list)
        for delivery in self.waiting:
            whole.uses += delivery.uses
            whole.prepare_seconds = max(whole.prepare_seconds, delivery.prepare_seconds)
            whole.same_data |= delivery.same_data
            whole.drawing |= delivery.drawing
            for label, fits in delivery.fits.items():
                pieces[label].append(fits)
        whole.fits = {label: join(found, found[0].start, found[-1].stop) for label, found in pieces.items()}
        self.waiting.clear()
        self.bytes = 0
        return whole


def run_whole(run: RunBundle, block: Block) -> BlockResult:
    """The block's result, with all its fits in it."""
    outbox = Outbox(block.cell)
    (result,) = run([block], outbox.add)
    outbox.add(result.delivery)
    result.delivery = outbox.take()
    return result


class BlockRunner:
    """Runs blocks in this process. ``workspace`` is None on threads, which run the caller's own objects."""

    def __init__(self, program: Program, guards: Guards, workspace: Workspace | None = None) -> None:
        self.guards, self.workspace = guards, workspace
        self._use(program)
        guards.find_generators(program, program.estimators)  # before any fit can make one
        self.called: set[str] = set()  # the estimators
        self.chunks = 0
        self.usual_seconds = 0.0  # for a replication, in the last warm chunk
        self.last_shape: object = None
        keep_freed_memory()

    def run(self, bundle: Bundle, deliver: Deliver) -> list[BlockResult]:
        deadline = time.perf_counter() + bundle[0].seconds
        results = []
        for block in bundle:
            results.append(self._run_block(block, deliver))
            if time.perf_counter() > deadline:
                break
        return results + [BlockResult(block, block.start) for block in bundle[len(results) :]]

    def _run_block(self, block: Block, deliver: Deliver) -> BlockResult:
        if block.audited and self.chunks and self.workspace:
            with self.functions:  # They are closed last, so that an R session and its loaded packages stay.
                self._use(self.workspace.load())
        self.guards.find_generators(self.program, block.estimators)  # An audit loads the study anew for each estimator.
        if block.timeout and self.guards.watchdog:
            self.guards.watchdog.limit = block.timeout
        calls = self.calls(block.cell)
        result = BlockResult(block, block.start, chunk=block.chunk)
        outbox = Outbox(block.cell, deliver)
        broken = block.known_failures.get(SCENARIO_ERROR) or self._prepare(calls, result, outbox)
        unproven = set(block.unproven) & set(block.estimators)
        deadline = time.perf_counter() + block.seconds
        while result.stop < block.stop:
            began = time.perf_counter()
            start = result.stop
            result.stop = block.stop if broken else min(start + result.chunk, block.stop)
            draws = _no_draws(start, result.stop, broken) if broken else calls.draw(start, result.stop)
            drawing = time.perf_counter() - began
            if block.probe and start == block.start and draws.ignored_stream:
                outbox.add(Delivery(block.cell, same_data=calls.always_gives_same_data(draws)))
            if block.audited:
                result.data = summarize_data(next(draws.copies()))
            for label in block.estimators:
                fits = self._fit(calls, label, draws, block)
                fits.replay_seconds = (drawing + fits.seconds) / len(fits)
                if label in unproven and fits.any_success():
                    unproven.remove(label)
                uses = self.guards.watcher and self.guards.watcher.report()
                unasked = {label} if calls.draws_unasked(self.program.estimators[label]) else set()
                outbox.add(Delivery(block.cell, {label: fits}, [uses] if uses else [], drawing=unasked))
            now = time.perf_counter()
            self.chunks += 1
            self._time(result, draws, drawing, now - began)
            if (now > deadline and result.warm) or (unproven and result.stop - block.start >= _FAILURES_TO_GIVE_UP):
                break
        result.delivery = outbox.take()
        return result

    def calls(self, cell: int) -> CellCalls:
        return CellCalls(self.program, self.functions, self.program.cells[cell], self.guards)

    def close(self) -> None:
        self.functions.close()

    def _use(self, program: Program) -> None:
        self.program = program
        self.functions = StartedFunctions(program)
        self.chunk_seconds = _EXTERNAL_CHUNK_SECONDS if self.functions.any_external else _CHUNK_SECONDS
        self.largest_chunk = _LARGEST_EXTERNAL_CHUNK if self.functions.any_external else _LARGEST_CHUNK
        # The time limit applies to a call, and a call may be for a whole chunk.
        self.longest_chunk_seconds = (program.timeout or math.inf) / 10
        self.last_prepared: tuple[str | None, object, list[RandomSource]] = None, None, []
        self.guards.generators = {}

    def _time(self, result: BlockResult, draws: Draws, drawing: float, whole: float) -> None:
        """Learn a replication's cost, and the next chunk's size, from the seconds that a chunk took."""
        block = result.block
        count = draws.stop - draws.start
        # Each estimator has a fixed cost for a chunk, so chunks must not shrink as estimators are added.
        with_one = drawing + (whole - drawing) / len(block.estimators)
        # Code may compile for each cell and size of chunk, so sudden slowness is believed only when it repeats.
        shape = block.cell, block.estimators, count
        is_sudden = whole > max(self.chunk_seconds, _START_UP_RATIO * self.usual_seconds * count)
        warm = not is_sudden or shape == self.last_shape
        self.last_shape = shape
        is_remainder = count < min(result.chunk, len(result.timed))  # which is mostly a chunk's fixed cost
        if result.warm and (is_remainder or not warm):
            return
        result.timed, result.warm = range(draws.start, draws.stop), warm
        result.seconds, result.scenario_seconds = whole / count, draws.seconds / count
        if warm:
            self.usual_seconds = result.seconds
            growth = min(self.chunk_seconds / (with_one + 1e-9), self.longest_chunk_seconds / (whole + 1e-9))
            result.chunk = max(
                1, min(int(count * growth), CHUNK_GROWTH * result.chunk, block.largest_chunk or self.largest_chunk)
            )

    def _fit(self, calls: CellCalls, label: str, draws: Draws, block: Block) -> Fits:
        if label in block.known_failures:
            fits = calls.new_fits(draws)
            record_failure(fits, 0, block.known_failures[label])
            return fits
        fits = calls.fit(self.program.estimators[label], draws, is_last=label == block.estimators[-1])
        fits.first_call = label not in self.called
        if fits.first_call:
            fits.set_constant(FIRST_CALL, 1.0)
        only_fit_so_far = not self.called and len(block.estimators) == block.stop - block.start == 1
        self.called.add(label)
        out_of_memory = any(outcome.message.startswith("MemoryError") for outcome in fits.outcomes)
        if out_of_memory and self.guards.watcher and (self.chunks or not only_fit_so_far):
            raise OutOfMemory
        return fits

    def _prepare(self, calls: CellCalls, result: BlockResult, outbox: Outbox) -> BaseException | None:
        """Give the scenario what ``prepare`` makes. Returns the error, if there is one."""
        if self.program.prepare is None:
            return None
        assert self.workspace
        key = calls.cell.prepare_key
        if self.last_prepared[0] != key:
            began = time.perf_counter()
            try:
                prepared = self.workspace.loads(result.block.prepared) if result.block.prepared else calls.prepare()
            except self.guards.failures as error:
                return error
            finally:
                self.guards.warnings.clear()
            if not result.block.prepared:
                outbox.add(Delivery(result.block.cell, prepare_seconds=time.perf_counter() - began))
                if not result.block.audited:
                    # Other workers prepare their own, if this cannot be pickled or is too large to send.
                    with contextlib.suppress(Exception):
                        pickled = self.workspace.dumps(prepared)
                        result.prepared = pickled if len(pickled) <= _LARGEST_SHARED_PREPARATION else None
            self.last_prepared = key, prepared, generators_in([prepared])
        calls.use(*self.last_prepared[1:])
        return None


def _no_draws(start: int, stop: int, cause: BaseException | Outcome) -> Draws:
    count = stop - start
    return Draws(
        start, stop, data_sets=[None] * count, truths=[{}] * count, failures=dict.fromkeys(range(count), cause)
    )
