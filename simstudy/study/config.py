"""Study files and the bundled config groups, composed by Hydra into a plain dict."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from simstudy.contract import InputError, nearest

BUNDLED = Path(str(resources.files("simstudy.conf")))


def bundled_names(group: str) -> list[str]:
    return sorted(path.stem for path in (BUNDLED / group).glob("*.yaml"))


def load_group(group: str, name: str, folder: str | None = None, others: Any = ()) -> dict[str, Any]:
    """One option of a config group, from beside the study file or else from the bundled ones."""
    for root in (Path(folder), BUNDLED) if folder else (BUNDLED,):
        if (path := root / group / f"{name}.yaml").is_file():
            return _to_dict(_load(path), path)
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
    own = _load(path)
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
    return OmegaConf.to_yaml(_escape_interpolations(config))


def _escape_interpolations(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape_interpolations(item) for item in value]
    return value.replace("${", "\\${") if isinstance(value, str) else value


def _load(path: Path) -> DictConfig:
    try:
        with path.open("rb") as file:  # PyYAML reads UTF-8 and UTF-16 from bytes
            config = OmegaConf.load(file)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{path.name}, line {line}: {error.problem}.{hint}") from None
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise InputError(f"{path.name} is not a YAML file in UTF-8: {_first_line(error)}") from None
    if not isinstance(config, DictConfig):
        raise InputError(f"{path.name} must hold keys such as scenario and estimators.")
    return config


def _compose(own: DictConfig, path: Path) -> DictConfig:
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.core.global_hydra import GlobalHydra
    from hydra.errors import HydraException, MissingConfigException

    # Through the store, since Hydra itself opens only files that end in .yaml.
    ConfigStore.instance().store("simstudy_study", own, package="_global_")
    # The caller may be a Hydra application, and Hydra has room for one at a time.
    callers, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        folder = BUNDLED if path.is_relative_to(BUNDLED) else path.parent
        with hydra.initialize_config_dir(str(folder), version_base="1.3"):
            return hydra.compose("simstudy_study", ["hydra.searchpath=[pkg://simstudy.conf]"])
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        hint = nearest(name, bundled_names(group))
        raise InputError(f"{path.name}: defaults names '{name}', which is not in {group}. {hint}") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path.name}: {_first_line(error)}") from None
    finally:
        GlobalHydra.instance().hydra = callers


def _to_dict(config: DictConfig, path: Path) -> dict[str, Any]:
    try:
        resolved: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{path.name}: {_first_line(error)}") from None
    return resolved


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
