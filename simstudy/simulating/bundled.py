"""The studies, scenarios and estimators that the installed packs offer, and a study to start from."""

import inspect
import shutil
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from simstudy.contract import InputError, nearest
from simstudy.study.checking import check_axes
from simstudy.study.config import compose_config, load_group
from simstudy.study.functions import as_function
from simstudy.study.packs import Pack, installed_packs, offered_names
from simstudy.study.signature import REQUIRED, SUPPLIED_TO_ESTIMATORS
from simstudy.study.targets import Importer
from simstudy.study.values import label

_KINDS = {"study": "study", "scenario": "scenario", "estimators": "estimator"}  # by config group


@dataclass(frozen=True)
class Entry:
    """A study, scenario or estimator that a pack offers by name."""

    kind: str
    name: str
    pack: str
    text: str  # a study's description, or a function's docstring
    options: list[str]  # a study's axes or a function's options, as a user would type them


def entries(name: str | None = None) -> list[Entry]:
    """All that the packs offer, or all that has this name. Only the packs of those entries are imported."""
    found = [
        _read_entry(pack, group, path)
        for group in _KINDS
        for pack in installed_packs()
        for path in pack.files(group)
        if name in (None, path.stem)
    ]
    if not found:
        known = [offered for group in _KINDS for offered in offered_names(group)]
        raise InputError(f"There is no study, scenario or estimator '{name}'. {nearest(name, known)}")
    return found


def new_study(name: str, in_r: bool) -> Path:
    """Write a small study to a new folder, and return its study file."""
    folder = Path(name)
    template = Path(str(resources.files("simstudy.conf")), "template_r" if in_r else "template")
    files = [path for path in template.iterdir() if path.is_file()]
    if folder.is_file() or any((folder / path.name).exists() for path in files):
        raise InputError(f"{name} already exists. Choose another name.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in files:
            shutil.copyfile(path, folder / path.name)
    except OSError as error:
        raise InputError(f"Cannot write to {name}: {error.strerror}.") from None
    return folder / "study.yaml"


def _read_entry(pack: Pack, group: str, path: Path) -> Entry:
    name = path.stem
    if group == "study":
        config = compose_config(path)
        text = str(config.settings.get("description", "")).strip()
        options = [f"{axis}={','.join(map(label, values))}" for axis, values in check_axes(config.grid).items()]
    else:
        section = load_group(group, name, pack.folder)
        function, given = Importer(None).split(section if group == "scenario" else section[name], str(path))
        supplied = ("prepared",) if group == "scenario" else SUPPLIED_TO_ESTIMATORS
        defaults = as_function(function).signature(name, supplied).defaults | given
        text = inspect.getdoc(function) or ""
        options = [key if value is REQUIRED else f"{key}={label(value)}" for key, value in defaults.items()]
    return Entry(_KINDS[group], name, pack.name, text, options)
