"""The journal's fits as the rows of a design: one for each cell, estimator, estimand and replication."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from simstudy.engine.fit_columns import FIELDS, MISSING, OK, SUCCESS, WHOLE_FIT, Fits, Numbers, Outcome, repeated
from simstudy.store.journal import Journal
from simstudy.study.design import Design

_BATCH_ROWS = 80_000
_NOT_RETURNED = Outcome(MISSING, "the estimator did not return this estimand")

# The columns of one group. One that is constant is held as a single number.
_GroupColumns = dict[str, Numbers | np.number]


@dataclass
class Batch:
    """The rows of whole cells. Those of each (cell, estimator, estimand) lie together, as a group."""

    groups: list[tuple[int, str, str]] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    # replication, truth, FIELDS and outcome, less any that is all NaN. A failure has no estimate.
    columns: dict[str, Numbers] = field(default_factory=dict)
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
        self._returned_anywhere: dict[str, list[str]] = {}

    def batches(self) -> Iterator[Batch]:
        batch = Batch()
        parts: list[_GroupColumns] = []
        rows = 0
        for cell, count in self.replications.items():
            for label in self.design.estimator_keys:
                for estimand, columns in self._groups(cell, label, count, batch.outcomes):
                    batch.groups.append((cell, label, estimand))
                    batch.counts.append(np.size(columns["replication"]))
                    parts.append(columns)
                    rows += batch.counts[-1]
            if rows >= _BATCH_ROWS:
                yield _concatenate(batch, parts)
                batch = Batch()
                parts = []
                rows = 0
        if rows:
            yield _concatenate(batch, parts)

    def _groups(
        self, cell: int, label: str, count: int, codes: dict[Outcome, int]
    ) -> Iterator[tuple[str, _GroupColumns]]:
        fits = self.journal.read(self.design, cell, label, count)
        done = ~np.isnan(fits.columns[WHOLE_FIT])  # all, unless the run was stopped
        if not done.any():
            return
        rows = slice(None) if done.all() else done
        numbers = np.arange(1, count + 1, dtype=np.int32)[rows]
        self.seconds[label] += fits.seconds
        self.fits[label] += len(numbers)
        estimands = fits.estimands() or self._elsewhere(label) or fits.estimands("truth") or [""]
        self.estimands |= dict.fromkeys(estimands)
        fits.outcomes.append(_NOT_RETURNED)
        failed = np.array([outcome.status != OK for outcome in fits.outcomes])
        met = []
        for estimand in _in_order(estimands, fits, self.design.estimands):
            keys = [(estimand, name) for name in ("truth", *FIELDS)]
            columns: _GroupColumns = {
                key[1]: fits.columns[key][0 if key in fits.constant else rows] for key in keys if key in fits.columns
            }
            outcome: Numbers | np.number = np.int32(0)
            if len(fits.outcomes) > 2 or np.isnan(fits.columns.get((estimand, "outcome"), np.nan)).any():
                local = _outcomes(fits, estimand, rows, failed)
                met.append(local)
                columns |= {name: np.where(failed[local], np.nan, columns[name]) for name in FIELDS if name in columns}
                outcome = np.array([codes.setdefault(known, len(codes)) for known in fits.outcomes], np.int32)[local]
            yield estimand, {"replication": numbers, "outcome": outcome, **columns}
        if met:
            self._count_incidents(cell, label, fits, np.array(met), numbers)

    def _elsewhere(self, label: str) -> list[str]:
        if label not in self._returned_anywhere:
            everywhere = (self.journal.read(self.design, cell, label, n) for cell, n in self.replications.items())
            self._returned_anywhere[label] = list({name: None for fits in everywhere for name in fits.estimands()})
        return self._returned_anywhere[label]

    def _count_incidents(
        self, cell: int, label: str, fits: Fits, codes: NDArray[np.intp], numbers: NDArray[np.int32]
    ) -> None:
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


def _in_order(estimands: list[str], fits: Fits, kept: list[str] | None) -> list[str]:
    """Those asked for, or else as the estimator gave them."""
    if kept is None:
        return estimands
    # An estimator that returns none of them only because it always failed still shows its failures.
    return [name for name in kept if name in estimands] or ([] if fits.estimands() else kept)


def _outcomes(
    fits: Fits, estimand: str, rows: slice | NDArray[np.bool_], failed: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """Each row's outcome: the fit's failure, else the estimand's own, else the fit's warnings."""
    whole = fits.columns[WHOLE_FIT][rows].astype(np.intp)
    own = fits.column((estimand, "outcome"))[rows] if (estimand, "outcome") in fits.columns else whole * np.nan
    codes = np.nan_to_num(own, nan=len(fits.outcomes) - 1).astype(np.intp)
    return np.where(failed[whole] | (codes == 0), whole, codes)


def _concatenate(batch: Batch, parts: list[_GroupColumns]) -> Batch:
    for name in {name: None for part in parts for name in part}:
        pieces = [part.pop(name, np.float64("nan")) for part in parts]
        if all(map(np.isscalar, pieces)) and all(piece == pieces[0] for piece in pieces):
            batch.columns[name] = repeated(pieces[0], sum(batch.counts))
        else:
            sized = zip(pieces, batch.counts, strict=True)
            columns = [piece if isinstance(piece, np.ndarray) else repeated(piece, count) for piece, count in sized]
            batch.columns[name] = columns[0] if len(columns) == 1 else np.concatenate(columns)
    return batch
