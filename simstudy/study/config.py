"""Step 1, compose: a study's name, file or scenario becomes a Config."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simstudy.contract import InputError, nearest
from simstudy.study.grammar import Sweep, parse_value
from simstudy.study.packs import find_file, installed_packs, offered_names
from simstudy.study.yaml_text import read_yaml, resolve_yaml

ARCHIVE_FILE = "archive.json"  # marks a folder as an unpacked archive
_PARAMETER_SECTIONS = ("scenario", "grid", "ranges")


@dataclass
class Config:
    """A study's keys, not yet checked. Each section that may be spelled in several ways has one form here."""

    scenario: dict[str, object] | None = None
    prepare: object = None
    setup: object = None
    estimators: dict[str, dict[str, object]] = field(default_factory=dict)
    grid: dict[str, object] = field(default_factory=dict)
    ranges: dict[str, dict[str, object]] = field(default_factory=dict)
    cells: list[dict[str, object]] = field(default_factory=list)
    exclude: list[dict[str, object]] = field(default_factory=list)
    working_folder: str = os.curdir  # where its code runs
    import_folders: list[str] = field(default_factory=list)  # more that hold its modules, as PYTHONPATH would give
    # An archive gives paths from its own folder. These are the streams that cells had with the paths as they were.
    streams: dict[str, str] = field(default_factory=dict)
    archive: str | None = None  # the unpacked archive that the study file belongs to
    settings: dict[str, object] = field(default_factory=dict)  # all the other keys

    @property
    def modules(self) -> str | None:
        """The folder that holds the study's own modules and config groups."""
        return str(folder) if (folder := self.settings.get("modules")) else None

    def set(self, key: str, value: object) -> None:
        """Replace one top-level key."""
        if key == "scenario":
            if isinstance(value, str) and "." not in value:
                value = load_group("scenario", value, self.modules)
            self.scenario = None if value is None else as_section(value)
        elif key == "estimators":
            self._select_estimators(value or {})
        elif key == "grid":
            self.grid = _read_grid(value or {})
        elif key == "ranges":
            self.ranges = _read_ranges(value or {})
        elif key in ("cells", "exclude"):
            setattr(self, key, [] if value is None else _read_rows(value, key))
        elif key == "streams":
            if not isinstance(value, Mapping):
                raise InputError("streams is written by simstudy archive, and must be left as it is.")
            self.streams = dict(value)
        elif key in ("prepare", "setup", "working_folder", "import_folders", "archive"):
            setattr(self, key, value)
        else:
            self.settings[key] = value

    def _select_estimators(self, wanted: object) -> None:
        """Names are looked up in the study first, and then in the packs."""
        present = self.estimators
        if isinstance(wanted, Mapping):
            entries = [(str(name), entry) for name, entry in wanted.items() if entry is not None]
        else:
            listed = wanted if isinstance(wanted, list | tuple) else [wanted]
            entries = [(_function_name(entry), entry) for entry in listed]
        self.estimators = {}
        for name, entry in entries:
            if name in self.estimators:
                raise InputError(f"Two estimators are named '{name}'. Give each a name of its own.")
            if isinstance(entry, str) and (entry in present or "." not in entry):
                entry = present.get(entry) or load_group("estimators", entry, self.modules, present)[entry]
            self.estimators[name] = as_section(entry)
        dropped = tuple(f"estimators.{name}." for name in present.keys() - self.estimators.keys())
        self.grid = {key: axis for key, axis in self.grid.items() if not key.startswith(dropped)}


def compose_config(source: object) -> Config:
    """The config of a pack's study, of a study file, or of a bare scenario function."""
    if isinstance(source, str | os.PathLike):
        keys = load_study(os.fspath(source))
    else:
        keys = {"scenario": source, "name": getattr(source, "__name__", "study").strip("<>")}
    config = Config(settings={"modules": keys.get("modules")})
    for key, value in keys.items():
        config.set(key, value)
    return config


def as_section(entry: object) -> dict[str, object]:
    """A function, its name or a mapping, as a mapping with a ``_target_``."""
    # A parameter may be called inf or nan, which a file reads as numbers.
    return {str(name): value for name, value in entry.items()} if isinstance(entry, Mapping) else {"_target_": entry}


def as_sweep(value: object) -> Sweep:
    """Several values, or a single one, as an axis."""
    if isinstance(value, Sweep):
        return value
    return Sweep(value if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value])


def load_group(group: str, name: str, folder: str | Path | None = None, others: Iterable[str] = ()) -> dict[str, Any]:
    """One option of a config group, from beside the study file or else from a pack."""
    path = find_file(f"{group}/{name}.yaml", Path(folder) if folder else None)
    if path is None:
        kind = group.removesuffix("s")
        raise InputError(f"There is no {kind} '{name}'. {nearest(name, [*others, *offered_names(group)])}")
    option = resolve_yaml(read_yaml(path), path)
    if group == "estimators" and name not in option:
        raise InputError(f"{path} must hold its estimator under the key '{name}'.")
    return option


def load_study(study: str | Path) -> dict[str, Any]:
    """The keys of a pack's study, or of a study file, merged with its ``defaults``."""
    offered = find_file(f"study/{study}.yaml") if str(study) in offered_names("study") else None
    path = offered or Path(study).expanduser().resolve()
    if path.is_dir() and (path / "study.yaml").is_file():
        path = path / "study.yaml"
    if not path.is_file():
        files = [str(Path(study).parent / file.name) for file in path.parent.glob("*.y*ml")]
        raise InputError(f"There is no study '{study}'. {nearest(study, [*offered_names('study'), *files])}")
    # A study's own config groups and files come first, so no other pack can change what it means.
    in_pack = any(path.parent.resolve() == (pack.folder / "study").resolve() for pack in installed_packs())
    home = path.parents[1] if in_pack else path.parent
    own = read_yaml(path)
    whole = own
    if "defaults" in own:
        from simstudy.study.composing import compose  # Hydra is slow to import.

        whole = compose(own, path, home)
    config = resolve_yaml(whole, path)
    # A file that extends another study, and gives one of its varying parameters in another way, means it.
    stated = {key: set(own[key]) if isinstance(own.get(key), Mapping) else set() for key in _PARAMETER_SECTIONS}
    for key in ("grid", "ranges"):
        for name in set().union(*stated.values()) - stated[key]:
            if isinstance(config.get(key), dict):
                config[key].pop(name, None)
    if "name" not in own:
        config["name"] = path.parent.name if path.stem == "study" else path.stem
    if not offered:
        config["modules"] = str(path.parent / str(config.get("modules") or ""))
    if "import_folders" in config:
        config["import_folders"] = [str(path.parent / str(name)) for name in as_sweep(config["import_folders"]).values]
    if "working_folder" in config:
        config["working_folder"] = str((path.parent / str(config["working_folder"])).resolve())
        if not Path(config["working_folder"]).is_dir():
            raise InputError(f"{path.name} runs in {config['working_folder']}, and there is no such folder.")
        if path.name == "study.yaml" and path.with_name(ARCHIVE_FILE).is_file():
            config["archive"] = str(path.parent)
    if published := config.get("published"):
        section = published if isinstance(published, dict) else {"file": published}
        if "file" in section:
            file = str(section["file"])
            if in_pack:
                found = find_file(file, home)
            else:
                found = None if "published" in own or Path(file).is_absolute() else find_file(file)
            section["file"] = str(found or path.parent / file)
        config["published"] = section
    return config


def _read_grid(grid: object) -> dict[str, object]:
    if not isinstance(grid, Mapping):
        raise InputError("grid must map parameters to lists of values.")
    axes = {str(name).removeprefix("scenario."): axis for name, axis in grid.items()}
    for name, axis in axes.items():
        if isinstance(axis, str) and axis.startswith("range("):
            axes[name] = as_sweep(parse_value(axis)).values
    return {name: axis for name, axis in axes.items() if axis is not None}


def as_range(entry: object) -> dict[str, object]:
    """Two ends alone stand for ``{between: ends}``."""
    section = dict(entry) if isinstance(entry, Mapping) else {"between": entry}
    return section | ({"between": list(as_sweep(section["between"]).values)} if "between" in section else {})


def _read_ranges(ranges: object) -> dict[str, dict[str, object]]:
    if not isinstance(ranges, Mapping):
        raise InputError("ranges must map parameters to their ranges, as in {n: {between: [100, 1000]}}.")
    return {str(name).removeprefix("scenario."): as_range(entry) for name, entry in ranges.items() if entry is not None}


def _read_rows(rows: object, key: str) -> list[dict[str, object]]:
    """The entries of ``cells`` or ``exclude``."""
    if hasattr(rows, "to_dict"):
        rows = rows.to_dict("records")
    if not isinstance(rows, list | tuple) or not all(isinstance(row, Mapping) for row in rows):
        raise InputError(f"{key} must be a list of mappings, as in [{{n: 50, sd: 2}}, {{n: 100, sd: 1}}].")
    if any(str(name).startswith("estimators.") for row in rows for name in row):
        raise InputError(f"{key} takes scenario parameters only: every estimator runs in every cell.")
    return [{str(name).removeprefix("scenario."): value for name, value in row.items()} for row in rows]


def _function_name(function: object) -> str:
    if isinstance(function, str):
        return function.rpartition("::")[2]
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))
