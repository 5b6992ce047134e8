"""Runs spans of replications to their end, and has some of their fits audited meanwhile."""

import contextlib
import functools
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from simstudy.contract import InputError
from simstudy.engine import shipping
from simstudy.engine.audit import Auditor, Case, Examination, Finding, choose_cases, explain, spread_over
from simstudy.engine.backends import Backend, ProcessBackend, ThreadBackend
from simstudy.engine.blocks import Block, Delivery
from simstudy.engine.fit_columns import Fits
from simstudy.engine.monitors import SAME_DATA, ConstantData, FailureMonitor
from simstudy.engine.planner import Planner
from simstudy.engine.progress import Progress
from simstudy.study.model import Study

_DELIVERIES_BEFORE_THE_AUDIT = 6
_CELLS_BEFORE_THE_AUDIT = 4
_UNSTEADY = "cannot be reproduced, since {} gives other results each time (an unseeded generator, the clock?)"
_CONSTANT = "the scenario gives the same data in every replication, so the Monte Carlo SEs ignore its variation"


class Records(Protocol):
    """Where a run's fits go, and what is learnt about them."""

    def save(self, delivery: Delivery) -> None: ...

    def add_caveat(self, labels: Iterable[str], text: str, cells: Iterable[int] | None = None) -> None: ...

    def keep_data_summary(self, case: Case, summary: list[float]) -> None: ...


class WrongRows(InputError):
    """This run's rows of some estimators must not be used."""

    def __init__(self, message: str, labels: Iterable[str]) -> None:
        super().__init__(message)
        self.labels = list(labels)


def open_backend(study: Study) -> contextlib.AbstractContextManager[Backend]:
    """Choose where the study's blocks run. The workers end with the ``with`` block."""
    if study.settings.backend.name == "dask":
        from simstudy.engine.cluster import open_cluster

        return open_cluster(study)
    if study.runs_on_threads:
        return contextlib.closing(ThreadBackend(study.program, study.settings.workers))
    shipment, _ = shipping.pack(study)
    return contextlib.closing(ProcessBackend(shipment, study.settings.workers))


class Execution(contextlib.ExitStack):
    """Workers start when there is first work to do, and stay until the ``with`` block ends.

    Parameters
    ----------
    in_caller
        Whether this process may have settings of its own, as a script or a notebook does.
    """

    def __init__(self, study: Study, progress: Progress, in_caller: bool) -> None:
        super().__init__()
        self.study, self.progress = study, progress
        self.audits = study.settings.audit is not False
        self.auditor = Auditor(study, lambda: self.backend, in_caller)
        self.constant_data = ConstantData(study)
        # The estimators whose new rows have yet to be audited.
        self.unaudited = set(study.design.estimator_keys) if self.audits else set()
        self._candidates: dict[str, list[tuple[int, Fits]]] = defaultdict(list)
        self._prepare_seconds = 0.0
        self._audit: Future[Examination] | None = None
        self._receiving = threading.Lock()  # Slow fits arrive on the workers' threads.
        self._began = time.monotonic()
        self._ended = False
        self._background = self.enter_context(ThreadPoolExecutor(1))
        self.callback(progress.close)

    @functools.cached_property
    def backend(self) -> Backend:
        backend = self.enter_context(open_backend(self.study))
        self.callback(self._stop_receiving)
        return backend

    def audit_stored(self, cases: Mapping[str, list[Case]], run_seconds: float, records: Records) -> list[Finding]:
        """The findings of stored rows that no longer hold."""
        examination = self.auditor.examine(cases, run_seconds)
        stale = [finding for finding in examination.findings if finding.kind == "differs"]
        examination.findings = [finding for finding in examination.findings if finding not in stale]
        self._act_on(examination, records)
        return stale

    def run(self, rounds: Iterable[list[Block]], records: Records, proven: Iterable[str] = ()) -> None:
        """``rounds`` gives the spans to run next, once the fits of the last have been saved."""
        failures = FailureMonitor(self.study.design, proven, self.progress.say)
        planner = None
        for spans in rounds:
            if planner is None:
                keys = [cell.prepare_key for cell in self.study.program.cells]
                planner = Planner(self.backend.workers(), keys, self.audits)
                if self.unaudited:
                    self._background.submit(self.backend.expect_replays)
            planner.add(spans)
            failures.expect(spans)
            self.constant_data.expect(spans)
            self.progress.expect(sum((span.stop - span.start) * len(span.estimators) for span in spans))
            while planner.waiting:
                self._run_round(planner, failures, records)
        while self._audit or self._candidates:
            self._advance_audit(records, 0.0, finishing=True)
        if self.constant_data.cells:
            records.add_caveat(self.study.design.estimator_keys, _CONSTANT, self.constant_data.cells)

    def _run_round(self, planner: Planner, failures: FailureMonitor, records: Records) -> None:
        def receive(*deliveries: Delivery) -> None:
            with self._receiving:
                if not self._ended:
                    for delivery in deliveries:  # All are saved before any can stop the run.
                        records.save(delivery)
                    done = sum(len(fits) for delivery in deliveries for fits in delivery.fits.values())
                    self.progress.advance(done, planner.seconds_left)
                    for delivery in deliveries:
                        failures.examine(delivery)
                        self._examine(delivery)

        backend = self.backend
        slots = backend.slots()
        bundles = planner.round(lambda: failures.unproven, max(slots, planner.workers))
        with contextlib.closing(backend.map(lambda bundle: backend.run(bundle, receive), bundles, slots)) as returned:
            for results in returned:
                for result in results:
                    planner.finished(result)
                planner.workers = backend.workers()
                receive(*(result.delivery for result in results if result.stop > result.block.start))
                self._advance_audit(records, planner.seconds_left, finishing=False)

    def _stop_receiving(self) -> None:
        with self._receiving:
            self._ended = True

    def _examine(self, delivery: Delivery) -> None:
        self._prepare_seconds = max(self._prepare_seconds, delivery.prepare_seconds)
        for label, fits in delivery.fits.items():
            if label in self.unaudited and fits.any_success():
                self._candidates[label].append((delivery.cell, fits))
        self.constant_data.examine(delivery)
        if self.constant_data.makes_the_run_pointless():
            raise WrongRows(f"Stopped: the {SAME_DATA}", self.study.design.estimator_keys)

    def _advance_audit(self, records: Records, seconds_left: float, finishing: bool) -> None:
        """Act on an audit that has ended, and start one for the estimators that have enough rows by now."""
        if self._audit and (finishing or self._audit.done()):
            examination = self._audit.result()
            self._audit = None
            self._act_on(examination, records)
        with self._receiving:
            waiting = self._candidates.values()
            ready = finishing or (seconds_left < float("inf") and any(map(self._is_enough, waiting)))
            if self._audit or not self._candidates or not ready:
                return
            candidates = self._candidates
            self._candidates = defaultdict(list)
            self.unaudited -= candidates.keys()
        cases = {}
        for label in self.study.design.estimator_keys:
            if label in candidates and (count := self.auditor.cases_left(label)):
                pieces = spread_over(candidates[label], count)
                cases[label] = choose_cases(label, pieces, self._prepare_seconds, self.study.design.estimands)
        run_seconds = time.monotonic() - self._began + seconds_left
        self._audit = self._background.submit(self.auditor.examine, cases, run_seconds)

    def _is_enough(self, pieces: list[tuple[int, Fits]]) -> bool:
        """What one fit leaves behind shows only in later ones, and often only in another cell."""
        cells = min(len(self.study.design.cells), _CELLS_BEFORE_THE_AUDIT)
        varied = len({cell for cell, _ in pieces}) >= cells or len(pieces) >= 3 * _DELIVERIES_BEFORE_THE_AUDIT
        return varied and len(pieces) >= _DELIVERIES_BEFORE_THE_AUDIT

    def _act_on(self, examination: Examination, records: Records) -> None:
        if not any(finding.kind == "differs" for finding in examination.findings):
            self.auditor.examine_in_caller(examination)
        with self._receiving:
            for case, result in examination.agreed:
                records.keep_data_summary(case, result.data)
            for finding in (finding for finding in examination.findings if finding.kind == "unsteady"):
                labels = list(self.study.design.estimator_keys) if finding.of_scenario else [finding.case.label]
                who = "the scenario" if finding.of_scenario else "the estimator"
                records.add_caveat(labels, _UNSTEADY.format(who))
                self.unaudited.difference_update(labels)
                self.progress.say(f"{finding.case.label}: {_UNSTEADY.format(who)}")
        for why in dict.fromkeys(examination.skipped.values()):
            labels = sorted(label for label, reason in examination.skipped.items() if reason == why)
            named = ", ".join(labels[:10]) + (", ..." if len(labels) > 10 else "")
            self.progress.say(f"The audit skipped {named}: {why}.")
        if wrong := [finding for finding in examination.findings if finding.kind != "unsteady"]:
            raise WrongRows(f"Stopped: {explain(wrong[0], self.study)}", (finding.case.label for finding in wrong))
