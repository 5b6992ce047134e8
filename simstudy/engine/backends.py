"""Where blocks run. This is the only module that touches joblib."""

import contextlib
import queue
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import joblib

from simstudy.engine import shipping
from simstudy.engine.blocks import Block, BlockResult, BlockRunner
from simstudy.engine.calls import Guards
from simstudy.study.model import Study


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


class Backend:
    def __init__(self, run_block: Callable[[Block], BlockResult], workers: int, name: str) -> None:
        self.run_block, self.workers, self.name = run_block, workers, name

    def map(self, blocks: Iterable[Block]) -> Generator[BlockResult, None, None]:
        """Results as they finish. Blocks are drawn from ``blocks`` only as workers come free."""
        # A lone worker still gets a thread of its own, which leaves this one free to save results.
        parallel = joblib.Parallel(
            n_jobs=max(self.workers, 2),
            backend=self.name,
            return_as="generator_unordered",
            batch_size=1,
            pre_dispatch=self.workers,
        )
        results = parallel(joblib.delayed(self.run_block)(block) for block in blocks)
        try:
            for result in results:  # noqa: UP028 (yield from would close it before the warning is silenced)
                yield result
        finally:
            with warnings.catch_warnings(action="ignore"):  # that tasks were cancelled
                results.close()


@contextlib.contextmanager
def open_backend(study: Study) -> Iterator[Backend]:
    if study.settings.backend.name == "dask":
        from simstudy.engine.cluster import open_cluster

        with open_cluster(study) as (run_block, workers):
            yield Backend(run_block, workers, "dask")
        return
    workers = study.settings.workers or joblib.cpu_count()
    if study.program.runs_on_threads:
        crew = Crew(lambda: BlockRunner(study.program, Guards()), workers)
    else:
        from simstudy.engine.supervisor import Supervisor

        shipment = shipping.pack(study)
        crew = Crew(lambda: Supervisor(shipment), workers)
    with contextlib.closing(crew):
        yield Backend(crew.run, workers, "threading")
