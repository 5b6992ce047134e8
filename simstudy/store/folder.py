"""A results folder: its files, and the locks that keep two runs from corrupting it."""

import contextlib
import os
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from simstudy.contract import InputError
from simstudy.store.journal import Journal
from simstudy.store.manifest import Manifest, read_manifest

RESULT_FILES = ("estimates.parquet", "summary.parquet", "study.yaml", "manifest.json")


class Folder:
    """Whoever holds :meth:`guard` may touch anything but the journal of a live run.

    A whole run writes to the main journal. A shard writes to its own, and moves that into the
    main one when it ends, so that no two machines ever have one SQLite file open.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.shown = os.fspath(path)
        self.estimates, self.summary, self.study, self.manifest = (self.path / name for name in RESULT_FILES)
        self.work = self.path / "work"

    def read_manifest(self) -> Manifest:
        if not self.manifest.is_file():
            raise InputError(f"{self.shown} holds no results: it has no manifest.json.")
        return read_manifest(self.manifest)

    def journal_path(self, writer: str = "fits") -> Path:
        return self.work / f"{writer}.sqlite"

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

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        self.work.mkdir(exist_ok=True)
        with FileLock(self.work / "folder.mutex"):
            yield

    def live_writers(self) -> list[str]:
        live = []
        for path in sorted(self.work.glob("*.lock")):
            try:
                with FileLock(path, blocking=False):
                    pass
            except Timeout:
                live.append(path.stem)
        return live

    def claim(self, writer: str) -> FileLock:
        """The lock that shows a writer to be alive. The system releases it when the process dies."""
        return FileLock(self.work / f"{writer}.lock")

    def absorb_shards(self, journal: Journal) -> None:
        """Move the journals of shards that are no longer running into the main one."""
        live = self.live_writers()
        for path in sorted(self.work.glob("shard-*.sqlite")):
            if path.stem not in live:
                with contextlib.closing(Journal(path)) as shard:
                    journal.copy_from(shard)
                path.unlink()

    def begin(self, manifest: Manifest, study: str) -> None:
        """Mark the folder as in progress. Finished results move to previous/, so none is taken for current."""
        if self.manifest.exists() and self.read_manifest().complete and self.estimates.exists():
            previous = self.path / "previous"
            previous.mkdir(exist_ok=True)
            (previous / self.manifest.name).unlink(missing_ok=True)
            for name in RESULT_FILES:
                if (self.path / name).exists():
                    move = os.replace if name.endswith(".parquet") else shutil.copyfile
                    move(self.path / name, previous / name)
        self.write_text(self.manifest, manifest.to_text())
        self.write_text(self.study, study)
        for path in (self.estimates, self.summary):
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
