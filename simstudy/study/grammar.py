"""The values on a command line: Hydra's override grammar, with anything else taken as text."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from simstudy.contract import InputError
from simstudy.study.grid import refuse_too_many

# Hydra's numbers, and also those with leading zeros.
_DIGITS = r"\d(?:_?\d)*"
_WHOLE = re.compile(rf"[-+]?{_DIGITS}")
_REAL = re.compile(rf"[-+]?(?:(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?{_DIGITS})?|(?ai:inf|nan))")
_CONSTANTS = {"true": True, "false": False, "null": None}
_ROUNDING = 1e-14  # of a range's values, relative to its larger end


@dataclass(frozen=True)
class Sweep:
    values: Any


def split_words(words: Iterable[str]) -> dict[str, str]:
    """``key=value`` words, each split at its first ``=``."""
    pairs: dict[str, str] = {}
    key = ""
    for word in words:
        if key and _depth(pairs[key]) > 0 and "=" not in word:  # the shell split {a: 1, b: 2}
            pairs[key] += " " + word
            continue
        key, equals, value = word.partition("=")
        key = key.lstrip("+")
        if not equals or not key:
            raise InputError(f"Expected key=value, not '{word}'.")
        if key in pairs:
            raise InputError(f"'{key}' is given twice.")
        pairs[key] = value
    return pairs


def split_commas(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    pieces = [""]
    for piece in text.split(","):
        quoted = pieces[-1].lstrip()[:1] in ("'", '"') and pieces[-1].count(pieces[-1].lstrip()[0]) % 2
        if _depth(pieces[-1]) > 0 or quoted:
            pieces[-1] += "," + piece
        else:
            pieces.append(piece)
    return [piece.strip() for piece in pieces[1:]]


def split_items(text: str) -> list[str]:
    """The items of ``a,b`` or ``[a,b]``, with any quotes that they have."""
    inner = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    return [item for item in split_commas(inner) if item]


def split_list(text: str) -> list[str]:
    """Literal names, given as ``a,b`` or ``[a,b]``."""
    return [unquoted(name) for name in split_items(text)]


def unquoted(text: str) -> str:
    return re.sub(r"""^(['"])(.*)\1$""", r"\2", text)


def parse_scalar(text: str) -> Any:
    """Read one unquoted word, of a command line or of a study file.

    Parameters
    ----------
    text
        The word, without surrounding space.

    Returns
    -------
    Any
        A decimal number, a boolean for true or false, None for null, or else the text itself.
    """
    if _WHOLE.fullmatch(text):
        return int(text)
    if _REAL.fullmatch(text):
        return float(text)
    return _CONSTANTS.get(text.lower(), text)


def parse_value(text: str) -> Any:
    """One value, or a :class:`Sweep` for a comma list or ``range()``."""
    pieces = [_parse_piece(piece) for piece in split_commas(text)]
    if len(pieces) == 1:
        return pieces[0]
    if "" in pieces:
        raise InputError(f"'{text}' has an empty value. Leave no space after a comma.")
    return Sweep([value for piece in pieces for value in (piece.values if isinstance(piece, Sweep) else [piece])])


def parse_mapping(text: str) -> dict[str, object]:
    """``{label: number, ...}``, with each label as typed.

    Hydra's parser cannot serve for the labels: it takes 1.1 and 1.10 for one key, and refuses ``b[1]`` or a quoted key.
    """
    if not text.endswith("}"):
        raise InputError(f"Cannot read '{text}'. Check its brackets.")
    entries = [entry.rpartition(":") for entry in split_items(text[1:-1])]
    mapping = {unquoted(label.strip()): parse_scalar(value.strip()) for label, _, value in entries}
    if "" in mapping or len(mapping) < len(entries):
        raise InputError(f"Each entry of '{text}' needs a label of its own, as in {{a: 1, b: 2}}.")
    return mapping


def _parse_piece(text: str) -> object:
    if not isinstance(scalar := parse_scalar(text), str):  # spares the common case the parser's start-up
        return scalar

    from hydra.core.override_parser.types import RangeSweep
    from hydra.errors import HydraException

    try:
        override = _parser().parse_override(f"key={text}")
    except HydraException:
        if text.startswith("[") and text.endswith("]"):
            return [_parse_piece(item) for item in split_commas(text[1:-1])]
        if text.startswith(("range(", "choice(", "{")) or (text.startswith("[") and _depth(text)):
            raise InputError(f"Cannot read '{text}'. Check its brackets and arguments.") from None
        return text
    if not override.is_sweep_override():
        return _from_hydra(override._value)  # value() would not tell which text was quoted
    if isinstance(sweep := override.value(), RangeSweep):
        if sweep.step == 0:
            raise InputError(f"{text} has a step of 0.")
        refuse_too_many(((sweep.stop or 0) - (sweep.start or 0)) / sweep.step, text)
    if not (override.is_range_sweep() or override.is_choice_sweep()):
        raise InputError(f"{text} is not a list of values. Use a comma list or range().")
    values = [_from_hydra(value) for value in override.sweep_iterator()]
    return Sweep(_without_end(values, sweep) if isinstance(sweep, RangeSweep) else values)


def _from_hydra(parsed: object) -> object:
    """Plain values. Hydra leaves a number with leading zeros as text."""
    from hydra.core.override_parser.types import QuotedString

    if isinstance(parsed, QuotedString):
        return parsed.text
    if isinstance(parsed, list):
        return [_from_hydra(item) for item in parsed]
    if isinstance(parsed, dict):
        return {_from_hydra(key): _from_hydra(item) for key, item in parsed.items()}
    return parse_scalar(parsed) if isinstance(parsed, str) and re.match(r"[-+]?0[\d_]", parsed) else parsed


def _without_end(values: list[Any], sweep: Any) -> list[object]:
    """Steps that should land on a range's end may fall short of it by their rounding error."""
    error = min(_ROUNDING * max(abs(sweep.start), abs(sweep.stop)), abs(sweep.step) / 2)
    return [value for value in values if abs(value - sweep.stop) > error]


@functools.cache
def _parser() -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser

    return OverridesParser.create()


def _depth(text: str) -> int:
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
