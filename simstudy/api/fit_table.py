"""The table that ``fit`` gives its estimators: complete rows, one a person, with two-valued labels as 0 and 1."""

import re
import typing
from collections.abc import Mapping
from typing import Any

import pandas as pd

from simstudy.api.fit_request import ROLES, Method, options_for
from simstudy.contract import InputError, listed, nearest
from simstudy.study.signature import REQUIRED
from simstudy.tables import CODED, alike, complete_rows, find_column, numbers, repeats, spelling, two_valued

_ARMS = ("assigned", "received", "treatment")
_DEFAULT_ROLES = {"outcome": "y", "assigned": "z", "received": "s", "treatment": None}


def prepare_table(
    table: pd.DataFrame, methods: list[Method], option_sets: list[dict[str, Any]], own: Mapping[str, Any]
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Each method's table, with no missing value in a column that any fit uses; and what was done to get that."""
    weights, cluster = own.get("weights"), own.get("cluster")
    if weights and any(value == weights for value in option_sets[0].values() if isinstance(value, str)):
        raise InputError(f"'{weights}' is given as weights and in another option too, which would count it twice.")
    required, mentioned = _texts(list(table.columns), methods, option_sets)
    required, labels = [*filter(None, [weights, cluster]), *required], dict(table.attrs.get("labels", {}))
    for name in required:
        column = find_column(table.columns, name)
        table = table if column == name else table.assign(**{name: table[column]})
        labels[name] = labels.get(column, {})
    used = list(dict.fromkeys([*required, *_columns_named(mentioned, list(table.columns))]))
    if not set(used) - {weights, cluster}:  # the estimators read what they like
        used = list(table.columns)

    def complete(table: pd.DataFrame, tolerated: set[str]) -> pd.DataFrame:
        return complete_rows(table, [name for name in used if name not in tolerated])[0] if dropped else table

    dropped = complete_rows(table, used)[1]
    tolerated = {method.name: method.tolerates_missing(option_sets[0]) for method in methods}
    table = complete(table, set().union(*tolerated.values()))
    taken = {key: default for key, default in _DEFAULT_ROLES.items() if any(method.takes(key) for method in methods)}
    roles = {option_sets[0].get(key, default): key for key, default in taken.items()}
    measured = [name for name in used if name not in (weights, cluster)]
    table, coded = _code_arms(table, measured, roles, own.get("treated", []), labels)
    for name in own.get("categorical", ()):
        if not (same := [column for column in measured if spelling(column) == spelling(name)]):
            raise InputError(f"categorical names '{name}', which no fit uses. {nearest(name, measured)}")
        table = table.astype(dict.fromkeys(same, "category"))
    if weights:
        table = table.iloc[repeats(table[weights], weights)]
    counted = complete(table, set())
    size = f"{len(counted):,} {'people' if weights else 'rows'}"
    size += f" in {counted[cluster].nunique():,} clusters." if cluster else "."
    tables = {method: complete(table, names) if names else counted for method, names in tolerated.items()}
    return tables, [size, *filter(None, [dropped]), *coded]


def _texts(columns: list[Any], methods: list[Method], option_sets: list[dict[str, Any]]) -> tuple[list[str], list[str]]:
    """The options' texts that must be columns, and those that may name some."""
    required: list[str] = []
    mentioned: list[str] = []
    for options in option_sets:
        required += listed(options.get("treatment"))
        for method in methods:
            for key, value in (method.signature.defaults | options_for(method, options)).items():
                items = value if isinstance(value, list | tuple) else [value]
                texts = [text for text in items if isinstance(text, str)]
                if key in ROLES and value is not REQUIRED and key not in options and not set(texts) <= set(columns):
                    raise InputError(
                        f"Say which column is {key}=. The columns are: {', '.join(map(str, columns[:30]))}."
                    )
                if typing.get_origin(method.signature.annotations.get(key)) is not typing.Literal:
                    (required if key in ROLES else mentioned).extend(texts)
    return required, mentioned


def _columns_named(texts: list[str], columns: list[Any]) -> list[Any]:
    """Those that options name, in any letter case. A formula names its columns too, and its dot names them all."""
    words = set(texts)
    for text in (text for text in texts if text not in columns and re.search(r"[~(:*+]", text)):
        if re.search(r"[~+(]\s*\.(?![\w.])", text):
            return columns
        quoted = r"`(.+?)`|Q\(['\"](.+?)['\"]\)|'.*?'|\".*?\""
        words |= {"".join(found) for found in re.findall(rf"{quoted}|\b([\w.]+)\b(?!\s*\()", text)}
    named = {column for word in words for column in ([word] if word in columns else alike(columns, word))}
    return [column for column in columns if column in named]


def _code_arms(
    table: pd.DataFrame, names: list[str], roles: Mapping[Any, str], treated: list[str], labels: Mapping[str, Any]
) -> tuple[pd.DataFrame, list[str]]:
    """Two-valued labels as 0 and 1, and a note for each. ``labels`` are a Stata or SPSS file's value labels."""
    notes, unused = [], {spelling(label): label for label in treated}
    for name in names:
        is_arm = roles.get(name) in _ARMS
        column = _in_users_words(table[name], labels.get(name, {}), set(map(spelling, treated)), is_arm)
        is_text = column.dtype.kind not in "fiu"
        # Among numbers, treated= speaks only of the arms: an outcome coded 1 and 2 must keep its direction.
        coded = two_valued(column, treated, roles.get(name) == "received") if is_text or (is_arm and treated) else None
        if coded is None:
            if is_text and roles.get(name) == "outcome" and column.nunique() > 4:
                numbers(table, name)  # names the row at fault
            continue
        table = table.assign(**{name: coded})
        zero, one = (column[coded == code].mode().tolist()[:1] for code in (0, 1))
        for label in one:
            unused.pop(spelling(label), None)
        if one and not (column.dtype.kind in "fiub" and (column == coded).all()):
            notes.append(f"In {name}, {one[0]} is {'1' if is_text else 'the treated code'}.")
            if zero:
                table.attrs[CODED] = table.attrs.get(CODED, {}) | {name: zero + one}
    for label in unused.values():
        held = sorted({str(value) for name in names if roles.get(name) in _ARMS for value in table[name].unique()[:4]})
        hint = f"The arms hold: {', '.join(held)}." if held else "In a formula, C(column, baseline) chooses a baseline."
        raise InputError(f"treated={label} is not one of the two values of any column. {hint}")
    return table, notes


def _in_users_words(column: pd.Series, labels: Mapping[Any, Any], treated: set[str], is_arm: bool) -> pd.Series:
    """A labelled column as its labels or as its codes, whichever ``treated`` names."""
    if treated & set(map(spelling, labels.values())):
        return column.replace(labels)
    if is_arm and treated & set(map(spelling, labels)):
        return column.replace({label: spelling(code) for code, label in labels.items()})
    return column
