"""What a fit takes from outside its code: files, the contents of folders, and environment variables."""

import contextlib
import glob
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

_LARGEST_DIGESTED = 1 << 30  # a larger file goes by its size and time
_MOST_FILES_IN_A_FOLDER = 1000
_MOST_PIECES = 200
# A scheduler sets these anew for every job.
_PER_JOB = re.compile(r"(SLURM|PBS|SGE|LSB|PYTEST)_.*|JOB_ID|HOSTNAME|TMPDIR")
_BESIDE = "<study>/"
_NOUNS = {"folder": "the list of files in", "pattern": "the list of files", "variable": "the environment variable"}


class Input(NamedTuple):
    kind: Literal["file", "folder", "pattern", "variable"]
    name: str

    def __str__(self) -> str:
        return f"{_NOUNS.get(self.kind, 'the file')} {self.name.removeprefix(_BESIDE)}"

    @property
    def is_relative(self) -> bool:
        """Whether it is a path that starts from the working folder."""
        return (
            self.kind != "variable" and not self.name.startswith((_BESIDE, "~")) and not Path(self.name).is_absolute()
        )

    def portable(self, home: str) -> "Input":
        """With a path inside the study's folder given from there, so that the folder can move."""
        inside = self.kind != "variable" and home and self.name.startswith(home + os.sep)
        return self._replace(name=_BESIDE + self.name[len(home) + 1 :]) if inside else self

    def path(self, home: str) -> Path:
        beside = self.name.startswith(_BESIDE)
        return Path(home, self.name.removeprefix(_BESIDE)) if beside else Path(os.path.expanduser(self.name))  # noqa: PTH111

    def absolute(self, home: str) -> str:
        return os.path.abspath(self.path(home))  # noqa: PTH100 (it drops "..", and follows no link)

    def digest(self, home: str) -> str:
        """Empty for what does not exist."""
        path = self.path(home)
        try:
            if self.kind == "variable":
                content = repr(None if _PER_JOB.fullmatch(self.name) else os.environ.get(self.name))
            elif self.kind == "file" and not path.is_file():
                return ""
            elif self.kind == "file" and path.stat().st_size <= _LARGEST_DIGESTED:
                with path.open("rb") as file:
                    return hashlib.file_digest(file, "sha256").hexdigest()[:32]
            elif self.kind == "file":
                content = repr((path.stat().st_size, path.stat().st_mtime_ns))
            elif self.kind == "pattern":
                content = repr(sorted(Path(name).name for name in glob.glob(str(path), recursive=True)))  # noqa: PTH207
            else:
                content = repr(sorted(entry.name for entry in _entries(path)))
        except (OSError, ValueError):
            return ""
        return hashlib.sha256(content.encode(errors="backslashreplace")).hexdigest()[:32]


def named_by_value(text: str, home: str) -> list[Input]:
    """The file that a parameter or an option names, or the folder with its files."""
    path = os.path.expanduser(text)  # noqa: PTH111 (unlike Path's, these functions accept any text)
    if os.path.isfile(path.rstrip(os.sep)):  # noqa: PTH113
        return [Input("file", text.rstrip(os.sep))]
    if not os.path.isdir(path) or _holds_the_study(Path(path), home):  # noqa: PTH112
        return []
    files = list(itertools.islice(_files_in(Path(text), Path(path)), _MOST_FILES_IN_A_FOLDER + 1))
    return [Input("folder", str(Path(text))), *(files if len(files) <= _MOST_FILES_IN_A_FOLDER else [])]


def named_in_code(texts: Iterable[str], home: str) -> set[Input]:
    """The files that the code's strings name: alone, after a folder, or as a word of a command.

    Compiled libraries, such as pyarrow, read files in a way that no hook sees.
    """
    texts = {text.rstrip(os.sep) for text in texts if "\0" not in text} - {""}
    pieces = texts | {word for text in texts for word in words_of(text)}
    folders = ["", home, *(text for text in texts if os.path.isdir(text))][:_MOST_PIECES]  # noqa: PTH112
    found = set()
    for piece in pieces:
        # A bare word is far more often a column than a file.
        if "." in piece or os.sep in piece:
            for folder in folders:
                path = os.path.join(folder, piece.lstrip(os.sep) if folder else piece)  # noqa: PTH118
                if os.path.isfile(os.path.expanduser(path)):  # noqa: PTH111, PTH113
                    found.add(Input("file", os.path.normpath(path)))
                elif path.endswith((".parquet", ".zarr")):  # a data set of many files
                    found.update(named_by_value(path, home))
    return found


def matching(patterns: Iterable[str], home: str) -> set[Input]:
    """The files that a name with computed parts may stand for. A leading ``*/`` may be any folder, or none."""
    found = set()
    for pattern in patterns:
        for folder, rest in itertools.product({"", home}, {pattern, pattern.removeprefix("*/")}):
            names = glob.iglob(os.path.join(glob.escape(folder), rest))  # noqa: PTH118, PTH207
            found |= {Input("file", name) for name in itertools.islice(names, _MOST_FILES_IN_A_FOLDER)}
    return {named for named in found if named.path(home).is_file()}


def words_of(command: str) -> list[str]:
    """The parts of a command, or of a line of R, that may be paths."""
    quoted = re.findall(r"""["']([^"']+)["']""", command)
    return [*quoted, *re.findall(r"""[^\s"'(),;=<>|&]+""", command)][:_MOST_PIECES]


def _holds_the_study(folder: Path, home: str) -> bool:
    return any(place.resolve().is_relative_to(folder.resolve()) for place in (Path(), Path(home)))


def _entries(folder: Path) -> Iterator[Path]:
    """Less hidden files, bytecode and the folders of results, which come and go without changing any fit."""
    for entry in folder.iterdir():
        if not entry.name.startswith((".", "__pycache__")) and not (entry / "work" / "folder.guard").exists():
            yield entry


def _files_in(shown: Path, folder: Path) -> Iterator[Input]:
    with contextlib.suppress(OSError):  # No fit can read such a folder either.
        for entry in _entries(folder):
            if entry.is_dir() and not entry.is_symlink():
                yield from _files_in(shown / entry.name, entry)
            elif entry.is_file():
                yield Input("file", str(shown / entry.name))
