"""Which column of a table of estimates holds what, and patterns that stand for several columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from simstudy.contract import InputError, listed

Columns = str | Sequence[str] | None
_OF_EACH_ESTIMATE = ("estimate", "p_value", "reject", "se", "variance", "df", "lower", "upper", "truth", "seconds")


@dataclass(frozen=True)
class Roles:
    """:func:`simstudy.from_estimates` explains each."""

    estimate: Columns = None
    se: Columns = None
    df: Columns | float = None
    lower: Columns = None
    upper: Columns = None
    p_value: Columns = None
    truth: Columns | float | Mapping[Any, float] = None
    estimator: Columns = None
    estimand: Columns = None
    replication: str | None = None
    by: Columns = None
    two_rays: bool = False
    variance: Columns = None
    reject: Columns = None
    element: str | None = None
    seconds: Columns = None
    extras: Columns = None


ROLE_NAMES = tuple(Roles.__dataclass_fields__)


def expand_wildcards(roles: Roles, columns: Sequence[object]) -> tuple[Roles, list[str]]:
    """The roles with each pattern, such as ``se_*``, as its columns; and the texts that the ``*`` stands for.

    The roles' columns are paired by those texts, and never by their order in the table.
    """
    names = [name for name in columns if isinstance(name, str)]
    given = {role: getattr(roles, role) for role in _OF_EACH_ESTIMATE}
    patterns = {role: text for role, value in given.items() if (text := _pattern(value, names))}
    if not patterns:
        return roles, []
    first = next(role for role, value in given.items() if value is not None)
    if first not in patterns:
        raise InputError(f"{min(patterns)}={patterns[min(patterns)]} is a pattern, so {first} must be one too.")
    named = {name for value in vars(roles).values() for name in listed(value) if isinstance(name, str)}
    found: dict[str, dict[str, str]] = {}
    # The longest pattern chooses first, so that b_* leaves b_*_se its own columns.
    for role in sorted(patterns, key=lambda role: -len(patterns[role])):
        found[role] = _matches(patterns[role], [name for name in names if name not in named])
        named |= set(found[role].values())
        if not found[role]:
            raise InputError(f"No column matches {role}={patterns[role]}. The columns are: {', '.join(names[:30])}.")
    expanded: dict[str, Any] = {}
    for role, matches in found.items():
        by_stem = {stem.casefold(): name for stem, name in matches.items()}
        by_stem = by_stem if len(by_stem) == len(matches) else {}
        expanded[role] = [matches.get(stem) or by_stem.get(stem.casefold()) for stem in found[first]]
        if lacking := [stem for stem, name in zip(found[first], expanded[role], strict=True) if name is None]:
            absent = patterns[role].replace("*", lacking[0])
            raise InputError(f"{first} matches {found[first][lacking[0]]}, but there is no {absent}. List the columns.")
    return replace(roles, **expanded), list(found[first])


def _pattern(value: object, names: Sequence[str]) -> str | None:
    patterns = [text for text in listed(value) if isinstance(text, str) and "*" in text and text not in names]
    if patterns and (len(listed(value)) > 1 or patterns[0].count("*") > 1):
        raise InputError(f"A role takes one pattern with one *, such as se_*, and not {value}.")
    return patterns[0] if patterns else None


def _matches(pattern: str, names: Sequence[str]) -> dict[str, str]:
    """Each matching column, by the text that the * stands for."""
    expression = re.compile("(.+)".join(map(re.escape, pattern.split("*"))), re.IGNORECASE)
    return {match[1]: name for name in names if (match := expression.fullmatch(name.strip()))}
