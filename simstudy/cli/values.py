"""The text after an option's ``=``, as the kind of value that the option takes."""

import enum
from collections.abc import Iterable
from typing import Any

from simstudy.naming import EXTRA_PREFIX, MEASURE_PREFIX
from simstudy.study.grammar import Sweep, parse_scalar, parse_value, split_commas, split_items, split_list, unquoted
from simstudy.study.targets import Importer


class Kind(enum.Enum):
    TEXT = enum.auto()  # as typed, since a column's name or a formula may look like anything
    VALUE = enum.auto()  # as in a study's overrides, where a sweep is a list
    NAMES = enum.auto()  # a list of texts, several lists, or a mapping
    NUMBERS = enum.auto()  # likewise, with numbers and ranges read as such. Other words, and quoted ones, stay text


def read_value(text: str, kind: Kind) -> Any:
    if kind is Kind.TEXT:
        return text
    if kind is Kind.VALUE or text.startswith("{"):
        value = parse_value(text)
        return value.values if isinstance(value, Sweep) else value
    lists = split_commas(text)
    if len(lists) > 1 and all(piece.startswith("[") and piece.endswith("]") for piece in lists):
        return [split_list(piece) for piece in lists]
    if kind is Kind.NAMES:
        return split_list(text)
    return [number for word in split_items(text) for number in _numbers(word)]


def import_measures(names: Iterable[str], folder: str | None = None) -> list[Any]:
    """A name with a module, such as ``my_measures.sign_error``, is a user's function."""
    return [Importer(folder).function(name) if _is_function(name) else name for name in names]


def _is_function(measure: str) -> bool:
    return "." in measure.partition("[")[0] and not measure.startswith((MEASURE_PREFIX, EXTRA_PREFIX))


def _numbers(word: str) -> list[Any]:
    if word.startswith(("range(", "choice(")):
        return list(parse_value(word).values)
    value = parse_scalar(word)
    return [value if type(value) in (int, float) else unquoted(word)]  # A column may be called true or '1.10'.
