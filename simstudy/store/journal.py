"""Every finished fit, in one SQLite file, whose transactions survive a kill or a full disk.

A segment holds one estimator's fits on consecutive replications of one cell, filed under the keys
of the design. It counts for as long as its origin is not stale, and is removed only by ``clean``.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.engine.fit_columns import TIMEOUT, WHOLE_FIT, Fits, Outcome, join
from simstudy.engine.vector_columns import VectorColumns
from simstudy.store.database import open_database
from simstudy.store.origins import Origin
from simstudy.study.design import Design, Recipe

_KINDS = {bool: "boolean", int: "integer", float: "number", str: "label"}  # Each can hold those before it.
_UNSAVED_SECONDS = 1.0  # of work, at the most
# Small segments are written many to a statement, since SQLite hands the GIL to the workers' threads at each.
_MOST_HELD, _MOST_HELD_BYTES = 64, 1 << 16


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
    origin: str  # empty in format version 1


class Journal:
    """With no path, it lives in memory."""

    def __init__(self, path: Path | None = None, writable: bool = True) -> None:
        self.database, self.was_damaged = open_database(path, writable)
        self.unsaved_seconds = 0.0
        self.to_retry: dict[int, list[int]] = {}  # the failed fits of segments, by row
        self._held: list[tuple[object, ...]] = []  # segments that have yet to be written
        self._held_bytes = 0
        self._index: dict[tuple[str, str, str], list[Segment]] = defaultdict(list)
        self._read_index()
        rows = self.database.execute("SELECT key, origin FROM origins").fetchall()
        self.origins = {key: Origin.from_json(json.loads(origin)) for key, origin in rows}

    def close(self) -> None:
        self.database.close()

    def commit(self) -> None:
        self._write_held()
        self.database.commit()
        self.unsaved_seconds = 0.0

    def segments(self) -> Iterator[Segment]:
        """All, stale or not."""
        return (segment for segments in self._indexed().values() for segment in segments)

    def current(self, design: Design, cell: int, label: str) -> list[Segment]:
        """Those that hold."""
        return [s for s in self._indexed().get(_keys(design, cell, label), ()) if not self.staleness(s)]

    def staleness(self, segment: Segment) -> str:
        return self.origins[segment.origin].stale if segment.origin else ""

    def origins_of(self, design: Design) -> list[Origin]:
        """Those of the design's rows."""
        pairs = ((cell, label) for cell in range(len(design.cells)) for label in design.estimator_keys)
        keys = {
            segment.origin
            for cell, label in pairs
            for segment in self.current(design, cell, label)
            if segment.start < design.replications_of(cell)
        }
        return [self.origins[key] for key in sorted(keys - {""})]

    def recipes(self) -> dict[str, Recipe]:
        """Oldest first."""
        rows = self.database.execute("SELECT key, recipe FROM recipes ORDER BY rowid")
        return {key: Recipe.from_json(json.loads(recipe)) for key, recipe in rows}

    def register(self, recipes: dict[str, Recipe]) -> None:
        rows = [(key, json.dumps(vars(recipe))) for key, recipe in recipes.items()]
        self.database.executemany("INSERT OR REPLACE INTO recipes VALUES (?, ?)", rows)

    def update(self, origin: Origin) -> None:
        """Store a new origin, or a change to one."""
        origin.revision += 1
        self._put(origin)

    def save(self, design: Design, cell: int, label: str, fits: Fits, seconds: float, origin: str = "") -> None:
        """``seconds`` is the work that would be lost with these fits."""
        timed_out = (np.flatnonzero(fits.with_status(TIMEOUT)) + fits.start).tolist() if design.timeout else []
        limit = design.timeout if timed_out else np.inf
        span = (fits.start, fits.stop, limit, json.dumps(timed_out), fits.any_success())
        self._insert((*_keys(design, cell, label), *span, origin), _encode(fits))
        self.unsaved_seconds += seconds
        if self.unsaved_seconds > _UNSAVED_SECONDS:
            self.commit()

    def retry_failures(self, design: Design) -> None:
        """From now on, the fits that have failed so far count as missing."""
        for cell in range(len(design.cells)):
            for label in design.estimator_keys:
                segments = self.current(design, cell, label)
                if segments:
                    failed = _failed(self.read(design, cell, label, max(s.stop for s in segments)))
                    self.to_retry |= {s.row: failed[(failed >= s.start) & (failed < s.stop)].tolist() for s in segments}

    def missing(self, design: Design, cell: int, label: str, start: int, stop: int) -> list[tuple[int, int]]:
        """The ranges still to fit. A fit that timed out under a lower limit than today's is one."""
        gaps = []
        reached = start
        for first, last in sorted(r for s in self.current(design, cell, label) for r in self._done(s, design)):
            if reached < first and reached < stop:
                gaps.append((reached, min(first, stop)))
            reached = max(reached, last)
        return [*gaps, (reached, stop)] if reached < stop else gaps

    def read(self, design: Design, cell: int, label: str, stop: int, start: int = 0) -> Fits:
        """Replications ``start`` to ``stop`` − 1. A retry lies on top of the failure that it replaces."""
        segments = sorted(self.current(design, cell, label), key=lambda s: (s.origin, s.timeout, s.start))
        return join((self.fits(s) for s in segments if s.start < stop and s.stop > start), start, stop)

    def fits(self, segment: Segment) -> Fits:
        return _decode(segment, *self._content(segment))

    def extras(self, design: Design) -> dict[str, str]:
        """The kind of each extra that the design's fits have."""
        self._write_held()
        found = self.database.execute("""SELECT rowid, header FROM segments WHERE instr(header, '"extras": {')""")
        by_row = {row: json.loads(header).get("extras", {}) for row, header in found}
        kinds: dict[str, str] = {}
        if by_row:
            for cell, label in itertools.product(range(len(design.cells)), design.estimator_keys):
                for segment in sorted(self.current(design, cell, label), key=lambda segment: segment.start):
                    for name, kind in by_row.get(segment.row, {}).items():
                        kinds[name] = widest_kind([kind, kinds.get(name)])
        return kinds

    def proven(self, design: Design) -> set[str]:
        """The estimators that have succeeded at least once on this scenario."""
        successes = (s for s in self.segments() if s.succeeded and s.scenario == design.scenario_key)
        keys = {segment.estimator for segment in successes if not self.staleness(segment)}
        return {label for label, key in design.estimator_keys.items() if key in keys}

    def copy_from(self, other: "Journal", wanted: Callable[[Segment], bool] = lambda segment: True) -> None:
        self.register(other.recipes())
        for origin in other.origins.values():
            known = self.origins.get(origin.key)
            if known is None or (bool(origin.refuted), origin.revision) > (bool(known.refuted), known.revision):
                self._put(Origin.from_json(origin.to_json()))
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

    def _put(self, origin: Origin) -> None:
        self.origins[origin.key] = origin
        # In place, so that it stays near the front of the file, where a truncation spares it.
        statement = "INSERT INTO origins VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET origin = excluded.origin"
        self.database.execute(statement, (origin.key, json.dumps(origin.to_json())))

    def _insert(self, keys: tuple[Any, ...], content: tuple[str, bytes]) -> None:
        self._held.append(keys + content)
        self._held_bytes += len(content[1])
        if len(self._held) >= _MOST_HELD or self._held_bytes >= _MOST_HELD_BYTES:
            self._write_held()

    def _write_held(self) -> None:
        if self._held:
            names = [*Segment._fields[1:], "header", "columns"]
            rows = ", ".join([f"({', '.join('?' * len(names))})"] * len(self._held))
            values = list(itertools.chain.from_iterable(self._held))
            self._index_lags = True
            self.database.execute(f"INSERT OR IGNORE INTO segments ({', '.join(names)}) VALUES {rows}", values)
            self._held = []
            self._held_bytes = 0

    def _content(self, segment: Segment) -> tuple[str, bytes]:
        query = "SELECT header, columns FROM segments WHERE rowid = ?"
        content: tuple[str, bytes] = self.database.execute(query, (segment.row,)).fetchone()
        return content

    def _read_index(self) -> None:
        self._write_held()
        self._index.clear()
        self._last_indexed = 0
        self._index_new_rows()

    def _indexed(self) -> dict[tuple[str, str, str], list[Segment]]:
        """All the segments, by their keys. New ones are added only when it is asked for."""
        if self._held or self._index_lags:
            self._write_held()
            self._index_new_rows()
        return self._index

    def _index_new_rows(self) -> None:
        # Without a condition SQLite reads only its own index, and none of the fits.
        condition = f"WHERE rowid > {self._last_indexed}" if self._last_indexed else ""
        for row in self.database.execute(f"SELECT rowid, {', '.join(Segment._fields[1:])} FROM segments {condition}"):
            self._index[row[1:4]].append(Segment(*row))
            self._last_indexed = max(self._last_indexed, row[0])
        self._index_lags = False

    def _done(self, segment: Segment, design: Design) -> list[tuple[int, int]]:
        retries = self.to_retry.get(segment.row, [])
        if (design.timeout or np.inf) > segment.timeout:
            retries = sorted({*retries, *json.loads(segment.timed_out)})
        ranges = zip([segment.start, *(number + 1 for number in retries)], [*retries, segment.stop], strict=True)
        return [(first, last) for first, last in ranges if first < last]


def _keys(design: Design, cell: int, label: str) -> tuple[str, str, str]:
    return design.scenario_key, design.cell_keys[cell], design.estimator_keys[label]


def _failed(fits: Fits) -> NDArray[np.intp]:
    """The numbers of the failed fits. Any that are not stored count among them."""
    whole = fits.column(WHOLE_FIT)
    whole[np.isnan(whole)] = 0
    return np.flatnonzero(fits.failures()) + fits.start


def _encode(fits: Fits) -> tuple[str, bytes]:
    """A JSON header, which also holds the constant columns, and the content.

    The content is the other columns and then the vectors as little-endian doubles, and last the extras as JSON.
    """
    content = []
    columns = []
    for key, column in fits.columns.items():
        first = float(column[0])
        numbers = _as_bytes(column)
        is_constant = first == first and numbers[-8:] == numbers[:8] and numbers[8:] == numbers[:-8]
        columns.append([*key, first if is_constant else None])
        if not is_constant:
            content.append(numbers)
    header: dict[str, object] = {
        "columns": columns,
        "outcomes": fits.outcomes,
        "tracebacks": fits.tracebacks,
        "seconds": fits.seconds,
        "replay": [fits.replay_seconds, fits.first_call],
    }
    if fits.vectors:
        header["vectors"] = [
            [name, vector.labels, {key: matrix.shape[1] for key, matrix in vector.fields.items()}]
            for name, vector in fits.vectors.items()
        ]
        content += [_as_bytes(matrix) for vector in fits.vectors.values() for matrix in vector.fields.values()]
    if fits.extras:
        extras = {name: extra.tolist() for name, extra in fits.extras.items()}
        header["extras"] = {
            name: widest_kind(map(_KINDS.get, set(map(type, values)))) for name, values in extras.items()
        }
        content.append(json.dumps(extras).encode())
    return json.dumps(header), b"".join(content)


def _as_bytes(numbers: NDArray[np.float64]) -> bytes:
    return numbers.astype("<f8", copy=False).tobytes()


def _decode(segment: Segment, text: str, content: bytes) -> Fits:
    header = json.loads(text)
    count = segment.stop - segment.start
    offset = 0

    def take(size: int) -> NDArray[np.float64]:
        nonlocal offset
        offset += 8 * size
        return np.frombuffer(content, "<f8", size, offset - 8 * size)

    outcomes = [Outcome(*outcome) for outcome in header["outcomes"]]
    timings = (header["seconds"], *header.get("replay", ()))
    fits = Fits(segment.start, segment.stop, {}, outcomes, header["tracebacks"], *timings)
    for estimand, name, constant in header["columns"]:
        if constant is None:
            fits.columns[estimand, name] = take(count)
        else:
            fits.set_constant((estimand, name), constant)
    for name, labels, widths in header.get("vectors", ()):
        fields = {key: take(len(labels) * width).reshape(len(labels), width) for key, width in widths.items()}
        fits.vectors[name] = VectorColumns(count, tuple(labels), fields)
    if "extras" in header:
        fits.extras = {name: np.array(values, object) for name, values in json.loads(content[offset:]).items()}
    return fits


def widest_kind(kinds: Iterable[str | None]) -> str:
    """The kind that can hold values of all these kinds."""
    return max(filter(None, kinds), key=list(_KINDS.values()).index, default="boolean")
