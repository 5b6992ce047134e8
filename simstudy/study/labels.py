"""The ``labels`` key and option: the printed names of parameters, their values, estimators and estimands."""

from collections.abc import Mapping

import yaml

from simstudy.contract import InputError

_EXAMPLE = "as in {n: Sample size, ols: Least squares, errors: {t: Heavy tails}}"
_SPELLINGS = {"scenario.": "", "estimators.": "estimator.", "estimands.": "estimand."}


def read_labels(given: object, key: str = "labels") -> dict[str, str]:
    """By ``NAME`` or ``NAME.VALUE``. A mapping inside the mapping gives the labels of values."""
    if not isinstance(given, Mapping):
        raise InputError(f"{key} must map names to text, {_EXAMPLE}.")
    labels = {}
    for name, entry in given.items():
        pairs = [(f"{name}.{_text(v)}", text) for v, text in entry.items()] if isinstance(entry, Mapping) else None
        for path, text in [(str(name), entry)] if pairs is None else pairs:
            if isinstance(text, bool) or not isinstance(text, str | int | float) or not str(text).strip():
                raise InputError(f"{key}.{path} must be some text, {_EXAMPLE}.")
            start = next((start for start in _SPELLINGS if path.startswith(start)), "")
            labels[_SPELLINGS.get(start, "") + path.removeprefix(start)] = " ".join(str(text).split())
    return labels


def is_a_label(key: str) -> bool:
    return key.partition(".")[0] == "labels"


def parse_labels(words: Mapping[str, str]) -> dict[str, str]:
    """Those among a command's words: ``labels.NAME=TEXT``, and ``labels={NAME: TEXT}``. All text is taken as typed."""
    try:
        whole = yaml.load(words.get("labels", "{}"), yaml.BaseLoader)
    except yaml.YAMLError:
        raise InputError(f"Cannot read labels={words['labels']}. Give one at a time: labels.NAME=TEXT.") from None
    single = {key.removeprefix("labels."): text for key, text in words.items() if key.startswith("labels.")}
    return read_labels(_split_at_colons(whole)) | read_labels(single)


def _split_at_colons(parsed: object) -> object:
    """YAML takes ``a:b`` for a key, where a command line means a key and its value."""
    if not isinstance(parsed, dict):
        return parsed
    return dict(
        key.split(":", 1) if item == "" and ":" in key else (key, _split_at_colons(item))
        for key, item in parsed.items()
    )


def _text(value: object) -> str:
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
