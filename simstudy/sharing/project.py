"""A copy of a study's own files, laid out so that it runs from any folder."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from simstudy.sharing.places import Places
from simstudy.sharing.privacy import private_paths, quoted_paths
from simstudy.sharing.survey import Survey, inputs_of
from simstudy.store.contents import DATA, SOURCE
from simstudy.store.manifest import Manifest
from simstudy.study.inputs import Input
from simstudy.study.ownership import is_own_file
from simstudy.study.packs import installed_packs
from simstudy.study.r_functions import is_r_target
from simstudy.study.recipes import texts_in

# Any other file that a fit reads may hold records.
_SOURCE_SUFFIXES = {".py", ".r", ".stan", ".c", ".cpp", ".h", ".jl", ".sh"}
_WITH_VALUES = ("scenario", "setup", "estimators", "grid", "cells", "exclude")


class Project:
    """The files that the study's fits use, and no others."""

    def __init__(self, found: Survey, manifest: Manifest) -> None:
        self.survey = found
        inputs = inputs_of(manifest)
        self.variables = sorted({used.name for used, _ in inputs if used.kind == "variable"})
        paths = {used: self.path_of(used) for used, digest in inputs if digest and used.kind != "variable"}
        files = {path for used, path in paths.items() if used.kind == "file" and not _is_a_program(path)}
        scripts = [script for script in found.scripts if not _pack_folder(script)]
        self.sources = {*found.modules.values(), *scripts}
        self.sources |= {file for file in files if file.suffix.lower() in _SOURCE_SUFFIXES}
        self.data = {file for file in (*files, *found.read_by_scripts) if file.is_file() and is_own_file(str(file))}
        self.data -= {*self.sources, *found.scripts}
        self.modules = Path(found.config.get("modules") or found.working_folder).resolve()
        self.folders = {found.working_folder, self.modules, *(p for used, p in paths.items() if used.kind == "folder")}
        self.import_folders = self._import_folders()
        relative = [path for used, path in paths.items() if used.is_relative]
        self.places = self._arrange(scripts, relative)

    def path_of(self, used: Input) -> Path:
        return _absolute(self.survey.working_folder / used.path(self.survey.home))

    def copy_to(self, stage: Path) -> dict[PurePosixPath, tuple[str, str]]:
        """Returns each file's kind, with a note if the copy is not exact."""
        copied = {}
        for folder in self.folders:
            (stage / self.places.of(folder)).mkdir(parents=True, exist_ok=True)
        for file in sorted(self.sources | self.data):
            place = self.places.of(file)
            (stage / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, stage / place)
            copied[place] = (DATA, "") if file in self.data else (SOURCE, self._relocate_source(stage / place))
        if published := self.config().get("published"):
            (stage / published["file"]).parent.mkdir(exist_ok=True)
            shutil.copyfile(
                self.survey.working_folder / self.survey.config["published"]["file"], stage / published["file"]
            )
            copied[PurePosixPath(published["file"])] = SOURCE, "published figures"
        return copied

    def config(self) -> dict[str, Any]:
        """The study's keys, with every path given from the archive's folders."""
        config = {key: value for key, value in self.survey.config.items() if key != "streams"}
        config |= {key: with_texts(config[key], self._relocate_value) for key in _WITH_VALUES if key in config}
        if self.import_folders:
            config["import_folders"] = [str(self.places.of(folder)) for folder in self.import_folders]
        if "prepare" in config:
            config["prepare"] = self._relocate_value(config["prepare"])
        if published := config.get("published"):
            place = f"published/{Path(published['file']).name}"
            config["published"] = with_texts(published, self._relocate_value) | {"file": place}
        return config | {
            "modules": str(self.places.of(self.modules)),
            "working_folder": str(self.places.working_folder),
        }

    def named_by_variables(self) -> dict[str, Path]:
        """The environment variables that say where the study's files are."""
        paths = {name: self._leading_to_files(os.environ.get(name, "")) for name in self.variables}
        return {name: path for name, path in paths.items() if path}

    def advice_on_variables(self) -> dict[str, str]:
        advice = {name: "ask the author for its value" for name in self.variables if name in os.environ}
        for name, path in self.named_by_variables().items():
            if self.places.holds(path):
                advice[name] = f"set it to the full path of {self.places.of(path)}"
        return advice

    def _arrange(self, scripts: list[Path], relative: list[Path]) -> Places:
        named = self._named_paths()
        needed = sorted(self.sources | self.data | self.folders)
        installed = [folder for folder in self.import_folders if folder.name in ("site-packages", "dist-packages")]
        # What nothing names is found from __file__, or by an import, and so must keep its position.
        unnamed = [path for path in needed if not any(map(path.is_relative_to, [*installed, *named]))]
        places = Places(self.survey.working_folder, [self.modules, *unnamed], relative)
        for folder in installed:
            places.set_apart(folder)
        for path in [self.modules, *self.import_folders, *sorted(s.parent for s in scripts), *sorted(named), *needed]:
            if not places.holds(path):
                places.set_apart(path)
        return places

    def _import_folders(self) -> list[Path]:
        """Those of the modules that were found through PYTHONPATH or an installation."""
        modules = self.survey.modules.items()
        folders = {file.parents[name.count(".") + (file.stem == "__init__")] for name, file in modules}
        stated = {Path(folder).resolve() for folder in self.survey.config.get("import_folders", ())}
        return sorted((folders - self.survey.added_folders - {self.modules}) | stated)

    def _named_paths(self) -> set[Path]:
        """The absolute paths in the study's values, and those in its code or variables that lead to its files."""
        values = texts_in(self.survey.config.get(key) for key in _WITH_VALUES)
        named = {_absolute(text) for text in values if _is_absolute(text) and not is_r_target(text)}
        named = {path for path in named if os.path.exists(path) or any(private_paths(str(path)))}  # noqa: PTH110
        texts = [path for file in self.sources for path in quoted_paths(_read(file))]
        named |= {*filter(None, map(self._leading_to_files, texts)), *self.named_by_variables().values()}
        return {path for path in named if path != path.parent and path not in self.survey.working_folder.parents}

    def _leading_to_files(self, text: str) -> Path | None:
        """The path, if the text is an absolute one to something that the study needs, or to a folder above it."""
        needed = self.sources | self.data | self.folders
        path = _absolute(text) if _is_absolute(text) else None
        return path if path and any(file.is_relative_to(path) for file in needed) else None

    def _relocate_value(self, text: str) -> str:
        if not is_r_target(text):
            return self.places.relocate(text)
        file, _, name = text.rpartition("::")
        path = (self.modules / Path(file).expanduser()).resolve()
        if pack := _pack_folder(path):
            return f"{path.relative_to(pack).as_posix()}::{name}"
        if path not in self.sources:
            return text
        return f"{Path(os.path.relpath(self.places.of(path), self.places.of(self.modules))).as_posix()}::{name}"

    def _relocate_source(self, copy: Path) -> str:
        lines = _read(copy).split("\n")
        moved = self.places.relocate("\n".join(lines)).split("\n")
        changed = [str(number) for number, line in enumerate(lines, start=1) if line != moved[number - 1]]
        if not changed:
            return ""
        copy.chmod(copy.stat().st_mode | 0o200)
        copy.write_bytes("\n".join(moved).encode(errors="surrogateescape"))
        return f"an absolute path was made relative in line {', '.join(changed)}"


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """The value, with each text in it changed."""
    if isinstance(value, dict):
        return {key: with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _read(file: Path) -> str:
    return file.read_bytes().decode(errors="surrogateescape")


def _is_absolute(text: str) -> bool:
    return text.startswith("~/") or Path(text).is_absolute()


def _absolute(path: str | Path) -> Path:
    return Path(Input("file", str(path)).absolute(""))


def _is_a_program(path: Path) -> bool:
    """One that the reader installs, as they do R."""
    return shutil.which(path.name) == str(path)


def _pack_folder(path: Path) -> Path | None:
    """The folder of the library's pack that holds it."""
    libraries = (pack for pack in installed_packs() if pack.name.startswith("simstudy.") or not is_own_file(str(path)))
    return next((pack.folder.resolve() for pack in libraries if path.is_relative_to(pack.folder.resolve())), None)
