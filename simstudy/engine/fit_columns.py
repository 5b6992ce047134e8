"""The results of one estimator on consecutive replications of one cell."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simstudy.engine.vector_columns import VectorColumns
from simstudy.engine.vectors import element_name

Column = NDArray[np.float64]
Numbers = NDArray[np.number]

OK = "ok"
ERROR = "error"
NON_FINITE = "non_finite"
NOT_CONVERGED = "not_converged"
MISSING = "missing"
TIMEOUT = "timeout"
CRASHED = "crashed"
SCENARIO_ERROR = "scenario_error"

FIELDS = ("estimate", "se", "df", "lower", "upper", "p_value", "reject")
_RECENT = 20  # outcomes searched for a match; join() removes any repeats that this lets through
WHOLE_FIT = ("", "outcome of the fit")
SECONDS = ("", "seconds")
FIRST_CALL = ("", "first call")  # This is 1 in a worker's first chunk, whose time may include imports or compiling.


class Outcome(NamedTuple):
    status: str
    message: str = ""  # for a fit that is ok, its warnings

    @property
    def of_scenario(self) -> bool:
        return self.status == SCENARIO_ERROR or (self.status == TIMEOUT and self.message.startswith("the scenario"))

    @property
    def cause(self) -> str:
        """The same for failures that differ only in the numbers that their messages quote."""
        return f"{self.status}: " + re.sub(r"-?\b\d[\d.]*(e[-+]?\d+)?", "#", self.message)


SUCCESS = Outcome(OK)


@dataclass
class Fits:
    """Columns are keyed by (estimand, field). One that is absent is all NaN.

    The fields are FIELDS, "truth" and "outcome". An outcome is a position in ``outcomes``, or NaN
    where the fit did not return the estimand. WHOLE_FIT holds the outcome of the call as a whole.
    A vector has the same fields in ``vectors``. An extra is None where a fit did not give it.
    """

    start: int  # counting from 0
    stop: int
    columns: dict[tuple[str, str], Column] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=lambda: [SUCCESS])
    tracebacks: dict[str, str] = field(default_factory=dict)  # the first of each cause
    seconds: float = 0.0
    # What one replication takes, data and fit, at its quickest; and whether that was a first call, which may
    # have imported or compiled.
    replay_seconds: float = 0.0
    first_call: bool = True
    breach: bool = False  # a mistake in the study or its code, as against failing on its data
    constant: set[tuple[str, str]] = field(default_factory=set)  # the columns made by set_constant
    vectors: dict[str, VectorColumns] = field(default_factory=dict)
    extras: dict[str, NDArray[np.object_]] = field(default_factory=dict)
    level: float | None = None  # that of any limits which were asked of another library's result

    def __len__(self) -> int:
        return self.stop - self.start

    def __getstate__(self) -> dict[str, Any]:
        """Columns travel as bytes, since pickling a short array takes ten times as long."""
        columns = {key: column.astype(float, copy=False).tobytes() for key, column in self.columns.items()}
        return vars(self) | {"columns": columns}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, columns={key: np.frombuffer(sent) for key, sent in state["columns"].items()})

    def column(self, key: tuple[str, str]) -> Column:
        """Give a column to write to, which then no longer counts as constant."""
        self.constant.discard(key)
        if key not in self.columns:
            self.columns[key] = np.empty(len(self))
            self.columns[key].fill(np.nan)
        elif not self.columns[key].flags.writeable:
            self.columns[key] = self.columns[key].copy()
        return self.columns[key]

    def set_constant(self, key: tuple[str, str], value: float) -> None:
        """Give every replication one value, in a read-only column that takes no memory."""
        self.columns[key] = repeated(value, len(self))
        self.constant.add(key)

    def code(self, outcome: Outcome) -> int:
        if outcome not in self.outcomes[-_RECENT:]:
            self.outcomes.append(outcome)
        return self.outcomes.index(outcome, -_RECENT)

    def extra(self, name: str) -> NDArray[np.object_]:
        if name not in self.extras:
            self.extras[name] = np.full(len(self), None)
        return self.extras[name]

    def scalars(self, having: str = "outcome") -> list[str]:
        return [estimand for estimand, name in self.columns if name == having]

    def estimands(self, having: str = "outcome") -> list[str]:
        """The scalars, and the vectors as wholes."""
        return self.scalars(having) + [name for name, vector in self.vectors.items() if having in vector.fields]

    def at(self, position: int) -> Iterator[tuple[str, str, dict[str, float]]]:
        """Each scalar and element that one fit returned: the estimand, its own name, and its fields and outcome."""
        for estimand in self.scalars():
            keys = [(estimand, name) for name in (*FIELDS, "truth", "outcome")]
            fields = {key[1]: float(self.columns[key][position]) for key in keys if key in self.columns}
            if not np.isnan(fields["outcome"]):
                yield estimand, estimand, fields
        for estimand, vector in self.vectors.items():
            columns = [vector.whole(name)[:, position].tolist() for name in vector.fields]
            returned = ~np.isnan(vector.whole("outcome")[:, position])
            for label, is_returned, *numbers in zip(vector.labels, returned.tolist(), *columns, strict=True):
                if is_returned:
                    yield estimand, element_name(estimand, label), dict(zip(vector.fields, numbers, strict=True))

    @property
    def bytes(self) -> int:
        """The memory that its vectors take."""
        return sum(matrix.nbytes for vector in self.vectors.values() for matrix in vector.fields.values())

    def with_status(self, status: str) -> NDArray[np.bool_]:
        """Which fits as a whole have this status."""
        matches = np.array([outcome.status == status for outcome in self.outcomes])
        found: NDArray[np.bool_] = matches[self.columns[WHOLE_FIT].astype(np.intp)]
        return found

    def successes(self) -> NDArray[np.bool_]:
        """Which fits gave an estimate of some estimand."""
        estimated = np.zeros(len(self), bool)
        for name in self.scalars():
            estimated |= self.columns[name, "outcome"] == 0
        for outcome in self._outcomes_of_vectors():
            estimated |= (outcome == 0).any(axis=0)
        return estimated & self.with_status(OK)

    def failures(self) -> NDArray[np.bool_]:
        """Which fits lack an estimate of some estimand."""
        failed = ~self.successes()
        for name in self.scalars():
            failed |= self.columns[name, "outcome"] != 0
        for outcome in self._outcomes_of_vectors():
            failed |= (outcome > 0).any(axis=0) | np.isnan(outcome).all(axis=0)
        return failed

    def any_success(self) -> bool:
        return bool(np.count_nonzero(self.successes()))

    def _outcomes_of_vectors(self) -> list[Column]:
        return [vector.fields["outcome"] for vector in self.vectors.values() if "outcome" in vector.fields]


def join(pieces: Iterable[Fits], start: int, stop: int) -> Fits:
    """The pieces laid over one range, later ones on top. What none covers stays NaN.

    A lone piece that leaves nothing to do is given back itself.
    """
    pieces = list(pieces)
    if len(pieces) == 1 and (pieces[0].start, pieces[0].stop) == (start, stop) and len(pieces[0].outcomes) <= _RECENT:
        return pieces[0]
    whole = Fits(start, stop)
    codes = {SUCCESS: 0}
    reached = start
    covered = np.zeros(stop - start, bool)
    timings = []
    for piece in pieces:
        first, last = max(piece.start, start), min(piece.stop, stop)
        if first >= last:
            continue
        source, target = slice(first - piece.start, last - piece.start), slice(first - start, last - start)
        recode = np.array([*(codes.setdefault(outcome, len(codes)) for outcome in piece.outcomes), np.nan])
        for key in whole.columns.keys() - piece.columns.keys():
            whole.column(key)[target] = np.nan
        for key, column in piece.columns.items():
            values = column[source]
            constant = key in piece.constant
            if key[1].startswith("outcome") and len(piece.outcomes) > 1:
                values = recode[np.nan_to_num(values, nan=-1).astype(np.intp)]
                constant = False
            if constant and first == reached == start:
                whole.set_constant(key, values[0])
            elif not (constant and key in whole.constant and whole.columns[key][0] == values[0]):
                whole.column(key)[target] = values
        _join_vectors(whole, piece, source, target, recode, is_first=first == reached == start)
        for name in whole.extras.keys() - piece.extras.keys():
            whole.extras[name][target] = None
        for name, extra in piece.extras.items():
            whole.extra(name)[target] = extra[source]
        whole.level = whole.level or piece.level
        covered[target] = True
        reached = max(reached, last)
        whole.tracebacks = piece.tracebacks | whole.tracebacks
        whole.seconds += piece.seconds * (last - first) / len(piece)
        whole.breach |= piece.breach
        timings.append((piece.first_call, piece.replay_seconds))
    if not covered.all():
        for key in {WHOLE_FIT, *whole.columns}:
            whole.column(key)[~covered] = np.nan
        for vector in whole.vectors.values():
            vector.put(~covered, (), {})
    whole.outcomes = list(codes)
    whole.first_call, whole.replay_seconds = min(timings, default=(True, 0.0))
    return whole


def _join_vectors(whole: Fits, piece: Fits, source: slice, target: slice, recode: Column, is_first: bool) -> None:
    for name in whole.vectors.keys() - piece.vectors.keys():
        whole.vectors[name].put(target, (), {})
    for name, vector in piece.vectors.items():
        fields = vector.part(source)
        if "outcome" in fields and len(piece.outcomes) > 1:
            fields["outcome"] = recode[np.nan_to_num(fields["outcome"], nan=-1).astype(np.intp)]
        if name not in whole.vectors:
            # A constant stands for the later pieces too, until one differs.
            constants = {key: matrix for key, matrix in fields.items() if is_first and matrix.shape[1] == 1}
            whole.vectors[name] = VectorColumns(len(whole), vector.labels, constants).copy()
        whole.vectors[name].put(target, vector.labels, fields)


def repeated(value: ArrayLike, count: int) -> NDArray[Any]:
    """Make a read-only column of one value, which takes no memory."""
    one = np.asarray(value)
    column = np.ndarray((count,), one.dtype, one, 0, (0,))  # np.broadcast_to takes five times as long.
    column.setflags(write=False)
    return column
