"""Study files and the bundled config groups, composed by Hydra into a plain dict."""

import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from simstudy.contract import InputError, nearest
from simstudy.study.yaml_text import first_line, read_yaml, write_yaml

BUNDLED = Path(str(resources.files("simstudy.conf")))
# OmegaConf takes ??? for a value yet to be given and has no escape for it, but a resolver may return it.
_QUESTION_MARKS = "${oc.select:_no_such_key_,'???'}"


def bundled_names(group: str) -> list[str]:
    return sorted(path.stem for path in (BUNDLED / group).glob("*.yaml"))


def load_group(group: str, name: str, folder: str | None = None, others: Any = ()) -> dict[str, Any]:
    """One option of a config group, from beside the study file or else from the bundled ones."""
    for root in (Path(folder), BUNDLED) if folder else (BUNDLED,):
        if (path := root / group / f"{name}.yaml").is_file():
            return _to_dict(read_yaml(path), path)
    kind = group.removesuffix("s")
    raise InputError(f"There is no {kind} '{name}'. {nearest(name, [*others, *bundled_names(group)])}")


def load_study(study: str | Path) -> dict[str, Any]:
    """The config of a bundled study, or of a study file."""
    bundled = str(study) in bundled_names("study")
    path = BUNDLED / "study" / f"{study}.yaml" if bundled else Path(study).expanduser().resolve()
    if path.is_dir() and (path / "study.yaml").is_file():
        path = path / "study.yaml"
    if not path.is_file():
        files = [str(Path(study).parent / file.name) for file in path.parent.glob("*.y*ml")]
        raise InputError(f"There is no study '{study}'. {nearest(study, [*bundled_names('study'), *files])}")
    own = read_yaml(path)
    config = _to_dict(_compose(own, path) if "defaults" in own else own, path)
    # A file that extends another study and fixes one of its swept parameters means it.
    if isinstance(scenario := own.get("scenario"), Mapping) and isinstance(config.get("grid"), dict):
        for name in set(scenario) - set(own.get("grid") or ()):
            config["grid"].pop(name, None)
    if "name" not in own:
        config["name"] = path.parent.name if path.stem == "study" else path.stem
    if not bundled:
        config["modules"] = str(path.parent / str(config.get("modules") or ""))
    if published := config.get("published"):
        section = published if isinstance(published, dict) else {"file": published}
        root = path.parent if "published" in own and not bundled else BUNDLED
        root = root if (root / str(section.get("file"))).exists() else path.parent
        config["published"] = {
            **section,
            **({"file": str(root / str(section["file"]))} if "file" in section else {}),
        }
    return config


def dump_study(config: Mapping[str, Any]) -> str:
    """The text of a study file that reads back to the same values."""
    return write_yaml(_escape_interpolations(config))


def _escape_interpolations(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escape_interpolations(item) for item in value]
    if not isinstance(value, str):
        return value
    # Backslashes are escapes only where they lead up to an interpolation.
    return _QUESTION_MARKS if value == "???" else re.sub(r"(\\*)\$\{", r"\1\1\\${", value)


def _compose(own: DictConfig, path: Path) -> DictConfig:
    from hydra.errors import HydraException, MissingConfigException

    from simstudy.study.composing import compose

    try:
        return compose(own, [BUNDLED] if path.is_relative_to(BUNDLED) else [path.parent, BUNDLED])
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        hint = nearest(name, bundled_names(group))
        raise InputError(f"{path.name}: defaults names '{name}', which is not in {group}. {hint}") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise InputError(f"{path.name}: {first_line(error)}") from None


def _to_dict(config: DictConfig, path: Path) -> dict[str, Any]:
    try:
        resolved: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{path.name}: {first_line(error)}") from None
    return resolved
