"""Cuts the work that is left into blocks.

The first round gives each cell a short turn, which measures its cost and meets its failures early.
Later rounds take the costliest fits first, in blocks that shrink as the end nears.
"""

import math
from collections.abc import Callable, Iterator, Set
from dataclasses import replace

from simstudy.engine.blocks import Block, BlockResult

_FIRST_TURN_SECONDS = 0.25
_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.05, 0.5
_SECONDS_FOR_AN_ESTIMATOR = 0.01  # at the least, since each has a fixed cost for a block: its record in the journal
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

    def round(self, unproven: Callable[[], Set[str]], most_workers: int) -> Iterator[Block]:
        """Blocks for all that is waiting. Each is sized when it is asked for, by the latest costs.

        The round ends early if a cluster grows beyond ``most_workers``.
        """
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
                    size = math.ceil((span.stop - span.start) / turns)
                    limit = max(_FIRST_TURN_SECONDS, shortest)
                    chunk = 1
                stop = min(start + size, span.stop)
                probe = span.cell in self.unprobed
                self.unprobed.discard(span.cell)
                yield replace(
                    span,
                    start=start,
                    stop=stop,
                    seconds=limit,
                    chunk=chunk,
                    unproven=frozenset(unproven()),
                    prepared=self.prepared.get(self.prepare_keys[span.cell]),
                    probe=probe,
                )
                start = stop

    def finished(self, result: BlockResult) -> None:
        block = result.block
        cell = block.cell
        if result.stop < block.stop:
            self.waiting.append(Block(cell, block.estimators, result.stop, block.stop))
        left = self.left[cell] - (result.stop - block.start)
        self._count(cell, -self.left[cell])
        if result.warm:
            self.summed_cost += result.seconds - self.cost.get(cell, (0.0,))[0]
            self.cost[cell] = max(result.seconds, 1e-7), result.chunk
        self._count(cell, left)
        if result.prepared and sum(map(len, self.prepared.values())) < _HELD_PREPARATION_BYTES:
            self.prepared[self.prepare_keys[cell]] = result.prepared

    def _count(self, cell: int, replications: int) -> None:
        self.left[cell] = self.left.get(cell, 0) + replications
        if cell in self.cost:
            self.timed_seconds += replications * self.cost[cell][0]
        else:
            self.untimed += replications
