"""A results folder: its files, and the locks that keep two runs from corrupting it."""

import contextlib
import os
import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from simstudy.contract import InputError
from simstudy.store.journal import Journal
from simstudy.store.manifest import Manifest, read_manifest
from simstudy.store.presence import State, announce, exclusively, state_of

FORMAT_1_FOLDER = "format-1"
RESULT_FILES = ("estimates.parquet", "fits.parquet", "summary.parquet", "study.yaml", "manifest.json")


class Folder:
    """Whoever holds :meth:`guard` may touch anything but the journal of a live run.

    A whole run writes to the main journal. A shard writes to its own, and moves that into the
    main one when it ends, so that no two machines ever have one SQLite file open.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.shown = os.fspath(path)
        paths = [self.path / name for name in RESULT_FILES]
        self.estimates, self.fits, self.summary, self.study, self.manifest = paths
        self.work = self.path / "work"

    def read_manifest(self) -> Manifest:
        if not self.manifest.is_file():
            raise InputError(f"{self.shown} holds no results: it has no manifest.json.")
        return read_manifest(self.manifest)

    def journal_path(self) -> Path:
        return self.work / "fits.sqlite"

    def create(self) -> None:
        if self.path.is_file():
            raise InputError(f"{self.shown} is a file. output must name a folder.")
        if self.manifest.exists():
            self.read_manifest()
        elif not (self.work / "folder.guard").exists():
            for name in RESULT_FILES:
                if (self.path / name).exists():
                    raise InputError(f"{self.shown} has a {name} that no run wrote. Choose another output.")
        self.work.mkdir(parents=True, exist_ok=True)
        (self.work / "folder.guard").touch()

    def has_whole(self, table: Path) -> bool:
        """Whether a parquet file can be read. Its index is at its end, so one that was cut short cannot."""
        try:
            pq.read_metadata(table)
        except (OSError, ValueError):
            return False
        return True

    def lost_tables(self, manifest: Manifest) -> list[str]:
        """The parquet files that a complete run wrote, and that are missing or damaged."""
        tables = [self.estimates, self.summary] + ([self.fits] if manifest.format_version > 1 else [])
        return [table.name for table in tables if not self.has_whole(table)]

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        self.work.mkdir(exist_ok=True)
        with FileLock(self.work / "folder.mutex"), exclusively(self.work / "folder.holder"):
            yield

    def live_writers(self) -> list[str]:
        return sorted({_writer(path) for path in self.work.glob("*.writer") if self._state(path) == "alive"})

    @contextlib.contextmanager
    def claim(self, writer: str) -> Iterator[Path]:
        """Shows the writer to be alive, and gives the path for a journal of its own."""
        path = self.work / f"{writer}.{uuid.uuid4().hex[:8]}.writer"
        with FileLock(self.work / f"{writer}.lock"), announce(path):
            yield path.with_suffix(".sqlite")

    def absorb_shards(self, journal: Journal) -> None:
        """Move the journals of shards that have ended into the main one, and clear what kills have left."""
        for path in sorted(self.work.glob("shard-*.sqlite")):
            state = self._state(path.with_suffix(".writer"))
            if state == "gone":
                with contextlib.closing(Journal(path)) as shard:
                    journal.copy_from(shard)
                path.unlink()
            elif state == "silent":  # it may yet wake, so its file is only copied
                copy = self.work / "shard.draft"
                for ending in ("", "-journal"):
                    with contextlib.suppress(FileNotFoundError):
                        shutil.copyfile(f"{path}{ending}", f"{copy}{ending}")
                with contextlib.closing(Journal(copy)) as shard:
                    journal.copy_from(shard)
        for path in self.work.glob("*.writer"):
            if self._state(path) == "gone":
                path.unlink(missing_ok=True)
        if "fits" not in self.live_writers():
            for path in self.work.glob("*.draft*"):
                path.unlink()

    def forget_silent_writers(self) -> None:
        """Once a study is complete, they have nothing more to give."""
        for path in self.work.glob("*.writer"):
            if self._state(path) == "silent":
                for file in self.work.glob(f"{path.stem}.*"):
                    file.unlink(missing_ok=True)

    def keep_format_1(self, journal: Journal) -> None:
        """Set a copy aside that still opens. No later run can come back to a design with that format's keys."""
        kept = Folder(self.path / FORMAT_1_FOLDER)
        if kept.manifest.exists():
            kept = Folder(self.path / f"{FORMAT_1_FOLDER}-{uuid.uuid4().hex[:8]}")
        kept.work.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(Journal(kept.journal_path())) as copy:
            copy.copy_from(journal)
        for name in RESULT_FILES:
            if (self.path / name).exists():
                shutil.copyfile(self.path / name, kept.path / name)

    def _state(self, path: Path) -> State:
        state = state_of(path)
        if state == "silent":  # a process that is only suspended still holds its lock
            try:
                with FileLock(self.work / f"{_writer(path)}.lock", blocking=False):
                    pass
            except Timeout:
                rivals = (other for other in self.work.glob(f"{_writer(path)}.*.writer") if other != path)
                return state if any(state_of(other) == "alive" for other in rivals) else "alive"
        return state

    def begin(self, manifest: Manifest, study: str) -> None:
        """Mark the folder as in progress. Finished results move to previous/, so none is taken for current."""
        if self.manifest.exists() and self.read_manifest().complete and self.has_whole(self.estimates):
            previous = self.path / "previous"
            previous.mkdir(exist_ok=True)
            (previous / self.manifest.name).unlink(missing_ok=True)
            for name in RESULT_FILES:
                if (self.path / name).exists():
                    move = os.replace if name.endswith(".parquet") else shutil.copyfile
                    move(self.path / name, previous / name)
        self.write_text(self.manifest, manifest.to_text())
        self.write_text(self.study, study)
        for path in (self.estimates, self.fits, self.summary):
            path.unlink(missing_ok=True)

    def write_text(self, path: Path, text: str) -> None:
        with self.replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")

    @contextlib.contextmanager
    def replacing(self, path: Path) -> Iterator[Path]:
        """A draft that takes the place of ``path`` only once it is whole."""
        draft = self.work / f"{path.name}.draft"
        try:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    @contextlib.contextmanager
    def reporting_disk_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.DatabaseError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(
                f"Cannot write to {self.shown}: {cause}. Finished work is kept, and the same command resumes."
            ) from None


def _writer(path: Path) -> str:
    return path.name.partition(".")[0]
