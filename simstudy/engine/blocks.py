"""A block: consecutive replications of one cell, which is the unit that workers are given."""

import pickle
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simstudy.engine import shipping
from simstudy.engine.calls import CellCalls, Draws, Guards
from simstudy.engine.fits import SCENARIO_ERROR, Fits, Outcome, join
from simstudy.engine.returns import record_failure
from simstudy.study.model import Program

# A chunk's data sets are in memory together. Bounding its time bounds their size.
_CHUNK_SECONDS = 0.012
_LARGEST_CHUNK = 512
_LARGEST_SHARED_PREPARATION = 32 << 20
_FAILURES_TO_GIVE_UP = 8


@dataclass(frozen=True)
class Block:
    cell: int
    estimators: tuple[str, ...]
    start: int  # counting from 0
    stop: int
    seconds: float = float("inf")  # after which the rest is handed back
    chunk: int = 1  # the replications to take at once, to begin with
    largest_chunk: int = _LARGEST_CHUNK
    unproven: frozenset[str] = frozenset()  # estimators with no success yet, which end the block by failing
    prepared: bytes | None = None
    # Set by the supervisor, for what a dead worker could not report.
    verdicts: Mapping[str, Outcome] = field(default_factory=dict)


@dataclass
class BlockResult:
    block: Block
    stop: int  # how far it got
    fits: dict[str, Fits]
    seconds: float = 0.0  # for one replication, in the last chunk
    warm: bool = True  # False if that chunk was the worker's first, and may have imported or compiled
    chunk: int = 1
    prepared: bytes | None = None


class BlockRunner:
    def __init__(self, program: Program, guards: Guards) -> None:
        self.program, self.guards = program, guards
        self.last_prepared: tuple[int, Any] = -1, None
        self.chunks = 0
        # glibc keeps freed memory only up to the size of the largest block it has seen freed.
        # Without this, every chunk would fault its pages in afresh.
        np.empty(24 << 20, np.uint8)

    def run(self, block: Block) -> BlockResult:
        calls = CellCalls(self.program, self.program.cells[block.cell], self.guards)
        result = BlockResult(block, block.start, {}, chunk=block.chunk)
        broken = block.verdicts.get(SCENARIO_ERROR) or self._prepare(calls, result)
        pieces: dict[str, list[Fits]] = {label: [] for label in block.estimators}
        unproven, deadline = set(block.unproven) & pieces.keys(), time.perf_counter() + block.seconds
        while result.stop < block.stop:
            began, start = time.perf_counter(), result.stop
            result.stop = block.stop if broken else min(start + result.chunk, block.stop)
            draws = _no_draws(start, result.stop, broken) if broken else calls.draw(start, result.stop)
            for label, fits in pieces.items():
                if label in block.verdicts:
                    fits.append(calls.new_fits(draws))
                    record_failure(fits[-1], 0, block.verdicts[label])
                else:
                    fits.append(calls.fit(self.program.estimators[label], draws))
            now = time.perf_counter()
            result.warm, self.chunks = self.chunks > 0, self.chunks + 1
            result.seconds = (now - began) / (result.stop - start)
            result.chunk = max(
                1, min(int(_CHUNK_SECONDS / (result.seconds + 1e-9)), 32 * result.chunk, block.largest_chunk)
            )
            unproven = {label for label in unproven if not pieces[label][-1].any_success()}
            if now > deadline or (unproven and result.stop - block.start >= _FAILURES_TO_GIVE_UP):
                break
        result.fits = {label: join(fits, block.start, result.stop) for label, fits in pieces.items()}
        return result

    def _prepare(self, calls: CellCalls, result: BlockResult) -> BaseException | None:
        """Give the scenario what ``prepare`` makes. Returns the error, if there is one."""
        if self.program.prepare is None:
            return None
        cell, prepared = self.last_prepared
        if cell != result.block.cell and result.block.prepared:
            prepared = pickle.loads(result.block.prepared)
        elif cell != result.block.cell:
            try:
                prepared = calls.prepare()
            except self.guards.failures as error:
                return error
            finally:
                self.guards.warnings.clear()
            result.prepared = shipping.pack_if_small(prepared, _LARGEST_SHARED_PREPARATION)
        self.last_prepared = result.block.cell, prepared
        calls.use(prepared)
        return None


def _no_draws(start: int, stop: int, cause: Any) -> Draws:
    cause = cause.message if isinstance(cause, Outcome) else cause
    return Draws(start, stop, data_sets=[None] * (stop - start), failures=dict.fromkeys(range(stop - start), cause))
