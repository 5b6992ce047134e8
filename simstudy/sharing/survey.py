"""What a finished study is made of, and whether that is still as it was in the run."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simstudy.contract import InputError
from simstudy.simulating.requests import resolve
from simstudy.store.folder import Folder
from simstudy.store.manifest import Manifest
from simstudy.study.config import compose_config
from simstudy.study.design import Design
from simstudy.study.inputs import Input
from simstudy.study.model import Study
from simstudy.study.ownership import own_modules
from simstudy.study.r_functions import RFunction


@dataclass
class Survey:
    """Plain data, which can leave the process that loaded the study."""

    config: dict[str, Any]
    design: Design
    streams: list[tuple[str, str]]  # each cell's, and that of its prepare
    home: str
    working_folder: Path
    modules: dict[str, Path]  # the user's Python files, by name
    scripts: list[Path]  # and R files
    read_by_scripts: list[Path]
    added_folders: set[Path]  # those that the study's code puts on Python's search path
    libraries: set[str]  # the top-level modules that are loaded


def survey(folder: Folder, working_folder: Path) -> tuple[Study, Survey]:
    """Load the folder's study. Only in a fresh process does that show which modules it needs."""
    loaded = own_modules()
    search_path = Counter(sys.path)
    with contextlib.chdir(working_folder):
        study = resolve(folder.study, audit=False)
    dependencies = study.dependencies
    scripts = [function.script for function in dependencies.external_functions() if isinstance(function, RFunction)]
    return study, Survey(
        study.config,
        study.design,
        [(cell.stream, cell.prepare_stream) for cell in study.program.cells],
        dependencies.home,
        working_folder,
        {name: Path(file).resolve() for name, file in dependencies.module_files.items() if name not in loaded},
        sorted({(working_folder / file).resolve() for script in scripts for file in script.texts}),
        sorted({(working_folder / file).resolve() for script in scripts for file in script.data_files}),
        {(working_folder / entry).resolve() for entry in Counter(sys.path) - search_path},
        {name for name in sys.modules if "." not in name and not name.startswith("_")},
    )


def survey_unchanged(folder: Folder) -> Survey:
    """Refuses unless today's code and files are those that made the rows."""
    manifest = folder.read_manifest()
    working_folder = working_folder_of(folder, manifest)
    found = survey(folder, working_folder)[1]
    with contextlib.chdir(working_folder):
        changes = [f"{used} is not as it was" for used in changed_inputs(manifest, found.home)]
    if changes := [*changed_code(found.design, manifest.design), *changes]:
        raise InputError(
            f"The study has changed since the run: {'; '.join(changes[:5])}. Undo that, or run the study again. "
            "If a script made the run, move into a module any variable that it set and any object that it passed."
        )
    return found


def inputs_of(manifest: Manifest) -> list[tuple[Input, str]]:
    """What the rows rest on, with its digest in the run."""
    return sorted({pair for origin in manifest.origins for pair in origin.inputs.items()})


def changed_inputs(manifest: Manifest, home: str) -> list[Input]:
    return list(dict.fromkeys(used for used, digest in inputs_of(manifest) if used.digest(home) != digest))


def changed_code(now: Design, of_run: Design) -> list[str]:
    """How the study differs from the one that was run, in words."""
    earlier = {recipe.name: recipe for key, recipe in of_run.recipes.items() if key not in now.recipes}
    changes = [
        f"in {recipe.name}, {change}"
        for key, recipe in now.recipes.items()
        if key not in of_run.recipes and recipe.name in earlier
        for change in recipe.changes_since(earlier[recipe.name])
    ]
    return list(dict.fromkeys(changes)) or [f"study.yaml gives other {part}" for part in now.differences(of_run)]


def working_folder_of(folder: Folder, manifest: Manifest) -> Path:
    """Where the run's relative paths started: the first likely folder in which they lead to the same files."""
    config = compose_config(folder.study)
    if Path(config.working_folder).is_absolute():
        return Path(config.working_folder)
    relative = [(used, digest) for used, digest in inputs_of(manifest) if digest and used.is_relative]

    def matches(candidate: Path) -> tuple[int, int]:
        with contextlib.chdir(candidate):
            digests = [(used.digest(""), digest) for used, digest in relative]
        return sum(now == digest for now, digest in digests), sum(bool(now) for now, _ in digests)

    return max(_likely_folders(folder, Path(config.modules or ".")), key=matches)


def _likely_folders(folder: Folder, modules: Path) -> Iterator[Path]:
    for candidate in (modules, Path(), *folder.path.parents, *modules.absolute().parents):
        if candidate.is_dir():
            yield candidate.resolve()
