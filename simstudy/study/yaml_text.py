"""YAML whose unquoted values mean what they do on the command line.

By YAML 1.1's own rules ``-.5`` is text, ``1:1`` is 61, ``010`` is 8, and ``no`` and ``off`` are both false.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from simstudy.contract import InputError
from simstudy.study.grammar import parse_scalar

_UNQUOTED = "!unquoted"
_NOT_FINITE = re.compile(r"[-+]?\.inf|\.nan", re.IGNORECASE)
# OmegaConf takes ??? for a value yet to be given and has no escape for it, but a resolver may return it.
_QUESTION_MARKS = "${oc.select:_no_such_key_,'???'}"


def read_yaml(path: Path) -> DictConfig:
    """Read a study file, or one option of a config group.

    Parameters
    ----------
    path
        A YAML file that holds a mapping.

    Returns
    -------
    DictConfig
        Its content, with interpolations not yet resolved.
    """
    try:
        with path.open("rb") as file:  # PyYAML reads UTF-8 and UTF-16 from bytes
            content = yaml.load(file, _Loader)
        if not isinstance(content, dict | None):
            raise InputError(f"{path.name} must hold keys such as scenario and estimators.")
        return OmegaConf.create(content or {})
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{path.name}, line {line}: {error.problem}.{hint}") from None
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise InputError(f"{path.name} is not a YAML file in UTF-8: {first_line(error)}") from None


def resolve_yaml(config: DictConfig, path: Path) -> dict[str, Any]:
    """Plain values, with the interpolations filled in. ``path`` is named in errors."""
    try:
        return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise InputError(f"{path.name}: {first_line(error)}") from None


def dump_study(config: Mapping[str, object]) -> str:
    """The text of a study file that reads back to the same values, in block style and with the keys in order."""
    return yaml.dump(_escape_interpolations(config), Dumper=_Dumper, allow_unicode=True, sort_keys=False)


def _escape_interpolations(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escape_interpolations(item) for item in value]
    if not isinstance(value, str):
        return value
    # Backslashes are escapes only where they lead up to an interpolation.
    return _QUESTION_MARKS if value == "???" else re.sub(r"(\\*)\$\{", r"\1\1\\${", value)


def first_line(error: Exception) -> str:
    """An error's message, without the context that Hydra and OmegaConf add below it."""
    return str(error).partition("\n")[0]


def _unquoted_value(text: str) -> object:
    if text in ("", "~"):
        return None
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else parse_scalar(text)


class _Loader(yaml.SafeLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        if kind is yaml.ScalarNode and implicit[0] and value != "<<":  # << merges mappings
            return _UNQUOTED
        return super().resolve(kind, value, implicit)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        # Checked before merging, since a key may replace one that << brings in.
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if key.tag in (_UNQUOTED, self.DEFAULT_SCALAR_TAG):
                value = self.construct_object(key)
                if value in seen:
                    raise yaml.MarkedYAMLError(problem=f"found duplicate key {key.value}", problem_mark=key.start_mark)
                seen.add(value)
        return node


class _Dumper(yaml.SafeDumper):
    """It also quotes what YAML 1.1 would misread, so other programs read the same values."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if isinstance(_unquoted_value(text), str) else "'"
        # Outside double quotes, PyYAML writes this line break as it is and reads it as a space.
        return self.represent_scalar(self.DEFAULT_SCALAR_TAG, text, '"' if "\x85" in text else style)


_Loader.add_constructor(_UNQUOTED, lambda loader, node: _unquoted_value(node.value))
_Dumper.add_representer(str, _Dumper.represent_text)
