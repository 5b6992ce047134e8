"""Runs blocks in a worker process of its own, and turns that process's death into rows.

joblib gives up on all its workers when one dies. So its workers here are threads, and each thread
looks after one process.
"""

import os
import re
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import loky
from loky.process_executor import BrokenProcessPool

from simstudy.contract import InputError
from simstudy.engine import worker
from simstudy.engine.blocks import Block, BlockResult
from simstudy.engine.fits import CRASHED, SCENARIO_ERROR, TIMEOUT, Outcome, join
from simstudy.engine.shipping import Shipment
from simstudy.engine.watchdog import FitTimeout

_THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")
_IDLE_SECONDS = 600
# A lost block reports back after this much, so that the run can save its rows, or stop.
_DEATHS_IN_ONE_BLOCK = 4
_RECOVERY_SECONDS = 3.0


class _Died(Exception):
    def __init__(self, outcome: Outcome, traceback: str) -> None:
        self.outcome, self.traceback = outcome, traceback


class Supervisor:
    def __init__(self, shipment: Shipment) -> None:
        self.shipment = shipment
        self.executor: Any = None
        self.closed = False
        self.scratch = tempfile.TemporaryDirectory(prefix="simstudy-", ignore_cleanup_errors=True)
        self.last_words = Path(self.scratch.name, "last-words")
        self.folder = self._lay_out_files()

    def run(self, block: Block) -> BlockResult:
        try:
            return self._call(block)
        except _Died:
            return self._a_fit_at_a_time(block)

    def close(self) -> None:
        self.closed = True
        self._stop_process()
        self.scratch.cleanup()

    def _a_fit_at_a_time(self, block: Block) -> BlockResult:
        """Run a lost block again, as far as its first few deaths. The planner gets back the rest."""
        pieces: dict[str, list[Any]] = {label: [] for label in block.estimators}
        began, deaths, stop = time.perf_counter(), 0, block.start
        while stop < block.stop and deaths < _DEATHS_IN_ONE_BLOCK:
            stop += 1
            for label in block.estimators:
                single = replace(block, estimators=(label,), start=stop - 1, stop=stop)
                try:
                    pieces[label].append(self._call(single).fits[label])
                except _Died as death:
                    deaths += 1
                    pieces[label].append(self._obituary(single, label, death))
            if time.perf_counter() - began > _RECOVERY_SECONDS:
                break
        fits = {label: join(found, block.start, stop) for label, found in pieces.items()}
        return BlockResult(block, stop, fits, (time.perf_counter() - began) / (stop - block.start))

    def _obituary(self, single: Block, label: str, death: _Died) -> Any:
        """The rows of a fit that killed its worker. The scenario runs alone, for the truths."""
        outcome = death.outcome
        try:
            fits = self._call(replace(single, verdicts={label: outcome})).fits[label]
        except _Died as again:
            death, outcome = again, Outcome(SCENARIO_ERROR, again.outcome.message)
            fits = self._call(replace(single, verdicts={SCENARIO_ERROR: outcome})).fits[label]
        fits.tracebacks[outcome.cause] = death.traceback
        return fits

    def _call(self, block: Block) -> BlockResult:
        while True:
            if self.closed:
                raise RuntimeError("The run has ended.")
            try:
                self.executor = self.executor or self._new_executor()
                if result := self.executor.submit(worker.run, block).result():
                    return result
            except BrokenProcessPool as error:
                self._stop_process()
                raise self._death(error) from None
            # A new process. loky also replaces one that has been idle or has grown too much.
            try:
                self.executor.submit(worker.start, self.shipment, str(self.last_words), self.folder).result()
            except BrokenProcessPool as error:
                self._stop_process()
                raise InputError(f"A worker died while loading the study: {_exit_code(error)}.") from None

    def _new_executor(self) -> Any:
        threads = str(self.shipment.blas_threads)
        environment = {f"{library}_NUM_THREADS": threads for library in _THREAD_VARIABLES}
        environment |= {"VECLIB_MAXIMUM_THREADS": threads, "PYTHONHASHSEED": "0"}  # sets iterate alike
        # loky replaces a worker that has grown by 300 MB. An estimator's imports can be that, and would never end.
        environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = os.environ.get("LOKY_MAX_MEMORY_LEAK_SIZE", "4e9")
        return loky.ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, env=environment)

    def _stop_process(self) -> None:
        executor, self.executor = self.executor, None
        if executor:
            executor.shutdown(kill_workers=True)

    def _death(self, error: Exception) -> _Died:
        words = self.last_words.read_text("utf-8", "replace") if self.last_words.exists() else ""
        if self.shipment.timeout and words.startswith("Timeout"):
            return _Died(Outcome(TIMEOUT, str(FitTimeout(self.shipment.timeout))), words)
        return _Died(Outcome(CRASHED, f"the worker process died: {_exit_code(error)}"), words)

    def _lay_out_files(self) -> str | None:
        """Write what was shipped, and return the folder that the worker should run in."""
        shipped = self.shipment.files
        if not shipped:
            return None
        # Deep enough that a path which starts with ../ stays inside the scratch folder.
        folder = Path(self.scratch.name, *["up"] * (1 + max(Path(name).parts.count("..") for name in shipped)))
        folder.mkdir(parents=True)
        for name, content in shipped.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return str(folder)


def _exit_code(error: Exception) -> str:
    found = re.search(r"exit codes of the workers are \{(.+?)\}", str(error))
    return found[1] if found else "no exit code"
