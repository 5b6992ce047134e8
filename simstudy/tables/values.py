"""One column's values as numbers, a category or identifiers. Nothing here knows of the other columns."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.tables.categories import Category, Floats, Variable, as_category, plain_level
from simstudy.tables.columns import parse_numbers
from simstudy.tables.spellings import LARGEST_EXACT_FLOAT, LONG_INTEGER, NUMBER, spell_a_number_twice, spelling

_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}\b")
# Such as (0.5), 0.5-, 12% and $1,200.
_NEARLY_NUMBER = re.compile(r"\s*[(\-−]?[$€£]?\s*\d+(?:[.,]\d{3})*(?:[.,]\d+)?\s*[)%€\-]?\s*")
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d*)(\.0)?", re.ASCII)


def as_written(column: Any, name: str, matrix: bool = False) -> Variable:
    """Numbers, or a level for each distinct label. Text is in alphabetical order, and a pandas category in its own."""
    values: Any = column.values if isinstance(column, pd.Series) else column
    if isinstance(values, pd.Categorical):
        levels = tuple(map(plain_level, values.categories.tolist()))
        return Category(values.codes.astype(np.int64), levels, bool(values.ordered))
    values = values if hasattr(values, "dtype") else np.asarray(values)
    is_numeric = values.dtype.kind in "fiub"
    if values.ndim != 1 and not (matrix and is_numeric and values.ndim == 2):
        raise InputError(f"Column '{name}' must hold one value for each row.")
    if is_numeric:
        # pandas' own arrays have a missing value that NumPy cannot convert.
        numbers = np.asarray(values.to_numpy(float, na_value=np.nan) if hasattr(values, "isna") else values, float)
        if values.dtype.kind in "fb" or not (np.abs(numbers) > LARGEST_EXACT_FLOAT).any():
            return numbers
        return as_groups(values, name)  # no measurement has that many digits
    try:
        codes, found = pd.factorize(values)
    except TypeError:  # its cells hold lists or arrays
        codes, found = pd.factorize(pd.Series(values).map(repr, na_action="ignore"))
    texts = [str(level).strip() for level in found.tolist()]
    are_numbers = all(map(_is_number, texts))
    if are_numbers and not spell_a_number_twice(texts):
        return np.array([*(float(spelling(text)) for text in texts), np.nan])[codes]
    levels = tuple(sorted(set(texts), key=lambda text: (spelling(text), text)))
    if are_numbers:
        levels = tuple(sorted(levels, key=lambda text: float(spelling(text))))
    places = {text: place for place, text in enumerate(levels)}
    return Category(np.array([*map(places.__getitem__, texts), -1])[codes], levels)


def refuse_doubtful_text(category: Category, name: str) -> None:
    """A typing error must not turn a measurement into dozens of categories, and dates could be either."""
    texts = [str(level) for level in category.levels]
    if texts and all(map(_DATE.match, texts)):
        raise InputError(f"Column '{name}' holds dates. Turn them into numbers, or say categorical={name}.")
    numeric = [bool(NUMBER.fullmatch(text)) for text in texts]
    if all(numeric) and spell_a_number_twice(texts):
        raise InputError(
            f"Column '{name}' is text in which one number has two spellings, as with 1.1 and 1.10. "
            f"Turn it into numbers, or say categorical={name}."
        )
    nearly = sum(known or bool(_NEARLY_NUMBER.fullmatch(text)) for known, text in zip(numeric, texts, strict=True))
    if nearly > len(texts) / 2 and not all(numeric):
        odd = texts[numeric.index(False)]
        raise InputError(f"Column '{name}' holds numbers, and also '{odd}'. Correct it, or say categorical={name}.")


def read_column(column: Any, name: str, categorical: bool = False) -> Variable:
    """Values that code has made, such as a term of a formula, or new rows for a fitted model."""
    variable = as_written(column, name)
    if isinstance(variable, Category) and not categorical and not is_categorical(column):
        refuse_doubtful_text(variable, name)
    return as_category(variable) if categorical else variable


def as_numbers(column: Any, name: str, decimal: str | None = None) -> Floats:
    """Numbers, however they are written, with yes and no as 1 and 0."""
    variable = as_written(column, name)
    if not isinstance(variable, Category):
        return variable
    if (ones := variable.ones()) is not None:
        return variable.with_values(ones)
    levels = [str(level) for level in variable.observed().levels]
    if is_categorical(column):
        raise InputError(
            f"Column '{name}' is a category. Make it numeric, or name the one of two labels that is 1 with treated=. "
            f"If it has value labels, codes={name} gives the numbers behind them."
        )
    numbers, fault = parse_numbers(pd.Series(column), decimal)
    if not fault:
        return np.asarray(numbers.to_numpy(float, na_value=np.nan))
    hint = ""
    if len(levels) <= 4 and not any(NUMBER.fullmatch(text) or _NEARLY_NUMBER.fullmatch(text) for text in levels):
        hint = f" It holds {', '.join(map(repr, levels))}. For two labels, name the one that means 1 with treated=."
    raise InputError(f"Column '{name}' is not numeric: row {fault}{hint}")


def as_groups(column: Any, name: str) -> Category:
    """Identifiers, sorted. They are never rounded, and text such as 007 or 1.10 stays as it is."""
    codes, found = pd.factorize(column if hasattr(column, "dtype") else np.asarray(column, object), sort=True)
    labels: Sequence[Any] = found.tolist()
    if found.dtype.kind == "f":
        if len(labels) and max(-labels[0], labels[-1]) >= LARGEST_EXACT_FLOAT:
            raise InputError(
                f"Column '{name}' holds identifiers such as {labels[-1]:.0f} as decimal numbers, which keep only 15 "
                "digits, so different ones may have become equal. Store them as text."
            )
        labels = list(map(plain_level, labels))
    whole_numbers = (isinstance(label, str) and _WHOLE_NUMBER.fullmatch(label) for label in labels)
    if not is_categorical(column) and all(whole_numbers):
        numbers = [int(label.removesuffix(".0")) for label in labels]
        labels = sorted(set(numbers))
        places = {number: place for place, number in enumerate(labels)}
        codes = np.array([*map(places.__getitem__, numbers), -1])[codes]
    return Category(codes.astype(np.int64, copy=False), tuple(labels))


def is_categorical(column: object) -> bool:
    return isinstance(getattr(column, "dtype", None), pd.CategoricalDtype)


def _is_number(text: str) -> bool:
    return bool(NUMBER.fullmatch(spelling(text))) and not LONG_INTEGER.fullmatch(text)
