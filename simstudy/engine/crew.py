"""The block runners of one machine."""

import queue
import threading
from collections.abc import Callable
from typing import Any

from simstudy.engine.blocks import Block, BlockResult


class Crew:
    """Runners or supervisors, lent to one thread at a time and made as they are needed."""

    def __init__(self, hire: Callable[[], Any], size: int) -> None:
        self.hire, self.places = hire, threading.Semaphore(size)
        self.idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.members: list[Any] = []
        self.closed = False

    def run(self, block: Block) -> BlockResult:
        with self.places:
            if self.closed:
                raise RuntimeError("The run has ended.")
            try:
                member = self.idle.get_nowait()
            except queue.Empty:
                self.members.append(member := self.hire())
            try:
                result: BlockResult = member.run(block)
                return result
            finally:
                self.idle.put(member)

    def close(self) -> None:
        self.closed = True
        for member in self.members:
            if hasattr(member, "close"):
                member.close()
