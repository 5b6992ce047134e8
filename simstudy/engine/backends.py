"""Where blocks run. This is the only module that touches joblib."""

import abc
import contextlib
import queue
import time
import warnings
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import joblib

from simstudy.engine.blocks import Block, BlockResult, BlockRunner, Bundle, Deliver, RunBundle, run_whole
from simstudy.engine.calls import Guards
from simstudy.engine.channel import WorkerDied
from simstudy.engine.shipping import Shipment
from simstudy.engine.supervisor import Supervisor
from simstudy.study.model import Program

Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Replays:
    """Fits to make again, in this order, in one fresh worker."""

    blocks: list[Block]
    required: int  # the blocks after these are left out once ``seconds`` have been spent on them
    seconds: float
    hash_seed: int = 0

    def run(self, run_bundle: RunBundle) -> list[BlockResult]:
        """Give the results, up to the first block that ends its worker."""
        results: list[BlockResult] = []
        deadline = float("inf")
        with contextlib.suppress(WorkerDied):
            for block in self.blocks:
                if len(results) == self.required:
                    deadline = time.perf_counter() + self.seconds
                if time.perf_counter() > deadline:
                    break
                results.append(run_whole(run_bundle, block))
        return results


class Backend(abc.ABC):
    """A place where blocks run. Several threads may call ``run`` at once."""

    @abc.abstractmethod
    def workers(self) -> int:
        """Count the bundles that can run at once."""

    def slots(self) -> int:
        """Count the bundles to have under way at once."""
        return self.workers()

    @abc.abstractmethod
    def run(self, bundle: Bundle, deliver: Deliver) -> list[BlockResult]:
        """Run some blocks. Slow fits go to ``deliver`` as they end, and the others are in the blocks' results."""

    def expect_replays(self) -> None:  # noqa: B027 (only local processes can be started ahead)
        """Start the audit's worker beside the others, so that nobody waits for it."""

    @abc.abstractmethod
    def replay(self, replays: Replays) -> list[BlockResult]:
        """Give the results, up to the first block that ends its worker."""

    @abc.abstractmethod
    def close(self) -> None:
        """End the workers, even those that are busy."""

    def map(self, run: Callable[[Task], Result], tasks: Iterable[Task], slots: int) -> Generator[Result, None, None]:
        """Results as they finish. A task is drawn from ``tasks`` only as a slot comes free."""
        # A lone worker still gets a thread of its own, which leaves this one free to save results.
        with joblib.parallel_config(backend="threading"):
            parallel = joblib.Parallel(
                n_jobs=max(slots, 2), return_as="generator_unordered", batch_size=1, pre_dispatch=slots
            )
        results = parallel(joblib.delayed(run)(task) for task in tasks)
        try:
            for result in results:  # noqa: UP028 (yield from would close it before the warning is silenced)
                yield result
        finally:
            with warnings.catch_warnings(action="ignore"):  # that tasks were cancelled
                results.close()


class _LocalBackend(Backend):
    """Lends each calling thread a runner."""

    def __init__(self, new_runner: Callable[[], BlockRunner | Supervisor], workers: int | None) -> None:
        self.size = workers or joblib.cpu_count()
        self.runners = [new_runner() for _ in range(self.size)]
        # The runner that was used last is lent first, so a process starts only when all the others are busy.
        self.idle: queue.LifoQueue[BlockRunner | Supervisor] = queue.LifoQueue()
        for runner in self.runners:
            self.idle.put(runner)
        self.closed = False

    def workers(self) -> int:
        return self.size

    def run(self, bundle: Bundle, deliver: Deliver) -> list[BlockResult]:
        runner = self.idle.get()
        try:
            if self.closed:
                raise RuntimeError("The run has ended.")
            return runner.run(bundle, deliver)
        finally:
            self.idle.put(runner)

    def close(self) -> None:
        self.closed = True
        for runner in self.runners:
            runner.close()


class ThreadBackend(_LocalBackend):
    """Runs blocks in this process, for functions that have promised to need no process of their own."""

    def __init__(self, program: Program, workers: int | None) -> None:
        self.program = program
        if program.setup:
            program.setup()
        super().__init__(lambda: BlockRunner(program, Guards()), workers)

    def replay(self, replays: Replays) -> list[BlockResult]:
        with contextlib.closing(BlockRunner(self.program, Guards())) as runner:
            return replays.run(runner.run)


class ProcessBackend(_LocalBackend):
    """Runs blocks in worker processes on this machine, and each batch of replays in a fresh one."""

    def __init__(self, shipment: Shipment, workers: int | None) -> None:
        super().__init__(lambda: Supervisor(shipment), workers)
        # Each replay sets its own limit, but a worker has a watchdog only if it starts with one.
        self.replay_shipment = replace(shipment, timeout=shipment.timeout or 1.0)
        self.spare: list[Supervisor] = []

    def expect_replays(self) -> None:
        if not self.spare:
            self.spare.append(supervisor := self._for_replays(hash_seed=0))
            supervisor.start()

    def replay(self, replays: Replays) -> list[BlockResult]:
        supervisor = self.spare.pop() if self.spare and not replays.hash_seed else self._for_replays(replays.hash_seed)
        with contextlib.closing(supervisor):
            return replays.run(supervisor.attempt)

    def _for_replays(self, hash_seed: int) -> Supervisor:
        supervisor = Supervisor(self.replay_shipment, hash_seed)
        self.runners.append(supervisor)
        if self.closed:
            supervisor.close()
        return supervisor
