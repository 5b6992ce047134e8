"""What ships with simstudy: its studies, scenarios and estimators, and a study to start from."""

import inspect
import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.contract import InputError
from simstudy.study.build import SUPPLIED_TO_ESTIMATORS
from simstudy.study.config import BUNDLED, bundled_names, load_group, load_study
from simstudy.study.signature import REQUIRED, read_signature
from simstudy.study.targets import Importer
from simstudy.study.values import label


def contents() -> pd.DataFrame:
    """A row for each bundled study, scenario and estimator."""
    rows = []
    for name in bundled_names("study"):
        config = load_study(name)
        axes = [f"{axis}={','.join(map(label, values))}" for axis, values in config.get("grid", {}).items()]
        rows.append(("study", name, config["description"], " ".join(axes)))
    rows += [
        ("scenario", name, *_describe(load_group("scenario", name), ("prepared",)))
        for name in bundled_names("scenario")
    ]
    for name in bundled_names("estimators"):
        rows.append(("estimator", name, *_describe(load_group("estimators", name)[name], SUPPLIED_TO_ESTIMATORS)))
    return pd.DataFrame(rows, columns=["kind", "name", "description", "parameters"])


def new_study(name: str) -> Path:
    """Write a small study to a new folder, and return its study file."""
    folder, files = Path(name), [path for path in (BUNDLED / "template").iterdir() if path.is_file()]
    if folder.is_file() or any((folder / path.name).exists() for path in files):
        raise InputError(f"{name} already exists. Choose another name.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in files:
            shutil.copyfile(path, folder / path.name)
    except OSError as error:
        raise InputError(f"Cannot write to {name}: {error.strerror}.") from None
    return folder / "study.yaml"


def _describe(section: dict[str, Any], supplied: tuple[str, ...]) -> tuple[str, str]:
    function, values = Importer(None).split(section, "")
    defaults = read_signature(function, "", supplied).defaults | values
    words = [name if value is REQUIRED else f"{name}={label(value)}" for name, value in defaults.items()]
    return (inspect.getdoc(function) or "").partition("\n")[0], " ".join(words)
