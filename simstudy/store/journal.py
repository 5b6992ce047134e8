"""Every finished fit, in one SQLite file, whose transactions survive a kill or a full disk.

A segment holds one estimator's fits on consecutive replications of one cell, filed under the keys
of the design. Segments are only ever added, except by ``clean``.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.fits import TIMEOUT, Fits, Outcome, join, repeated
from simstudy.study.design import Design, Recipe

_UNSAVED_SECONDS = 1.0  # of work, at the most
_SCHEMA = """
CREATE TABLE IF NOT EXISTS recipes (key TEXT PRIMARY KEY, recipe TEXT);
CREATE TABLE IF NOT EXISTS segments (
    scenario TEXT, cell TEXT, estimator TEXT, start INTEGER, stop INTEGER,
    timeout REAL, timed_out TEXT, succeeded INTEGER, header TEXT, columns BLOB
);
CREATE UNIQUE INDEX IF NOT EXISTS segment_keys
    ON segments (scenario, cell, estimator, start, stop, timeout, timed_out, succeeded);
"""


class Segment(NamedTuple):
    row: int
    scenario: str
    cell: str
    estimator: str
    start: int
    stop: int
    timeout: float  # the limit under which some of its fits timed out, or infinity if none did
    timed_out: str  # their numbers, as JSON
    succeeded: bool


class Journal:
    """With no path, it lives in memory."""

    def __init__(self, path: Path | None = None) -> None:
        self.database = sqlite3.connect(path or ":memory:", timeout=120, check_same_thread=False)
        self.database.executescript(_SCHEMA)
        self.unsaved_seconds = 0.0
        self.index: dict[tuple[str, str, str], list[Segment]] = defaultdict(list)
        self._read_index()

    def close(self) -> None:
        self.database.close()

    def commit(self) -> None:
        self.database.commit()
        self.unsaved_seconds = 0.0

    def segments(self) -> Iterator[Segment]:
        return (segment for segments in self.index.values() for segment in segments)

    def recipes(self) -> dict[str, Recipe]:
        """Oldest first."""
        rows = self.database.execute("SELECT key, recipe FROM recipes ORDER BY rowid")
        return {key: Recipe(**json.loads(recipe)) for key, recipe in rows}

    def register(self, recipes: dict[str, Recipe]) -> None:
        rows = [(key, json.dumps(vars(recipe))) for key, recipe in recipes.items()]
        self.database.executemany("INSERT OR REPLACE INTO recipes VALUES (?, ?)", rows)

    def save(self, design: Design, cell: int, label: str, fits: Fits, seconds: float) -> None:
        """``seconds`` is the work that would be lost with these fits."""
        timed_out = (np.flatnonzero(fits.with_status(TIMEOUT)) + fits.start).tolist() if design.timeout else []
        limit = design.timeout if timed_out else np.inf
        keys = _keys(design, cell, label)
        self._insert((*keys, fits.start, fits.stop, limit, json.dumps(timed_out), fits.any_success()), _encode(fits))
        self.unsaved_seconds += seconds
        if self.unsaved_seconds > _UNSAVED_SECONDS:
            self.commit()

    def missing(self, design: Design, cell: int, label: str, start: int, stop: int) -> list[tuple[int, int]]:
        """The ranges still to fit. A fit that timed out under a lower limit than today's is one."""
        gaps, reached = [], start
        for first, last in sorted(r for s in self.index.get(_keys(design, cell, label), ()) for r in _done(s, design)):
            if reached < first and reached < stop:
                gaps.append((reached, min(first, stop)))
            reached = max(reached, last)
        return [*gaps, (reached, stop)] if reached < stop else gaps

    def read(self, design: Design, cell: int, label: str, stop: int) -> Fits:
        """The first ``stop`` replications. A retry lies on top of the time-out that it replaces."""
        segments = sorted(self.index.get(_keys(design, cell, label), ()), key=lambda s: (s.timeout, s.start))
        return join((_decode(s, *self._content(s)) for s in segments if s.start < stop), 0, stop)

    def proven(self, design: Design) -> set[str]:
        """The estimators that have succeeded at least once on this scenario."""
        keys = {s.estimator for s in self.segments() if s.succeeded and s.scenario == design.scenario_key}
        return {label for label, key in design.estimator_keys.items() if key in keys}

    def copy_from(self, other: "Journal", wanted: Callable[[Segment], bool] = lambda segment: True) -> None:
        self.register(other.recipes())
        for segment in filter(wanted, other.segments()):
            self._insert(segment[1:], other._content(segment))
        self.commit()

    def delete(self, segments: list[Segment]) -> None:
        if segments:
            self.database.executemany("DELETE FROM segments WHERE rowid = ?", [(s.row,) for s in segments])
            self.commit()
            self._read_index()

    def shrink(self) -> None:
        """Give the space of deleted segments back to the disk."""
        self.database.execute("VACUUM")
        self._read_index()

    def _insert(self, keys: tuple[Any, ...], content: tuple[str, bytes]) -> None:
        added = self.database.execute("INSERT OR IGNORE INTO segments VALUES (?,?,?,?,?,?,?,?,?,?)", keys + content)
        if added.rowcount:
            self.index[keys[:3]].append(Segment(added.lastrowid or 0, *keys))

    def _content(self, segment: Segment) -> tuple[str, bytes]:
        query = "SELECT header, columns FROM segments WHERE rowid = ?"
        content: tuple[str, bytes] = self.database.execute(query, (segment.row,)).fetchone()
        return content

    def _read_index(self) -> None:
        self.index.clear()
        for row in self.database.execute(f"SELECT rowid, {', '.join(Segment._fields[1:])} FROM segments"):
            self.index[row[1:4]].append(Segment(*row))


def _keys(design: Design, cell: int, label: str) -> tuple[str, str, str]:
    return design.scenario_key, design.cell_keys[cell], design.estimator_keys[label]


def _done(segment: Segment, design: Design) -> list[tuple[int, int]]:
    if (design.timeout or np.inf) <= segment.timeout:
        return [(segment.start, segment.stop)]
    retries = json.loads(segment.timed_out)
    ranges = zip([segment.start, *(number + 1 for number in retries)], [*retries, segment.stop], strict=True)
    return [(first, last) for first, last in ranges if first < last]


def _encode(fits: Fits) -> tuple[str, bytes]:
    """A JSON header, which also holds the constant columns, and the others as little-endian doubles."""
    constants = {key: column[0] for key, column in fits.columns.items() if (column == column[0]).all()}
    header = {
        "columns": [[*key, constants.get(key)] for key in fits.columns],
        "outcomes": fits.outcomes,
        "tracebacks": fits.tracebacks,
        "seconds": fits.seconds,
    }
    varying = (column.astype("<f8").tobytes() for key, column in fits.columns.items() if key not in constants)
    return json.dumps(header), b"".join(varying)


def _decode(segment: Segment, text: str, content: bytes) -> Fits:
    header, count = json.loads(text), segment.stop - segment.start
    varying = iter(np.frombuffer(content, "<f8").reshape(-1, count))
    columns = {
        (estimand, name): next(varying) if constant is None else repeated(constant, count)
        for estimand, name, constant in header["columns"]
    }
    outcomes = [Outcome(*outcome) for outcome in header["outcomes"]]
    return Fits(segment.start, segment.stop, columns, outcomes, header["tracebacks"], header["seconds"])
