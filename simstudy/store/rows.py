"""The journal's fits as the rows of a design: one for each cell, estimator, estimand and replication."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from numpy.typing import NDArray

from simstudy.engine.fit_columns import (
    FIELDS,
    FIRST_CALL,
    MISSING,
    OK,
    SECONDS,
    SUCCESS,
    WHOLE_FIT,
    Column,
    Fits,
    Numbers,
    Outcome,
    repeated,
)
from simstudy.engine.vector_columns import VectorColumns
from simstudy.engine.vectors import element_name
from simstudy.store.journal import Journal
from simstudy.study.design import Design

_BATCH_ROWS = 80_000
_ABSENT = np.float64("nan")
_SUCCESS_CODE = np.int32(0)
_NOT_RETURNED = Outcome(MISSING, "the estimator did not return this estimand")
# A worker's first call counts as start-up if it took this many times the median, and this long.
_START_UP_RATIO = 10
_START_UP_SECONDS = 0.001

# The columns of some groups. One that is constant is held as a single number.
_Columns = dict[str, Numbers | np.number]
_Codes = NDArray[np.signedinteger]


@dataclass
class RowGroups:
    """Rows that lie together in groups, each of one cell, estimator and estimand."""

    groups: list[tuple[int, str, str]] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    columns: dict[str, Numbers] = field(default_factory=dict)  # Any that is all NaN is left out.
    _parts: list[tuple[int, _Columns]] = field(default_factory=list)

    def add(self, groups: list[tuple[int, str, str]], counts: list[int], columns: _Columns) -> int:
        """Returns the number of rows."""
        self.groups += groups
        self.counts += counts
        self._parts.append((sum(counts), columns))
        return self._parts[-1][0]

    def concatenate(self) -> None:
        """Make the columns, one at a time, so that only one is ever held twice."""
        sizes = [size for size, _ in self._parts]
        for name in {name: None for _, part in self._parts for name in part}:
            pieces = [part.pop(name, _ABSENT) for _, part in self._parts]
            if not any(isinstance(piece, np.ndarray) for piece in pieces):
                values = np.array(pieces)
                is_constant = (values == values[0]).all()
                self.columns[name] = repeated(values[0], sum(sizes)) if is_constant else np.repeat(values, sizes)
            else:
                sized = zip(pieces, sizes, strict=True)
                columns = [piece if isinstance(piece, np.ndarray) else repeated(piece, size) for piece, size in sized]
                self.columns[name] = columns[0] if len(columns) == 1 else np.concatenate(columns)
        self._parts = []


@dataclass
class Batch:
    """The rows of whole cells."""

    # Its columns are replication, truth, FIELDS and outcome. A failure has none of FIELDS.
    estimates: RowGroups = field(default_factory=RowGroups)
    # It has a group for each cell and estimator, with replication, outcome, seconds and each "extra NAME".
    fits: RowGroups = field(default_factory=RowGroups)
    fit_of: list[int] = field(default_factory=list)  # for each group of estimates, its group of fits
    elements: dict[int, tuple[str, str]] = field(default_factory=dict)  # the vector and label, by group of estimates
    outcomes: dict[Outcome, int] = field(default_factory=lambda: {SUCCESS: 0})


@dataclass
class Incident:
    """The fits of one estimator that failed, or warned, for one cause."""

    estimator: str
    status: str
    message: str  # of the first
    cell: int
    replication: int
    traceback: str
    fits: int = 0


class Rows:
    """Reading the batches also counts the incidents and the time."""

    def __init__(self, journal: Journal, design: Design, replications: Mapping[int, int]) -> None:
        self.journal, self.design, self.replications = journal, design, replications
        self.incidents: dict[tuple[str, str], Incident] = {}
        self.seconds: dict[str, float] = defaultdict(float)
        self.fits: Counter[str] = Counter()
        self.estimands: dict[str, None] = {}  # all that were met, kept or not
        self.vectors: dict[str, None] = {}  # those of the kept estimands that are vectors
        self._returned_anywhere: dict[str, list[str]] = {}

    def batches(self) -> Iterator[Batch]:
        batch = Batch()
        rows = 0
        for position, (cell, count) in enumerate(self.replications.items(), start=1):
            for label in self.design.estimator_keys:
                rows += self._add(batch, cell, label, count)
            if rows >= _BATCH_ROWS or (rows and position == len(self.replications)):
                batch.estimates.concatenate()
                batch.fits.concatenate()
                yield batch
                batch = Batch()
                rows = 0

    def _add(self, batch: Batch, cell: int, label: str, count: int) -> int:
        """Add one estimator's fits in one cell. Returns the number of rows."""
        fits = self.journal.read(self.design, cell, label, count)
        done = _FinishedFits(fits, batch.outcomes)
        if not len(done.numbers):
            return 0
        self.seconds[label] += fits.seconds
        self.fits[label] += len(done.numbers)
        _copy_kept_elements(fits, self.design.estimands or [])
        estimands = fits.estimands() or self._elsewhere(label) or fits.estimands("truth") or [""]
        self.estimands |= dict.fromkeys(estimands)
        before = len(batch.estimates.groups)
        rows = 0
        for estimand in _in_order(list(dict.fromkeys(estimands)), fits, self.design.estimands):
            vector = fits.vectors.get(estimand)
            is_scalar = vector is None or (estimand, "outcome") in fits.columns
            if is_scalar:
                rows += batch.estimates.add([(cell, label, estimand)], [len(done.numbers)], done.scalar(estimand))
            if vector and vector.labels and ("outcome" in vector.fields or not is_scalar):
                labels, counts, columns = done.vector(vector)
                self.vectors[estimand] = None
                first = len(batch.estimates.groups)
                batch.elements |= {first + row: (estimand, element) for row, element in enumerate(labels)}
                groups = [(cell, label, element_name(estimand, element)) for element in labels]
                rows += batch.estimates.add(groups, counts, columns)
        if rows:
            batch.fit_of += [len(batch.fits.groups)] * (len(batch.estimates.groups) - before)
            batch.fits.add([(cell, label, "")], [len(done.numbers)], done.as_wholes())
        if done.met:
            self._count_incidents(cell, label, fits, np.vstack(done.met), done.numbers)
        return rows

    def _elsewhere(self, label: str) -> list[str]:
        if label not in self._returned_anywhere:
            everywhere = (self.journal.read(self.design, cell, label, n) for cell, n in self.replications.items())
            self._returned_anywhere[label] = list({name: None for fits in everywhere for name in fits.estimands()})
        return self._returned_anywhere[label]

    def _count_incidents(self, cell: int, label: str, fits: Fits, codes: _Codes, numbers: NDArray[np.int32]) -> None:
        """``codes`` has a row for each estimand. A fit counts once for each outcome that it met."""
        positions, columns = np.nonzero(codes.T)
        pairs = np.unique(codes[columns, positions].astype(np.int64) * len(numbers) + positions)
        for code, first, count in zip(
            *np.unique(pairs // len(numbers), return_index=True, return_counts=True), strict=True
        ):
            outcome = fits.outcomes[code]
            number = int(numbers[pairs[first] % len(numbers)])
            new = Incident(label, outcome.status, outcome.message, cell, number, fits.tracebacks.get(outcome.cause, ""))
            self.incidents.setdefault((label, outcome.cause), new).fits += int(count)


class _FinishedFits:
    """The finished ones among an estimator's fits in one cell, as columns. ``codes`` numbers a batch's outcomes."""

    def __init__(self, fits: Fits, codes: dict[Outcome, int]) -> None:
        self.fits = fits
        done = ~np.isnan(fits.columns[WHOLE_FIT])  # All are, unless the run was stopped.
        self.rows = slice(None) if np.count_nonzero(done) == len(done) else done
        self.numbers = np.arange(1, len(fits) + 1, dtype=np.int32)[self.rows]
        self.all_ok = len(fits.outcomes) == 1
        fits.outcomes.append(_NOT_RETURNED)
        self.is_failure = np.array([outcome.status != OK for outcome in fits.outcomes])
        self.codes = codes
        self.met: list[_Codes] = []  # the outcomes of each estimand that had any but plain success
        self.any_spotless = False

    def scalar(self, estimand: str) -> _Columns:
        fits = self.fits
        columns: _Columns = {
            name: fits.columns[key][0 if key in fits.constant else self.rows]
            for name in ("truth", *FIELDS)
            if (key := (estimand, name)) in fits.columns
        }
        own = fits.columns.get((estimand, "outcome"), repeated(_ABSENT, len(fits)))[self.rows]
        return {"replication": self.numbers, **self._with_outcomes(columns, own)}

    def vector(self, vector: VectorColumns) -> tuple[list[str], list[int], _Columns]:
        """The elements' labels, their numbers of rows, and their columns, one element after another."""
        matrices = {name: vector.whole(name)[:, self.rows] for name in {**vector.fields, "outcome": None}}
        own = matrices.pop("outcome")
        present = None
        if np.isnan(vector.fields.get("outcome", np.nan)).any():
            if "truth" in matrices:
                # An element that neither the truth nor the fit has does not exist in that replication.
                present = ~(np.isnan(own) & np.isnan(matrices["truth"]))
                is_empty = ~present.any(axis=0)
                present |= is_empty
                own = np.where(present, own, 0.0)
                if "reject" in matrices:  # The fit selected nothing, and stated its own truths.
                    matrices["reject"] = np.where(is_empty, 0.0, matrices["reject"])
                    own = np.where(is_empty, 0.0, own)
            elif "reject" in matrices:  # One that is left out was not selected.
                matrices["reject"] = np.where(np.isnan(own), 0.0, matrices["reject"])
                own = np.nan_to_num(own)
        columns: _Columns = dict(matrices)
        for name in columns.keys() & {"df", "truth"}:
            if np.ptp(vector.fields[name]) == 0:
                columns[name] = vector.fields[name][0, 0]
        columns = self._with_outcomes(columns, own)
        columns["replication"] = np.broadcast_to(self.numbers, own.shape)
        counts = np.full(len(own), len(self.numbers)) if present is None else present.sum(axis=1)
        for name, column in columns.items():
            if isinstance(column, np.ndarray):
                columns[name] = column.ravel() if present is None else column[present]
        return list(itertools.compress(vector.labels, counts)), counts[counts > 0].tolist(), columns

    def as_wholes(self) -> _Columns:
        """A row for each fit. One in which every estimand failed has the first one's outcome."""
        outcome: _Codes | np.number = _SUCCESS_CODE
        if self.met:
            local = self._whole_fit()
            if not self.any_spotless:
                each = np.vstack(self.met)
                local = np.where(self.is_failure[each].all(axis=0), each[0], local)
            outcome = self._in_batch(local)
        columns: _Columns = {"replication": self.numbers, "outcome": outcome}
        if SECONDS in self.fits.columns:
            columns["seconds"] = _without_start_up(self.fits)[self.rows]
        return columns | {f"extra {name}": cast(Numbers, extra[self.rows]) for name, extra in self.fits.extras.items()}

    def _with_outcomes(self, columns: _Columns, own: Column) -> _Columns:
        """Each row's outcome is the fit's failure, else the estimand's own, else the fit's warnings."""
        if self.all_ok and not np.count_nonzero(np.isnan(own)):
            self.any_spotless = True
            return columns | {"outcome": _SUCCESS_CODE}
        whole = self._whole_fit()
        codes = np.nan_to_num(own, nan=len(self.fits.outcomes) - 1).astype(np.intp)
        local = np.where(self.is_failure[whole] | (codes == 0), whole, codes)
        self.met.append(local)
        failed = self.is_failure[local]
        columns |= {name: np.where(failed, np.nan, columns[name]) for name in FIELDS if name in columns}
        return columns | {"outcome": self._in_batch(local)}

    def _whole_fit(self) -> _Codes:
        return self.fits.columns[WHOLE_FIT][self.rows].astype(np.intp)

    def _in_batch(self, local: _Codes) -> _Codes:
        codes = [self.codes.setdefault(outcome, len(self.codes)) for outcome in self.fits.outcomes]
        return np.array(codes, np.int32)[local]


def _without_start_up(fits: Fits) -> Column:
    """Each fit's time. A worker's first call, if imports or compiling slowed it, is given the others' median."""
    seconds = fits.columns[SECONDS]
    if FIRST_CALL not in fits.columns:
        return seconds
    first = fits.columns[FIRST_CALL] == 1
    slow = first & (seconds > _START_UP_SECONDS)
    others = seconds[~first & ~np.isnan(seconds)] if slow.any() else []
    if len(others) == 0:
        return seconds
    median = np.median(others)
    return np.where(slow & (seconds > _START_UP_RATIO * median), median, seconds)


def _copy_kept_elements(fits: Fits, kept: list[str]) -> None:
    """An element that a study keeps without its vector becomes a scalar."""
    for name, vector in fits.vectors.items():
        if name not in kept and any(wanted.startswith(f"{name}[") for wanted in kept):
            for row, label in enumerate(vector.labels):
                if element_name(name, label) in kept:
                    fits.columns |= {(element_name(name, label), key): vector.whole(key)[row] for key in vector.fields}


def _in_order(estimands: list[str], fits: Fits, kept: list[str] | None) -> list[str]:
    """Those asked for, or else as the estimator gave them."""
    if kept is None:
        return estimands
    # An estimator that returns none of them only because it always failed still shows its failures.
    return [name for name in kept if name in estimands] or ([] if fits.estimands() else kept)
