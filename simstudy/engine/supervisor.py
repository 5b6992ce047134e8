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
from simstudy.engine.blocks import Block, BlockResult, Bundle, Deliver, Delivery, Outbox
from simstudy.engine.channel import Channel, WorkerDied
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


class Supervisor:
    """Keeps one worker process going. It starts one when there is a block to run, and another after a death."""

    def __init__(self, shipment: Shipment, hash_seed: int = 0) -> None:
        self.shipment, self.hash_seed = shipment, hash_seed
        self.process: subprocess.Popen[bytes] | None = None
        self.closed = False
        self._busy = threading.RLock()  # held by the thread that talks to the worker
        self._starting = threading.Lock()  # so that no process starts unseen by close()

    def run(self, bundle: Bundle, deliver: Deliver) -> list[BlockResult]:
        """Run some blocks. A fit that ends the worker becomes a row."""
        sent_ahead: list[tuple[int, str, int]] = []  # the cell, the label and the stop of each

        def pass_on(delivery: Delivery) -> None:
            sent_ahead.extend((delivery.cell, label, fits.stop) for label, fits in delivery.fits.items())
            deliver(delivery)

        try:
            return self.attempt(bundle, pass_on)
        except WorkerDied:
            return self._one_block_at_a_time(bundle, sent_ahead, deliver)

    def attempt(self, bundle: Bundle, deliver: Deliver = lambda delivery: None) -> list[BlockResult]:
        """Run some blocks, or raise WorkerDied."""
        with self._busy:
            self.start()
            results = self._exchange(bundle, deliver)
            assert isinstance(results, list)
            if self._has_leaked():
                self._end_process()
        return results

    def start(self) -> None:
        """Start a worker and have it load the study, unless there is one."""
        with self._busy:
            with self._starting:
                if self.closed:
                    raise RuntimeError("The run has ended.")
                if self.process:
                    return
                self.process = _launch(self.shipment, self.hash_seed)
            assert self.process.stdin and self.process.stdout
            self.channel = Channel(self.process.stdout, self.process.stdin)
            self._memory = time.monotonic(), 0.0  # when it was last checked, and what it was the first time
            try:
                self._exchange(self.shipment, lambda delivery: None)
            except WorkerDied as death:
                message = f"While loading the study, {death.outcome.message}.\n{death.traceback}"
                raise InputError(message.rstrip()) from None

    def close(self) -> None:
        """An idle worker ends by itself, with its output flushed. A busy one is killed."""
        with self._starting:
            self.closed = True
        if not self._busy.acquire(blocking=False):
            _kill(self.process)
            self._busy.acquire()
        try:
            self._end_process()
        finally:
            self._busy.release()

    def _one_block_at_a_time(
        self, bundle: Bundle, sent_ahead: list[tuple[int, str, int]], deliver: Deliver
    ) -> list[BlockResult]:
        """Find the block that ended the worker. The planner gets back those that there is no time for."""
        deadline = time.perf_counter() + _RECOVERY_SECONDS
        results = []
        for block in bundle:
            reached = dict.fromkeys(block.estimators, block.start)
            for cell, label, stop in sent_ahead:
                if cell == block.cell and label in reached and block.start < stop <= block.stop:
                    reached[label] = stop
            if len(bundle) == 1 or max(reached.values()) > block.start:
                results.append(self._one_fit_at_a_time(block, reached, deliver))
            elif time.perf_counter() < deadline:
                results += self.run([block], deliver)
            else:
                results.append(BlockResult(block, block.start))
        return results

    def _one_fit_at_a_time(self, block: Block, reached: dict[str, int], deliver: Deliver) -> BlockResult:
        """Run what was lost of a block again, as far as its first few deaths. The planner gets back the rest."""
        outbox = Outbox(block.cell, deliver)
        began = time.perf_counter()
        deaths = 0
        first = min(reached.values())
        result = BlockResult(block, first)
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
        if result.stop > first:  # or else all its fits had been sent ahead
            result.timed, result.warm = range(block.start, result.stop), True
            result.seconds = (time.perf_counter() - began) / len(result.timed)
        return result

    def _alone(self, single: Block, outbox: Outbox) -> BlockResult:
        """Earlier fits may have used up a worker's memory or corrupted it, so only a fresh one's death counts."""
        was_fresh = self.process is None
        try:
            return self.attempt([single], outbox.add)[0]
        except WorkerDied as death:
            if was_fresh or death.outcome.status == TIMEOUT:
                raise
        return self.attempt([single], outbox.add)[0]

    def _rows_for_crash(self, single: Block, label: str, death: WorkerDied) -> BlockResult:
        """The scenario runs alone, for the truths, and to show whether it was the cause."""
        outcome = death.outcome
        single = replace(single, probe=False)
        try:
            (result,) = self.attempt([replace(single, known_failures={label: outcome})])
        except WorkerDied as again:
            death = again
            outcome = Outcome(SCENARIO_ERROR, again.outcome.message)
            if again.outcome.status == TIMEOUT:
                outcome = Outcome(TIMEOUT, str(FitTimeout(self.shipment.timeout or 0, "the scenario")))
            (result,) = self.attempt([replace(single, known_failures={SCENARIO_ERROR: outcome})])
        result.delivery.fits[label].tracebacks[outcome.cause] = death.traceback
        return result

    def _exchange(self, request: object, deliver: Deliver) -> object:
        """Send a request, and give the worker's answer. After any error the worker is gone."""
        try:
            with contextlib.suppress(OSError):  # It has died, and reading shows how.
                self.channel.send(request)
            while (message := self._receive()) is None or isinstance(message, Delivery):
                if message is not None:  # None is the watchdog's heartbeat.
                    deliver(message)
        except BaseException:
            _kill(self.process)
            self._end_process()
            raise
        if isinstance(message, Exception):
            self._end_process()
            raise message
        return message

    def _receive(self) -> object:
        """Give the next message. A worker that faulthandler reports as overdue is killed, unless one soon comes."""
        assert self.process
        written = bytearray()  # by faulthandler
        killer = threading.Timer(_SECONDS_TO_ANSWER, _kill, [self.process])

        def on_text(text: bytes) -> None:
            written.extend(text)
            if written == TIMEOUT_HEADING:
                killer.start()

        try:
            return self.channel.receive(on_text)
        except EOFError:
            code = self.process.wait()
        finally:
            killer.cancel()
        traceback = written.decode(errors="replace")
        if self.shipment.timeout and written.startswith(TIMEOUT_HEADING):
            raise WorkerDied(Outcome(TIMEOUT, str(FitTimeout(self.shipment.timeout))), traceback)
        cause = f"{signal.strsignal(-code)} (signal {-code})" if code < 0 else f"exit code {code}"
        raise WorkerDied(Outcome(CRASHED, f"the worker process died: {cause}"), traceback)

    def _has_leaked(self) -> bool:
        checked, first = self._memory
        if not self.process or time.monotonic() < checked + _SECONDS_BETWEEN_MEMORY_CHECKS:
            return False
        import psutil

        try:
            used = psutil.Process(self.process.pid).memory_info().rss
        except psutil.Error:
            return False
        self._memory = time.monotonic(), first or used
        share = psutil.virtual_memory().total / (2 * (os.cpu_count() or 1))
        return bool(used - self._memory[1] > min(max(share, _SMALLEST_LEAK), _LARGEST_LEAK))

    def _end_process(self) -> None:
        if self.process:
            with contextlib.suppress(OSError):
                self.channel.outgoing.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(_SECONDS_TO_ANSWER)
            _kill(self.process)
            self.process.wait()
            self.channel.incoming.close()
            self.process = None


def _launch(shipment: Shipment, hash_seed: int) -> subprocess.Popen[bytes]:
    """Start a worker. Its hash seed is fixed, so that sets iterate alike in every worker."""
    threads = str(shipment.blas_threads)
    environment = os.environ | {f"{library}_NUM_THREADS": threads for library in _THREAD_VARIABLES}
    environment |= {"VECLIB_MAXIMUM_THREADS": threads, "PYTHONHASHSEED": str(hash_seed)}
    environment["PJRT_NPROC"] = threads  # JAX's threads
    command = [sys.executable, *["-O"] * sys.flags.optimize, "-c", _LAUNCH, *map(str, sys.path)]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, cwd=shipment.folder
    )


def _kill(process: subprocess.Popen[bytes] | None) -> None:
    if process and process.poll() is None:
        import psutil

        with contextlib.suppress(psutil.Error):  # Or a fit that waits for a child would go on, and give a row.
            psutil.Process(process.pid).suspend()
        kill_children(process.pid)
        process.kill()
