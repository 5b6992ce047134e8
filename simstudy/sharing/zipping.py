"""Zip files whose entries say nothing of who made them, or when."""

import os
import shutil
import stat
import zipfile
from collections.abc import Mapping
from pathlib import Path


def write_zip(path: Path, entries: Mapping[str, bytes | Path]) -> None:
    """Never replaces a file, and leaves none if it fails. An entry that is a folder is stored empty."""
    with path.open("xb") as file:
        try:
            with zipfile.ZipFile(file, "w") as packed:
                for name, content in entries.items():
                    _add(packed, name, content)
        except BaseException:
            file.close()
            path.unlink()
            raise


def _add(packed: zipfile.ZipFile, name: str, content: bytes | Path) -> None:
    entry = zipfile.ZipInfo(name)
    entry.compress_type = zipfile.ZIP_DEFLATED
    is_a_program = isinstance(content, Path) and os.access(content, os.X_OK)
    entry.external_attr = (stat.S_IFREG | (0o755 if is_a_program else 0o644)) << 16
    if isinstance(content, bytes):
        packed.writestr(entry, content)
    elif content.is_dir():
        packed.mkdir(name, 0o755)
    else:
        entry.file_size = content.stat().st_size  # which tells zipfile whether it needs 64 bits
        with content.open("rb") as source, packed.open(entry, "w") as target:
            shutil.copyfileobj(source, target)
