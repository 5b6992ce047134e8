"""Writes a run's fits to the journal, with what they rest on, and finds the stored rows that no longer hold."""

import hashlib
import time
import uuid
import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from simstudy.engine.audit import Case
from simstudy.engine.blocks import SLOW_SECONDS, Delivery
from simstudy.engine.watching import Uses
from simstudy.store.journal import Journal
from simstudy.store.origins import Origin
from simstudy.study.dependencies import SCENARIO, Dependencies
from simstudy.study.design import Design
from simstudy.study.inputs import Input


class Recorder:
    """For one run. Estimators have an origin for each set of files that cells name."""

    def __init__(self, journal: Journal, design: Design, dependencies: Dependencies, versions: dict[str, str]) -> None:
        self.journal = journal
        self.design = design
        self.home = dependencies.home
        self.versions = dict(versions)
        self.origins: dict[tuple[str, frozenset[Input]], Origin] = {}
        self._run = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        self._first_seen: dict[Input, tuple[str, tuple[int, int] | None]] = {}  # digest, and size with time
        self._outputs: set[str] = set()
        self._read: set[str] = set()  # the paths that a worker saw being used
        self._inputs = defaultdict(set, {owner: self._noted(named) for owner, named in dependencies.inputs.items()})
        noted = {named: frozenset(self._noted(named)) for named in set(dependencies.cell_inputs)}
        self._cell_inputs = [noted[named] for named in dependencies.cell_inputs]

    def save(self, delivery: Delivery) -> None:
        named = self._cell_inputs[delivery.cell] if self._cell_inputs else frozenset()
        for uses in delivery.uses:
            self._learn(uses, named)
        for label, fits in delivery.fits.items():
            origin = self._origin(label, named)
            if delivery.prepare_seconds > origin.prepare_seconds:
                origin.prepare_seconds = delivery.prepare_seconds
                self.journal.update(origin)
            if fits.level and not origin.level:
                origin.level = fits.level
                self.journal.update(origin)
            seconds = max(fits.seconds, fits.replay_seconds * len(fits) / len(delivery.fits))
            self.journal.save(self.design, delivery.cell, label, fits, seconds, origin.key)
        if any(fits.seconds > SLOW_SECONDS * len(fits) for fits in delivery.fits.values()):
            self.journal.commit()

    def add_caveat(self, labels: Iterable[str], text: str, cells: Iterable[int] | None = None) -> None:
        keys = None if cells is None else [self.design.cell_keys[cell] for cell in sorted(cells)]
        # One about certain cells comes from this run's own fits. One about the code holds for all its rows.
        for origin in self.current_origins(labels) if keys is None else self.origins.values():
            if text not in origin.caveats:
                origin.caveats[text] = keys
                self.journal.update(origin)
        self.journal.commit()

    def keep_data_summary(self, case: Case, summary: list[float]) -> None:
        """So that a later audit can tell that the data has changed, even if a fit's result has not."""
        origin = self.origins.get((case.label, self._cell_inputs[case.cell] if self._cell_inputs else frozenset()))
        if origin and not origin.audited:
            origin.audited.append((self.design.cell_keys[case.cell], case.position, summary))
            self.journal.update(origin)

    def current_origins(self, labels: Iterable[str]) -> list[Origin]:
        keys = {self.design.estimator_keys[label] for label in labels}
        own = (origin for origin in self.journal.origins.values() if origin.scenario == self.design.scenario_key)
        return [origin for origin in own if origin.estimator in keys and not origin.stale]

    def refute(self, origins: Iterable[Origin], reason: str) -> None:
        """With no reason, take that back."""
        for origin in origins:
            origin.refuted = reason
            self.journal.update(origin)
        self.journal.commit()

    def check_inputs(self) -> list[tuple[str, str]]:
        """Compare the stored rows' inputs with today's. Returns each label whose rows have gone stale, with why."""
        labels = {key: label for label, key in self.design.estimator_keys.items()}
        reasons = []
        for origin in list(self.journal.origins.values()):
            if origin.scenario != self.design.scenario_key or origin.estimator not in labels or origin.refuted:
                continue
            differing = (used for used, digest in origin.inputs.items() if self._digest(used) != digest)
            changed = next((f"{used} changed" for used in differing), "")
            if origin.level not in (None, self.design.level):
                changed = f"its limits are at level {origin.level:g}"
            if changed and not origin.changed:
                reasons.append((labels[origin.estimator], changed))
            if changed != origin.changed:
                origin.changed = changed
                self.journal.update(origin)
        self.journal.commit()
        return reasons

    def inputs_changed_meanwhile(self) -> list[Input]:
        """The files that were edited during the run. Rows made from them may rest on either version."""
        edited = []
        for used in {used for origin in self.origins.values() for used in origin.inputs if used.kind != "variable"}:
            digest, stamp = self._first_seen[used]
            path = used.path(self.home)
            if (used.kind == "file" and _stamp(path) == stamp) or used.digest(self.home) == digest:
                continue
            if used.kind != "file" or (self._absolute(used) not in self._read and _has_only_grown(path, stamp, digest)):
                self._learn(Uses(outputs={self._absolute(used)}), frozenset())  # a log, or the folder of one
            else:
                edited.append(used)
        self.journal.commit()
        return edited

    def warn_of(self, edited: list[Input]) -> None:
        for used in edited:
            warnings.warn(f"These results may mix two versions: {used} changed during the run.", stacklevel=2)

    def refute_rows_made_from(self, edited: list[Input]) -> None:
        for used in edited:
            self.refute((o for o in self.origins.values() if used in o.inputs), f"{used} changed during the run")

    def _origin(self, label: str, named: frozenset[Input]) -> Origin:
        if (label, named) not in self.origins:
            key = f"{self._run}-{len(self.origins)}"
            self.origins[label, named] = Origin(key, self.design.scenario_key, self.design.estimator_keys[label])
            self._refresh(label, named)
        return self.origins[label, named]

    def _learn(self, uses: Uses, named: frozenset[Input]) -> None:
        """``named`` are the inputs of the cell in which it was seen, which are no other cell's concern."""
        before = sum(map(len, self._inputs.values())), len(self._outputs), len(self.versions)
        of_cell = set(map(self._absolute, named))
        for owner, inputs in uses.inputs.items():
            self._read.update(map(self._absolute, inputs))
            self._inputs[owner] |= self._noted(used for used in inputs if self._absolute(used) not in of_cell)
        self._outputs |= uses.outputs
        self.versions = uses.versions | self.versions
        if before != (sum(map(len, self._inputs.values())), len(self._outputs), len(self.versions)):
            for label, files in self.origins:
                self._refresh(label, files)

    def _refresh(self, label: str, named: frozenset[Input]) -> None:
        origin = self.origins[label, named]
        inputs = sorted(self._inputs[SCENARIO] | self._inputs[label] | named)
        origin.inputs = {used: self._digest(used) for used in inputs if self._absolute(used) not in self._outputs}
        origin.versions = dict(self.versions)
        self.journal.update(origin)

    def _noted(self, inputs: Iterable[Input]) -> set[Input]:
        """With their digests taken now, before anything can change them."""
        portable = {used.portable(self.home) for used in inputs}
        for used in portable:
            self._digest(used)
        return portable

    def _digest(self, used: Input) -> str:
        if used not in self._first_seen:
            stamp = _stamp(used.path(self.home))
            self._first_seen[used] = used.digest(self.home), stamp
        return self._first_seen[used][0]

    def _absolute(self, used: Input) -> str:
        return used.name if used.kind == "variable" else used.absolute(self.home)


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        return path.stat().st_size, path.stat().st_ctime_ns
    except (OSError, ValueError):
        return None


def _has_only_grown(path: Path, stamp: tuple[int, int] | None, digest: str) -> bool:
    if stamp is None or not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.sha256(file.read(stamp[0])).hexdigest().startswith(digest)
