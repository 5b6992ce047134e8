"""The journal's SQLite file: its tables, their migration, and what can be saved of a damaged one."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

_TABLES = """
CREATE TABLE IF NOT EXISTS recipes (key TEXT PRIMARY KEY, recipe TEXT);
CREATE TABLE IF NOT EXISTS origins (key TEXT PRIMARY KEY, origin TEXT);
CREATE TABLE IF NOT EXISTS segments (
    scenario TEXT, cell TEXT, estimator TEXT, start INTEGER, stop INTEGER,
    timeout REAL, timed_out TEXT, succeeded INTEGER, header TEXT, columns BLOB, origin TEXT NOT NULL DEFAULT ''
);
"""
_INDEX = """
CREATE UNIQUE INDEX IF NOT EXISTS segment_identities
    ON segments (scenario, cell, estimator, start, stop, timeout, timed_out, succeeded, origin);
"""
_FROM_FORMAT_1 = """
BEGIN;
ALTER TABLE segments ADD COLUMN origin TEXT NOT NULL DEFAULT '';
DROP INDEX IF EXISTS segment_keys;
COMMIT;
"""
_SMALLEST_PAGE = 512
_LOST_ROWS_IN_A_RUN = 5000  # after which the rest of a table is given up


def open_database(path: Path | None, writable: bool) -> tuple[sqlite3.Connection, bool]:
    """The connection, and whether the file was damaged. Unless ``writable``, the file is left as it is."""
    if path is None or not (writable or path.exists()):
        return _prepared(_connect(":memory:")), False
    if path.exists() and not _is_whole(path):
        warnings.warn(f"{path} is damaged, or was cut short. The fits that can still be read are kept.", stacklevel=2)
        saved = _salvage(path)
        return (_replace(path, saved) if writable else saved), True
    database = _connect(path)
    if not writable and "origin" not in _columns(database):
        with contextlib.closing(database):
            database.backup(copy := _connect(":memory:"))
        return _prepared(copy), False
    return (_prepared(database) if writable else database), False


def _connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=120, check_same_thread=False)


def _prepared(database: sqlite3.Connection) -> sqlite3.Connection:
    if (columns := _columns(database)) and "origin" not in columns:
        database.executescript(_FROM_FORMAT_1)
    database.executescript(f"BEGIN; {_TABLES} {_INDEX} COMMIT;")
    return database


def _columns(database: sqlite3.Connection) -> list[str]:
    return [row[1] for row in database.execute("PRAGMA table_info(segments)")]


def _is_whole(path: Path) -> bool:
    """SQLite notices missing pages as it opens a file, and also undoes there what a kill left half written."""
    try:
        with contextlib.closing(_connect(path)) as database:
            database.execute("SELECT count(*) FROM sqlite_master").fetchone()
            (page_size,) = database.execute("PRAGMA page_size").fetchone()
    except sqlite3.OperationalError:  # locked, or out of disk: the file itself may be sound
        raise
    except sqlite3.DatabaseError:
        return False
    size = path.stat().st_size
    return size > 0 and size % page_size == 0


def _salvage(path: Path) -> sqlite3.Connection:
    saved = _prepared(_connect(":memory:"))
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copyfile(path, Path(folder, path.name)))
        with copy.open("rb") as file:
            page_size = max(int.from_bytes(file.read(18)[16:]), _SMALLEST_PAGE)
        # SQLite would fill a partial page with zeros, which read as numbers.
        os.truncate(copy, copy.stat().st_size // page_size * page_size)
        with contextlib.closing(_connect(copy)) as damaged:
            damaged.execute("PRAGMA writable_schema = ON")  # lets it open a file that is shorter than its header says
            for table in ("recipes", "origins", "segments"):
                for row in _readable_rows(damaged, table):
                    row = (*row, "") if len(row) == len(_columns(saved)) - 1 else row  # of format version 1
                    saved.execute(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(row))})", row)
    saved.execute("DELETE FROM segments WHERE origin != '' AND origin NOT IN (SELECT key FROM origins)")
    saved.commit()
    return saved


def _readable_rows(database: sqlite3.Connection, table: str) -> Iterator[tuple[object, ...]]:
    last, lost = 0, 0
    while lost < _LOST_ROWS_IN_A_RUN:
        try:
            row = database.execute(f"SELECT rowid, * FROM {table} WHERE rowid = ?", (last + 1,)).fetchone()
        except sqlite3.DatabaseError:
            row = None
        last += 1
        lost = 0 if row else lost + 1
        if row:
            yield row[1:]


def _replace(path: Path, saved: sqlite3.Connection) -> sqlite3.Connection:
    draft = path.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    with contextlib.closing(saved), contextlib.closing(_connect(draft)) as rebuilt:
        saved.backup(rebuilt)
    path.with_name(f"{path.name}-journal").unlink(missing_ok=True)
    draft.replace(path)
    return _connect(path)
