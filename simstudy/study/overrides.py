"""Step 2, override: changes to a Config, from the command line or from Python. None is ever ignored."""

import re
from collections.abc import Iterable, Mapping

from simstudy.contract import InputError, nearest
from simstudy.study.checking import Scenario, split_option
from simstudy.study.config import Config, as_range, as_section, as_sweep, load_group
from simstudy.study.grammar import Sweep, parse_value, split_list, split_words
from simstudy.study.labels import is_a_label, parse_labels, read_labels
from simstudy.study.settings import KEYS, NAME_LISTS
from simstudy.study.signature import REQUIRED
from simstudy.study.targets import Importer

_LITERAL = {"output", "published", "published.file", "name", "description", "modules", "backend.address", "shard"}
_LISTS = {"estimators", *NAME_LISTS}
_SECTIONS = {"backend": "name", "published": "file", "precision": ""}  # with the key that a bare value sets


def parse_overrides(words: Iterable[str]) -> dict[str, object]:
    overrides: dict[str, object] = {}
    texts = split_words(re.sub("^measure=", "measures=", word) for word in words)
    for key, text in texts.items():
        if is_a_label(key) and texts.get("labels") != "null":
            overrides["labels"] = parse_labels(texts)
        elif text == "null":
            overrides[key] = None
        elif key in _LITERAL:
            overrides[key] = text
        elif key in _LISTS:
            overrides[key] = split_list(text)
        else:
            overrides[key] = parse_value(text)
    return overrides


def apply_overrides(config: Config, overrides: Mapping[str, object], importer: Importer) -> None:
    """Change ``config`` in place. A :class:`Sweep` makes an axis, and one value replaces an axis."""
    had_ranges, estimators = bool(config.ranges), set(config.estimators)
    # Whole sections first, so that the keys inside them apply to the new ones.
    for key in sorted(overrides, key=lambda key: ("." in key, not key.endswith("_target_"))):
        value = overrides[key]
        section, _, inner = key.partition(".")
        if section == "grid" and inner:
            section = "estimators" if inner.startswith("estimators.") else "scenario"
            inner = inner.removeprefix(f"{section}.")
            if f"{section}.{inner}" in overrides:
                raise InputError(f"'{inner}' is given twice.")
            value = as_sweep(value)
        if section == "scenario" and inner:
            _set_parameter(config, inner, value, importer, pin="published" not in overrides)
        elif section == "estimators" and inner:
            _set_option(config, inner, value)
        elif section == "ranges" and not inner and isinstance(value, Mapping):
            for name, entry in value.items():
                _set_range(config, str(name), entry, overrides)
        elif section == "ranges" and inner:
            _set_range(config, inner, value, overrides)
        elif key == "labels" and value is not None:
            config.set(key, read_labels(config.settings.get(key) or {}) | read_labels(value))
        elif section not in KEYS or (inner and section not in _SECTIONS):
            raise InputError(f"Unknown key '{key}'. {_nearest_key(key, config, importer)}")
        elif isinstance(value, Sweep):
            raise InputError(f"{key} takes one value. Only scenario parameters and estimator options sweep.")
        elif inner:
            current = config.settings.get(section) or {}
            current = current if isinstance(current, Mapping) else {_SECTIONS[section]: current}
            config.settings[section] = _with(current, inner.split("."), value)
        elif key == "backend" and isinstance(value, str):
            config.set(key, load_group("backend", value))
        else:
            config.set(key, value)
    if not config.ranges and "points" not in overrides and had_ranges:
        config.settings.pop("points", None)
    if (gone := estimators - set(config.estimators)) and (labels := config.settings.get("labels")):
        config.settings["labels"] = {
            key: text
            for key, text in read_labels(labels).items()
            if re.split(r"[\[(]", key.removeprefix("estimator."))[0] not in gone
        }


def _set_range(config: Config, key: str, value: object, overrides: Mapping[str, object]) -> None:
    """A range replaces its parameter's axis, and keeps the scale of an earlier range."""
    key = key.removeprefix("scenario.")
    name, _, part = key.rpartition(".")
    if part not in ("between", "scale", "whole") or not name:
        name, part = key, ""
    if {f"scenario.{name}", f"grid.{name}"} & overrides.keys() and value is not None:
        raise InputError(f"'{name}' is given twice.")
    if value is None and not part:
        config.ranges.pop(name, None)
        return
    config.grid.pop(name, None)
    config.ranges[name] = config.ranges.get(name, {}) | as_range({part: value} if part else value)


def _set_parameter(config: Config, key: str, value: object, importer: Importer, pin: bool) -> None:
    """With ``pin``, the published figures keep the value that the study's file gives the parameter."""
    name, *path = key.split(".")
    config.scenario = config.scenario or {}
    published = config.settings.get("published") if pin else None
    if name != "_target_" and (path or published):
        scenario = Scenario(config, importer)
        if key in scenario.signature.defaults:  # R's names may have dots.
            name = key
            path = []
        before = scenario.values.get(name, scenario.signature.defaults.get(name, REQUIRED))
        swept = name in config.grid or name in config.ranges or any(name in cell for cell in config.cells)
        if path:
            if swept or not isinstance(before, Mapping) or path[0] not in before:
                hint = nearest(path[0], before) if isinstance(before, Mapping) and not swept else ""
                raise InputError(f"Cannot set scenario.{key}. {hint or f'Give scenario.{name} whole.'}")
            if isinstance(value, Sweep):
                value = Sweep([_with(before, path, item) for item in value.values])
            else:
                value = _with(before, path, value)
        if published and isinstance(published, Mapping) and not swept and before is not REQUIRED:
            parameters = {name: before, **published.get("parameters", {})}
            config.settings["published"] = {**published, "parameters": parameters}
    config.cells = [{k: item for k, item in cell.items() if k != name} for cell in config.cells]
    config.ranges.pop(name, None)
    _set_value(config, config.scenario, name, name, value)


def _set_option(config: Config, key: str, value: object) -> None:
    name, option = split_option(key, config.estimators)
    if not name:
        if isinstance(value, Sweep) or not (isinstance(value, Mapping) or "." in str(value)):
            raise InputError(f"estimators.{key} must be module.function, or be followed by an option.")
        config.estimators[key] = as_section(value)
    elif name in config.estimators or option == "_target_":
        _set_value(config, config.estimators.setdefault(name, {}), option, f"estimators.{key}", value)
    else:
        raise InputError(f"The study has no estimator '{name}'. {nearest(name, config.estimators)}")


def _set_value(config: Config, section: dict[str, object], name: str, axis: str, value: object) -> None:
    if isinstance(value, Sweep):
        config.grid[axis] = value.values
    else:
        config.grid.pop(axis, None)
        section[name] = value


def _nearest_key(key: str, config: Config, importer: Importer) -> str:
    parameters = list(Scenario(config, importer).signature.defaults) if config.scenario else []
    if key in parameters:
        return f"Did you mean 'scenario.{key}'?"
    section, dot, inner = key.partition(".")
    hint = nearest(section, [*KEYS, *([] if dot else parameters)])
    for name in parameters:
        hint = hint.replace(f"'{name}'", f"'scenario.{name}'")
    return hint.replace("'?", f".{inner}'?") if dot else hint


def _with(mapping: Mapping[str, object], path: list[str], value: object) -> dict[str, object]:
    """A copy of nested mappings, with the value at the end of ``path`` replaced."""
    first, *rest = path
    if not rest:
        return {**mapping, first: value}
    inner = mapping.get(first) or {}
    if not isinstance(inner, Mapping):
        raise InputError(f"Cannot set {'.'.join(path)}, since {first} is not a mapping.")
    return {**mapping, first: _with(inner, rest, value)}
