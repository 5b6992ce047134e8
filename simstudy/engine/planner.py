"""Cuts the work that is left into blocks, and gathers short blocks into bundles.

The first round gives each cell a short turn, which measures its cost and meets its failures early.
Later rounds take the costliest fits first, in blocks that shrink as the end nears.
"""

import math
from collections.abc import Callable, Iterator, Set
from dataclasses import replace

from simstudy.engine.blocks import CHUNK_GROWTH, Block, BlockResult, Bundle

_FIRST_TURN_SECONDS = 0.25
_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.05, 0.5
_SECONDS_FOR_AN_ESTIMATOR = 0.01  # at the least, since each has a fixed cost for a block: its record in the journal
_SHORTEST_BUNDLE_SECONDS, _LONGEST_BUNDLE_SECONDS = 0.01, 0.1
_CELLS_TO_JUDGE_BY = 16  # Once so many have been timed, a new cell is expected to be like them.
_FIRST_CHUNK_SECONDS = 0.02
_HELD_PREPARATION_BYTES = 256 << 20


class Planner:
    def __init__(self, workers: int, prepare_keys: list[str], probing: bool) -> None:
        """``probing`` asks each cell's first block to find out whether the scenario ignores its stream."""
        self.workers, self.prepare_keys = workers, prepare_keys
        self.unprobed = set(range(len(prepare_keys))) if probing else set()
        self.waiting: list[Block] = []
        self.left: dict[int, int] = {}  # replications not yet done, by cell
        self.cost: dict[int, tuple[float, int]] = {}  # seconds a replication, and chunk size, by cell
        self.prepared: dict[str, bytes] = {}
        self.prepared_bytes = 0
        self.timed_seconds = 0.0  # left in the cells whose cost is known
        self.untimed = 0  # replications left in the others
        self.summed_cost = 0.0

    @property
    def seconds_left(self) -> float:
        """Wall-clock time. A cell that has not had its turn is taken to cost the mean."""
        if not self.cost:
            return math.inf
        return (self.timed_seconds + self.untimed * self.summed_cost / len(self.cost)) / self.workers

    def add(self, blocks: list[Block]) -> None:
        self.waiting += blocks
        for block in blocks:
            self._count(block.cell, block.stop - block.start)

    def round(self, unproven: Callable[[], Set[str]], most_workers: int) -> Iterator[Bundle]:
        """Bundles for all that is waiting. Each is sized when it is asked for, by the latest costs.

        The round ends early if a cluster grows beyond ``most_workers``.
        """
        bundle: Bundle = []
        room = 0.0
        for block, seconds in self._blocks(unproven, most_workers):
            if bundle and seconds > room:
                yield bundle
                bundle = []
            if not bundle:
                room = min(max(self.seconds_left / 4, _SHORTEST_BUNDLE_SECONDS), _LONGEST_BUNDLE_SECONDS)
            bundle.append(block)
            room -= seconds
            if seconds > room:  # The next is probably as long, and is better sized when a worker is free for it.
                yield bundle
                bundle = []
        if bundle:
            yield bundle

    def finished(self, result: BlockResult) -> None:
        block = result.block
        cell = block.cell
        if result.stop < block.stop:
            self.waiting.append(Block(cell, block.estimators, result.stop, block.stop))
        if result.stop == block.start and block.probe:
            self.unprobed.add(cell)
        left = self.left[cell] - (result.stop - block.start)
        self._count(cell, -self.left[cell])
        if result.warm:
            self.summed_cost += result.seconds - self.cost.get(cell, (0.0,))[0]
            self.cost[cell] = max(result.seconds, 1e-7), result.chunk
        self._count(cell, left)
        if result.prepared and self.prepared_bytes < _HELD_PREPARATION_BYTES:
            self.prepared_bytes += len(result.prepared) - len(self.prepared.get(self.prepare_keys[cell], b""))
            self.prepared[self.prepare_keys[cell]] = result.prepared

    def _blocks(self, unproven: Callable[[], Set[str]], most_workers: int) -> Iterator[tuple[Block, float]]:
        """Each block, with the seconds that it is expected to take."""
        spans = self.waiting
        self.waiting = []
        spans.sort(key=lambda span: -self.cost.get(span.cell, (math.inf,))[0])
        # prepare runs once a cell, so the other workers wait for its result.
        turns = 1 if any(self.prepare_keys) else math.ceil(self.workers / len(spans))
        for span, measured in [(span, span.cell in self.cost) for span in spans]:
            start = span.start
            shortest = _SECONDS_FOR_AN_ESTIMATOR * len(span.estimators)
            while start < span.stop:
                if self.workers > most_workers:
                    self.waiting.append(replace(span, start=start))
                    break
                if measured:
                    cost, chunk = self.cost[span.cell]
                    seconds = min(max(self.seconds_left / 4, _SHORTEST_SECONDS), _LONGEST_SECONDS)
                    size = max(1, int(max(seconds, shortest) / cost))
                    limit = 4 * max(_LONGEST_SECONDS, shortest)
                else:
                    cost, chunk = self._expected_cost()
                    size = math.ceil((span.stop - span.start) / turns)
                    limit = max(_FIRST_TURN_SECONDS, shortest)
                stop = min(start + size, span.stop)
                block = Block(
                    span.cell,
                    span.estimators,
                    start,
                    stop,
                    seconds=limit,
                    chunk=chunk,
                    unproven=frozenset(unproven()),
                    prepared=self.prepared.get(self.prepare_keys[span.cell]),
                    probe=span.cell in self.unprobed,
                )
                self.unprobed.discard(span.cell)
                yield block, cost * (stop - start)
                start = stop

    def _expected_cost(self) -> tuple[float, int]:
        """The seconds a replication, and the first chunk's size, of a cell that has not had its turn."""
        if len(self.cost) < _CELLS_TO_JUDGE_BY:
            return math.inf, 1
        mean = max(self.summed_cost / len(self.cost), 1e-7)
        # The cap bounds the memory of a cell whose data sets are far larger than any so far.
        return mean, max(1, min(int(_FIRST_CHUNK_SECONDS / mean), CHUNK_GROWTH))

    def _count(self, cell: int, replications: int) -> None:
        self.left[cell] = self.left.get(cell, 0) + replications
        if cell in self.cost:
            self.timed_seconds += replications * self.cost[cell][0]
        else:
            self.untimed += replications
