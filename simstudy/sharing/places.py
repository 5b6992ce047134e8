"""Where each of a study's files goes in an archive, and what the paths that name them become."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

PROJECT = PurePosixPath("project")
_EXTERNAL = PurePosixPath("external")
_MOST_LEVELS_UP = 2


class Places:
    """Files keep their positions around the working folder. One that lies far from it goes under external/.

    Parameters
    ----------
    near
        Paths that code may reach from the working folder, or from its own file.
    relative
        Paths that it does reach from the working folder, however far they are.
    """

    def __init__(self, working_folder: Path, near: Iterable[Path], relative: Iterable[Path]) -> None:
        start = root = _common([working_folder, *relative])
        for path in near:
            wider = _common([root, path])
            is_a_project = len(wider.parts) > 2 and not Path.home().is_relative_to(wider)
            if is_a_project and len(start.parts) - len(wider.parts) <= _MOST_LEVELS_UP:
                root = wider
        self.moves = {root: PROJECT}
        self.moves[working_folder] = self.of(working_folder)
        self.working_folder = self.moves[working_folder]

    def holds(self, path: Path) -> bool:
        return any(path.is_relative_to(origin) for origin in self.moves)

    def set_apart(self, path: Path) -> None:
        """Put a file or folder under external/, without the names of the folders above it."""
        place = _EXTERNAL / str(1 + sum(place.is_relative_to(_EXTERNAL) for place in self.moves.values()))
        self.moves[path] = place if path.is_dir() else place / path.name

    def of(self, path: Path) -> PurePosixPath:
        origin = max((origin for origin in self.moves if path.is_relative_to(origin)), key=lambda p: len(p.parts))
        return self.moves[origin].joinpath(*path.relative_to(origin).parts)

    def from_working_folder(self, path: Path) -> str:
        return Path(os.path.relpath(self.of(path), self.working_folder)).as_posix()

    def relocate(self, text: str) -> str:
        """With every path that has a place given from the working folder."""
        if "/" not in text and "\\" not in text:
            return text
        spellings = {
            spelling: self.from_working_folder(origin)
            for origin in self.moves
            if origin != origin.parent
            for spelling in _spellings(origin)
        }
        choices = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"
        return re.sub(rf"(?<![\w.~-])(?:{choices})(?![\w-]|\.\w)", lambda match: spellings[match[0]], text)


def _spellings(path: Path) -> list[str]:
    spellings = [str(path), path.as_posix(), str(path).replace("\\", "\\\\")]
    if Path.home() in path.parents:
        spellings.append(f"~/{path.relative_to(Path.home()).as_posix()}")
    return spellings


def _common(paths: list[Path]) -> Path:
    return Path(os.path.commonpath([path for path in paths if path.anchor == paths[0].anchor]))
