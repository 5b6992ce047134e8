"""Where blocks run. This is the only module that touches joblib."""

import contextlib
import queue
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import joblib

from simstudy.engine import shipping
from simstudy.engine.blocks import Block, BlockResult, BlockRunner, Deliver, run_whole
from simstudy.engine.calls import Guards
from simstudy.engine.supervisor import Supervisor, WorkerDied, WorkerProcess
from simstudy.study.model import Study


@dataclass(frozen=True)
class Replays:
    """Fits to make again, in this order, in one fresh worker."""

    blocks: list[Block]
    required: int  # the blocks after these are left out once ``seconds`` have been spent on them
    seconds: float
    timeout: float
    hash_seed: int = 0


class Runner(Protocol):
    def run(self, block: Block, deliver: Deliver) -> BlockResult: ...


class Backend:
    """On this machine, in worker processes."""

    def __init__(self, study: Study) -> None:
        self.size = study.settings.workers or joblib.cpu_count()
        self.shipment, _ = shipping.pack(study)
        self.pool = Pool(lambda: Supervisor(self.shipment), self.size)
        self.auditors = Auditors(self.shipment)

    def workers(self) -> int:
        return self.size

    def slots(self) -> int:
        """The blocks to have under way at once."""
        return self.size

    def run(self, block: Block, deliver: Deliver) -> BlockResult:
        return self.pool.run(block, deliver)

    def expect_replays(self) -> None:
        """Let their worker start beside the others, so that nobody waits for it."""
        self.auditors.start_one()

    def replay(self, replays: Replays) -> list[BlockResult]:
        """The results, up to the first block that ends its worker."""
        return self.auditors.replay(replays)

    def close(self) -> None:
        self.pool.close()
        self.auditors.close()

    def map(
        self, run: Callable[[Block], BlockResult], blocks: Iterable[Block], slots: int
    ) -> Generator[BlockResult, None, None]:
        """Results as they finish. Blocks are drawn from ``blocks`` only as slots come free."""
        # A lone worker still gets a thread of its own, which leaves this one free to save results.
        with joblib.parallel_config(backend="threading"):
            parallel = joblib.Parallel(
                n_jobs=max(slots, 2), return_as="generator_unordered", batch_size=1, pre_dispatch=slots
            )
        results = parallel(joblib.delayed(run)(block) for block in blocks)
        try:
            for result in results:  # noqa: UP028 (yield from would close it before the warning is silenced)
                yield result
        finally:
            with warnings.catch_warnings(action="ignore"):  # that tasks were cancelled
                results.close()


class ThreadBackend(Backend):
    """For functions that have promised to need no process of their own."""

    def __init__(self, study: Study) -> None:
        self.size, self.program = study.settings.workers or joblib.cpu_count(), study.program
        if self.program.setup:
            self.program.setup()
        self.pool = Pool(lambda: BlockRunner(self.program, Guards()), self.size)

    def expect_replays(self) -> None:
        """There is nothing to start."""

    def replay(self, replays: Replays) -> list[BlockResult]:
        return _replay(BlockRunner(self.program, Guards()), replays)

    def close(self) -> None:
        self.pool.close()


class Pool:
    """Runners, lent to one thread at a time and made as they are needed."""

    def __init__(self, make: Callable[[], Runner], size: int) -> None:
        self.make, self.places = make, threading.Semaphore(size)
        self.idle: queue.SimpleQueue[Runner] = queue.SimpleQueue()
        self.runners: list[Runner] = []
        self.closed = False

    def run(self, block: Block, deliver: Deliver) -> BlockResult:
        with self.places:
            try:
                runner = self.idle.get_nowait()
            except queue.Empty:
                self.runners.append(runner := self.make())
            if self.closed:
                raise RuntimeError("The run has ended.")
            try:
                return runner.run(block, deliver)
            finally:
                self.idle.put(runner)

    def close(self) -> None:
        self.closed = True
        for runner in self.runners:
            if isinstance(runner, Supervisor):
                runner.close()


class Auditors:
    """Worker processes that are each used once."""

    def __init__(self, shipment: shipping.Shipment) -> None:
        # Their limit is set for each replay. With one at the start, they have a watchdog.
        self.shipment = replace(shipment, timeout=shipment.timeout or 1.0)
        self.unused: list[WorkerProcess] = []
        self.started: list[WorkerProcess] = []
        self.closed = False

    def start_one(self) -> None:
        if not self.unused:
            self.unused.append(worker := self._start(0))
            worker.load()

    def replay(self, replays: Replays) -> list[BlockResult]:
        worker = self.unused.pop() if self.unused and not replays.hash_seed else self._start(replays.hash_seed)
        with contextlib.closing(worker):
            worker.load()
            return _replay(worker, replays)

    def close(self) -> None:
        self.closed = True
        for worker in self.started:
            worker.close()

    def _start(self, hash_seed: int) -> WorkerProcess:
        self.started.append(worker := WorkerProcess(self.shipment, hash_seed))
        if self.closed:
            worker.close()
        return worker


def _replay(runner: Runner, replays: Replays) -> list[BlockResult]:
    results: list[BlockResult] = []
    deadline = float("inf")
    with contextlib.suppress(WorkerDied):
        for block in replays.blocks:
            if len(results) == replays.required:
                deadline = time.perf_counter() + replays.seconds
            if time.perf_counter() > deadline:
                break
            results.append(run_whole(runner.run, replace(block, timeout=replays.timeout)))
    return results


@contextlib.contextmanager
def open_backend(study: Study) -> Iterator[Backend]:
    if study.settings.backend.name == "dask":
        from simstudy.engine.cluster import open_cluster

        with open_cluster(study) as cluster:
            yield cluster
    else:
        with contextlib.closing(ThreadBackend(study) if study.runs_on_threads else Backend(study)) as backend:
            yield backend
