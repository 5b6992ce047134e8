"""When two labels are spellings of one."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

from simstudy.contract import InputError
from simstudy.tables.columns import FALSE, TRUE

Case = Literal["merge", "keep", "ask"]

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?inf", re.ASCII)
LONG_INTEGER = re.compile(r"[-+]?\d{16,}", re.ASCII)  # with more digits than a float is sure to keep
LARGEST_EXACT_FLOAT = 2**53
_MOST_LETTERS_OF_A_CODE = 3
_WESTERN_BEYOND_ASCII = re.compile("[\u0080-\u02ff\u2010-\u2122]")


def spelling(label: object) -> str:
    """Equal for labels that differ only in letter case, spacing or how a number is written."""
    return _spelling(str(label))


@functools.lru_cache(maxsize=4096)
def _spelling(text: str) -> str:
    folded = _spaced(text).casefold()
    folded = {"true": "1", "false": "0"}.get(folded, folded)
    if NUMBER.fullmatch(folded) and not LONG_INTEGER.fullmatch(folded):
        return f"{float(folded):.15g}"
    return folded.rstrip(".")


def spell_a_number_twice(labels: Iterable[str]) -> bool:
    """Whether two labels, such as 1.1 and 1.10 or 7 and 007, are one number. As labels, they may be two."""
    forms = {_form(label) for label in labels if NUMBER.fullmatch(label)}
    return len(set(map(spelling, forms))) < len(forms)


def same_labels(labels: Sequence[str], name: str, case: Case, identifiers: bool = False) -> list[list[int]]:
    """The positions of the labels, with those that are one together.

    Parameters
    ----------
    case
        What to do where letter case may be all that tells two real levels apart, as with the genotypes AA and Aa.
        It also settles labels that are one number, such as 1.1 and 1.10.
    identifiers
        Then 1.10 and 1.1 are two labels, and case may matter at any length.
    """
    twins = defaultdict(list)
    for position, label in enumerate(labels):
        twins[_spaced(label).casefold() if identifiers else spelling(label)].append(position)
    answers = twins.keys() <= TRUE | FALSE and twins.keys() & TRUE and twins.keys() & FALSE
    groups = []
    for key, positions in twins.items():
        forms = defaultdict(list)
        if len(positions) > 1:
            for position in positions:
                forms[_form(labels[position])].append(position)
        one_number = not identifiers and spell_a_number_twice(forms)
        by_case = not answers and key not in ("yes", "no") and _case_may_matter(list(forms), identifiers)
        doubtful = one_number or by_case
        if doubtful and case == "ask":
            likeness = "are equal as numbers" if one_number else "differ only in letter case"
            raise InputError(
                f"Column '{name}' has {quoted(sorted(forms)[:4])}, which {likeness}. Say case=keep "
                "if they are different, or case=merge if they are the same."
            )
        groups += [forms[form] for form in sorted(forms)] if doubtful and case == "keep" else [positions]
    return groups


def quoted(labels: Sequence[object]) -> str:
    *others, last = (f"'{label}'" for label in labels)
    return f"{', '.join(others)} and {last}" if others else last


def _case_may_matter(forms: list[str], identifiers: bool) -> bool:
    if len({form.casefold() for form in forms}) == len(forms):
        return False
    text = forms[0]
    mixed = sum(form not in (form.lower(), form.upper(), form.title(), form.capitalize()) for form in forms)
    # Text in another script, read as Windows-1252, is mostly such signs, and its "letter case" is an accident.
    garbled = len(_WESTERN_BEYOND_ASCII.findall(text)) * 2 >= len(text)
    is_code = sum(map(str.isalpha, text)) <= _MOST_LETTERS_OF_A_CODE
    return is_code or garbled or mixed >= (1 if identifiers else 2)


def _form(label: str) -> str:
    """Programs write a whole number as 1 or 1.0, and mean no difference."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", _spaced(label))


def _spaced(text: str) -> str:
    return " ".join((text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\u200b", "")).split())
