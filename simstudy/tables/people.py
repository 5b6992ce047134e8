"""Columns of data about people: arms, categories, counts and missing values."""

import functools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError
from simstudy.tables.columns import FALSE, TRUE, cell_key, parse_numbers

MAX_PEOPLE = 50_000_000
_NEARLY_NUMBER = re.compile(
    r"\s*[(\-−]?[$€£]?\s*\d+(?:[.,]\d{3})*(?:[.,]\d+)?\s*[)%€\-]?\s*"
)  # (0.5), 0.5-, 12% and $1,200
CODED = "coded"  # in a frame's attrs: for each column that fit made 0 and 1, the two labels


def two_valued(values: Any, treated: Any = (), position: int = 0) -> Any:
    """The values as 0 and 1 if they are two labels of which one is in ``treated``, or true and false, or yes and no.

    Otherwise None. If both labels are in ``treated``, the one at ``position`` counts. Missing values stay
    missing, and letter case is ignored.
    """
    codes, levels = pd.factorize(pd.Series(values))
    if len(levels) > 12:
        return None
    spelt = [spelling(level) for level in levels]
    labels = [spelling(label) for label in (treated if isinstance(treated, list | tuple) else [treated])]
    named = [label for label in labels if label in spelt]
    if named and len(set(spelt)) <= 2:
        ones = {named[min(position, len(named) - 1)]}
    elif set(spelt) <= TRUE | FALSE:
        ones = TRUE
    else:
        return None
    return np.array([*(level in ones for level in spelt), np.nan], float)[codes]


def as_numbers(values: Any, name: str, treated: Any = (), position: int = 0) -> Any:
    """Numbers as they are, and two-valued labels as 0 and 1."""
    if (coded := two_valued(values, treated, position)) is not None:
        return coded
    column = pd.Series(values).infer_objects()
    numbers, fault = (column, "") if pd.api.types.is_numeric_dtype(column) else parse_numbers(column, None)
    if not fault:
        return numbers.to_numpy(float, na_value=np.nan)
    levels = sorted(set(map(str, column.dropna())))
    if len(levels) <= 2 or (len(levels) <= 4 and not any(map(_NEARLY_NUMBER.fullmatch, levels))):
        held = ", ".join(map(repr, levels))
        raise InputError(f"Column '{name}' holds {held}. For two labels, name the one that means 1 with treated=.")
    raise InputError(f"Column '{name}' is not numeric: row {fault}")


def as_categories(values: Any, name: str, categorical: bool = False) -> tuple[Any, list[str]]:
    """Each value's place among the sorted levels, or −1 if it is missing, and those levels.

    Labels that differ only in case or spacing are one level, in its commonest spelling.
    Numbers come back as they are, with no levels.
    """
    values = pd.Series(values).infer_objects() if getattr(values, "dtype", object) == np.dtype(object) else values
    if values.dtype.kind in "fiub":
        return np.asarray(values, float), []
    codes, found = pd.factorize(values)
    texts = [str(level) for level in found.tolist()]
    keys = [cell_key(text) for text in texts]
    numeric = [isinstance(key, float) for key in keys]
    if all(numeric):
        return np.array([*keys, np.nan])[codes], []
    # Mostly numbers: a typing error must not turn a measurement into dozens of categories.
    if (
        not categorical
        and np.mean([known or bool(_NEARLY_NUMBER.fullmatch(text)) for known, text in zip(numeric, texts, strict=True)])
        > 0.5
    ):
        odd = texts[numeric.index(False)]
        raise InputError(f"Column '{name}' holds numbers, and also '{odd}'. Correct it, or say categorical={name}.")
    return _merge_spellings(codes, texts)


def as_levels(values: Any) -> tuple[Any, list[str]]:
    """As :func:`as_categories`, for a column that is known to be a category: numbers are levels too."""
    codes, found = pd.factorize(values)
    return _merge_spellings(codes, [str(level) for level in found.tolist()])


def _merge_spellings(codes: Any, texts: list[str]) -> tuple[Any, list[str]]:
    spelt = [spelling(text) for text in texts]
    places = {key: place for place, key in enumerate(sorted(set(spelt)))}
    counts = np.bincount(codes + 1)[1:] if len(places) < len(spelt) else [0] * len(spelt)
    labels = {key: text.strip() for _, text, key in sorted(zip(counts, texts, spelt, strict=True))}
    return np.array([*(places[key] for key in spelt), -1])[codes], [labels[key] for key in places]


def as_groups(values: Any, name: str) -> tuple[Any, tuple[Any, ...]]:
    """Each value's place among the sorted identifiers, or −1 if it is missing, and those.

    Identifiers that differ only in case may be one group mistyped or two groups, so they are refused.
    """
    codes, found = pd.factorize(values if hasattr(values, "dtype") else np.asarray(values, object), sort=True)
    labels = tuple(found.tolist())
    seen: dict[str, str] = {}
    for label in labels if labels and isinstance(labels[-1], str) else ():
        if (other := seen.setdefault(str(label).strip().casefold(), label)) != label:
            raise InputError(
                f"Column '{name}' has both '{other}' and '{label}'. Spell them alike, or number the groups."
            )
    return codes, labels


def whole_counts(counts: Any, option: str, name: str) -> Any:
    if not (np.isfinite(counts) & (counts >= 0) & (counts == np.round(counts))).all():
        raise InputError(f"{option}={name} must hold counts of people: whole numbers, none negative.")
    return counts


def repeats(counts: Any, name: str) -> Any:
    """Each row's position, as many times as its count says."""
    counts = whole_counts(as_numbers(counts, name), "weights", name)
    if counts.sum() > MAX_PEOPLE:
        raise InputError(f"weights={name} counts {counts.sum():,.0f} people, and the limit is {MAX_PEOPLE:,}.")
    return np.repeat(np.arange(len(counts)), counts.astype(np.int64))


def complete_rows(table: pd.DataFrame, names: Sequence[Any]) -> tuple[pd.DataFrame, str]:
    """The rows with a value in each of these columns, and a sentence about the others."""
    dropped, note = dropped_rows({name: table[name].isna().to_numpy() for name in names})
    return table[~dropped] if note else table, note


def dropped_rows(missing: Mapping[Any, Any]) -> tuple[Any, str]:
    """From where each column is missing, the rows to drop, and a sentence that counts them."""
    dropped = np.any(list(missing.values()), axis=0)
    if not dropped.any():
        return dropped, ""
    where = ", ".join(f"{name}: {gaps.sum():,}" for name, gaps in missing.items() if gaps.any())
    if dropped.all():
        raise InputError(f"Every row has a missing value ({where}).")
    return dropped, f"Dropped {dropped.sum():,} of {len(dropped):,} rows for missing values ({where})."


def spelling(level: Any) -> str:
    """Equal for labels that differ only in letter case, spacing or how a number is written."""
    return _spelling(str(level))


@functools.lru_cache(maxsize=4096)
def _spelling(text: str) -> str:
    key = cell_key(text)
    return (
        f"{key:.12g}"
        if isinstance(key, float)
        else " ".join(unicodedata.normalize("NFKC", str(key)).casefold().split()).rstrip(".")
    )
