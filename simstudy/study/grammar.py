"""The values on a command line: Hydra's override grammar, with anything else taken as text."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from simstudy.contract import InputError
from simstudy.study.grid import refuse_too_many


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


def split_list(text: str) -> list[str]:
    """Literal names, given as ``a,b`` or ``[a,b]``."""
    inner = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    return [re.sub(r"""^(['"])(.*)\1$""", r"\2", name) for name in split_commas(inner) if name]


def parse_value(text: str) -> Any:
    """One value, or a :class:`Sweep` for a comma list or ``range()``."""
    if re.fullmatch(r"\d{1,18}", text):  # spares the common case the parser's start-up
        return int(text)
    pieces = [_parse_piece(piece) for piece in split_commas(text)]
    if len(pieces) == 1:
        return pieces[0]
    if "" in pieces:
        raise InputError(f"'{text}' has an empty value. Leave no space after a comma.")
    return Sweep([value for piece in pieces for value in (piece.values if isinstance(piece, Sweep) else [piece])])


def _parse_piece(text: str) -> Any:
    from hydra.core.override_parser.types import RangeSweep, Transformer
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
        return override.value()
    if isinstance(sweep := override.value(), RangeSweep):
        if sweep.step == 0:
            raise InputError(f"{text} has a step of 0.")
        refuse_too_many(((sweep.stop or 0) - (sweep.start or 0)) / sweep.step, text)
    if not (override.is_range_sweep() or override.is_choice_sweep()):
        raise InputError(f"{text} is not a list of values. Use a comma list or range().")
    return Sweep(list(override.sweep_iterator(Transformer.encode)))


@functools.cache
def _parser() -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser

    return OverridesParser.create()


def _depth(text: str) -> int:
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
