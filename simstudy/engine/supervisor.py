"""Runs blocks in a worker process of its own, and turns that process's death into rows.

joblib gives up on all its workers when one dies. So its workers here are threads, and each thread
looks after one process.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

from simstudy.contract import InputError
from simstudy.engine.blocks import Block, BlockResult, Deliver, Delivery, Outbox
from simstudy.engine.channel import Channel
from simstudy.engine.fit_columns import CRASHED, SCENARIO_ERROR, TIMEOUT, Outcome
from simstudy.engine.processes import kill_children
from simstudy.engine.shipping import Shipment
from simstudy.engine.watchdog import TIMEOUT_HEADING, FitTimeout

_LAUNCH = (
    "import sys; sys.path[:] = sys.argv[1:]; __import__('importlib').import_module('simstudy.engine.worker').main()"
)
_THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")
# A lost block reports back after this much, so that the run can stop if it should.
_DEATHS_IN_ONE_BLOCK = 4
_RECOVERY_SECONDS = 3.0
_SECONDS_TO_ANSWER = 1.0  # for a worker that was only suspended, and for one that is told to end
_SECONDS_BETWEEN_MEMORY_CHECKS = 2.0
_SMALLEST_LEAK, _LARGEST_LEAK = 1e9, 4e9  # an estimator's imports alone can take several hundred MB


class WorkerDied(Exception):
    def __init__(self, outcome: Outcome, traceback: str) -> None:
        self.outcome, self.traceback = outcome, traceback


class WorkerProcess:
    """One process. It starts at once, and loads the study while the caller goes on."""

    def __init__(self, shipment: Shipment, hash_seed: int = 0) -> None:
        self.shipment = shipment
        threads = str(shipment.blas_threads)
        environment = {f"{library}_NUM_THREADS": threads for library in _THREAD_VARIABLES}
        environment |= {"VECLIB_MAXIMUM_THREADS": threads, "PYTHONHASHSEED": str(hash_seed)}  # sets iterate alike
        optimization = ["-O" for _ in range(sys.flags.optimize)]
        self.process = subprocess.Popen(
            [sys.executable, *optimization, "-c", _LAUNCH, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment,
            cwd=shipment.folder,
        )
        assert self.process.stdin and self.process.stdout
        self.channel = Channel(self.process.stdout, self.process.stdin)
        self.loaded = False
        self.blocks = 0  # that it has been given
        self._exchanging = threading.Lock()
        self._text = bytearray()  # faulthandler's, since the last message
        self._timer: threading.Timer | None = None
        self._memory = time.monotonic(), 0.0  # when it was last checked, and what it was the first time

    def load(self) -> None:
        if not self.loaded:
            try:
                self._exchange(self.shipment, lambda delivery: None)
            except WorkerDied as death:
                raise InputError(
                    f"While loading the study, {death.outcome.message}.\n{death.traceback}".rstrip()
                ) from None
            self.loaded = True

    def run(self, block: Block, deliver: Deliver) -> BlockResult:
        self.load()
        self.blocks += 1
        result = self._exchange(block, deliver)
        assert isinstance(result, BlockResult)
        return result

    def has_leaked(self) -> bool:
        checked, first = self._memory
        if time.monotonic() < checked + _SECONDS_BETWEEN_MEMORY_CHECKS:
            return False
        import psutil

        try:
            used = psutil.Process(self.process.pid).memory_info().rss
        except psutil.Error:
            return False
        self._memory = time.monotonic(), first or used
        share = psutil.virtual_memory().total / (2 * (os.cpu_count() or 1))
        return bool(used - self._memory[1] > min(max(share, _SMALLEST_LEAK), _LARGEST_LEAK))

    def close(self) -> None:
        """An idle worker ends by itself, with its output flushed. A busy one is killed."""
        if not self._exchanging.acquire(blocking=False):
            self._kill()
            self._exchanging.acquire()
        try:
            with contextlib.suppress(OSError):
                self.channel.outgoing.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(_SECONDS_TO_ANSWER if self.loaded else 0)
            self._kill()
            self.process.wait()
            self.channel.incoming.close()
        finally:
            self._exchanging.release()

    def _exchange(self, request: object, deliver: Deliver) -> object:
        with self._exchanging:
            if self.channel.outgoing.closed:
                raise RuntimeError("The run has ended.")
            with contextlib.suppress(OSError):  # it has died, and reading shows how
                self.channel.send(request)
            try:
                while (message := self._receive()) is None or isinstance(message, Delivery):
                    if message is not None:
                        deliver(message)
            except BaseException:
                self._kill()
                raise
        if isinstance(message, Exception):
            raise message
        return message

    def _receive(self) -> object:
        self._text.clear()
        try:
            return self.channel.receive(self._on_text)
        except EOFError:
            raise self._death() from None
        finally:
            if self._timer:
                self._timer.cancel()

    def _on_text(self, text: bytes) -> None:
        self._text += text
        if self._text == TIMEOUT_HEADING:
            self._timer = threading.Timer(_SECONDS_TO_ANSWER, self._kill)
            self._timer.start()

    def _kill(self) -> None:
        if self.process.poll() is None:
            kill_children(self.process.pid)
            self.process.kill()

    def _death(self) -> WorkerDied:
        code = self.process.wait()
        text = self._text.decode(errors="replace")
        if self.shipment.timeout and self._text.startswith(TIMEOUT_HEADING):
            return WorkerDied(Outcome(TIMEOUT, str(FitTimeout(self.shipment.timeout))), text)
        cause = f"{signal.strsignal(-code)} (signal {-code})" if code < 0 else f"exit code {code}"
        return WorkerDied(Outcome(CRASHED, f"the worker process died: {cause}"), text)


class Supervisor:
    """Keeps one worker process going."""

    def __init__(self, shipment: Shipment) -> None:
        self.shipment = shipment
        self.worker: WorkerProcess | None = None
        self.closed = False
        self._replacing = threading.Lock()

    def run(self, block: Block, deliver: Deliver) -> BlockResult:
        reached = dict.fromkeys(block.estimators, block.start)

        def pass_on(delivery: Delivery) -> None:
            reached.update({label: fits.stop for label, fits in delivery.fits.items()})
            deliver(delivery)

        try:
            return self._call(block, pass_on)
        except WorkerDied:
            return self._one_fit_at_a_time(block, reached, deliver)

    def close(self) -> None:
        self.closed = True
        self._end_worker()

    def _one_fit_at_a_time(self, block: Block, reached: dict[str, int], deliver: Deliver) -> BlockResult:
        """Run what was lost of a block again, as far as its first few deaths. The planner gets back the rest."""
        outbox = Outbox(block.cell, deliver)
        began = time.perf_counter()
        deaths = 0
        result = BlockResult(block, min(reached.values()))
        while result.stop < block.stop:
            result.stop += 1
            for label in (label for label in block.estimators if reached[label] < result.stop):
                single = replace(block, estimators=(label,), start=result.stop - 1, stop=result.stop)
                single = replace(single, probe=block.probe and result.stop == block.start + 1)
                try:
                    found = self._alone(single, outbox)
                except WorkerDied as death:
                    deaths += 1
                    found = self._rows_for_crash(single, label, death)
                outbox.add(found.delivery)
            enough = deaths >= _DEATHS_IN_ONE_BLOCK or time.perf_counter() - began > _RECOVERY_SECONDS
            if enough and result.stop >= max(reached.values()):
                break
        result.delivery = outbox.take()
        result.seconds = (time.perf_counter() - began) / (result.stop - block.start)
        return result

    def _alone(self, single: Block, outbox: Outbox) -> BlockResult:
        """Earlier fits may have used up a worker's memory or corrupted it, so only a fresh one's death counts."""
        was_fresh = self.worker is None
        try:
            return self._call(single, outbox.add)
        except WorkerDied as death:
            if was_fresh or death.outcome.status == TIMEOUT:
                raise
        return self._call(single, outbox.add)

    def _rows_for_crash(self, single: Block, label: str, death: WorkerDied) -> BlockResult:
        """The scenario runs alone, for the truths, and to show whether it was the cause."""
        outcome = death.outcome
        single = replace(single, probe=False)
        try:
            result = self._call(replace(single, known_failures={label: outcome}), lambda delivery: None)
        except WorkerDied as again:
            death = again
            outcome = Outcome(SCENARIO_ERROR, again.outcome.message)
            if again.outcome.status == TIMEOUT:
                outcome = Outcome(TIMEOUT, str(FitTimeout(self.shipment.timeout or 0, "the scenario")))
            result = self._call(replace(single, known_failures={SCENARIO_ERROR: outcome}), lambda delivery: None)
        result.delivery.fits[label].tracebacks[outcome.cause] = death.traceback
        return result

    def _call(self, block: Block, deliver: Deliver) -> BlockResult:
        with self._replacing:
            if self.closed:
                raise RuntimeError("The run has ended.")
            worker = self.worker = self.worker or WorkerProcess(self.shipment)
        try:
            result = worker.run(block, deliver)
        except BaseException:
            self._end_worker()
            raise
        if worker.has_leaked():
            self._end_worker()
        return result

    def _end_worker(self) -> None:
        with self._replacing:
            worker = self.worker
            self.worker = None
        if worker:
            worker.close()
