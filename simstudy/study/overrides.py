"""Changes to a study's config, from the command line or from Python. None is ever ignored."""

from collections.abc import Iterable, Mapping
from typing import Any

from simstudy.contract import InputError, nearest
from simstudy.study.build import Scenario
from simstudy.study.config import load_group
from simstudy.study.flags import read_flags
from simstudy.study.grammar import Sweep, parse_value, split_list, split_words
from simstudy.study.grid import read_rows
from simstudy.study.settings import KEYS
from simstudy.study.signature import REQUIRED
from simstudy.study.targets import Importer

_LITERAL = {
    "output",
    "published",
    "published.file",
    "name",
    "description",
    "modules",
    "backend.address",
    "shard",
}
_LISTS = {"estimators", "estimands", "common_random_numbers"}
_SECTIONS = {"backend": "name", "published": "file", "precision": ""}  # with the key that a bare value sets
_FIGURE_FLAGS = ("drop_outliers",)


def parse_overrides(words: Iterable[str]) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for key, text in split_words(words).items():
        if text == "null":
            overrides[key] = None
        elif key in _LITERAL:
            overrides[key] = text
        elif key in _LISTS:
            overrides[key] = split_list(text)
        else:
            overrides[key] = parse_value(text)
    return overrides


def apply_overrides(config: dict[str, Any], overrides: Mapping[str, Any], importer: Importer) -> None:
    """Change ``config`` in place. A :class:`Sweep` makes an axis, and one value replaces an axis."""
    _normalise(config)
    # Whole sections first, so that the keys inside them apply to the new ones.
    for key in sorted(overrides, key=lambda key: ("." in key, not key.endswith("_target_"))):
        value = overrides[key]
        section, _, inner = key.partition(".")
        if section == "grid" and inner:
            section = "estimators" if inner.startswith("estimators.") else "scenario"
            inner = inner.removeprefix(f"{section}.")
            if f"{section}.{inner}" in overrides:
                raise InputError(f"'{inner}' is given twice.")
            value = _axis(value)
        if section == "scenario" and inner:
            _set_parameter(config, inner, value, importer, pin="published" not in overrides)
        elif section == "estimators" and inner:
            _set_option(config, inner, value)
        elif section not in KEYS or (inner and section not in _SECTIONS):
            raise InputError(f"Unknown key '{key}'. {_nearest_key(key, config, importer)}")
        elif isinstance(value, Sweep):
            raise InputError(f"{key} takes one value. Only scenario parameters and estimator options sweep.")
        elif inner:
            current = config.get(section) or {}
            current = current if isinstance(current, Mapping) else {_SECTIONS[section]: current}
            config[section] = _with(current, inner.split("."), value)
        else:
            _set_section(config, key, value)
    _read_other_flags(config, importer)


def _read_other_flags(config: dict[str, Any], importer: Importer) -> None:
    """Read yes, no, on and off in the sections that no function's signature checks."""

    def with_parameters(section: Any, key: str) -> Any:
        if not isinstance(section, Mapping) or not isinstance(section.get(key), Mapping):
            return section
        signature, values = Scenario(config, importer).signature, {}
        for name, value in section[key].items():
            parameter = str(name).removeprefix("scenario.")
            if key == "where" and isinstance(value, list):  # any one of these values
                values[name] = [signature.with_flags(parameter, item) for item in value]
            else:
                values[name] = signature.with_flags(parameter, value)
        return {**section, key: values}

    if "published" in config:
        config["published"] = with_parameters(config["published"], "parameters")
    if isinstance(figures := config.get("figures"), list | tuple):
        config["figures"] = [with_parameters(_with_figure_flags(figure), "where") for figure in figures]


def _with_figure_flags(figure: Any) -> Any:
    if not isinstance(figure, Mapping):
        return figure
    return {name: read_flags(value, bool) if name in _FIGURE_FLAGS else value for name, value in figure.items()}


def _normalise(config: dict[str, Any]) -> None:
    """Give the sections that have several spellings their one form."""
    for key in ("scenario", "estimators"):
        _set_section(config, key, config.pop(key, None))
    _set_section(config, "grid", config.get("grid"))
    for key in ("cells", "exclude"):
        _set_section(config, key, config.get(key))


def _set_section(config: dict[str, Any], key: str, value: Any) -> None:
    if key == "scenario":
        if isinstance(value, str) and "." not in value:
            value = load_group("scenario", value, config.get("modules"))
        value = value and _section(value)
    elif key == "estimators":
        value = _select(config, value or {})
    elif key == "backend" and isinstance(value, str):
        value = load_group("backend", value)
    elif key == "grid":
        if not isinstance(value or {}, Mapping):
            raise InputError("grid must map parameters to lists of values.")
        axes = {str(name).removeprefix("scenario."): axis for name, axis in (value or {}).items()}
        value = {name: _file_axis(axis) for name, axis in axes.items() if axis is not None}
    elif key in ("cells", "exclude"):
        value = [] if value is None else read_rows(value, key)
    config[key] = value


def _select(config: dict[str, Any], wanted: Any) -> dict[str, Any]:
    """The estimators by name, from the study first and then from the bundled ones."""
    present = config.get("estimators") or {}
    if isinstance(wanted, Mapping):
        entries = [(str(name), entry) for name, entry in wanted.items() if entry is not None]
    else:
        listed = wanted if isinstance(wanted, list | tuple) else [wanted]
        entries = [(entry if isinstance(entry, str) else _function_name(entry), entry) for entry in listed]
    chosen = {}
    for name, entry in entries:
        if name in chosen:
            raise InputError(f"Two estimators are named '{name}'. Give each a name of its own.")
        if isinstance(entry, str) and (entry in present or "." not in entry):
            entry = present.get(entry) or load_group("estimators", entry, config.get("modules"), present)[entry]
        chosen[name] = _section(entry)
    for name in present.keys() - chosen.keys():
        config["grid"] = {k: axis for k, axis in config["grid"].items() if not k.startswith(f"estimators.{name}.")}
    return chosen


def _set_parameter(config: dict[str, Any], key: str, value: Any, importer: Importer, pin: bool) -> None:
    name, *path = key.split(".")
    config["scenario"] = config["scenario"] or {}
    if name != "_target_" and (path or (pin and config.get("published"))):
        scenario = Scenario(config, importer)
        before = scenario.values.get(name, scenario.signature.defaults.get(name, REQUIRED))
        swept = name in config["grid"] or any(name in cell for cell in config["cells"])
        if path:
            if swept or not isinstance(before, Mapping) or path[0] not in before:
                hint = nearest(path[0], before) if isinstance(before, Mapping) and not swept else ""
                raise InputError(f"Cannot set scenario.{key}. {hint or f'Give scenario.{name} whole.'}")
            if isinstance(value, Sweep):
                value = Sweep([_with(before, path, item) for item in value.values])
            else:
                value = _with(before, path, value)
        if pin and config.get("published") and not swept and before is not REQUIRED:
            # The published figures are for the study as its file has it.
            published = config["published"]
            config["published"] = {
                **published,
                "parameters": {name: before, **published.get("parameters", {})},
            }
    config["cells"] = [{k: item for k, item in cell.items() if k != name} for cell in config["cells"]]
    _set_value(config, config["scenario"], name, name, value)


def _set_option(config: dict[str, Any], key: str, value: Any) -> None:
    name, _, option = key.rpartition(".")
    if not name:
        if isinstance(value, Sweep) or not (isinstance(value, Mapping) or "." in str(value)):
            raise InputError(f"estimators.{key} must be module.function, or be followed by an option.")
        config["estimators"][key] = _section(value)
    elif name in config["estimators"] or option == "_target_":
        _set_value(config, config["estimators"].setdefault(name, {}), option, f"estimators.{key}", value)
    else:
        raise InputError(f"The study has no estimator '{name}'. {nearest(name, config['estimators'])}")


def _set_value(config: dict[str, Any], section: dict[str, Any], name: str, axis: str, value: Any) -> None:
    if isinstance(value, Sweep):
        config["grid"][axis] = value.values
    else:
        config["grid"].pop(axis, None)
        section[name] = value


def _nearest_key(key: str, config: dict[str, Any], importer: Importer) -> str:
    parameters = list(Scenario(config, importer).signature.defaults) if config["scenario"] else []
    if key in parameters:
        return f"Did you mean 'scenario.{key}'?"
    section, dot, inner = key.partition(".")
    hint = nearest(section, [*KEYS, *([] if dot else parameters)])
    for name in parameters:
        hint = hint.replace(f"'{name}'", f"'scenario.{name}'")
    return hint.replace("'?", f".{inner}'?") if dot else hint


def _axis(value: Any) -> Sweep:
    if isinstance(value, Sweep):
        return value
    return Sweep(value if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value])


def _file_axis(axis: Any) -> Any:
    return _axis(parse_value(axis)).values if isinstance(axis, str) and axis.startswith("range(") else axis


def _section(entry: Any) -> dict[str, Any]:
    # A parameter may be called inf or nan, which a file reads as numbers.
    return {str(name): value for name, value in entry.items()} if isinstance(entry, Mapping) else {"_target_": entry}


def _with(mapping: Mapping[str, Any], path: list[str], value: Any) -> dict[str, Any]:
    first, *rest = path
    return {**mapping, first: _with(mapping.get(first) or {}, rest, value) if rest else value}


def _function_name(function: Any) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))
