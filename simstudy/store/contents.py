"""archive.json: the files that belong to an archive, packed or not, each with its digest."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from simstudy.contract import InputError
from simstudy.store.folder import Folder
from simstudy.study.config import ARCHIVE_FILE

RESULTS, SOURCE, DATA, GUIDE = "results", "source", "data", "guide"
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Entry:
    file: str  # from the archive's folder, with forward slashes
    kind: str
    bytes: int
    sha256: str
    packed: bool = True
    note: str = ""


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_contents(folder: Folder, entries: list[Entry]) -> None:
    content = {"format_version": _FORMAT_VERSION, "files": list(map(vars, entries))}
    (folder.path / ARCHIVE_FILE).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def read_contents(folder: Folder) -> list[Entry] | None:
    """None for a results folder that is no archive."""
    path = folder.path / ARCHIVE_FILE
    if not path.is_file():
        return None
    try:
        content = json.loads(path.read_bytes())
        version = content["format_version"]
        if version <= _FORMAT_VERSION:
            return [Entry(**entry) for entry in content["files"]]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Unpack the archive again.") from None
    raise InputError(f"{path} has format version {version}, which needs a newer simstudy.")


def refuse_missing_data(folder: Folder) -> None:
    """Without it, every fit would fail."""
    for entry in read_contents(folder) or ():
        if entry.kind == DATA and not (folder.path / entry.file).is_file():
            raise InputError(
                f"The study reads {folder.path / entry.file}, which is not there. Get it from the study's author."
            )
