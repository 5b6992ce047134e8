"""Which columns of a table an estimator's options name."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from simstudy.contract import InputError, Role
from simstudy.fitting.request import Method, options_for
from simstudy.study.signature import REQUIRED
from simstudy.tables import alike, find_column, without_row_names


class Use(NamedTuple):
    """A text in one of an estimator's options."""

    text: str
    option: str
    role: Role | None
    is_default: bool


def uses_of(method: Method, option_sets: list[dict[str, Any]]) -> Iterator[Use]:
    """In the order of its signature."""
    for options in option_sets:
        given = options_for(method, options)
        for option, value in (method.signature.defaults | given).items():
            if value is REQUIRED or method.has_choices(option) or method.role(option) is Role.ORDER:
                continue
            for text in value if isinstance(value, list | tuple) else [value]:
                if isinstance(text, str):
                    yield Use(text, option, method.role(option), option not in given)


def categories_in(use: Use) -> list[str]:
    """The columns whose values it takes as labels, even if they look like numbers."""
    if use.role is Role.CATEGORY:
        return [use.text]
    return ["".join(found) for found in re.findall(r"\b(?:factor|C)\(\s*(?:`(.+?)`|([\w.]+))", use.text)]


def columns_used(uses: list[Use], frame: pd.DataFrame) -> dict[str, Use]:
    """Each column, with the use that decides its form: an option that names it comes before a formula."""
    columns = list(frame.columns)
    named: dict[str, Use] = {}
    mentioned: dict[str, Use] = {}
    for use in uses:
        if use.role is Role.FORMULA or (use.role is None and use.text not in columns):
            mentioned = dict.fromkeys(_columns_in(use.text, frame), use) | mentioned
        elif use.role is None:
            named.setdefault(use.text, use)
        elif use.is_default and use.text not in columns:
            listing = ", ".join(map(str, columns[:30]))
            raise InputError(f"Say which column is {use.option}=. The columns are: {listing}.")
        else:
            find_column(columns, use.text)
            named[use.text] = use
    for name, use in mentioned.items():
        # An option may have named it in another letter case.
        if not any(find_column(columns, text) == name for text in named):
            named[name] = use
    return named


def _columns_in(text: str, frame: pd.DataFrame) -> list[str]:
    """Those that a text names, in any letter case. A formula names its columns too, and its dot names them all."""
    columns = list(frame.columns)
    words = {text}
    if text not in columns and re.search(r"[~(:*+]", text):
        quoted = r"`(.+?)`|Q\(['\"](.+?)['\"]\)|'.*?'|\".*?\""
        # A word before a bracket is a function, and one before a lone = is a keyword. But x.mean() uses x.
        words |= {"".join(found) for found in re.findall(rf"{quoted}|\b([\w.]+)\b(?!\w|\s*\(|\s*=[^=])", text)}
        words |= set(re.findall(r"\b([\w.]+)\.\w+\s*\(", text))
        if re.search(r"[~+(*:]\s*\.(?![\w.])", text):
            words |= set(without_row_names(frame))
    named = {column for word in words for column in ([word] if word in columns else alike(columns, word))}
    return [column for column in dict.fromkeys(columns) if column in named]
